"""The normalizations that take their statistics from the tensor itself."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection
from typing import Any

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Tensor, equal, where
from flowgraph.compiler.lowering.shapes import check_broadcasts, elementwise, reshaped
from flowgraph.compiler.lowering.writing import check, check_shape, compute, size
from flowgraph.compiler.rules.casts import FLOAT64, cast
from flowgraph.compiler.rules.elementwise import sqrt
from flowgraph.compiler.rules.reductions import over, sum_of, total
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.dtypes import from_code
from flowgraph.ops.common import axes_of, axis_of


def _average(x: Tensor, axes: Collection[int], each: Callable[[Expr], Expr] = lambda x: x) -> Tensor:
    """That of nothing is NaN."""
    count = expr.wrap(expr.product(x.shape[axis] for axis in axes))
    return sum_of(x, axes, each, lambda whole: whole / count.astype(whole.dtype))


def _mean_square(x: Tensor, axes: Collection[int]) -> Tensor:
    return _average(x, axes, lambda each: each * each)


def _to_unit_rms(x: Tensor, axes: Collection[int], epsilon: float) -> tuple[Tensor, Tensor]:
    """The result, and the factor that gave it."""
    inverse = elementwise(lambda square: 1 / sqrt(square + epsilon), _mean_square(x, axes))
    return elementwise(operator.mul, x, inverse), inverse


def _standardized(x: Tensor, axes: Collection[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """At mean 0 and variance 1, with the means and the inverse deviations."""
    mean = _average(x, axes)
    y, inverse = _to_unit_rms(elementwise(operator.sub, x, mean), axes, epsilon)
    return y, mean, inverse


def _updated(combine: Callable[[Expr, Expr], Expr], y: Tensor, other: Tensor) -> Tensor:
    """As numpy's `y *= other`, which keeps the shape and the dtype."""
    check_broadcasts(other.shape, y.shape)
    working = FLOAT64 if other.dtype == FLOAT64 else y.dtype
    return elementwise(lambda a, b: combine(a.astype(working), b.astype(working)).astype(y.dtype), y, other)


@rule("LayerNormalization")
def _layer(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int, epsilon: float, stash_type: int, outputs: int
) -> list[Tensor]:
    y, *statistics = _standardized(x, range(axis_of(axis, x.ndim), x.ndim), epsilon)
    y = _updated(operator.mul, y, scale)
    y = y if bias is None else _updated(operator.add, y, bias)
    return [y, *(cast(each, from_code(stash_type)) for each in statistics[: outputs - 1])]


@rule("RMSNormalization")
def _rms(x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int) -> Tensor:
    y, _ = _to_unit_rms(x, range(axis_of(axis, x.ndim), x.ndim), epsilon)
    return cast(_updated(operator.mul, y, scale), scale.dtype)


def _by_channel(y: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    for each in (scale, bias):
        check_shape(each.shape, [y.shape[1]])
    return compute(y.shape, lambda *at: y[at] * scale[at[1]] + bias[at[1]])


@rule("GroupNormalization")
def _group(x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float, **_: Any) -> Tensor:
    check(num_groups > 0 and equal(x.shape[1] % num_groups, 0))
    width = size(x.shape[1] // num_groups)
    groups = reshaped(x, [x.shape[0], num_groups, width * expr.product(x.shape[2:])])
    return _by_channel(reshaped(_standardized(groups, [2], epsilon)[0], x.shape), scale, bias)


@rule("InstanceNormalization")
def _instance(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    check(expr.wrap(x.shape[1]) > 0)
    return _by_channel(_standardized(x, range(2, x.ndim), epsilon)[0], scale, bias)


@rule("LpNormalization")
def _lp(x: Tensor, *, axis: int, p: int) -> Tensor:
    check(p in (1, 2))
    wide = cast(x, FLOAT64)
    sizes = elementwise(abs if p == 1 else lambda each: each * each, wide)
    norm = over(sizes, [axis_of(axis, x.ndim)], total if p == 1 else lambda *terms: sqrt(total(*terms)))
    return elementwise(lambda value, whole: where(equal(whole, 0), 0, value / whole).astype(x.dtype), wide, norm)


@rule("MeanVarianceNormalization")
def _mean_variance(x: Tensor, *, axes: tuple[int, ...], epsilon: float) -> Tensor:
    chosen = axes_of(axes or range(x.ndim), x.ndim)
    centered = elementwise(operator.sub, x, _average(x, chosen))
    deviation = elementwise(lambda square: sqrt(square) + epsilon, _mean_square(centered, chosen))
    return elementwise(operator.truediv, centered, deviation)
