"""Ops that cut tensors, join them, or change their borders."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.op import Call, Emitter, Trait
from flowgraph.ops.common import (
    WHOLE,
    attributes_become_inputs,
    axes_of,
    axis_of,
    choice,
    integers,
    literal_like,
    single,
)
from flowgraph.ops.registry import kernel, upgrade

attributes_become_inputs("Slice", 10, "starts", "ends", "axes")


@kernel("Slice", traits=Trait.MOVES)
def slice_(data: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> Array:
    firsts, lasts = integers(starts), integers(ends)
    chosen = range(len(firsts)) if axes is None else integers(axes)
    strides = [1] * len(firsts) if steps is None else integers(steps)
    if not len(firsts) == len(lasts) == len(chosen) == len(strides):
        raise ValueError("starts, ends, axes and steps must have the same length")
    key = [WHOLE] * data.ndim
    for axis, start, end, step in zip(axes_of(chosen, data.ndim), firsts, lasts, strides):
        # Going backwards from before the first element, ONNX starts at that element and Python takes nothing.
        key[axis] = slice(0 if start < -data.shape[axis] else start, end, step)
    return data[tuple(key)] if key else data


@kernel("Concat", traits=Trait.MOVES | Trait.SAFE)
def concat(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


def cut(data: Array, sizes: Sequence[int], axis: int) -> list[Array]:
    """Consecutive pieces along an axis that is counted from the front."""
    if sum(sizes) != data.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"an axis of length {data.shape[axis]} cannot be split into the sizes {list(sizes)!s:.200}")
    before = (WHOLE,) * axis
    return [data[(*before, slice(*bounds))] for bounds in pairwise(accumulate(sizes, initial=0))]


@kernel("Split", traits=Trait.MOVES)
def split(
    data: Array, sizes: Array | None = None, *, axis: int, outputs: int, num_outputs: int | None = None
) -> list[Array]:
    axis = axis_of(axis, data.ndim)
    count = sizes.size if sizes is not None else outputs if num_outputs is None else num_outputs
    if count != outputs:
        raise ValueError(f"it is to make {count} pieces, but has {outputs} outputs")
    if sizes is not None:
        return cut(data, integers(sizes), axis)
    most = -(-data.shape[axis] // count)
    return cut(data, [most] * (count - 1) + [data.shape[axis] - most * (count - 1)], axis)


@upgrade("Split", before=18)
def _split_by_output_count(b: Emitter, call: Call) -> Any:
    data, sizes = [*call.inputs, None][:2]
    if call.attributes.get("split"):
        sizes = b.literal(call.attributes["split"], "int64")
    count = call.outputs if sizes is None else None
    return b.op("Split", data, sizes, axis=call.attributes["axis"], num_outputs=count, outputs=call.outputs)


def _blank(data: Array) -> Any:
    return "" if data.dtype.hasobject else 0


def _with_margins(data: Array, margins: Sequence[tuple[int, int]], mode: str, fill: Any) -> Array:
    """Removes the negative margins, then adds the positive ones."""
    shape = [low + size + high for size, (low, high) in zip(data.shape, margins)]
    if min(shape, default=0) < 0:
        raise ValueError(f"the pads {list(margins)} remove more than there is")
    if not shape:
        return data
    kept = data[tuple(slice(max(-low, 0), high if high < 0 else None) for low, high in margins)]
    widths = [(max(low, 0), max(high, 0)) for low, high in margins]
    if mode != "constant":
        repeated: Array = np.pad(kept, widths, choice("mode", mode, {m: m for m in ("reflect", "edge", "wrap")}))
        if list(repeated.shape) != shape:
            raise ValueError(f"the pads {list(margins)} leave nothing to repeat")
        return repeated
    result = np.full(shape, fill, data.dtype)
    result[tuple(slice(low, low + size) for size, (low, _) in zip(kept.shape, widths))] = kept
    return result


@kernel("Pad")
def pad(data: Array, pads: Array, value: Array | None = None, axes: Array | None = None, *, mode: str) -> Array:
    chosen = range(data.ndim) if axes is None else axes_of(integers(axes), data.ndim)
    widths = integers(pads)
    if len(widths) != 2 * len(chosen):
        raise ValueError(f"{len(chosen)} axes need {2 * len(chosen)} pads, but there are {len(widths)}")
    margins = dict(zip(chosen, zip(widths, widths[len(chosen) :])))
    fill = _blank(data) if value is None else single(value, "constant_value")
    return _with_margins(data, [margins.get(axis, (0, 0)) for axis in range(data.ndim)], mode, fill)


@upgrade("Pad", before=11)
def _pad_by_attributes(b: Emitter, call: Call) -> Any:
    data, given = call.inputs[0], call.attributes
    return b.op(
        "Pad", data, b.literal(given["pads"], "int64"), literal_like(b, given["value"], data), mode=given["mode"]
    )


@kernel("CenterCropPad")
def center_crop_pad(data: Array, shape: Array, *, axes: tuple[int, ...] | None = None) -> Array:
    chosen = range(data.ndim) if axes is None else axes_of(axes, data.ndim)
    if shape.size != len(chosen):
        raise ValueError(f"the shape has {shape.size} sizes for {len(chosen)} axes")
    margins = [(0, 0)] * data.ndim
    for axis, size in zip(chosen, integers(shape)):
        change = size - data.shape[axis]
        low = change // 2 if change > 0 else -(-change // 2)
        margins[axis] = (low, change - low)
    return _with_margins(data, margins, "constant", _blank(data))


@kernel("Trilu")
def trilu(data: Array, k: Array | None = None, *, upper: int) -> Array:
    if data.ndim < 2:
        raise ValueError(f"it needs rank 2 or more, but has rank {data.ndim}")
    rows, columns = data.shape[-2:]
    diagonals = np.arange(columns) - np.arange(rows)[:, None]
    offset = 0 if k is None else single(k, "k")
    return np.where(diagonals >= offset if upper else diagonals <= offset, data, np.array(_blank(data), data.dtype))


@kernel("ReverseSequence", traits=Trait.INTEGER_DATA | Trait.MOVES)
def reverse_sequence(data: Array, lengths: Array, *, batch_axis: int, time_axis: int) -> Array:
    if {batch_axis, time_axis} != {0, 1} or data.ndim < 2:
        raise ValueError("batch_axis and time_axis must be the first two axes of the data")
    rows = data.swapaxes(0, batch_axis)
    batch, time = rows.shape[:2]
    if lengths.shape != (batch,) or ((lengths < 0) | (lengths > time)).any():
        raise ValueError(f"sequence_lens must be {batch} lengths from 0 to {time}")
    steps, ends = np.arange(time), lengths[:, None]
    result: Array = rows[np.arange(batch)[:, None], np.where(steps < ends, ends - 1 - steps, steps)]
    return result.swapaxes(0, batch_axis)
