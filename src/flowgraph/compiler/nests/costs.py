"""About how many instructions some statements take, so that a run knows how often to look for an interrupt."""

from __future__ import annotations

from collections.abc import Sequence

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Tensor
from flowgraph.compiler.forms import Assign, For, If, Sort, Statement, Store, While, expressions_of
from flowgraph.compiler.llvm.elementary import FUNCTIONS
from flowgraph.compiler.rewriting import parts_of, substitution

# For each element, in the worst case. Any other operation counts as one.
_COSTS = {name: 5 for name, each in FUNCTIONS.items() if not each.is_short} | {
    "fmod": 20_000,
    "ipow": 200,
    "div": 20,
    "rem": 20,
}
_SORTING = 128


def cost_of(values: Sequence[Expr]) -> Expr:
    """For one element."""
    total = expr.number(1)
    for each in parts_of(values, lambda part: part.op != "reduce"):
        if each.op == "reduce":
            total += cost_of(each.args[:1]) * _trips(each.args[1:])
        elif not each.is_tame:
            total += _COSTS.get(each.op, 1)
    return total


def _trips(counters: Sequence[Expr]) -> Expr:
    """All blocks count as the first, and an extent that is not known before the call as a few."""
    firsts = substitution({each: 0 for each in parts_of(c.args[0] for c in counters) if each.op == "index"})
    extents = [firsts(each.args[0]) for each in counters]
    known = [all(isinstance(leaf, Tensor) and leaf.is_size for leaf in each.leaves) for each in extents]
    return expr.wrap(expr.product(each if is_known else min(each.high, 4096) for each, is_known in zip(extents, known)))


def cost(body: Sequence[Statement]) -> Expr:
    """An instruction does the work of several elements."""
    return _operations(body) // 8 + len(body)


def _operations(body: Sequence[Statement]) -> Expr:
    total = expr.number(0)
    for each in body:
        if isinstance(each, Sort):
            total += _trips([expr.index(each.count)]) * _SORTING
            continue
        own = _operations(each.body) if isinstance(each, For | While | If) else cost_of(expressions_of(each)[:2])
        counters = [each.counter] if isinstance(each, For) else each.counters if isinstance(each, Store) else []
        lanes = each.place.lanes if isinstance(each, Store | Assign) else 1
        total += own * _trips(counters) * (16 if isinstance(each, While) else 1 if counters else max(lanes, 8))
    return total
