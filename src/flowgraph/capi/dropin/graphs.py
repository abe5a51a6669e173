"""A graph of NodeDefs, and the types of its tensors."""

from __future__ import annotations

import threading
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from flowgraph.capi.bridge import Refusal
from flowgraph.capi.dropin.signatures import UNKNOWN_TYPE, Signature, signature_of
from flowgraph.capi.table import DTYPES, Code
from flowgraph.capi.values import Datum, checked_index
from flowgraph.formats.tensorflow import GraphDef, NodeDef, graph_from
from flowgraph.formats.tensorflow.translations.control import ELEMENT_DTYPE, ELEMENT_SHAPE
from flowgraph.ir.dtypes import name_of
from flowgraph.ir.graph import Graph
from flowgraph.ir.types import ListType, TensorType, Type

CONTROL = -1
# The GraphDef version of TensorFlow 2.11.
_PRODUCER = 1286
VARIANT = 21


class NodeDefs:
    """What a `TF_Graph` stands for."""

    def __init__(self) -> None:
        self.graphdef = GraphDef(versions={"producer": _PRODUCER})
        self.positions: dict[str, int] = {}
        self.lock = threading.Lock()
        self.functions: dict[str, Any] = {}
        # The version of its oldest part, which tells TensorFlow to accept ops that it has since withdrawn.
        self.oldest_producer = _PRODUCER
        self.edits = 0
        # For the first so many nodes, a graph that knows the types of their outputs.
        self.typed_in: list[Graph] = []
        # What the program has said of some tensors.
        self.stated: dict[tuple[str, int], TensorType] = {}
        self._readers: tuple[int, dict[tuple[str, int], list[tuple[int, int]]]] = 0, {}

    def node(self, name: str) -> Any:
        return self.graphdef.node[self.position(name)]

    def position(self, name: str) -> int:
        if name not in self.positions:
            raise Refusal(f"The graph has no operation {name!r}.", Code.NOT_FOUND)
        return self.positions[name]

    def require_new(self, name: str) -> None:
        if not name or name.startswith("^") or ":" in name:
            raise Refusal(f"An operation cannot be named {name!r}. Give it a name without a colon or a leading ^.")
        if name in self.positions:
            raise Refusal(f"The name {name!r} is taken in this graph. Choose another.")

    def signature(self, op: str) -> Signature | None:
        return Signature.of_function(self.functions[op]) if op in self.functions else signature_of(op)

    def require_source(self, source: str) -> None:
        name, port = split(source)
        self.declared_output(self.node(name), port)

    def declared_output(self, node: Any, port: int) -> int:
        """The dtype that a node's op and attrs give an output, if they are known. Refuses a port that it lacks."""
        if port == CONTROL or (signature := self.signature(node.op)) is None:
            return UNKNOWN_TYPE
        dtypes = signature.output_types(node)
        return dtypes[checked_index(port, len(dtypes), f"outputs of {node.op} {node.name!r}")]

    def declared_dtype(self, tensor: str) -> int:
        name, port = split(tensor)
        return self.declared_output(self.node(name), port)

    def dtype(self, tensor: str) -> int:
        """For an op that is not supported, this is the translation's guess."""
        return self.declared_dtype(tensor) or described(self.type_of(*split(tensor)))[0]

    def append(self, nodes: Sequence[Any]) -> None:
        self.positions.update((node.name, position) for position, node in enumerate(nodes, len(self.positions)))
        self.graphdef.node.extend(nodes)
        self.edits += 1

    def type_of(self, name: str, port: int) -> Type:
        if self.position(name) >= len(self.typed_in):
            self._type_new_nodes()
        return self.stated.get((name, port)) or self.typed_in[self.position(name)].value(f"{name}:{port}").type

    def readers(self) -> dict[tuple[str, int], list[tuple[int, int]]]:
        """For each node and port, the positions of the nodes that read it and the indices of those inputs."""
        if self._readers[0] != self.edits:
            self._readers = self.edits, {}
            for position, node in enumerate(self.graphdef.node):
                for index, source in enumerate(node.input):
                    self._readers[1].setdefault(split(source), []).append((position, index))
        return self._readers[1]

    def _type_new_nodes(self) -> None:
        """Translates only them, so that a program which asks after every operation stays linear."""
        part = GraphDef(versions=self.graphdef.versions, library=self.graphdef.library)
        part.node.extend(self.graphdef.node[len(self.typed_in) :])
        names = {node.name for node in part.node}
        stand_ins: dict[str, Any] = {}
        for node in part.node:
            node.input[:] = [self._cut_off(source, names, stand_ins) for source in data_inputs(node)]
        part.node.extend(stand_ins.values())
        self.typed_in += [graph_from(part)] * len(names)

    def _cut_off(self, source: str, kept: Container[str], stand_ins: dict[str, Any]) -> str:
        name, port = split(source)
        if name in kept:
            return source
        stand_in = placeholder_for(source, self.type_of(name, port))
        if self.node(name).op == "Const":
            stand_in = NodeDef(name=stand_in.name, op="Const", attr=self.node(name).attr)
        stand_ins[stand_in.name] = stand_in
        return str(stand_in.name)


def list_type(feed: Datum) -> ListType:
    """What the run that gave a list knew of it."""
    if isinstance(feed.declared, ListType):
        return feed.declared
    if (item := next((each for each in feed.data if each is not None), None)) is None or type(item) is not np.ndarray:
        raise Refusal(f"{feed.name!r} gave a variant that is no list of a known dtype, and it cannot be used again.")
    return ListType(TensorType(item.dtype))


def placeholder_for(tensor: str, type_: Type) -> Any:
    """A NodeDef to stand in for a tensor. Its name has a ^, as no name of the program's does."""
    attr = dict(zip(("dtype", "shape"), as_attrs(type_)))
    if isinstance(type_, ListType) and isinstance(type_.element, TensorType):
        attr |= zip((ELEMENT_DTYPE, ELEMENT_SHAPE), as_attrs(type_.element))
    return NodeDef(name="{}^{}".format(*split(tensor)), op="Placeholder", attr=attr)


def as_attrs(type_: Type) -> tuple[dict[str, Any], dict[str, Any]]:
    dtype, rank, sizes = described(type_)
    return {"type": dtype}, {"shape": {"unknown_rank": rank < 0, "dim": [{"size": size} for size in sizes]}}


def serialized(message: Any) -> Datum:
    return Datum(np.frombuffer(message.SerializeToString(), np.uint8))


def parsed_as(kind: Any, data: memoryview) -> Any:
    try:
        return kind.FromString(bytes(data))
    except DecodeError:
        raise Refusal(f"The buffer is cut short, damaged, or not a binary {kind.__name__}.") from None


def split(source: str) -> tuple[str, int]:
    """The node and the port of an entry of `NodeDef.input`."""
    if source.startswith("^"):
        return source[1:], CONTROL
    name, _, port = source.partition(":")
    if port and not (port.isdecimal() and len(port) < 10):
        raise Refusal(f"{source!r:.80} is not an output. Outputs are counted from 0.", Code.OUT_OF_RANGE)
    return name, int(port or 0)


def data_inputs(node: Any) -> list[str]:
    return [source for source in node.input if not source.startswith("^")]


def described(type_: Type) -> tuple[int, int, list[int]]:
    if not isinstance(type_, TensorType):
        return VARIANT, -1, []
    sizes = [size if isinstance(size, int) else -1 for size in type_.shape or ()]
    return DTYPES[name_of(type_.dtype)], -1 if type_.shape is None else len(sizes), sizes


def tf_graph_new() -> NodeDefs:
    return NodeDefs()


def tf_position(graph: NodeDefs, name: str) -> int:
    with graph.lock:
        return graph.position(name)


def tf_operation(graph: NodeDefs, position: int) -> tuple[str, str, int, int]:
    with graph.lock:
        node = graph.graphdef.node[checked_index(position, len(graph.positions), "operations")]
        signature = graph.signature(node.op)
        return node.name, node.op, len(data_inputs(node)), len(signature.output_types(node)) if signature else 1


def tf_source(graph: NodeDefs, name: str, index: int) -> tuple[int, int]:
    with graph.lock:
        sources = data_inputs(graph.node(name))
        source, port = split(sources[checked_index(index, len(sources), "inputs")])
        return graph.position(source), port


def tf_dtype(graph: NodeDefs, tensor: str) -> int:
    with graph.lock:
        return graph.dtype(tensor)


def tf_shape(graph: NodeDefs, tensor: str) -> tuple[int, list[int]]:
    with graph.lock:
        graph.require_source(tensor)
        return described(graph.type_of(*split(tensor)))[1:]


def tf_set_shape(graph: NodeDefs, tensor: str, sizes: list[int]) -> None:
    """As in TensorFlow, it tells the shapes of the operations that are added later, and no run checks it."""
    with graph.lock:
        graph.require_source(tensor)
        if not isinstance(known := graph.type_of(*split(tensor)), TensorType):
            return
        _, rank, old = described(known)
        old = old if rank >= 0 else sizes
        if len(old) != len(sizes) or any(a != b and min(a, b) >= 0 for a, b in zip(old, sizes)):
            raise Refusal(f"{tensor!r} is {known}, so it cannot have the shape {sizes}.")
        merged = tuple(None if size < 0 else size for size in map(max, old, sizes))
        graph.stated[split(tensor)] = TensorType(known.dtype, merged)


def tf_update_edge(graph: NodeDefs, name: str, index: int, source: str) -> None:
    with graph.lock:
        node = graph.node(name)
        checked_index(index, len(data_inputs(node)), f"inputs of {node.op} {name!r}")
        if split(source)[1] == CONTROL:
            raise Refusal(f"Input {index} of {name!r} needs an output, counted from 0.", Code.OUT_OF_RANGE)
        if signature := graph.signature(node.op):
            sources = data_inputs(node)
            sources[index] = source
            signature.infer(node, [graph.declared_dtype(each) for each in sources])
        graph.require_source(source)
        node.input[index] = source
        graph.edits += 1
        # A back edge may widen the shapes from here on.
        del graph.typed_in[graph.position(name) :]


def tf_export(graph: NodeDefs) -> Datum:
    with graph.lock:
        exported = GraphDef(node=graph.graphdef.node, library=graph.graphdef.library)
        exported.versions.producer = graph.oldest_producer
        return serialized(exported)
