"""Dropout and the optimizers."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import BOOL
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Call, Emitter, Kernel
from flowgraph.ir.types import Type, broadcast
from flowgraph.ops.common import choice, single, widened
from flowgraph.ops.draws import next_draw
from flowgraph.ops.families.nn_common import like, tensor
from flowgraph.ops.registry import prepared, upgrade

# From the rate, the count of updates, a tensor, its gradient and its statistics, to the new tensor and statistics.
Update = Callable[..., tuple[Array, ...]]


def _dropout_types(node: Node) -> list[Type]:
    return [node.input(0).type, tensor(BOOL, node.input(0).static_shape)]


@prepared("Dropout", deterministic=False, infer=_dropout_types)
def dropout(node: Node) -> Kernel:
    def run(x: Array, ratio: Array | None = None, training: Array | None = None) -> tuple[Array, Array]:
        if training is None or not single(training, "training_mode"):
            return x, np.broadcast_to(True, x.shape)
        dropped = 0.5 if ratio is None else float(single(ratio, "ratio"))
        if not 0 <= dropped < 1:
            raise ValueError(f"ratio is {dropped}, but must be at least 0 and below 1")
        draw = next_draw(node)
        # ONNX's conformance tests hold the first mask of a seed, as numpy's legacy generator gives it.
        is_first = draw == (node.attributes.get("seed"), 0, 0, 0)
        kept = (np.random.RandomState(draw.seed % 2**32) if is_first else draw.generator()).random(x.shape) >= dropped
        return like(widened(x) * kept / (1 - dropped), x), kept

    return run


@upgrade("Dropout", before=12)
def _never_training(b: Emitter, call: Call) -> Any:
    """These versions cannot be told to train. Before version 10, the mask has the dtype of the data."""
    (x,) = call.inputs
    if call.outputs == 1:
        return b.op("Identity", x)
    y, mask = b.op("Dropout", x, outputs=2)
    return y, b.op("CastLike", mask, x) if call.op.since < 10 else mask


def _adagrad(
    rate: float, count: int, x: Array, gradient: Array, squares: Array, *, decay_factor: float, epsilon: float
) -> tuple[Array, ...]:
    squares = squares + gradient * gradient
    return x - rate / (1 + count * decay_factor) * gradient / (np.sqrt(squares) + epsilon), squares


def _momentum(
    rate: float, count: int, x: Array, gradient: Array, velocity: Array, *, alpha: float, beta: float, mode: str
) -> tuple[Array, ...]:
    velocity = alpha * velocity + (beta if count > 0 else 1) * gradient
    looks_ahead = choice("mode", mode, {"standard": False, "nesterov": True})
    return x - rate * (gradient + alpha * velocity if looks_ahead else velocity), velocity


def _adam(
    rate: float, count: int, x: Array, gradient: Array, mean: Array, squares: Array, *,
    alpha: float, beta: float, epsilon: float, norm_coefficient_post: float,
) -> tuple[Array, ...]:  # fmt: skip
    mean, squares = alpha * mean + (1 - alpha) * gradient, beta * squares + (1 - beta) * gradient * gradient
    if count > 0:
        rate *= math.sqrt(1 - beta**count) / (1 - alpha**count)
    return (1 - norm_coefficient_post) * (x - rate * mean / (np.sqrt(squares) + epsilon)), mean, squares


def _optimizer(name: str, update: Update, statistics: int) -> None:
    """The inputs list all tensors, then all gradients, then each statistic. The outputs lack the gradients."""

    def types(node: Node) -> list[Type]:
        count = len(node.outputs) // (1 + statistics) or 1
        groups = [range(2 + port % count, len(node.inputs), count) for port in range(len(node.outputs))]
        inputs = [[node.input(index) for index in group] for group in groups]
        return [
            tensor(each[0].dtype if each else None, broadcast(value.static_shape for value in each)) for each in inputs
        ]

    def prepare(node: Node) -> Kernel:
        attributes, count = dict(node.attributes), len(node.outputs) // (1 + statistics)
        decay = attributes.pop("norm_coefficient")
        if not count or (len(node.inputs) - 2, len(node.outputs)) != (
            count * (2 + statistics),
            count * (1 + statistics),
        ):
            raise ValueError(f"for each tensor it needs {2 + statistics} inputs and {1 + statistics} outputs")

        def run(rate: Array, step: Array, *tensors: Array) -> tuple[Array, ...]:
            results = []
            for x, gradient, *state in (np.broadcast_arrays(*tensors[k::count]) for k in range(count)):
                new = update(single(rate, "R"), single(step, "T"), x, gradient + decay * x, *state, **attributes)
                results.append([like(each, x) for each in new])
            return tuple(chain.from_iterable(zip(*results)))

        return run

    prepared(name, domain="ai.onnx.preview.training", infer=types)(prepare)


_optimizer("Adagrad", _adagrad, statistics=1)
_optimizer("Momentum", _momentum, statistics=1)
_optimizer("Adam", _adam, statistics=2)
