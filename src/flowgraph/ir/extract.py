"""The part of a graph that some fetches need, as a graph of its own."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from attrs import frozen

from flowgraph.ir.graph import PENDING, PLACEHOLDER, Graph, Node, Value
from flowgraph.ir.node import WIDEN
from flowgraph.ir.op import Op


@frozen(eq=False)
class Extract:
    """A private copy, which later edits of the original do not touch. Names are kept."""

    graph: Graph
    fetches: list[Value]
    # One placeholder for each feed, needed or not.
    feeds: list[Value]
    copies: Mapping[Value, Value]


def needed_nodes(
    targets: Iterable[Value | Node], fed: Iterable[Value] = (), source: Callable[[Value], Value] = lambda value: value
) -> list[Node]:
    """What the targets reach backwards through data, control and back edges, stopping at fed values.

    `source` gives the value that is read in the place of an input.
    """
    stops = {*fed, PENDING}
    stack = [each if isinstance(each, Node) else each.node for each in targets if each not in stops]
    found: set[Node] = set()
    while stack:
        node = stack.pop()
        if node not in found:
            found.add(node)
            stack += [source(value).node for value in node.inputs if value is not None and value not in stops]
            stack += node.controls
    return sorted(found, key=lambda node: node.index)


def extract(
    fetches: Sequence[Value],
    feeds: Sequence[Value],
    placeholder: Op,
    also: Iterable[Node] = (),
    *,
    unrounds: bool = True,
) -> Extract:
    """Copies what the fetches and the nodes in `also` need, with a placeholder in the place of each feed.

    If it `unrounds`, what reads a Widen reads the float32 tensor from before the rounding instead.
    """
    fed = set(feeds)

    def source(value: Value) -> Value:
        return _unrounded(value, fed) if unrounds and value.node.kind == WIDEN else value

    fed_placeholders = [value.node for value in feeds if value.node.kind == PLACEHOLDER]
    cut = [value for value in feeds if value.node.kind != PLACEHOLDER]
    targets: list[Value | Node] = [*fetches, *also, *fed_placeholders]
    graph = Graph()
    with _lock_of([*targets, *cut]):
        nodes = {node: _copy_into(graph, node) for node in needed_nodes(targets, feeds, source)}
        copies = {old: new for node, copy in nodes.items() for old, new in zip(node.outputs, copy.outputs)}
        for value in cut:
            copies[value] = graph.add_node(placeholder, [], {"type": value.type}, 1, value.node.name).outputs[0]
        for node, copy in nodes.items():
            inputs = [value if value is None or value is PENDING else copies[source(value)] for value in node.inputs]
            graph.connect(copy, inputs, [nodes[control] for control in node.controls])
        rewired = [copy for node, copy in nodes.items() if any(source(x) is not x for x in node.wired_inputs())]
    for old, new in copies.items():
        if old.alias is not None or old.name != new.name:
            new.alias = old.name
            graph.aliases[old.name] = new
    # A feed may replace a constant from which shapes were inferred, and so may an unrounded tensor.
    graph.infer_from([*rewired, *(reader for value in cut for reader, _ in copies[value].uses)])
    graph.declared_inputs = [copies[value] for value in feeds]
    graph.declared_outputs = [copies[value] for value in fetches]
    return Extract(graph, graph.declared_outputs, graph.declared_inputs, copies)


def _unrounded(widened: Value, fed: Container[Value]) -> Value:
    half = widened.node.input(0)
    if widened in fed or half in fed or half is PENDING or half.node.kind != "Cast":
        return widened
    wide = half.node.input(0)
    is_plain = not (widened.node.controls or half.node.controls) and wide is not PENDING and not wide.is_literal
    return wide if is_plain and wide.dtype == widened.dtype else widened


def _lock_of(parts: Sequence[Value | Node]) -> AbstractContextManager[object]:
    if not parts:
        return nullcontext()
    return (parts[0] if isinstance(parts[0], Node) else parts[0].node).graph.lock


def _copy_into(graph: Graph, node: Node) -> Node:
    """A copy without inputs."""
    copy = Node(graph, len(graph.nodes), node.name, node.op, node.kind, [], node.attributes, node.location)
    copy.outputs = [Value(copy, value.port, value.facts) for value in node.outputs]
    graph.adopt(copy)
    return copy
