"""Ops that measure a tensor, make one from a few numbers, or give its elements another arrangement."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import MOST_ELEMENTS, Expr, Size, Tensor, all_of, clamp, equal, maximum, trusted, where
from flowgraph.compiler.lowering.loops import NestWriter, nest
from flowgraph.compiler.lowering.shapes import (
    broadcast_shape,
    compute_as,
    filled,
    inverse,
    permuted,
    reshaped,
    stretched,
)
from flowgraph.compiler.lowering.writing import (
    check,
    check_shape,
    checked_shape,
    compute,
    current,
    fixed,
    integers,
    known,
    scalar,
    single,
    size,
    vector,
)
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.arrays import Array
from flowgraph.ops import common
from flowgraph.ops.common import axes_of, axis_of, choice

# A Concat of so few pieces of fixed lengths is a choice between them, which its readers can fuse with.
_MOST_CHOICES = 4
_SHORT = 64
# More pieces are joined in groups first, since the time to compile a nest grows faster than its length.
_MOST_PIECES = 32
_ZERO = np.zeros(1, np.float32)


def axes_in(axes: Tensor, rank: int) -> list[int]:
    return axes_of(common.integers(known(axes)), rank)


def replaced(position: Sequence[Size], axis: int, *entries: Size) -> list[Size]:
    """A position or a shape with any number of entries in the place of one."""
    return [*position[:axis], *entries, *position[axis + 1 :]]


@rule("Shape", keeps_dtypes=True)
def _shape(data: Tensor, *, start: int, end: int | None = None) -> Tensor:
    return vector(data.shape[start:end])


@rule("Size", keeps_dtypes=True)
def _size(data: Tensor) -> Tensor:
    return scalar(data.size)


@rule("ConstantOfShape")
def _constant_of_shape(shape: Tensor, *, value: Array = _ZERO) -> Tensor:
    return filled(checked_shape(integers(shape)), expr.number(value.reshape(()), value.dtype))


@rule("Reshape", keeps_dtypes=True)
def _reshape(data: Tensor, shape: Tensor, *, allowzero: int) -> Tensor:
    given = integers(shape)
    check(all_of(each >= -1 for each in given))
    if not allowzero:
        check(all_of(~equal(each, 0) for each in given[data.ndim :]))
        given[: data.ndim] = [where(equal(each, 0), old, each) for each, old in zip(given, data.shape)]
    are_open = [each < 0 for each in given]
    sizes = checked_shape([where(is_open, 1, each) for is_open, each in zip(are_open, given)])
    count, stated = sum((where(each, 1, 0) for each in are_open), expr.number(0)), expr.wrap(expr.product(sizes))
    # Beside an empty axis, the open size follows from the axes that are not empty.
    whole, divisor = (
        where(equal(stated, 0), expr.product(maximum(each, 1) for each in factors), total) if allowzero else total
        for total, factors in ((expr.wrap(data.size), data.shape), (stated, sizes))
    )
    rest = whole // divisor
    is_even = (divisor > 0) & where(equal(stated, 0), equal(data.size, 0), equal(whole % divisor, 0))
    check(where(equal(count, 0), equal(stated, data.size), equal(count, 1) & is_even))
    return reshaped(data, [size(where(is_open, rest, each)) for is_open, each in zip(are_open, sizes)])


@rule("Flatten", keeps_dtypes=True)
def _flatten(data: Tensor, *, axis: int) -> Tensor:
    check(abs(axis) <= data.ndim)
    return reshaped(data, [expr.product(data.shape[:axis]), expr.product(data.shape[axis:])])


@rule("Squeeze", keeps_dtypes=True)
def _squeeze(data: Tensor, axes: Tensor | None = None) -> Tensor:
    ones = (axis for axis, each in enumerate(data.shape) if expr.wrap(each).low <= 1 and fixed(each) == 1)
    return squeezed(data, list(ones) if axes is None else axes_in(axes, data.ndim))


def squeezed(data: Tensor, axes: Sequence[int]) -> Tensor:
    check(all_of(equal(data.shape[axis], 1) for axis in axes))
    kept = [axis for axis in range(data.ndim) if axis not in axes]

    def element(*at: Expr) -> Expr:
        position = dict(zip(kept, at))
        return data[[position.get(axis, 0) for axis in range(data.ndim)]]

    return compute([data.shape[axis] for axis in kept], element)


@rule("Unsqueeze", keeps_dtypes=True)
def _unsqueeze(data: Tensor, axes: Tensor) -> Tensor:
    shape = list(data.shape)
    for axis in sorted(axes_in(axes, data.ndim + known(axes).size)):
        shape.insert(axis, 1)
    return reshaped(data, shape)


@rule("Transpose", keeps_dtypes=True)
def _transpose(data: Tensor, *, perm: tuple[int, ...] | None = None) -> Tensor:
    order = range(data.ndim)[::-1] if perm is None else axes_of(perm, data.ndim)
    check(len(order) == data.ndim)
    return permuted(data, order)


@rule("Expand", keeps_dtypes=True)
def _expand(data: Tensor, shape: Tensor) -> Tensor:
    return expanded(data, broadcast_shape(data.shape, checked_shape(integers(shape))))


def expanded(data: Tensor, shape: Sequence[Size]) -> Tensor:
    """Broadcast to a shape that it is known to stretch to."""
    return (
        data if list(shape) == list(data.shape) else compute(shape, lambda *at: data[stretched(at, data.shape, shape)])
    )


@rule("Tile", keeps_dtypes=True)
def _tile(data: Tensor, repeats: Tensor) -> Tensor:
    counts = checked_shape(integers(repeats))
    check(len(counts) == data.ndim)
    pairs = [each for pair in zip(counts, data.shape) for each in pair]
    shape = checked_shape([count * each for count, each in zip(counts, data.shape)])
    return reshaped(compute(pairs, lambda *at: data[at[1::2]]), shape)


def window(start: Expr, end: Expr, step: Expr, length: Size, may_start_before: bool = False) -> tuple[Expr, Expr, Size]:
    """The first position, the step and the count of a slice. Going backwards, numpy's may start before the axis."""
    start, end = (where(each < 0, each + length, each) for each in (start, end))
    lowest, highest = where(step < 0, -1, 0), where(step < 0, length - 1, length)
    first = trusted(clamp(start, lowest if may_start_before else 0, highest), -1)
    last = trusted(clamp(end, lowest, highest), -1)
    step = trusted(clamp(step, -MOST_ELEMENTS, MOST_ELEMENTS), -MOST_ELEMENTS)
    stride = trusted(abs(step), 1)
    return first, step, size((maximum(where(step < 0, first - last, last - first), 0) + stride - 1) // stride)


@rule("Slice", keeps_dtypes=True)
def _slice(
    data: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    firsts, lasts = integers(starts), integers(ends)
    chosen = axes_of(range(len(firsts)), data.ndim) if axes is None else axes_in(axes, data.ndim)
    strides = [expr.number(1)] * len(firsts) if steps is None else integers(steps)
    check(len(firsts) == len(lasts) == len(chosen) == len(strides) and all_of(~equal(each, 0) for each in strides))
    windows = {axis: window(a, b, step, data.shape[axis]) for axis, a, b, step in zip(chosen, firsts, lasts, strides)}

    def element(*at: Expr) -> Expr:
        return data[[windows[n][0] + each * windows[n][1] if n in windows else each for n, each in enumerate(at)]]

    shape = [windows[axis][2] if axis in windows else each for axis, each in enumerate(data.shape)]
    return compute_as(data.stored_as and data.stored_as[1], shape, element)


def part(data: Tensor, axis: int, start: Size, count: Size) -> Tensor:
    """A stretch of one axis that is known to be in bounds."""
    shape = replaced(data.shape, axis, count)
    return compute_as(
        data.stored_as and data.stored_as[1], shape, lambda *at: data[replaced(at, axis, at[axis] + start)]
    )


def cut(data: Tensor, sizes: Sequence[Size], axis: int) -> list[Tensor]:
    check(equal(sum(sizes), data.shape[axis]))
    return [part(data, axis, start, count) for start, count in zip(itertools.accumulate(sizes, initial=0), sizes)]


@rule("Split", keeps_dtypes=True)
def _split(
    data: Tensor, sizes: Tensor | None = None, *, axis: int, outputs: int, num_outputs: int | None = None
) -> list[Tensor]:
    axis = axis_of(axis, data.ndim)
    if sizes is not None:
        lengths: Sequence[Size] = integers(sizes)
    else:
        most = (data.shape[axis] + outputs - 1) // outputs
        lengths = [*[most] * (outputs - 1), data.shape[axis] - most * (outputs - 1)]
    check(len(lengths) == outputs and (sizes is not None or num_outputs in (None, outputs)))
    return cut(data, [each for length in lengths for each in checked_shape([length])], axis)


def _put(n: NestWriter, whole: Tensor, piece: Tensor, axis: int, start: Size) -> None:
    n.fill(piece.shape, lambda *at: (whole[replaced(at, axis, at[axis] + start)], piece[at]))


@rule("Concat", keeps_dtypes=True)
def concat(*pieces: Tensor, axis: int) -> Tensor:
    first, axis = pieces[0], axis_of(axis, pieces[0].ndim)
    for each in pieces[1:]:
        check(each.ndim == first.ndim)
        check_shape(replaced(each.shape, axis), replaced(first.shape, axis))
    models = [replaced(each.shape, axis, 0) for each in pieces]
    others = [next((each for each in sizes if isinstance(each, int)), sizes[0]) for sizes in zip(*models)]
    filled_pieces = [each for each in pieces if each.shape[axis] != 0] or [first]
    *starts, length = itertools.accumulate((each.shape[axis] for each in filled_pieces), initial=0)
    shape = replaced(others, axis, size(length))
    stored, order = first.stored_as or (first, tuple(range(first.ndim)))
    if len(filled_pieces) == 1:
        return filled_pieces[0]
    if len(filled_pieces) > _MOST_PIECES:
        groups = (filled_pieces[at : at + _MOST_PIECES] for at in range(1, len(filled_pieces), _MOST_PIECES))
        return concat(filled_pieces[0], *(concat(*each, axis=axis) for each in groups), axis=axis)
    if stored in current.get().growing and isinstance(first.shape[axis], Expr):
        return _appended(filled_pieces, axis, starts, shape)
    is_short = isinstance(count := expr.product(shape), int) and count <= _SHORT
    if is_short or (isinstance(length, int) and len(starts) <= _MOST_CHOICES and axis == order[-1]):
        return compute_as(order, shape, lambda *at: _chosen(filled_pieces, starts, axis, at))
    with nest() as n:
        whole = n.output(first.dtype, [shape[each] for each in order])
        for each, start in zip(filled_pieces, starts):
            _put(n, whole, permuted(each, order), order.index(axis), start)
    return permuted(whole, inverse(order))


def _chosen(pieces: Sequence[Tensor], starts: Sequence[Size], axis: int, at: Sequence[Expr]) -> Expr:
    result = None
    for piece, start in zip(pieces[::-1], starts[::-1]):
        is_before_end = at[axis] < start + piece.shape[axis]
        element = piece.at(replaced(at, axis, at[axis] - start), (at[axis] >= start) & is_before_end)
        result = element if result is None else where(is_before_end, element, result)
    assert result is not None
    return result


def _appended(pieces: Sequence[Tensor], axis: int, starts: Sequence[Size], shape: Sequence[Size]) -> Tensor:
    """A loop variable that grows lies in memory with that axis first, so that a trip adds to its end."""
    order = [axis, *range(axis), *range(axis + 1, len(shape))]
    first, *others = (permuted(each, order) for each in pieces)
    with nest() as n:
        whole = n.update(first, [shape[each] for each in order])
        for each, start in zip(others, starts[1:]):
            _put(n, whole, each, 0, start)
    current.get().growing.add(whole)
    return permuted(whole, inverse(order))


def _reflected(at: Expr, length: Size) -> Expr:
    period = maximum(2 * length - 2, 1)
    return where(at % period < length, at % period, period - at % period)


def padded(data: Tensor, margins: Sequence[tuple[Size, Size]], mode: str, fill: Expr) -> Tensor:
    """Removes the negative margins, then adds the positive ones."""
    shape = checked_shape([low + length + high for length, (low, high) in zip(data.shape, margins)])
    ways = {
        "constant": None,
        "edge": lambda at, n: clamp(at, 0, n - 1),
        "reflect": _reflected,
        "wrap": lambda at, n: at % n,
    }
    order = data.stored_as and data.stored_as[1]
    if (repeat := choice("mode", mode, ways)) is None:

        def element(*at: Expr) -> Expr:
            position = [each - low for each, (low, _) in zip(at, margins)]
            is_inside = all_of((each >= 0) & (each < length) for each, length in zip(position, data.shape))
            return where(is_inside, data.at(position, is_inside), fill)

        return compute_as(order, shape, element)
    cuts = [(maximum(-low, 0), maximum(-high, 0)) for low, high in margins]
    kept = [maximum(length - before - after, 0) for length, (before, after) in zip(data.shape, cuts)]
    check(all_of((count > 0) | equal(whole, 0) for count, whole in zip(kept, shape)))

    def source(axis: int, at: Expr) -> Expr:
        if all(expr.holds(expr.wrap(each) <= 0) for each in margins[axis]):
            return at + cuts[axis][0]
        # The choice gives the middle of a fixed axis a loop of its own, which is a plain copy.
        inner = at - maximum(margins[axis][0], 0)
        is_middle = isinstance(shape[axis], int) and (inner >= 0) & (inner < kept[axis])
        return where(is_middle, inner, repeat(inner, kept[axis])) + cuts[axis][0]

    return compute_as(order, shape, lambda *at: data[list(itertools.starmap(source, enumerate(at)))])


@rule("Pad", keeps_dtypes=True)
def _pad(data: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, *, mode: str) -> Tensor:
    chosen, given = range(data.ndim) if axes is None else axes_in(axes, data.ndim), integers(pads)
    check(len(given) == 2 * len(chosen))
    check(all_of((each >= -MOST_ELEMENTS) & (each <= MOST_ELEMENTS) for each in given if not each.is_tame))
    widths = [trusted(each, -MOST_ELEMENTS) for each in given]
    margins = dict(zip(chosen, zip(widths, widths[len(chosen) :])))
    fill = expr.zero(data.dtype) if value is None else single(value)
    return padded(data, [margins.get(axis, (0, 0)) for axis in range(data.ndim)], mode, fill)
