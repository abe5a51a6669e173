"""The parts of a graph: nodes, and the values between them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from attrs import define, field

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import DType
from flowgraph.ir.inference import Facts
from flowgraph.ir.op import Op
from flowgraph.ir.syntax import Syntax
from flowgraph.ir.types import Shape, TensorType, Type

if TYPE_CHECKING:
    from flowgraph.ir.graph import Graph

CONTROL_TRIGGER = "flowgraph.ControlTrigger"
ENTER = "flowgraph.Enter"
EXIT = "flowgraph.Exit"
LITERAL = "flowgraph.Literal"
LOOP_COND = "flowgraph.LoopCond"
MERGE = "flowgraph.Merge"
NEXT_ITERATION = "flowgraph.NextIteration"
PLACEHOLDER = "flowgraph.Placeholder"
SWITCH = "flowgraph.Switch"
VARIABLE = "flowgraph.Variable"
WIDEN = "flowgraph.Widen"


class Location(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@define(eq=False, repr=False)
class Value(Syntax):
    """An output of a node. Users call it a tensor, though it may also be a sequence, a map or an optional."""

    node: Node
    port: int
    facts: Facts = field(factory=Facts)
    # The (node, input index) pairs that read it, in the order in which they were wired.
    uses: dict[tuple[Node, int], None] = field(factory=dict)
    # Its own name, as values have in ONNX. Set it with `Graph.name_value`.
    alias: str | None = None
    # Whether it stands for a Python number, such as a size or a loop's index, and so takes the dtype of its fellows.
    is_weak: bool = False

    @property
    def name(self) -> str:
        if self.alias is not None:
            return self.alias
        plain = self.port == 0 and self.node.name not in self.node.graph.aliases and ":" not in self.node.name
        return self.node.name if plain else f"{self.node.name}:{self.port}"

    @property
    def type(self) -> Type:
        return self.facts.type

    @property
    def dtype(self) -> DType | None:
        return self.facts.type.dtype if isinstance(self.facts.type, TensorType) else None

    @property
    def static_shape(self) -> Shape | None:
        """What is known of its shape. In a loop that is still open, that is the first iteration's, and may widen."""
        return self.facts.type.shape if isinstance(self.facts.type, TensorType) else None

    @property
    def ndim(self) -> int | None:
        return None if self.static_shape is None else len(self.static_shape)

    @property
    def is_literal(self) -> bool:
        """A literal is in no frame and sends no token."""
        return self is not PENDING and self.node.kind == LITERAL

    @property
    def constant(self) -> Array | None:
        """Its value whenever it is live, if that is known. Like `static_shape`, it is provisional in an open loop."""
        elements = self.facts.elements
        return elements if elements is not None and elements.dtype == self.dtype else None

    def __reduce__(self) -> str | tuple[Any, ...]:
        return "PENDING" if self is PENDING else (_output, (self.node, self.port))

    def __repr__(self) -> str:
        return "PENDING" if self is PENDING else f"<tensor {self.name!r}: {self.type}>"


@define(eq=False, repr=False)
class Node:
    graph: Graph
    # Its position in `graph.nodes`.
    index: int
    name: str
    op: Op
    # `op.full_name`, by which tables find it.
    kind: str
    # None is an omitted optional input; PENDING awaits `update_input`.
    inputs: list[Value | None]
    attributes: dict[str, Any]
    location: Location | None
    outputs: list[Value] = field(factory=list)
    # The nodes that it waits for. Unless it is a Merge or a ControlTrigger, it is dead if one of them is.
    controls: list[Node] = field(factory=list)

    def input(self, index: int) -> Value:
        """An input that is not optional."""
        value = self.inputs[index]
        assert value is not None
        return value

    def optional_input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def wired_inputs(self) -> list[Value]:
        return [value for value in self.inputs if value is not None and value is not PENDING]

    def __str__(self) -> str:
        return describe(self.op, self.name, self.location)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.graph).node, (self.graph, self.name)

    def __repr__(self) -> str:
        return f"<{self}>"


# It has no node, and its type is unknown.
PENDING = Value(None, -1)  # type: ignore[arg-type]


def describe(op: Op, name: str, location: Location | None) -> str:
    return f"{op.name} {name!r}" + (f" ({location})" if location else "")


def _output(node: Node, port: int) -> Value:
    return node.outputs[port]
