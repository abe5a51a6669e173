"""The normalizations."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import from_code
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Call, Emitter
from flowgraph.ir.types import Type
from flowgraph.ops.accumulation import average, total
from flowgraph.ops.common import axis_of, widened
from flowgraph.ops.families.nn_common import like, per_channel, tensor
from flowgraph.ops.registry import kernel, upgrade
from flowgraph.ops.signatures import like_first_input


def _rows(x: Array, axis: int) -> Array:
    """`x` with the axes from `axis` on as one."""
    return widened(x).reshape(*x.shape[:axis], math.prod(x.shape[axis:]))


def _inverse_rms(rows: Array, epsilon: float) -> Any:
    return 1 / np.sqrt(average(np.square(rows), (-1,)) + epsilon)


def _standardize(rows: Array, epsilon: float) -> tuple[Array, Array, Array]:
    """A new array of the rows at mean 0 and variance 1, with their means and inverse deviations."""
    mean = average(rows, (-1,))
    y = rows - mean
    inverse = _inverse_rms(y, epsilon)
    y *= inverse
    return y, mean, inverse


def _layer_types(node: Node) -> list[Type]:
    x, axis = node.input(0), node.attributes["axis"]
    shape = None if x.static_shape is None else (*x.static_shape[:axis], *[1] * len(x.static_shape[axis:]))
    return [x.type, *[tensor(from_code(node.attributes["stash_type"]), shape)] * 2]


@kernel("LayerNormalization", infer=_layer_types)
def layer_normalization(
    x: Array, scale: Array, bias: Array | None = None, *, axis: int, epsilon: float, stash_type: int, outputs: int
) -> tuple[Array, ...]:
    axis = axis_of(axis, x.ndim)
    y, *statistics = _standardize(_rows(x, axis), epsilon)
    y = y.reshape(x.shape)
    y *= widened(scale)
    if bias is not None:
        y += widened(bias)
    shape = x.shape[:axis] + (1,) * (x.ndim - axis)
    return like(y, x), *(each.reshape(shape).astype(from_code(stash_type)) for each in statistics[: outputs - 1])


@kernel("RMSNormalization", infer=lambda node: [tensor(node.input(1).dtype, node.input(0).static_shape)])
def rms_normalization(x: Array, scale: Array, *, axis: int, epsilon: float, stash_type: int) -> Array:
    rows = _rows(x, axis_of(axis, x.ndim))
    y = (rows * _inverse_rms(rows, epsilon)).reshape(x.shape)
    y *= widened(scale)
    return like(y, scale)


def _check_channels(x: Array, *vectors: Array) -> None:
    channels = x.shape[1] if x.ndim > 1 else 1
    if any(each.shape != (channels,) for each in vectors):
        raise ValueError(f"every input but the first must hold one number for each of the {channels} channels")


@kernel("GroupNormalization", infer=like_first_input)
def group_normalization(x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float, **_: Any) -> Array:
    _check_channels(x, scale, bias)
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(f"{x.shape[1]} channels do not divide into {num_groups} groups")
    rows = widened(x).reshape(len(x), num_groups, math.prod(x.shape[1:]) // num_groups)
    y = _standardize(rows, epsilon)[0].reshape(x.shape)
    y *= per_channel(widened(scale), x.ndim)
    y += per_channel(widened(bias), x.ndim)
    return like(y, x)


@upgrade("GroupNormalization", before=21)
def _scaled_by_group(b: Emitter, call: Call) -> Any:
    """This version has a scale and a bias for each group, not for each channel."""
    x, *vectors = call.inputs
    repeats = b.op("Div", b.op("Shape", x, start=1, end=2), call.attributes["num_groups"])
    columns = [b.op("Expand", b.op("Unsqueeze", each, [1]), repeats) for each in vectors]
    return b.op("GroupNormalization", x, *(b.op("Reshape", each, [-1]) for each in columns), **call.attributes)


@kernel("InstanceNormalization")
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    return group_normalization(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


@kernel("BatchNormalization", infer=lambda node: [node.input(index).type for index in (0, 3, 4)])
def batch_normalization(
    x: Array, scale: Array, bias: Array, mean: Array, variance: Array, *,
    epsilon: float, momentum: float, training_mode: int,
) -> tuple[Array, Array, Array]:  # fmt: skip
    _check_channels(x, scale, bias, mean, variance)
    data, center, spread = widened(x), widened(mean), widened(variance)
    if training_mode:
        axes = (0, *range(2, x.ndim))
        center = average(data, axes)
        center, spread = center.ravel(), average(np.square(data - center), axes).ravel()
        mean = like(widened(mean) * momentum + center * (1 - momentum), mean)
        variance = like(widened(variance) * momentum + spread * (1 - momentum), variance)
    y = data - per_channel(center, x.ndim)
    y *= per_channel(widened(scale) / np.sqrt(spread + epsilon), x.ndim)
    y += per_channel(widened(bias), x.ndim)
    return like(y, x), mean, variance


@upgrade("BatchNormalization", before=14)
def _training_by_outputs(b: Emitter, call: Call) -> Any:
    """These versions train if they have more than one output. Unless `spatial`, every feature is a channel."""
    attributes, inputs = dict(call.attributes, training_mode=call.outputs > 1), call.inputs
    spatial = attributes.pop("spatial", 1)
    if not spatial:
        inputs = [b.op("Flatten", inputs[0]), *(b.op("Reshape", each, [-1]) for each in inputs[1:])]
    if call.outputs == 1:
        results = [b.op("BatchNormalization", *inputs, **attributes)]
    else:
        results = b.op("BatchNormalization", *inputs, outputs=3, **attributes)
    if call.outputs > 3:
        # Without momentum, the running statistics are those of the batch.
        results += b.op("BatchNormalization", *inputs, outputs=3, **attributes | {"momentum": 0.0})[1:]
    if spatial:
        return results
    return [b.op("Reshape", each, b.op("Shape", given), allowzero=1) for each, given in zip(results, call.inputs)]


@kernel("LpNormalization")
def lp_normalization(x: Array, *, axis: int, p: int) -> Array:
    if p not in (1, 2):
        raise ValueError(f"p is {p}, but must be 1 or 2")
    norm = total(abs(x), (axis,)) if p == 1 else np.sqrt(total(np.square(x.astype(np.float64)), (axis,)))
    return like(np.where(norm == 0, 0, widened(x) / norm), x)


@kernel("MeanVarianceNormalization", infer=like_first_input)
def mean_variance_normalization(x: Array, *, axes: tuple[int, ...], epsilon: float) -> Array:
    centered = widened(x) - average(widened(x), axes or None)
    return like(centered / (np.sqrt(average(np.square(centered), axes or None)) + epsilon), x)


@kernel("LRN")
def local_response_normalization(x: Array, *, size: int, alpha: float, beta: float, bias: float) -> Array:
    if size < 1:
        raise ValueError(f"size is {size}, but must be positive")
    squares, channels = np.square(widened(x)), x.shape[1]
    sums = squares.copy()
    for shift in range(1, min(size // 2 + 1, channels)):
        sums[:, :-shift] += squares[:, shift:]
        if 2 * shift < size:
            sums[:, shift:] += squares[:, :-shift]
    return like(widened(x) / (bias + alpha / size * sums) ** beta, x)
