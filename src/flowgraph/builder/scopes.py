"""Where the builder is: inside which loops and branches of the sugar, and under which name prefix."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple

from attrs import define, field

from flowgraph.ir.graph import CONTROL_TRIGGER, LITERAL, PENDING, PLACEHOLDER, Graph, Node, Value
from flowgraph.ir.node import VARIABLE, Location
from flowgraph.ir.types import Shape
from flowgraph.ops import registry
from flowgraph.ops.variables import BY_PROGRAM, READ


@define(eq=False)
class Scope:
    """A loop's frame or one side of a Switch."""

    parent: Scope | None
    # Brings a value in from the parent, through an Enter or a Switch.
    admit: Callable[[Value], Value]
    # Makes the node that is live exactly when the scope is, for nodes without inputs to wait for. One that is always
    # live needs none.
    make_pivot: Callable[[], Node] | None = None
    pivot: Node | None = None
    members: set[Node] = field(factory=set)
    admitted: dict[Value, Value] = field(factory=dict)
    # The nodes that assign variables, or end the inner scopes that do. They happen whenever the scope does.
    effects: list[Node] = field(factory=list)
    # Of a loop's frame: its Merges, and what `.shape` has said while they were open.
    variables: list[Value] = field(factory=list)
    shapes_read: dict[Value, Shape | None] = field(factory=dict)


class Cursor(NamedTuple):
    graph: Graph | None = None
    scope: Scope | None = None
    prefix: str = ""
    # The builder of the `fg.function` that is being traced.
    builder: Any = None


# It is not a builder's own state, since operators on tensors must find it too.
_cursor: ContextVar[Cursor] = ContextVar("cursor", default=Cursor())  # noqa: B039

current = _cursor.get


def cursor(graph: Graph) -> Cursor:
    here = current()
    return here if here.graph is graph else Cursor(graph)


@contextmanager
def moved(to: Cursor) -> Iterator[None]:
    token = _cursor.set(to)
    try:
        yield
    finally:
        _cursor.reset(token)


def inside(graph: Graph, scope: Scope | None) -> AbstractContextManager[None]:
    return moved(cursor(graph)._replace(scope=scope))


def enclosing(graph: Graph) -> Iterator[Scope]:
    scope = cursor(graph).scope
    while scope is not None:
        yield scope
        scope = scope.parent


def capture(graph: Graph, value: Value) -> Value:
    """`value` as the current scope may read it: through one Enter or Switch for each scope between them."""
    here = cursor(graph)
    if here.scope is None or value is PENDING or value.is_literal:
        return value
    crossed, captured = [], value
    scope: Scope | None = here.scope
    while scope is not None and value.node not in scope.members:
        # A failed edit may have taken back what was admitted.
        if value in scope.admitted and graph.owns(scope.admitted[value].node):
            captured = scope.admitted[value]
            break
        crossed.append(scope)
        scope = scope.parent
    for scope in reversed(crossed):
        with inside(graph, scope.parent):
            captured = scope.admitted[value] = scope.admit(_present(value, captured))
        scope.admitted[captured], captured.is_weak = captured, value.is_weak
    return captured


def operand(graph: Graph, value: Value) -> Value:
    """`capture`, but a variable of the builder's is read at this point of the program."""
    return _present(value, capture(graph, value))


def _present(value: Value, captured: Value) -> Value:
    if value is PENDING or value.node.kind != VARIABLE or value.node.attributes["order"] != BY_PROGRAM:
        return captured
    name = value.node.attributes["variable"]
    attributes = {"variable": name, "order": BY_PROGRAM}
    read = captured.node.graph.add_node(registry.resolve(READ), [captured], attributes, 1, f"{name}/read", users_line())
    enrol(read)
    return read.outputs[0]


def note_effect(node: Node) -> None:
    if (scope := cursor(node.graph).scope) is not None:
        scope.effects.append(node)


def gate(graph: Graph, inputs: Sequence[Value | None], controls: Sequence[Node]) -> list[Node]:
    """What a node must wait for so that it fires in the current scope only. One that gets a token needs nothing."""
    scope = cursor(graph).scope
    if scope is None or scope.make_pivot is None:
        return []
    if any(each is not None and not each.is_literal for each in inputs):
        return []
    if any(each in scope.members and each.kind not in (CONTROL_TRIGGER, LITERAL) for each in controls):
        return []
    if scope.pivot is None or not graph.owns(scope.pivot):
        scope.pivot = scope.make_pivot()
    return [scope.pivot]


def enrol(node: Node) -> None:
    scope = cursor(node.graph).scope
    if scope is not None and node.kind != PLACEHOLDER:
        scope.members.add(node)


def users_line() -> Location | None:
    """The innermost line outside this package. Nodes from files and from C have none."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module.startswith(("flowgraph.formats", "flowgraph.capi")):
            return None
        if module.partition(".")[0] != "flowgraph":
            return Location(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None
