"""Tensor lists and optionals, the "variants" of TensorFlow 2.

Gradients keep variants in lists. There they are boxed, and their types are lost until an op's attrs tell them again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.attributes import VARIANT, dtype_of
from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.ir.dtypes import INT32, INT64, STRING, DType
from flowgraph.ir.graph import Value
from flowgraph.ir.types import UNKNOWN, ListType, Shape, TensorType, fixed_shape


def sizes_of(t: Site, shape: Shape | None) -> Value | None:
    return None if shape is None else t.b.literal([-1 if size is None else size for size in shape], INT64)


def element_dtype_of(name: str) -> DType:
    return STRING if name == VARIANT else dtype_of(name)


def stored(t: Site, x: Value, type_name: str) -> Any:
    """A value as a container holds it."""
    return t.op("flowgraph.Box", x) if type_name == VARIANT else x


def restored(t: Site, x: Value, type_name: str) -> Any:
    """Undoes `stored`."""
    return t.op("flowgraph.Unbox", x, type=UNKNOWN) if type_name == VARIANT else x


def _typed(t: Site, items: Value) -> Any:
    if items.type != UNKNOWN:
        return items
    type_ = ListType(TensorType(element_dtype_of(t.attr("element_dtype"))))
    return t.op("flowgraph.Unbox", t.op("flowgraph.Box", items), type=type_)


def _hint(t: Site, items: Value, element_shape: Value) -> Value | None:
    """The element shape that a read is given, unless the list knows as much itself."""
    sizes = element_shape.constant
    element = items.type.element if isinstance(items.type, ListType) else UNKNOWN
    useless = fixed_shape(element) is not None or (sizes is not None and (sizes.ndim == 0 or -1 in sizes))
    return None if useless else element_shape


@translates("TensorListReserve")
def _reserve(t: Site, element_shape: Value, length: Value, *, element_dtype: str) -> Any:
    return t.op("flowgraph.ListNew", length, element_shape, dtype=element_dtype_of(element_dtype))


@translates("EmptyTensorList")
def _empty(t: Site, element_shape: Value, most: Value, *, element_dtype: str) -> Any:
    return t.op("flowgraph.ListNew", None, element_shape, dtype=element_dtype_of(element_dtype))


@translates("TensorListGetItem")
def _get(t: Site, items: Value, index: Value, element_shape: Value) -> Any:
    item = t.op("flowgraph.ListGet", _typed(t, items), index, _hint(t, items, element_shape))
    return restored(t, item, t.attr("element_dtype"))


@translates("TensorListSetItem")
def _set(t: Site, items: Value, index: Value, item: Value, *, resize_if_index_out_of_bounds: bool = False) -> Any:
    return t.op(
        "flowgraph.ListSet", items, index, stored(t, item, t.attr("element_dtype")), grow=resize_if_index_out_of_bounds
    )


@translates("TensorListPopBack", outputs="output_handle tensor")
def _pop(t: Site, items: Value, element_shape: Value) -> Any:
    last = t.op("flowgraph.ListLength", items) - 1
    item = _get(t, items, last, element_shape)
    # Reading first leaves the list with one user at a time, so it need not be copied.
    return t.op("flowgraph.ListResize", items, last, control=[item]), item


@translates("TensorListScatter TensorListScatterV2")
def _scatter(t: Site, tensor: Value, indices: Value, element_shape: Value, length: Value | None = None) -> Any:
    empty = t.op("flowgraph.ListNew", None if length is None else np.maximum(length, 0), dtype=t.dtype(tensor))
    return t.op("flowgraph.ListScatter", empty, indices, tensor, grow=1)


@translates("TensorListStack")
def _stack(t: Site, items: Value, element_shape: Value, *, num_elements: int = -1) -> Any:
    stacked = t.op("flowgraph.ListStack", _typed(t, items), element_shape)
    if num_elements == -1:
        return stacked
    length = t.size(stacked, 0)
    return t.provided(stacked, length == num_elements, f"num_elements is {num_elements}, but the length is", length)


@translates("TensorListElementShape")
def _element_shape(t: Site, items: Value, *, shape_type: str) -> Any:
    return t.cast(t.op("flowgraph.ListElementShape", items), shape_type)


@translates("TensorListConcat", outputs="tensor lengths")
def concat(t: Site, items: Value, *, element_shape: Shape | None = None) -> Any:
    return t.op("flowgraph.ListConcat", items, sizes_of(t, element_shape))


@translates("TensorListConcatV2", outputs="tensor lengths")
def _concat_v2(t: Site, items: Value, element_shape: Value, leading_sizes: Value) -> Any:
    if t.known_size(leading_sizes, 0) != 0:
        # They are the lengths of the elements that are unset, as in the gradient of a split.
        zeros = t.full(t.vector(leading_sizes.sum(), element_shape[1:]), 0, dtype_of(t.attr("element_dtype")))
        items = t.op("flowgraph.ListSum", items, t.op("flowgraph.ListSplit", zeros, leading_sizes))
    return t.op("flowgraph.ListConcat", items, element_shape)


_LISTS: dict[str, Callable[..., Any]] = {
    "TensorListFromTensor": lambda t, tensor, shape: t.op("flowgraph.ListFromTensor", tensor),
    "TensorListGather": lambda t, items, indices, shape: t.op("flowgraph.ListGather", _typed(t, items), indices, shape),
    "TensorListLength": lambda t, items: t.cast(t.op("flowgraph.ListLength", items), INT32),
    "TensorListPushBack": lambda t, items, item: t.op(
        "flowgraph.ListAppend", items, stored(t, item, t.attr("element_dtype"))
    ),
    "TensorListResize": lambda t, items, length: t.op("flowgraph.ListResize", items, length),
    "TensorListSplit": lambda t, tensor, shape, lengths: t.op("flowgraph.ListSplit", tensor, lengths),
    "TensorListScatterIntoExistingList": (
        lambda t, items, tensor, indices: t.op("flowgraph.ListScatter", items, indices, tensor, grow=1)
    ),
}
for _name, _function in _LISTS.items():
    translates(_name)(_function)


@translates("OptionalFromValue OptionalNone")
def _optional(t: Site, *components: Value) -> Any:
    """An optional is a list of boxes, which gives an empty one the same type as any other."""
    items = t.op("flowgraph.ListNew", dtype=STRING)
    for each in components:
        items = t.op("flowgraph.ListAppend", items, t.op("flowgraph.Box", each))
    return items


translates("OptionalHasValue")(lambda t, items: t.op("flowgraph.ListLength", items) > 0)


@translates("OptionalGetValue", counted_by="output_types")
def _optional_value(t: Site, items: Value, *, output_types: tuple[str, ...]) -> Any:
    types = [UNKNOWN if name == VARIANT else TensorType(dtype_of(name)) for name in output_types]
    return [t.op("flowgraph.Unbox", t.op("flowgraph.ListGet", items, i), type=each) for i, each in enumerate(types)]
