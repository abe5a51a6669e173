"""Gathers and scatters. Every index is checked before any is used."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, all_of, equal, maximum, minimum, trusted, where
from flowgraph.compiler.lowering.loops import nest
from flowgraph.compiler.lowering.shapes import filled
from flowgraph.compiler.lowering.writing import (
    check,
    check_all,
    check_shape,
    checked_shape,
    compute,
    fixed,
    integers,
    reduce,
    scalar,
)
from flowgraph.compiler.rules.casts import FLOAT32, FLOAT64, cast, convert
from flowgraph.compiler.rules.movement import replaced
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.dtypes import BOOL, INT64, kind_of
from flowgraph.ops.common import axis_of, choice, is_narrow

Lookup = Callable[..., Expr]

# Constant indexes that count up in so few runs, as those of a roll do, are arithmetic and need no table.
_MOST_RUNS = 3
_SHORTEST_RUN = 16
_COMBINERS = {"add": operator.add, "mul": operator.mul, "max": maximum, "min": minimum}


def checked_indexes(shape: Sequence[Size], given: Lookup, length: Size, axis: int) -> Lookup:
    """Checks the indexes `given(*position)` into an axis, and gives them counted from its front."""

    def fits(index: Expr) -> Expr:
        return (index >= -length) & (index < length)

    def wide(*at: Size) -> Expr:
        index = given(*at)
        return tame if (tame := trusted(index)).op not in ("trusted", "const") else index.astype(INT64)

    def counted(*at: Size) -> Expr:
        return trusted(where((index := wide(*at)) < 0, index + length, index))

    message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
    if (count := expr.product(shape)) == 1:
        check(fits(only := wide(*[0] * len(shape))), message, only, length)
    elif count != 0 and not expr.holds(fits(wide(*map(expr.index, shape)))):
        first = scalar(reduce("min", shape, lambda *at: where(fits(wide(*at)), count, expr.offset_of(at, shape))))[()]
        culprit = wide(*expr.position_of(trusted(minimum(first, maximum(count - 1, 0))), shape))
        check(first >= count, message, culprit, length)
    return counted


def _constant_indexes(indices: Tensor, length: Size) -> Lookup | None:
    known = indices.constant
    if (
        known is None
        or not isinstance(length, int)
        or not known.size
        or not -length <= known.min() <= known.max() < length
    ):
        return None
    counted = known.astype(INT64) % length
    table = expr.constant(counted)
    if known.ndim != 1:
        return lambda *at: trusted(table[at])
    if len(breaks := np.flatnonzero(np.diff(counted) != 1) + 1) < _MOST_RUNS:

        def by_runs(at: Expr) -> Expr:
            result = at + int(counted[0])
            for start in breaks.tolist():
                result = where(at < start, result, at + int(counted[start]) - start)
            return result

        return by_runs
    first, end = max(itertools.pairwise([0, *breaks.tolist(), known.size]), key=lambda run: run[1] - run[0])
    # A run that is most of a long table, as the middle of a padded axis is, gets a loop of its own.
    is_long = end - first > max(known.size // 2, _SHORTEST_RUN)
    return lambda at: where(
        is_long and (at >= first) & (at < end), at + int(counted[first]) - first, trusted(table[at])
    )


def _along(indices: Tensor, data_shape: Sequence[Size], axis: int) -> Lookup:
    length = data_shape[axis]
    given = indices.formula or (lambda *at: indices[at])
    return _constant_indexes(indices, length) or checked_indexes(indices.shape, given, length, axis)


@rule("Gather", keeps_dtypes=True)
def gather(data: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = axis_of(axis, data.ndim)
    index, end = _along(indices, data.shape, axis), axis + indices.ndim
    shape = replaced(data.shape, axis, *indices.shape)
    return compute(shape, lambda *at: data[[*at[:axis], index(*at[axis:end]), *at[end:]]])


@rule("flowgraph.Pick", keeps_dtypes=True)
def _pick(data: Tensor, *indices: Tensor) -> Tensor:
    check(len(indices) <= data.ndim and not any(each.ndim for each in indices))
    first = [_along(each, data.shape, axis)() for axis, each in enumerate(indices)]
    return compute(data.shape[len(first) :], lambda *at: data[[*first, *at]])


def _by_element(data: Tensor, indices: Tensor, axis: int) -> Callable[..., list[Size]]:
    axis = axis_of(axis, data.ndim)
    check(indices.ndim == data.ndim)
    check(all_of(map(operator.le, map(expr.wrap, replaced(indices.shape, axis)), replaced(data.shape, axis))))
    index = _along(indices, data.shape, axis)
    return lambda *at: replaced(at, axis, index(*at))


@rule("GatherElements", keeps_dtypes=True)
def _gather_elements(data: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    place = _by_element(data, indices, axis)
    return compute(indices.shape, lambda *at: data[place(*at)])


def _by_tuple(data: Tensor, indices: Tensor, batch: int) -> tuple[Callable[..., list[Size]], list[Size]]:
    """The place in the data for each position of the result, and the shape of that."""
    outer, depth = indices.shape[:-1], fixed(indices.shape[-1])
    check(0 <= batch <= len(outer) and batch + depth <= data.ndim)
    check_shape(outer[:batch], data.shape[:batch])
    entries = [
        checked_indexes(outer, lambda *at, n=n: indices[[*at, n]], data.shape[batch + n], batch + n)
        for n in range(depth)
    ]

    def place(*at: Expr) -> list[Size]:
        return [*at[:batch], *(entry(*at[: len(outer)]) for entry in entries), *at[len(outer) :]]

    return place, [*outer, *data.shape[batch + depth :]]


@rule("GatherND", keeps_dtypes=True)
def _gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int) -> Tensor:
    check(~equal(indices.shape[-1], 0))
    place, shape = _by_tuple(data, indices, batch_dims)
    return compute(shape, lambda *at: data[place(*at)])


def _combined(how: str, old: Expr, new: Expr) -> Expr:
    if how == "none":
        return new
    check(how in _COMBINERS)
    if old.dtype == BOOL:
        return old | new if how in ("add", "max") else old & new
    working = FLOAT32 if is_narrow(old.dtype) else old.dtype
    return convert(_COMBINERS[how](convert(old, working), convert(new, working)), old.dtype, saturate=0)


def scattered(data: Tensor, place: Callable[..., list[Size]], updates: Tensor, in_turn: int, how: str) -> Tensor:
    """Updates may meet at one place only if they differ in their first `in_turn` axes."""
    if how == "mean":
        return _averaged(data, place, updates, in_turn)
    with nest() as n:
        result = n.update(data)
        for outer in n.positions(updates.shape[:in_turn]):

            def assignment(*inner: Expr, outer: list[Expr] = outer) -> tuple[Expr, Expr]:
                element = result[place(*outer, *inner)]
                return element, _combined(how, element, updates[[*outer, *inner]])

            n.fill(updates.shape[in_turn:], assignment)
    return result


def _averaged(data: Tensor, place: Callable[..., list[Size]], updates: Tensor, in_turn: int) -> Tensor:
    """Each term is divided before it is added, so no sum can overflow."""
    check(kind_of(data.dtype) in ("int", "float"))
    one = expr.number(1, {"i": INT64, "u": np.uint64}[data.dtype.kind] if data.dtype.kind in "iu" else FLOAT64)
    counts = scattered(filled(data.shape, one), place, filled(updates.shape, one), in_turn, "add")

    def total(divide: Callable[[Expr, Expr], Expr]) -> Tensor:
        first = compute(data.shape, lambda *at: divide(convert(data[at], one.dtype), counts[at]))
        terms = compute(updates.shape, lambda *at: divide(convert(updates[at], one.dtype), counts[place(*at)]))
        return scattered(first, place, terms, in_turn, "add")

    if one.dtype == FLOAT64:
        return cast(total(operator.truediv), data.dtype, saturate=0)
    means, rests = total(operator.floordiv), total(operator.mod)
    return compute(data.shape, lambda *at: (means[at] + rests[at] // counts[at]).astype(data.dtype))


@rule("ScatterElements", keeps_dtypes=True)
def _scatter_elements(data: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str) -> Tensor:
    check_shape(updates.shape, indices.shape)
    return scattered(data, _by_element(data, indices, axis), updates, updates.ndim, reduction)


@rule("ScatterND", keeps_dtypes=True)
def _scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str) -> Tensor:
    place, shape = _by_tuple(data, indices, 0)
    check_shape(updates.shape, shape)
    return scattered(data, place, updates, indices.ndim - 1, reduction)


@rule("flowgraph.ScatterAdd", keeps_dtypes=True)
def _scatter_add(shape: Tensor, indices: Tensor, updates: Tensor, *, axis: int) -> Tensor:
    zeros = filled(checked_shape(integers(shape)), expr.zero(updates.dtype))
    axis = axis_of(axis, zeros.ndim)
    check_shape(updates.shape, replaced(zeros.shape, axis, *indices.shape))
    index, end = _along(indices, zeros.shape, axis), axis + indices.ndim
    in_turn = 0 if indices.size == 1 else end
    return scattered(zeros, lambda *at: [*at[:axis], index(*at[axis:end]), *at[end:]], updates, in_turn, "add")


@rule("TensorScatter", keeps_dtypes=True)
def _tensor_scatter(cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str) -> Tensor:
    axis, wraps = axis_of(axis, cache.ndim), choice("mode", mode, {"linear": False, "circular": True})
    check(axis > 0 and update.ndim == cache.ndim and expr.wrap(update.shape[axis]) <= cache.shape[axis])
    check_shape(replaced(update.shape, axis), replaced(cache.shape, axis))
    room, length = cache.shape[axis], update.shape[axis]
    firsts = filled(cache.shape[:1], expr.number(0)) if starts is None else starts
    check_shape(firsts.shape, cache.shape[:1])
    fits = wraps | equal(length, 0)
    check_all(firsts.shape, lambda at: (firsts[at] >= 0) & (fits | (firsts[at] <= room - length)), whole=True)

    def place(*at: Expr) -> list[Size]:
        first = firsts[at[0]]
        return replaced(at, axis, (trusted(first % room) + at[axis]) % room if wraps else trusted(first) + at[axis])

    return scattered(cache, place, update, 0, "none")


@rule("ReverseSequence", keeps_dtypes=True)
def _reverse_sequence(data: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    check({batch_axis, time_axis} == {0, 1} and data.ndim >= 2)
    check_shape(lengths.shape, [data.shape[batch_axis]])
    check_all(lengths.shape, lambda at: (lengths[at] >= 0) & (lengths[at] <= data.shape[time_axis]), whole=True)

    def element(*at: Expr) -> Expr:
        step, end = at[time_axis], trusted(lengths[at[batch_axis]])
        return data[replaced(at, time_axis, where(step < end, end - 1 - step, step))]

    return compute(data.shape, element)
