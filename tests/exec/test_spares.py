"""Changing a part of a large variable neither copies it nor shows, whatever becomes of the run."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import flowgraph as fg

ROWS, WIDTH = 1000, 64
START = np.arange(ROWS * WIDTH, dtype=np.float32).reshape(ROWS, WIDTH)
UPDATES = {
    "rows": lambda b, table, at: table.at[at].add(table[at] % 3 + 1),
    "row": lambda b, table, at: table.at[at[0]].set(table[at[1]] + 1),
    "stretch": lambda b, table, at: table.at[at[0] : at[1] : 7, ::-2].add(1),
    "two steps": lambda b, table, at: table.at[at].set(5).at[at[0] // 2, 3].add(2),
    "elements": lambda b, table, at: b.op("ScatterElements", table, at[None], table[:1, :3] + 1),
    "with a draw": lambda b, table, at: table.at[at].add(np.floor(b.op("RandomUniform", shape=[1])) + 1),
}


def graph_with(update):
    b = fg.GraphBuilder()
    table, at = b.variable(START, name="table"), b.placeholder("at", "int64", (3,))
    new = table.assign(update(b, table, at), name="new")
    b.group([new], name="step")
    b.identity(new[at[0], b.placeholder("column", "int64", ())], name="after")
    return b.graph


def address(session):
    return session.variables["table"].ctypes.data


def indexes(count):
    return np.random.default_rng(0).integers(-ROWS, ROWS, (count, 3))


@pytest.mark.parametrize("name", UPDATES)
def test_a_run_writes_to_the_value_before_the_last(name):
    graph = graph_with(UPDATES[name])
    session, oracle, seen = fg.Session(graph, "native", strict=True), fg.Session(graph, "scheduler"), []
    at = np.empty(3, np.int64)
    for at[:] in indexes(8):
        session.run("step", {"at": at}), oracle.run("step", {"at": at})
        assert_array_equal(session.variables["table"], oracle.variables["table"])
        seen.append(address(session))
    assert seen == seen[:2] * 4


@pytest.mark.parametrize("engine", ["auto", "native"])
def test_nothing_that_a_user_has_changes_and_a_failed_run_changes_nothing(engine):
    graph = graph_with(UPDATES["rows"])
    session, oracle, kept = fg.Session(graph, engine), fg.Session(graph, "scheduler"), []
    for at, deed in zip(indexes(60), np.random.default_rng(1).integers(0, 8, 60)):
        if deed == 0:
            with pytest.raises(fg.Error, match="out of bounds"):
                session.run(["step", "after"], {"at": at, "column": WIDTH})
        elif deed == 1:
            kept.append((session.variables["table"][1:], oracle.variables["table"][1:]))
        elif deed == 2:
            session.variables["table"] = oracle.variables["table"] = START[::-1]
        elif deed == 3:
            fetches = ["step", "new" if at[0] % 2 else "table"]
            kept.append(tuple(each.run(fetches, {"at": at})[1] for each in (session, oracle)))
            for each in kept[-1]:
                each += 1
        else:
            feeds = {"at": at, "column": 0}
            assert session.run(["step", "after"], feeds) == oracle.run(["step", "after"], feeds)
        assert_array_equal(session.variables["table"], oracle.variables["table"])
    for ours, right in kept:
        assert_array_equal(ours, right)


def test_runs_that_read_see_the_values_of_one_moment():
    b = fg.GraphBuilder()
    table, at = b.variable(np.zeros((ROWS, WIDTH), np.int32), name="table"), b.placeholder("at", "int64", (3,))
    total = b.identity(table.sum())
    step = b.group([table.assign(table.at[at[0]].add(1).at[at[1]].add(-1))])
    session = fg.Session(b.graph, "native", strict=True)
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(session.run, *job) for at in indexes(300) for job in ((step, {"at": at}), (total,))]
    assert {int(each.result()) for each in runs[1::2]} == {0}
    counts = [np.bincount(indexes(300)[:, column] % ROWS, minlength=ROWS) for column in (0, 1)]
    assert_array_equal(session.variables["table"][:, 0], counts[0] - counts[1])
