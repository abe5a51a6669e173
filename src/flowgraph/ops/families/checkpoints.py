"""The ops that write and read TensorFlow's checkpoints, as far as a run's `Folder` allows."""

from __future__ import annotations

from typing import Any

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import from_code
from flowgraph.ir.graph import Node
from flowgraph.ir.types import TensorType, Type
from flowgraph.ops.folder import Folder, file_op
from flowgraph.ops.signatures import STRINGS


def _format() -> Any:
    from flowgraph.formats.tensorflow import checkpoints

    return checkpoints


def _one_each(count: int, *lists: Array) -> list[list[str]]:
    if any(each.size != count for each in lists):
        raise ValueError(f"it needs a name and a slice for each of its {count} tensors")
    return [each.ravel().tolist() for each in lists]


@file_op("SaveCheckpoint", "prefix: S, names: S, slices: S, tensors* -> ", lambda node: [], S=STRINGS)
def save_checkpoint(
    folder: Folder, prefix: Array, names: Array, slices: Array, *tensors: Array, version: int = 2
) -> tuple[()]:
    """Writes a TensorFlow checkpoint. A slice is empty for a whole tensor, or like "4 6 0,2:-" for two of four rows."""
    _format().save(folder, prefix.item(), *_one_each(len(tensors), names, slices), tensors, version)
    return ()


def _restored_types(node: Node) -> list[Type]:
    return [TensorType(from_code(code)) for code in node.attributes["dtypes"]]


@file_op("RestoreCheckpoint", "prefix: S, names: S, slices: S -> tensors*", _restored_types, S=STRINGS)
def restore_checkpoint(
    folder: Folder, prefix: Array, names: Array, slices: Array, *, dtypes: tuple[int, ...]
) -> tuple[Array, ...]:
    """Tensors, or slices of them, from a TensorFlow checkpoint of either version."""
    wanted = *_one_each(len(dtypes), names, slices), list(map(from_code, dtypes))
    return tuple(_format().restore(folder, prefix.item(), *wanted))


@file_op("MergeCheckpoints", "sources: S, prefix: S -> ", lambda node: [], S=STRINGS)
def merge_checkpoints(
    folder: Folder, sources: Array, prefix: Array, *, delete_old_dirs: int = 1, allow_missing_files: int = 0
) -> tuple[()]:
    """Makes one TensorFlow checkpoint of several, which are then gone."""
    present = [each for each in sources.flat if not allow_missing_files or folder.path(f"{each}.index").exists()]
    if not present:
        raise ValueError("there is no checkpoint to merge")
    _format().merge(folder, present, prefix.item(), removes_folders=bool(delete_old_dirs))
    return ()
