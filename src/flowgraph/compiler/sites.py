"""The places where compiled code turns to its host, and how values cross that border.

At each, the host gets a vector of numbers that starts with the trip of every loop around the site, and some tensors.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from attrs import frozen

from flowgraph.control.structured import Apply
from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import DType
from flowgraph.ir.graph import Node


def is_native(dtype: DType) -> bool:
    """Whether compiled code can hold its elements."""
    return dtype.kind not in "OUSc"


@frozen
class Dense:
    """One tensor."""

    dtype: DType
    rank: int


@frozen
class Foreign:
    """A Python object that the host keeps. Compiled code holds a block of memory, whose address is the key to it."""


@frozen
class ListParts:
    """A tensor list or a sequence, as the tensors that `lowering.values.Listed` describes."""

    dtype: DType
    is_sequence: bool
    # The sizes that all its elements have, with None for those that may differ. None if nothing has been written.
    shape: tuple[int | None, ...] | None
    is_full: bool
    declared: tuple[int, ...] | None = None


@frozen(eq=False)
class Given:
    """A constant, or None for what is omitted or dead. It takes no tensor."""

    value: Array | None


@frozen
class Flagged:
    """An optional: whether it holds an element, and then the tensors of that."""

    element: Crossing


Crossing: TypeAlias = Dense | Foreign | ListParts | Given | Flagged


class Passed(NamedTuple):
    """One of a site's numbers."""

    position: int


@frozen(eq=False)
class Sketch:
    """What a failed check knows of an operand. Zeros stand for its elements unless it has those."""

    dtype: DType
    shape: tuple[int | Passed, ...]
    elements: tuple[int | Passed, ...] | Array | None = None


@frozen(eq=False)
class Poll:
    """The host looks at the limits of the run, and at signals."""

    frames: tuple[str, ...]


@frozen(eq=False)
class Stray:
    """A token is dead or doubled, and only the scheduler can tell why."""

    frames: tuple[str, ...]
    node: Node


@frozen(eq=False)
class Failure:
    """A step has failed. Without a message, its numpy kernel words the cause, from the sketches or the real tensors."""

    frames: tuple[str, ...]
    step: Apply
    # None stands for a list.
    operands: tuple[Sketch | Crossing | None, ...]
    message: str | None
    numbers: tuple[int | Passed, ...]


@frozen(eq=False)
class Exhausted:
    """There is no memory for a step's result."""

    node: Node | None
    frames: tuple[str, ...] = ()


@frozen(eq=False)
class Delegation:
    """The host runs a step's numpy kernel or, without a step, hands back its operand in another form."""

    frames: tuple[str, ...]
    step: Apply | None
    inputs: tuple[Crossing, ...]
    outputs: tuple[Crossing, ...]
    # The sizes that the code counts on, for each output that is a tensor.
    shapes: tuple[tuple[int | None, ...], ...]
    reason: str


Site: TypeAlias = Poll | Stray | Failure | Exhausted | Delegation
