"""Checkpoints of version 2: a table in `prefix.index` says where each tensor is in the files `prefix.data-*`."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from flowgraph.formats.files import replacing
from flowgraph.formats.tensorflow.attributes import dtype_of, type_code, type_name
from flowgraph.formats.tensorflow.checkpoints import tables
from flowgraph.formats.tensorflow.checkpoints.pieces import NamedPiece, Piece, Saved, shape_proto, sizes_of
from flowgraph.formats.tensorflow.checkpoints.tables import Damaged, checksum
from flowgraph.formats.tensorflow.messages import BundleEntryProto, BundleHeaderProto
from flowgraph.ir.arrays import Array, bytes_of, string_of
from flowgraph.ir.dtypes import STRING
from flowgraph.ops.folder import Folder

_HEADER = b""


def _shard(prefix: str, number: int, count: int) -> str:
    return f"{prefix}.data-{number:05}-of-{count:05}"


class Bundle:
    def __init__(self, folder: Folder, prefix: str) -> None:
        self.folder, self.prefix = folder, prefix
        table = tables.read_table(folder.file(f"{prefix}.index").read_bytes())
        if _HEADER not in table:
            raise Damaged("its index has no header")
        header = BundleHeaderProto.FromString(table.pop(_HEADER))
        if header.endianness or header.version.min_consumer > 1:
            raise ValueError(f"the checkpoint {prefix!r} is big-endian, or newer than this reader")
        self.shards: int = header.num_shards
        self.entries = {key: BundleEntryProto.FromString(value) for key, value in table.items()}

    def types(self) -> dict[str, str]:
        """The `type_name` of each tensor."""
        return {string_of(key): type_name(entry.dtype) for key, entry in self.entries.items() if key[0]}

    def saved(self, name: str) -> Saved:
        entry = self.entries[bytes_of(name)]
        shape = sizes_of(entry.shape)
        pieces = [Piece.from_proto(shape, each) for each in entry.slices]
        parts = {piece: self.entries.get(piece.key(name)) for piece in pieces} or {Piece.whole(shape): entry}
        for piece, part in parts.items():
            if part is None or (part.dtype, sizes_of(part.shape)) != (entry.dtype, piece.sizes):
                raise Damaged(f"a slice of {name!r} is missing")
        readers = {piece: partial(self._read, name, part) for piece, part in parts.items()}
        return Saved(dtype_of(type_name(entry.dtype)), shape, dict(readers))

    def _read(self, name: str, entry: Any) -> Array:
        shard = _shard(self.prefix, entry.shard_id, self.shards)
        if not (path := self.folder.file(shard)).exists():
            raise Damaged(f"its file {shard!r} is missing")
        if min(entry.offset, entry.size) < 0 or entry.offset + entry.size > path.stat().st_size:
            raise Damaged(f"{shard!r} ends before {name!r} does")
        data = np.fromfile(path, np.uint8, entry.size, offset=entry.offset)
        dtype, shape = dtype_of(type_name(entry.dtype)), sizes_of(entry.shape)
        if dtype == STRING:
            array, crc = _strings(data.tobytes(), math.prod(shape))
        elif entry.size == math.prod(shape) * dtype.itemsize:
            array, crc = data.view(dtype), checksum(data)
        else:
            raise Damaged(f"{name!r} has the wrong size")
        if crc != entry.crc32c:
            raise Damaged(f"{name!r} does not match its checksum")
        return array.reshape(shape)


def _strings(data: bytes, count: int) -> tuple[Array, int]:
    """They are stored as their lengths, a checksum of those, and their bytes."""
    stream = io.BytesIO(data)
    lengths = [tables.read_varint(stream) for _ in range(count)]
    rest = data[stream.tell() :]
    stream.read(4)
    strings = [string_of(tables.read_exactly(stream, length)) for length in lengths]
    return np.array(strings, STRING), checksum(_summed_form(lengths), rest)


def _summed_form(lengths: Sequence[int]) -> bytes:
    return b"".join(length.to_bytes(8 if length >> 32 else 4, "little") for length in lengths)


def _encoded(array: Array) -> tuple[bytes, int]:
    if array.dtype != STRING:
        return (data := array.tobytes()), checksum(data)
    strings = list(map(bytes_of, array.flat))
    lengths = _summed_form(list(map(len, strings)))
    rest = b"".join([checksum(lengths).to_bytes(4, "little"), *strings])
    return b"".join([*(tables.varint(len(each)) for each in strings), rest]), checksum(lengths, rest)


def write(folder: Folder, prefix: str, items: Sequence[NamedPiece]) -> None:
    entries: dict[bytes, Any] = {}
    index = folder.path_to_write(f"{prefix}.index")
    with replacing(index) as index_stream, replacing(folder.path_to_write(_shard(prefix, 0, 1))) as stream:
        for name, piece, array in items:
            key, dtype = bytes_of(name), type_code(array.dtype)
            if piece != Piece.whole(piece.shape):
                _add(
                    entries,
                    key,
                    BundleEntryProto(dtype=dtype, shape=shape_proto(piece.shape), slices=[piece.to_proto()]),
                )
                key = piece.key(name)
            data, crc = _encoded(array)
            place = {"offset": stream.tell(), "size": len(data), "crc32c": crc}
            _add(entries, key, BundleEntryProto(dtype=dtype, shape=shape_proto(array.shape), **place))
            stream.write(data)
        tables.write_table(index_stream, _index(entries, 1))


def merge(folder: Folder, sources: Sequence[str], prefix: str, *, removes_folders: bool) -> None:
    """Makes one checkpoint of several, whose files of data it takes over."""
    entries: dict[bytes, Any] = {}
    shards: dict[str, int] = {}
    for bundle in [Bundle(folder, each) for each in sources]:
        for key, entry in bundle.entries.items():
            if not entry.slices:
                entry.shard_id = shards.setdefault(_shard(bundle.prefix, entry.shard_id, bundle.shards), len(shards))
            _add(entries, key, entry)
    with replacing(folder.path_to_write(f"{prefix}.index")) as stream:
        tables.write_table(stream, _index(entries, len(shards)))
        for shard, number in shards.items():
            folder.file(shard).replace(folder.path_to_write(_shard(prefix, number, len(shards))))
    for source in set(sources) - {prefix}:
        (index := folder.path_to_write(f"{source}.index")).unlink()
        if removes_folders and index.parent != folder.root:
            # One that holds anything else stays.
            with suppress(OSError):
                index.parent.rmdir()


def _add(entries: dict[bytes, Any], key: bytes, entry: Any) -> None:
    if (known := entries.setdefault(key, entry)) is not entry:
        if not (known.slices and entry.slices and (known.dtype, known.shape) == (entry.dtype, entry.shape)):
            raise ValueError(f"two tensors are named {string_of(key)!r}")
        known.slices.extend(entry.slices)


def _index(entries: dict[bytes, Any], shards: int) -> dict[bytes, bytes]:
    header = BundleHeaderProto(num_shards=shards, version={"producer": 1})
    return {key: message.SerializeToString() for key, message in (entries | {_HEADER: header}).items()}
