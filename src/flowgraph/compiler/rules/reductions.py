"""Reductions, and the ops that are made of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, apply, equal, maximum, minimum, where
from flowgraph.compiler.lowering.shapes import check_broadcasts, elementwise, reshaped
from flowgraph.compiler.lowering.writing import check, checked_shape, compute, elements, integers, reduce, scalar, size
from flowgraph.compiler.rules.casts import FLOAT32, FLOAT64, cast, widened
from flowgraph.compiler.rules.elementwise import exp, is_nan, log, log1p, sqrt
from flowgraph.compiler.rules.movement import axes_in, replaced, squeezed
from flowgraph.compiler.rules.table import rule
from flowgraph.ops.common import axis_of

Term = Callable[..., Expr]

# So many float64 are added one after another before their sum is set aside, and so many products of any float.
_SUM_BLOCK, PRODUCT_BLOCK = 256, 4096
_SEARCH_BLOCK, _FEWEST_BLOCKS = 128, 4


def total(extents: Sequence[Size], term: Term) -> Expr:
    """A sum that stays accurate however long it is. That of float32 is a float64, in which no partial sum overflows."""
    count, dtype = expr.wrap(expr.product(extents)), term(*map(expr.index, extents)).dtype
    if dtype == FLOAT32:
        return reduce("add", extents, lambda *at: term(*at).astype(FLOAT64))
    if dtype != FLOAT64 or count.high <= _SUM_BLOCK:
        return reduce("add", extents, term)
    return in_blocks(extents[0], "add", lambda first: total(extents[1:], partial(term, first)), _SUM_BLOCK, levels=2)


def in_blocks(extent: Size, kind: str, term: Term, block: int, levels: int = 1) -> Expr:
    """A sum along one axis in blocks, whose totals add in float64, and in blocks again if there are more `levels`."""
    if expr.wrap(extent).high <= block or not levels:
        return reduce(kind, [extent], term)

    def one(number: Expr) -> Expr:
        length = minimum(extent - number * block, block)
        return reduce(kind, [length], lambda at: term(number * block + at)).astype(FLOAT64)

    return in_blocks((extent + block - 1) // block, "add", one, block, levels - 1)


def over(x: Tensor, axes: Collection[int], combine: Callable[[list[Size], Term], Expr]) -> Tensor:
    """`combine(extents, element)` along some axes, which are kept with the size 1."""
    chosen = sorted(axes)

    def element(*at: Expr) -> Expr:
        def term(*along: Expr) -> Expr:
            moved = dict(zip(chosen, along))
            return x[[moved.get(axis, each) for axis, each in enumerate(at)]]

        return combine([x.shape[axis] for axis in chosen], term)

    return compute([1 if axis in axes else size for axis, size in enumerate(x.shape)], element)


def sum_of(x: Tensor, axes: Collection[int], each: Term = lambda x: x, then: Term = lambda x: x) -> Tensor:
    """`then` of the sum of `each` element, which is rounded to the tensor's dtype last."""
    return over(x, axes, lambda extents, at: then(total(extents, lambda *i: each(at(*i)))).astype(x.dtype))


def extreme(kind: str, x: Tensor, axes: Collection[int]) -> Tensor:
    return over(x, axes, partial(reduce, kind))


def mean(x: Tensor, axes: Collection[int]) -> Tensor:
    # The mean of nothing is 0, as in the kernel.
    count = maximum(expr.product(x.shape[axis] for axis in axes), 1)
    if x.dtype.kind == "f":
        return sum_of(x, axes, then=lambda whole: whole / count.astype(whole.dtype))
    wide = "uint64" if x.dtype.kind == "u" else "int64"
    return sum_of(x, axes, lambda each: each.astype(wide), lambda whole: apply("div", whole, count.astype(wide)))


def _product(x: Tensor, axes: Collection[int]) -> Tensor:
    if x.known and x.ndim == 1 and axes:
        return compute([1], lambda _: math.prod(elements(x)[1:], start=x[0]))
    working = FLOAT64 if x.dtype.kind == "f" else x.dtype
    return over(x, axes, lambda extents, at: reduce("mul", extents, lambda *i: at(*i).astype(working)).astype(x.dtype))


def _square(x: Expr) -> Expr:
    return x.astype(FLOAT64) * x.astype(FLOAT64)


def _norm(x: Tensor, axes: Collection[int]) -> Tensor:
    return sum_of(x, axes, _square, sqrt)


def _log_sum_exp(x: Tensor, axes: Collection[int]) -> Tensor:
    shift = elementwise(lambda peak: where(abs(peak) < math.inf, peak, 0), extreme("max", x, axes))
    return elementwise(
        lambda a, b: a + b, sum_of(elementwise(lambda v, s: exp(v - s), x, shift), axes, then=log), shift
    )


_REDUCERS: dict[str, Callable[[Tensor, Collection[int]], Tensor]] = {
    "ReduceSum": sum_of,
    "ReduceMean": mean,
    "ReduceMax": partial(extreme, "max"),
    "ReduceMin": partial(extreme, "min"),
    "ReduceProd": _product,
    "ReduceSumSquare": partial(sum_of, each=lambda x: _square(x) if x.dtype.kind == "f" else x * x),
    "ReduceL1": partial(sum_of, each=abs),
    "ReduceL2": _norm,
    "ReduceLogSum": partial(sum_of, then=log),
    "ReduceLogSumExp": _log_sum_exp,
}


def _sum_down_to(x: Tensor, sizes: Sequence[Size], extents: Sequence[Size]) -> Tensor:
    """Whether an axis is summed may show only in the run. Then one of its two counters stands still."""
    return compute(sizes, lambda *at: total(extents, lambda *i: x[[a + b for a, b in zip(at, i)]]).astype(x.dtype))


def _sum_along_computed_axes(x: Tensor, axes: Tensor, noop_with_empty_axes: int) -> Tensor:
    check(axes.ndim <= 1)
    listed = reshaped(axes, [axes.size])

    def times_named(axis: int) -> Expr:
        names = axis, axis - x.ndim
        found = reduce(
            "add", listed.shape, lambda i: where(equal(listed[i], names[0]) | equal(listed[i], names[1]), 1, 0)
        )
        return scalar(found)[()]

    counts = list(map(times_named, range(x.ndim)))
    check(equal(sum(counts, expr.number(0)), axes.size) & expr.all_of(each <= 1 for each in counts), whole=True)
    are_summed = [(each > 0) | (equal(axes.size, 0) & (not noop_with_empty_axes)) for each in counts]
    sizes = [size(where(is_summed, 1, whole)) for is_summed, whole in zip(are_summed, x.shape)]
    extents = [size(where(is_summed, whole, 1)) for is_summed, whole in zip(are_summed, x.shape)]
    return _sum_down_to(x, sizes, extents) if x.ndim else x


def _reduce(name: str, x: Tensor, axes: Tensor | None = None, *, keepdims: int, noop_with_empty_axes: int) -> Tensor:
    if name == "ReduceSum" and keepdims and axes is not None and axes.constant is None and not axes.feeds:
        return _sum_along_computed_axes(x, axes, noop_with_empty_axes)
    chosen = [] if axes is None else axes_in(axes, x.ndim)
    chosen = chosen if chosen or noop_with_empty_axes else list(range(x.ndim))
    result = _REDUCERS[name](x, chosen)
    return result if keepdims else squeezed(result, chosen)


for _name in _REDUCERS:
    rule(_name)(partial(_reduce, _name))


@rule("flowgraph.Unbroadcast")
def _unbroadcast(x: Tensor, shape: Tensor) -> Tensor:
    sizes = checked_shape(integers(shape))
    check_broadcasts(sizes, x.shape)
    padded = [*[1] * (x.ndim - len(sizes)), *sizes]
    if padded == list(x.shape):
        return reshaped(x, sizes)
    extents = [1 if own == whole else expr.plain(where(equal(own, 1), whole, 1)) for own, whole in zip(padded, x.shape)]
    return reshaped(_sum_down_to(x, padded, extents), sizes)


def _just_under(peak: Expr) -> Expr:
    """The float such that only the peak fails `<=`, or only NaN if that is the peak. Under -inf lies NaN."""
    bits = peak.view(f"i{peak.dtype.itemsize}")
    under = where(peak > 0, bits - 1, (bits | expr.range_of(bits.dtype)[0]) + 1).view(peak.dtype)
    return where(is_nan(peak), math.inf, under)


def position_of_extreme(kind: str, x: Tensor, axis: int, is_last: bool = False) -> Tensor:
    """The first NaN wins, as in numpy. The axis is kept."""
    length = expr.wrap(x.shape[axis])
    is_long = (length.high if x.size == x.shape[axis] else length.low) >= _FEWEST_BLOCKS * _SEARCH_BLOCK
    if not (is_long and expr.product(x.shape[axis + 1 :]) == 1):
        return _position_in(kind, x, axis, is_last, extreme(kind, x, [axis]), lambda _: 0, length)
    # One pass finds the extreme of each block, and only the best block is read again. The last overlaps another.
    block = minimum(length, _SEARCH_BLOCK)

    def start(number: Expr) -> Expr:
        return minimum(number * _SEARCH_BLOCK, length - block)

    peaks = compute(
        replaced(x.shape, axis, count := (length + _SEARCH_BLOCK - 1) // _SEARCH_BLOCK),
        lambda *at: reduce(kind, [block], lambda k: x[replaced(at, axis, start(at[axis]) + k)]),
    )
    peak = extreme(kind, peaks, [axis])
    best = _position_in(kind, peaks, axis, is_last, peak, lambda _: 0, count)
    return _position_in(kind, x, axis, is_last, peak, lambda at: start(expr.trusted(best[at])), block)


def _position_in(
    kind: str, x: Tensor, axis: int, is_last: bool, peak: Tensor, start: Callable[..., Size], count: Size
) -> Tensor:
    """That of the peak, among so many elements from a start."""
    choice = "max" if is_last else "min"

    def is_peak(value: Expr, peak: Expr) -> Expr:
        if value.dtype.kind != "f":
            return equal(value, peak)
        return ~(value <= _just_under(peak)) if kind == "max" else ~(-_just_under(-peak) <= value)

    def element(*at: Expr) -> Expr:
        def candidate(along: Expr) -> Expr:
            is_found = is_peak(x[replaced(at, axis, start(at) + along)], peak[at])
            return where(is_found, along, expr.neutral(choice, along.dtype))

        return reduce(choice, [count], candidate) + start(at)

    return compute(peak.shape, element)


def _position(kind: str, x: Tensor, *, axis: int, keepdims: int, select_last_index: int) -> Tensor:
    axis = axis_of(axis, x.ndim)
    check(expr.wrap(x.shape[axis]) > 0)
    found = position_of_extreme(kind, x, axis, bool(select_last_index))
    return found if keepdims else squeezed(found, [axis])


rule("ArgMax")(partial(_position, "max"))
rule("ArgMin")(partial(_position, "min"))


@rule("Hardmax")
def _hardmax(x: Tensor, *, axis: int) -> Tensor:
    axis = axis_of(axis, x.ndim)
    found = position_of_extreme("max", x, axis)
    return compute(x.shape, lambda *at: equal(at[axis], found[replaced(at, axis, 0)]).astype(x.dtype))


@rule("Softmax", keeps_dtypes=True)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    wide, axes = widened(x), [axis_of(axis, x.ndim)]
    powers = elementwise(lambda value, peak: exp(value - peak), wide, extreme("max", wide, axes))
    if wide is x:
        return elementwise(lambda power, whole: power / whole, powers, sum_of(powers, axes))
    # ONNX defines it by steps in the input's dtype, so narrow floats round the powers and, if it fits, their sum.
    powers = widened(cast(powers, x.dtype))
    whole = sum_of(powers, axes)
    rounded = widened(cast(whole, x.dtype))
    return elementwise(lambda power, a, b: power / where(abs(b) < math.inf, b, a), powers, whole, rounded)


@rule("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    axes = [axis_of(axis, x.ndim)]
    shifted = elementwise(lambda value, peak: value - peak, x, extreme("max", x, axes))
    # The largest term is exactly 1. Leaving it out of the sum keeps the digits of a result near 0.
    rest = sum_of(shifted, axes, lambda y: where(equal(y, 0), 0, exp(y)))
    ties = sum_of(shifted, axes, lambda y: equal(y, 0).astype(x.dtype))
    return elementwise(lambda y, whole: y - whole, shifted, elementwise(lambda a, b: log1p(a + (b - 1)), rest, ties))
