"""Counted loops that read and write single elements: their checks, their recurrences and their memory."""

import numpy as np
import pytest
from native_checks import agree, agree_in_turn

import flowgraph as fg


def counting(b, start, test, change, body, x):
    return b.while_loop(lambda j, x: test(j), lambda j, x: [j + change, body(j, x)], [start, x])[1]


@pytest.mark.parametrize("size", [5, 300])
@pytest.mark.parametrize(
    ("start", "test", "change"),
    [
        (0, lambda j, n: j < n - 1, 1),
        (0, lambda j, n: j <= n - 2, 1),
        (0, lambda j, n: j < n, 1),
        (-3, lambda j, n: j < n - 1, 1),
        (1, lambda j, n: (j < n - 2) & (j != 7), 2),
        (3, lambda j, n: j > 0, -1),
        (3, lambda j, n: j >= -2, -1),
        (1000, lambda j, n: j < n - 1, 1),
        (1000, lambda j, n: j > 0, -1),
    ],
)
def test_a_recurrence_reads_what_the_trip_before_wrote(size, start, test, change):
    def build(b, x):
        return counting(
            b, start, lambda j: test(j, size), change, lambda j, y: y.at[j + change].set(y[j] * 3 + x[j]), x
        )

    agree(build, np.arange(size))


def test_a_table_of_any_size_is_filled_from_its_neighbours():
    def build(b, x):
        def row(i, table):
            def cell(j, t):
                return t.at[i, j].set(np.minimum(t[i, j - 1], t[i - 1, j]) + x[i, j])

            return counting(b, 1, lambda j: j < x.shape[1], 1, cell, table)

        return counting(b, 1, lambda i: i < x.shape[0], 1, row, x)

    tables = [np.random.default_rng(0).normal(size=shape) for shape in ((3, 4), (20, 31), (1, 9), (9, 1), (70, 80))]
    tables[1][5, 7] = np.nan
    agree_in_turn(build, *([each] for each in tables))


def test_an_index_that_the_counter_bounds_needs_no_check():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", [None])
    y = counting(b, 0, lambda j: j < x.shape[0] - 1, 1, lambda j, y: y.at[j + 1].set(y[j] + x[j + 1]), x)
    session = fg.Session(b.graph, "native", strict=True)
    assert "check" not in session.source(y, [np.ones(1000)], stage="fused")
    np.testing.assert_array_equal(session.run(y, [np.ones(1000)]), np.arange(1, 1001))


def test_an_update_leaves_alone_what_is_still_needed():
    def build(b, x):
        def twice(i, pair):
            changed = counting(b, 0, lambda j: j < i, 1, lambda j, y: y.at[j].add(pair[j + 1]), pair)
            return changed + pair[::-1]

        start = x * 2
        return counting(b, 0, lambda i: i < 4, 1, twice, start), start, x

    agree(build, np.arange(400))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("is_last", [0, 1])
def test_the_position_of_an_extreme_tells_neighbouring_floats_apart(dtype, name, is_last):
    info = np.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, info.tiny, 1, 1 + info.eps, info.max, np.inf, np.nan], dtype)
    values = np.concatenate([sizes, -sizes])
    triples = np.stack(np.meshgrid(values, values, values)).reshape(3, -1)
    agree(lambda b, x: b.op(name, x, axis=0, select_last_index=is_last), triples)
