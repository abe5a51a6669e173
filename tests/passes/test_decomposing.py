import numpy as np

import flowgraph as fg
from flowgraph import passes
from flowgraph.control.structured import Apply, Var
from flowgraph.ir.types import TensorType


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
