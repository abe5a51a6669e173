"""The ops on tensor lists, in terms of `Items`. Each takes the op's inputs and attributes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from flowgraph.formats.export.draft import Draft
from flowgraph.formats.export.lists import Items, Packed, Ragged, counts_up
from flowgraph.ir.dtypes import INT64, DType
from flowgraph.ir.graph import Value

_PAST_ANY_END = 2**62


def positions_of(indices: Value) -> Any:
    """ONNX counts a negative index from the end. In a list it is out of bounds."""
    indices = indices.astype(INT64)
    return indices if counts_up(indices) else np.where(indices < 0, _PAST_ANY_END, indices)


def _position(items: Items, index: Value) -> Any:
    return positions_of(items.b.scalar(index))


def grown(items: Items, positions: Value) -> Items:
    """The list, long enough to have the positions."""
    b = items.b
    needed = b.size(positions) if counts_up(positions) else b.op("ReduceMax", b.vector(-1, positions), keepdims=0) + 1
    return items.resized(b.op("Max", items.length, needed))


def _new(
    form: type[Items], b: Draft, element: DType, length: Value | None = None, shape: Value | None = None, **_: int
) -> Items:
    count = b.literal(0, INT64) if length is None else b.scalar(length).astype(INT64)
    return form.new(b, element, count, b.literal(-1, INT64) if shape is None else shape.astype(INT64))


def _split(form: type[Items], b: Draft, element: DType, tensor: Value, lengths: Value) -> Items:
    pieces = b.op("SplitToSequence", tensor, lengths.astype(INT64))
    rest = b.shape(tensor)[1:]
    table = b.op("Concat", lengths.astype(INT64)[:, None], b.op("Expand", rest, b.vector(b.size(lengths), 1)), axis=1)
    return Ragged.of_sequence(b, element, pieces, table, b.vector(-1, rest))


def _set(items: Items, index: Value, item: Value, *, grow: int, once: int) -> Items:
    at = _position(items, index)
    return (grown(items, at) if grow else items).put(at, item)


def _add_at(items: Items, index: Value, item: Value) -> Items:
    at = _position(items, index)
    return grown(items, at).added(at, item)


def scatter(items: Items, indices: Value, rows: Value, *, grow: int = 0, once: int = 0, add: int = 0) -> Items:
    positions = positions_of(indices)
    items = grown(items, positions) if grow else items
    return items.scattered(positions, rows, add=bool(add), distinct=bool(once))


def _concat(items: Items, hint: Value | None = None) -> list[Value]:
    b = items.b

    def joined() -> list[Value]:
        lengths = b.loop(items.length, None, [], [], lambda at, _: (None, [b.shape(items.get(at, hint))[0]]))
        return [b.op("ConcatFromSequence", items.as_sequence(hint), axis=0), *lengths]

    def empty() -> list[Value]:
        return [b.zeros(b.vector(0, b.shape(items.zeros([], hint))[1:]), items.dtype), b.literal([], INT64)]

    return b.branch(items.length > 0, joined, empty)


def _sum(first: Items, second: Items) -> Items:
    total, positions = first.resized(first.b.op("Max", first.length, second.length)), second.set_positions()
    count = first.b.size(positions)
    if isinstance(second, Packed):
        return total.changed_if(count > 0, lambda: total.scattered(positions, second.item(positions), add=True))
    return total.folded(count, lambda items, k: items.added(positions[k], second.item(positions[k])))


def _add_to(tensor: Value, items: Items) -> Value:
    b, shape = items.b, items.b.shape(tensor)
    positions = items.resized(shape[0]).set_positions()

    def total() -> Value:
        result: Value = tensor + b.op("flowgraph.ScatterAdd", shape, positions, items.gathered(positions, None))
        return result

    return b.choose(b.size(positions) > 0, total, lambda: tensor)


# These also take the form of the list to make, the draft and the elements' dtype, before the inputs.
MAKERS: dict[str, Callable[..., Items]] = {
    "flowgraph.ListNew": _new,
    "flowgraph.ListFromTensor": lambda form, b, element, tensor: form.of_rows(b, element, tensor),
    "flowgraph.ListSplit": _split,
}
USES: dict[str, Callable[..., Any]] = {
    "flowgraph.ListLength": lambda items: items.length,
    "flowgraph.ListElementShape": lambda items: items.element_shape,
    "flowgraph.ListResize": lambda items, length: items.resized(items.b.scalar(length).astype(INT64)),
    "flowgraph.ListGet": lambda items, index, hint=None: items.get(_position(items, index), hint),
    "flowgraph.ListGetOr": lambda items, index, default: items.get_or(_position(items, index), lambda: default),
    "flowgraph.ListSet": _set,
    "flowgraph.ListAppend": lambda items, item: items.resized(items.length + 1).put(items.length, item),
    "flowgraph.ListAddAt": _add_at,
    "flowgraph.ListStack": lambda items, hint=None: items.stacked(hint),
    "flowgraph.ListGather": lambda items, indices, hint=None: items.gathered(positions_of(indices), hint),
    "flowgraph.ListScatter": scatter,
    "flowgraph.ListConcat": _concat,
    "flowgraph.ListSum": _sum,
    "flowgraph.ListAddTo": _add_to,
}
