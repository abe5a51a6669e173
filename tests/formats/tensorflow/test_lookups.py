"""Hash tables go through the same runs in TensorFlow and here."""

import numpy as np
import pytest
from tensorflow_ops import OF_FAMILY, raw
from tensorflow_oracle import Recording, _as_array, _session, control_flow, floats, tf, v1

import flowgraph as fg

VOCABULARY = "the\t7\r\ncat\t8\nünï\t9\n"


def runs(version, file):
    """The fetches of each run. The ops of the first version have no suffix."""

    def op(name, *inputs, **attrs):
        function = getattr(raw, name + version)
        return function(**dict(zip(function.__signature__.parameters, inputs)), **attrs)

    def find(table, keys, default):
        return op("LookupTableFind", table, keys, default)

    def exported(table, dtypes):
        keys, values = op("LookupTableExport", table, *dtypes)
        return [tf.sort(keys), tf.gather(values, tf.argsort(keys))]

    words, minus_one = [["cat", "dog"], ["ünï", "the\t7"]], np.int64(-1)
    fixed = op("HashTable", tf.string, tf.int64)
    yield [op("InitializeTable", fixed, ["the", "cat", "the"], np.int64([1, 2, 1]))]
    yield [find(fixed, words, minus_one), find(fixed, "cat", minus_one), op("LookupTableSize", fixed)]
    for columns, options in [((0, 1), {}), ((-2, -1), {"offset": 5}), ((0, -1), {"vocab_size": 2})]:
        listed = op("HashTable", tf.string, tf.int64)
        yield [op("InitializeTableFromTextFile", listed, file, *columns, **options)]
        yield [find(listed, words, minus_one)]
    names = op("MutableHashTable", tf.int64, tf.string)
    looks = [find(names, np.int64([3, -4, 5]), "?"), *exported(names, (tf.int64, tf.string))]
    yield looks
    yield [op("LookupTableInsert", names, np.int64([[5, 3], [5, 9]]), [["a", "b"], ["c", "d"]])]
    yield looks
    yield [op("LookupTableImport", names, np.int64([-4]), ["e"])]
    yield looks
    rows = op("MutableHashTableOfTensors", tf.string, tf.float32, value_shape=[2])
    yield [op("LookupTableInsert", rows, ["cat", "dog"], [[1.0, 2.0], [3.0, 4.0]])]
    yield [find(rows, words, [-1.0, -2.0])]
    if version:
        dense = op("MutableDenseHashTable", minus_one, np.int64(-2), value_dtype=tf.float32, initial_num_buckets=4)
        # 11 finds its bucket taken, and the table has to grow.
        yield [op("LookupTableInsert", dense, np.int64([-3, 3, 4, 11]), [1.0, 2.0, 3.0, 4.0])]
        yield [find(dense, np.int64([11, 7]), 0.5), *op("LookupTableExport", dense, tf.int64, tf.float32)]
        buckets = [v1.placeholder_with_default(x, None) for x in (np.int64([[-1], [5], [-1], [-1]]), floats(4, 1))]
        yield [op("LookupTableImport", dense, *buckets)]
        yield [find(dense, np.int64([11, 5]), 0.5), op("LookupTableSize", dense)]
        dense = op("MutableDenseHashTable", "", "$", value_dtype=tf.int64, value_shape=[2])
        yield [
            op("LookupTableInsert", dense, ["cat", "8 bytes.", "more than sixteen bytes"], np.arange(6).reshape(3, 2))
        ]
        yield [find(dense, words[0], np.int64([7, 8])), *op("LookupTableExport", dense, tf.string, tf.int64)]
        yield [op("LookupTableRemove", rows, ["dog", "absent"])]
        yield [find(rows, words, [-1.0, -2.0])]
        counts = op("MutableHashTable", tf.int64, tf.int64)

        def count(i):
            key = i % 3
            with tf.control_dependencies([op("LookupTableInsert", counts, key, find(counts, key, np.int64(0)) + i)]):
                return [i + 1]

        yield tf.while_loop(lambda i: i < 8, count, [np.int64(0)], parallel_iterations=1)
        yield exported(counts, (tf.int64, tf.int64))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    file = tmp_path_factory.mktemp("tables") / "vocabulary.txt"
    file.write_bytes(VOCABULARY.encode())
    with control_flow(1), tf.Graph().as_default() as graph, _session() as session:
        fetches = [*runs("", str(file)), *runs("V2", str(file))]
        results = [{x.name: y for x, y in zip(run, session.run(run))} for run in fetches]
    return Recording(graph.as_graph_def(), {}, {}), results, file.parent


def test_against_tensorflow(recorded, engine):
    recording, results, folder = recorded
    session = fg.Session(recording.load(), engine, folder=folder)
    for run in results:
        for got, (name, wanted) in zip(session.run(list(run)), run.items()):
            if wanted is not None:
                np.testing.assert_array_equal(got, _as_array(wanted), name, strict=True)


def test_every_op_is_compared(recorded):
    assert OF_FAMILY["lookups"] - recorded[0].ops() == {"MutableDenseHashTable"}


def test_the_first_dense_table_which_tensorflow_no_longer_runs():
    with tf.Graph().as_default() as graph:
        table, key = (
            raw.MutableDenseHashTable(empty_key=np.int64(0), value_dtype=tf.int64),
            v1.placeholder(tf.int64, (), "key"),
        )
        raw.LookupTableInsert(table_handle=table, keys=key, values=np.int64(7), name="insert")
        raw.LookupTableFind(table_handle=table, keys=np.int64([1, 2]), default_value=np.int64(-1), name="find")
    session = fg.Session(Recording(graph.as_graph_def(), {}, {}).load())
    session.run("insert", {"key": 2})
    assert session.run("find").tolist() == [-1, 7]
    with pytest.raises(fg.RunError, match="the empty and the deleted key are reserved"):
        session.run("insert", {"key": 0})


def test_mistakes_are_named(tmp_path):
    (tmp_path / "gap.txt").write_text("a\n\nb\n")
    with tf.Graph().as_default() as graph:
        table = raw.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64, shared_name="words")
        raw.InitializeTableV2(table_handle=table, keys=["a", "a"], values=np.int64([1, 2]), name="clash")
        file = v1.placeholder(tf.string, (), "file")
        raw.InitializeTableFromTextFileV2(table_handle=table, filename=file, key_index=-2, value_index=-1, name="read")
        raw.LookupTableSizeV2(table_handle=table, name="size")
    session = fg.Session(Recording(graph.as_graph_def(), {}, {}).load(), folder=tmp_path)
    for fetch, name, message in [
        ("size", "", "words/keys"),
        ("clash", "", "'a' is given two different values"),
        ("read", "gap.txt", "line 2 of 'gap.txt' is empty"),
        ("read", "../other.txt", "outside the granted folder"),
    ]:
        with pytest.raises(fg.RunError, match=message):
            session.run(fetch, {"file": name})
