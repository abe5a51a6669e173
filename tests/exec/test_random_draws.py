"""A seed fixes one series for a session, however it is run. Without a seed, nothing repeats."""

import copy
import multiprocessing
import os
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from itertools import islice

import numpy as np
import pytest

import flowgraph as fg

FEEDS = {"x": np.zeros(64)}
RANDOM_OPS = {
    "RandomNormal": lambda b, x, **seed: b.op("RandomNormal", shape=[64], **seed),
    "RandomUniform": lambda b, x, **seed: b.op("RandomUniform", shape=[64], **seed),
    "RandomNormalLike": lambda b, x, **seed: b.op("RandomNormalLike", x, **seed),
    "RandomUniformLike": lambda b, x, **seed: b.op("RandomUniformLike", x, **seed),
    "Bernoulli": lambda b, x, **seed: b.op("Bernoulli", x + 0.5, **seed),
    "Multinomial": lambda b, x, **seed: b.op("Multinomial", x[None], sample_size=64, **seed),
    "Dropout": lambda b, x, **seed: b.op("Dropout", x + 1, 0.5, True, **seed),
}
EXECUTORS = {
    "none": nullcontext,
    "threads": lambda: ThreadPoolExecutor(3),
    "fork": lambda: ProcessPoolExecutor(2, multiprocessing.get_context("fork")),
    "spawn": lambda: ProcessPoolExecutor(2, multiprocessing.get_context("spawn")),
}


def graph_of(op="RandomNormalLike", **seed):
    """`y` and `z` are two nodes of one op and one seed."""
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", (64,))
    for name in "yz":
        b.identity(RANDOM_OPS[op](b, x, **seed), name=name)
    return b.graph


def series(session, count, fetch="y"):
    return [session.run(fetch, FEEDS).tobytes() for _ in range(count)]


def as_bytes(results):
    return [each.tobytes() for each in results]


@pytest.mark.parametrize("op", RANDOM_OPS)
def test_a_seed_fixes_one_series_whatever_the_engine_and_the_fetches(op, engine):
    graph = graph_of(op, seed=7)
    wanted, session = series(fg.Session(graph, "scheduler"), 4), fg.Session(graph, engine)
    got = [session.run("y", FEEDS), session.run(["y", "x"], FEEDS)[0]]
    session.run("x", FEEDS)
    got += [session.run(["z", "y"], FEEDS)[1], session.run(graph.value("y"), [FEEDS["x"]])]
    assert as_bytes(got) == wanted
    others = series(fg.Session(graph, engine), 4, "z") + series(fg.Session(graph_of(op, seed=8), engine), 4)
    assert len({*wanted, *others}) == 12
    assert fg.Session(graph, engine).run(["y", "z"], FEEDS)[1].tobytes() == others[0]


@pytest.mark.parametrize("op", RANDOM_OPS)
def test_without_a_seed_nothing_repeats(op, engine):
    session = fg.Session(graph_of(op), engine)
    drawn = as_bytes(session.run(["y", "z"], FEEDS))
    for each in (copy.copy(session), pickle.loads(pickle.dumps(session)), fg.Session(session.graph, engine), session):
        drawn += series(each, 2)
    assert len(set(drawn)) == 10


def test_forked_children_share_no_draws(engine):
    session, (reader, writer) = fg.Session(graph_of(), engine), multiprocessing.Pipe(duplex=False)
    drawn = series(session, 1)
    for _ in range(2):
        child = multiprocessing.get_context("fork").Process(target=lambda: writer.send(series(session, 2)))
        child.start()
        child.join()
        assert child.exitcode == os.EX_OK
        drawn += reader.recv()
    assert len({*drawn, *series(session, 2)}) == 7


def test_the_series_goes_on_after_an_edit_in_a_copy_and_in_the_debugger():
    b = fg.GraphBuilder()
    y = b.op("RandomNormalLike", b.placeholder("x", "float64", (64,)), seed=1.0, name="y")
    wanted, session = series(fg.Session(b.graph), 5), fg.Session(b.graph)
    assert series(session, 1) == wanted[:1]
    b.update_input(b.identity(y).node, 0, y + 1)
    assert series(session, 1) == wanted[1:2]
    assert series(pickle.loads(pickle.dumps(session)), 3) == series(copy.copy(session), 3) == wanted[2:]
    debugger = session.debug("y", FEEDS)
    debugger.step()
    assert series(session, 1) == wanted[3:4]
    assert debugger.results().tobytes() == wanted[2]


def test_a_saved_graph_draws_the_same(tmp_path):
    graph = graph_of(seed=0.1)
    fg.save(graph, tmp_path / "noise.flow")
    assert series(fg.Session(fg.load(tmp_path / "noise.flow")), 2, "z") == series(fg.Session(graph), 2, "z")


def test_draws_in_nested_loops_are_new_each_time_and_alike_on_every_engine(engine):
    """The scheduler could overlap these outer iterations, since none waits for the inner loop of another."""
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", ())

    def outer(i):
        rows = b.collect(lambda j: j < 5, lambda j: ([j + 1], [b.op("RandomUniformLike", x + j * 0, seed=1.0)]), [0])
        return [i + 1], [rows[1][0]]

    [y] = b.collect(lambda i: i < 6, outer, [0])[1]
    got, wanted = (
        [each.run(y, [0]) for _ in range(2)] for each in (fg.Session(b.graph, e) for e in (engine, "python"))
    )
    np.testing.assert_array_equal(got, wanted)
    assert len(np.unique(got)) == 60


def test_a_loop_that_gets_hot_keeps_its_series():
    b = fg.GraphBuilder()

    def body(i, total):
        total = total + b.op("RandomUniformLike", total, seed=1.0)
        for _ in range(20):
            total = total * 0.99 + 0.01
        return [i + 1, total]

    y = b.while_loop(lambda i, _: i < 20_000, body, [0, np.float64(0)])[1]
    assert len({float(fg.Session(b.graph, engine).run(y)) for engine in ("python", "auto", "native")}) == 1


def test_a_shape_that_changes_late_in_a_loop_disturbs_no_draw(engine):
    """An engine that counted on the shape may start the loop again."""
    b = fg.GraphBuilder()
    x, n = b.placeholder("x", "float64", (64,)), b.placeholder("n", "int64", ())

    def body(i, total):
        window = b.op("Slice", x, i[None], i[None] + 4)
        return [i + 1, total + window.sum() + b.op("RandomUniformLike", total, seed=1.0)]

    y = b.while_loop(lambda i, _: i < n, body, [0, np.float64(0)])[1]
    session, reference = fg.Session(b.graph, engine), fg.Session(b.graph, "scheduler")
    for trips in (50, 50, 50, 64, 50):
        assert session.run(y, [np.ones(64), trips]) == reference.run(y, [np.ones(64), trips])


def test_threads_that_share_a_session_share_out_its_series(engine):
    graph = graph_of(seed=1.0)
    session = fg.Session(graph, engine)
    with ThreadPoolExecutor(4) as threads:
        drawn = [each for part in threads.map(series, [session] * 4, [50] * 4) for each in part]
    assert sorted(drawn) == sorted(series(fg.Session(graph), 200))


@pytest.mark.parametrize("kind", EXECUTORS)
def test_map_draws_as_runs_do_on_any_executor(kind):
    def script(executor):
        """A run in the middle of a map, and a map that is given up."""
        session = fg.Session(graph)
        results = session.map("y", [FEEDS] * 50, executor)
        drawn = [*as_bytes(islice(results, 3)), *series(session, 1), *as_bytes(islice(results, 3))]
        results.close()
        return drawn + as_bytes(islice(session.map("y", [FEEDS] * 50, executor), 3)) + series(session, 2)

    graph, unseeded = graph_of(seed=1.0), fg.Session(graph_of())
    session, first = fg.Session(graph), series(unseeded, 1)
    with EXECUTORS[kind]() as executor:
        drawn = series(session, 2) + as_bytes(session.map("y", [FEEDS] * 60, executor)) + series(session, 2)
        assert drawn == series(fg.Session(graph), 64)
        assert len({*first, *as_bytes(unseeded.map("y", [FEEDS] * 60, executor))}) == 61
        assert script(executor) == script(None)
    assert len(set(script(None))) == 12


def test_successive_draws_are_independent():
    session = fg.Session(graph_of(seed=1.0))
    drawn = np.array([session.run(["y", "z"], FEEDS) for _ in range(500)])
    assert len(np.unique(drawn)) == drawn.size
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [0, 1], atol=0.02)
    for one, other in [(drawn[1:], drawn[:-1]), (drawn[:, 0], drawn[:, 1])]:
        assert abs((one * other).mean()) < 0.02
