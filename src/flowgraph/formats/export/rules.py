"""The table of rewrites that turn a node of the draft into others that the chosen opset has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from attrs import evolve

from flowgraph.formats.export.draft import Draft
from flowgraph.formats.onnx import function_body
from flowgraph.ir.errors import BuildError, FileError
from flowgraph.ir.graph import SWITCH, Node, Value
from flowgraph.ir.op import Call

# It gives the value or values that replace the node's outputs, or None to decline.
Rewrite = Callable[[Draft, Node], Any]
_EVERY_OPSET = 2**31


class Rule(NamedTuple):
    before: int
    rewrite: Rewrite


class NeedsLaterOpset(FileError):
    """A node cannot be said in the chosen opset."""


RULES: dict[str, list[Rule]] = {}


def rewrites(kinds: str, *, before: int = _EVERY_OPSET) -> Callable[[Rewrite], Rewrite]:
    """Registers a rewrite for some kinds of node, in the opsets below `before`. What it emits is rewritten in turn."""

    def decorate(rewrite: Rewrite) -> Rewrite:
        for kind in kinds.split():
            RULES.setdefault(kind, []).append(Rule(before, rewrite))
        return rewrite

    return decorate


def by_decomposition(b: Draft, node: Node) -> list[Value] | None:
    if node.op.decomposition is None:
        return None
    result = node.op.decomposition(b, Call(node.op, node.inputs, node.attributes, len(node.outputs)))
    return result if result is None else list(result) if isinstance(result, list | tuple) else [result]


def by_definition(b: Draft, node: Node) -> list[Value] | None:
    """The function by which ONNX defines an op, if it has one for this node that needs no loop or branch."""
    if (body := function_body(node.op)) is None:
        return None
    start = len(b.graph.nodes)
    try:
        values = b.apply(evolve(node.op, body=body), node.inputs, node.attributes, len(node.outputs))
    except BuildError:
        return None
    return None if any(each.kind == SWITCH for each in b.graph.nodes[start:]) else values


def again(b: Draft, node: Node, *inputs: Any, **changes: Any) -> list[Value]:
    """The node's op on other inputs, with some attributes changed. None leaves an attribute out."""
    attributes = {name: value for name, value in (node.attributes | changes).items() if value is not None}
    return b.apply(node.op, inputs, attributes, len(node.outputs))
