"""Making and reading tensors, sequences, maps and optionals. None of them ever changes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
from attrs import define

from flowgraph.capi.bridge import Refusal
from flowgraph.capi.table import DTYPES, Code, Kind
from flowgraph.ir.arrays import Array, bytes_of
from flowgraph.ir.dtypes import BOOL, STRING, DType, as_dtype, kind_of, name_of
from flowgraph.ir.graph import Graph, Value
from flowgraph.ir.types import UNKNOWN, ListType, MapType, OptionalType, SequenceType, TensorType, Type, join

_DTYPE_NAMES = {number: name for name, number in DTYPES.items()}
_KINDS = {np.ndarray: Kind.TENSOR, list: Kind.SEQUENCE, dict: Kind.MAP, type(None): Kind.EMPTY_OPTIONAL}
_KIND_WORDS = {
    Kind.TENSOR: "a tensor", Kind.SEQUENCE: "a sequence", Kind.MAP: "a map", Kind.EMPTY_OPTIONAL: "an empty optional",
}  # fmt: skip


@define(eq=False)
class Datum:
    """What an `fg_value` stands for."""

    data: Any
    # What is known besides the data. A dict does not tell float32 from float64, and an empty list tells nothing.
    declared: Type = UNKNOWN
    # For a result or a part of one, its fetch and its graph.
    name: str | None = None
    graph: Graph | None = None
    is_part: bool = False

    @property
    def type(self) -> Type:
        declared = _present(self.declared)
        match self.data:
            case None:
                return OptionalType(declared)
            case list() if self.data:
                types = (sequence_element(self, index).type for index in range(len(self.data)))
                return SequenceType(reduce(lambda a, b: join(a, b) or UNKNOWN, types))
            case list():
                return SequenceType(_element(declared))
            case dict() if isinstance(declared, MapType):
                return declared
            case dict():
                return MapType(as_dtype(map_keys(self).data.dtype), TensorType(map_values(self).data.dtype, ()))
        return TensorType(self.data.dtype, self.data.shape)

    def part(self, data: Any, declared: Type = UNKNOWN) -> Datum:
        return Datum(data, declared, self.name, self.graph, is_part=True)

    def expect(self, kind: Kind) -> Any:
        if _KINDS.get(type(self.data)) is not kind:
            raise self.mismatch(_KIND_WORDS[kind], kind)
        return self.data

    def mismatch(self, wanted: str, kind: Kind, dtype: DType | None = None) -> Refusal:
        subject = "The value"
        if self.name is not None:
            subject = f"{'This part of the' if self.is_part else 'The'} output {self.name!r}"
        message = f"{subject} is {_KIND_WORDS[value_kind(self)]}, of type {self.type}, not {wanted}."
        others = (
            [each for each in self.graph.outputs if each.name != self.name] if self.graph and not self.is_part else []
        )
        fitting = [f"{each.name!r} ({each.type})" for each in others if _fits(_present(each.type), kind, dtype)]
        return Refusal(f"{message} Outputs that are: {', '.join(fitting[:10])}." if fitting else message)


def results_of(graph: Graph, names: list[str], results: list[Any]) -> list[Datum]:
    # A tensor tells its own type, and looking that up would be much of a small run's time.
    return [
        Datum(result, UNKNOWN if type(result) is np.ndarray else _declared(graph, name), name, graph)
        for name, result in zip(names, results)
    ]


def _declared(graph: Graph, name: str) -> Type:
    return target.type if isinstance(target := graph.target(name), Value) else UNKNOWN


def _fits(type_: Type, kind: Kind, dtype: DType | None) -> bool:
    if isinstance(type_, TensorType):
        return kind is Kind.TENSOR and (dtype is None or type_.dtype == dtype)
    return kind is {SequenceType: Kind.SEQUENCE, ListType: Kind.SEQUENCE, MapType: Kind.MAP}.get(type(type_))


def _present(type_: Type) -> Type:
    return type_.element if isinstance(type_, OptionalType) else type_


def _element(type_: Type) -> Type:
    type_ = _present(type_)
    return type_.element if isinstance(type_, SequenceType | ListType | MapType) else UNKNOWN


@cache
def dtype_of(number: int) -> DType:
    if number not in _DTYPE_NAMES:
        raise Refusal(f"{number} is not an element type. Use one of the constants, such as FG_FLOAT32.")
    return as_dtype(_DTYPE_NAMES[number])


def checked_index(index: int, count: int, what: str) -> int:
    if not 0 <= index < count:
        raise Refusal(f"The index {index} is out of range: there are {count} {what}, from 0.", Code.OUT_OF_RANGE)
    return index


def _element_count(shape: Sequence[int]) -> int:
    if shape and min(shape) < 0:
        raise Refusal(f"The shape {list(shape)} has a negative size.")
    return math.prod(shape)


def _tensor(shape: Sequence[int], dtype: DType, elements: bytes | Array) -> Datum:
    try:
        return Datum(np.ndarray(shape, dtype, elements) if isinstance(elements, bytes) else elements.reshape(shape))
    except ValueError as error:
        raise Refusal(f"A tensor cannot have the shape {list(shape)!s:.200}: {error}.") from None


def tensor_new(number: int, shape: Sequence[int], data: memoryview) -> Datum:
    dtype = dtype_of(number)
    if dtype is STRING:
        raise Refusal("fg_tensor_new makes no strings. Use fg_strings_new.")
    if len(data) != (needed := _element_count(shape) * dtype.itemsize):
        raise Refusal(f"A tensor of type {TensorType(dtype, tuple(shape))} takes {needed} bytes, not {len(data)}.")
    # Pascal's ByteBool is true as 255, and numpy counts on 1.
    return _tensor(shape, dtype, np.frombuffer(data, np.uint8) != 0 if dtype is BOOL else data.tobytes())


def strings_new(shape: Sequence[int], strings: list[str]) -> Datum:
    if len(strings) != (needed := _element_count(shape)):
        raise Refusal(f"A tensor of shape {list(shape)} takes {needed} strings, not {len(strings)}.")
    return _tensor(shape, STRING, np.array(strings, STRING))


def sequence_new(elements: list[Datum]) -> Datum:
    return Datum([each.data for each in elements], SequenceType(elements[0].declared if elements else UNKNOWN))


def map_new(keys: Datum, items: Datum) -> Datum:
    left, right = keys.expect(Kind.TENSOR), items.expect(Kind.TENSOR)
    if left.ndim != 1 or left.shape != right.shape or kind_of(left.dtype) not in ("int", "string"):
        raise Refusal(
            f"The keys are {keys.type} and the values {items.type}. "
            "A map needs two tensors of rank 1 and of one length, and its keys are integers or strings."
        )
    pairs = dict(zip(left.tolist(), right.tolist()))
    if len(pairs) < len(left):
        raise Refusal("A key occurs twice. Give each key of a map once.")
    return Datum(pairs, MapType(left.dtype, TensorType(right.dtype, ())))


def empty_optional_new() -> Datum:
    return Datum(None)


def value_kind(value: Datum) -> Kind:
    if type(value.data) not in _KINDS:
        raise Refusal(f"The output {value.name!r} is a {value.declared}, which C cannot read.", Code.UNIMPLEMENTED)
    return _KINDS[type(value.data)]


def value_type(value: Datum) -> str:
    value_kind(value)
    return str(value.type)


def tensor_dtype(tensor: Datum) -> int:
    return DTYPES[name_of(tensor.expect(Kind.TENSOR).dtype)]


def tensor_shape(tensor: Datum) -> tuple[int, ...]:
    array: Array = tensor.expect(Kind.TENSOR)
    return array.shape


def tensor_rank(tensor: Datum) -> int:
    return len(tensor_shape(tensor))


def tensor_size(tensor: Datum) -> int:
    return math.prod(tensor_shape(tensor))


def tensor_read(tensor: Datum, number: int) -> bytes:
    dtype = dtype_of(number)
    if dtype is STRING:
        raise Refusal("fg_tensor_read reads no strings. Use fg_string_read.")
    return _elements(tensor, dtype).tobytes()


def string_read(tensor: Datum, index: int) -> tuple[bytes, int]:
    strings = _elements(tensor, STRING)
    content = bytes_of(strings.flat[checked_index(index, strings.size, "strings")])
    return content, len(content)


def _elements(tensor: Datum, dtype: DType) -> Array:
    if not isinstance(tensor.data, np.ndarray) or tensor.data.dtype != dtype:
        raise tensor.mismatch(f"a tensor of {name_of(dtype)}", Kind.TENSOR, dtype)
    return tensor.data


def sequence_length(sequence: Datum) -> int:
    return len(sequence.expect(Kind.SEQUENCE))


def sequence_element(sequence: Datum, index: int) -> Datum:
    checked_index(index, sequence_length(sequence), "elements")
    return sequence.part(sequence.data[index], _element(sequence.declared))


def map_keys(pairs: Datum) -> Datum:
    declared = _present(pairs.declared)
    return _column(pairs, list(pairs.expect(Kind.MAP)), declared.key if isinstance(declared, MapType) else None)


def map_values(pairs: Datum) -> Datum:
    element = _element(pairs.declared)
    items = list(pairs.expect(Kind.MAP).values())
    return _column(pairs, items, element.dtype if isinstance(element, TensorType) else None)


def _column(pairs: Datum, items: list[Any], dtype: DType | None) -> Datum:
    column = np.array(items, dtype)
    return pairs.part(column.astype(as_dtype(column.dtype), copy=False))
