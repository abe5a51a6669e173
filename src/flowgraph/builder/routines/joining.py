"""Functions that join tensors, or cut one into several."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from flowgraph.builder.operands import Operand, is_list
from flowgraph.builder.promotion import as_promoted, as_tensor, is_python_number, promoted
from flowgraph.builder.routines.arranging import at_least
from flowgraph.builder.routines.table import Lifted, routine, rows
from flowgraph.builder.routines.tools import along, axis_in, rank, whole_number
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value


@routine("concatenate")
def _concatenate(b: Wiring, parts: Sequence[Operand], axis: int | None = 0, *, dtype: Any = None) -> Any:
    parts = [x if is_python_number(x) or isinstance(x, Value) else as_tensor(b, x) for x in parts]
    if dtype is not None:
        if not all(np.can_cast(np.result_type(as_promoted(x)), dtype, "same_kind") for x in parts):
            raise BuildError(f"The parts cannot be joined as {np.dtype(dtype)}. Convert them with `.astype(...)`.")
        parts = [as_tensor(b, x).astype(dtype) for x in parts]
    parts = promoted(b, parts)
    return _concatenate(b, [np.ravel(x) for x in parts]) if axis is None else b.op("Concat", *parts, axis=axis)


@routine("stack")
def _stack(b: Wiring, arrays: Lifted, axis: int = 0, *, dtype: Any = None) -> Any:
    return _concatenate(b, [np.expand_dims(x, axis) for x in arrays], axis, dtype=dtype)


def _stack_along(count: int, axis: int, b: Wiring, arrays: Lifted, *, dtype: Any = None) -> Any:
    parts = [at_least(count, x) for x in arrays]
    return _concatenate(b, parts, min(axis, parts[0].ndim - 1), dtype=dtype)


@routine("column_stack")
def _column_stack(b: Wiring, arrays: Lifted) -> Any:
    return _concatenate(b, [x if rank(x) > 1 else at_least(2, x).T for x in arrays], 1)


@routine("append")
def _append(b: Wiring, x: Lifted, values: Lifted, axis: int | None = None) -> Any:
    return _concatenate(b, [x, values], axis)


@routine("block")
def _block(b: Wiring, blocks: Any) -> Any:
    def depth(part: Any) -> int:
        depths = set(map(depth, part)) if isinstance(part, list) else {-1}
        if len(depths) != 1 or isinstance(part, tuple):
            raise BuildError("`block` takes lists that are not empty, and all nested to the same depth.")
        return depths.pop() + 1

    def joined(part: Any, levels: int) -> Any:
        if not levels:
            return as_tensor(b, part)
        parts = [joined(each, levels - 1) for each in part]
        count = max(levels, *map(rank, parts))
        return _concatenate(b, [x[(None,) * (count - x.ndim)] for x in parts], -levels)

    return joined(blocks, depth(blocks))


@routine("split")
def _split(b: Wiring, x: Lifted, indices_or_sections: Any, axis: int = 0) -> Any:
    if _are_places(sections := indices_or_sections):
        return [along(x, axis, slice(start, stop)) for start, stop in pairwise([None, *sections, None])]
    count = whole_number("sections", sections, 1)
    # Left to itself, Split would make the last section shorter.
    sizes = b.op("Gather", b.op("Shape", x), [axis] * count) // count
    pieces = b.op("Split", x, sizes, axis=axis, outputs=count, name="split_into_equal_sections")
    return [pieces] if count == 1 else pieces


def _are_places(sections: Any) -> bool:
    return is_list(sections) or (isinstance(sections, Value) and sections.ndim == 1)


@routine("array_split")
def _array_split(b: Wiring, x: Lifted, indices_or_sections: Any, axis: int = 0) -> Any:
    if not _are_places(places := indices_or_sections):
        least, longer = divmod(x.shape[axis_in(x, axis)], whole_number("sections", places, 1))
        places = [least * number + np.minimum(number, longer) for number in range(1, places)]
    return _split(b, x, places, axis)


@routine("unstack")
def _unstack(b: Wiring, x: Lifted, *, axis: int = 0) -> Any:
    return tuple(np.moveaxis(x, axis, 0))


rows({
    "dstack": partial(_stack_along, 3, 2),
    "hsplit": lambda b, x, indices_or_sections: _split(b, x, indices_or_sections, min(rank(x, 1) - 1, 1)),
    "hstack": partial(_stack_along, 1, 1),
    "vsplit": lambda b, x, indices_or_sections: _split(b, x, indices_or_sections, -rank(x, 2)),
    "vstack": partial(_stack_along, 2, 0),
})  # fmt: skip
