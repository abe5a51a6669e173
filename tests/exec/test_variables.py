import pickle
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import flowgraph as fg


def counter():
    b = fg.GraphBuilder()
    count = b.variable(0, name="count")
    return b, count, count.assign_add(1, name="up")


def test_each_session_keeps_its_own_values(engine):
    b, count, up = counter()
    first, second = fg.Session(b.graph, engine), fg.Session(b.graph, engine)
    assert [first.run(up) for _ in range(3)] == [1, 2, 3]
    assert (first.run(count), second.run(count)) == (3, 0)
    first.variables["count"] = 10
    assert first.run("up") == 11
    assert dict(first.variables) == {"count": 11}
    assert first.variables[count] == 11


def test_an_assignment_happens_only_when_it_is_fetched_and_then_in_program_order(engine):
    b = fg.GraphBuilder()
    v = b.variable(1.0)
    before, tripled, between, raised, after = v * 1, v.assign(v * 3), v * 1, v.assign_add(1), v * 1
    session = fg.Session(b.graph, engine)
    assert session.run(after) == 1
    assert session.run([after, raised, between, before]) == [2, 2, 1, 1]
    assert session.run([after, raised, between, tripled, before, v]) == [7, 7, 6, 6, 2, 2]


def test_a_node_can_be_fetched(engine):
    b, count, up = counter()
    both = b.group([up, b.variable("", name="text").assign("done")], name="both")
    session = fg.Session(b.graph, engine)
    assert session.run("both") is None
    assert session.run({"a": both, "b": [count, "both"]}) == {"a": None, "b": [1, None]}
    assert session.variables.copy() == {"count": 2, "text": "done"}


def test_a_value_that_was_taken_as_a_constant_may_change(engine):
    b = fg.GraphBuilder()
    w, x = b.variable(np.ones(3), name="w"), b.placeholder("x", "float64", [3])
    y, doubled = x @ w, w.assign(w * 2)
    session = fg.Session(b.graph, engine)
    for expected in (6, 12, 24):
        assert session.run(y, {x: [1, 2, 3]}) == expected
        session.run(doubled)
    session.variables["w"] = [1, 0, 0]
    assert session.run(y, {x: [1, 2, 3]}) == 1


def test_loops_and_branches_assign_whenever_they_run(engine):
    b = fg.GraphBuilder()
    evens, total, tests = (b.variable(0, name=name) for name in ("evens", "total", "tests"))
    n = b.placeholder("n", "int64", ())

    def body(i):
        b.cond(i % 2 == 0, lambda: [evens.assign_add(1)][:0], list)
        b.fori_loop(0, i, lambda j: [total.assign(total * 2 % 1001 + evens + j)][:0], [])
        return [i + 1]

    def goes_on(i):
        tests.assign_add(1)
        return i < n

    [last] = b.while_loop(goes_on, body, [0])
    seen = total + 0
    expected = {"evens": 0, "total": 0, "tests": 0}
    session = fg.Session(b.graph, engine, strict=engine == "native")
    for trips in (7, 0, 30):
        for i in range(trips):
            expected["evens"] += i % 2 == 0
            for j in range(i):
                expected["total"] = expected["total"] * 2 % 1001 + expected["evens"] + j
        expected["tests"] += trips + 1
        assert session.run([seen, last], {n: trips}) == [expected["total"], trips]
        assert session.variables.copy() == expected


def test_the_size_may_change_if_the_shape_allows(engine):
    b = fg.GraphBuilder()
    log, fixed = b.variable(np.zeros(0), shape=[None], name="log"), b.variable(np.zeros(2), name="fixed")
    x = b.placeholder("x", "float64", [None])
    longer, replaced = log.assign(np.concatenate([log, x])), fixed.assign(x, name="replace")
    session = fg.Session(b.graph, engine)
    for part in ([1], [2, 3], [4]):
        session.run(longer, {x: part})
    assert_array_equal(session.variables["log"], [1, 2, 3, 4])
    with pytest.raises(fg.RunError, match=r"'replace'.*must be float64\[2\]"):
        session.run(replaced, {x: [1, 2, 3]})


@pytest.mark.parametrize("limits", [{}, {"max_iterations": 3}])
def test_a_run_that_fails_or_is_stopped_changes_nothing(engine, limits):
    b = fg.GraphBuilder()
    rows, n = b.variable(np.zeros((8, 100)), name="rows"), b.placeholder("n", "int64", ())
    [last] = b.while_loop(lambda i: i < n, lambda i: [rows.assign(rows.at[i].add(1)), i + 1][1:], [0])
    session = fg.Session(b.graph, engine)
    session.run(last, {n: 2})
    kept = session.variables["rows"]
    with pytest.raises(fg.LimitError if limits else fg.RunError):
        session.run(last, {n: 9}, **limits)
    assert session.variables["rows"].sum() == 200
    session.run(last, {n: 8})
    assert (kept.sum(), session.variables["rows"].sum()) == (200, 1000)


def test_no_caller_shares_memory_with_a_variable(engine):
    b = fg.GraphBuilder()
    v, x = b.variable(np.zeros(50_000), name="v"), b.placeholder("x", "float64", [50_000])
    session, fed = fg.Session(b.graph, engine), np.ones(50_000)
    for fetch in (v.assign(x), v.assign(x * 1), v):
        session.run(fetch, {x: fed})[:] = 5
    fed[:] = 7
    assert session.variables["v"].max() == 1
    session.variables["v"] = fed
    fed[:] = 9
    assert session.variables["v"].max() == 7
    with pytest.raises(ValueError, match="read-only"):
        session.variables["v"][0] = 1


def test_concurrent_runs_lose_no_update(engine):
    b = fg.GraphBuilder()
    v = b.variable(np.zeros(20_000), name="v")
    done = b.group(v.assign_add(1))
    session = fg.Session(b.graph, engine)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: session.run(done), range(200)))
    assert set(session.variables["v"]) == {200}


def test_a_run_that_waits_for_another_can_be_cancelled():
    b, count, up = counter()
    endless = b.while_loop(lambda i: i >= 0, lambda i: [count.assign_add(1)], [0])
    session, stop, cancelled = fg.Session(b.graph, "python"), threading.Event(), threading.Event()
    cancelled.set()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(session.run, endless, cancel=stop)
        while session.variables._lock.acquire(blocking=False):
            session.variables._lock.release()
        with pytest.raises(fg.LimitError, match="cancelled"):
            session.run(up, cancel=cancelled)
        stop.set()
    assert isinstance(running.exception(), fg.LimitError)
    assert session.variables["count"] == 0


def test_an_unordered_read_and_write_are_reported_by_name():
    b = fg.GraphBuilder()
    v = b.variable(1, name="v")
    read = b.op("flowgraph.ReadVariable", v, variable="v", name="look")
    write = b.op("flowgraph.AssignVariable", v, 2, variable="v", name="change")
    assert fg.check(b.graph) == fg.check(b.graph, read) == []
    [fault] = fg.check(b.graph, [read, write])
    assert fault.nodes == ("look", "change")
    with pytest.raises(fg.GraphError, match=r"'look'.*'change'.*no edge orders"):
        fg.Session(b.graph).run([read, write])
    b.add_control(read, write)
    assert fg.Session(b.graph).run(read) == 2


def test_traces_show_accesses_and_change_nothing():
    b, count, _ = counter()
    [last] = b.while_loop(lambda i: i < 13, lambda i: [count.assign_add(1, name="inner")], [0])
    session = fg.Session(b.graph)
    session.variables["count"] = 10
    assert session.trace(last).values("inner") == [11, 12, 13]
    assert session.debug([b.group(last), last]).results() == [None, 13]
    assert session.variables["count"] == 10


def test_a_pickled_session_takes_its_values_along():
    b, _, up = counter()
    session = fg.Session(b.graph)
    session.run(up)
    copy = pickle.loads(pickle.dumps(session))
    assert (copy.run("up"), copy.run("up"), session.run(up)) == (2, 3, 2)


def test_map_sees_the_present_values_and_keeps_its_updates():
    b, count, up = counter()
    session = fg.Session(b.graph)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert list(session.map(count, [{}], pool)) == [0]
        assert list(session.map(up, [{}] * 3, pool)) == [1, 2, 3]
        assert list(session.map(count, [{}], pool)) == [3]


def test_mistakes_are_named():
    b, count, up = counter()
    session = fg.Session(b.graph)
    with pytest.raises(fg.FeedError, match=r"no variable 'cuont'.*'count'"):
        session.variables["cuont"] = 1
    with pytest.raises(fg.FeedError, match=r"'count' must be int64\[\]"):
        session.variables.update(count=[1, 2])
    with pytest.raises(fg.FeedError, match=r"Cannot feed the variable 'count'.*session.variables"):
        session.run(up, {count: 1})
    with pytest.raises(fg.BuildError, match="no variable"):
        (count + 1).assign(2)
    with pytest.raises(fg.BuildError, match=r"Cannot assign int64\[2\]"):
        count.assign([1, 2])
    with pytest.raises(fg.BuildError, match="starts as an array"):
        b.variable(up)
