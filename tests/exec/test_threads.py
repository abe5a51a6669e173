"""Machine code shares large steps among a team of threads."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from native_checks import run_script

import flowgraph as fg

FOREST = Path(__file__).parents[2] / "examples/models/catboost.onnx"


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def heat(b, x):
    return b.while_loop(lambda i, _: i < 20, lambda i, v: [i + 1, np.tanh(v) + x], [0, x])[1]


STEPS = {
    "product": (lambda b, x: np.tanh(x @ normal(200, 150)), (203, 200)),
    "product of one row": (lambda b, x: x @ normal(900, 1100), (1, 900)),
    "product of two feeds": (lambda b, x: x @ np.swapaxes(x, 1, 2), (5, 130, 70)),
    "attention": (lambda b, x: b.op("Attention", x, x, x, is_causal=1), (1, 3, 300, 32)),
    "convolution": (lambda b, x: b.op("Conv", x, normal(40, 16, 5, 5), strides=[2, 2]), (2, 16, 61, 61)),
    "depthwise convolution": (lambda b, x: b.op("Conv", x, normal(48, 1, 3, 3), group=48), (2, 48, 70, 70)),
    "sums of rows": (lambda b, x: x.sum(1), (1001, 1003)),
    "sums of columns": (lambda b, x: x.sum(0), (1001, 1003)),
    "sum of all": (lambda b, x: x.sum(), (1001, 1003)),
    "softmax": (lambda b, x: b.op("Softmax", x), (701, 503)),
    "elementwise": (lambda b, x: np.exp(x) * x, (1_000_003,)),
    "elementwise loop": (heat, (100_003,)),
}

# `helpers` counts the threads that Python does not know, beyond those that were there before any large step.
PRODUCT = """
import os, threading, time, numpy as np, flowgraph as fg
from concurrent.futures import ThreadPoolExecutor
b, x = fg.GraphBuilder(), np.random.default_rng(0).standard_normal((300, 300), np.float32)
y = b.placeholder("x", "float32", x.shape) @ x
session = lambda threads: fg.Session(b.graph, "native", strict=True, threads=threads)
tasks = lambda: set(map(int, os.listdir("/proc/self/task"))) - {each.native_id for each in threading.enumerate()}
others = tasks()
helpers = lambda: len(tasks() - others - {os.getpid()})
wanted, three = session(1).run(y, [x]), session(3)
is_right = lambda _=None: np.array_equal(three.run(y, [x]), wanted)
"""


def assert_the_count_does_not_matter(graph, fetch, feed):
    alone, *shared = (fg.Session(graph, "native", strict=True, threads=n).run(fetch, [feed]) for n in (1, 2, 3, 7))
    np.testing.assert_allclose(alone, fg.Session(graph, "scheduler").run(fetch, [feed]), rtol=1e-4, atol=1e-3)
    assert {each.tobytes() for each in shared} == {alone.tobytes()}


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("name", STEPS)
def test_results_do_not_depend_on_the_count(name, is_open):
    (step, shape), b = STEPS[name], fg.GraphBuilder()
    y = step(b, b.placeholder("x", "float32", (None, *shape[1:]) if is_open else shape))
    assert_the_count_does_not_matter(b.graph, y, normal(*shape))


def test_a_forest_does_not_depend_on_the_count():
    graph = fg.load(FOREST)
    [forest] = [node for node in graph.nodes if "TreeEnsemble" in node.kind]
    assert_the_count_does_not_matter(graph, forest.outputs[1], normal(100_003, 2))


def test_helpers_start_when_needed_and_sleep_when_idle():
    script = """
print(helpers(), is_right(), helpers(), np.array_equal(session(2).run(y, [x]), wanted), helpers())
time.sleep(0.1)
start = time.process_time()
time.sleep(0.5)
print(time.process_time() - start < 0.05, is_right())
"""
    assert run_script(PRODUCT + script) == "0 True 2 True 2\nTrue True\n"


def test_the_default_is_the_cores_that_the_process_may_use():
    script = """
cores = sorted(os.sched_getaffinity(0))[:2]
for count in (1, len(cores)):
    os.sched_setaffinity(0, cores[:count])
    session(None).run(y, [x])
    print(helpers() == count - 1)
"""
    assert run_script(PRODUCT + script) == "True\nTrue\n"


def test_concurrent_runs_share_one_team():
    script = "with ThreadPoolExecutor(6) as pool: print(all(pool.map(is_right, range(300))), helpers())"
    assert run_script(PRODUCT + script) == "True 2\n"


def test_map_leaves_the_cores_to_its_executor_unless_told_otherwise():
    script = """
with ThreadPoolExecutor(3) as pool:
    for threads in (None, 4):
        print(all([np.array_equal(each, wanted) for each in session(threads).map(y, [[x]] * 30, pool)]), helpers())
"""
    assert run_script(PRODUCT + script) == "True 0\nTrue 3\n"


@pytest.mark.parametrize("is_busy", [False, True])
def test_a_forked_child_starts_its_own_team(is_busy):
    script = f"""
def work():
    while {is_busy} and not done.is_set():
        assert is_right()
assert is_right()
done = threading.Event()
threading.Thread(target=work).start()
for _ in range(10):
    if not (child := os.fork()):
        os._exit(helpers() if is_right() else 99)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), end="", flush=True)
done.set()
print(is_right())
"""
    assert run_script(PRODUCT + script) == "2" * 10 + "True\n"


def test_a_failure_beside_shared_steps_leaves_the_team_usable():
    b, rows = fg.GraphBuilder(), np.arange(1_000_000)
    y = rows // b.placeholder("x", "int64", rows.shape)
    session = fg.Session(b.graph, "native", strict=True, threads=3)
    with ThreadPoolExecutor(2) as pool:
        failing, working = (pool.submit(session.run, y, [feed]) for feed in (rows[::-1], rows + 1))
    assert isinstance(failing.exception(), fg.RunError) and not working.result().any()
    assert not session.run(y, [rows + 1]).any()


def test_every_engine_takes_a_count_and_a_pickle_keeps_it(engine):
    b = fg.GraphBuilder()
    b.identity(b.placeholder("x", "int64", ()) + 1, name="y")
    session = pickle.loads(pickle.dumps(fg.Session(b.graph, engine, threads=np.int32(3))))
    assert (session.threads, session.run("y", [1])) == (3, 2)


@pytest.mark.parametrize("threads", [0, -1, 1025, 2.0, "2", [2]])
def test_bad_counts_are_refused(threads):
    with pytest.raises(fg.Error, match=r"`threads` is .* Give an integer from 1 to 1024, or None"):
        fg.Session(fg.Graph(), threads=threads)
