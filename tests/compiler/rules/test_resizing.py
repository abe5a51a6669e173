"""Resize and CenterCropPad in machine code, against the numpy kernels."""

import numpy as np
import pytest
from image_checks import assert_agrees, in_both_layouts, spoiled
from nn_cases import each, normal

from flowgraph.ops.families.resizing import COORDINATES

MODES = [
    {"mode": "nearest", "nearest_mode": "round_prefer_floor"},
    {"mode": "nearest", "nearest_mode": "ceil"},
    {"mode": "linear"},
    {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
    {"mode": "linear", "antialias": 1},
]
REGION = np.float32([0.1, -0.2, 0.7, 1])


@pytest.mark.parametrize("coordinates", COORDINATES)
@each("mode", MODES[:3:2])
def test_sizes_that_are_fed(mode, coordinates):
    runs = [((1, 2, 4, 5), (7, 3)), ((2, 3, 6, 21), (1, 42)), ((2, 3, 5, 7), (5, 7)), ((2, 3, 5, 7), (5, 0))]
    inputs = ([spoiled(normal(*shape)), REGION, None, np.array(sizes)] for shape, sizes in runs)
    options = {"coordinate_transformation_mode": coordinates, "extrapolation_value": 3.0, "axes": [2, 3]}
    assert_agrees("Resize", *inputs, constant=[1], **mode, **options)


@in_both_layouts
@each("mode", MODES)
def test_scales(mode, is_last):
    scales = np.float32([1, 1, 0.6, 2] if is_last else [1, 1, 7 / 13, 1.2345])
    shapes = (1, 19, 5, 4), (2, 19, 13, 23), (2, 19, 10, 9), (2, 19, 1, 9)
    assert_agrees("Resize", *([normal(*shape), None, scales] for shape in shapes), is_last=is_last, **mode)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_aspect_ratio(policy):
    runs = [((4, 6), (7, 7)), ((9, 5), (4, 8)), ((3, 7), (6, 15)), ((3, 7), (-1, 2))]
    inputs = ([normal(*shape), None, None, np.array(sizes)] for shape, sizes in runs)
    assert_agrees("Resize", *inputs, mode="cubic", antialias=1, keep_aspect_ratio_policy=policy, refusals=1)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float16"])
@pytest.mark.parametrize("mode", ["nearest", "cubic"])
def test_other_types(dtype, mode):
    x = np.random.default_rng(0).integers(256, size=(9, 20)).astype(dtype)
    assert_agrees("Resize", [x, None, np.float32([2, 2])], mode=mode, tolerance=1)


@each("given", [[None, None], [[1, 0], None], [[1, np.nan], None], [[1, 1, 1], None], [[1, 1], [2, 2]]])
def test_bad_scales(given):
    scales, sizes = (
        None if each is None else np.array(each, dtype) for each, dtype in zip(given, ["float32", "int64"])
    )
    assert_agrees("Resize", [normal(3, 4), None, scales, sizes], refusals=1)


def test_center_crop_pad():
    runs = [((4, 3, 7), (7, 4)), ((30, 2, 9), (9, 31)), ((6, 2, 9), (0, 9))]
    assert_agrees("CenterCropPad", *([normal(*shape), np.array(sizes)] for shape, sizes in runs), axes=[0, -1])
