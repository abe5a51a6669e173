"""Inputs, outputs, fixed values, refusals and files."""

import numpy as np
import onnxruntime
import pytest
from exporting import assert_exports, exported, in_flowgraph, in_onnxruntime, ops_of
from loops import count_past_ten

import flowgraph as fg
from flowgraph.formats.export import storage
from flowgraph.ops import registry


@pytest.fixture
def b():
    builder = fg.GraphBuilder()
    builder.x, builder.flag = builder.placeholder("x", "float64", ("n",)), builder.placeholder("flag", "bool")
    return builder


def names(values):
    return [each.name for each in values]


def test_names_are_kept_as_given(b):
    b.identity(b.x + b.constant([1.0], name="one"), name="y")
    outputs = ["y:0", "x:0", "x", "one", "y", "y"]
    model = assert_exports(b.graph, outputs, {"x:0": np.ones(2)})
    assert (names(model.graph.input), names(model.graph.output)) == (["x:0"], outputs)
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "n"


def test_a_whole_model_keeps_an_unused_input_and_a_part_does_not(b):
    b.graph.outputs = [-(part := b.x * 2)]
    assert names(exported(b.graph).graph.input) == ["x", "flag"]
    assert names(exported(b.graph, None, [part]).graph.input) == ["x"]


def test_a_default_stays_a_default_unless_it_is_left_out(b):
    y = b.x * b.placeholder("scale", "float64", (), default=3)
    model = exported(b.graph, ["x", "scale"], [y])
    for run in (in_onnxruntime(model), in_flowgraph(model)):
        assert (run({"x": np.ones(1)}), run({"x": np.ones(1), "scale": 5.0})) == ([3], [5])
    assert names(assert_exports(b.graph, [y], {"x": np.ones(1)}).graph.input) == ["x"]


def test_a_constant_may_become_an_input(b):
    y = b.op("Reshape", b.x, b.constant([2, 3], name="shape"))
    assert_exports(b.graph, [y], {"x": np.arange(6.0), "shape": np.array([3, 2])})


def test_fixing_an_input_removes_a_branch_with_all_that_only_it_needs(b):
    labels, update = b.placeholder("labels", "float64"), registry.stand_in("Update", "other", 1, "it is unknown")
    y = b.cond(~b.flag, lambda: b.x + 1, lambda: b.op(update, labels, outputs=1, name="training"))
    model = exported(b.graph, ["x"], [y], fixed={"flag": False})
    assert ops_of(model) == ["Add"]
    assert in_onnxruntime(model)({"x": np.ones(1)}) == [2]
    with pytest.raises(fg.Error, match=r"'training'.*it is unknown"):
        exported(b.graph, None, [y], fixed={"flag": True})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": []}, "also need 'input'"),
        ({"inputs": ["input", "input:0"]}, "listed twice"),
        ({"inputs": ["merge"]}, "'merge'.* inside frame 'myframe'"),
        ({"outputs": ["merge"]}, "'merge'"),
        ({"outputs": []}, "no outputs"),
        ({"fixed": {"input": 1.5}}, "'input' must be int32"),
        ({"fixed": {"inptu": 1}}, "Did you mean 'input'"),
        ({"opset": 12}, "from 13 to 29"),
    ],
)
def test_a_refusal_leaves_the_old_file(tmp_path, options, message):
    (path := tmp_path / "loop.onnx").write_text("old")
    with pytest.raises(fg.Error, match=message):
        fg.save(count_past_ten().graph, path, **options)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_an_output_that_is_always_dead_is_refused(b):
    y = b.identity(b.switch(b.x, b.flag)[1], name="y")
    with pytest.raises(fg.Error, match="no run can succeed: Identity 'y'"):
        exported(b.graph, None, [y], fixed={"flag": False})


def test_an_op_of_the_users_own_is_refused(b):
    fg.ops.register("Twice")(lambda x: x * 2)
    try:
        with pytest.raises(fg.Error, match=r"Twice 'mine'.*no standard op"):
            exported(b.graph, None, [b.op("Twice", b.x, name="mine")])
    finally:
        fg.ops.unregister("Twice")


def test_a_built_in_op_without_a_standard_form_is_refused_with_a_remedy_that_users_have(b):
    text = b.op("ReadFile", b.placeholder("path", "string", ()), name="text")
    with pytest.raises(fg.Error, match=r"ReadFile 'text'.*Cut it off with `inputs`"):
        exported(b.graph, None, [text])


def test_a_list_cannot_be_an_input(b):
    y = b.op("ListStack", b.op("ListFromTensor", b.x, name="items"))
    with pytest.raises(fg.Error, match="'items' is list<"):
        exported(b.graph, ["items"], [y])


def test_a_large_model_has_its_weights_beside_it(b, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MOST_BYTES", 2000)
    weights = np.arange(600.0).reshape(2, 300)
    fg.save(b.graph, path := tmp_path / "large.onnx", ["x"], [b.x @ weights @ weights.T])
    assert sorted(each.name for each in tmp_path.iterdir()) == ["large.onnx", "large.onnx.data"]
    for session in (onnxruntime.InferenceSession(path), fg.Session(fg.load(path))):
        np.testing.assert_array_equal(session.run(None, {"x": np.ones(2)})[0], weights.sum(0) @ weights.T)


def test_progress_is_shown_on_request(capsys):
    exported(count_past_ten().graph)
    assert not capsys.readouterr().err
    exported(count_past_ten().graph, progress=True)
    assert "writing" in capsys.readouterr().err
