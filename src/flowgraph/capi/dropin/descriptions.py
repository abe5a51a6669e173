"""Filling in a NodeDef, and the other values that the drop-in cannot pass through the public API."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from flowgraph.capi import values
from flowgraph.capi.bridge import Refusal
from flowgraph.capi.dropin.graphs import VARIANT, NodeDefs, as_attrs, data_inputs, list_type, parsed_as
from flowgraph.capi.table import Code
from flowgraph.capi.values import Datum
from flowgraph.formats.tensorflow import TABLE, NodeDef
from flowgraph.formats.tensorflow.list_constants import ListConstant
from flowgraph.formats.tensorflow.messages import AttrValue
from flowgraph.ir.arrays import bytes_of, string_of
from flowgraph.ir.errors import suggest

# The C types of AttrValue's numeric fields.
_FORMATS: dict[str, Any] = {"b": "?", "f": "f", "i": "q", "type": "i"}


def tf_describe(op: str, name: str) -> Any:
    return NodeDef(op=op, name=name)


def tf_add_input(node: Any, source: str) -> None:
    node.input.append(source)


def tf_set_device(node: Any, device: str) -> None:
    node.device = device


def tf_set_attr(node: Any, name: str, field: str, in_list: int, data: memoryview) -> None:
    if field == "message":
        value = parsed_as(AttrValue, data)
        node.attr[name].CopyFrom(value)
    else:
        _set(node.attr[name], in_list, *_decoded(field, data))


def _set(attr: Any, in_list: int, field: str, items: list[Any]) -> None:
    if not in_list:
        attr.Clear()
    attr.MergeFrom(AttrValue(**{"list": {field: items}} if in_list else {field: items[0]}))


def _decoded(field: str, data: memoryview) -> tuple[str, list[Any]]:
    """The field of AttrValue that takes the data, and the items that it makes."""
    match field:
        case "list":
            return field, [{}]
        case "s":
            return field, [bytes(data)]
        case "func":
            return field, [{"name": _text(data)}]
        case "shape":
            return field, [_shape(data.cast("q"))]
        case "placeholder":
            return field, [_text(data)]
        case "shape_message":
            return "shape", [parsed_as(type(AttrValue().shape), data)]
        case "unknown_rank":
            return "shape", [{field: True}]
    return field, data.cast(_FORMATS[field]).tolist()


def _shape(sizes: Sequence[int]) -> dict[str, Any]:
    return {"dim": [{"size": size} for size in sizes]}


def _text(data: memoryview) -> str:
    try:
        return str(data, "utf-8")
    except UnicodeDecodeError:
        raise Refusal(f"The name {bytes(data[:40])!r} is not UTF-8. Convert it first.") from None


def tf_set_tensor(node: Any, name: str, in_list: int, tensor: Datum) -> None:
    _set(node.attr[name], in_list, "tensor", [_tensor_fields(tensor)])


def _tensor_fields(tensor: Datum) -> dict[str, Any]:
    if type(tensor.data) is list:
        dtype, shape = (AttrValue(**each) for each in as_attrs(list_type(tensor).element))
        variant = ListConstant(dtype.type, shape.shape, tensor.data).variant(lambda item: _tensor_fields(Datum(item)))
        return {"dtype": VARIANT, "tensor_shape": {}, "variant_val": [variant]}
    dtype, array = values.tensor_dtype(tensor), tensor.data
    strings = array.dtype.hasobject
    elements = {"string_val": list(map(bytes_of, array.flat))} if strings else {"tensor_content": array.tobytes()}
    return {"dtype": dtype, "tensor_shape": _shape(array.shape), **elements}


def tf_finish(graph: NodeDefs, node: Any) -> int:
    node.input.sort(key=lambda source: source.startswith("^"))
    with graph.lock:
        graph.require_new(node.name)
        for source in node.input:
            graph.require_source(source)
        if (signature := graph.signature(node.op)) is None:
            message = f"Cannot add {node.name!r}: flowgraph does not support TensorFlow's op {node.op!r}."
            raise Refusal(message + suggest(node.op, TABLE), Code.UNIMPLEMENTED)
        signature.infer(node, [graph.dtype(source) for source in data_inputs(node)])
        signature.require_outputs(node)
        graph.append([node])
        return graph.position(node.name)


def tf_strings_new(shape: Sequence[int], joined: memoryview, ends: Sequence[int]) -> Datum:
    return values.strings_new(shape, [string_of(bytes(joined[a:b])) for a, b in pairwise([0, *ends])])


def tf_borrow(dtype: int, shape: Sequence[int], data: memoryview) -> Datum:
    """A tensor that is good for as long as the program's memory is."""
    return Datum(np.ndarray(shape, values.dtype_of(dtype), data))


def tf_share(value: Datum) -> Datum:
    return value


def tf_measure(tensor: Datum) -> tuple[int, int, int, int, tuple[int, ...]]:
    """The dtype, the address and number of the elements, the rank and the shape. A list is one variant."""
    if type(tensor.data) is list:
        return VARIANT, 0, 1, 0, ()
    dtype = values.tensor_dtype(tensor)
    array = tensor.data = np.asarray(tensor.data, order="C")
    return dtype, array.__array_interface__["data"][0], array.size, array.ndim, array.shape


def tf_setting(message: memoryview, field_number: int) -> int:
    """The number in a field of a ConfigProto or a RunOptions, or 0 if it is not given."""
    try:
        fields: Any = UnknownFieldSet(Empty.FromString(bytes(message)))
    except DecodeError:
        raise Refusal("The options are not a serialized protobuf message.") from None
    number = next((each.data for each in fields if (each.field_number, each.wire_type) == (field_number, 0)), 0)
    # A negative number, which reads here as a huge one, sets no limit.
    return number if number < 1 << 63 else 0
