"""Reading images between their pixels. A read along one axis is a few taps, each an index with a weight."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array

Taps = list[tuple[Array, Array]]


def triangle(distance: Array) -> Any:
    return np.maximum(1 - abs(distance), 0)


def cubic(distance: Any, a: float = -0.75, where: Callable[..., Any] = np.where) -> Any:
    """Keys' cubic convolution kernel."""
    d = abs(distance)
    return where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, where(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0))


def nearest_taps(at: Array) -> Taps:
    return [(np.rint(at).astype(np.int64), np.ones_like(at))]


def linear_taps(at: Array) -> Taps:
    left = np.floor(at)
    return [(left.astype(np.int64), 1 - (at - left)), (left.astype(np.int64) + 1, at - left)]


def cubic_taps(at: Array) -> Taps:
    left = np.floor(at)
    return [(left.astype(np.int64) + step, cubic(at - left - step)) for step in range(-1, 3)]


def clamped(taps: Taps, size: int) -> Taps:
    return [(index.clip(0, size - 1), weight) for index, weight in taps]


def zero_outside(taps: Taps, size: int) -> Taps:
    return clamped([(index, np.where((index >= 0) & (index < size), weight, 0)) for index, weight in taps], size)


def corners(pixels: Array, image: Array, axes: Sequence[Taps]) -> Iterator[Array]:
    """The weighted reads of [images, *sizes, channels], one for each choice of taps, each as [*points, channels]."""
    for corner in itertools.product(*axes):
        indices, weights = zip(*corner)
        yield pixels[image, *indices] * reduce(np.multiply, weights)[..., None]


def channels_last(images: Array) -> Array:
    """A copy in which each point reads one contiguous run."""
    return np.ascontiguousarray(np.moveaxis(images, 1, -1))


def sample(images: Array, axes: Sequence[Taps]) -> Array:
    """Reads [batch, channels, *sizes] through taps of shape [batch, *points], giving [batch, channels, *points]."""
    image = np.arange(len(images)).reshape(-1, *[1] * (axes[0][0][0].ndim - 1))
    return np.moveaxis(reduce(np.add, corners(channels_last(images), image, axes)), -1, 1)
