"""Linear quantisation, and matrix products of quantised numbers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, equal, fails, holds, maximum, minimum, number, where
from flowgraph.compiler.lowering.shapes import check_broadcasts, elementwise, reshaped
from flowgraph.compiler.lowering.writing import check, check_shape, compute, fixed, reduce, scalar, single
from flowgraph.compiler.rules.casts import FLOAT32, FLOAT64, cast, convert, decoded, widened
from flowgraph.compiler.rules.movement import replaced
from flowgraph.compiler.rules.products import matmul
from flowgraph.compiler.rules.table import rule
from flowgraph.compiler.rules.words import Factor, corrected, in_words
from flowgraph.ir.dtypes import DType, from_code, kind_of
from flowgraph.ops.common import axis_of, limits
from flowgraph.ops.families.quantization import quantized_dtype, quotient_dtype

# The sum of so many products of differences of bytes fits in an int32.
_MOST_TERMS = (2**31 - 1) // 255**2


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
    dtype, working = quantized_dtype(output_dtype, zero and zero.dtype), quotient_dtype(precision, scale.dtype)
    scale_at, zero_at = (each and _spread(each, x.shape, axis, block_size) for each in (scale, zero))

    def element(*at: Expr) -> Expr:
        assert scale_at is not None
        quotient = decoded(convert(x[at], working)) / decoded(convert(scale_at(*at), working))
        return quantized(decoded(convert(quotient, working)), zero_at(*at) if zero_at else None, dtype, saturate)

    return compute(x.shape, element)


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

    return compute(x.shape, element)


@rule("DynamicQuantizeLinear")
def _quantize_dynamically(x: Tensor) -> list[Tensor]:
    def farthest(dtype: str) -> Expr:
        """Read as an int32 the highest float is the greatest, and as a uint32 the lowest. NaN beats either."""
        return scalar(maximum(reduce("max", x.shape, lambda *at: x[at].view(dtype)), 0))[()].view(FLOAT32)

    low, high, byte = minimum(farthest("uint32"), 0), farthest("int32"), np.dtype(np.uint8)
    scale = scalar(where(equal(low, high), number(1, FLOAT32), (high - low) / 255))
    zero = scalar(quantized(-low / scale[()], None, byte))
    return [elementwise(lambda each: quantized(each / scale[()], zero[()], byte), x), scale, zero]


def _by_row(parameter: Tensor, a: Tensor) -> Tensor:
    """A scale or zero point of a left operand. As a vector, it has an entry for each row."""
    if parameter.ndim == 1 and a.ndim == 1:
        return scalar(single(parameter))
    return reshaped(parameter, [parameter.size, 1]) if parameter.ndim == 1 else parameter


def _factors(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> tuple[Factor, Factor]:
    check(a.ndim > 0 and b.ndim > 0)
    none = expr.constant(np.zeros((), np.uint8))
    left, right = Factor(a, _by_row(a_zero or none, a), a.ndim - 1), Factor(b, b_zero or none, max(b.ndim - 2, 0))
    for each in (left, right):
        check_broadcasts(each.zero.shape, each.codes.shape)
    check(equal(a.shape[-1], b.shape[right.axis]))
    return left, right


@rule("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    left, right = _factors(a, b, a_zero, b_zero)
    if min(a.ndim, b.ndim) == 1 or {*left.zero.shape[-1:], *right.zero.shape[-2:-1]} - {1}:
        return matmul(left.centred(), right.centred())
    words = in_words(left, right)
    sums = matmul(words.x, words.w, words.multiply)
    return corrected(sums, words, a.shape[-1], lambda: left.sums([left.axis]), lambda: right.sums([right.axis]))


@rule("QLinearMatMul", keeps_dtypes=True)
def _qlinear_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    pair = _factors(a, b, a_zero, b_zero)
    depth = minimum(a.shape[-1], b.shape[pair[1].axis])
    if a.dtype.kind in "iu" and b.dtype.kind in "iu" and depth.high <= _MOST_TERMS:
        sums = matmul_integer(a, b, a_zero, b_zero)
    else:
        sums = matmul(*(elementwise(operator.sub, cast(x.codes, FLOAT64), cast(x.zero, FLOAT64)) for x in pair))
    factor = elementwise(lambda x, y, z: x * y / z, *map(widened, (_by_row(a_scale, a), b_scale, scale)))
    if factor.ndim > sums.ndim and fixed(factor.size) == 1:
        factor = reshaped(factor, ())
    check_broadcasts(factor.shape, sums.shape)
    shift = single(zero)
    return elementwise(lambda x, y: quantized(x.astype(FLOAT64) * y.astype(FLOAT64), shift, zero.dtype), sums, factor)
