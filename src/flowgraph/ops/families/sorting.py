"""Ops that put elements in order."""

from __future__ import annotations

import heapq
import math
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import INT64
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Emitter
from flowgraph.ir.types import Type
from flowgraph.ops.common import attributes_become_inputs, axis_of, single, widened
from flowgraph.ops.families.nn_common import tensor
from flowgraph.ops.registry import OWN, decomposition, kernel
from flowgraph.ops.signatures import NUMBERS, own_op

attributes_become_inputs("TopK", 10, "k")
# For fewer elements, selecting before sorting costs more than it saves.
_WORTH_SELECTING = 1024


def _ranking(rows: Array, largest: int) -> Any:
    """The positions from best to worst. Of equal elements the first wins, and NaN is the largest number."""
    if largest:
        return rows.shape[-1] - 1 - rows[..., ::-1].argsort(stable=True)[..., ::-1]
    return rows.argsort(stable=True)


def _best(rows: Array, k: int, largest: int) -> Any:
    length = rows.shape[-1]
    if rows.size >= _WORTH_SELECTING and 0 < k < length // 2:
        place = length - k if largest else k - 1
        last = np.partition(rows, place)[..., place, None]
        chosen = np.flatnonzero(~(rows < last if largest else rows > last))
        # There are more only if a row has a tie for the last place.
        if len(chosen) * length == k * rows.size:
            chosen = (chosen % length).reshape(*rows.shape[:-1], k)
            return np.take_along_axis(chosen, _ranking(np.take_along_axis(rows, chosen), largest))
    return _ranking(rows, largest)[..., :k]


def _count(k: Array, length: int) -> int:
    count: int = single(k, "k")
    if not 0 <= count <= length:
        raise ValueError(f"k is {count}, but the axis has {length} elements")
    return count


@kernel("TopK")
def top_k(x: Array, k: Array, *, axis: int, largest: int, sorted: int) -> tuple[Array, Array]:
    axis = axis_of(axis, x.ndim)
    indices = _best(widened(x).swapaxes(axis, -1), _count(k, x.shape[axis]), largest).swapaxes(axis, -1)
    return np.take_along_axis(x, indices, axis), indices


def _sort_type(node: Node) -> list[Type]:
    shape, count = node.input(0).static_shape, node.input(2).constant
    if not shape:
        return [tensor(node.input(0).dtype, None)]
    axis = axis_of(node.attributes["axis"], len(shape))
    length = int(count.item()) if count is not None and count.size == 1 and count.item() >= 0 else None
    return [tensor(node.input(0).dtype, (*shape[:axis], length, *shape[axis + 1 :]))]


@own_op("Sort", "x: T, first: I, count: I -> y: T", _sort_type, T=NUMBERS, I=frozenset({"int64"}))
def sort(x: Array, first: Array, count: Array, *, axis: int = -1) -> Array:
    """So many elements in rising order, from the `first` on. Equal ones keep their order, and NaN come last."""
    axis, start, wanted = axis_of(axis, x.ndim), single(first, "first"), single(count, "count")
    if not 0 <= start <= start + wanted <= x.shape[axis]:
        raise ValueError(f"{wanted} elements are wanted from {start} on, but the axis has {x.shape[axis]}")
    numbers = widened(x)
    # Only zeros and NaN can be told from their equals, and numpy's other sorts are far faster.
    is_stable = x.itemsize == 1 or (numbers.dtype.kind == "f" and not (abs(numbers) > 0).all())
    ordered = np.sort(numbers, axis, stable=is_stable)[(*[slice(None)] * axis, slice(start, start + wanted))]
    return ordered.astype(x.dtype, copy=False)


@decomposition("Sort", domain=OWN)
def _by_top_k(b: Emitter, x: Any, first: Any, count: Any, *, axis: int) -> Any:
    start, end = b.op("Reshape", first, [1]), b.op("Reshape", first + count, [1])
    return b.op("Slice", b.op("TopK", x, end, axis=axis, largest=0)[0], start, end, [axis])


def _heap_of(row: Array, count: int) -> list[int]:
    def entries(places: Array) -> list[tuple[bool, Any, int]]:
        values = row[places]
        is_nan = values != values
        return list(zip(is_nan.tolist(), np.where(is_nan, 0, values).tolist(), (-places).tolist()))

    heap, start = entries(np.arange(count + 1)), count + 1
    heapq.heapify(heap)
    heapq.heappop(heap)
    while start < len(row):
        # Most elements of a long row are below the heap's least, and numpy drops those far faster.
        rivals = np.flatnonzero(~(row[start : 2 * start] <= row[-heap[0][-1]]))
        for entry in entries(start + rivals):
            if entry > heap[0]:
                # Replacing the top in one step would give another order.
                heapq.heappop(heap)
                heapq.heappush(heap, entry)
        start *= 2
    return [-entry[-1] for entry in heap]


def _heap_type(node: Node) -> list[Type]:
    shape, k = node.input(0).static_shape, node.input(1).constant
    count = int(k.item()) if k is not None and k.size == 1 and k.item() >= 0 else None
    return [tensor(INT64, (*shape[:-1], count) if shape else None)]


@own_op("HeapTopK", "x: T, k: I -> indices", _heap_type, T=NUMBERS, I=frozenset({"int64"}))
def heap_top_k(x: Array, k: Array) -> Array:
    """The indices of TopK along the last axis, in the order of TensorFlow's when it need not sort.

    That is a binary heap with the worst on top, which is made of the first `k + 1` elements and loses its top. For each
    later element that beats the top, that is popped and the element pushed. A whole row is sorted.
    """
    rows, length = widened(x), x.shape[axis_of(-1, x.ndim)]
    if (count := _count(k, length)) in (0, 1, length):
        return np.asarray(_best(rows, count, largest=1))
    heaps = [_heap_of(row, count) for row in rows.reshape(-1, length)]
    return np.array(heaps, INT64).reshape(*x.shape[:-1], count)


@kernel("Unique")
def unique(x: Array, *, sorted: int, axis: int | None = None) -> tuple[Array, ...]:
    if axis is None:
        x, axis = x.reshape(-1), 0
    axis = axis_of(axis, x.ndim)
    keys = np.moveaxis(widened(x), axis, 0)
    if x.ndim > 1:
        # numpy compares slices of numbers only, so each element stands in as its rank.
        keys = np.unique(keys, return_inverse=True)[1].reshape(len(keys), math.prod(keys.shape[1:]))
    _, firsts, inverse, counts = np.unique(keys, True, True, True, 0 if x.ndim > 1 else None)
    if not sorted:
        order = firsts.argsort()
        firsts, inverse, counts = firsts[order], order.argsort()[inverse], counts[order]
    return x.take(firsts, axis), firsts, inverse, counts
