"""The ops that read images between their pixels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from flowgraph.autodiff.restated.table import count_to, ranked, restates
from flowgraph.autodiff.windows import ON_TENSORS
from flowgraph.builder import GraphBuilder
from flowgraph.ops.families import interpolation, sliding
from flowgraph.ops.families.interpolation import Taps
from flowgraph.ops.families.resizing import grid_taps


def _channels_last(images: Any) -> Any:
    return images.transpose(0, *range(2, len(images.shape)), 1)


def _channels_second(points: Any) -> Any:
    return points.transpose(0, -1, *range(1, len(points.shape) - 1))


def _sample(b: GraphBuilder, images: Any, axes: Sequence[Taps]) -> Any:
    """As `interpolation.sample`."""
    image = count_to(b, images.shape[0]).reshape(-1, *[1] * (len(axes[0][0][0].shape) - 1))
    return _channels_second(reduce(np.add, interpolation.corners(_channels_last(images), image, axes)))


@restates("GridSample")
def _grid_sample(b: GraphBuilder, x: Any, grid: Any, **options: Any) -> Any:
    units = [grid[..., axis] for axis in range(len(x.shape) - 2)]
    return _sample(b, x, grid_taps(x.shape[2:], units, **options))


@restates("AffineGrid")
def _affine_grid(b: GraphBuilder, theta: Any, size: Any, *, align_corners: int) -> Any:
    """The grid is linear in `theta`, and that of the identity holds the points."""
    rank, one = np.size(size) - 2, b.literal(1, theta.dtype)
    identity = (count_to(b, rank)[:, None] == count_to(b, rank + 1)).astype(theta.dtype)
    points = b.op("AffineGrid", identity[None], np.concatenate([[1], size[1:]]), align_corners=align_corners)
    rows = b.op("Pad", points.reshape(size[2:].prod(), rank), [0, 0, 0, 1], one)
    return (rows @ ranked(b, theta, 3).swapaxes(1, 2)).reshape(np.concatenate([size[:1], np.shape(points)[1:]]))


@restates("DeformConv")
def _deformable_conv(
    b: GraphBuilder, x: Any, w: Any, offset: Any, bias: Any = None, mask: Any = None, *,
    group: int, offset_group: int, **window: Any,
) -> Any:  # fmt: skip
    (batch, channels, *sizes), (filters, depth, *kernel), stops = x.shape, w.shape, offset.shape[2:]
    rank, taps, area = len(sizes), math.prod(kernel), math.prod(stops)
    images = x.reshape(batch * offset_group, channels // offset_group, *sizes)
    shifts = offset.reshape(batch * offset_group, *kernel, rank, *stops)
    axes = []
    for k, slide in enumerate(sliding.slides_over(sizes, kernel, window | {"kernel_shape": None}, ON_TENSORS)):
        tap = count_to(b, kernel[k]).reshape(-1, *[1] * (2 * rank - 1 - k)) * slide.dilation
        stop = count_to(b, stops[k]).reshape(-1, *[1] * (rank - 1 - k)) * slide.stride
        at = np.take(shifts, k, 1 + rank) + (tap + stop - slide.before).astype(x.dtype)
        axes.append(interpolation.zero_outside(interpolation.linear_taps(at), sizes[k]))
    columns = _sample(b, images, axes)
    columns = columns if mask is None else columns * mask.reshape(batch * offset_group, 1, *kernel, *stops)
    y = w.reshape(group, filters // group, depth * taps) @ columns.reshape(batch, group, depth * taps, area)
    y = y.reshape(batch, filters, area)
    return (y if bias is None else y + bias.reshape(-1, 1)).reshape(batch, filters, *stops)


@restates("RoiAlign")
def _roi_align(
    b: GraphBuilder, x: Any, rois: Any, images: Any, *, mode: str, output_height: int, output_width: int,
    sampling_ratio: int, spatial_scale: float, coordinate_transformation_mode: str,
) -> Any:  # fmt: skip
    """Each bin takes as many samples as the largest, as [region, row, sample, column, sample], and counts its own."""
    x, is_shifted = ranked(b, x, 4), coordinate_transformation_mode == "half_pixel"
    boxes = (ranked(b, rois, 2) * spatial_scale - 0.5 * is_shifted).T[:, :, None, None, None, None]
    axes, counted = [], b.literal(True)
    for k, bins in enumerate((output_height, output_width)):
        start, extent, size = boxes[1 - k], boxes[3 - k] - boxes[1 - k], np.shape(x)[2 + k]
        step = (extent if is_shifted else np.maximum(extent, 1)) / bins
        count = np.full_like(step, sampling_ratio) if sampling_ratio > 0 else np.ceil(step)
        sample = count_to(b, count.max(initial=1).astype("int64")).astype(x.dtype).reshape(-1, *[1] * (2 - 2 * k))
        first = np.arange(bins, dtype=x.dtype).reshape(-1, *[1] * (3 - 2 * k))
        at = start + (first + (sample + 0.5) / np.maximum(count, 1)) * step
        taps = interpolation.clamped(interpolation.linear_taps(at.clip(0, (size - 1).astype(x.dtype))), size)
        axes.append([(index, np.where((at >= -1) & (at <= size), weight, 0)) for index, weight in taps])
        counted = counted & (sample < count)
    corners = interpolation.corners(_channels_last(x), images.reshape(-1, 1, 1, 1, 1), axes)
    number = counted.sum((2, 4)).astype(x.dtype)[..., None]
    if mode == "avg":
        y = np.where(counted[..., None], reduce(np.add, corners), 0).sum((2, 4)) / np.maximum(number, 1)
    else:
        y = np.where(
            number > 0,
            np.where(counted[..., None], reduce(np.maximum, corners), -np.inf).max((2, 4), initial=-np.inf),
            0,
        )
    return _channels_second(y)
