"""The decompositions of the elementwise ops that ONNX lacks. Each is exact where numpy's function is."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flowgraph.ir.dtypes import kind_of
from flowgraph.ir.graph import Value
from flowgraph.ir.op import Emitter
from flowgraph.ops import elementwise  # noqa: F401  It holds the records.
from flowgraph.ops.registry import OWN, decomposition

# Multiplying by it is exact, and brings a number whose square would overflow back into range.
_SHRINK = 2.0**-600


def _logarithm(base: float, x: Any) -> Any:
    """The nearest power of the base is divided out first, which leaves nothing to round if x is that power."""
    most = math.floor(math.log(np.finfo(np.float64).max / 2, base))
    whole = np.rint(np.log(x) / math.log(base)).clip(-most, most)
    return whole + np.log(x / base**whole) / math.log(base)


def _has_sign_bit(x: Any) -> Any:
    return (x < 0) | (1 / x < 0)


def _angle(y: Any, x: Any) -> Any:
    slope = np.where(abs(y) == abs(x), abs(np.sign(y)), abs(y / x))
    angle = np.where(_has_sign_bit(x), math.pi - np.arctan(slope), np.arctan(slope))
    return angle * np.where(_has_sign_bit(y), -1.0, 1.0)


def _hypotenuse(x: Any, y: Any) -> Any:
    size = abs(x) + abs(y)
    scale = np.where(size > 1e150, _SHRINK, np.where(size < 1e-150, 1 / _SHRINK, 1.0))
    length = np.sqrt(np.square(x * scale) + np.square(y * scale)) / scale
    return np.where((abs(x) == np.inf) | (abs(y) == np.inf), np.inf, length)


def _cube_root(x: Any) -> Any:
    """One step of Newton's method makes up for the rounding of a third."""
    root = np.sign(x) * abs(x) ** (1 / 3)
    return np.where(np.isinf(x) | (x == 0), x, root + (x / (root * root) - root) / 3)


def _in_doubles(formula: Callable[..., Any], b: Emitter, *inputs: Value) -> Any:
    dtype = inputs[0].dtype
    return None if dtype is None else formula(*(x.astype("float64") for x in inputs)).astype(dtype)


_ROWS: dict[str, Callable[..., Any]] = {
    "Atan2": _angle,
    "Cbrt": _cube_root,
    "Hypot": _hypotenuse,
    "Log2": partial(_logarithm, 2.0),
    "Log10": partial(_logarithm, 10.0),
}
for _name, _formula in _ROWS.items():
    decomposition(_name, domain=OWN)(partial(_in_doubles, _formula))


def _rounds_up(remainder: Any, divisor: Value) -> Any:
    """Whether a quotient that was rounded towards zero, and left this remainder, lies above the true one."""
    return (remainder != 0) & ((remainder < 0) ^ (divisor < 0))


@decomposition("FloorDiv", domain=OWN)
def _floor_divide(b: Emitter, x: Any, y: Any) -> Any:
    if x.dtype is None:
        return None
    quotient = b.op("Div", x, y)
    if kind_of(x.dtype) == "int":
        return quotient - _rounds_up(x - quotient * y, y).astype(x.dtype)
    # Flooring the quotient would be off by one where it was rounded up to a whole number, as 1 / 0.1 is.
    remainder = np.fmod(x, y)
    return np.where(y == 0, quotient, np.rint((x - remainder) / y) - _rounds_up(remainder, y).astype(x.dtype))


@decomposition("Mod")
def _floored_modulo(b: Emitter, x: Any, y: Any, *, fmod: int) -> Any:
    if fmod:
        return None
    remainder = np.fmod(x, y)
    return np.where(_rounds_up(remainder, y), remainder + y, remainder)
