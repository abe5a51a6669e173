"""Writing loops over vectors, and the accumulators of reductions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Operand, Size, Tensor, fails, holds, number
from flowgraph.compiler.forms import Assign, For, If, Statement, Store
from flowgraph.compiler.nests.folding import combined, fold_each, is_ordered
from flowgraph.compiler.rewriting import Rewriter, masking, outermost_reductions, parts_of, substitution
from flowgraph.compiler.target import Target
from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import BOOL, INT32

# So many vectors are combined side by side, since each step waits for the one before.
_IN_FLIGHT = 4


class Lanes(NamedTuple):
    """The positions that a vector holds, of which only those under the mask exist."""

    positions: Expr
    mask: Expr

    def of(self, counter: Expr, values: Sequence[Expr], others: dict[Expr, Expr] | None = None) -> list[Expr]:
        spread = (
            substitution({counter: self.positions}) if others is None else Rewriter({counter: self.positions} | others)
        )
        return list(map(masking(self.mask, vectors_only=True), map(spread, values)))


def lanes_from(start: Size, width: int, count: Size | None = None) -> Lanes:
    """Of which only the first `count` exist, if that is given."""
    ramp = np.arange(width)
    if count is None or holds(expr.wrap(count) >= width):
        return Lanes(start + number(ramp), number(True, BOOL))
    return Lanes(start + number(ramp), number(ramp, INT32) < expr.minimum(count, width).astype(INT32))


def power_of_two(count: int) -> int:
    """The lanes for so many totals. LLVM takes any other vector apart into scalars to carry it round a loop."""
    return 1 << (count - 1).bit_length()


class Builder:
    """The body of a kernel, as it is written."""

    def __init__(self, target: Target, constants: Collection[Tensor]) -> None:
        self.target, self.constants = target, constants
        self.body: list[Statement] = []
        self.buffers: list[Tensor] = []
        # More parameters: a constant in another layout and how to make it or, for None, memory for each worker.
        self.extra: dict[Tensor, tuple[Tensor, Callable[[Array], Array]] | None] = {}

    @contextmanager
    def inside(self, body: list[Statement]) -> Iterator[None]:
        outer, self.body = self.body, body
        yield
        self.body = outer

    @contextmanager
    def over(self, counters: Sequence[Expr]) -> Iterator[None]:
        body = self.body
        for counter in counters:
            body.append(loop := For(counter, [], hoists=True))
            body = loop.body
        with self.inside(body):
            yield

    def loop(self, count: Size) -> Iterator[Expr]:
        """Makes the body of a `for` statement that of a loop, unless it makes no trip or one."""
        if expr.plain(count) in (0, 1):
            yield from [number(0)] * expr.plain(count)  # type: ignore[operator]
        else:
            with self.over([counter := expr.index(count)]):
                yield counter

    def blocks(self, total: Size, size: int) -> Iterator[tuple[Expr, Size]]:
        """A loop over the start and the length of each block. Only the last may be shorter."""
        total = expr.wrap(total)
        for at in self.loop((total + size - 1) // size):
            is_even = expr.plain(total % size) == 0
            yield at * size, size if is_even else expr.plain(expr.minimum(total - at * size, size))

    def when(self, condition: Operand) -> Iterator[None]:
        """Makes the body of a `for` statement depend on a condition."""
        if holds(condition):
            yield
        elif not fails(condition):
            self.body.append(branch := If(expr.wrap(condition, BOOL), []))
            with self.inside(branch.body):
                yield

    def vectors(self, count: Size, width: int, start: Size = 0, *, tail: Callable[[int], int] = int) -> Iterator[Lanes]:
        """Whole vectors, and then what is left, under a mask. If its length is known, `tail` gives its lanes."""
        count = expr.wrap(count)
        for block in self.loop(count // width):
            yield lanes_from(start + block * width, width)
        rest = expr.plain(count % width)
        for _ in self.when(expr.wrap(rest) > 0):
            first = start + count // width * width
            yield lanes_from(first, min(tail(rest), width) if isinstance(rest, int) else width, rest)

    def width(self, values: Sequence[Expr], counter: Expr) -> int:
        """How many elements of the widest dtype that moves with a counter fill a vector."""
        parts = parts_of(values, lambda each: not each.is_tame and counter in each.leaves)
        sizes = (each.dtype.itemsize for each in parts if counter in each.leaves and not each.is_tame)
        return self.target.vector_bytes // max(max(sizes, default=8), 2)

    def store(self, place: Expr, value: Expr) -> None:
        if place.op != "const":
            self.body.append(Store(place, value))

    def put(self, parts: Sequence[Expr]) -> None:
        """Stores places and their values, which are given in turn."""
        places, values = parts[::2], parts[1::2]
        written = [place.data if place.op != "const" else None for place in places]
        if any(not value.leaves.isdisjoint(written[:at]) for at, value in enumerate(values)):
            # All are computed before the first is stored.
            kept = [expr.local(value.dtype, value.lanes) for value in values]
            self.body += map(Assign, kept, values)
            values = kept
        for place, value in zip(places, values):
            self.store(place, value)

    def resolved(self, values: Sequence[Expr], *, along: bool = False, extra: Sequence[Statement] = ()) -> list[Expr]:
        """Runs the reductions in some values. Those over the same counters share their loops.

        The innermost ones go `along` their last counter in vectors, or else have the lanes of their operands.
        """
        groups: dict[tuple[object, ...], list[Expr]] = {}
        for each in outermost_reductions(values):
            groups.setdefault((each.data, each.dtype, *each.args[1:]), []).append(each)
        results: dict[Expr, Expr] = {}
        for group in groups.values():
            is_innermost = not outermost_reductions([each.args[0] for each in group])
            if along and is_innermost and not is_ordered(group[0]):
                results.update(zip(group, self._along(group)))
            else:
                results.update(zip(group, self._across(group, along, extra, is_innermost)))
        return list(map(Rewriter(results), values)) if results else list(values)

    def _totals(self, group: Sequence[Expr], lanes: Sequence[int]) -> list[Expr]:
        totals = [expr.local(each.dtype, count) for each, count in zip(group, lanes)]
        self.body += [Assign(each, expr.neutral(group[0].data, each.dtype)) for each in totals]
        return totals

    def _across(self, group: Sequence[Expr], along: bool, extra: Sequence[Statement], is_innermost: bool) -> list[Expr]:
        totals = self._totals(group, [each.args[0].lanes for each in group])
        with self.over(group[0].args[1:]):
            terms = self.resolved([each.args[0] for each in group], along=along, extra=extra)
            self.body += extra if is_innermost else []
            self.body += [Assign(total, combined(group[0].data, total, term)) for total, term in zip(totals, terms)]
        return totals

    def _along(self, group: Sequence[Expr]) -> list[Expr]:
        kind, (*outer, counter), bodies = group[0].data, group[0].args[1:], [each.args[0] for each in group]
        count, width = counter.args[0], self.width(bodies, counter)
        is_light = sum(not each.is_tame and counter in each.leaves for each in parts_of(bodies[:1])) < 12
        width *= max(_IN_FLIGHT // len(group), 1) if is_light else 1
        width = min(width, 1 << (max(count.high, 1) - 1).bit_length())
        totals = self._totals(group, [width] * len(group))
        with self.over(outer):
            for lanes in self.vectors(count, width, tail=lambda _: width):
                for total, term in zip(totals, lanes.of(counter, bodies)):
                    self.body.append(Assign(total, expr.where(lanes.mask, combined(kind, total, term), total)))
        results = [expr.local(each.dtype) for each in group]
        self.body += map(Assign, results, fold_each(kind, totals, width))
        return results
