"""Fourier transforms, window functions and mel filter banks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, apply, equal, maximum, where
from flowgraph.compiler.lowering.loops import Assignment, nest
from flowgraph.compiler.lowering.shapes import reshaped
from flowgraph.compiler.lowering.writing import (
    check,
    check_shape,
    checked_shape,
    compute,
    fixed,
    integer,
    known,
    single,
    size,
)
from flowgraph.compiler.rules.casts import FLOAT64, convert
from flowgraph.compiler.rules.elementwise import expm1, floor_divide, log1p
from flowgraph.compiler.rules.fourier import Complex, Signal, real_spectrum, spectrum
from flowgraph.compiler.rules.movement import replaced
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.dtypes import DType, from_code
from flowgraph.ops import common
from flowgraph.ops.common import axis_of


def _positive(value: Size) -> Size:
    check(expr.wrap(value) >= 1)
    return checked_shape([value])[0]


def _is_real(x: Tensor) -> bool:
    check(x.ndim >= 2 and fixed(x.shape[-1]) in (1, 2))
    return x.shape[-1] == 1


def _number(x: Tensor, *at: Size, where: Expr | bool = True) -> Complex:
    real = x.at([*at, 0], where)
    return Complex(real, expr.zero(x.dtype) if x.shape[-1] == 1 else x.at([*at, 1], where))


def _real_at_ends(value: Complex, k: Size, length: Size) -> Complex:
    """The first and the middle bin of a real signal have no imaginary part."""
    return Complex(value.real, where(equal(k, 0) | equal(2 * k, length), 0, value.imaginary))


def _bins(rows: Size, length: Size, signal: Signal, is_real: bool, onesided: int) -> tuple[Size, Signal]:
    check(is_real or not onesided)
    kept = size(length // 2 + 1) if onesided else length
    if onesided:
        result = real_spectrum(rows, length, lambda row, at: signal(row, at).real)
    else:
        result = spectrum(rows, length, kept, signal)
    return kept, (lambda row, k: _real_at_ends(result(row, k), k, length)) if is_real else result


def _in_parts(shape: Sequence[Size], dtype: DType, parts: int, element: Callable[..., Complex]) -> Tensor:
    """With a last axis for the real part and, if there are two, the imaginary one."""
    with nest() as n:
        result = n.output(dtype, [*shape, parts])

        def assignments(*at: Expr) -> list[Assignment]:
            value = element(*at).each(lambda part: part.astype(dtype))
            return [(result[[*at, k]], part) for k, part in enumerate([value.real, value.imaginary][:parts])]

        n.fill(shape, assignments)
    return result


@rule("DFT")
def _dft(x: Tensor, length: Tensor | None = None, axis: Tensor | None = None, *, inverse: int, onesided: int) -> Tensor:
    is_real, along = _is_real(x), axis_of(-2 if axis is None else common.single(known(axis), "axis"), x.ndim)
    check(along < x.ndim - 1)
    outer, given, inner = expr.product(x.shape[:along]), x.shape[along], expr.product(x.shape[along + 1 : -1])
    is_mirrored = bool(inverse and onesided)
    count = _positive(integer(length) if length is not None else 2 * given - 2 if is_mirrored else given)
    rows = reshaped(x, [outer, given, inner, x.shape[-1]])

    def signal(row: Size, at: Size) -> Complex:
        is_upper = (expr.wrap(2 * at) > count) & is_mirrored
        source = where(is_upper, count - at, at)
        first, last = expr.position_of(row, [outer, inner])
        value = _number(rows, first, source, last, where=source < given)
        value = _real_at_ends(value, at, count) if is_mirrored else value
        # The inverse is the conjugate of the transform of the conjugate.
        return value.conjugate().unless(is_upper, value) if inverse else value

    kept, bins = _bins(outer * inner, count, signal, is_real and not is_mirrored, onesided and not inverse)

    def element(first: Expr, k: Expr, last: Expr) -> Complex:
        value = bins(first * inner + last, k)
        return value.conjugate().each(lambda part: part / expr.wrap(count).astype(x.dtype)) if inverse else value

    parts = 1 if is_mirrored else 2
    return reshaped(
        _in_parts([outer, kept, inner], x.dtype, parts, element), [*replaced(x.shape[:-1], along, kept), parts]
    )


@rule("STFT")
def _stft(
    x: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None, *, onesided: int
) -> Tensor:
    check(x.ndim in (2, 3))
    batch, time = x.shape[:2]
    samples = reshaped(x, [batch, time, 1]) if x.ndim == 2 else x
    given = integer(length) if length is not None else expr.wrap(time if window is None else window.size)
    check((given <= time) & ((hop := integer(step)) >= 1))
    count, stride = _positive(given), size(expr.minimum(hop, time))
    if window is not None:
        check_shape(window.shape, [count])
    frames = size((time - count) // stride + 1)

    def signal(row: Size, at: Size) -> Complex:
        item, frame = expr.position_of(row, [batch, frames])
        value = _number(samples, item, frame * stride + at).each(lambda part: part.astype(FLOAT64))
        return value if window is None else value.each(lambda part: part * window[at].astype(FLOAT64))

    kept, bins = _bins(batch * frames, count, signal, _is_real(samples), onesided)
    return _in_parts([batch, frames, kept], x.dtype, 2, lambda item, frame, k: bins(item * frames + frame, k))


def _cosine_sum(coefficients: tuple[float, ...], length: Tensor, *, periodic: int, output_datatype: int) -> Tensor:
    [count] = checked_shape([integer(length)])
    spacing = 2 * math.pi / maximum(count - (not periodic), 1).astype(FLOAT64)

    def element(at: Expr) -> Expr:
        terms = (apply("cos", at.astype(FLOAT64) * spacing * k) * each for k, each in enumerate(coefficients[1:], 1))
        return convert(sum(terms, expr.number(coefficients[0], FLOAT64)), from_code(output_datatype))

    return compute([count], element)


rule("HannWindow")(partial(_cosine_sum, (0.5, -0.5)))
rule("BlackmanWindow")(partial(_cosine_sum, (0.42, -0.5, 0.08)))


@rule("HammingWindow")
def _hamming_window(length: Tensor, *, alpha: float, beta: float, **options: int) -> Tensor:
    return _cosine_sum((alpha, -beta), length, **options)


@rule("MelWeightMatrix", keeps_dtypes=True)
def _mel_weight_matrix(
    bands: Tensor, length: Tensor, rate: Tensor, low: Tensor, high: Tensor, *, output_datatype: int
) -> Tensor:
    count, samples, hertz = (_positive(integer(each)) for each in (bands, length, rate))
    first, last = (log1p(convert(single(each), FLOAT64) / 700) for each in (low, high))
    bins = size(samples // 2 + 1)

    def real(value: Size) -> Expr:
        return expr.wrap(value).astype(FLOAT64)

    def corner(at: Expr) -> Expr:
        frequency = 700 * expm1(real(at) * ((last - first) / real(count + 2)) + first)
        return floor_divide(real(samples + 1) * frequency, real(hertz))

    corners = compute([count + 2], corner)
    in_order = (corners[0] >= 0) & (corners[0] <= corners[count + 1]) & (corners[count + 1] <= real(bins))
    check(in_order, "the edges must be in order, from 0 to half the sample rate")

    def element(row: Expr, band: Expr) -> Expr:
        at, left, peak, right = real(row), corners[band], corners[band + 1], corners[band + 2]
        slope = where(at < peak, (at - left) / (peak - left), (right - at) / (right - peak))
        weight = where(equal(at, peak), 1, where((left < at) & (at < right), slope, 0))
        return convert(weight, from_code(output_datatype))

    return compute(checked_shape([bins, count]), element)
