"""Functions. What a `TF_Function` stands for is a FunctionDef."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from flowgraph.capi.bridge import Refusal
from flowgraph.capi.dropin.graphs import CONTROL, NodeDefs, parsed_as, serialized, split
from flowgraph.capi.dropin.imports import Options, import_graphdef, unused
from flowgraph.capi.values import Datum, checked_index
from flowgraph.formats.tensorflow import GraphDef
from flowgraph.formats.tensorflow.messages import AttrValue, FunctionDef


def _inner_name(graph: NodeDefs, node: Any, port: int) -> str:
    """`output:index`, by which a function's body reads a port of a node."""
    if (signature := graph.signature(node.op)) is None:
        raise Refusal(f"{node.op} {node.name!r} cannot be in a function, since flowgraph does not support the op.")
    ports = [f"{each.name}:{index}" for each in signature.outputs for index in range(len(each.types(node)))]
    return ports[checked_index(port, len(ports), f"outputs of {node.op} {node.name!r}")]


def _body_of(graph: NodeDefs, chosen: Sequence[str] | None, inputs: Sequence[str]) -> dict[str, Any]:
    if chosen is not None:
        return {name: graph.node(name) for name, _ in map(split, chosen)}
    given = {name for name, _ in map(split, inputs)}
    for node in map(graph.node, given):
        if (signature := graph.signature(node.op)) and len(signature.output_types(node)) > 1:
            raise Refusal(f"The input {node.name!r} has several outputs. List the operations of the body.")
    return {node.name: node for node in graph.graphdef.node if node.name not in given}


def tf_function_of_graph(
    graph: NodeDefs, name: str, with_hash: int, is_whole: int, chosen: list[str], inputs: list[str], outputs: list[str],
    output_names: list[str], effects: list[str], effect_names: list[str],
) -> Any:  # fmt: skip
    if len(set(inputs)) < len(inputs) or len(set(output_names)) < len(output_names):
        raise Refusal(f"The function {name!r} has an input or the name of an output twice. Give each once.")
    function, taken = FunctionDef(), set(output_names)

    def fresh(stem: str) -> str:
        taken.add(found := unused(stem, taken))
        return found

    def parameter_for(tensor: str) -> str:
        return fresh(re.sub("[^a-z0-9]", "_", split(tensor)[0].lower()).lstrip("_0123456789") or "unknown")

    with graph.lock:
        body = _body_of(graph, None if is_whole else chosen, inputs)
        results = output_names or list(map(parameter_for, outputs))
        arguments = {split(tensor): parameter_for(tensor) for tensor in inputs}
        names = {old: fresh(old) for old in body}

        def inner(source: str) -> str:
            owner, port = split(source)
            if (owner, port) in arguments:
                return arguments[owner, port]
            if owner in body:
                return (
                    f"^{names[owner]}" if port == CONTROL else f"{names[owner]}:{_inner_name(graph, body[owner], port)}"
                )
            if port == CONTROL and (owner, 0) in arguments:
                return f"^{arguments[owner, 0]}"
            raise Refusal(f"The function {name!r} needs {source!r}, which is neither an input nor in its body.")

        for old, node in body.items():
            function.node_def.add(name=names[old], op=node.op, input=list(map(inner, node.input)), attr=node.attr)
            function.signature.is_stateful |= bool((signature := graph.signature(node.op)) and signature.is_stateful)
        for tensor in inputs:
            function.signature.input_arg.add(name=inner(tensor), type=graph.dtype(tensor))
        for result, tensor in zip(results, outputs):
            function.signature.output_arg.add(name=result, type=graph.dtype(tensor))
            function.ret[result] = inner(tensor)
        for label, effect in zip(effect_names or [each[1:] for each in effects], effects):
            function.signature.control_output.append(label)
            function.control_ret[label] = inner(effect)[1:]
    digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()[:11]
    function.signature.name = f"{name}_{digest}" if with_hash else name
    return function


def tf_function_of_message(data: memoryview) -> Any:
    return parsed_as(FunctionDef, data)


def tf_function_message(function: Any) -> Datum:
    return serialized(function)


def tf_function_name(function: Any) -> str:
    return str(function.signature.name)


def tf_function_set_attr(function: Any, key: str, data: memoryview) -> None:
    value = parsed_as(AttrValue, data)
    function.attr[key].CopyFrom(value)


def tf_function_attr(function: Any, key: str) -> Datum:
    if key not in function.attr:
        raise Refusal(f"The function {function.signature.name!r} has no attr {key!r}.")
    return serialized(function.attr[key])


def tf_add_function(graph: NodeDefs, function: Any) -> None:
    with graph.lock:
        import_graphdef(graph, Options(), GraphDef(library={"function": [function]}, versions=graph.graphdef.versions))


def tf_function_count(graph: NodeDefs) -> int:
    return len(graph.functions)


def tf_function_at(graph: NodeDefs, index: int) -> Any:
    with graph.lock:
        return FunctionDef.FromString(graph.graphdef.library.function[index].SerializeToString())
