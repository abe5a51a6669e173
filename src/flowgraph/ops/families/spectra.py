"""Fourier transforms, window functions and mel filter banks."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import from_code
from flowgraph.ir.graph import Value
from flowgraph.ir.op import Call, Emitter
from flowgraph.ops.common import axis_of, single, widened
from flowgraph.ops.families.nn_common import like
from flowgraph.ops.registry import decomposition, kernel, upgrade


def _positive(x: Array, what: str) -> int:
    count: int = single(x, what)
    if count < 1:
        raise ValueError(f"{what} is {count}, but must be positive")
    return count


def _from_parts(x: Array) -> Array:
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise ValueError("the last axis of a signal must hold the real part, or the real and the imaginary part")
    parts = np.ascontiguousarray(widened(x))
    return (parts if x.shape[-1] == 1 else parts.view(np.result_type(parts, np.complex64)))[..., 0]


def _spectrum(signal: Array, length: int | None, axis: int, onesided: int) -> Array:
    if onesided and np.iscomplexobj(signal):
        raise ValueError("a complex signal has no one-sided spectrum; set onesided to 0")
    return _to_parts((np.fft.rfft if onesided else np.fft.fft)(signal, length, axis))


def _to_parts(z: Array) -> Array:
    return np.stack([z.real, z.imag], -1)


@kernel("DFT")
def dft(x: Array, length: Array | None = None, axis: Array | None = None, *, inverse: int, onesided: int) -> Array:
    signal, along = _from_parts(x), axis_of(-2 if axis is None else single(axis, "axis"), x.ndim)
    if along == signal.ndim:
        raise ValueError("the last axis holds the parts of a number, so it cannot be transformed")
    count = None if length is None else _positive(length, "dft_length")
    if not inverse:
        return like(_spectrum(signal, count, along, onesided), x)
    if onesided:
        return like(np.fft.irfft(signal, count, along)[..., None], x)
    return like(_to_parts(np.fft.ifft(signal, count, along)), x)


@upgrade("DFT", before=20)
def _axis_as_attribute(b: Emitter, call: Call) -> Any:
    (x, length, *_), attributes = (*call.inputs, None), dict(call.attributes)
    return b.op("DFT", x, length, attributes.pop("axis"), **attributes)


@kernel("STFT")
def stft(x: Array, step: Array, window: Array | None = None, length: Array | None = None, *, onesided: int) -> Array:
    if x.ndim not in (2, 3):
        raise ValueError("the signal must have the shape [batch, time, parts] or [batch, time]")
    # torch leaves out the last axis of a real signal, and onnxruntime accepts that.
    x = np.atleast_3d(x)
    count = _positive(length, "frame_length") if length is not None else x.shape[1] if window is None else window.size
    if count > x.shape[1] or (window is not None and window.shape != (count,)):
        raise ValueError(f"frames of {count} samples must fit the signal, and be as long as the window")
    # In float32 a faint bin can cancel to exactly 0, and a vocoder's phase, atan(imag / real), is then NaN.
    frames = sliding_window_view(_from_parts(x.astype(np.float64)), count, 1)[:, :: _positive(step, "frame_step")]
    return like(_spectrum(frames if window is None else frames * widened(window), None, -1, onesided), x)


def _cosine_sum(size: Array, *coefficients: float, periodic: int, output_datatype: int) -> Any:
    count = single(size, "size")
    angles = np.linspace(0, 2 * np.pi, count, endpoint=not periodic)
    return (np.cos(np.outer(angles, range(len(coefficients)))) @ coefficients).astype(from_code(output_datatype))


@kernel("HannWindow")
def hann_window(size: Array, **options: int) -> Any:
    return _cosine_sum(size, 0.5, -0.5, **options)


@kernel("HammingWindow")
def hamming_window(size: Array, *, alpha: float, beta: float, **options: int) -> Any:
    return _cosine_sum(size, alpha, -beta, **options)


@decomposition("HammingWindow")
def _hamming_by_cosines(
    b: Emitter, size: Value, *, alpha: float, beta: float, periodic: int, output_datatype: int
) -> Any:
    count = size.astype("int64")
    spacing = 2 * np.pi / np.maximum(count - (1 - periodic), 1).astype("float64")
    return (alpha - beta * np.cos(b.op("Range", 0, count, 1).astype("float64") * spacing)).astype(
        from_code(output_datatype)
    )


@upgrade("HammingWindow", before=29)
def _exact_coefficients(b: Emitter, call: Call) -> Any:
    return b.op("HammingWindow", *call.inputs, alpha=25 / 46, beta=21 / 46, **call.attributes)


@kernel("BlackmanWindow")
def blackman_window(size: Array, **options: int) -> Any:
    return _cosine_sum(size, 0.42, -0.5, 0.08, **options)


@kernel("MelWeightMatrix")
def mel_weight_matrix(
    bands: Array, length: Array, rate: Array, low: Array, high: Array, *, output_datatype: int
) -> Any:
    """ONNX's triangles have their corners on whole bins, and stop one step short of the upper edge."""
    count, size = _positive(bands, "num_mel_bins"), _positive(length, "dft_length")
    mels = np.log1p(np.array([single(low, "lower_edge_hertz"), single(high, "upper_edge_hertz")], float) / 700)
    hertz = 700 * np.expm1(np.linspace(mels[0], mels[1], count + 2, endpoint=False))
    corners, bins = (size + 1) * hertz // _positive(rate, "sample_rate"), np.arange(size // 2 + 1)[:, None]
    if not 0 <= corners[0] <= corners[-1] <= len(bins):
        raise ValueError("the edges must be in order, from 0 to half the sample rate")
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    weights = np.where(bins == peak, 1, np.where((left < bins) & (bins < right), slopes, 0))
    return weights.astype(from_code(output_datatype))
