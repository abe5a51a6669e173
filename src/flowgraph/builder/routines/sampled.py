"""Functions of sampled signals: differences, integrals, interpolation and convolution."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.builder.operands import Operand
from flowgraph.builder.promotion import as_tensor, in_any_dtype, kind, promoted
from flowgraph.builder.routines.table import Lifted, routine
from flowgraph.builder.routines.tools import (
    Axis,
    along,
    axes_in,
    axis_in,
    floats,
    one_of,
    polynomial,
    positions,
    rank,
    require,
    whole_number,
    with_size,
)
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ir.syntax import is_weak


def _neighbours(x: Any, axis: int) -> tuple[Any, Any]:
    return along(x, axis, slice(1, None)), along(x, axis, slice(-1))


@routine("diff")
def _diff(b: Wiring, x: Lifted, n: int = 1, axis: int = -1, prepend: Lifted = None, append: Lifted = None) -> Any:
    if whole_number("n", n, 0) == 0:
        return x
    axis = axis_in(x, axis)
    parts = [each for each in (prepend, x, append) if each is not None]
    if len(parts) > 1:
        x = np.concatenate([p if rank(p) else np.broadcast_to(p, with_size(x, axis, 1)) for p in parts], axis)
    for _ in range(n):
        x = (np.not_equal if kind(x) == "bool" else np.subtract)(*_neighbours(x, axis))
    return x


def _slopes(b: Wiring, y: Any, axis: int, spacing: Operand) -> Any:
    y = np.moveaxis(y, axis, -1)
    y = require(b, y, y.shape[-1] >= 2, "`gradient` needs two elements on each axis")
    if is_weak(spacing) or rank(spacing := as_tensor(b, spacing), 0, 1) == 0:
        first = last = spacing
        inner = (y[..., 2:] - y[..., :-2]) / (2.0 * spacing)
    else:
        steps = np.diff(floats(b, spacing).reshape(y.shape[-1]))
        (after, before), slopes, first, last = _neighbours(steps, 0), np.diff(y) / steps, steps[0], steps[-1]
        inner = (slopes[..., 1:] * before + slopes[..., :-1] * after) / (before + after)
    parts = [np.diff(y[..., :2]) / first, inner, np.diff(y[..., -2:]) / last]
    return np.moveaxis(np.concatenate([each.astype(y.dtype) for each in parts], -1).reshape(np.shape(y)), -1, axis)


@routine("gradient")
def _gradient(b: Wiring, y: Lifted, *spacings: Operand, axis: Axis = None, edge_order: int = 1) -> Any:
    one_of("edge_order", edge_order, (1,))
    axes = axes_in(y, axis)
    if not spacings or (len(spacings) == 1 and np.ndim(spacings[0]) == 0):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes):
        raise BuildError(f"`gradient` is given {len(spacings)} spacings for {len(axes)} axes. Give one for each.")
    results = tuple(_slopes(b, floats(b, y) if kind(y) == "int" else y, *pair) for pair in zip(axes, spacings))
    return results[0] if len(results) == 1 else results


@routine("trapezoid")
def _trapezoid(b: Wiring, y: Lifted, x: Lifted = None, dx: Operand = 1.0, axis: int = -1) -> Any:
    axis = axis_in(y, axis) - y.ndim
    if x is not None:
        dx = np.diff(x)[(..., *[None] * (-1 - axis))] if x.ndim == 1 else np.diff(x, axis=axis)
    return (dx * np.add(*_neighbours(y, axis)) / 2.0).sum(axis)


@routine("interp")
def _interp(b: Wiring, x: Lifted, xp: Lifted, fp: Lifted, left: Lifted = None, right: Lifted = None) -> Any:
    x, xp, fp = (each.astype(float) for each in (x, xp, fp))
    rank(fp, 1, 1)
    fp = require(b, fp, fp.shape[0] == xp.shape[0], "`xp` and `fp` must be of one length")
    before = np.maximum(np.searchsorted(xp, x, "right") - 1, 0)
    after = np.minimum(before + 1, xp.shape[0] - 1)
    (x0, x1), (y0, y1) = ((each[before], each[after]) for each in (xp, fp))
    slope = (y1 - y0) / np.where(x1 == x0, 1, x1 - x0)
    inside = slope * (x - x0) + y0
    # Infinite values give NaN above, and numpy then tries these.
    inside = np.where(
        np.isnan(inside), np.where((x == x0) | ((y0 == y1) & (x == x)), y0, slope * (x - x1) + y1), inside
    )
    low, high = (fp[end] if given is None else given.astype(float) for end, given in ((0, left), (-1, right)))
    return np.where(x < xp[0], low, np.where(x > xp[-1], high, inside))


@routine("convolve")
def _convolve(b: Wiring, x: Lifted, v: Lifted, mode: str = "full") -> Any:
    x, v = promoted(b, [np.atleast_1d(each) for each in (x, v) if rank(each, 0, 1) < 2])
    is_shorter = x.shape[0] < v.shape[0]
    if isinstance(is_shorter, Value):
        both, length = np.where(is_shorter, np.append(v, x), np.append(x, v)), np.maximum(x.shape[0], v.shape[0])
        x, v = both[:length], both[length:]
    elif is_shorter:
        x, v = v, x
    return in_any_dtype(b, "flowgraph.Convolve", x, v, mode=one_of("mode", mode, ("full", "same", "valid")))


@routine("correlate")
def _correlate(b: Wiring, x: Lifted, v: Lifted, mode: str = "valid") -> Any:
    result = _convolve(b, x, v[::-1], mode)
    if mode != "same":
        return result
    # numpy centres on the other side when it has swapped the two.
    return np.where(x.shape[0] < v.shape[0], _convolve(b, x[::-1], v, mode)[::-1], result)


@routine("polyval")
def _polyval(b: Wiring, p: Lifted, x: Lifted) -> Any:
    if isinstance(p.shape[axis_in(p, 0)], int):
        return polynomial([np.zeros_like(x), *p], x)
    rank(p, 1, 1)
    p, x = promoted(b, [p, x])
    return np.where(positions(b, p.shape[0]) == 0, 1, x[..., None]).cumprod(-1, x.dtype) @ p[::-1]
