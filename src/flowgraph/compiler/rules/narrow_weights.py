"""Products with weights of a few bits, which are taken apart only on their way to the registers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from flowgraph.compiler import expr, target
from flowgraph.compiler.declining import Declined
from flowgraph.compiler.expr import Expr, Size, Tensor, constant, equal, where
from flowgraph.compiler.lowering import writing
from flowgraph.compiler.lowering.loops import Assignment, NestWriter, nest
from flowgraph.compiler.lowering.shapes import elementwise, reshaped
from flowgraph.compiler.lowering.writing import check, compute
from flowgraph.compiler.rules.casts import FLOAT32, convert, widened
from flowgraph.compiler.rules.quantization import quantized
from flowgraph.compiler.rules.reductions import extreme, sum_of
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import INT32
from flowgraph.ops.families.microsoft_quantized import rounds_its_input

# From so many rows on, it pays to take weights apart once for several of them.
_FEWEST_ROWS_TO_SHARE = 4
# The code for a block of integers is written out.
_LONGEST_BLOCK = 256
# The last bits of this float count in ones.
_ANCHOR = np.float32(2**23)

# What a block adds to a result, given its row, the vector and the lane of its column, and the block's number.
_BlockTerm = Callable[[Expr, Expr, Expr, Expr], Expr]


class _Weights:
    """Constants with a row for each column of the result, laid out so that a vector holds neighbouring columns."""

    def __init__(self, codes: Array, scales: Array, zeros: Array | None, bits: int) -> None:
        self.bits, self.fields, self.lanes = bits, 32 // bits, target.current().piece
        self.blocks, self.length = codes.shape[1], codes.shape[2] // 4
        self.words, self.scales = self._in_vectors(np.ascontiguousarray(codes).view(INT32)), self._in_vectors(scales)
        self.zeros = None if zeros is None else self._in_vectors(zeros)

    def _in_vectors(self, rows: Array) -> Tensor:
        if spare := -len(rows) % self.lanes:
            rows = np.concatenate([rows, np.zeros((spare, *rows.shape[1:]), rows.dtype)])
        return constant(np.moveaxis(rows.reshape(-1, self.lanes, *rows.shape[1:]), 1, -1), "weights")

    def scale(self, vector: Expr, lane: Expr, block: Expr) -> Expr:
        return convert(self.scales[vector, block, lane], FLOAT32)

    def zero(self, vector: Expr, lane: Expr, block: Expr) -> Expr:
        given = expr.number(2 ** (self.bits - 1)) if self.zeros is None else self.zeros[vector, block, lane]
        return convert(given, FLOAT32)

    def shifted(self, vector: Expr, lane: Expr, block: Expr, word: Size, field: Size) -> Expr:
        return self.words[vector, block, word, lane] >> expr.wrap(field * self.bits).astype(INT32)

    def steps(self, vector: Expr, lane: Expr, block: Expr, word: Size, field: Size) -> Expr:
        """A weight as a multiple of its scale."""
        code, zero = (
            self.shifted(vector, lane, block, word, field) & (1 << self.bits) - 1,
            self.zero(vector, lane, block),
        )
        if self.zeros is not None and self.zeros.dtype != np.uint8:
            return code.astype(FLOAT32) - zero
        return (code | int(_ANCHOR.view(INT32))).view(FLOAT32) - (zero + float(_ANCHOR))


def _by_vectors(n: NestWriter, y: Tensor, w: _Weights, share: _BlockTerm, together: int) -> None:
    """Runs through the weights in order, for so many rows `together`."""
    rows, columns = y.shape

    def assignments(vector: Expr, group: Expr, lane: Expr) -> list[Assignment]:
        block, column = expr.index(w.blocks), vector * w.lanes + lane
        # Beyond the last row, that one is done again.
        own = [expr.minimum(group * together + at, rows - 1) for at in range(together)]
        totals = [expr.reduction("add", [block], share(row, vector, lane, block)) for row in own]
        return [(y.at([row, column], column < columns), total) for row, total in zip(own, totals)]

    n.fill([w.words.shape[0], (rows + together - 1) // together, w.lanes], assignments)


def _in_floats(x: Tensor, w: _Weights, columns: int) -> Tensor:
    def share(row: Expr, vector: Expr, lane: Expr, block: Expr) -> Expr:
        def of_word(word: Expr) -> Expr:
            steps = partial(w.steps, vector, lane, block, word)
            (a, b), *others = ((x[row, block, word * w.fields + field], steps(field)) for field in range(w.fields))
            return reduce(lambda total, pair: expr.apply("fma", *pair, total), others, a * b)

        return writing.reduce("add", [w.length], of_word) * w.scale(vector, lane, block)

    def tiled(row: Expr, column: Expr) -> tuple[Expr, Expr]:
        def product(block: Expr, word: Expr, field: Expr) -> Expr:
            at = column // w.lanes, column % w.lanes, block
            return x[row, block, word * w.fields + field] * (w.steps(*at, word, field) * w.scale(*at))

        return y[row, column], writing.reduce("dot", [w.blocks, w.length, w.fields], product)

    with nest() as n:
        y = n.output(FLOAT32, [x.shape[0], columns])
        with n.when(x.shape[0] < _FEWEST_ROWS_TO_SHARE):
            _by_vectors(n, y, w, share, 1)
        with n.when(x.shape[0] >= _FEWEST_ROWS_TO_SHARE):
            n.fill(y.shape, tiled)
    return y


def _in_integers(codes: Tensor, scales: Tensor, w: _Weights, columns: int) -> Tensor:
    """One shift and one mask turn a word of weights into four bytes: every so many of its fields."""
    rows, planes, mask = codes.shape[0], 8 // w.bits, int(np.full(4, 2**w.bits - 1, np.uint8).view(INT32)[0])

    def matching(row: Expr, block: Expr, word: Expr, plane: Expr) -> Expr:
        octets = [codes[row, block, word * w.fields + plane + planes * at] & 255 for at in range(4)]
        return reduce(operator.or_, (each << 8 * at for at, each in enumerate(octets)))

    words, sums = compute([rows, w.blocks, w.length, planes], matching), sum_of(codes, [2])
    sums = elementwise(lambda each: -each.astype(FLOAT32), sums)

    def share(row: Expr, vector: Expr, lane: Expr, block: Expr) -> Expr:
        total = expr.zero(INT32)
        for word, plane in np.ndindex(w.length, planes):
            octets = w.shifted(vector, lane, block, word, plane) & mask
            total = expr.apply("dot4", octets, words[row, block, word, plane], total)
        centred = expr.apply("fma", w.zero(vector, lane, block), sums[row, block, 0], total.astype(FLOAT32))
        return centred * (w.scale(vector, lane, block) * scales[row, block, 0])

    with nest() as n:
        y = n.output(FLOAT32, [rows, columns])
        with n.when(rows < _FEWEST_ROWS_TO_SHARE):
            _by_vectors(n, y, w, share, 1)
        with n.when(rows >= _FEWEST_ROWS_TO_SHARE):
            _by_vectors(n, y, w, share, _FEWEST_ROWS_TO_SHARE)
    return y


def _rounded(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each block as whole numbers up to 127, and its scale."""
    reach = extreme("max", elementwise(abs, x), [2])
    factors = elementwise(lambda each: where(each > 0, 127 / each, 0), reach)
    codes = elementwise(lambda a, b: quantized(a * b, None, np.dtype(np.int8)).astype(INT32), x, factors)
    return codes, elementwise(lambda each: each / 127, reach)


def _constant(tensor: Tensor, *shape: int) -> Array:
    if tensor.constant is None:
        raise Declined("its weights are not constant")
    return tensor.constant.reshape(shape)


def _zero_points(zeros: Tensor, columns: int, blocks: int, bits: int) -> Array:
    if zeros.dtype != np.uint8:
        return _constant(zeros, columns, blocks)
    octets = _constant(zeros, columns, -(-blocks * bits // 8), 1)
    return (octets >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1).reshape(columns, -1)[:, :blocks]


@rule("com.microsoft.MatMulNBits", keeps_dtypes=True)
def _product(
    a: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor | None = None, groups: Tensor | None = None,
    bias: Tensor | None = None, *, K: int, N: int, block_size: int, bits: int, accuracy_level: int,
) -> Tensor:  # fmt: skip
    if groups is not None or block_size * bits % 32:
        raise Declined("its blocks are not runs of whole words")
    check(a.ndim > 0 and equal(a.shape[-1], K))
    blocks, rows = -(-K // block_size), expr.product(a.shape[:-1])
    zero_points = None if zeros is None else _zero_points(zeros, N, blocks, bits)
    w = _Weights(_constant(codes, N, blocks, block_size * bits // 8), _constant(scales, N, blocks), zero_points, bits)
    matrix = reshaped(widened(a), [rows, K])
    x = reshaped(
        compute([rows, blocks * block_size], lambda row, k: matrix.at([row, k], k < K)), [rows, blocks, block_size]
    )
    if not rounds_its_input(accuracy_level, zeros.dtype if zeros else None):
        y = _in_floats(x, w, N)
    elif block_size <= _LONGEST_BLOCK and (bits < 8 or target.current().has_vnni):
        y = _in_integers(*_rounded(x), w, N)
    else:
        y = _in_floats(elementwise(lambda code, scale: code.astype(FLOAT32) * scale, *_rounded(x)), w, N)
    result = reshaped(y, [*a.shape[:-1], N])
    return result if bias is None else elementwise(lambda total, term: total + term, result, widened(bias))
