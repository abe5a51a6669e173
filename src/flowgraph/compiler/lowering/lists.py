"""Reading and writing the elements of a `Listed`. The rules of the ops on lists and sequences are made of these."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from attrs import evolve

from flowgraph.compiler import expr
from flowgraph.compiler.declining import Declined
from flowgraph.compiler.expr import Expr, Size, Tensor, holds, maximum, trusted, where
from flowgraph.compiler.lowering.loops import nest
from flowgraph.compiler.lowering.shapes import filled, reshaped
from flowgraph.compiler.lowering.values import Listed
from flowgraph.compiler.lowering.writing import compute, current, reduce, scalar, size, vector
from flowgraph.ir.dtypes import DType

UNSET = -1
# The gaps in a store of so few elements do not matter.
_SMALL_STORE = 4096


def blank(dtype: DType, length: Size, declared: tuple[int, ...] | None, is_sequence: bool = False) -> Listed:
    table = filled([length, 0], expr.number(UNSET))
    return Listed(dtype, is_sequence, None, expr.plain(length) == 0, (table,), declared)


def is_packed(items: Listed) -> bool:
    """Whether its store is the stack of its elements, so that its table need not be read."""
    is_new = items.length == 0 and (items.shape is None or items.store.shape == (0,))
    return is_new or (items.table in current.get().in_order and None not in (items.shape or ()))


def with_rank(items: Listed, rank: int) -> Listed:
    """A list that is ready to hold elements of a rank. Its `shape` is still to be set."""
    if len(items.shape if items.shape is not None else items.declared or ()) != rank and (
        items.shape is not None or items.declared is not None
    ):
        raise Declined("the elements of its list differ in rank")
    if items.shape is not None:
        return items
    usual = vector([0, *[-1] * rank] if items.declared is None else [1, *items.declared])
    parts = filled([items.length, 1 + rank], expr.number(UNSET)), filled([0], expr.zero(items.dtype)), usual
    return evolve(items, parts=parts, declared=None)


def shape_with(items: Listed, shape: Sequence[Size | None]) -> tuple[Size | None, ...]:
    """What the written elements have in common, once one of this shape is among them."""
    if items.shape is not None:
        return tuple(new if old == new else None for old, new in zip(items.shape, shape))
    return tuple(new if old in (new, -1) else None for old, new in zip(items.declared or shape, shape))


def from_rows(x: Tensor, is_sequence: bool = False) -> Listed:
    """The slices of a tensor along its first axis, in its own memory."""
    count, *shape = x.shape
    sizes = vector([expr.product(shape), *shape])
    table = compute([count, x.ndim], lambda row, column: sizes[column] * where(expr.equal(column, 0), row, 1))
    current.get().in_order.add(table)
    return Listed(x.dtype, is_sequence, tuple(shape), True, (table, reshaped(x, [x.size]), vector([1, *shape])))


def start_of(items: Listed, at: Size, is_within: Expr | bool = True) -> Expr:
    """Where an element lies in the store."""
    if items.shape is not None and is_packed(items):
        return where(is_within, trusted(at) * expr.product(sizes_of(items, at)), UNSET)
    return trusted(
        where(is_within, items.table.at([at, 0], is_within), UNSET), 0 if _is_set(items, is_within) else UNSET
    )


def _is_set(items: Listed, is_within: Expr | bool) -> bool:
    return items.is_full and holds(is_within)


def sizes_of(items: Listed, at: Size, is_within: Expr | bool = True) -> list[Size]:
    """The shape of an element, if it is set."""
    assert items.shape is not None
    columns = enumerate(items.shape, 1)
    return [trusted(items.table.at([at, n], is_within), UNSET) if each is None else each for n, each in columns]


def reader(items: Listed, start: Expr, shape: Sequence[Size]) -> Callable[..., Expr]:
    """The element that lies at `start`, or zeros if it is unset, as a function of the position in it."""
    if items.shape is None:
        return lambda *_: expr.zero(items.dtype)
    return lambda *at: items.store.flat(start + expr.offset_of(at, shape), start >= 0)


def resized(items: Listed, length: Size) -> Listed:
    """Cut short, or extended with unset elements."""
    if expr.plain(length) == items.length:
        return items
    is_full = items.is_full and holds(expr.wrap(length) <= items.length)
    has_gaps, length = items.has_gaps or not holds(expr.wrap(length) >= items.length), size(length)
    if items.shape is None:
        return blank(items.dtype, length, items.declared, items.is_sequence)
    with nest() as n:
        table = n.update(items.table, [length, items.table.shape[1]])
        for row in n.range(length - items.length):
            n.fill([table.shape[1]], lambda column, row=row: (table[items.length + row, column], UNSET))
    return evolve(items, is_full=is_full, parts=(table, *items.parts[1:]), has_gaps=has_gaps)


def compacted(items: Listed, before: Size) -> Listed:
    """Closes the gaps of a store that has just grown past a power of two, if they make up most of it."""
    if not items.has_gaps:
        return items
    used = expr.wrap(items.store.shape[0])
    is_due = ((used ^ before) > before) & (used > maximum(items.length, _SMALL_STORE))

    def room(row: Expr) -> Expr:
        return where(start_of(items, row) >= 0, expr.product(sizes_of(items, row)), 0)

    live = trusted(scalar(reduce("add", [size(where(is_due, items.length, 0))], room))[()])
    is_due = scalar(is_due & (2 * live <= used))[()]
    with nest() as n:
        table, kept, end = n.update(items.table), n.output(items.dtype, [size(where(is_due, live, 0))]), n.local(0)
        items = evolve(items, parts=(table, *items.parts[1:]))
        for row in n.range(size(where(is_due, items.length, 0))):
            start, count = n.local(start_of(items, row)), n.local(room(row))
            n.fill([count], lambda at, start=start: (kept[end + at], items.store[start + at]))
            n.set(table[row, 0], where(start >= 0, end, UNSET))
            n.set(end, end + count)
    with nest() as n:
        store = n.update(items.store, [size(where(is_due, live, used))])
        n.fill(kept.shape, lambda at: (store[at], kept[at]))
    return evolve(items, parts=(table, store, items.usual))


def written(items: Listed, at: Size | None, item: Tensor, add: bool = False) -> Listed:
    """With an element set or added to, or with one more at its end if `at` is None. The position must be in bounds."""
    shape, items = shape_with(items, item.shape), with_rank(items, item.ndim)
    used, length, is_set = items.store.shape[0], items.length, expr.number(False, bool)
    has_gaps = items.has_gaps or (at is not None and None in shape)
    stays_in_order = at is None and is_packed(items)
    if at is None:
        at, length, start = length, length + 1, expr.wrap(used)
    else:
        # An element's memory is used again if the new one fits in it.
        old = start_of(items, at)
        room = expr.product(sizes_of(items, at)) if items.shape is not None else item.size
        is_set = (old >= 0) & (expr.wrap(item.size) <= room)
        start = expr.wrap(size(where(is_set, old, used)))
        is_set = start < used
    with nest() as n:
        store = n.update(items.store, [size(maximum(used, start + item.size))])

        def assignment(*position: Expr) -> tuple[Expr, Expr]:
            place, value = start + expr.offset_of(position, item.shape), item[position]
            return store.flat(place), where(is_set, store.flat(place, is_set) + value, value) if add else value

        n.fill(item.shape, assignment)
    with nest() as n:
        table = n.update(items.table, [length, 1 + item.ndim])
        current.get().in_order.update([table] * stays_in_order)
        for column, entry in enumerate([start, *item.shape]):
            n.set(table[at, column], entry)
    return compacted(
        evolve(items, shape=shape, parts=(table, store, vector([1, *item.shape])), has_gaps=has_gaps), used
    )
