"""Resizing and cropping images, and moving blocks between axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.formats.tensorflow.translations.indexing import checked
from flowgraph.formats.tensorflow.translations.nn import channels_first, in_layout
from flowgraph.formats.tensorflow.translations.shapes import margins
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ops.common import choice


def _sources(t: Site, image: Value, size: Value, axis: int, align_corners: bool) -> tuple[Any, Any, Any]:
    """The positions along an axis of a resized image, the factor that maps them to the original, and its last index."""
    old, new = t.size(image, axis), t.int64(size[axis - 1])
    shrink = t.int64(new > 1) if align_corners else 0
    factor = t.cast(old - shrink, "float32") / t.cast(new - shrink, "float32")
    return t.cast(t.count_to(new), "float32"), factor, old - 1


def _neighbours(t: Site, places: Value) -> tuple[Any, Any]:
    """The indices on either side of each place. They are the same if it is whole."""
    return t.int64(np.floor(places)), t.int64(np.ceil(places))


def _between(low: Value, high: Value, places: Value) -> Any:
    """Interpolates the values at the `_neighbours` of some places."""
    return low + (high - low) * (places - np.floor(places))


@translates("ResizeNearestNeighbor")
def nearest(
    t: Site, image: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Any:
    # Resize has these modes too, but a position that falls between two pixels must be rounded just as here.
    for axis in (1, 2):
        positions, factor, last = _sources(t, image, size, axis, align_corners)
        places = (positions + 0.5 * half_pixel_centers) * factor + 0.5 * align_corners
        image = t.op("Gather", image, np.minimum(t.int64(places), last), axis=axis)
    return image


@translates("ResizeBilinear")
def bilinear(
    t: Site, image: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Any:
    # Resize would round the positions differently, and spread NaN to pixels that give it no weight.
    image, half = t.cast(image, "float32"), 0.5 * half_pixel_centers
    for axis in (2, 1):
        positions, factor, last = _sources(t, image, size, axis, align_corners)
        places = (positions + half) * factor - half
        low, high = (t.op("Gather", image, each.clip(0, last), axis=axis) for each in _neighbours(t, places))
        image = _between(low, high, t.op("Unsqueeze", places, list(range(1, 4 - axis))))
    return image


@translates("ResizeBicubic")
def _bicubic(
    t: Site, image: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Any:
    image, a, half = t.cast(image, "float32"), -0.5 if half_pixel_centers else -0.75, 0.5 * half_pixel_centers
    for axis in (1, 2):
        positions, factor, last = _sources(t, image, size, axis, align_corners)
        places = t.op("Unsqueeze", (positions + half) * factor - half, [1])
        base, taps = np.floor(places), np.arange(-1, 3)
        # TensorFlow looks its weights up in a table of 1024 steps, which Resize does not.
        d = abs(np.rint((places - base) * 1024) / 1024 - taps.astype(np.float32))
        weights = t.op("Where", d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a)
        indices = t.int64(base) + taps
        inside = indices.clip(0, last)
        if half_pixel_centers:
            weights = t.op("Where", inside == indices, weights, 0)
            weights = weights / weights.sum(1, keepdims=True)
        weights = t.op("Unsqueeze", weights, list(range(2, 5 - axis)))
        image = (t.op("Gather", image, inside, axis=axis) * weights).sum(axis + 1)
    return image


def _weighted(t: Site, image: Value, axis: int, indices: Value, weights: Value, counts: Value) -> Any:
    """For each row of `indices`, the weighted sum of those pixels along an axis. Only those that count are read."""
    weights, counts = (t.op("Unsqueeze", each, list(range(2, 5 - axis))) for each in (weights, counts))
    pixels = t.op("Gather", image, indices.clip(0, t.size(image, axis) - 1), axis=axis)
    return t.op("Where", counts, pixels * weights, 0).sum(axis + 1)


@translates("ResizeArea")
def _area(t: Site, image: Value, size: Value, *, align_corners: bool = False) -> Any:
    image = t.cast(image, "float32")
    for axis in (2, 1):
        positions, factor, _ = _sources(t, image, size, axis, align_corners)
        # With aligned corners, a single pixel has no extent.
        factor = np.where(factor == 0, 1, factor)
        start, end = (t.op("Unsqueeze", each * factor, [1]) for each in (positions, positions + 1))
        pixels = np.floor(start) + t.count_to(t.op("Ceil", factor) + 2)
        shares = np.minimum(pixels + 1, end) - np.maximum(pixels, start)
        image = _weighted(t, image, axis, t.int64(pixels), shares, shares > 0) / factor
    return image


def _lanczos(radius: int, d: Any) -> Any:
    wave = radius * np.sin(math.pi * d) * np.sin(math.pi * d / radius) / (math.pi**2 * d * d)
    return np.where(d > radius, 0, np.where(d <= 1e-3, 1, wave))


def _cubic(near: tuple[float, ...], far: tuple[float, ...], d: Any) -> Any:
    inner, outer = (((a * d + b) * d + c) * d + e for a, b, c, e in (near, far))
    return np.where(d < 1, inner, np.where(d < 2, outer, 0))


# The radius of each filter, and its weight at a distance.
_FILTERS: dict[str, tuple[float, Callable[[Any], Any]]] = {
    **{f"lanczos{radius}": (radius, partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda d: np.where(d < 1.5, np.exp(-2 * d * d), 0)),
    "box": (1, lambda d: (np.sign(0.5 - d) + 1) / 2),
    "triangle": (1, lambda d: np.maximum(1 - d, 0)),
    "keyscubic": (2, partial(_cubic, (1.5, -2.5, 0, 1), (-0.5, 2.5, -4, 2))),
    "mitchellcubic": (2, partial(_cubic, (7 / 6, -2, 0, 8 / 9), (-7 / 18, 2, -10 / 3, 16 / 9))),
}


@translates("ScaleAndTranslate")
def _scale_and_translate(
    t: Site, image: Value, size: Value, scale: Value, shift: Value, *, kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Any:  # fmt: skip
    image, (radius, weight_at) = t.cast(image, "float32"), choice("kernel_type", kernel_type.lower(), _FILTERS)
    for axis in (1, 2):
        step, length = 1 / scale[axis - 1], t.cast(t.size(image, axis), "float32")
        width = np.maximum(step, 1) if antialias else t.like(1, step)
        positions = t.op("Unsqueeze", t.cast(t.count_to(size[axis - 1]), "float32"), [1])
        places = (positions + 0.5) * step - step * shift[axis - 1]
        reach = width * radius if antialias else radius
        first, last = np.maximum(np.ceil(places - reach - 0.5), 0), np.floor(places + reach - 0.5)
        pixels = first + t.count_to(np.minimum(2 * np.ceil(reach) + 1, length).astype(np.float32))
        counts = (pixels <= last) & (pixels < length) & (places >= 0) & (places <= length)
        weights = t.op("Where", counts, weight_at(abs((pixels + 0.5 - places) / width)), 0)
        total = weights.sum(1, keepdims=True)
        image = _weighted(t, image, axis, t.int64(pixels), t.op("Where", total == 0, 0, weights / total), counts)
    return image


@translates("CropAndResize")
def _crop_and_resize(
    t: Site,
    image: Value,
    boxes: Value,
    owners: Value,
    size: Value,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Any:
    def samples(axis: int) -> tuple[Any, Any]:
        """Along one axis: the place of each sample, and whether it is in the image."""
        low, high = (t.op("Gather", boxes, [column], axis=1) for column in (axis - 1, axis + 1))
        last, count = t.cast(t.size(image, axis) - 1, "float32"), t.cast(size[axis - 1], "float32")
        evenly = low * last + t.count_to(count) * ((high - low) * last / (count - 1))
        places = t.op("Unsqueeze", t.op("Where", count > 1, evenly, 0.5 * (low + high) * last), [3 - axis])
        inside = (places >= 0) & (places <= last)
        return t.op("Where", inside, places, 0), inside

    (rows, in_rows), (columns, in_columns) = samples(1), samples(2)
    pixels = t.reshape(t.cast(image, "float32"), t.sizes(image, 0, 3).prod(), t.sizes(image, 3))
    first_rows = t.op("Unsqueeze", t.int64(checked(t, owners)), [1, 2]) * t.size(image, 1)

    def at(y: Value, x: Value) -> Any:
        return t.op("Gather", pixels, (first_rows + y) * t.size(image, 2) + x)

    if choice("method", method, {"nearest": True, "bilinear": False}):
        crops = at(t.int64(rows + 0.5), t.int64(columns + 0.5))
    else:
        (left, right), across = _neighbours(t, columns), t.op("Unsqueeze", columns, [-1])
        top, bottom = (_between(at(y, left), at(y, right), across) for y in _neighbours(t, rows))
        crops = _between(top, bottom, t.op("Unsqueeze", rows, [-1]))
    return t.op("Where", t.op("Unsqueeze", in_rows & in_columns, [-1]), crops, extrapolation_value)


def _blocks(op: str, t: Site, x: Value, *, block_size: int, data_format: str = "NHWC") -> Any:
    if data_format not in ("NHWC", "NCHW"):
        raise BuildError(f"the data_format {data_format} is not supported")
    return in_layout(t, t.op(op, channels_first(t, x, data_format), blocksize=block_size), data_format)


translates("SpaceToDepth", "SpaceToDepth")(_blocks)
translates("DepthToSpace", "DepthToSpace")(_blocks)


@translates("SpaceToBatch SpaceToBatchND")
def _space_to_batch(t: Site, x: Value, *operands: Value, block_size: int = 0) -> Any:
    block = [block_size] * 2 if block_size else t.constant(operands[0], "block shape")
    count = len(block)
    padded = t.op("Pad", x, margins(t, operands[-1]), None, list(range(1, count + 1)))
    batch, grid, rest = t.size(x, 0), t.sizes(padded, 1, count + 1) // block, t.sizes(x, count + 1)
    split = t.reshape(
        padded, batch, *(each for axis in range(count) for each in (grid[axis], block[axis])), rest.prod()
    )
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), 2 * count + 1]
    return t.reshape(t.op("Transpose", split, perm=order), batch * math.prod(block), grid, rest)


@translates("BatchToSpace BatchToSpaceND")
def _batch_to_space(t: Site, x: Value, *operands: Value, block_size: int = 0) -> Any:
    block = [block_size] * 2 if block_size else t.constant(operands[0], "block shape")
    count = len(block)
    batch, grid, rest = t.size(x, 0) // math.prod(block), t.sizes(x, 1, count + 1), t.sizes(x, count + 1)
    split = t.reshape(x, block, batch, grid, rest.prod())
    order = [count, *(each for axis in range(count) for each in (count + 1 + axis, axis)), 2 * count + 1]
    joined = t.reshape(t.op("Transpose", split, perm=order), batch, grid * block, rest)
    return t.op("Pad", joined, -margins(t, operands[-1]), None, list(range(1, count + 1)))
