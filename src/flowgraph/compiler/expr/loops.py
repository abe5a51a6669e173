"""The expressions of loop nests: counters, locals, threads, reductions and shuffles of vectors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from flowgraph.compiler.expr.pooling import next_serial
from flowgraph.compiler.expr.scalars import MOST_ELEMENTS, Expr, Size, node, number, plain, range_of, wrap
from flowgraph.ir.dtypes import INT64, DType

# The dot product of the four bytes or the two halves of two int32, added to a third. In a `dot`, that third is 0.
WORD_PRODUCTS = ("dot4", "dot2")


def index(extent: Size, label: Any = None) -> Expr:
    """A loop's counter, from 0 to below `extent`. It is a new one unless `label` and extent have been used before."""
    extent = wrap(extent)
    return node("index", INT64, (extent,), next_serial() if label is None else label, (0, max(extent.high - 1, 0)))


def extent_of(counter: Expr) -> Size:
    return plain(counter.args[0])


def counted(value: Expr, least: int, end: Expr) -> Expr:
    """An int64 as a tame one. Wherever it is used, it must reach `least` and lie below `end`."""
    return node("counted", INT64, (value, end), least, (least, max(end.high - 1, least)))


def local(dtype: DType, lanes: int = 1, *, is_tame: bool = False) -> Expr:
    """A variable of a loop nest."""
    made = node("local", dtype, (), next_serial(), (-MOST_ELEMENTS, MOST_ELEMENTS) if is_tame else None)
    made.lanes = lanes
    return made


def team(what: str) -> Expr:
    """How many `threads` the run has or, in a kernel, which `worker` runs it, for which `part` of how many `parts`."""
    return node("team", INT64, (), what, (int(what in ("threads", "parts")), 1 << 20))


def reduction(kind: str, counters: Sequence[Expr], body: Expr) -> Expr:
    """Combines `body` over all values of the counters, by `add`, `mul`, `min` or `max`.

    Only a product of floats keeps their order. The kind `dot` adds up products, which need not be rounded first.
    """
    return node("reduce", body.dtype, (body, *counters), kind) if counters else body


def neutral(kind: str, dtype: DType) -> Expr:
    """What a reduction of nothing gives."""
    if kind in ("min", "max"):
        least, most = (-math.inf, math.inf) if dtype.kind == "f" else range_of(dtype)
        return number(most if kind == "min" else least, dtype)
    return number(int(kind == "mul"), dtype)


def shuffle(sources: Sequence[Expr], lanes: Sequence[int], picks: Iterable[int]) -> Expr:
    """Some of the lanes of all the sources in a row, of which each counts as a vector of so many `lanes`."""
    chosen = tuple(picks)
    if len(sources) == 1 and (sources[0].lanes == 1 or chosen == tuple(range(lanes[0]))):
        return sources[0]
    made = node("shuffle", sources[0].dtype, tuple(sources), (tuple(lanes), chosen))
    made.lanes = len(chosen)
    return made
