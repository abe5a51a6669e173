"""Ops that make a tensor from a few numbers."""

from __future__ import annotations

import math

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import from_code
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Trait
from flowgraph.ir.types import TensorType, Type
from flowgraph.ops.common import described_shape, integers, is_narrow, single
from flowgraph.ops.registry import kernel

_ZERO = np.zeros(1, np.float32)


def _filled_type(node: Node) -> list[Type]:
    return [TensorType(node.attributes.get("value", _ZERO).dtype, described_shape(node.input(0)))]


@kernel("ConstantOfShape", infer=_filled_type, traits=Trait.FILLS)
def constant_of_shape(shape: Array, *, value: Array = _ZERO) -> Array:
    return np.full(integers(shape), value.reshape(()), value.dtype)


@kernel("Range")
def range_(start: Array, limit: Array, delta: Array, *, stash_type: int) -> Array:
    first, last, step = single(start, "start"), single(limit, "limit"), single(delta, "delta")
    if step == 0 or not math.isfinite((last - first) / step):
        raise ValueError(f"there is no range from {first} to {last} in steps of {step}")
    count = -((first - last) // step) if start.dtype.kind == "i" else math.ceil((last - first) / step)
    # np.arange would wrap a count near 2**63 around to 0, where np.empty refuses it.
    result = np.empty(max(count, 0), start.dtype)
    if start.dtype.kind == "i":
        result[:] = np.arange(len(result)) * step + first
    else:
        working = from_code(stash_type) if is_narrow(start.dtype) else np.dtype(np.float64)
        result[:] = np.arange(len(result)).astype(working) * working.type(step) + working.type(first)
    return result


@kernel("EyeLike", traits=Trait.FILLS | Trait.FLAT)
def eye_like(like: Array, *, k: int, dtype: int | None = None) -> Array:
    if like.ndim != 2:
        raise ValueError(f"it needs rank 2, but has rank {like.ndim}")
    return np.eye(like.shape[0], like.shape[1], k, like.dtype if dtype is None else from_code(dtype))
