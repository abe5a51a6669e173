"""The ops of numpy's functions that are no standard ops."""

from __future__ import annotations

import math

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Tensor, maximum, minimum, where
from flowgraph.compiler.lowering.loops import nest
from flowgraph.compiler.lowering.writing import check, check_all, compute, size
from flowgraph.compiler.rules.products import dot
from flowgraph.compiler.rules.scans import scan
from flowgraph.compiler.rules.sorting import search, sort_key
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.dtypes import INT64
from flowgraph.ops.common import axis_of
from flowgraph.ops.families.routines import stretch


@rule("flowgraph.Require", keeps_dtypes=True)
def _require(x: Tensor, condition: Tensor, *, message: str) -> Tensor:
    check_all(condition.shape, lambda *at: condition[at], message.replace("{", "{{").replace("}", "}}"))
    return x


@rule("flowgraph.CumMax")
def _cum_max(x: Tensor, *, axis: int, largest: int) -> Tensor:
    low, high = (-math.inf, math.inf) if x.dtype.kind == "f" else expr.range_of(x.dtype)
    return scan(maximum if largest else minimum, low if largest else high, x, axis_of(axis, x.ndim))


@rule("flowgraph.SearchSorted")
def _search_sorted(ordered: Tensor, values: Tensor, *, right: int) -> Tensor:
    check(ordered.ndim == 1)
    with nest() as n:
        places = n.output(INT64, values.shape)
        for at in n.positions(values.shape):
            sought = n.local(sort_key(values[at]), is_index=False)

            def is_before(place: Expr, sought: Expr = sought) -> Expr:
                return sort_key(ordered[place]) <= sought if right else sort_key(ordered[place]) < sought

            n.set(places[at], search(n, ordered.size, is_before))
    return places


@rule("flowgraph.Convolve")
def _convolve(x: Tensor, taps: Tensor, *, mode: str) -> Tensor:
    check(x.ndim == taps.ndim == 1 and (expr.wrap(taps.size) > 0) & (expr.wrap(taps.size) <= x.size))
    start, count = stretch(x.size, taps.size, mode)

    def element(at: Expr) -> Expr:
        def within(k: Expr) -> Expr:
            place: Expr = start + at - k
            return (place >= 0) & (place < x.size)

        if mode == "valid":
            return dot(taps.size, lambda k: x[start + at - k], lambda k: taps[k])
        return dot(
            taps.size,
            lambda k: where(within(k), x.at([start + at - k], within(k)), 0),
            lambda k: where(within(k), taps[k], 0),
        )

    return compute([size(count)], element)
