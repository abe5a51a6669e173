"""Gathers and scatters: ops that address elements by indexes computed at run time."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import kind_of, name_of
from flowgraph.ir.graph import Node, Value
from flowgraph.ir.op import Call, Emitter, Trait
from flowgraph.ir.types import TensorType, Type, without_shape
from flowgraph.ops.common import WHOLE, axis_of, choice, single
from flowgraph.ops.registry import OWN, decomposition, kernel, upgrade
from flowgraph.ops.signatures import INDEXES, own_op

Key = tuple[Any, ...]


def _select(data: Array, key: Key) -> Any:
    # The ellipsis keeps a single string in an array.
    return data[(*key, ...)] if data.dtype.hasobject else data[key]


@kernel("Gather", traits=Trait.INTEGER_DATA | Trait.MOVES)
def gather(data: Array, indices: Array, *, axis: int) -> Any:
    if axis == 0 and data.ndim and not data.dtype.hasobject:
        return data[indices]
    return _select(data, (WHOLE,) * axis_of(axis, data.ndim) + (indices,))


def _picked_type(node: Node) -> list[Type]:
    data, count = node.input(0), len(node.inputs) - 1
    if data.dtype is None or data.static_shape is None or any(each.ndim != 0 for each in node.wired_inputs()[1:]):
        return [without_shape(data.type)]
    return [TensorType(data.dtype, data.static_shape[count:] if count <= len(data.static_shape) else None)]


@own_op("Pick", "data: T, indices* -> part: T", _picked_type, traits=Trait.MOVES, indices=INDEXES)
def pick(data: Array, *indices: Array) -> Any:
    """`data[i, j, ...]` for scalar indices, of which a negative one counts from the back."""
    for index in indices:
        if index.ndim:
            raise ValueError(f"each index must be a scalar, but one has the shape {index.shape}")
    return _select(data, indices)


@decomposition("Pick", domain=OWN)
def _row_by_row(b: Emitter, data: Value, *indices: Value) -> Any:
    return reduce(lambda rows, index: b.op("Gather", rows, index), indices, data)


def elements_key(data: Array, indices: Array, axis: int) -> Key:
    if indices.ndim != data.ndim:
        raise ValueError(f"the indices have rank {indices.ndim}, but the data has rank {data.ndim}")
    key: list[Array] = list(np.indices(indices.shape, sparse=True))
    key[axis_of(axis, data.ndim)] = indices
    return tuple(key)


@kernel("GatherElements", traits=Trait.INTEGER_DATA | Trait.MOVES)
def gather_elements(data: Array, indices: Array, *, axis: int) -> Any:
    return data[elements_key(data, indices, axis)]


def tuples_key(data: Array, indices: Array, batch_dims: int = 0) -> Key:
    if not 0 <= batch_dims < indices.ndim or indices.shape[:batch_dims] != data.shape[:batch_dims]:
        raise ValueError(f"the indices must share {batch_dims} batch axes with the data, and have one more axis")
    if batch_dims + indices.shape[-1] > data.ndim:
        raise ValueError(f"an index has {indices.shape[-1]} entries, but the data has {data.ndim - batch_dims} axes")
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims] if batch_dims else ()
    return (*batches, *(indices[..., entry] for entry in range(indices.shape[-1])))


@kernel("GatherND", traits=Trait.INTEGER_DATA | Trait.MOVES)
def gather_nd(data: Array, indices: Array, *, batch_dims: int) -> Any:
    if indices.shape[-1:] == (0,):
        raise ValueError("an index must have at least one entry")
    return _select(data, tuples_key(data, indices, batch_dims))


def _assign(result: Array, key: Key, updates: Array) -> None:
    result[(*key, ...)] = updates


def _average(result: Array, key: Key, updates: Array) -> None:
    if kind_of(result.dtype) not in ("int", "float"):
        raise ValueError(f"there is no mean of {name_of(result.dtype)}")
    counts = np.ones(result.shape, np.int64)
    np.add.at(counts, key, 1)
    # Each term is divided before it is added, so no sum can overflow.
    if kind_of(result.dtype) == "float":
        means = result.astype(np.float64) / counts
        np.add.at(means, key, updates.astype(np.float64) / counts[key])
    else:
        counts = counts.astype(np.uint64 if result.dtype.kind == "u" else np.int64)
        means, remainders = np.divmod(result, counts)
        for total, terms in zip((means, remainders), np.divmod(updates, counts[key])):
            np.add.at(total, key, terms)
        means += remainders // counts
    result[...] = means


_REDUCTIONS = {
    "none": _assign, "add": np.add.at, "mul": np.multiply.at, "max": np.maximum.at, "min": np.minimum.at,
    "mean": _average,
}  # fmt: skip


def _scattered(data: Array, key: Key, updates: Array, reduction: str) -> Array:
    result = np.array(data, order="C")
    choice("reduction", reduction, _REDUCTIONS)(result, key, updates)
    return result


def _require_shape(updates: Array, shape: tuple[int, ...]) -> None:
    if updates.shape != shape:
        raise ValueError(f"the updates have the shape {updates.shape}, but the indices call for {shape}")


@kernel("ScatterElements", traits=Trait.INTEGER_DATA)
def scatter_elements(data: Array, indices: Array, updates: Array, *, axis: int, reduction: str) -> Array:
    _require_shape(updates, indices.shape)
    return _scattered(data, elements_key(data, indices, axis), updates, reduction)


@upgrade("Scatter", before=12)
def _scatter(b: Emitter, call: Call) -> Any:
    return b.op("ScatterElements", *call.inputs, **call.attributes)


@kernel("ScatterND", traits=Trait.INTEGER_DATA)
def scatter_nd(data: Array, indices: Array, updates: Array, *, reduction: str) -> Array:
    key = tuples_key(data, indices)
    _require_shape(updates, indices.shape[:-1] + data.shape[len(key) :])
    if not key:
        return _scattered(data[None], (np.zeros(indices.shape[:-1], np.int64),), updates, reduction)[0, ...]
    return _scattered(data, key, updates, reduction)


@kernel("TensorScatter")
def tensor_scatter(cache: Array, update: Array, starts: Array | None = None, *, axis: int, mode: str) -> Array:
    axis = axis_of(axis, cache.ndim)
    if axis == 0 or update.ndim != cache.ndim or update.shape[axis] > cache.shape[axis]:
        raise ValueError("the update must fit into the cache along an axis other than the first")
    length = update.shape[axis]
    _require_shape(update, (*cache.shape[:axis], length, *cache.shape[axis + 1 :]))
    if starts is None:
        starts = np.zeros(len(cache), np.int64)
    if starts.shape != cache.shape[:1] or (starts < 0).any():
        raise ValueError(f"write_indices must be {len(cache)} positions, none of them negative")
    if choice("mode", mode, {"linear": False, "circular": True}):
        positions = (starts[:, None] % cache.shape[axis] + np.arange(length)) % cache.shape[axis]
    else:
        positions = starts[:, None] + np.arange(length)
    result = np.array(cache, order="C")
    result.swapaxes(1, axis)[np.arange(len(cache))[:, None], positions] = update.swapaxes(1, axis)
    return result


@kernel("Compress", traits=Trait.MOVES)
def compress(data: Array, condition: Array, *, axis: int | None = None) -> Array:
    return np.compress(condition, data, None if axis is None else axis_of(axis, data.ndim))


@kernel("NonZero")
def non_zero(data: Array) -> Array:
    return np.argwhere(data).T.astype(np.int64, copy=False)


@kernel("OneHot", traits=Trait.INTEGER_DATA)
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int) -> Array:
    classes = int(single(depth, "depth"))
    if classes < 1 or values.shape != (2,):
        raise ValueError(f"it needs a positive depth and two values, but has {classes} and the shape {values.shape}")
    axis = axis_of(axis, indices.ndim + 1)
    chosen = indices.astype(np.int64).reshape(-1)
    [places] = np.nonzero((chosen >= -classes) & (chosen < classes))
    rows = np.full((indices.size, classes), values[0], values.dtype)
    rows[places, chosen[places]] = values[1]
    return np.moveaxis(rows.reshape(*indices.shape, classes), -1, axis)


@upgrade("OneHot", before=11)
def _one_hot_without_negative_indices(b: Emitter, call: Call) -> Any:
    indices, depth, values = call.inputs
    whole = b.op("Cast", indices, to="int64")
    beyond = b.op("Where", b.op("Less", whole, 0), np.iinfo(np.int64).max, whole)
    return b.op("OneHot", beyond, depth, values, **call.attributes)
