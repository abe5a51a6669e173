import json

import numpy as np
import pytest
from loops import collatz_steps, count_past_ten, power_past_hundred

import flowgraph as fg


def test_values_come_in_iteration_order_without_an_edit(engine):
    loop = power_past_hundred()
    nodes = len(loop.graph.nodes)
    trace = fg.Session(loop.graph, engine).trace(loop.result, {loop.x: 3}, watch=[loop.value])
    assert trace.values(loop.value) == trace.values("v:0") == [3, 9, 27, 81, 243]
    assert (trace.results, trace.left_out, len(loop.graph.nodes)) == (243, "", nodes)
    with pytest.raises(fg.Error, match="not watched"):
        trace.values("result")


def test_events_have_frame_iteration_and_liveness():
    loop = count_past_ten()
    events = fg.Session(loop.graph).trace("exit", [9]).events
    assert [(e.path, e.ports) for e in events if e.node == "switch"] == [
        ((("myframe", i),), (i < 2, i == 2)) for i in range(3)
    ]
    assert [e.live for e in events if e.node == "exit"] == [False, False, True]


def test_nested_iterations():
    loop = collatz_steps()
    trace = fg.Session(loop.graph).trace("total", [3], watch=["inner/Merge"])
    assert trace.values("inner/Merge") == [1, 2, 1, 3, 10, 5, 16, 8, 4, 2, 1]
    assert trace.history["inner/Merge"][2][0] == (("outer", 1), ("inner", 1))


def test_a_tensor_that_no_fetch_needs_can_be_watched():
    loop = count_past_ten()
    square = loop.stay * loop.stay
    assert fg.Session(loop.graph).trace("exit", [8], watch=[square]).values(square) == [64, 81, 100]


def test_a_run_that_hits_its_limit_keeps_its_trace():
    loop = count_past_ten()
    trace = fg.Session(loop.graph).trace("exit", [0], watch=["merge"], max_iterations=3)
    assert trace.values("merge") == [0, 1, 2, 3]
    assert isinstance(trace.error, fg.LimitError)
    with pytest.raises(fg.LimitError):
        _ = trace.results


def test_memory_is_bounded_and_the_trace_says_so():
    loop = count_past_ten()
    trace = fg.Session(loop.graph).trace("exit", [-100], watch=["merge"], max_events=10, max_bytes=2000)
    kept = trace.values("merge")
    assert kept == list(range(-100, -100 + len(kept)))
    assert {event.iteration for event in trace.events} == {0, 1, *range(101, 112)}
    assert len(kept) + trace.dropped_values == trace.by_node["merge"].firings == 112
    assert "Iterations 2 to 100 of frame 'myframe' were left out" in trace.left_out
    assert "max_bytes" in trace.left_out


def test_profile_and_chrome_trace():
    trace = fg.Session(count_past_ten().graph).trace("exit", [0], watch=[])
    assert (trace.by_node["next"].firings, trace.by_node["next"].live) == (12, 11)
    assert sum(cost.firings for cost in trace.by_frame.values()) == len(trace.events)
    assert "myframe" in trace.profile()
    assert trace.profile()._repr_mimebundle_() == {"text/plain": trace.profile()}
    slices = [each for each in json.loads(trace.to_chrome())["traceEvents"] if each["ph"] == "X"]
    assert [each["name"] for each in slices] == [event.node for event in trace.events]


def test_stepping():
    debugger = fg.Session(count_past_ten().graph).debug("exit", [0])
    assert [debugger.step().node for _ in range(3)] == ["input", "enter", "merge"]
    assert [debugger.step_iteration() for _ in range(2)] == [(("myframe", 0),), (("myframe", 1),)]
    assert debugger.value("merge") == 1
    event = debugger.run_until(lambda event: event.node == "merge" and event.values[0] > 6)
    assert (event.frame, event.iteration) == ("myframe", 7)
    assert debugger.results() == 11
    assert debugger.step() is debugger.step_iteration() is None


@pytest.mark.parametrize(("start", "node", "iteration"), [(2.5, "root", 3), (2.0, "ratio", 2), (9.5, None, None)])
def test_the_first_nan_or_infinity(start, node, iteration):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", ())

    def body(i, v, best):
        score = b.op("Div", 1.0, b.op("Sqrt", v, name="root"), name="ratio")
        return [i + 1, v - 1, np.minimum(best, score)]

    best = b.while_loop(lambda i, *_: i < 5, body, [0, x, np.inf])[2]
    event = fg.Session(b.graph).find_nan(best, [start])
    assert (event and event.node, event and event.iteration) == (node, iteration)


def test_a_nan_from_a_literal_is_found_where_it_is_read():
    b = fg.GraphBuilder()
    y = b.op("Add", b.placeholder("x", "float64", ()), np.nan, name="poisoned") * 2
    assert fg.Session(b.graph).find_nan(y, [1]).node == "poisoned"


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda session: session.debug("result", [3]).step_iteration("power"), "Did you mean 'powers'"),
        (lambda session: session.debug("x", [3]).value("v"), "does not compute 'v'"),
        (lambda session: session.trace("result", [3], max_events=None), "`max_events` is None"),
        (lambda session: session.trace("result", [3]).values(["v"]), "neither a tensor nor a name"),
        (lambda session: session.run("result", [3], cancel=True), "threading.Event"),
    ],
)
def test_wrong_arguments_are_explained(misuse, message):
    with pytest.raises(fg.FeedError, match=message):
        misuse(fg.Session(power_past_hundred().graph))
