"""Rebuilding a graph from a `.flow` file. Every node is verified again, as when it was first added."""

from __future__ import annotations

import json
from typing import Any, BinaryIO

from flowgraph.builder import GraphBuilder
from flowgraph.formats.flow import container
from flowgraph.formats.flow.attributes import Decoder
from flowgraph.formats.flow.writer import NOTES, PENDING_NAME
from flowgraph.formats.stand_ins import typed_stand_in
from flowgraph.ir.errors import Error, FileError
from flowgraph.ir.graph import PENDING, Graph, Node, Value
from flowgraph.ir.op import Op
from flowgraph.ir.types import TensorType
from flowgraph.ops import protos, registry
from flowgraph.ops.onnx_api import GraphProto, ModelProto, NodeProto, TypeProto


def read_flow(stream: BinaryIO) -> Graph:
    model, weights = container.read(stream)
    try:
        return _FlowReader(model, Decoder(weights)).read()
    except Error:
        raise
    except Exception as error:  # Its checksum is right, so some other program wrote it.
        raise FileError(f"it is malformed ({error!r:.200}). Save it again with flowgraph.") from None


class _FlowReader:
    def __init__(self, model: ModelProto, decoder: Decoder) -> None:
        self._proto, self._decoder, self._b = model.graph, decoder, GraphBuilder()
        self._opsets = {each.domain: each.version for each in model.opset_import}
        self._types = {each.name: each.type for each in model.graph.value_info}
        self._values: dict[str, Value | None] = {"": None, PENDING_NAME: PENDING}
        # The inputs that come from later nodes.
        self._back_edges: list[tuple[Node, int, str]] = []

    def read(self) -> Graph:
        graph = self._b.graph
        for domain, (_, newest) in registry.VERSIONS.items():
            if self._opsets.get(domain, 0) > newest:
                raise FileError(f"it has ops of {domain or 'ai.onnx'!r} newer than opset {newest}. Upgrade flowgraph.")
        nodes = {protos.text(proto.name): self._add(proto) for proto in self._proto.node}
        graph.update_inputs([(node, index, self._values[name]) for node, index, name in self._back_edges])
        for proto in self._proto.node:
            for control in _notes(proto).get("controls", ()):
                for node in nodes[proto.name]:
                    graph.add_control(node, nodes[control][0])
        notes = _notes(self._proto)
        for alias, name in notes["aliases"].items():
            graph.name_value(self._value(name), alias)
        graph.declared_inputs, graph.declared_outputs = (
            None if notes[key] is None else list(map(self._value, notes[key])) for key in ("inputs", "outputs")
        )
        return graph

    def _value(self, name: str) -> Value:
        value = self._values[name]
        if value is None or value is PENDING:
            raise KeyError(name)
        return value

    def _add(self, proto: NodeProto) -> list[Node]:
        """Adds a node or, for an op of an older opset, its current form. Returns the nodes that give its outputs."""
        attributes = {protos.text(each.name): self._decoder.attribute(each) for each in proto.attribute}
        op, count = self._op(proto, attributes), len(proto.output)
        inputs = [self._values.get(name, PENDING) for name in proto.input]
        late = [(index, name) for index, name in enumerate(proto.input) if name not in self._values]
        if op.body is None:
            node = self._b.graph.add_node(op, inputs, attributes, count, proto.name)
            self._back_edges += [(node, index, name) for index, name in late]
            self._values.update((name, self._as_saved(name, value)) for name, value in zip(proto.output, node.outputs))
            return [node]
        # The body may make any nodes, so Identities on either side take the edges that are still to come.
        for index, name in late:
            inputs[index] = entry = self._b.identity(PENDING)
            self._back_edges.append((entry.node, 0, name))
        results = self._b.apply(op, inputs, attributes, count, name=f"{proto.name}/{op.name}")
        outputs = [self._b.identity(value, name=proto.name) for value in results]
        self._values.update(zip(proto.output, outputs))
        return [value.node for value in outputs]

    def _as_saved(self, name: str, value: Value) -> Value:
        """A custom op may now give another dtype than the one that its readers were built for."""
        saved = protos.type_from_proto(self._types[name]) if name in self._types else None
        if not isinstance(saved, TensorType) or value.dtype is None or value.dtype == saved.dtype:
            return value
        cast: Value = self._b.op("Cast", value, to=saved.dtype, name=f"{value.node.name}/as_saved")
        return cast

    def _op(self, proto: NodeProto, attributes: dict[str, Any]) -> Op:
        name, domain, notes = protos.text(proto.op_type), protos.text(proto.domain), _notes(proto)
        version = int(notes["version"]) if "version" in notes else self._opsets[domain]
        if op := registry.find(name, domain, version):
            return op
        types = [protos.type_from_proto(self._types.get(output, TypeProto())) for output in proto.output]
        problem = str(notes.get("problem") or "it was not registered when the file was loaded")
        return typed_stand_in(name, domain, version, problem, attributes, types)


def _notes(proto: GraphProto | NodeProto) -> dict[str, Any]:
    return next((json.loads(each.value) for each in proto.metadata_props if each.key == NOTES), {})
