"""What the neural-network and machine-learning families share."""

from __future__ import annotations

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import DType
from flowgraph.ir.graph import Value
from flowgraph.ir.types import UNKNOWN, Shape, TensorType, Type


def like(result: Array, x: Array) -> Array:
    return result.astype(x.dtype, copy=False)


def per_channel(values: Array, rank: int) -> Array:
    """A vector shaped to broadcast along axis 1 of a tensor of that rank."""
    return values.reshape(-1, *[1] * (rank - 2))


def tensor(dtype: DType | None, shape: Shape | None = None) -> Type:
    return UNKNOWN if dtype is None else TensorType(dtype, shape)


def sizes_of(value: Value, rank: int) -> Shape:
    """The static shape of an input that the kernel accepts at this rank only."""
    return value.static_shape if value.static_shape is not None and len(value.static_shape) == rank else (None,) * rank
