"""The parts in which a checkpoint may hold a tensor, such as a partitioned variable."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from flowgraph.formats.tensorflow.checkpoints.tables import Damaged
from flowgraph.ir.arrays import Array, bytes_of
from flowgraph.ir.dtypes import DType

# The length of an extent that takes all of its axis.
WHOLE = -1
_SPECIFICATION = re.compile(r"((?:\d+ +)+)((?:-|\d+,\d+)(?::(?:-|\d+,\d+))*)")


class Piece(NamedTuple):
    # That of the whole tensor.
    shape: tuple[int, ...]
    # A start and a length for each axis.
    extents: tuple[tuple[int, int], ...]

    @classmethod
    def whole(cls, shape: Sequence[int]) -> Piece:
        return cls(tuple(shape), ((0, WHOLE),) * len(shape))

    @classmethod
    def parse(cls, text: str) -> Piece:
        """Reads what Save and Restore are given, such as "4 6 0,2:-" for the first two of four rows."""
        if match := _SPECIFICATION.fullmatch(text):
            pairs = (each.replace("-", f"0,{WHOLE}").split(",") for each in match[2].split(":"))
            piece = cls(tuple(map(int, match[1].split())), tuple((int(a), int(b)) for a, b in pairs))
            if piece.fits:
                return piece
        raise ValueError(f"{text!r:.80} is not a shape and a slice within it, such as '4 6 0,2:-'")

    @classmethod
    def from_proto(cls, shape: Sequence[int], proto: Any) -> Piece:
        extents = tuple((each.start, each.length) if each.HasField("length") else (0, WHOLE) for each in proto.extent)
        if not (piece := cls(tuple(shape), extents)).fits:
            raise Damaged("a slice lies outside its tensor")
        return piece

    def to_proto(self) -> dict[str, Any]:
        return {
            "extent": [{} if length == WHOLE else {"start": start, "length": length} for start, length in self.extents]
        }

    @property
    def fits(self) -> bool:
        inside = (0 <= span.start <= span.stop <= size for span, size in zip(self.spans, self.shape))
        return len(self.shape) == len(self.extents) and all(inside)

    @property
    def spans(self) -> list[range]:
        pairs = zip(self.shape, self.extents)
        return [range(size) if length == WHOLE else range(start, start + length) for size, (start, length) in pairs]

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.spans))

    def key(self, name: str) -> bytes:
        """Its key in a table. The code keeps the order of names and numbers."""
        escaped = re.sub(rb"[\0\xff]", lambda match: bytes([match[0][0], match[0][0] ^ 0xFF]), bytes_of(name))
        rank = bytes([1, len(self.extents)]) if self.extents else b"\0"
        return b"".join([b"\0", escaped, b"\0\1", rank, *(_ordered(n) for extent in self.extents for n in extent)])


def _ordered(number: int) -> bytes:
    """As many leading bits as the code has bytes differ from the sign."""
    size = max(number, ~number).bit_length() // 7 + 1
    return (number % (1 << 8 * size) ^ ((1 << size) - 1) << 7 * size).to_bytes(size)


class Saved(NamedTuple):
    """What a checkpoint holds under one name."""

    dtype: DType
    shape: tuple[int, ...]
    # Each with the function that reads it.
    pieces: dict[Piece, Callable[[], Array]]

    def read(self, wanted: Piece) -> Array:
        parts = []
        for piece, read in self.pieces.items():
            if piece.spans == wanted.spans:
                return read()
            common = [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(piece.spans, wanted.spans)]
            if all(common):
                parts.append((_within(common, wanted), read()[_within(common, piece)]))
        # Counting first keeps a small file from asking for any amount of memory.
        if sum(part.size for _, part in parts) == math.prod(wanted.sizes):
            result, is_filled = np.empty(wanted.sizes, self.dtype), np.zeros(wanted.sizes, bool)
            for place, part in parts:
                result[place], is_filled[place] = part, True
            if is_filled.all():
                return result
        raise Damaged("the slices in it do not make up the tensor")


def _within(spans: Sequence[range], piece: Piece) -> tuple[slice, ...]:
    return tuple(slice(span.start - own.start, span.stop - own.start) for span, own in zip(spans, piece.spans))


class NamedPiece(NamedTuple):
    """What is to be written."""

    name: str
    piece: Piece
    array: Array


def sizes_of(proto: Any) -> tuple[int, ...]:
    sizes = tuple(dim.size for dim in proto.dim)
    if len(sizes) > 64 or min(sizes, default=0) < 0:
        raise Damaged("a tensor has no possible shape")
    return sizes


def shape_proto(sizes: Sequence[int]) -> dict[str, Any]:
    return {"dim": [{"size": size} for size in sizes]}
