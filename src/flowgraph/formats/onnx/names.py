"""What names mean in an ONNX graph: which values a node sees, and in which order nodes can be built."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from attrs import field, frozen

from flowgraph.ir.errors import FileError, suggest
from flowgraph.ir.graph import Value
from flowgraph.ir.types import UNKNOWN, Type
from flowgraph.ops import protos
from flowgraph.ops.onnx_api import GraphProto, NodeProto, ValueInfoProto


@frozen(eq=False)
class Namespace:
    """The surroundings of the nodes of one graph, or of one call of a function."""

    opsets: Mapping[str, int]
    # Its own values first, then those of the enclosing graphs.
    values: ChainMap[str, Value] = field(factory=ChainMap)
    declared: Mapping[str, ValueInfoProto] = field(factory=dict)
    # Those of the call, which attribute references read.
    attributes: Mapping[str, Any] = field(factory=dict)
    # What goes before a value's name in the graph, or None if values go unnamed.
    prefix: str | None = ""
    # The outputs of a function, which its caller names.
    results: frozenset[str] = frozenset()
    # The inputs of a function that its caller leaves out.
    omitted: frozenset[str] = frozenset()

    def __getitem__(self, name: str) -> Value:
        if name not in self.values:
            hint = suggest(str(name), map(str, self.values)) or " Export the model again."
            raise FileError(f"no input, initializer or node gives the value {name!r}.{hint}")
        return self.values[name]

    def input(self, name: str) -> Value | None:
        return None if not name or (name in self.omitted and name not in self.values) else self[name]

    def declared_type(self, name: str) -> Type:
        return protos.type_from_proto(self.declared[name].type) if name in self.declared else UNKNOWN


@frozen(eq=False)
class Subgraph:
    """The value of a graph attribute."""

    proto: GraphProto
    outer: Namespace
    # What the node that has the attribute calls its outputs.
    node_outputs: Sequence[str] = ()


def declarations(graph: GraphProto) -> dict[str, ValueInfoProto]:
    return {each.name: each for each in (*graph.value_info, *graph.output)}


def names_read(node: NodeProto) -> Iterator[str]:
    """A node's inputs, and the outer values that its subgraphs read."""
    yield from node.input
    for attribute in node.attribute:
        if attribute.HasField("g"):
            own = names_defined(attribute.g)
            yield from (name for name in names_used(attribute.g) if name not in own)


def names_defined(graph: GraphProto) -> set[str]:
    weights = {each.name for each in (*graph.initializer, *(each.values for each in graph.sparse_initializer))}
    return weights | {each.name for each in graph.input} | {name for node in graph.node for name in node.output}


def names_used(graph: GraphProto) -> dict[str, None]:
    """All that a graph's nodes and outputs read, in a repeatable order."""
    return dict.fromkeys([*(name for node in graph.node for name in names_read(node)), *(v.name for v in graph.output)])


def ops_reading(nodes: Sequence[NodeProto], results: Iterable[str]) -> dict[str, set[str]]:
    """For each name that is read, by which ops. Any op may read the `results` of a function."""
    readers = {name: {"any"} for name in results}
    for node in nodes:
        for name in filter(None, names_read(node)):
            readers.setdefault(name, set()).add(node.op_type)
    return readers


def in_order(nodes: Sequence[NodeProto], space: Namespace) -> Iterator[NodeProto]:
    """The nodes in the file's order, except that each comes after those it reads. The caller defines their outputs."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    waiting, done = set[int](), set[int]()
    stack = list(reversed(range(len(nodes))))
    while stack:
        index = stack[-1]
        if index not in waiting and index not in done:
            waiting.add(index)
            missing = [name for name in names_read(nodes[index]) if name in producers and name not in space.values]
            if cyclic := [name for name in missing if producers[name] in waiting]:
                raise FileError(f"the value {cyclic[0]!r} depends on itself. An ONNX graph needs a Loop for a cycle.")
            stack += [producers[name] for name in missing]
        elif stack.pop() in waiting:
            waiting.remove(index)
            done.add(index)
            yield nodes[index]
