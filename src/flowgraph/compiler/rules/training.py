"""Losses and optimizers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Tensor, equal, where
from flowgraph.compiler.lowering.shapes import elementwise
from flowgraph.compiler.lowering.writing import check, check_all, check_shape, compute, scalar, single
from flowgraph.compiler.rules.casts import FLOAT64, cast
from flowgraph.compiler.rules.elementwise import power, sqrt
from flowgraph.compiler.rules.reductions import log_softmax, total
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.dtypes import INT64
from flowgraph.ops.common import choice

# From an element of a tensor, of its gradient and of its statistics, to the new element and statistics.
Update = Callable[..., tuple[Expr, ...]]


@rule("NegativeLogLikelihoodLoss")
def _negative_log_likelihood(
    x: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str, ignore_index: int | None = None
) -> Tensor:
    check_shape(target.shape, [x.shape[0], *x.shape[2:]])
    if weight is not None and weight.ndim != 1:
        raise ValueError("the weights must be a vector")
    count = x.shape[1] if weight is None else expr.minimum(x.shape[1], weight.shape[0])

    def is_counted(*at: Expr) -> Expr:
        return expr.all_of([] if ignore_index is None else [~equal(target[at].astype(INT64), ignore_index)])

    def label(*at: Expr) -> Expr:
        return where(is_counted(*at), target[at].astype(INT64), 0)

    def share(*at: Expr) -> Expr:
        return is_counted(*at).astype(x.dtype) * (1 if weight is None else weight[label(*at)])

    def loss(*at: Expr) -> Expr:
        return where(is_counted(*at), -x[at[0], label(*at), *at[1:]] * share(*at), 0)

    check_all(target.shape, lambda *at: (label(*at) >= 0) & (label(*at) < count), whole=True)
    if not choice("reduction", reduction, {"none": False, "sum": True, "mean": True}):
        return compute(target.shape, loss)
    whole = scalar(total(target.shape, loss))[()]
    return scalar((whole / total(target.shape, share) if reduction == "mean" else whole).astype(x.dtype))


@rule("SoftmaxCrossEntropyLoss")
def _cross_entropy(x: Tensor, labels: Tensor, weights: Tensor | None = None, **options: Any) -> list[Tensor]:
    log_probabilities = log_softmax(x, axis=1)
    return [_negative_log_likelihood(log_probabilities, labels, weights, **options), log_probabilities]


def _adagrad(rate: Expr, count: Expr, *, decay_factor: float, epsilon: float) -> Update:
    check(~equal(divisor := count * decay_factor + 1, 0))
    slowed = scalar(rate / divisor)[()]

    def update(x: Expr, gradient: Expr, squares: Expr) -> tuple[Expr, ...]:
        squares += gradient * gradient
        return x - slowed.astype(x.dtype) * gradient / (sqrt(squares) + epsilon), squares

    return update


def _momentum(rate: Expr, count: Expr, *, alpha: float, beta: float, mode: str) -> Update:
    looks_ahead = choice("mode", mode, {"standard": False, "nesterov": True})

    def update(x: Expr, gradient: Expr, velocity: Expr) -> tuple[Expr, ...]:
        velocity = velocity * alpha + where(count > 0, gradient * beta, gradient)
        return x - rate.astype(x.dtype) * (gradient + velocity * alpha if looks_ahead else velocity), velocity

    return update


def _adam(
    rate: Expr, count: Expr, *, alpha: float, beta: float, epsilon: float, norm_coefficient_post: float
) -> Update:
    first, second = (scalar(1 - power(expr.number(each, FLOAT64), count))[()] for each in (alpha, beta))
    check((count <= 0) | (~equal(first, 0) & ~(second < 0)))
    corrected = scalar(where(count > 0, rate * (sqrt(second) / first), rate))[()]

    def update(x: Expr, gradient: Expr, mean: Expr, squares: Expr) -> tuple[Expr, ...]:
        mean, squares = mean * alpha + gradient * (1 - alpha), squares * beta + gradient * (1 - beta) * gradient
        moved = x - corrected.astype(x.dtype) * mean / (sqrt(squares) + epsilon)
        return moved * (1 - norm_coefficient_post), mean, squares

    return update


def _optimize(
    method: Callable[..., Update], statistics: int, rate: Tensor, step: Tensor, *tensors: Tensor,
    outputs: int, norm_coefficient: float, **attributes: Any,
) -> list[Tensor]:  # fmt: skip
    count = outputs // (1 + statistics)
    if not count or (len(tensors), outputs) != (count * (2 + statistics), count * (1 + statistics)):
        raise ValueError("its inputs do not match its outputs")
    update = method(single(rate).astype(FLOAT64), single(step).astype(FLOAT64), **attributes)

    def result(port: int, group: tuple[Tensor, ...]) -> Tensor:
        def element(x: Expr, gradient: Expr, *state: Expr) -> Expr:
            return update(x, gradient + x * norm_coefficient, *state)[port]

        working = max(each.dtype for each in group)
        return cast(elementwise(element, *(cast(each, working) for each in group)), group[0].dtype)

    results = [[result(port, tensors[k::count]) for port in range(1 + statistics)] for k in range(count)]
    return [each for port in zip(*results) for each in port]


for _name, _method, _statistics in (("Adagrad", _adagrad, 1), ("Momentum", _momentum, 1), ("Adam", _adam, 2)):
    rule(f"ai.onnx.preview.training.{_name}")(partial(_optimize, _method, _statistics))
