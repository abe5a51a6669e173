"""Arguments of the wrong kind get a message, and leave the graph as it was."""

import math
import operator

import numpy as np
import pytest

import flowgraph as fg


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda b, x: fg.GraphBuilder("model.pb"), "result of `load`"),
        (lambda b, x: fg.check(b), "builder.graph"),
        (lambda b, x: b.placeholder("y", None), "None is not an element type"),
        (lambda b, x: b.placeholder("y", "int32", "batch"), "tuple of sizes"),
        (lambda b, x: b.placeholder("y", "int32", (3,), default=[1, 2]), r"default has the shape \(2,\)"),
        (lambda b, x: b.constant(10**400, "float64"), "out of the range"),
        (lambda b, x: b.op(np.add, x, x), "name of an op"),
        (lambda b, x: b.op("Neg", x.node), "is a node"),
        (lambda b, x: b.op("Split", x, outputs=["a", "b"]), "how many"),
        (lambda b, x: b.op("Split", x, num_outputs="two"), "must be of kind int"),
        (lambda b, x: b.identity(x, control=5), "neither a tensor nor a name"),
        (lambda b, x: b.cond(True, x, x), "`then` of 'cond' must be a function"),
        (lambda b, x: b.while_loop(lambda v: v < 3, lambda v: [v], [0, 1]), "function of the loop's 2 variables"),
        (lambda b, x: b.scan(lambda both: both, 0, x), "state and a slice"),
        (lambda b, x: b.scan(lambda s, item: (s, item), 0, 5), "no axis"),
        (lambda b, x: b.collect(lambda i: i < 3, lambda i: [i + 1], [0]), "must return a pair"),
        (lambda b, x: math.sqrt(x), "numpy's functions"),
        (lambda b, x: range(x), "fg.fori_loop"),
        (lambda b, x: np.eye(3)[x], r"To index an array by it, write `fg.asarray\(array\)"),
        (lambda b, x: np.eye(3)[x.sum() :], r"To index an array by it, .* `b.literal\(array\)"),
        (lambda b, x: np.zeros(x.sum()), "`fg.zeros`"),
        (lambda b, x: x.tolist(), "until the graph runs"),
        (lambda b, x: operator.iadd(np.zeros(3), x), r"Write `a = a \+ x`"),
        (lambda b, x: b.op("Concat", [x, x], axis=0), "several tensors, where one is needed"),
        (lambda b, x: b.op("relu", x), "Did you mean 'Relu'"),
        (lambda b, x: fg.to_dot(b), "builder.graph"),
        (lambda b, x: fg.save(b.graph, "never.onnx", fixed=["x"]), "Give a dict"),
        (lambda b, x: len(x.sum()), "no length"),
        (lambda b, x: x.__setitem__(0, 1), "cannot be changed"),
        (lambda b, x: x.var(out=x), "`var`.*'out'"),
        (lambda b, x: np.fft.hfft(x), r"^numpy.fft.hfft does not work on tensors. `b.op` adds any op.$"),
        (lambda b, x: np.add.at(x, 0, 1), r"numpy.add.at .* `tensor.at\[index\]`"),
        (lambda b, x: x.transpose(0, 3), "3 is not one of 2 axes"),
        (lambda b, x: x.swapaxes(0, 7), "7 is not one of 2 axes"),
        (lambda b, x: x[x.sum() :], "must be an integer"),
    ],
)
def test_misuse(misuse, message):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", (2, 3))
    with pytest.raises(fg.Error, match=message):
        misuse(b, x)
    assert {node.op.name for node in b.graph.nodes} <= {"Placeholder", "ReduceSum"}


def test_the_ways_to_index_an_array_by_a_tensor_work():
    rows, b = np.array([2, 0]), fg.GraphBuilder()
    by_builder = b.literal(np.eye(3))[b.placeholder("rows", "int64", (None,))]
    assert fg.Session(b.graph).run(by_builder, [rows]).tolist() == np.eye(3)[rows].tolist()
    assert fg.function(lambda at: fg.asarray(np.eye(3))[at])(rows).tolist() == np.eye(3)[rows].tolist()


def test_an_error_inside_a_callback_stays_the_users_own():
    b = fg.GraphBuilder()
    with pytest.raises(TypeError, match="has no len"):
        b.while_loop(lambda v: v < 3, lambda v: [v + len(5)], [0])
    assert b.graph.nodes == []


@pytest.mark.parametrize("index", [lambda x, mask: x[mask], lambda x, mask: x[:, mask]])
@pytest.mark.parametrize("length", [1, 2])
def test_a_short_mask_is_an_error(engine, index, length):
    b = fg.GraphBuilder()
    selected = index(b.placeholder("x", "float64"), b.placeholder("mask", bool))
    with pytest.raises(fg.RunError, match="a_mask_must_match"):
        fg.Session(b.graph, engine).run(selected, [np.ones((3, 3)), np.ones(length, bool)])


def test_a_tensor_attribute_is_copied():
    b, array = fg.GraphBuilder(), np.zeros(2)
    constant = b.op("Constant", value=array)
    array += 1
    assert fg.Session(b.graph).run(constant).tolist() == [0, 0]


def test_one_name_stands_for_a_list_of_one():
    b = fg.GraphBuilder()
    y = b.identity(b.placeholder("x", "int32"), name="result")
    b.graph.outputs = "result"
    assert [value is y for value in b.graph.outputs] == [True]
    assert fg.check(b.graph, y) == []
