"""The bytes of a `.flow` file: a header, an ONNX `ModelProto`, and the weights.

The header and the weights are framed as a field that `ModelProto` does not have, so other tools read the file as a
model and skip them. We never hand the weights to protobuf, which stops at 2 GB.
"""

from __future__ import annotations

import os
import struct
import zlib
from collections.abc import Iterable, Sequence
from typing import BinaryIO

from google.protobuf.message import DecodeError, EncodeError

from flowgraph.ir.errors import FileError
from flowgraph.ops.onnx_api import ModelProto

VERSION = 1
# After the magic: the version, the sizes of the model and the weights, and the checksum of both.
_HEADER = struct.Struct("<12sIQQI")
_FIELD_2047 = b"\xfa\x7f"
_MAGIC = _FIELD_2047 + bytes([_HEADER.size - 3]) + b"flowgraph"
_AGAIN = "Save or download it again."


def write(stream: BinaryIO, model: ModelProto, weights: Sequence[memoryview]) -> None:
    try:
        data = model.SerializeToString()
    except EncodeError:
        raise FileError("its nodes and strings take over 2 GB, numeric weights aside. Save it in parts.") from None
    size = sum(map(len, weights))
    stream.write(_HEADER.pack(_MAGIC, VERSION, len(data), size, _checksum([data, *weights])))
    stream.writelines([data, _field_start(size), *weights])


def read(stream: BinaryIO) -> tuple[ModelProto, memoryview]:
    header = stream.read(_HEADER.size)
    if header[: len(_MAGIC)] != _MAGIC[: len(header)]:
        raise FileError("it does not begin as a .flow file does. Give it the extension of its real format.")
    if len(header) < _HEADER.size:
        raise FileError(f"it is truncated. {_AGAIN}")
    _, version, model_size, weights_size, checksum = _HEADER.unpack(header)
    if version > VERSION:
        raise FileError(f"it has format version {version}, but this release reads up to {VERSION}. Upgrade flowgraph.")
    expected = _HEADER.size + model_size + len(_field_start(weights_size)) + weights_size
    if (size := stream.seek(0, os.SEEK_END)) != expected:
        raise FileError(f"it is truncated or corrupted: it has {size:,} bytes instead of {expected:,}. {_AGAIN}")
    stream.seek(_HEADER.size)
    data = stream.read(model_size)
    stream.seek(size - weights_size)
    weights = memoryview(stream.read(weights_size))
    if _checksum([data, weights]) != checksum:
        raise FileError(f"it is corrupted: its checksum is wrong. {_AGAIN}")
    try:
        return ModelProto.FromString(data), weights
    except DecodeError:
        raise FileError(f"it is corrupted: its model cannot be parsed. {_AGAIN}") from None


def _checksum(parts: Iterable[bytes | memoryview]) -> int:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return checksum


def _field_start(size: int) -> bytes:
    """The field's tag, and its size as a varint."""
    groups = [size >> shift & 0x7F for shift in range(0, size.bit_length() or 1, 7)]
    return _FIELD_2047 + bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
