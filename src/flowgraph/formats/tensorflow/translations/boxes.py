"""Choosing the best of boxes that overlap, and drawing boxes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.site import LOWEST, Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.formats.tensorflow.translations.functions import gated
from flowgraph.ir.dtypes import INT32, INT64
from flowgraph.ir.graph import Value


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
    if t.known(sigma) == 0:
        chosen = _suppress(t, boxes, scores, most, overlap, least)
    else:
        (boxes, scores, most, overlap, least, sigma), _ = gated(t, [boxes, scores, most, overlap, least, sigma])
        corners = t.op("Split", boxes, [2, 2], axis=1, outputs=2)
        low, high = np.minimum(*corners), np.maximum(*corners)
        areas = (high - low).prod(1)

        def effect(best: Any) -> tuple[Any, Any]:
            shared = np.maximum(np.minimum(high, high[best]) - np.maximum(low, low[best]), 0).prod(1)
            ratio = np.where(shared > 0, shared / (areas + areas[best] - shared), 0)
            return np.where(sigma > 0, np.exp(-0.5 / sigma * ratio * ratio), 1), (sigma > 0) | (ratio <= overlap)

        chosen, scores = _one_by_one(t, scores, most, least, effect)
    filled = [_filled_up(t, each, most, pad_to_max_output_size) for each in (chosen, t.op("Gather", scores, chosen))]
    return *filled, t.cast(t.size(chosen, 0), INT32)


def _one_by_one(t: Site, scores: Any, most: Value, least: Value, effect: Callable[[Any], Any]) -> tuple[Any, Any]:
    """The boxes in the order of their choice, and the scores that all had by then.

    `effect(box)` tells what choosing a box does to each other: the factor of its score, and whether it stays.
    """
    places = t.count_to(t.size(scores, 0))

    def trip(count: Any, order: Any, current: Any, open_: Any) -> list[Any]:
        # A negative score grows as it fades, but TensorFlow goes on ranking it as it was.
        best = np.where(open_, np.minimum(current, scores), -np.inf).argmax()
        factor, stays = effect(best)
        open_ = open_ & (places != best)
        current = np.where(open_, current * factor, current)
        return [count + 1, np.where(places == count, best, order), current, open_ & stays & (current > least)]

    start = [0, places, scores, scores > least]
    count, order, final, _ = t.b.while_loop(lambda count, *rest: (count < most) & rest[-1].any(), trip, start)
    return t.cast(order[:count], INT32), final


@translates("NonMaxSuppressionWithOverlaps")
def _suppress_by_table(t: Site, *inputs: Value) -> Any:
    (overlaps, scores, most, limit, least), _ = gated(t, inputs)
    return _one_by_one(t, scores, most, least, lambda best: (1, t.op("Gather", overlaps, best, axis=1) <= limit))[0]


@translates("CombinedNonMaxSuppression", outputs="nmsed_boxes nmsed_scores nmsed_classes valid_detections")
def _suppress_each_class(
    t: Site, boxes: Value, scores: Value, per_class: Value, total: Value, overlap: Value, least: Value, *,
    pad_per_class: bool = False, clip_boxes: bool = True,
) -> Any:  # fmt: skip
    """An image has one set of boxes, or one for each class. ONNX's op gets each set as an image."""
    images, count, sets, classes = t.size(boxes, 0), t.size(boxes, 1), t.size(boxes, 2), t.size(scores, 2)
    boxes = t.reshape(t.op("Transpose", boxes, perm=[0, 2, 1, 3]), images * sets, count, 4)
    scores = t.reshape(t.op("Transpose", scores, perm=[0, 2, 1]), images * sets, classes // sets, count)
    chosen = t.op("NonMaxSuppression", boxes, scores, t.vector(per_class), t.reshape(overlap, 1), t.reshape(least, 1))
    ranks, kept = t.full(t.sizes(scores), -np.inf, t.dtype(scores)), t.op("GatherND", scores, chosen)
    ranks = t.reshape(t.op("ScatterND", ranks, chosen, kept), images, classes * count)
    size = np.minimum(t.int64(total), t.int64(per_class) * classes) if pad_per_class else t.int64(total)
    best, places = t.op("TopK", ranks, t.vector(np.minimum(size, classes * count)))
    found, label = best > -np.inf, places // np.maximum(count, 1)
    owner = t.op("Unsqueeze", t.count_to(images), [1]) * sets + label % sets
    corners = t.op("Gather", t.reshape(boxes, images * sets * count, 4), owner * count + places - label * count)
    results = [corners.clip(0, 1) if clip_boxes else corners, best, t.cast(label, "float32")]
    masks, margins = [t.op("Unsqueeze", found, [2]), found, found], t.vector(0, size - t.size(best, 1))
    padded = [t.op("Pad", t.op("Where", mask, each, 0), margins, None, [1]) for mask, each in zip(masks, results)]
    return *padded, t.cast(t.cast(found, INT64).sum(1), INT32)


# The colours of boxes, if none are given: red, green, blue and alpha.
_PALETTE = [
    (1, 1, 0, 1), (0, 0, 1, 1), (1, 0, 0, 1), (0, 1, 0, 1), (0.5, 0, 0.5, 1),
    (0.5, 0.5, 0, 1), (0.5, 0, 0, 1), (0, 0, 0.5, 1), (0, 1, 1, 1), (1, 0, 1, 1),
]  # fmt: skip


def _topmost_outlines(t: Site, boxes: Value, shape: Value) -> Any:
    """For each pixel of a batch of that shape, the number of the last box whose outline is on it, or -1."""
    images, lengths = shape[0], t.op("Gather", shape, [1, 2, 1, 2])
    corners = t.reshape(boxes, images, t.size(boxes, 1), 4, 1) * t.cast(lengths - 1, "float32")[:, None]
    corners = np.where(abs(corners) < 2.0**63, t.int64(corners), LOWEST)
    low, high = corners[:, :, :2], corners[:, :, 2:]
    numbers = np.where((low <= high).all(2, keepdims=True), t.count_to(t.size(boxes, 1))[:, None, None], -1)
    # What is not drawn goes to a spare pixel before the others.
    canvas, steps = t.full(t.vector(shape.prod() + 1), -1, INT64), (shape[2], 1)
    starts = t.count_to(images)[:, None, None, None] * shape[1:].prod() + 1
    for across, along in ((0, 1), (1, 0)):
        lines, spots = corners[:, :, across::2], t.count_to(lengths[along])
        is_drawn = (low[:, :, along, None] <= spots) & (spots <= high[:, :, along, None])
        is_drawn = is_drawn & (lines >= 0) & (lines < lengths[across])
        places = t.op("Where", is_drawn, starts + lines * steps[across] + spots * steps[along], 0)
        marks = t.op("Expand", numbers, t.sizes(places))
        canvas = t.op("ScatterElements", canvas, t.flat(places), t.flat(marks), reduction="max")
    return t.reshape(canvas[1:], shape)


@translates("DrawBoundingBoxes DrawBoundingBoxesV2")
def _draw(t: Site, image: Value, boxes: Value, colours: Value | None = None) -> Any:
    depth, numbers = t.size(image, 3), _topmost_outlines(t, boxes, t.op("Gather", t.sizes(image), [0, 1, 2]))
    # On a grey image, each of them is white.
    palette, count = np.where(depth == 1, 1, t.b.literal(np.array(_PALETTE, np.float32))[:, :depth]), len(_PALETTE)
    if colours is not None:
        given = t.size(colours, 0)
        palette = t.op("Concat", t.op("Slice", colours, [0], t.vector(depth), [1]), palette, axis=0)
        count = t.op("Where", given > 0, given, count)
    drawn = t.op("Gather", t.cast(palette, t.dtype(image)), numbers % count)
    return t.op("Where", t.op("Unsqueeze", numbers >= 0, [3]), drawn, image)
