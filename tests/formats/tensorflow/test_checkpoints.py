"""Each of TensorFlow and flowgraph reads the checkpoints that the other writes."""

import io
from functools import cache

import cramjam
import ml_dtypes
import numpy as np
import pytest
from tensorflow_ops import OF_FAMILY, raw
from tensorflow_oracle import Recording, _as_array, _session, floats, tf, v1

import flowgraph as fg
from flowgraph.formats.tensorflow.checkpoints import tables

NUMBERS = "float32 float64 float16 int8 uint8 int16 int32 int64 bool complex64 complex128".split()  # noqa: SIM905
TENSORS = {name: (floats(2, 3) * 50).astype(np.int16).astype(name) for name in NUMBERS} | {
    "scalar": np.float32(2.5),
    "empty": floats(0, 3),
    "ünï/strings": np.array([[b"", b"\xff\0"], ["é".encode(), b"x" * 200]], object),
    "large": floats(300, 300),
}
ONLY_IN_2 = {"uint64": np.uint64([2**63]), "bfloat16": np.array([1.5, -3], ml_dtypes.bfloat16)}
WHOLE = floats(200, 6)
PIECES = {"200 6 0,70:-": WHOLE[:70], "200 6 70,130:0,2": WHOLE[70:, :2], "200 6 70,130:2,4": WHOLE[70:, 2:]}
ACROSS = "200 6 60,20:1,3"


def tensors_of(version):
    return TENSORS | (ONLY_IN_2 if version == 2 else {})


def build(version):
    """Adds ops that save two shards. Gives the names that restore what they hold, with the values."""
    tensors, (first, *others) = tensors_of(version), PIECES
    names = [[*tensors, "pieces"], ["pieces"] * 2]
    slices = [[""] * len(tensors) + [first], others]
    data = [[*map(tf.constant, tensors.values()), PIECES[first]], [PIECES[each] for each in others]]
    prefix = v1.placeholder(tf.string, (), "prefix")
    stem = prefix + "_temp/part" if version == 2 else prefix
    files = [raw.ShardedFilename(basename=stem, shard=shard, num_shards=2) for shard in (0, 1)]
    dtypes = [*(tf.as_dtype(each.dtype) for each in tensors.values()), tf.float32, tf.float32]
    if version == 2:
        saves = [
            raw.SaveV2(prefix=f, tensor_names=n, shape_and_slices=s, tensors=d)
            for f, n, s, d in zip(files, names, slices, data)
        ]
        with tf.control_dependencies(saves):
            raw.MergeV2Checkpoints(checkpoint_prefixes=files, destination_prefix=prefix, name="save")
        source, singles = prefix, []
    else:
        saves = [
            raw.SaveSlices(filename=f, tensor_names=n, shapes_and_slices=s, data=d)
            for f, n, s, d in zip(files, names, slices, data)
        ]
        tf.group(
            saves, raw.Save(filename=prefix + ".plain", tensor_names=["a"], data=[WHOLE], name="plain"), name="save"
        )
        source = raw.ShardedFilespec(basename=prefix, num_shards=2)
        singles = [
            raw.Restore(file_pattern=prefix + ".plain", tensor_name="a", dt=tf.float32),
            raw.RestoreSlice(file_pattern=source, tensor_name="pieces", shape_and_slice=ACROSS, dt=tf.float32),
        ]
    parts = [""] * (len(tensors) + 1) + [ACROSS]
    restored = raw.RestoreV2(
        prefix=source, tensor_names=[*tensors, "pieces", "pieces"], shape_and_slices=parts, dtypes=dtypes
    )
    wanted = [*tensors.values(), WHOLE, WHOLE[60:80, 1:4], WHOLE, WHOLE[60:80, 1:4]]
    return {each.name: _as_array(value) for each, value in zip([*restored, *singles], wanted)}


@cache
def program(version):
    with tf.Graph().as_default() as graph:
        expected = build(version)
    return graph, Recording(graph.as_graph_def(), {}, expected)


def in_tensorflow(version, fetches, prefix):
    with program(version)[0].as_default(), _session() as session:
        return session.run(fetches, {"prefix:0": str(prefix)})


@pytest.mark.parametrize("version", [1, 2])
def test_each_reads_what_the_other_writes(version, engine, tmp_path):
    recording = program(version)[1]
    session, names = fg.Session(recording.load(), engine, folder=tmp_path), list(recording.expected)
    session.run("save", {"prefix": "ours/model"})
    recording.assert_equals(map(_as_array, in_tensorflow(version, names, tmp_path / "ours/model")))
    (tmp_path / "theirs").mkdir()
    in_tensorflow(version, "save", tmp_path / "theirs/model")
    recording.assert_equals(session.run(names, {"prefix": "theirs/model"}))
    ours, theirs = (sorted(each.name for each in (tmp_path / side).iterdir()) for side in ("ours", "theirs"))
    assert ours == theirs


def test_every_op_is_compared():
    # Every SavedModel's op for saving has the one that is left.
    assert OF_FAMILY["checkpoints"] - program(1)[1].ops() - program(2)[1].ops() == {"DisableCopyOnRead"}


def test_read_checkpoint(tmp_path):
    prefix = tf.train.CheckpointManager(tf.train.Checkpoint(w=tf.Variable(WHOLE)), tmp_path / "old", 1).save()
    folder = (tmp_path / "old").rename(tmp_path / "moved")
    assert prefix.endswith("ckpt-1")
    for path in (folder, folder / "checkpoint", folder / "ckpt-1", folder / "ckpt-1.index"):
        np.testing.assert_array_equal(fg.read_checkpoint(path)["w/.ATTRIBUTES/VARIABLE_VALUE"], WHOLE)
    with pytest.raises(fg.FileError, match=r"no graph.*read_checkpoint"):
        fg.load(folder)
    with pytest.raises(fg.FileError, match="no checkpoint 'ckpt-2'"):
        fg.read_checkpoint(folder / "ckpt-2")


def saved(folder, version=2):
    b, tensors = fg.GraphBuilder(), {"a": np.int32([1, 2]), "b": np.array(["x", "yz"], object)}
    save = b.op(
        "SaveCheckpoint", b.constant("c"), list(tensors), ["", ""], *map(b.constant, tensors.values()), version=version
    )
    fg.Session(b.graph, folder=folder).run(save)
    return {name: each.tolist() for name, each in tensors.items()}


@pytest.mark.parametrize(("version", "name"), [(1, "c"), (2, "c.index"), (2, "c.data-00000-of-00001")])
def test_no_damage_goes_unnoticed(tmp_path, version, name):
    wanted, file = saved(tmp_path, version), tmp_path / name
    whole, harmless = file.read_bytes(), 0
    flipped = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in range(len(whole))]
    for data in [*(whole[:length] for length in range(len(whole))), *flipped]:
        file.write_bytes(data)
        try:
            assert {name: each.tolist() for name, each in fg.read_checkpoint(tmp_path / "c").items()} == wanted
            harmless += 1
        except fg.FileError as error:
            assert "the checkpoint 'c' is damaged or truncated" in str(error)
    # The footer's padding, and a block that nobody reads.
    assert harmless <= (0 if "data" in name else 53)


def test_blocks_that_are_compressed(tmp_path):
    wanted, index = saved(tmp_path), tmp_path / "c.index"
    data, stream = index.read_bytes(), io.BytesIO()
    footer = io.BytesIO(data[-48:])
    # The first block ends where the empty one begins, with five bytes of its own.
    block = bytes(cramjam.snappy.compress_raw(data[: tables.read_varint(footer) - 5])) + b"\1"
    stream.write(block + tables.checksum(block).to_bytes(4, "little"))
    places = tables._write_block(stream, []) + tables._write_block(
        stream, [(b"z", b"\0" + tables.varint(len(block) - 1))]
    )
    index.write_bytes(stream.getvalue() + places.ljust(40, b"\0") + data[-8:])
    assert tf.train.load_variable(str(tmp_path / "c"), "a").tolist() == wanted["a"]
    assert fg.read_checkpoint(tmp_path / "c")["a"].tolist() == wanted["a"]


@pytest.mark.parametrize(
    ("prefix", "name", "part", "message"),
    [
        ("c", "aa", "", "has no tensor 'aa'. Did you mean 'a'"),
        ("c", "b", "", r"holds 'b' as string\[2\], and not as int32"),
        ("c", "a", "2 1,2", "not a shape and a slice within it"),
        ("../c", "a", "", "outside the granted folder"),
        ("../*", "a", "", "outside the granted folder"),
    ],
)
def test_a_restore_that_cannot_be(tmp_path, prefix, name, part, message):
    saved(tmp_path)
    b = fg.GraphBuilder()
    restored = b.op("RestoreCheckpoint", b.constant(prefix), [name], [part], dtypes=[6], outputs=1)
    with pytest.raises(fg.Error, match=message):
        fg.Session(b.graph, folder=tmp_path).run(restored)


def test_saving_needs_a_folder():
    with pytest.raises(fg.RunError, match="no folder is granted"):
        saved(None)
