"""The ops of numpy's functions that are no standard ops."""

from __future__ import annotations

import math
from functools import partial

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, maximum, minimum, trusted, where
from flowgraph.compiler.lowering.loops import nest
from flowgraph.compiler.lowering.shapes import elementwise, reshaped
from flowgraph.compiler.lowering.writing import check, check_all, compute, reduce, size
from flowgraph.compiler.rules.orders import sort_key
from flowgraph.compiler.rules.products import dot
from flowgraph.compiler.rules.scans import scan
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.dtypes import INT32, INT64
from flowgraph.ops.common import axis_of
from flowgraph.ops.families.routines import stretch

_MOST_COMPARED, _SIDE_BY_SIDE = 32, 512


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
    count, sought = expr.wrap(ordered.size), reshaped(elementwise(sort_key, values), [values.size])
    # Comparing with a few evenly spaced elements takes less time than as many halvings, which have to gather.
    gap = count // _MOST_COMPARED + 1

    def is_before(place: Expr, at: Expr) -> Expr:
        return sort_key(ordered[place]) <= sought[at] if right else sort_key(ordered[place]) < sought[at]

    with nest() as n:
        places = n.output(INT64, sought.shape)

        def first(start: Size, step: Expr) -> tuple[Expr, Expr]:
            passed = reduce("add", [count // gap], lambda k: is_before(k * gap + gap - 1, start + step).astype(INT32))
            return places[start + step], minimum(trusted(passed) * gap, count - gap + 1)

        def halved(start: Size, left: Expr, step: Expr) -> tuple[Expr, Expr]:
            low, half = trusted(places[start + step]), trusted(left >> 1)
            return places[start + step], where(is_before(low + half, start + step), low + left - half, low)

        for start, length in n.blocks(sought.size, _SIDE_BY_SIDE):
            n.fill([length], partial(first, start))
            left = n.local(gap - 1)
            with n.repeat(left > 0):
                n.fill([length], partial(halved, start, left))
                n.set(left, left >> 1)
    return reshaped(places, values.shape)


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
