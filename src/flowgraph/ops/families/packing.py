"""Small codes packed into words."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ops.common import axis_of, choice, single
from flowgraph.ops.registry import kernel

WORDS = {2: np.dtype("u1"), 12: np.dtype("<u4")}


class Packing(NamedTuple):
    """`digits` codes below `radix` make a group, which is stored as one number of `width` bits."""

    radix: int
    digits: int
    width: int

    @classmethod
    def of(cls, bits: int | None = None, radix: int | None = None, group_size: int | None = None) -> Packing:
        if bits is not None and 1 <= bits <= 8 and radix is None and group_size is None:
            return cls(2**bits, 1, bits)
        if bits is not None or radix is None or group_size is None:
            raise ValueError("it needs either bits from 1 to 8, or both radix and group_size")
        if not (2 <= radix <= 256 and 0 < group_size < 63 and radix**group_size < 2**63):
            raise ValueError("radix must be from 2 to 256, and radix ** group_size from 2 to 2 ** 63 - 1")
        return cls(radix, group_size, (radix**group_size - 1).bit_length())

    def powers(self) -> Array:
        """In the narrowest type that holds a group and the radix."""
        return (self.radix ** np.arange(self.digits)).astype(np.min_scalar_type(2**self.width).newbyteorder("<"))


def _in_groups(rows: Array, size: int) -> Array:
    """Divides the last axis, filling up the last group with zeros."""
    groups = -(-rows.shape[-1] // size)
    filled = np.zeros((*rows.shape[:-1], groups * size), rows.dtype)
    filled[..., : rows.shape[-1]] = rows
    return filled.reshape(*rows.shape[:-1], groups, size)


def _joined(groups: Array) -> Array:
    return groups.reshape(*groups.shape[:-2], groups.shape[-2] * groups.shape[-1])


def _bits_of(numbers: Array, width: int) -> Array:
    """The lowest `width` bits of each number along the last axis, one number after another."""
    octets = np.ascontiguousarray(numbers, numbers.dtype.newbyteorder("<"))[..., None].view(np.uint8)
    return _joined(np.unpackbits(octets, -1, width, "little"))


def _numbers_of(bits: Array, width: int, dtype: np.dtype[Any]) -> Array:
    octets = np.packbits(_in_groups(bits, width), -1, "little")
    return _in_groups(octets, dtype.itemsize).view(dtype)[..., 0, 0]


@kernel("Pack")
def pack(x: Array, *, axis: int, output_type: int, **spelling: int) -> Array:
    code, word, axis = Packing.of(**spelling), choice("output_type", output_type, WORDS), axis_of(axis, x.ndim)
    if x.max(initial=0) >= code.radix:
        raise ValueError(f"the code {x.max()} is not below {code.radix}")
    groups = _in_groups(x.swapaxes(axis, -1), code.digits) @ code.powers()
    return _numbers_of(_bits_of(groups, code.width), 8 * word.itemsize, word).swapaxes(axis, -1)


@kernel("Unpack")
def unpack(x: Array, count: Array, *, axis: int, **spelling: int) -> Array:
    code, length, axis = Packing.of(**spelling), single(count, "count"), axis_of(axis, x.ndim)
    used, word_bits = -(-length // code.digits) * code.width, 8 * x.itemsize
    if length < 0 or x.shape[axis] != -(-used // word_bits):
        raise ValueError(f"{length} codes do not fill {x.shape[axis]} words")
    powers = code.powers()
    groups = _numbers_of(_bits_of(x.swapaxes(axis, -1), word_bits)[..., :used], code.width, powers.dtype)
    if groups.max(initial=0) >= code.radix**code.digits:
        raise ValueError(f"{groups.max()} is not a group of {code.digits} codes below {code.radix}")
    digits = groups[..., None] // powers % code.radix
    return _joined(digits.astype(np.uint8))[..., :length].swapaxes(axis, -1)
