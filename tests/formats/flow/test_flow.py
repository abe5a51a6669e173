"""Saving and loading `.flow` files."""

import os
import stat
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_text import parse
from oracle import load

import flowgraph as fg
from flowgraph.formats.flow import container
from flowgraph.ir.arrays import sealed

VERSION_1 = Path(__file__).parents[1] / "data" / "version1.flow"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "graph.flow"


def reloaded(graph, path, **options):
    fg.save(graph, path, **options)
    return fg.load(path)


def rewrite(path, edit):
    """Edits the model of a file, and keeps the checksum right."""
    with path.open("rb") as stream:
        model, weights = container.read(stream)
    edit(model)
    with path.open("wb") as stream:
        container.write(stream, model, [weights])


def outline(graph):
    def names(values):
        return values and [value if value is None else repr(value) for value in values]

    nodes = [
        (n.name, n.kind, repr(n.attributes), names(n.inputs), names(n.outputs), [c.name for c in n.controls])
        for n in graph.nodes
    ]
    aliases = {name: repr(value) for name, value in graph.aliases.items()}
    return nodes, aliases, names(graph.declared_inputs), names(graph.declared_outputs), graph.frame_names


def sample():
    """What data/version1.flow was saved from. That file never changes."""
    b = fg.GraphBuilder()
    x = b.placeholder("input", "int32", shape=())
    scale = b.placeholder("scale", "float64", shape=(), default=0.5)
    value = b.merge([b.enter(x, "frame"), fg.PENDING], name="value")
    stay, leave = b.switch(value, value > 10)
    result = b.exit(leave, name="exit")
    b.update_input(value.node, 1, b.next_iteration(stay + b.constant(1, "int32", control=[b.identity(stay)])))
    weights = b.constant(np.arange(-50.0, 50.0), name="größe:1")
    y = b.op("LeakyRelu", b.op("Clip", weights * scale, None, result.astype("float64")), alpha=0.1)
    b.graph.name_value(y, "y")
    b.merge([b.enter(x, "unfinished"), fg.PENDING], name="open")
    b.graph.inputs, b.graph.outputs = [scale, x], [y, result]
    return b.graph


def test_a_graph_is_kept_whole(path):
    assert outline(reloaded(sample(), path)) == outline(sample())


def test_version_1_still_loads():
    graph = fg.load(VERSION_1)
    assert [value.name for value in (*graph.inputs, *graph.outputs)] == ["scale", "input", "y", "exit"]
    assert graph.node("open").inputs[1] is fg.PENDING
    y, count = fg.Session(graph).run(None, {"input": 0})
    halves = np.arange(-50, 50) / 2
    assert count == 11
    assert y.tolist() == np.where(halves < 0, halves * 0.1, np.minimum(halves, 11)).tolist()


def test_saving_is_repeatable(path):
    graph, first = reloaded(sample(), path), path.read_bytes()
    fg.save(graph, path)
    assert path.read_bytes() == first


def test_other_tools_read_it_as_an_onnx_model(path):
    fg.save(sample(), path)
    assert "NextIteration" in {node.op_type for node in onnx.load(path, "protobuf", False).graph.node}


def test_an_empty_graph(path):
    assert reloaded(fg.Graph(), path).nodes == []


def test_an_unfinished_loop_can_be_finished_after_loading(path):
    b = fg.GraphBuilder()
    value = b.merge([b.enter(b.constant(0), "frame"), fg.PENDING], name="value")
    stay, leave = b.switch(value, value > 2)
    b.exit(leave, name="result")
    b.next_iteration(stay + 1, name="next")
    b = fg.GraphBuilder(reloaded(b.graph, path))
    b.update_input("value", 1, "next")
    assert fg.Session(b.graph).run("result") == 3


def test_inputs_and_outputs_are_declared_under_the_names_given(path):
    graph = sample()
    loaded = reloaded(graph, path, inputs=["input:0", graph.value("scale")], outputs=["exit:0"])
    assert [value.name for value in (*loaded.inputs, *loaded.outputs)] == ["input:0", "scale", "exit:0"]
    assert len(loaded.nodes) == len(graph.nodes)
    assert outline(graph) == outline(sample())


@pytest.mark.parametrize("dtype", [bool, "int8", "complex64", object, ml_dtypes.bfloat16, ml_dtypes.int4])
@pytest.mark.parametrize("shape", [(), (0, 3), (33, 31)])
def test_tensors(path, dtype, shape):
    numbers = np.random.default_rng(0).integers(0, 3, shape)
    array = np.asarray(numbers.astype(str) if dtype is object else numbers).astype(dtype).T
    b = fg.GraphBuilder()
    b.constant(array, name="c")
    loaded = reloaded(b.graph, path).value("c").constant
    assert (loaded.dtype, loaded.shape, loaded.tolist()) == (array.dtype, array.shape, array.tolist())


def test_a_shared_tensor_is_stored_once(path):
    b, array = fg.GraphBuilder(), np.zeros(10_000)
    array.flags.writeable = False
    for _ in range(10):
        b.literal(array)
    fg.save(b.graph, path)
    assert path.stat().st_size < 2 * array.nbytes


def test_weights_over_2_gb(path):
    array = np.zeros(2**31 + 64, np.uint8)
    array[-1] = 7
    b = fg.GraphBuilder()
    # Sealing it spares the builder a copy.
    b.op("Gather", b.constant(sealed(array)), -1, name="last")
    b.constant(np.arange(100), name="after")
    last, after = fg.Session(reloaded(b.graph, path)).run(["last", "after"])
    path.unlink()
    assert (last, after.sum()) == (7, 4950)


def test_the_types_of_inputs(path):
    tensor = fg.TensorType(np.dtype("float32"), ("n", None, 3))
    b = fg.GraphBuilder()
    b.placeholder("a", fg.OptionalType(fg.SequenceType(tensor)))
    b.placeholder("b", fg.MapType(np.dtype(object), tensor))
    assert [v.type for v in reloaded(b.graph, path).inputs] == [v.type for v in b.graph.inputs]


@pytest.fixture
def tag():
    fg.ops.register("Tag", since=3)(lambda x, *, note=None: x)
    yield
    if fg.ops.registry.find("Tag", "custom", None):
        fg.ops.unregister("Tag")


def tagged(note):
    b = fg.GraphBuilder()
    b.op("Tag", b.constant([1.0]), note=note, name="tag")
    return b.graph


@pytest.mark.parametrize(
    "note",
    [
        *(
            0.1,
            0.5,
            -0.0,
            1e300,
            float("nan"),
            2**70,
            True,
            1j,
            "",
            "a\nb",
            "\udc80",
            b"\xff",
            (),
            (1, 2.0),
            (0.1, 0.5),
        ),
        *([1, None], {1: ("a", [np.arange(100)])}, np.float32(0.1), np.dtype("int8"), np.arange(3), ("a", "b")),
    ],
    ids=lambda note: ascii(note)[:20],
)
def test_attributes_are_exact(path, tag, note):
    assert repr(reloaded(tagged(note), path).node("tag").attributes["note"]) == repr(note)


def test_an_op_that_is_not_registered_survives_as_a_stand_in(path, tag):
    fg.save(tagged(0.1), path)
    fg.ops.unregister("Tag")
    graph = fg.load(path)
    assert graph.value("tag").dtype == np.float64
    with pytest.raises(fg.Error, match=r"custom\.Tag.*not registered"):
        fg.Session(graph).run("tag")
    fg.save(graph, path)
    fg.ops.register("Tag", since=3)(lambda x, *, note=None: x * note)
    assert fg.Session(fg.load(path)).run("tag") == 0.1


def test_an_unknown_op_with_a_subgraph(path):
    graph = load(parse("g (float x) => (float y) { y = my.Map <f = b (float v) => (float w) { w = Neg(v) }> (x) }"))
    assert outline(reloaded(graph, path)) == outline(graph)


def test_ops_of_an_older_opset_are_upgraded(path):
    b = fg.GraphBuilder()
    y = b.op("Softmax", fg.PENDING, axis=0, name="y")
    p = b.placeholder("p", bool, ())
    b.add_control(y, b.identity(b.switch(p, p)[1]))
    b.update_input(y, 0, b.constant(np.zeros((2, 2))))
    fg.save(b.graph, path)
    rewrite(path, lambda model: setattr(model.opset_import[0], "version", 11))
    session = fg.Session(fg.load(path))
    assert session.run("y", {"p": True}).tolist() == [[0.25, 0.25], [0.25, 0.25]]
    with pytest.raises(fg.RunError):
        session.run("y", {"p": False})


def test_newer_files_are_refused(path, monkeypatch):
    fg.save(sample(), path)
    rewrite(path, lambda model: setattr(model.opset_import[0], "version", 99))
    with pytest.raises(fg.FileError, match=r"newer than opset 29\. Upgrade flowgraph"):
        fg.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(container, "VERSION", 2)
        fg.save(sample(), path)
    with pytest.raises(fg.FileError, match=r"format version 2.*Upgrade flowgraph"):
        fg.load(path)


def test_damage_is_noticed(path):
    data = VERSION_1.read_bytes()
    for length in (5, 20, 100, len(data) - 1):
        path.write_bytes(data[:length])
        with pytest.raises(fg.FileError, match="truncated"):
            fg.load(path)
    path.write_bytes(data[:-100] + b"?" + data[-99:])
    with pytest.raises(fg.FileError, match="checksum"):
        fg.load(path)
    path.write_bytes(data)
    rewrite(path, lambda model: model.graph.node.pop(0))
    with pytest.raises(fg.FileError, match="malformed"):
        fg.load(path)


def test_a_failed_save_leaves_the_old_file(path, tag, monkeypatch):
    path.write_bytes(b"old")
    with pytest.raises(fg.FileError, match=r"Tag 'tag'.*'note' cannot be stored"):
        fg.save(tagged(print), path)
    with pytest.raises(fg.FileError, match="'nothing'"):
        fg.save(sample(), path, outputs=["nothing"])

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(fg.FileError, match="No space left"):
        fg.save(sample(), path)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"old"]


def test_saving_keeps_permissions_and_follows_a_symlink(path):
    target = path.with_name("target.flow")
    target.touch(0o600)
    path.symlink_to(target)
    fg.save(sample(), path)
    assert path.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert outline(fg.load(target)) == outline(sample())
