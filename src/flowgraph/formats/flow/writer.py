"""A graph as an ONNX model with real back edges. What ONNX has no field for is JSON in the metadata."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flowgraph.formats.files import replacing
from flowgraph.formats.flow import container
from flowgraph.formats.flow.attributes import Encoder
from flowgraph.ir.errors import FileError
from flowgraph.ir.graph import PENDING, Graph, Node, Value
from flowgraph.ops import VERSIONS, protos
from flowgraph.ops.onnx_api import GraphProto, ModelProto, NodeProto, helper

NOTES = "flowgraph"
# The name of every real value has a colon.
PENDING_NAME = "PENDING"
# The first that has metadata on nodes.
_IR_VERSION = 10


def save_flow(
    graph: Graph, path: Path, inputs: Sequence[Value | str] | None, outputs: Sequence[Value | str] | None
) -> None:
    opsets = [helper.make_opsetid(domain, newest) for domain, (_, newest) in VERSIONS.items()]
    model = ModelProto(ir_version=_IR_VERSION, producer_name="flowgraph", opset_import=opsets)
    encoder = Encoder()
    for node in graph.nodes:
        try:
            _write_node(node, model.graph, encoder)
        except ValueError as error:
            raise FileError(f"in {node}, {str(error).rstrip('.')}.") from None
    declared = {
        "inputs": graph.declared_inputs if inputs is None else list(map(graph.value, inputs)),
        "outputs": graph.declared_outputs if outputs is None else list(map(graph.value, outputs)),
    }
    # A value goes by the first of its names, so the names given here come first.
    given = [each for each in (*(inputs or ()), *(outputs or ())) if isinstance(each, str)]
    aliases = {name: graph.value(name) for name in given if name != graph.value(name).name} | graph.aliases
    notes: dict[str, Any] = {key: values and list(map(_wire_name, values)) for key, values in declared.items()}
    _write_notes(model.graph, notes | {"aliases": {name: _wire_name(value) for name, value in aliases.items()}})
    with replacing(path) as stream:
        container.write(stream, model, encoder.weights)


def _write_node(node: Node, graph: GraphProto, encoder: Encoder) -> None:
    op = node.op
    proto = graph.node.add(name=node.name, op_type=op.name, domain=op.domain)
    proto.input.extend(map(_wire_name, node.inputs))
    proto.output.extend(map(_wire_name, node.outputs))
    proto.attribute.extend(encoder.attribute(name, value) for name, value in node.attributes.items())
    notes: dict[str, Any] = {"controls": [each.name for each in node.controls]} if node.controls else {}
    if op.problem or op.domain not in VERSIONS:
        # Whoever loads the file may not have this op, and then gets a stand-in with these types.
        notes |= {"version": op.since, "problem": op.problem}
        for value in node.outputs:
            graph.value_info.add(name=_wire_name(value), type=protos.type_to_proto(value.type))
    if notes:
        _write_notes(proto, notes)


def _write_notes(proto: GraphProto | NodeProto, notes: dict[str, Any]) -> None:
    proto.metadata_props.add(key=NOTES, value=json.dumps(notes))


def _wire_name(value: Value | None) -> str:
    return "" if value is None else PENDING_NAME if value is PENDING else f"{value.node.name}:{value.port}"
