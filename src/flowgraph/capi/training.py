"""Variables, gradients and `while` loops, by the names of their nodes."""

from __future__ import annotations

from collections.abc import Sequence

import flowgraph
from flowgraph.builder import scopes
from flowgraph.builder.framing import OpenLoop
from flowgraph.capi.bridge import Refusal
from flowgraph.capi.graphs import SharedGraph
from flowgraph.capi.table import Code, Kind
from flowgraph.capi.values import Datum
from flowgraph.exec.session import Session
from flowgraph.ir.errors import suggest
from flowgraph.ir.graph import Value


def add_variable(shared: SharedGraph, name: str, tensor: Datum) -> None:
    with shared.adding(name) as b:
        b.variable(tensor.expect(Kind.TENSOR), name=name)


def add_assign(shared: SharedGraph, name: str, variable: str, source: str) -> None:
    with shared.adding(name):
        shared.graph.value(variable).assign(shared.graph.value(source), name=name)


def add_assign_add(shared: SharedGraph, name: str, variable: str, source: str) -> None:
    with shared.adding(name):
        shared.graph.value(variable).assign_add(shared.graph.value(source), name=name)


def add_group(shared: SharedGraph, name: str, nodes: list[str]) -> None:
    with shared.adding(name) as b:
        b.group(nodes, name=name)


def add_gradients(shared: SharedGraph, names: list[str], y: str, xs: list[str]) -> None:
    with shared.editing() as b:
        _call_them(shared, b.gradients(y, xs), names)


def while_begin(shared: SharedGraph, name: str, names: list[str], firsts: list[str]) -> None:
    with shared.editing() as b:
        loop = b.begin_loop(shared.graph.values(firsts), name or "while")
        _call_them(shared, loop.head.variables, names)
        shared.open_loops.append((loop, loop.head))


def while_body(shared: SharedGraph, condition: str) -> None:
    with shared.editing() as b:
        loop = _innermost(shared, in_body=False)
        b.begin_body(loop, shared.graph.value(condition))
        shared.open_loops[-1] = loop, loop.trip


def while_end(shared: SharedGraph, names: list[str], nexts: list[str]) -> None:
    with shared.editing() as b:
        loop = _innermost(shared, in_body=True)
        with scopes.inside(shared.graph, loop.head.parent):
            _call_them(shared, b.end_loop(loop, shared.graph.values(nexts)), names)
        if not loop.keeps_told_shapes():
            raise Refusal(f"A variable of the loop {loop.name!r} changes its shape, but a gradient there relies on it.")
        shared.open_loops.pop()


def _innermost(shared: SharedGraph, in_body: bool) -> OpenLoop:
    if not shared.open_loops:
        raise Refusal("No loop is open. Call fg_while_begin first.", Code.FAILED_PRECONDITION)
    loop, scope = shared.open_loops[-1]
    if (scope is not loop.head) != in_body:
        missing = "fg_while_body" if in_body else "fg_while_end"
        raise Refusal(f"The loop {loop.name!r} awaits {missing}. Call that next.", Code.FAILED_PRECONDITION)
    return loop


def _call_them(shared: SharedGraph, values: Sequence[Value], names: Sequence[str]) -> None:
    for value, name in zip(values, names):
        with shared.adding(name):
            shared.graph.rename(value.node, name)


def variable_get(session: Session, name: str) -> Datum:
    if name not in session.variables:
        raise Refusal(f"No variable {name!r} has a value.{suggest(name, session.variables)}", Code.NOT_FOUND)
    return Datum(session.variables[name])


def variable_set(session: Session, name: str, tensor: Datum) -> None:
    session.variables[name] = tensor.expect(Kind.TENSOR)


def session_save(session: Session, path: str) -> None:
    flowgraph.save(session, path)
