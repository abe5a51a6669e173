"""Ops that combine the elements along some axes, all at once or cumulatively."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import DType, kind_of
from flowgraph.ir.op import Call, Emitter, Trait
from flowgraph.ops.accumulation import Axes, term_count, total
from flowgraph.ops.common import (
    attributes_become_inputs,
    axis_of,
    in_float64_if_integer,
    integers,
    single,
    widened,
)
from flowgraph.ops.elementwise import divide
from flowgraph.ops.registry import kernel, upgrade

# The last argument is `keepdims`, for which numpy's type stubs accept only literals.
Reducer = Callable[[Array, Axes, Any], Any]


def _wide(x: Array) -> Array:
    """Floats as float64 in C order. Integers stay, to wrap around in their own dtype."""
    return x.astype(np.float64, order="C", copy=False) if kind_of(x.dtype) == "float" else x


def _mean(x: Array, axes: Axes, keep: Any) -> Any:
    summed = total(x, axes, keep)
    # The mean of nothing is 0 in onnxruntime, and torch's export of EmbeddingBag relies on that.
    count = max(term_count(x, axes), 1)
    return summed / count if x.dtype.kind == "f" else divide(summed, summed.dtype.type(count))


@cache
def _extremes(dtype: DType) -> tuple[Any, Any]:
    """What the maximum and the minimum of no elements are."""
    if kind_of(dtype) == "int":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if kind_of(dtype) == "bool" else (-np.inf, np.inf)


def _max(x: Array, axes: Axes, keep: Any) -> Any:
    return np.maximum.reduce(x, axes, keepdims=keep, initial=_extremes(x.dtype)[0])


def _min(x: Array, axes: Axes, keep: Any) -> Any:
    return np.minimum.reduce(x, axes, keepdims=keep, initial=_extremes(x.dtype)[1])


def _norm(x: Array, axes: Axes, keep: Any) -> Any:
    return np.sqrt(total(np.square(x, dtype=np.float64), axes, keep))


def _log_sum_exp(x: Array, axes: Axes, keep: Any) -> Any:
    peak = _max(x, axes, True)
    shift = np.where(np.isfinite(peak), peak, 0)
    result = np.log(total(np.exp(x - shift), axes, keep))
    return result + shift.reshape(result.shape)


def _reduce(
    reducer: Reducer, data: Array, axes: Array | None = None, *, keepdims: int, noop_with_empty_axes: int
) -> Any:
    chosen = () if axes is None else tuple(integers(axes))
    if chosen and not data.ndim:
        axis_of(chosen[0], 0)  # numpy lets a scalar pass for a vector.
    result = reducer(widened(data), chosen if chosen or noop_with_empty_axes else None, bool(keepdims))
    return result if result.dtype == data.dtype else result.astype(data.dtype)


_REDUCERS: dict[str, Reducer] = {
    "ReduceSum": total,
    "ReduceMean": _mean,
    "ReduceMax": _max,
    "ReduceMin": _min,
    # numpy multiplies in the order of memory, which `_wide` makes that of the indexes.
    "ReduceProd": lambda x, axes, keep: np.multiply.reduce(_wide(x), axes, keepdims=keep),
    "ReduceSumSquare": lambda x, axes, keep: total(np.square(_wide(x)), axes, keep),
    "ReduceL1": lambda x, axes, keep: total(abs(x), axes, keep),
    "ReduceL2": _norm,
    "ReduceLogSum": lambda x, axes, keep: np.log(total(x, axes, keep)),
    "ReduceLogSumExp": _log_sum_exp,
}
for _name, _reducer in _REDUCERS.items():
    kernel(_name, traits=Trait.REDUCTION)(partial(_reduce, _reducer))
    attributes_become_inputs(_name, 13 if _name == "ReduceSum" else 18, "axes")


@upgrade("ReduceLogSum", before=28)
@upgrade("ReduceLogSumExp", before=28)
def _logarithm_of_integers_too(b: Emitter, call: Call) -> Any:
    return in_float64_if_integer(b, call.op.name, *call.inputs, **call.attributes)


def _position(find: Callable[..., Any], data: Array, *, axis: int, keepdims: int, select_last_index: int) -> Any:
    axis = axis_of(axis, data.ndim)
    if select_last_index:
        return data.shape[axis] - 1 - find(np.flip(widened(data), axis), axis, keepdims=bool(keepdims))
    return find(widened(data), axis, keepdims=bool(keepdims))


kernel("ArgMax", traits=Trait.REDUCTION)(partial(_position, np.ndarray.argmax))
kernel("ArgMin", traits=Trait.REDUCTION)(partial(_position, np.ndarray.argmin))


def _cumulative(combine: np.ufunc, x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
    along = axis_of(single(axis, "axis"), x.ndim)
    rows = _wide(x).swapaxes(along, -1)[..., :: -1 if reverse else 1]
    if exclusive:
        result = np.full_like(rows, combine.identity)
        combine.accumulate(rows[..., :-1], -1, rows.dtype, result[..., 1:])
    else:
        result = combine.accumulate(rows, -1, rows.dtype)
    return result[..., :: -1 if reverse else 1].swapaxes(along, -1).astype(x.dtype, copy=False)


kernel("CumSum")(partial(_cumulative, np.add))
kernel("CumProd")(partial(_cumulative, np.multiply))


@kernel("LogCumSumExp")
def log_cum_sum_exp(x: Array, *, axis: int) -> Array:
    return np.logaddexp.accumulate(_wide(x), axis_of(axis, x.ndim)).astype(x.dtype, copy=False)
