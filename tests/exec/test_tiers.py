"""When code is compiled and for what, and how a run in machine code is stopped and shared."""

import _thread
import pickle
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from loops import collatz_steps, collatz_steps_in_python
from native_checks import finish_compiling, until_compiled

import flowgraph as fg


@pytest.fixture
def calls():
    """The inputs that the op `Counted`, which adds 1, has been given."""
    given = []
    fg.ops.register("Counted", infer=lambda node: [node.inputs[0].type])(lambda x: given.append(x) or x + 1)
    yield given
    fg.ops.unregister("Counted")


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
assert not [name for name in sys.modules if name.startswith(("llvmlite", "flowgraph.compiler.expr"))]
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


@pytest.mark.parametrize(("side", "engine"), [(100, "python until"), (12_000, "native")])
def test_auto_compiles_before_a_first_run_over_very_many_elements(side, engine):
    b = fg.GraphBuilder()
    row = b.placeholder("row", "int8", (side,))
    session, total = fg.Session(b.graph), ((row[:, None] + row) * row).max()
    assert session.run(total, [np.arange(side) % 5]) == 32
    assert session.explain(total).startswith(f"graph: {engine}")


def test_auto_compiles_a_graph_that_is_run_often():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float32", (8,))
    y, session, feed = b.op("Relu", x * 2 - 3) + x, fg.Session(b.graph), np.arange(8, dtype=np.float32)
    results = [session.run(y, [feed]) for _ in range(100)]
    assert until_compiled(session, y, [feed]) == "graph: native"
    results += [session.run(y, [feed]) for _ in range(3)]
    np.testing.assert_array_equal(results, [np.maximum(feed * 2 - 3, 0) + feed] * len(results))
    assert not np.shares_memory(results[-1], results[-2])
    for refused in (feed[:7], feed.astype(complex), np.ma.array(feed), "text"):
        with pytest.raises(fg.Error, match="The feed for 'x'"):
            session.run(y, [refused])
    for converted in (feed.astype(">f4"), feed.tolist(), np.repeat(feed, 2)[::2], feed.astype(np.float64)):
        np.testing.assert_array_equal(session.run(y, [converted]), results[0], strict=True)


def test_auto_leaves_to_python_what_would_mostly_call_it(calls):
    b = fg.GraphBuilder()
    y = b.placeholder("x", "float64", ())
    for _ in range(100):
        y = b.op("Counted", y)
    session = fg.Session(b.graph)
    assert until_compiled(session, y, [1.0]) == "graph: python, because too many of its steps would call numpy anyway"
    assert session.run(y, [1.0]) == 101


def test_a_seeded_random_op_goes_on_with_its_sequence_in_another_tier():
    b = fg.GraphBuilder()
    y = b.op("RandomUniformLike", x := b.placeholder("x", "float64", ()), seed=1.0)
    for _ in range(40):
        y = y + x
    auto, python = fg.Session(b.graph), fg.Session(b.graph, "python")
    while "until" in auto.explain(y):
        assert auto.run(y, [np.zeros(())]) == python.run(y, [np.zeros(())])
        finish_compiling()
    assert all(auto.run(y, [np.zeros(())]) == python.run(y, [np.zeros(())]) for _ in range(100))


def test_trip_counts_are_not_baked_in(compiled):
    loop = collatz_steps()
    session = fg.Session(loop.graph, "native")
    assert [session.run(loop.result, [n]) for n in range(30)] == list(map(collatz_steps_in_python, range(30)))
    assert len(compiled) == 1


def test_a_fed_shape_is_not_baked_in(compiled):
    b = fg.GraphBuilder()
    sizes, x = b.placeholder("sizes", "int64", (2,)), b.placeholder("x", "float32", (12,))
    y, session, feed = b.op("Reshape", x, sizes).sum(0), fg.Session(b.graph, "native"), np.arange(12, dtype=np.float32)
    for shape in [(3, 4), (3, 4), (4, 3), (3, 4), (4, 3), (-1, 2)]:
        np.testing.assert_array_equal(session.run(y, [np.array(shape), feed]), feed.reshape(shape).sum(0))
    assert len(compiled) == 1


def test_each_value_of_a_fed_axis_gets_code_of_its_own(compiled):
    b = fg.GraphBuilder()
    y = b.op("ReduceSum", b.placeholder("x", "int64", (3, 4)), b.placeholder("axes", "int64", (1,)), keepdims=0)
    session, feed = fg.Session(b.graph, "native", strict=True), np.arange(12).reshape(3, 4)
    for axis in (0, 0, 1, 0, 1):
        np.testing.assert_array_equal(session.run(y, [feed, np.array([axis])]), feed.sum(axis))
    assert len(compiled) == 2


def test_auto_gives_sizes_that_stay_code_of_their_own():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "int64", (None,))
    session, y = fg.Session(b.graph), b.while_loop(lambda i, _: i < 9, lambda i, v: [i + 1, np.roll(v, 1)], [0, x])[1]

    def run(size):
        np.testing.assert_array_equal(session.run(y, [np.arange(size)]), np.roll(np.arange(size), 9))
        finish_compiling()
        return session.source(y, [np.arange(size)], "lowered").partition("\n")[0]

    until_compiled(session, y, [np.arange(100_000)])
    while "int64[100000]" not in run(100_000):
        pass
    assert "int64[n]" in run(99_999) and "int64[100000]" in run(100_000)


def test_an_axis_that_has_been_long_may_get_short():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "int64", (None,))
    session, y = fg.Session(b.graph, "native", strict=True), x[2:] - x[:-2] * 3
    for size in 100, 16, 15, 2, 1, 70:
        feed = np.arange(size) ** 2
        np.testing.assert_array_equal(session.run(y, [feed]), feed[2:] - feed[:-2] * 3)


def test_sixty_lengths_cost_two_compilations(compiled):
    b, random = fg.GraphBuilder(), np.random.default_rng(0)
    tokens, mask = b.placeholder("tokens", "int64", (1, None)), b.placeholder("mask", "float32", (1, None))
    table, places, weights = (b.constant(random.normal(size=(n, 8)).astype(np.float32)) for n in (50, 99, 8))
    x = b.op("Gather", table, tokens) + places[: tokens.shape[1]]
    heads = b.op("Transpose", b.op("Reshape", x @ weights, [0, 0, 2, 4]), perm=[0, 2, 1, 3])
    scores = heads @ b.op("Transpose", heads, perm=[0, 1, 3, 2]) + mask[:, None, None]
    y = (b.op("Softmax", scores) @ heads).mean(2)
    native, scheduler = fg.Session(b.graph, "native", strict=True), fg.Session(b.graph, "scheduler")
    for length in random.permutation(np.arange(1, 91))[:60]:
        feeds = [random.integers(50, size=(1, length)), random.normal(size=(1, length)).astype(np.float32)]
        np.testing.assert_allclose(native.run(y, feeds), scheduler.run(y, feeds), atol=1e-4)
    assert len(compiled) <= 2


@pytest.mark.parametrize("engine", ["native", "auto"])
def test_shapes_that_keep_changing_do_not_keep_compiling(engine, compiled):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "int64", (None,))
    y = b.while_loop(lambda i, _: i < 5, lambda i, y: [i + 1, y + x], [0, x])[1]
    session = fg.Session(b.graph, engine)
    assert all((session.run(y, [np.ones(size, np.int64)]) == 6).all() for size in range(1, 1000))
    assert len(compiled) <= 2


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


@pytest.mark.parametrize("engine", ["native", "auto"])
def test_explain_foresees_what_would_call_numpy(engine, calls, compiled):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", (None,))
    [y] = b.while_loop(lambda y: y.sum() < 9, lambda y: [b.op("Counted", y, name="mine")], [x], name="first")
    [z] = b.while_loop(lambda z: z.sum() < 99, lambda z: [z + z], [y], name="second")
    whole, first, second = fg.Session(b.graph, engine).explain(z).splitlines()
    assert all(re.search(r"calling numpy for Counted 'mine'.*no native form", line) for line in (whole, first))
    assert "numpy" not in second
    assert not calls and not compiled


@pytest.mark.parametrize("shape", [None, (2, 3)])
def test_explain_does_not_guess_at_what_depends_on_the_feeds(shape):
    b = fg.GraphBuilder()
    y = b.op("ReduceSum", b.placeholder("x", "float64", shape), b.placeholder("axes", "int64", (1,)))
    assert fg.Session(b.graph, "native").explain(y) == "graph: native from the first run"


@pytest.mark.parametrize("engine", ["native", "auto"])
def test_no_run_starts_again(engine, calls):
    b = fg.GraphBuilder()
    n = b.placeholder("n", "int64", ())

    def body(i, x):
        # Its length changes late, and the work makes compiling pay.
        x = b.op("Counted", x[: np.where(i < n - 5, 4, 3)])
        for _ in range(20):
            x = np.maximum(x, x[::-1])
        return [i + 1, x]

    y = b.while_loop(lambda i, _: i < n, body, [0, np.zeros(4)])[1]
    session = fg.Session(b.graph, engine)
    assert session.run(y, [20_000]).tolist() == [20_000] * 3
    assert len(calls) == 20_000
    assert "': native" in session.explain(y)


def test_machine_code_takes_no_feed_that_its_declared_type_refuses():
    b = fg.GraphBuilder()
    x = b.placeholder("x", fg.OptionalType(fg.TensorType("float64", (100,))))
    y, session = b.op("OptionalGetElement", x).sum(), fg.Session(b.graph, "native")
    assert session.run(y, [np.ones(100)]) == 100
    with pytest.raises(fg.FeedError, match="The feed for 'x'"):
        session.run(y, [np.ones(101)])


def test_an_unpickled_feed_goes_straight_to_machine_code_and_one_in_another_byte_order_does_not(monkeypatch):
    b, x = fg.GraphBuilder(), np.float32([1, 2])
    y = b.placeholder("x", "float32", (2,)) + 1
    session = fg.Session(b.graph, "native", strict=True)
    for feed in (x, x.astype(">f4"), x):
        assert session.run(y, [feed]).tolist() == [2, 3]
    monkeypatch.setattr("flowgraph.exec.plan.Plan.tokens", None)
    assert session.run(y, [pickle.loads(pickle.dumps(x))]).tolist() == [2, 3]
