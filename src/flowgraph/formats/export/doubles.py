"""The functions that onnxruntime lacks in float64, from those that it has. Each is right to about the last digit."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from flowgraph.formats.export.draft import Draft
from flowgraph.formats.export.rules import by_decomposition, rewrites
from flowgraph.ir.dtypes import INT64
from flowgraph.ir.graph import Node

# From here on, x * x + 1 is x * x.
_HUGE = 1e9
# Erf is tabulated up to where it is 1.
_ERF_STEP, _ERF_END = 1 / 16, 6


def _atan(x: Any) -> Any:
    """One step of Newton's method triples the digits of the result in float32."""
    x = x.clip(-1e300, 1e300)
    rough = np.arctan(x.astype("float32")).astype("float64")
    sine, cosine = np.sin(rough), np.cos(rough)
    return rough - (sine - x * cosine) / (cosine + x * sine)


def _erf(b: Draft, x: Any) -> Any:
    """The nearest entry of a table, plus the integral from there by Gauss's rule."""
    size = np.where(np.isnan(x), 0, np.minimum(abs(x), _ERF_END))
    entry = np.rint(size / _ERF_STEP)
    half = (size - entry * _ERF_STEP) / 2
    points, weights = np.polynomial.legendre.leggauss(4)
    rest = np.exp(-np.square((size - half)[..., None] + half[..., None] * points)) * weights
    table = np.array([math.erf(each) for each in np.arange(0, _ERF_END + _ERF_STEP, _ERF_STEP)])
    total = b.op("Gather", table, entry.astype(INT64)) + rest.sum(-1) * half * (2 / math.sqrt(math.pi))
    return np.where(np.isnan(x), x, np.sign(x) * total)


def _log_of_sum(size: Any, excess: Any) -> Any:
    """log(1 + excess), where that sum is a size plus a root that approaches it."""
    return np.where(size > _HUGE, np.log(size) + math.log(2), np.log1p(excess))


# Each takes the op's inputs.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "Acos": lambda x: 2 * _atan(np.sqrt((1 - x) / (1 + x))),
    "Acosh": lambda x: _log_of_sum(x, x - 1 + np.sqrt(x - 1) * np.sqrt(x + 1)),
    "Asin": lambda x: _atan(x / np.sqrt((1 - x) * (1 + x))),
    "Asinh": lambda x: np.sign(x) * _log_of_sum(abs(x), abs(x) + x * x / (1 + np.sqrt(1 + x * x))),
    "Atan": _atan,
    "Atanh": lambda x: (np.log1p(x) - np.log1p(-x)) / 2,
    "Cosh": lambda x: np.exp(x - math.log(2)) + np.exp(-x - math.log(2)),
    "PRelu": lambda x, slope: np.where(x < 0, slope * x, x),
    "Sinh": lambda x: np.where(abs(x) < 1, (np.expm1(x) - np.expm1(-x)) / 2, np.tanh(x) * np.cosh(x)),
    "Tan": lambda x: np.sin(x) / np.cos(x),
}


@rewrites(" ".join(_FORMULAS))
def _by_formula(b: Draft, node: Node) -> Any:
    return _FORMULAS[node.kind](*node.inputs) if node.input(0).dtype == np.float64 else None


@rewrites("Erf")
def _by_table(b: Draft, node: Node) -> Any:
    return _erf(b, node.input(0)) if node.input(0).dtype == np.float64 else None


@rewrites("Elu Gelu HardSigmoid HardSwish LeakyRelu Mean Mish Selu Softplus Softsign ThresholdedRelu")
def _in_parts(b: Draft, node: Node) -> Any:
    return by_decomposition(b, node) if node.input(0).dtype == np.float64 else None
