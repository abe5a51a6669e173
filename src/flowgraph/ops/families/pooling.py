"""Pools over sliding windows and over whole images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import INT64
from flowgraph.ir.graph import Node
from flowgraph.ir.types import Type
from flowgraph.ops.accumulation import average, total
from flowgraph.ops.common import widened
from flowgraph.ops.families import sliding
from flowgraph.ops.families.nn_common import like, sizes_of, tensor
from flowgraph.ops.families.sliding import Slide
from flowgraph.ops.registry import kernel

# numpy reduces a short axis slowly, so up to this many taps are combined as whole arrays.
_FEW_TAPS = 16


def _pool(combine: np.ufunc, x: Array, slides: Sequence[Slide], fill: Any) -> Any:
    """Sums and maxima are separable, so the axes are reduced one after another."""
    x = sliding.padded(x, slides, fill)
    for axis, slide in enumerate(slides, start=2):
        leading = (slice(None),) * axis
        if slide.taps <= _FEW_TAPS:
            x = reduce(combine, (x[*leading, slide.tap(tap)] for tap in range(slide.taps)))
        else:
            view = sliding_window_view(x, slide.span, axis)[*leading, slide.tap(0)]
            taps = view[..., :: slide.dilation]
            x = like(total(taps, (-1,), keepdims=False), x) if combine is np.add else combine.reduce(taps, -1)
    return x


def _pooled_types(node: Node) -> list[Type]:
    x, taps = node.input(0), node.attributes["kernel_shape"]
    sizes = sizes_of(x, len(taps) + 2)
    shape = (*sizes[:2], *sliding.static_stops(sizes[2:], taps, node.attributes))
    return [tensor(x.dtype, shape), tensor(INT64, shape)]


@kernel("MaxPool", infer=_pooled_types)
def max_pool(x: Array, *, storage_order: int, outputs: int, **window: Any) -> tuple[Array, ...]:
    slides = sliding.slides_over(x.shape[2:], window["kernel_shape"], window)
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    y = _pool(np.maximum, x, slides, lowest)
    if outputs == 1:
        return (y,)
    area, flat = math.prod(x.shape[2:]), (*y.shape, math.prod(window["kernel_shape"]))
    places = np.arange(area).reshape(x.shape[2:], order="F" if storage_order else "C")
    places = sliding.windows(places, slides, -1).reshape(1, 1, *flat[2:])
    values = sliding.windows(x, slides, lowest).reshape(flat)
    first = (((values == y[..., None]) | np.isnan(values)) & (places >= 0)).argmax(-1, keepdims=True)
    planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(slides))
    return y, planes * area + np.take_along_axis(places, first, -1)[..., 0]


@kernel("AveragePool", infer=_pooled_types)
def average_pool(x: Array, *, count_include_pad: int, **window: Any) -> Array:
    slides = sliding.slides_over(x.shape[2:], window["kernel_shape"], window)
    counts = []
    for axis, slide in enumerate(slides):
        start, end = sliding.averaged_span(slides, axis, x.shape[2 + axis], counts_padding=count_include_pad)
        positions = slide.positions()
        counts.append(((start <= positions) & (positions < end)).sum(1))
    sums = _pool(np.add, widened(x), slides, 0)
    return like(sums / like(np.maximum(reduce(np.multiply.outer, counts), 1), sums), x)


@kernel("LpPool", infer=_pooled_types)
def lp_pool(x: Array, *, p: int, **window: Any) -> Array:
    slides = sliding.slides_over(x.shape[2:], window["kernel_shape"], window)
    return like(_pool(np.add, abs(widened(x)) ** p, slides, 0) ** (1 / p), x)


def _spatial_axes(x: Array) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


@kernel("GlobalMaxPool")
def global_max_pool(x: Array) -> Any:
    return x.max(_spatial_axes(x), keepdims=True)


@kernel("GlobalAveragePool")
def global_average_pool(x: Array) -> Array:
    return like(average(widened(x), _spatial_axes(x)), x)


@kernel("GlobalLpPool")
def global_lp_pool(x: Array, *, p: int) -> Array:
    return like(total(abs(widened(x)) ** p, _spatial_axes(x)) ** (1 / p), x)


def _unpooled_type(node: Node) -> list[Type]:
    x = node.input(0)
    rank = len(node.attributes["kernel_shape"])
    kept = sizes_of(x, rank + 2)[:2] if node.optional_input(2) is None else (None, None)
    return [tensor(x.dtype, (*kept, *[None] * rank))]


@kernel("MaxUnpool", infer=_unpooled_type)
def max_unpool(x: Array, indices: Array, output_shape: Array | None = None, **window: Any) -> Array:
    sizes = sliding.image_sizes(sliding.slides_onto(x.shape[2:], window["kernel_shape"], window))
    y = np.zeros((*x.shape[:2], *sizes) if output_shape is None else tuple(output_shape), x.dtype)
    if y.ndim != x.ndim or indices.shape != x.shape:
        raise ValueError("the indices must have the shape of X, and the result its rank")
    if indices.size and not 0 <= indices.min() <= indices.max() < y.size:
        raise ValueError(f"an index lies outside the result, which has the shape {list(y.shape)}")
    y.ravel()[indices] = x
    return y
