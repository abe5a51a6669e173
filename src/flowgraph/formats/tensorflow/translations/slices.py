"""Slice and StridedSlice."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.site import HIGHEST, LOWEST, Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value


@translates("Slice")
def _slice(t: Site, x: Value, begin: Value, size: Value) -> Any:
    starts = t.int64(begin)
    ends = t.op("Where", size == -1, t.sizes(x), starts + t.int64(size))
    # ONNX would cut a slice short that leaves the tensor. An axis that does not exist makes it fail instead.
    fits = (starts >= 0) & (starts <= ends) & (ends <= t.sizes(x))
    count = t.known_size(begin, 0)
    axes = t.count_to(t.size(begin, 0)) if count is None else list(range(count))
    return t.op("Slice", x, starts, ends, t.op("Where", fits, axes, HIGHEST))


@translates("StridedSlice")
def _strided_slice(
    t: Site,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Any:
    steps = t.known(strides)
    count = t.needed_size(strides, 0, "the number of strides") if steps is None else len(steps)
    if count > 64 or ellipsis_mask.bit_count() > 1:
        raise BuildError("it has more than 64 entries, or more than one ellipsis")
    masks = {"...": ellipsis_mask, "new": new_axis_mask, "index": shrink_axis_mask, "range": -1}
    kinds = [next(kind for kind, mask in masks.items() if mask >> entry & 1) for entry in range(count)]
    axis_of = _axes(kinds, skipping="new")
    ranges = [
        entry
        for entry, kind in enumerate(kinds)
        if kind == "range" and not ((begin_mask & end_mask) >> entry & 1 and steps and steps[entry] == 1)
    ]
    if ranges:
        open_starts, open_ends = ([bool(mask >> entry & 1) for entry in ranges] for mask in (begin_mask, end_mask))
        starts, ends, jumps = (
            t.int64(each if len(ranges) == count else t.op("Gather", each, ranges)) for each in (begin, end, strides)
        )
        axes = [axis_of[entry] for entry in ranges]
        forwards = np.array(steps)[ranges] > 0 if steps else jumps > 0
        if any(open_ends):
            ends = t.op("Where", open_ends, np.where(forwards, HIGHEST, LOWEST), ends)
        if any(open_starts):
            starts = t.op("Where", open_starts, np.where(forwards, 0, -1), starts)
        if not (all(open_starts) or (steps and forwards.all())):
            # Going backwards from before the first element takes nothing, but in ONNX it takes that element.
            ends = t.op("Where", (starts < -t.op("Gather", t.sizes(x), axes)) & ~forwards, 0, ends)
        x = t.op("Slice", x, starts, ends, axes, jumps)
    # From the middle outwards, so that the axes still to go keep their numbers.
    for entry in sorted((e for e, kind in enumerate(kinds) if kind == "index"), key=lambda e: -abs(axis_of[e])):
        x = t.op("Gather", x, t.op("Gather", begin, entry), axis=axis_of[entry])
    added = [axis for entry, axis in _axes(kinds, skipping="index").items() if kinds[entry] == "new"]
    return t.op("Unsqueeze", x, added) if added else x


def _axes(kinds: list[str], skipping: str) -> dict[int, int]:
    """The axis of each entry. Behind the ellipsis they count from the end, so that the rank does not matter."""
    entries = [entry for entry, kind in enumerate(kinds) if kind not in (skipping, "...")]
    ellipsis = kinds.index("...") if "..." in kinds else len(kinds)
    return {entry: axis if entry < ellipsis else axis - len(entries) for axis, entry in enumerate(entries)}


def _written(t: Site, x: Value, begin: Value, end: Value, strides: Value, update: Value, **masks: int) -> Any:
    """`x` with a strided slice replaced."""
    places = _strided_slice(t, t.reshape(t.count_to(t.op("Size", x)), t.sizes(x)), begin, end, strides, **masks)
    values = t.op("Expand", update, t.sizes(places))
    return t.reshape(t.op("ScatterElements", t.flat(x), t.flat(places), t.flat(values)), t.sizes(x))


@translates("TensorStridedSliceUpdate")
def with_slice(t: Site, x: Value, begin: Value, end: Value, strides: Value, update: Value) -> Any:
    return _written(t, x, begin, end, strides, update, **_masks(t))


@translates("StridedSliceGrad")
def _gradient(t: Site, shape: Value, begin: Value, end: Value, strides: Value, gradient: Value) -> Any:
    return _written(t, t.full(shape, 0, t.dtype(gradient)), begin, end, strides, gradient, **_masks(t))


def _masks(t: Site) -> dict[str, int]:
    return {
        f"{kind}_mask": t.attr(f"{kind}_mask", 0) for kind in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    }
