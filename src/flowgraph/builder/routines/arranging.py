"""Functions that give the elements of one tensor another arrangement."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from flowgraph.builder.indexing import as_index, broadcast_to, broadcast_together, integers
from flowgraph.builder.operands import Operand, holds_tensors, listed
from flowgraph.builder.promotion import as_tensor, astype
from flowgraph.builder.routines.table import Lifted, routine, rows
from flowgraph.builder.routines.tools import (
    Axis,
    along,
    axes_in,
    axis_in,
    flat_unless,
    one_of,
    positions,
    rank,
    require,
    whole_number,
    with_size,
)
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.errors import BuildError

# Whether the element at the edge comes twice. onnxruntime's Pad reflects only once, so both go by positions.
_MIRRORS = {"reflect": 0, "symmetric": 1}


@routine("reshape")
def _reshape(b: Wiring, x: Lifted, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    if one_of("order", order, "CF") == "F":
        return _reshape(b, x.T, integers(b, shape)[::-1]).T
    return b.op("Reshape", x, integers(b, shape), allowzero=1)


@routine("ravel")
def _ravel(b: Wiring, x: Lifted, order: str = "C") -> Any:
    return b.op("Reshape", x.T if one_of("order", order, "CF") == "F" else x, [-1])


@routine("transpose")
def _transpose(b: Wiring, x: Lifted, axes: Axis = None) -> Any:
    order = None if axes is None else listed(axes)
    return b.op("Transpose", x, perm=order and [axis_in(x, axis, len(order)) for axis in order])


@routine("swapaxes")
def _swapaxes(b: Wiring, x: Lifted, axis1: int, axis2: int) -> Any:
    axes, first, second = list(range(rank(x))), axis_in(x, axis1), axis_in(x, axis2)
    axes[first], axes[second] = second, first
    return _transpose(b, x, axes)


@routine("matrix_transpose linalg.matrix_transpose")
def _matrix_transpose(b: Wiring, x: Lifted) -> Any:
    return np.einsum("...ij->...ji", x) if x.ndim is None else x.swapaxes(-1, -2)


@routine("moveaxis")
def _moveaxis(b: Wiring, x: Lifted, source: Axis, destination: Axis) -> Any:
    sources, destinations = axes_in(x, source), axes_in(x, destination)
    if len(sources) != len(destinations):
        raise BuildError(f"`moveaxis` is given {len(sources)} axes and {len(destinations)} places. Give one for each.")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources)):
        order.insert(place, axis)
    return x if order == sorted(order) else _transpose(b, x, order)


def at_least(count: int, x: Any) -> Any:
    missing = count - rank(x)
    if count == 3 and missing > 0:
        return at_least(2, x)[..., None]
    return x[(None,) * missing]


def _each_at_least(count: int, b: Wiring, *arrays: Lifted) -> Any:
    results = tuple(at_least(count, x) for x in arrays)
    return results[0] if len(results) == 1 else results


@routine("flip")
def _flip(b: Wiring, x: Lifted, axis: Axis = None) -> Any:
    for each in axes_in(x, axis):
        x = along(x, each, slice(None, None, -1))
    return x


@routine("rot90")
def _rot90(b: Wiring, x: Lifted, k: int = 1, axes: Sequence[int] = (0, 1)) -> Any:
    if len(plane := axes_in(x, axes)) != 2:
        raise BuildError(f"`rot90` turns in the plane of two axes, and not of {axes!r}.")
    for _ in range(whole_number("k", k) % 4):
        x = np.flip(x, plane[1]).swapaxes(*plane)
    return x


@routine("roll")
def _roll(b: Wiring, x: Lifted, shift: Operand, axis: Axis = None) -> Any:
    if axis is None:
        return _roll(b, x, shift, 0) if x.ndim == 1 else _roll(b, x.ravel(), shift, 0).reshape(b.op("Shape", x))
    shifts, axes = listed(shift), listed(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise BuildError(f"`roll` is given {len(shifts)} shifts for {len(axes)} axes. Give one, or one for each.")
    for each, rolled in zip(shifts, axes) if len(shifts) == len(axes) else product(shifts, axes):
        size = b.op("Gather", b.op("Shape", x), rolled)
        period = np.maximum(size, 1)
        steps = integers(b, each).reshape(()) % period
        x = b.op("Gather", x, (positions(b, size) - steps) % period, axis=rolled)
    return x


@routine("take")
def _take(b: Wiring, x: Lifted, indices: Operand, axis: int | None = None, *, mode: str = "raise") -> Any:
    x, axis, index = x.ravel() if axis is None else x, axis or 0, as_index(b, indices)
    if one_of("mode", mode, ("raise", "wrap", "clip")) != "raise":
        index = index % np.maximum(x.shape[axis], 1) if mode == "wrap" else index.clip(0, x.shape[axis] - 1)
    return b.op("Gather", x, index, axis=axis)


@routine("take_along_axis")
def _take_along_axis(b: Wiring, x: Lifted, indices: Lifted, axis: int | None = -1) -> Any:
    (x, axis), index = flat_unless(x, axis), as_index(b, indices)
    rank(index, x.ndim, x.ndim)
    x, index = (b.op("Expand", one, integers(b, with_size(other, axis, 1))) for one, other in ((x, index), (index, x)))
    return b.op("GatherElements", x, index, axis=axis)


@routine("compress")
def _compress(b: Wiring, condition: Lifted, x: Lifted, axis: int | None = None) -> Any:
    x, axis = flat_unless(x, axis)
    rank(condition, 1, 1)
    return x.take(np.flatnonzero(condition), axis)


@routine("delete")
def _delete(b: Wiring, x: Lifted, obj: Any, axis: int | None = None) -> Any:
    x, axis = flat_unless(x, axis)
    return np.compress((positions(b, x.shape[axis]) >= 0).at[obj,].set(False), x, axis)


@routine("tile")
def _tile(b: Wiring, x: Lifted, reps: Any) -> Any:
    counts = list(reps) if holds_tensors(reps) and np.ndim(as_tensor(b, reps)) else listed(reps)
    x = x[(None,) * (len(counts) - rank(x))]
    return b.op("Tile", x, integers(b, [*[1] * (x.ndim - len(counts)), *counts]))


@routine("repeat")
def _repeat(b: Wiring, x: Lifted, repeats: Operand, axis: int | None = None) -> Any:
    (x, axis), counts = flat_unless(x, axis), astype(b, as_index(b, repeats), "int64")
    if rank(counts, 0, 1) == 0:
        spread = broadcast_to(b, np.expand_dims(x, axis + 1), integers(b, with_size(x, axis, x.shape[axis], counts)))
        return spread.reshape(with_size(x, axis, x.shape[axis] * counts))
    counts = np.broadcast_to(require(b, counts, counts >= 0, "`repeat` takes no negative count"), x.shape[axis])
    return x.take(np.searchsorted(counts.cumsum(), positions(b, counts.sum()), "right"), axis)


@routine("pad")
def _pad(b: Wiring, x: Lifted, pad_width: Any, mode: str = "constant", *, constant_values: Lifted = None) -> Any:
    one_of("mode", mode, ("constant",) if constant_values is not None else ("constant", "edge", "wrap", *_MIRRORS))
    widths = np.broadcast_to(given := astype(b, as_index(b, pad_width), "int64"), (rank(x), 2))
    widths = require(b, widths, widths >= 0, "`pad` takes no negative width")
    # Pad has no `symmetric`, and onnxruntime's reflects only once.
    is_narrow = given.constant is not None and all((given.constant < (size or 0)).all() for size in x.static_shape)
    if mode == "symmetric" or (mode == "reflect" and not is_narrow):
        for axis, (before, after) in enumerate(widths):
            size = x.shape[axis]
            period = np.maximum(2 * (size - 1 + _MIRRORS[mode]), 1)
            place = b.op("Range", -before, size + after, 1) % period
            x = x.take(np.minimum(place, period - _MIRRORS[mode] - place), axis)
        return x
    fills = None if constant_values is None else constant_values.astype(x.dtype)
    if fills is None or fills.ndim == 0:
        return b.op("Pad", x, widths.T.ravel(), fills, mode=mode) if x.ndim else x
    for axis, side in product(range(x.ndim), range(2)):
        x = b.op("Pad", x, widths[axis] * [1 - side, side], np.broadcast_to(fills, (x.ndim, 2))[axis, side], [axis])
    return x


@routine("diagonal")
def _diagonal(b: Wiring, x: Lifted, offset: Operand = 0, axis1: int = 0, axis2: int = 1) -> Any:
    x = np.moveaxis(x, (axis1, axis2), (-2, -1))[..., np.maximum(-offset, 0) :, np.maximum(offset, 0) :]
    height, width = x.shape[-2:]
    return x.reshape(*x.shape[:-2], height * width).take(positions(b, np.minimum(height, width)) * (width + 1), -1)


@routine("diag")
def _diag(b: Wiring, x: Lifted, k: Operand = 0) -> Any:
    if rank(x, 1, 2) == 2:
        return x.diagonal(k)
    row = np.pad(x, (np.maximum(k, 0), np.maximum(-k, 0)))
    places = positions(b, row.shape[0])
    return np.where(places[:, None] + k == places, row, np.zeros((), x.dtype))


def _triangle(upper: int, b: Wiring, x: Lifted, k: Operand = 0) -> Any:
    square = np.broadcast_to(x, (x.shape[0], x.shape[0])) if x.ndim == 1 else x
    return b.op("Trilu", square, astype(b, as_index(b, k), "int64"), upper=upper)


@routine("broadcast_arrays")
def _broadcast_arrays(b: Wiring, *arrays: Lifted) -> Any:
    return tuple(broadcast_together(b, list(arrays)))


@routine("ix_")
def _ix(b: Wiring, *arrays: Lifted) -> Any:
    vectors = [np.flatnonzero(x) if rank(x, 1, 1) and x.dtype == bool else x for x in arrays]
    return np.meshgrid(*vectors, indexing="ij", sparse=True)


@routine("meshgrid")
def _meshgrid(b: Wiring, *arrays: Lifted, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    axes = list(range(len(arrays)))
    if one_of("indexing", indexing, ("xy", "ij")) == "xy":
        axes[:2] = axes[1::-1]
    grids = [x.ravel()[(*[None] * axis, ..., *[None] * (len(axes) - 1 - axis))] for axis, x in zip(axes, arrays)]
    return tuple(grids if sparse else broadcast_together(b, grids))


rows({
    **{f"atleast_{count}d": partial(_each_at_least, count) for count in (1, 2, 3)},
    "broadcast_to": lambda b, x, shape: broadcast_to(b, x, integers(b, shape)),
    "copy": lambda b, x: as_tensor(b, x),
    "expand_dims": lambda b, x, axis: b.op("Unsqueeze", x, integers(b, axis)),
    "extract": lambda b, condition, x: _compress(b, as_tensor(b, condition).ravel(), as_tensor(b, x)),
    "fliplr": lambda b, x: _flip(b, x, 1),
    "flipud": lambda b, x: _flip(b, x, 0),
    "linalg.diagonal": lambda b, x, *, offset=0: _diagonal(b, x, offset, -2, -1),
    "ndim": lambda b, x: rank(x),
    "shape": lambda b, x: b.op("Shape", x),
    "size": lambda b, x, axis=None: b.op("Size", x) if axis is None else b.op("Shape", x)[axes_in(x, axis)].prod(),
    "squeeze": lambda b, x, axis=None: b.op("Squeeze", x, None if axis is None else integers(b, axis)),
    "tril": partial(_triangle, 0),
    "triu": partial(_triangle, 1),
})  # fmt: skip
