"""Loops that go through tensors element by element. Some make many trips at once, and others must not."""

import numpy as np
import pytest
from native_checks import TARGETS, agree, assert_same, outcome

import flowgraph as fg
from flowgraph.compiler import target

# From the counter, a table that is only read, two that may change and a total. Whether the trips go together.
BODIES = {
    "own elements": (lambda i, t, x, y, s: [x.at[i].set(y[i] + t[i]), y.at[i].add(x[i]), s], True),
    "every other element": (lambda i, t, x, y, s: [x.at[2 * i].multiply(t[i + 1]), y, s], True),
    "a sum and a store": (lambda i, t, x, y, s: [x.at[i].set(i), y, s + x[i] * (t[i] > 0)], True),
    "a maximum": (lambda i, t, x, y, s: [x, y, np.maximum(t[i] - i, s)], True),
    "the last element": (lambda i, t, x, y, s: [x.at[i].set(x[i - 1] + t[i]), y, s], False),
    "the next element": (lambda i, t, x, y, s: [x.at[i].set(x[i + 1]), y, s], False),
    "one element": (lambda i, t, x, y, s: [x.at[i].add(x[20]), y, s], False),
    "one place": (lambda i, t, x, y, s: [x.at[3].add(t[i]), y, s], False),
    "places from a table": (lambda i, t, x, y, s: [x.at[t[i]].add(1), y, s], False),
    "a running sum": (lambda i, t, x, y, s: [x.at[i].set(s), y, s + t[i]], False),
    "a sum that doubles": (lambda i, t, x, y, s: [x, y, s + (s + t[i])], False),
    "what was just stored": (lambda i, t, x, y, s: [(new := x.at[i].set(t[i])), y.at[i].set(new[i + 1]), s], False),
    "tensors that swap": (lambda i, t, x, y, s: [y.at[i].set(t[i]), x, s], False),
}
RANGES = {
    "up": (1, lambda i: i < 40, 1),
    "up in threes": (2, lambda i: i <= 47, 3),
    "down": (48, lambda i: i > 0, -1),
    "down in twos": (47, lambda i: i >= 2, -2),
}


def walk(body, way, b, *tensors):
    start, goes_on, step = way
    table, *rest = tensors
    return b.while_loop(
        lambda i, *_: goes_on(i), lambda i, *state: [i + step, *body(i, table, *state)], [start, *rest, np.int64(0)]
    )


def tensors(size=100):
    return list(np.random.default_rng(size).integers(-9, 9, (3, size)))


def session_of(build, feeds):
    b = fg.GraphBuilder()
    ends = build(b, *(b.placeholder(f"x{at}", each.dtype, each.shape) for at, each in enumerate(feeds)))
    return fg.Session(b.graph, "native", strict=True), ends


@pytest.mark.parametrize("way", RANGES)
@pytest.mark.parametrize("name", BODIES)
def test_the_results_are_those_of_the_scheduler(name, way):
    agree(lambda *given: walk(BODIES[name][0], RANGES[way], *given), *tensors(), open_shapes=way in ("up", "down"))


@pytest.mark.parametrize("name", BODIES)
def test_only_trips_that_need_nothing_of_each_other_go_together(name):
    body, is_together = BODIES[name]
    session, ends = session_of(lambda *given: walk(body, RANGES["up"], *given), tensors())
    assert ("trips = " in session.source(ends, tensors(), "fused")) == is_together


@pytest.mark.parametrize("cpu", TARGETS, ids=lambda cpu: cpu.cpu)
def test_many_stretches(cpu):
    t, x, y = feeds = tensors(10_000)
    session, ends = session_of(
        lambda *given: walk(BODIES["own elements"][0], (0, lambda i: i < 9999, 1), *given), feeds
    )
    with target.use(cpu):
        assert_same(session.run(ends[1:3], feeds), [np.r_[(y + t)[:-1], x[-1]], np.r_[(y + x)[:-1], y[-1]]])


@pytest.mark.parametrize("name", ["own elements", "every other element", "a maximum", "places from a table"])
@pytest.mark.parametrize("way", [(0, lambda i: i < 200, 1), (60, lambda i: i > -200, -1)])
def test_an_index_fails_in_its_own_trip(name, way):
    agree(lambda *given: walk(BODIES[name][0], way, *given), tensors(130)[0], *tensors(500)[1:])


@pytest.mark.parametrize("name", ["own elements", "the last element"])
@pytest.mark.parametrize("limit", [0, 38, 39])
def test_the_trips_count_exactly(name, limit):
    session, ends = session_of(lambda *given: walk(BODIES[name][0], RANGES["up"], *given), tensors())
    got, wanted = (
        outcome(each, ends, tensors(), max_iterations=limit)
        for each in (session, fg.Session(session.graph, "scheduler"))
    )
    assert_same(got, wanted)
    assert isinstance(got, fg.LimitError) == (limit < 39)


@pytest.mark.parametrize(("above", "is_together"), [(lambda i: i - 1, True), (lambda i: i // 2, False)])
def test_a_row_from_another_row(above, is_together):
    def build(b, table):
        def row(i, table):
            def cell(j, table):
                return [j + 1, table.at[i, j].set(table[above(i), j - 1] + table[i, j])]

            return [i + 1, b.while_loop(lambda j, _: j < 30, cell, [1, table])[1]]

        return b.while_loop(lambda i, _: i < 5, row, [1, table])[1]

    agree(build, table := np.arange(150).reshape(5, 30))
    session, end = session_of(build, [table])
    assert ("trips = " in session.source(end, [table], "fused")) == is_together


@pytest.mark.parametrize("start", ["fed", "constant", "computed"])
def test_a_small_table_that_changes_at_computed_places(start):
    def build(b, places, fed):
        def swap(i, table, total):
            one, other = places[i], places[i + 1]
            swapped = b.cond(one > 2, lambda: table.at[one].set(table[other]).at[other].set(table[one]), lambda: table)
            return [i + 1, swapped, total * 3 + table]

        first = {"fed": fed, "constant": b.constant(np.arange(9)), "computed": fed + 1}[start]
        return [*b.while_loop(lambda i, *_: i < 50, swap, [0, first, fed]), first]

    agree(build, tensors()[0], np.arange(9) * 7)
