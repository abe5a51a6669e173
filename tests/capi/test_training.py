"""Variables, gradients and `while` loops through the C API."""

import re

import numpy as np
import pytest

import flowgraph as fg
from flowgraph.capi import graphs, sessions, training
from flowgraph.capi.values import Datum


def xor_losses():
    """The example's training, with its derivatives by hand."""
    x, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]]), np.array([[0], [1], [1], [0.0]])
    w1, b1 = np.array([[0.9, -0.7, 0.3], [0.8, 0.6, -0.5]]), np.array([0.1, -0.4, 0.2])
    w2, b2 = np.array([[0.5], [-0.3], [0.4]]), np.zeros(1)
    while True:
        errors = (hidden := np.tanh(x @ w1 + b1)) @ w2 + b2 - y
        yield (errors**2).sum()
        back = errors @ w2.T * (1 - hidden**2)
        for weights, slope in ((w1, x.T @ back), (b1, back.sum(0)), (w2, hidden.T @ errors), (b2, errors.sum(0))):
            weights -= 0.1 * slope


def test_the_pascal_example_trains_saves_and_resumes(hosts):
    program, losses = hosts.pascal("examples/pascal/train.pas"), [each for each, _ in zip(xor_losses(), range(201))]
    for steps in (100, 200):
        found = re.fullmatch(rf"After {steps} steps the loss is (.*):(.*)\n", hosts.run(program))
        assert float(found[1]) == pytest.approx(losses[steps], abs=1e-3)
    assert found[2] == " 0 1 1 0"
    assert fg.Session(fg.load(hosts.folder / "xor.flow")).variables["steps"] == 200


def test_nested_loops_survive_calls_that_fail():
    g = graphs.graph_new()
    for name, number in (("zero", 0), ("one", 1), ("three", 3)):
        graphs.add_literal(g, name, Datum(np.array(number)))
    training.add_variable(g, "total", Datum(np.array(0)))
    with pytest.raises(fg.Error, match="No loop is open"):
        training.while_body(g, "one")
    for index in "ij":
        training.while_begin(g, f"over_{index}", [index], ["zero"])
        graphs.add_op(g, "Less", f"{index}_fits", [index, "three"], None, 0)
        with pytest.raises(fg.Error, match="awaits fg_while_body"):
            training.while_end(g, ["early"], [index])
        training.while_body(g, f"{index}_fits")
        graphs.add_op(g, "Add", f"next_{index}", [index, "one"], None, 0)
    training.add_assign_add(g, "more", "total", "i")
    for index in "ji":
        with pytest.raises(fg.Error, match="'one' is taken"):
            training.while_end(g, ["one"], [f"next_{index}"])
        with pytest.raises(fg.Error, match="returns 2 values"):
            training.while_end(g, ["a", "b"], [index, index])
        training.while_end(g, [f"last_{index}"], [f"next_{index}"])
    training.add_group(g, "all", ["last_i"])
    session = fg.Session(g.graph)
    training.variable_set(session, "total", Datum(np.array(100)))
    assert sessions.run(session, [], [], ["all"], None)[0].data is None
    assert training.variable_get(session, "total").data == 109
    with pytest.raises(fg.Error, match="No variable 'totl'"):
        training.variable_get(session, "totl")
