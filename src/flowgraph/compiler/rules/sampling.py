"""Reading images at places that are data: along a grid, through a deformed window, or in regions of interest.

A read along one axis is a few taps, each an index with a weight, as in `ops/families/interpolation.py`.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, all_of, apply, clamp, equal, maximum, minimum, where, wrap
from flowgraph.compiler.lowering.shapes import compute_as, inverse, permuted, reshaped
from flowgraph.compiler.lowering.writing import check, check_all, check_shape, checked_shape, compute, integers, reduce
from flowgraph.compiler.rules.casts import FLOAT32, FLOAT64
from flowgraph.compiler.rules.convolution import convolve, filters_of_a_group, with_bias
from flowgraph.compiler.rules.elementwise import floor
from flowgraph.compiler.rules.table import rule
from flowgraph.compiler.rules.windows import Window, channels_last, fills_vectors, with_channels_last
from flowgraph.ir.dtypes import INT64
from flowgraph.ops.common import choice
from flowgraph.ops.families.interpolation import cubic

Taps = list[tuple[Expr, Expr]]

# No run could take more samples of a region.
_MOST_SAMPLES = 1 << 36


def _index(place: Expr) -> Expr:
    """What is not a number lies far outside."""
    return where(abs(place) < 2.0**63, place.astype(INT64), -(2**63))


def _nearest_taps(at: Expr) -> Taps:
    return [(_index(apply("rint", at)), expr.number(1, at.dtype))]


def _linear_taps(at: Expr) -> Taps:
    left = floor(at)
    return [(_index(left), 1 - (at - left)), (_index(left) + 1, at - left)]


def _cubic_taps(at: Expr) -> Taps:
    left = floor(at)
    return [(_index(left) + step, cubic(at - left - step, where=where)) for step in range(-1, 3)]


def _clamped(taps: Taps, size: Size) -> Taps:
    return [(clamp(index, 0, size - 1), weight) for index, weight in taps]


def _zero_outside(taps: Taps, size: Size) -> Taps:
    return _clamped([(index, where((index >= 0) & (index < size), weight, 0)) for index, weight in taps], size)


def _reflected(taps: Taps, size: Size, *, about_centres: int) -> Taps:
    period = maximum(2 * size - 2, 1) if about_centres else wrap(2 * size)
    mirror = period if about_centres else period - 1
    return [(minimum(index % period, mirror - index % period), weight) for index, weight in taps]


def _corners(x: Tensor, image: Size, channel: Size, axes: Sequence[Taps]) -> Iterator[Expr]:
    """The weighted reads, one for each choice of taps."""
    for corner in itertools.product(*axes):
        indices, weights = zip(*corner)
        dtype = np.result_type(x.dtype, weights[0].dtype)
        yield x[[image, channel, *indices]].astype(dtype) * functools.reduce(operator.mul, weights).astype(dtype)


def _sample(x: Tensor, image: Size, channel: Size, axes: Sequence[Taps]) -> Expr:
    return functools.reduce(operator.add, _corners(x, image, channel, axes)).astype(x.dtype)


def _check_has_pixels(x: Tensor, reads: Sequence[Size]) -> None:
    check((wrap(expr.product(x.shape[2:])) > 0) | equal(expr.product(reads), 0))


@rule("GridSample")
def _grid_sample(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int) -> Tensor:
    check(x.ndim >= 3 and grid.ndim == x.ndim)
    check(equal(grid.shape[0], x.shape[0]) & equal(grid.shape[-1], x.ndim - 2))
    reflected = partial(_reflected, about_centres=align_corners)
    paddings: dict[str, Callable[[Taps, Size], Taps]] = {
        "zeros": _zero_outside, "border": _clamped, "reflection": reflected,
    }  # fmt: skip
    taps = choice("mode", mode, {"nearest": _nearest_taps, "linear": _linear_taps, "cubic": _cubic_taps})
    pad, shape = choice("padding_mode", padding_mode, paddings), checked_shape([*x.shape[:2], *grid.shape[1:-1]])
    _check_has_pixels(x, grid.shape)
    is_last = fills_vectors(x.shape[1], shape[-1])
    pixels = with_channels_last(x) if is_last else x

    def element(image: Expr, channel: Expr, *point: Expr) -> Expr:
        axes = []
        for axis, size in enumerate(x.shape[2:]):
            # The grid lists the innermost axis first.
            unit, length = grid[[image, *point, x.ndim - 3 - axis]], wrap(size).astype(grid.dtype)
            at = (unit + 1) / 2 * (length - 1) if align_corners else ((unit + 1) * length - 1) / 2
            axes.append(pad(taps(clamp(at, -(2.0**62), 2.0**62)), size))
        if mode == "nearest" and x.dtype.kind != "f":
            indices, weights = zip(*(only for [only] in axes))
            return pixels.at([image, channel, *indices], all_of(each > 0 for each in weights))
        return _sample(pixels, image, channel, axes)

    return compute_as(channels_last(x.ndim) if is_last else None, shape, element)


@rule("AffineGrid")
def _affine_grid(theta: Tensor, size: Tensor, *, align_corners: int) -> Tensor:
    batch, _, *given = integers(size)
    sizes = checked_shape(given)
    check_shape(theta.shape, [batch, len(sizes), len(sizes) + 1])

    def unit(index: Expr, count: Size) -> Expr:
        at, length = index.astype(FLOAT64), wrap(count).astype(FLOAT64)
        return at * 2 / maximum(length - 1, 1) - 1 if align_corners else (at * 2 + 1) / length - 1

    def element(image: Expr, *at: Expr) -> Expr:
        *row, offset = (theta[image, at[-1], k].astype(FLOAT64) for k in range(len(sizes) + 1))
        return sum(map(operator.mul, row[::-1], map(unit, at, sizes)), offset).astype(theta.dtype)

    return compute(checked_shape([theta.shape[0], *sizes, len(sizes)]), element)


@rule("DeformConv")
def _deformable_conv(
    x: Tensor, w: Tensor, offset: Tensor, bias: Tensor | None = None, mask: Tensor | None = None, *,
    group: int, offset_group: int, **attributes: Any,
) -> Tensor:  # fmt: skip
    """The samples of each window make a last axis, which a plain convolution then sums."""
    window, (batch, channels) = Window(x.shape[2:], w.shape[2:], attributes), x.shape[:2]
    filters_of_a_group(w, channels, group)
    count, rank, stops = math.prod(window.taps), len(window.taps), window.stops
    check(offset_group >= 1 and equal(channels % offset_group, 0))
    check_shape(offset.shape, [batch, offset_group * count * rank, *stops])
    check(mask is None or equal(mask.size, expr.product([batch, offset_group, count, *stops])))
    _check_has_pixels(x, offset.shape)
    pixels, members = with_channels_last(x), channels // offset_group

    def element(image: Expr, *at: Expr) -> Expr:
        *stop, tap, team, member = at
        places, row = window.place(stop, expr.position_of(tap, window.taps)), team * count + tap
        shifted = [offset[[image, row * rank + k, *stop]] + wrap(places[k]).astype(x.dtype) for k in range(rank)]
        axes = [_zero_outside(_linear_taps(each), size) for each, size in zip(shifted, window.sizes)]
        value = _sample(pixels, image, team * members + member, axes)
        if mask is None:
            return value
        return value * mask.flat(expr.offset_of([image, row, *stop], [batch, offset_group * count, *stops]))

    samples = compute(checked_shape([batch, *stops, count, offset_group, members]), element)
    columns = permuted(reshaped(samples, [batch, *stops, count, channels]), inverse(channels_last(x.ndim + 1)))
    y = convolve(columns, reshaped(w, [*w.shape[:2], *[1] * rank, count]), {"group": group})
    shape = [batch, w.shape[0], *stops]
    return with_bias(compute_as(channels_last(x.ndim), shape, lambda *at: y[[*at, 0]]), bias)


def _check_regions(x: Tensor, count: Size, image: Callable[[Expr], Expr], corner: Callable[[Expr, int], Expr]) -> None:
    def is_sound(region: Expr) -> Expr:
        is_finite = all_of(abs(corner(region, k)) < math.inf for k in range(4))
        return (image(region) >= 0) & (image(region) < x.shape[0]) & is_finite

    check_all([count], is_sound, whole=True)


@rule("RoiAlign")
def _roi_align(
    x: Tensor, rois: Tensor, images: Tensor, *, mode: str, output_height: int, output_width: int, sampling_ratio: int,
    spatial_scale: float, coordinate_transformation_mode: str,
) -> Tensor:  # fmt: skip
    check(x.ndim == 4 and images.ndim == 1)
    count, bins = images.shape[0], (output_height, output_width)
    check_shape(rois.shape, [count, 4])
    _check_regions(x, count, lambda region: images[region].astype(INT64), lambda region, k: rois[region, k])
    _check_has_pixels(x, rois.shape)
    kind, combine = choice("mode", mode, {"avg": ("add", operator.add), "max": ("max", maximum)})
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0}
    shift = choice("coordinate_transformation_mode", coordinate_transformation_mode, shifts)

    def bin_of(region: Expr, axis: int) -> tuple[Expr, Expr]:
        """Where the first bin starts, and how long each is."""
        start, end = (rois[region, k - axis] * spatial_scale - shift for k in (1, 3))
        return start, (end - start if shift else maximum(end - start, 1)) / bins[axis]

    def samples(region: Expr, axis: int) -> Expr:
        wanted = apply("ceil", bin_of(region, axis)[1])
        return expr.number(sampling_ratio, x.dtype) if sampling_ratio > 0 else where(wanted > 0, wanted, 0)

    def are_few(region: Expr) -> Expr:
        return maximum(samples(region, 0), 1) * maximum(samples(region, 1), 1) <= _MOST_SAMPLES

    check_all([count], are_few, "there is not enough memory")
    pixels = with_channels_last(x)

    def element(region: Expr, channel: Expr, *at: Expr) -> Expr:
        def taps(axis: int, sample: Expr) -> Taps:
            (start, step), size = bin_of(region, axis), wrap(x.shape[2 + axis]).astype(x.dtype)
            place = start + at[axis].astype(x.dtype) * step + (sample.astype(x.dtype) + 0.5) * step / counts[axis]
            is_inside, found = (place >= -1) & (place <= size), _linear_taps(clamp(place, 0, size - 1))
            return _clamped([(index, where(is_inside, weight, 0)) for index, weight in found], x.shape[2 + axis])

        def term(*sample: Expr) -> Expr:
            return functools.reduce(combine, _corners(pixels, images[region], channel, list(map(taps, (0, 1), sample))))

        counts = [samples(region, axis) for axis in (0, 1)]
        extents = [sampling_ratio if sampling_ratio > 0 else expr.trusted(each.astype(INT64)) for each in counts]
        whole, area = reduce(kind, extents, term), counts[0] * counts[1]
        return where(area > 0, whole / area if mode == "avg" else whole, 0)

    return compute_as(channels_last(4), checked_shape([count, x.shape[1], *bins]), element)


@rule("MaxRoiPool")
def _max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: tuple[int, int], spatial_scale: float) -> Tensor:
    check(x.ndim == 4 and rois.ndim == 2 and len(pooled_shape) == 2 and equal(rois.shape[1], 5))

    def corner(region: Expr, k: int) -> Expr:
        return rois[region, 1 + k].astype(FLOAT32) * spatial_scale

    def edges(region: Expr, axis: int, at: Expr) -> tuple[Expr, Expr]:
        """The first pixel of a bin, and how many it has."""
        ends = (corner(region, k - axis) for k in (1, 3))
        first, last = (apply("trunc", each + apply("copysign", 0.5, each)) for each in ends)
        step, size = maximum(last - first + 1, 1) / pooled_shape[axis], x.shape[2 + axis]
        bounds = floor(at.astype(FLOAT32) * step), apply("ceil", (at + 1).astype(FLOAT32) * step)
        start, end = (expr.trusted(clamp((each + first).astype(INT64), 0, size)) for each in bounds)
        return start, maximum(end - start, 0)

    _check_regions(x, rois.shape[0], lambda region: _index(rois[region, 0]), corner)
    pixels = with_channels_last(x)

    def element(region: Expr, channel: Expr, *at: Expr) -> Expr:
        (top, height), (left, width) = (edges(region, axis, each) for axis, each in enumerate(at))
        image = _index(rois[region, 0])
        peak = reduce("max", [height, width], lambda down, across: pixels[image, channel, top + down, left + across])
        return where((height > 0) & (width > 0), peak, 0)

    return compute_as(channels_last(4), checked_shape([rois.shape[0], x.shape[1], *pooled_shape]), element)
