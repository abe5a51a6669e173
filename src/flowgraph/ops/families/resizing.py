"""Resampling whole images: Resize, its older forms, and sampling along a grid."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import kind_of
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Call, Emitter
from flowgraph.ir.types import Dimension, Type
from flowgraph.ops.common import axes_of, choice, integers, widened
from flowgraph.ops.families import interpolation
from flowgraph.ops.families.interpolation import Taps
from flowgraph.ops.families.nn_common import like, tensor
from flowgraph.ops.registry import VERSIONS, kernel, upgrade


class _Axis(NamedTuple):
    """An axis to resize."""

    old: int
    new: int
    scale: Fraction
    start: Fraction = Fraction(0)
    end: Fraction = Fraction(1)


def as_meant(number: Any, size: int = 1) -> Fraction:
    """A simple fraction that rounds to a float32, such as 3/5 for 0.6, which is stored as 0.60000002.

    One that makes a whole number of `size` comes first, since a scale is often a quotient of two sizes.
    """
    stored = Fraction(float(number))
    simpler = [Fraction(round(stored * size), size), *(stored.limit_denominator(10**digits) for digits in range(1, 4))]
    return next((each for each in simpler if np.float32(float(each)) == number), stored)


class Scaling(NamedTuple):
    """An axis in whole numbers, or in the compiler's symbols for them.

    Its scale is `up / down`, and its region goes from `start / parts` to `end / parts`.
    """

    old: Any
    new: Any
    up: Any
    down: Any
    # 1 if the result has one element, else 0.
    is_single: Any
    start: int = 0
    end: int = 1
    parts: int = 1

    def within(self, start: Fraction, end: Fraction) -> Scaling:
        parts = math.lcm(start.denominator, end.denominator)
        return self._replace(start=int(start * parts), end=int(end * parts), parts=parts)


# An output's place in the input is `(step * index + first) / divisor`. By this one division of whole numbers, a place
# that is on a pixel, or midway between two, is so exactly.
_Line = tuple[Any, Any, Any]


def _half_pixel(axis: Scaling, shift: Any = 0) -> _Line:
    return 2 * axis.down, axis.down - axis.up + shift, 2 * axis.up


def _cropped(axis: Scaling) -> _Line:
    first = axis.start * (axis.new - 1) + (axis.start + axis.end) * axis.is_single
    return (
        (axis.end - axis.start) * (axis.old - 1),
        first * (axis.old - 1),
        axis.parts * (axis.new - 1 + 2 * axis.is_single),
    )


COORDINATES: dict[str, Callable[[Scaling], _Line]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": lambda axis: _half_pixel(axis, axis.old * axis.up - axis.new * axis.down),
    "pytorch_half_pixel": lambda axis: _half_pixel(axis, (axis.up - axis.down) * axis.is_single),
    "align_corners": lambda axis: (axis.old - 1, 0, axis.new - 1 + axis.is_single),
    "asymmetric": lambda axis: (axis.down, 0, axis.up),
    "tf_half_pixel_for_nn": lambda axis: _half_pixel(axis, axis.up),
    "tf_crop_and_resize": _cropped,
}


def _places(axis: _Axis, locate: Callable[[Scaling], _Line]) -> Array:
    scaling = Scaling(axis.old, axis.new, *axis.scale.as_integer_ratio(), int(axis.new == 1))
    step, first, divisor = map(float, locate(scaling.within(axis.start, axis.end)))
    return (np.arange(axis.new) * step + first) / divisor


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _is_given(x: Array | None) -> bool:
    """Version 11 omits an input by leaving it empty."""
    return x is not None and x.size > 0


def _resized_axes(shape: Sequence[int], scales: Any, sizes: Any, attributes: Mapping[str, Any]) -> dict[int, _Axis]:
    axes = axes_of(attributes.get("axes") or range(len(shape)), len(shape))
    if _is_given(scales) == _is_given(sizes) or (sizes if _is_given(sizes) else scales).shape != (len(axes),):
        raise ValueError(f"it needs either scales or sizes, with an entry for each of {len(axes)} axes")
    old = [shape[axis] for axis in axes]
    if _is_given(scales):
        if not ((scales > 0) & np.isfinite(scales)).all():
            raise ValueError(f"the scales {scales.tolist()} must be positive")
        scales = [as_meant(scale, max(size, 1)) for scale, size in zip(scales, old)]
        sizes = [size * scale for size, scale in zip(old, scales)]
    else:
        if (sizes < 0).any() or sizes[np.equal(old, 0)].any():
            raise ValueError(f"it cannot make the sizes {sizes.tolist()} of the shape {list(shape)}")
        scales = [Fraction(new, max(size, 1)) for new, size in zip(sizes.tolist(), old)]
        policies = {"stretch": None, "not_larger": min, "not_smaller": max}
        if common := choice("keep_aspect_ratio_policy", attributes["keep_aspect_ratio_policy"], policies):
            scales = [common(scales)] * len(axes)
            sizes = [size * scales[0] + Fraction(1, 2) for size in old]
    return {axis: _Axis(shape[axis], int(size), scale) for axis, size, scale in zip(axes, sizes, scales)}


def _resized_type(node: Node) -> list[Type]:
    x, given = node.input(0), [node.optional_input(index) for index in (2, 3)]
    if x.static_shape is None:
        return [tensor(x.dtype)]
    shape: list[Dimension] = [None] * len(x.static_shape)
    if all(value is None or value.constant is not None for value in given):
        scales, sizes = (None if value is None else value.constant for value in given)
        known = [isinstance(size, int) for size in x.static_shape]
        stand_ins = [size if isinstance(size, int) else 1 for size in x.static_shape]
        with suppress(ValueError, OverflowError), np.errstate(all="ignore"):
            axes, shape = _resized_axes(stand_ins, scales, sizes, node.attributes), list(x.static_shape)
            for index, axis in axes.items():
                if _is_given(sizes):
                    settled = all(known) or node.attributes["keep_aspect_ratio_policy"] == "stretch"
                    shape[index] = axis.new if settled else None
                elif axis.scale != 1:
                    shape[index] = axis.new if known[index] else None
    return [tensor(x.dtype, tuple(shape))]


def _filter(x: Array, index: int, at: Array, axis: _Axis, attributes: Mapping[str, Any]) -> Any:
    """Interpolates along one axis. Antialiasing widens the filter by as much as the axis shrinks."""
    cubic = partial(interpolation.cubic, a=attributes["cubic_coeff_a"])
    weigh, radius = choice("mode", attributes["mode"], {"linear": (interpolation.triangle, 1), "cubic": (cubic, 2)})
    narrowing = min(float(axis.scale), 1) if attributes["antialias"] else 1
    reach = math.ceil(radius / narrowing)
    places = np.floor(at).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    weights = weigh((places - at) * narrowing)
    if attributes["exclude_outside"]:
        weights *= (places >= 0) & (places < axis.old)
    weights = like(weights / weights.sum(0), x).reshape(*places.shape, *[1] * (x.ndim - 1 - index))
    return reduce(np.add, (x.take(place, index, mode="clip") * weight for place, weight in zip(places, weights)))


@kernel("Resize", infer=_resized_type)
def resize(
    x: Array, roi: Array | None = None, scales: Array | None = None, sizes: Array | None = None, **attributes: Any
) -> Array:
    axes = _resized_axes(x.shape, scales, sizes, attributes)
    locate = choice("coordinate_transformation_mode", attributes["coordinate_transformation_mode"], COORDINATES)
    if locate is _cropped:
        if roi is None or roi.shape != (2 * len(axes),):
            raise ValueError(f"roi must hold a start and an end for each of {len(axes)} axes")
        bounds = np.array([as_meant(each) for each in roi]).reshape(2, -1).T
        axes = {index: axis._replace(start=a, end=b) for (index, axis), (a, b) in zip(axes.items(), bounds)}
    elif attributes["mode"] == "linear" and all(axis.new == axis.old for axis in axes.values()):
        # As in PyTorch, whatever the scales.
        return x
    if not all(axis.new for axis in axes.values()):
        return np.empty([axes[index].new if index in axes else size for index, size in enumerate(x.shape)], x.dtype)
    is_nearest = attributes["mode"] == "nearest"
    y = x if is_nearest else x.astype(np.result_type(widened(x), np.float32), copy=False)
    outside: list[tuple[Any, ...]] = []
    # Shrinking first leaves less for the other axes to do.
    for index, axis in sorted(axes.items(), key=lambda item: (item[1].scale, -item[0])):
        if axis == _Axis(axis.old, axis.old, Fraction(1)):
            continue
        at = _places(axis, locate)
        if is_nearest:
            nearest = choice("nearest_mode", attributes["nearest_mode"], _ROUNDINGS)(at)
            y = y.take(nearest.astype(np.int64), index, mode="clip")
        else:
            y = _filter(y, index, at, axis, attributes)
        if locate is _cropped:
            outside.append((*[slice(None)] * index, (at < 0) | (at > axis.old - 1)))
    for where in outside:
        y[where] = attributes["extrapolation_value"]
    if not is_nearest and kind_of(x.dtype) == "int":
        y = np.rint(y).clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return like(y, x)


def _from_origin(b: Emitter, x: Any, scales: Any, mode: str, rounding: str = "floor") -> Any:
    return b.op(
        "Resize", x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding
    )


@upgrade("Upsample", before=VERSIONS[""][1] + 1)
def _upsample(b: Emitter, call: Call) -> Any:
    scales = call.inputs[1] if len(call.inputs) > 1 else b.literal(call.attributes["scales"], "float32")
    return _from_origin(b, call.inputs[0], scales, call.attributes["mode"])


@upgrade("Resize", before=11)
def _resize_by_scales(b: Emitter, call: Call) -> Any:
    """In ONNX's tests of this version, the nearest pixel is the next on a shrinking axis, else the previous one."""
    (x, scales), mode = call.inputs, call.attributes["mode"]
    if mode != "nearest":
        return _from_origin(b, x, scales, mode)
    return _from_origin(b, _from_origin(b, x, b.op("Min", scales, 1), mode, "ceil"), b.op("Max", scales, 1), mode)


def _reflected(taps: Taps, size: int, *, about_centres: int) -> Taps:
    """Mirrors indices at the centres of the outermost pixels, or at their edges."""
    period = np.maximum(2 * size - 2, 1) if about_centres else 2 * size
    mirror = period if about_centres else period - 1
    return [(np.minimum(index % period, mirror - index % period), weight) for index, weight in taps]


def grid_taps(sizes: Sequence[int], units: list[Array], mode: str, padding_mode: str, align_corners: int) -> list[Taps]:
    """Where each axis is read, given the coordinates of a grid. Gradients call it on tensors."""
    modes = {
        "nearest": interpolation.nearest_taps,
        "linear": interpolation.linear_taps,
        "cubic": interpolation.cubic_taps,
    }
    reflected = partial(_reflected, about_centres=align_corners)
    paddings = {"zeros": interpolation.zero_outside, "border": interpolation.clamped, "reflection": reflected}
    taps, pad = choice("mode", mode, modes), choice("padding_mode", padding_mode, paddings)
    axes = []
    # The grid lists the innermost axis first.
    for size, unit in zip(sizes, units[::-1]):
        at = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
        axes.append(pad(taps(at.clip(-(2.0**62), 2.0**62)), size))
    return axes


@kernel("GridSample")
def grid_sample(x: Array, grid: Array, *, mode: str, padding_mode: str, align_corners: int) -> Array:
    if x.ndim < 3 or grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), x.ndim - 2):
        raise ValueError("for an input of shape [N, C, *sizes], the grid must have [N, *points, len(sizes)]")
    axes = grid_taps(x.shape[2:], list(np.moveaxis(widened(grid), -1, 0)), mode, padding_mode, align_corners)
    if mode == "nearest" and kind_of(x.dtype) != "float":
        axes = [[(index, weight > 0) for index, weight in each] for each in axes]
    return like(interpolation.sample(widened(x), axes), x)


@upgrade("GridSample", before=20)
def _planar_modes(b: Emitter, call: Call) -> Any:
    return b.op("GridSample", *call.inputs, **call.attributes | {"mode": call.attributes["mode"].removeprefix("bi")})


@kernel("AffineGrid")
def affine_grid(theta: Array, size: Array, *, align_corners: int) -> Array:
    batch, _, *sizes = integers(size)
    if theta.shape != (expected := (batch, len(sizes), len(sizes) + 1)):
        raise ValueError(f"theta has the shape {list(theta.shape)}, but must have {list(expected)}")
    units = [np.linspace(-1, 1, n) * (1 if align_corners else (n - 1) / max(n, 1)) for n in sizes]
    points = np.stack([*np.meshgrid(*units, indexing="ij")[::-1], np.ones(sizes)], -1).reshape(-1, len(sizes) + 1)
    return like((points @ widened(theta).mT).reshape(batch, *sizes, len(sizes)), theta)
