"""Tensor lists: scan outputs, tensor arrays and the tapes of gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from attrs import evolve

from flowgraph.compiler import expr
from flowgraph.compiler.declining import Declined
from flowgraph.compiler.expr import MOST_ELEMENTS, Expr, Size, Tensor, all_of, equal, holds, maximum, trusted, where
from flowgraph.compiler.lowering import lists
from flowgraph.compiler.lowering.loops import nest
from flowgraph.compiler.lowering.shapes import filled, reshaped
from flowgraph.compiler.lowering.values import UNDECIDED, Listed, StackHandle
from flowgraph.compiler.lowering.writing import (
    check,
    check_all,
    compute,
    current,
    integer,
    integers,
    reduce,
    scalar,
    size,
    vector,
)
from flowgraph.compiler.rules.table import rule
from flowgraph.compiler.sites import is_native
from flowgraph.ir.dtypes import BOOL, INT64, from_code

NO_SHAPE = "an element was never written and its shape is unknown; give the list an element shape"
_OUTSIDE = "index {} is out of bounds for a list of length {}"


def _list_rule(name: str) -> Callable[..., object]:
    return rule(f"flowgraph.List{name}", keeps_dtypes=True)


def _length(given: Expr) -> Size:
    check(given >= 0, "a list cannot have the length {}", given)
    check(given <= MOST_ELEMENTS, "there is not enough memory")
    return size(given)


def _position(items: Listed, at: Expr) -> Expr:
    check((at >= 0) & (at < items.length), _OUTSIDE, at, items.length)
    return trusted(at)


@_list_rule("New")
def _new(length: Tensor | None = None, element_shape: Tensor | None = None, *, dtype: int) -> Listed:
    if not is_native(from_code(dtype)):
        raise Declined("its elements are not numbers")
    count = 0 if length is None else _length(integer(length))
    if element_shape is None or not element_shape.ndim:
        return lists.blank(from_code(dtype), count, None)
    if element_shape.constant is not None:
        return lists.blank(from_code(dtype), count, tuple(element_shape.constant.tolist()))
    sizes = integers(element_shape)
    items = lists.with_rank(lists.blank(from_code(dtype), count, None), len(sizes))
    shape = tuple(expr.plain(each) if each.is_tame and each.low >= 0 else None for each in sizes)
    return evolve(items, shape=shape, parts=(*items.parts[:2], vector([1, *sizes])))


@_list_rule("FromTensor")
def _from_tensor(tensor: Tensor) -> Listed:
    return lists.from_rows(tensor)


@rule("flowgraph.ListLength", "SequenceLength", keeps_dtypes=True)
def _list_length(items: Listed) -> Tensor:
    return scalar(items.length)


@_list_rule("ElementShape")
def _element_shape(items: Listed) -> Tensor:
    if items.shape is None:
        return scalar(-1) if items.declared is None else vector(items.declared)
    check(~equal(items.usual[0], 0), "the rank of its elements is not known yet")
    return vector([items.usual[axis + 1] for axis in range(len(items.shape))])


@_list_rule("Resize")
def _resize(items: Listed, length: Tensor) -> Listed:
    return lists.resized(items, _length(integer(length)))


def _shape_of_unset(items: Listed, hint: Tensor | None) -> tuple[Expr, list[Expr]]:
    """Whether the rank is known, and the sizes, which are -1 where they are not."""
    told = None if hint is None or not hint.ndim else integers(hint)
    if items.shape is None:
        own = None if items.declared is None else list(map(expr.number, items.declared))
        has_rank = expr.number(own is not None, bool)
    else:
        own, has_rank = [items.usual[axis + 1] for axis in range(len(items.shape))], ~equal(items.usual[0], 0)
    if told is None:
        return has_rank, own or []
    if own is not None and len(own) != len(told) and items.shape is not None:
        raise Declined("its element shape has another rank than the elements")
    is_alike = own is not None and len(own) == len(told)
    return expr.number(True, bool), [where(b >= 0, b, a) for a, b in zip(own or (), told)] if is_alike else told


def shape_at(items: Listed, at: Size, is_within: Expr | bool, hint: Tensor | None) -> tuple[Expr, list[Expr]]:
    """Whether the shape of an element is known, and its sizes. Past the end, sizes that are not known count as 0."""
    has_rank, unset = _shape_of_unset(items, hint)
    is_known = (has_rank & all_of(each >= 0 for each in unset)) | ~expr.wrap(is_within, BOOL)
    if items.shape is None:
        return is_known, [maximum(each, 0) for each in unset]
    is_set = lists.start_of(items, at, is_within) >= 0
    pairs = zip(items.shape, lists.sizes_of(items, at, is_within), unset)
    # An unset element has the sizes that the written ones share. But an empty stack has only what it was told.
    return is_set | is_known, [
        expr.wrap(own) if usual is not None and holds(is_within) else where(is_set, own, maximum(other, 0))
        for usual, own, other in pairs
    ]


def element_at(items: Listed, at: Size, hint: Tensor | None = None) -> Tensor:
    is_known, sizes = shape_at(items, at, True, hint)
    check(is_known, NO_SHAPE)
    shape = list(map(size, sizes))
    if items.shape is None:
        return filled(shape, expr.zero(items.dtype))
    start = scalar(lists.start_of(items, at))[()]
    return compute(shape, lists.reader(items, trusted(start, 0 if items.is_full else lists.UNSET), shape))


@_list_rule("Get")
def _get(items: Listed, index: Tensor, element_shape: Tensor | None = None) -> Tensor:
    return element_at(items, _position(items, integer(index)), element_shape)


def stacked(items: Listed, count: Size, at: Callable[[Size], Size], hint: Tensor | None = None) -> Tensor:
    """The elements at `at(row)`, for so many rows."""
    has_any = expr.wrap(count) > 0
    first = where(has_any, trusted(reduce("max", [expr.minimum(count, 1)], lambda row: expr.wrap(at(row)))), 0)
    shape = list(map(size, shape_at(items, size(first), has_any, hint)[1]))
    if not items.is_full:
        check_all([count], lambda row: shape_at(items, at(row), True, hint)[0], NO_SHAPE)
    if items.shape is None:
        return filled([count, *shape], expr.zero(items.dtype))
    if None in items.shape:
        _check_alike(count, shape, lambda row: shape_at(items, at(row), True, hint)[1])
    return compute(
        [count, *shape], lambda row, *rest: lists.reader(items, lists.start_of(items, at(row)), shape)(*rest)
    )


def _check_alike(count: Size, shape: Sequence[Size], sizes_at: Callable[[Size], Sequence[Size]]) -> None:
    odd = scalar(reduce("min", [count], lambda row: where(all_of(map(equal, sizes_at(row), shape)), count, row)))[()]
    others = [
        scalar(reduce("max", [where(odd < count, 1, 0)], lambda _, n=n: expr.wrap(sizes_at(trusted(odd))[n])))[()]
        for n in range(len(shape))
    ]
    form = f"({', '.join(['{}'] * len(shape))}{',' * (len(shape) == 1)})"
    check(odd >= count, f"the elements must have one shape to be stacked, but have {form} and {form}", *shape, *others)


@_list_rule("Stack")
def _stack(items: Listed, element_shape: Tensor | None = None) -> Tensor:
    result = stacked(items, items.length, lambda row: row, element_shape)
    return reshaped(items.store, result.shape) if items.shape is not None and lists.is_packed(items) else result


def _bounds(indices: Tensor) -> list[Expr]:
    return [scalar(reduce(kind, indices.shape, lambda at: indices[at].astype(INT64)))[()] for kind in ("min", "max")]


@_list_rule("Gather")
def _gather(items: Listed, indices: Tensor, element_shape: Tensor | None = None) -> Tensor:
    check(indices.ndim == 1)
    for each in _bounds(indices):
        check(((each >= 0) & (each < items.length)) | equal(indices.size, 0), _OUTSIDE, each, items.length)
    return stacked(items, indices.size, lambda row: trusted(indices[row]), element_shape)


def _holding(items: Listed, at: Expr) -> Listed:
    """Long enough to have a position that is not negative."""
    check(at < MOST_ELEMENTS, "there is not enough memory")
    return lists.resized(items, maximum(items.length, trusted(at, -1) + 1))


def _check_unset(items: Listed, at: Expr) -> None:
    if items.shape is not None:
        check(lists.start_of(items, at) < 0, "element {} is written a second time", at)


@_list_rule("Set")
def _set(items: Listed, index: Tensor, item: Tensor, *, grow: int, once: int) -> Listed:
    given = integer(index)
    if grow:
        check(given >= 0, _OUTSIDE, given, items.length)
        items = _holding(items, given)
    at = _position(items, given)
    if once:
        _check_unset(items, at)
    return lists.written(items, at, item)


@_list_rule("Append")
def _append(items: Listed, item: Tensor) -> Listed:
    return lists.written(items, None, item)


def _counts_up(indices: Tensor) -> bool:
    """Whether they are known to be 0, 1, 2 and so on."""
    if indices.constant is not None:
        return np.array_equal(indices.constant, np.arange(indices.constant.size))
    return indices.formula is not None and indices.formula(at := expr.index(indices.size)) is at


@_list_rule("Scatter")
def _scatter(items: Listed, indices: Tensor, tensor: Tensor, *, grow: int, once: int, add: int) -> Listed:
    check(indices.ndim == 1 and tensor.ndim > 0 and equal(indices.size, tensor.shape[0]))
    count, *shape = tensor.shape
    if _counts_up(indices) and (
        items.shape is None or (items.store.shape == (0,) and items.length == count and not once)
    ):
        check(bool(grow) | (expr.wrap(count) <= items.length), _OUTSIDE, items.length, items.length)
        return lists.resized(lists.from_rows(tensor), maximum(items.length, count))
    has_gaps = items.has_gaps or (items.shape is not None and not once)
    least, most = _bounds(indices)
    check(least >= 0, _OUTSIDE, least, items.length)
    items = _holding(items, maximum(most, -1)) if grow else items
    check(most < items.length, _OUTSIDE, most, items.length)
    common, items = lists.shape_with(items, shape), lists.with_rank(items, len(shape))
    if add and None in common:
        raise Declined("it adds to elements that may differ in shape")
    used, room = items.store.shape[0], expr.product(shape)
    with nest() as n:
        store, table = n.update(items.store, [used + count * room]), n.update(items.table)
        twice = n.output(INT64, ())
        n.set(twice[()], -1)
        for row in n.range(count):
            at = n.local(trusted(indices[row]))
            old, start = n.local(trusted(table[at, 0], lists.UNSET)), used + row * room
            n.set(twice[()], where((twice[()] < 0) & (old >= 0), at, twice[()]))

            def assignment(*rest: Expr, row: Expr = row, old: Expr = old, start: Expr = start) -> tuple[Expr, Expr]:
                offset, value = expr.offset_of(rest, shape), tensor[[row, *rest]]
                return store.flat(start + offset), value + store.flat(old + offset, old >= 0) if add else value

            n.fill(shape, assignment)
            for column, entry in enumerate([start, *shape]):
                n.set(table[at, column], entry)
    if once:
        check(twice[()] < 0, "element {} is written a second time", twice[()])
    return lists.compacted(
        evolve(items, shape=common, parts=(table, store, vector([1, *shape])), has_gaps=has_gaps), used
    )


# The gradient of a list is a list in which an element that is unset, or past the end, stands for zeros.


@_list_rule("GetOr")
def _get_or(items: Listed, index: Tensor, default: Tensor) -> Tensor:
    if items.shape is None:
        return default
    if len(items.shape) != default.ndim:
        raise Declined("its default has another rank than the elements")
    at = integer(index)
    is_within = (at >= 0) & (at < items.length)
    start = trusted(scalar(lists.start_of(items, trusted(at), is_within))[()], lists.UNSET)
    pairs = zip(lists.sizes_of(items, trusted(at), is_within), default.shape)
    shape = [size(where(start >= 0, own, other)) for own, other in pairs]
    held = lists.reader(items, start, shape)
    return compute(shape, lambda *rest: where(start >= 0, held(*rest), default.at(rest, start < 0)))


@rule("flowgraph.ListAddAt", keeps_dtypes=True)
def _add_at(items: Listed, index: Tensor, item: Tensor) -> Listed:
    if item.dtype.itemsize < 4:
        raise Declined("it adds narrow floats")
    at = integer(index)
    check(at >= 0, "index {} is negative", at)
    return lists.written(_holding(items, at), trusted(at), item, add=True)


@_list_rule("Sum")
def _sum(a: Listed, b: Listed) -> Listed:
    length = size(maximum(a.length, b.length))
    if a.shape is None or b.shape is None:
        return lists.resized(b if a.shape is None else a, length)
    if a.shape != b.shape or None in a.shape or a.dtype.itemsize < 4:
        raise Declined("it adds lists whose elements may differ in shape")
    shape: list[Size] = [each for each in a.shape if each is not None]
    a, room, used = lists.resized(a, length), expr.product(shape), a.store.shape[0]

    def is_new(row: Expr) -> Expr:
        return where((lists.start_of(b, row) >= 0) & (lists.start_of(a, row) < 0), 1, 0)

    added = size(scalar(reduce("add", [b.length], is_new))[()])
    with nest() as n:
        store, table, end = n.update(a.store, [used + added * room]), n.update(a.table), n.local(used)
        for row in n.range(b.length):
            theirs = n.local(lists.start_of(b, row))
            with n.when(theirs >= 0):
                ours = n.local(trusted(table[row, 0], lists.UNSET))
                start = n.local(where(ours >= 0, ours, end))
                n.set(end, where(ours >= 0, end, end + room))
                for column, entry in enumerate([start, *shape]):
                    n.set(table[row, column], entry)
                n.fill(
                    [room],
                    lambda k, s=start, o=ours, t=theirs: (store[s + k], store.flat(s + k, o >= 0) + b.store[t + k]),
                )
    return evolve(a, parts=(table, store, b.usual))


@_list_rule("AddTo")
def _add_to(tensor: Tensor, items: Listed) -> Tensor:
    if items.shape is None:
        return tensor
    count, *shape = tensor.shape
    if len(shape) != len(items.shape) or tensor.dtype.itemsize < 4:
        raise Declined("its list does not match the slices of its tensor")

    def start_of(row: Expr) -> Expr:
        return lists.start_of(items, row, row < items.length)

    def fits(row: Expr) -> Expr:
        return (start_of(row) < 0) | all_of(map(equal, lists.sizes_of(items, row, row < items.length), shape))

    check_all([count], fits, "an element of the list has another shape than the slices of the tensor")
    return compute(tensor.shape, lambda row, *at: tensor[[row, *at]] + lists.reader(items, start_of(row), shape)(*at))


# TensorFlow's stacks are lists that the lowering passes from step to step.


def _stack_of(handle: StackHandle) -> Listed:
    if not isinstance(items := current.get().state[handle.name], Listed):
        raise Declined("the elements of its stack differ in dtype or rank")
    return items


@rule("flowgraph.StackNew")
def _stack_new() -> StackHandle:
    writer = current.get()
    assert writer.step is not None
    writer.state[writer.step.node.name] = lists.blank(UNDECIDED, 0, None)
    return StackHandle(writer.step.node.name)


@rule("flowgraph.StackPush", keeps_dtypes=True)
def _stack_push(handle: StackHandle, x: Tensor) -> Tensor:
    if (items := _stack_of(handle)).shape is not None and items.dtype != x.dtype:
        raise Declined("the elements of its stack differ in dtype")
    current.get().state[handle.name] = lists.written(evolve(items, dtype=x.dtype), None, x)
    return x


@rule("flowgraph.StackPop")
def _stack_pop(handle: StackHandle, *, dtype: int) -> Tensor:
    items = _stack_of(handle)
    check(expr.wrap(items.length) > 0, "the stack is empty")
    check(items.dtype == from_code(dtype), f"the stack holds {items.dtype}, not {from_code(dtype)}")
    top = element_at(items, last := items.length - 1)
    current.get().state[handle.name] = lists.resized(items, last)
    return top
