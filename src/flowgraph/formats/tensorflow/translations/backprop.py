"""Gradient ops of training steps. Most need no formula, since they are the derivative of a translation."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.formats.tensorflow.translations import images, nn
from flowgraph.ir.graph import Value


def _pulled_back(t: Site, linear: Callable[[Value], Value], shape: Value, gradient: Value) -> Any:
    """The slope of a linear function is the same everywhere, and so at zero."""
    zeros = t.op("Expand", t.like(0, gradient), t.int64(shape), control=[t.b.identity(gradient)])
    return t.b.gradients(linear(zeros), [zeros], weights=gradient)[0]


@translates("DepthwiseConv2dNativeBackpropFilter Conv3DBackpropFilterV2")
def _of_filters(t: Site, x: Value, shape: Value, gradient: Value) -> Any:
    return _pulled_back(t, lambda filters: nn.convolution(t, x, filters), shape, gradient)


@translates("ResizeBilinearGrad", images.bilinear)
@translates("ResizeNearestNeighborGrad", images.nearest)
def _of_resizing(
    resize: Callable[..., Value], t: Site, gradient: Value, original: Value, *, align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Any:  # fmt: skip
    """`original` is the image, or just its height and width."""
    is_image = t.record.op == "ResizeBilinearGrad"
    shape = t.sizes(original) if is_image else t.vector(t.size(gradient, 0), original, t.size(gradient, 3))
    size, options = t.sizes(gradient, 1, 3), {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
    found = _pulled_back(t, lambda image: resize(t, image, size, **options), shape, gradient)
    return t.cast(found, t.dtype(original)) if is_image else found


_SLOPES = "x_backprop scale_backprop offset_backprop"


@translates("FusedBatchNormGrad FusedBatchNormGradV2", outputs=f"{_SLOPES} reserve_space_3 reserve_space_4")
@translates("FusedBatchNormGradV3", outputs=f"{_SLOPES} reserve_space_4 reserve_space_5")
def _of_batch_norm(
    t: Site, gradient: Value, x: Value, scale: Value, mean: Value, variance: Value, unused: Value | None = None, *,
    epsilon: float = 1e-4, data_format: str = "NHWC", is_training: bool = True,
) -> Any:  # fmt: skip
    spread: Callable[[Any], Any] = partial(nn.per_channel, t, x=x, data_format=data_format)
    dtype = t.dtype(scale)
    axes = [axis for axis, letter in enumerate(data_format) if letter != "C"]
    shares, factor = t.cast(gradient, dtype), 1 / np.sqrt(variance + epsilon)
    normal = (t.cast(x, dtype) - spread(mean)) * spread(factor)
    of_scale, of_offset = (shares * normal).sum(axes), shares.sum(axes)
    if is_training:
        count = t.cast(t.op("Gather", t.sizes(x), axes).prod(), dtype)
        shares = shares - spread(of_offset / count) - normal * spread(of_scale / count)
    spare = t.b.constant(np.zeros(0, dtype))
    return t.cast(shares * spread(scale * factor), t.dtype(x)), of_scale, of_offset, spare, spare
