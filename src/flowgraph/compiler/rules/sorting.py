"""Ops that put elements in order."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, equal, maximum, minimum, trusted, where
from flowgraph.compiler.lowering.loops import NestWriter, nest
from flowgraph.compiler.lowering.shapes import elementwise, permuted, reshaped
from flowgraph.compiler.lowering.writing import check, check_shape, compute, integer, reduce, single, size, symbol
from flowgraph.compiler.rules.movement import part, replaced
from flowgraph.compiler.rules.table import rule
from flowgraph.compiler.target import ALIGNMENT
from flowgraph.ir.dtypes import BOOL, INT32, INT64, DType
from flowgraph.ops.common import axis_of

Key = Callable[[Size], Expr]

# A selection gathers at least so many more candidates than it wants before it sorts them.
_SPARE = 32
# It passes over so many elements at once if none of them is a candidate.
_STRETCH = 64
_ENDS = "min", "max"
# A position takes at most half of a word.
_LONGEST = 1 << 32
_FEWEST_COUNTED, _MOST_COUNTERS = 1024, 1 << 12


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


def _room_to_sort(count: Size) -> Size:
    return 2 * (count + ALIGNMENT)


def _bit_length(x: Expr) -> Expr:
    """Of an integer that is not negative. It is one too many for some of those that a float64 rounds."""
    return maximum(x.astype(np.float64).view(INT64) >> 52, 1022) - 1022


class Sorter:
    """Puts up to `room` positions below `length` in the order of their keys. Of equal keys the first wins.

    What is sorted are words, which have a key in their high bits and its position in the others.
    """

    def __init__(self, n: NestWriter, length: Size, room: Size) -> None:
        check(expr.wrap(length) <= _LONGEST, "positions cannot be sorted on an axis of {} elements", length)
        self.n = n
        self._words, self._spare = n.output(INT64, [room]), n.output(INT64, [_room_to_sort(room)])
        self._bits = n.local(minimum(_bit_length(expr.wrap(length)), 32), is_index=False)

    def placing(self, at: Size, place: Size) -> tuple[Expr, Size]:
        """The assignment that puts a position there."""
        return self._words[at], place

    def place(self, at: Size) -> Expr:
        return trusted(self._words[at] & (1 << (self._bits & 63)) - 1)

    def sort(self, count: Size, key: Key) -> None:
        """The first so many of the positions that have been placed."""
        self._by_words(count, key, self.place)

    def sort_all(self, count: Size, key: Key) -> None:
        """All positions below `count`. If their keys are close together, as labels are, counting them is faster."""
        n, is_dense = self.n, expr.number(False, BOOL)
        if expr.wrap(count).high >= _FEWEST_COUNTED:
            distance, span = self._distances(count, key)
            most = minimum(count // 4, _MOST_COUNTERS).astype(span.dtype)
            is_dense = n.local((expr.wrap(count) >= _FEWEST_COUNTED) & (span < most))
            with n.when(is_dense):
                self._by_counting(count, trusted(span) + 1, lambda at: trusted(distance(at)))
        with n.when(~is_dense):
            self._by_words(count, key, expr.wrap)

    def _distances(self, count: Size, key: Key, place: Key = expr.wrap) -> tuple[Key, Expr]:
        """That of each position's key from the least, and the longest."""
        least, most = (self.n.local(reduce(kind, [count], lambda at: key(place(at))), is_index=False) for kind in _ENDS)
        unsigned = f"u{least.dtype.itemsize}"
        return lambda at: (key(at) - least).view(unsigned), (most - least).view(unsigned).astype(np.uint64)

    def _by_counting(self, count: Size, kinds: Size, kind: Key) -> None:
        n, starts, total = self.n, self._spare, self.n.local(0)

        def counted(place: Expr, more: Size) -> Expr:
            before = n.local(trusted(place))
            n.set(place, before + more)
            return before

        n.fill([kinds], lambda at: (starts[at], 0))
        for at in n.range(count):
            counted(starts[n.local(kind(at))], 1)
        for at in n.range(kinds):
            n.set(starts[at], counted(total, n.local(trusted(starts[at]))))
        for at in n.range(count):
            n.set(self._words[counted(starts[n.local(kind(at))], 1)], at)

    def _by_words(self, count: Size, key: Key, place: Key) -> None:
        n, words, bits = self.n, self._words, self._bits & 63

        def by(digit: Key) -> None:
            n.fill([count], lambda at: (words[at], digit(place(at)) << bits | place(at)))
            n.sort(words[0], self._spare[0], count)

        if key(0).dtype.itemsize < 8:
            by(lambda at: _signed(key(at)).astype(INT64))
            return
        # Where the distances do not fit, they first go without their last bits. The highest bit of a word is its sign.
        distance, span = self._distances(count, key, place)
        cut = n.local(maximum(minimum(_bit_length(span), 64) + bits - 64, 0).astype(np.uint64)) & 63
        by(lambda at: (distance(at) >> cut).view(INT64) ^ 1 << 63 - bits)
        with n.when(cut > 0):
            self._break_ties(count, lambda at: (distance(at) & (1 << cut) - 1).view(INT64) ^ 1 << 63 - bits)

    def _break_ties(self, count: Size, digit: Key) -> None:
        n, words, bits, start = self.n, self._words, self._bits & 63, self.n.local(0)

        def is_tied(at: Expr) -> Expr:
            return equal((words[at] ^ words[minimum(at + 1, count - 1)]) >> bits, 0) & (at + 1 < count)

        has_ties = reduce("max", [maximum(count - 1, 0)], lambda at: equal((words[at] ^ words[at + 1]) >> bits, 0))
        for last in n.range(n.local(where(has_ties, count, 0))):
            with n.when(~is_tied(last)):
                with n.when(last > start):
                    is_in_order = n.local(True)
                    for done in n.range(last + 1 - start):
                        at = start + done
                        n.set(words[at], digit(self.place(at)) << bits | self.place(at))
                        n.set(is_in_order, is_in_order & (words[maximum(at - 1, start)] <= words[at]))
                    with n.when(~is_in_order):
                        n.sort(words[start], self._spare[0], last + 1 - start)
                n.set(start, last + 1)


def lowest(n: NestWriter, length: Size, k: Size, key: Key) -> Sorter:
    """Sorts the positions of the `k` lowest keys to the front, of which there must be at least one."""
    room = size(where(expr.wrap(length) <= 2 * _SPARE, length, minimum(k + maximum(k, _SPARE), length)))
    best = Sorter(n, length, room)
    if expr.holds(equal(room, length)) or expr.holds(equal(k, length)):
        best.sort_all(length, key)
        return best
    n.fill([room], lambda at: best.placing(at, at))
    cursor, count, is_first = n.local(room), n.local(room), n.local(True)
    with n.repeat(is_first | (count > k)):
        best.sort(count, key)
        bar = n.local(key(best.place(k - 1)), is_index=False)
        n.set(count, k)
        n.set(is_first, False)
        with n.repeat((cursor < length) & (count < room)):
            stop = n.local(minimum(cursor + _STRETCH, length))
            with n.when(reduce("min", [stop - cursor], lambda at: key(cursor + at)) >= bar):
                n.set(cursor, stop)
            with n.repeat((cursor < stop) & (count < room)):
                n.set(*best.placing(count, cursor))
                n.set(count, count + (key(cursor) < bar).astype(INT64))
                n.set(cursor, cursor + 1)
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


def _flipped(bits: Expr) -> Expr:
    """Turns the bits of a float into an integer that orders as it does, and back. -0 is -1."""
    return bits ^ (bits >> 8 * bits.dtype.itemsize - 1) & expr.range_of(bits.dtype)[1]


def _signed(x: Expr) -> Expr:
    """An int32 or an int64 that orders as the number does. All NaN are the highest, and nothing else is lost."""
    dtype = INT64 if x.dtype.itemsize == 8 else INT32
    if x.dtype.kind == "f":
        return where(equal(x, x), _flipped(x.view(dtype)), expr.range_of(dtype)[1])
    return x.astype(dtype) ^ expr.range_of(dtype)[0] if x.dtype.kind == "u" else x.astype(dtype)


def _from_signed(key: Expr, dtype: DType) -> Expr:
    if dtype.kind == "f":
        return _flipped(key).view(dtype)
    return (key ^ expr.range_of(key.dtype)[0] if dtype.kind == "u" else key).astype(dtype)


def _is_odd(keys: Tensor, row: Expr, at: Expr) -> Expr:
    """Whether a float's key is that of -0 or of NaN."""
    return equal(keys[row, at] & (highest := expr.range_of(keys.dtype)[1]), highest)


def _as_they_came(n: NestWriter, keys: Tensor, row: Expr, number: Callable[[Expr], Expr]) -> None:
    """Zeros count as equal and so do NaN, but their bits differ. Writes those of a sorted row in their first order."""
    zeros, nans = n.local(0), n.local(0)
    for at in n.range(keys.shape[1]):
        n.set(zeros, zeros + (number(at) < 0).astype(INT64))
        n.set(nans, nans + equal(number(at), number(at)).astype(INT64))
    for at in n.range(keys.shape[1]):
        value = n.local(number(at))
        with n.when(~(abs(value) > 0)):
            is_zero = equal(value, 0)
            n.set(keys[row, where(is_zero, zeros, nans)], _flipped(value.view(keys.dtype)))
            n.set(zeros, zeros + is_zero.astype(INT64))
            n.set(nans, nans + (~is_zero).astype(INT64))


@rule("flowgraph.Sort")
def _sort(x: Tensor, first: Tensor, count: Tensor, *, axis: int) -> Tensor:
    axis, skipped, given = axis_of(axis, x.ndim), integer(first), integer(count)
    check((skipped >= 0) & (given >= 0) & (given <= x.shape[axis] - skipped) & (skipped <= x.shape[axis]))
    start, wanted, order = size(skipped), size(given), [*(each for each in range(x.ndim) if each != axis), axis]
    *outer, length = (turned := permuted(x, order)).shape
    height = expr.product(outer)
    unsorted = reshaped(elementwise(_signed, turned), [height, length])

    def number(row: Expr, at: Expr) -> Expr:
        return turned[*expr.position_of(row, outer), at]

    workers = 1 if height == 1 else symbol(minimum(expr.team("threads"), height))[()]
    with nest() as n:
        keys = n.update(unsorted)
        spare = n.output(keys.dtype, [workers, _room_to_sort(length)])
        for row in n.independent(height):
            is_odd = x.dtype.kind == "f" and n.local(reduce("max", [length], partial(_is_odd, keys, row)))
            own = where(expr.wrap(workers) < height, expr.team("worker"), row)
            n.sort(keys[row, 0], spare[own, 0], length, start, start + wanted)
            with n.when(is_odd):
                if x.dtype.kind == "f":
                    _as_they_came(n, keys, row, partial(number, row))
    shape = replaced(x.shape, axis, wanted)

    def element(*at: Expr) -> Expr:
        return _from_signed(keys[expr.offset_of([at[each] for each in order[:-1]], outer), start + at[axis]], x.dtype)

    return compute(shape, element)


def _heap(n: NestWriter, length: Size, k: Size, key: Key) -> Tensor:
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
        total, order, found = n.output(INT64, ()), Sorter(n, length, length), n.local(0)
        places, width = n.output(INT64, [length]), outer * inner
        n.fill([length], lambda at: [(places[at], at), (counts[at], 0)])

        def so_far(at: Size) -> Size:
            return at if width == 1 else trusted(places[at])

        def digit(column: Size, at: Size) -> Expr:
            return key(so_far(at), column)

        for done in n.range(width):
            order.sort_all(length, partial(digit, width - 1 - done))
            n.fill([length], lambda at: order.placing(at, so_far(order.place(at))))
            n.fill([length], lambda at: (places[at], order.place(at)))
        for at in n.range(length):
            own, before = places[at], places[maximum(at - 1, 0)]
            is_same = reduce("min", [width], lambda k, own=own, before=before: equal(key(own, k), key(before, k)))
            with n.when(equal(at, 0) | ~is_same):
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

    def key(*at: Size) -> Expr:
        return sort_key(-scores[at])

    with nest() as n:
        selected, total = n.output(INT64, [batch * classes * limit, 3]), n.output(INT64, ())
        kept, order = n.output(boxes.dtype, [5, limit]), Sorter(n, length, length)
        n.set(total[()], 0)
        for image, label in n.positions([batch, classes]):
            count, cursor, found = n.local(0), n.local(0), n.local(0)
            for box in n.range(length):
                with n.when(bar is None or scores[image, label, box] > bar):
                    n.set(*order.placing(count, box))
                    n.set(count, count + 1)
            order.sort(count, partial(key, image, label))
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
