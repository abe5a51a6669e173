"""The functions of the Python objects in a SavedModel of TensorFlow 2, which become signatures on demand.

A function is bound to objects, and the model's graph has a node for each: a variable, a table or a constant.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from flowgraph.formats.tensorflow.attributes import AttrDecoder, type_code
from flowgraph.formats.tensorflow.checkpoints import IN_SAVED_MODEL, restore
from flowgraph.formats.tensorflow.messages import TrackableObjectGraph, parsed
from flowgraph.formats.tensorflow.meta_graphs import node_of
from flowgraph.ir.arrays import bytes_of
from flowgraph.ir.dtypes import STRING
from flowgraph.ir.errors import FileError
from flowgraph.ops.folder import Folder


def functions_of(meta: Any) -> dict[str, str]:
    """The name in the library of each path of attributes. One that was traced in several ways has `:0` and on."""
    objects, found = meta.object_graph_def.nodes, dict[str, str]()
    queue, seen = deque([("", 0)] * bool(objects)), {0}
    while queue:
        path, number = queue.popleft()
        traces = objects[number].function.concrete_functions
        found |= {f"{path}:{at}" if traces[1:] else path: name for at, name in enumerate(traces)}
        for child in objects[number].children:
            is_public = child.local_name == "__call__" or not child.local_name.startswith("_")
            if is_public and child.node_id not in seen and 0 <= child.node_id < len(objects):
                seen.add(child.node_id)
                queue.append((f"{path}.{child.local_name}".removeprefix("."), child.node_id))
    return found


def _specs(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The tensors of a nest in the order of a function's arguments or results, each with its path."""
    if value.HasField("tensor_spec_value"):
        yield "/".join(path), value.tensor_spec_value
    items = [
        (f"output_{at}" if not path else str(at), each)
        for at, each in enumerate([*value.list_value.values, *value.tuple_value.values])
    ]
    items += [
        *sorted(value.dict_value.fields.items()),
        *((each.key, each.value) for each in value.named_tuple_value.values),
    ]
    for key, each in items:
        yield from _specs(each, (*path, key))


class Caller:
    """Adds calls of functions to a MetaGraphDef."""

    def __init__(self, meta: Any, folder: Folder) -> None:
        self.meta, self.folder, self.objects = meta, folder, meta.object_graph_def.nodes
        self.library = {each.signature.name: each for each in meta.graph_def.library.function}

    def signature(self, path: str, function: str) -> Any:
        try:
            return self._signature(path, function)
        except (LookupError, ValueError):
            raise FileError(
                f"its function {path!r} is bound to an object that is not supported. Save it as a signature."
            ) from None

    def _signature(self, path: str, function: str) -> Any:
        saved, declared = self.meta.object_graph_def.concrete_functions[function], self.library[function].signature
        stem, signature, nodes = (
            path.replace(":", "_") + "_call",
            self.meta.signature_def[path],
            self.meta.graph_def.node,
        )
        arguments = declared.input_arg[: len(declared.input_arg) - len(saved.bound_inputs)]
        # A sparse or ragged tensor is several arguments, of which the nest says nothing.
        specs = [spec for _, spec in _specs(saved.canonicalized_input_signature)]
        inputs = []
        for at, argument in enumerate(arguments):
            shape = specs[at].shape if len(specs) == len(arguments) else {"unknown_rank": True}
            attr = {"dtype": {"type": argument.type}, "shape": {"shape": shape}}
            inputs.append(nodes.add(name=f"{stem}_{argument.name}", op="Placeholder", attr=attr).name)
            signature.inputs[argument.name].name = f"{inputs[-1]}:0"
        inputs += [self._node_for(number, f"{stem}_bound_{at}") for at, number in enumerate(saved.bound_inputs)]
        attr = {"f": {"func": {"name": function}}, "Tout": {"list": {"type": [x.type for x in declared.output_arg]}}}
        nodes.add(name=stem, op="StatefulPartitionedCall", input=inputs, attr=attr)
        names = [name or "output_0" for name, _ in _specs(saved.output_signature)]
        if len(names) != len(declared.output_arg):
            names = [f"output_{at}" for at in range(len(declared.output_arg))]
        for name, tensor in {name: f"{stem}:{port}" for port, name in enumerate(names)}.items() or [("done", stem)]:
            signature.outputs[name].name = tensor
        return signature

    def _node_for(self, number: int, spare_name: str) -> str:
        saved, nodes = self.objects[number], self.meta.graph_def.node
        if saved.constant.operation:
            return str(saved.constant.operation)
        if saved.HasField("asset"):
            file = bytes_of(f"assets/{self.meta.asset_file_def[saved.asset.asset_file_def_index].filename}")
            value = {"tensor": {"dtype": type_code(STRING), "string_val": [file]}}
            return str(nodes.add(name=spare_name, op="Const", attr={"value": value}).name)
        if creators := [each.node_id for each in saved.children if each.local_name == "_create_resource"]:
            (name,) = self.objects[creators[0]].function.concrete_functions
            made = {_shared(node) for node in self.library[name].node_def} - {None}
            (table,) = (node.name for node in nodes if _shared(node) in made)
            return str(table)
        (key,) = (each.checkpoint_key for each in self._checkpointed[number].attributes)
        return self._handles[key]

    @cached_property
    def _checkpointed(self) -> Any:
        """The checkpoint numbers the objects as the model does."""
        (data,) = restore(self.folder, IN_SAVED_MODEL, ["_CHECKPOINTABLE_OBJECT_GRAPH"], [""], [STRING])
        return parsed(TrackableObjectGraph, bytes_of(data.item()), text=False).nodes

    @cached_property
    def _handles(self) -> dict[str, str]:
        """The node of the variable that the model restores from each key of the checkpoint."""
        (call,) = (
            each for each in self.meta.graph_def.node if each.name == node_of(self.meta.saver_def.restore_op_name)
        )
        function = self.library[call.attr["f"].func.name]
        given = {argument.name: source for argument, source in zip(function.signature.input_arg, call.input)}
        nodes, handles = {node.name: node for node in function.node_def}, {}
        keys = {
            name: AttrDecoder().tensor(nodes[node_of(node.input[1])].attr["value"].tensor)
            for name, node in nodes.items()
            if node.op == "RestoreV2"
        }
        for handle, value, *_ in (node.input for node in nodes.values() if node.op == "AssignVariableOp"):
            # An Identity lies between the two.
            name, _, port = nodes[node_of(value)].input[0].partition(":tensors:")
            if name in keys:
                handles[keys[name][int(port)]] = given[handle]
        return handles


def _shared(node: Any) -> tuple[str, bytes] | None:
    return (node.op, node.attr["shared_name"].s) if "shared_name" in node.attr else None
