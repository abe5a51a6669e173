"""Gathers, scatters and segment ops."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.site import HIGHEST, Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.ir.dtypes import INT32, INT64, kind_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ops.common import limits

# What a maximum and a minimum of floats are not changed by.
_INFINITIES = {"max": -np.inf, "min": np.inf}


def checked(t: Site, indices: Value) -> Any:
    """Indices of which the negative ones are far out of bounds. ONNX would count them from the end."""
    indices = indices if indices.dtype in (INT32, INT64) else t.int64(indices)
    return t.op("Where", indices < 0, t.like(np.iinfo(t.dtype(indices)).min, indices), indices)


def _tuples(t: Site, indices: Value) -> Any:
    return t.int64(checked(t, indices))


@translates("Gather GatherV2")
def gather(t: Site, x: Value, indices: Value, axis: Value | None = None, *, batch_dims: int = 0) -> Any:
    along = 0 if axis is None else t.constant(axis, "axis")
    if not batch_dims:
        return t.op("Gather", x, checked(t, indices), axis=along)
    if (along < 0 and t.rank(x) is None) or (batch_dims < 0 and t.rank(indices) is None):
        raise BuildError("with batch_dims, a negative axis needs a known rank")
    along += t.rank(x) if along < 0 else 0
    batch_dims += t.rank(indices) if batch_dims < 0 else 0
    if along != batch_dims:
        # The axes between the batch and the gathered one join the batch.
        spread = t.op("Unsqueeze", indices, list(range(batch_dims, along)))
        indices = t.op("Expand", spread, t.vector(t.sizes(x, 0, along), t.sizes(indices, batch_dims)))
    return t.op("GatherND", x, t.op("Unsqueeze", _tuples(t, indices), [-1]), batch_dims=along)


def _require_errors(bad_indices_policy: str) -> None:
    if bad_indices_policy == "IGNORE":
        raise BuildError("the bad_indices_policy IGNORE is not supported")


@translates("GatherNd")
def gather_nd(t: Site, x: Value, indices: Value, *, bad_indices_policy: str = "") -> Any:
    _require_errors(bad_indices_policy)
    if t.known_size(indices, -1) == 0:
        # An index without entries stands for all of `x`.
        return t.op("Expand", x, t.vector(t.sizes(indices, 0, -1), t.sizes(x)))
    return t.op("GatherND", x, _tuples(t, indices))


def scatter(reduction: str, t: Site, x: Value, indices: Value, updates: Value, *, bad_indices_policy: str = "") -> Any:
    _require_errors(bad_indices_policy)
    if reduction == "sub":
        reduction, updates = "add", t.like(0, updates) - updates
    if reduction in _INFINITIES and kind_of(t.dtype(x)) == "float":
        # An update that is NaN is skipped.
        updates = t.op("Where", np.isnan(updates), _INFINITIES[reduction], updates)
    return t.op("ScatterND", x, _tuples(t, indices), updates, reduction=reduction)


for _name, _reduction in {"Update": "none", "Add": "add", "Sub": "sub", "Max": "max", "Min": "min"}.items():
    translates(f"TensorScatter{_name}", _reduction)(scatter)


@translates("ScatterNd")
def _scatter_nd(t: Site, indices: Value, updates: Value, shape: Value, *, bad_indices_policy: str = "") -> Any:
    zeros = t.full(shape, 0, t.dtype(updates))
    return scatter("add", t, zeros, indices, updates, bad_indices_policy=bad_indices_policy)


@translates("SparseToDense")
def _densify(t: Site, indices: Value, shape: Value, values: Value, default: Value) -> Any:
    places = t.reshape(indices, -1, t.sizes(shape))
    return scatter(
        "none", t, t.op("Expand", default, t.int64(shape)), places, t.op("Expand", values, t.sizes(places, 0, 1))
    )


@translates("SparseTensorDenseAdd")
def _add_sparse(t: Site, indices: Value, values: Value, shape: Value, x: Value) -> Any:
    x = t.provided(x, (t.int64(shape) == t.sizes(x)).all(), "the dense tensor must have the shape", shape)
    return scatter("add", t, x, indices, values)


@translates("Where")
def _where(t: Site, x: Value) -> Any:
    return t.op("Transpose", t.op("NonZero", x), perm=[1, 0])


@translates("OneHot")
def _one_hot(t: Site, indices: Value, depth: Value, on: Value, off: Value, *, axis: int = -1) -> Any:
    hot = t.op("Unsqueeze", t.int64(indices), [axis])
    labels = t.count_to(t.int64(depth))
    if axis != -1:
        labels = t.aligned_left(t.reshape(labels, *[1] * min(axis, 64), depth), hot)
    return t.op("Where", hot == labels, on, off)


def _rows(t: Site, x: Value, ids: Value) -> Any:
    """The shape of the part of `x` that one id stands for."""
    return t.op("Slice", t.sizes(x), t.sizes(t.sizes(ids)), [HIGHEST])


def _unsorted_segments(reduction: str, t: Site, x: Value, ids: Value, count: Any, start: Any = None) -> Any:
    dtype, total = t.dtype(x), t.int64(count)
    if start is None:
        start = {"add": 0, "mul": 1, "max": limits(dtype).min, "min": limits(dtype).max}[reduction]
    # Negative ids are dropped, by way of a spare row before the others.
    places = t.op("Unsqueeze", np.maximum(t.int64(ids), -1) + 1, [-1])
    rows = t.op(
        "ScatterND", t.full(t.vector(total + 1, _rows(t, x, ids)), start, dtype), places, x, reduction=reduction
    )
    return rows[1:]


# What a sum is divided by, given the number of its terms.
_AVERAGES: dict[str, Any] = {"mean": lambda count: count, "root": np.sqrt}


def _segments(reduction: str, t: Site, x: Value, ids: Value) -> Any:
    count = ids.max(initial=-1) + 1
    ids = t.op("Where", ids < 0, count, ids)
    start = _INFINITIES.get(reduction) if kind_of(t.dtype(x)) == "float" else None
    combined = _unsorted_segments("add" if reduction in _AVERAGES else reduction, t, x, ids, count, start)
    if reduction in ("add", "mul"):
        return combined
    members = t.aligned_left(_unsorted_segments("add", t, t.full(t.sizes(ids), 1, INT64), ids, count), x)
    if reduction in _AVERAGES:
        return t.op("Div", combined, _AVERAGES[reduction](t.cast(np.maximum(members, 1), t.dtype(x))))
    return t.op("Where", members > 0, combined, 0)


def _sparse_segments(reduction: str, t: Site, x: Value, indices: Value, ids: Value) -> Any:
    return _segments(reduction, t, gather(t, x, indices), ids)


for _name, _reduction in {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}.items():
    translates(f"UnsortedSegment{_name}", _reduction)(_unsorted_segments)
    translates(f"Segment{_name}", _reduction)(_segments)
translates("SegmentMean", "mean")(_segments)
translates("SparseSegmentSum", "add")(_sparse_segments)
translates("SparseSegmentMean", "mean")(_sparse_segments)
translates("SparseSegmentSqrtN", "root")(_sparse_segments)


@translates("DynamicStitch ParallelDynamicStitch")
def _stitch(t: Site, *inputs: Value) -> Any:
    indices, parts = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    row = _rows(t, parts[0], indices[0])
    # The last of several writes to one row wins, which ScatterND does not promise.
    places = t.vector(*indices)
    written = [t.reshape(x, t.op("Size", at), row) for at, x in zip(indices, parts)]
    # A row that is never written takes the last of these.
    rows = t.op("Concat", *written, t.zeros(t.vector(1, row), t.dtype(parts[0])), axis=0)
    unset = t.full(t.vector(places.max(initial=-1) + 1), -1, INT64)
    sources = t.op("ScatterElements", unset, checked(t, places), t.count_to(t.size(places, 0)), reduction="max")
    return t.op("Gather", rows, sources)


@translates("DynamicPartition", counted_by="num_partitions")
def _partition(t: Site, x: Value, ids: Value, *, num_partitions: int) -> Any:
    rows = t.reshape(x, t.op("Size", ids), _rows(t, x, ids))
    # Gathering each id from the list of all fails on one that is out of range.
    flat = t.op("Gather", np.arange(num_partitions), checked(t, t.flat(ids)))
    return [t.op("Compress", rows, flat == index, axis=0) for index in range(num_partitions)]


@translates("ListDiff", outputs="out idx")
def _list_diff(t: Site, x: Value, y: Value, *, out_idx: str = "int32") -> Any:
    places = t.op("Reshape", t.op("NonZero", ~(t.op("Unsqueeze", x, [1]) == y).any(1)), [-1])
    return t.op("Gather", x, places), t.cast(places, out_idx)


def counts(t: Site, x: Value, size: Value, weights: Value, is_binary: bool, rows: Any = 0, height: Any = 1) -> Any:
    """How often each number below `size` is in `x`, in a flat table with a row for each of `rows`."""
    ids, size, total = t.int64(t.flat(x)), t.int64(size), t.int64(size) * height
    # Without weights each entry counts once.
    shares = t.op("Pad", t.flat(weights), t.vector(0, t.op("Size", x) - t.op("Size", weights)), t.like(1, weights))
    bins = t.op("Where", ids < 0, total, t.op("Where", ids < size, rows * size + ids, -1))
    ones = t.full(t.sizes(ids), 1, t.dtype(weights))
    counted = _unsorted_segments("add", t, ones if is_binary else shares, bins, total)
    return np.minimum(counted, 1) if is_binary else counted


@translates("Bincount DenseBincount")
def _count(t: Site, x: Value, size: Value, weights: Value, *, binary_output: bool = False) -> Any:
    if t.record.op == "Bincount" or t.rank(x) in (0, 1):
        return counts(t, x, size, weights, binary_output)
    # A vector is a matrix of one row.
    outer = t.sizes(x, 0, -1)
    rows = t.count_to(t.op("Size", x)) // np.maximum(t.sizes(x, -1).prod(), 1)
    return t.reshape(counts(t, x, size, weights, binary_output, rows, outer.prod()), outer, size)


@translates("HistogramFixedWidth")
def _histogram(t: Site, x: Value, limits: Value, bins: Value, *, dtype: str = "int32") -> Any:
    values, ends, count = (t.cast(each, "float64") for each in (x, limits, bins))
    ids = t.int64(((values - ends[0]) / ((ends[1] - ends[0]) / count)).clip(0, count - 1))
    return t.cast(_unsorted_segments("add", t, t.full(t.sizes(ids), 1, INT64), ids, bins), dtype)
