"""Combining the partial results of a reduction."""

from __future__ import annotations

from collections.abc import Sequence

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr
from flowgraph.ir.dtypes import BOOL


def is_ordered(reduction: Expr) -> bool:
    """In another order, a product of floats might overflow or vanish on the way."""
    return reduction.data == "mul" and reduction.dtype.kind == "f"


def _skips_nan(kind: str, test: Expr, if_true: Expr, if_false: Expr) -> bool:
    """Whether a choice is that of `nanmax` or `nanmin`, which a plain comparison makes by itself."""
    return if_true is expr.neutral(kind, if_true.dtype) and test is ~expr.equal(if_false, if_false)


def combined(kind: str, total: Expr, term: Expr) -> Expr:
    if kind == "dot" and term.op == "mul" and term.dtype.kind == "f":
        return expr.apply("fma", *term.args, total)
    if kind == "dot" and term.op in expr.WORD_PRODUCTS:
        return expr.apply(term.op, *term.args[:2], total)
    if term.op == "select" and kind in ("min", "max") and term.args[2] is expr.neutral(kind, term.dtype):
        return expr.where(term.args[0], combined(kind, total, term.args[1]), total)
    if kind in ("min", "max") and term.op == "select" and _skips_nan(kind, *term.args):
        return expr.where(term.args[2] < total if kind == "min" else term.args[2] > total, term.args[2], total)
    if total.dtype == BOOL:
        return total & term if kind in ("min", "mul") else total | term
    if kind in ("min", "max"):
        # The first operand is the one that is tested for NaN, which the next term need not wait for then.
        return expr.apply(kind, term, total)
    return expr.apply("add" if kind == "dot" else kind, total, term)


def merged(kind: str, one: Expr, other: Expr) -> Expr:
    return combined("add" if kind == "dot" else kind, one, other)


def fold_groups(kind: str, vector: Expr, groups: int, width: int) -> Expr:
    """Combines the consecutive groups of `width` lanes, by halves."""
    if groups == 1:
        return vector
    half, lanes = 1 << (groups - 1).bit_length() - 1, [groups * width]
    first, second = (
        expr.shuffle([vector], lanes, span) for span in (range(half * width), range(half * width, lanes[0]))
    )
    if 2 * half == groups:
        return fold_groups(kind, merged(kind, first, second), half, width)
    return merged(kind, fold_groups(kind, first, half, width), fold_groups(kind, second, groups - half, width))


def fold_each(kind: str, vectors: Sequence[Expr], lanes: int) -> list[Expr]:
    """Combines the lanes of each vector, whose number is a power of two. Pairs of vectors share each step."""
    # Each vector holds `rows` runs of `width` lanes.
    current, rows, width = list(vectors), 1, lanes
    while width > 1:
        pairs = [current[at : at + 2] for at in range(0, len(current), 2)] if len(current) > 1 else [current]
        count, half = (2 if len(current) > 1 else 1), width // 2
        picks = [run * width + lane for run in range(count * rows) for lane in range(half)]
        sources = [[*pair, *pair][:count] for pair in pairs]
        sizes = [rows * width] * count
        current = [
            merged(kind, expr.shuffle(each, sizes, picks), expr.shuffle(each, sizes, [at + half for at in picks]))
            for each in sources
        ]
        rows, width = count * rows, half
    return [expr.shuffle([current[at // rows]], [rows], [at % rows]) for at in range(len(vectors))]
