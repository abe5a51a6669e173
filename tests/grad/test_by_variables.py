import numpy as np
import pytest
from numpy.testing import assert_allclose

import flowgraph as fg


def test_a_gradient_uses_the_values_that_were_read(engine):
    b = fg.GraphBuilder()
    w, unused = b.variable(3.0), b.variable([1.0, 2.0])
    y = w * w * w
    cleared = w.assign(0)
    slopes = fg.Session(b.graph, engine).run([*b.gradients(y, [w, unused]), cleared])
    assert [each.tolist() for each in slopes] == [27, [0, 0], 0]


def test_reads_in_nested_loops_and_branches_count(engine):
    b = fg.GraphBuilder()
    w = b.variable(1.0)
    doubled = w.assign(w * 2)

    def outer(i, x):
        return b.fori_loop(0, 2, lambda j, x: [b.cond(i > 0, lambda: x * w, lambda: x)], [x])

    [y] = b.fori_loop(0, 3, outer, [b.constant(1.0)])
    [slope] = b.gradients(y, [w])
    assert fg.Session(b.graph, engine).run([y, slope, doubled]) == [16, 32, 2]


def test_a_loop_that_assigns_is_not_run_again(engine):
    b = fg.GraphBuilder()
    factor, x = b.variable(1.0, name="factor"), b.placeholder("x", "float64", ())
    [y] = b.fori_loop(0, 3, lambda i, x: [x * factor.assign_add(1)], [x])
    session = fg.Session(b.graph, engine)
    assert session.run(b.gradients(y, [x]), {x: 5}) == [24]
    assert session.variables["factor"] == 4


def test_what_would_have_to_assign_again_is_refused():
    b = fg.GraphBuilder()
    factor, x = b.variable(1.0), b.placeholder("x", "float64", ())
    [y] = b.fori_loop(0, 3, lambda i, x: b.fori_loop(0, 2, lambda j, x: [x * factor.assign_add(1)], [x]), [x])
    with pytest.raises(fg.BuildError, match=r"Variable.*would have to run again"):
        b.gradients(y, [x])


@pytest.mark.parametrize("by_function", [False, True])
def test_training_inside_a_loop(engine, by_function):
    b, x = fg.GraphBuilder(), np.random.default_rng(0).normal(size=(5, 2))
    w = b.variable(np.ones(2), name="w")

    def loss(w):
        return ((x @ w - 1) ** 2).sum()

    def step(i):
        w.assign_add(-0.01 * (fg.grad(loss)(w) if by_function else b.gradients(loss(w), [w])[0]))
        return [i + 1]

    session, expected = fg.Session(b.graph, engine, strict=engine == "native"), np.ones(2)
    session.run(b.while_loop(lambda i: i < 20, step, [0]))
    for _ in range(20):
        expected -= 0.02 * x.T @ (x @ expected - 1)
    assert_allclose(session.variables["w"], expected)


def test_a_transformed_function_may_read_a_variable():
    b = fg.GraphBuilder()
    w, x = b.variable(2.0), b.placeholder("x", "float64", [3])
    session = fg.Session(b.graph)
    assert session.run([w.assign(3), fg.vmap(lambda each: each * w)(x)], {x: [1, 2, 3]})[1].tolist() == [3, 6, 9]
