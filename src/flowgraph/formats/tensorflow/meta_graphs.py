"""A MetaGraphDef: a graph, its signatures, and the ops that give its variables and tables their values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from flowgraph.formats.tensorflow.checkpoints import IN_SAVED_MODEL
from flowgraph.formats.tensorflow.messages import AssetFileDef, GraphDef, SavedModel, parsed
from flowgraph.ir.errors import FileError
from flowgraph.ops.folder import Folder

# The op that fills the tables is the output of this signature, or else in one of these collections.
_INIT_SIGNATURE, _INIT_COLLECTIONS = "__saved_model_init_op", ("saved_model_main_op", "legacy_init_op")


class Start(NamedTuple):
    """A run that gives variables their values. It is fed names of files, within the model's folder."""

    targets: list[str]
    files: dict[str, str]


def meta_graphs_in(folder: Folder, within: Path = Path()) -> list[Any]:
    """Those of the SavedModel in a folder, if it holds one."""
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if (path := folder.file(str(within / name))).exists():
            if not (found := parsed(SavedModel, path.read_bytes(), text=name.endswith("txt")).meta_graphs):
                raise FileError(f"its {name} holds no graph. Copy or download it again.")
            return list(found)
    return []


def tagged(meta_graphs: Iterable[Any], tags: Collection[str]) -> Any:
    """The one with just these tags, or None."""
    return next((each for each in meta_graphs if set(each.meta_info_def.tags) == set(tags)), None)


def signatures_of(meta: Any) -> dict[str, Any]:
    return {name: meta.signature_def[name] for name in sorted(meta.signature_def) if not name.startswith("__saved")}


def tensors_of(infos: Any) -> Iterator[tuple[str, str]]:
    """The names that a signature gives, each with that of its tensor. A sparse or ragged one has several parts."""
    for name, info in sorted(infos.items()):
        if info.HasField("coo_sparse"):
            for part in ("indices", "values", "dense_shape"):
                yield f"{name}/{part}", getattr(info.coo_sparse, f"{part}_tensor_name")
        elif info.HasField("composite_tensor"):
            yield from tensors_of({f"{name}/{at}": each for at, each in enumerate(info.composite_tensor.components)})
        else:
            yield name, info.name


def assets_of(meta: Any) -> dict[str, str]:
    """The file that each of some tensors is to name."""
    packed = (
        meta.collection_def["saved_model_assets"].any_list.value if "saved_model_assets" in meta.collection_def else ()
    )
    assets = meta.asset_file_def or [parsed(AssetFileDef, each.value, text=False) for each in packed]
    return {each.tensor_info.name: f"assets/{each.filename}" for each in assets}


def _collected(meta: Any, *names: str) -> list[str]:
    return [node for name in names if name in meta.collection_def for node in meta.collection_def[name].node_list.value]


def restoring(meta: Any, prefix: str) -> list[Start]:
    saver = meta.saver_def
    files = assets_of(meta) | {saver.filename_tensor_name: prefix}
    return [Start([node_of(saver.restore_op_name)], files)] if saver.restore_op_name else []


def starts_of_saved_model(meta: Any) -> list[Start]:
    targets = _collected(meta, *_INIT_COLLECTIONS)[:1]
    if _INIT_SIGNATURE in meta.signature_def:
        targets = [tensor for _, tensor in tensors_of(meta.signature_def[_INIT_SIGNATURE].outputs)]
    return [*restoring(meta, IN_SAVED_MODEL), Start(list(map(node_of, targets)), assets_of(meta))]


def node_of(source: str) -> str:
    return source.removeprefix("^").partition(":")[0]


def pruned(graphdef: Any, wanted: Iterable[str]) -> Any:
    """A copy with only the nodes that some tensors or nodes need."""
    nodes, stack, kept = {node.name: node for node in graphdef.node}, list(wanted), set[str]()
    while stack:
        if (name := node_of(stack.pop())) not in nodes:
            raise FileError(f"it names the node {name!r}, which is not in its graph. The file is damaged.")
        if name not in kept:
            kept.add(name)
            stack += nodes[name].input
    needed = [node for node in graphdef.node if node.name in kept]
    return GraphDef(node=needed, library=graphdef.library, versions=graphdef.versions, version=graphdef.version)
