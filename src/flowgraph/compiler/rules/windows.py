"""Windows that slide over images, and the two ways in which an image lies in memory.

An image always has the axes [batch, channels, *sizes]. Convolutions mostly store theirs with the channels last, and
other rules keep what they are given, so that a network changes its layout only at its two ends.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from flowgraph.compiler import expr
from flowgraph.compiler.declining import Declined
from flowgraph.compiler.expr import Expr, Size, Tensor, all_of, plain, where, wrap
from flowgraph.compiler.lowering.loops import nest
from flowgraph.compiler.lowering.shapes import compute_as, inverse, permuted
from flowgraph.compiler.lowering.writing import check, checked_shape, fixed, reduce
from flowgraph.ops.families import sliding
from flowgraph.ops.families.sliding import Slide

Order = tuple[int, ...] | None
# An element of a window, given the image, the channel, the window's position and the tap.
Reader = Callable[[Size, Size, Sequence[Size], Sequence[Size]], Expr]

# No position overflows with strides, dilations and pads up to this.
_LONGEST_STEP = 1 << 31
# So many elements use a vector well enough.
_ENOUGH_LANES = 8
# With more taps in a row, testing each for the padding costs more than a copy.
_MOST_TESTED_TAPS = 11
_STILL: Any = Slide(taps=1, stride=1, dilation=1, before=0, after=0)
_SYMBOLS = sliding.Arithmetic(lambda a, b: plain(expr.maximum(a, b)), lambda condition, *_: check(condition))


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def order_of(x: Tensor) -> Order:
    return x.stored_as and x.stored_as[1]


def has_channels_last(x: Tensor) -> bool:
    return order_of(x) == channels_last(x.ndim)


def fills_vectors(size: Size, other: Size) -> bool:
    """Whether vectors should go along an axis of this size, and not along the other."""
    return wrap(size).high >= min(wrap(other).high, _ENOUGH_LANES)


def rearranged(x: Tensor, order: Sequence[int]) -> Tensor:
    """A transpose that has memory of its own, where `permuted` would have its readers go against the grain."""
    if x.constant is not None:
        return expr.constant(x.constant.transpose(order), x.name)
    if (order_of(x) or tuple(range(x.ndim))) == tuple(order):
        return permuted(x, order)
    with nest() as n:
        y = n.output(x.dtype, [x.shape[axis] for axis in order])
        n.fill(y.shape, lambda *at: (y[at], x[[at[axis] for axis in inverse(order)]]))
    return y


def with_channels_last(x: Tensor) -> Tensor:
    return permuted(rearranged(x, order := channels_last(x.ndim)), inverse(order))


def _checked(slides: list[Slide]) -> list[Slide]:
    def shortened(step: int, count: Size) -> int:
        """A step that is never taken may have any length."""
        return min(step, _LONGEST_STEP) if count == 1 else step

    slides = [
        each._replace(stride=shortened(each.stride, each.stops), dilation=shortened(each.dilation, each.taps))
        for each in slides
    ]
    numbers = [each for slide in slides for each in (*slide[:-1], slide.span) if isinstance(each, int)]
    if max(map(abs, numbers)) > _LONGEST_STEP:
        raise Declined("a stride, a dilation or a pad is too long")
    return slides


def slides_onto(stops: Sequence[Size], kernel: Sequence[Size], attributes: Mapping[str, Any]) -> list[Slide]:
    return _checked(sliding.slides_onto(stops, list(map(fixed, kernel)), attributes, _SYMBOLS))


class Window:
    def __init__(self, sizes: Sequence[Size], kernel: Sequence[Size], attributes: Mapping[str, Any]) -> None:
        self.sizes, self.taps = sizes, list(map(fixed, kernel))
        self.slides = _checked(sliding.slides_over(sizes, self.taps, attributes, _SYMBOLS))
        self.stops = checked_shape([slide.stops for slide in self.slides])
        # The axes on which it may reach beyond the image.
        self.padded_axes = [
            axis
            for axis, (slide, size) in enumerate(zip(self.slides, sizes))
            if plain(slide.before) != 0
            or ((plain(slide.after) != 0 or attributes.get("ceil_mode")) and not expr.holds(slide.reach <= size))
        ]

    def place(self, stop: Sequence[Size], tap: Sequence[Size]) -> list[Size]:
        return [a * slide.stride + b * slide.dilation - slide.before for slide, a, b in zip(self.slides, stop, tap)]

    def holds(self, place: Sequence[Size]) -> Expr:
        return all_of((wrap(place[axis]) >= 0) & (place[axis] < self.sizes[axis]) for axis in self.padded_axes)

    def _element(self, x: Tensor, image: Size, channel: Size, place: Sequence[Size], fill: Expr) -> Expr:
        is_inside = self.holds(place)
        return where(is_inside, x.at([image, channel, *place], is_inside), fill)

    def masked(self, x: Tensor, fill: Expr) -> Reader:
        """Tests each position, which costs little if a vector holds channels."""
        return lambda image, channel, stop, tap: self._element(x, image, channel, self.place(stop, tap), fill)

    def padded(self, x: Tensor, fill: Expr, order: Order) -> Reader:
        """Reads a copy that includes the padding."""
        if not self.padded_axes:
            return self.masked(x, fill)
        shape = checked_shape([*x.shape[:2], *(expr.maximum(slide.reach, 0) for slide in self.slides)])

        def element(image: Expr, channel: Expr, *at: Expr) -> Expr:
            return self._element(x, image, channel, [each - slide.before for each, slide in zip(at, self.slides)], fill)

        whole = compute_as(order, shape, element)
        return lambda image, channel, stop, tap: whole[
            [image, channel, *(each + slide.before for each, slide in zip(self.place(stop, tap), self.slides))]
        ]

    def reader(self, x: Tensor, fill: Expr, order: Order) -> Reader:
        """The faster of the two for a result that is computed channel by channel, and stored in some order."""
        is_masked = order == channels_last(x.ndim) and self.taps[-1] <= _MOST_TESTED_TAPS
        return self.masked(x, fill) if is_masked else self.padded(x, fill, order)

    def along(self, axis: int) -> Window:
        """Its part on one axis, over an image that has been through the earlier parts."""
        part, sizes = copy.copy(self), [*self.stops[:axis], *self.sizes[axis:]]
        part.sizes, part.stops = sizes, [*self.stops[: axis + 1], *self.sizes[axis + 1 :]]
        part.slides = [self.slides[n] if n == axis else _STILL._replace(stops=size) for n, size in enumerate(sizes)]
        part.taps, part.padded_axes = [each.taps for each in part.slides], [axis] * (axis in self.padded_axes)
        return part


def overlap_add(
    slides: Sequence[Slide], at: Sequence[Expr], term: Callable[[list[Expr], list[Expr], Expr], Expr]
) -> Expr:
    """The sum of `term(stop, tap, exists)` over the windows that cover one position of an image."""

    def covering(*turns: Expr) -> Expr:
        stops, taps, conditions = [], [], []
        for slide, position, turn in zip(slides, at, turns):
            # Without dilation, only every so many taps can meet the position.
            tap = (position + slide.before) % slide.stride + turn * slide.stride if slide.dilation == 1 else turn
            start = position + slide.before - tap * slide.dilation
            stop = (position + slide.before) // slide.stride - turn if slide.dilation == 1 else start // slide.stride
            is_met = tap < slide.taps if slide.dilation == 1 else expr.equal(start % slide.stride, 0)
            conditions.append(is_met & (stop >= 0) & (stop < slide.stops))
            stops.append(stop)
            taps.append(tap)
        return term(stops, taps, all_of(conditions))

    return reduce("add", [-(-each.taps // (each.stride if each.dilation == 1 else 1)) for each in slides], covering)
