"""numpy's reductions and products on tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from flowgraph.builder.indexing import integers
from flowgraph.builder.operands import Operand
from flowgraph.builder.promotion import as_arrays, astype, in_any_dtype, is_whole, kind, promoted
from flowgraph.builder.ufuncs import truth
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.dtypes import as_dtype, kind_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value

Axis = int | Sequence[int] | None


def _reduce(op: str, b: Wiring, x: Value, axis: Axis = None, *, keepdims: bool = False) -> Any:
    axes = None if axis is None else integers(b, axis)
    return in_any_dtype(b, op, x, axes, keepdims=keepdims, noop_with_empty_axes=axis is not None)


def _for_totals(b: Wiring, x: Value, dtype: Any) -> Any:
    """Unless a dtype is given, bools and integers add up and multiply in 64 bits."""
    if dtype is None and is_whole(x):
        dtype = "uint64" if np.dtype(x.dtype).kind == "u" else "int64"
    return x if dtype is None else x.astype(dtype)


def _total(op: str, b: Wiring, x: Value, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return _reduce(op, b, _for_totals(b, x, dtype), axis, keepdims=keepdims)


def _cumsum(b: Wiring, x: Value, axis: int | None = None, dtype: Any = None) -> Any:
    x = _for_totals(b, x, dtype)
    return in_any_dtype(b, "CumSum", *((x.ravel(), 0) if axis is None else (x, axis)))


def _floats(b: Wiring, x: Value) -> Any:
    return astype(b, x, "float64") if is_whole(x) else x


def _mean(b: Wiring, x: Value, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    if dtype is not None and kind_of(as_dtype(dtype)) != "float":
        raise BuildError(f"The `dtype` of a `mean` must be a float type, not {dtype!r}. Convert the result instead.")
    x = _floats(b, x) if dtype is None else astype(b, x, dtype)
    result = _reduce("ReduceMean", b, x, axis, keepdims=keepdims)
    # The op gives 0 for the mean of nothing, and numpy NaN.
    return b.op("Where", x.size == 0, math.nan, result) if kind(x) == "float" else result


def _variance(b: Wiring, x: Value, axis: Axis = None, *, keepdims: bool = False) -> Any:
    x = _floats(b, x)
    return np.square(x - x.mean(axis, keepdims=True)).mean(axis, keepdims=keepdims)


def _norm(b: Wiring, x: Value, ord: None = None, axis: Axis = None, keepdims: bool = False) -> Any:
    if ord is not None:
        raise BuildError("Only the default order of `norm` works on tensors. Write others with `abs`, `sum` and `max`.")
    return b.op("Sqrt", np.square(_floats(b, x)).sum(axis, keepdims=keepdims))


def _position(op: str, b: Wiring, x: Value, axis: int | None = None, *, keepdims: bool = False) -> Any:
    if axis is not None:
        return in_any_dtype(b, op, x, axis=axis, keepdims=keepdims)
    position = _position(op, b, x.ravel(), 0)
    return position.reshape(np.ones_like(b.op("Shape", x))) if keepdims else position


def _dot(b: Wiring, x: Operand, y: Operand) -> Any:
    x, y = promoted(b, as_arrays([x, y]))
    if 0 in (x.ndim, y.ndim):
        return x * y
    if y.ndim in (1, 2):
        return x @ y
    # Each row of `x` meets each matrix of `y`, where `@` would pair them up.
    left, right = np.shape(x), np.shape(y)
    rows = np.reshape(x, np.concatenate([left[:-1], np.ones_like(right[1:]), left[-1:]]))
    return (rows @ y).reshape(np.concatenate([left[:-1], right[:-2], right[1:][-1:]]))


def _einsum(b: Wiring, equation: str, *operands: Operand) -> Any:
    if not (isinstance(equation, str) and operands):
        raise BuildError("On tensors, `einsum` takes its subscripts first, as a string such as 'ij,j->i'.")
    return in_any_dtype(b, "Einsum", *promoted(b, as_arrays(operands)), equation=equation)


def _solve(b: Wiring, x: Operand, y: Operand) -> Any:
    x, y = promoted(b, [_floats(b, each) for each in as_arrays([x, y])])
    return b.op("Solve", x, y[:, None])[..., 0] if y.ndim == 1 else b.op("Solve", x, y)


TABLE: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("max", "amax"), partial(_reduce, "ReduceMax")),
    **dict.fromkeys(("min", "amin"), partial(_reduce, "ReduceMin")),
    **dict.fromkeys(("outer", "linalg.outer"), lambda b, x, y: np.reshape(x, (-1, 1)) * np.reshape(y, (1, -1))),
    "all": lambda b, x, axis=None, *, keepdims=False: truth(b, x).min(axis, keepdims=keepdims),
    "any": lambda b, x, axis=None, *, keepdims=False: truth(b, x).max(axis, keepdims=keepdims),
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "cumsum": _cumsum,
    "dot": _dot,
    "einsum": _einsum,
    "linalg.matmul": lambda b, x, y: np.matmul(x, y),
    "linalg.norm": _norm,
    "linalg.solve": _solve,
    "mean": _mean,
    "prod": partial(_total, "ReduceProd"),
    "std": lambda b, x, axis=None, *, keepdims=False: b.op("Sqrt", _variance(b, x, axis, keepdims=keepdims)),
    "sum": partial(_total, "ReduceSum"),
    "var": _variance,
}
