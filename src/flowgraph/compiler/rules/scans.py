"""Ops that go along an axis and carry something: a running total, or the count of what they have kept."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, equal, maximum, minimum, trusted, where
from flowgraph.compiler.lowering.loops import nest
from flowgraph.compiler.lowering.shapes import reshaped
from flowgraph.compiler.lowering.writing import check, compute, known, reduce, scalar, size
from flowgraph.compiler.rules.casts import FLOAT64, convert
from flowgraph.compiler.rules.elementwise import exp, log1p
from flowgraph.compiler.rules.movement import part, replaced
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.dtypes import BOOL, INT64
from flowgraph.ops import common
from flowgraph.ops.common import axis_of

# So many flags are passed over at once if none of them is set.
_STRETCH = 64


def scan(
    combine: Callable[[Expr, Expr], Expr], first: float, x: Tensor, axis: int, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    """The running totals from `first` on. Those of floats are carried in float64."""
    length, inner = x.shape[axis], expr.product(x.shape[axis + 1 :])
    rows = reshaped(x, [expr.product(x.shape[:axis]), length, inner])
    start = expr.number(first, FLOAT64 if x.dtype.kind == "f" else x.dtype)
    with nest() as n:
        result, carried = n.output(x.dtype, rows.shape), n.output(start.dtype, [inner])
        for row in n.range(rows.shape[0]):
            only = n.local(start, is_index=False)

            def total(k: Expr, only: Expr = only) -> Expr:
                return only if inner == 1 else carried[k]

            n.fill([inner], lambda k: (total(k), start))
            for step in n.range(length):
                at = row, length - 1 - step if reverse else step
                statements = [
                    lambda k, at=at: (total(k), combine(total(k), rows[[*at, k]].astype(start.dtype))),
                    lambda k, at=at: (result[[*at, k]], total(k).astype(x.dtype)),
                ]
                for statement in statements[:: -1 if exclusive else 1]:
                    n.fill([inner], statement)
    return reshaped(result, x.shape)


def _cumulative(combine: Callable[[Expr, Expr], Expr], first: int, x: Tensor, axis: Tensor, **order: int) -> Tensor:
    # Adding to -0 changes nothing, not even the sign of a zero.
    start = -0.0 if first == 0 and x.dtype.kind == "f" and not order["exclusive"] else first
    return scan(combine, start, x, axis_of(common.single(known(axis), "axis"), x.ndim), **order)


rule("CumSum")(partial(_cumulative, operator.add, 0))
rule("CumProd")(partial(_cumulative, operator.mul, 1))


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    return maximum(a, b) + log1p(exp(where(equal(a, b), 0, -abs(a - b))))


@rule("LogCumSumExp")
def _log_cum_sum_exp(x: Tensor, *, axis: int) -> Tensor:
    return scan(_log_add_exp, -math.inf, x, axis_of(axis, x.ndim))


def positions_where(shape: Sequence[Size], condition: Callable[..., Expr]) -> Tensor:
    """The positions at which a condition holds, in C order, as the columns of a matrix."""
    flags = compute(shape, condition)
    count = size(scalar(reduce("add", shape, lambda *at: flags[at].astype(INT64)))[()])
    last = expr.product(shape[-1:])

    def flag(outer: list[Expr], start: Expr, step: Expr) -> Expr:
        return flags[[*outer, start + step][: len(shape)]]

    with nest() as n:
        # Each position is written, and kept only if it counts. That takes a spare column, but no branch.
        found, end = n.output(INT64, [len(shape), count + 1]), n.local(0)
        for *outer, block in n.positions([*shape[:-1], (last + _STRETCH - 1) // _STRETCH]):
            start, length = block * _STRETCH, minimum(last - block * _STRETCH, _STRETCH)
            stretch = partial(flag, outer, start)
            with n.when(reduce("max", [length], stretch)):
                for step in n.range(length):
                    for axis, each in enumerate([*outer, start + step][: len(shape)]):
                        n.set(found[axis, end], each)
                    n.set(end, end + where(stretch(step), 1, 0))
    return part(found, 1, 0, count)


@rule("NonZero", keeps_dtypes=True)
def _non_zero(data: Tensor) -> Tensor:
    return positions_where(data.shape, lambda *at: convert(data[at], BOOL))


@rule("Compress", keeps_dtypes=True)
def _compress(data: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    rows, along = (reshaped(data, [data.size]), 0) if axis is None else (data, axis_of(axis, data.ndim))
    check(condition.ndim == 1)
    beyond = size(maximum(condition.size - rows.shape[along], 0))
    overshoots = scalar(reduce("max", [beyond], lambda at: condition[rows.shape[along] + at]))[()]
    check(~overshoots | equal(expr.product(rows.shape[:along]), 0), whole=True)
    kept = positions_where(condition.shape, lambda at: condition[at])
    shape = replaced(rows.shape, along, kept.shape[1])
    return compute(shape, lambda *at: rows[replaced(at, along, trusted(kept[0, at[along]]))])
