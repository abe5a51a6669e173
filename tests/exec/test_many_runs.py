import copy
import itertools
import multiprocessing
import os
import pickle
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from loops import collatz_steps, collatz_steps_in_python, count_past_ten

import flowgraph as fg

SIZES = [n % 9 for n in range(120)]
WANTED = [collatz_steps_in_python(n) for n in SIZES]


def processes():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


def test_eight_threads_share_a_session(engine):
    loop = count_past_ten()
    session = fg.Session(loop.graph, engine)

    def work(offset):
        starts = [(offset + run) % 9 + 7 for run in range(1000)]
        return [int(session.run(loop.result, {loop.x: x})) for x in starts] == [max(x, 11) for x in starts]

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(8)))


def test_an_edit_does_not_reach_a_run_in_progress(engine):
    running, edited = threading.Event(), threading.Event()

    @fg.ops.register("Pause", deterministic=False)
    def pause(x):
        running.set()
        assert edited.wait(30)
        return x

    try:
        loop = count_past_ten()
        loop.b.update_input("next", 0, loop.b.op("Pause", loop.stay) + 1)
        session = fg.Session(loop.graph, engine)
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(session.run, "exit", [0])
            assert running.wait(30)
            loop.b.update_input("next", 0, loop.stay + 100)
            assert session.run("exit", [0]) == 100
            edited.set()
            assert result.result() == 11
    finally:
        fg.ops.unregister("Pause")


def test_ctrl_c_and_cancel_leave_the_session_working(engine):
    loop = collatz_steps()
    session, cancel = fg.Session(loop.graph, engine), threading.Event()
    threading.Timer(0.3, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        session.run("total", [10**12])
    threading.Timer(0.1, cancel.set).start()
    with pytest.raises(fg.LimitError, match="cancelled"):
        session.run("total", [10**12], cancel=cancel)
    assert session.run("total", [8]) == collatz_steps_in_python(8)


@pytest.mark.parametrize("clone", [lambda each: pickle.loads(pickle.dumps(each)), copy.deepcopy])
def test_sessions_and_tensors_pickle(engine, clone):
    loop = collatz_steps()
    loop.b.merge([loop.n, fg.PENDING], name="unfinished")
    weights = loop.b.constant([1.0, 2.0])
    original = fg.Session(loop.graph, engine)
    original.run("total", [3])
    session, result, weights = clone((original, loop.result, weights))
    assert (session.engine, session.run(result, [8])) == (engine, collatz_steps_in_python(8))
    assert session.graph.node("unfinished").inputs[1] is fg.PENDING
    session.run(weights)[0] = 5
    assert session.run(weights).tolist() == [1, 2]


def test_a_long_chain_pickles():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "int64", ())
    for _ in range(3000):
        x = x + 1
    assert fg.Session(pickle.loads(pickle.dumps(b.graph))).run(x.name, [0]) == 3000


def test_map_without_an_executor_and_with_progress(capsys):
    loop = collatz_steps()
    assert list(fg.Session(loop.graph).map(loop.result, [{loop.n: n} for n in SIZES], progress=True)) == WANTED
    assert "120/120" in capsys.readouterr().err


@pytest.mark.parametrize("make", [lambda: ThreadPoolExecutor(3), processes])
def test_map_keeps_order_sends_the_model_rarely_and_names_the_item_that_fails(make, monkeypatch):
    sent, reduce = [], fg.Session.__reduce__
    monkeypatch.setattr(fg.Session, "__reduce__", lambda session: sent.append(1) or reduce(session))
    loop = collatz_steps()
    session = fg.Session(loop.graph)
    with make() as executor:
        assert list(session.map(loop.result, ({loop.n: n} for n in SIZES), executor)) == WANTED
        results = session.map(["total"], [[3], [4], [1.5], [5]], executor)
        assert [next(results), next(results)] == [[8], [10]]
        with pytest.raises(fg.FeedError, match=r"Item 2 .*'n'") as raised:
            next(results)
    assert raised.value.item == 2
    assert len(sent) <= 10


def test_map_streams_and_a_reused_buffer_is_safe():
    loop, taken, buffer = count_past_ten(), [], np.zeros((), np.int32)

    def feeds():
        for n in itertools.count(20):
            taken.append(n)
            buffer[...] = n
            yield [buffer]

    with ThreadPoolExecutor(1) as executor:
        results = fg.Session(loop.graph).map("exit", feeds(), executor, in_flight=4)
        assert list(itertools.islice(results, 10)) == list(range(20, 30))
    assert len(taken) <= 14


def test_an_op_of_the_users_own_reaches_other_processes():
    fg.ops.register("Flipped")(np.flipud)
    try:
        b = fg.GraphBuilder()
        y = b.op("Flipped", b.placeholder("x", "int64"))
        with processes() as executor:
            assert next(fg.Session(b.graph).map(y, [[[1, 2]]], executor)).tolist() == [2, 1]
    finally:
        fg.ops.unregister("Flipped")


def test_dask_loses_no_result_when_a_worker_is_killed():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        victim = next(iter(client.run(os.getpid).values()))
        results = fg.Session(collatz_steps().graph).map("total", ([n] for n in SIZES), client.get_executor())
        got = list(itertools.islice(results, 30))
        os.kill(victim, signal.SIGKILL)
        assert got + list(results) == WANTED


def test_a_run_that_starts_during_an_edit_sees_all_of_it_or_none():
    b = fg.GraphBuilder()
    first = y = b.identity(b.constant(0))
    for _ in range(100):
        y = y + first
    sources, session = [b.constant(0), b.constant(1)], fg.Session(b.graph, "python")
    with ThreadPoolExecutor(1) as thread:
        runs = thread.submit(lambda: {int(session.run(y)) for _ in range(30)})
        for source in itertools.takewhile(lambda _: not runs.done(), itertools.cycle(sources)):
            b.update_input(first.node, 0, source)
    assert runs.result() <= {0, 101}


def failing_source():
    yield [0]
    raise OSError("the disk is gone")


@pytest.mark.parametrize(
    ("feeds", "error", "message"),
    [
        (failing_source, OSError, "the disk is gone"),
        (lambda: [[0], {count_past_ten().x: 1}], fg.FeedError, "Item 1 .*not in this graph"),
        (lambda: [[0], [threading.Lock()]], fg.RunError, "Item 1 .*pickle"),
    ],
)
def test_map_yields_all_that_comes_before_a_failure(feeds, error, message):
    with processes() as executor:
        results = fg.Session(count_past_ten().graph).map("exit", feeds(), executor)
        assert next(results) == 11
        with pytest.raises(error, match=message):
            next(results)


def test_map_explains_wrong_arguments():
    session, closed = fg.Session(count_past_ten().graph), ThreadPoolExecutor(1)
    closed.shutdown()
    for feeds, executor, message in [(5, None, "many feeds"), ([[0]], 4, "not an executor"), ([[0]], closed, "Item 0")]:
        with pytest.raises(fg.Error, match=message):
            list(session.map("exit", feeds, executor))
