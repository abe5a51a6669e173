"""Softmax and its relatives, and the losses built on it."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.op import Call, Emitter, Trait
from flowgraph.ops.accumulation import total
from flowgraph.ops.common import choice, widened
from flowgraph.ops.families.nn_common import like
from flowgraph.ops.registry import kernel, upgrade


def _below_maximum(x: Array, axis: int) -> Array:
    shifted: Array = widened(x) - np.maximum.reduce(x, axis, keepdims=True, initial=-np.inf)
    return shifted


@kernel("Softmax")
def softmax(x: Array, *, axis: int) -> Array:
    y = _below_maximum(x, axis)
    np.exp(y, out=y)
    if y.dtype == x.dtype:
        y /= like(total(y, (axis,)), y)
        return y
    # ONNX defines it by steps in the input's dtype, so narrow floats round the powers and, if it fits, their sum.
    y = widened(like(y, x))
    sums = total(y, (axis,))
    y /= np.where(np.isinf(like(sums, x)), like(sums, y), widened(like(sums, x)))
    return like(y, x)


@kernel("LogSoftmax")
def log_softmax(x: Array, *, axis: int) -> Array:
    y = _below_maximum(x, axis)
    # The largest term is exactly 1. Leaving it out of the sum keeps the digits of a result near 0.
    is_largest = y == 0
    rest = total(np.exp(y) - is_largest, (axis,))
    y -= like(np.log1p(rest + (is_largest.sum(axis, keepdims=True) - 1)), y)
    return like(y, x)


@kernel("Hardmax", traits=Trait.FLAT)
def hardmax(x: Array, *, axis: int) -> Array:
    y = np.zeros(x.shape, x.dtype)
    if x.size:
        np.put_along_axis(y, x.argmax(axis, keepdims=True), 1, axis)
    return y


@upgrade("Softmax", before=13)
@upgrade("LogSoftmax", before=13)
@upgrade("Hardmax", before=13)
def _over_flattened_axes(b: Emitter, call: Call) -> Any:
    """These versions treat all the axes from `axis` on as one."""
    (x,), axis = call.inputs, call.attributes["axis"]
    if axis == -1:
        return b.op(call.op.name, x)
    return b.op("Reshape", b.op(call.op.name, b.op("Flatten", x, axis=axis)), b.op("Shape", x), allowzero=1)


@kernel("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Array, target: Array, weight: Array | None = None, *, reduction: str, ignore_index: int | None = None
) -> Array:
    if target.shape != (x.shape[0], *x.shape[2:]):
        raise ValueError("the targets must have the shape of the scores without their axis 1")
    counted = np.not_equal(target, ignore_index) if ignore_index is not None else np.ones(target.shape, bool)
    classes = np.where(counted, target, 0)
    if (outside := (classes < 0) | (classes >= x.shape[1])).any():
        raise ValueError(f"the target {classes[outside][0]} is not one of the {x.shape[1]} classes")
    weights = counted if weight is None else counted * widened(weight)[classes]
    losses = np.where(counted, -widened(np.take_along_axis(x, classes[:, None], 1)[:, 0]) * weights, 0)
    loss = total(losses, None, keepdims=False)
    reductions = {"none": losses, "sum": loss, "mean": loss / total(weights, None, keepdims=False)}
    return like(choice("reduction", reduction, reductions), x)


@kernel("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(x: Array, labels: Array, weights: Array | None = None, **options: Any) -> tuple[Array, Array]:
    log_probabilities = log_softmax(widened(x), axis=1)
    return like(negative_log_likelihood(log_probabilities, labels, weights, **options), x), like(log_probabilities, x)
