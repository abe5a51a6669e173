"""Types, tensors and attributes to and from their ONNX messages."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array, bytes_of, sealed, string_of
from flowgraph.ir.dtypes import BOOL, STRING, code_of, from_code
from flowgraph.ir.errors import FileError
from flowgraph.ir.types import (
    UNKNOWN,
    Dimension,
    ListType,
    MapType,
    OpaqueType,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
)
from flowgraph.ops.onnx_api import (
    AttributeProto,
    SparseTensorProto,
    TensorProto,
    TensorShapeProto,
    TypeProto,
    helper,
    numpy_helper,
)

# ONNX has no tensor lists, so they are sequences with this denotation.
_LIST = "flowgraph.list"
_PACKED_BITS: dict[int, int] = {
    TensorProto.UINT2: 2, TensorProto.INT2: 2, TensorProto.UINT4: 4, TensorProto.INT4: 4, TensorProto.FLOAT4E2M1: 4,
    TensorProto.FLOAT6E2M3: 6, TensorProto.FLOAT6E3M2: 6,
}  # fmt: skip
# The fields that list the common types' numbers as they are. onnx's own reader would import ml_dtypes.
_PLAIN_FIELDS: dict[int, str] = {
    TensorProto.FLOAT: "float_data", TensorProto.DOUBLE: "double_data", TensorProto.INT64: "int64_data",
    **dict.fromkeys((TensorProto.INT32, TensorProto.INT8, TensorProto.UINT8, TensorProto.BOOL), "int32_data"),
}  # fmt: skip
# As many as numpy allows.
_MOST_DIMENSIONS = 64


def text(field: str | bytes) -> str:
    """A string field of a message. If it is not UTF-8, protobuf gives bytes."""
    if isinstance(field, bytes):
        raise FileError(f"the name {field!r:.60} is not UTF-8, so the file is corrupted. Download or export it again.")
    return field


def type_to_proto(type_: Type) -> TypeProto:
    match type_:
        case TensorType(dtype, shape):
            return helper.make_tensor_type_proto(code_of(dtype), shape)
        case SequenceType(element):
            return helper.make_sequence_type_proto(type_to_proto(element))
        case ListType(element):
            return TypeProto(denotation=_LIST, sequence_type=TypeProto.Sequence(elem_type=type_to_proto(element)))
        case OptionalType(element):
            return helper.make_optional_type_proto(type_to_proto(element))
        case MapType(key, element):
            return helper.make_map_type_proto(code_of(key), type_to_proto(element))
        case OpaqueType(name):
            return TypeProto(denotation=name)
    return TypeProto()


def type_from_proto(proto: TypeProto) -> Type:
    match proto.WhichOneof("value"):
        case "tensor_type" if proto.tensor_type.elem_type:
            tensor = proto.tensor_type
            shape = tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
            return TensorType(from_code(tensor.elem_type), shape)
        case "sequence_type":
            element = type_from_proto(proto.sequence_type.elem_type)
            return ListType(element) if proto.denotation == _LIST else SequenceType(element)
        case "optional_type":
            return OptionalType(type_from_proto(proto.optional_type.elem_type))
        case "map_type":
            return MapType(from_code(proto.map_type.key_type), type_from_proto(proto.map_type.value_type))
        case None if proto.denotation:
            return OpaqueType(text(proto.denotation))
    return UNKNOWN


def _dimension(proto: TensorShapeProto.Dimension) -> Dimension:
    if proto.HasField("dim_value"):
        return proto.dim_value if proto.dim_value >= 0 else None
    return text(proto.dim_param) or None


def tensor_to_proto(array: Array, name: str = "") -> TensorProto:
    array = np.asarray(array)
    if array.dtype == STRING:
        elements = map(bytes_of, array.flat)
        return TensorProto(name=name or None, data_type=TensorProto.STRING, dims=array.shape, string_data=elements)
    if code_of(array.dtype) in _PACKED_BITS:
        return numpy_helper.from_array(array, name)
    return TensorProto(name=name or None, data_type=code_of(array.dtype), dims=array.shape, raw_data=array.tobytes())


def raw_data(array: Array) -> memoryview:
    """The bytes of a numeric tensor as ONNX lays them out, without a copy if numpy's layout is the same."""
    if code_of(array.dtype) in _PACKED_BITS:
        return memoryview(tensor_to_proto(array).raw_data)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def byte_count(proto: TensorProto) -> int:
    """The length of a tensor's raw data, in which elements narrower than a byte are packed."""
    bits = _PACKED_BITS.get(proto.data_type) or 8 * from_code(proto.data_type).itemsize
    return -(-math.prod(proto.dims) * bits // 8)


def tensor_from_proto(proto: TensorProto, external: bytes | memoryview | None = None) -> Array:
    """A read-only array, which shares the bytes of its `external` data. Raises ValueError if shape and data differ."""
    dtype, shape = from_code(proto.data_type), tuple(proto.dims)
    if external is None and proto.data_location == TensorProto.EXTERNAL:
        raise ValueError("its data is in another file")
    if len(shape) > _MOST_DIMENSIONS or any(size < 0 for size in shape):
        raise ValueError(f"no tensor has the shape {shape!s:.200}")
    raw = proto.raw_data if external is None else external
    if dtype == STRING:
        array = np.array(list(map(string_of, proto.string_data)), STRING)
    elif not raw and external is None:
        array = _from_typed_field(proto)
    elif len(raw) != byte_count(proto):
        raise ValueError(f"its shape {shape} needs {byte_count(proto)} bytes, but it has {len(raw)}")
    elif proto.data_type in _PACKED_BITS:
        array = numpy_helper.to_array(TensorProto(dims=shape, data_type=proto.data_type, raw_data=bytes(raw)))
    else:
        # Compiled code takes a bool to be 0 or 1.
        array = np.frombuffer(raw, np.uint8) != 0 if dtype == BOOL else np.frombuffer(raw, dtype)
    if array.size != math.prod(shape):
        raise ValueError(f"its shape {shape} needs {math.prod(shape)} elements, but it has {array.size}")
    return sealed(array).reshape(shape)


def _from_typed_field(proto: TensorProto) -> Array:
    dtype, size = from_code(proto.data_type), math.prod(proto.dims)
    if proto.data_type in _PLAIN_FIELDS:
        return np.array(getattr(proto, _PLAIN_FIELDS[proto.data_type])).astype(dtype, copy=False)
    entries = len(getattr(proto, helper.tensor_dtype_to_field(proto.data_type)))
    if size > entries * (8 // _PACKED_BITS.get(proto.data_type, 8)):
        raise ValueError(f"its shape {tuple(proto.dims)} needs {size} elements, but it has {entries}")
    return numpy_helper.to_array(proto) if size else np.empty(0, dtype)


def attribute_to_proto(name: str, value: Any, kind: str) -> AttributeProto:
    if isinstance(value, np.ndarray):
        value = tensor_to_proto(value)
    elif isinstance(value, Type):
        value = type_to_proto(value)
    elif isinstance(value, str):
        value = bytes_of(value)
    # An empty tuple does not show its kind.
    empty = isinstance(value, tuple) and not value
    hint = getattr(AttributeProto, kind.upper(), AttributeProto.INTS) if empty else None
    return helper.make_attribute(name, value, attr_type=hint)


def attribute_from_proto(proto: AttributeProto, read_tensor: Callable[[Any], Array] = tensor_from_proto) -> Any:
    """The Python value of an attribute. Graphs stay messages."""

    def plain(value: Any) -> Any:
        if isinstance(value, bytes):
            # An op of the user's own may keep anything in a string.
            return string_of(value)
        if isinstance(value, TensorProto | SparseTensorProto):
            return read_tensor(value)
        return type_from_proto(value) if isinstance(value, TypeProto) else value

    # A forest lists millions of numbers and words, so no Python code may run for each.
    if proto.type in (AttributeProto.INTS, AttributeProto.FLOATS):
        return tuple((proto.ints if proto.type == AttributeProto.INTS else proto.floats)[:])
    value = helper.get_attribute_value(proto)
    if proto.type == AttributeProto.STRINGS:
        return tuple(map({each: plain(each) for each in set(value)}.get, value))
    return tuple(map(plain, value)) if isinstance(value, list) else plain(value)
