"""Reading SavedModels, and the checkpoints of TensorFlow 1, which have their graph beside them.

As in TensorFlow, it is the model's own ops that restore its variables and fill its tables. They run while it loads,
and may only read, within its folder. The graph that is returned starts from the values that they leave.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from flowgraph.builder import GraphBuilder
from flowgraph.exec.session import Session
from flowgraph.formats.tensorflow import meta_graphs
from flowgraph.formats.tensorflow.attributes import AttrDecoder
from flowgraph.formats.tensorflow.checkpoints import confined_to, locate
from flowgraph.formats.tensorflow.importer import graph_from
from flowgraph.formats.tensorflow.messages import MetaGraphDef, parsed
from flowgraph.formats.tensorflow.meta_graphs import Start, node_of, pruned, tensors_of
from flowgraph.formats.tensorflow.objects import Caller, functions_of
from flowgraph.ir.arrays import Array, to_array
from flowgraph.ir.errors import FileError, suggest
from flowgraph.ir.graph import PLACEHOLDER, Graph, Node, Value
from flowgraph.ops import registry
from flowgraph.ops.folder import Folder
from flowgraph.ops.variables import ASSIGN, HAS_VALUE, READ, assigned, declaration_behind, declarations, set_initial

_DEFAULT = "serving_default"
# Loading has to end, whatever a file holds.
MOST_TRIPS_TO_LOAD = 100_000


def read_saved(path: Path, signature: str | Sequence[str] | None) -> Graph:
    folder = confined_to(path if path.is_dir() else path.parent)
    found = meta_graphs.meta_graphs_in(folder) if path.is_dir() or path.name.startswith("saved_model.") else []
    if found:
        meta = meta_graphs.tagged(found, ["serve"]) or found[0]
        starts = meta_graphs.starts_of_saved_model(meta)
    else:
        folder, prefix = locate(path)
        if not folder.file(f"{prefix}.meta").exists():
            raise FileError(
                f"the checkpoint {prefix!r} has neither a .meta file nor a saved_model.pb with it, and so no graph. "
                "`read_checkpoint` gives its tensors."
            )
        meta = parsed(MetaGraphDef, folder.file(f"{prefix}.meta").read_bytes(), text=False)
        starts = meta_graphs.restoring(meta, prefix)
    if not meta.graph_def.node:
        raise FileError("its graph has no nodes. Copy or download it again.")
    values = _values_after(starts, meta.graph_def, folder)
    chosen = _chosen(meta, signature, folder)
    graph = _graph_of(meta.graph_def, chosen) if chosen else _whole(meta)
    declared = declarations(graph.nodes)
    set_initial(graph, {name: value for name, value in values.items() if name in declared})
    _take_in_assets(graph, set(meta_graphs.assets_of(meta).values()), folder)
    return graph


def _values_after(starts: Sequence[Start], graphdef: Any, folder: Folder) -> Mapping[str, Array]:
    graph = graph_from(pruned(graphdef, [name for start in starts for name in (*start.targets, *start.files)]))
    session = Session(graph, "scheduler", folder=folder)
    for targets, files in starts:
        session.run(list(map(graph.node, targets)), files, max_iterations=MOST_TRIPS_TO_LOAD)
    return session.variables.copy()


def _chosen(meta: Any, wanted: str | Sequence[str] | None, folder: Folder) -> dict[str, Any]:
    """The signatures, each under the prefix of its names. With none, all of the graph is wanted."""
    signatures, functions = meta_graphs.signatures_of(meta), functions_of(meta)
    if wanted is None:
        if not (signatures or meta.HasField("object_graph_def")):
            return {}
        choices = list(signatures or functions)
        wanted = choices[0] if len(choices) == 1 else "__call__" if "__call__" in choices else _DEFAULT
    prefixes: dict[str, Any]
    prefixes = {f"{name}/": name for name in wanted} if wanted and isinstance(wanted, list | tuple) else {"": wanted}
    known, caller = list(signatures | functions), Caller(meta, folder)
    for name in prefixes.values():
        if name not in known:
            listed = ", ".join(map(repr, known[:20])) + " and more" * bool(known[20:]) or "none"
            raise FileError(f"it has no signature {name!r}.{suggest(str(name), known)} It has: {listed}.")
    return {
        prefix: signatures[name] if name in signatures else caller.signature(name, functions[name])
        for prefix, name in prefixes.items()
    }


def _whole(meta: Any) -> Graph:
    """Nothing may read the saver or an initialiser, but to fetch them would write files and undo the restoring."""
    graph, saver = graph_from(meta.graph_def), node_of(meta.saver_def.save_tensor_name)

    def keeps_house(node: Node) -> bool:
        is_assignment = node.kind == "Identity" and node.input(0).node.kind == ASSIGN
        return is_assignment or node.kind == HAS_VALUE or node.name == saver

    graph.outputs = [each for each in graph.outputs if not keeps_house(each.node)]
    return graph


def _graph_of(graphdef: Any, signatures: Mapping[str, Any]) -> Graph:
    inputs, outputs, defaults = dict[str, str](), dict[str, str](), dict[str, Array]()
    for prefix, signature in signatures.items():
        inputs |= {prefix + name: tensor for name, tensor in tensors_of(signature.inputs)}
        outputs |= {prefix + name: tensor for name, tensor in tensors_of(signature.outputs)}
        defaults |= {prefix + name: AttrDecoder().tensor(each) for name, each in signature.defaults.items()}
        for info in signature.inputs.values():
            _cut_at(graphdef, info)
    graph = graph_from(pruned(graphdef, [*inputs.values(), *outputs.values()]))
    b, fed = GraphBuilder(graph), {name: graph.value(tensor) for name, tensor in inputs.items()}
    results = {
        f"{name}_output" if name in inputs else name: graph.value(tensor) if ":" in tensor else graph.node(tensor)
        for name, tensor in outputs.items()
    }
    for name, value in fed.items():
        if name in defaults and value.node.kind == PLACEHOLDER:
            value.node.attributes = value.node.attributes | {"default": defaults[name]}
    graph.inputs = dict.fromkeys(_named(graph, value, name) for name, value in fed.items())
    graph.outputs = [
        # TensorFlow 1 also lets an op without outputs be a signature's.
        _named(graph, b.identity(each) if isinstance(each, Value) else b.constant(True, control=[each]), name)
        for name, each in results.items()
    ]
    return graph


def _cut_at(graphdef: Any, info: Any) -> None:
    """In TensorFlow 1, any tensor may be an input."""
    name, _, port = info.name.partition(":")
    for node in graphdef.node:
        if node.name == name and port in ("", "0") and not node.op.startswith("Placeholder"):
            if any(
                node_of(each) == name and each not in (name, f"{name}:0")
                for other in graphdef.node
                for each in other.input
            ):
                return
            node.op = "Placeholder"
            node.ClearField("input")
            node.attr.clear()
            node.attr["dtype"].type = info.dtype
            node.attr["shape"].shape.CopyFrom(info.tensor_shape)


def _named(graph: Graph, value: Value, name: str) -> Value:
    if (holder := graph.by_name.get(name)) not in (None, value.node):
        graph.rename(holder, f"{name}_")
    if value.alias is None and len(value.node.outputs) == 1:
        graph.rename(value.node, name)
    graph.name_value(value, name)
    return value


def _take_in_assets(graph: Graph, assets: set[str], folder: Folder) -> None:
    """Makes a constant of each asset that a run would read, so that the graph needs no file."""
    changing = assigned(graph.nodes)
    for node in [each for each in graph.nodes if each.kind == "flowgraph.ReadFile"]:
        source = declaration_behind(node.input(0), through=[READ])
        is_fixed = source is not None and source.attributes["variable"] not in changing
        name = source.attributes.get("initial") if source and is_fixed else node.input(0).constant
        if name is not None and name.size == 1 and name.item() in assets:
            b = GraphBuilder(graph)
            graph.add_control(node, b.identity(node.input(0)).node)
            node.op, node.kind = registry.lookup("Identity"), "Identity"
            graph.update_input(node, 0, b.literal(to_array(np.array(folder.file(name.item()).read_bytes(), object))))
