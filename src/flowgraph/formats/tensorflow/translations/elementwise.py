"""Elementwise ops, and the gradients that TensorFlow has ops for."""

from __future__ import annotations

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
    Acosh Atanh Erf Sigmoid Elu Softplus Softsign Floor Ceil Less Greater IsInf
    BitwiseAnd BitwiseOr BitwiseXor"""
_RENAMED = {name: name for name in _SAME_NAME.split()} | {
    "RealDiv": "Div", "Atan2": "flowgraph.Atan2", "Maximum": "Max", "Minimum": "Min",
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


def _floor_divide(t: Site, x: Value, y: Value) -> Any:
    """Floats are divided first, so 1 // 0.1 is 10, where numpy has 9."""
    return np.floor(x / y) if _is_float(t, x) else t.op("flowgraph.FloorDiv", x, y)


def _floor_modulo(t: Site, x: Value, y: Value) -> Any:
    if not _is_float(t, x):
        return t.op("Mod", x, y)
    # A remainder of zero has the sign of `x`, where numpy takes that of `y`.
    rest = np.fmod(x, y)
    return _where(t, (rest != 0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


def _zero_if(t: Site, condition: Value, product: Value) -> Any:
    """A product that is 0, not -0 or NaN, where a factor is zero. Unlike a plain 0, it keeps its derivative there."""
    return _where(t, condition, _where(t, np.isnan(product), 0, product + 0), product)


def _selu(t: Site, x: Value) -> Any:
    if x.dtype != np.float64:
        return t.op("Selu", x)
    # The attributes of Selu have only the precision of float32.
    return t.op("Elu", x) * _where(t, x < 0, t.like(_SELU_SCALE * _SELU_ALPHA, x), _SELU_SCALE)


def _equal(t: Site, x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Any:
    """Without that error, tensors whose shapes do not broadcast are just not equal."""
    if not incompatible_shape_error:
        for axis in range(-min(t.rank(x) or 0, t.rank(y) or 0), 0):
            if len({t.known_size(x, axis), t.known_size(y, axis)} - {None, 1}) > 1:
                return t.b.constant(False)
    return t.op("Equal", x, y)


def _not_equal(t: Site, x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Any:
    return ~_equal(t, x, y, incompatible_shape_error=incompatible_shape_error)


def _shift(direction: str, t: Site, x: Value, count: Value) -> Any:
    return t.op("BitShift", x, count.clip(0, 8 * t.dtype(x).itemsize - 1), direction=direction)


def _close(t: Site, x: Value, y: Value, *, tolerance: float = 1e-5) -> Any:
    return abs(x - y) < tolerance


def _leaky_relu(t: Site, x: Value, *, alpha: float = 0.2) -> Any:
    return t.op("LeakyRelu", x, alpha=alpha)


def _leaky_relu_gradient(t: Site, g: Value, x: Value, *, alpha: float = 0.2) -> Any:
    return _where(t, x > 0, g, g * alpha)


_FORMULAS: dict[str, Callable[..., Any]] = {
    "Equal": _equal,
    "NotEqual": _not_equal,
    "FloorDiv": _floor_divide,
    "FloorMod": _floor_modulo,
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
    "IsFinite": lambda t, x: np.isfinite(x),
    "LeftShift": partial(_shift, "LEFT"),
    "RightShift": partial(_shift, "RIGHT"),
    "ClipByValue": lambda t, x, low, high: np.maximum(np.minimum(x, high), low),
    "Select": lambda t, condition, x, y: _where(t, t.aligned_left(condition, x), x, y),
    "Relu": lambda t, x: x if t.dtype(x).kind == "u" else t.op("Relu", x),
    "Relu6": lambda t, x: x.clip(0, 6),
    "LeakyRelu": _leaky_relu,
    "Selu": _selu,
    "TanhGrad": lambda t, y, g: g * (1 - y * y),
    "SigmoidGrad": lambda t, y, g: (1 - y) * y * g,
    "SqrtGrad": lambda t, y, g: _zero_if(t, g == 0, g * 0.5 / y),
    "RsqrtGrad": lambda t, y, g: _zero_if(t, (g == 0) | (g * y == 0), -0.5 * (y * y) * (g * y)),
    "ReciprocalGrad InvGrad": lambda t, y, g: _zero_if(t, g == 0, -g * (y * y)),
    "ReluGrad": lambda t, g, x: g * t.cast(x > 0, t.dtype(g)),
    "Relu6Grad": lambda t, g, x: g * t.cast((x > 0) & (x < 6), t.dtype(g)),
    "LeakyReluGrad": _leaky_relu_gradient,
    "EluGrad": lambda t, g, y: _where(t, y < 0, g * (y + 1), g),
    "SeluGrad": lambda t, g, y: g * _where(t, y >= 0, _SELU_SCALE, y + _SELU_SCALE * _SELU_ALPHA),
    "SoftplusGrad": lambda t, g, x: g / (np.exp(-x) + 1),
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


@translates("Bitcast")
def bitcast(t: Site, x: Value, *, type: str) -> Any:
    """A wide element is a last axis of narrow ones, the lowest first."""
    old, new = t.dtype(x).itemsize, dtype_of(type).itemsize
    if old == new:
        return t.op("BitCast", x, to=type)
    narrow, wide = (np.dtype(f"uint{8 * size}") for size in sorted((old, new)))
    shifts = np.arange(0, 8 * wide.itemsize, 8 * narrow.itemsize, dtype=wide)
    if old > new:
        words = t.op("Unsqueeze", t.op("BitCast", x, to=wide), [-1])
        return t.op("BitCast", t.cast(t.op("BitShift", words, shifts, direction="RIGHT"), narrow), to=type)
    parts = t.op("Split", t.cast(t.op("BitCast", x, to=narrow), wide), [1] * len(shifts), axis=-1, outputs=len(shifts))
    words = reduce(np.bitwise_or, (t.op("BitShift", *pair, direction="LEFT") for pair in zip(parts, shifts)))
    return t.op("BitCast", t.op("Squeeze", words, [-1]), to=type)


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
