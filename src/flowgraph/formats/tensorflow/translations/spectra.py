"""Fourier transforms along the last axis, and the ops that make complex numbers and take them apart."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.formats.tensorflow.translations.elementwise import bitcast
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value


def _parts(t: Site, x: Value) -> Any:
    """With a last axis for the real part and, if there is one, the imaginary part."""
    if x.dtype not in (np.float32, np.complex64):
        raise BuildError("it is supported for float32 and complex64 only")
    for repeated in ("Treal", "Tcomplex", "Tout"):
        t.attr(repeated)
    return t.op("Unsqueeze", x, [-1]) if x.dtype == np.float32 else bitcast(t, x, type="float32")


@translates("FFT RFFT", 0)
@translates("IFFT IRFFT", 1)
def _transform(inverse: int, t: Site, x: Value, length: Value | None = None) -> Any:
    count = None if length is None else t.reshape(length, [])
    result = t.op("DFT", _parts(t, x), count, -2, inverse=inverse, onesided=int(count is not None))
    return t.op("Squeeze", result, [-1]) if inverse and count is not None else bitcast(t, result, type="complex64")


@translates("Complex")
def _complex(t: Site, real: Value, imag: Value) -> Any:
    shape = t.sizes(real + imag)
    parts = (_parts(t, t.op("Expand", each, shape)) for each in (real, imag))
    return bitcast(t, t.op("Concat", *parts, axis=-1), type="complex64")


@translates("Real", lambda real, imag: real)
@translates("Imag", lambda real, imag: imag)
@translates("ComplexAbs", np.hypot)
@translates("Angle", lambda real, imag: np.arctan2(imag, real))
def _of_parts(function: Callable[[Any, Any], Any], t: Site, z: Value) -> Any:
    parts = _parts(t, z)
    return function(*(t.op("Gather", parts, at, axis=-1) for at in (0, 1)))
