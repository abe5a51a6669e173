"""Checkpoints of version 1: tables that hold slices of tensors as protobuf messages, and first a list of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from flowgraph.formats.files import replacing
from flowgraph.formats.tensorflow.attributes import dtype_of, spelled_out, stored_values, type_code, type_name
from flowgraph.formats.tensorflow.checkpoints import tables
from flowgraph.formats.tensorflow.checkpoints.pieces import NamedPiece, Piece, Saved, shape_proto, sizes_of
from flowgraph.formats.tensorflow.checkpoints.tables import Damaged
from flowgraph.formats.tensorflow.messages import SavedTensorSlices
from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import DType
from flowgraph.ops.folder import Folder

_CONTENTS = b""


class SliceFiles:
    def __init__(self, folder: Folder, names: Sequence[str]) -> None:
        self.table: dict[bytes, bytes] = {}
        self.listed: dict[str, list[Any]] = {}
        for name in names:
            table = tables.read_table(folder.file(name).read_bytes())
            if _CONTENTS not in table:
                raise Damaged(f"{name!r} has no list of contents")
            for tensor in SavedTensorSlices.FromString(table[_CONTENTS]).meta.tensor:
                self.listed.setdefault(tensor.name, []).append(tensor)
            self.table |= table

    def types(self) -> dict[str, str]:
        """The `type_name` of each tensor."""
        return {name: type_name(listings[0].type) for name, listings in self.listed.items()}

    def saved(self, name: str) -> Saved:
        first = self.listed[name][0]
        dtype, shape = dtype_of(type_name(first.type)), sizes_of(first.shape)
        pieces = [Piece.from_proto(shape, each) for listing in self.listed[name] for each in listing.slice]
        return Saved(dtype, shape, {piece: partial(self._read, name, piece, dtype) for piece in pieces})

    def _read(self, name: str, piece: Piece, dtype: DType) -> Array:
        size, data = math.prod(piece.sizes), self.table.get(piece.key(name))
        values = None if data is None else stored_values(SavedTensorSlices.FromString(data).data.data, dtype)
        if values is None or len(values) != max(size, 1):
            raise Damaged(f"a slice of {name!r} is missing or has the wrong size")
        return values[:size].reshape(piece.sizes)


def write(folder: Folder, file: str, items: Sequence[NamedPiece]) -> None:
    table, listings = {}, dict[str, Any]()
    for name, piece, array in items:
        listing = {"name": name, "shape": shape_proto(piece.shape), "type": type_code(array.dtype)}
        known = listings.setdefault(name, listing | {"slice": []})
        if piece.key(name) in table or known | listing != known:
            raise ValueError(f"two tensors are named {name!r}")
        known["slice"].append(piece.to_proto())
        data = {"name": name, "slice": piece.to_proto(), "data": spelled_out(array)}
        table[piece.key(name)] = SavedTensorSlices(data=data).SerializeToString()
    contents = SavedTensorSlices(meta={"tensor": listings.values(), "versions": {"producer": 1}})
    with replacing(folder.path_to_write(file)) as stream:
        tables.write_table(stream, table | {_CONTENTS: contents.SerializeToString()})
