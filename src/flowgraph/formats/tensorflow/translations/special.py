"""Special functions that ONNX lacks, in standard ops."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flowgraph.builder.routines.special import erfc, log_gamma
from flowgraph.builder.routines.tools import polynomial
from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.formats.tensorflow.translations.functions import gated
from flowgraph.ir.graph import Value


@translates("Erfc")
def _erfc(t: Site, x: Value) -> Any:
    return erfc(t.cast(x, t.dtype(x)))


# The gamma functions are computed in float64, by series that hold from this argument on.
_LARGE = 10
# The Bernoulli numbers of index 2, 4, 6 and so on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_MOST_TERMS = 100_000


def _in_doubles(formula: Callable[..., Any], t: Site, *inputs: Value) -> Any:
    return t.cast(formula(t, *(t.cast(each, "float64") for each in inputs)), t.dtype(inputs[0]))


def _ladder(x: Any) -> Any:
    """x, x + 1 and so on, on a new last axis."""
    return np.expand_dims(x, -1) + np.arange(_LARGE, dtype=np.float64)


def _digamma(t: Site, x: Any) -> Any:
    y = np.where(x < 0, 1 - x, x)
    z = y + _LARGE
    series = polynomial([*(_BERNOULLI[k - 1] / (2 * k) for k in range(len(_BERNOULLI), 0, -1)), 0.0], 1 / (z * z))
    value = np.log(z) - 0.5 / z - series - (1 / _ladder(y)).sum(-1)
    value = np.where(x < 0, value - math.pi / np.tan(math.pi * (x - np.rint(x))), value)
    return np.where((x < 0) & (x == np.floor(x)), np.nan, value)


def _power_sum(x: Any, q: Any) -> Any:
    """The sum of (q + k)^-x over all k from 0, for a positive q, by the formula of Euler and Maclaurin."""
    z = q + _LARGE
    tail, factor = z / (x - 1) + 0.5, x / z
    for k, number in enumerate(_BERNOULLI, 1):
        tail = tail + factor * (number / math.factorial(2 * k))
        factor = factor * ((x + (2 * k - 1)) / z) * ((x + 2 * k) / z)
    scale = z**-x
    return (_ladder(q) ** np.expand_dims(-x, -1)).sum(-1) + np.where(scale == 0, 0, scale * tail)


def _zeta(t: Site, x: Any, q: Any) -> Any:
    part, is_pole, is_odd = q - np.floor(q), (q <= 0) & (q == np.floor(q)), x % 2 == 1
    # The terms with a negative base are the difference of two such sums.
    negative = _power_sum(x, 1 - part) - _power_sum(x, 1 - q)
    value = _power_sum(x, np.where(q > 0, q, part)) + np.where(q > 0, 0, np.where(is_odd, -negative, negative))
    is_undefined = (x < 1) | ((q <= 0) & (x != np.floor(x))) | (is_pole & is_odd)
    return np.where(x == 1, np.inf, np.where(is_undefined, np.nan, np.where(is_pole, np.inf, value)))


def _polygamma(t: Site, n: Any, x: Any) -> Any:
    size = np.exp(log_gamma(n + 1)) * _zeta(t, n + 1, x)
    value = np.where(n == 0, _digamma(t, x), np.where(n % 2 == 0, -size, size))
    return np.where((n < 0) | (n != np.floor(n)) | ((n == 0) & (x == 0)), np.nan, value)


def _continued_fraction(t: Site, first: Any, terms: Callable[[Any], tuple[Any, Any]], wanted: Any) -> Any:
    """first + a1 / (b1 + a2 / (b2 + ...)) by Lentz's method, where `terms(n)` is (an, bn). NaN if it diverges."""

    def nonzero(x: Any) -> Any:
        return np.where(x == 0, 1e-150, x)

    def trip(n: Any, value: Any, above: Any, below: Any, moving: Any) -> list[Any]:
        a, b = terms(n)
        above, below = nonzero(b + a / above), 1 / nonzero(b + a * below)
        change = above * below
        return [n + 1, np.where(moving, value * change, value), above, below, moving & (abs(change - 1) > 1e-15)]

    start = nonzero(t.op("Expand", first, t.sizes(wanted)))
    _, value, _, _, moving = t.b.while_loop(
        lambda n, *rest: rest[-1].any() & (n < _MOST_TERMS), trip, [np.float64(1), start, start, start * 0, wanted]
    )
    return np.where(moving, np.nan, value)


def _incomplete_gamma(is_upper: bool, t: Site, *inputs: Value) -> Any:
    """Each side is computed where it is the smaller one, roughly, and is the complement of the other elsewhere."""
    a, x = gated(t, inputs)[0]
    low, valid = x < a + 1, (a > 0) & (x >= 0)

    def terms(n: Any) -> tuple[Any, Any]:
        k = np.floor(n / 2)
        of_lower = np.where(n == 2 * k, k, -(a + k)) * x
        return np.where(low, of_lower, n * (a - n)), np.where(low, a + n, x + 2 * n + 1 - a)

    fraction = _continued_fraction(t, np.where(low, a, x + 1 - a), terms, valid)
    part = np.where(np.isinf(x) | np.isinf(a), 0, np.exp(a * np.log(x) - x - log_gamma(a)) / fraction)
    value = np.where(valid, np.where(low ^ is_upper, part, 1 - part), np.nan)
    return value if is_upper else np.where(x == 0, 0, value)


def _incomplete_beta(t: Site, *inputs: Value) -> Any:
    a, b, x = gated(t, inputs)[0]
    high, invalid = x > (a + 1) / (a + b + 2), (a < 0) | (b < 0) | (a + b == 0) | (x < 0) | (x > 1)
    is_one, is_zero = (a == 0) | ((x == 1) & (b != 0)), (b == 0) | (x == 0)
    logarithm = a * np.log(x) + b * np.log1p(-x) + log_gamma(a + b) - log_gamma(a) - log_gamma(b)
    a, b, x = t.op("Where", high, b, a), t.op("Where", high, a, b), t.op("Where", high, 1 - x, x)

    def terms(n: Any) -> tuple[Any, Any]:
        k = np.floor(n / 2)
        return np.where(n == 2 * k, k * (b - k), -(a + k) * (a + b + k)) * x / ((a + n - 1) * (a + n)), 1.0

    part = np.exp(logarithm) / a / _continued_fraction(t, np.float64(1), terms, ~(invalid | is_one | is_zero))
    return np.where(invalid, np.nan, np.where(is_one, 1, np.where(is_zero, 0, np.where(high, 1 - part, part))))


_GAMMAS: dict[str, Callable[..., Any]] = {
    "Lgamma": lambda t, x: log_gamma(np.where(x == -np.inf, np.inf, x)),
    "Digamma": _digamma,
    "Zeta": _zeta,
    "Polygamma": _polygamma,
    "Igamma": partial(_incomplete_gamma, False),
    "Igammac": partial(_incomplete_gamma, True),
    "Betainc": _incomplete_beta,
}
for _name, _formula in _GAMMAS.items():
    translates(_name, _formula)(_in_doubles)
