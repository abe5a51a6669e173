"""numpy's functions on tensors, by numpy's names. Operators, methods and `np.sin(tensor)` all end here.

Those that arrange elements are defined here, and the others in `ufuncs` and `reductions`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np

from flowgraph.builder import reductions, ufuncs, variables
from flowgraph.builder.clashes import refuse_clashes
from flowgraph.builder.indexing import as_index, broadcast_to, getitem, integers
from flowgraph.builder.operands import Operand, call, constant_array, is_list, listed
from flowgraph.builder.promotion import as_arrays, astype, promoted
from flowgraph.builder.sizes import length_of, shape_of
from flowgraph.builder.updating import update
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.dtypes import as_dtype, kind_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import PENDING, Value


def _rank(x: Value, function: str) -> int:
    if x.ndim is None:
        raise BuildError(f"`{function}` needs the rank of {x!r}. Give its placeholder a shape, or use `b.op`.")
    return x.ndim


def _axis(x: Value, axis: Any, rank: int) -> int:
    """An axis, counted from the front."""
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise BuildError(f"{axis!r} is not one of {rank} axes of {x!r}. Give an integer from {-rank} to {rank - 1}.")
    return int(axis) % rank


def _transpose(b: Wiring, x: Value, axes: int | Sequence[int] | None = None) -> Any:
    order = None if axes is None else listed(axes)
    return b.op("Transpose", x, perm=order and [_axis(x, axis, len(order)) for axis in order])


def _swapaxes(b: Wiring, x: Value, first: int, second: int) -> Any:
    axes = list(range(_rank(x, "swapaxes")))
    first, second = _axis(x, first, len(axes)), _axis(x, second, len(axes))
    axes[first], axes[second] = axes[second], axes[first]
    return _transpose(b, x, axes)


def _concatenate(b: Wiring, parts: Sequence[Operand], axis: int | None = 0) -> Any:
    parts = promoted(b, list(parts))
    return _concatenate(b, [np.ravel(x) for x in parts]) if axis is None else b.op("Concat", *parts, axis=axis)


def _stack(b: Wiring, parts: Sequence[Operand], axis: int = 0) -> Any:
    return _concatenate(b, [np.expand_dims(x, axis) for x in as_arrays(parts)], axis)


def _split(b: Wiring, x: Value, sections: Any, axis: int = 0) -> Any:
    if is_list(sections):
        return [_along(x, axis, slice(start, stop)) for start, stop in pairwise([None, *sections, None])]
    if not isinstance(sections, int | np.integer) or sections < 1:
        raise BuildError(f"`split` takes a positive integer or a list of positions, and not {sections!r:.60}.")
    # Left to itself, Split would make the last section shorter.
    sizes = b.op("Gather", b.op("Shape", x), [axis] * sections) // int(sections)
    pieces = b.op("Split", x, sizes, axis=axis, outputs=int(sections), name="split_into_equal_sections")
    return [pieces] if sections == 1 else pieces


def _along(x: Value, axis: int, index: Any) -> Value:
    whole = slice(None)
    return x[(*[whole] * axis, index)] if axis >= 0 else x[(..., index, *[whole] * (-axis - 1))]


def _roll(b: Wiring, x: Value, shift: Operand, axis: int | Sequence[int] | None = None) -> Any:
    if axis is None:
        return _roll(b, x, shift, 0) if x.ndim == 1 else _roll(b, x.ravel(), shift, 0).reshape(b.op("Shape", x))
    shifts, axes = listed(shift), listed(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise BuildError(f"`roll` is given {len(shifts)} shifts for {len(axes)} axes. Give one, or one for each.")
    for each, along in zip(shifts, axes) if len(shifts) == len(axes) else product(shifts, axes):
        size = b.op("Gather", b.op("Shape", x), along)
        period = np.maximum(size, 1)
        steps = integers(b, each).reshape(()) % period
        x = b.op("Gather", x, (b.op("Range", 0, size, 1) - steps) % period, axis=along)
    return x


def _full_like(b: Wiring, x: Value, fill_value: Operand, dtype: Any = None) -> Any:
    dtype, shape = x.dtype if dtype is None else as_dtype(dtype), b.op("Shape", x)
    if dtype is None or isinstance(fill_value, Value):
        filler = b.op("CastLike", fill_value, x) if dtype is None else astype(b, fill_value, dtype)
        return broadcast_to(b, filler, shape)
    # numpy casts anything else as `astype` does, but a Python integer must fit.
    must_fit = type(fill_value) is int and kind_of(dtype) != "bool"
    fill = constant_array(fill_value, dtype if must_fit else None).astype(dtype)
    if fill.ndim or kind_of(dtype) in ("string", "complex"):
        return broadcast_to(b, b.literal(fill), shape)
    return b.op("ConstantOfShape", shape, value=fill.reshape(1))


def _take(b: Wiring, x: Value, indices: Operand, axis: int | None = None) -> Any:
    return b.op("Gather", x.ravel() if axis is None else x, as_index(b, indices), axis=0 if axis is None else axis)


# Each takes a builder, then numpy's own arguments.
_TABLE: dict[str, Callable[..., Any]] = {
    **ufuncs.TABLE,
    **reductions.TABLE,
    "assign": variables.assign,
    "assign_add": variables.assign_add,
    "broadcast_to": lambda b, x, shape: broadcast_to(b, x, integers(b, shape)),
    "concatenate": _concatenate,
    "expand_dims": lambda b, x, axis: b.op("Unsqueeze", x, integers(b, axis)),
    "full_like": _full_like,
    "getitem": getitem,
    "ones_like": lambda b, x, dtype=None: _full_like(b, x, 1, dtype),
    "ravel": lambda b, x: b.op("Reshape", x, [-1]),
    "reshape": lambda b, x, shape: b.op("Reshape", x, integers(b, shape), allowzero=1),
    "roll": _roll,
    "shape": lambda b, x: b.op("Shape", x),
    "size": lambda b, x: b.op("Size", x),
    "split": _split,
    "squeeze": lambda b, x, axis=None: b.op("Squeeze", x, None if axis is None else integers(b, axis)),
    "stack": _stack,
    "swapaxes": _swapaxes,
    "take": _take,
    "transpose": _transpose,
    "update": update,
    "zeros_like": lambda b, x, dtype=None: _full_like(b, x, 0, dtype),
}


def _on_tensors(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a function a builder for the graph of its tensors, and makes it one edit."""

    def on_tensors(*arguments: Any, **options: Any) -> Any:
        given = [*arguments, *options.values()]
        flat = [each for entry in given for each in (entry if isinstance(entry, list | tuple) else [entry])]
        tensors = [each for each in flat if isinstance(each, Value) and each is not PENDING]
        if not tensors:
            raise BuildError(f"`{name}` has only PENDING operands, which belong to no graph. Use `b.op`.")
        b = Wiring(tensors[0].node.graph)
        with b.graph.transaction():
            first = len(b.graph.nodes)
            result = call(function, f"On tensors, `{name}` takes only its usual arguments", b, *arguments, **options)
            refuse_clashes(b.graph.nodes[first:])
            return result

    return on_tensors


def functions() -> dict[str, Callable[..., Any]]:
    edits = {name: _on_tensors(name, function) for name, function in _TABLE.items()}
    return edits | {"ndarray.shape": shape_of, "ndarray.length": length_of, "emitter": Wiring}
