"""Special functions that ONNX lacks, in standard ops."""

from __future__ import annotations

import math
from functools import cache, reduce
from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.ir.graph import Value

# Beyond this, erfc is too small for a normal float64.
_ERFC_END = 26.5


def _squeezed(z: Any) -> Any:
    """Maps 0 to 1 and infinity to -1."""
    return (3 - z) / (3 + z)


@cache
def _erfc_polynomial(degree: int) -> list[float]:
    """P, highest power first, such that erfc(z) = exp(-z^2) P(_squeezed(z)) / (3 + z) for z >= 0."""
    # With so few bits the points have exact squares.
    points = np.round(np.linspace(0, math.sqrt(_ERFC_END), 1000) ** 2 * 2**16) / 2**16
    values = [math.erfc(z) * math.exp(z * z) * (3 + z) for z in points]
    fit = np.polynomial.Chebyshev.fit(_squeezed(points), values, degree)
    return list(map(float, fit.convert(kind=np.polynomial.Polynomial).coef[::-1]))


@translates("Erfc")
def _erfc(t: Site, x: Value) -> Any:
    """`1 - erf(x)` would lose the whole tail."""
    wide = t.cast(x, "float64")
    # Abs would have no slope at 0.
    z = np.minimum(t.op("Where", wide < 0, -wide, wide), 2 * _ERFC_END)
    u = _squeezed(z)
    total = reduce(lambda total, each: total * u + each, _erfc_polynomial(22 if x.dtype == np.float64 else 10))
    tail = np.exp(-z * z) * total / (3 + z)
    return t.cast(t.op("Where", wide < 0, 2 - tail, tail), t.dtype(x))
