"""Conversions between element types."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import STRING, DType, from_code, kind_of, name_of
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Kernel, Trait
from flowgraph.ir.types import UNKNOWN, TensorType, Type
from flowgraph.ops.common import ROUNDS_UP_FROM, choice, limits, truncated, width_of
from flowgraph.ops.registry import kernel, prepared

_NUMPYS_OWN = frozenset(map(np.dtype, "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]))


def convert(x: Array, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Any:
    if x.dtype == dtype:
        return x
    if x.dtype in _NUMPYS_OWN and dtype in _NUMPYS_OWN:
        return _to_integer(x, dtype) if x.dtype.kind == "f" and dtype.kind in "iu" else x.astype(dtype)
    if x.dtype == STRING:
        x = _parsed(x, dtype)
    elif x.dtype not in _NUMPYS_OWN:
        # ml_dtypes does not convert between all of its own types, but these two hold their values exactly.
        x = x.astype(np.int8 if kind_of(x.dtype) == "int" else np.float32)
    if dtype == STRING:
        return np.frompyfunc(_spelled, 1, 1)(x, out=np.empty(x.shape, STRING))
    if name_of(dtype) == "float8_e8m0fnu":
        return _power_of_two(x.astype(np.float64), saturate, round_mode).view(dtype)
    # Integers of less than a byte do not saturate: ONNX's conformance tests want 0 for what is out of their range.
    if x.dtype.kind == "f" and dtype.kind in "iu":
        return _to_integer(x, dtype)
    if saturate and name_of(dtype).startswith("float8"):
        most = float(limits(dtype).max)
        x = np.clip(x.astype(np.float64), -most, most)
    return x.astype(dtype)


def _to_integer(x: Array, dtype: DType) -> Any:
    return truncated(x, dtype, int(limits(dtype).min), int(limits(dtype).max))


def _parsed(texts: Array, dtype: DType) -> Array:
    if kind_of(dtype) != "int":
        return texts.astype(np.float64)
    whole: Array = np.frompyfunc(_whole_number, 1, 1)(texts, out=np.empty(texts.shape, object))
    return whole.astype(np.uint64 if dtype == np.uint64 else np.int64)


def _whole_number(text: str) -> int:
    return int(text) if text.strip().lstrip("+-").isdecimal() else int(float(text))


def _spelled(number: float) -> str:
    """As onnxruntime writes it, since models compare the result with strings that were made there."""
    if isinstance(number, int):
        return str(int(number))
    return f"{number:.8g}".replace("nan", "NaN").replace("inf", "INF")


def _power_of_two(x: Array, saturate: int, round_mode: str) -> Any:
    least, most = 2.0**-127, 2.0**127
    size = np.clip(abs(x), least, most) if saturate else abs(x)
    mantissa, exponent = np.frexp(size)
    codes = exponent + 126 + (mantissa >= choice("round_mode", round_mode, ROUNDS_UP_FROM))
    return np.where((size >= least) & (size <= most), codes, 255).astype(np.uint8)


def _type_by_attribute(node: Node) -> list[Type]:
    return [TensorType(from_code(node.attributes["to"]), node.input(0).static_shape)]


def _type_by_example(node: Node) -> list[Type]:
    dtype = node.input(1).dtype
    return [UNKNOWN if dtype is None else TensorType(dtype, node.input(0).static_shape)]


@prepared("Cast", infer=_type_by_attribute, traits=Trait.INTEGER_DATA | Trait.ELEMENTWISE | Trait.SAFE)
def cast(node: Node) -> Kernel:
    given = node.attributes
    return partial(convert, dtype=from_code(given["to"]), saturate=given["saturate"], round_mode=given["round_mode"])


@kernel("CastLike", infer=_type_by_example, traits=Trait.INTEGER_DATA | Trait.CASTS_LIKE)
def cast_like(x: Array, like: Array, *, saturate: int, round_mode: str) -> Any:
    return convert(x, like.dtype, saturate, round_mode)


@kernel("BitCast", infer=_type_by_attribute)
def bit_cast(x: Array, *, to: int) -> Array:
    dtype = from_code(to)
    if dtype == STRING or width_of(dtype) != width_of(x.dtype):
        raise ValueError(f"{name_of(x.dtype)} and {name_of(dtype)} do not have the same number of bits")
    if kind_of(dtype) == "bool":
        return x.view(np.uint8).astype(dtype)  # A bool whose byte is above 1 would upset the ops that read it.
    return x.view(dtype)
