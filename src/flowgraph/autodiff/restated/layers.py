"""Normalizations, global pools, gates and losses."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flowgraph.autodiff.restated.table import RESTATEMENTS, count_to, ranked, restates
from flowgraph.builder import GraphBuilder


def _axes_from(b: GraphBuilder, x: Any, first: int) -> Any:
    return b.op("Range", first, 0 if first < 0 else np.size(np.shape(x)), 1)


def _reduced(b: GraphBuilder, kind: str, x: Any, axes: Any) -> Any:
    return b.op(kind, x, axes, keepdims=1, noop_with_empty_axes=1)


def _moments(b: GraphBuilder, x: Any, axes: Any) -> tuple[Any, Any]:
    mean = _reduced(b, "ReduceMean", x, axes)
    return mean, _reduced(b, "ReduceMean", np.square(x - mean), axes)


def _by_channel(x: Any, groups: Any = None) -> Any:
    """`x` as [batch, channels, the rest], or with groups of channels in their place."""
    shape = np.concatenate([np.shape(x), [1, 1]])
    groups = shape[1] if groups is None else groups
    return x.reshape(shape[0], groups, shape[1:].prod() // np.maximum(groups, 1))


def _scaled(rows: Any, scale: Any, bias: Any, x: Any) -> Any:
    return (rows * scale.reshape(-1, 1) + bias.reshape(-1, 1)).reshape(np.shape(x))


@restates("LayerNormalization")
def _layer(b: GraphBuilder, x: Any, scale: Any, bias: Any = None, *, axis: int, epsilon: float, **_: Any) -> Any:
    mean, variance = _moments(b, x, _axes_from(b, x, axis))
    inverse = 1 / np.sqrt(variance + epsilon)
    y = (x - mean) * inverse * scale
    return y if bias is None else y + bias, mean, inverse


@restates("RMSNormalization")
def _root_mean_square(b: GraphBuilder, x: Any, scale: Any, *, axis: int, epsilon: float, **_: Any) -> Any:
    return x / np.sqrt(_reduced(b, "ReduceMean", x * x, _axes_from(b, x, axis)) + epsilon) * scale


@restates("InstanceNormalization")
@restates("GroupNormalization")
def _group(b: GraphBuilder, x: Any, scale: Any, bias: Any, *, epsilon: float, **options: Any) -> Any:
    rows = _by_channel(x, options.get("num_groups"))
    mean, variance = _moments(b, rows, [2])
    return _scaled(((rows - mean) / np.sqrt(variance + epsilon)).reshape(np.shape(_by_channel(x))), scale, bias, x)


@restates("BatchNormalization")
def _batch(
    b: GraphBuilder, x: Any, scale: Any, bias: Any, *running: Any, epsilon: float, momentum: float, training_mode: int
) -> Any:
    rows = _by_channel(x)
    mean, variance = _moments(b, rows, [0, 2]) if training_mode else (each.reshape(-1, 1) for each in running)
    updated = (old * momentum + new.ravel() * (1 - momentum) for old, new in zip(running, (mean, variance)))
    return _scaled((rows - mean) / np.sqrt(variance + epsilon), scale, bias, x), *updated


@restates("LpNormalization")
def _unit_length(b: GraphBuilder, x: Any, *, axis: int, p: int) -> Any:
    norm = _reduced(b, f"ReduceL{p}", x, [axis])
    return np.where(norm == 0, 0, x / np.where(norm == 0, 1, norm))


@restates("MeanVarianceNormalization")
def _mean_variance(b: GraphBuilder, x: Any, *, axes: tuple[int, ...], epsilon: float) -> Any:
    mean, variance = _moments(b, x, list(axes) or _axes_from(b, x, 0))
    return (x - mean) / (_root(variance, 2) + epsilon)


@restates("LRN")
def _local_response(b: GraphBuilder, x: Any, *, size: int, alpha: float, beta: float, bias: float) -> Any:
    squares = b.op("Pad", x * x, [(size - 1) // 2, size // 2], None, [1])
    first, *others = (b.op("Slice", squares, [k], np.shape(x)[1:2] + k, [1]) for k in range(size))
    return x * (bias + alpha / size * sum(others, first)) ** -beta


def _root(x: Any, degree: int) -> Any:
    """Its slope at 0 counts as 0."""
    return np.where(x == 0, 0, np.where(x == 0, 1, x) ** (1 / degree))


def _over_images(kind: str, b: GraphBuilder, x: Any) -> Any:
    return _reduced(b, kind, x, _axes_from(b, x, 2))


RESTATEMENTS["GlobalAveragePool"] = partial(_over_images, "ReduceMean")
RESTATEMENTS["GlobalMaxPool"] = partial(_over_images, "ReduceMax")
RESTATEMENTS["GlobalLpPool"] = lambda b, x, p: _root(_over_images("ReduceSum", b, abs(x) ** p), p)
RESTATEMENTS["GeGLU"] = lambda b, gate, x, **options: b.op("Gelu", gate, **options) * x
RESTATEMENTS["SwiGLU"] = lambda b, gate, x, **options: b.op("Swish", gate, **options) * x


@restates("CausalConvWithState")
def _causal_conv(
    b: GraphBuilder, x: Any, w: Any, bias: Any = None, past: Any = None, *, activation: str, dilation: int
) -> Any:
    x, w = ranked(b, x, 3), ranked(b, w, 3)
    taps, length = w.shape[2], x.shape[2]
    padding = np.array([1, 0]) * ((taps - 1) * dilation)
    history = b.op("Pad", x, padding, None, [2]) if past is None else np.concatenate([past, x], 2)
    y = (np.take(history, count_to(b, taps)[:, None] * dilation + count_to(b, length), 2) * w[:, 0, :, None]).sum(2)
    y = y if bias is None else y + bias.reshape(-1, 1)
    return y if activation == "none" else y * b.op("Sigmoid", y), ranked(b, history, 3)[:, :, length:]


@restates("NegativeLogLikelihoodLoss")
def _likelihood(
    b: GraphBuilder, x: Any, target: Any, weight: Any = None, *, reduction: str, ignore_index: int | None = None
) -> Any:
    counted = np.ones_like(target, bool) if ignore_index is None else target != ignore_index
    classes = np.where(counted, target, 0)
    weights = counted.astype(x.dtype) * (1 if weight is None else np.take(weight, classes, 0))
    picked = np.squeeze(b.op("GatherElements", x, np.expand_dims(classes, 1), axis=1), 1)
    losses = -np.where(counted, picked, 0) * weights
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / weights.sum()}[reduction]


@restates("SoftmaxCrossEntropyLoss")
def _cross_entropy(b: GraphBuilder, x: Any, *labels_and_weights: Any, **options: Any) -> Any:
    logarithms = b.op("LogSoftmax", x, axis=1)
    return _likelihood(b, logarithms, *labels_and_weights, **options), logarithms


def _accumulated(
    b: GraphBuilder, combine: Callable[..., Any], first: float, x: Any, axis: Any, exclusive: int, reverse: int
) -> Any:
    """Step by step, since the closed forms divide by elements that may be 0."""
    shape = np.shape(x)
    axis = axis % np.size(shape)
    rows = x.reshape(shape[:axis].prod(), shape[axis], shape[axis + 1 :].prod()).transpose(1, 0, 2)

    def step(total: Any, row: Any) -> tuple[Any, Any]:
        return (new := combine(total, row)), total if exclusive else new

    start = b.op("Expand", b.literal(first, x.dtype), np.shape(rows)[1:])
    return b.scan(step, start, rows, reverse=bool(reverse))[1].transpose(1, 0, 2).reshape(shape)


@restates("CumProd")
def _running_product(b: GraphBuilder, x: Any, axis: Any, *, exclusive: int, reverse: int) -> Any:
    return _accumulated(b, np.multiply, 1, x, axis.reshape(()).astype("int64"), exclusive, reverse)


@restates("LogCumSumExp")
def _running_log_sum(b: GraphBuilder, x: Any, *, axis: int) -> Any:
    # Finite, so that no difference of infinities arises.
    lowest = float(np.finfo(x.dtype).min)
    return _accumulated(b, np.logaddexp, lowest, np.maximum(x, lowest), axis, 0, 0)
