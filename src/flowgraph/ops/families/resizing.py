"""Resampling whole images: Resize, its older forms, and sampling along a grid."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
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
    """An axis to resize. Its numbers are float32, as in onnxruntime, since they decide ties between neighbours."""

    old: int
    new: int
    scale: Any
    start: Any = 0
    end: Any = 1


def _half_pixel(i: Array, axis: _Axis) -> Any:
    return (i + 0.5) / axis.scale - 0.5


def _cropped(i: Array, axis: _Axis) -> Any:
    if axis.new == 1:
        return i + (axis.start + axis.end) / 2 * (axis.old - 1)
    return axis.start * (axis.old - 1) + i * (axis.end - axis.start) * (axis.old - 1) / (axis.new - 1)


# Where in the input each index of the output lies.
_COORDINATES: dict[str, Callable[[Array, _Axis], Array]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": lambda i, axis: _half_pixel(i, axis) + (axis.old - axis.new / axis.scale) / 2,
    "pytorch_half_pixel": lambda i, axis: _half_pixel(i, axis) if axis.new > 1 else i,
    "align_corners": lambda i, axis: i * (axis.old - 1) / max(axis.new - 1, 1),
    "asymmetric": lambda i, axis: i / axis.scale,
    "tf_half_pixel_for_nn": lambda i, axis: (i + 0.5) / axis.scale,
    "tf_crop_and_resize": _cropped,
}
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
    old = np.array([shape[axis] for axis in axes], np.float32)
    if _is_given(scales):
        if not ((scales > 0) & np.isfinite(scales)).all():
            raise ValueError(f"the scales {scales.tolist()} must be positive")
        sizes = old * scales
    else:
        if (sizes < 0).any() or sizes[old == 0].any():
            raise ValueError(f"it cannot make the sizes {sizes.tolist()} of the shape {list(shape)}")
        scales = sizes.astype(np.float32) / np.maximum(old, 1)
        policies = {"stretch": None, "not_larger": np.min, "not_smaller": np.max}
        if common := choice("keep_aspect_ratio_policy", attributes["keep_aspect_ratio_policy"], policies):
            scales = np.full_like(scales, common(scales))
            sizes = old * scales + 0.5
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
    locate = choice("coordinate_transformation_mode", attributes["coordinate_transformation_mode"], _COORDINATES)
    if locate is _cropped:
        if roi is None or roi.shape != (2 * len(axes),):
            raise ValueError(f"roi must hold a start and an end for each of {len(axes)} axes")
        bounds = roi.astype(np.float32).reshape(2, -1).T
        axes = {index: axis._replace(start=a, end=b) for (index, axis), (a, b) in zip(axes.items(), bounds)}
    elif all(axis.new == axis.old for axis in axes.values()):
        return x
    if not all(axis.new for axis in axes.values()):
        return np.empty([axes[index].new if index in axes else size for index, size in enumerate(x.shape)], x.dtype)
    is_nearest = attributes["mode"] == "nearest"
    y = x if is_nearest else x.astype(np.result_type(widened(x), np.float32), copy=False)
    outside = []
    # Shrinking first leaves less for the other axes to do.
    for index, axis in sorted(axes.items(), key=lambda item: (item[1].scale, -item[0])):
        if axis == _Axis(axis.old, axis.old, 1):
            continue
        at = locate(np.arange(axis.new, dtype=np.float32), axis)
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
        # onnxruntime truncates the plain linear mode, and rounds the others.
        y = y if attributes["mode"] == "linear" and not attributes["antialias"] else np.rint(y)
        y = y.clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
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
    """In onnxruntime this version's nearest neighbour is the next on a shrinking axis, else the previous one."""
    (x, scales), mode = call.inputs, call.attributes["mode"]
    if mode != "nearest":
        return _from_origin(b, x, scales, mode)
    return _from_origin(b, _from_origin(b, x, b.op("Min", scales, 1), mode, "ceil"), b.op("Max", scales, 1), mode)


def _reflected(taps: Taps, size: int, *, about_centres: int) -> Taps:
    """Mirrors indices at the centres of the outermost pixels, or at their edges."""
    period = max(2 * size - 2, 1) if about_centres else 2 * size
    mirror = period if about_centres else period - 1
    return [(np.minimum(index % period, mirror - index % period), weight) for index, weight in taps]


@kernel("GridSample")
def grid_sample(x: Array, grid: Array, *, mode: str, padding_mode: str, align_corners: int) -> Array:
    if x.ndim < 3 or grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), x.ndim - 2):
        raise ValueError("for an input of shape [N, C, *sizes], the grid must have [N, *points, len(sizes)]")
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
    for size, unit in zip(x.shape[2:], np.moveaxis(widened(grid), -1, 0)[::-1]):
        at = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
        axes.append(pad(taps(at.clip(-(2.0**62), 2.0**62)), size))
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
