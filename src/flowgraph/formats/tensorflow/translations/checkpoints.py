"""Saving and restoring, in both versions."""

from __future__ import annotations

from typing import Any

from flowgraph.formats.tensorflow.attributes import dtype_of
from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.ir.dtypes import STRING, code_of
from flowgraph.ir.graph import Value


@translates("SaveV2", 2, outputs="")
@translates("SaveSlices", 1, outputs="")
def _save_slices(version: int, t: Site, prefix: Value, names: Value, slices: Value, *tensors: Value) -> Any:
    t.attr("dtypes")
    return t.op("flowgraph.SaveCheckpoint", prefix, names, slices, *tensors, version=version)


@translates("Save", outputs="")
def _save(t: Site, file: Value, names: Value, *tensors: Value) -> Any:
    return _save_slices(1, t, file, names, t.zeros(t.sizes(names), STRING), *tensors)


@translates("RestoreV2", outputs="tensors", counted_by="dtypes")
def _restore(t: Site, prefix: Value, names: Value, slices: Value, *, dtypes: tuple[str, ...]) -> Any:
    codes = [code_of(dtype_of(each)) for each in dtypes]
    return t.op("flowgraph.RestoreCheckpoint", prefix, names, slices, dtypes=codes, outputs=len(codes))


@translates("Restore RestoreSlice", outputs="tensor")
def _restore_one(t: Site, pattern: Value, name: Value, part: Any = "", *, dt: str, preferred_shard: int = -1) -> Any:
    return _restore(t, pattern, name, part, dtypes=(dt,))


@translates("MergeV2Checkpoints", outputs="")
def _merge(
    t: Site, sources: Value, prefix: Value, *, delete_old_dirs: bool = True, allow_missing_files: bool = False
) -> Any:
    options = {"delete_old_dirs": int(delete_old_dirs), "allow_missing_files": int(allow_missing_files)}
    return t.op("flowgraph.MergeCheckpoints", sources, prefix, **options)


@translates("ShardedFilename", outputs="filename")
def _shard_name(t: Site, stem: Value, shard: Value, count: Value) -> Any:
    return _sharded(t, stem, _padded(t, shard), count)


@translates("ShardedFilespec", outputs="filename")
def _shard_pattern(t: Site, stem: Value, count: Value) -> Any:
    return _sharded(t, stem, "?????", count)


def _padded(t: Site, number: Value) -> Any:
    return t.op("flowgraph.FormatNumbers", number, format="%05d")


def _sharded(t: Site, stem: Value, shard: Any, count: Value) -> Any:
    for part in ("-", shard, "-of-", _padded(t, count)):
        stem = t.op("StringConcat", stem, part)
    return stem


@translates("DisableCopyOnRead", outputs="")
def _disable_copy_on_read(t: Site, handle: Value) -> Any:
    """It only says how TensorFlow should keep a variable in memory."""
    return t.op("flowgraph.NoOp")
