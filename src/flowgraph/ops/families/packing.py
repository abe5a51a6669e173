"""Small codes packed into words, and GGUF's blocks of quantised weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import from_code
from flowgraph.ops.common import axis_of, choice, single
from flowgraph.ops.registry import kernel

_WORDS = {2: np.dtype("u1"), 12: np.dtype("<u4")}


class _Packing(NamedTuple):
    """`digits` codes below `radix` make a group, which is stored as one number of `width` bits."""

    radix: int
    digits: int
    width: int

    @classmethod
    def of(cls, bits: int | None = None, radix: int | None = None, group_size: int | None = None) -> _Packing:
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
    code, word, axis = _Packing.of(**spelling), choice("output_type", output_type, _WORDS), axis_of(axis, x.ndim)
    if x.max(initial=0) >= code.radix:
        raise ValueError(f"the code {x.max()} is not below {code.radix}")
    groups = _in_groups(x.swapaxes(axis, -1), code.digits) @ code.powers()
    return _numbers_of(_bits_of(groups, code.width), 8 * word.itemsize, word).swapaxes(axis, -1)


@kernel("Unpack")
def unpack(x: Array, count: Array, *, axis: int, **spelling: int) -> Array:
    code, length, axis = _Packing.of(**spelling), single(count, "count"), axis_of(axis, x.ndim)
    used, word_bits = -(-length // code.digits) * code.width, 8 * x.itemsize
    if length < 0 or x.shape[axis] != -(-used // word_bits):
        raise ValueError(f"{length} codes do not fill {x.shape[axis]} words")
    powers = code.powers()
    groups = _numbers_of(_bits_of(x.swapaxes(axis, -1), word_bits)[..., :used], code.width, powers.dtype)
    if groups.max(initial=0) >= code.radix**code.digits:
        raise ValueError(f"{groups.max()} is not a group of {code.digits} codes below {code.radix}")
    digits = groups[..., None] // powers % code.radix
    return _joined(digits.astype(np.uint8))[..., :length].swapaxes(axis, -1)


def _fields(octets: Array, bits: int, run: int) -> Any:
    """Of each `run` bytes, the lowest field of every byte, then the next field of every byte, and so on."""
    runs = octets.reshape(len(octets), -1, 1, run) >> np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return (runs & (2**bits - 1)).reshape(len(octets), -1).view(np.int8)


def _scaled(codes: Array, scales: Array, offsets: Array | None = None) -> Array:
    """The scales and offsets of a block each serve an equal share of its codes."""
    scales = scales.astype(np.float32).reshape(len(codes), -1, 1)
    values: Array = codes.reshape(*scales.shape[:2], -1) * scales
    return values if offsets is None else values + offsets.astype(np.float32).reshape(scales.shape)


def _times(factor: Array, codes: Array) -> Array:
    return factor.astype(np.float32)[:, None] * codes


def _five_bits(block: Array, run: int, high_run: int) -> Any:
    return _fields(block["low"], 4, run) + 16 * _fields(block["high"], 1, high_run)


def _q2_k(block: Array) -> Array:
    scales, minima = np.split(_fields(block["scales"], 4, 16), 2, axis=1)
    return _scaled(_fields(block["low"], 2, 32), _times(block["d"], scales), -_times(block["m"], minima))


def _q3_k(block: Array) -> Array:
    scales = _fields(block["scales"], 4, 8) + 16 * _fields(block["tops"], 2, 4) - 32
    return _scaled(_fields(block["low"], 2, 32) + 4 * _fields(block["high"], 1, 32) - 4, _times(block["d"], scales))


def _with_six_bit_scales(block: Array, codes: Array) -> Array:
    """Four scales and four minima have a byte each, whose spare bits top up the nibbles of the other eight."""
    whole, nibbles = block["scales"][:, :8], _fields(block["scales"][:, 8:], 4, 4)
    sizes = np.concatenate([each.reshape(-1, 2, 4) for each in (whole & 63, nibbles + 16 * (whole >> 6))], axis=2)
    return _scaled(codes, _times(block["d"], sizes[:, 0]), -_times(block["m"], sizes[:, 1]))


def _q6_k(block: Array) -> Array:
    codes = _fields(block["low"], 4, 64) + 16 * _fields(block["high"], 2, 32) - 32
    return _scaled(codes, _times(block["d"], block["scales"]))


def _iq4_xs(block: Array) -> Array:
    scales = _fields(block["scales"], 4, 1) + 16 * _fields(block["tops"], 2, 1) - 32
    return _scaled(_NONLINEAR[_fields(block["low"], 4, 16)], _times(block["d"], scales))


def _tq1_0(block: Array) -> Array:
    """A byte is a fraction of 256 whose leading ternary digits are the codes."""
    parts = [
        (block[name][:, None] * 3 ** np.arange(digits, dtype=np.uint8)[:, None]).reshape(len(block), -1)
        for name, digits in (("first", 5), ("second", 5), ("third", 4))
    ]
    return _scaled((np.concatenate(parts, axis=1).astype(np.int16) * 3 >> 8) - 1, block["d"])


def _nvfp4(block: Array) -> Array:
    """Each scale is an unsigned float of four exponent and three mantissa bits, in which 127 stands for 0."""
    exponents, mantissas = (block["scales"] >> 3 & 15).astype(np.int32), block["scales"] & 7
    halves = np.ldexp(mantissas + 8.0 * (exponents > 0), np.maximum(exponents, 1) - 11) * (block["scales"] != 127)
    return _scaled(_TWICE_FLOAT4[_fields(block["low"], 4, 8)], halves)


def _mxfp4(block: Array) -> Array:
    return _scaled(_TWICE_FLOAT4[_fields(block["low"], 4, 16)], 2.0 ** (block["d"] - 128.0))


_TWICE_FLOAT4 = np.outer([1, -1], [0, 1, 2, 3, 4, 6, 8, 12]).astype(np.int8).ravel()
_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.int8)

# Elements in a block, its layout, and its decoder. `d` is the block's scale, and `m` its offset.
_FORMATS: dict[str, tuple[int, str, Callable[[Array], Array]]] = {
    "gguf:q1_0": (128, "d:f2 low:16u1", lambda x: _scaled(2 * _fields(x["low"], 1, 1) - 1, x["d"])),
    "gguf:q2_0": (64, "d:f2 low:16u1", lambda x: _scaled(_fields(x["low"], 2, 1) - 1, x["d"])),
    "gguf:q4_0": (32, "d:f2 low:16u1", lambda x: _scaled(_fields(x["low"], 4, 16) - 8, x["d"])),
    "gguf:q4_1": (32, "d:f2 m:f2 low:16u1", lambda x: _scaled(_fields(x["low"], 4, 16), x["d"], x["m"])),
    "gguf:q5_0": (32, "d:f2 high:4u1 low:16u1", lambda x: _scaled(_five_bits(x, 16, 1) - 16, x["d"])),
    "gguf:q5_1": (32, "d:f2 m:f2 high:4u1 low:16u1", lambda x: _scaled(_five_bits(x, 16, 1), x["d"], x["m"])),
    "gguf:q8_0": (32, "d:f2 codes:32i1", lambda x: _scaled(x["codes"], x["d"])),
    "gguf:q8_1": (32, "d:f2 sum:f2 codes:32i1", lambda x: _scaled(x["codes"], x["d"])),
    "gguf:q2_k": (256, "scales:16u1 low:64u1 d:f2 m:f2", _q2_k),
    "gguf:q3_k": (256, "high:32u1 low:64u1 scales:8u1 tops:4u1 d:f2", _q3_k),
    "gguf:q4_k": (256, "d:f2 m:f2 scales:12u1 low:128u1", lambda x: _with_six_bit_scales(x, _fields(x["low"], 4, 32))),
    "gguf:q5_k": (
        256, "d:f2 m:f2 scales:12u1 high:32u1 low:128u1", lambda x: _with_six_bit_scales(x, _five_bits(x, 32, 32))
    ),
    "gguf:q6_k": (256, "low:128u1 high:64u1 scales:16i1 d:f2", _q6_k),
    "gguf:q8_k": (256, "d:f4 codes:256i1 sums:16i2", lambda x: _scaled(x["codes"], x["d"])),
    "gguf:iq4_nl": (32, "d:f2 low:16u1", lambda x: _scaled(_NONLINEAR[_fields(x["low"], 4, 16)], x["d"])),
    "gguf:iq4_xs": (256, "d:f2 tops:2u1 scales:4u1 low:128u1", _iq4_xs),
    "gguf:tq1_0": (256, "first:32u1 second:16u1 third:4u1 d:f2", _tq1_0),
    "gguf:tq2_0": (256, "low:64u1 d:f2", lambda x: _scaled(_fields(x["low"], 2, 32) - 1, x["d"])),
    "gguf:mxfp4": (32, "d:u1 low:16u1", _mxfp4),
    "gguf:nvfp4": (64, "scales:4u1 low:32u1", _nvfp4),
}  # fmt: skip


@kernel("DequantizePacked")
def dequantize_packed(x: Array, *, format: str, shape: tuple[int, ...], output_dtype: int) -> Array:
    elements, layout, decode = choice("format", format, _FORMATS)
    block = np.dtype([tuple(field.split(":")) for field in layout.split()]).newbyteorder("<")
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise ValueError(f"the shape {list(shape)} must end in a multiple of {elements}")
    if x.shape != (size := math.prod(shape) // elements * block.itemsize,):
        raise ValueError(f"the shape {list(shape)} takes a vector of {size} bytes")
    values = decode(np.ascontiguousarray(x).view(block)) if size else np.empty(0)
    return values.reshape(shape).astype(from_code(output_dtype), copy=False)
