"""What the kernels and upgrades of several op families share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, wraps
from importlib import import_module
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import DType, kind_of
from flowgraph.ir.graph import Value
from flowgraph.ir.op import Call, Emitter
from flowgraph.ir.types import Shape
from flowgraph.ops.registry import lookup, upgrade

WHOLE = slice(None)
# No numpy array has more axes.
_HIGHEST_RANK = 64
# For each `round_mode`: the least mantissa, of those in [0.5, 1), that goes to the next power of two.
ROUNDS_UP_FROM = {"up": math.nextafter(0.5, 1), "nearest": 0.75, "down": 1.0}


def axis_of(axis: int, rank: int) -> int:
    """An axis as counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis + rank if axis < 0 else axis


def axes_of(axes: Sequence[int], rank: int) -> list[int]:
    counted = [axis_of(axis, rank) for axis in axes]
    if len(set(counted)) < len(counted):
        raise ValueError(f"the axes {list(axes)} name an axis twice")
    return counted


def integers(vector: Array) -> list[int]:
    """The entries of a shape or a list of axes. Exporters also write a single one as a scalar."""
    if vector.ndim > 1:
        raise ValueError(f"a list of sizes or axes must be a vector, but has the shape {vector.shape}")
    entries: list[int] = vector.tolist() if vector.ndim else [vector.item()]
    return entries


def single(x: Array, what: str) -> Any:
    """The Python value of an input that stands for one number."""
    if x.size != 1:
        raise ValueError(f"{what} must have one element, but has the shape {x.shape}")
    return x.item()


def choice(what: str, given: Any, table: dict[Any, Any]) -> Any:
    """The entry of a table that an attribute selects."""
    if given not in table:
        raise ValueError(f"{what} is {given!r}, but must be one of {', '.join(map(repr, table))}")
    return table[given]


@cache
def limits(dtype: DType) -> Any:
    """The `min`, `max` and `bits` of an integer or float type, of low precision or not."""
    # Whoever has made such a dtype has imported ml_dtypes, which is slow.
    library = import_module(dtype.type.__module__)
    return library.iinfo(dtype) if kind_of(dtype) == "int" else library.finfo(dtype)


def width_of(dtype: DType) -> int:
    """In bits. A number of fewer than eight still takes a byte of an array."""
    return int(limits(dtype).bits) if kind_of(dtype) in ("int", "float") else 8 * dtype.itemsize


def is_narrow(dtype: DType) -> bool:
    """Whether it is a float in which intermediate results would lose too much."""
    return dtype.itemsize < 4 and kind_of(dtype) == "float"


def widened(x: Array) -> Array:
    return x.astype(np.float32) if is_narrow(x.dtype) else x


def truncated(x: Array, dtype: DType, least: int, most: int) -> Any:
    """Floats as integers from `least` to `most`: towards zero, held at those bounds, and 0 for NaN."""
    # Unlike `most` itself, these are exact in every float from float32 on.
    x, low, beyond = widened(x), float(least), float(most + 1)
    if (low <= x < beyond) if x.ndim == 0 else (x.size == 0 or (low <= x.min() and x.max() < beyond)):
        return x.astype(dtype)
    result = np.where((low <= x) & (x < beyond), x, 0).astype(dtype)
    result[x < low], result[x >= beyond] = least, most
    return result[()]


def at_least_float32(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a kernel work on narrow floats in float32, and round its result once."""

    @wraps(function)
    def run(x: Array, *rest: Array | None, **attributes: Any) -> Any:
        if not is_narrow(x.dtype):
            return function(x, *rest, **attributes)
        wide = [None if each is None else widened(each) for each in (x, *rest)]
        return function(*wide, **attributes).astype(x.dtype)

    return run


def emitted_in_float32(function: Callable[..., Any]) -> Callable[..., Any]:
    """`at_least_float32` for a decomposition with one result. It declines if the first input's dtype is not known."""

    def emit(b: Emitter, *inputs: Any, **attributes: Any) -> Any:
        if (dtype := inputs[0].dtype) is None:
            return None
        wide = [x.astype(np.float32) if x is not None and x.dtype == dtype and is_narrow(dtype) else x for x in inputs]
        result = function(b, *wide, **attributes)
        return None if result is None else result.astype(dtype)

    return emit


def attributes_become_inputs(name: str, before: int, *moved: str) -> None:
    """Upgrades the versions of an op in which its last inputs were the integer attributes `moved`."""

    @upgrade(name, before=before)
    def body(b: Emitter, call: Call) -> Any:
        kept = dict(call.attributes)
        inputs = [b.literal(np.ravel(kept.pop(each)), "int64") if each in kept else None for each in moved]
        return b.op(lookup(name, version=before), *call.inputs, *inputs, outputs=call.outputs, **kept)


def literal_like(b: Emitter, number: float, like: Value | None) -> Any:
    """An old version's float attribute as an input with the dtype of another."""
    if like is None or like.dtype is None:
        return b.op("CastLike", number, like)
    with np.errstate(over="ignore"):
        return b.literal(np.array(number).astype(like.dtype))


def in_float64_if_integer(b: Emitter, name: str, x: Value | None, *rest: Any, **attributes: Any) -> Any:
    """Emits an op whose old versions took integers, though its current one does not."""
    if x is None or x.dtype is None or kind_of(x.dtype) != "int":
        return b.op(name, x, *rest, **attributes)
    return b.op("Cast", b.op(name, b.op("Cast", x, to="float64"), *rest, **attributes), to=x.dtype)


def described_shape(sizes: Value, least: int = 0) -> Shape | None:
    """As much as is known before a run of the shape that a vector lists."""
    if (elements := sizes.facts.elements) is not None and elements.size <= _HIGHEST_RANK:
        return tuple(None if isinstance(n, int) and n < least else n for n in elements.reshape(-1).tolist())
    match sizes.static_shape:
        case (int(rank),) if rank <= _HIGHEST_RANK:
            return (None,) * rank
    return None
