"""Normalisations of channels in machine code, against the numpy kernels."""

import numpy as np
import pytest
from image_checks import assert_agrees, in_both_layouts, spoiled
from nn_cases import each, normal


def statistics(channels, dtype=np.float32):
    scale, bias, mean, variance = normal(4, channels, dtype=dtype)
    return scale, bias, mean, abs(variance)


@in_both_layouts
@pytest.mark.parametrize(("trains", "constant"), [(0, [1, 2, 3, 4]), (0, []), (1, [1, 2])])
def test_batch_normalization(trains, constant, is_last):
    images = normal(2, 19, 3, 2), spoiled(normal(3, 19, 5, 21)), normal(0, 19, 3, 2), normal(2, 18, 3, 2)
    runs = ([x, *statistics(19)] for x in images)
    options = {"training_mode": trains, "outputs": 1 + 2 * trains}
    assert_agrees("BatchNormalization", *runs, constant=constant, is_last=is_last, refusals=1, **options)


@pytest.mark.parametrize("trains", [0, 1])
@each("types", [("float16", "float32"), ("float32", "float64"), ("float64", "float32")])
def test_statistics_of_another_type(types, trains):
    inputs = [normal(40, dtype=types[0]), *statistics(1, types[1])]
    assert_agrees("BatchNormalization", inputs, training_mode=trains, tolerance=4)


@in_both_layouts
@each("attributes", [{"size": 5, "alpha": 0.3}, {"size": 2, "beta": 0.6, "bias": 2.0}, {"size": 100}])
def test_lrn(attributes, is_last):
    assert_agrees("LRN", [normal(1, 3, 2, 2)], [spoiled(normal(2, 21, 3, 19))], is_last=is_last, **attributes)
