"""Winograd's method, against the numpy kernel and against sums in float64."""

import numpy as np
import pytest
from image_checks import assert_agrees, on_each_target, spoiled
from nn_cases import each, normal

import flowgraph as fg
from flowgraph.compiler import target
from flowgraph.compiler.rules import winograd
from flowgraph.ops.families.convolution import conv


@pytest.fixture(autouse=True)
def is_used(monkeypatch):
    calls, convolve = [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *given: calls.append(1) or convolve(*given))
    yield
    assert calls


def filters(count, channels):
    return normal(count, channels, 3, 3) / (3 * channels**0.5)


def native(x, w, threads=1):
    b = fg.GraphBuilder()
    y = b.op("Conv", b.placeholder("x", x.dtype, x.shape), w, pads=[1] * 4)
    return fg.Session(b.graph, "native", strict=True, threads=threads).run(y, [x])


@each("case", [(33, 35, [1, 1, 1, 1]), (40, 32, [0, 2, 0, 1]), (200, 170, [1, 0, 1, 0])])
def test_any_size(case):
    count, channels, pads = case
    images = normal(1, channels, 14, 15), normal(2, channels, 21, 9), normal(3, channels, 3, 3), normal(1, 3, 14, 15)
    runs = ([x, filters(count, channels), normal(count)] for x in images)
    assert_agrees("Conv", *runs, constant=[1, 2], is_last=count == 40, pads=pads, refusals=1)


@on_each_target
def test_values_that_are_not_finite_stay_in_their_windows(cpu):
    x = normal(1, 32, 13, 14)
    with_nan, huge = np.where(x > 3.3, np.nan, x), np.zeros_like(x)
    huge[0, 5, 6, 4:8] = 3e38
    with target.use(cpu):
        assert_agrees("Conv", *([each, filters(32, 32)] for each in (spoiled(x), with_nan, huge)), constant=[1])


def test_an_outlier_leaves_the_results_beside_its_window_exact():
    x = np.zeros((1, 32, 14, 14), np.float32)
    x[0, :, 6, 7] = 1e20
    y = native(x, filters(32, 32))
    assert y[..., 5:8, 6:9].all()
    assert np.count_nonzero(y) == 32 * 9


def test_it_is_as_accurate_as_a_plain_sum_on_any_number_of_threads():
    x, w = abs(normal(1, 64, 30, 30)), filters(64, 64)
    exact, y = conv(x.astype(np.float64), w.astype(np.float64), group=1, pads=[1] * 4), native(x, w)
    assert np.linalg.norm(y - exact) <= 3 * np.finfo(np.float32).eps * np.linalg.norm(exact)
    np.testing.assert_array_equal(native(x, w, threads=3), y)
