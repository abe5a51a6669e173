"""Functions that make a tensor from a few numbers, or that tell of dtypes."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from flowgraph.builder.indexing import as_index, broadcast_to, integers
from flowgraph.builder.operands import Operand, constant_array, holds_tensors
from flowgraph.builder.promotion import as_promoted, as_tensor, astype, dtype_of
from flowgraph.builder.routines.table import Lifted, routine, rows
from flowgraph.builder.routines.tools import one_of, positions, rank, require
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.dtypes import as_dtype, kind_of
from flowgraph.ir.graph import Value


@routine("full_like")
def _full_like(
    b: Wiring, x: Lifted, fill_value: Operand, dtype: Any = None, *, shape: Any = None, device: str | None = None
) -> Any:
    one_of("device", device, (None, "cpu"))
    dtype, sizes = x.dtype if dtype is None else as_dtype(dtype), np.shape(x) if shape is None else integers(b, shape)
    if dtype is None or holds_tensors(fill_value):
        filler = b.op("CastLike", fill_value, x) if dtype is None else astype(b, as_tensor(b, fill_value), dtype)
        return broadcast_to(b, filler, sizes)
    # numpy casts anything else as `astype` does, but a Python integer must fit.
    must_fit = type(fill_value) is int and kind_of(dtype) != "bool"
    fill = constant_array(fill_value, dtype if must_fit else None).astype(dtype)
    if fill.ndim or kind_of(dtype) in ("string", "complex"):
        return broadcast_to(b, b.literal(fill), sizes)
    return b.op("ConstantOfShape", sizes, value=fill.reshape(1))


def _filled(fill: int, b: Wiring, x: Lifted, dtype: Any = None, *, shape: Any = None, device: str | None = None) -> Any:
    return _full_like(b, x, fill, dtype, shape=shape, device=device)


@routine("linspace")
def linspace(
    b: Wiring, start: Operand, stop: Operand, num: Operand = 50, endpoint: bool = True, retstep: bool = False,
    dtype: Any = None, axis: int = 0, *, device: str | None = None,
) -> Any:  # fmt: skip
    one_of("device", device, (None, "cpu"))
    working = np.result_type(as_promoted(start), as_promoted(stop), 1.0)
    first, last = (as_tensor(b, each).astype(working) for each in (start, stop))
    count = astype(b, as_index(b, num), "int64")
    gaps, span = require(b, count, count >= 0, "`linspace` takes no negative count") - int(endpoint), last - first
    step = span / np.maximum(gaps, 1).astype(working)
    places = positions(b, gaps + int(endpoint))[(..., *[None] * rank(span))]
    points = places.astype(working) * step + first
    points = np.moveaxis(np.where((places == gaps) & (gaps > 0), last, points), 0, axis)
    if dtype is not None:
        points = (np.floor(points) if kind_of(as_dtype(dtype)) == "int" else points).astype(dtype)
    return (points, np.where(gaps > 0, step, np.nan)) if retstep else points


@routine("logspace")
def _logspace(
    b: Wiring, start: Operand, stop: Operand, num: Operand = 50, endpoint: bool = True, base: Operand = 10.0
) -> Any:
    rank(as_tensor(b, base), 0, 0)
    return base ** linspace(b, start, stop, num, endpoint)


@routine("vander")
def _vander(b: Wiring, x: Lifted, N: Operand = None, increasing: bool = False) -> Any:
    rank(x, 1, 1)
    powers = positions(b, x.shape[0] if N is None else N)
    table = np.where(powers == 0, np.int64(1), x[:, None]).cumprod(1)
    return table if increasing else table[:, ::-1]


def _as_dtype(x: Any) -> Any:
    return as_promoted(x) if isinstance(x, Value) else x


rows({
    "can_cast": lambda b, x, to, casting="safe": np.can_cast(np.dtype(dtype_of(x)), to, casting),
    "empty_like": partial(_filled, 0),
    "ones_like": partial(_filled, 1),
    "result_type": lambda b, *operands: np.result_type(*map(_as_dtype, operands)),
    "zeros_like": partial(_filled, 0),
})  # fmt: skip
