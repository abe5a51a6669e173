"""Matrix products. `nests/products.py` finds them again by their form, and gives them tiles."""

from __future__ import annotations

import operator
from collections.abc import Callable

from flowgraph.compiler.expr import Expr, Size, Tensor, equal, index, product, wrap
from flowgraph.compiler.lowering.shapes import broadcast_shape, check_broadcasts, elementwise, permuted, stretched
from flowgraph.compiler.lowering.writing import check, compute, reduce
from flowgraph.compiler.rules.casts import FLOAT64, cast
from flowgraph.compiler.rules.reductions import PRODUCT_BLOCK, in_blocks
from flowgraph.compiler.rules.table import rule
from flowgraph.compiler.rules.windows import rearranged
from flowgraph.compiler.target import LEAST_NARROW_DEPTH, MOST_NARROW_COLUMNS

Multiply = Callable[[Expr, Expr], Expr]


def dot(
    length: Size, left: Callable[[Expr], Expr], right: Callable[[Expr], Expr], multiply: Multiply = operator.mul
) -> Expr:
    """The sum of `left(k) * right(k)`, which is accurate however long it is."""
    if (dtype := left(index(length)).dtype).kind != "f":
        return reduce("dot", [length], lambda k: multiply(left(k), right(k)))
    return in_blocks(length, "dot", lambda k: left(k) * right(k), PRODUCT_BLOCK).astype(dtype)


def _is_worth_turning(b: Tensor, rows: Size) -> bool:
    """Whether a right factor is narrow, and is read often enough to be stored column by column."""
    if b.ndim != 2 or (b.constant is None and wrap(rows).high < LEAST_NARROW_DEPTH):
        return False
    return 1 < wrap(b.shape[1]).high <= MOST_NARROW_COLUMNS and wrap(b.shape[0]).high >= LEAST_NARROW_DEPTH


@rule("MatMul")
def matmul(a: Tensor, b: Tensor, multiply: Multiply = operator.mul) -> Tensor:
    check(a.ndim > 0 and b.ndim > 0)
    depth, others = a.shape[-1], b.shape[max(b.ndim - 2, 0)]
    check(equal(depth, others))
    batch, rows, columns = broadcast_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2:-1], b.shape[1:][-1:]
    if multiply is operator.mul and _is_worth_turning(b, product(a.shape[:-1])):
        b = _swapped(rearranged(b, [1, 0]))

    def element(*at: Expr) -> Expr:
        row, column = at[len(batch) :][: len(rows)], at[len(batch) + len(rows) :]
        left, right = (stretched(at[: len(batch)], each.shape[:-2], batch) for each in (a, b))
        length = others if isinstance(others, int) else depth
        return dot(length, lambda k: a[[*left, *row, k]], lambda k: b[[*right, k, *column]], multiply)

    return compute([*batch, *rows, *columns], element)


def _swapped(x: Tensor) -> Tensor:
    return permuted(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]) if x.ndim > 1 else x


@rule("Gemm")
def _gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Tensor:
    check(b.ndim == 2)
    return scaled_sum(matmul(_swapped(a) if transA else a, _swapped(b) if transB else b), c, alpha, beta)


def scaled_sum(product: Tensor, c: Tensor | None, alpha: float, beta: float) -> Tensor:
    def scaled(x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else elementwise(lambda v: v * factor, x if x.dtype.kind == "f" else cast(x, FLOAT64))

    result = scaled(product, alpha)
    if c is not None and beta != 0:
        check_broadcasts(c.shape, result.shape)
        term = scaled(c, beta)
        working = FLOAT64 if FLOAT64 in (result.dtype, term.dtype) else result.dtype
        result = elementwise(lambda x, y: x.astype(working) + y.astype(working), result, term)
    return cast(result, product.dtype)
