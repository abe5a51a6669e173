"""Hash tables. Each is two variables: its sorted keys, to which the handle leads, and its values."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from flowgraph.formats.tensorflow.attributes import dtype_of
from flowgraph.formats.tensorflow.gating import waiting_for
from flowgraph.formats.tensorflow.references import assign, read
from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.ir.dtypes import STRING, code_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ir.node import VARIABLE
from flowgraph.ir.types import Shape, TensorType
from flowgraph.ops.variables import EARLY, LATE, declaration_behind


@translates("HashTable HashTableV2", False, outputs="table_handle")
@translates("MutableHashTable MutableHashTableV2", True, outputs="table_handle")
@translates("MutableHashTableOfTensors MutableHashTableOfTensorsV2", True, outputs="table_handle")
def _table(
    starts_empty: bool, t: Site, *, key_dtype: str, value_dtype: str, value_shape: Shape = (), shared_name: str = "",
    container: str = "", use_node_name_sharing: bool = False,
) -> Any:  # fmt: skip
    name = ":".join(filter(None, [container, shared_name or t.name]))

    def declare(part: str, dtype: str, shape: Any, **options: Any) -> Any:
        options |= {"initial": np.empty((0, *shape), dtype_of(dtype))} if starts_empty else {}
        type_ = TensorType(dtype_of(dtype), (None, *shape))
        return t.b.op(VARIABLE, variable=f"{name}/{part}", order=EARLY, type=type_, name=part, **options)

    return declare("keys", key_dtype, (), control=[declare("values", value_dtype, value_shape)])


class _Layout(NamedTuple):
    """A dense table is exported and imported as all its buckets, with these keys in those that are free."""

    empty: Any
    deleted: Any
    fewest_buckets: int
    most_load: float


@translates("MutableDenseHashTable MutableDenseHashTableV2", outputs="table_handle")
def _dense_table(
    t: Site, empty: Value, deleted: Value | None = None, *, initial_num_buckets: int = 131072,
    max_load_factor: float = 0.8,
) -> Any:  # fmt: skip
    if t.rank(empty) != 0:
        raise BuildError("its keys must be scalars")
    described = ("key_dtype", "value_dtype", "value_shape", "shared_name", "container", "use_node_name_sharing")
    handle = _table(True, t, **{name: t.attr(name) for name in described if name in t.record.attr})
    free = t.constant(empty, "empty key"), t.constant(empty if deleted is None else deleted, "deleted key")
    t.importer.layouts[handle.node.attributes["variable"]] = _Layout(*free, initial_num_buckets, max_load_factor)
    return handle


def _layout(t: Site, handle: Value) -> _Layout | None:
    keys = declaration_behind(handle)
    return t.importer.layouts.get(keys.attributes["variable"]) if keys else None


def _is_usable(t: Site, keys: Value, layout: _Layout) -> Any:
    return (keys != t.like(layout.empty, keys)) & (keys != t.like(layout.deleted, keys))


def _parts(t: Site, handle: Value) -> tuple[Value, Value]:
    """The handles of the keys and of the values, in the frame and the branch of the table's."""
    keys = declaration_behind(handle)
    name = "" if keys is None else keys.attributes["variable"].removesuffix("keys") + "values"
    values = [node for node in (keys.controls if keys else ()) if node.attributes.get("variable") == name]
    if not values:
        raise BuildError(f"{handle.name!r} does not lead to one table that is known before the run")
    place = [waiting_for(t.b, [handle], [])]
    return handle, t.b.op(VARIABLE, variable=name, order=EARLY, type=values[0].attributes["type"], control=place)


def _contents(t: Site, handle: Value, *fellows: Value, order: str = EARLY) -> list[Any]:
    return [read(t, part, *fellows, order=order) for part in _parts(t, handle)]


def _replace(t: Site, handle: Value, *news: Value) -> Any:
    return t.b.group([assign(t, part, new) for part, new in zip(_parts(t, handle), news)])


def _fill(t: Site, handle: Value, keys: Value, values: Value, *, must_agree: bool) -> Any:
    distinct, rows = t.op("flowgraph.SortKeys", keys, values, must_agree=int(must_agree))
    return _replace(t, handle, distinct, t.op("Gather", values, rows))


def _as_rows(t: Site, keys: Value, values: Value, like: Value) -> tuple[Any, Any]:
    return t.flat(keys), t.reshape(values, t.op("Size", keys), (like.static_shape or ())[1:])


@translates("InitializeTable InitializeTableV2 LookupTableImport LookupTableImportV2", outputs="")
def _import(t: Site, handle: Value, keys: Value, values: Value) -> Any:
    t.attr("Tout")
    table = declaration_behind(handle)
    is_static = table is not None and "initial" not in table.attributes
    rows = _as_rows(t, keys, values, _parts(t, handle)[1])
    if layout := _layout(t, handle):
        is_used = _is_usable(t, rows[0], layout)
        rows = t.op("Compress", rows[0], is_used, axis=0), t.op("Compress", rows[1], is_used, axis=0)
    return _fill(t, handle, *rows, must_agree=is_static)


@translates("InitializeTableFromTextFile InitializeTableFromTextFileV2", outputs="")
def _import_file(
    t: Site, handle: Value, name: Value, *, key_index: int, value_index: int, vocab_size: int = -1,
    delimiter: str = "\t", offset: int = 0,
) -> Any:  # fmt: skip
    options = {"columns": [key_index, value_index], "delimiter": delimiter, "lines": vocab_size, "offset": offset}
    keys, values = (
        column if part.dtype == STRING else t.op("flowgraph.ParseNumbers", column, dtype=code_of(t.dtype(part)))
        for column, part in zip(t.op("flowgraph.ReadColumns", name, **options), _parts(t, handle))
    )
    return _fill(t, handle, keys, values, must_agree=True)


@translates("LookupTableInsert LookupTableInsertV2", outputs="")
def _insert(t: Site, handle: Value, keys: Value, values: Value) -> Any:
    t.attr("Tout")
    if layout := _layout(t, handle):
        keys = t.provided(keys, _is_usable(t, keys, layout).all(), "the empty and the deleted key are reserved")
    olds = _contents(t, handle, keys, values, order=LATE)
    joined = [t.op("Concat", old, new, axis=0) for old, new in zip(olds, _as_rows(t, keys, values, olds[1]))]
    return _fill(t, handle, *joined, must_agree=False)


@translates("LookupTableRemoveV2", outputs="")
def _remove(t: Site, handle: Value, keys: Value) -> Any:
    olds = _contents(t, handle, keys, order=LATE)
    unwanted, _ = t.op("flowgraph.SortKeys", t.flat(keys), t.flat(keys))
    stays = t.op("flowgraph.FindKeys", unwanted, olds[0]) < 0
    return _replace(t, handle, *(t.op("Compress", old, stays, axis=0) for old in olds))


@translates("LookupTableFind LookupTableFindV2", outputs="values")
def _find(t: Site, handle: Value, wanted: Value, default: Value) -> Any:
    t.attr("Tout")
    keys, values = _contents(t, handle, wanted, default)
    return _rows_or(t, values, t.op("flowgraph.FindKeys", keys, wanted), default)


def _rows_or(t: Site, values: Any, rows: Any, default: Value) -> Any:
    # The row -1 has to be there in an empty table too.
    spare = t.zeros(t.vector(1, values.static_shape[1:]), t.dtype(values))
    found = t.op("Gather", t.op("Concat", values, spare, axis=0), rows)
    is_found = t.op("Unsqueeze", rows, list(range(1 - values.ndim, 0))) >= 0 if values.ndim > 1 else rows >= 0
    return t.op("Where", is_found, found, default)


@translates("LookupTableSize LookupTableSizeV2", outputs="size")
def _size(t: Site, handle: Value) -> Any:
    return t.op("Size", read(t, handle))


@translates("LookupTableExport LookupTableExportV2", outputs="keys values")
def _export(t: Site, handle: Value, *, Tkeys: str = "", Tvalues: str = "") -> Any:
    keys, values = _contents(t, handle)
    if (layout := _layout(t, handle)) is None:
        return keys, values
    rows = t.op("flowgraph.PlaceKeys", keys, fewest=layout.fewest_buckets, load=layout.most_load)
    free = t.like(layout.empty, keys), t.zeros(t.vector(1), t.dtype(values))
    return [t.op("Flatten", _rows_or(t, each, rows, filler), axis=1) for each, filler in zip((keys, values), free)]
