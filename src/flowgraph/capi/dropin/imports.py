"""Adding the nodes of a GraphDef to a graph, under new names and with some inputs replaced."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Sequence
from typing import Any

from attrs import define, field

from flowgraph.capi.bridge import Refusal
from flowgraph.capi.dropin.graphs import CONTROL, NodeDefs, data_inputs, parsed_as, split
from flowgraph.formats.tensorflow import TABLE, GraphDef
from flowgraph.formats.tensorflow.translations.control import FIRST_WITH_SCALAR_PLACEHOLDERS


@define(eq=False)
class Options:
    """What a `TF_ImportGraphDefOptions` stands for."""

    prefix: str = ""
    uniquify_names: bool = False
    uniquify_prefix: bool = False
    replacements: dict[tuple[str, int], str] = field(factory=dict)
    controls: list[str] = field(factory=list)
    returned_outputs: list[str] = field(factory=list)
    returned_operations: list[str] = field(factory=list)
    device: str = ""


def tf_options_new() -> Options:
    return Options()


def tf_set_prefix(options: Options, prefix: str) -> None:
    options.prefix = prefix.removesuffix("/")


def tf_set_default_device(options: Options, device: str) -> None:
    options.device = device


def tf_uniquify_names(options: Options, wanted: int) -> None:
    options.uniquify_names = bool(wanted)


def tf_uniquify_prefix(options: Options, wanted: int) -> None:
    options.uniquify_prefix = bool(wanted)


def tf_map_input(options: Options, source: str, replacement: str) -> None:
    options.replacements[split(source)] = replacement


def tf_add_control(options: Options, name: str) -> None:
    options.controls.append(f"^{name}")


def tf_return_output(options: Options, tensor: str) -> None:
    options.returned_outputs.append(tensor)


def tf_return_operation(options: Options, name: str) -> None:
    options.returned_operations.append(name)


def tf_import(graph: NodeDefs, options: Options, data: memoryview) -> tuple[list[int], list[int]]:
    """The positions and ports of the outputs to return, then of the operations. A failure changes nothing."""
    graphdef = parsed_as(GraphDef, data)
    with graph.lock:
        return import_graphdef(graph, options, graphdef)


def import_graphdef(graph: NodeDefs, options: Options, graphdef: Any) -> tuple[list[int], list[int]]:
    for source in (*options.replacements.values(), *options.controls):
        graph.require_source(source)
    renaming = Renaming(graph, options, graphdef.node)
    returned = [split(renaming.source(tensor)) for tensor in options.returned_outputs]
    returned += [(renaming.name(name), CONTROL) for name in options.returned_operations]
    functions = _new_functions(graph, graphdef.library.function)
    producer = graphdef.versions.producer or graphdef.version
    renaming.apply()
    _check_types(graph, graphdef.node, returned)
    if producer < FIRST_WITH_SCALAR_PLACEHOLDERS:
        _upgrade_placeholders(graphdef.node)
    graph.append(graphdef.node)
    graph.graphdef.library.function.extend(functions.values())
    graph.functions |= functions
    graph.oldest_producer = min(graph.oldest_producer, producer)
    return [graph.position(name) for name, _ in returned], [port for _, port in returned]


def _new_functions(graph: NodeDefs, functions: Sequence[Any]) -> dict[str, Any]:
    """Functions get no prefix, so two of one name have to be the same."""
    new: dict[str, Any] = {}
    for function in functions:
        name = function.signature.name
        if name in TABLE:
            raise Refusal(f"The function {name!r} has the name of an op. Rename it.")
        known = graph.functions[name] if name in graph.functions else new.setdefault(name, function)
        if known is not function and _meaning(known) != _meaning(function):
            raise Refusal(
                f"The graph already has a different function named {name!r}, and a prefix does not rename functions. "
                "Import each model into a graph of its own."
            )
    return new


def _meaning(function: Any) -> tuple[Any, ...]:
    """A function apart from its debugging notes and the order of its nodes."""
    bare = type(function)()
    bare.CopyFrom(function)
    bare.DiscardUnknownFields()
    return bare.signature, {node.name: node for node in bare.node_def}, dict(bare.ret), dict(bare.control_ret)


def _check_types(graph: NodeDefs, nodes: Sequence[Any], returned: Sequence[tuple[str, int]]) -> None:
    by_name = {node.name: node for node in nodes}

    def dtype(name: str, port: int) -> int:
        return graph.declared_output(by_name[name] if name in by_name else graph.node(name), port)

    for node in nodes:
        dtypes = [dtype(*split(source)) for source in data_inputs(node)]
        if signature := graph.signature(node.op):
            signature.infer(node, dtypes)
    for output in returned:
        dtype(*output)


def _upgrade_placeholders(nodes: Sequence[Any]) -> None:
    """Spells an old GraphDef's unknown shapes as a new one does, since the graph is translated as a new one."""
    for node in nodes:
        if node.op == "Placeholder" and "shape" in node.attr and not node.attr["shape"].shape.dim:
            node.attr["shape"].shape.unknown_rank = True


class Renaming:
    def __init__(self, graph: NodeDefs, options: Options, nodes: Sequence[Any]) -> None:
        self.options, self.nodes = options, {node.name: node for node in nodes}
        if len(self.nodes) < len(nodes):
            twice = next(node.name for node in nodes if self.nodes[node.name] is not node)
            raise Refusal(f"The GraphDef has two nodes named {twice!r}.")
        self.prefix, taken = "", _with_scopes(graph.positions)
        if options.prefix:
            self.prefix = f"{unused(options.prefix, taken) if options.uniquify_prefix else options.prefix}/"
        self.names: dict[str, str] = {name: self.prefix + name for name in self.nodes}
        if options.uniquify_names:
            either = taken | _with_scopes(self.names.values())
            self.names |= {old: unused(new, either) for old, new in self.names.items() if new in taken}
        for name in self.names.values():
            graph.require_new(name)

    def name(self, old: str) -> str:
        if old not in self.names:
            raise Refusal(f"The GraphDef has no node {old!r}, though an input or an option refers to it.")
        return self.names[old]

    def source(self, old: str) -> str:
        name, port = split(old)
        if (name, port) in self.options.replacements:
            return self.options.replacements[name, port]
        new = self.name(name)
        return f"^{new}" if port == CONTROL else f"{new}:{port}"

    def apply(self) -> None:
        for old, node in self.nodes.items():
            # A node that reads another imported one inherits the controls from it.
            is_first = all(split(source) in self.options.replacements for source in node.input)
            node.input[:] = [*map(self.source, node.input), *(self.options.controls if is_first else ())]
            node.name, node.device = self.names[old], node.device or self.options.device
            # Two imports of one loop must not share a frame.
            if "frame_name" in node.attr:
                node.attr["frame_name"].s = self.prefix.encode() + node.attr["frame_name"].s
            # TensorFlow refuses an exported graph in which a node is to be placed with one that is not there.
            if "_class" in node.attr:
                places = node.attr["_class"].list.s
                names = [each.decode(errors="replace").removeprefix("loc:@") for each in places]
                places[:] = [f"loc:@{self.names[name]}".encode() for name in names if name in self.names]


def _with_scopes(names: Iterable[str]) -> set[str]:
    return {scope for name in names for scope in itertools.accumulate(name.split("/"), "{}/{}".format)}


def unused_scope(graph: NodeDefs, stem: str) -> str:
    return unused(stem, _with_scopes(graph.positions))


def unused(stem: str, taken: Container[str]) -> str:
    candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(1)))
    return next(name for name in candidates if name not in taken)
