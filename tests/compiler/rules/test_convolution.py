"""Convolutions in machine code, against the numpy kernels."""

import math

import numpy as np
import pytest
from image_checks import assert_agrees, in_both_layouts, on_each_target, spoiled
from nn_cases import each, normal

from flowgraph.compiler import target


def filters(*shape, dtype=np.float32):
    return normal(*shape, dtype=dtype) / math.sqrt(max(math.prod(shape[1:]), 1))


def images(batch, channels, *sizes, dtype=np.float32):
    """One of this shape, and a larger one with values that are not finite."""
    return normal(batch, channels, *sizes, dtype=dtype), spoiled(
        normal(batch + 1, channels, *(size + 3 for size in sizes), dtype=dtype)
    )


CONVOLUTIONS = [
    ((1, 2, 5), (3, 2, 2), {}),
    ((1, 1, 640), (258, 1, 256), {"strides": [128]}),
    ((1, 33, 4), (20, 33, 3), {"pads": [1, 1], "strides": [2]}),
    ((2, 7, 70), (3, 7, 3), {"pads": [2, 0], "dilations": [2]}),
    ((1, 3, 13, 11), (17, 3, 5, 3), {"auto_pad": "SAME_LOWER", "strides": [2, 3]}),
    ((2, 16, 5, 7), (70, 16, 1, 1), {}),
    ((1, 6, 5, 19), (4, 3, 2, 3), {"group": 2, "pads": [0, 3, 1, 0]}),
    ((1, 6, 5, 6), (27, 2, 3, 2), {"group": 3, "auto_pad": "SAME_UPPER"}),
    ((1, 21, 9, 20), (21, 1, 3, 3), {"group": 21, "pads": [1] * 4, "strides": [2, 2]}),
    ((2, 70, 3, 4), (70, 1, 3, 5), {"group": 70, "pads": [2] * 4, "dilations": [2, 1]}),
    ((1, 3, 4, 5, 6), (9, 3, 2, 3, 2), {"pads": [1, 0, 1, 0, 1, 1]}),
    ((1, 43, 30), (43, 1, 15), {"group": 43, "pads": [7, 7]}),
    ((1, 37, 2, 35), (2, 37, 3, 3), {"pads": [1] * 4}),
    ((1, 5, 3, 3, 9), (10, 1, 2, 2, 2), {"group": 5}),
]


@in_both_layouts
@each("case", CONVOLUTIONS)
def test_conv(case, is_last):
    image, weights, attributes = case
    runs = ([x, filters(*weights), normal(weights[0])] for x in images(*image))
    assert_agrees("Conv", *runs, constant=[1, 2], is_last=is_last, **attributes)


@on_each_target
@each("case", CONVOLUTIONS[3:10:2])
def test_filters_that_are_fed(case, cpu):
    image, weights, attributes = case
    with target.use(cpu):
        assert_agrees("Conv", [normal(*image), filters(*weights)], **attributes)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_floats(dtype):
    assert_agrees("Conv", [normal(1, 4, 9, 9, dtype=dtype), filters(10, 4, 3, 3, dtype=dtype)], pads=[1] * 4)


@pytest.mark.parametrize("shape", [(1, 40_000, 1), (1, 5000, 3, 3), (1, 3, 70, 70)])
def test_long_sums_stay_accurate(shape):
    x = np.full(shape, 0.1, np.float32)
    assert_agrees("Conv", [x, np.repeat(x, 9, 0)], constant=[1], tolerance=600)


def test_empty_images_and_those_that_are_too_small():
    shapes = [(1, 2, 9), (2, 2, 8), (1, 2, 3), (1, 2, 1), (0, 2, 9), (1, 2, 0)]
    assert_agrees("Conv", *([normal(*shape), filters(9, 2, 4)] for shape in shapes), refusals=2)
    assert_agrees("Conv", [normal(1, 2, 0), filters(9, 2, 2)], pads=[2, 2])
    assert_agrees("Conv", [normal(1, 0, 5), filters(9, 0, 2), normal(9)])


@pytest.mark.parametrize(
    ("op", "shapes", "attributes"),
    [
        ("Conv", [(1, 2, 5), (3, 1, 2)], {}),
        ("Conv", [(1, 2, 5), (3, 1, 2)], {"group": 2}),
        ("Conv", [(1, 2, 5), (3, 2, 2)], {"group": 0}),
        ("Conv", [(1, 2, 5), (3, 2, 2), (2,)], {}),
        ("Conv", [(1, 2, 5), (3, 2, 2)], {"pads": [-1, 0]}),
        ("Conv", [(1, 2), (3, 2)], {}),
        ("ConvTranspose", [(1, 2, 5), (3, 2, 2)], {}),
        ("ConvTranspose", [(1, 2, 5), (2, 2, 2)], {"pads": [4, 4]}),
        ("CausalConvWithState", [(1, 2, 5), (3, 1, 2)], {}),
        ("CausalConvWithState", [(1, 2, 5), (2, 1, 2), (2,), (1, 2, 2)], {}),
    ],
)
def test_bad_shapes(op, shapes, attributes):
    assert_agrees(op, [normal(*shape) for shape in shapes], refusals=1, **attributes)


@each(
    "case",
    [
        ((1, 3, 5), (3, 2, 3), {}),
        ((1, 8, 20), (8, 1, 16), {"strides": [8], "pads": [4, 4]}),
        ((2, 5, 4, 6), (5, 19, 3, 3), {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 0]}),
        ((1, 6, 4, 5), (6, 4, 2, 3), {"group": 3, "dilations": [2, 3], "strides": [3, 2]}),
        ((1, 18, 4, 5), (18, 1, 4, 4), {"group": 18, "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((1, 2, 3, 4), (2, 3, 2, 2), {"strides": [3, 2], "output_shape": [10, 7]}),
        ((1, 2, 2, 3, 4), (2, 9, 2, 1, 3), {"strides": [2, 2, 1]}),
    ],
)
def test_conv_transpose(case):
    image, weights, attributes = case
    bias = normal(weights[1] * attributes.get("group", 1))
    runs = ([x, filters(*weights), bias] for x in images(*image))
    assert_agrees("ConvTranspose", *runs, constant=[1] if len(image) % 2 else [], **attributes)


@each("attributes", [{}, {"strides": [2, 1], "pads": [1, 0, 0, 2]}, {"dilations": [2, 2], "strides": [2, 3]}])
def test_col2im(attributes):
    def inputs(*sizes):
        pads, strides = attributes.get("pads", [0] * 4), np.array(attributes.get("strides", 1))
        spans = np.array([1, 2]) * attributes.get("dilations", 1) + 1
        stops = (np.add(sizes, pads[:2]) + pads[2:] - spans) // strides + 1
        return [normal(2, 18, stops.prod()), np.array(sizes), np.array([2, 3])]

    wrong = [normal(2, 18, 1), np.array([9, 9]), np.array([2, 3])]
    assert_agrees("Col2Im", inputs(5, 6), inputs(9, 21), wrong, constant=[2], refusals=1, **attributes)


@in_both_layouts
@each("attributes", [{}, {"activation": "silu", "dilation": 2}])
def test_causal_conv(attributes, is_last):
    past = normal(2, 40, 6) if attributes else None
    runs = ([normal(2, 40, length), filters(40, 1, 4), normal(40), past] for length in (1, 37, 0))
    assert_agrees("CausalConvWithState", *runs, constant=[1], is_last=is_last, outputs=2, **attributes)
