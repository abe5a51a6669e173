"""Traces of loops that are too long for the scheduler."""

import numpy as np
import pytest
from viz_graphs import late_failure, late_nan, nested_loops

import flowgraph as fg
from flowgraph.exec import replay
from flowgraph.exec.native.unit import Unit


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(replay, "PATIENCE", 200)


def numbers(trace, frame):
    return sorted({event.iteration for event in trace.events if event.frame == frame})


def test_a_failure_after_ten_million_trips_has_its_inputs():
    trace = fg.Session(late_failure()).trace(None, {"at": 9_999_990})
    [incident] = trace.incidents
    assert incident[:3] == ("failure", "lookup", (("walk", 9_999_990),))
    assert [each.tolist() for each in incident.inputs] == [[10, 20, 30], 3]
    assert "failed in iteration 9999990" in str(trace.error)
    assert numbers(trace, "walk")[-11:] == list(range(9_999_980, 9_999_991))
    assert "to 9,999,979 of frame 'walk' were left out" in trace.left_out


def test_the_first_nan_of_ten_million_trips_is_kept_with_the_end(impatient):
    trace = fg.Session(late_nan()).trace(None, {"at": 9_000_000, "n": 10**7})
    assert [each[:3] for each in trace.incidents] == [("NaN", "root", (("walk", 9_000_001),))]
    assert {0, 8_999_995, 9_000_005, 10**7} < set(numbers(trace, "walk"))
    assert np.isnan(trace.results[0]).all()


def test_chosen_iterations_have_the_draws_and_variables_of_the_run(engine, impatient):
    b = fg.GraphBuilder()
    total = b.variable(np.float64(1), name="total")

    def trip(i, x):
        draw = b.op("RandomUniformLike", x, seed=3.0)
        return [i + 1, b.identity(total.assign_add(draw) - x, name="x")]

    x = b.while_loop(lambda i, _: i < 600, trip, [0, np.float64(0)], name="walk")[1]
    whole = fg.Session(b.graph, "scheduler").trace(x, watch=[name := "x"])
    session = fg.Session(b.graph, engine)
    part = session.trace(x, watch=[name], iterations=range(300, 310))
    assert part.values(name) == whole.values(name)[300:310]
    assert (part.results, session.variables["total"]) == (whole.results, 1)
    assert (part.by_node[name].firings < 100) == (engine != "scheduler")


def test_inner_loops_are_left_out_and_chosen_too(impatient):
    chosen = {"outer": range(700, 701), "inner": range(400, 403)}
    trace = fg.Session(nested_loops()).trace(None, {"n": 1000}, ["inner/Merge"], iterations=chosen)
    assert trace.history["inner/Merge"] == [((("outer", 700), ("inner", j)), j) for j in (400, 401, 402)]
    assert trace.results == [sum(j for i in range(1000) for j in range(i))]


@pytest.mark.parametrize(("outer", "has_leapt"), [(2, False), (1000, True)])
def test_an_inner_loop_is_fired_whole_only_if_all_its_executions_fit(impatient, outer, has_leapt):
    b = fg.GraphBuilder()

    def trip(i, total):
        return [i + 1, b.while_loop(lambda j, _: j < 200, lambda j, t: [j + 1, t + j], [0, total], name="inner")[1]]

    total = b.while_loop(lambda i, _: i < outer, trip, [0, 0], name="outer")[1]
    trace = fg.Session(b.graph).trace(total)
    assert trace.results == outer * sum(range(200))
    assert ((("outer", 0),) in [gap.path for gap in trace.gaps]) == trace.has_leapt == has_leapt


def test_a_scan_keeps_its_outputs_across_a_leap(impatient):
    b = fg.GraphBuilder()
    xs = b.placeholder("xs", "float64", (None,))
    stacked = b.scan(lambda total, x: (total + x, total), np.float64(0), xs)[1]
    session, feeds = fg.Session(b.graph), [np.arange(500.0)]
    trace = session.trace(stacked, feeds, max_events=0)
    assert sum(cost.firings for cost in trace.by_node.values()) < 2000
    np.testing.assert_array_equal(trace.results, fg.Session(b.graph, "python").run(stacked, feeds))


def filling_loop(position, length, reads=None, is_nested=False, **attributes):
    """Each of 900 trips writes a list at `position(i)`, after it has read it at `reads(i)`."""
    b = fg.GraphBuilder()

    def write(i, items):
        item = b.op("RandomUniformLike", i.astype("float64") * np.ones(2), seed=1.0)
        item = item if reads is None else item + b.op("flowgraph.ListGet", items, reads(i))
        return [i + 1, b.op("flowgraph.ListSet", items, position(i), item, name="write", **attributes)]

    def writes(i, items):
        return b.while_loop(lambda j, _: j < i + 30, write, [i, items])

    items = b.op("flowgraph.ListNew", b.placeholder("length", "int64", (), default=length), [2], dtype="float64")
    filled = b.while_loop(lambda i, _: i < 900, writes if is_nested else write, [0, items], name="walk")[1]
    b.graph.outputs = [b.op("flowgraph.ListStack", filled)]
    return b.graph


FILLINGS = {
    "forwards": filling_loop(lambda i: i, 1000, once=1),
    "backwards": filling_loop(lambda i: 899 - i, 900),
    "growing": filling_loop(lambda i: i + 40 * (i > 600), 0, grow=1),
    "growing before its end": filling_loop(lambda i: i + 99 * (i > 600), 2000, grow=1),
    "a ring": filling_loop(lambda i: i % 70, 70),
    "looking far back": filling_loop(lambda i: i, 900, reads=lambda i: i // 2),
    "from an inner loop": filling_loop(lambda i: i, 900, is_nested=True),
}


@pytest.mark.parametrize("graph", FILLINGS.values(), ids=FILLINGS)
def test_a_list_is_whole_after_leaps_that_saw_part_of_it(graph, impatient):
    trace = fg.Session(graph).trace(iterations=range(20, 22))
    assert trace.has_leapt
    np.testing.assert_array_equal(trace.results, fg.Session(graph, "python").run())


@pytest.mark.parametrize("graph", [filling_loop(lambda i: i, 800), filling_loop(lambda i: i % 700, 900, once=1)])
def test_a_wrong_write_is_worded_for_the_whole_list(graph, impatient):
    with pytest.raises(fg.RunError, match=r"'write'.* failed in iteration [78]00") as caught:
        fg.Session(graph, "python").run()
    assert str(fg.Session(graph).trace(max_events=0).error) == str(caught.value)


@pytest.mark.parametrize("stack", [True, False])
def test_the_leaps_of_a_loop_hand_over_its_outputs_about_once(stack, impatient, monkeypatch):
    b, crossed, run = fg.GraphBuilder(), [], Unit.run

    def counting(unit, arguments, *rest):
        crossed.extend(array.size for each in arguments for array in each.arrays)
        return run(unit, arguments, *rest)

    def trip(i):
        return [i + 1], [b.op("Sqrt", abs(i - 999_000.0) - 0.5, name="root")]

    monkeypatch.setattr(Unit, "run", counting)
    [made] = b.collect(lambda i: i < 10**6, trip, [0], name="walk", stack=stack)[1]
    made = made if stack else b.op("ConcatFromSequence", made, axis=0, new_axis=1)
    trace = fg.Session(b.graph).trace(made)
    assert [each[:3] for each in trace.incidents] == [("NaN", "root", (("walk", 999_000),))]
    assert 0 < sum(crossed) < 10_000
    np.testing.assert_array_equal(trace.results, fg.Session(b.graph, "native").run(made))


def test_a_list_in_a_trace_outlasts_a_change_of_its_feed():
    b, rows = fg.GraphBuilder(), np.zeros((2, 3))
    items = b.op("flowgraph.ListFromTensor", b.placeholder("rows", "float64"))
    trace = fg.Session(b.graph).trace(items, [rows])
    rows += 1
    assert [each.tolist() for each in trace.values(items)[0]] == [[0, 0, 0]] * 2


@pytest.mark.parametrize("edge", [0.99999, 0.9999999999])
def test_a_chaotic_loop_fails_where_its_compiled_run_does(edge):
    b = fg.GraphBuilder()

    def trip(x, total):
        index = (x > edge).astype("int64") * 5
        return [np.sin(x * 9.7 + 0.3), total + b.op("Gather", np.array([1, 2]), index)]

    result = b.while_loop(lambda _, total: total < 10**7, trip, [b.placeholder("x", "float64", ()), 0])
    session = fg.Session(b.graph, "native")
    with pytest.raises(fg.RunError, match="failed in iteration") as caught:
        session.run(result, [0.2])
    assert str(session.trace(result, [0.2]).error) == str(caught.value)


@pytest.mark.parametrize(("kind", "at"), [("Sqrt", 701), ("Log", 700)])
def test_what_a_loop_does_not_carry_is_found_when_asked_for(engine, impatient, kind, at):
    b = fg.GraphBuilder()

    def trip(i, total):
        made = b.op(kind, (700 - i).astype("float64") * np.ones(3), name="made")
        masked = np.maximum(made, np.array([-np.inf, 0, 0]) + total * 0)
        return [i + 1, total + np.where(np.isfinite(masked), masked, 0).sum()]

    total = b.while_loop(lambda i, _: i < 800, trip, [0, np.float64(0)], name="walk")[1]
    session = fg.Session(b.graph, engine)
    trace = session.trace(total, iterations=range(1), finds_nan=True)
    assert trace.has_leapt == (engine != "scheduler")
    assert trace.first_non_finite[:3] == session.find_nan(total)[:3] == ("made", kind, (("walk", at),))


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_nan_that_comes_and_goes_is_found_unasked(engine, impatient, is_nested):
    b = fg.GraphBuilder()

    def trip(i, total):
        scores = b.op("Sqrt", abs(i - 700.0) - np.array([0, 0.5, 0]), name="root") * 2 + 1
        return [i + 1, total + np.argmax(scores)]

    def trips(i, total):
        return b.while_loop(lambda j, _: j < i + 2, trip, [i, total], name="inner")

    total = b.while_loop(lambda i, _: i < 800, trips if is_nested else trip, [0, 0], name="walk")[1]
    trace = fg.Session(b.graph, engine).trace(total, iterations=range(1))
    assert trace.has_leapt == (engine != "scheduler")
    path = (("walk", 350), ("inner", 0)) if is_nested else (("walk", 700),)
    assert [each[:3] for each in trace.incidents] == [("NaN", "root", path)]


def test_a_nan_is_found_in_a_loop_that_never_ends(impatient):
    assert fg.Session(late_nan()).find_nan(None, {"at": 10**6, "n": 2**62}).iteration == 10**6 + 1


def test_watched_values_that_fit_have_no_gap(impatient):
    trace = fg.Session(late_nan(), "python").trace(None, {"at": 999, "n": 300}, ["walk/Merge"], max_events=100)
    assert trace.values("walk/Merge") == list(range(301))


@pytest.mark.parametrize("limit", [{"max_iterations": 500_000}, {"timeout": 1}])
def test_a_limit_ends_the_trace_where_the_loop_had_got_to(impatient, limit):
    trace = fg.Session(late_nan()).trace(None, {"at": 2**62, "n": 2**62}, **limit)
    assert isinstance(trace.error, fg.LimitError)
    assert str(numbers(trace, "walk")[-1]) in str(trace.error)


def test_a_dead_fetch_is_explained_without_firing_every_trip():
    b = fg.GraphBuilder()
    n = b.placeholder("n", "int64", ())
    [count] = b.while_loop(lambda i: i < n, lambda i: [i + 1], [0])
    with pytest.raises(fg.RunError, match="is dead: it lies behind the true port"):
        fg.Session(b.graph).run(b.switch(count, count < 0)[1], [10**8])


@pytest.mark.parametrize("iterations", [5, range(5, 5), {"wlak": range(3)}])
def test_wrong_iterations_are_explained(iterations):
    with pytest.raises(fg.FeedError, match=r"Give a stretch|Did you mean 'walk'"):
        fg.Session(late_failure()).trace(None, [5], iterations=iterations)
