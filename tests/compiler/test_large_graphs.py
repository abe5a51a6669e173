"""Graphs that are long, wide or deep compile, within Python's limit on recursion and the machine's stack."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import numpy as np
import pytest
from native_checks import assert_same

import flowgraph as fg


def repeated(step, count, x):
    return reduce(lambda y, _: step(y), range(count), x)


def loop(b, step, x):
    return b.while_loop(lambda i, _: i < 3, lambda i, y: [i + 1, step(y)], [0, x])[1]


GRAPHS = {
    "body": lambda b, x: loop(b, lambda y: repeated(lambda v: v * 3 + x, 400, y), x * 0),
    "sum": lambda b, x: b.op("Sum", *[x] * 1100),
    "max": lambda b, x: b.op("Max", *[x, -x] * 550),
    "concat": lambda b, x: b.op("Concat", *(x[: 1 + n % 2] for n in range(1100)), axis=0),
    "slices": lambda b, x: repeated(lambda y: y[1:], 400, x),
    "reversals": lambda b, x: repeated(lambda y: y[::-1], 401, x),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_no_expression_grows_with_the_graph(name):
    b = fg.GraphBuilder()
    y, feed = GRAPHS[name](b, b.placeholder("x", "float32", (None,))), np.arange(500)
    assert_same(fg.Session(b.graph, "native", strict=True).run(y, [feed]), fg.Session(b.graph, "python").run(y, [feed]))


def test_small_tensors_do_not_fill_the_stack():
    b = fg.GraphBuilder()
    mirror = b.constant(np.eye(256)[::-1])
    y = repeated(lambda y: y @ mirror, 1001, b.placeholder("x", "float64", (256,)))
    session, usual = fg.Session(b.graph, "native", strict=True), threading.stack_size(1 << 20)
    try:
        with ThreadPoolExecutor() as pool:
            assert_same(pool.submit(session.run, y, [np.arange(256)]).result(), np.arange(256.0)[::-1])
    finally:
        threading.stack_size(usual)


def test_the_deepest_nest_of_loops_compiles():
    b = fg.GraphBuilder()

    def nest(depth, x):
        if not depth:
            return x + 1
        return b.while_loop(lambda i, _: i < 1, lambda i, y: [i + 1, nest(depth - 1, y)], [0, x])[1]

    y = nest(64, b.placeholder("x", "int64", ()))
    assert fg.Session(b.graph, "native", strict=True).run(y, [1]) == 2


def test_a_deep_nest_whose_shapes_change_at_every_level():
    b = fg.GraphBuilder()

    def nest(depth, x):
        if not depth:
            return np.concatenate([x, x[-1:] + 1])
        return b.while_loop(lambda i, _: i < 1, lambda i, y: [i + 1, nest(depth - 1, y)], [0, x])[1]

    y = nest(64, b.placeholder("x", "int64", (1,)))
    assert fg.Session(b.graph, "native", strict=True).run(y, [[1]]).tolist() == [1, 2]


def test_a_deep_nest_of_branches():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "int64", ())

    def nest(depth):
        return b.cond(x > depth, lambda: nest(depth + 1), lambda: x + depth) if depth < 110 else -x

    y, session = nest(0), fg.Session(b.graph, "native")
    assert [session.run(y, [n]) for n in (3, 200)] == [6, -200]


@pytest.mark.parametrize(("shape", "steps"), [((), 20_000), ((None,), 1000)])
def test_a_long_chain_of_steps_compiles(shape, steps):
    b = fg.GraphBuilder()
    x = y = b.placeholder("x", "int64", shape)
    for _ in range(steps):
        y = y + x
    feed = np.ones([100] * len(shape), np.int64)
    np.testing.assert_array_equal(fg.Session(b.graph, "native", strict=True).run(y, [feed]), feed * (steps + 1))
