"""numpy's indexing on tensors, as Slice, Gather and Unsqueeze. It does not need the tensor's rank."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.builder.operands import Operand, constant_array, listed
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.dtypes import BOOL, INT32, INT64, kind_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value

_END = 2**63 - 1


def getitem(b: Wiring, x: Value, key: Any) -> Value:
    entries = [_as_entry(b, each) for each in (key if isinstance(key, tuple) else (key,))]
    if len(entries) == 1 and isinstance(mask := entries[0], Value) and mask.dtype == BOOL:
        sizes = b.op("Shape", x)[: b.op("Size", b.op("Shape", mask))]
        result: Value = b.op("GatherND", x, b.op("Transpose", b.op("NonZero", _matching(b, mask, sizes))))
        return result
    _refuse_what_numpy_reorders(x, entries)
    # Entries before the ellipsis count their axes from the front, and those after it from the back.
    ellipsis = next((index for index, each in enumerate(entries) if each is ...), len(entries))
    arrays: list[tuple[int, Value]] = []
    for part, axis, direction in ((entries[:ellipsis], 0, 1), (entries[:ellipsis:-1], -1, -1)):
        for entry in part:
            if entry is None:
                x = b.op("Unsqueeze", x, [axis])
            elif isinstance(entry, slice):
                x = _slice(b, x, axis, entry.start, entry.stop, entry.step)
            elif entry.ndim == 0:
                x = _take(b, x, axis, entry)
                continue  # The next axis has moved into this one's place.
            else:
                arrays.append((axis, entry))
            axis += direction
    # An array comes last, since it makes as many axes as it has, which may not be known.
    for axis, entry in arrays:
        x = _take(b, x, axis, entry)
    return x


def _as_entry(b: Wiring, entry: Any) -> Any:
    if entry is None or entry is ... or isinstance(entry, slice | Value):
        return entry
    return _as_literal(b, entry)


def _as_literal(b: Wiring, index: Operand) -> Value:
    array = constant_array(index)
    return b.literal(array, INT64 if array.size == 0 else None)


def _refuse_what_numpy_reorders(x: Value, entries: list[Any]) -> None:
    indexes = [index for index, each in enumerate(entries) if isinstance(each, Value)]
    arrays = [index for index in indexes if entries[index].ndim != 0]
    if sum(each is ... for each in entries) > 1:
        raise BuildError(f"An index into {x!r} has more than one `...`. Keep one.")
    if len(arrays) > 1 or (arrays and indexes[-1] - indexes[0] >= len(indexes)):
        raise BuildError(
            f"An index into {x!r} may hold one array, next to its integers. Index in several steps, or use "
            "`b.op('GatherND', ...)`. A tensor of unknown shape counts as an array."
        )


def _take(b: Wiring, x: Value, axis: int, index: Value) -> Any:
    if index.dtype == BOOL:
        size = b.op("Gather", b.op("Shape", x), [axis])
        return b.op("Compress", x, _matching(b, index, size), axis=axis)
    return b.op("Gather", x, as_index(b, index), axis=axis)


def as_index(b: Wiring, index: Operand) -> Value:
    value: Value = index if isinstance(index, Value) else _as_literal(b, index)
    return value if value.dtype is None or value.dtype == INT32 else _as_int64(value)


def integers(b: Wiring, sizes: Any) -> Any:
    """A shape or a list of axes as a vector. Its entries may be tensors."""
    if isinstance(sizes, Value):
        return b.op("Reshape", _as_int64(sizes), [-1])
    entries = listed(sizes)
    if any(isinstance(each, Value) for each in entries):
        return b.op("Concat", *(integers(b, each) for each in entries), axis=0)
    return b.literal(entries, INT64)


def broadcast_to(b: Wiring, x: Value, shape: Value) -> Any:
    """Unlike Expand, it fails where `x` is larger than the shape."""
    spread = b.op("Expand", x, shape)
    return spread if x.is_literal and x.ndim == 0 else b.op("Reshape", spread, shape, allowzero=1, name="broadcast_to")


def _matching(b: Wiring, mask: Value, sizes: Value) -> Any:
    """The mask, through ops that fail unless it has these sizes. Otherwise a short one would select in silence."""
    name = "a_mask_must_match_the_axes_it_indexes"
    return b.op("Reshape", b.op("Expand", mask, sizes, name=name), b.op("Shape", mask), allowzero=1, name=name)


def _as_int64(index: Value) -> Value:
    if index.dtype is not None and kind_of(index.dtype) != "int":
        raise BuildError(
            f"An index or a size must be an integer, but {index!r} is not. Convert it with `.astype('int64')`."
        )
    return index.astype(INT64)


def _slice(b: Wiring, x: Value, axis: int, start: Operand, stop: Operand, step: Operand) -> Value:
    step = 1 if step is None else step
    if not isinstance(step, int | np.integer) or step == 0:
        raise BuildError(f"The step of a slice of {x!r} must be an integer other than 0. Or use `b.op('Slice', ...)`.")
    start, stop, step = (None if each is None else _widened(each) for each in (start, stop, step))
    if step < 0:
        # ONNX clamps the bounds of a backward slice in another way than numpy, so reverse first and slice forwards.
        x = b.op("Slice", x, [-1], [-_END - 1], [axis], [-1])
        start, stop, step = (None if start is None else -1 - start), (None if stop is None else -1 - stop), -step
    if start is None and stop is None and step == 1:
        return x
    bounds = [_bound(b, 0 if start is None else start), _bound(b, _END if stop is None else stop)]
    result: Value = b.op("Slice", x, *bounds, [axis], [step])
    return result


def _bound(b: Wiring, bound: Operand) -> Value:
    return bound.reshape(1) if isinstance(bound, Value) else b.literal([bound], INT64)


def _widened(bound: Operand) -> Any:
    """A part of a slice, as a number whose negative does not wrap."""
    if isinstance(bound, Value):
        return _as_int64(bound)
    return max(-_END, min(int(bound), _END)) if isinstance(bound, int | np.integer) else bound
