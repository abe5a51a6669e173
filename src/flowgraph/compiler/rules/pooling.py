"""Pools over sliding windows and over whole images. Each keeps the layout of its input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, equal, maximum, where, wrap
from flowgraph.compiler.lowering.loops import nest
from flowgraph.compiler.lowering.shapes import compute_as, elementwise, filled
from flowgraph.compiler.lowering.writing import check, check_all, check_shape, checked_shape, compute, integers, reduce
from flowgraph.compiler.rules.elementwise import is_nan, power, sqrt
from flowgraph.compiler.rules.reductions import extreme, sum_of, total
from flowgraph.compiler.rules.table import rule
from flowgraph.compiler.rules.windows import Window, order_of, slides_onto
from flowgraph.ir.dtypes import INT64
from flowgraph.ops.families.sliding import averaged_span, image_sizes

# So many terms lose nothing that matters when they add up in their own dtype.
_FEW_TAPS = 64


def _window(x: Tensor, attributes: dict[str, Any]) -> Window:
    return Window(x.shape[2:], attributes["kernel_shape"], attributes)


def _pass(x: Tensor, window: Window, kind: str) -> Tensor:
    read = window.reader(x, expr.neutral(kind, x.dtype), order_of(x))
    combine = total if kind == "add" and math.prod(window.taps) > _FEW_TAPS else partial(reduce, kind)

    def element(image: Expr, channel: Expr, *stop: Expr) -> Expr:
        return combine(window.taps, lambda *tap: read(image, channel, stop, tap)).astype(x.dtype)

    return compute_as(order_of(x), checked_shape([*x.shape[:2], *window.stops]), element)


def _pool(x: Tensor, window: Window, kind: str) -> Tensor:
    """Sums and maxima are separable. Where windows overlap much, one axis after another takes fewer reads."""
    reads = [slide.taps / slide.stride for slide in window.slides]
    is_split = math.prod(reads) >= 2 * sum(reads)
    for part in map(window.along, range(len(reads))) if is_split else [window]:
        x = _pass(x, part, kind)
    return x


@rule("MaxPool")
def _max_pool(x: Tensor, *, storage_order: int, outputs: int, **attributes: Any) -> list[Tensor]:
    window, lowest = _window(x, attributes), expr.neutral("max", x.dtype)
    y = _pool(x, window, "max")
    if outputs == 1:
        return [y]
    read, count = window.masked(x, lowest), math.prod(window.taps)

    def winner(image: Expr, channel: Expr, *stop: Expr) -> Expr:
        def turn(*tap: Expr) -> Expr:
            value = read(image, channel, stop, tap)
            wins = (equal(value, y[[image, channel, *stop]]) | is_nan(value)) & window.holds(window.place(stop, tap))
            return where(wins, expr.offset_of(tap, window.taps), count)

        first = expr.trusted(reduce("min", window.taps, turn))
        place, step = window.place(stop, expr.position_of(first, window.taps)), -1 if storage_order else 1
        offset = where(first < count, expr.offset_of(place[::step], window.sizes[::step]), -1)
        return (image * x.shape[1] + channel) * expr.product(window.sizes) + offset

    return [y, compute_as(order_of(x), y.shape, winner)]


@rule("AveragePool")
def average_pool(x: Tensor, *, count_include_pad: int, **attributes: Any) -> Tensor:
    window = _window(x, attributes)
    sums = _pool(x, window, "add")

    def counted(axis: int, stop: Expr) -> Size:
        slide = window.slides[axis]
        if axis not in window.padded_axes:
            return slide.taps
        bounds = averaged_span(window.slides, axis, window.sizes[axis], counts_padding=count_include_pad)
        start = stop * slide.stride - slide.before
        first, end = (expr.clamp((at - start + slide.dilation - 1) // slide.dilation, 0, slide.taps) for at in bounds)
        return end - first

    counts = compute(
        window.stops, lambda *stop: maximum(expr.product(map(counted, range(x.ndim), stop)), 1).astype(x.dtype)
    )
    return elementwise(lambda whole, count: whole / count, sums, counts)


def _raised(x: Expr, p: float) -> Expr:
    return x if p == 1 else sqrt(x) if p == 0.5 else power(x, expr.number(p, x.dtype))


@rule("LpPool")
def _lp_pool(x: Tensor, *, p: int, **attributes: Any) -> Tensor:
    check(p != 0)
    sums = _pool(elementwise(lambda each: _raised(abs(each), p), x), _window(x, attributes), "add")
    return elementwise(lambda each: _raised(each, 1 / p), sums)


def _spatial_axes(x: Tensor) -> Sequence[int]:
    return range(2, x.ndim)


@rule("GlobalMaxPool")
def _global_max_pool(x: Tensor) -> Tensor:
    check(wrap(expr.product(x.shape[2:])) > 0)
    return extreme("max", x, _spatial_axes(x))


@rule("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return sum_of(x, _spatial_axes(x), then=lambda whole: whole / wrap(expr.product(x.shape[2:])).astype(whole.dtype))


@rule("GlobalLpPool")
def _global_lp_pool(x: Tensor, *, p: int) -> Tensor:
    check(p != 0)
    return sum_of(x, _spatial_axes(x), lambda each: _raised(abs(each), p), lambda whole: _raised(whole, 1 / p))


@rule("MaxUnpool", keeps_dtypes=True)
def _max_unpool(x: Tensor, indices: Tensor, output_shape: Tensor | None = None, **attributes: Any) -> Tensor:
    sizes = image_sizes(slides_onto(x.shape[2:], attributes["kernel_shape"], attributes))
    shape = checked_shape([*x.shape[:2], *sizes] if output_shape is None else integers(output_shape))
    check(len(shape) == x.ndim)
    check_shape(indices.shape, x.shape)
    room = expr.product(shape)
    check_all(x.shape, lambda *at: (indices[at].astype(INT64) >= 0) & (indices[at].astype(INT64) < room), whole=True)
    zeros = filled(shape, expr.zero(x.dtype))
    with nest() as n:
        y = n.update(zeros)
        for at in n.positions(x.shape):
            n.set(y.flat(expr.trusted(indices[at])), x[at])
    return y
