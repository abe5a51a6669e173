"""Steps on small tensors. With every position known, a load becomes a shuffle, and the tensors stay in registers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr
from flowgraph.compiler.forms import For, If, Nest, Sort, Statement, Store, While, expressions_in, statements_in
from flowgraph.compiler.nests.folding import combined, fold_groups, is_ordered, merged
from flowgraph.compiler.rewriting import Rewriter, outermost_reductions, parts_of
from flowgraph.compiler.target import Target
from flowgraph.ir.arrays import Array

# A reduction is unrolled if it has no more terms than so many small tensors.
_MOST_TERMS = 256


def _count(counters: Sequence[Expr]) -> float:
    extents = list(map(expr.extent_of, counters))
    return math.prod(extents) if all(isinstance(each, int) for each in extents) else math.inf  # type: ignore[arg-type]


def _terms(values: Sequence[Expr]) -> float:
    return max((_count(each.args[1:]) * _terms(each.args[:1]) for each in outermost_reductions(values)), default=1)


def work_of(nest: Nest, small: int) -> float | None:
    """The most elements that any of its statements works on, or None if it needs loops."""
    most = 1.0
    for each in statements_in(nest.body):
        count = _count(each.counters) if isinstance(each, Store) else 1
        terms = _terms(expressions_in([each] if not isinstance(each, For | While | If) else []))
        if (
            isinstance(each, For | While | Sort)
            or count > small
            or (terms > 1 and count * terms > min(_MOST_TERMS, 4 * small))
        ):
            return None
        if terms > 1 and not isinstance(each, Store):
            return None
        most = max(most, count * terms)
    return most


def total_work(nests: Sequence[Nest], small: int, target: Target) -> float:
    """About how many instructions the tensors of up to `small` elements would take, scalars apart."""
    counts = ((work_of(each, small), each) for each in nests)
    return sum(
        math.ceil(count / target.piece) * sum(not part.is_tame for part in parts_of(expressions_in(nest.body)))
        for count, nest in counts
        if count is not None and count > 1
    )


def unrolled(body: Sequence[Statement], target: Target) -> list[Statement]:
    result: list[Statement] = []
    for each in body:
        if isinstance(each, If):
            result.append(If(each.test, unrolled(each.body, target)))
        elif isinstance(each, Store):
            shape = [int(_count([counter])) for counter in each.counters]
            for span in target.pieces(math.prod(shape)):
                places = dict(zip(each.counters, np.unravel_index(span, shape))) if shape else {}
                place, value = (_at(part, places, len(span), target.piece) for part in (each.place, each.value))
                result += [Store(place, value)] * (place.op != "const")
        else:
            result.append(each)
    return result


def _at(value: Expr, places: Mapping[Expr, Array], lanes: int, piece: int) -> Expr:
    """A vector of the values at some positions."""
    known = {counter: expr.number(at if (at != at[0]).any() else at[0]) for counter, at in places.items()}
    found = {each: _reduced(each, places, lanes, piece) for each in outermost_reductions([value])}
    return Rewriter(known | found)(value) if found else Rewriter(known, known.keys())(value)


def _reduced(reduction: Expr, places: Mapping[Expr, Array], lanes: int, piece: int) -> Expr:
    """As many terms of each position as fit go side by side in a vector."""
    kind, (body, *counters) = reduction.data, reduction.args
    shape = [int(_count([each])) for each in counters]
    total, groups = math.prod(shape), 1 if is_ordered(reduction) else max(piece // lanes, 1)

    def terms(start: int, count: int) -> Expr:
        own = dict(zip(counters, np.unravel_index(np.repeat(np.arange(start, start + count), lanes), shape)))
        return _at(body, {**{c: np.tile(at, count) for c, at in places.items()}, **own}, count * lanes, piece)

    whole, rest = divmod(total, groups)
    parts = [fold_groups(kind, terms(whole * groups, rest), rest, lanes)] if rest else []
    if whole:
        vectors = [terms(at * groups, groups) for at in range(whole)]
        # Two chains halve the wait for the one before.
        chains = [vectors] if is_ordered(reduction) or whole < 6 else [vectors[::2], vectors[1::2]]
        sums = [reduce(lambda so_far, term: combined(kind, so_far, term), chain) for chain in chains]
        parts.append(fold_groups(kind, reduce(lambda a, b: merged(kind, a, b), sums), groups, lanes))
    result = reduce(lambda a, b: merged(kind, a, b), parts) if parts else expr.neutral(kind, body.dtype)
    # numpy's sums start from +0, which -0 does not survive.
    return result + 0 if kind in ("add", "dot") and body.dtype.kind == "f" else result
