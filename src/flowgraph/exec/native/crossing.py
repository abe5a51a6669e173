"""Tokens as the arrays that compiled code takes and gives."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from flowgraph.compiler.sites import Crossing, Dense, Flagged, Foreign, Given, ListParts, is_native
from flowgraph.compiler.specialisation import Argument
from flowgraph.ir.arrays import Array, as_token
from flowgraph.ir.containers import ListView, TensorList
from flowgraph.ir.dtypes import INT64, DType, code_of, from_code
from flowgraph.ir.types import OptionalType, SequenceType, TensorType, Type

# For each key that compiled code holds, the object.
Objects = dict[int, Any]

DEAD = Given(None)
# Unset elements take no memory in Python, so a list with more of them stays there.
_MOST_UNSET = 1 << 26


def plain_array(token: Any, dtype: DType) -> Array:
    """In C order, aligned, and with the one object of its dtype that the adapter knows."""
    array: Array = np.require(token, requirements=["C", "A", "E"])
    return array.view(from_code(code_of(dtype)))


def argument(token: Any, declared: Type, objects: Objects) -> Argument:
    if isinstance(token, np.ndarray | np.generic) and is_native(token.dtype):
        return Argument(Dense(token.dtype, token.ndim), [plain_array(token, token.dtype)])
    if token is None:
        return Argument(DEAD, [])
    found, declared = None, declared.element if isinstance(declared, OptionalType) else declared
    if isinstance(token, TensorList):
        found = _items(token, False)
    elif isinstance(token, ListView):
        found = _items(token.list, True)
    elif (
        isinstance(token, Sequence) and isinstance(declared, SequenceType) and isinstance(declared.element, TensorType)
    ):
        found = _items(TensorList.of(declared.element.dtype, token[-1].shape if token else None, token), True)
    if found is None:
        # No block of memory has so low an address.
        objects[key := -1 - len(objects)] = token
        return Argument(Foreign(), [np.array(key, INT64)])
    return found


def _items(items: TensorList, is_sequence: bool) -> Argument | None:
    """As `compiler.lowering.values.Listed` describes."""
    usual, (rows, written) = items.element_shape, items.parts()
    if not is_native(items.dtype) or items.length - len(written) - sum(len(each.array) for each in rows) > _MOST_UNSET:
        return None
    if not rows and not written:
        blank = ListParts(items.dtype, is_sequence, None, not items.length, usual)
        return Argument(blank, [np.empty((items.length, 0), INT64)])
    found = [*(each.shape for each in written.values()), *(each.array.shape[1:] for each in rows)]
    if usual is None or any(len(shape) != len(usual) for shape in found):
        return None
    shapes, table, offset = np.array([usual, *found], INT64), np.full((items.length, 1 + len(usual)), -1, INT64), 0
    for start, array in rows:
        part = table[start : start + len(array)]
        part[:, 0], part[:, 1:] = np.arange(len(array)) * math.prod(array.shape[1:]) + offset, array.shape[1:]
        offset += array.size
    if written:
        sizes = (own := shapes[1 : 1 + len(written)]).prod(1)
        table[list(written)] = np.column_stack([sizes.cumsum() - sizes + offset, own])
    pieces = [*(np.ravel(each.array) for each in rows), *map(np.ravel, written.values())]
    store = np.concatenate(pieces) if pieces[1:] else pieces[0]
    common = tuple(size if (column == size).all() else None for size, column in zip(usual, shapes.T))
    crossing = ListParts(items.dtype, is_sequence, common, bool((table[:, 0] >= 0).all()))
    return Argument(crossing, [table, plain_array(store, items.dtype), np.array([1, *usual], INT64)])


def token_of(crossing: Crossing, arrays: Iterator[Array], objects: Objects) -> Any:
    """Takes as many of the arrays as the value has."""
    if isinstance(crossing, Given):
        return None if crossing.value is None else as_token(crossing.value)
    if isinstance(crossing, Dense):
        return as_token(next(arrays))
    if isinstance(crossing, Foreign):
        return objects[int(next(arrays))]
    if isinstance(crossing, Flagged):
        is_present, element = next(arrays), token_of(crossing.element, arrays, objects)
        return element if is_present else None
    table = next(arrays)
    if crossing.shape is None:
        return [] if crossing.is_sequence else TensorList(crossing.dtype, crossing.declared, len(table))
    store, (has_rank, *usual) = next(arrays), next(arrays).tolist()
    if (packed := _packed(table, store, usual)) is not None:
        return ListView(packed) if crossing.is_sequence else packed
    items = [
        None if start < 0 else store[start : start + math.prod(shape)].reshape(shape)
        for start, *shape in table.tolist()
    ]
    return items if crossing.is_sequence else TensorList.of(crossing.dtype, tuple(usual) if has_rank else None, items)


def _packed(table: Array, store: Array, shape: Sequence[int]) -> TensorList | None:
    """The list without an object for each element, if those that are set are neighbours of that one shape."""
    is_set, size = table[:, 0] >= 0, math.prod(shape)
    if not (count := int(np.count_nonzero(is_set))):
        return None
    start = int(is_set.argmax())
    offsets, shapes = table[start : start + count, 0], table[start : start + count, 1:]
    if not is_set[start : start + count].all() or (shapes != shape).any():
        return None
    if (offsets == np.arange(count) * size).all():
        array = store[: count * size].reshape(count, *shape)
    elif size:
        array = np.lib.stride_tricks.sliding_window_view(store, size)[offsets].reshape(count, *shape)
    else:
        return None
    packed = TensorList.packed(array, start, len(table))
    # A list is most often filled from one of its ends.
    packed.latest = start or count - 1
    return packed
