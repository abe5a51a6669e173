"""The derivatives of elementwise ops and activations."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from flowgraph.autodiff.site import InputSite, Rule
from flowgraph.control.structured import Var
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ir.types import fixed_shape


def _step(s: InputSite, test: Any, if_true: Any, if_false: Any = 0) -> Any:
    """Chooses between two slopes, which may both be numbers."""
    one, other = (
        each if isinstance(each, Value) else s.replay.b.literal(each, s.x.dtype) for each in (if_true, if_false)
    )
    return np.where(test, one, other)


def _power(s: InputSite) -> Any:
    base, exponent = s.input(0), s.op("CastLike", s.input(1), s.y) if s.input(1).dtype != s.y.dtype else s.input(1)
    if s.index == 0:
        # The guards keep 0 * inf out of the derivatives of x ** 0 and 0 ** y.
        return s.g * exponent * base ** (np.where(exponent == 0, 1, exponent) - 1)
    return (s.g * s.y * np.log(np.where(base == 0, 1, base))).astype(s.x.dtype)


def _angle(s: InputSite) -> Any:
    """It divides by the radius twice, since the square may overflow."""
    radius = np.hypot(s.input(0), s.input(1))
    return s.g * ((-s.input(0) if s.index else s.input(1)) / radius / radius)


def _hits(s: InputSite, index: int) -> Any:
    return (s.input(index) == s.y).astype(s.y.dtype)


def _share_of_a_tie(s: InputSite) -> Any:
    first, *others = (_hits(s, index) for index in range(len(s.step.inputs)))
    return s.g / np.maximum(sum(others, first), 1)


def _extreme(s: InputSite) -> Any:
    """Inputs that tie share the gradient."""
    return s.once(_share_of_a_tie) * _hits(s, s.index)


def _clip(s: InputSite) -> Any:
    x, low, high = map(s.input, range(3))
    raised = x if low is None else np.maximum(x, low)
    above = s.replay.b.literal(False) if high is None else raised > high
    below = s.replay.b.literal(False) if low is None else (x < low) & ~above
    return np.where([~(below | above), below, above][s.index], s.g, 0)


def _gelu(s: InputSite) -> Any:
    x = s.x
    if s["approximate"] == "tanh":
        scale = math.sqrt(2 / math.pi)
        t = np.tanh(scale * (x + 0.044715 * x * x * x))
        return s.g * 0.5 * (1 + t + x * (1 - t * t) * scale * (1 + 3 * 0.044715 * x * x))
    return s.g * (0.5 * (1 + s.op("Erf", x * math.sqrt(0.5))) + x * np.exp(x * x * -0.5) / math.sqrt(2 * math.pi))


def _mish(s: InputSite) -> Any:
    t = np.tanh(s.op("Softplus", s.x))
    return s.g * (t + s.x * (1 - t * t) * s.op("Sigmoid", s.x))


def _swish(s: InputSite) -> Any:
    gate = s.op("Sigmoid", s.x * s["alpha"])
    return s.g * (gate + s["alpha"] * s.y * (1 - gate))


def _dropout(s: InputSite) -> Any:
    if s.input(2) is None:
        return None if s.index else s.g
    if len(s.step.outputs) < 2:
        raise BuildError("it does not give out its mask, which takes `outputs=2`")
    is_training, ratio = s.input(2).reshape(()), 0.5 if s.input(1) is None else s.input(1).reshape(()).astype(s.y.dtype)
    scaled = s.g / (1 - np.where(is_training, s.replay.b.literal(1, s.y.dtype) * ratio, 0))
    if s.index:
        return np.where(is_training, (scaled * s.y).sum(), 0).astype(s.x.dtype).reshape(s.shape())
    return np.where(s.replay.value(s.step.outputs[1]), scaled, 0)


def _quotient(s: InputSite) -> Any:
    return np.rint((s.input(0) - s.y) / s.input(1))


# These give a result of the output's shape, which is then summed down to the input's.
_BROADCASTING: dict[str, Rule] = {
    "Add": lambda s: s.g,
    "Sum": lambda s: s.g,
    "Expand": lambda s: s.g,
    "Mean": lambda s: s.g / len(s.step.inputs),
    "Sub": lambda s: -s.g if s.index else s.g,
    "Mul": lambda s: s.g * s.input(1 - s.index),
    "Div": lambda s: -s.g * s.y / s.x if s.index else s.g / s.input(1),
    "Mod": lambda s: -s.g * _quotient(s) if s.index else s.g,
    "Pow": _power,
    "flowgraph.Atan2": _angle,
    "flowgraph.Hypot": lambda s: s.g * (s.x / np.where(s.y == 0, 1, s.y)),
    "Max": _extreme,
    "Min": _extreme,
    "Clip": _clip,
    "Where": lambda s: np.where(s.input(0), s.g, 0) if s.index == 1 else np.where(s.input(0), 0, s.g),
    "PRelu": lambda s: s.g * _step(s, s.input(0) < 0, s.input(1 - s.index), 1 - s.index),
}

_UNARY: dict[str, Rule] = {
    "flowgraph.EnsureShape": lambda s: s.g,
    # As in TensorFlow, each read counts as the variable itself, whatever was assigned before it.
    "flowgraph.ReadVariable": lambda s: s.g,
    "flowgraph.AssignVariable": lambda s: s.g if s.index else None,
    "Neg": lambda s: -s.g,
    "Abs": lambda s: s.g * np.sign(s.x),
    "Reciprocal": lambda s: -s.g * s.y * s.y,
    "Sqrt": lambda s: s.g * 0.5 / s.y,
    "flowgraph.Cbrt": lambda s: s.g / (3 * s.y * s.y),
    "Exp": lambda s: s.g * s.y,
    "Expm1": lambda s: s.g * (s.y + 1),
    "Log": lambda s: s.g / s.x,
    "flowgraph.Log2": lambda s: s.g / s.x / math.log(2),
    "flowgraph.Log10": lambda s: s.g / s.x / math.log(10),
    "Log1p": lambda s: s.g / (s.x + 1),
    "Sin": lambda s: s.g * np.cos(s.x),
    "Cos": lambda s: -s.g * np.sin(s.x),
    "Tan": lambda s: s.g * (1 + s.y * s.y),
    "Asin": lambda s: s.g / np.sqrt(1 - s.x * s.x),
    "Acos": lambda s: -s.g / np.sqrt(1 - s.x * s.x),
    "Atan": lambda s: s.g / (1 + s.x * s.x),
    "Sinh": lambda s: s.g * np.cosh(s.x),
    "Cosh": lambda s: s.g * np.sinh(s.x),
    "Tanh": lambda s: s.g * (1 - s.y * s.y),
    "Asinh": lambda s: s.g / np.cosh(s.y),
    "Acosh": lambda s: s.g / np.sinh(s.y),
    "Atanh": lambda s: s.g / (1 - s.x * s.x),
    "Erf": lambda s: s.g * np.exp(-s.x * s.x) * (2 / math.sqrt(math.pi)),
    "Sigmoid": lambda s: s.g * s.y * (1 - s.y),
    "Softplus": lambda s: s.g * s.op("Sigmoid", s.x),
    "Softsign": lambda s: s.g / np.square(1 + abs(s.x)),
    "Relu": lambda s: np.where(s.x > 0, s.g, 0),
    "ThresholdedRelu": lambda s: np.where(s.x > s["alpha"], s.g, 0),
    "Shrink": lambda s: np.where(abs(s.x) > s["lambd"], s.g, 0),
    "LeakyRelu": lambda s: s.g * _step(s, s.x < 0, s["alpha"], 1),
    "Elu": lambda s: s.g * _step(s, s.x < 0, s.y + s["alpha"], 1),
    "Celu": lambda s: s.g * _step(s, s.x < 0, s.y / s["alpha"] + 1, 1),
    "Selu": lambda s: s.g * _step(s, s.x <= 0, s.y + s["alpha"] * s["gamma"], s["gamma"]),
    "HardSigmoid": lambda s: s.g * _step(s, (s.y > 0) & (s.y < 1), s["alpha"]),
    "HardSwish": lambda s: s.g * _step(s, s.x < 3, _step(s, s.x > -3, s.x / 3 + 0.5), 1),
    "Gelu": _gelu,
    "Mish": _mish,
    "Dropout": _dropout,
    "Swish": _swish,
    "Cast": lambda s: s.g.astype(s.x.dtype),
    "CastLike": lambda s: s.g.astype(s.x.dtype),
    "Softmax": lambda s: s.y * (s.g - (s.g * s.y).sum(s["axis"], keepdims=True)),
    "LogSoftmax": lambda s: s.g - np.exp(s.y) * s.g.sum(s["axis"], keepdims=True),
    "CumSum": lambda s: s.op("CumSum", s.g, s.input(1), exclusive=s["exclusive"], reverse=1 - s["reverse"]),
}


def _arrays(s: InputSite) -> set[Var]:
    """The inputs that may be more than scalars."""
    return {var for var in s.step.inputs if var is not None and fixed_shape(var.type) != ()}


def _summed_down(rule: Rule) -> Rule:
    def summed(s: InputSite) -> Any:
        share, shape = rule(s), fixed_shape(s.var().type)
        is_only_array = s.step.node.kind != "Expand" and s.once(_arrays) <= {s.var()}
        if is_only_array or (shape is not None and shape == fixed_shape(s.step.outputs[0].type)):
            return share
        return s.op("flowgraph.Unbroadcast", share, s.shape())

    return summed


RULES = {kind: _summed_down(rule) for kind, rule in _BROADCASTING.items()} | _UNARY
