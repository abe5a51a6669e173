"""Normalisations of an image's channels. Each keeps the layout of its input."""

from __future__ import annotations

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Tensor, wrap
from flowgraph.compiler.lowering.shapes import compute_as, elementwise, reshaped
from flowgraph.compiler.lowering.writing import check, check_shape, reduce
from flowgraph.compiler.rules.casts import cast
from flowgraph.compiler.rules.elementwise import power, sqrt
from flowgraph.compiler.rules.movement import padded
from flowgraph.compiler.rules.reductions import sum_of
from flowgraph.compiler.rules.table import rule
from flowgraph.compiler.rules.windows import order_of


def _channel_means(x: Tensor) -> Tensor:
    axes = [0, *range(2, x.ndim)]
    count = wrap(expr.product(x.shape[axis] for axis in axes))
    return reshaped(sum_of(x, axes, then=lambda whole: whole / count.astype(whole.dtype)), x.shape[1:2] or [1])


def _factors(scale: Tensor, variance: Tensor, epsilon: float) -> Tensor:
    if scale.constant is not None and variance.constant is not None:
        return expr.constant(scale.constant / np.sqrt(variance.constant + epsilon), scale.name)
    dtype = np.result_type(scale.dtype, variance.dtype)
    return elementwise(lambda a, b: a.astype(dtype) / sqrt(b + epsilon).astype(dtype), scale, variance)


@rule("BatchNormalization")
def _batch_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *,
    epsilon: float, momentum: float, training_mode: int,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """After a convolution, it becomes part of the pass that stores that."""
    check(x.ndim > 0)
    for each in (scale, bias, mean, variance):
        check_shape(each.shape, x.shape[1:2] or [1])

    def running(old: Tensor, new: Tensor) -> Tensor:
        return elementwise(lambda a, b: a * momentum + (b * (1 - momentum)).astype(a.dtype), old, new)

    def of_channel(values: Tensor, at: tuple[Expr, ...]) -> Expr:
        return values[at[1:2] or 0].astype(dtype)

    center, spread, dtype = mean, variance, np.result_type(*(each.dtype for each in (x, scale, mean)))
    if training_mode:
        center = _channel_means(x)
        deviations = compute_as(order_of(x), x.shape, lambda *at: x[at] - center[at[1:2] or 0])
        spread = _channel_means(elementwise(lambda each: each * each, deviations))
        mean, variance = running(mean, center), running(variance, spread)
    factors = _factors(scale, spread, epsilon)

    def element(*at: Expr) -> Expr:
        return (x[at].astype(dtype) - of_channel(center, at)) * of_channel(factors, at) + of_channel(bias, at)

    return cast(compute_as(order_of(x), x.shape, element), x.dtype), mean, variance


@rule("LRN")
def _local_response_normalization(x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    check(size >= 1 and x.ndim >= 2)
    before, after = (min(each, wrap(x.shape[1]).high) for each in ((size - 1) // 2, size // 2))
    margins = [(before, after) if axis == 1 else (0, 0) for axis in range(x.ndim)]
    squares = padded(elementwise(lambda each: each * each, x), margins, "constant", expr.zero(x.dtype))

    def element(image: Expr, channel: Expr, *at: Expr) -> Expr:
        base = reduce("add", [before + 1 + after], lambda k: squares[[image, channel + k, *at]]) * (alpha / size) + bias
        # The usual exponent is two square roots, where `pow` would go element by element.
        divisor = sqrt(base) * sqrt(sqrt(base)) if beta == 0.75 else power(base, expr.number(beta, x.dtype))
        return x[[image, channel, *at]] / divisor

    return compute_as(order_of(x), x.shape, element)
