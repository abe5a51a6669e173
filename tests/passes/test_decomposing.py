import numpy as np
import pytest

import flowgraph as fg
from flowgraph import passes
from flowgraph.control.structured import Apply, Var
from flowgraph.ir.op import Trait
from flowgraph.ir.types import TensorType
from flowgraph.ops.composite import prepare_composite


def step_of(value):
    inputs = [Var(each.name, each.type, each.constant) for each in value.node.inputs]
    return Apply(value.node, inputs, [Var(value.name, value.type)])


def test_a_decomposition_reads_the_given_variables_and_stands_for_its_node():
    b = fg.GraphBuilder()
    step = step_of(b.op("Softsign", b.placeholder("x", "float32")))
    exact = Var("x", TensorType("float32", (2, 3)))
    block = passes.decompose(step, [exact])
    assert [each.node.kind for each in block.steps] == ["Abs", "Add", "Div"]
    assert block.steps[0].inputs == [exact] and block.results[0].type == exact.type
    assert all(each.culprit is step.node and each.node.graph.owns(each.node) for each in block.steps)
    assert passes.decompose(block.steps[0], [exact]) is None


def test_folding_finds_shapes_from_its_constants_and_leaves_large_fills():
    b = fg.GraphBuilder()
    node = b.op("Expand", b.placeholder("x", "float32"), b.placeholder("shape", "int64")).node
    [small] = passes.folded(node, [np.array(2, "float32"), np.array([3])])
    assert small.tolist() == [2, 2, 2]
    assert passes.folded(node, [np.array(2, "float32"), np.array([100, 100])]) is None
    assert passes.folded(node, [np.ones(2, "float32"), np.array([3])]) is None


EDGES = [0.0, -0.0, 1e-9, -1e-9, 0.1, -0.7, 1, -1, 2.5, -3, 8, 100, -100, np.inf, -np.inf, np.nan]
PAIRS = np.meshgrid(EDGES, EDGES)
IMAGE = np.arange(96).reshape(1, 4, 4, 6)
# For each op, the inputs and attributes of some cases. Those not listed are unary and elementwise.
CASES = {
    **{name: [(PAIRS, {})] for name in ("flowgraph.Atan2", "flowgraph.Hypot", "Mean")},
    **{name: [(np.meshgrid([7, -7, 0.5, 6], [2, -2, 1.1, 3]), {})] for name in ("flowgraph.FloorDiv", "Mod")},
    **{
        name: [([IMAGE], {"blocksize": 2, "mode": m}) for m in ("DCR", "CRD")]
        for name in ("DepthToSpace", "SpaceToDepth")
    },
    "Gelu": [([EDGES[:-3]], {"approximate": each}) for each in ("none", "tanh")],
    "HammingWindow": [([np.int32(size)], {"periodic": each}) for size in (0, 1, 6) for each in (0, 1)],
    "flowgraph.Pick": [([IMAGE, np.int32(0), np.int32(-1)], {})],
}
TYPED = [
    (op, dtype)
    for op in fg.ops.all_ops()
    if op.decomposition and (op.full_name in CASES or Trait.ELEMENTWISE in op.traits)
    for dtype in ("float16", "float32", "float64", "int32")
    if dtype in op.schema.constraints.get(op.schema.inputs[0].variable, [dtype])
]


@pytest.mark.parametrize(("op", "dtype"), TYPED, ids=str)
def test_a_decomposition_gives_what_the_kernel_does(op, dtype):
    for given, attributes in CASES.get(op.full_name, [([EDGES], {})]):
        arrays = [each if isinstance(each, np.int32) else np.array(each, dtype) for each in given]
        b = fg.GraphBuilder()
        y = b.op(op, *(b.placeholder("x", each.dtype) for each in arrays), **attributes)
        with np.errstate(all="ignore"):
            expected, got = op.prepare(y.node)(*arrays), prepare_composite(y.node)(*arrays)
        precision = np.finfo(expected.dtype).eps if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, expected, rtol=8 * precision, atol=precision, strict=True)
