"""Reductions over short windows that slide along the last axis but one, as those of a pool or a depthwise filter do.

Neighbours are computed side by side. They share their weights and, if a row of taps is written out, their loads.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, extent_of
from flowgraph.compiler.nests.folding import combined
from flowgraph.compiler.nests.vectors import Builder, power_of_two
from flowgraph.compiler.rewriting import Rewriter, loads_in, parts_of, substitution
from flowgraph.compiler.strides import stride

_MOST_TAPS = 11
_NEIGHBOURS = range(4, 9)


def _slides(load: Expr, tap: Expr, row: Expr, column: Expr) -> bool:
    """Whether a load reads whole vectors, and the row and the tap move it along one axis."""
    if load.op != "flat" or stride(load.args[1], column) != 1 or column in load.args[0].leaves:
        return False
    steps = stride(load.args[1], tap), stride(load.args[1], row)
    return all(step is not None and expr.holds(step >= column.args[0]) for step in steps)


def tiled(builder: Builder, counters: Sequence[Expr], parts: Sequence[Expr]) -> bool:
    """Writes the loops of a store, if it is such a reduction."""
    reductions = [each for each in parts_of(parts) if each.op == "reduce"]
    if len(reductions) != 1 or len(counters) < 2:
        return False
    [total], (*outer, row, column) = reductions, counters
    kind, (body, *others, tap) = total.data, total.args
    taps, length, width = extent_of(tap), row.args[0], builder.width(parts, column)
    if not isinstance(taps, int) or any(not each.leaves.isdisjoint(counters) for each in others):
        return False
    if kind == "mul" or column.high + 1 < width // 2 or not any(_slides(e, tap, row, column) for e in loads_in([body])):
        return False
    if taps <= _MOST_TAPS:
        # A sum starts from +0, which -0 does not survive.
        start = [] if others or kind in ("min", "max") else [expr.zero(total.dtype)]
        terms = [*start, *(substitution({tap: at})(body) for at in range(taps))]
        parts = list(
            map(Rewriter({total: expr.reduction(kind, others, reduce(partial(combined, kind), terms))}), parts)
        )

    def neighbours(first: Size, count: int) -> None:
        copies = [each for at in range(count) for each in map(substitution({row: first + at}), parts)]
        for lanes in builder.vectors(extent_of(column), width, tail=power_of_two):
            builder.put(builder.resolved(lanes.of(column, copies)))

    most = min(_NEIGHBOURS, key=lambda each: (length.low % each, -each)) if length.op == "const" else _NEIGHBOURS[0]
    with builder.over(outer):
        for block in builder.loop(length // most):
            neighbours(block * most, most)
        for extra in builder.loop(length % most):
            neighbours(length // most * most + extra, 1)
    return True
