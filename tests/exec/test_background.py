"""`auto` compiles in a thread of its own. These tests hold that thread up, and look at what goes on meanwhile."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native_checks import finish_compiling, run_script, until_compiled

import flowgraph as fg
from flowgraph.compiler import pipeline

# The compiler is at work when this ends, and goes on once `go` is set.
BUSY = """
import os, threading, time, flowgraph as fg
from flowgraph.compiler import expr, pipeline
entered, go, original = threading.Event(), threading.Event(), pipeline.write_module
def write_module(*arguments):
    entered.set()
    while not go.wait(0.001):
        expr.breathe()
    return original(*arguments)
pipeline.write_module = write_module
b = fg.GraphBuilder()
y, session = b.placeholder("x", "int64", ()) * 3, fg.Session(b.graph)
while not entered.is_set():
    assert session.run(y, [2]) == 6
"""


@pytest.fixture
def gate(monkeypatch):
    """Compilations wait at `arrived` until it is `opened`."""

    class Gate:
        arrived, opened, threads = threading.Event(), threading.Event(), []

    def write_module(*arguments):
        Gate.threads.append(threading.current_thread())
        Gate.arrived.set()
        Gate.opened.wait()
        return original(*arguments)

    original = pipeline.write_module
    monkeypatch.setattr(pipeline, "write_module", write_module)
    yield Gate
    Gate.opened.set()
    finish_compiling()


def tripled(shape=(None,)):
    b = fg.GraphBuilder()
    return fg.Session(b.graph), b.placeholder("x", "int64", shape) * 3


def test_callers_go_on_while_it_compiles_and_then_change_over(gate):
    session, y = tripled()

    def work(number):
        feed = np.full(4, number)
        while not gate.arrived.is_set():
            assert session.run(y, [feed]).tolist() == [3 * number] * 4
        return [session.run(y, [feed])[0] for _ in range(500)]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(3))) == [[3 * number] * 500 for number in range(3)]
    assert "python until" in session.explain(y)
    gate.opened.set()
    finish_compiling()
    assert session.run(y, [np.arange(4)]).tolist() == [0, 3, 6, 9] and session.explain(y) == "graph: native"
    assert [each.name for each in gate.threads] == ["flowgraph compiler"]


def test_a_loop_ends_or_is_stopped_without_its_code(gate):
    b = fg.GraphBuilder()
    n = b.placeholder("n", "int64", ())
    [y], session, trips = b.while_loop(lambda i: i < n, lambda i: [i + 1], [0]), fg.Session(b.graph), 1000
    while not gate.arrived.is_set():
        assert session.run(y, [trips := min(trips * 2, 200_000)]) == trips
    with pytest.raises(fg.LimitError):
        session.run(y, [2**62], timeout=0.05)


def test_a_feed_may_change_while_its_code_is_made(gate):
    b = fg.GraphBuilder()
    y = b.op("ReduceSum", b.placeholder("x", "int64", (2, 3)), b.placeholder("axes", "int64", (1,)), keepdims=0)
    session, x, axes = fg.Session(b.graph), np.arange(6).reshape(2, 3), np.array([0])
    while not gate.arrived.is_set():
        session.run(y, [x, axes])
    axes[0] = 1
    gate.opened.set()
    finish_compiling()
    assert [session.run(y, [x, each]).tolist() for each in (axes, axes - 1, axes)] == [[3, 12], [3, 5, 7], [3, 12]]


def test_a_fault_in_the_compiler_is_reported_once_and_the_runs_go_on(monkeypatch):
    faults = []
    monkeypatch.setattr(threading, "excepthook", lambda details: faults.append(details.exc_type))
    monkeypatch.setattr(pipeline, "write_module", lambda *_: 1 / 0)
    session, y = tripled(())
    assert until_compiled(session, y, [1]) == "graph: python, because the compiler failed"
    assert all(session.run(y, [1]) == 3 for _ in range(3000))
    assert faults == [ZeroDivisionError]


def test_a_program_ends_during_a_compilation():
    assert run_script(BUSY + "print('done')") == "done\n"


def test_a_fork_during_a_compilation():
    script = """
threading.Timer(0.1, go.set).start()
if not (child := os.fork()):
    assert session.run(y, [3]) == 9 and fg.Session(b.graph, "native", strict=True).run(y + 1, [3]) == 10
    os._exit(7)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), session.run(y, [4]))
"""
    assert run_script(BUSY + script) == "7 12\n"
