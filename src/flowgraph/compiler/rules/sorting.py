"""Ops that put elements in order."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, equal, maximum, minimum, trusted, where
from flowgraph.compiler.lowering.loops import NestWriter, nest
from flowgraph.compiler.lowering.shapes import reshaped
from flowgraph.compiler.lowering.writing import check, check_shape, compute, integer, reduce, single, size
from flowgraph.compiler.rules.movement import part, replaced
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.dtypes import BOOL, INT32, INT64, DType
from flowgraph.ops.common import axis_of

# A selection gathers at least so many more candidates than it wants before it sorts them.
_SPARE = 32
# It passes over so many elements at once if none of them is a candidate.
_STRETCH = 64
_MOST_RANKED = 128


def sort_key(x: Expr) -> Expr:
    """An integer that orders as the number does. Both zeros are equal, and so are all NaN, which come last."""
    if x.dtype.kind != "f":
        return x.astype(np.uint8) if x.dtype.kind == "b" else x
    size_bits = abs(x).view(f"i{x.dtype.itemsize}")
    return where(equal(x, x), where(x < 0, -size_bits, size_bits), expr.range_of(size_bits.dtype)[1])


def search(n: NestWriter, count: Size, is_before: Callable[[Expr], Expr]) -> Expr:
    """The first position that is not before the one sought, or `count`."""
    low, left = n.local(0), n.local(count)
    with n.repeat(left > 0):
        half = n.local(left >> 1)
        n.set(low, where(is_before(low + trusted(half)), low + left - half, low))
        n.set(left, half)
    return low


class Sorter:
    """Working memory for pairs of a key and a position, which a stable sort moves between two sides."""

    def __init__(self, n: NestWriter, dtype: DType, room: Size) -> None:
        self.n, self.room, self.side = n, room, n.local(0)
        self._keys, self._places = (n.output(each, [2 * room]) for each in (dtype, INT64))

    def key(self, at: Size) -> Expr:
        return self._keys[self.side + at]

    def place(self, at: Size) -> Expr:
        return self._places[self.side + at]

    def put(self, at: Size, key: Expr, place: Size) -> None:
        self.n.set(self.key(at), key)
        self.n.set(self.place(at), place)

    def sort(self, count: Size) -> None:
        is_short = (
            expr.wrap(count) <= _MOST_RANKED if expr.wrap(self.room).high > _MOST_RANKED else expr.number(True, BOOL)
        )
        with self.n.when(is_short):
            self._by_ranks(count)
        with self.n.when(~is_short):
            self._by_digits(count)

    def _move(self, count: Size, destination: Callable[[Expr], Expr]) -> None:
        other = self.room - self.side
        for at in self.n.range(count):
            place = self.n.local(other + trusted(destination(at)))
            self.n.set(self._keys[place], self.key(at))
            self.n.set(self._places[place], self.place(at))
        self.n.set(self.side, other)

    def _by_ranks(self, count: Size) -> None:
        """Compares all pairs, which takes no branch and fills vectors."""
        ranks = self.n.output(INT32, [_MOST_RANKED])

        def is_ahead(other: Expr, at: Expr) -> Expr:
            is_earlier = other.astype(INT32) < at.astype(INT32)
            return (self.key(other) < self.key(at)) | (equal(self.key(other), self.key(at)) & is_earlier)

        self.n.fill([count], lambda at: (ranks[at], reduce("add", [count], lambda k: is_ahead(k, at).astype(INT32))))
        self._move(count, lambda at: ranks[at])

    def _by_digits(self, count: Size) -> None:
        """A radix sort of the distances from the least key, which makes no pass for the bytes that none of them has."""
        n, starts = self.n, self.n.output(INT64, [256])
        least = n.local(reduce("min", [count], self.key))

        def distance(key: Expr) -> Expr:
            return (key - least).view(f"u{key.dtype.itemsize}").astype(np.uint64)

        span, shift = n.local(distance(reduce("max", [count], self.key))), n.local(expr.zero(np.dtype(np.uint64)))

        def start_of(at: Expr) -> Expr:
            return starts[n.local(trusted((distance(self.key(at)) >> (shift & 63)) & 255))]

        def counted(place: Expr, more: Size) -> Expr:
            before = n.local(trusted(place))
            n.set(place, before + more)
            return before

        with n.repeat(span > 0):
            n.fill([256], lambda digit: (starts[digit], 0))
            for at in n.range(count):
                counted(start_of(at), 1)
            total = n.local(0)
            for digit in n.range(256):
                n.set(starts[digit], counted(total, n.local(trusted(starts[digit]))))
            self._move(count, lambda at: counted(start_of(at), 1))
            n.set(span, span >> 8)
            n.set(shift, shift + 8)


def lowest(n: NestWriter, length: Size, k: Size, key: Callable[[Size], Expr]) -> Sorter:
    """Sorts the `k` lowest keys to the front, of which there must be at least one. Of equal keys the first wins."""
    room = size(where(expr.wrap(length) <= 2 * _SPARE, length, minimum(k + maximum(k, _SPARE), length)))
    best = Sorter(n, key(0).dtype, room)
    n.fill([k], lambda at: [(best.key(at), key(at)), (best.place(at), at)])
    cursor, count, bar, is_first = n.local(k), n.local(k), n.local(key(0), is_index=False), n.local(True)
    with n.repeat(is_first | (cursor < length)):
        with n.repeat((cursor < length) & (count < room)):
            stop = n.local(minimum(cursor + _STRETCH, length))
            with n.when(~is_first & (reduce("min", [stop - cursor], lambda at: key(cursor + at)) >= bar)):
                n.set(cursor, stop)
            with n.repeat((cursor < stop) & (count < room)):
                candidate = n.local(key(cursor), is_index=False)
                with n.when(is_first | (candidate < bar)):
                    best.put(count, candidate, cursor)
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


def _heap(n: NestWriter, length: Size, k: Size, key: Callable[[Size], Expr]) -> Tensor:
    """The positions of the `k` highest keys, at least one, in the order that the kernel of HeapTopK defines."""
    heap, count = n.output(INT64, [k + 1]), n.local(minimum(k + 1, length))

    def is_worse(a: Expr, b: Expr) -> Expr:
        ours, theirs = key(trusted(a)), key(trusted(b))
        return (ours < theirs) | (equal(ours, theirs) & (a > b))

    def sink(item: Expr, start: Size) -> None:
        item, hole, child = n.local(item), n.local(start), n.local(2 * start + 1)
        with n.repeat(child < count):
            other = minimum(child + 1, count - 1)
            n.set(child, where(is_worse(heap[other], heap[child]), other, child))
            sinks = n.local(is_worse(heap[child], item))
            with n.when(sinks):
                n.set(heap[hole], heap[child])
                n.set(hole, child)
            n.set(child, where(sinks, 2 * hole + 1, count))
        n.set(heap[hole], item)

    def pop() -> None:
        n.set(count, count - 1)
        last = n.local(heap[count])
        n.set(heap[count], heap[0])
        sink(last, 0)

    def push(item: Expr) -> None:
        hole = n.local(count)
        with n.repeat((hole > 0) & is_worse(item, heap[parent := maximum(hole - 1, 0) >> 1])):
            n.set(heap[hole], heap[parent])
            n.set(hole, parent)
        n.set(heap[hole], item)
        n.set(count, count + 1)

    n.fill([count], lambda at: (heap[at], at))
    for done in n.range(count):
        sink(heap[count - 1 - done], count - 1 - done)
    # Taking off every top sorts the row.
    with n.repeat(count > where(expr.wrap(k) < length, k, 1)):
        pop()
    for later in n.range(maximum(length - k - 1, 0)):
        with n.when(is_worse(heap[0], later + k + 1)):
            pop()
            push(later + k + 1)
    return heap


@rule("flowgraph.HeapTopK")
def _heap_top_k(x: Tensor, k: Tensor) -> Tensor:
    length, given = x.shape[axis_of(-1, x.ndim)], integer(k)
    check((given >= 0) & (given <= length))
    count = size(given)
    with nest() as n:
        indices = n.output(INT64, [*x.shape[:-1], count])
        with n.when(expr.wrap(count) > 0):
            for row in n.positions(x.shape[:-1]):

                def key(at: Size, row: list[Expr] = row) -> Expr:
                    return sort_key(x[*row, at])

                heap = _heap(n, length, count, key)
                n.fill([count], lambda at, row=row, heap=heap: (indices[*row, at], heap[at]))
    return indices


def _groups(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct slices along the middle axis, in order: the first of each, each slice's number, and the counts."""
    outer, length, inner = x.shape

    def key(at: Size, column: Size) -> Expr:
        first, last = expr.position_of(column, [outer, inner])
        return sort_key(x[first, trusted(at), last])

    with nest() as n:
        firsts, inverse, counts = (n.output(INT64, [length]) for _ in range(3))
        total, order, found = n.output(INT64, ()), Sorter(n, key(0, 0).dtype, length), n.local(0)
        n.fill([length], lambda at: [(order.place(at), at), (counts[at], 0)])
        for done in n.range(width := outer * inner):
            n.fill([length], lambda at, done=done: (order.key(at), key(order.place(at), width - 1 - done)))
            order.sort(length)
        for at in n.range(length):
            own, before = order.place(at), order.place(maximum(at - 1, 0))
            is_same = reduce("min", [width], lambda k, own=own, before=before: equal(key(own, k), key(before, k)))
            with n.when(
                equal(at, 0) | ~(equal(order.key(at), order.key(maximum(at - 1, 0))) if width == 1 else is_same)
            ):
                n.set(firsts[found], own)
                n.set(found, found + 1)
            n.set(inverse[trusted(own)], found - 1)
            n.set(counts[found - 1], counts[found - 1] + 1)
        n.set(total[()], found)
    return part(firsts, 0, 0, size(total[()])), inverse, part(counts, 0, 0, size(total[()]))


def _by_appearance(firsts: Tensor, inverse: Tensor, counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    with nest() as n:
        old, new, found = n.output(INT64, firsts.shape), n.output(INT64, firsts.shape), n.local(0)
        for at in n.range(inverse.size):
            with n.when(equal(firsts[inverse[at]], at)):
                n.set(old[found], inverse[at])
                n.set(new[inverse[at]], found)
                n.set(found, found + 1)
    return _taken(firsts, old), _taken(new, inverse), _taken(counts, old)


def _taken(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return compute(replaced(x.shape, axis, indices.size), lambda *at: x[replaced(at, axis, indices[at[axis]])])


@rule("Unique")
def _unique(x: Tensor, *, sorted: int, axis: int | None = None) -> list[Tensor]:
    data, along = (reshaped(x, [x.size]), 0) if axis is None else (x, axis_of(axis, x.ndim))
    sides = expr.product(data.shape[:along]), data.shape[along], expr.product(data.shape[along + 1 :])
    groups = _groups(reshaped(data, sides))
    groups = groups if sorted else _by_appearance(*groups)
    return [_taken(data, groups[0], along), *groups]


def _edges(box: list[Expr], center_point_box: int) -> list[Expr]:
    """The two lower edges, the two upper ones, and the area."""
    pairs = list(zip(box[:2], box[2:]))
    low = [a - b / 2 if center_point_box else minimum(a, b) for a, b in pairs]
    high = [a + b / 2 if center_point_box else maximum(a, b) for a, b in pairs]
    return [*low, *high, (high[0] - low[0]) * (high[1] - low[1])]


def _overlap(a: list[Expr], b: list[Expr]) -> Expr:
    down, across = (maximum(minimum(a[k + 2], b[k + 2]) - maximum(a[k], b[k]), 0) for k in range(2))
    return down * across / (a[4] + b[4] - down * across)


@rule("NonMaxSuppression")
def _non_max_suppression(
    boxes: Tensor, scores: Tensor, most: Tensor | None = None, overlap: Tensor | None = None,
    least: Tensor | None = None, *, center_point_box: int,
) -> Tensor:  # fmt: skip
    check(scores.ndim == 3)
    batch, classes, length = scores.shape
    check_shape(boxes.shape, [batch, length, 4])
    limit = 0 if most is None else size(expr.clamp(integer(most), 0, length))
    threshold = expr.zero(boxes.dtype) if overlap is None else single(overlap)
    check((threshold >= 0) & (threshold <= 1), whole=True)
    bar = None if least is None else single(least)
    with nest() as n:
        selected, total = n.output(INT64, [batch * classes * limit, 3]), n.output(INT64, ())
        kept, order = n.output(boxes.dtype, [5, limit]), Sorter(n, sort_key(threshold).dtype, length)
        n.set(total[()], 0)
        for image, label in n.positions([batch, classes]):
            count, cursor, found = n.local(0), n.local(0), n.local(0)
            for box in n.range(length):
                with n.when(bar is None or scores[image, label, box] > bar):
                    order.put(count, sort_key(-scores[image, label, box]), box)
                    n.set(count, count + 1)
            order.sort(count)
            with n.repeat((cursor < count) & (found < limit)):
                box = n.local(trusted(order.place(cursor)))
                own = list(map(n.local, _edges([boxes[image, box, k] for k in range(4)], center_point_box)))

                def suppresses(at: Expr, own: list[Expr] = own) -> Expr:
                    return _overlap([kept[k, at] for k in range(5)], own) > threshold

                with n.when(~reduce("max", [found], suppresses)):
                    for k, each in enumerate(own):
                        n.set(kept[k, found], each)
                    for k, each in enumerate((image, label, box)):
                        n.set(selected[total[()], k], each)
                    n.set(total[()], total[()] + 1)
                    n.set(found, found + 1)
                n.set(cursor, cursor + 1)
    return part(selected, 0, 0, size(total[()]))
