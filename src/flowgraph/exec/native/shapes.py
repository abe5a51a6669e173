"""What one step's outputs are, once the dtypes and shapes of its inputs are fixed."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np
from attrs import evolve

from flowgraph.control.structured import Apply, Var, read_by
from flowgraph.ir.arrays import Array, frozen_view
from flowgraph.ir.dtypes import DType
from flowgraph.ir.errors import Error
from flowgraph.ir.folding import run_kernel
from flowgraph.ir.graph import Node, Value
from flowgraph.ir.inference import Facts
from flowgraph.ir.types import ListType, TensorType, Type, fixed_shape

Shape = tuple[int, ...]

NATIVE_DTYPES = frozenset(map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]))
MOST_ELEMENTS = 1 << 28
# The elements that folding may add. What only repeats its input needs no memory in machine code.
_MOST_FOLDED, _MOST_FILLED, _FILLERS = 1 << 18, 4096, ("ConstantOfShape", "Expand")
# These read only the shape of their input.
_MEASURES = ("Shape", "Size")


class Unfixed(Exception):
    """Why a program has no native form. Knowing the values of the `inputs` at these positions might give it one."""

    def __init__(self, reason: str, inputs: Collection[int] = ()) -> None:
        super().__init__(reason)
        self.inputs = set(inputs)


class Unseen(Unfixed):
    """A shape will be known once Python has run the step."""


class TooLarge(Unfixed):
    """No part of the program is worth compiling on its own."""


class PackedSequence(ListType):
    """An ONNX sequence whose elements have one shape. Machine code holds it as a list."""


def tensor(node: Node, type_: Type) -> Var:
    """A variable for an output of a fixed type."""
    if not isinstance(type_, TensorType) or type_.dtype not in NATIVE_DTYPES:
        raise Unfixed(f"{node} gives {type_}, which machine code does not hold")
    var = Var(node.name, type_)
    if min(shape_of(var), default=0) < 0 or math.prod(size or 1 for size in shape_of(var)) > MOST_ELEMENTS:
        raise Unfixed(f"{node} gives {type_}, which has more than {MOST_ELEMENTS} elements")
    return var


def dtype_of(var: Var) -> DType:
    assert isinstance(var.type, TensorType)
    return var.type.dtype


def shape_of(var: Var) -> Shape:
    shape = fixed_shape(var.type)
    assert shape is not None
    return shape


def element_type(var: Var) -> tuple[DType, Shape]:
    """The dtype and shape of a list's elements."""
    assert isinstance(var.type, ListType)
    element = Var(var.name, var.type.element)
    return dtype_of(element), shape_of(element)


def declared_shape(var: Var | None) -> Shape | None:
    """The `element_shape` that a constant gives a new list."""
    return None if var is None or var.constant is None or var.constant.ndim != 1 else tuple(var.constant.tolist())


def is_settled(element_shape: Shape | None) -> bool:
    return element_shape is not None and -1 not in element_shape


def constant(array: Array) -> Var:
    return Var("constant", TensorType(array.dtype, array.shape), frozen_view(array))


def zeros(dtype: DType, shape: Shape) -> Array:
    """An array of any size that takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def stand_in(var: Var | None) -> Array | None:
    """A variable's constant, or else zeros of its type."""
    if var is None:
        return None
    return zeros(dtype_of(var), shape_of(var)) if var.constant is None else var.constant


def output_types(step: Apply, inputs: Sequence[Var | None]) -> list[Type]:
    """The op's own type rule, applied to what is known now."""
    types = [var.type for var in step.outputs]
    if all(fixed_shape(var.type) is not None for var in (*read_by(step), *step.outputs)):
        return types
    node = step.node
    values = [
        None if var is None else Value(node.input(index).node, 0, Facts(var.type, var.constant))
        for index, var in enumerate(inputs)
    ]
    try:
        return list(node.op.infer(evolve(node, inputs=values)))[: len(types)]
    except Error:
        return types


def folded(node: Node, inputs: Sequence[Var | None], types: Sequence[Type]) -> list[Array] | None:
    """A step's outputs if they are constant, and not much larger than its inputs."""
    given = [var for var in inputs if var is not None]
    if node.kind not in _MEASURES:
        read = given[:1] if node.kind == "CastLike" else given
        if not (types and node.op.deterministic) or any(var.constant is None for var in read):
            return None
        room = (_MOST_FILLED if node.kind in _FILLERS else _MOST_FOLDED) + sum(
            math.prod(shape_of(var)) for var in given
        )
        if any((shape := fixed_shape(each)) is None or math.prod(shape) > room for each in types):
            return None
    return run_kernel(node, list(map(stand_in, inputs)))
