"""Linear quantisation."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, equal, fails, holds, maximum, minimum, number, where
from flowgraph.compiler.lowering.shapes import compute_as, elementwise
from flowgraph.compiler.lowering.writing import check, check_shape, reduce, scalar, single
from flowgraph.compiler.rules.casts import FLOAT32, convert, decoded
from flowgraph.compiler.rules.movement import replaced
from flowgraph.compiler.rules.table import rule
from flowgraph.compiler.rules.windows import order_of
from flowgraph.ir.dtypes import DType, from_code, kind_of
from flowgraph.ops.common import axis_of, limits
from flowgraph.ops.families.quantization import quantized_dtype, quotient_dtype


def _spread(parameter: Tensor, shape: Sequence[Size], axis: int, block_size: int) -> Callable[..., Expr]:
    """The scale or zero point at each position, from one for the whole tensor, each slice or each block."""
    is_single = equal(parameter.size, 1) & (parameter.ndim <= 1 or not block_size)
    is_misfit = block_size < 0 or not -len(shape) <= axis < len(shape)
    if holds(is_single) or is_misfit or parameter.ndim != (len(shape) if block_size else 1):
        check(is_single)
        return lambda *at: single(parameter)
    axis, run = axis_of(axis, len(shape)), block_size or 1
    wanted = replaced(shape, axis, (shape[axis] + run - 1) // run) if block_size else [shape[axis]]
    if fails(is_single):
        check_shape(parameter.shape, wanted)
    else:
        check(is_single | equal(parameter.size, wanted[0]))

    def element(*at: Expr) -> Expr:
        along = at[axis] // run * where(is_single, 0, 1)
        return parameter[replaced(at, axis, along) if block_size else along]

    return element


def quantized(steps: Expr, zero: Expr | None, dtype: DType, saturate: int = 1) -> Expr:
    """A multiple of the scale as the nearest value of a quantised type."""
    if kind_of(dtype) != "int":
        return convert(steps if zero is None else steps - (0 - convert(zero, steps.dtype)), dtype, saturate)
    whole = np.dtype(f"i{steps.dtype.itemsize}")
    shift = expr.zero(whole) if zero is None else convert(zero, whole)
    least, most = ((int(bound) - shift).astype(steps.dtype) for bound in (limits(dtype).min, limits(dtype).max))
    steps = where(steps > least, steps, least)
    # The last bits of a sum of this size are the nearest integer.
    rounded = where(steps < most, steps, most) + 1.5 * 2.0 ** np.finfo(steps.dtype).nmant
    return convert(rounded.view(whole) + shift, dtype)


@rule("QuantizeLinear", keeps_dtypes=True)
def _quantize(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int, block_size: int, output_dtype: int,
    precision: int, saturate: int,
) -> Tensor:  # fmt: skip
    dtype, working = quantized_dtype(output_dtype, zero.dtype if zero else None), quotient_dtype(precision, scale.dtype)
    scale_at, zero_at = _spread(scale, x.shape, axis, block_size), zero and _spread(zero, x.shape, axis, block_size)

    def element(*at: Expr) -> Expr:
        quotient = decoded(convert(x[at], working)) / decoded(convert(scale_at(*at), working))
        return quantized(decoded(convert(quotient, working)), zero_at(*at) if zero_at else None, dtype, saturate)

    return compute_as(order_of(x), x.shape, element)


@rule("DequantizeLinear", keeps_dtypes=True)
def _dequantize(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int, block_size: int, output_dtype: int
) -> Tensor:
    check(bool(output_dtype) or scale.dtype.itemsize > 1)
    scale_at, zero_at = _spread(scale, x.shape, axis, block_size), zero and _spread(zero, x.shape, axis, block_size)

    def element(*at: Expr) -> Expr:
        steps = convert(x[at], FLOAT32) - convert(zero_at(*at), FLOAT32) if zero_at else convert(x[at], FLOAT32)
        dtype = from_code(output_dtype) if output_dtype else scale.dtype
        return convert(steps * convert(scale_at(*at), FLOAT32), dtype)

    result = compute_as(order_of(x), x.shape, element)
    result.dequantizes = (x, scale, zero), {"axis": axis, "block_size": block_size}
    return result


@rule("DynamicQuantizeLinear")
def _quantize_dynamically(x: Tensor) -> list[Tensor]:
    stored = x.stored_as[0] if x.stored_as else x

    def farthest(dtype: str) -> Expr:
        """Read as an int32 the highest float is the greatest, and as a uint32 the lowest. NaN beats either."""
        return scalar(maximum(reduce("max", stored.shape, lambda *at: stored[at].view(dtype)), 0))[()].view(FLOAT32)

    low, high, byte = minimum(farthest("uint32"), 0), farthest("int32"), np.dtype(np.uint8)
    scale = scalar(where(equal(low, high), number(1, FLOAT32), (high - low) / 255))
    zero = scalar(quantized(-low / scale[()], None, byte))
    return [elementwise(lambda each: quantized(each / scale[()], zero[()], byte), x), scale, zero]
