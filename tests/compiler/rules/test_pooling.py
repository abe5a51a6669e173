"""Pools in machine code, against the numpy kernels."""

import numpy as np
import pytest
from image_checks import assert_agrees, in_both_layouts, spoiled
from nn_cases import each, normal

WINDOWS = [
    ((1, 2, 7), {"kernel_shape": [2], "strides": [3], "ceil_mode": 1}),
    ((1, 19, 9, 35), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 2], "ceil_mode": 1}),
    ((2, 70, 4, 5), {"kernel_shape": [2, 3], "dilations": [2, 1], "pads": [3, 0, 1, 2]}),
    ((1, 3, 4, 5, 6), {"kernel_shape": [2, 3, 2], "strides": [1, 2, 2], "auto_pad": "SAME_LOWER"}),
    ((1, 3, 12, 12), {"kernel_shape": [9, 10], "strides": [6, 6]}),
    ((1, 26, 7, 14), {"kernel_shape": [5, 13], "pads": [2, 6, 0, 5], "strides": [1, 2], "ceil_mode": 1}),
]


def runs(shape):
    return [normal(*shape).round()], [spoiled(normal(shape[0] + 1, shape[1], *(size + 1 for size in shape[2:])))]


@in_both_layouts
@each("case", WINDOWS)
def test_max_pool(case, is_last):
    shape, window = case
    assert_agrees(
        "MaxPool", *runs(shape), is_last=is_last, outputs=2, storage_order=int(is_last), tolerance=0, **window
    )


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float16"])
def test_max_pool_of_other_types(dtype):
    x = (normal(1, 3, 9, 40) * 40).astype("int8").astype(dtype)
    assert_agrees("MaxPool", [x], outputs=2, kernel_shape=[2, 2], pads=[1] * 4, tolerance=0)


@pytest.mark.parametrize("counts_padding", [0, 1])
@each("case", WINDOWS)
def test_average_pool(case, counts_padding):
    shape, window = case
    assert_agrees("AveragePool", *runs(shape), is_last=not counts_padding, count_include_pad=counts_padding, **window)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_lp_pool(p):
    shape, window = WINDOWS[p]
    assert_agrees("LpPool", *runs(shape), p=p, **window)


def test_empty_images_and_those_that_are_too_small():
    images = ([normal(*shape)] for shape in [(1, 2, 9), (2, 2, 8), (1, 2, 3), (1, 2, 1), (0, 2, 9)])
    assert_agrees("AveragePool", *images, kernel_shape=[4], refusals=1)


@in_both_layouts
@pytest.mark.parametrize("op", ["GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"])
def test_global_pools(op, is_last):
    assert_agrees(op, *runs((1, 37, 7, 7)), [normal(1, 2, 0, 3)], is_last=is_last, refusals=int("Max" in op))


@pytest.mark.parametrize("has_shape", [False, True])
def test_max_unpool(has_shape):
    def inputs(rows, limit):
        x = normal(1, 3, rows, 5)
        indices = np.random.default_rng(0).integers(limit, size=x.shape)
        return [x, indices, np.array([1, 3, 2 * rows + 1, 11]) if has_shape else None]

    cases = inputs(2, 120), inputs(9, 100), inputs(3, 1000)
    assert_agrees("MaxUnpool", *cases, kernel_shape=[2, 2], strides=[2, 2], refusals=1, tolerance=0)
