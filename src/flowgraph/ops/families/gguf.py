"""GGUF's blocks of quantised weights. The decoders take arrays or a graph's tensors, with a row for each block."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import DType, from_code
from flowgraph.ir.graph import Value
from flowgraph.ir.op import Emitter
from flowgraph.ir.syntax import emitter
from flowgraph.ir.types import fixed_shape
from flowgraph.ops.common import choice
from flowgraph.ops.registry import decomposition, kernel

# The fields of the blocks, by name.
_Blocks = Mapping[str, Any]


def _rows(x: Any, *shape: int) -> Any:
    return x.reshape(x.shape[0], *shape)


def _entries(table: Array, codes: Any) -> Any:
    if isinstance(codes, Value):
        return emitter(codes.node.graph).op("Gather", table, codes.astype(np.int32))
    return table[codes]


def _fields(octets: Any, bits: int, run: int) -> Any:
    """Of each `run` bytes, the lowest field of every byte, then the next field of every byte, and so on."""
    runs = _rows(octets, -1, 1, run) >> np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return _rows(runs & (2**bits - 1), -1).astype(np.int8)


def _scaled(codes: Any, scales: Any, offsets: Any | None = None) -> Any:
    """The scales and offsets of a block each serve an equal share of its codes."""
    values = _rows(codes, scales.shape[1], -1).astype(np.float32) * scales.astype(np.float32)[..., None]
    return values if offsets is None else values + offsets.astype(np.float32)[..., None]


def _times(factor: Any, codes: Any) -> Any:
    return factor.astype(np.float32) * codes.astype(np.float32)


def _five_bits(block: _Blocks, run: int, high_run: int) -> Any:
    return _fields(block["low"], 4, run) + 16 * _fields(block["high"], 1, high_run)


def _q2_k(block: _Blocks) -> Any:
    both = _fields(block["scales"], 4, 16)
    scales, minima = both[:, :16], both[:, 16:]
    return _scaled(_fields(block["low"], 2, 32), _times(block["d"], scales), -_times(block["m"], minima))


def _q3_k(block: _Blocks) -> Any:
    scales = _fields(block["scales"], 4, 8) + 16 * _fields(block["tops"], 2, 4) - 32
    return _scaled(_fields(block["low"], 2, 32) + 4 * _fields(block["high"], 1, 32) - 4, _times(block["d"], scales))


def _with_six_bit_scales(block: _Blocks, codes: Any) -> Any:
    """Four scales and four minima have a byte each, whose spare bits top up the nibbles of the other eight."""
    whole, nibbles = block["scales"][:, :8], _fields(block["scales"][:, 8:], 4, 4).astype(np.uint8)
    sizes = np.concatenate([each.reshape(-1, 2, 4) for each in (whole & 63, nibbles + 16 * (whole >> 6))], axis=2)
    return _scaled(codes, _times(block["d"], sizes[:, 0]), -_times(block["m"], sizes[:, 1]))


def _q6_k(block: _Blocks) -> Any:
    codes = _fields(block["low"], 4, 64) + 16 * _fields(block["high"], 2, 32) - 32
    return _scaled(codes, _times(block["d"], block["scales"]))


def _iq4_xs(block: _Blocks) -> Any:
    scales = _fields(block["scales"], 4, 1) + 16 * _fields(block["tops"], 2, 1) - 32
    return _scaled(_entries(_NONLINEAR, _fields(block["low"], 4, 16)), _times(block["d"], scales))


def _tq1_0(block: _Blocks) -> Any:
    """A byte is a fraction of 256 whose leading ternary digits are the codes."""
    parts = [
        _rows(block[name][:, None] * 3 ** np.arange(digits, dtype=np.uint8)[:, None], -1)
        for name, digits in (("first", 5), ("second", 5), ("third", 4))
    ]
    return _scaled((np.concatenate(parts, axis=1).astype(np.uint16) * 3 >> 8).astype(np.int8) - 1, block["d"])


def _nvfp4(block: _Blocks) -> Any:
    """Each scale is an unsigned float of four exponent and three mantissa bits, in which 127 stands for 0."""
    exponents, mantissas = _OCTETS >> 3 & 15, _OCTETS & 7
    halves = np.ldexp(mantissas + 8.0 * (exponents > 0), np.maximum(exponents, 1) - 11) * (_OCTETS != 127)
    return _scaled(_entries(_TWICE_FLOAT4, _fields(block["low"], 4, 8)), _entries(halves, block["scales"]))


def _mxfp4(block: _Blocks) -> Any:
    return _scaled(_entries(_TWICE_FLOAT4, _fields(block["low"], 4, 16)), _entries(2.0 ** (_OCTETS - 128), block["d"]))


_OCTETS = np.arange(256)
_TWICE_FLOAT4 = np.outer([1, -1], [0, 1, 2, 3, 4, 6, 8, 12]).astype(np.int8).ravel()
_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.int8)

# Elements in a block, its layout, and its decoder. `d` is the block's scale, and `m` its offset.
_FORMATS: dict[str, tuple[int, str, Callable[[_Blocks], Any]]] = {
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
    "gguf:iq4_nl": (32, "d:f2 low:16u1", lambda x: _scaled(_entries(_NONLINEAR, _fields(x["low"], 4, 16)), x["d"])),
    "gguf:iq4_xs": (256, "d:f2 tops:2u1 scales:4u1 low:128u1", _iq4_xs),
    "gguf:tq1_0": (256, "first:32u1 second:16u1 third:4u1 d:f2", _tq1_0),
    "gguf:tq2_0": (256, "low:64u1 d:f2", lambda x: _scaled(_fields(x["low"], 2, 32) - 1, x["d"])),
    "gguf:mxfp4": (32, "d:u1 low:16u1", _mxfp4),
    "gguf:nvfp4": (64, "scales:4u1 low:32u1", _nvfp4),
}  # fmt: skip


def _decoded(x: Any, read: Callable[[Any, DType], Any], format: str, shape: tuple[int, ...], output_dtype: int) -> Any:
    """`read` gives the numbers that a field's rows of bytes hold."""
    elements, layout, decode = choice("format", format, _FORMATS)
    block = np.dtype([tuple(field.split(":")) for field in layout.split()])
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise ValueError(f"the shape {list(shape)} must end in a multiple of {elements}")
    if x.shape != (size := math.prod(shape) // elements * block.itemsize,):
        raise ValueError(f"the shape {list(shape)} takes a vector of {size} bytes")
    if not size:
        return np.zeros(shape, from_code(output_dtype))
    rows, fields = x.reshape(-1, block.itemsize), (block.fields or {}).items()
    values = decode({name: read(rows[:, at : at + kind.itemsize], kind.base) for name, (kind, at, *_) in fields})
    return values.reshape(shape).astype(from_code(output_dtype))


@kernel("DequantizePacked")
def dequantize_packed(x: Array, **attributes: Any) -> Any:
    return _decoded(x, lambda octets, dtype: np.ascontiguousarray(octets).view(dtype.newbyteorder("<")), **attributes)


@decomposition("DequantizePacked")
def _dequantize_packed(b: Emitter, x: Value, **attributes: Any) -> Any:
    def read(octets: Any, dtype: DType) -> Any:
        width = dtype.itemsize
        parts = (octets[:, at::width].astype(f"u{width}") << 8 * at for at in range(width))
        return octets.astype(dtype) if width == 1 else b.op("BitCast", reduce(operator.or_, parts), to=dtype)

    # The kernel says what is wrong with the attributes.
    with suppress(ValueError):
        return _decoded(x, read, **attributes) if fixed_shape(x.type) else None
    return None
