"""Reductions, running totals, sorts and searches."""

from __future__ import annotations

from collections.abc import Callable
from operator import and_, lt, or_
from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.ir.dtypes import BOOL, INT32, kind_of
from flowgraph.ir.graph import Value
from flowgraph.ops.common import choice

_REDUCTIONS = {
    "Sum": "ReduceSum", "Prod": "ReduceProd", "Mean": "ReduceMean", "Max Any": "ReduceMax", "Min All": "ReduceMin",
}  # fmt: skip


def _reduce(op: str, t: Site, x: Value, axes: Value, *, keep_dims: bool = False) -> Any:
    if op in ("ReduceMax", "ReduceMin") and x.dtype in (np.int16, np.uint16):
        # ONNX lacks these dtypes, and over no elements a wider one gives its own extreme.
        limits = np.iinfo(t.dtype(x))
        return t.cast(_reduce(op, t, t.int64(x), axes, keep_dims=keep_dims).clip(limits.min, limits.max), x.dtype)
    result = t.op(op, x, t.vector(axes), keepdims=keep_dims, noop_with_empty_axes=1)
    if op == "ReduceMean" and kind_of(x.dtype) == "float":
        # The mean of nothing is 0 in onnxruntime.
        return t.op("Where", t.op("Size", x) == 0, t.like(np.nan, x), result)
    return result


@translates("EuclideanNorm")
def _norm(t: Site, x: Value, axes: Value, *, keep_dims: bool = False) -> Any:
    if kind_of(t.dtype(x)) == "float":
        return _reduce("ReduceL2", t, x, axes, keep_dims=keep_dims)
    # The squares of integers wrap around.
    squares = _reduce("ReduceSum", t, x * x, axes, keep_dims=keep_dims)
    return t.cast(np.sqrt(t.cast(squares, "float64")), t.dtype(x))


def _position(op: str, t: Site, x: Value, axis: Value, *, output_type: str = "int64") -> Any:
    if kind_of(t.dtype(x)) == "float":
        op, x = "ArgMax", t.at_least_lowest(x if op == "ArgMax" else -x)
    x = t.cast(x, INT32) if x.dtype == BOOL else x
    return t.cast(t.op(op, x, axis=t.constant(axis, "axis"), keepdims=0), output_type)


def _scan(op: str, t: Site, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Any:
    return t.op(op, x, axis, exclusive=exclusive, reverse=reverse)


for _names, _op in _REDUCTIONS.items():
    translates(_names, _op)(_reduce)
translates("ArgMax", "ArgMax")(_position)
translates("ArgMin", "ArgMin")(_position)
translates("Cumsum", "CumSum")(_scan)
translates("Cumprod", "CumProd")(_scan)


@translates("L2Loss")
def _l2_loss(t: Site, x: Value) -> Any:
    return (x * x).sum() / 2


@translates("TopK TopKV2", outputs="values indices")
def _top_k(
    t: Site, x: Value, count: Value | None = None, *, k: int = 0, sorted: bool = True, index_type: str = "int32"
) -> Any:
    wanted = t.vector(k if count is None else count)
    if sorted:
        values, indices = t.op("TopK", x, wanted)
    else:
        values = t.op("GatherElements", x, indices := t.op("flowgraph.HeapTopK", x, wanted), axis=-1)
    return values, t.cast(indices, index_type)


@translates("NthElement")
def _nth_element(t: Site, x: Value, n: Value, *, reverse: bool = False) -> Any:
    return t.op("Gather", t.op("TopK", x, t.vector(n + 1), largest=reverse)[0], -1, axis=-1)


@translates("InTopK InTopKV2")
def _in_top_k(t: Site, scores: Value, targets: Value, count: Value | None = None, *, k: int = 0) -> Any:
    is_own = t.op("Unsqueeze", t.int64(targets), [1]) == t.count_to(t.size(scores, 1))
    own = t.op("Where", is_own, scores, 0).sum(1, keepdims=True)
    is_among_best = t.int64(scores > own).sum(1) < (k if count is None else t.int64(count))
    return is_own.any(1) & np.isfinite(scores).all(1) & is_among_best


@translates("Unique", outputs="y idx")
def _unique(t: Site, x: Value, *, out_idx: str = "int32") -> Any:
    return _unique_with_counts(t, x, out_idx=out_idx)[:2]


@translates("UniqueWithCounts", outputs="y idx count")
def _unique_with_counts(t: Site, x: Value, *, out_idx: str = "int32") -> Any:
    keys = x
    if kind_of(t.dtype(x)) == "float":
        # No NaN equals another.
        ranks = t.op("Unique", t.op("Where", np.isnan(x) | (x == 0), 0, x), outputs=3)[2]
        keys = t.op("Where", np.isnan(x), -1 - t.count_to(t.size(x, 0)), ranks)
    _, firsts, places, counts = t.op("Unique", keys, sorted=0, outputs=4)
    return t.op("Gather", x, firsts), t.cast(places, out_idx), t.cast(counts, out_idx)


def _bound(
    is_before: Callable[[Any, Any], Any], t: Site, rows: Value, values: Value, *, out_type: str = "int32"
) -> Any:
    before = is_before(t.op("Unsqueeze", rows, [1]), t.op("Unsqueeze", values, [2]))
    return t.cast(before.sum(2), out_type)


translates("LowerBound", lt)(_bound)
translates("UpperBound", lambda item, value: ~(value < item))(_bound)


@translates("Bucketize")
def _bucketize(t: Site, x: Value, *, boundaries: tuple[float, ...] = ()) -> Any:
    values = x if x.dtype == np.float64 else t.cast(x, "float32")
    return (~(values[..., None] < t.like(boundaries, values))).sum(-1, INT32)


_SET_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "a-b": lambda a, b: a & ~b, "b-a": lambda a, b: b & ~a, "intersection": and_, "union": or_,
}  # fmt: skip


@translates("DenseToDenseSetOperation", outputs="result_indices result_values result_shape")
def _set_operation(t: Site, a: Value, b: Value, *, set_operation: str) -> Any:
    """Each row is a set. `tf.losses` checks with it that the weights broadcast."""
    both = t.int64(t.op("Concat", a, b, axis=-1))
    items = t.op("TopK", both, t.sizes(both, -1), largest=0)[0]
    is_first = (t.count_to(t.size(items, -1)) == 0) | (items != np.roll(items, 1, -1))
    is_in = [(items[..., None] == t.int64(each)[..., None, :]).any(-1) for each in (a, b)]
    kept = is_first & choice("set_operation", set_operation, _SET_OPERATIONS)(*is_in)
    counts, places = t.int64(kept).cumsum(-1), t.op("Transpose", t.op("NonZero", kept), perm=[1, 0])
    indices = t.op("Concat", places[:, :-1], t.op("GatherND", counts, places)[:, None] - 1, axis=1)
    shape = t.vector(t.sizes(items, 0, -1), counts.max(initial=0))
    return indices, t.cast(t.op("GatherND", items, places), t.dtype(a)), shape
