"""Products with weights of a few bits, which become floats only on their way to the registers."""

from __future__ import annotations

import numpy as np

from flowgraph.compiler import expr, target
from flowgraph.compiler.declining import Declined
from flowgraph.compiler.expr import Expr, Tensor, constant, equal
from flowgraph.compiler.lowering.loops import nest
from flowgraph.compiler.lowering.shapes import elementwise, reshaped
from flowgraph.compiler.lowering.writing import check, compute, reduce
from flowgraph.compiler.rules.casts import FLOAT32, convert, widened
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import INT32

# From so many rows on, it pays to decode a panel of weights once for all of them.
_FEWEST_ROWS_TO_SHARE = 4
# The last bits of this float count in ones.
_ANCHOR = np.float32(2**23)


class _Weights:
    """Constants with a row for each column of the result, laid out so that a vector holds neighbouring columns."""

    def __init__(self, codes: Array, scales: Array, zeros: Array | None, bits: int) -> None:
        self.bits, self.lanes = bits, target.current().piece
        self.words, self.scales = self._in_vectors(np.ascontiguousarray(codes).view(INT32)), self._in_vectors(scales)
        self.zeros = None if zeros is None else self._in_vectors(zeros)

    def _in_vectors(self, rows: Array) -> Tensor:
        laid_out = target.aligned_empty([-(-len(rows) // self.lanes), *rows.shape[1:], self.lanes], rows.dtype)
        for lane in range(self.lanes):
            own = rows[lane :: self.lanes]
            laid_out[: len(own), ..., lane], laid_out[len(own) :, ..., lane] = own, 0
        return constant(laid_out, "weights")

    def scale(self, vector: Expr, lane: Expr, block: Expr) -> Expr:
        return convert(self.scales[vector, block, lane], FLOAT32)

    def steps(self, vector: Expr, lane: Expr, block: Expr, word: Expr, field: Expr | int) -> Expr:
        """A weight as a multiple of its scale."""
        code = self.words[vector, block, word, lane] >> expr.wrap(field * self.bits).astype(INT32) & 2**self.bits - 1
        anchored = (code | int(_ANCHOR.view(INT32))).view(FLOAT32)
        if self.zeros is None:
            return anchored - (float(_ANCHOR) + 2 ** (self.bits - 1))
        zero = convert(self.zeros[vector, block, lane], FLOAT32)
        return anchored - (zero + float(_ANCHOR)) if self.zeros.dtype == np.uint8 else anchored - float(_ANCHOR) - zero


def _constant(tensor: Tensor, *shape: int) -> Array:
    if tensor.constant is None:
        raise Declined("its weights are not constant")
    return tensor.constant.reshape(shape)


def _zero_points(zeros: Tensor, columns: int, blocks: int, bits: int) -> Array:
    if zeros.dtype != np.uint8:
        return _constant(zeros, columns, blocks)
    octets = _constant(zeros, columns, -(-blocks * bits // 8), 1)
    return (octets >> np.arange(0, 8, bits, dtype=np.uint8) & 2**bits - 1).reshape(columns, -1)[:, :blocks]


@rule("com.microsoft.MatMulNBits", keeps_dtypes=True)
def _product(
    a: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor | None = None, groups: Tensor | None = None,
    bias: Tensor | None = None, *, K: int, N: int, block_size: int, bits: int, accuracy_level: int,
) -> Tensor:  # fmt: skip
    if groups is not None or block_size * bits % 32:
        raise Declined("its blocks are not runs of whole words")
    check(a.ndim > 0 and equal(a.shape[-1], K))
    blocks, words, fields = -(-K // block_size), block_size * bits // 32, 32 // bits
    zero_points = None if zeros is None else _zero_points(zeros, N, blocks, bits)
    w = _Weights(_constant(codes, N, blocks, 4 * words), _constant(scales, N, blocks), zero_points, bits)
    rows = expr.product(a.shape[:-1])
    matrix = reshaped(widened(a), [rows, K])
    x = compute([rows, blocks * block_size], lambda row, k: matrix.at([row, k], k < K))

    def term(row: Expr, block: Expr, word: Expr, field: Expr | int) -> Expr:
        return x[row, (block * words + word) * fields + field]

    def alone(vector: Expr, row: Expr, lane: Expr) -> tuple[Expr, Expr]:
        def of_word(block: Expr, word: Expr) -> Expr:
            total = term(row, block, word, 0) * w.steps(vector, lane, block, word, 0)
            for field in range(1, fields):
                total = expr.apply(
                    "fma", term(row, block, word, field), w.steps(vector, lane, block, word, field), total
                )
            return total

        def of_block(block: Expr) -> Expr:
            return reduce("add", [words], lambda word: of_word(block, word)) * w.scale(vector, lane, block)

        column = vector * w.lanes + lane
        return y.at([row, column], column < N), reduce("add", [blocks], of_block)

    def shared(row: Expr, column: Expr) -> tuple[Expr, Expr]:
        def product(block: Expr, *within: Expr) -> Expr:
            at = column // w.lanes, column % w.lanes, block
            return term(row, block, *within) * (w.steps(*at, *within) * w.scale(*at))

        return y[row, column], reduce("dot", [blocks, words, fields], product)

    with nest() as n:
        y = n.output(FLOAT32, [rows, N])
        with n.when(rows < _FEWEST_ROWS_TO_SHARE):
            n.fill([w.words.shape[0], rows, w.lanes], alone)
        with n.when(rows >= _FEWEST_ROWS_TO_SHARE):
            n.fill([rows, N], shared)
    result = reshaped(y, [*a.shape[:-1], N])
    return result if bias is None else elementwise(lambda total, term: total + term, result, widened(bias))
