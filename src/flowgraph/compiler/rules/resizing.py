"""Resize and CenterCropPad. Each keeps the layout of its input.

The sizes of an axis are held in float64, in which they are exact and their products cannot wrap.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import MOST_ELEMENTS, Expr, Size, Tensor, all_of, apply, equal, maximum, where, wrap
from flowgraph.compiler.lowering.shapes import compute_as, elementwise, filled
from flowgraph.compiler.lowering.writing import check, check_shape, checked_shape, compute, integers, known, reduce
from flowgraph.compiler.rules.casts import FLOAT32, FLOAT64, cast
from flowgraph.compiler.rules.elementwise import floor
from flowgraph.compiler.rules.movement import padded, replaced
from flowgraph.compiler.rules.table import rule
from flowgraph.compiler.rules.windows import order_of
from flowgraph.ir.dtypes import INT64
from flowgraph.ops.common import axes_of, choice
from flowgraph.ops.families import interpolation
from flowgraph.ops.families.resizing import COORDINATES, Scaling, as_meant

_WHOLE = Fraction(0), Fraction(1)
_ceil = partial(apply, "ceil")
_ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "round_prefer_floor": lambda at: _ceil(at - 0.5),
    "round_prefer_ceil": lambda at: floor(at + 0.5),
    "floor": floor,
    "ceil": _ceil,
}
_FILTERS: dict[str, tuple[Callable[[Expr, float], Expr], int]] = {
    "linear": (lambda distance, _: maximum(1 - abs(distance), 0), 1),
    "cubic": (partial(interpolation.cubic, where=where), 2),
}


class _Resized(NamedTuple):
    """The new size of an axis, and its scale as `up / down`."""

    size: Size
    up: Expr
    down: Expr


def _real(value: Size) -> Expr:
    return value.astype(FLOAT64) if isinstance(value, Expr) else expr.number(float(value), FLOAT64)


def _whole(value: Expr) -> Size:
    """A size, rounded down."""
    bounded = expr.minimum(value, 2 * MOST_ELEMENTS)
    return checked_shape([int(bounded.data) if bounded.op == "const" else bounded.astype(INT64)])[0]


def _by_scale(old: Size, scale: float) -> _Resized:
    """As `as_meant` does, for a size that may be a symbol."""
    check(0 < scale < math.inf)
    if scale.is_integer() and scale <= MOST_ELEMENTS:
        return _Resized(checked_shape([old * int(scale)])[0], _real(int(scale)), _real(1))
    length = maximum(_real(old), 1)
    nearest = apply("rint", length * scale)
    is_meant = equal((nearest / length).astype(FLOAT32), scale)
    up, down = (where(is_meant, a, _real(b)) for a, b in zip((nearest, length), as_meant(scale).as_integer_ratio()))
    return _Resized(_whole(_real(old) * up / down), up, down)


def _by_sizes(old: Sequence[Size], given: Sequence[Expr], policy: str) -> list[_Resized]:
    sizes = checked_shape(given)
    check(all_of((wrap(a) > 0) | equal(b, 0) for a, b in zip(old, sizes)))
    targets = [_Resized(new, _real(new), _real(maximum(size, 1))) for size, new in zip(old, sizes)]
    if not (sign := choice("keep_aspect_ratio_policy", policy, {"stretch": 0, "not_larger": 1, "not_smaller": -1})):
        return targets
    _, up, down = targets[0]
    for each in targets[1:]:
        wins = (each.up * down - up * each.down) * sign < 0
        up, down = where(wins, each.up, up), where(wins, each.down, down)
    return [_Resized(_whole((2 * _real(size) * up + down) / (2 * down)), up, down) for size in old]


def _targets(x: Tensor, scales: Tensor | None, sizes: Tensor | None, options: Mapping[str, Any]) -> dict[int, _Resized]:
    axes = axes_of(options.get("axes") or range(x.ndim), x.ndim)
    old, given = [x.shape[axis] for axis in axes], [each for each in (scales, sizes) if each and each.size != 0]
    check(len(given) == 1)
    check_shape(given[0].shape, [len(axes)])
    if given[0] is scales:
        return dict(zip(axes, map(_by_scale, old, known(scales).tolist())))
    return dict(zip(axes, _by_sizes(old, integers(given[0]), options["keep_aspect_ratio_policy"])))


class _Sampling:
    """Where the outputs of an axis lie in the input."""

    def __init__(self, scaling: Scaling, size: Size, mode: str, is_kept: Expr) -> None:
        self.scaling, self.size, self.is_kept = scaling, size, is_kept
        self.line = [
            wrap(each, FLOAT64) for each in choice("coordinate_transformation_mode", mode, COORDINATES)(scaling)
        ]

    def place(self, index: Expr) -> Expr:
        step, first, divisor = self.line
        return where(self.is_kept, _real(index), (_real(index) * step + first) / divisor)

    def is_inside(self, place: Expr) -> Expr:
        return all_of([place >= 0, place <= self.scaling.old - 1])

    def pixel(self, place: Expr) -> Expr:
        return maximum(expr.minimum(place, self.scaling.old - 1), 0).astype(INT64)

    @property
    def shrinks(self) -> bool:
        return expr.holds(self.scaling.up < self.scaling.down)


def _nearest(
    x: Tensor, axes: Mapping[int, _Sampling], shape: Sequence[Size], rounding: Callable[[Expr], Expr]
) -> Tensor:
    def pixels(axis: _Sampling) -> Tensor:
        return compute([axis.size], lambda index: axis.pixel(rounding(axis.place(index))))

    tables = {index: pixels(axis) for index, axis in axes.items()}
    return compute_as(
        order_of(x), shape, lambda *at: x[[tables[n][each] if n in tables else each for n, each in enumerate(at)]]
    )


def _filtered(x: Tensor, index: int, axis: _Sampling, options: Mapping[str, Any]) -> Tensor:
    """Interpolates along one axis. Antialiasing widens the filter by as much as the axis shrinks."""
    weigh, radius = choice("mode", options["mode"], _FILTERS)
    narrowing = expr.minimum(axis.scaling.up / axis.scaling.down, 1) if options["antialias"] else _real(1)
    reach = _whole(_ceil(where(narrowing > 0, radius / narrowing, 1)))

    def place(tap: Expr, stop: Expr) -> Expr:
        return floor(axis.place(stop)) + _real(tap + 1 - reach)

    def weight(tap: Expr, stop: Expr) -> Expr:
        value = weigh((place(tap, stop) - axis.place(stop)) * narrowing, options["cubic_coeff_a"])
        return where(axis.is_inside(place(tap, stop)), value, 0) if options["exclude_outside"] else value

    shape = checked_shape([2 * reach, axis.size])
    pixels, raw = compute(shape, lambda *at: axis.pixel(place(*at))), compute(shape, weight)
    sums = compute(shape[1:], lambda stop: reduce("add", shape[:1], lambda tap: raw[tap, stop]))
    weights = elementwise(lambda each, whole: (each / whole).astype(x.dtype), raw, sums)

    def element(*at: Expr) -> Expr:
        stop = at[index]
        value = reduce("add", shape[:1], lambda tap: x[replaced(at, index, pixels[tap, stop])] * weights[tap, stop])
        return where(axis.is_kept, x.at(at, axis.is_kept), value)

    return compute_as(order_of(x), checked_shape(replaced(x.shape, index, axis.size)), element)


@rule("Resize")
def _resize(
    x: Tensor, roi: Tensor | None = None, scales: Tensor | None = None, sizes: Tensor | None = None, **options: Any
) -> Tensor:
    targets, mode = _targets(x, scales, sizes, options), options["coordinate_transformation_mode"]
    shape = checked_shape([targets[n].size if n in targets else size for n, size in enumerate(x.shape)])
    are_same = {index: equal(target.size, x.shape[index]) for index, target in targets.items()}
    crops, regions = mode == "tf_crop_and_resize", [_WHOLE] * len(targets)
    if crops:
        check(roi is not None and equal(roi.size, 2 * len(targets)) & (roi.ndim == 1))
        bounds = np.zeros(0) if roi is None else known(roi)
        check(bool(np.isfinite(bounds).all()))
        regions = list(zip(map(as_meant, bounds), map(as_meant, bounds[len(targets) :])))
    # As in PyTorch, whatever the scales.
    is_unchanged = all_of([options["mode"] == "linear" and not crops, *are_same.values()])
    axes = {}
    for (index, (size, up, down)), region in zip(targets.items(), regions):
        scaling = Scaling(_real(x.shape[index]), _real(size), up, down, _real(equal(size, 1))).within(*region)
        is_kept = is_unchanged | (are_same[index] & (up is down or equal(up, down)) & (region == _WHOLE))
        if not expr.holds(is_kept):
            axes[index] = _Sampling(scaling, size, mode, is_kept)
    if 0 in shape:
        return filled(shape, expr.zero(x.dtype))
    if options["mode"] == "nearest":
        y = _nearest(x, axes, shape, choice("nearest_mode", options["nearest_mode"], _ROUNDINGS))
    else:
        y = cast(x, np.result_type(x.dtype, FLOAT32))
        # Shrinking first leaves less for the other axes to do.
        for index in sorted(axes, key=lambda each: (not axes[each].shrinks, -each)):
            y = _filtered(y, index, axes[index], options)
    y = _extrapolated(y, axes, options["extrapolation_value"]) if crops else y
    return elementwise(lambda each: apply("rint", each).astype(x.dtype), y) if y.dtype != x.dtype else y


def _extrapolated(y: Tensor, axes: Mapping[int, _Sampling], value: float) -> Tensor:
    def element(*at: Expr) -> Expr:
        is_inside = all_of(axis.is_inside(axis.place(at[index])) for index, axis in axes.items())
        return where(is_inside, y[at], expr.number(value, FLOAT64).astype(y.dtype))

    return compute_as(order_of(y), y.shape, element)


@rule("CenterCropPad", keeps_dtypes=True)
def _center_crop_pad(data: Tensor, shape: Tensor, *, axes: tuple[int, ...] | None = None) -> Tensor:
    chosen, sizes = range(data.ndim) if axes is None else axes_of(axes, data.ndim), checked_shape(integers(shape))
    check(len(sizes) == len(chosen))
    margins: list[tuple[Size, Size]] = [(0, 0)] * data.ndim
    for axis, size in zip(chosen, sizes):
        change = wrap(size - data.shape[axis])
        low = where(change > 0, change // 2, -(-change // 2))
        margins[axis] = low, change - low
    return padded(data, margins, "constant", expr.zero(data.dtype))
