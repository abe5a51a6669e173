"""Shapes that can never match. They are refused as the node is added, unless a run might not come to it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from flowgraph.builder import scopes
from flowgraph.control.checks import check_nodes
from flowgraph.control.conditions import ALWAYS
from flowgraph.ir.errors import BuildError
from flowgraph.ir.extract import needed_nodes
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Trait
from flowgraph.ir.types import broadcast, fixed_shape

_BROADCAST = "From the last axis on, sizes must be equal or 1."
# The ops whose type rules find a shape for all inputs of known ranks that fit, and what fits.
_NEEDS = {
    "MatMul": "The last axis of the first must be as long as a column of the second, and stacks must broadcast.",
    "Concat": "They must have one rank, and the same sizes on all axes but the one that joins them.",
}


def refuse_clashes(nodes: Sequence[Node]) -> None:
    for node in nodes:
        if (need := _unmet_need(node)) is not None and _is_on_every_path(node):
            data = node.wired_inputs()[: 1 if node.kind == "Reshape" else None]
            given = " and ".join(str(value.type) for value in data)
            raise BuildError(f"Cannot add {node}: it can never take {given}. {need}")


def _unmet_need(node: Node) -> str | None:
    if node.kind == "Reshape":
        old, new = fixed_shape(node.input(0).type), fixed_shape(node.outputs[0].type)
        is_wrong = old is not None and new is not None and math.prod(old) != math.prod(new)
        return f"The shape {node.input(1).constant} has another number of elements." if is_wrong else None
    if node.kind not in _NEEDS and Trait.ELEMENTWISE not in node.op.traits:
        return None
    shapes = [value.static_shape for value in node.wired_inputs()]
    if None in shapes or node.outputs[0].static_shape is not None:
        return None
    return _NEEDS.get(node.kind, None if broadcast(shapes) is not None else _BROADCAST)


def _is_on_every_path(node: Node) -> bool:
    """A file's nodes have no location. They are left to the run, so that the rest of the file can still be used."""
    graph = node.graph
    if graph.is_scratch or node.location is None or any(scope.make_pivot for scope in scopes.enclosing(graph)):
        return False
    checked = check_nodes(needed_nodes([node]), node.outputs)
    return not checked.faults and checked.liveness is not None and checked.liveness.of(node.outputs[0]) == ALWAYS
