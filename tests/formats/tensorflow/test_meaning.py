"""A translated op keeps its names, its firing rule and its errors."""

import numpy as np
import pytest
from graphdef_text import call, const, enter, function, library, load, node, placeholder, run

import flowgraph as fg

FLOAT = "type: DT_FLOAT"
BRANCH = placeholder("x") + placeholder("p", "bool") + node("s", "Switch", "x p") + node("taken", "Identity", "s:1")


def test_every_output_can_be_fetched_and_fed(engine):
    graph = load(placeholder("x"), node("parts", "Unpack", "x", num=2), node("y", "Sub", "parts parts:1"))
    session = fg.Session(graph, engine)
    assert session.run(["parts", "parts:0", "parts:1", "y"], {"x": [5, 3]}) == [5, 5, 3, 2]
    assert session.run("y", {"x": [5, 3], "parts:1": 1}) == 4
    assert session.run("y", {"parts:0": 7, "parts:1": 1}) == 6


def test_feeding_one_output_leaves_the_others():
    graph = load(placeholder("x"), node("n", "IdentityN", "x x", T="list { type: [DT_FLOAT, DT_FLOAT] }"))
    assert fg.Session(graph).run(["n:1", "x"], {"x": 1, "n": 2}) == [1, 1]


def test_helper_nodes_yield_their_names():
    graph = load(placeholder("x"), node("a", "Rsqrt", "x"), node("a/Sqrt", "Neg", "x"))
    assert run(graph, ["a", "a/Sqrt"], x=4) == [0.5, -4]


def test_an_axis_that_became_an_attribute_cannot_be_fed_another_value(engine):
    graph = load(placeholder("x"), const("axis", 0), node("y", "ConcatV2", "x x axis"))
    assert run(graph, "y", engine, x=[[1]], axis=0).shape == (2, 1)
    with pytest.raises(fg.RunError, match="fixed to 0"):
        run(graph, "y", engine, x=[[1]], axis=1)


def test_a_default_can_be_fed_with_any_declared_shape():
    open_length = "shape { dim { size: -1 } }"
    graph = load(
        const("c", [1.0]), node("a", "PlaceholderWithDefault", "c", shape=open_length),
        node("n", "Neg", "a"), node("b", "PlaceholderWithDefault", "n", shape="shape { unknown_rank: true }"),
    )  # fmt: skip
    assert [run(graph, "b", **feeds).tolist() for feeds in ({}, {"a": [2, 3]}, {"b": [[4]]})] == [[-1], [-2, -3], [[4]]]


@pytest.mark.parametrize(
    "nodes",
    [
        node("y", "Rsqrt", "x ^taken"),
        node("both", "ShapeN", "x s:1", N=2) + node("y", "Identity", "both:0"),
        const("axis", 0, "^taken") + node("y", "ConcatV2", "x x axis"),
        node("r", "Rsqrt", "s:1") + const("y", 1, "^r"),
        call("y", "one", "s:1") + library(function("one", "a", "c:output:0", const("c", 1.0))),
    ],
)
def test_one_dead_input_kills_every_output(nodes, engine):
    graph = load(BRANCH, nodes)
    assert run(graph, "y", engine, x=[1], p=True).flat[0] == 1
    with pytest.raises(fg.Error, match="dead"):
        run(graph, "y", engine, x=[1], p=False)


def test_a_dead_op_computes_nothing(engine):
    graph = load(
        BRANCH, const("zero", 0), node("q", "Reciprocal", "zero ^taken"), node("other", "Identity", "s"),
        const("seven", 7, "^other"), node("y", "Merge", "q seven"),
    )  # fmt: skip
    assert run(graph, "y", engine, x=1, p=False) == 7


def loop(body, start="x"):
    """Three trips, in each of which `body` makes `next` from `now`."""
    return "".join([
        const("zero", 0), enter("i0", "zero"), enter("v0", start), node("i", "Merge", "i0 i1"),
        node("v", "Merge", "v0 v1"), const("three", 3, "^i"), node("go", "Less", "i three"),
        node("is", "Switch", "i go"), node("vs", "Switch", "v go"), node("now", "Identity", "vs:1"),
        const("one", 1, "^now"), node("more", "Add", "is:1 one"), node("i1", "NextIteration", "more"),
        body, node("v1", "NextIteration", "next"), node("y", "Exit", "vs"),
    ])  # fmt: skip


def test_a_rank_that_changes_in_a_loop_is_not_assumed(engine):
    body = [
        const("rows", [True, False], "^now"), node("minus", "Neg", "now"), node("picked", "Select", "rows now minus"),
        node("next", "Pack", "picked picked", axis=-1),
    ]  # fmt: skip
    result = run(load(placeholder("x", sizes=[2]), loop("".join(body))), "y", engine, x=[1, 2])
    np.testing.assert_array_equal(result, np.repeat([1, -2], 8).reshape(2, 2, 2, 2))


def test_a_function_called_in_a_hand_wired_loop(engine):
    double = function("double", "a", "m:z:0", const("two", 2.0), node("m", "Mul", "a two:output:0"))
    assert run(load(placeholder("x"), loop(call("next", "double", "now")), library(double)), "y", engine, x=1) == 8


def test_each_call_has_its_own_frames(engine):
    nodes = loop(node("next", "Add", "now now"), "a").splitlines()
    eightfold = library(function("f", "a", "y:output:0", *nodes))
    assert (
        run(load(placeholder("x"), call("once", "f", "x"), call("y", "f", "once"), eightfold), "y", engine, x=1) == 64
    )


def test_a_call_runs_its_assertions(engine):
    nodes = node("ok", "IsFinite", "a"), node("check", "Assert", "ok:y:0 a")
    graph = load(placeholder("x"), call("y", "f", "x"), library(function("f", "a", "a", *nodes, effects=["check"])))
    assert run(graph, "y", engine, x=2) == 2
    with pytest.raises(fg.RunError, match="assertion failed: inf"):
        run(graph, "y", engine, x=np.inf)


def test_a_miswired_cycle_loads_and_the_checks_explain_it():
    graph = load(placeholder("x"), node("a", "Add", "x b"), node("b", "Rsqrt", "a"), node("c", "Neg", "x"))
    assert run(graph, "c", x=1) == -1
    assert "cycle without a NextIteration" in fg.check(graph)[0].message


def test_unsupported_ops_harm_only_the_fetches_that_need_them():
    graph = load(
        placeholder("x"), node("a", "DecodeWav", "x", T=FLOAT), node("b", "ParseTensor", "x"), node("c", "Neg", "x"),
        node("d", "Cast", "b", SrcT="type: DT_UINT8", DstT="type: DT_UINT8"), node("e", "Conv2D", "x x", strides=3),
    )  # fmt: skip
    assert [graph.value(name).dtype for name in "ab"] == [np.float32, np.uint8]
    assert run(graph, ["c", "d"], x=1, b=7) == [-1, 7]
    with pytest.raises(fg.GraphError, match=r"DecodeWav.*ParseTensor.*Conv2D.*malformed"):
        run(graph, ["a", "d", "e"], x=1)


def test_any_port_of_an_unsupported_op_says_that_it_is_unsupported():
    graph = load(placeholder("x"), node("eig", "Eig", "x", T=FLOAT))
    for name in ("eig:0", "eig:1"):
        with pytest.raises(fg.Error, match=r"not supported.*it has no translation"):
            run(graph, name, x=[[1]])


@pytest.mark.parametrize("op", ["Neg", "Identity", "Softmax"])
def test_an_attr_that_no_translation_reads_is_refused(op):
    graph = load(placeholder("x"), node("y", op, "x", axis=0), node("hinted", op, "x", T=FLOAT, _hint=1))
    assert abs(run(graph, "hinted", x=[1])) == [1]
    with pytest.raises(fg.GraphError, match="its attr 'axis' is not supported"):
        run(graph, "y", x=[1])


def test_a_list_is_stacked_only_if_it_has_num_elements(engine):
    items = const("any", -1) + node("items", "TensorListFromTensor", "x any")
    graph = load(placeholder("x"), items, node("y", "TensorListStack", "items any", num_elements=2))
    assert run(graph, "y", engine, x=[1, 2]).tolist() == [1, 2]
    with pytest.raises(fg.RunError, match="num_elements is 2, but the length is 3"):
        run(graph, "y", engine, x=[1, 2, 3])


@pytest.mark.parametrize(("op", "inputs", "slope"), [("SqrtGrad", "two x", 0.25), ("Erfc", "x", -2 / np.sqrt(np.pi))])
def test_a_special_case_at_zero_keeps_the_derivative(op, inputs, slope):
    b = fg.GraphBuilder(load(placeholder("x", sizes=[]), const("two", 2.0), node("y", op, inputs)))
    [gradient] = b.gradients(b.graph.value("y"), [b.graph.value("x")])
    assert run(b.graph, gradient, x=0) == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize(
    ("op", "inputs", "shape"),
    [
        ("MaxPoolGrad", "x g g", (1, 3, 5, 1)),
        ("AvgPoolGrad", "image g", (1, 3, 5, 1)),
        ("Conv2DBackpropInput", "image w g", (1, 3, 5, 1)),
        ("Conv2DBackpropFilter", "x filters g", (4, 2, 1, 1)),
    ],
)
def test_the_gradient_through_a_window_without_positions_is_zero(op, inputs, shape, engine):
    """TensorFlow is no oracle here: it gives uninitialized memory, or crashes."""
    window = {"strides": "list { i: [1, 1, 1, 1] }", "padding": 's: "VALID"'}
    window |= {"ksize": "list { i: [1, 4, 2, 1] }"} if "Pool" in op else {}
    sizes = const("image", [1, 3, 5, 1]) + const("filters", [4, 2, 1, 1])
    operands = const("x", np.ones((1, 3, 5, 1))) + const("w", np.ones((4, 2, 1, 1))) + placeholder("g")
    result = run(load(sizes, operands, node("y", op, inputs, **window)), "y", engine, g=np.ones((1, 0, 4, 1), "f"))
    np.testing.assert_array_equal(result, np.zeros(shape, "f"), strict=True)


def test_a_variable_without_a_value_says_so_and_can_be_fed():
    graph = load(node("w", "VariableV2", dtype=FLOAT), node("y", "Neg", "w"))
    assert run(graph, "y", w=2) == -2
    with pytest.raises(fg.RunError, match="the variable 'w' has no value yet"):
        run(graph, "y")


@pytest.mark.parametrize(
    "nodes",
    [
        const("i", -1) + const("axis", 0) + node("y", "GatherV2", "x i axis"),
        const("i", [-1]) + node("y", "GatherNd", "x i"),
        const("begin", [2]) + const("size", [2]) + node("y", "Slice", "x begin size"),
        const("axis", 0) + node("y", "Split", "axis x", num_split=2),
        node("y", "Unpack", "x", num=2),
        const("i", [3]) + const("one", [1]) + node("y", "StridedSlice", "x i i one", shrink_axis_mask=1),
        node("log", "Log", "x") + node("y", "CheckNumerics", "log"),
        const("shape", [0, -1]) + node("y", "Reshape", "x shape"),
    ],
)
def test_what_tensorflow_rejects_fails_here_too(nodes, engine):
    with pytest.raises(fg.RunError, match="'y"):
        run(load(placeholder("x"), nodes), "y", engine, x=[0, 1, 2])


def array(*nodes, **attrs):
    made = const("size", 2) + node("a", "TensorArrayV3", "size", dtype=FLOAT, **attrs)
    indices = placeholder("i", "int32") + placeholder("j", "int32") + const("x", [1.0, 2.0])
    return load(made, indices, node("w", "TensorArrayWriteV3", "a i x a:1", T=FLOAT), *nodes)


READ = node("y", "TensorArrayReadV3", "a j w", dtype=FLOAT)


def test_tensor_array_rules(engine):
    assert run(array(READ), "y", engine, i=0, j=1).tolist() == [0, 0]
    assert run(array(READ, dynamic_size="b: true"), "y", engine, i=5, j=5).tolist() == [1, 2]
    with pytest.raises(fg.RunError, match="out of bounds"):
        run(array(READ), "y", engine, i=2, j=0)
    with pytest.raises(fg.RunError, match="a second time"):
        run(array(node("y", "TensorArrayWriteV3", "a j x w", T=FLOAT)), "y", engine, i=1, j=1)


def test_a_write_whose_flow_is_dropped_is_refused():
    with pytest.raises(fg.GraphError, match="the write would be lost"):
        run(array(node("y", "TensorArrayReadV3", "a j a:1 ^w", dtype=FLOAT)), "y", i=0, j=0)


def test_second_derivatives_through_arrays_are_refused():
    graph = array(node("g", "TensorArrayGradV3", "a w"), node("y", "TensorArrayGradV3", "g w"))
    with pytest.raises(fg.GraphError, match="second derivatives"):
        run(graph, "y", i=0)
