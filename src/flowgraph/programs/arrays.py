"""numpy's ways to make an array, for sizes and elements that may be tensors. Outside a graph they are numpy's own."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.builder.indexing import broadcast_to, integers
from flowgraph.builder.operands import Operand
from flowgraph.builder.promotion import astype, is_whole
from flowgraph.builder.routines.table import caller
from flowgraph.ir.graph import Value
from flowgraph.ir.nests import flatten
from flowgraph.programs.function import builder_in_use


def asarray(data: Any, dtype: Any = None) -> Any:
    """A tensor of an array, or of nested lists of numbers and tensors."""
    if (b := builder_in_use(data)) is None:
        return np.asarray(data, dtype)
    if not _holds_tensors(data):
        return b.literal(np.asarray(data, dtype))
    if not isinstance(data, Value):
        data = np.stack([asarray(each) for each in data])
    return data if dtype is None else astype(b, data, dtype)


def full(shape: Any, fill_value: Operand, dtype: Any = None) -> Any:
    if (b := builder_in_use(_sizes(shape), fill_value)) is None:
        return np.full(shape, fill_value, dtype)
    sizes = integers(b, shape)
    if _holds_tensors(fill_value) or (fill := np.asarray(fill_value, dtype)).ndim or fill.dtype.kind not in "biuf":
        return broadcast_to(b, asarray(fill_value, dtype) if _holds_tensors(fill_value) else b.literal(fill), sizes)
    return b.op("ConstantOfShape", sizes, value=fill.reshape(1))


def zeros(shape: Any, dtype: Any = None) -> Any:
    return full(shape, 0, float if dtype is None else dtype)


def ones(shape: Any, dtype: Any = None) -> Any:
    return full(shape, 1, float if dtype is None else dtype)


def arange(start: Operand, stop: Operand = None, step: Operand = 1, dtype: Any = None) -> Any:
    bounds = (0, start, step) if stop is None else (start, stop, step)
    if (b := builder_in_use(*bounds)) is None:
        return np.arange(*bounds, dtype=dtype)
    wide = int if all(map(is_whole, bounds)) else float
    return astype(b, b.op("Range", *(astype(b, each, wide) for each in bounds)), wide if dtype is None else dtype)


def linspace(start: Operand, stop: Operand, num: Operand = 50, *more: Any, **options: Any) -> Any:
    if (b := builder_in_use(start, stop, num)) is None:
        return np.linspace(start, stop, num, *more, **options)
    with b.graph.transaction():
        return caller("linspace")(b, start, stop, num, *more, **options)


def eye(N: Operand, M: Operand = None, k: Operand = 0, dtype: Any = None) -> Any:
    dtype = float if dtype is None else dtype
    if (b := builder_in_use(N, M, k)) is None:
        return np.eye(N, M, k, dtype)
    rows, columns = (b.op("Range", 0, integers(b, size).reshape(()), 1) for size in (N, N if M is None else M))
    return (rows[:, None] + k == columns).astype(dtype)


def _holds_tensors(data: Any) -> bool:
    return any(isinstance(each, Value) for each in flatten(data).leaves)


def _sizes(shape: Any) -> Any:
    """The `shape` of a tensor with open sizes is no tuple."""
    return getattr(shape, "tensor", shape)
