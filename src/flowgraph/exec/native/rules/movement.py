"""Ops that only move elements, in a way that is known when the code is written.

Where it can, a rule learns the way from the op's own kernel: it runs it on the positions of the elements of a small
tensor, or reads the strides off the view that it gives of a large one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flowgraph.control.structured import Apply
from flowgraph.exec.native import lanes
from flowgraph.exec.native.code import Code
from flowgraph.exec.native.library.emit import Register
from flowgraph.exec.native.shapes import shape_of
from flowgraph.exec.native.tensors import Held, Stored, Tensor, is_small, register_type
from flowgraph.ir.arrays import Array
from flowgraph.ir.folding import run_kernel
from flowgraph.ops.common import axes_of, axis_of, integers

# Constant indexes that make up more evenly spaced runs than this are read from a table.
_MOST_RUNS = 8


def _is_data(step: Apply, position: int) -> bool:
    return position == 0 or step.node.kind == "Concat" or (step.node.kind, position) == ("Pad", 2)


def _parameters(step: Apply) -> list[Array | None]:
    """The constants among the inputs that are not data. All must be constant."""
    variables = [None if _is_data(step, position) else var for position, var in enumerate(step.inputs)]
    if any(var is not None and var.constant is None for var in variables):
        raise ValueError("the way depends on values")
    return [var.constant if var else None for var in variables]


def shuffle(code: Code, step: Apply, *inputs: Tensor | None) -> list[Tensor] | None:
    """The outputs as lanes of the inputs, if all are small and the way is constant."""
    data = {position: each for position, each in enumerate(inputs) if each is not None and _is_data(step, position)}
    is_fixed = all(var is None or var.constant is not None or at in data for at, var in enumerate(step.inputs))
    if not is_fixed or not all(map(is_small, [*(each.shape for each in data.values()), *map(shape_of, step.outputs)])):
        return None
    arrays, count = _parameters(step), 0
    for position, tensor in data.items():
        # Positions count from 1, as a kernel fills gaps with 0.
        arrays[position] = np.arange(count + 1, count + 1 + tensor.size).reshape(tensor.shape)
        count += tensor.size
    if (moved := run_kernel(step.node, arrays)) is None:
        return None
    dtype = data[0].dtype
    sources = [code.number(0, register_type(dtype)), *(piece for x in data.values() for piece in code.held(x).pieces)]
    return [Held(dtype, each.shape, lanes.select(sources, each.ravel().tolist())) for each in moved]


def _views(step: Apply, source: Stored) -> list[Stored] | None:
    reaches = [(size - 1) * stride for size, stride in zip(source.shape, source.strides)]
    below, above = -sum(each for each in reaches if each < 0), sum(each for each in reaches if each > 0)
    # Nothing writes to this memory, so the system never has to supply it.
    memory = np.empty(below + above + 1, np.int8)
    probe = np.ndarray(source.shape, np.int8, memory, below, source.strides)
    results = run_kernel(step.node, [probe, *_parameters(step)[1:]])
    if results is None or not all(np.may_share_memory(each, memory) for each in results):
        return None
    return [source.view(each.shape, each.strides, each.ctypes.data - probe.ctypes.data) for each in results]


def _view(code: Code, step: Apply, x: Tensor, *_: Tensor | None) -> list[Stored] | None:
    source = code.stored(x)
    return _views(step, source) or _views(step, code.contiguous(source))


def _slice(code: Code, step: Apply, x: Tensor, starts: Tensor, ends: Tensor, *_: Tensor | None) -> Any:
    """A slice whose bounds change must keep the size that it was seen to have."""
    bounds, (axes, steps) = step.inputs[1:3], [*step.inputs, None, None][3:5]
    if all(var is not None and var.constant is not None for var in bounds):
        return _view(code, step, x)
    if (axes and axes.constant is None) or (steps and (steps.constant is None or (steps.constant < 1).any())):
        return None
    shape, result = shape_of(step.outputs[0]), code.stored(x)
    chosen = range(starts.size) if axes is None or axes.constant is None else integers(axes.constant)
    if not (starts.shape == ends.shape == (len(chosen),) and len(shape) == len(x.shape) and is_small(starts.shape)):
        return None
    strides = [1] * len(chosen) if steps is None or steps.constant is None else integers(steps.constant)
    firsts, lasts = (code.held(each).register.convert("sext", "i64") for each in (starts, ends))
    for lane, (axis, stride) in enumerate(zip(axes_of(chosen, len(shape)), strides, strict=True)):
        first, last = (_clamped(each.lane(lane), x.shape[axis]) for each in (firsts, lasts))
        stride = min(stride, x.shape[axis])
        code.check((last > first) & ((last - first - 1) // stride).equals(shape[axis] - 1), step, {1: starts, 2: ends})
        result = result.part(axis, first, shape[axis], stride)
    return result


def _clamped(bound: Register, size: int) -> Register:
    return (bound < 0).where(bound + size, bound).at_least(0).at_most(size)


def _expand(code: Code, step: Apply, x: Tensor, _: Tensor) -> Tensor:
    sizes = _parameters(step)[1]
    assert sizes is not None
    shape, source = np.broadcast_shapes(x.shape, tuple(integers(sizes))), code.stored(x)
    return source.view(shape, source.strides_within(shape))


def _fill(code: Code, step: Apply, _: Tensor) -> Tensor | None:
    value, sizes = step.node.attributes.get("value", np.zeros(1, np.float32)), step.inputs[0]
    if sizes is None or sizes.constant is None:
        return None
    return code.constant(np.broadcast_to(value.reshape(()), integers(sizes.constant)))


def _tile(code: Code, step: Apply, x: Tensor, _: Tensor) -> Tensor | None:
    repeats, result = _parameters(step)[1], code.output(step.outputs[0])
    if repeats is None or repeats.shape != (len(x.shape),) or tuple(repeats * x.shape) != result.shape:
        return None
    pairs = result.reshaped(tuple(n for pair in zip(repeats.tolist(), x.shape) for n in pair))
    code.store(pairs, code.reshaped(x, tuple(n for size in x.shape for n in (1, size))))
    return result


def _concat(code: Code, step: Apply, *parts: Tensor) -> Tensor | None:
    result, start = code.output(step.outputs[0]), 0
    axis = axis_of(step.node.attributes["axis"], len(result.shape))
    if any(len(part.shape) != len(result.shape) for part in parts):
        return None
    if sum(part.shape[axis] for part in parts) != result.shape[axis]:
        return None
    for part in parts:
        if (place := result.part(axis, start, part.shape[axis])).shape != part.shape:
            return None
        code.store(place, part)
        start += part.shape[axis]
    return result


def take(code: Code, x: Tensor, axis: int, indexes: Sequence[int], result: Callable[[], Stored]) -> Stored | None:
    """The slices at constant indexes along an axis, if those make up a few evenly spaced runs."""
    runs: list[tuple[int, int, int]] = []
    start = 0
    while start < len(indexes):
        step, stop = indexes[start + 1] - indexes[start] if start + 1 < len(indexes) else 1, start + 1
        # A jump is cheaper as the border between two runs than as the step of one.
        while stop < len(indexes) and indexes[stop] - indexes[stop - 1] == step and (abs(step) <= 1 or start == 0):
            stop += 1
        runs.append((start, stop - start, step))
        start = stop
        if len(runs) > _MOST_RUNS:
            return None
    source = code.stored(x)
    if len(runs) == 1:
        return source.part(axis, indexes[0], len(indexes), runs[0][2])
    destination = result()
    for start, count, step in runs:
        code.store(destination.part(axis, start, count), source.part(axis, indexes[start], count, step))
    return destination


def _pad(code: Code, step: Apply, x: Tensor, _: Tensor, value: Tensor | None = None, *__: Tensor | None) -> Any:
    pads, axes = [*_parameters(step), None, None][1:4:2]
    assert pads is not None
    chosen = range(len(x.shape)) if axes is None else axes_of(integers(axes), len(x.shape))
    widths, mode = integers(pads), step.node.attributes["mode"]
    margins = dict(zip(chosen, zip(widths[: len(chosen)], widths[len(chosen) :], strict=True), strict=True))
    result = inside = code.output(step.outputs[0])
    padded = tuple(size + sum(margins.get(axis, ())) for axis, size in enumerate(x.shape))
    if min(widths) < 0 or padded != result.shape or (value is not None and value.size != 1):
        return None
    if mode == "constant":
        fill = code.constant(np.zeros((), x.dtype)) if value is None else code.reshaped(value, ())
        for axis, (low, high) in margins.items():
            code.store(inside.part(axis, 0, low), fill)
            code.store(inside.part(axis, low + x.shape[axis], high), fill)
            inside = inside.part(axis, low, x.shape[axis])
        code.store(inside, x)
        return result
    if mode not in ("reflect", "edge", "wrap"):
        return None
    for axis, margin in margins.items():
        indexes = np.pad(np.arange(x.shape[axis]), margin, mode).tolist()
        shape = (*x.shape[:axis], len(indexes), *x.shape[axis + 1 :])
        taken = take(code, x, axis, indexes, lambda: result if shape == padded else code.allocate(x.dtype, shape))  # noqa: B023
        if taken is None:
            return None
        x = taken
    return x


def _shuffled_or(rule: Callable[..., Any] | None) -> Callable[..., Any]:
    return lambda *arguments: shuffle(*arguments) or (rule and rule(*arguments))


_LARGE: dict[str, Any] = {
    **dict.fromkeys(["Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Split"], _view),
    **dict.fromkeys(["Trilu", "DepthToSpace", "SpaceToDepth", "ReverseSequence", "CenterCropPad"]),
    "Slice": _slice,
    "Expand": _expand,
    "Tile": _tile,
    "Concat": _concat,
    "Pad": _pad,
}
RULES: dict[str, Any] = {
    **{kind: _shuffled_or(rule) for kind, rule in _LARGE.items()},
    "ConstantOfShape": _fill,
}
