"""Convolutions, as sums of products that `nests/products.py` gives tiles."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, equal, wrap
from flowgraph.compiler.lowering.shapes import compute_as, elementwise, filled, inverse, permuted, reshaped
from flowgraph.compiler.lowering.writing import check, check_shape, checked_shape, compute, integers, known, reduce
from flowgraph.compiler.rules import winograd
from flowgraph.compiler.rules.casts import FLOAT64
from flowgraph.compiler.rules.elementwise import sigmoid
from flowgraph.compiler.rules.movement import concat, part
from flowgraph.compiler.rules.products import Multiply, dot
from flowgraph.compiler.rules.reductions import PRODUCT_BLOCK, in_blocks
from flowgraph.compiler.rules.table import rule
from flowgraph.compiler.rules.windows import (
    Window,
    channels_last,
    fills_vectors,
    has_channels_last,
    overlap_add,
    rearranged,
    slides_onto,
    with_channels_last,
)
from flowgraph.ops import common
from flowgraph.ops.families.sliding import image_sizes


def sum_of_products(extents: Sequence[Size], term: Callable[..., Expr]) -> Expr:
    """If it is long, its outer axes add up in float64."""
    dtype = term(*map(expr.index, extents)).dtype
    if dtype.kind != "f" or wrap(expr.product(extents)).high <= 2 * PRODUCT_BLOCK:
        return reduce("dot", extents, term)
    if len(extents) == 1:
        return in_blocks(extents[0], "dot", term, PRODUCT_BLOCK).astype(dtype)
    return reduce(
        "add", extents[:1], lambda first: sum_of_products(extents[1:], partial(term, first)).astype(FLOAT64)
    ).astype(dtype)


def filters_of_a_group(w: Tensor, channels: Size, group: int) -> Size:
    check(group >= 1 and w.ndim >= 3)
    check(equal(channels, w.shape[1] * group) & equal(w.shape[0] % group, 0))
    return expr.plain(w.shape[0] // group)


def convolve(
    x: Tensor, w: Tensor, attributes: Mapping[str, Any], multiply: Multiply = operator.mul, fill: Expr | None = None
) -> Tensor:
    """Without a bias. The padding of `x` holds `fill`."""
    window, group = Window(x.shape[2:], w.shape[2:], attributes), attributes["group"]
    count, rank = filters_of_a_group(w, x.shape[1], group), len(window.taps)
    shape = checked_shape([x.shape[0], w.shape[0], *window.stops])
    fill = expr.zero(x.dtype) if fill is None else fill
    if group > 1 and count == w.shape[1] == 1:
        return _depthwise(x, w, window, multiply, fill)
    order = channels_last(x.ndim) if fills_vectors(count, shape[-1]) else None
    read = window.padded(x, fill, order)
    # With the channels innermost in both factors, a row of taps is one run.
    filters = with_channels_last(w) if order else w

    def element(image: Expr, team: Expr, member: Expr, *stop: Expr) -> Expr:
        def term(channel: Expr, *tap: Expr) -> Expr:
            pixel = read(image, team * w.shape[1] + channel, stop, tap)
            return multiply(pixel, filters[[team * count + member, channel, *tap]])

        if order is None:
            return sum_of_products(w.shape[1:], term)
        return sum_of_products([*window.taps, w.shape[1]], lambda *at: term(at[-1], *at[:-1]))

    if group == 1:
        return compute_as(order, shape, lambda image, *at: element(image, expr.number(0), *at))
    if order is None:
        return reshaped(compute([shape[0], group, count, *shape[2:]], element), shape)
    teams = compute([shape[0], *shape[2:], group, count], lambda *at: element(at[0], *at[-2:], *at[1 : rank + 1]))
    return permuted(reshaped(teams, [shape[axis] for axis in order]), inverse(order))


def _depthwise(x: Tensor, w: Tensor, window: Window, multiply: Multiply, fill: Expr) -> Tensor:
    """Each channel has one filter of its own."""
    is_last = has_channels_last(x) or not fills_vectors(window.stops[-1], x.shape[1])
    order = channels_last(x.ndim) if is_last else None
    read = window.reader(x, fill, order)
    filters = rearranged(w, [*range(1, w.ndim), 0])

    def element(image: Expr, channel: Expr, *stop: Expr) -> Expr:
        return sum_of_products(
            window.taps, lambda *tap: multiply(read(image, channel, stop, tap), filters[[0, *tap, channel]])
        )

    return compute_as(order, [*x.shape[:2], *window.stops], element)


def per_channel(values: Tensor, rank: int) -> Tensor:
    """A vector shaped to broadcast along axis 1 of a tensor of that rank."""
    return reshaped(values, [values.size, *[1] * (rank - 2)])


def with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    check_shape(bias.shape, y.shape[1:2])
    return compute_as(y.stored_as and y.stored_as[1], y.shape, lambda *at: y[at] + bias[at[1]])


@rule("Conv")
def conv(x: Tensor, w: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    window = Window(x.shape[2:], w.shape[2:], attributes)
    if attributes["group"] == 1 and winograd.pays(x, w, window):
        check(equal(x.shape[1], w.shape[1]))
        return with_bias(winograd.convolve(x, w, window), bias)
    return with_bias(convolve(x, w, attributes), bias)


@rule("ConvTranspose")
def _conv_transpose(x: Tensor, w: Tensor, bias: Tensor | None = None, *, group: int, **window: Any) -> Tensor:
    """One product gives what each pixel adds through each tap, and a second pass sums what overlaps."""
    slides, rank = slides_onto(x.shape[2:], w.shape[2:], window), x.ndim - 2
    check(group >= 1)
    check(equal(x.shape[1], w.shape[0]) & equal(w.shape[0] % group, 0))
    depth, count, taps = expr.plain(w.shape[0] // group), w.shape[1], w.shape[2:]
    filters = reshaped(rearranged(w, channels_last(w.ndim)), [w.shape[0], expr.product(w.shape[1:])])

    def share(image: Expr, *at: Expr) -> Expr:
        first = at[rank] * depth
        return dot(depth, lambda k: x[[image, first + k, *at[:rank]]], lambda k: filters[first + k, at[-1]])

    columns = compute(checked_shape([x.shape[0], *x.shape[2:], group, filters.shape[1]]), share)

    def element(image: Expr, *at: Expr) -> Expr:
        def term(stop: list[Expr], tap: list[Expr], exists: Expr) -> Expr:
            return columns.at([image, *stop, at[rank], expr.offset_of(tap, taps) * count + at[-1]], exists)

        return overlap_add(slides, at[:rank], term)

    shape = checked_shape([x.shape[0], *image_sizes(slides), group, count])
    y = reshaped(compute(shape, element), [*shape[:-2], group * count])
    return with_bias(permuted(y, inverse(channels_last(x.ndim))), bias)


@rule("Col2Im")
def _columns_to_image(x: Tensor, image_shape: Tensor, block_shape: Tensor, **attributes: Any) -> Tensor:
    sizes = checked_shape(integers(image_shape))
    window = Window(sizes, common.integers(known(block_shape)), attributes)
    count = math.prod(window.taps)
    check(x.ndim == 3)
    check(equal(x.shape[1] % count, 0) & equal(x.shape[2], expr.product(window.stops)))

    def element(image: Expr, channel: Expr, *at: Expr) -> Expr:
        def term(stop: list[Expr], tap: list[Expr], exists: Expr) -> Expr:
            row = channel * count + expr.offset_of(tap, window.taps)
            return x.at([image, row, expr.offset_of(stop, window.stops)], exists)

        return overlap_add(window.slides, at, term)

    return compute(checked_shape([x.shape[0], x.shape[1] // count, *sizes]), element)


@rule("CausalConvWithState")
def _causal_conv(
    x: Tensor, w: Tensor, bias: Tensor | None = None, past: Tensor | None = None, *, activation: str, dilation: int
) -> tuple[Tensor, Tensor]:
    is_gated = common.choice("activation", activation, {"none": False, "silu": True, "swish": True})
    batch, channels, length = x.shape
    check(dilation >= 1 and w.ndim == 3)
    check(equal(w.shape[0], channels) & equal(w.shape[1], 1) & (wrap(w.shape[2]) > 0))
    shape = checked_shape([batch, channels, (w.shape[2] - 1) * dilation])
    past = filled(shape, expr.zero(x.dtype)) if past is None else past
    check_shape(past.shape, shape)
    history = concat(past, x, axis=2)
    if length == 0:
        return x, history

    def element(image: Expr, channel: Expr, step: Expr) -> Expr:
        return dot(w.shape[2], lambda k: history[image, channel, step + k * dilation], lambda k: w[channel, 0, k])

    y = with_bias(compute(x.shape, element), bias)
    return elementwise(lambda v: v * sigmoid(v), y) if is_gated else y, part(history, 2, length, shape[2])
