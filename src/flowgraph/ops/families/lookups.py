"""Lookup tables. One is a vector of sorted keys and a tensor with a row for each, so variables can hold it."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array, bytes_of, string_of
from flowgraph.ir.dtypes import INT64, STRING
from flowgraph.ir.graph import Node
from flowgraph.ir.types import TensorType, Type
from flowgraph.ops.folder import Folder, file_op
from flowgraph.ops.signatures import STRINGS, own_op

# What stands for a column of a text file that is none.
_LINE_NUMBER, _WHOLE_LINE = -1, -2
_MURMUR, _WORD = 0xC6A4A7935BD1E995, 2**64 - 1


@own_op("FindKeys", "keys: K, wanted: K -> rows", lambda node: [TensorType(INT64, node.input(1).static_shape)])
def find_keys(keys: Array, wanted: Array) -> Any:
    """The position of each of `wanted` among the sorted `keys`, or -1."""
    if not keys.size:
        return np.full(wanted.shape, -1, INT64)
    rows = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return np.where(keys[rows] == wanted, rows, -1).astype(INT64)


def _sorted_types(node: Node) -> list[Type]:
    return [TensorType(node.input(0).dtype or INT64, (None,)), TensorType(INT64, (None,))]


@own_op("SortKeys", "keys: K, values -> sorted: K, rows", _sorted_types)
def sort_keys(keys: Array, values: Array, *, must_agree: int = 0) -> tuple[Array, Array]:
    """The distinct keys in order, and the last position of each. The values of equal keys may have to agree."""
    if keys.ndim != 1 or keys.shape != values.shape[:1]:
        raise ValueError(f"there are keys of the shape {list(keys.shape)} for values of the shape {list(values.shape)}")
    distinct, firsts, groups = np.unique(keys[::-1], return_index=True, return_inverse=True)
    rows = (len(keys) - 1 - firsts).astype(INT64)
    if must_agree:
        lasts = rows[groups[::-1]]
        if len(clashes := np.nonzero((values != values[lasts]) & (lasts != np.arange(len(keys))))[0]):
            raise ValueError(f"the key {keys.tolist()[clashes[0]]!r:.80} is given two different values")
    return distinct, rows


def _murmur(data: bytes) -> int:
    """MurmurHash64A, with TensorFlow's seed."""
    whole = len(data) & ~7
    state = 0xDECAFCAFFE ^ len(data) * _MURMUR & _WORD
    for start in range(0, whole, 8):
        word = int.from_bytes(data[start : start + 8], "little") * _MURMUR & _WORD
        state = (state ^ (word ^ word >> 47) * _MURMUR) * _MURMUR & _WORD
    if data[whole:]:
        state = (state ^ int.from_bytes(data[whole:], "little")) * _MURMUR & _WORD
    state = (state ^ state >> 47) * _MURMUR & _WORD
    return state ^ state >> 47


@own_op("PlaceKeys", "keys -> rows", lambda node: [TensorType(INT64, (None,))])
def place_keys(keys: Array, *, fewest: int, load: float) -> Array:
    """For each bucket of a dense table of TensorFlow, the position of the key that it holds, or -1."""
    if fewest < 4 or fewest & (fewest - 1) or not 0 < load < 1:
        raise ValueError("the number of buckets must be a power of two from 4 on, and the load between 0 and 1")
    count = fewest
    while len(keys) > count * load:
        count *= 2
    rows = np.full(count, -1, INT64)
    for row, key in enumerate(keys.tolist()):
        bucket, step = (_murmur(bytes_of(key)) if isinstance(key, str) else key) % count, 0
        while rows[bucket] >= 0:
            step += 1
            bucket = (bucket + step) % count
        rows[bucket] = row
    return rows


@file_op("ReadColumns", "name: S -> keys: S, values: S", lambda node: [TensorType(STRING, (None,))] * 2, S=STRINGS)
def read_columns(
    folder: Folder, name: Array, *, columns: tuple[int, ...], delimiter: str = "\t", lines: int = -1, offset: int = 0
) -> tuple[Array, ...]:
    """Two columns of the first `lines` of a text file. Column -1 is the line's number, and -2 the whole line."""
    text = string_of(folder.file(name.item()).read_bytes()).replace("\r", "")
    found = (text.removesuffix("\n").split("\n") if text else [])[: lines if lines >= 0 else None]
    if len(found) < lines:
        raise ValueError(f"{name.item()!r} has {len(found)} lines, and not {lines}")
    table = []
    for number, line in enumerate(found):
        cells = line.split(delimiter)
        if not line or len(cells) <= max(columns):
            raise ValueError(f"line {number + 1} of {name.item()!r} is empty or lacks a column")
        special = {_LINE_NUMBER: str(number + offset), _WHOLE_LINE: line}
        table.append([cells[column] if column >= 0 else special[column] for column in columns])
    return tuple(np.array(table, STRING).reshape(-1, 2).T.copy())
