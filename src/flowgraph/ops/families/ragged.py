"""Ragged tensors, which are flat values and, for each ragged axis, a partition of them into rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import BOOL, INT64, DType
from flowgraph.ir.graph import Node
from flowgraph.ir.types import UNKNOWN, TensorType, Type
from flowgraph.ops.signatures import INDEXES, NUMBERS, own_op

_FIRST, _IDS, _SPLITS = "FIRST_DIM_SIZE", "VALUE_ROWIDS", "ROW_SPLITS"


def _lengths(splits: Array, total: int | None = None) -> Array:
    if splits.ndim != 1 or splits[:1].tolist() != [0] or (np.diff(splits) < 0).any():
        raise ValueError("the splits of a ragged tensor must be a vector that rises from 0")
    if total not in (None, splits[-1]):
        raise ValueError(f"the splits of a ragged tensor end at {splits[-1]}, but it has {total} values")
    return np.diff(splits)


def rows_of(values: Array, splits: Array) -> list[Array]:
    _lengths(splits, len(values))
    return [values[start:end] for start, end in pairwise(splits.tolist())]


def splits_of(rows: Sequence[Any], dtype: DType = INT64) -> Array:
    return np.array(list(accumulate(map(len, rows), initial=0)), dtype)


def _coordinates(partitions: Sequence[Array], kinds: Sequence[str]) -> tuple[list[Array], list[int]]:
    """Where each value is along each axis, and the sizes that hold them all."""
    rows = int(partitions[0].item()) if kinds[0] == _FIRST else len(partitions[0]) - 1
    places, sizes = [np.arange(rows)], [rows]
    for partition, kind in list(zip(partitions, kinds, strict=True))[kinds[0] == _FIRST :]:
        if kind not in (_IDS, _SPLITS):
            raise ValueError(f"a partition cannot be {kind}")
        ids = partition if kind == _IDS else np.repeat(np.arange(len(partition) - 1), _lengths(partition))
        if (np.diff(ids, prepend=0) < 0).any():
            raise ValueError("the row ids of a ragged tensor must rise from 0")
        columns = np.arange(len(ids)) - ids.searchsorted(ids)
        places = [*(each[ids] for each in places), columns]
        sizes.append(int(columns.max(initial=-1)) + 1)
    return places, sizes


def _dense_type(node: Node) -> list[Type]:
    shape, values = node.input(0).constant, node.input(1)
    if values.dtype is None:
        return [UNKNOWN]
    if shape is not None and shape.ndim == 1:
        return [TensorType(values.dtype, tuple(size if size >= 0 else None for size in shape.tolist()))]
    ragged = sum(kind != _FIRST for kind in node.attributes["kinds"])
    return [TensorType(values.dtype, None if values.ndim is None else (None,) * (ragged + values.ndim))]


@own_op("RaggedToDense", "shape: S, values: T, padding: T, partitions*: I -> y: T", _dense_type, S=INDEXES, I=INDEXES)
def ragged_to_dense(shape: Array, values: Array, padding: Array, *partitions: Array, kinds: tuple[str, ...]) -> Array:
    """Pads or cuts a ragged tensor to `shape`, in which -1 is the size that holds all."""
    places, sizes = _coordinates(partitions, kinds)
    sizes += values.shape[1:]
    if shape.ndim:
        sizes = [own if wanted < 0 else wanted for own, wanted in zip(sizes, shape.tolist(), strict=True)]
    dense = np.empty(sizes, values.dtype)
    dense[...] = padding
    kept: Any = np.all([each < size for each, size in zip(places, sizes)], axis=0)
    inner = [slice(min(pair)) for pair in zip(values.shape[1:], sizes[len(places) :])]
    dense[(*(each[kept] for each in places), *inner)] = values[(kept, *inner)]
    return dense


def _sparse_types(node: Node) -> list[Type]:
    values = node.input(0)
    rank = None if values.ndim is None else values.ndim + len(node.inputs) - 1
    return [TensorType(INT64, (None, rank)), TensorType(INT64, (rank,))]


@own_op("RaggedPlaces", "values, splits*: I -> places, shape", _sparse_types, I=INDEXES)
def ragged_places(values: Array, *splits: Array) -> tuple[Array, Array]:
    """The coordinates of each element of a ragged tensor, and the shape that holds them all."""
    _lengths(splits[-1], len(values))
    outer, sizes = _coordinates(splits, [_SPLITS] * len(splits))
    rows, *inner = np.indices(values.shape).reshape(values.ndim, values.size)
    places = np.stack([*(each[rows] for each in outer), *inner], 1)
    return places.astype(INT64), np.array([*sizes, *values.shape[1:]], INT64)


@own_op(
    "RaggedRange", "starts: T, limits: T, steps: T -> splits, values: T",
    lambda node: [TensorType(INT64, (None,)), TensorType(node.input(0).dtype or INT64, (None,))], T=NUMBERS,
)  # fmt: skip
def ragged_range(starts: Array, limits: Array, steps: Array) -> tuple[Array, Array]:
    """A range in each row."""
    starts, limits, steps = np.broadcast_arrays(*np.atleast_1d(starts, limits, steps))
    if starts.ndim != 1 or not steps.all():
        raise ValueError("it needs scalars or vectors, and no step of 0")
    counts = np.ceil((limits - starts) / steps).clip(0).astype(INT64)
    splits = np.cumsum([0, *counts], dtype=INT64)
    (rows, columns), _ = _coordinates([splits], [_SPLITS])
    return splits, (starts[rows] + columns * steps[rows]).astype(starts.dtype)


def _gathered_types(node: Node) -> list[Type]:
    return [TensorType(INT64, (None,))] * len(node.outputs)


@own_op("RaggedRows", "indices: J, splits*: I -> rows, new_splits*", _gathered_types, I=INDEXES, J=INDEXES)
def ragged_rows(indices: Array, *splits: Array) -> tuple[Array, ...]:
    """Which values of a ragged tensor make up its rows at `indices`, and the splits of those."""
    if indices.size and not 0 <= indices.min() <= indices.max() < len(splits[0]) - 1:
        raise IndexError(f"an index lies outside the {len(splits[0]) - 1} rows of the ragged tensor")
    sizes, rows = indices.shape, indices.ravel()
    made = [np.arange(math.prod(sizes[:axis]) + 1) * sizes[axis] for axis in range(1, indices.ndim)]
    for each in splits:
        made.append(np.cumsum([0, *_lengths(each)[rows]], dtype=INT64))
        (owners, columns), _ = _coordinates(made[-1:], [_SPLITS])
        rows = each[rows][owners] + columns
    return rows.astype(INT64), *made[not indices.ndim :]


@own_op(
    "FillEmptyRows", "places: I, height: I -> filled: I, sources: I, is_empty",
    lambda node: [TensorType(INT64, (None, None)), TensorType(INT64, (None,)), TensorType(BOOL, (None,))],
    I=frozenset({"int64"}),
)  # fmt: skip
def fill_empty_rows(places: Array, height: Array) -> tuple[Array, Array, Array]:
    """The places of a sparse tensor by row, with one more in each empty row. A source past the old ones is new."""
    if places.size and not 0 <= places[:, 0].min() <= places[:, 0].max() < height:
        raise IndexError(f"a row lies outside the {height} rows of the sparse tensor")
    is_empty = np.bincount(places[:, 0], minlength=int(height)) == 0
    added = np.pad(np.argwhere(is_empty), [(0, 0), (0, places.shape[1] - 1)])
    joined = np.concatenate([places, added])
    order = np.argsort(joined[:, 0], kind="stable")
    return joined[order], order, is_empty
