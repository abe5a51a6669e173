"""The derivatives of convolutions and pools.

Each op works on the stretch of its image that the windows reach, padding included. `_framed` gives that stretch, and
turns a gradient of it back into one of the image, so the ops that are emitted need no padding of their own.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flowgraph.autodiff.arrays import back_from, numbered
from flowgraph.autodiff.site import InputSite, Rule
from flowgraph.ir.errors import BuildError
from flowgraph.ops.families import sliding
from flowgraph.ops.families.sliding import Slide


def _maximum(one: Any, other: Any) -> Any:
    return max(one, other) if isinstance(one, int) and isinstance(other, int) else np.maximum(one, other)


# The op itself checks that its sizes fit.
ON_TENSORS = sliding.Arithmetic(_maximum, lambda *_: None)


def _window(s: InputSite) -> Mapping[str, Any]:
    return s.step.node.attributes | {"kernel_shape": None}


def _rank(s: InputSite) -> int:
    """That of the image."""
    listed = s["kernel_shape"] or s["strides"] or s["dilations"]
    if not (rank := s.rank(0) or (len(listed) + 2 if listed else s.rank(1))):
        raise BuildError("the rank of its image is not known, and it has no kernel_shape")
    return rank


def _framed(s: InputSite, image: Any, had: Sequence[Any], starts: Sequence[Any], sizes: Sequence[Any]) -> Any:
    """The part of an image of the sizes `had` that begins at `starts`, with zeros where it lies outside."""
    before = [_maximum(-start, 0) for start in starts]
    after = [_maximum(start + size - old, 0) for start, size, old in zip(starts, sizes, had)]
    if not all(isinstance(each, int) and each == 0 for each in (*before, *after)):
        image = s.op("Pad", image, s.vector(0, 0, *before, 0, 0, *after))
    firsts = [_maximum(start, 0) for start in starts]
    ends = s.vector(*(first + size for first, size in zip(firsts, sizes)))
    return s.op("Slice", image, s.vector(*firsts), ends, list(range(2, 2 + len(sizes))))


def _reached(s: InputSite, image: Any, sizes: Sequence[Any], slides: Sequence[Slide]) -> Any:
    return _framed(s, image, sizes, [-each.before for each in slides], [each.reach for each in slides])


def _steps(slides: Sequence[Slide]) -> dict[str, list[int]]:
    return {"strides": [each.stride for each in slides], "dilations": [each.dilation for each in slides]}


def _spread(s: InputSite, g: Any, w: Any, sizes: Sequence[Any], slides: Sequence[Slide], group: int = 1) -> Any:
    """The gradient of a convolution's image."""
    whole = s.op("ConvTranspose", g, w, group=group, **_steps(slides))
    return _framed(s, whole, [each.reach for each in slides], [each.before for each in slides], sizes)


def _positions(s: InputSite, slide: Slide) -> Any:
    """Where each tap lies in the stretch that is reached, as [taps, stops]."""
    taps, stops = (s.op("Range", 0, count, 1) for count in (slide.taps, slide.stops))
    return taps[:, None] * slide.dilation + stops * slide.stride


def _patches(s: InputSite, reached: Any, slides: Sequence[Slide]) -> Any:
    """What the windows read, as [batch, channels, *taps, *stops]."""
    for axis, slide in enumerate(slides):
        reached = s.op("Gather", reached, _positions(s, slide), axis=2 + 2 * axis)
    end = 2 + 2 * len(slides)
    return s.op("Transpose", reached, perm=(0, 1, *range(2, end, 2), *range(3, end, 2)))


def _of_filters(s: InputSite, image: Any, sizes: Sequence[Any], g: Any, slides: Sequence[Slide]) -> Any:
    """A convolution in which the batch takes the place of the channels, and the gradient that of the filters."""
    (batch, channels), group, reach = sizes[:2], s["group"], [each.reach for each in slides]
    reached, stops = _reached(s, image, sizes[2:], slides), [each.stops for each in slides]
    if not all(isinstance(each, int) and each for each in stops):
        # Filters cannot be empty, and each size of them is compiled anew. A product has neither limit.
        (filters, *one_filter), area = s.sizes(s.var(), len(sizes)), math.prod(stops)
        columns = _patches(s, reached, slides).reshape(s.vector(batch, group, math.prod(one_filter), area))
        rows = g.reshape(s.vector(batch, group, filters // group, area))
        return (rows @ columns.swapaxes(2, 3)).sum(0).reshape(s.shape())
    swap, steps = (1, 0, *range(2, len(sizes))), _steps(slides)
    apart = reached.reshape(s.vector(batch, group, channels // group, math.prod(reach)))
    images = s.op("Transpose", apart, perm=(2, 1, 0, 3)).reshape(s.vector(channels // group, group * batch, *reach))
    filters = s.op("Transpose", g, perm=swap)
    share = s.op("Conv", images, filters, group=group, strides=steps["dilations"], dilations=steps["strides"])
    return s.op("Transpose", share, perm=swap)


def _of_bias(s: InputSite) -> Any:
    return s.op("ReduceSum", s.g, [0, *range(2, _rank(s))], keepdims=0)


def _conv(s: InputSite) -> Any:
    if s.index == 2:
        return _of_bias(s)
    sizes, weights = (s.sizes(s.var(index), _rank(s)) for index in (0, 1))
    slides = sliding.slides_over(sizes[2:], weights[2:], _window(s), ON_TENSORS)
    if s.index == 0:
        return _spread(s, s.g, s.input(1), sizes[2:], slides, s["group"])
    return _of_filters(s, s.input(0), sizes, s.g, slides)


def _conv_transpose(s: InputSite) -> Any:
    if s.index == 2:
        return _of_bias(s)
    stops, weights, sizes = (s.sizes(var, _rank(s)) for var in (s.var(0), s.var(1), s.step.outputs[0]))
    slides = sliding.slides_onto(stops[2:], weights[2:], _window(s), ON_TENSORS)
    if s.index == 0:
        return s.op("Conv", _reached(s, s.g, sizes[2:], slides), s.input(1), group=s["group"], **_steps(slides))
    return _of_filters(s, s.g, sizes, s.input(0), slides)


def _columns(s: InputSite) -> Any:
    if not isinstance(rank := s.sizes(s.var(2), 1)[0], int):
        raise BuildError("the length of its block_shape is not known")
    sizes = s.sizes(s.step.outputs[0], rank + 2)[2:]
    slides = sliding.slides_over(sizes, [s.input(2)[axis] for axis in range(rank)], _window(s), ON_TENSORS)
    return _patches(s, _reached(s, s.g, sizes, slides), slides).reshape(s.shape())


def _pool_slides(s: InputSite) -> tuple[list[Any], list[Slide]]:
    sizes = s.sizes(s.var(), _rank(s))[2:]
    return sizes, sliding.slides_over(sizes, s["kernel_shape"], _window(s), ON_TENSORS)


def _over_windows(s: InputSite, g: Any) -> Any:
    """For each element, the sum of `g` over the windows that hold it."""
    (sizes, slides), ones = s.once(_pool_slides), np.ones((1, 1, *s["kernel_shape"]), g.dtype)
    planes = g.reshape(s.vector(math.prod(s.sizes(s.var(), _rank(s))[:2]), 1, *(each.stops for each in slides)))
    return _spread(s, planes, ones, sizes, slides).reshape(s.shape())


def _average_pool(s: InputSite) -> Any:
    (sizes, slides), counts = s.once(_pool_slides), 1
    for axis, slide in enumerate(slides):
        start, end = sliding.averaged_span(slides, axis, sizes[axis], counts_padding=s["count_include_pad"])
        places = _positions(s, slide) - slide.before
        counts = counts * ((places >= start) & (places < end)).sum(0).reshape(-1, *[1] * (len(slides) - 1 - axis))
    return _over_windows(s, s.g / np.maximum(counts, 1).astype(s.x.dtype))


def _lp_pool(s: InputSite) -> Any:
    power = s["p"] - 1
    return np.sign(s.x) * abs(s.x) ** power * _over_windows(s, s.g / np.where(s.y == 0, 1, s.y) ** power)


def _max_pool(s: InputSite) -> Any:
    _, places = s.op("MaxPool", s.x, outputs=2, **s.step.node.attributes | {"storage_order": 0})
    # A window that holds only padding has no place of its own.
    return back_from(s, np.where(s.y == -np.inf, 0, places + 1))


def _max_unpool(s: InputSite) -> Any:
    result = s.step.outputs[0]
    blank = s.op("Expand", 0, s.replay.size(result).reshape(1))
    origins = s.op("ScatterElements", blank, s.input(1).ravel(), numbered(s).ravel())
    return back_from(s, origins.reshape(s.replay.shape(result)))


RULES: dict[str, Rule] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Col2Im": _columns,
    "AveragePool": _average_pool,
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
    "MaxUnpool": _max_unpool,
}
