"""Elementwise ops, and the gradients that TensorFlow has ops for."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.attributes import dtype_of
from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.ir.dtypes import STRING, kind_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772

_SAME_NAME = """Sub Mul Div Pow Neg Abs Sign Sqrt Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh
    Acosh Atanh Erf Sigmoid Relu Elu Softplus Softsign Floor Ceil Less Greater Equal IsInf
    BitwiseAnd BitwiseOr BitwiseXor"""
_RENAMED = {name: name for name in _SAME_NAME.split()} | {
    "RealDiv": "Div", "FloorDiv": "flowgraph.FloorDiv", "FloorMod": "Mod", "Maximum": "Max", "Minimum": "Min",
    "LessEqual": "LessOrEqual", "GreaterEqual": "GreaterOrEqual", "LogicalAnd": "And", "LogicalOr": "Or",
    "LogicalNot": "Not", "IsNan": "IsNaN", "Invert": "BitwiseNot", "Rint": "Round", "SelectV2": "Where",
}  # fmt: skip


def _renamed(op: str, t: Site, *inputs: Value) -> Any:
    return t.op(op, *inputs)


def _where(t: Site, condition: Any, x: Any, y: Any) -> Any:
    return t.op("Where", condition, x, y)


def _is_float(t: Site, x: Value) -> bool:
    return kind_of(t.dtype(x)) == "float"


def _truncated(t: Site, x: Value) -> Any:
    return _where(t, x < 0, np.ceil(x), np.floor(x)) if _is_float(t, x) else x


def _atan2(t: Site, y: Value, x: Value) -> Any:
    def is_negative(z: Value) -> Any:
        return (z < 0) | (1 / z < 0)

    ratio = _where(t, y == 0, 0, _where(t, abs(y) == abs(x), 1, abs(y / x)))
    angle = np.arctan(_where(t, np.isnan(x), x, ratio))
    angle = _where(t, is_negative(x), math.pi - angle, angle)
    return _where(t, is_negative(y), -angle, angle)


def _shift(direction: str, t: Site, x: Value, count: Value) -> Any:
    return t.op("BitShift", x, count.clip(0, 8 * t.dtype(x).itemsize - 1), direction=direction)


def _close(t: Site, x: Value, y: Value, *, tolerance: float = 1e-5) -> Any:
    return abs(x - y) < tolerance


def _leaky_relu(t: Site, x: Value, *, alpha: float = 0.2) -> Any:
    return t.op("LeakyRelu", x, alpha=alpha)


def _leaky_relu_gradient(t: Site, g: Value, x: Value, *, alpha: float = 0.2) -> Any:
    return _where(t, x > 0, g, g * alpha)


_FORMULAS: dict[str, Callable[..., Any]] = {
    "NotEqual": lambda t, x, y: ~t.op("Equal", x, y),
    "ApproximateEqual": _close,
    "Mod TruncateMod": lambda t, x, y: t.op("Mod", x, y, fmod=1),
    "TruncateDiv": lambda t, x, y: _truncated(t, t.op("Div", x, y)),
    "DivNoNan": lambda t, x, y: _where(t, y == 0, 0, x / y),
    "MulNoNan": lambda t, x, y: _where(t, y == 0, 0, x * y),
    "Xdivy": lambda t, x, y: _where(t, x == 0, 0, x / y),
    "Xlogy": lambda t, x, y: _where(t, x == 0, 0, x * np.log(y)),
    "Xlog1py": lambda t, x, y: _where(t, x == 0, 0, x * np.log1p(y)),
    "Reciprocal Inv": lambda t, x: t.op("Reciprocal", x) if _is_float(t, x) else t.op("Div", 1, x),
    "Square": lambda t, x: x * x,
    "SquaredDifference": lambda t, x, y: np.square(x - y),
    "Rsqrt": lambda t, x: t.op("Reciprocal", t.op("Sqrt", x)),
    "Round": lambda t, x: np.round(x),
    "Erfc": lambda t, x: t.cast(1 - t.op("Erf", t.cast(x, "float64")), t.dtype(x)),
    "Atan2": _atan2,
    "IsFinite": lambda t, x: np.isfinite(x),
    "LeftShift": partial(_shift, "LEFT"),
    "RightShift": partial(_shift, "RIGHT"),
    "ClipByValue": lambda t, x, low, high: np.maximum(np.minimum(x, high), low),
    "Select": lambda t, condition, x, y: _where(t, t.aligned_left(condition, x), x, y),
    "Relu6": lambda t, x: x.clip(0, 6),
    "LeakyRelu": _leaky_relu,
    "Selu": lambda t, x: t.op("Selu", x),
    "TanhGrad": lambda t, y, g: g * (1 - y * y),
    "SigmoidGrad": lambda t, y, g: g * y * (1 - y),
    "SqrtGrad": lambda t, y, g: g * 0.5 / y,
    "RsqrtGrad": lambda t, y, g: g * -0.5 * y * y * y,
    "ReciprocalGrad InvGrad": lambda t, y, g: -g * y * y,
    "ReluGrad": lambda t, g, x: _where(t, x > 0, g, 0),
    "Relu6Grad": lambda t, g, x: _where(t, (x > 0) & (x < 6), g, 0),
    "LeakyReluGrad": _leaky_relu_gradient,
    "EluGrad": lambda t, g, y: _where(t, y < 0, g * (y + 1), g),
    "SeluGrad": lambda t, g, y: g * _where(t, y < 0, y + _SELU_SCALE * _SELU_ALPHA, _SELU_SCALE),
    "SoftplusGrad": lambda t, g, x: g * t.op("Sigmoid", x),
    "SoftsignGrad": lambda t, g, x: g / np.square(1 + abs(x)),
}
for _name, _op in _RENAMED.items():
    translates(_name, _op)(_renamed)
for _name, _formula in _FORMULAS.items():
    translates(_name)(_formula)


@translates("Add AddV2 AddN AccumulateNV2")
def _add(t: Site, first: Value, *rest: Value) -> Any:
    op = "flowgraph.ListSum" if t.is_list(first) else "StringConcat" if first.dtype == STRING else "Add"
    return reduce(partial(t.op, op), rest, first)


@translates("Cast")
def _cast(t: Site, x: Value, *, DstT: str, Truncate: bool = False) -> Any:
    if Truncate and _is_float(t, x) and kind_of(dtype_of(DstT)) == "float":
        raise BuildError("Truncate is not supported")
    return t.cast(x, DstT)


@translates("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel")
def _fake_quantize(t: Site, x: Value, low: Value, high: Value, *, num_bits: int = 8, narrow_range: bool = False) -> Any:
    """Rounds to evenly spaced levels, which are shifted so that zero is one of them."""
    steps = 2**num_bits - 1 - narrow_range
    step = (high - low) / steps
    zero = np.floor((-low / step).clip(0, steps) + 0.5)
    least, most = -zero * step, (steps - zero) * step
    rounded = np.floor((x.clip(least, most) - least) * (steps / (high - low)) + 0.5) * step + least
    return _where(t, (low == 0) & (high == 0), 0, rounded)


@translates("FakeQuantWithMinMaxArgs")
def _fake_quantize_by_attrs(
    t: Site, x: Value, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Any:
    return _fake_quantize(t, x, t.like(min, x), t.like(max, x), num_bits=num_bits, narrow_range=narrow_range)
