"""Ops that make a tensor from a few numbers, or mask one by position."""

from __future__ import annotations

import math

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import MOST_ELEMENTS, Expr, Tensor, apply, equal, maximum, trusted, where
from flowgraph.compiler.lowering.writing import check, checked_shape, compute, integer, single, size
from flowgraph.compiler.rules.casts import FLOAT64, convert
from flowgraph.compiler.rules.movement import replaced
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.dtypes import INT64, from_code
from flowgraph.ops.common import axis_of, is_narrow


def _integer_count(first: Expr, last: Expr, step: Expr) -> Expr:
    check(~equal(step, 0))
    distance = where(step < 0, first - last, last - first)
    if distance.is_tame and step.is_tame:
        stride = trusted(abs(step), 1)
        return (maximum(distance, 0) + stride - 1) // stride
    # Unsigned, the distance between any two int64 is exact.
    count = (distance.view(np.uint64) - 1) // abs(step).view(np.uint64) + 1
    count = where(where(step < 0, last < first, first < last), count, 0)
    check(count <= MOST_ELEMENTS)
    return count.view(INT64)


@rule("Range", keeps_dtypes=True)
def _range(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int) -> Tensor:
    if start.dtype.kind == "i":
        first, last, step = map(integer, (start, limit, delta))
        result = compute([size(_integer_count(first, last, step))], lambda at: (first + at * step).astype(start.dtype))
        result.formula = (lambda at: first + at * step) if first.is_tame and step.is_tame else None
        return result
    first, last, step = (convert(single(each), FLOAT64) for each in (start, limit, delta))
    count = apply("ceil", (last - first) / step)
    check((count > -math.inf) & (count <= MOST_ELEMENTS), whole=True)
    working = from_code(stash_type) if is_narrow(start.dtype) else FLOAT64
    return compute(
        [size(maximum(count, 0).astype(INT64))],
        lambda at: convert(at.astype(working) * step.astype(working) + first.astype(working), start.dtype),
    )


@rule("EyeLike", keeps_dtypes=True)
def _eye_like(like: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    check(like.ndim == 2)
    wanted = like.dtype if dtype is None else from_code(dtype)
    return compute(like.shape, lambda row, column: convert(equal(column - row, k), wanted))


@rule("Trilu", keeps_dtypes=True)
def _trilu(data: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    check(data.ndim >= 2)
    offset = 0 if k is None else integer(k)

    def element(*at: Expr) -> Expr:
        diagonal = at[-1] - at[-2]
        return where(diagonal >= offset if upper else diagonal <= offset, data[at], expr.zero(data.dtype))

    return compute(data.shape, element)


@rule("OneHot", keeps_dtypes=True)
def _one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    given = integer(depth) if depth.dtype.kind in "iu" else convert(single(depth), INT64)
    check(values.ndim == 1 and (given >= 1) & equal(values.size, 2), whole=True)
    axis = axis_of(axis, indices.ndim + 1)
    shape = checked_shape([*indices.shape[:axis], given, *indices.shape[axis:]])

    def element(*at: Expr) -> Expr:
        index = indices[replaced(at, axis)]
        chosen = convert(index, INT64)
        is_hot = equal(where(chosen < 0, chosen + shape[axis], chosen), at[axis])
        if index.dtype.kind not in "iu":
            is_hot &= abs(convert(index, FLOAT64)) < math.inf
        return where(is_hot, values[1], values[0])

    return compute(shape, element)
