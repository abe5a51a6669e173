"""Small whole and half powers of floats by multiplying, with twice the digits so that the errors do not add up."""

from __future__ import annotations

import math

from flowgraph.compiler import target
from flowgraph.compiler.expr import Expr, apply, equal, number, where

_LARGEST_EXPONENT = 16

# A number as the sum of a rounded one and of what that misses, which is None if it misses nothing.
Pair = tuple[Expr, Expr | None]


def is_by_products(exponent: float) -> bool:
    return abs(exponent) <= _LARGEST_EXPONENT and 2 * exponent % 1 == 0 and target.current().has_fma


def by_products(x: Expr, exponent: float) -> Expr:
    if exponent in (0, 1, -1):
        return {0: number(1, x.dtype), 1: x, -1: 1 / x}[int(exponent)]
    if exponent == -0.5:
        up = _headroom(x, 2.0**30)
        return _rounded(_reciprocal(_root(x * up * up))) * up
    base, count = ((x, None), abs(exponent)) if exponent % 1 == 0 else (_root(x), abs(2 * exponent))
    (high, low), last = _factors(_reciprocal(base) if exponent < 0 else base, round(count))
    up = _headroom(high, 256)
    return _rounded(_times((high * up, None if low is None else low * up), last)) * _headroom(high, 1 / 256)


def _headroom(x: Expr, factor: float) -> Expr:
    """A factor for what is small. Near the least normal number, the missing part would itself lose digits."""
    return where(abs(x) < 1, number(factor, x.dtype), 1)


def _rounded(x: Pair) -> Expr:
    """Beside a zero or an infinity, what is missing is no number."""
    high, low = x
    return high if low is None else where(abs(low) < abs(high), high + low, high)


def _root(x: Expr) -> Pair:
    root = apply("sqrt", where(equal(x, -math.inf), math.inf, x + 0))
    return root, apply("fma", -root, root, x) / (root + root)


def _reciprocal(x: Pair) -> Pair:
    high = 1 / x[0]
    rest = apply("fma", -x[0], high, 1)
    return high, (rest if x[1] is None else apply("fma", -x[1], high, rest)) * high


def _factors(x: Pair, count: int) -> tuple[Pair, Pair]:
    """Two lower powers whose product is this one."""
    lower = count - 1 if count % 2 else count // 2
    first = x if lower == 1 else _times(*_factors(x, lower))
    return first, x if count % 2 else first


def _times(a: Pair, b: Pair) -> Pair:
    high = a[0] * b[0]
    low = apply("fma", a[0], b[0], -high)
    for whole, missing in ((a[0], b[1]), (b[0], a[1])):
        low = low if missing is None else apply("fma", whole, missing, low)
    return high, low
