"""The elementwise ops that `ops.elementwise` leaves out: activations, special functions and tests."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.graph import Value
from flowgraph.ir.op import Call, Emitter, Kernel, Trait
from flowgraph.ops.common import (
    at_least_float32,
    choice,
    emitted_in_float32,
    in_float64_if_integer,
    literal_like,
    single,
)
from flowgraph.ops.elementwise import elementwise_type, sigmoid
from flowgraph.ops.registry import decomposition, kernel, upgrade

# erf(x) = tanh(x P(x^2)) to within 3e-7 of its value. P is a minimax fit, highest power first.
_ERF_POLYNOMIAL = np.array(
    [1.41852053e-7, -5.66847253e-6, 8.76373078e-5, -6.19784605e-4, -1.91830869e-4, 0.102769056, 1.12837927], np.float32
)
# In float64, erf is a Taylor series around the nearest of these points. It is 1 beyond the last.
_ERF_POINTS_PER_UNIT, _ERF_LAST_POINT, _ERF_TERMS = 64, 6, 9
# So many elements and their temporaries stay in the processor's cache between passes.
_BLOCK = 1 << 15


def _erf_single(x: Array) -> Any:
    square = x * x
    total = square * _ERF_POLYNOMIAL[0]
    for coefficient in _ERF_POLYNOMIAL[1:-1]:
        total += coefficient
        total *= square
    total += _ERF_POLYNOMIAL[-1]
    total *= x
    return np.tanh(total)


@cache
def _erf_series() -> Array:
    """Row n holds the coefficient of the power n at each point."""
    points = np.arange(_ERF_LAST_POINT * _ERF_POINTS_PER_UNIT + 1) / _ERF_POINTS_PER_UNIT
    rows = [np.array([math.erf(point) for point in points]), 2 / math.sqrt(math.pi) * np.exp(-(points**2))]
    for n in range(_ERF_TERMS - 2):
        # From erf'' = -2x erf'.
        rows.append(-2 * (points * (n + 1) * rows[-1] + n * rows[-2]) / ((n + 1) * (n + 2)))
    return np.array(rows)


def _erf_double(x: Array) -> Any:
    size = np.minimum(abs(x), _ERF_LAST_POINT)
    nearest = np.rint(np.fmin(size, _ERF_LAST_POINT) * _ERF_POINTS_PER_UNIT)
    offset, column = size - nearest / _ERF_POINTS_PER_UNIT, nearest.astype(np.intp)
    return np.copysign(reduce(lambda total, row: total * offset + row[column], _erf_series()[::-1], 0.0), x)


def erf(x: Array) -> Any:
    function = _erf_single if x.dtype == np.float32 else _erf_double
    if x.size <= _BLOCK:
        return function(x)
    flat, result = x.reshape(-1), np.empty(x.size, x.dtype)
    for start in range(0, x.size, _BLOCK):
        result[start : start + _BLOCK] = function(flat[start : start + _BLOCK])
    return result.reshape(x.shape)


_GELU_GATES: dict[str, Callable[[Array], Any]] = {
    "none": lambda x: erf(x * math.sqrt(0.5)) * 0.5 + 0.5,
    "tanh": lambda x: sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x)),
}


def _gelu(x: Array, *, approximate: str) -> Any:
    return x * choice("approximate", approximate, _GELU_GATES)(x)


def _swish(x: Array, *, alpha: float) -> Any:
    return x * sigmoid(alpha * x)


def _softplus(x: Array) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def _hard_sigmoid(x: Array, *, alpha: float, beta: float) -> Any:
    return np.minimum(np.maximum(x * alpha + beta, 0), 1)


def _elu(x: Array, *, alpha: float) -> Any:
    return np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0))


def _gated(activation: Kernel) -> Kernel:
    def run(gate: Array, value: Array, **attributes: Any) -> Any:
        if gate.shape != value.shape:
            raise ValueError("the gate and the value must have the same shape")
        return activation(gate, **attributes) * value

    return run


def _prelu(x: Array, slope: Array) -> Any:
    return np.where(x < 0, x * np.broadcast_to(slope, x.shape), x)


def _shrink(x: Array, *, bias: float, lambd: float) -> Any:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0)).astype(x.dtype, copy=False)


_ROWS: dict[str, Kernel] = {
    "Celu": lambda x, *, alpha: np.maximum(x, 0) + np.minimum(alpha * np.expm1(x / alpha), 0),
    "Elu": _elu,
    "Erf": erf,
    "Expm1": lambda x: np.expm1(x),
    "GeGLU": _gated(_gelu),
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, alpha=1 / 6, beta=0.5),
    "LeakyRelu": lambda x, *, alpha: np.where(x < 0, x * alpha, x),
    "Log1p": lambda x: np.log1p(x),
    "Mean": lambda *data: reduce(operator.add, data) / len(data),
    "Mish": lambda x: x * np.tanh(_softplus(x)),
    "PRelu": _prelu,
    "Selu": lambda x, *, alpha, gamma: gamma * _elu(x, alpha=alpha),
    "Shrink": _shrink,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "SwiGLU": _gated(_swish),
    "Swish": _swish,
    "ThresholdedRelu": lambda x, *, alpha: np.where(x > alpha, x, 0),
}
# These check an attribute, or ask more of their shapes than that they broadcast.
_MAY_REFUSE = ("GeGLU", "Gelu", "PRelu", "SwiGLU")
for _name, _function in _ROWS.items():
    _traits = Trait.ELEMENTWISE if _name in _MAY_REFUSE else Trait.ELEMENTWISE | Trait.SAFE
    kernel(_name, infer=elementwise_type, traits=_traits)(at_least_float32(_function))


def _log1p_by_log(b: Emitter, x: Any) -> Any:
    """The second factor makes up for the rounding of 1 + x."""
    rounded = x + 1
    return np.where((rounded == 1) | (x == np.inf), x, np.log(rounded) * (x / (rounded - 1)))


def _expm1_by_exp(b: Emitter, x: Any) -> Any:
    """Near 0, the second factor makes up for the rounding of the power."""
    power = np.exp(x)
    return np.where(power == 1, x, np.where(abs(x) < 1, (power - 1) * (x / np.log(power)), power - 1))


def _gelu_by_gate(b: Emitter, x: Any, *, approximate: str) -> Any:
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x / 2 * (1 + b.op("Erf", x / math.sqrt(2))) if approximate == "none" else None


def _on_tensors(function: Kernel, b: Emitter, *inputs: Value, **attributes: Any) -> Any:
    return function(*inputs, **attributes)


_DECOMPOSITIONS: dict[str, Kernel] = {"Expm1": _expm1_by_exp, "Gelu": _gelu_by_gate, "Log1p": _log1p_by_log}
# These kernels use only numpy functions that also work on tensors, so each is its own decomposition.
for _name in "Celu Elu HardSigmoid HardSwish LeakyRelu Mean Mish Selu Softplus Softsign ThresholdedRelu".split():  # noqa: SIM905
    _DECOMPOSITIONS[_name] = partial(_on_tensors, _ROWS[_name])
for _name, _function in _DECOMPOSITIONS.items():
    decomposition(_name)(emitted_in_float32(_function))


@upgrade("Erf", before=13)
def _erf_of_integers_too(b: Emitter, call: Call) -> Any:
    return in_float64_if_integer(b, "Erf", *call.inputs)


@kernel("Clip")
def clip(x: Array, low: Array | None = None, high: Array | None = None) -> Any:
    for bound, limit, what in ((low, np.maximum, "min"), (high, np.minimum, "max")):
        if bound is not None:
            x = limit(x, x.dtype.type(single(bound, what)) if bound.ndim else bound)
    return x


@upgrade("Clip", before=11)
def _clip_by_attributes(b: Emitter, call: Call) -> Any:
    [x] = call.inputs
    return b.op("Clip", x, *(literal_like(b, call.attributes[bound], x) for bound in ("min", "max")))


@kernel("IsNaN", traits=Trait.ELEMENTWISE | Trait.SAFE)
def is_nan(x: Array) -> Any:
    return np.isnan(x)


@kernel("IsInf", traits=Trait.ELEMENTWISE | Trait.SAFE)
def is_inf(x: Array, *, detect_negative: int, detect_positive: int) -> Any:
    if detect_negative and detect_positive:
        return np.isinf(x)
    return np.isinf(x) & np.where(np.signbit(x), bool(detect_negative), bool(detect_positive))


@kernel("BitShift", infer=elementwise_type, traits=Trait.ELEMENTWISE)
def bit_shift(x: Array, y: Array, *, direction: str) -> Any:
    return choice("direction", direction, {"LEFT": np.left_shift, "RIGHT": np.right_shift})(x, y)
