"""`np.fft`, on the op DFT, which has the parts of a number along a last axis."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from flowgraph.builder.operands import Operand
from flowgraph.builder.promotion import as_tensor
from flowgraph.builder.routines.complexes import ComplexTensor, parts_of
from flowgraph.builder.routines.table import Lifted, rows
from flowgraph.builder.routines.tools import Axis, axes_in, axis_in, floats, one_of, rank
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.errors import BuildError

# By `norm`, the power of the length by which a forward transform is divided, and an inverse one multiplied.
_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


def _transform(
    inverse: bool, onesided: bool, b: Wiring, a: Operand, n: Operand = None, axis: int = -1, norm: str | None = None
) -> Any:
    parts = [floats(b, as_tensor(b, part)) for part in parts_of(a) if part is not None]
    if parts[1:] and onesided and not inverse:
        raise BuildError("A real transform takes no complex tensor. Take its `.real`, or use `fft`.")
    along, power = axis_in(parts[0], axis), _POWERS[one_of("norm", norm, _POWERS)]
    if inverse and not parts[1:]:
        parts.append(np.zeros_like(parts[0]))
    given = parts[0].shape[along]
    count = n if n is not None else 2 * (given - 1) if inverse and onesided else given
    signal = np.stack(parts, -1).astype(np.result_type(parts[0].dtype, np.float32))
    result = b.op("DFT", signal, count, along, inverse=int(inverse), onesided=int(onesided))
    if power:
        result = result * as_tensor(b, count).astype(result.dtype) ** (power if inverse else -power)
    return result[..., 0] if inverse and onesided else ComplexTensor(result[..., 0], result[..., 1])


def _along_several(
    inverse: bool, onesided: bool, usual: Axis, b: Wiring, a: Operand, s: Sequence[Operand] | None = None,
    axes: Sequence[int] | None = None, norm: str | None = None,
) -> Any:  # fmt: skip
    """Only the last of the axes is one-sided. It comes first on the way there, and last on the way back."""
    like = as_tensor(b, parts_of(a)[0])
    chosen = axes_in(like, axes if axes is not None else usual or range(-len(s or range(rank(like, 1))), 0))
    if s is not None and len(s) != len(chosen):
        raise BuildError(f"There are {len(s)} sizes for {len(chosen)} axes. Give one for each.")
    steps = list(zip(chosen, s or [None] * len(chosen)))
    for axis, count in steps if inverse else reversed(steps):
        whole = like.shape[axis] if isinstance(count, int) and count == -1 else count
        a = _transform(inverse, onesided and axis == chosen[-1], b, a, whole, axis, norm)
    return a


def _shift(sign: int, b: Wiring, x: Lifted, axes: Axis = None) -> Any:
    for axis in axes_in(x, axes):
        x = np.roll(x, sign * (x.shape[axis] // 2), axis)
    return x


rows({"fft.fftshift": partial(_shift, 1), "fft.ifftshift": partial(_shift, -1)})
rows({"angle": lambda b, z, deg=False: np.angle(ComplexTensor(floats(b, z), np.zeros_like(floats(b, z))), deg)})
for _name in ("fft", "ifft", "rfft", "irfft"):
    _kind = _name.startswith("i"), "r" in _name
    rows({
        f"fft.{_name}": partial(_transform, *_kind),
        f"fft.{_name}2": partial(_along_several, *_kind, (-2, -1)),
        f"fft.{_name}n": partial(_along_several, *_kind, None),
    })  # fmt: skip
