"""Random ops whose numbers follow from a seed that is a tensor, as in Keras' Dropout. They are TensorFlow's numbers."""

from __future__ import annotations

from collections.abc import Callable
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


@translates("StatelessRandomGetKeyCounter", outputs="key counter")
def _key_and_counter(t: Site, seed: Value) -> Any:
    words = t.cast(seed, "uint64")
    a, b, c, d = t.op("flowgraph.Philox", _SCRAMBLER, words[:1], words[1:])
    return a | b << 32, t.op("Concat", c * 0, c | d << 32, axis=0)


@translates("StatelessRandomGetAlg", outputs="alg")
def _algorithm(t: Site) -> Any:
    return t.b.constant(np.int32(_PHILOX))


def _words(t: Site, shape: Value, key: Value, counter: Value, dtype: DType) -> list[Any]:
    """The four words of as many counters as fill the shape. A number of 64 bits takes two."""
    per_counter = 2 if dtype.itemsize == 8 else 4
    steps = t.cast(t.count_to((t.int64(shape).prod() + per_counter - 1) // per_counter), "uint64")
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
        radius, angle = np.sqrt(-2 * np.log(np.maximum(first, 1e-7))), 2 * np.pi * second
        normals += [t.cast(wave(angle) * radius, dtype) for wave in (np.sin, np.cos)]
    return normals


def _integers(t: Site, words: list[Any], dtype: DType, low: Value, high: Value) -> list[Any]:
    if dtype.itemsize == 8:
        words = [first | second << 32 for first, second in zip(words[::2], words[1::2])]
    span = t.provided(t.cast(t.int64(high) - t.int64(low), "uint64"), low < high, "minval must be below maxval")
    return [low + t.cast(word % span, dtype) for word in words]


def _drawn(
    convert: Callable[..., list[Any]], t: Site, shape: Value, key: Value, counter: Value, algorithm: Value | None,
    *bounds: Value, dtype: str = "float32",
) -> Any:  # fmt: skip
    if algorithm is not None and t.constant(algorithm, "algorithm") not in (_PHILOX, _ANY_ALGORITHM):
        raise BuildError("only the algorithm Philox is supported")
    wanted = t.dtype(bounds[0]) if bounds else dtype_of(dtype)
    columns = convert(t, _words(t, shape, key, counter, wanted), wanted, *bounds)
    numbers = t.flat(t.op("Concat", *(t.op("Unsqueeze", each, [1]) for each in columns), axis=1))
    return t.reshape(numbers[: t.int64(shape).prod()], shape)


def _drawn_from_seed(
    convert: Callable[..., list[Any]], t: Site, shape: Value, seed: Value, *bounds: Value, dtype: str = "float32"
) -> Any:
    key, counter = _key_and_counter(t, seed)
    return _drawn(convert, t, shape, key, counter, None, *bounds, dtype=dtype)


for _name, _convert in [("Uniform", _fractions), ("Normal", _normals), ("UniformInt", _integers)]:
    translates(f"StatelessRandom{_name}", _convert)(_drawn_from_seed)
    translates(f"StatelessRandom{_name}V2", _convert)(_drawn)
