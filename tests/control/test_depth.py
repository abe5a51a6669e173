import sys
import tracemalloc

import pytest
from loops import count_past_ten

import flowgraph as fg


def nested_loops(depth):
    """Each level makes one trip, and the innermost adds 1."""
    b = fg.GraphBuilder()

    def level(x, left):
        if not left:
            return x + 1
        return b.while_loop(lambda i, _: i < 1, lambda i, v: [i + 1, level(v, left - 1)], [0, x])[1]

    return b, level(b.placeholder("x", "float64", ()), depth)


def test_fifty_nested_loops(engine):
    b, result = nested_loops(50)
    session = fg.Session(b.graph, engine)
    assert session.run(result, [4]) == 5
    assert ("scheduler" in session.explain(result)) == (engine == "scheduler")


def test_loops_past_the_limit_are_refused():
    b, result = nested_loops(65)
    with pytest.raises(fg.Error, match="limit of 64"):
        fg.Session(b.graph).run(result, [4])


def test_a_thousand_nested_branches(engine):
    b = fg.GraphBuilder()
    value, stops = b.placeholder("x", "int64", ()), []
    for level in range(1000):
        stop, value = b.switch(value, value > 0)
        stops.append(stop + level)
        value = value - 1
    for stop in reversed(stops):
        value = b.merge([stop, value])
    session = fg.Session(b.graph, engine)
    assert [session.run(value, [x]) for x in (0, 500, 999, 1007)] == [0, 500, 999, 7]
    assert ("scheduler" in session.explain(value)) == (engine == "scheduler")


def test_a_thousand_nested_conds_leave_the_recursion_to_the_user():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "int64", ())

    def level(depth):
        return b.cond(x > depth, lambda: level(depth + 1), lambda: depth) if depth < 1000 else x

    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(10_000)
    try:
        result = level(0)
    finally:
        sys.setrecursionlimit(usual)
    assert [fg.Session(b.graph, "python").run(result, [x]) for x in (700, 5000)] == [700, 5000]


@pytest.mark.parametrize("engine", ["scheduler", "python"])
def test_finished_iterations_are_freed(engine):
    loop = count_past_ten()
    session, peaks = fg.Session(loop.graph, engine), []
    session.run(loop.result, [0])
    for trips in (100, 10_000):
        tracemalloc.start()
        session.run(loop.result, [-trips])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 20_000
