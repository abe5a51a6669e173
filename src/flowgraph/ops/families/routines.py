"""What numpy's functions on tensors need, and standard ops would do far more slowly or not at all."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import INT64
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Emitter, Trait
from flowgraph.ir.types import TensorType, Type
from flowgraph.ops.common import axis_of, choice, widened
from flowgraph.ops.families.nn_common import tensor
from flowgraph.ops.registry import OWN, decomposition
from flowgraph.ops.signatures import BOOLS, NUMBERS, like_first_input, own_op


@own_op("Require", "x: T, condition: B -> y: T", like_first_input, B=BOOLS)
def require(x: Array, condition: Array, *, message: str) -> Array:
    """Its input, but the run fails with the message unless all of the condition is true."""
    if not condition.all():
        raise ValueError(message)
    return x


@decomposition("Require", domain=OWN)
def _by_an_index_that_fails(b: Emitter, x: Any, condition: Any, *, message: str) -> Any:
    return b.op("Gather", x[None], (~condition.all()).astype(INT64))


@own_op("CumMax", "x: T -> y: T", like_first_input, T=NUMBERS)
def cum_max(x: Array, *, axis: int = 0, largest: int = 1) -> Array:
    """The largest or the smallest element so far along an axis. A NaN spreads."""
    return (np.maximum if largest else np.minimum).accumulate(x, axis_of(axis, x.ndim))


@own_op(
    "SearchSorted", "sorted: T, values: T -> places", lambda node: [TensorType(INT64, node.input(1).static_shape)],
    traits=Trait.FLAT, T=NUMBERS,
)  # fmt: skip
def search_sorted(sorted: Array, values: Array, *, right: int = 0) -> Any:
    """For each value, how many elements of a rising vector are less or, with `right`, not greater. NaN is greatest."""
    return np.searchsorted(widened(sorted), widened(values), "right" if right else "left").astype(INT64, copy=False)


def _convolution_type(node: Node) -> list[Type]:
    match node.input(0).static_shape, node.input(1).static_shape:
        case (int(length),), (int(taps),) if 0 < taps <= length:
            return [tensor(node.input(0).dtype, (stretch(length, taps, node.attributes["mode"])[1],))]
    return [tensor(node.input(0).dtype, (None,))]


def stretch(length: Any, taps: Any, mode: str) -> Any:
    """The start and the length of the part of a full convolution that a mode keeps."""
    parts = {"full": (0, length + taps - 1), "same": ((taps - 1) // 2, length), "valid": (taps - 1, length - taps + 1)}
    return choice("mode", mode, parts)


@own_op("Convolve", "x: T, taps: T -> y: T", _convolution_type, T=NUMBERS)
def convolve(x: Array, taps: Array, *, mode: str = "full") -> Array:
    """`np.convolve` of a vector with one that is not longer."""
    if x.ndim != 1 or taps.ndim != 1 or not 0 < taps.size <= x.size:
        raise ValueError("it needs two vectors that are not empty, and the longer one first")
    start, count = stretch(x.size, taps.size, mode)
    whole = np.convolve(widened(x), widened(taps), "valid" if mode == "valid" else "full")
    return (whole if mode == "valid" else whole[start : start + count]).astype(x.dtype, copy=False)


@decomposition("Convolve", domain=OWN)
def _by_windows(b: Emitter, x: Any, taps: Any, *, mode: str) -> Any:
    length, width = x.size, taps.size
    start, count = stretch(length, width, mode)
    places = b.op("Range", start, start + count, 1)[:, None] - b.op("Range", 0, width, 1)
    terms = np.where((places >= 0) & (places < length), x[places.clip(0, length - 1)] * taps, 0)
    return terms.sum(1, x.dtype)
