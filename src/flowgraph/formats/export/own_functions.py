"""The elementary functions that ONNX lacks. They are computed in float64, and are exact where numpy's are."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flowgraph.formats.export.draft import Draft
from flowgraph.formats.export.rules import rewrites
from flowgraph.ir.graph import Node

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


_FORMULAS: dict[str, Callable[..., Any]] = {
    "flowgraph.Atan2": _angle,
    "flowgraph.Hypot": _hypotenuse,
    "flowgraph.Log2": partial(_logarithm, 2.0),
    "flowgraph.Log10": partial(_logarithm, 10.0),
}


@rewrites(" ".join(_FORMULAS))
def _in_doubles(b: Draft, node: Node) -> Any:
    return _FORMULAS[node.kind](*(x.astype("float64") for x in node.wired_inputs())).astype(node.outputs[0].dtype)
