"""Changing a part of a tensor that numpy's basic indexing selects, which needs no table of positions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.op import Emitter
from flowgraph.ops.common import WHOLE, choice
from flowgraph.ops.registry import OWN, decomposition
from flowgraph.ops.signatures import INDEXES, like_first_input, own_op

_MARKS = {":": WHOLE, ".": ..., "+": None}
_COMBINERS = {"none": None, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def key_of(pattern: str, numbers: Iterable[Any]) -> tuple[Any, ...]:
    """The index that the `pattern` and the `numbers` of an UpdateSlice stand for."""
    left = list(numbers)
    if set(pattern) - {*_MARKS, "i", "s"} or pattern.count("i") + 3 * pattern.count("s") != len(left):
        raise ValueError(f"{pattern!r} is not the pattern of an index with {len(left)} numbers")
    take = iter(left).__next__
    return tuple(
        take() if mark == "i" else slice(take(), take(), take()) if mark == "s" else _MARKS[mark] for mark in pattern
    )


@own_op("UpdateSlice", "data: T, updates: T, numbers* -> result: T", like_first_input, numbers=INDEXES)
def update_slice(data: Array, updates: Array, *numbers: Array, pattern: str, reduction: str = "none") -> Array:
    """A copy of `data` after `data[index] = updates`, or after combining the two by add, mul, max or min.

    `pattern` has a mark for each entry of the index: `:` for a whole axis, `.` for an ellipsis, `+` for a new axis,
    `i` for one of the scalar `numbers`, and `s` for three of them, which are a slice's start, stop and step.
    """
    if any(each.ndim for each in numbers):
        raise ValueError("each index and each bound of a slice must be a scalar")
    result = np.array(data, order="C")
    part = result[key_of(pattern if "." in pattern else f"{pattern}.", map(int, numbers))]
    combine = choice("reduction", reduction, _COMBINERS)
    part[...] = updates if combine is None else combine(part, updates)
    return result


@decomposition("UpdateSlice", domain=OWN)
def _by_positions(b: Emitter, data: Any, updates: Any, *numbers: Any, pattern: str, reduction: str) -> Any:
    shape = b.op("Shape", data)
    if set(pattern) == {"i"}:
        place = np.stack(numbers).astype("int64")[None]
        spread = np.broadcast_to(updates, np.concatenate([[1], shape[len(numbers) :]]))
        return b.op("ScatterND", data, place, spread, reduction=reduction)
    places = b.op("Range", 0, b.op("Size", data), 1).reshape(shape)[key_of(pattern, numbers)][None]
    spread = np.broadcast_to(updates, b.op("Shape", places))
    return b.op("ScatterElements", data.ravel(), places.ravel(), spread.ravel(), reduction=reduction).reshape(shape)
