"""LevelDB's file of sorted keys and values, in which both versions of checkpoints are kept.

It is blocks of entries, each with a checksum, then a block that lists those, then a footer that points to that one.
"""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

import google_crc32c

_MAGIC, _FOOTER_SIZE = bytes.fromhex("57fb808b247547db"), 48
_PLAIN, _SNAPPY = 0, 1
# Snappy's best case, a copy of 64 bytes that takes three.
_MOST_EXPANSION = 22
_BLOCK_SIZE = 1 << 18


class Damaged(ValueError):
    """Says what is wrong with a checkpoint's bytes."""


def checksum(*parts: Any) -> int:
    """CRC32C, rotated and shifted so that data which holds its own checksums is no weak case."""
    crc = 0
    for part in parts:
        crc = google_crc32c.extend(crc, part)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def read_varint(stream: BinaryIO) -> int:
    number = 0
    for shift in range(0, 64, 7):
        (byte,) = read_exactly(stream, 1)
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number
    raise Damaged("a number in it has no end")


def read_exactly(stream: BinaryIO, size: int) -> bytes:
    if size >= 2**62 or len(data := stream.read(size)) < size:
        raise Damaged("it ends too early")
    return data


def read_table(data: bytes) -> dict[bytes, bytes]:
    if len(data) < _FOOTER_SIZE or not data.endswith(_MAGIC):
        raise Damaged("it lacks its footer")
    footer = io.BytesIO(data[-_FOOTER_SIZE:])
    _, index = _read_place(footer), _read_place(footer)
    table: dict[bytes, bytes] = {}
    end = 0
    for _, handle in _entries(data, *index):
        offset, size = _read_place(io.BytesIO(handle))
        if offset < end:
            raise Damaged("its blocks overlap")
        table.update(_entries(data, offset, size))
        end = offset + size
    return table


def _read_place(stream: BinaryIO) -> tuple[int, int]:
    return read_varint(stream), read_varint(stream)


def _entries(data: bytes, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    block, trailer = data[offset : offset + size], data[offset + size : offset + size + 5]
    if len(trailer) < 5 or checksum(block, trailer[:1]) != int.from_bytes(trailer[1:], "little"):
        raise Damaged("a block does not match its checksum")
    if trailer[0] != _PLAIN:
        block = _decompressed(block, trailer[0])
    # A block ends with the offsets of the entries that share nothing with the key before them, and their number.
    end, stream, key = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1), io.BytesIO(block), b""
    while stream.tell() < end:
        shared, own, length = (read_varint(stream) for _ in range(3))
        key = key[:shared] + read_exactly(stream, own)
        yield key, read_exactly(stream, length)


def _decompressed(block: bytes, method: int) -> bytes:
    import cramjam

    if method != _SNAPPY or read_varint(io.BytesIO(block)) > _MOST_EXPANSION * len(block):
        raise Damaged("a block is not compressed as it says")
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise Damaged(str(error)) from None


def write_table(stream: BinaryIO, table: Mapping[bytes, bytes]) -> None:
    index, pending, size = [], [], 0
    for position, key in enumerate(sorted(table), 1):
        pending.append((key, table[key]))
        size += len(key) + len(table[key])
        if size >= _BLOCK_SIZE or position == len(table):
            index.append((key, _write_block(stream, pending)))
            pending, size = [], 0
    places = _write_block(stream, []) + _write_block(stream, index)
    stream.write(places.ljust(_FOOTER_SIZE - len(_MAGIC), b"\0") + _MAGIC)


def _write_block(stream: BinaryIO, entries: Iterable[tuple[bytes, bytes]]) -> bytes:
    """Gives its place."""
    body, starts = bytearray(), []
    for key, value in entries:
        starts.append(len(body))
        body += varint(0) + varint(len(key)) + varint(len(value)) + key + value
    starts = starts or [0]
    block = b"".join([body, *(number.to_bytes(4, "little") for number in (*starts, len(starts))), bytes([_PLAIN])])
    place = varint(stream.tell()) + varint(len(block) - 1)
    stream.write(block + checksum(block).to_bytes(4, "little"))
    return place
