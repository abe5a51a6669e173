"""Random ops whose numbers follow from a seed that is a tensor, as in Keras' Dropout. They are TensorFlow's numbers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.attributes import dtype_of
from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.ir.dtypes import DType
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ops.common import limits

_PHILOX, _ANY_ALGORITHM = 1, 3
_SCRAMBLER = np.uint64(0x02461E29_3EC8F720)
_SINGLE = np.dtype(np.float32)
# The length of the series that TensorFlow sets aside for each number.
RESERVED = 256
# Fewer than four of so many normal draws lie within two deviations once in 10**15 times.
_CANDIDATES = 16


@translates("StatelessRandomGetKeyCounter", outputs="key counter")
def _key_and_counter(t: Site, seed: Value) -> Any:
    words = t.cast(seed, "uint64")
    a, b, c, d = t.op("flowgraph.Philox", _SCRAMBLER, words[:1], words[1:])
    return a | b << 32, t.op("Concat", c * 0, c | d << 32, axis=0)


@translates("StatelessRandomGetAlg", outputs="alg")
def _algorithm(t: Site) -> Any:
    return t.b.constant(np.int32(_PHILOX))


def _words(t: Site, key: Value, counter: Value, steps: Value) -> list[Any]:
    """The four words at each of some steps from the counter."""
    steps = t.cast(steps, "uint64")
    low = counter[0] + steps
    return list(t.op("flowgraph.Philox", key[0], low, counter[1] + t.cast(low < steps, "uint64")))


def _fractions(t: Site, words: list[Any], dtype: DType) -> list[Any]:
    if dtype.itemsize == 8:
        words = [high << 32 | low for high, low in zip(words[::2], words[1::2])]
    bits = limits(dtype).nmant
    return [t.cast(t.int64(word & (1 << bits) - 1), dtype) * 2.0**-bits for word in words]


def _normals(t: Site, words: list[Any], dtype: DType) -> list[Any]:
    """By the method of Box and Muller."""
    fractions, normals = _fractions(t, words, dtype if dtype.itemsize == 8 else _SINGLE), []
    for first, second in zip(fractions[::2], fractions[1::2]):
        radius = np.sqrt(-2 * _rounded(np.log, np.maximum(first, 1e-7)))
        angle = _rounded(lambda turns: 2 * np.pi * turns, second)
        normals += [t.cast(_rounded(wave, angle) * radius, dtype) for wave in (np.sin, np.cos)]
    return normals


def _rounded(function: Callable[[Any], Any], x: Any) -> Any:
    """Rounded once, as the C library that TensorFlow calls does for nearly all arguments."""
    return function(x.astype(np.float64)).astype(x.dtype)


def _side_by_side(t: Site, columns: list[Any]) -> Any:
    return t.op("Concat", *(t.op("Unsqueeze", each, [-1]) for each in columns), axis=-1)


def _truncated(t: Site, key: Value, counter: Value, groups: Any, dtype: DType) -> Any:
    """Each group has a stretch of the series to itself, and takes the first draws within two deviations."""
    size = _group_size(dtype)
    steps = t.op("Unsqueeze", groups, [1]) * (size * RESERVED // 4) + np.arange(_CANDIDATES // size)
    draws = _side_by_side(t, _normals(t, _words(t, key, counter, steps), dtype if size == 2 else _SINGLE))
    draws = t.op("Reshape", draws, [-1, _CANDIDATES])
    _, firsts = t.op("TopK", t.op("Where", abs(draws) < 2, np.arange(_CANDIDATES, 0, -1), 0), [size])
    return t.cast(t.op("GatherElements", draws, firsts, axis=1), dtype)


def _integers(t: Site, words: list[Any], dtype: DType, low: Value, high: Value) -> list[Any]:
    if dtype.itemsize == 8:
        words = [first | second << 32 for first, second in zip(words[::2], words[1::2])]
    span = t.provided(t.cast(t.int64(high) - t.int64(low), "uint64"), low < high, "minval must be below maxval")
    return [low + t.cast(word % span, dtype) for word in words]


def _group_size(dtype: DType) -> int:
    """How many numbers four words make."""
    return 2 if dtype.itemsize == 8 else 4


def _in_groups(
    convert: Callable[..., list[Any]], t: Site, key: Value, counter: Value, groups: Value, dtype: DType, *bounds: Value
) -> Any:
    return _side_by_side(t, convert(t, _words(t, key, counter, groups), dtype, *bounds))


# Each gives a row of numbers for each of some groups.
DISTRIBUTIONS: dict[str, Callable[..., Any]] = {
    "RandomUniform": partial(_in_groups, _fractions),
    "RandomNormal": partial(_in_groups, _normals),
    "RandomUniformInt": partial(_in_groups, _integers),
    "TruncatedNormal": _truncated,
}


def drawn(
    distribution: str, t: Site, shape: Value, key: Value, counter: Value, algorithm: Value | None,
    *bounds: Value, dtype: str = "float32",
) -> Any:  # fmt: skip
    if algorithm is not None and t.constant(algorithm, "algorithm") not in (_PHILOX, _ANY_ALGORITHM):
        raise BuildError("only the algorithm Philox is supported")
    wanted = t.dtype(bounds[0]) if bounds else dtype_of(dtype)
    count, size = t.int64(shape).prod(), _group_size(wanted)
    rows = DISTRIBUTIONS[distribution](t, key, counter, t.count_to((count + size - 1) // size), wanted, *bounds)
    return t.reshape(t.flat(rows)[:count], shape)


def _drawn_from_seed(
    distribution: str, t: Site, shape: Value, seed: Value, *bounds: Value, dtype: str = "float32"
) -> Any:
    key, counter = _key_and_counter(t, seed)
    return drawn(distribution, t, shape, key, counter, None, *bounds, dtype=dtype)


for _name in DISTRIBUTIONS:
    translates(f"Stateless{_name}", _name)(_drawn_from_seed)
    translates(f"Stateless{_name}V2", _name)(drawn)
