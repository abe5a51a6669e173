"""Adjusting the colours of images. The last axis holds the channels."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.ir.graph import Value


def _channels(t: Site, image: Value) -> Any:
    return t.op("Split", image, [1, 1, 1], axis=-1, outputs=3)


def _measured(t: Site, image: Value) -> tuple[Any, Any, Any]:
    """Of each pixel: the hue from 0 to 1, the largest channel, and how far below that the smallest is."""
    red, green, blue = _channels(t, image)
    top = np.maximum(np.maximum(red, green), blue)
    spread = top - np.minimum(np.minimum(red, green), blue)
    sixths = np.where(green == top, (blue - red) / spread + 2, (red - green) / spread + 4)
    hue = np.where(spread > 0, np.where(red == top, (green - blue) / spread, sixths) / 6, 0)
    return np.where(hue < 0, hue + 1, hue), top, spread


def _pure(t: Site, hue: Any) -> Any:
    """The channels of the brightest and most saturated colour with this hue."""
    return (abs(hue * 6 - t.like([3, 2, 4], hue)) * t.like([1, -1, -1], hue) + t.like([-1, 2, 2], hue)).clip(0, 1)


def _mixed(t: Site, hue: Any, top: Any, spread: Any) -> Any:
    """Undoes `_measured`."""
    return top - spread * (1 - _pure(t, hue))


@translates("RGBToHSV")
def _to_hsv(t: Site, image: Value) -> Any:
    hue, top, spread = _measured(t, image)
    return t.op("Concat", hue, np.where(top > 0, spread / top, 0), top, axis=-1)


@translates("HSVToRGB")
def _to_rgb(t: Site, image: Value) -> Any:
    hue, saturation, top = _channels(t, image)
    return (1 - saturation + saturation * _pure(t, hue)) * top


@translates("AdjustHue")
def _adjust_hue(t: Site, image: Value, turn: Value) -> Any:
    hue, top, spread = _measured(t, t.cast(image, "float32"))
    return t.cast(_mixed(t, (hue + turn % 1) % 1, top, spread), t.dtype(image))


@translates("AdjustSaturation")
def _adjust_saturation(t: Site, image: Value, factor: Value) -> Any:
    hue, top, spread = _measured(t, t.cast(image, "float32"))
    saturation = np.where(top > 0, spread / top * factor, 0).clip(0, 1)
    return t.cast(_mixed(t, hue, top, saturation * top), t.dtype(image))


@translates("AdjustContrastv2")
def _adjust_contrast(t: Site, image: Value, factor: Value) -> Any:
    wide = t.cast(image, "float32")
    mean = t.op("ReduceMean", wide, [-3, -2])
    return t.cast((wide - mean) * factor + mean, t.dtype(image))
