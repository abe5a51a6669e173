"""Conversions between element types. To other code, a dtype that numpy lacks is only so many bits."""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from flowgraph.compiler import target
from flowgraph.compiler.declining import Declined
from flowgraph.compiler.expr import Expr, Tensor, clamp, equal, maximum, node, number, where
from flowgraph.compiler.lowering.shapes import elementwise
from flowgraph.compiler.lowering.writing import check
from flowgraph.compiler.rules.table import rule
from flowgraph.compiler.sites import is_native
from flowgraph.ir.dtypes import BOOL, DType, from_code, kind_of, name_of
from flowgraph.ops.common import ROUNDS_UP_FROM, choice, is_narrow, limits, width_of

FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("float16", "float32", "float64"))
_POWERS_OF_TWO = "float8_e8m0fnu"
# Of a float32.
_MANTISSA_BITS, _BIAS = 23, 127


class _SmallFloat(NamedTuple):
    """A float of a sign, an exponent and a mantissa. The pairs are the codes of the positive and the negative value."""

    mantissa_bits: int
    bias: int
    sign: int
    largest: int
    nan: list[int]
    overflow: list[int]
    has_infinity: bool
    # If not, that code is its NaN.
    has_negative_zero: bool


@cache
def _format(dtype: DType) -> _SmallFloat:
    info = limits(dtype)
    with np.errstate(all="ignore"):
        probes = np.array([info.max, -0.0, np.nan, -np.nan, np.inf, -np.inf], FLOAT32).astype(dtype)
    largest, zero, *codes = probes.view(f"u{dtype.itemsize}").tolist()
    sign, has_infinity = 1 << info.bits - 1, math.isinf(probes[-1])
    return _SmallFloat(info.nmant, 1 - info.minexp, sign, largest, codes[:2], codes[2:], has_infinity, zero == sign)


def _is_plain(dtype: DType) -> bool:
    return dtype.kind in "biu" or dtype in (FLOAT32, FLOAT64)


def _is_built_in(dtype: DType) -> bool:
    """Whether it is float16 and the CPU converts that. For another CPU, LLVM would call a library."""
    return dtype == FLOAT16 and any(map(target.current().has, ("f16c", "neon")))


def decoded(x: Expr) -> Expr:
    """As a plain dtype that holds its every value."""
    if _is_plain(x.dtype):
        return x
    if _is_built_in(x.dtype):
        return node("cast", FLOAT32, (x,))
    if kind_of(x.dtype) == "int":
        spare = 8 - width_of(x.dtype)
        return x.view(np.int8 if limits(x.dtype).min else np.uint8) << spare >> spare
    code = x.view(f"u{x.dtype.itemsize}").astype(np.int32)
    if name_of(x.dtype) == "bfloat16":
        return (code << 16).view(FLOAT32)
    if name_of(x.dtype) == _POWERS_OF_TWO:
        return where(equal(code, 255), math.nan, maximum(code << _MANTISSA_BITS, 1 << _MANTISSA_BITS - 1).view(FLOAT32))
    return _small_float_value(code, _format(x.dtype))


def _small_float_value(code: Expr, form: _SmallFloat) -> Expr:
    size = code & form.sign - 1
    normal = (size << _MANTISSA_BITS - form.mantissa_bits) + (_BIAS - form.bias << _MANTISSA_BITS)
    subnormal = size.astype(FLOAT32) * 2.0 ** (1 - form.bias - form.mantissa_bits)
    value = where(size < 1 << form.mantissa_bits, subnormal, normal.view(FLOAT32))
    value = where(size > form.largest if form.has_negative_zero else equal(code, form.sign), math.nan, value)
    value = where(form.has_infinity & equal(size, form.largest + 1), math.inf, value)
    return where(code >= form.sign, -value, value)


def _without_last_bits(bits: Expr, count: int) -> Expr:
    """Rounded to the nearest, and ties to even."""
    return bits + ((1 << count - 1) - 1) + (bits >> count & 1) >> count


def _small_float_code(x: Expr, form: _SmallFloat) -> Expr:
    size, is_negative = abs(x), x.view(np.int32) < 0
    rebiased = size.view(np.int32) - (_BIAS - form.bias << _MANTISSA_BITS)
    # Its last bit is worth the least subnormal, so adding it does the rounding.
    anchor = number(2.0 ** (1 - form.bias - form.mantissa_bits + _MANTISSA_BITS), FLOAT32)
    subnormal = (size + anchor).view(np.int32) - anchor.view(np.int32)
    normal = _without_last_bits(rebiased, _MANTISSA_BITS - form.mantissa_bits)
    code = where(size < 2.0 ** (1 - form.bias), subnormal, normal)
    signed = where(is_negative & (form.has_negative_zero | (code > 0)), code | form.sign, code)
    nan, overflow = (where(is_negative, number(minus, np.int32), plus) for plus, minus in (form.nan, form.overflow))
    return where(equal(x, x), where(code > form.largest, overflow, signed), nan)


def _power_of_two_code(x: Expr, saturate: int, round_mode: str) -> Expr:
    least, most = 2.0**-_BIAS, 2.0**_BIAS
    size = clamp(abs(x), least, most) if saturate else abs(x)
    # The addition carries into the exponent from the least mantissa that rounds up.
    carry = int((1 - choice("round_mode", round_mode, ROUNDS_UP_FROM)) * 2**53)
    code = (size.view(np.int64) + carry >> 52) - 1023 + _BIAS
    return where((size >= least) & (size <= most), code, 255)


def _small_integer_code(x: Expr, dtype: DType) -> Expr:
    """An integer wraps, and a float that is out of range gives 0."""
    if x.dtype.kind == "f":
        x = where((x > int(limits(dtype).min) - 1) & (x < int(limits(dtype).max) + 1), x, 0).astype(np.int32)
    return x.astype(np.uint8) & (1 << width_of(dtype)) - 1


def _rounded_to_odd(x: Expr) -> Expr:
    """A number as a float32 that rounds on to fewer bits as the number itself would."""
    if x.dtype == FLOAT32 or x.dtype.itemsize < 4:
        return x.astype(FLOAT32)
    if x.dtype.kind != "f" and x.dtype.itemsize == 8:
        # The same again for the 11 bits that a float64 may not hold.
        x = where(abs(x.astype(FLOAT64)) < 2.0**53, x, (x | (x & 2047) + 2047) >> 11 << 11)
    x = x.astype(FLOAT64)
    near = x.astype(FLOAT32)
    back = near.astype(FLOAT64)
    towards_zero = near.view(np.uint32) - (abs(back) > abs(x)).astype(np.uint32)
    return (towards_zero | ((back < x) | (back > x)).astype(np.uint32)).view(FLOAT32)


def _code(x: Expr, dtype: DType, saturate: int, round_mode: str) -> Expr:
    """The bits of a plain number in a dtype that is not plain."""
    if kind_of(dtype) == "int":
        return _small_integer_code(x, dtype)
    if name_of(dtype) == _POWERS_OF_TWO:
        return _power_of_two_code(x.astype(FLOAT64), saturate, round_mode)
    x = _rounded_to_odd(x)
    if name_of(dtype) == "bfloat16":
        return where(equal(x, x), _without_last_bits(x.view(np.uint32), 16), x.view(np.uint32) >> 16 | 0x40)
    if saturate and name_of(dtype).startswith("float8"):
        x = clamp(x, -float(limits(dtype).max), float(limits(dtype).max))
    return _small_float_code(x, _format(dtype))


def convert(x: Expr, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Expr:
    if x.dtype == dtype:
        return x
    x = decoded(x)
    if _is_plain(dtype):
        return x.astype(dtype)
    if _is_built_in(dtype):
        return node("cast", FLOAT16, (_rounded_to_odd(x),))
    return _code(x, dtype, saturate, round_mode).astype(f"u{dtype.itemsize}").view(dtype)


def _require_native(dtype: DType) -> None:
    if not is_native(dtype):
        raise Declined(f"it gives {name_of(dtype)}, which machine code does not hold")


def cast(x: Tensor, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    _require_native(dtype)
    return x if x.dtype == dtype else elementwise(lambda each: convert(each, dtype, saturate, round_mode), x)


def widened(x: Tensor) -> Tensor:
    return cast(x, FLOAT32) if is_narrow(x.dtype) else x


@rule("Cast", keeps_dtypes=True)
def _cast(x: Tensor, *, to: int, saturate: int, round_mode: str) -> Tensor:
    return cast(x, from_code(to), saturate, round_mode)


@rule("CastLike", keeps_dtypes=True)
def _cast_like(x: Tensor, like: Tensor, *, saturate: int, round_mode: str) -> Tensor:
    return cast(x, like.dtype, saturate, round_mode)


@rule("BitCast", keeps_dtypes=True)
def _bit_cast(x: Tensor, *, to: int) -> Tensor:
    _require_native(dtype := from_code(to))
    check(width_of(dtype) == width_of(x.dtype))
    x = cast(x, np.dtype(np.uint8)) if x.dtype == BOOL else x
    return elementwise(lambda each: each.view(np.uint8).astype(BOOL) if dtype == BOOL else each.view(dtype), x)
