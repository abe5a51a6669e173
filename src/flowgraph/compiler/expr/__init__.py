"""Scalar expressions: the one language of sizes, indexes and elements, and the tensors that they read.

Equal expressions are one object, and each constructor simplifies. Every expression can be evaluated anywhere: no
division traps, and a load that may be out of bounds carries a mask.

An int64 that is made of sizes and loop indexes is *tame*. It cannot overflow, so tame arithmetic is kept as a
polynomial and compared by reasoning. All other integers wrap, as in numpy.
"""

from flowgraph.compiler.expr.loops import (
    WORD_PRODUCTS,
    counted,
    extent_of,
    index,
    local,
    neutral,
    reduction,
    shuffle,
    team,
)
from flowgraph.compiler.expr.pooling import breathe, next_serial, pool
from flowgraph.compiler.expr.scalars import (
    MOST_ELEMENTS,
    Expr,
    Operand,
    Size,
    alike,
    all_of,
    apply,
    clamp,
    equal,
    fails,
    holds,
    maximum,
    minimum,
    node,
    number,
    plain,
    polynomial,
    range_of,
    trusted,
    where,
    wrap,
    wrapping,
    zero,
)
from flowgraph.compiler.expr.tensors import Tensor, constant, offset_of, position_of, product
from flowgraph.compiler.expr.terms import Terms, terms_of, times

__all__ = [
    "MOST_ELEMENTS",
    "WORD_PRODUCTS",
    "Expr",
    "Operand",
    "Size",
    "Tensor",
    "Terms",
    "alike",
    "all_of",
    "apply",
    "breathe",
    "clamp",
    "constant",
    "counted",
    "equal",
    "extent_of",
    "fails",
    "holds",
    "index",
    "local",
    "maximum",
    "minimum",
    "neutral",
    "next_serial",
    "node",
    "number",
    "offset_of",
    "plain",
    "polynomial",
    "pool",
    "position_of",
    "product",
    "range_of",
    "reduction",
    "shuffle",
    "team",
    "terms_of",
    "times",
    "trusted",
    "where",
    "wrap",
    "wrapping",
    "zero",
]
