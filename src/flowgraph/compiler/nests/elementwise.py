"""The loops of stores without a reduction. Vectors go along the last axis."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, extent_of
from flowgraph.compiler.llvm.elementary import FUNCTIONS
from flowgraph.compiler.nests.vectors import Builder, lanes_from
from flowgraph.compiler.rewriting import Rewriter, loads_in, masking, parts_of, substitution
from flowgraph.compiler.strides import stride

# An axis is cut where a condition on it changes, in up to so many places.
_MOST_CUTS = 6
LIGHT = 12
# More functions would take too much code. Fewer overlap from trip to trip, so only a long loop gains enough.
_CHAINED, _LONG = range(4, 7), 1 << 14
# Up to this stride, loading the elements in between too is as fast as transposing.
MOST_SKIPPED = 4
# Each load that is transposed takes its own code.
_MOST_SQUARES = 8


def weight(values: Sequence[Expr], counters: Collection[Expr] = ()) -> int:
    """Roughly how many instructions some values take or, given `counters`, the parts that change with those."""
    parts = [each for each in parts_of(values) if not counters or not each.leaves.isdisjoint(counters)]
    return sum(8 if each.op in FUNCTIONS else not each.is_tame for each in parts)


def _stretches(counter: Expr, parts: Sequence[Expr]) -> Iterator[tuple[Size, Size]]:
    """The start and length of each stretch of an axis on which its conditions do not change."""
    extent, cuts = extent_of(counter), set[int]()
    for each in parts_of(parts) if isinstance(extent, int) else ():
        if each.op in ("lt", "le") and each.leaves == {counter} and all(side.is_tame for side in each.args):
            gap = each.args[1] - each.args[0] + (each.op == "le")
            if (slope := stride(gap, counter)) in (1, -1):
                start = substitution({counter: 0})(gap).low
                cuts.add(start if slope == -1 else 1 - start)
    if not isinstance(extent, int) or len(cuts) > _MOST_CUTS:
        yield 0, extent
        return
    for start, end in itertools.pairwise(sorted({0, extent, *(at for at in cuts if 0 < at < extent)})):
        yield start, end - start


def elementwise(builder: Builder, counters: Sequence[Expr], parts: Sequence[Expr]) -> None:
    """`parts` are places and their values in turn."""
    *outer, column = counters
    width = builder.width(parts, column)
    for row in outer[::-1] if column.high + 1 >= width // 2 else ():
        crossing = [each for each in loads_in(parts[1::2]) if _crosses(each, row, column)]
        if (
            0 < len(crossing) <= _MOST_SQUARES
            and row.high + 1 >= width // 2
            and all(row not in each.args[0].leaves for each in counters)
        ):
            with builder.over([each for each in outer if each is not row]):
                return _by_squares(builder, row, column, crossing, parts, min(width, builder.target.piece))
    with builder.over(outer):
        for start, length in _stretches(column, parts):
            counter = expr.index(length)
            own = list(map(substitution({column: start + counter}), parts))
            for lanes in builder.vectors(length, width * _in_flight(builder, parts, length, width)):
                builder.put(lanes.of(counter, own))


def _in_flight(builder: Builder, parts: Sequence[Expr], length: Size, width: int) -> int:
    """Several vectors hide the cost of the loop around a short chain, and the latency of a chain of functions."""
    most = builder.target.vector_registers // 8
    functions = sum(each.op in FUNCTIONS for each in parts_of(parts))
    if functions in _CHAINED and expr.plain(length % (most * width)) == 0:
        return most
    if 0 < functions < _CHAINED.start and expr.wrap(length).low >= _LONG:
        return most
    return 2 if weight(parts) < LIGHT else 1


def _crosses(load: Expr, row: Expr, column: Expr) -> bool:
    """Whether a load goes through memory along the rows' axis, as that of a transposed tensor does."""
    if load.op != "flat" or stride(load.args[1], row) != 1:
        return False
    return (step := stride(load.args[1], column)) is not None and expr.wrap(step).high > MOST_SKIPPED


def _transposed(vectors: Sequence[Expr]) -> list[Expr]:
    """Interleaving the first half of a square with the second, once for each bit of its size, transposes it."""
    size, half = len(vectors), len(vectors) // 2
    for _ in range(size.bit_length() - 1):
        picks = [[lane + side * size for lane in range(start, start + half) for side in (0, 1)] for start in (0, half)]
        vectors = [expr.shuffle(pair, [size, size], each) for pair in zip(vectors, vectors[half:]) for each in picks]
    return list(vectors)


def _by_squares(
    builder: Builder, row: Expr, column: Expr, loads: Sequence[Expr], parts: Sequence[Expr], size: int
) -> None:
    """Each square of the loads is read in its own direction, and turned over in registers."""
    squares = {load: Tensor("square", load.dtype, [size * size]) for load in loads}
    builder.buffers += squares.values()
    for top, rows in builder.blocks(extent_of(row), size):
        for left, columns in builder.blocks(extent_of(column), size):
            for load, square in squares.items():
                # Past the last column, that one is read again.
                lines = (substitution({column: left + expr.minimum(at, columns - 1)})(load) for at in range(size))
                turned = _transposed([lanes_from(top, size, rows).of(row, [each])[0] for each in lines])
                for at, vector in enumerate(turned):
                    builder.store(square.flat(lanes_from(at * size, size).positions), vector)
            lanes = lanes_from(left, size, columns)
            for line in builder.loop(rows):
                known = {load: each.flat(lanes_from(line * size, size).positions) for load, each in squares.items()}
                known |= {row: top + line, column: lanes.positions}
                builder.put(list(map(masking(lanes.mask, vectors_only=True), map(Rewriter(known), parts))))
