"""`x.at[index].set(value)` and its kin."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.builder.indexing import Picked, bounds_of, broadcast_to, entries_of, is_array, is_whole_axis, matching
from flowgraph.builder.operands import Operand
from flowgraph.builder.promotion import as_promoted, astype, converted, is_promotable, is_python_number
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.dtypes import kind_of, name_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ir.syntax import is_weak


def update(b: Wiring, x: Value, key: Any, value: Operand, reduction: str) -> Any:
    value = _as_element(b, x, value, reduction)
    if isinstance(key, Value) and key.dtype == bool and key.ndim == x.ndim is not None and value.ndim == 0:
        # No size depends on the data this way.
        return np.where(matching(b, key, b.op("Shape", x)), _basic(b, x, [], value, reduction), x)
    entries = entries_of(b, x, key)
    if not any(map(is_array, entries)):
        return _basic(b, x, entries, value, reduction)
    picked = Picked(b, x, entries)
    if value.ndim != 0:
        value = picked.as_gathered(broadcast_to(b, value[None], b.op("Shape", picked.elements()[None]))[0])
    else:
        value = b.op("Expand", value, picked.gathered_shape())
    changed = picked.as_sliced(b.op("ScatterND", picked.rows, picked.places, value, reduction=reduction))
    return changed if picked.sliced is x else _basic(b, x, picked.slices, changed, "none")


def _as_element(b: Wiring, x: Value, value: Operand, reduction: str) -> Any:
    if x.dtype is None:
        return b.op("CastLike", value, x)
    if reduction != "none" and is_promotable([x, value]):
        common = np.result_type(x.dtype, as_promoted(value))
        if not np.can_cast(common, x.dtype, "same_kind"):
            raise BuildError(f"Updating {x!r} would give {name_of(common)}. Convert one side with `.astype(...)`.")
    must_fit = is_weak(value) and kind_of(x.dtype) == "int" and type(as_promoted(value)) is int
    if must_fit or (is_python_number(value) and kind_of(x.dtype) == "float"):
        return converted(b, value, x.dtype)
    return astype(b, value, x.dtype)


def _basic(b: Wiring, x: Value, entries: list[Any], value: Value, reduction: str) -> Any:
    pattern, numbers = "", []
    for entry in entries:
        if isinstance(entry, Value):
            mark, given = "i", [entry]
        elif isinstance(entry, slice):
            mark, given = (":", []) if is_whole_axis(entry) else ("s", bounds_of(b, x, entry))
        else:
            mark, given = "+" if entry is None else ".", []
        pattern += mark
        numbers += given
    return b.op("flowgraph.UpdateSlice", x, value, *numbers, pattern=pattern, reduction=reduction)
