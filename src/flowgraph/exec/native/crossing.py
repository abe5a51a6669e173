"""Tokens as the arrays that compiled code takes and gives."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from flowgraph.compiler.sites import Crossing, Dense, Flagged, Foreign, Given, ListParts, is_native
from flowgraph.compiler.specialisation import Argument
from flowgraph.ir.arrays import Array, as_token
from flowgraph.ir.containers import TensorList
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
    usual, packed = items.element_shape, items.stacked()
    written = items.written() if packed is None else {}
    if not is_native(items.dtype) or (packed is None and items.length - len(written) > _MOST_UNSET):
        return None
    if packed is None and not written:
        blank = ListParts(items.dtype, is_sequence, None, not items.length, usual)
        return Argument(blank, [np.empty((items.length, 0), INT64)])
    if usual is None or any(each.ndim != len(usual) for each in written.values()):
        return None
    shapes = np.array([usual, *(each.shape for each in written.values())], INT64)
    table = np.full((items.length, 1 + len(usual)), -1, INT64)
    if packed is None:
        sizes = shapes[1:].prod(1)
        table[list(written)] = np.column_stack([sizes.cumsum() - sizes, shapes[1:]])
        store = np.concatenate([np.ravel(each) for each in written.values()])
    else:
        table[:, 0], table[:, 1:], store = np.arange(items.length) * math.prod(usual), usual, np.ravel(packed)
    common = tuple(size if (column == size).all() else None for size, column in zip(usual, shapes.T))
    crossing = ListParts(items.dtype, is_sequence, common, packed is not None or len(written) == items.length)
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
    size, count = math.prod(usual), len(table)
    if (
        count
        and not crossing.is_sequence
        and (table[:, 1:] == usual).all()
        and (table[:, 0] == np.arange(count) * size).all()
    ):
        return TensorList.packed(store[: count * size].reshape(count, *usual))
    items = [
        None if start < 0 else store[start : start + math.prod(shape)].reshape(shape)
        for start, *shape in table.tolist()
    ]
    return items if crossing.is_sequence else TensorList.of(crossing.dtype, tuple(usual) if has_rank else None, items)
