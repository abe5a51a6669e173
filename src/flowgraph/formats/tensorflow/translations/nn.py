"""Convolution, pooling, normalization and losses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from attrs import frozen

from flowgraph.formats.tensorflow.site import Site, each_of
from flowgraph.formats.tensorflow.table import translates
from flowgraph.formats.tensorflow.translations.indexing import checked
from flowgraph.ir.dtypes import BOOL, INT32, kind_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ops.common import limits


def channels_first(t: Site, x: Value, data_format: str) -> Any:
    rank = len(data_format)
    return x if data_format[1] == "C" else t.op("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)])


def in_layout(t: Site, x: Value, data_format: str) -> Any:
    """Undoes `channels_first`."""
    return x if data_format[1] == "C" else t.op("Transpose", x, perm=[0, *range(2, len(data_format)), 1])


def _spatial(entries: Sequence[Any], data_format: str, neutral: Any = 1) -> list[Any]:
    """The entries for the axes of the image, of a list that has one for every axis."""
    if not entries:
        return [neutral] * (len(data_format) - 2)
    by_axis = list(zip(data_format, entries, strict=True))
    if any(entry != neutral for letter, entry in by_axis if letter in "NC"):
        raise BuildError("windows along the batch or the channels are not supported")
    return [entry for letter, entry in by_axis if letter not in "NC"]


@frozen
class _Sliding:
    """The attrs that convolutions and pools share."""

    data_format: str
    strides: list[int]
    dilations: list[int]
    padding: str
    pads: list[int]

    @classmethod
    def of(cls, t: Site, strides: Sequence[int] = ()) -> _Sliding:
        data_format = t.attr("data_format", "NDHWC" if "3D" in t.record.op else "NHWC")
        explicit = t.attr("explicit_paddings", ())
        pairs = _spatial(list(zip(explicit[::2], explicit[1::2])), data_format, (0, 0))
        if data_format not in ("NHWC", "NCHW", "NDHWC", "NCDHW"):
            raise BuildError(f"the data_format {data_format} is not supported")
        steps, gaps = (_spatial(each, data_format) for each in (t.attr("strides", strides), t.attr("dilations", ())))
        if (padding := t.attr("padding")) not in ("SAME", "VALID", "EXPLICIT"):
            raise BuildError(f"its padding is {padding!r}, but must be SAME, VALID or EXPLICIT")
        return cls(data_format, steps, gaps, padding, [pair[side] for side in (0, 1) for pair in pairs])

    def attributes(self) -> dict[str, Any]:
        padding = {"auto_pad": "SAME_UPPER"} if self.padding == "SAME" else {"pads": self.pads}
        return {"strides": self.strides, **padding}

    @property
    def axes(self) -> list[int]:
        return [axis for axis, letter in enumerate(self.data_format) if letter not in "NC"]

    def margins(self, excess: Value) -> tuple[Any, Any]:
        """The padding before and after each axis of the image, if the windows together reach `excess` beyond it."""
        before = np.maximum(excess, 0) // 2 if self.padding == "SAME" else np.array(self.pads[: len(self.strides)])
        return before, excess - before


def _filters(t: Site, weights: Value, window: _Sliding) -> tuple[Any, int]:
    """The weights in ONNX's layout, and the number of groups if the op is depthwise."""
    count = len(window.strides)
    if not t.record.op.startswith("Depthwise"):
        return t.op("Transpose", weights, perm=[count + 1, count, *range(count)]), 1
    flat = t.op("Reshape", weights, [0, 0, 1, -1])
    return t.op("Transpose", flat, perm=[3, 2, 0, 1]), t.needed_size(weights, 2, "the number of channels")


def _convolved(t: Site, op: str, x: Value, filters: Value, **attributes: Any) -> Any:
    if x.dtype != INT32:
        return t.op(op, x, filters, **attributes)
    # ONNX convolves only floats. Products of 16-bit halves add up exactly in float64, and the highest wraps away.
    (a, b), (c, d) = ([t.cast(half, "float64") for half in divmod(each, 2**16)] for each in (x, filters))
    ad, bc, bd = (t.int64(t.op(op, *pair, **attributes)) for pair in ((a, d), (b, c), (b, d)))
    return t.cast((ad + bc) * 2**16 + bd, INT32)


@translates("Conv2D Conv3D DepthwiseConv2dNative")
def convolution(t: Site, x: Value, weights: Value) -> Any:
    window = _Sliding.of(t)
    filters, groups = _filters(t, weights, window)
    channels, per_group = t.known_size(x, window.data_format.index("C")), t.known_size(weights, -2)
    if groups == 1 and channels and per_group:
        groups = max(channels // per_group, 1)
    image = channels_first(t, x, window.data_format)
    result = _convolved(t, "Conv", image, filters, group=groups, dilations=window.dilations, **window.attributes())
    return in_layout(t, result, window.data_format)


def _spread(t: Site, window: _Sliding, image: Value, filters: Value, groups: int, sizes: Value) -> Any:
    """A transposed convolution, with the channels first, to an image of these sizes."""
    steps = {"strides": window.strides, "dilations": window.dilations}
    whole = _convolved(t, "ConvTranspose", image, filters, group=groups, **steps)
    before, after = window.margins(t.sizes(whole, 2) - t.int64(sizes))
    return t.op("Pad", whole, t.vector(0, 0, -before, 0, 0, -after))


@translates("Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput")
def _transposed_convolution(t: Site, shape: Value, weights: Value, x: Value) -> Any:
    window = _Sliding.of(t)
    image = channels_first(t, x, window.data_format)
    sizes = shape if t.known_size(shape, 0) == len(window.axes) else t.op("Gather", shape, window.axes)
    return in_layout(t, _spread(t, window, image, *_filters(t, weights, window), sizes), window.data_format)


@translates("Conv2DBackpropFilter")
def _filter_gradient(t: Site, x: Value, shape: Value, gradient: Value) -> Any:
    """A convolution of the image with the gradient, in which the batch and the channels swap roles."""
    window, sizes = _Sliding.of(t), t.int64(shape)
    order = [window.data_format.index(letter) for letter in "CNHW"]
    image, filters = (t.op("Transpose", each, perm=order) for each in (x, gradient))
    # An empty gradient would be a window without taps, so it gets a row of zeros.
    filters = t.op("Pad", filters, t.vector(0, 0, t.int64(t.sizes(filters, 2) == 0)), None, [2, 3])
    reach = (t.sizes(filters, 2) - 1) * window.strides + (sizes[:2] - 1) * window.dilations + 1
    before, after = window.margins(reach - t.sizes(image, 2))
    padded = t.op("Pad", image, t.vector(0, 0, before, 0, 0, after))
    result = t.op("Conv", padded, filters, strides=window.dilations, dilations=window.strides)
    return t.reshape(t.op("Transpose", result, perm=[2, 3, 0, 1]), sizes)


def _maxima(t: Site, image: Value, **attributes: Any) -> Any:
    """ONNX's MaxPool, which takes no integers but bytes. The others go through it as their ranks."""
    if kind_of(t.dtype(image)) != "int" or t.dtype(image).itemsize == 1:
        return t.op("MaxPool", image, **attributes)
    values, _, ranks = t.op("Unique", image, outputs=3)
    best, *places = each_of(t.op("MaxPool", t.reshape(t.cast(ranks, "float64"), t.sizes(image)), **attributes))
    pooled = t.op("Gather", values, t.int64(best))
    return [pooled, *places] if places else pooled


def _pool(pool: Callable[..., Any], t: Site, x: Value, *operands: Value, ksize: tuple[int, ...] = ()) -> Any:
    sizes, strides = [t.constant(each, "window") for each in operands] or (ksize, ())
    window = _Sliding.of(t, strides)
    # Only in two dimensions does TensorFlow always skip NaN.
    image = channels_first(
        t, t.at_least_lowest(x) if t.record.op in ("MaxPool", "MaxPoolV2") else x, window.data_format
    )
    pooled = pool(t, image, kernel_shape=_spatial(sizes, window.data_format), **window.attributes())
    return in_layout(t, pooled, window.data_format)


translates("MaxPool MaxPoolV2 MaxPool3D", _maxima)(_pool)
translates("AvgPool AvgPool3D", lambda t, image, **attributes: t.op("AveragePool", image, **attributes))(_pool)


@translates("MaxPoolGrad")
def _max_pool_gradient(t: Site, x: Value, pooled: Value, gradient: Value, *, ksize: tuple[int, ...]) -> Any:
    window = _Sliding.of(t)
    image, shares = (channels_first(t, each, window.data_format) for each in (t.at_least_lowest(x), gradient))
    kernel = _spatial(ksize, window.data_format)
    _, places = _maxima(t, image, kernel_shape=kernel, outputs=2, **window.attributes())
    zeros = t.full(t.vector(t.op("Size", x)), 0, t.dtype(x))
    totals = t.op("ScatterElements", zeros, t.flat(places), t.flat(shares), reduction="add")
    return in_layout(t, t.reshape(totals, t.sizes(image)), window.data_format)


@translates("MaxPoolWithArgmax", outputs="output argmax")
def _max_pool_with_places(
    t: Site, x: Value, *, ksize: tuple[int, ...], Targmax: str = "int64", include_batch_in_index: bool = False
) -> Any:
    image, kernel = channels_first(t, t.at_least_lowest(x), "NHWC"), _spatial(ksize, "NHWC")
    found = _maxima(t, image, kernel_shape=kernel, outputs=2, **_Sliding.of(t).attributes())
    pooled, places = (in_layout(t, each, "NHWC") for each in found)
    area, channels = t.sizes(x, 1, 3).prod(), t.size(x, 3)
    plane = places // area
    pixel = places % area + (plane // channels * area if include_batch_in_index else 0)
    return pooled, t.cast(pixel * channels + plane % channels, Targmax)


def _patches(t: Site, x: Value, sizes: Sequence[Any], rates: Sequence[int]) -> Any:
    """The axes are the batch, the row and the column of a window, those within it, and the channel. Zeros pad it."""
    window = _Sliding.of(t)
    for axis, size, rate, stride in zip((1, 3), sizes, _spatial(rates, "NHWC"), window.strides):
        length, reach = t.size(x, axis), (size - 1) * rate + 1
        count = np.maximum((length - (1 if window.padding == "SAME" else reach)) // stride + 1, 0)
        before = np.maximum((count - 1) * stride + reach - length, 0) // 2
        places = t.op("Unsqueeze", t.count_to(count) * stride - before, [1]) + t.op("Range", 0, reach, rate)
        spared = t.op("Pad", x, [0, 1], None, [axis])
        x = t.op("Gather", spared, t.op("Where", places < 0, length, np.minimum(places, length)), axis=axis)
    return t.op("Transpose", x, perm=[0, 1, 3, 2, 4, 5])


@translates("ExtractImagePatches")
def _extract_patches(t: Site, x: Value, *, ksizes: tuple[int, ...], rates: tuple[int, ...]) -> Any:
    patches = _patches(t, x, _spatial(ksizes, "NHWC"), rates)
    return t.reshape(patches, t.sizes(patches, 0, 3), t.sizes(patches, 3).prod())


@translates("Dilation2D")
def _dilate(t: Site, x: Value, heights: Value, *, rates: tuple[int, ...]) -> Any:
    sizes, plane = [t.size(heights, 0), t.size(heights, 1)], t.full(t.vector(1, t.sizes(x, 1, 3), 1), True, BOOL)
    pixels, is_inside = (_patches(t, each, sizes, rates) for each in (x, plane))
    sums = t.op("Where", is_inside, t.at_least_lowest(pixels + heights), t.like(limits(t.dtype(x)).min, x))
    return t.op("ReduceMax", sums, [3, 4], keepdims=0)


@translates("AvgPoolGrad")
def _average_pool_gradient(t: Site, shape: Value, gradient: Value, *, ksize: tuple[int, ...]) -> Any:
    window = _Sliding.of(t)
    shares, sizes = channels_first(t, gradient, window.data_format), t.op("Gather", shape, window.axes)
    box = t.full(t.vector(1, 1, _spatial(ksize, window.data_format)), 1, t.dtype(gradient))
    counts = t.op("Conv", t.full(t.vector(1, 1, sizes), 1, t.dtype(gradient)), box, **window.attributes())
    planes = _spread(t, window, t.reshape(shares / counts, -1, 1, t.sizes(shares, 2)), box, 1, sizes)
    return in_layout(t, t.reshape(planes, t.sizes(shares, 0, 2), sizes), window.data_format)


def per_channel(t: Site, vector: Value, x: Value, data_format: str) -> Any:
    """A vector in a shape that broadcasts along the channels of `x`."""
    return t.aligned_left(t.op("Unsqueeze", vector, [0]), x) if data_format[1] == "C" else vector


def _all_but_channels(t: Site, x: Value, data_format: str) -> Any:
    rank = t.size(t.sizes(x), 0)
    return t.vector(0, t.op("Range", 2, rank, 1)) if data_format[1] == "C" else t.count_to(rank - 1)


@translates("BiasAdd BiasAddV1")
def _bias_add(t: Site, x: Value, bias: Value, *, data_format: str = "NHWC") -> Any:
    return t.op("Add", x, per_channel(t, bias, x, data_format))


@translates("BiasAddGrad")
def _bias_add_gradient(t: Site, x: Value, *, data_format: str = "NHWC") -> Any:
    return t.op("ReduceSum", x, _all_but_channels(t, x, data_format), keepdims=0)


_STATISTICS = "y batch_mean batch_variance reserve_space_1 reserve_space_2"


@translates("FusedBatchNorm FusedBatchNormV2", outputs=_STATISTICS)
@translates("FusedBatchNormV3", outputs=f"{_STATISTICS} reserve_space_3")
def _batch_norm(
    t: Site,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> Any:
    wide = t.cast(x, t.dtype(scale))
    spread = partial(per_channel, t, x=x, data_format=data_format)
    running = [mean, variance]
    if is_training:
        axes = [axis for axis, letter in enumerate(data_format) if letter != "C"]
        mean = wide.mean(axes)
        variance = np.square(wide - spread(mean)).mean(axes)
        count = t.cast(t.op("Gather", t.sizes(x), axes).prod(), t.dtype(scale))
        batch, share = [mean, variance * (count / np.maximum(count - 1, 1))], exponential_avg_factor
        running = batch if share == 1 else [old * (1 - share) + new * share for old, new in zip(running, batch)]
    y = (wide - spread(mean)) * spread(scale / np.sqrt(variance + epsilon)) + spread(offset)
    return [t.cast(y, t.dtype(x)), *running, mean, variance, mean][: t.record.outputs]


@translates("LRN")
def _lrn(t: Site, x: Value, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5) -> Any:
    size = 2 * depth_radius + 1
    result = t.op("LRN", channels_first(t, x, "NHWC"), size=size, alpha=alpha * size, beta=beta, bias=bias)
    return in_layout(t, result, "NHWC")


translates("Softmax")(lambda t, x: t.op("Softmax", x))
translates("LogSoftmax")(lambda t, x: t.op("LogSoftmax", x))


@translates("SoftmaxCrossEntropyWithLogits", outputs="loss backprop")
def _cross_entropy(t: Site, logits: Value, labels: Value) -> Any:
    logs = t.op("LogSoftmax", logits)
    return -(labels * logs).sum(-1), np.exp(logs) - labels


@translates("SparseSoftmaxCrossEntropyWithLogits", outputs="loss backprop")
def _sparse_cross_entropy(t: Site, logits: Value, labels: Value) -> Any:
    logs, column = t.op("LogSoftmax", logits), t.op("Unsqueeze", t.int64(checked(t, labels)), [1])
    hot = t.cast(column == t.count_to(t.size(logits, 1)), t.dtype(logits))
    return -t.op("Squeeze", t.op("GatherElements", logs, column, axis=1), [1]), np.exp(logs) - hot
