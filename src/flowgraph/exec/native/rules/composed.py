"""Ops that are a few elementwise steps and sums, or that are at sizes where calling a routine would cost more."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from flowgraph.control.structured import Apply
from flowgraph.exec.native import lanes
from flowgraph.exec.native.code import Code
from flowgraph.exec.native.library.emit import Register
from flowgraph.exec.native.rules.reductions import computed, is_long_sum, mean
from flowgraph.exec.native.tensors import Held, Tensor, is_small
from flowgraph.ops.common import axis_of

_MOST_UNROLLED_PRODUCTS = 256


def _product(code: Code, step: Apply, a: Tensor, b: Tensor) -> Tensor | None:
    """A tiny product of matrices or vectors, in registers."""
    if not (0 < len(a.shape) <= 2 and 0 < len(b.shape) <= 2 and a.shape[-1] == b.shape[0]):
        return None
    depth, shape = b.shape[0], (*a.shape[:-1], *b.shape[1:])
    if not all(map(is_small, (a.shape, b.shape, shape))) or a.size * b.size > depth * _MOST_UNROLLED_PRODUCTS:
        return None
    rows, columns = np.indices((a.size // depth, b.size // depth)).reshape(2, -1)
    left, right = code.held(a).pieces, code.held(b).pieces
    terms = [
        lanes.apply(
            operator.mul,
            lanes.select(left, (rows * depth + k).tolist()),
            lanes.select(right, (columns + k * b.size // depth).tolist()),
        )
        for k in range(depth)
    ]
    return Held(a.dtype, shape, reduce(lambda total, term: lanes.apply(operator.add, total, term), terms))


def _inverse_deviation(code: Code, step: Apply, variance: Tensor) -> Tensor:
    def formula(x: Register) -> Register:
        return code.number(1, x.element, x.lanes) / (x + float(step.node.attributes["epsilon"])).intrinsic("sqrt")

    return code.map(formula, variance.dtype, variance)


def _batch_normalization(code: Code, step: Apply, x: Tensor, *statistics: Tensor) -> Tensor | None:
    if step.node.attributes["training_mode"] or len(x.shape) < 2:
        return None
    if any((each.dtype, each.shape) != (x.dtype, x.shape[1:2]) for each in statistics):
        return None
    scale, bias, centre, variance = (code.reshaped(each, (each.size, *[1] * len(x.shape[2:]))) for each in statistics)
    factor = code.map(operator.mul, x.dtype, scale, _inverse_deviation(code, step, variance))
    return code.map(lambda x, centre, factor, bias: (x - centre) * factor + bias, x.dtype, x, centre, factor, bias)


def _layer_normalization(
    code: Code, step: Apply, x: Tensor, scale: Tensor, bias: Tensor | None = None
) -> Tensor | None:
    if len(step.outputs) > 1 or any(each is not None and each.dtype != x.dtype for each in (scale, bias)):
        return None
    x, axes = computed(code, x), range(axis_of(step.node.attributes["axis"], len(x.shape)), len(x.shape))
    if is_long_sum(x, axes):
        return None
    centred = computed(code, code.map(operator.sub, x.dtype, x, mean(code, x, axes)))
    factor = _inverse_deviation(code, step, mean(code, code.map(lambda x: x * x, x.dtype, centred), axes))
    scaled = code.map(lambda x, factor, scale: x * factor * scale, x.dtype, centred, factor, scale)
    return scaled if bias is None else code.map(operator.add, x.dtype, scaled, bias)


RULES: dict[str, Any] = {
    "MatMul": _product,
    "BatchNormalization": _batch_normalization,
    "LayerNormalization": _layer_normalization,
}
