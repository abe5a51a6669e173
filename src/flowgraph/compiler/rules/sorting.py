"""Ops that put elements in order."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, equal, maximum, minimum, trusted, where
from flowgraph.compiler.lowering.loops import NestWriter, nest
from flowgraph.compiler.lowering.writing import check, compute, integer, size
from flowgraph.compiler.rules.movement import replaced
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.dtypes import INT64, DType
from flowgraph.ops.common import axis_of

# A selection gathers at least so many more candidates than it wants before it sorts them.
_SPARE = 8


def sort_key(x: Expr) -> Expr:
    """An integer that orders as the number does. Both zeros are equal, and so are all NaN, which come last."""
    if x.dtype.kind != "f":
        return x.astype(np.uint8) if x.dtype.kind == "b" else x
    size_bits = abs(x).view(f"i{x.dtype.itemsize}")
    return where(equal(x, x), where(x < 0, -size_bits, size_bits), expr.range_of(size_bits.dtype)[1])


class Sorter:
    """Working memory for pairs of a key and a position, which a stable merge sort moves between two sides."""

    def __init__(self, n: NestWriter, dtype: DType, room: Size) -> None:
        self.n, self.room, self.side = n, room, n.local(0)
        # A merge looks one past the end of a run.
        self._keys, self._places = (n.output(each, [2 * room + 1]) for each in (dtype, INT64))

    def key(self, at: Size) -> Expr:
        return self._keys[self.side + at]

    def place(self, at: Size) -> Expr:
        return self._places[self.side + at]

    def sort(self, count: Size) -> None:
        n, keys, places = self.n, self._keys, self._places
        width = n.local(1)
        with n.repeat(width < count):
            start, shift = n.local(self.side), n.local(self.room - 2 * self.side)
            with n.repeat(start < self.side + count):
                middle, end = (n.local(minimum(start + runs * width, self.side + count)) for runs in (1, 2))
                left, right = n.local(start), n.local(middle)
                for step in n.range(end - start):
                    is_right = n.local((left >= middle) | ((right < end) & (keys[right] < keys[left])))
                    for column in (keys, places):
                        n.set(column[start + shift + step], column[where(is_right, right, left)])
                    n.set(left, left + where(is_right, 0, 1))
                    n.set(right, right + where(is_right, 1, 0))
                n.set(start, end)
            n.set(self.side, self.side + shift)
            n.set(width, 2 * width)


def lowest(n: NestWriter, length: Size, k: Size, key: Callable[[Size], Expr]) -> Sorter:
    """Sorts the `k` lowest keys to the front, of which there must be at least one. Of equal keys the first wins."""
    room = size(minimum(k + maximum(k, _SPARE), length))
    best = Sorter(n, key(0).dtype, room)
    n.fill([k], lambda at: (best.key(at), key(at)))
    n.fill([k], lambda at: (best.place(at), at))
    cursor, count, bar, is_first = n.local(k), n.local(k), n.local(key(0), is_index=False), n.local(True)
    with n.repeat(is_first | (cursor < length)):
        with n.repeat((cursor < length) & (count < room)):
            candidate = n.local(key(cursor), is_index=False)
            with n.when(is_first | (candidate < bar)):
                n.set(best.key(count), candidate)
                n.set(best.place(count), cursor)
                n.set(count, count + 1)
            n.set(cursor, cursor + 1)
        best.sort(count)
        n.set(count, k)
        n.set(bar, best.key(k - 1))
        n.set(is_first, False)
    return best


@rule("TopK")
def _top_k(x: Tensor, k: Tensor, *, axis: int, largest: int, sorted: int) -> list[Tensor]:
    axis, given = axis_of(axis, x.ndim), integer(k)
    check((given >= 0) & (given <= x.shape[axis]))
    count = size(given)
    with nest() as n:
        indices = n.output(INT64, replaced(x.shape, axis, count))
        with n.when(expr.wrap(count) > 0):
            for row in n.positions(replaced(x.shape, axis, 1)):

                def key(at: Size, row: list[Expr] = row) -> Expr:
                    ascending = sort_key(x[replaced(row, axis, at)])
                    return ~ascending if largest else ascending

                best = lowest(n, x.shape[axis], count, key)
                n.fill([count], lambda at, row=row, best=best: (indices[replaced(row, axis, at)], best.place(at)))
    return [compute(indices.shape, lambda *at: x[replaced(at, axis, trusted(indices[at]))]), indices]
