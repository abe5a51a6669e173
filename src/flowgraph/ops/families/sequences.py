"""Sequences and optionals. At run time an optional is its element, or None."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.containers import GrowingSequence, ListView
from flowgraph.ir.dtypes import BOOL
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Node
from flowgraph.ir.types import UNKNOWN, OptionalType, SequenceType, TensorType, Type, join
from flowgraph.ops.common import axis_of, integers, single
from flowgraph.ops.families.nn_common import tensor
from flowgraph.ops.families.slicing import cut
from flowgraph.ops.registry import kernel


def _position(sequence: Sequence[Array], position: Array, last: int) -> int:
    at: int = single(position, "the position")
    if not -len(sequence) <= at <= last:
        raise IndexError(f"position {at} is out of bounds for a sequence of length {len(sequence)}")
    return at + len(sequence) if at < 0 else at


@kernel("SequenceEmpty")
def empty(*, dtype: int | None = None) -> Sequence[Array]:
    return ()


@kernel("SequenceConstruct")
def construct(*tensors: Array) -> Sequence[Array]:
    return tensors


@kernel("SequenceLength")
def length(sequence: Sequence[Array]) -> Any:
    return np.int64(len(sequence))


@kernel("SequenceAt")
def at(sequence: Sequence[Array], position: Array) -> Array:
    return sequence[_position(sequence, position, len(sequence) - 1)]


def _inserted_type(node: Node) -> list[Type]:
    given, item = node.input(0).type, node.input(1).type
    element = join(given.element if isinstance(given, SequenceType) else UNKNOWN, item)
    if element is None:
        raise BuildError(f"it is to put {item} into {given}. Convert it with `.astype(...)`.")
    return [SequenceType(element)]


@kernel("SequenceInsert", infer=_inserted_type)
def insert(sequence: Sequence[Array], item: Array, position: Array | None = None) -> Sequence[Array]:
    index = len(sequence) if position is None else _position(sequence, position, len(sequence))
    if index == len(sequence):
        return GrowingSequence.appended(sequence, item)
    return [*sequence[:index], item, *sequence[index:]]


@kernel("SequenceErase")
def erase(sequence: Sequence[Array], position: Array | None = None) -> Sequence[Array]:
    items = list(sequence)
    del items[_position(items, np.array(-1) if position is None else position, len(items) - 1)]
    return items


@kernel("ConcatFromSequence")
def concat_from_sequence(sequence: Sequence[Array], *, axis: int, new_axis: int) -> Array:
    if not sequence:
        raise ValueError("the sequence is empty, so the result has no shape")
    if isinstance(sequence, ListView) and (stacked := sequence.list.stacked()) is not None:
        at = np.lib.array_utils.normalize_axis_index(axis, stacked.ndim - (not new_axis))
        shape = (moved := np.moveaxis(stacked, 0, at)).shape
        return moved if new_axis else moved.reshape(*shape[:at], shape[at] * shape[at + 1], *shape[at + 2 :])
    return np.stack(list(sequence), axis) if new_axis else np.concatenate(list(sequence), axis)


def _pieces_type(node: Node) -> list[Type]:
    data, split, axis = node.input(0), node.optional_input(1), node.attributes["axis"]
    split_rank, keepdims = 0 if split is None else split.ndim, node.attributes["keepdims"]
    if (
        data.static_shape is None
        or not -len(data.static_shape) <= axis < len(data.static_shape)
        or (split_rank is None and not keepdims)
    ):
        return [SequenceType(tensor(data.dtype))]
    sizes = list(data.static_shape)
    sizes[axis] = 1 if split is None else None
    if not (keepdims or split_rank):
        del sizes[axis]
    return [SequenceType(tensor(data.dtype, tuple(sizes)))]


@kernel("SplitToSequence", infer=_pieces_type)
def split_to_sequence(data: Array, split: Array | None = None, *, axis: int, keepdims: int) -> Sequence[Array]:
    """As in onnxruntime, `keepdims` also applies with a scalar `split`. torch's `unbind` relies on that."""
    axis = axis_of(axis, data.ndim)
    if split is not None and split.ndim:
        return cut(data, integers(split), axis)
    size = 1 if split is None else split.item()
    if size < 1:
        raise ValueError(f"the pieces cannot have the size {size}")
    full, rest = divmod(data.shape[axis], size)
    pieces = cut(data, [size] * full + [rest] * bool(rest), axis)
    return pieces if keepdims else [piece.squeeze(axis) for piece in pieces]


def _optional_type(node: Node) -> list[Type]:
    element = node.optional_input(0)
    if element is None and "type" not in node.attributes:
        raise BuildError("it needs an input or, to be empty, the attribute 'type'.")
    return [OptionalType(node.attributes["type"] if element is None else element.type)]


@kernel("Optional", infer=_optional_type)
def optional(element: Any = None, *, type: Type | None = None) -> Any:
    return element


@kernel("OptionalHasElement", infer=lambda node: [TensorType(BOOL, ())])
def has_element(element: Any = None) -> Any:
    return np.False_ if element is None else np.True_


def _element_type(node: Node) -> list[Type]:
    given = node.input(0).type
    return [given.element if isinstance(given, OptionalType) else given]


@kernel("OptionalGetElement", infer=_element_type)
def get_element(element: Any) -> Any:
    if element is None:
        raise ValueError("the optional is empty; test it with OptionalHasElement first")
    return element
