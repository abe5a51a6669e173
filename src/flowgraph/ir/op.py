"""The record of one version of an op, and its schema."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import Flag, auto
from typing import TYPE_CHECKING, Any, Literal, Protocol

from attrs import define, field, frozen

from flowgraph.ir.types import Type

if TYPE_CHECKING:
    from flowgraph.ir.graph import Node, Value

Arity = Literal["single", "optional", "variadic"]
Kernel = Callable[..., Any]
TypeRule = Callable[["Node"], Sequence[Type]]


@frozen
class Parameter:
    """An input or an output. Parameters with the same `variable` have the same dtype, unless not `homogeneous`."""

    name: str
    variable: str
    arity: Arity = "single"
    homogeneous: bool = True


@frozen
class Attribute:
    """`kind` is int, float, string, tensor, type or graph, or one of these with an `s` for a tuple, or any."""

    kind: str
    default: Any = None
    required: bool = False


@frozen
class Schema:
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    attributes: Mapping[str, Attribute] = field(factory=dict)
    # For each type variable, the outlines that it admits. A variable that is not listed admits any type.
    constraints: Mapping[str, frozenset[str]] = field(factory=dict)
    doc: str = ""
    deprecated: bool = False

    def input(self, index: int) -> Parameter:
        """The parameter at a position; the last one stands for all of a variadic tail."""
        return self.inputs[min(index, len(self.inputs) - 1)]


class Trait(Flag):
    """What is true of every node of an op. Ask `Trait.VIEW in node.op.traits`."""

    NONE = 0
    # Its output is its attribute `value`.
    CONSTANT = auto()
    # Each live output is its first input.
    FORWARDS = auto()
    # An element of the result follows from the elements at its place in the inputs, which broadcast.
    ELEMENTWISE = auto()
    # It combines the elements of its first input along some axes.
    REDUCTION = auto()
    # It only moves the elements of its data: its first input or, if that is variadic, all of them.
    MOVES = auto()
    # The result has the elements of its first input in the same order, and only the shape differs.
    VIEW = auto()
    # It repeats a few elements up to a size that an input gives, so its result is not worth storing.
    FILLS = auto()
    # It reads only the shape of its input.
    MEASURES = auto()
    # Of its second input it reads only the dtype.
    CASTS_LIKE = auto()
    # Its integer inputs are numbers or positions. Those of other ops on floats are shapes and axes.
    INTEGER_DATA = auto()
    # Its result does not change when its inputs change a little.
    FLAT = auto()
    # On numbers it fails only if their shapes do not fit, and its type rule then finds no shape.
    SAFE = auto()
    # An exception to SAFE: it also fails if its second input has an integer 0.
    DIVIDES = auto()
    # It reads or changes something that outlives its firing. Such an op is not `deterministic` either.
    STATEFUL = auto()


class Emitter(Protocol):
    """The part of `GraphBuilder` that a function body or a decomposition needs."""

    def op(self, op: str | Op, /, *inputs: Any, **attributes: Any) -> Any: ...

    def literal(self, value: Any, dtype: Any = None) -> Value: ...


@define(eq=False, repr=False)
class Op:
    """One version of an op.

    `prepare(node)` gives the node's numpy kernel: a function of its inputs that returns its output, or a tuple if
    the node has any other number of outputs. An op with a `body(b, call)` is instead replaced by the ops that the
    body emits, as the node is added. With neither, the op is a stand-in that can be drawn and saved but not run.

    A `decomposition(b, call)` says the op in simpler ops, without loops or branches, while the node stays in the
    graph. It returns None to decline. Compilers, gradients and export use it where they have no rule of their own.
    """

    domain: str
    name: str
    since: int
    schema: Schema
    infer: TypeRule
    prepare: Callable[[Node], Kernel] | None = None
    body: Callable[[Emitter, Call], Any] | None = None
    # Random and stateful ops are not deterministic. They are never folded, hoisted or run again.
    deterministic: bool = True
    derivative: Callable[..., Any] | None = None
    # Why a stand-in cannot run.
    problem: str = ""
    # Makes a user's op again in a process that has not registered it. It must be picklable.
    remake: Callable[[], Op] | None = None
    traits: Trait = Trait.NONE
    decomposition: Callable[[Emitter, Call], Any] | None = None

    @property
    def full_name(self) -> str:
        """What identifies the op in tables: `Add`, `flowgraph.Merge`, `ai.onnx.ml.ZipMap`."""
        return f"{self.domain}.{self.name}" if self.domain else self.name

    def __reduce__(self) -> tuple[Any, ...]:
        from flowgraph.ops import registry

        if self.remake is not None:
            return self.remake, ()
        if registry.find(self.name, self.domain, self.since) is self:
            return registry.find, (self.name, self.domain, self.since)
        return registry.stand_in, (self.name, self.domain, self.since, self.problem, list(self.schema.attributes))

    def __repr__(self) -> str:
        return f"<Op {self.full_name}-{self.since}>"


@frozen(eq=False)
class Call:
    """The verified use of an op that a function body or a decomposition replaces."""

    op: Op
    inputs: Sequence[Value | None]
    attributes: dict[str, Any]
    outputs: int
