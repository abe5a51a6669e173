import itertools

import numpy as np
import pytest
from native_checks import agree, agree_in_turn, data

RANDOM = np.random.default_rng(0)
SHAPES = [(2, 3, 4), (5, 19, 35), (1, 300, 1), (3, 0, 2)]


@pytest.mark.parametrize(("name", "dtype"), [("CumSum", "float32"), ("CumSum", "int32"), ("CumProd", "float64")])
def test_running_totals(name, dtype):
    def build(b, x):
        ways = zip((0, 1, 1, 2), itertools.product((0, 1), repeat=2))
        return [b.op(name, x, axis, exclusive=exclusive, reverse=reverse) for axis, (exclusive, reverse) in ways]

    agree_in_turn(build, *([data(RANDOM, dtype, shape)] for shape in SHAPES))


def test_a_sum_keeps_the_sign_of_its_first_zero():
    agree(lambda b, x: 1 / b.op("CumSum", x, 0), np.array([-0.0, -0.0, 0.0]))


def test_log_cum_sum_exp():
    def build(b, x):
        return [b.op("LogCumSumExp", x, axis=axis) for axis in (1, 2)]

    agree_in_turn(build, *([data(RANDOM, "float32", shape)] for shape in SHAPES), tolerance=2)


@pytest.mark.parametrize("dtype", ["bool", "float16"])
def test_non_zero(dtype):
    agree_in_turn(lambda b, x: b.op("NonZero", x), *([(RANDOM.random(s) < 0.4).astype(dtype)] for s in SHAPES))
    agree_in_turn(lambda b, x: b.op("NonZero", x), [np.ones((), dtype)], [np.zeros((), dtype)])


@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -1}])
def test_compress(axis):
    runs = [(data(RANDOM, "float32", shape), RANDOM.random(count) < 0.6) for shape in SHAPES for count in (2, 30)]
    runs.append((runs[0][0], np.arange(50) < 2))
    agree_in_turn(lambda b, *xs: b.op("Compress", *xs, **axis), *runs)


@pytest.mark.parametrize("time", [0, 1])
def test_reverse_sequence(time):
    runs = [(data(RANDOM, "int16", s), RANDOM.integers(0, s[time] + 1, s[1 - time])) for s in SHAPES]
    runs += [(runs[1][0], runs[1][1] + 20), (runs[1][0], runs[1][1][1:])]
    agree_in_turn(lambda b, *xs: b.op("ReverseSequence", *xs, time_axis=time, batch_axis=1 - time), *runs)


@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_tensor_scatter(mode):
    def run(shape, length, starts):
        return data(RANDOM, "float32", shape), data(RANDOM, "float32", (*shape[:2], length, shape[3])), np.array(starts)

    runs = run((2, 2, 4, 3), 2, [0, 2]), run((3, 1, 9, 40), 5, [4, 0, 1]), run((3, 1, 9, 40), 5, [5, 0, 2**62])
    agree_in_turn(lambda b, *xs: b.op("TensorScatter", *xs, mode=mode), *runs, run((2, 2, 4, 3), 2, [0, -1]))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint64"])
def test_scatters_that_take_the_mean(dtype):
    def build(b, x, at, updates):
        by_element = b.op("ScatterElements", x, at, updates, reduction="mean")
        return [by_element, b.op("ScatterND", x, at[:, :1], updates, reduction="mean")]

    runs = [
        (data(RANDOM, dtype, (rows, width)), RANDOM.integers(-rows, rows, (9, width)), data(RANDOM, dtype, (9, width)))
        for rows, width in ((2, 3), (5, 70))
    ]
    agree_in_turn(build, *runs)
