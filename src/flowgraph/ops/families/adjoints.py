"""The ops that gradients need beyond the standard ones.

The gradient of a tensor list is a list in which an element that is unset, or past the end, stands for zeros.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from attrs import frozen

from flowgraph.ir.arrays import Array
from flowgraph.ir.containers import TensorList
from flowgraph.ir.dtypes import STRING
from flowgraph.ir.graph import Node, Value
from flowgraph.ir.op import Trait
from flowgraph.ir.types import UNKNOWN, ListType, TensorType, Type, join
from flowgraph.ops.accumulation import total
from flowgraph.ops.lists import element_type
from flowgraph.ops.signatures import INDEXES, like_first_input, own_op


def _shaped(data: Value, shape: Value) -> list[Type]:
    sizes = shape.facts.elements
    known = None if sizes is None or sizes.ndim != 1 else tuple(sizes.tolist())
    return [UNKNOWN if data.dtype is None else TensorType(data.dtype, known)]


def _element_or(node: Node, other: Type) -> Type:
    return join(element_type(node), other) or UNKNOWN


@own_op("StopGradient", "x: T -> y: T", like_first_input, traits=Trait.FLAT)
def stop_gradient(x: Any) -> Any:
    """Its input, which gradients treat as a constant."""
    return x


@own_op("Unbroadcast", "x: T, shape: I -> y: T", lambda node: _shaped(node.input(0), node.input(1)), I=INDEXES)
def unbroadcast(x: Array, shape: Array) -> Any:
    """Sums `x` down to a shape that broadcasts to its own."""
    sizes = tuple(shape.tolist())
    if x.shape == sizes:
        return x
    added = x.ndim - len(sizes)
    axes = (*range(added), *(added + axis for axis, size in enumerate(sizes) if size == 1))
    return total(x, axes).astype(x.dtype, copy=False).reshape(sizes)


@own_op(
    "ScatterAdd", "shape: I, indices: J, updates: T -> y: T", lambda node: _shaped(node.input(2), node.input(0)),
    I=INDEXES, J=INDEXES, traits=Trait.INTEGER_DATA,
)  # fmt: skip
def scatter_add(shape: Array, indices: Array, updates: Array, *, axis: int = 0) -> Array:
    """Zeros of a shape, with each update added where Gather along `axis` would have taken it from."""
    result = np.zeros(shape.tolist(), updates.dtype)
    places: Any = (*[slice(None)] * range(result.ndim)[axis], indices)
    np.add.at(result, places, updates)
    return result


@own_op("ListGetOr", "list: L, index: I, default: T -> item: T", lambda n: [_element_or(n, n.input(2).type)], I=INDEXES)
def get_or(items: TensorList, index: Array, default: Array) -> Array:
    """One element, or `default` if it is unset or past the end."""
    item = items.item(int(index.item()))
    return default if item is None else item


@own_op(
    "ListAddAt",
    "list: L, index: I, item: T -> result",
    lambda n: [ListType(_element_or(n, n.input(2).type))],
    I=INDEXES,
)
def add_at(items: TensorList, index: Array, item: Array) -> TensorList:
    """The list with `item` added to one element. It grows to hold it."""
    at = int(index.item())
    if at < 0:
        raise IndexError(f"index {at} is negative")
    return _plus(items, at, item)


@own_op("ListSum", "a: L, b: L -> result", lambda node: [join(node.input(0).type, node.input(1).type) or UNKNOWN])
def list_sum(a: TensorList, b: TensorList) -> TensorList:
    """The elementwise sum of two lists, as long as the longer."""
    fewer, total = sorted((a, b), key=lambda items: len(items.written()))
    for at, item in list(fewer.written().items()):
        total = _plus(total, at, item)
    return total.resized(max(a.length, b.length))


@own_op("ListAddTo", "tensor: T, list: L -> result: T", like_first_input)
def add_to(tensor: Array, items: TensorList) -> Array:
    """A tensor with the elements of a list added to its slices. Elements past its end are left out."""
    result = tensor.copy()
    for at, item in items.written().items():
        if at < len(result):
            result[at] += item
    return result


def _plus(items: TensorList, at: int, item: Array) -> TensorList:
    held = items.item(at)
    return items.with_item(at, item if held is None else held + item)


@own_op("Box", "value? -> box", lambda node: [TensorType(STRING, ())])
def box(value: Any = None) -> Array:
    """A list or a sequence, wrapped as a tensor so that a tape can hold it. An empty box is a gradient of zero."""
    return np.array(_Boxed(value), STRING)


@own_op("Unbox", "box: B -> value", lambda node: [node.attributes["type"]])
def unbox(wrapper: Array, *, type: Type) -> Any:
    """What `Box` wrapped."""
    value = wrapper.item().value
    if value is None and isinstance(type, ListType) and isinstance(type.element, TensorType):
        return TensorList(type.element.dtype, None)
    return value


@frozen
class _Boxed:
    value: Any

    def __add__(self, other: _Boxed) -> Array:
        if self.value is None or other.value is None:
            return box(other.value if self.value is None else self.value)
        return box(list_sum(self.value, other.value))
