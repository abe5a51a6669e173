"""The ops that read images between their pixels in machine code, against the numpy kernels."""

import numpy as np
import pytest
from image_checks import assert_agrees, spoiled
from nn_cases import combinations, each, normal


@each("options", combinations(mode=["nearest", "linear", "cubic"], padding_mode=["zeros", "border", "reflection"]))
def test_grid_sample(options):
    runs = [normal(1, 2, 4, 5), normal(1, 3, 19, 2)], [normal(2, 19, 6, 1), spoiled(normal(2, 4, 3, 2))]
    wrong = [normal(2, 19, 6, 3), normal(3, 4, 3, 2)]
    assert_agrees("GridSample", *runs, wrong, align_corners=len(options["mode"]) % 2, refusals=1, **options)


@pytest.mark.parametrize(("dtype", "mode", "rank"), [("int64", "nearest", 1), ("float64", "linear", 3)])
def test_other_types_and_ranks(dtype, mode, rank):
    x = (normal(2, 3, *[4] * rank, dtype=np.float64) * 2.0**58).astype(dtype)
    assert_agrees("GridSample", [x, normal(2, *[5] * rank, rank)], mode=mode, tolerance=0)


@pytest.mark.parametrize("aligns", [0, 1])
@pytest.mark.parametrize("rank", [2, 3])
def test_affine_grid(rank, aligns):
    sizes = [2, 3, 1, 4, 5], [2, 1, 7, 19, 2], [3, 1, 2, 2, 2]
    runs = ([normal(2, rank, rank + 1), np.array(each[: 2 + rank])] for each in sizes)
    assert_agrees("AffineGrid", *runs, align_corners=aligns, refusals=1)


@pytest.mark.parametrize(("group", "teams", "filters"), [(1, 1, 17), (2, 3, 4), (6, 2, 6)])
def test_deform_conv(group, teams, filters):
    def inputs(batch, height, width):
        stops = height + 1, (width - 1) // 2
        weights, mask = normal(filters, 6 // group, 2, 3) / 6, normal(batch, teams * 6, *stops) if teams > 1 else None
        return [
            normal(batch, 6, height, width),
            weights,
            spoiled(normal(batch, teams * 12, *stops)),
            normal(filters),
            mask,
        ]

    wrong = [normal(2, 6, 9, 9), *inputs(2, 6, 23)[1:]]
    options = {"group": group, "offset_group": teams, "pads": [1, 0, 1, 0], "strides": [1, 2]}
    assert_agrees("DeformConv", inputs(1, 3, 5), inputs(2, 6, 23), wrong, constant=[1], refusals=1, **options)


def regions(count):
    """Some are empty, and some reach beyond the image."""
    return normal(count, 4) * 4 + np.float32([2, 2, 9, 9])


@pytest.mark.parametrize("channels", [1, 19])
@each("options", combinations(mode=["avg", "max"], sampling_ratio=[0, 2]))
def test_roi_align(options, channels):
    shift = "half_pixel" if channels > 1 else "output_half_pixel"
    runs = [[normal(2, channels, size, 9), regions(size), np.arange(size) % 2] for size in (3, 20)]
    runs += [[runs[0][0], regions(3), np.arange(3)], [runs[0][0], spoiled(regions(2)), np.arange(2)]]
    runs += [[runs[0][0], regions(0), np.arange(0)]]
    shape = {"output_height": 2, "output_width": 3, "spatial_scale": 0.7}
    assert_agrees("RoiAlign", *runs, coordinate_transformation_mode=shift, refusals=2, **shape, **options)


@pytest.mark.parametrize("channels", [1, 19])
def test_max_roi_pool(channels):
    def inputs(size, images):
        return [spoiled(normal(2, channels, size, 9)), np.c_[np.arange(size, dtype="float32") % images, regions(size)]]

    runs = inputs(3, 2), inputs(20, 2), inputs(4, 3)
    assert_agrees("MaxRoiPool", *runs, pooled_shape=[2, 3], spatial_scale=0.7, refusals=1, tolerance=0)
