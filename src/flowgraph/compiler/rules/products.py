"""Matrix products. `nests/products.py` finds them again by their form, and gives them tiles."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from flowgraph.compiler.expr import Expr, Size, Tensor, equal, index, product, wrap
from flowgraph.compiler.lowering.shapes import broadcast_shape, check_broadcasts, elementwise, permuted, stretched
from flowgraph.compiler.lowering.writing import check, compute, reduce
from flowgraph.compiler.rules.casts import FLOAT64, cast
from flowgraph.compiler.rules.reductions import PRODUCT_BLOCK, in_blocks, total
from flowgraph.compiler.rules.table import rule
from flowgraph.compiler.rules.windows import rearranged
from flowgraph.compiler.target import LEAST_NARROW_DEPTH, MOST_NARROW_COLUMNS

Multiply = Callable[[Expr, Expr], Expr]
# The room for a block of the left factor, and for one of a panel of so many columns of the right.
_BLOCK_BYTES, _PANEL = 1 << 19, 64
# A depth that is open may prove small, and then one more pass over a larger result would show.
_MOST_IN_AN_OPEN_RESULT = 1 << 14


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

    def term(at: Sequence[Expr], k: Size) -> tuple[Expr, Expr]:
        row, column = at[len(batch) :][: len(rows)], at[len(batch) + len(rows) :]
        left, right = (stretched(at[: len(batch)], each.shape[:-2], batch) for each in (a, b))
        return a[[*left, *row, k]], b[[*right, k, *column]]

    shape, length = [*batch, *rows, *columns], others if isinstance(others, int) else depth
    block = _depth_block(product(rows), length, product(columns), a.dtype.itemsize)
    if block and not batch and a.dtype.kind == "f":
        return _block_by_block(shape, length, block, lambda at, k: multiply(*term(at, k)))
    return compute(shape, lambda *at: dot(length, lambda k: term(at, k)[0], lambda k: term(at, k)[1], multiply))


def _depth_block(rows: Size, depth: Size, columns: Size, width: int) -> int | None:
    """For a very deep product with a small result, so much of the depth as stays in the cache for all its tiles."""
    if not (isinstance(rows, int) and isinstance(columns, int)) or min(rows, columns) < 2:
        return None
    block = min(1 << (_BLOCK_BYTES // ((rows + _PANEL) * width) or 1).bit_length() - 1, PRODUCT_BLOCK)
    is_deep = depth > PRODUCT_BLOCK if isinstance(depth, int) else rows * columns <= _MOST_IN_AN_OPEN_RESULT
    # The blocks' own products then take far less memory than the factors.
    return block if is_deep and block >= 4 * min(rows, columns) else None


def _block_by_block(shape: list[Size], depth: Size, block: int, term: Callable[[Sequence[Expr], Size], Expr]) -> Tensor:
    count = wrap(depth) // block

    def part(number: Size, length: Size, at: Sequence[Expr]) -> Expr:
        return reduce("dot", [length], lambda k: term(at, number * block + k))

    parts = compute([count, *shape], lambda number, *at: part(number, block, at))
    whole = compute(shape, lambda *at: total([count], lambda number: parts[[number, *at]]).astype(parts.dtype))
    return compute(shape, lambda *at: whole[at] + part(count, wrap(depth) % block, at))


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
