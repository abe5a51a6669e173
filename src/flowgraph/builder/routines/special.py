"""Functions of `scipy.special`. They are reached through its ufuncs, so it has been imported by then."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from flowgraph.builder.operands import Operand
from flowgraph.builder.promotion import resolved
from flowgraph.builder.routines.table import rows
from flowgraph.builder.routines.tools import polynomial
from flowgraph.builder.wiring import Wiring

# Beyond this, erfc is too small for a normal float64.
_ERFC_END = 26.5
# From the nearest whole number above this on, Stirling's series is exact enough. Its terms are B(2k) / (2k (2k - 1)).
_LAST_REDUCED = 8
_STIRLING = [1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12]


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


def erfc(x: Any) -> Any:
    """`1 - erf(x)` would lose the whole tail."""
    wide = x.astype("float64")
    # Abs would have no slope at 0.
    z = np.minimum(np.where(wide < 0, -wide, wide), 2 * _ERFC_END)
    total = polynomial(_erfc_polynomial(22 if x.dtype == np.float64 else 10), _squeezed(z))
    tail = np.exp(-z * z) * total / (3 + z)
    return np.where(wide < 0, 2 - tail, tail).astype(x.dtype)


@cache
def _series_at_two() -> list[float]:
    """Taylor's, of the logarithm of the gamma function. Term k is (-1)^k (zeta(k) - 1) / k."""

    def zeta_less_one(k: int, end: int = 1000) -> Any:
        return math.fsum(n**-k for n in range(2, end)) + end**-k * (end / (k - 1) + 1 / 2 + k / (12 * end))

    return [*((-1) ** k * zeta_less_one(k) / k for k in range(26, 1, -1)), 1 - np.euler_gamma, 0.0]


def log_gamma(x: Any) -> Any:
    wide = x.astype("float64")
    size = abs(wide)
    is_small = size < _LAST_REDUCED + 0.5
    # Each branch gets harmless numbers where it is not chosen, which keeps NaN out of the gradient.
    small, large = np.where(is_small, size, 2), np.where(is_small, _LAST_REDUCED, size)
    whole = np.rint(small)
    rest = small - whole
    above = math.prod(np.where(whole > k, rest + k, 1) for k in range(2, _LAST_REDUCED))
    below = np.where(whole < 2, rest + 1, 1) * np.where(whole < 1, rest, 1)
    reduced = polynomial(_series_at_two(), rest) + np.log(above) - np.log(below)
    series = polynomial(_STIRLING, 1 / large / large) / large
    positive = np.where(is_small, reduced, (large - 0.5) * (np.log(large) - 1) + (math.log(math.tau) - 1) / 2 + series)
    mirrored = np.where(wide < 0, size, 0.5)
    sine = abs(np.sin(math.pi * (mirrored - np.rint(mirrored))))
    result = np.where(wide < 0, math.log(math.pi) - np.log(mirrored) - np.log(sine) - positive, positive)
    return np.where(size == np.inf, wide, result).astype(x.dtype)


def _logit(x: Any) -> Any:
    """Near one half, the quotient would round away the result."""
    is_central = abs(x - 0.5) < 0.25
    return np.where(is_central, 2 * np.arctanh(np.where(is_central, 2 * x - 1, 0)), np.log(x / (1 - x)))


def _times_log(log: Callable[[Any], Any], x: Any, y: Any) -> Any:
    """Zero times any logarithm is zero."""
    return x * log(np.where((x == 0) & (y == y) & ~np.isfinite(log(y)), 1, y))


_FORMULAS: dict[str, Callable[..., Any]] = {
    "erf": lambda b, x: b.op("Erf", x),
    "erfc": lambda b, x: erfc(x),
    "expit": lambda b, x: b.op("Sigmoid", x),
    "gammaln": lambda b, x: log_gamma(x),
    "log_expit": lambda b, x: -np.logaddexp(0, -x),
    "logit": lambda b, x: _logit(x),
    "ndtr": lambda b, x: (erfc(x.astype("float64") * -math.sqrt(0.5)) / 2).astype(x.dtype),
    "xlog1py": lambda b, x, y: _times_log(np.log1p, x, y),
    "xlogy": lambda b, x, y: _times_log(np.log, x, y),
}


def _special(name: str, b: Wiring, *operands: Operand) -> Any:
    return _FORMULAS[name](b, *resolved(b, getattr(sys.modules["scipy.special"], name), operands))


rows({f"scipy.special.{name}": partial(_special, name) for name in _FORMULAS})
