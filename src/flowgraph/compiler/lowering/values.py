"""What a variable of the structured form stands for while a program is lowered."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from attrs import frozen

from flowgraph.compiler.declining import Declined
from flowgraph.compiler.expr import Size, Tensor
from flowgraph.compiler.sites import Crossing, Dense, Flagged, Foreign, Given, ListParts
from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import DType
from flowgraph.ir.types import UNKNOWN, ListType, SequenceType, TensorType, Type

# The dtype of the tensor that holds the key to a Python object.
KEY: DType = np.dtype(object)
# The dtype of a stack that nothing has been pushed on.
UNDECIDED: DType = np.dtype("V1")


@frozen(eq=False)
class Handle:
    """A value or a constant that only the host can look into: a string, a map, a tensor of unknown rank."""

    key: Tensor | None
    type: Type = UNKNOWN
    constant: Array | None = None


@frozen(eq=False)
class Listed:
    """A tensor list or a sequence. Its elements have one rank, and lie one after another in `store`.

    Each has a row in `table`: where it starts, or -1 if it is unset, and then its sizes. `usual` is the shape that
    unset elements have: 1 if its rank is known, and then its sizes, with -1 for those that are not.

    Before anything is written the rank is not known. Then there is only a table without columns, and `declared`.
    """

    dtype: DType
    is_sequence: bool
    # The sizes that all written elements have, with None for those that may differ.
    shape: tuple[Size | None, ...] | None
    # Whether every element is set.
    is_full: bool
    parts: tuple[Tensor, ...]
    declared: tuple[int, ...] | None = None
    # Whether the store may hold elements that have been replaced or removed.
    has_gaps: bool = False

    @property
    def table(self) -> Tensor:
        return self.parts[0]

    @property
    def store(self) -> Tensor:
        return self.parts[1]

    @property
    def usual(self) -> Tensor:
        return self.parts[2]

    @property
    def length(self) -> Size:
        return self.table.shape[0]


@frozen(eq=False)
class Maybe:
    """An optional that may be empty. Its element means something only if the flag is set."""

    flag: Tensor
    element: Tensor | Listed | None


@frozen(eq=False)
class StackHandle:
    """The stack that `StepWriter.state` holds under a name."""

    name: str


Value: TypeAlias = Tensor | Listed | Handle | Maybe | StackHandle


def constant_of(value: Value | None) -> Array | None:
    return value.constant if isinstance(value, Tensor | Handle) else None


def fixed_sizes(shape: tuple[Size | None, ...] | None) -> tuple[int | None, ...] | None:
    return None if shape is None else tuple(size if isinstance(size, int) else None for size in shape)


def type_of(value: Tensor | Listed | Handle) -> Type:
    if isinstance(value, Listed):
        return (SequenceType if value.is_sequence else ListType)(TensorType(value.dtype, fixed_sizes(value.shape)))
    return value.type if isinstance(value, Handle) else TensorType(value.dtype, fixed_sizes(value.shape))


def crossing_of(value: Value | None) -> tuple[Crossing, list[Tensor]]:
    """How a value goes to the host, and the tensors that it takes."""
    if isinstance(value, Listed):
        return ListParts(value.dtype, value.is_sequence, fixed_sizes(value.shape), value.is_full, value.declared), [
            *value.parts
        ]
    if isinstance(value, StackHandle):
        raise Declined(f"the stack of {value.name!r} is needed outside machine code")
    if isinstance(value, Maybe):
        inner, tensors = crossing_of(value.element)
        return Flagged(inner), [value.flag, *tensors]
    if value is None or value.constant is not None:
        return Given(None if value is None else value.constant), []
    if isinstance(value, Tensor):
        return Dense(value.dtype, value.ndim), [value]
    assert value.key is not None
    return Foreign(), [value.key]
