"""Changing the part of a tensor that a basic index selects."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from flowgraph.compiler.expr import Expr, Size, Tensor, equal
from flowgraph.compiler.lowering.shapes import broadcast_shape
from flowgraph.compiler.lowering.writing import check, check_shape, compute
from flowgraph.compiler.rules.indexing import checked_indexes, scattered
from flowgraph.compiler.rules.movement import expanded, window
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.dtypes import INT64
from flowgraph.ops.common import WHOLE
from flowgraph.ops.families.updating import key_of


@rule("flowgraph.UpdateSlice", keeps_dtypes=True)
def _update_slice(data: Tensor, updates: Tensor, *numbers: Tensor, pattern: str, reduction: str) -> Tensor:
    skipped = data.ndim - sum(map(pattern.count, "is:"))
    check(skipped >= 0 and pattern.count(".") <= 1 and not any(each.ndim for each in numbers))
    whole = (pattern if "." in pattern else f"{pattern}.").replace(".", ":" * skipped)
    shape: list[Size] = []
    places: list[Callable[[tuple[Expr, ...]], Size]] = []
    for entry in key_of(whole, numbers):
        if entry is None:
            shape.append(1)
        else:
            place, counts = _along(entry, data.shape[len(places)], len(places), len(shape))
            places.append(place)
            shape += counts
    if (extra := updates.ndim - len(shape)) > 0:
        check_shape(updates.shape[:extra], [1] * extra)
        updates = compute(updates.shape[extra:], lambda *at, given=updates: given[[*[0] * extra, *at]])
    check_shape(broadcast_shape(shape, updates.shape), shape)
    return scattered(data, lambda *at: [place(at) for place in places], expanded(updates, shape), 0, reduction)


def _along(entry: Any, length: Size, axis: int, first_free: int) -> tuple[Callable[..., Size], list[Size]]:
    """The place on one axis of the data for a position in the part, and the axes that the part has for it."""
    if entry == WHOLE:
        return lambda at: at[first_free], [length]
    if not isinstance(entry, slice):
        index = checked_indexes((), lambda: entry[()], length, axis)()
        return lambda at: index, []
    start, stop, step = (each[()].astype(INT64) for each in (entry.start, entry.stop, entry.step))
    check(~equal(step, 0))
    first, stride, count = window(start, stop, step, length, may_start_before=True)
    return lambda at: first + at[first_free] * stride, [count]
