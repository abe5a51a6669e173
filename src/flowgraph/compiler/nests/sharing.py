"""Splits a kernel into parts for several threads. Each element is still computed by the same instructions."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

from attrs import evolve

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Tensor
from flowgraph.compiler.forms import For, If, Sort, Statement, Store, is_one_pass, statements_in

# With so many trips, parts are even enough.
_ENOUGH_TRIPS = 64


def is_divisible(body: Sequence[Statement]) -> bool:
    """Whether the elements of a nest, before it is scheduled, may be computed at the same time."""
    if body and isinstance(last := body[-1], For):
        return last.is_independent and not any(isinstance(each, Store) for each in statements_in(body[:-1]))
    return is_one_pass(body)


def _depth(loop: For) -> int:
    """How many loops count as one. The innermost never does, since finding its counters takes divisions."""
    counters = [loop.counter]
    while loop.hoists and expr.wrap(expr.product(map(expr.extent_of, counters))).low < _ENOUGH_TRIPS:
        if len(loop.body) > 1 or not isinstance(inner := loop.body[0], For):
            break
        loop = inner
        has_more = any(isinstance(each, For) for each in statements_in(loop.body))
        if not (has_more and loop.hoists and loop.counter.leaves.isdisjoint(counters)):
            break
        counters.append(loop.counter)
    return len(counters)


def shared(body: Sequence[Statement], outputs: Collection[Tensor]) -> list[Statement]:
    """Each outermost loop that writes to the outputs is split. The last part does what lies outside them."""

    def writes(statement: Statement) -> bool:
        return any(isinstance(s, Store | Sort) and s.place.data in outputs for s in statements_in([statement]))

    result: list[Statement] = []
    for is_loose, run in itertools.groupby(body, lambda each: writes(each) and not isinstance(each, For | If)):
        if is_loose:
            result.append(If(expr.equal(expr.team("part"), expr.team("parts") - 1), list(run)))
            continue
        for each in run:
            if isinstance(each, For) and writes(each):
                each = evolve(each, shares=_depth(each))
            result.append(If(each.test, shared(each.body, outputs)) if isinstance(each, If) else each)
    return result
