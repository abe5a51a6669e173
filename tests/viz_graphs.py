"""Small graphs for the tests of drawings and of the command line."""

import numpy as np

import flowgraph as fg


def counting_loop(closed=True, name="exit", frame="myframe"):
    """Counts from `input` up to 11."""
    b = fg.GraphBuilder()
    x = b.placeholder("input", "int32", shape=())
    value = b.merge([b.enter(x, frame), fg.PENDING])
    stay, leave = b.switch(value, value > 10)
    b.exit(leave, name=name)
    if closed:
        b.update_input(value.node, 1, b.next_iteration(stay + 1))
    return b.graph


def nested_loops():
    """`total` is the sum of j for j < i < n."""
    b = fg.GraphBuilder()
    n = b.placeholder("n", "int64", shape=())

    def outer_trip(i, total):
        inner = b.while_loop(lambda j, _: j < i, lambda j, t: [j + 1, t + j], [0, total], name="inner")
        return [i + 1, inner[1]]

    b.graph.outputs = [b.identity(b.while_loop(lambda i, _: i < n, outer_trip, [0, 0], name="outer")[1], name="total")]
    return b.graph


def failing_loop():
    """Sums a table of three entries up to index `n`, so `lookup` fails in iteration 3."""
    b = fg.GraphBuilder()
    n = b.placeholder("n", "int64", shape=())

    def trip(i, total):
        return [i + 1, total + b.op("Gather", np.array([10, 20, 30]), i, name="lookup")]

    b.graph.outputs = [b.identity(b.while_loop(lambda i, _: i < n, trip, [0, 0])[1], name="total")]
    return b.graph


def late_failure(table=(10, 20, 30)):
    """`lookup` reads past the end of its table in iteration `at`."""
    b = fg.GraphBuilder()
    at, size, table = b.placeholder("at", "int64", shape=()), len(table), b.constant(np.asarray(table))

    def trip(i, total):
        return [i + 1, total + b.op("Gather", table, (i >= at).astype("int64") * size, name="lookup")]

    b.graph.outputs = b.while_loop(lambda i, _: i <= at, trip, [0, 0], name="walk")[1:]
    return b.graph


def late_nan():
    """Of `n` trips, those after `at` make a NaN in `root`, which spreads over a 4 by 5 loop variable."""
    b = fg.GraphBuilder()
    at, n = (b.placeholder(name, "int64", shape=()) for name in ("at", "n"))

    def trip(i, x):
        return [i + 1, x * 0.5 + b.op("Sqrt", (at - i).astype("float64"), name="root")]

    b.graph.outputs = b.while_loop(lambda i, _: i < n, trip, [0, np.arange(20.0).reshape(4, 5)], name="walk")[1:]
    return b.graph
