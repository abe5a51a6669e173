"""Linear quantisation, and matrix products of quantised numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import DType, from_code, kind_of, name_of
from flowgraph.ops.common import axis_of, limits, widened
from flowgraph.ops.families.casts import convert
from flowgraph.ops.families.linear import matmul
from flowgraph.ops.registry import kernel

_UINT8 = np.dtype(np.uint8)


def _spread(parameter: Array, shape: tuple[int, ...], axis: int, block_size: int) -> Array:
    """A scale or zero point for the whole tensor, each slice or each block, in a shape that broadcasts."""
    if parameter.size == 1 and (parameter.ndim <= 1 or not block_size):
        return parameter.reshape(())
    axis = axis_of(axis, len(shape))
    expected = (*shape[:axis], -(-shape[axis] // block_size), *shape[axis + 1 :]) if block_size else (shape[axis],)
    if parameter.shape != expected or block_size < 0:
        raise ValueError(f"a scale or zero point has the shape {parameter.shape}, but must have {expected}")
    if block_size:
        return parameter.take(np.arange(shape[axis]) // block_size, axis)
    return parameter.reshape(-1, *[1] * (len(shape) - axis - 1))


def quantized(steps: Array, zero_point: Array | None, dtype: DType, saturate: int = 1) -> Any:
    """Multiples of the scale as the nearest values of a quantised type."""
    if kind_of(dtype) == "int":
        shifted = np.rint(steps) if zero_point is None else np.rint(steps) + zero_point.astype(np.float32)
        return convert(np.fmin(np.fmax(shifted, limits(dtype).min), limits(dtype).max), dtype)
    # Subtracting keeps the sign of a zero, where adding would not.
    return convert(steps if zero_point is None else steps - (0 - zero_point.astype(np.float32)), dtype, saturate)


def quantized_dtype(output_dtype: int, zero_point: DType | None) -> DType:
    dtype = from_code(output_dtype) if output_dtype else _UINT8 if zero_point is None else zero_point
    if zero_point is not None and zero_point != dtype:
        raise ValueError(f"output_dtype is {name_of(dtype)}, but the zero point is {name_of(zero_point)}")
    return dtype


def quotient_dtype(precision: int, scale: DType) -> DType:
    """Neither integers nor bare powers of two can hold a quotient."""
    dtype = from_code(precision) if precision else scale
    return dtype if kind_of(dtype) == "float" and dtype.itemsize > 1 else np.dtype(np.float64)


@kernel("QuantizeLinear")
def quantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int,
    precision: int,
    saturate: int,
) -> Any:
    dtype = quantized_dtype(output_dtype, None if zero_point is None else zero_point.dtype)
    if zero_point is not None:
        zero_point = _spread(zero_point, x.shape, axis, block_size)
    working = quotient_dtype(precision, scale.dtype)
    steps = convert(x, working) / convert(_spread(scale, x.shape, axis, block_size), working)
    return quantized(widened(steps), zero_point, dtype, saturate)


@kernel("DequantizeLinear")
def dequantize_linear(
    x: Array, scale: Array, zero_point: Array | None = None, *, axis: int, block_size: int, output_dtype: int
) -> Any:
    if not output_dtype and scale.dtype.itemsize == 1:
        raise ValueError(f"with a scale of {name_of(scale.dtype)} it needs an output_dtype")
    steps = x.astype(np.float32)
    if zero_point is not None:
        steps -= _spread(zero_point.astype(np.float32), x.shape, axis, block_size)
    steps *= _spread(scale.astype(np.float32), x.shape, axis, block_size)
    return convert(steps, from_code(output_dtype) if output_dtype else scale.dtype)


@kernel("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Array) -> tuple[Any, Any, Any]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.float32(1) if low == high else (high - low) / np.float32(255)
    zero_point = quantized(-low / scale, None, _UINT8)
    return quantized(x / scale, zero_point, _UINT8), scale, zero_point


def _by_row(parameter: Array) -> Array:
    """A scale or zero point of a left operand. As a vector, it has an entry for each row."""
    return parameter.reshape(-1, 1) if parameter.ndim == 1 and parameter.size > 1 else parameter


def _centred(x: Array, zero_point: Array | None) -> Array:
    """In float64, where sums of products of bytes are exact and numpy multiplies matrices fast."""
    wide = x.astype(np.float64)
    if zero_point is not None:
        wide -= zero_point.astype(np.float64)
    return wide


@kernel("MatMulInteger")
def matmul_integer(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Any:
    product = matmul(_centred(a, None if a_zero is None else _by_row(a_zero)), _centred(b, b_zero))
    return product.astype(np.int64).astype(np.int32)


@kernel("QLinearMatMul")
def qlinear_matmul(
    a: Array, a_scale: Array, a_zero: Array, b: Array, b_scale: Array, b_zero: Array, scale: Array, zero: Array
) -> Any:
    steps = np.asarray(matmul(_centred(a, _by_row(a_zero)), _centred(b, b_zero)))
    factor = widened(_by_row(a_scale)) * widened(b_scale) / widened(scale)
    steps *= factor.reshape(()) if factor.size == 1 else factor
    return quantized(steps, zero.reshape(()), zero.dtype)
