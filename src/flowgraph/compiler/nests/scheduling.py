"""Chooses the loops for a store: their order, and the axis that goes into the lanes of vectors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial, reduce

from attrs import evolve

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, extent_of
from flowgraph.compiler.forms import Assign, For, If, Sort, Statement, Store, While
from flowgraph.compiler.nests import products, stencils
from flowgraph.compiler.nests.elementwise import LIGHT, MOST_SKIPPED, elementwise, weight
from flowgraph.compiler.nests.folding import combined, is_ordered
from flowgraph.compiler.nests.vectors import Builder, lanes_from, power_of_two
from flowgraph.compiler.rewriting import LOADS, Rewriter, outermost_reductions, parts_of, substitution
from flowgraph.compiler.strides import are_one_axis, stride

_FEWEST_TERMS_IN_A_LOOP = 5


def scheduled(builder: Builder, body: Sequence[Statement]) -> None:
    # Consecutive stores over the same counters came from one step, and share their loops.
    for counters, run in itertools.groupby(body, lambda each: tuple(each.counters) if isinstance(each, Store) else ()):
        statements = list(run)
        if counters:
            stores = [each for each in statements if isinstance(each, Store)]
            _stores(builder, list(counters), [part for each in stores for part in (each.place, each.value)])
            continue
        for each in statements:
            if isinstance(each, Store | Assign):
                place, value = builder.resolved([each.place, _merged(each.value)], along=True)
                builder.body.append(evolve(each, place=place, value=value))
            elif isinstance(each, Sort):
                builder.body.append(each)
            elif isinstance(each, For | While | If):
                copy = evolve(each, body=[])
                if isinstance(copy, If):
                    [copy.test] = builder.resolved([copy.test], along=True)
                builder.body.append(copy)
                with builder.inside(copy.body):
                    scheduled(builder, each.body)


def _fewer_axes(counters: Sequence[Expr], values: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
    """Drops the axes of one element, and joins those that everything steps through evenly."""
    values = list(map(substitution({each: 0 for each in counters if extent_of(each) == 1}), values))
    kept: list[Expr] = []
    for counter in (each for each in counters if extent_of(each) != 1):
        if kept and are_one_axis(values, kept[-1], counter):
            outer = kept.pop()
            both = expr.index(extent_of(outer) * extent_of(counter))
            values, counter = list(map(substitution({outer: 0, counter: both}), values)), both
        kept.append(counter)
    return kept, values


def _merged(value: Expr) -> Expr:
    """With fewer axes in each reduction, and with those of very few terms written out."""
    changed = {}
    for each in outermost_reductions([value]):
        counters, [body] = _fewer_axes(each.args[1:], [_merged(each.args[0])])
        # A product, and a sum of the blocks of one, must stay whole to be given tiles.
        is_product = any(part.op == "reduce" and part.data == "dot" for part in parts_of([each]))
        if not is_product and len(counters) == 1 and extent_of(counters[0]) in range(1, _FEWEST_TERMS_IN_A_LOOP):
            terms = (substitution({counters[0]: at})(body) for at in range(counters[0].high + 1))
            changed[each] = reduce(partial(combined, each.data), terms, expr.neutral(each.data, body.dtype))
        else:
            changed[each] = expr.reduction(each.data, counters, body)
    return Rewriter(changed)(value) if changed else value


def _stores(builder: Builder, counters: list[Expr], parts: list[Expr]) -> None:
    """`parts` are places and their values in turn."""
    for _ in builder.when(expr.all_of(each.args[0] > 0 for each in counters)):
        # A counter that moves no place runs along an axis that a check has found to be one element long.
        idle = {each: 0 for each in counters if not any(each in place.leaves for place in parts[::2])}
        counters, parts = [each for each in counters if each not in idle], list(map(substitution(idle), parts))
        counters, parts = _fewer_axes(counters, list(map(_merged, parts)))
        reductions = outermost_reductions(parts)
        if not counters:
            builder.put(builder.resolved(parts, along=True))
        elif not reductions:
            elementwise(builder, counters, parts)
        elif not (products.tiled(builder, counters, parts) or stencils.tiled(builder, counters, parts)):
            with builder.over(counters[:-1]):
                (_by_rows if _goes_along(builder, reductions, counters[-1]) else _by_columns)(
                    builder, counters[-1], parts
                )


def _scattered_loads(bodies: Sequence[Expr], counter: Expr) -> float:
    """One with a short stride counts for little, since it comes in whole vectors that are then shuffled."""
    loads = [each for each in parts_of(bodies) if each.op in LOADS and each.args[1:]]
    strides = [stride(each.args[1], counter) for each in loads]
    far = [each for each in strides if each is None or expr.wrap(each).high > 1 or expr.wrap(each).low < -1]
    return sum(each / 16 if isinstance(each, int) and 1 < each <= MOST_SKIPPED else 1 for each in far)


def _goes_along(builder: Builder, reductions: Sequence[Expr], column: Expr) -> bool:
    """Whether vectors should hold terms of one result, and not one term each of neighbouring results."""
    innermost = reductions[0]
    while deeper := outermost_reductions(innermost.args[:1]):
        innermost = deeper[0]
    if any(
        each.op == "reduce" and (is_ordered(each) or column in each.args[-1].leaves) for each in parts_of(reductions)
    ):
        return not is_ordered(innermost) or any(column in each.leaves for each in innermost.args[1:])

    def cost(counter: Expr) -> float:
        used = min(counter.high + 1, builder.width(reductions, column))
        return 1 / used + _scattered_loads(innermost.args[:1], counter)

    return cost(innermost.args[-1]) * 1.01 < cost(column)


def _are_light(reductions: Sequence[Expr]) -> bool:
    return weight(reductions, [counter for each in reductions for counter in each.args[1:]]) < LIGHT


def _by_columns(builder: Builder, column: Expr, parts: list[Expr]) -> None:
    """Each vector waits for its own total, so several go side by side, and all of a short row if they fit."""
    width, light = builder.width(parts, column), _are_light(outermost_reductions(parts))
    needed = -(-(column.high + 1) // width)
    width *= needed if light and needed <= builder.target.vector_registers // 4 else 4 if light else 1
    for lanes in builder.vectors(extent_of(column), width, tail=power_of_two):
        builder.put(builder.resolved(lanes.of(column, parts)))


def _by_rows(builder: Builder, row: Expr, parts: list[Expr]) -> None:
    """Several results are summed side by side, and what follows works on a vector of them."""
    reductions, count = outermost_reductions(parts), expr.wrap(extent_of(row))
    is_ragged = any(each.op == "index" and each is not row and row in each.leaves for each in parts_of(reductions))
    most = 1 if is_ragged else 8 if _are_light(reductions) else 4

    def rows(start: Size, size: int) -> None:
        copies = [substitution({row: start + at})(each) for each in reductions for at in range(size)]
        totals = builder.resolved(copies, along=True)
        joined = {
            each: expr.shuffle(totals[at * size : (at + 1) * size], [1] * size, range(size))
            for at, each in enumerate(reductions)
        }
        builder.put(lanes_from(start, size).of(row, parts, joined))

    for block in builder.loop(count // most):
        rows(block * most, most)
    if isinstance(rest := expr.plain(count % most), int) and rest:
        rows(count - rest, rest)
    for extra in () if isinstance(rest, int) else builder.loop(rest):
        rows(count // most * most + extra, 1)
