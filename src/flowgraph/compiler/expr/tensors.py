"""Tensors, the loads of their elements, and places in C order."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from flowgraph.compiler.expr.pooling import next_serial
from flowgraph.compiler.expr.scalars import (
    MOST_ELEMENTS,
    Expr,
    Operand,
    Size,
    fails,
    holds,
    node,
    number,
    plain,
    trusted,
    where,
    wrap,
    zero,
)
from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import BOOL, DType


class Tensor:
    """A dense array in C order that is assigned once. One of rank 0 that `is_size` is a symbol for use in shapes."""

    __slots__ = (
        "constant",
        "dequantizes",
        "dtype",
        "feeds",
        "formula",
        "is_size",
        "known",
        "least",
        "name",
        "serial",
        "shape",
        "stored_as",
    )

    def __init__(self, name: str, dtype: DType, shape: Iterable[Size] = (), *, is_size: bool = False) -> None:
        self.name, self.dtype, self.is_size, self.serial = name, dtype, is_size, next_serial()
        self.shape: tuple[Size, ...] = tuple(map(plain, shape))
        self.constant: Array | None = None
        # The lowest value of a size.
        self.least = 0
        # The elements of a short tensor of integers, such as a shape, as far as they are made of sizes.
        self.known: list[Expr | None] | None = None
        # The element at any position of a range that is made of sizes, for the rules that reason about indexes.
        self.formula: Callable[..., Expr] | None = None
        # If it only reorders the axes of another tensor: that one, and which of its own axes each of those is.
        self.stored_as: tuple[Tensor, tuple[int, ...]] | None = None
        # If a DequantizeLinear made it: the operands and the attributes of that.
        self.dequantizes: tuple[Sequence[Any], Mapping[str, Any]] | None = None
        # The small feeds and the sizes of feeds that alone decide its value, if any do.
        self.feeds: frozenset[tuple[int, int | None]] | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def fixed_size(self) -> int:
        """Of a tensor that is known to have no open size."""
        size = self.size
        assert isinstance(size, int)
        return size

    def __getitem__(self, position: Size | Sequence[Size]) -> Expr:
        return self.at(position if isinstance(position, tuple | list) else (position,))

    def at(self, position: Sequence[Size], where: Operand = True) -> Expr:
        """An element, or zero without a look at the position unless `where` holds."""
        if len(position) != len(self.shape):
            raise ValueError(f"a tensor of rank {len(self.shape)} stands where rank {len(position)} is needed")
        return _load("load", self, wrap(where, BOOL), [trusted(each, -MOST_ELEMENTS) for each in position])

    def flat(self, offset: Size, where: Operand = True) -> Expr:
        """An element by its place in C order."""
        return _load("flat", self, wrap(where, BOOL), [trusted(offset, -MOST_ELEMENTS)])

    def __repr__(self) -> str:
        return f"<tensor {self.name!r}>"


def constant(array: Array, name: str = "constant") -> Tensor:
    tensor = Tensor(name, array.dtype, array.shape)
    tensor.constant, tensor.feeds = array, frozenset()
    return tensor


def _load(op: str, tensor: Tensor, mask: Expr, position: list[Expr]) -> Expr:
    if fails(mask) or 0 in tensor.shape:
        return zero(tensor.dtype)
    if op == "load":
        position = [number(0) if size == 1 else each for each, size in zip(position, tensor.shape)]
    elif not tensor.shape:
        op, position = "load", []
    if (tensor.constant is not None or tensor.known) and all(each.op == "const" for each in position):
        offset = position[0] if op == "flat" else wrap(offset_of(position, tensor.shape))
        if tensor.constant is not None and offset.op == "const":
            found = number(tensor.constant.flat[np.clip(offset.data, 0, tensor.constant.size - 1)], tensor.dtype)
            return where(mask, found, zero(tensor.dtype))
        is_within = offset.lanes == 1 and tensor.known and 0 <= offset.low < len(tensor.known)
        if is_within and tensor.known and (element := tensor.known[offset.low]) is not None:
            return where(mask, element, zero(tensor.dtype))
    if not tensor.shape and not holds(mask):
        return where(mask, tensor[()], zero(tensor.dtype))
    mask = number(True, BOOL) if holds(mask) else mask
    return node(op, tensor.dtype, (mask, *position), tensor, (tensor.least, MOST_ELEMENTS) if tensor.is_size else None)


def product(sizes: Iterable[Size]) -> Size:
    return plain(math.prod(sizes))


def offset_of(position: Sequence[Size], shape: Sequence[Size]) -> Size:
    """The place of an element in C order."""
    offset: Size = 0
    for each, size in zip(position, shape):
        offset = offset * size + each
    return offset


def position_of(offset: Size, shape: Sequence[Size]) -> list[Size]:
    """The inverse of `offset_of`."""
    position: list[Size] = []
    for size in reversed(shape[1:]):
        position.append(offset % (size or 1) if isinstance(size, int) else offset % size)
        offset = offset // (size or 1) if isinstance(size, int) else offset // size
    return [offset, *position[::-1]] if shape else []
