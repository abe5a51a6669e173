"""How an offset moves with a loop's counter."""

from __future__ import annotations

from collections.abc import Sequence

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size
from flowgraph.compiler.rewriting import parts_of


def stride(offset: Expr, counter: Expr) -> Size | None:
    """What a step of the counter adds, or None if that is not always the same."""
    terms: expr.Terms = {}
    for atoms, coefficient in expr.terms_of(offset).items() if counter in offset.leaves else ():
        if moving := [each for each in atoms if counter in each.leaves and (each is counter or each.op != "index")]:
            if moving != [counter]:
                return None
            terms[tuple(each for each in atoms if each is not counter)] = coefficient
    return expr.plain(expr.polynomial(terms))


def is_affine(offset: Expr, counters: Sequence[Expr]) -> bool:
    strides = [stride(offset, each) for each in counters]
    return all(isinstance(each, int) or (each is not None and each.leaves.isdisjoint(counters)) for each in strides)


def are_one_axis(roots: Sequence[Expr], outer: Expr, inner: Expr) -> bool:
    """Whether the expressions depend on two counters only through their place in C order."""
    both = {outer, inner}
    if outer in inner.args[0].leaves:
        return False
    for part in parts_of(roots, lambda each: each.op != "poly" and not both.isdisjoint(each.leaves)):
        if part in both or (part.op == "index" and not both.isdisjoint(part.leaves)):
            return False
        if part.op == "poly" and not both.isdisjoint(part.leaves):
            long, short = stride(part, outer), stride(part, inner)
            if long is None or short is None or not expr.holds(expr.equal(long, short * expr.extent_of(inner))):
                return False
            if not is_affine(part, [outer, inner]) or any(
                a not in both and not both.isdisjoint(a.leaves) for a in part.args
            ):
                return False
    return True
