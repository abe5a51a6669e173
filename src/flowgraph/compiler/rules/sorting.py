"""Ops that put elements in order."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, equal, maximum, minimum, trusted, where
from flowgraph.compiler.lowering.loops import NestWriter, nest
from flowgraph.compiler.lowering.shapes import elementwise, permuted, reshaped
from flowgraph.compiler.lowering.writing import check, check_shape, compute, integer, reduce, single, size, symbol
from flowgraph.compiler.rules.movement import part, replaced
from flowgraph.compiler.rules.orders import Key, Sorter, flipped, from_signed, lowest, room_to_sort, signed, sort_key
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.dtypes import INT64
from flowgraph.ops.common import axis_of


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
            n.set(keys[row, where(is_zero, zeros, nans)], flipped(value.view(keys.dtype)))
            n.set(zeros, zeros + is_zero.astype(INT64))
            n.set(nans, nans + (~is_zero).astype(INT64))


@rule("flowgraph.Sort")
def _sort(x: Tensor, first: Tensor, count: Tensor, *, axis: int) -> Tensor:
    axis, skipped, given = axis_of(axis, x.ndim), integer(first), integer(count)
    check((skipped >= 0) & (given >= 0) & (given <= x.shape[axis] - skipped) & (skipped <= x.shape[axis]))
    start, wanted, order = size(skipped), size(given), [*(each for each in range(x.ndim) if each != axis), axis]
    *outer, length = (turned := permuted(x, order)).shape
    height = expr.product(outer)
    unsorted = reshaped(elementwise(signed, turned), [height, length])

    def number(row: Expr, at: Expr) -> Expr:
        return turned[*expr.position_of(row, outer), at]

    workers = 1 if height == 1 else symbol(minimum(expr.team("threads"), height))[()]
    with nest() as n:
        keys = n.update(unsorted)
        spare = n.output(keys.dtype, [workers, room_to_sort(length)])
        for row in n.independent(height):
            is_odd = x.dtype.kind == "f" and n.local(reduce("max", [length], partial(_is_odd, keys, row)))
            own = where(expr.wrap(workers) < height, expr.team("worker"), row)
            n.sort(keys[row, 0], spare[own, 0], length, start, start + wanted)
            with n.when(is_odd):
                if x.dtype.kind == "f":
                    _as_they_came(n, keys, row, partial(number, row))
    shape = replaced(x.shape, axis, wanted)

    def element(*at: Expr) -> Expr:
        return from_signed(keys[expr.offset_of([at[each] for each in order[:-1]], outer), start + at[axis]], x.dtype)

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
