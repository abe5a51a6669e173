"""Resizing and cropping images, moving blocks between axes, and choosing boxes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.formats.tensorflow.translations.indexing import checked
from flowgraph.formats.tensorflow.translations.nn import channels_first, in_layout
from flowgraph.formats.tensorflow.translations.shapes import margins
from flowgraph.ir.dtypes import INT32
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
def _nearest(
    t: Site, image: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Any:
    # Resize has these modes too, but a position that falls between two pixels must be rounded just as here.
    for axis in (1, 2):
        positions, factor, last = _sources(t, image, size, axis, align_corners)
        places = (positions + 0.5 * half_pixel_centers) * factor + 0.5 * align_corners
        image = t.op("Gather", image, np.minimum(t.int64(places), last), axis=axis)
    return image


@translates("ResizeBilinear")
def _bilinear(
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


@translates("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3")
def _suppress(t: Site, boxes: Value, scores: Value, most: Value, *thresholds: Value, iou_threshold: float = 0.5) -> Any:
    overlap, *least = [t.reshape(t.cast(each, "float32"), 1) for each in thresholds or [t.b.literal(iou_threshold)]]
    batch = t.op("Unsqueeze", t.cast(boxes, "float32"), [0]), t.op("Unsqueeze", t.cast(scores, "float32"), [0, 1])
    least = least or [np.array([-np.inf], np.float32)]
    return t.cast(t.op("Gather", t.op("NonMaxSuppression", *batch, t.vector(most), overlap, *least), 2, axis=1), INT32)


def _filled_up(t: Site, x: Value, most: Value, wanted: bool) -> Any:
    return t.op("Pad", x, t.vector(0, t.int64(most) - t.size(x, 0))) if wanted else x


@translates("NonMaxSuppressionV4", outputs="selected_indices valid_outputs")
def _suppress_v4(
    t: Site,
    boxes: Value,
    scores: Value,
    most: Value,
    overlap: Value,
    least: Value,
    *,
    pad_to_max_output_size: bool = False,
) -> Any:
    chosen = _suppress(t, boxes, scores, most, overlap, least)
    return _filled_up(t, chosen, most, pad_to_max_output_size), t.cast(t.size(chosen, 0), INT32)


@translates("NonMaxSuppressionV5", outputs="selected_indices selected_scores valid_outputs")
def _suppress_v5(
    t: Site,
    boxes: Value,
    scores: Value,
    most: Value,
    overlap: Value,
    least: Value,
    sigma: Value,
    *,
    pad_to_max_output_size: bool = False,
) -> Any:
    if t.constant(sigma, "soft_nms_sigma") != 0:
        raise BuildError("soft suppression is not supported")
    chosen = _suppress(t, boxes, scores, most, overlap, least)
    filled = [_filled_up(t, each, most, pad_to_max_output_size) for each in (chosen, t.op("Gather", scores, chosen))]
    return *filled, t.cast(t.size(chosen, 0), INT32)
