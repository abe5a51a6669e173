"""Random numbers that follow from a key alone, and are the same on every engine.

>>> import flowgraph as fg
>>> first, second = fg.random.split(fg.random.key(0))
>>> fg.random.integers(first, 1, 7, (5,)).shape
(5,)
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from flowgraph.builder import GraphBuilder
from flowgraph.builder.indexing import broadcast_to
from flowgraph.builder.indexing import integers as sizes_of
from flowgraph.builder.operands import Operand
from flowgraph.builder.promotion import as_tensor, is_whole
from flowgraph.builder.routines.tools import polynomial, positions, require
from flowgraph.ir.dtypes import as_dtype
from flowgraph.ir.errors import BuildError
from flowgraph.programs.function import staged

__all__ = ["fold_in", "integers", "key", "normal", "split", "uniform"]

_LOW_HALF = 2**32 - 1
# Taylor's series of sin(pi x) / x and of 2 atanh(x) / x, in powers of x squared.
_SINE = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)][::-1]
_LOGARITHM = [2 / (2 * k + 1) for k in range(11)][::-1]


def _whole(b: GraphBuilder, number: Operand, what: str) -> Any:
    if not is_whole(tensor := as_tensor(b, number)):
        raise BuildError(f"{what} must be an integer, and not {number!r:.60}.")
    return tensor


def _halves(x: Any) -> list[Any]:
    wide = x.astype("uint64")
    return [(wide >> 32).astype("uint32"), (wide & _LOW_HALF).astype("uint32")]


def _hashed(b: GraphBuilder, key: Operand, counters: Any) -> Any:
    """Two words of 32 bits for each counter."""
    words = as_tensor(b, key)
    if words.dtype != np.uint32 or not words.type.admits((2,)):
        raise BuildError(f"{words!r} is no key. Use `fg.random.key(seed)`, or one row of what `split` gives.")
    words = require(b, words, words.shape[-1] == 2, "a key has two words")
    return b.op("flowgraph.Threefry", words[0], words[1], *_halves(counters))


def _counters(b: GraphBuilder, shape: Any) -> Any:
    sizes = sizes_of(b, shape)
    return positions(b, require(b, sizes, sizes >= 0, "a shape has no negative size").prod()).reshape(sizes)


def _bits(b: GraphBuilder, key: Operand, counters: Any) -> Any:
    high, low = (each.astype("uint64") for each in _hashed(b, key, counters))
    return high << 32 | low


def _dtype(given: Any, kinds: str, what: str) -> Any:
    if (dtype := as_dtype(given)).kind not in kinds or dtype.type.__module__ != "numpy":
        raise BuildError(f"These draws are {what} of one of numpy's dtypes, and not {dtype}.")
    return dtype


@staged
def key(b: GraphBuilder, seed: Operand) -> Any:
    """The key for an integer: a `uint32` vector of two."""
    return np.stack(_halves(_whole(b, seed, "A seed").reshape(())))


@staged
def split(b: GraphBuilder, key: Operand, n: Operand = 2) -> Any:
    """`n` new keys, as rows. Draw from those, and no more from the old key."""
    return np.stack(_hashed(b, key, _counters(b, n)), -1)


@staged
def fold_in(b: GraphBuilder, key: Operand, number: Operand) -> Any:
    """One row of `split`, such as that for a loop's index."""
    return np.stack(_hashed(b, key, _whole(b, number, "What is folded in").reshape(())))


@staged
def uniform(b: GraphBuilder, key: Operand, shape: Any = (), dtype: Any = float) -> Any:
    """From 0 up to, but not including, 1."""
    dtype, counters = _dtype(dtype, "f", "floats"), _counters(b, shape)
    bits = _bits(b, key, counters) if dtype.itemsize == 8 else np.bitwise_xor(*_hashed(b, key, counters))
    digits = int(np.finfo(dtype).nmant)
    return (bits >> (8 * bits.dtype.itemsize - digits)).astype(f"i{bits.dtype.itemsize}").astype(dtype) * 2.0**-digits


@staged
def normal(b: GraphBuilder, key: Operand, shape: Any = (), dtype: Any = float) -> Any:
    """With the mean 0 and the variance 1, by Box and Muller's method."""
    dtype, counters = _dtype(dtype, "f", "floats"), _counters(b, shape)
    first, second = ((_bits(b, key, 2 * counters + k) >> 11).astype("int64") | 1 for k in range(2))
    # Engines round `log` and `sin` in ways of their own, but plain arithmetic alike.
    power = np.rint(np.log(first.astype(float)) / math.log(2))
    mantissa = first / (1 << power.astype("uint64")).astype(float)
    ratio, angle = (mantissa - 1) / (mantissa + 1), second * 2.0**-53 - 0.5
    logarithm = polynomial(_LOGARITHM, ratio * ratio) * ratio + (power - 53) * math.log(2)
    return (np.sqrt(-2 * logarithm) * polynomial(_SINE, angle * angle) * angle).astype(dtype)


def _high_product(x: Any, y: Any) -> Any:
    """The upper 64 of the 128 bits."""
    (x1, x0), (y1, y0) = ((each >> 32, each & _LOW_HALF) for each in (x, y))
    middle = x1 * y0 + (x0 * y0 >> 32)
    return x1 * y1 + (middle >> 32) + (x0 * y1 + (middle & _LOW_HALF) >> 32)


@staged
def integers(
    b: GraphBuilder, key: Operand, low: Operand, high: Operand = None, shape: Any = None, dtype: Any = int
) -> Any:
    """From `low` up to, but not including, `high`. As in numpy, a single bound is the upper one."""
    limits = np.iinfo(dtype := _dtype(dtype, "iu", "integers"))
    low, high = (_whole(b, each, "A bound") for each in ((0, low) if high is None else (low, high)))
    fits = (low < high) & (low >= limits.min) & (np.maximum(high, 1) - 1 <= limits.max)
    span = require(b, high.astype("uint64") - low.astype("uint64"), fits, f"the bounds must rise, and lie in {dtype}")
    counters = _counters(b, span.shape if shape is None else shape)
    span = broadcast_to(b, span, np.shape(counters))
    # The span times a fraction of 128 bits, which leaves no bias that could be seen.
    upper, lower = (_bits(b, key, 2 * counters + k) for k in range(2))
    carry = _high_product(lower, span)
    return (low.astype("uint64") + _high_product(upper, span) + (upper * span + carry < carry)).astype(dtype)
