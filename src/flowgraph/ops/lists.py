"""Tensor lists: the one container behind scan outputs, TensorFlow's tensor arrays and lists, and gradient tapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import evolve

from flowgraph.ir.arrays import Array
from flowgraph.ir.containers import TensorList
from flowgraph.ir.dtypes import INT64, STRING, from_code
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Node, Value
from flowgraph.ir.op import Trait
from flowgraph.ir.types import UNKNOWN, Dimension, ListType, Shape, TensorType, Type, join
from flowgraph.ops.signatures import INDEXES, like_first_input, own_op


def element_type(node: Node) -> Type:
    """The type of the elements of the list that is a node's first input."""
    type_ = node.input(0).type
    if not isinstance(type_, ListType) and type_ != UNKNOWN:
        raise BuildError(f"input 0 is {type_}, but must be a tensor list.")
    return type_.element if isinstance(type_, ListType) else UNKNOWN


def _declared_shape(given: Value | None) -> Shape | None:
    sizes = None if given is None else given.constant
    return None if sizes is None or sizes.ndim != 1 else tuple(int(n) if n >= 0 else None for n in sizes)


def _new_type(node: Node) -> list[Type]:
    return [ListType(TensorType(from_code(node.attributes["dtype"]), _declared_shape(node.optional_input(1))))]


def _slice_type(value: Value) -> Type:
    return UNKNOWN if value.dtype is None else TensorType(value.dtype, value.static_shape and value.static_shape[1:])


def _holding(node: Node, item: Type) -> list[Type]:
    element = element_type(node)
    joined = join(element, item)
    if joined is None:
        raise BuildError(f"the list holds {element}, but the item is {item}. Convert it with `.astype(...)`.")
    return [ListType(joined)]


def _written_type(node: Node) -> list[Type]:
    return _holding(node, node.input(len(node.inputs) - 1).type)


def _scattered_type(node: Node) -> list[Type]:
    item = _slice_type(node.input(2))
    joined = _holding(node, item)
    # A new list has no elements of another shape.
    return [ListType(item)] if node.input(0).node.kind == "flowgraph.ListNew" and item != UNKNOWN else joined


def _stacked_type(node: Node, count: Dimension = None) -> list[Type]:
    element = element_type(node)
    if not isinstance(element, TensorType):
        return [UNKNOWN]
    return [TensorType(element.dtype, None if element.shape is None else (count, *element.shape))]


def _gathered_type(node: Node) -> list[Type]:
    return _stacked_type(node, (node.input(1).static_shape or (None,))[0])


def _ragged(type_: Type) -> Type:
    """A tensor type with its first size left open."""
    return evolve(type_, shape=(None, *type_.shape[1:])) if isinstance(type_, TensorType) and type_.shape else type_


def _sizes(element_shape: Array | None) -> tuple[int, ...] | None:
    return None if element_shape is None or element_shape.ndim == 0 else tuple(element_shape.tolist())


def _shape_of_unset(items: TensorList, element_shape: Array | None) -> tuple[int, ...] | None:
    own, given = items.element_shape, _sizes(element_shape)
    if own is None or given is None or len(own) != len(given):
        return own if given is None else given
    return tuple(theirs if theirs >= 0 else ours for ours, theirs in zip(own, given))


def _zeros(items: TensorList, element_shape: Array | None) -> Array:
    shape = _shape_of_unset(items, element_shape)
    if shape is None or -1 in shape:
        raise ValueError("an element was never written and its shape is unknown; give the list an element shape")
    return np.full(shape, "" if items.dtype == STRING else 0, items.dtype)


def _stacked(items: TensorList, indices: Sequence[int], element_shape: Array | None) -> Array:
    if not indices:
        return np.empty((0, *(max(size, 0) for size in _shape_of_unset(items, element_shape) or ())), items.dtype)
    written = items.written()
    first = written[indices[0]] if indices[0] in written else _zeros(items, element_shape)
    # Allocated first, so that an absurd length fails at once.
    result = np.empty((len(indices), *first.shape), items.dtype)
    for row, at in enumerate(indices):
        item = written[at] if at in written else _zeros(items, element_shape)
        if item.shape != first.shape:
            raise ValueError(f"the elements must have one shape to be stacked, but have {first.shape} and {item.shape}")
        result[row, ...] = item
    return result


def _length(length: Array) -> int:
    if (size := int(length.item())) < 0:
        raise ValueError(f"a list cannot have the length {size}")
    return size


def position(items: TensorList, index: Array) -> int:
    at = int(index.item())
    if not 0 <= at < items.length:
        raise IndexError(f"index {at} is out of bounds for a list of length {items.length}")
    return at


@own_op("ListNew", "length?: I, element_shape?: J -> list", _new_type, I=INDEXES, J=INDEXES)
def new(length: Array | None = None, element_shape: Array | None = None, *, dtype: int) -> TensorList:
    """A list of unset elements. In `element_shape`, -1 is an unknown size, and a scalar is an unknown rank."""
    return TensorList(from_code(dtype), _sizes(element_shape), 0 if length is None else _length(length))


@own_op("ListFromTensor", "tensor: T -> list", lambda node: [ListType(_slice_type(node.input(0)))])
def from_tensor(tensor: Array) -> TensorList:
    """The slices of a tensor along its first axis."""
    return TensorList.packed(tensor)


@own_op("ListLength", "list: L -> length", lambda node: [TensorType(INT64, ())])
def length(items: TensorList) -> Any:
    """The number of elements, set or not."""
    return np.int64(items.length)


@own_op("ListElementShape", "list: L -> shape", lambda node: [TensorType(INT64)])
def shape_of_elements(items: TensorList) -> Array:
    """The shape of the latest write or, before the first, the `element_shape` that ListNew was given."""
    return np.array(-1 if items.element_shape is None else items.element_shape, np.int64)


@own_op("ListResize", "list: L, length: I -> result: L", like_first_input, I=INDEXES)
def resize(items: TensorList, length: Array) -> TensorList:
    """The list cut short, or extended with unset elements."""
    return items.resized(_length(length))


@own_op("ListGet", "list: L, index: I, element_shape?: J -> item", lambda n: [element_type(n)], I=INDEXES, J=INDEXES)
def get(items: TensorList, index: Array, element_shape: Array | None = None) -> Array:
    """One element. An unset one reads as zeros, of the list's element shape wherever `element_shape` leaves it open."""
    item = items.item(position(items, index))
    return _zeros(items, element_shape) if item is None else item


@own_op("ListSet", "list: L, index: I, item: T -> result", _written_type, I=INDEXES)
def set_item(items: TensorList, index: Array, item: Array, *, grow: int = 0, once: int = 0) -> TensorList:
    """The list with one element set. With `grow` the index may lie past the end; with `once` it must be unset."""
    at = int(index.item()) if grow and index >= 0 else position(items, index)
    if once and items.item(at) is not None:
        raise ValueError(f"element {at} is written a second time")
    return items.with_item(at, item)


@own_op("ListAppend", "list: L, item: T -> result", _written_type)
def append(items: TensorList, item: Array) -> TensorList:
    """The list with one more element."""
    return items.with_item(items.length, item)


@own_op("ListStack", "list: L, element_shape?: J -> tensor", _stacked_type, J=INDEXES)
def stack(items: TensorList, element_shape: Array | None = None) -> Array:
    """All elements, read as by ListGet, along a new first axis. If there are none, unknown sizes count as 0."""
    packed = items.stacked()
    return _stacked(items, range(items.length), element_shape) if packed is None else packed


@own_op(
    "ListGather",
    "list: L, indices: I, element_shape?: J -> tensor",
    _gathered_type,
    I=INDEXES,
    J=INDEXES,
    traits=Trait.INTEGER_DATA,
)
def gather(items: TensorList, indices: Array, element_shape: Array | None = None) -> Array:
    """ListStack of the elements at a vector of indices."""
    if indices.ndim != 1:
        raise ValueError(f"the indices must be a vector, but have the shape {indices.shape}")
    if indices.size:
        position(items, indices.min())
        position(items, indices.max())
    packed = items.stacked()
    return _stacked(items, indices.tolist(), element_shape) if packed is None else packed[indices]


@own_op(
    "ListScatter", "list: L, indices: I, tensor: T -> result", _scattered_type, I=INDEXES, traits=Trait.INTEGER_DATA
)
def scatter(
    items: TensorList, indices: Array, tensor: Array, *, grow: int = 0, once: int = 0, add: int = 0
) -> TensorList:
    """ListSet of `tensor[k]` at `indices[k]`, for each k in turn. With `add`, an element that is set is added to."""
    if indices.ndim != 1 or tensor.shape[:1] != indices.shape:
        raise ValueError(f"indices of the shape {indices.shape} do not match a tensor of the shape {tensor.shape}")
    covers = len(tensor) >= items.length if grow else len(tensor) == items.length
    if covers and not items.written() and np.array_equal(indices, np.arange(len(tensor))):
        return TensorList.packed(tensor)
    if not len(tensor) and not items.written():
        return TensorList(items.dtype, tensor.shape[1:], items.length)
    for row, index in enumerate(indices):
        held = items.item(int(index)) if add else None
        items = set_item(items, index, tensor[row, ...] if held is None else held + tensor[row], grow=grow, once=once)
    return items


@own_op("ListSplit", "tensor: T, lengths: I -> list", lambda n: [ListType(_ragged(n.input(0).type))], I=INDEXES)
def split(tensor: Array, lengths: Array) -> TensorList:
    """Consecutive pieces of a tensor, with the given lengths along its first axis."""
    if lengths.ndim != 1 or (lengths < 0).any() or lengths.sum() != len(tensor):
        raise ValueError(f"{len(tensor)} rows cannot be split into the lengths {lengths.tolist()!s:.200}")
    pieces = [tensor[end - size : end] for size, end in zip(lengths, lengths.cumsum())]
    return TensorList.of(tensor.dtype, (-1, *tensor.shape[1:]), pieces)


@own_op(
    "ListConcat", "list: L, element_shape?: J -> tensor, lengths",
    lambda node: [_ragged(element_type(node)), TensorType(INT64, (None,))], J=INDEXES,
)  # fmt: skip
def concat(items: TensorList, element_shape: Array | None = None) -> tuple[Array, Array]:
    """All elements, read as by ListGet, joined along their first axis, and the length of each along it."""
    lengths = np.empty(items.length, np.int64)
    if not items.length:
        rest = (_shape_of_unset(items, element_shape) or ())[1:]
        return np.empty((0, *(max(size, 0) for size in rest)), items.dtype), lengths
    pieces = [_zeros(items, element_shape) if item is None else item for item in items.items()]
    lengths[:] = [len(piece) for piece in pieces]
    return np.concatenate(pieces), lengths
