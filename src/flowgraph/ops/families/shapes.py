"""Ops that read a tensor's shape, or give its elements another arrangement."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.graph import Node, Value
from flowgraph.ir.op import Emitter, Trait
from flowgraph.ir.types import UNKNOWN, Dimension, TensorType, Type, broadcast, without_shape
from flowgraph.ops.common import attributes_become_inputs, axes_of, choice, described_shape, integers
from flowgraph.ops.registry import decomposition, kernel

_VIEW = Trait.VIEW | Trait.MOVES | Trait.SAFE

attributes_become_inputs("Squeeze", 13, "axes")
attributes_become_inputs("Unsqueeze", 13, "axes")


@kernel("Shape", traits=Trait.MEASURES | Trait.SAFE)
def shape_of(data: Array, *, start: int, end: int | None = None) -> Array:
    return np.array(data.shape[start:end], np.int64)


@kernel("Size", traits=Trait.MEASURES | Trait.SAFE)
def size_of(data: Array) -> Any:
    return np.int64(data.size)


def _reshaped_type(node: Node) -> list[Type]:
    data, wanted = node.input(0), described_shape(node.input(1), least=-1)
    if data.dtype is None or wanted is None:
        return [UNKNOWN if data.dtype is None else TensorType(data.dtype)]
    old = dict(enumerate(data.static_shape or ()))
    copied = [] if node.attributes["allowzero"] else [axis for axis, size in enumerate(wanted) if size == 0]
    rest = None
    if data.static_shape is not None:
        # A copied size cancels out, so it need not be known.
        have = [size for axis, size in old.items() if axis not in copied]
        given = [size for axis, size in enumerate(wanted) if axis not in copied and size != -1]
        rest = _quotient(have, given)
    sizes = [old.get(axis) if axis in copied else rest if size == -1 else size for axis, size in enumerate(wanted)]
    return [TensorType(data.dtype, tuple(sizes))]


def _quotient(above: list[Dimension], below: list[Dimension]) -> int | None:
    dividend, divisor = ([size for size in sizes if isinstance(size, int)] for sizes in (above, below))
    if (dividend, divisor) != (above, below) or 0 in divisor:
        return None
    return math.prod(dividend) // math.prod(divisor)


@kernel("Reshape", infer=_reshaped_type, traits=_VIEW)
def reshape(data: Array, shape: Array, *, allowzero: int) -> Array:
    sizes = integers(shape)
    if sizes and min(sizes) < -1:
        raise ValueError(f"the shape {sizes} has a size below -1")
    if not allowzero and 0 in sizes:
        if 0 in sizes[data.ndim :]:
            raise ValueError(f"a 0 in the shape {sizes} stands for an axis that the data lacks")
        sizes = [size or data.shape[axis] for axis, size in enumerate(sizes)]
    if allowzero and 0 in sizes and -1 in sizes:
        # ONNX leaves this open. TensorFlow infers the size as if the empty axes were not there.
        sizes[sizes.index(-1)] = math.prod(filter(None, data.shape)) // math.prod(size for size in sizes if size > 0)
    return data.reshape(sizes)


@kernel("Flatten", traits=_VIEW)
def flatten(data: Array, *, axis: int) -> Array:
    if abs(axis) > data.ndim:
        raise ValueError(f"axis {axis} is out of range for rank {data.ndim}")
    return data.reshape(math.prod(data.shape[:axis]), math.prod(data.shape[axis:]))


@kernel("Squeeze", traits=_VIEW)
def squeeze(data: Array, axes: Array | None = None) -> Array:
    return np.asarray(data).squeeze(None if axes is None else tuple(integers(axes)))


@kernel("Unsqueeze", traits=_VIEW)
def unsqueeze(data: Array, axes: Array) -> Array:
    sizes = list(data.shape)
    for axis in sorted(axes_of(integers(axes), data.ndim + axes.size)):
        sizes.insert(axis, 1)
    return data.reshape(sizes)


def _transposed_type(node: Node) -> list[Type]:
    """ONNX's rule lets `perm` leave axes out."""
    data, order = node.input(0), node.attributes.get("perm")
    if data.dtype is None or (shape := data.static_shape) is None:
        return [without_shape(data.type)]
    order = range(len(shape))[::-1] if order is None else order
    is_valid = sorted(order) == list(range(len(shape)))
    return [TensorType(data.dtype, tuple(shape[axis] for axis in order) if is_valid else None)]


@kernel("Transpose", infer=_transposed_type, traits=Trait.MOVES | Trait.SAFE)
def transpose(data: Array, *, perm: tuple[int, ...] | None = None) -> Array:
    return np.asarray(data).transpose(perm)


def _expanded_type(node: Node) -> list[Type]:
    data, wanted = node.input(0), described_shape(node.input(1))
    return [UNKNOWN if data.dtype is None else TensorType(data.dtype, broadcast([data.static_shape, wanted]))]


@kernel("Expand", infer=_expanded_type, traits=Trait.MOVES | Trait.FILLS | Trait.SAFE)
def expand(data: Array, shape: Array) -> Array:
    sizes = np.broadcast_shapes(data.shape, tuple(integers(shape)))
    if sizes == data.shape:
        return data
    # A view would hide an absurd size from the allocator, and leave the next op to work through it for ever.
    result = np.empty(sizes, data.dtype)
    result[...] = data
    return result


@kernel("Tile", traits=Trait.MOVES | Trait.FILLS)
def tile(data: Array, repeats: Array) -> Array:
    counts = integers(repeats)
    if len(counts) != data.ndim or min(counts, default=0) < 0:
        raise ValueError(f"the repeats {counts} must be one count, 0 or more, for each of {data.ndim} axes")
    result = np.empty([n for pair in zip(counts, data.shape) for n in pair], data.dtype)
    result[...] = data.reshape([n for size in data.shape for n in (1, size)])
    return result.reshape([count * size for count, size in zip(counts, data.shape)])


@kernel("DepthToSpace", traits=Trait.MOVES)
def depth_to_space(data: Array, *, blocksize: int, mode: str) -> Array:
    batch, channels, height, width = _image_shape(data, blocksize)
    depth = channels // blocksize**2
    forms = {
        "DCR": ((blocksize, blocksize, depth), (0, 3, 4, 1, 5, 2)),
        "CRD": ((depth, blocksize, blocksize), (0, 1, 4, 2, 5, 3)),
    }
    parts, order = choice("mode", mode, forms)
    blocks = data.reshape(batch, *parts, height, width).transpose(order)
    return blocks.reshape(batch, depth, height * blocksize, width * blocksize)


@kernel("SpaceToDepth", traits=Trait.MOVES)
def space_to_depth(data: Array, *, blocksize: int, mode: str) -> Array:
    batch, channels, height, width = _image_shape(data, blocksize)
    rows, columns = height // blocksize, width // blocksize
    order = choice("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    blocks = data.reshape(batch, channels, rows, blocksize, columns, blocksize).transpose(order)
    return blocks.reshape(batch, channels * blocksize**2, rows, columns)


def _rearranged_by(function: Callable[..., Any], b: Emitter, data: Value, *, blocksize: int, mode: str) -> Any:
    """The kernels use only methods that tensors have too."""
    if blocksize < 1 or mode not in ("DCR", "CRD") or data.ndim not in (4, None):
        return None
    image = data if data.ndim else data.reshape([b.op("Shape", data)[axis] for axis in range(4)])
    return function(image, blocksize=blocksize, mode=mode)


decomposition("DepthToSpace")(partial(_rearranged_by, depth_to_space))
decomposition("SpaceToDepth")(partial(_rearranged_by, space_to_depth))


def _image_shape(data: Array, blocksize: int) -> tuple[int, ...]:
    if data.ndim != 4 or blocksize < 1:
        raise ValueError(f"it needs rank 4 and a positive blocksize, but has rank {data.ndim} and {blocksize}")
    return data.shape
