"""Inputs, outputs, constants, order, opsets and unknown ops."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_text import parse, run
from oracle import load

import flowgraph as fg
from flowgraph.ir.dtypes import NAMES, from_code
from flowgraph.ops import protos


def constant(**attribute):
    model = parse("g () => (float[] y) {}")
    model.graph.node.append(helper.make_node("Constant", [], ["y"], **attribute))
    return model


def sparse(indices, shape, name=""):
    values = numpy_helper.from_array(np.array([5, 6], np.float32), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), shape)


def test_inputs_and_outputs_keep_their_declared_order():
    graph = load(parse("g (float z, int64 unused, float[n] a) => (float[n] y, float z, float[n] y) { y = Sub(a, z) }"))
    assert [f"{v.name}: {v.type}" for v in graph.inputs] == ["z: float32[]", "unused: int64[]", "a: float32[n]"]
    assert [v.name for v in graph.outputs] == ["y", "z", "y"]
    assert fg.Session(graph).run("y", [1, 0, [5]]).tolist() == [4]


def test_names_may_look_like_ports_or_like_other_nodes():
    model = parse('g (float "a:1") => (float a, float b) { [b] a = Neg("a:1")  [b] b = Add(a, a) }')
    assert fg.Session(load(model)).run(["a:1", "a", "b"], {"a:1": 1}) == [1, -1, -2]


def test_nothing_is_folded_from_a_default_or_a_fed_initializer():
    text = "g (float[6] x{}) => (int64[?] y) <int64[2] s = {{2, 3}}> {{ r = Reshape(x, s)  y = Shape(r) }}"
    for model in (parse(text.format(", int64[2] s")), parse(text.format(""))):
        assert run(model, {"x": np.zeros(6)})[0].tolist() == [2, 3]
        assert run(model, {"x": np.zeros(6), "s": [6, 1]})[0].tolist() == [6, 1]


@pytest.mark.parametrize(
    ("attribute", "expected"),
    [
        ({"value_float": 1.5}, np.float32(1.5)),
        ({"value_floats": [1.5, 2.0]}, np.float32([1.5, 2])),
        ({"value_int": 3}, np.int64(3)),
        ({"value_ints": [3]}, np.int64([3])),
        ({"value_string": "é"}, np.array("é", object)),
        ({"value_strings": ["a", ""]}, np.array(["a", ""], object)),
        ({"sparse_value": sparse([1, 2], [2, 2])}, np.float32([[0, 5], [6, 0]])),
        ({"sparse_value": sparse([[0, 0], [1, 1]], [2, 2])}, np.float32([[5, 0], [0, 6]])),
    ],
)
def test_forms_of_constant(attribute, expected):
    np.testing.assert_array_equal(run(constant(**attribute))[0], expected, strict=True)


def test_sparse_initializer():
    model = parse("g () => (float[3] y) { y = Neg(w) }")
    model.graph.sparse_initializer.append(sparse([0, 2], [3], "w"))
    assert run(model)[0].tolist() == [-5, 0, -6]


@pytest.mark.parametrize("code", [code for code, name in NAMES.items() if name != "string"], ids=NAMES.get)
@pytest.mark.parametrize("shape", [(), (0, 2), (5,), (3, 3)])
def test_every_element_type_raw_and_typed(code, shape):
    array = np.ones(shape).astype(from_code(code))
    for proto in (numpy_helper.from_array(array), helper.make_tensor("", code, shape, array.ravel())):
        result = protos.tensor_from_proto(proto)
        assert (result.dtype, result.shape, result.flags.writeable) == (array.dtype, shape, False)
        assert result.tolist() == array.tolist()


@pytest.mark.parametrize(
    ("attribute", "message"),
    [
        ({"value": TensorProto(data_type=1, dims=[2**40, 2**40], raw_data=b"1234")}, "but it has 4"),
        ({"value": TensorProto(data_type=TensorProto.INT4, dims=[2**40], int32_data=[1])}, "but it has 1"),
        ({"value": TensorProto(data_type=TensorProto.STRING, dims=[2**40])}, "but it has 0"),
        ({"value": TensorProto(data_type=1, dims=[-1], float_data=[1])}, "no tensor has the shape"),
        ({"value": TensorProto(data_type=99)}, "99 is not the number of an element type"),
        ({"sparse_value": sparse([0, 1], [2**20, 2**20])}, "over 1 GiB"),
        ({"sparse_value": sparse([0, 9], [2])}, "out of bounds"),
        ({"sparse_value": sparse([0, -1], [2])}, "none negative"),
        ({"value_int": 1, "value_float": 1.0}, "exactly one"),
        ({"value_int": 1.5}, "does not convert to int64"),
    ],
)
def test_absurd_constants(attribute, message):
    with pytest.raises(fg.FileError, match=message):
        load(constant(**attribute))


def test_nodes_in_reverse_order():
    count = 3000
    nodes = "\n".join(f"v{i + 1} = Neg(v{i})" for i in reversed(range(count)))
    assert run(parse(f"g (float v0) => (float v{count}) {{ {nodes} }}"), [2]) == [2]


def test_a_subgraph_reads_a_later_node():
    branch = "b () => (float r) { r = Neg(late) }"
    nodes = f"y = If(p) <then_branch = {branch}, else_branch = {branch}>  late = Abs(x)"
    model = parse(f"g (bool p, float x) => (float y) {{ {nodes} }}")
    assert run(model, [True, -2]) == [-2]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Neg(t)  t = Neg(y)", "depends on itself"),
        ("y = Neg(inptu)", "'inptu'. Did you mean 'input'"),
        ("t = Neg(input)", "gives the value 'y'"),
        ("y = Neg(input)  y = Abs(input)", "'y' is given to two values"),
        ("y = Neg(input, input)", "Neg 'y'.*2 inputs"),
        ("y = Softmax <axes = 1> (input)", "no attribute 'axes'"),
        ("y = ai.onnx.ml.Binarizer(input)", "imports no opset"),
    ],
)
def test_malformed_graphs(nodes, message):
    with pytest.raises(fg.FileError, match=message):
        load(parse(f"g (float input) => (float y) {{ {nodes} }}"))


def test_opsets_out_of_range():
    text = "g (bool x) => (bool y) {{ y = {} }}"
    assert run(parse(text.format("Not(x)"), opset=1), [True]) == [False]
    for opset in (6, 99):
        with pytest.raises(fg.FileError, match=f"Opset {opset} .* from 7 to 29"):
            load(parse(text.format("And(x, x)"), opset))


UNKNOWN_OPS = """
    g (float[2] x) => (float[2] y, float[2] fine) <float[2] t> {
      t = my.Twice <k = 2> (x)  y = Gelu(t)  fine = Neg(x)
    }"""


def test_unknown_ops_are_reported_together_and_harm_only_what_needs_them():
    graph = load(parse(UNKNOWN_OPS, opset=13))
    session = fg.Session(graph)
    assert str(graph.value("t").type) == "float32[2]"
    assert session.run("fine", [[1, 2]]).tolist() == [-1, -2]
    with pytest.raises(fg.Error, match=r"(?s)my.Twice.*Gelu.*opset 13"):
        session.run("y", [[1, 2]])


def test_a_registered_op_runs_in_a_loaded_model():
    fg.ops.register("Twice", domain="my")(lambda x, *, k=1: x * k)
    try:
        graph = load(parse(UNKNOWN_OPS))
    finally:
        fg.ops.unregister("Twice", domain="my")
    assert fg.Session(graph).run("t", [[1, 2]]).tolist() == [2, 4]


def test_the_backend():
    assert issubclass(fg.backend.Backend, onnx.backend.base.Backend)
    assert fg.backend.supports_device("CPU") and not fg.backend.supports_device("CUDA")
    model, x = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), np.float32([1, 2])
    for inputs in (x, [x], {"x": x}):
        assert fg.backend.run_model(model, inputs)["y"].tolist() == [-1, -2]
    node = helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0])
    assert fg.backend.run_node(node, [x], opset_version=11)[0].shape == (1, 2)
    with pytest.raises(fg.Error, match="CUDA"):
        fg.backend.prepare(model, "CUDA")
