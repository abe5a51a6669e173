import numpy as np
import pytest
from exporting import exported, in_onnxruntime
from onnx_text import parse
from oracle import assert_same, load, run_onnxruntime

import flowgraph as fg

X = np.float16([[300, 400]])
NORMALIZED = parse("""g (float16[1, 2] x) => (float16[1, 2] y) {
    squares = Mul(x, x)
    total = ReduceSum(squares)
    length = Sqrt(total)
    y = Div(x, length)
}""")
ROOT = "root () => (float16[1, 2] r) { r = Sqrt(s) }"


def run(nodes, engine, result="float16", functions=""):
    model = parse(f"g (float16[1, 2] x) => ({result}[] y) {{ {nodes} }} {functions}")
    return fg.Session(load(model), engine).run("y", [X])


@pytest.mark.parametrize(
    "nodes",
    [
        "s = Mul(x, x) y = Sqrt(s)",
        "s = Mul(x, x) t = Transpose(s) u = Transpose(t) v = Identity(u) y = Sqrt(v)",
        "s = Mul(x, x) a, b = Split<axis = 1, num_outputs = 2>(s) t = Concat<axis = 1>(a, b) y = Sqrt(t)",
        "s = Mul(x, x) w = Cast<to = 1>(s) r = Sqrt(w) y = CastLike(r, s)",
        "s = Mul(x, x) t = Cast<to = 10>(s) y = Sqrt(t)",
        "w = Cast<to = 7>(x) s = Mul(w, w) t = Cast<to = 10>(s) y = Sqrt(t)",
        "s = Mul(x, x) m = ReduceMin(s) above = Greater(s, m) t = Where(above, s, m) y = Sqrt(t)",
        "r = Reciprocal(x) s = Mul(r, r) t = Mul(s, s) u = Sqrt(t) v = Sqrt(u) y = Reciprocal(v)",
        f"s = Mul(x, x) m = ReduceMax(x) c = Equal(m, m) y = If(c) <then_branch = {ROOT}, else_branch = {ROOT}>",
        "w = Cast<to = 1>(x) s = Mul(w, w) t = CastLike(s, x) u = Flatten(t) y = Sqrt(u)",
        "s = my.Square(x) y = Sqrt(s)",
        "c = Constant<value = float16[2] {23728, 24128}>() s = Mul(c, c) r = Sqrt(s) y = Min(x, r) ",
    ],
)
def test_values_between_ops_have_the_range_of_float32(nodes, engine):
    square = '<domain: "my", opset_import: ["": 21]> Square (a) => (b) { b = Mul(a, a) }'
    assert_same(run(nodes, engine, functions=square), X, rtol=0, atol=0)


def test_a_cast_to_float16_is_rounded_for_casts_and_comparisons(engine):
    cast = "w = Cast<to = 1>(x) seven = Constant<value_float = 7.0>() q = Div(w, seven) h = Cast<to = 10>(q)"
    expected = np.float32(np.float16(np.float32(X) / 7))
    for nodes in ("y = Cast<to = 1>(h)", "moved = Flatten(h) y = Cast<to = 1>(moved)"):
        assert_same(run(f"{cast} {nodes}", engine, "float"), expected, rtol=0, atol=0)
    bits = ", ".join(map(str, np.float16(expected).view(np.uint16).flat))
    assert run(f"{cast} c = Constant<value = float16[2] {{{bits}}}>() y = Equal(h, c)", engine, "bool").all()
    assert run(f"{cast} m = ReduceMax(h) y = Equal(h, m)", engine, "bool").tolist() == [[False, True]]


def test_a_model_can_ask_whether_a_value_overflows(engine):
    assert run("s = Mul(x, x) y = IsInf(s)", engine, "bool").all()


def test_named_values_are_float16_and_can_be_fed(engine):
    session = fg.Session(load(NORMALIZED), engine)
    expected = [np.float16([[np.inf]]), np.float16([[500]]), *run_onnxruntime(NORMALIZED, {"x": X})]
    assert_same(session.run(["total", "length", "y"], [X]), expected)
    assert_same(session.run("length", {"total": [[16]]}), np.float16([[4]]))
    assert_same(session.run("y", {"x": X, "total": [[16]]}), X / 4)
    assert session.find_nan("y", [X]) is None


def test_a_table_is_not_converted_to_read_a_row():
    graph = load(parse("g (float16[9, 2] table, int64 i) => (float16[2] y) { row = Gather(table, i) y = Neg(row) }"))
    assert [node.kind for node in graph.nodes[2:]] == ["Gather", "Neg"]


def test_saved_and_cut_models_keep_the_range(tmp_path):
    graph, expected = load(NORMALIZED), np.float16([[0.6, 0.8]])
    fg.save(graph, tmp_path / "model.flow")
    assert_same(fg.Session(fg.load(tmp_path / "model.flow")).run("y", [X]), expected)
    assert_same(in_onnxruntime(exported(graph))({"x": X}), [expected])
    assert_same(in_onnxruntime(exported(graph, ["total"], ["length"]))({"total": X[:, 1:]}), [np.float16([[20]])])


def test_gradients_pass_through_named_values(engine):
    b = fg.GraphBuilder(load(NORMALIZED))
    gradients = b.gradients(b.graph.value("length").sum(), b.graph.values(["x", "total"]))
    results = fg.Session(b.graph, engine).run(gradients, [X])
    assert_same(results, [np.float16([[0.6, 0.8]]), np.float16([[0.001]])], rtol=1e-3)
