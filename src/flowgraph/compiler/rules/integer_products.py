"""Matrix products and convolutions of quantised numbers, and of floats that have only just been dequantised."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Size, Tensor, constant, equal, minimum, plain, wrap
from flowgraph.compiler.lowering.shapes import check_broadcasts, compute_as, elementwise, filled, reshaped
from flowgraph.compiler.lowering.writing import check, fixed, scalar, single
from flowgraph.compiler.rules.casts import FLOAT32, FLOAT64, cast, widened
from flowgraph.compiler.rules.convolution import convolve, filters_of_a_group, per_channel, with_bias
from flowgraph.compiler.rules.products import matmul, scaled_sum
from flowgraph.compiler.rules.quantization import quantized
from flowgraph.compiler.rules.reductions import sum_of
from flowgraph.compiler.rules.table import rule, shortcut
from flowgraph.compiler.rules.windows import order_of, rearranged
from flowgraph.compiler.rules.words import ByteFactor, corrected, in_words
from flowgraph.ir.dtypes import INT32

# The sum of so many products of differences of bytes fits in an int32.
_MOST_TERMS = (2**31 - 1) // 255**2
_BYTES = np.dtype(np.int8), np.dtype(np.uint8)


def _or_zero(zero: Tensor | None) -> Tensor:
    return zero or constant(np.zeros((), np.uint8))


def _by_row(parameter: Tensor, a: Tensor) -> Tensor:
    """A scale or zero point of a left operand. As a vector, it has an entry for each row."""
    if parameter.ndim == 1 and a.ndim == 1:
        return scalar(single(parameter))
    return reshaped(parameter, [parameter.size, 1]) if parameter.ndim == 1 else parameter


def _factors(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> tuple[ByteFactor, ByteFactor]:
    check(a.ndim > 0 and b.ndim > 0)
    left, right = (
        ByteFactor(a, _by_row(_or_zero(a_zero), a), a.ndim - 1),
        ByteFactor(b, _or_zero(b_zero), max(b.ndim - 2, 0)),
    )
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
        left, right = (elementwise(operator.sub, cast(x.codes, FLOAT64), cast(x.zero, FLOAT64)) for x in pair)
        sums = matmul(left, right)
    factor = elementwise(lambda x, y, z: x * y / z, *map(widened, (_by_row(a_scale, a), b_scale, scale)))
    if factor.ndim > sums.ndim and fixed(factor.size) == 1:
        factor = reshaped(factor, ())
    check_broadcasts(factor.shape, sums.shape)
    shift = single(zero)
    return elementwise(lambda x, y: quantized(x.astype(FLOAT64) * y.astype(FLOAT64), shift, zero.dtype), sums, factor)


@rule("ConvInteger")
def conv_integer(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **attributes: Any
) -> Tensor:
    group, w_zero = attributes["group"], _or_zero(w_zero)
    count = filters_of_a_group(w, x.shape[1], group)
    check(equal(w_zero.size, 1) | equal(w_zero.size, w.shape[0]))
    image, filters = (
        ByteFactor(x, scalar(single(_or_zero(x_zero))), 1),
        ByteFactor(w, per_channel(w_zero, w.ndim + 1), 1),
    )
    # A word must not reach into the next group.
    if group > 1 and plain(w.shape[1] % 4) != 0:
        return convolve(image.centred(), filters.centred(), attributes)
    words = in_words(image, filters)
    padding = None if words.x_zero is None else words.x_zero[()] * 0x01010101
    sums = convolve(words.x, words.w, attributes, words.multiply, padding)

    def of_windows() -> Tensor:
        pixels = sum_of(image.centred(), [1]) if group == 1 else image.centred()
        ones = filled([group, 1 if group == 1 else w.shape[1], *w.shape[2:]], expr.number(1, INT32))
        totals = convolve(pixels, ones, attributes)
        if group == 1:
            return totals
        return compute_as(order_of(sums), sums.shape, lambda n, m, *at: totals[[n, m // count, *at]])

    words = words._replace(w_zero=words.w_zero and per_channel(words.w_zero, x.ndim))
    depth = expr.product(w.shape[1:])
    return corrected(sums, words, depth, of_windows, lambda: per_channel(filters.sums([*range(1, w.ndim)]), x.ndim))


@rule("QLinearConv")
def _qlinear_conv(
    x: Tensor, x_scale: Tensor, x_zero: Tensor, w: Tensor, w_scale: Tensor, w_zero: Tensor, scale: Tensor, zero: Tensor,
    bias: Tensor | None = None, **attributes: Any,
) -> Tensor:  # fmt: skip
    sums, shift = with_bias(conv_integer(x, w, x_zero, w_zero, **attributes), bias), single(zero)
    factor = per_channel(elementwise(lambda a, b, c: a * b / c, x_scale, w_scale, scale), x.ndim)
    check_broadcasts(factor.shape, sums.shape)
    return elementwise(lambda a, b: quantized(a.astype(FLOAT32) * b, shift, zero.dtype), sums, factor)


class _Quantized(NamedTuple):
    """The bytes that some floats were made from."""

    codes: Tensor
    scale: Tensor
    zero: Tensor | None


def _source(x: Tensor, axis: int | None = None) -> _Quantized | None:
    """If it has one scale and zero point in all, or one for each slice along `axis`."""
    if x.dequantizes is None:
        return None
    (codes, scale, zero, *_), attributes = (*x.dequantizes[0], None), x.dequantizes[1]
    if codes.dtype not in _BYTES or scale.dtype != FLOAT32 or attributes["block_size"]:
        return None
    if scale.size == 1 and (zero is None or zero.size == 1):
        return _Quantized(codes, reshaped(scale, ()), zero and reshaped(zero, ()))
    return _Quantized(codes, scale, zero) if axis in (attributes["axis"], attributes["axis"] + x.ndim) else None


def _are_few(*counts: Size) -> bool:
    return min(wrap(each).high for each in counts) <= _MOST_TERMS


def _scaled(sums: Tensor, x_scale: Tensor, w_scale: Tensor) -> Tensor:
    return elementwise(lambda a, b: a.astype(FLOAT32) * b, sums, elementwise(operator.mul, x_scale, w_scale))


def _product_of(x: _Quantized, w: _Quantized) -> Tensor | None:
    if min(x.codes.ndim, w.codes.ndim) < 2 or not _are_few(x.codes.shape[-1], w.codes.shape[-2]):
        return None
    return _scaled(matmul_integer(x.codes, w.codes, x.zero, w.zero), x.scale, w.scale)


@shortcut("MatMul")
def _matmul_of_bytes(a: Tensor, b: Tensor) -> Tensor | None:
    x, w = _source(a), _source(b, b.ndim - 1)
    return _product_of(x, w) if x and w else None


@shortcut("Gemm")
def _gemm_of_bytes(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Tensor | None:
    x, w = _source(a), _source(b, 0 if transB else 1)
    if not (x and w and a.ndim == b.ndim == 2):
        return None
    x, w = (
        each._replace(codes=rearranged(each.codes, [1, 0])) if flag else each
        for each, flag in ((x, transA), (w, transB))
    )
    product = _product_of(x, w)
    return product and scaled_sum(product, c, alpha, beta)


@shortcut("Conv")
def _conv_of_bytes(image: Tensor, filters: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor | None:
    x, w = _source(image), _source(filters, 0)
    if not (x and w and _are_few(expr.product(filters.shape[1:]))):
        return None
    sums = conv_integer(x.codes, w.codes, x.zero, w.zero, **attributes)
    return with_bias(_scaled(sums, x.scale, per_channel(w.scale, image.ndim)), bias)
