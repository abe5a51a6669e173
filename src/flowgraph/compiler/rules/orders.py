"""Keys that order as numbers do, and loops that search, sort and select by them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, equal, maximum, minimum, trusted, where
from flowgraph.compiler.lowering.loops import NestWriter
from flowgraph.compiler.lowering.writing import check, reduce, size
from flowgraph.compiler.target import ALIGNMENT
from flowgraph.ir.dtypes import BOOL, INT32, INT64, DType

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


def flipped(bits: Expr) -> Expr:
    """Turns the bits of a float into an integer that orders as it does, and back. -0 is -1."""
    return bits ^ (bits >> 8 * bits.dtype.itemsize - 1) & expr.range_of(bits.dtype)[1]


def signed(x: Expr) -> Expr:
    """An int32 or an int64 that orders as the number does. All NaN are the highest, and nothing else is lost."""
    dtype = INT64 if x.dtype.itemsize == 8 else INT32
    if x.dtype.kind == "f":
        return where(equal(x, x), flipped(x.view(dtype)), expr.range_of(dtype)[1])
    return x.astype(dtype) ^ expr.range_of(dtype)[0] if x.dtype.kind == "u" else x.astype(dtype)


def from_signed(key: Expr, dtype: DType) -> Expr:
    if dtype.kind == "f":
        return flipped(key).view(dtype)
    return (key ^ expr.range_of(key.dtype)[0] if dtype.kind == "u" else key).astype(dtype)


def search(n: NestWriter, count: Size, is_before: Callable[[Expr], Expr]) -> Expr:
    """The first position that is not before the one sought, or `count`."""
    low, left = n.local(0), n.local(count)
    with n.repeat(left > 0):
        half = n.local(left >> 1)
        n.set(low, where(is_before(low + trusted(half)), low + left - half, low))
        n.set(left, half)
    return low


def room_to_sort(count: Size) -> Size:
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
        self._words, self._spare = n.output(INT64, [room]), n.output(INT64, [room_to_sort(room)])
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
            by(lambda at: signed(key(at)).astype(INT64))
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
