"""The values of a NodeDef's attrs: element types, shapes and tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.messages import DATA_TYPES, REFERENCE
from flowgraph.ir.arrays import Array, bytes_of, sealed, string_of
from flowgraph.ir.dtypes import STRING, DType, as_dtype, name_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.types import Shape

# As much as a GraphDef can hold.
MOST_CONSTANT_BYTES = 2**31
# A file need not spell out a constant whose last value repeats, so a small file could ask for any amount of memory.
MOST_REPEATED_BYTES = 2**28
# Each string is an object, which takes far longer to handle than a number.
_STRING_COST = 256

# The `type_name` of lists and optionals, and that of handles.
VARIANT, RESOURCE = "DT_VARIANT", "DT_RESOURCE"

# Narrower integers are in `int_val`.
_FIELDS = {
    "float32": "float_val", "float64": "double_val", "int64": "int64_val", "bool": "bool_val", "string": "string_val",
    "complex64": "scomplex_val", "complex128": "dcomplex_val", "float16": "half_val", "bfloat16": "half_val",
    "uint32": "uint32_val", "uint64": "uint64_val",
}  # fmt: skip


def type_name(code: int) -> str:
    """Our name for a DataType or, if it is no element type of ours, TensorFlow's, such as `DT_RESOURCE`."""
    index = code - REFERENCE if code > REFERENCE else code
    theirs, ours = DATA_TYPES[index] if 0 <= index < len(DATA_TYPES) else (code, "")
    return ours or f"DT_{theirs}"


def type_code(dtype: DType) -> int:
    names = [ours for _, ours in DATA_TYPES]
    if name_of(dtype) not in names:
        raise BuildError(f"TensorFlow has no type for {name_of(dtype)}")
    return names.index(name_of(dtype))


def dtype_of(name: str) -> DType:
    if name.startswith("DT_"):
        raise BuildError(f"tensors of the type {name} are not supported")
    return as_dtype(name)


def shape_of(proto: Any) -> Shape | None:
    return None if proto.unknown_rank else tuple(None if dim.size < 0 else dim.size for dim in proto.dim)


class AttrDecoder:
    """Turns the attrs of one file into Python values. A type becomes its `type_name`, and a function its name.

    A variant stays a message.
    """

    def __init__(self) -> None:
        self._repeated_bytes = 0

    def decode(self, attr: Any) -> Any:
        kind = attr.WhichOneof("value") or "list"
        if kind == "list":
            return tuple(self._item(field.name, each) for field, items in attr.list.ListFields() for each in items)
        return self._item(kind, getattr(attr, kind))

    def _item(self, kind: str, item: Any) -> Any:
        match kind:
            case "s":
                return string_of(item)
            case "type":
                return type_name(item)
            case "shape":
                return shape_of(item)
            case "tensor":
                return item if type_name(item.dtype) == VARIANT else self.tensor(item)
            case "func":
                return item.name
            case "placeholder":
                raise BuildError("functions with attrs of their own are not supported")
        return item

    def tensor(self, proto: Any) -> Array:
        dtype, shape = dtype_of(type_name(proto.dtype)), [dim.size for dim in proto.tensor_shape.dim]
        if proto.tensor_shape.unknown_rank or len(shape) > 64 or min(shape, default=0) < 0:
            raise BuildError(f"a constant cannot have the shape {shape!s:.200}")
        size, cost = math.prod(shape), _STRING_COST if dtype == STRING else dtype.itemsize
        if size * cost > MOST_CONSTANT_BYTES:
            raise BuildError(f"a constant of the shape {shape} is above the limit of {MOST_CONSTANT_BYTES >> 30} GiB")
        values = stored_values(proto, dtype)
        if len(values) > max(size, 1) or (proto.tensor_content and len(values) < size):
            raise BuildError(f"a constant of the shape {shape} holds {len(values)} values")
        uniform = len(values) == 1 != size
        if len(values) < size and not (uniform and dtype != STRING):
            self._repeated_bytes += (size - len(values)) * cost
            if self._repeated_bytes > MOST_REPEATED_BYTES:
                raise BuildError(f"the file's constants repeat more than the limit of {MOST_REPEATED_BYTES >> 20} MiB")
            values = np.pad(values, (0, size - len(values)), "edge")
        values = sealed(values)
        return np.broadcast_to(values.reshape(()), shape) if len(values) != size else values.reshape(shape)


def stored_values(proto: Any, dtype: DType) -> Array:
    """What the file spells out, or one zero."""
    if proto.tensor_content:
        return np.frombuffer(proto.tensor_content, dtype)
    field = _FIELDS.get(name_of(dtype), "int_val")
    listed = list(getattr(proto, field))
    if dtype == STRING:
        return np.array(list(map(string_of, listed)) or [""], STRING)
    if not listed:
        return np.zeros(1, dtype)
    if field == "half_val":
        return np.array(listed).astype(np.uint16).view(dtype)
    return np.array(listed).view(np.complex128).astype(dtype) if dtype.kind == "c" else np.array(listed, dtype)


def spelled_out(array: Array) -> dict[str, list[Any]]:
    """The field of a TensorProto that lists these values."""
    field, flat = _FIELDS.get(name_of(array.dtype), "int_val"), np.ravel(array)
    if field == "half_val" or flat.dtype.kind == "c":
        flat = flat.view(np.uint16 if field == "half_val" else flat.real.dtype)
    return {field: list(map(bytes_of, flat)) if flat.dtype == STRING else flat.tolist()}
