"""When code is compiled and for what, and how a run in machine code is stopped and shared."""

import _thread
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from loops import collatz_steps, collatz_steps_in_python

import flowgraph as fg
from flowgraph.exec.native import machine
from flowgraph.exec.native.runtime import Unit


@pytest.fixture
def compiled(monkeypatch):
    """The text of each module that is compiled."""
    texts, original = [], machine.python_function
    monkeypatch.setattr(machine, "python_function", lambda text, *rest: texts.append(text) or original(text, *rest))
    return texts


def spinner(name="spin"):
    """A loop of `n` trips that LLVM cannot shorten."""
    b = fg.GraphBuilder()
    n = b.placeholder("n", "int64", ())
    x = b.while_loop(lambda i, _: i < n, lambda i, x: [i + 1, 3.7 * x * (1 - x)], [0, np.float64(0.3)], name=name)[1]
    return b.graph, x


def test_a_simple_loop_loads_no_more_than_it_needs():
    script = """
import sys, flowgraph as fg
from loops import count_past_ten
loop = count_past_ten()
session = fg.Session(loop.graph)
assert [session.run(loop.result, [0]) for _ in range(3)] == [11] * 3
assert not [name for name in sys.modules if name.startswith(("llvmlite", "flowgraph.exec.native"))]
assert fg.Session(loop.graph, "native").run(loop.result, [0]) == 11
assert "llvmlite" in sys.modules and not {"onnx", "ml_dtypes"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!r}{script}"], check=True)


def test_auto_hands_over_a_running_loop():
    graph, x = spinner()
    session, wanted = fg.Session(graph), 0.3
    assert "python until" in session.explain(x)
    for _ in range(2_000_000):
        wanted = 3.7 * wanted * (1 - wanted)
    assert session.run(x, [2_000_000]) == wanted
    assert session.explain(x).endswith("loop 'spin': native")


def test_auto_compiles_a_graph_that_is_run_often():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float32", (8,))
    y, session, feed = b.op("Relu", x * 2 - 3) + x, fg.Session(b.graph), np.arange(8, dtype=np.float32)
    results = [session.run(y, [feed]) for _ in range(20_000)]
    assert session.explain(y) == "graph: native"
    np.testing.assert_array_equal(results, [np.maximum(feed * 2 - 3, 0) + feed] * len(results))
    assert not np.shares_memory(results[-1], results[-2])
    for refused in (feed[:7], feed.astype(complex), np.ma.array(feed), "text"):
        with pytest.raises(fg.Error, match="The feed for 'x'"):
            session.run(y, [refused])
    for converted in (feed.astype(">f4"), feed.tolist(), np.repeat(feed, 2)[::2], feed.astype(np.float64)):
        np.testing.assert_array_equal(session.run(y, [converted]), results[0], strict=True)


def test_auto_goes_back_to_python_if_that_is_faster(monkeypatch):
    original = Unit.call
    monkeypatch.setattr(Unit, "call", lambda *arguments: sum(range(100_000)) and original(*arguments))
    b = fg.GraphBuilder()
    y, session = b.placeholder("x", "float32", ()) + 1, fg.Session(b.graph)
    assert all(session.run(y, [np.float32(1)]) == 2 for _ in range(20_000))
    assert session.explain(y) == "graph: python, because numpy proved to be faster"


def test_a_seeded_random_op_goes_on_with_its_sequence_in_another_tier():
    b = fg.GraphBuilder()
    y = b.op("RandomUniformLike", x := b.placeholder("x", "float64", ()), seed=1.0)
    for _ in range(40):
        y = y + x
    auto, python = fg.Session(b.graph), fg.Session(b.graph, "python")
    assert all(auto.run(y, [np.zeros(())]) == python.run(y, [np.zeros(())]) for _ in range(10_000))
    assert "until" not in auto.explain(y)


def test_trip_counts_are_not_baked_in(compiled):
    loop = collatz_steps()
    session = fg.Session(loop.graph, "native")
    assert [session.run(loop.result, [n]) for n in range(30)] == list(map(collatz_steps_in_python, range(30)))
    assert len(compiled) == 1


def test_a_value_that_a_shape_depends_on_is_guarded(compiled):
    b = fg.GraphBuilder()
    sizes, x = b.placeholder("sizes", "int64", (2,)), b.placeholder("x", "float32", (12,))
    y, session, feed = b.op("Reshape", x, sizes).sum(0), fg.Session(b.graph, "native"), np.arange(12, dtype=np.float32)
    for shape in [(3, 4), (3, 4), (4, 3), (3, 4), (4, 3)]:
        np.testing.assert_array_equal(session.run(y, [np.array(shape), feed]), feed.reshape(shape).sum(0))
    assert len(compiled) == 2


@pytest.mark.parametrize("engine", ["native", "auto"])
def test_shapes_that_keep_changing_do_not_keep_compiling(engine, compiled):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "int64", (None,))
    y = b.while_loop(lambda i, _: i < 5, lambda i, y: [i + 1, y + x], [0, x])[1]
    session = fg.Session(b.graph, engine)
    assert all((session.run(y, [np.ones(size, np.int64)]) == 6).all() for size in range(1, 1000))
    assert len(compiled) <= 16


def test_names_stay_out_of_the_code(compiled):
    graph, x = spinner(name='treacherous"\n}')
    fg.Session(graph, "native").run(x, [3])
    assert "treacherous" not in compiled[0]


@pytest.mark.parametrize("engine", ["native", "auto"])
def test_limits_stop_machine_code_and_the_session_goes_on(engine):
    graph, x = spinner()
    session, cancel = fg.Session(graph, engine), threading.Event()
    wanted = session.run(x, [1_000_000])
    assert session.run(x, [1_000_000], max_iterations=1_000_000) == wanted
    with pytest.raises(fg.Error, match="'spin' did not end within max_iterations=999999"):
        session.run(x, [1_000_000], max_iterations=999_999)
    with pytest.raises(fg.Error, match=r"timeout of 0\.1 s in iteration \d+ of frame 'spin'"):
        session.run(x, [2**62], timeout=0.1)
    # The timers could not fire unless machine code let go of the GIL.
    threading.Timer(0.05, cancel.set).start()
    with pytest.raises(fg.Error, match="cancelled in frame 'spin'"):
        session.run(x, [2**62], cancel=cancel)
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        session.run(x, [2**62])
    assert session.run(x, [1_000_000]) == wanted


@pytest.mark.parametrize("engine", ["native", "auto"])
def test_threads_share_a_session_while_it_changes_tier(engine):
    b = fg.GraphBuilder()
    x, n = b.placeholder("x", "int64", (100,)), b.placeholder("n", "int64", ())
    rows = b.collect(lambda i, _: i < n, lambda i, y: ([i + 1, y + y.max()], [y]), [0, x])[1][0]
    session = fg.Session(b.graph, engine)

    def work(seed):
        for n in range(1, 300):
            wanted = np.full((n % 20 + 1, 100), seed) * 2 ** np.arange(n % 20 + 1)[:, None]
            np.testing.assert_array_equal(session.run(rows, [wanted[0], len(wanted)]), wanted)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert ": native" in session.explain(rows)


def test_deep_nests_and_long_programs_keep_their_outer_part_in_python():
    b = fg.GraphBuilder()

    def nest(depth, x):
        return (
            x + 1
            if not depth
            else b.while_loop(lambda i, _: i < 1, lambda i, y: [i + 1, nest(depth - 1, y)], [0, x])[1]
        )

    x = chain = b.placeholder("x", "int64", ())
    for _ in range(2000):
        chain = chain + 1
    nested, session = nest(12, x), fg.Session(b.graph, "native")
    assert (session.run(nested, [1]), session.run(chain, [1])) == (2, 2001)
    assert "nests more than" in session.explain(nested).splitlines()[1]
    assert session.explain(nested).endswith(": native")
    assert "too long to compile" in session.explain(chain)


def test_explain_foresees_what_cannot_be_compiled():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float16", (3,))
    y = b.while_loop(lambda y: y.sum() < 9, lambda y: [y + y], [x], name="halves")[0]
    assert "loop 'halves': python, because" in fg.Session(b.graph).explain(y)
