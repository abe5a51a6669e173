"""Pickling of graphs, as flat tables: pickle's own recursion could not follow a long chain of nodes."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.ir.graph import PENDING, Graph, Node, Value
from flowgraph.ir.inference import Facts

Reference = tuple[int, int] | None
_PENDING = (-1, -1)


def _reference(value: Value | None) -> Reference:
    return None if value is None else _PENDING if value is PENDING else (value.node.index, value.port)


def tables(graph: Graph) -> tuple[Any, ...]:
    rows = [
        (node.name, node.op, node.attributes, node.location, [(value.facts, value.alias) for value in node.outputs])
        for node in graph.nodes
    ]
    edges = [(list(map(_reference, node.inputs)), [each.index for each in node.controls]) for node in graph.nodes]
    aliases = {name: _reference(value) for name, value in graph.aliases.items()}
    declared = [
        None if values is None else list(map(_reference, values))
        for values in (graph.declared_inputs, graph.declared_outputs)
    ]
    return rows, edges, aliases, declared


def _frozen(value: Any) -> Any:
    """Arrays come out of a pickle writable. They stay the same objects, so what was shared still is."""
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    return value


def graph_from_tables(rows: list[Any], edges: list[Any], aliases: dict[str, Reference], declared: list[Any]) -> Graph:
    graph = Graph()

    def value_at(reference: Reference) -> Any:
        if reference is None:
            return None
        return PENDING if reference == _PENDING else graph.nodes[reference[0]].outputs[reference[1]]

    for index, (name, op, attributes, location, outputs) in enumerate(rows):
        attributes = {key: _frozen(value) for key, value in attributes.items()}
        node = Node(graph, index, name, op, op.full_name, [], attributes, location)
        for port, (facts, alias) in enumerate(outputs):
            node.outputs.append(Value(node, port, Facts(facts.type, _frozen(facts.elements)), alias=alias))
        graph.adopt(node)
    for node, (inputs, controls) in zip(graph.nodes, edges):
        graph.connect(node, list(map(value_at, inputs)), [graph.nodes[index] for index in controls])
    graph.aliases = {name: value_at(reference) for name, reference in aliases.items()}
    graph.declared_inputs, graph.declared_outputs = (
        None if each is None else list(map(value_at, each)) for each in declared
    )
    return graph
