"""numpy's indexing on tensors. Only arrays that are several, or apart from the integers, need the tensor's rank."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from flowgraph.builder.operands import Operand, constant_array, holds_tensors, listed
from flowgraph.builder.promotion import as_tensor
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.dtypes import BOOL, INT32, INT64, kind_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value

_END = 2**63 - 1


class _Flag:
    """The index of a new axis, which a scalar mask stands for."""

    def __init__(self, places: Value) -> None:
        self.places = places


def rank_of(x: Value, what: str) -> int:
    if x.ndim is None:
        raise BuildError(f"{what} needs the rank of {x!r}. Give its placeholder a shape, or use `b.op`.")
    return x.ndim


def getitem(b: Wiring, x: Value, key: Any) -> Any:
    if isinstance(key, Value) and key.dtype == BOOL and key.ndim is None:
        sizes = b.op("Shape", x)[: b.op("Size", b.op("Shape", key))]
        return b.op("GatherND", x, b.op("Transpose", b.op("NonZero", matching(b, key, sizes))))
    entries = entries_of(b, x, key)
    arrays = list(filter(is_array, entries))
    if len(arrays) > 1 or (arrays and (isinstance(arrays[0], _Flag) or not _are_adjacent(entries))):
        return Picked(b, x, entries).elements()
    return _axis_by_axis(b, x, entries)


def _axis_by_axis(b: Wiring, x: Value, entries: list[Any]) -> Value:
    # Entries before the ellipsis count their axes from the front, and those after it from the back.
    ellipsis = _ellipsis_in(entries)
    arrays: list[tuple[int, Value]] = []
    for part, axis, direction in ((entries[:ellipsis], 0, 1), (entries[:ellipsis:-1], -1, -1)):
        for entry in part:
            if entry is None:
                x = b.op("Unsqueeze", x, [axis])
            elif isinstance(entry, slice):
                x = _slice(b, x, axis, entry)
            elif entry.ndim == 0:
                x = b.op("Gather", x, entry, axis=axis)
                continue  # The next axis has moved into this one's place.
            else:
                arrays.append((axis, entry))
            axis += direction
    # An array comes last, since it makes as many axes as it has, which may not be known.
    for axis, entry in arrays:
        x = b.op("Gather", x, entry, axis=axis)
    return x


class Picked:
    """An index with arrays, in the terms of GatherND: `rows` has the axes that they index first."""

    def __init__(self, b: Wiring, x: Value, entries: list[Any]) -> None:
        self._b = b
        self.slices = [None if isinstance(e, _Flag) else slice(None) if isinstance(e, Value) else e for e in entries]
        self.sliced = _axis_by_axis(b, x, self.slices)
        ellipsis = _ellipsis_in(entries)
        chosen = {
            at if at < ellipsis else at - len(entries): entry.places if isinstance(entry, _Flag) else entry
            for at, entry in enumerate(entries)
            if isinstance(entry, Value | _Flag)
        }
        self._order: list[int] = []
        if list(chosen) != list(range(len(chosen))):
            rank = rank_of(self.sliced, "This index")
            if len(entries) - (ellipsis < len(entries)) > rank:
                raise BuildError(f"The index has more entries than {x!r} has axes. Remove some.")
            first = [axis % rank for axis in chosen]
            self._order = [*first, *(axis for axis in range(rank) if axis not in first)]
        # As in numpy, what the arrays pick takes their place if they are adjacent, and else comes first.
        self._before = self._order[0] if self._order and _are_adjacent(entries) else 0
        self.rows = _permuted(b, self.sliced, self._order)
        indexes = broadcast_together(b, [each.astype(INT64) for each in chosen.values()])
        columns = [b.op("Unsqueeze", each, [-1]) for each in indexes]
        self.places = columns[0] if len(columns) == 1 else b.op("Concat", *columns, axis=-1)
        self._depth = len(chosen)

    def elements(self) -> Any:
        return _permuted(self._b, self._b.op("GatherND", self.rows, self.places), self._result_order())

    def gathered_shape(self) -> Any:
        b = self._b
        return b.op("Concat", b.op("Shape", self.places, end=-1), b.op("Shape", self.rows, start=self._depth), axis=0)

    def as_gathered(self, elements: Value) -> Any:
        return _permuted(self._b, elements, np.argsort(self._result_order()).tolist())

    def as_sliced(self, rows: Value) -> Any:
        return _permuted(self._b, rows, np.argsort(self._order).tolist())

    def _result_order(self) -> list[int]:
        if not self._before:
            return []
        picked = rank_of(self.places, "This index") - 1
        others = list(range(picked, picked + len(self._order) - self._depth))
        return [*others[: self._before], *range(picked), *others[self._before :]]


def _permuted(b: Wiring, x: Value, order: list[int]) -> Any:
    return x if order == sorted(order) else b.op("Transpose", x, perm=order)


def broadcast_together(b: Wiring, tensors: list[Value]) -> list[Any]:
    if len(tensors) == 1:
        return tensors
    first = reduce(lambda x, other: b.op("Expand", x, b.op("Shape", other)), tensors)
    return [first, *(b.op("Expand", each, b.op("Shape", first)) for each in tensors[1:])]


def is_array(entry: Any) -> bool:
    """A tensor of unknown rank counts as one."""
    return isinstance(entry, _Flag) or (isinstance(entry, Value) and entry.ndim != 0)


def is_whole_axis(entry: slice) -> bool:
    return entry.start is None and entry.stop is None and entry.step is None


def _are_adjacent(entries: list[Any]) -> bool:
    places = [at for at, each in enumerate(entries) if isinstance(each, Value | _Flag)]
    return places[-1] - places[0] < len(places)


def _ellipsis_in(entries: list[Any]) -> int:
    return next((at for at, each in enumerate(entries) if each is ...), len(entries))


def entries_of(b: Wiring, x: Value, key: Any) -> list[Any]:
    """An index with tensors for its integers and arrays, and with each mask as the positions where it is true."""
    given = [
        each if each is None or each is ... or isinstance(each, slice) else _as_tensor(b, each)
        for each in (key if isinstance(key, tuple) else (key,))
    ]
    if sum(each is ... for each in given) > 1:
        raise BuildError(f"An index into {x!r} has more than one `...`. Keep one.")
    widths = list(map(_width, given))
    if x.ndim is not None and sum(widths) > x.ndim:
        raise BuildError(f"The index is for {sum(widths)} axes, but {x!r} has {x.ndim}. Remove some of its entries.")
    entries: list[Any] = []
    for at, entry in enumerate(given):
        if not _is_mask(entry):
            entries.append(as_index(b, entry) if isinstance(entry, Value) else entry)
        elif widths[at] == 0:
            entries.append(_Flag(b.op("NonZero", b.op("Reshape", entry, [1]))[0]))
        else:
            start = sum(widths[:at]) if at < _ellipsis_in(given) else -sum(widths[at:])
            sizes = b.op("Gather", b.op("Shape", x), list(range(start, start + widths[at])))
            places = b.op("NonZero", matching(b, entry, sizes))
            entries += [b.op("Squeeze", places, [0])] if widths[at] == 1 else map(places.__getitem__, range(widths[at]))
    return entries


def _width(entry: Any) -> Any:
    """How many axes it indexes. A mask of unknown rank must be a vector."""
    return entry.ndim if _is_mask(entry) and entry.ndim is not None else int(entry is not None and entry is not ...)


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Value) and entry.dtype == BOOL


def _as_tensor(b: Wiring, index: Operand) -> Any:
    if holds_tensors(index):
        return index if isinstance(index, Value) else as_tensor(b, index)
    array = constant_array(index)
    return b.literal(array, INT64 if array.size == 0 and not isinstance(index, np.ndarray) else None)


def as_index(b: Wiring, index: Operand) -> Value:
    value: Value = _as_tensor(b, index)
    return value if value.dtype is None or value.dtype == INT32 else _as_int64(value)


def integers(b: Wiring, sizes: Any) -> Any:
    """A shape or a list of axes as a vector. Its entries may be tensors."""
    if isinstance(sizes, Value):
        return b.op("Reshape", _as_int64(sizes), [-1])
    entries = listed(sizes)
    if any(isinstance(each, Value) for each in entries):
        return b.op("Concat", *(integers(b, each) for each in entries), axis=0)
    return b.literal(entries, INT64)


def broadcast_to(b: Wiring, x: Operand, shape: Operand) -> Any:
    """Unlike Expand, it fails where `x` is larger than the shape."""
    spread = b.op("Expand", x, shape)
    return spread if x.is_literal and x.ndim == 0 else b.op("Reshape", spread, shape, allowzero=1, name="broadcast_to")


def matching(b: Wiring, mask: Operand, sizes: Value) -> Any:
    """The mask, through ops that fail unless it has these sizes. Otherwise a short one would select in silence."""
    name = "a_mask_must_match_the_axes_it_indexes"
    return b.op("Reshape", b.op("Expand", mask, sizes, name=name), b.op("Shape", mask), allowzero=1, name=name)


def _as_int64(index: Value) -> Value:
    if index.dtype is not None and kind_of(index.dtype) != "int":
        raise BuildError(
            f"An index or a size must be an integer, but {index!r} is not. Convert it with `.astype('int64')`."
        )
    return index.astype(INT64)


def _slice(b: Wiring, x: Value, axis: int, entry: slice) -> Any:
    if is_whole_axis(entry):
        return x
    start, stop, step = _numbers(x, entry)
    if isinstance(step, Value) or (step < 0 and (isinstance(start, Value) or start < 0)):
        # Going backwards from before the first element, ONNX starts at that element and numpy takes nothing.
        is_before = (start < -b.op("Gather", b.op("Shape", x), axis)) & (step < 0)
        start, stop = np.where(is_before, 0, start), np.where(is_before, 0, stop)
    start, stop, step = (integers(b, each) for each in (start, stop, step))
    return b.op("Slice", x, start, stop, [axis], step)


def bounds_of(b: Wiring, x: Value, entry: slice) -> list[Any]:
    """The start, the stop and the step of a slice, as scalars."""
    return [each if isinstance(each, Value) else b.literal(each, INT64) for each in _numbers(x, entry)]


def _numbers(x: Value, entry: slice) -> list[Any]:
    step = 1 if entry.step is None else _widened(x, entry.step)
    if not isinstance(step, Value) and step == 0:
        raise BuildError(f"The step of a slice of {x!r} is 0. Give another.")

    def bound(given: Operand, forwards: int, backwards: int) -> Any:
        if given is not None:
            return _widened(x, given)
        if isinstance(step, Value):
            return np.where(step < 0, backwards, forwards)
        return backwards if step < 0 else forwards

    return [bound(entry.start, 0, _END), bound(entry.stop, _END, -_END), step]


def _widened(x: Value, bound: Operand) -> Any:
    """A part of a slice, as a number whose negative does not wrap."""
    if isinstance(bound, Value) and not bound.is_literal:
        return _as_int64(bound)
    number: Any = bound.constant if isinstance(bound, Value) else bound
    try:
        return max(-_END, min(operator.index(number), _END))
    except TypeError:
        raise BuildError(f"A slice of {x!r} is made of integers, and not of {bound!r:.60}. Convert it.") from None
