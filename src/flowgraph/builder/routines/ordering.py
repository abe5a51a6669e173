"""Sorting, searching, counting, and sets."""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flowgraph.builder.indexing import as_index
from flowgraph.builder.operands import Operand, listed
from flowgraph.builder.promotion import as_tensor, astype, in_any_dtype, kind, promoted
from flowgraph.builder.routines.table import Lifted, routine, rows
from flowgraph.builder.routines.tools import axis_in, flat_unless, one_of, positions, rank, require
from flowgraph.builder.routines.ufuncs import truth
from flowgraph.builder.wiring import Wiring

# Every sort here is stable, which each of these allows.
_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")
_record: Callable[..., Any] = namedtuple


def in_order(b: Wiring, x: Any, axis: int, first: Operand, count: Operand) -> Any:
    """A stretch of the sorted elements."""
    return in_any_dtype(b, "flowgraph.Sort", x, first, count, axis=axis)


def ranking(b: Wiring, x: Any, axis: int | None, descending: bool = False) -> Any:
    """Where each of the sorted elements comes from."""
    x, axis = flat_unless(x, axis)
    numbers = x.astype("uint8") if kind(x) == "bool" else x
    return b.op("TopK", numbers, np.shape(x)[axis, None], axis=axis, largest=int(descending))[1].reshape(np.shape(x))


@routine("sort")
def _sort(b: Wiring, x: Lifted, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    one_of("kind", kind, _KINDS)
    x, axis = flat_unless(x, axis)
    return in_order(b, x, axis, 0, x.shape[axis]).reshape(np.shape(x))


@routine("argsort")
def _argsort(b: Wiring, x: Lifted, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    one_of("kind", kind, _KINDS)
    return ranking(b, x[None] if x.ndim == 0 else x, axis)


@routine("lexsort")
def _lexsort(b: Wiring, arrays: Lifted, axis: int = -1) -> Any:
    order = arrays[0].argsort(axis)
    for key in arrays[1:]:
        key = key.reshape(np.shape(order))
        order = np.take_along_axis(order, np.take_along_axis(key, order, axis).argsort(axis), axis)
    return order


@routine("searchsorted")
def _searchsorted(b: Wiring, x: Lifted, v: Lifted, side: str = "left", sorter: Lifted = None) -> Any:
    rank(x, 1, 1)
    is_right = one_of("side", side, ("left", "right")) == "right"
    return in_any_dtype(
        b, "flowgraph.SearchSorted", *promoted(b, [x if sorter is None else x[sorter], v]), right=is_right
    )


@routine("digitize")
def _digitize(b: Wiring, x: Lifted, bins: Lifted, right: bool = False) -> Any:
    rises, falls = (bins[1:] >= bins[:-1]).all(), (bins[1:] <= bins[:-1]).all()
    rising = require(b, np.where(rises, bins, bins[::-1]), rises | falls, "the bins must rise or fall")
    found = np.searchsorted(rising, x, "left" if right else "right")
    return np.where(rises, found, bins.shape[0] - found)


@routine("nonzero")
def _nonzero(b: Wiring, x: Lifted) -> Any:
    places = b.op("NonZero", truth(b, x))
    return tuple(places[axis] for axis in range(rank(x, 1)))


@routine("bincount")
def _bincount(b: Wiring, x: Lifted, weights: Lifted = None, minlength: Operand = 0) -> Any:
    rank(x, 1, 1)
    bins = astype(b, x if kind(x) == "bool" else as_index(b, x), "int64")
    bins = require(b, bins, (bins.min(initial=0) >= 0) & (minlength >= 0), "`bincount` takes no negative number")
    terms = 1 if weights is None else weights.astype(float).reshape(x.shape[0])
    length = np.maximum(bins.max(initial=-1) + 1, minlength)
    counts: Any = np.zeros_like(bins, int if weights is None else float, shape=length)
    return counts.at[bins].add(terms)


@routine("unique")
def _unique(
    b: Wiring, x: Lifted, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False,
    axis: int | None = None, *, equal_nan: bool = True, sorted: bool = True,
) -> Any:  # fmt: skip
    data, along = flat_unless(x, axis)
    if data.ndim == 1 and kind(x) != "string" and not (return_index or return_inverse or return_counts):
        ordered = np.sort(data)
        is_new = (ordered[1:] != ordered[:-1]) & ((ordered[:-1] == ordered[:-1]) | (not equal_nan))
        return ordered[np.concatenate([np.ones_like(ordered[:1], bool), is_new])]
    keys = np.moveaxis(data, along, 0)
    if kind(x) == "float" and (data.ndim > 1 or not equal_nan):
        # A further column makes each slice that has a NaN differ from all others.
        keys = keys.reshape(keys.shape[0], math.prod(keys.shape[1:]))
        keys = np.column_stack([keys, np.isnan(keys).any(1) * positions(b, keys.shape[0])])
    _, firsts, inverse, counts = b.op("Unique", keys, axis=0, outputs=4)
    extras = [firsts, inverse.reshape(np.shape(x) if axis is None else keys.shape[0]), counts]
    wanted = [each for each, is_wanted in zip(extras, (return_index, return_inverse, return_counts)) if is_wanted]
    return (data.take(firsts, along), *wanted) if wanted else data.take(firsts, along)


def _named_unique(name: str, *fields: str) -> Any:
    result = _record(name, ["values", *fields])
    flags = [each in fields for each in ("indices", "inverse_indices", "counts")]
    return lambda b, x: result(*_unique(b, x, flags[0], flags[1], flags[2], equal_nan=False))


@routine("isin")
def _isin(b: Wiring, x: Lifted, test_elements: Lifted, assume_unique: bool = False, invert: bool = False) -> Any:
    known = np.sort(test_elements, None)
    # One spare element gives a search that ends past the last something to read.
    found = np.searchsorted(known, x)
    is_in = (found < known.shape[0]) & (np.pad(known, (0, 1))[found] == x)
    return ~is_in if invert else is_in


def _filtered(keep: bool, b: Wiring, x: Any, y: Any) -> Any:
    distinct = np.unique(x)
    return distinct[np.isin(distinct, y, invert=not keep)]


@routine("intersect1d")
def _intersect(b: Wiring, x: Lifted, y: Lifted) -> Any:
    return _filtered(True, b, *promoted(b, [x, y]))


@routine("setdiff1d")
def _difference(b: Wiring, x: Lifted, y: Lifted) -> Any:
    return _filtered(False, b, x, y)


@routine("unravel_index")
def _unravel_index(b: Wiring, indices: Lifted, shape: Any) -> Any:
    sizes, left = listed(shape), astype(b, as_index(b, indices), "int64")
    left = require(b, left, (left >= 0) & (left < math.prod(sizes)), "an index is beyond the shape")
    places: list[Any] = []
    for size in sizes[::-1]:
        left, place = divmod(left, size)
        places.insert(0, place)
    return tuple(places)


@routine("ravel_multi_index")
def _ravel_multi_index(b: Wiring, arrays: Lifted, dims: Sequence[Operand]) -> Any:
    total = require(b, 0, len(arrays) == len(listed(dims)), "there must be one index for each size")
    for index, size in zip(arrays, listed(dims)):
        place = astype(b, as_index(b, index), "int64")
        total = total * size + require(b, place, (place >= 0) & (place < size), "an index is beyond the shape")
    return total


def _partitioned(b: Wiring, x: Lifted, kth: Operand, axis: int | None, order: Any) -> Any:
    """A whole sort is one of the orders that numpy allows."""
    x, axis = flat_unless(x, axis)
    place, size = as_index(b, kth), x.shape[axis_in(x, axis)]
    return require(b, order(x, axis), (place >= -size) & (place < size), "`kth` is beyond the axis")


rows({
    "argpartition": lambda b, x, kth, axis=-1: _partitioned(b, x, kth, axis, np.argsort),
    "argwhere": lambda b, x: b.op("NonZero", truth(b, x[None])).T[:, 1:],
    "flatnonzero": lambda b, x: _nonzero(b, x.ravel())[0],
    "partition": lambda b, x, kth, axis=-1: _partitioned(b, x, kth, axis, np.sort),
    "union1d": lambda b, x, y: np.unique(np.append(as_tensor(b, x), y)),
    "unique_all": _named_unique("UniqueAllResult", "indices", "inverse_indices", "counts"),
    "unique_counts": _named_unique("UniqueCountsResult", "counts"),
    "unique_inverse": _named_unique("UniqueInverseResult", "inverse_indices"),
    "unique_values": lambda b, x: _unique(b, x, equal_nan=False),
})  # fmt: skip
