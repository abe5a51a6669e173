"""Model-local functions, and ONNX's own definitions for the ops without a kernel."""

import numpy as np
import pytest
from onnx import helper
from onnx_text import assert_agrees, parse, run
from oracle import load

import flowgraph as fg
from flowgraph.formats.onnx import function_body

HEAD = '<domain: "my", opset_import: ["": 21, "my": 1]>'
X = np.array([-1, 2], np.float32)


def test_attribute_references_reach_into_subgraphs_and_nested_calls():
    model = parse(f"""
        g (float[2] x, bool p) => (float[2] a, float[2] b) {{
          a = my.Relu <slope = 0.5> (x, p)
          b = my.Relu(x, p)
        }}
        {HEAD} Relu <slope: float = 0.25> (x, p) => (y) {{
          y = If(p) <then_branch = t () => (float[2] r) {{ r = my.Leak <k: float = @slope> (x) }},
                     else_branch = e () => (float[2] r) {{ r = Identity(x) }}>
        }}
        {HEAD} Leak <k> (x) => (y) {{ y = LeakyRelu <alpha: float = @k> (x) }}""")
    assert [each.tolist() for each in run(model, {"x": X, "p": True})] == [[-0.5, 2], [-0.25, 2]]


def test_omitted_inputs_and_attributes_stay_omitted():
    model = parse(f"""
        g (float[2] x) => (float[2] y) <float top = {{1}}> {{ y = my.F(x, "", top) }}
        {HEAD} F <k> (x, low, high) => (y) {{ c = Clip(x, low, high)  y = LeakyRelu <alpha: float = @k> (c) }}""")
    assert_agrees(model, {"x": X})


def test_overloads_and_a_functions_own_opset():
    model = parse("""
        g (float[2] x) => (float[2] a, float[1, 2] b) { a = my.F:neg(x)  b = my.F:old(x) }
        <domain: "my", overload: "neg", opset_import: ["": 21]> F (x) => (y) { y = Neg(x) }
        <domain: "my", overload: "old", opset_import: ["": 11]> F (x) => (y) { y = Unsqueeze <axes = [0]> (x) }""")
    assert [each.tolist() for each in run(model, {"x": X})] == [[1, -2], [[-1, 2]]]


def test_a_graph_passed_to_a_function_reads_the_callers_values():
    model = parse(f"""
        g (float[2] x, bool p) => (float[2] y) {{ y = my.F <f = t () => (float[2] r) {{ r = Neg(x) }}> (p) }}
        {HEAD} F <f> (x) => (y) {{ y = If(x) <then_branch: graph = @f, else_branch: graph = @f> }}""")
    assert run(model, {"x": X, "p": True})[0].tolist() == [1, -2]


def test_a_function_that_returns_its_input_leaves_both_their_names():
    graph = load(parse(f"g (float[2] x) => (float[2] y) {{ y = my.F(x) }} {HEAD} F (a) => (a) {{}}"))
    assert [value.name for value in (*graph.inputs, *graph.outputs)] == ["x", "y"]


def chain(depth, body, last="y = Neg(x)"):
    bodies = [*(body.replace("NEXT", f"my.F{i + 1}") for i in range(depth)), last]
    functions = "".join(f"{HEAD} F{i} (x) => (y) {{ {each} }}" for i, each in enumerate(bodies))
    return parse(f"g (float[2] x) => (float[2] y) {{ y = my.F0(x) }} {functions}")


def test_calls_nest_up_to_the_limit():
    assert run(chain(63, "y = NEXT(x)"), {"x": X})[0].tolist() == [1, -2]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (chain(2, "y = NEXT(x)", last="y = my.F0(x)"), "'F0' is recursive"),
        (chain(40, "t = NEXT(x)  y = NEXT(t)"), "more than 1,000,000 nodes"),
        (chain(64, "y = NEXT(x)"), "nest more than 64 deep"),
    ],
)
def test_calls_that_would_not_finish_expanding_are_refused(model, message):
    with pytest.raises(fg.FileError, match=message):
        load(model)


def test_graph_attributes_count_towards_the_expansion():
    wrap = "y = NEXT <f = t () => (float r) { r = If(x) <then_branch: graph = @f, else_branch: graph = @f> }> (x)"
    model = chain(25, wrap, last="y = If(x) <then_branch: graph = @f, else_branch: graph = @f>")
    model.graph.node[0].attribute.append(helper.make_attribute("f", parse("g () => (float r) { r = Neg(x) }").graph))
    with pytest.raises(fg.FileError, match="more than 1,000,000 nodes"):
        load(model)


def test_the_builder_falls_back_on_onnxs_definition():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float32", (1, 1, 3, 2))
    [y] = b.while_loop(lambda v: v.sum() < 0, lambda v: [b.op("ai.onnx.preview.FlexAttention", -v, -v, -v)], [x])
    assert not any(node.op.name == "FlexAttention" for node in b.graph.nodes)
    np.testing.assert_allclose(fg.Session(b.graph).run(y, {x: -np.ones((1, 1, 3, 2))}), 1, rtol=1e-6)


def test_an_op_without_a_definition_has_no_body():
    assert function_body(fg.ops.lookup("MatMul")) is None
