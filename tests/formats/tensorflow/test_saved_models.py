"""SavedModels, and checkpoints with a graph, give what they give in TensorFlow."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from tensorflow_oracle import _as_array, _session, control_flow, floats, tf, v1

import flowgraph as fg
from flowgraph.cli import main
from flowgraph.formats.tensorflow import saved_models
from flowgraph.formats.tensorflow.messages import SavedModel

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
EXAMPLE = Path(__file__).parents[3] / "examples/models/word_counter"
TEXTS = np.array([["The cat, sat on the MAT!"], ["a dog  and ünï cat cat"], [""]], object)


def assert_same_runs(folder, *runs):
    """Each run is a signature and its feeds. They share one session, on each engine and by way of a .flow file."""
    model, expected = tf.saved_model.load(str(folder)), []
    for signature, feeds in runs:
        results = model.signatures[signature](**{name: tf.constant(each) for name, each in feeds.items()})
        expected.append({f"{signature}/{name}": _as_array(each.numpy()) for name, each in results.items()})
    graph = fg.load(folder, sorted({signature for signature, _ in runs}))
    fg.save(graph, flow := folder.parent / "model.flow")
    shutil.rmtree(folder)
    for session in (
        *(fg.Session(graph, engine) for engine in ("scheduler", "native")),
        fg.Session(fg.load(flow), "python"),
    ):
        for (signature, feeds), wanted in zip(runs, expected):
            results = session.run(list(wanted), {signature: feeds})
            for got, (name, value) in zip(results, wanted.items()):
                if value.dtype.kind == "f":
                    np.testing.assert_allclose(got, value, 1e-4, 1e-5, err_msg=name, strict=True)
                else:
                    np.testing.assert_array_equal(got, value, name, strict=True)


class Trainer(tf.Module):
    def __init__(self):
        self.w, self.steps = tf.Variable(floats(40, 3), name="w"), tf.Variable(0, name="w")
        self.seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
        self.seen.insert(["a"], np.int64([5]))

    @tf.function(input_signature=[tf.TensorSpec([None, 40]), tf.TensorSpec([], tf.int32)])
    def train(self, x, steps):
        for _ in tf.range(steps):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.tanh(x @ self.w) ** 2)
            self.w.assign_sub(0.5 * tape.gradient(loss, self.w))
            if loss > 0.1:
                self.steps.assign_add(1)
        return {"count": self.steps.read_value()}

    @tf.function(input_signature=[tf.TensorSpec([None, 40]), tf.TensorSpec([], tf.string)])
    def predict(self, x, user):
        self.seen.insert(user, self.seen.lookup(user) + 1)
        y = x @ self.w
        return {"y": y, "again": y, "visits": self.seen.lookup(user)}


def save_trainer(folder, **options):
    model = Trainer()
    signatures = {"train": model.train, "predict": model.predict}
    tf.saved_model.save(model, folder, signatures, tf.saved_model.SaveOptions(**options))


@pytest.mark.parametrize("shard_size", [None, 200])
def test_signatures_that_share_variables_and_a_table(tmp_path, shard_size):
    policy = shard_size and tf.train.experimental.MaxShardSizePolicy(shard_size)
    save_trainer(folder := tmp_path / "m", experimental_sharding_callback=policy)
    assert (len(list(folder.glob("variables/*.data-*"))) > 1) == bool(shard_size)
    with pytest.raises(fg.FileError, match=r"no signature 'serving_default'.*'predict', 'train'"):
        fg.load(folder)
    graph = fg.load(folder / "saved_model.pb", "predict")
    assert [each.name for each in (*graph.inputs, *graph.outputs)] == ["user", "x", "again", "visits", "y"]
    predict, train = ("predict", {"x": floats(2, 40), "user": "a"}), ("train", {"x": floats(5, 40), "steps": 3})
    assert_same_runs(folder, predict, train, predict, train)


def test_functions_that_are_no_signatures(tmp_path):
    (tmp_path / "note.txt").write_text("note")
    model, shift = tf.Module(), tf.constant([1.0, 2.0, 3.0])
    model.inner, model.note = Trainer(), tf.saved_model.Asset(str(tmp_path / "note.txt"))
    model.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["note"], [7]), -1)
    model.twice = tf.function(lambda x: (x * 2 + tf.cast(shift, x.dtype), model.table[tf.io.read_file(model.note)]))
    model.twice(shift), model.twice(tf.constant(1))
    model.__call__ = tf.function(lambda: model.inner.steps.assign_add(1), input_signature=[])
    tf.saved_model.save(model, tmp_path / "m", {"train": model.inner.train})
    session, x = fg.Session(fg.load(tmp_path / "m", ["train", "inner.predict", "twice:1", "__call__"])), floats(2, 40)
    assert session.run("train/count", {"train": {"x": x, "steps": 2}}) == model.inner.train(x, 2)["count"]
    wanted = model.inner.predict(x, "a")
    got = session.run({name: f"inner.predict/{name}" for name in wanted}, {"inner.predict": {"x": x, "user": "a"}})
    for name, value in wanted.items():
        np.testing.assert_allclose(got[name], value, 1e-4, 1e-5)
    assert session.run("__call__/output_0") == model.__call__()
    doubled, found = session.run(["twice:1/output_0", "twice:1/output_1"], {"twice:1/x": 4})
    assert (doubled.tolist(), found) == ([9, 10, 11], 7)
    tf.saved_model.save(model, tmp_path / "bare", {})
    assert fg.Session(fg.load(tmp_path / "bare")).run() == [model.__call__()]


def test_assets(tmp_path):
    (tmp_path / "words.txt").write_text("the\ncat\nünï\n")
    (tmp_path / "greeting.txt").write_bytes(b"hello \xff")
    model = tf.Module()
    lines = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    model.table = tf.lookup.StaticVocabularyTable(lines, 3)
    model.greeting = tf.saved_model.Asset(str(tmp_path / "greeting.txt"))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(x):
        return {"ids": model.table.lookup(tf.strings.split(x).to_tensor()), "text": tf.io.read_file(model.greeting) + x}

    tf.saved_model.save(model, tmp_path / "m", serve)
    assert_same_runs(tmp_path / "m", ("serving_default", {"x": TEXTS[:, 0]}))


def vectorizer(**options):
    layer = tf.keras.layers.TextVectorization(**options)
    layer.adapt(["the cat sat on the mat", "a dog and a cat", "ünï the dog"])
    return layer


def text_layers(layers, x):
    ids = vectorizer(output_sequence_length=5)(x)
    return [
        layers.Bidirectional(layers.GRU(2))(layers.Embedding(12, 3, mask_zero=True)(ids)),
        vectorizer(output_mode="tf_idf", ngrams=2)(x),
        vectorizer(split="character")(x),
        layers.StringLookup(vocabulary=["cat", ""], num_oov_indices=3)(x),
        layers.StringLookup(vocabulary=["cat", "dog"], invert=True)(ids),
        layers.IntegerLookup(vocabulary=[2, 3], output_mode="multi_hot")(ids),
        layers.Hashing(7, salt=3)(x),
    ]


def image_layers(layers, x):
    y = layers.BatchNormalization()(layers.SeparableConv2D(4, 3)(layers.Rescaling(0.5)(x)))
    rows = layers.Reshape((-1, 4))(layers.UpSampling2D()(y))
    return [layers.Dense(2, "gelu")(layers.LayerNormalization()(layers.MultiHeadAttention(2, 3)(rows, rows)))]


@pytest.mark.parametrize(("build", "x"), [(text_layers, TEXTS), (image_layers, floats(2, 4, 4, 3))])
def test_keras(tmp_path, build, x):
    start = tf.keras.Input(x.shape[1:], dtype=tf.as_dtype(x.dtype).name, name="x")
    tf.keras.Model(start, build(tf.keras.layers, start)).export(tmp_path / "m", verbose=False)
    assert_same_runs(tmp_path / "m", ("serving_default", {"x": x}), ("serving_default", {"x": x[:1]}))


@pytest.mark.parametrize("form", ["binary", "text", "checkpoint", "first checkpoint"])
def test_tensorflow_1(tmp_path, form):
    (tmp_path / "words.txt").write_text("the\ncat\n")
    folder, words = tmp_path / "m", np.array(["cat", "dog", "the"], object)
    with control_flow(1), tf.Graph().as_default(), _session() as session:
        split = v1.fixed_size_partitioner(2)
        w = v1.get_variable("w", (5, 3), partitioner=split, use_resource=form == "text")
        lines = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
        x = v1.placeholder(tf.string, [None], "y")
        ids = tf.identity(tf.lookup.StaticHashTable(lines, 4).lookup(x), "ids")
        scale = tf.constant(1.0)
        y = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y * scale), [0, tf.nn.embedding_lookup(w, ids)])[1]
        session.run([v1.global_variables_initializer(), v1.tables_initializer()])
        wanted = session.run(y, {x: words, scale: 3})
        if "checkpoint" in form:
            folder.mkdir()
            v1.train.Saver(sharded=True, write_version=2 if form == "checkpoint" else 1).save(
                session, str(folder / "m.ckpt"), 7
            )
        else:
            signature = v1.saved_model.predict_signature_def({"words": x, "scale": scale}, {"y": y, "words": x})
            builder = v1.saved_model.Builder(str(folder))
            assets = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
            builder.add_meta_graph_and_variables(session, ["train"])
            builder.add_meta_graph(["serve"], {"only": signature}, assets, main_op=v1.tables_initializer())
            builder.save(as_text=form == "text")
    (tmp_path / "words.txt").unlink()
    if "checkpoint" in form:
        for path in (folder, folder / "m.ckpt-7", folder / "m.ckpt-7.meta"):
            np.testing.assert_allclose(fg.Session(fg.load(path)).run(y.name, {"ids": [1, 4, 0], scale.name: 3}), wanted)
    else:
        graph = fg.load(folder)
        assert [each.name for each in (*graph.inputs, *graph.outputs)] == ["scale", "words", "words_output", "y"]
        np.testing.assert_allclose(fg.Session(graph).run("y", [3, words]), wanted)


@pytest.mark.parametrize("is_resource", [False, True])
def test_the_outputs_of_a_checkpoint_neither_save_nor_initialise_it(tmp_path, is_resource):
    with tf.Graph().as_default(), _session() as session:
        w = v1.get_variable("w", initializer=0.0, use_resource=is_resource)
        tf.multiply(v1.placeholder(tf.float32, (), "x"), w, "y")
        session.run(w.initializer, {w.initializer.inputs[1]: 2})
        v1.train.Saver().save(session, str(tmp_path / "m.ckpt"))
    restored = fg.Session(fg.load(tmp_path))
    assert [restored.run(None, {"x": 3}) for _ in range(2)] == [[6], [6]]


def test_export_to_onnx(tmp_path):
    onnxruntime, layers = pytest.importorskip("onnxruntime"), tf.keras.layers
    start, words = tf.keras.Input([2], dtype="string", name="x"), np.array([["dog", "x"], ["", "cat"]], object)
    ids = layers.IntegerLookup(vocabulary=[2, 1])(layers.StringLookup(vocabulary=["cat", "dog"])(start))
    model = tf.keras.Model(start, layers.Embedding(3, 2)(ids))
    model.export(tmp_path / "m", verbose=False)
    fg.save(fg.load(tmp_path / "m"), tmp_path / "m.onnx")
    (got,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["output_0"], {"x": words})
    np.testing.assert_array_equal(got, model(tf.constant(words)))


def test_sparse_inputs_and_defaults(tmp_path):
    two = tf.constant(2.0)

    @tf.function(input_signature=[tf.SparseTensorSpec([None, None]), tf.TensorSpec([], name="scale")])
    def serve(x, scale=two):
        return {"y": tf.sparse.to_dense(x) * scale}

    tf.saved_model.save(tf.Module(), tmp_path, {"serving_default": serve})
    graph = fg.load(tmp_path)
    parts = [each.name for each in graph.inputs if each.name != "scale"]
    assert fg.Session(graph).run("y", dict(zip(parts, [[[0, 1]], [3], [1, 2]]))).tolist() == [[0, 6]]


@pytest.fixture
def example(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path / "model")


def edit(folder, change):
    model = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    change(model.meta_graphs[0])
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("saved_model.pb", "cut short, damaged"),
        ("variables/variables.index", "checkpoint 'variables/variables' is damaged or truncated"),
        ("variables/variables.data-00000-of-00001", "checkpoint 'variables/variables' is damaged or truncated"),
    ],
)
def test_a_file_that_is_truncated_or_missing(example, name, message):
    os.truncate(example / name, 10)
    with pytest.raises(fg.FileError, match=message):
        fg.load(example)
    (example / name).unlink()
    with pytest.raises(fg.FileError, match=Path(name).name):
        fg.load(example)


@pytest.mark.parametrize("name", ["saved_model.pb", "variables", "variables/variables.index", "assets/words.txt"])
def test_a_link_does_not_lead_out_of_the_folder(example, name):
    (example / name).symlink_to((example / name).rename(example.parent / "outside"))
    with pytest.raises(fg.FileError, match="outside"):
        fg.load(example)


def test_an_asset_does_not_lead_out_of_the_folder(example):
    (example.parent / "other.txt").write_text("a\n")
    edit(example, lambda meta: setattr(meta.asset_file_def[0], "filename", "../../other.txt"))
    with pytest.raises(fg.FileError, match="outside"):
        fg.load(example)


def test_a_pipe_is_not_waited_for(example):
    (example / "assets/words.txt").unlink()
    os.mkfifo(example / "assets/words.txt")
    with pytest.raises(fg.FileError, match="not a regular file"):
        fg.load(example)


def test_loading_writes_nothing(example):
    def save_after_restoring(meta):
        meta.signature_def["__saved_model_init_op"].outputs[
            "__saved_model_init_op"
        ].name = meta.saver_def.save_tensor_name
        meta.asset_file_def.add(tensor_info={"name": meta.saver_def.filename_tensor_name}, filename="new")

    before = sorted(example.rglob("*"))
    edit(example, save_after_restoring)
    with pytest.raises(fg.FileError, match="may only read"):
        fg.load(example)
    assert sorted(example.rglob("*")) == before


def test_loading_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(saved_models, "MOST_TRIPS_TO_LOAD", 10)
    with tf.Graph().as_default(), _session() as session:
        builder = v1.saved_model.Builder(str(tmp_path / "m"))
        builder.add_meta_graph_and_variables(
            session, ["serve"], main_op=tf.group(tf.while_loop(lambda x: x > 0, tf.abs, [1]))
        )
        builder.save()
    with pytest.raises(fg.FileError, match="10"):
        fg.load(tmp_path / "m")


def test_the_command_line(tmp_path):
    def flowgraph(*arguments):
        result = CliRunner().invoke(main, [*map(str, arguments), "--signature", "train"], catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    save_trainer(folder := tmp_path / "m")
    np.save(tmp_path / "x.npy", floats(5, 40))
    feeds = f"x={tmp_path}/x.npy", "steps=2"
    assert "\nInputs\n  steps" in flowgraph("inspect", folder)
    assert "no faults" in flowgraph("check", folder)
    assert "2" in flowgraph("run", folder, *feeds, "--json")
    assert "while" in flowgraph("trace", folder, *feeds)
    assert "digraph" in flowgraph("draw", folder)
    flowgraph("convert", folder, tmp_path / "m.flow")
    assert fg.Session(fg.load(tmp_path / "m.flow")).run("count", [2, floats(5, 40)]) == 2
