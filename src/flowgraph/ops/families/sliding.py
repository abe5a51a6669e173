"""The geometry of a window that slides over the spatial axes, for convolutions and pools and for their types."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from flowgraph.ir.arrays import Array
from flowgraph.ir.types import Shape

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _require(condition: bool, message: str, *sizes: int) -> None:
    if not condition:
        raise ValueError(message.format(*sizes))


class Arithmetic(NamedTuple):
    """What the geometry does with sizes, beside operators. The compiler brings its own, since its sizes are symbols."""

    maximum: Callable[[Any, Any], Any] = max
    require: Callable[..., None] = _require


_NUMBERS = Arithmetic()


class Slide(NamedTuple):
    """How a window moves along one axis. `before` and `after` pad the image; `stops` counts the positions."""

    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    stops: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def reach(self) -> int:
        """The length that all positions cover together."""
        return (self.stops - 1) * self.stride + self.span

    def tap(self, index: int) -> slice:
        """What one tap reads of the padded axis, over all positions."""
        return slice(index * self.dilation, index * self.dilation + self.stops * self.stride, self.stride)

    def positions(self) -> Array:
        """The index in the unpadded image of each tap, as [stops, taps]."""
        return np.add.outer(np.arange(self.stops) * self.stride - self.before, np.arange(self.taps) * self.dilation)


def per_axis(attributes: Mapping[str, Any], name: str, count: int, least: int) -> Sequence[int]:
    """A list attribute whose default is also its least value."""
    values: Sequence[int] = attributes.get(name) or (least,) * count
    if len(values) != count or min(values, default=least) < least:
        raise ValueError(f"{name} is {list(values)}, but must hold {count} numbers of at least {least}")
    return values


def _declared(kernel: Sequence[int], attributes: Mapping[str, Any]) -> list[Slide]:
    rank, auto_pad = len(kernel), attributes.get("auto_pad") or "NOTSET"
    # In a gradient, a size may be a tensor.
    if not rank or any(isinstance(taps, int) and taps < 1 for taps in kernel):
        raise ValueError(f"the kernel has the shape {list(kernel)}, but needs one or more axes, none of them empty")
    if tuple(attributes.get("kernel_shape") or kernel) != tuple(kernel):
        raise ValueError(f"kernel_shape is {list(attributes['kernel_shape'])}, but the weights have {list(kernel)}")
    if auto_pad not in _AUTO_PADS:
        raise ValueError(f"auto_pad is {auto_pad!r}, but must be one of {', '.join(_AUTO_PADS)}")
    pads = per_axis(attributes if auto_pad == "NOTSET" else {}, "pads", 2 * rank, 0)
    strides, dilations = (per_axis(attributes, name, rank, 1) for name in ("strides", "dilations"))
    return [Slide(*each) for each in zip(kernel, strides, dilations, pads[:rank], pads[rank:])]


def _sharing(slide: Slide, padding: int, auto_pad: str) -> Slide:
    before = padding // 2 if auto_pad == "SAME_UPPER" else padding - padding // 2
    return slide._replace(before=before, after=padding - before)


def _fit(slide: Slide, size: int, attributes: Mapping[str, Any], how: Arithmetic = _NUMBERS) -> Slide:
    def covering(length: int) -> int:
        return (length + slide.stride - 1) // slide.stride

    if (auto_pad := attributes.get("auto_pad", "")).startswith("SAME"):
        slide = slide._replace(stops=covering(size))
        return _sharing(slide, how.maximum(slide.reach - size, 0), auto_pad)
    room = size + slide.before + slide.after - slide.span
    # As in TensorFlow, a window that overshoots by less than two strides has no position, and a longer one is an error.
    how.require(
        room > -2 * slide.stride, "a window of {} does not fit an axis of {} with its padding", slide.span, size
    )
    stops = room // slide.stride + 1
    if attributes.get("ceil_mode"):
        # The last position counts only if it starts before the padding at the end.
        last = covering(room)
        stops = last + 1 - how.maximum(last + 1 - covering(size + slide.before), 0)
        stops = how.maximum(stops, last)
    return slide._replace(stops=how.maximum(stops, 0))


def slides_over(
    sizes: Sequence[Any], kernel: Sequence[int], attributes: Mapping[str, Any], how: Arithmetic = _NUMBERS
) -> list[Slide]:
    """The slides of a convolution or pool over an image."""
    if len(sizes) != len(kernel):
        raise ValueError(f"the image has {len(sizes)} spatial axes, but the kernel has {len(kernel)}")
    return [_fit(slide, size, attributes, how) for slide, size in zip(_declared(kernel, attributes), sizes)]


def slides_onto(
    stops: Sequence[Any], kernel: Sequence[int], attributes: Mapping[str, Any], how: Arithmetic = _NUMBERS
) -> list[Slide]:
    """The slides of a transposed convolution. Their padding is cut from the result, or added if it is negative."""
    rank, auto_pad = len(kernel), attributes.get("auto_pad", "")
    if len(stops) != rank:
        raise ValueError(f"the image has {len(stops)} spatial axes, but the kernel has {rank}")
    wanted = attributes.get("output_shape", ())[-rank:]
    if wanted and len(wanted) != rank:
        raise ValueError(f"output_shape must hold {rank} sizes")
    slides = []
    extras = per_axis(attributes, "output_padding", rank, 0)
    for axis, (slide, extra) in enumerate(zip(_declared(kernel, attributes), extras)):
        slide = slide._replace(stops=stops[axis])
        if wanted or auto_pad.startswith("SAME"):
            size = wanted[axis] if wanted else slide.stops * slide.stride
            slide = _sharing(slide, how.maximum(slide.reach + extra - size, 0), auto_pad)
            extra = size + slide.before + slide.after - slide.reach
        slides.append(slide._replace(after=slide.after - extra))
    for size in image_sizes(slides):
        how.require(size >= 0, "the padding is larger than the result")
    return slides


def image_sizes(slides: Sequence[Slide]) -> tuple[int, ...]:
    return tuple(slide.reach - slide.before - slide.after for slide in slides)


def averaged_span(slides: Sequence[Slide], axis: int, size: Any, *, counts_padding: int) -> tuple[Any, Any]:
    """Where the positions that an average counts start and end on one axis."""
    # What `ceil_mode` reads beyond the padding is padding to ONNX's conformance tests, but not to PyTorch, whose
    # exports must keep their results. PyTorch has no dilated averages, so ONNX decides for those.
    slide, is_dense = slides[axis], all(each.dilation == 1 for each in slides)
    return (-slide.before, size + slide.after if is_dense else slide.reach) if counts_padding else (0, size)


def static_stops(sizes: Shape, kernel: Shape, attributes: Mapping[str, Any]) -> Shape:
    """The spatial shape of a result as far as it is known. What does not fit is left to the run to report."""
    unknown, taps = (None,) * len(sizes), [size for size in kernel if isinstance(size, int)]
    if len(taps) != len(sizes):
        return unknown
    try:
        pairs = zip(_declared(taps, attributes), sizes)
        return tuple(_fit(slide, size, attributes).stops if isinstance(size, int) else None for slide, size in pairs)
    except ValueError:
        return unknown


def padded(x: Array, slides: Sequence[Slide], fill: Any) -> Any:
    """`x` with all the padding that the windows read on its last axes."""
    sizes = x.shape[-len(slides) :]
    shape = tuple(max(slide.before + size, slide.reach, slide.span) for slide, size in zip(slides, sizes))
    if shape == sizes:
        return x
    result: Any = np.full(x.shape[: -len(slides)] + shape, fill, x.dtype)
    result[..., *(slice(slide.before, slide.before + size) for slide, size in zip(slides, sizes))] = x
    return result


def windows(x: Array, slides: Sequence[Slide], fill: Any) -> Any:
    """A view of shape [..., *stops, *taps]."""
    axes: Any = tuple(range(-len(slides), 0))
    view: Any = sliding_window_view(padded(x, slides, fill), [slide.span for slide in slides], axes)
    return view[..., *(slide.tap(0) for slide in slides), *(slice(None, None, slide.dilation) for slide in slides)]


def overlap_add(columns: Array, slides: Sequence[Slide], sizes: Sequence[int]) -> Any:
    """Sums windows of shape [batch, channels, *taps, *stops] into an image: the transpose of reading them."""
    shape = [max(slide.reach, slide.before + size) for slide, size in zip(slides, sizes)]
    image: Any = np.zeros((*columns.shape[:2], *shape), columns.dtype)
    for taps in np.ndindex(*(slide.taps for slide in slides)):
        image[..., *(slide.tap(tap) for slide, tap in zip(slides, taps))] += columns[:, :, *taps]
    return image[..., *(slice(slide.before, slide.before + size) for slide, size in zip(slides, sizes))]
