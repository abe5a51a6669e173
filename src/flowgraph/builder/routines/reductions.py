"""Totals, extremes and moments along axes, and the `reduce` and `accumulate` of ufuncs."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flowgraph.builder.indexing import integers
from flowgraph.builder.operands import Operand, holds_tensors
from flowgraph.builder.promotion import as_tensor, astype, in_any_dtype, is_whole, kind, resolved
from flowgraph.builder.routines.table import Lifted, caller, routine, rows
from flowgraph.builder.routines.tools import Axis, axes_in, axis_in, flat_unless, floats, rank, require
from flowgraph.builder.routines.ufuncs import truth
from flowgraph.builder.sizes import settled_shape
from flowgraph.builder.sugar import Sugar
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.dtypes import as_dtype, kind_of
from flowgraph.ir.errors import BuildError


def _reduce(op: str, b: Wiring, x: Any, axis: Axis, keepdims: bool) -> Any:
    axes = None if axis is None else integers(b, axis)
    return in_any_dtype(b, op, x, axes, keepdims=keepdims, noop_with_empty_axes=axis is not None)


def _mask(b: Wiring, x: Any, where: Operand) -> Any:
    if kind(mask := as_tensor(b, where)) != "bool":
        raise BuildError(f"`where` takes bools, and not {mask!r}. Compare it with something.")
    return np.broadcast_to(mask, np.shape(x))


def _only(b: Wiring, x: Any, where: Operand, otherwise: Operand) -> Any:
    return x if where is True else np.where(_mask(b, x, where), x, astype(b, otherwise, x.dtype))


def _for_totals(b: Wiring, x: Any, dtype: Any) -> Any:
    """Unless a dtype is given, bools and integers add up and multiply in 64 bits."""
    if dtype is None and is_whole(x):
        dtype = "uint64" if np.dtype(x.dtype).kind == "u" else "int64"
    return x if dtype is None else x.astype(dtype)


def _first(x: Any, initial: Operand) -> Any:
    return np.full_like(x, initial, shape=())


def _total(
    op: str, ufunc: np.ufunc, b: Wiring, x: Lifted, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False,
    initial: Operand = None, where: Operand = True,
) -> Any:  # fmt: skip
    x = _for_totals(b, x, dtype)
    result = _reduce(op, b, _only(b, x, where, ufunc.identity), axis, keepdims)
    return result if initial is None else ufunc(result, _first(x, initial))


def _unless_of_nothing(b: Wiring, extreme: Any, x: Any, axis: Axis) -> Any:
    message = "an axis of length 0 has no extreme without an `initial` value"
    if holds_tensors(axis) or settled_shape(x) is None:
        sizes = np.shape(x) if axis is None else b.op("Gather", np.shape(x), integers(b, axis))
        return require(b, extreme, sizes > 0, message)
    for each in axes_in(x, axis) if x.ndim else ():
        extreme = require(b, extreme, x.shape[each] > 0, message)
    return extreme


def _extreme(
    op: str, ufunc: np.ufunc, b: Wiring, x: Lifted, axis: Axis = None, *, keepdims: bool = False,
    initial: Operand = None, where: Operand = True,
) -> Any:  # fmt: skip
    if initial is None:
        if where is not True:
            raise BuildError("An extreme with `where` needs an `initial` value. Give one.")
        return _unless_of_nothing(b, _reduce(op, b, x, axis, keepdims), x, axis)
    first = _first(x, initial)
    return ufunc(_reduce(op, b, _only(b, x, where, first), axis, keepdims), first)


def _test(op: str, b: Wiring, x: Lifted, axis: Axis = None, *, keepdims: bool = False, where: Operand = True) -> Any:
    return _reduce(op, b, _only(b, truth(b, x), where, op == "ReduceMin"), axis, keepdims)


def _running(op: str, b: Wiring, x: Lifted, axis: int | None = None, dtype: Any = None) -> Any:
    x = _for_totals(b, x, dtype)
    return in_any_dtype(b, op, *((x.ravel(), 0) if axis is None else (x, axis)))


def _cumulative(
    op: str, b: Wiring, x: Lifted, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    rank(x, 0, 1 if axis is None else 64)
    x, axis = flat_unless(x, axis)
    if include_initial:
        x = np.pad(x, [(int(each == axis), 0) for each in range(x.ndim)], constant_values=op == "CumProd")
    return _running(op, b, x, axis, dtype)


def _count(b: Wiring, x: Any, axis: Axis, keepdims: bool, where: Operand) -> Any:
    if where is not True:
        return _mask(b, x, where).sum(axis, keepdims=keepdims)
    return x.size if axis is None else np.shape(x)[integers(b, axis)].prod()


def _for_moments(b: Wiring, x: Any, dtype: Any) -> Any:
    if dtype is not None and kind_of(as_dtype(dtype)) != "float":
        raise BuildError(f"The `dtype` of a `mean` must be a float type, not {dtype!r}. Convert the result instead.")
    return floats(b, x) if dtype is None else astype(b, x, dtype)


@routine("mean")
def _mean(
    b: Wiring, x: Lifted, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, where: Operand = True
) -> Any:
    x = _for_moments(b, x, dtype)
    if where is not True:
        total = x.sum(axis, np.promote_types(x.dtype, "float32"), keepdims=keepdims, where=where)
        return (total / _count(b, x, axis, keepdims, where)).astype(x.dtype)
    result = _reduce("ReduceMean", b, x, axis, keepdims)
    # The op gives 0 for the mean of nothing, and numpy NaN.
    return b.op("Where", x.size == 0, math.nan, result) if kind(x) == "float" else result


@routine("var")
def _variance(
    b: Wiring, x: Lifted, axis: Axis = None, dtype: Any = None, *, ddof: Operand = None, keepdims: bool = False,
    where: Operand = True, correction: Operand = None,
) -> Any:  # fmt: skip
    if ddof is not None and correction is not None:
        raise BuildError("`ddof` and `correction` are one argument under two names. Keep one.")
    x, lost = _for_moments(b, x, dtype), correction if ddof is None else ddof
    spread = np.square(_only(b, x - x.mean(axis, keepdims=True, where=where), where, 0))
    result = spread.mean(axis, keepdims=keepdims, where=where)
    if lost is None:
        return result
    count = _count(b, x, axis, keepdims, where)
    return (result * (count / np.maximum(count - lost, 0))).astype(x.dtype)


def _position(op: str, b: Wiring, x: Lifted, axis: int | None = None, *, keepdims: bool = False) -> Any:
    if axis is not None:
        return in_any_dtype(b, op, x, axis=axis, keepdims=keepdims)
    position = _position(op, b, x.ravel(), 0)
    return position.reshape(np.ones_like(b.op("Shape", x))) if keepdims else position


@routine("ptp")
def _ptp(b: Wiring, x: Lifted, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return x.max(axis, keepdims=keepdims) - x.min(axis, keepdims=keepdims)


def _instead_of_nan(x: Any, fill: float) -> Any:
    return np.where(np.isnan(x), fill, x) if kind(x) == "float" else x


def _nan_as(fill: int, name: str, b: Wiring, x: Lifted, *arguments: Any, **options: Any) -> Any:
    return getattr(np, name)(_instead_of_nan(x, fill), *arguments, **options)


def _nan_extreme(fill: float, name: str, b: Wiring, x: Lifted, axis: Axis = None, *, keepdims: bool = False) -> Any:
    result = getattr(np, name)(_instead_of_nan(x, fill), axis, keepdims=keepdims)
    if kind(x) != "float":
        return result

    def has_none() -> Any:
        # With `isnan`, both passes would share one result, which would have to be stored.
        return (x != x).all(axis, keepdims=keepdims)

    if name.startswith("arg"):
        return require(b, result, ~has_none(), "a slice has only NaN")
    # Only a slice that gives the fill may have no number, so a second pass is seldom needed.
    return Sugar(b.graph).cond((result == fill).any(), lambda: np.where(has_none(), np.nan, result), lambda: result)


def _nan_mean(b: Wiring, x: Lifted, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return x.mean(axis, dtype, keepdims=keepdims, where=x == x)


def _nan_variance(
    b: Wiring, x: Lifted, axis: Axis = None, dtype: Any = None, *, ddof: Operand = 0, keepdims: bool = False
) -> Any:
    result = x.var(axis, dtype, ddof=ddof, keepdims=keepdims, where=x == x)
    return np.where((x == x).sum(axis, keepdims=keepdims) > ddof, result, np.nan) if kind(x) == "float" else result


def _root(name: str, b: Wiring, *arguments: Any, **options: Any) -> Any:
    return b.op("Sqrt", getattr(np, name)(*arguments, **options))


def _from_first_axis(name: str, b: Wiring, x: Lifted, axis: Axis = 0, **options: Any) -> Any:
    return caller(name)(b, x, axis, **options)


def _log_sum_exp(b: Wiring, x: Lifted, axis: Axis = 0, *, keepdims: bool = False) -> Any:
    return _reduce("ReduceLogSumExp", b, resolved(b, np.logaddexp, [x, x])[0], axis, keepdims)


def _accumulate(step: Callable[[Wiring, Any, int], Any], b: Wiring, x: Lifted, axis: int = 0) -> Any:
    return step(b, x, axis_in(x, axis))


def _running_extreme(largest: int, b: Wiring, x: Any, axis: int) -> Any:
    return in_any_dtype(b, "flowgraph.CumMax", x, axis=axis, largest=largest)


_ACCUMULATIONS: dict[str, Callable[[Wiring, Any, int], Any]] = {
    "logaddexp": lambda b, x, axis: b.op("LogCumSumExp", resolved(b, np.logaddexp, [x, x])[0], axis=axis),
    "logical_and": lambda b, x, axis: (~truth(b, x)).cumsum(axis) == 0,
    "logical_or": lambda b, x, axis: truth(b, x).cumsum(axis) > 0,
    "logical_xor": lambda b, x, axis: truth(b, x).cumsum(axis) % 2 == 1,
    "maximum": partial(_running_extreme, 1),
    "minimum": partial(_running_extreme, 0),
}
_METHODS = {
    "add.reduce": "sum", "multiply.reduce": "prod", "maximum.reduce": "max", "minimum.reduce": "min",
    "fmax.reduce": "nanmax", "fmin.reduce": "nanmin", "logical_and.reduce": "all", "logical_or.reduce": "any",
    "add.accumulate": "cumsum", "multiply.accumulate": "cumprod",
}  # fmt: skip
rows({
    **dict.fromkeys(("max", "amax"), partial(_extreme, "ReduceMax", np.maximum)),
    **dict.fromkeys(("min", "amin"), partial(_extreme, "ReduceMin", np.minimum)),
    **{method: partial(_from_first_axis, name) for method, name in _METHODS.items()},
    **{f"{name}.accumulate": partial(_accumulate, step) for name, step in _ACCUMULATIONS.items()},
    **{f"nan{name}": partial(_nan_as, int("prod" in name), name) for name in ("sum", "prod", "cumsum", "cumprod")},
    **{f"nan{name}": partial(_nan_extreme, -math.inf, name) for name in ("max", "argmax")},
    **{f"nan{name}": partial(_nan_extreme, math.inf, name) for name in ("min", "argmin")},
    "all": partial(_test, "ReduceMin"),
    "any": partial(_test, "ReduceMax"),
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "count_nonzero": lambda b, x, axis=None, *, keepdims=False: truth(b, x).sum(axis, keepdims=keepdims),
    "cumprod": partial(_running, "CumProd"),
    "cumsum": partial(_running, "CumSum"),
    "cumulative_prod": partial(_cumulative, "CumProd"),
    "cumulative_sum": partial(_cumulative, "CumSum"),
    "logaddexp.reduce": _log_sum_exp,
    "logical_xor.reduce": lambda b, x, axis=0, *, keepdims=False: truth(b, x).sum(axis, keepdims=keepdims) % 2 == 1,
    "nanmean": _nan_mean,
    "nanstd": partial(_root, "nanvar"),
    "nanvar": _nan_variance,
    "prod": partial(_total, "ReduceProd", np.multiply),
    "std": partial(_root, "var"),
    "sum": partial(_total, "ReduceSum", np.add),
})  # fmt: skip
