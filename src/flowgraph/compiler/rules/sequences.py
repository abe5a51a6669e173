"""Sequences and optionals, and the lists whose elements are pieces of one tensor."""

from __future__ import annotations

from functools import reduce as fold

from attrs import evolve

from flowgraph.compiler import expr
from flowgraph.compiler.declining import Declined
from flowgraph.compiler.expr import Expr, Size, Tensor, all_of, equal, maximum, minimum, trusted, where
from flowgraph.compiler.lowering import lists
from flowgraph.compiler.lowering.loops import nest
from flowgraph.compiler.lowering.shapes import permuted, reshaped
from flowgraph.compiler.lowering.values import Listed, Maybe, Value
from flowgraph.compiler.lowering.writing import check, check_all, compute, fixed, integer, reduce, scalar, size, vector
from flowgraph.compiler.rules.lists import NO_SHAPE, element_at, shape_at, stacked
from flowgraph.compiler.rules.movement import replaced
from flowgraph.compiler.rules.scans import scan
from flowgraph.compiler.rules.table import rule
from flowgraph.compiler.sites import is_native
from flowgraph.ir.dtypes import BOOL, INT64, from_code
from flowgraph.ir.types import Type
from flowgraph.ops.common import axis_of

# ONNX's code for float32.
_DEFAULT_DTYPE = 1


def _position(items: Listed, position: Tensor | None, last: Size) -> Expr:
    at = expr.number(-1) if position is None else integer(position)
    is_within = (at >= -items.length) & (at <= last)
    check(is_within, "position {} is out of bounds for a sequence of length {}", at, items.length)
    return trusted(where(at < 0, at + items.length, at))


@rule("SequenceEmpty")
def _empty(*, dtype: int = _DEFAULT_DTYPE) -> Listed:
    if not is_native(from_code(dtype)):
        raise Declined("its elements are not numbers")
    return lists.blank(from_code(dtype), 0, None, is_sequence=True)


@rule("SequenceConstruct", keeps_dtypes=True)
def _construct(*tensors: Tensor) -> Listed:
    return fold(_insert, tensors, lists.blank(tensors[0].dtype, 0, None, is_sequence=True))


@rule("SequenceAt", keeps_dtypes=True)
def _at(items: Listed, position: Tensor) -> Tensor:
    return element_at(items, _position(items, position, items.length - 1))


def _moved(items: Listed, source: Size, target: Size, step: int) -> Listed:
    """With one element in another position, which lies in the direction of `step`. Those between make way."""
    with nest() as n:
        table = n.update(items.table)
        for done in n.range(size((target - source) * step)):
            for column in range(fixed(table.shape[1])):
                here, there = (table[source + (done + k) * step, column] for k in (0, 1))
                held = n.local(here)
                n.set(here, there)
                n.set(there, held)
    return evolve(items, parts=(table, *items.parts[1:]))


@rule("SequenceInsert", keeps_dtypes=True)
def _insert(items: Listed, item: Tensor, position: Tensor | None = None) -> Listed:
    if position is None:
        return lists.written(items, None, item)
    at = _position(items, position, items.length)
    return _moved(lists.written(items, None, item), items.length, at, -1)


@rule("SequenceErase", keeps_dtypes=True)
def _erase(items: Listed, position: Tensor | None = None) -> Listed:
    at = _position(items, position, last := items.length - 1)
    return lists.resized(items if position is None else _moved(items, at, last, 1), last)


def _joined(items: Listed, axis: int, hint: Tensor | None = None) -> list[Tensor]:
    """The elements one after another along an axis, and the length of each."""
    if not items.is_full:
        check_all([items.length], lambda row: shape_at(items, row, True, hint)[0], NO_SHAPE)
    has_any = expr.wrap(items.length) > 0
    first = shape_at(items, 0, has_any, hint)[1]
    if not first:
        check(~has_any, whole=True)
        first = [expr.number(0)]
    axis = axis_of(axis, len(first))

    def sizes(row: Expr) -> list[Expr]:
        return shape_at(items, row, True, hint)[1] or first

    others = list(map(size, replaced(first, axis)))
    check_all([items.length], lambda row: all_of(map(equal, replaced(sizes(row), axis), others)), whole=True)
    lengths = compute([items.length], lambda row: sizes(row)[axis])
    total = size(scalar(reduce("add", lengths.shape, lambda row: lengths[row]))[()])
    outer, inner = expr.product(others[:axis]), expr.product(others[axis:])
    with nest() as n:
        whole, done = n.output(items.dtype, [outer, total * inner]), n.local(0)
        for row in n.range(items.length):
            piece = [outer, n.local(trusted(lengths[row]) * inner)]
            start = n.local(lists.UNSET if items.shape is None else lists.start_of(items, row))
            read = lists.reader(items, start, piece)
            n.fill(piece, lambda first, at, read=read: (whole[first, done + at], read(first, at)))
            n.set(done, done + piece[1])
    return [reshaped(whole, [*others[:axis], total, *others[axis:]]), lengths]


@rule("ConcatFromSequence", keeps_dtypes=True)
def _concat_from_sequence(items: Listed, *, axis: int, new_axis: int) -> Tensor:
    check(expr.wrap(items.length) > 0, "the sequence is empty, so the result has no shape")
    assert items.shape is not None
    if not new_axis:
        return _joined(items, axis)[0]
    order, first = list(range(1, len(items.shape) + 1)), lists.sizes_of(items, 0)
    order.insert(axis_of(axis, len(order) + 1), 0)
    check_all([items.length], lambda row: all_of(map(equal, lists.sizes_of(items, row), first)), whole=True)
    return permuted(stacked(items, items.length, lambda row: row), order)


@rule("flowgraph.ListConcat", keeps_dtypes=True)
def _list_concat(items: Listed, element_shape: Tensor | None = None) -> list[Tensor]:
    return _joined(items, 0, element_shape)


def _check_lengths(lengths: Tensor, whole: Size) -> None:
    check(lengths.ndim == 1)
    check_all(lengths.shape, lambda at: (lengths[at] >= 0) & (lengths[at].astype(INT64) <= whole), whole=True)
    total = scalar(reduce("add", lengths.shape, lambda at: lengths[at].astype(INT64)))
    check(equal(total[()], whole), whole=True)


def _pieces(x: Tensor, axis: int, lengths: Tensor, is_sequence: bool) -> Listed:
    """For lengths that are known to add up to the axis."""
    outer, inner = expr.product(x.shape[:axis]), expr.product(x.shape[axis + 1 :])
    wide, rows = (
        compute(lengths.shape, lambda at: lengths[at].astype(INT64)),
        reshaped(x, [outer, x.shape[axis] * inner]),
    )
    starts, sizes = scan(Expr.__add__, 0, wide, 0, exclusive=1), vector([1, *replaced(x.shape, axis, -1)])
    table = compute(
        [lengths.size, 1 + x.ndim],
        lambda row, column: where(
            equal(column, 0), starts[row] * (outer * inner), where(equal(column, 1 + axis), wide[row], sizes[column])
        ),
    )
    store = reshaped(x, [x.size])
    if outer != 1:
        with nest() as n:
            store = n.output(x.dtype, [x.size])
            for row in n.range(lengths.size):
                start, length = (n.local(trusted(each[row]) * inner) for each in (starts, wide))
                n.fill(
                    [outer, length],
                    lambda first, at, a=start, b=length: (store[a * outer + first * b + at], rows[first, a + at]),
                )
    return Listed(x.dtype, is_sequence, (*x.shape[:axis], None, *x.shape[axis + 1 :]), True, (table, store, sizes))


@rule("SplitToSequence", keeps_dtypes=True)
def _split_to_sequence(data: Tensor, split: Tensor | None = None, *, axis: int, keepdims: int) -> Listed:
    axis = axis_of(axis, data.ndim)
    length = data.shape[axis]
    if split is not None and split.ndim:
        _check_lengths(split, length)
        return _pieces(data, axis, split, True)
    given = expr.number(1) if split is None else integer(split)
    check(given >= 1)
    if not keepdims or expr.plain(given) == 1:
        check(equal(given, 1) | (expr.wrap(length) <= 1))
        rows = permuted(data, [axis, *(each for each in range(data.ndim) if each != axis)])
        return lists.from_rows(reshaped(rows, [length, *replaced(data.shape, axis, *[1] * bool(keepdims))]), True)
    most = trusted(minimum(given, maximum(length, 1)), 1)
    return _pieces(
        data, axis, compute([size((length + most - 1) // most)], lambda at: minimum(length - at * most, most)), True
    )


@rule("flowgraph.ListSplit", keeps_dtypes=True)
def _list_split(tensor: Tensor, lengths: Tensor) -> Listed:
    _check_lengths(lengths, tensor.shape[0])
    return _pieces(tensor, 0, lengths, False)


# An optional that is known to hold something is just that.


@rule("Optional", keeps_dtypes=True)
def _optional(element: Value | None = None, *, type: Type | None = None) -> Value:
    return Maybe(scalar(False, BOOL), None) if element is None else element


@rule("OptionalHasElement", keeps_dtypes=True)
def _has_element(element: Value | None = None) -> Tensor:
    return element.flag if isinstance(element, Maybe) else scalar(element is not None, BOOL)


@rule("OptionalGetElement", keeps_dtypes=True)
def _get_element(optional: Value) -> Value | None:
    if not isinstance(optional, Maybe):
        return optional
    check(optional.element is not None and optional.flag[()])
    return optional.element
