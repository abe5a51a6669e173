"""Conversions between element types. To other code, a dtype that numpy lacks is only so many bits."""

from __future__ import annotations

import numpy as np

from flowgraph.compiler.declining import Declined
from flowgraph.compiler.expr import Expr, Tensor, equal, node, where
from flowgraph.compiler.lowering.shapes import elementwise
from flowgraph.compiler.rules.table import rule
from flowgraph.compiler.sites import is_native
from flowgraph.ir.dtypes import DType, from_code, name_of
from flowgraph.ops.common import is_narrow

FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("float16", "float32", "float64"))


def _is_plain(dtype: DType) -> bool:
    return dtype.kind in "biu" or dtype in (FLOAT32, FLOAT64)


def _decoded(x: Expr) -> Expr:
    """As a plain dtype that holds its every value."""
    if _is_plain(x.dtype):
        return x
    if x.dtype == FLOAT16:
        return node("cast", FLOAT32, (x,))
    if name_of(x.dtype) == "bfloat16":
        return (x.view(np.uint16).astype(np.uint32) << 16).view(FLOAT32)
    raise Declined(f"there is no native conversion from {name_of(x.dtype)}")


def _rounded_to_odd(x: Expr) -> Expr:
    """A float64 as a float32 that rounds on to fewer bits as the float64 itself would."""
    near = x.astype(FLOAT32)
    back = near.astype(FLOAT64)
    towards_zero = near.view(np.uint32) - (abs(back) > abs(x)).astype(np.uint32)
    return (towards_zero | ((back < x) | (back > x)).astype(np.uint32)).view(FLOAT32)


def convert(x: Expr, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Expr:
    if x.dtype == dtype:
        return x
    x = _decoded(x)
    if _is_plain(dtype):
        return x.astype(dtype)
    if dtype == FLOAT16:
        return node("cast", FLOAT16, (_rounded_to_odd(x) if x.dtype == FLOAT64 else x.astype(FLOAT32),))
    if name_of(dtype) == "bfloat16":
        x = x.astype(FLOAT32)
        bits = x.view(np.uint32)
        rounded = where(equal(x, x), bits + 0x7FFF + ((bits >> 16) & 1), bits | 0x400000)
        return (rounded >> 16).astype(np.uint16).view(dtype)
    raise Declined(f"there is no native conversion to {name_of(dtype)}")


def cast(x: Tensor, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if not is_native(dtype):
        raise Declined(f"it gives {name_of(dtype)}, which machine code does not hold")
    return x if x.dtype == dtype else elementwise(lambda each: convert(each, dtype, saturate, round_mode), x)


def widened(x: Tensor) -> Tensor:
    return cast(x, FLOAT32) if is_narrow(x.dtype) else x


@rule("Cast", keeps_dtypes=True)
def _cast(x: Tensor, *, to: int, saturate: int, round_mode: str) -> Tensor:
    return cast(x, from_code(to), saturate, round_mode)


@rule("CastLike", keeps_dtypes=True)
def _cast_like(x: Tensor, like: Tensor, *, saturate: int, round_mode: str) -> Tensor:
    return cast(x, like.dtype, saturate, round_mode)
