"""Attribute values to and from a `.flow` file, exactly.

A value that ONNX's `AttributeProto` can hold unchanged is stored so. Any other, such as a float that needs 64 bits or
what an op of the user's own was given, is JSON in a string attribute whose `doc_string` says so.
"""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array, to_array
from flowgraph.ir.dtypes import STRING, as_dtype, code_of, name_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.types import Type
from flowgraph.ops import protos
from flowgraph.ops.onnx_api import AttributeProto, GraphProto, TensorProto, TypeProto, helper

_JSON = "json"
_MOST_INLINE_BYTES = 256
_ALIGNMENT = 64


class Encoder:
    """Collects the data of all but the smallest tensors in `weights`."""

    def __init__(self) -> None:
        self.weights: list[memoryview] = []
        self._size = 0
        # By where the data lies in memory, so that a tensor shared by many nodes is stored once.
        self._tensors: dict[object, tuple[Array, TensorProto]] = {}

    def attribute(self, name: str, value: Any) -> AttributeProto:
        try:
            if isinstance(value, np.ndarray | Type):
                proto = self._tensor(value) if isinstance(value, np.ndarray) else protos.type_to_proto(value)
                return helper.make_attribute(name, proto)
            if _is_plain(value if type(value) is tuple else (value,)):
                return helper.make_attribute(name, value)
            return helper.make_attribute(name, json.dumps(self._tagged(value)), doc_string=_JSON)
        except (ValueError, BuildError, RecursionError) as error:
            raise ValueError(f"its attribute {name!r} cannot be stored: {error}") from None

    def _tagged(self, value: Any) -> Any:
        match value:
            case np.ndarray():
                return {"tensor": self._tensor(value).SerializeToString().hex()}
            case np.generic():
                return {"scalar": self._tagged(np.asarray(value))}
            case None | int() | float() | str():
                return value
            case tuple():
                return [self._tagged(each) for each in value]
            case list():
                return {"list": self._tagged(tuple(value))}
            case dict():
                return {"dict": self._tagged(tuple(value.items()))}
            case complex():
                return {"complex": [value.real, value.imag]}
            case bytes():
                return {"bytes": value.hex()}
            case np.dtype():
                return {"dtype": name_of(as_dtype(value))}
            case GraphProto():
                return {"graph": value.SerializeToString().hex()}
        if isinstance(value, Type):
            return {"type": protos.type_to_proto(value).SerializeToString().hex()}
        raise ValueError(f"{value!r:.60} is not plain data. Use numbers, strings, arrays, lists and dicts")

    def _tensor(self, given: Array) -> TensorProto:
        array = to_array(given)
        if array.dtype == STRING or array.nbytes <= _MOST_INLINE_BYTES:
            return protos.tensor_to_proto(array)
        key = (array.ctypes.data, array.shape, array.strides, array.dtype)
        if key not in self._tensors:
            proto = TensorProto(dims=array.shape, data_type=code_of(array.dtype), data_location=TensorProto.EXTERNAL)
            proto.external_data.add(key="offset", value=str(self._size))
            data = protos.raw_data(array)
            padding = memoryview(bytes(-len(data) % _ALIGNMENT))
            self.weights += [data, padding]
            self._size += len(data) + len(padding)
            self._tensors[key] = array, proto
        return self._tensors[key][1]


def _is_plain(values: tuple[Any, ...]) -> bool:
    kinds = set(map(type, values))
    if kinds == {int}:
        return bool(min(values) >= -(2**63) and max(values) < 2**63)
    if kinds == {float}:
        with np.errstate(all="ignore"):
            return np.array_equal(np.array(values, np.float32), values, equal_nan=True)
    return kinds == {str} and all(each.isprintable() for each in values)


class Decoder:
    """Its arrays are views of `weights`."""

    def __init__(self, weights: memoryview) -> None:
        self._weights = weights

    def attribute(self, proto: AttributeProto) -> Any:
        if proto.doc_string == _JSON:
            return self._untagged(json.loads(proto.s))
        return protos.attribute_from_proto(proto, self._tensor)

    def _untagged(self, entry: Any) -> Any:
        match entry:
            case {"tensor": data}:
                return self._tensor(TensorProto.FromString(bytes.fromhex(data)))
            case {"scalar": tensor}:
                return self._untagged(tensor)[()]
            case list():
                return tuple(map(self._untagged, entry))
            case {"list": items}:
                return list(self._untagged(items))
            case {"dict": items}:
                return dict(self._untagged(items))
            case {"complex": parts}:
                return complex(*parts)
            case {"bytes": data}:
                return bytes.fromhex(data)
            case {"dtype": name}:
                return as_dtype(name)
            case {"graph": data}:
                return GraphProto.FromString(bytes.fromhex(data))
            case {"type": data}:
                return protos.type_from_proto(TypeProto.FromString(bytes.fromhex(data)))
            case dict():
                raise ValueError(f"{entry!r:.60} is not an attribute value")
        return entry

    def _tensor(self, proto: TensorProto) -> Array:
        if proto.data_location != TensorProto.EXTERNAL:
            return protos.tensor_from_proto(proto)
        offset = int(proto.external_data[0].value)
        if offset < 0 or offset % _ALIGNMENT:
            raise ValueError(f"a tensor lies at the offset {offset}")
        return protos.tensor_from_proto(proto, self._weights[offset : offset + protos.byte_count(proto)])
