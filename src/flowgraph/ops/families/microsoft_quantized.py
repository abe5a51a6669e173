"""The quantised ops that onnxruntime's quantiser and optimiser write, said in standard ops."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flowgraph.ir.dtypes import DType, name_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ir.op import Emitter
from flowgraph.ops.common import emitted_in_float32
from flowgraph.ops.families.microsoft_fused import embedded, given, microsoft_op, plus
from flowgraph.ops.registry import lookup

_BYTES = frozenset({"int8", "uint8"})
_op = partial(microsoft_op, Q=_BYTES, W=_BYTES, F=frozenset({"float32"}))
_UNARY = "X: Q, X_scale: F, X_zero_point?: Q, Y_scale: F, Y_zero_point?: Q -> Y: Q"
_BINARY = "A: Q, A_scale: F, A_zero_point?: Q, B: Q, B_scale: F, B_zero_point?: Q, C_scale: F, C_zero_point?: Q -> C: Q"


@_op("QuantizeLinear", "x: T, y_scale: T, y_zero_point? -> y")
def quantize(b: Emitter, *inputs: Value | None, axis: int = 1) -> Any:
    """The standard op, which took 16-bit and 4-bit types later than this one."""
    return b.op("QuantizeLinear", *inputs, axis=axis)


@_op("DequantizeLinear", "x: C, x_scale: T, x_zero_point?: C -> y: T")
def dequantize(b: Emitter, *inputs: Value | None, axis: int = 1) -> Any:
    """The standard op, which took 16-bit and 4-bit types later than this one."""
    return b.op("DequantizeLinear", *inputs, axis=axis)


def _between(b: Emitter, function: Callable[..., Any], *inputs: Any) -> Any:
    """A function on floats. Each operand comes with its scale and zero point, and those of the result come last."""
    count = len(inputs) // 3
    operands = [b.op("DequantizeLinear", *inputs[3 * at : 3 * at + 3]) for at in range(count)]
    if (dtype := inputs[0].dtype) is None or any(each.ndim is None for each in operands):
        return None
    return b.op("QuantizeLinear", function(*operands), *inputs[3 * count :], output_dtype=dtype)


@_op("QLinearAdd", _BINARY)
def add(
    b: Emitter, x: Any, x_scale: Any, x_zero: Any, y: Any, y_scale: Any, y_zero: Any, scale: Any, zero: Any = None
) -> Any:
    """Add, from and to quantised numbers."""
    # Scales in a simple ratio make many exact ties. In units of the result, they round as they do in onnxruntime.
    shift = None if zero is None else zero.astype(np.float32).reshape(())
    operands = x, x_scale / scale, x_zero, y, y_scale / scale, y_zero
    return _between(b, lambda *terms: plus(*terms, shift), *operands, np.float32(1))


@_op("QLinearMul", _BINARY)
def multiply(b: Emitter, *inputs: Value | None) -> Any:
    """Mul, from and to quantised numbers."""
    return _between(b, partial(b.op, "Mul"), *inputs)


@_op("QLinearSigmoid", _UNARY)
def sigmoid(b: Emitter, *inputs: Value | None) -> Any:
    """Sigmoid, from and to quantised numbers."""
    return _between(b, partial(b.op, "Sigmoid"), *inputs)


@_op("QLinearLeakyRelu", _UNARY)
def leaky_relu(b: Emitter, *inputs: Value | None, alpha: float = 0.01) -> Any:
    """LeakyRelu, from and to quantised numbers."""
    return _between(b, partial(b.op, "LeakyRelu", alpha=alpha), *inputs)


@_op("QLinearSoftmax", _UNARY)
def softmax(b: Emitter, *inputs: Value | None, opset: int, axis: int = -1) -> Any:
    """The Softmax of an opset, from and to quantised numbers."""
    return _between(b, partial(b.op, lookup("Softmax", version=max(opset, 11)), axis=axis), *inputs)


@_op("QLinearWhere", "condition, X: Q, x_scale: F, x_zero_point: Q, Y: Q, y_scale: F, y_zero_point: Q, "
     "z_scale: F, z_zero_point: Q -> Z: Q")  # fmt: skip
def where(b: Emitter, condition: Value, *inputs: Value) -> Any:
    """Where, from and to quantised numbers."""
    return _between(b, partial(b.op, "Where", condition), *inputs)


@_op("QLinearConcat", "Y_scale: F, Y_zero_point: Q, inputs* -> Y: Q")
def concat(b: Emitter, scale: Value, zero: Value, *inputs: Value, axis: int) -> Any:
    """Concat, from and to quantised numbers. Each input is followed by its scale and its zero point."""
    if not inputs or len(inputs) % 3:
        raise BuildError("each tensor that it joins must be followed by its scale and its zero point.")
    return _between(b, partial(b.op, "Concat", axis=axis), *inputs, scale, zero)


def _on_images(b: Emitter, name: str, channels_last: int, x: Any, *others: Any, **attributes: Any) -> Any:
    """An op that wants the channels as the second axis."""
    if not channels_last:
        return b.op(name, x, *others, **given(**attributes))
    if x.ndim is None:
        return None
    y = b.op(name, x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1)), *others, **given(**attributes))
    return y.transpose(0, *range(2, x.ndim), 1)


@_op("QLinearGlobalAveragePool", _UNARY)
def global_average_pool(b: Emitter, *inputs: Value | None, channels_last: int = 0) -> Any:
    """GlobalAveragePool, from and to quantised numbers."""
    return _between(b, partial(_on_images, b, "GlobalAveragePool", channels_last), *inputs)


@_op("QLinearAveragePool", _UNARY)
def average_pool(
    b: Emitter, *inputs: Value | None, kernel_shape: tuple[int, ...], strides: tuple[int, ...] | None = None,
    pads: tuple[int, ...] | None = None, auto_pad: str = "NOTSET", ceil_mode: int = 0, count_include_pad: int = 0,
    channels_last: int = 0,
) -> Any:  # fmt: skip
    """AveragePool, from and to quantised numbers."""
    pool = partial(
        _on_images, b, "AveragePool", channels_last, kernel_shape=kernel_shape, strides=strides, pads=pads,
        auto_pad=auto_pad, ceil_mode=ceil_mode, count_include_pad=count_include_pad,
    )  # fmt: skip
    return _between(b, pool, *inputs)


@_op("NhwcMaxPool", "x: Q -> y: Q")
def max_pool(
    b: Emitter, x: Value, *, kernel_shape: tuple[int, ...], strides: tuple[int, ...] | None = None,
    dilations: tuple[int, ...] | None = None, pads: tuple[int, ...] | None = None, auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Any:  # fmt: skip
    """MaxPool of bytes, with the channels last."""
    window = given(kernel_shape=kernel_shape, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad)
    return _on_images(b, "MaxPool", 1, x, ceil_mode=ceil_mode, **window)


@_op("QLinearConv", "x: Q, x_scale: F, x_zero_point: Q, w: W, w_scale: F, w_zero_point: W, y_scale: F, "
     "y_zero_point: Y, B? -> y: Y")  # fmt: skip
def convolve(
    b: Emitter, *inputs: Value | None, kernel_shape: tuple[int, ...] | None = None,
    strides: tuple[int, ...] | None = None, dilations: tuple[int, ...] | None = None,
    pads: tuple[int, ...] | None = None, auto_pad: str = "NOTSET", group: int = 1, channels_last: int = 0,
) -> Any:  # fmt: skip
    """The standard op, whose images may have their channels last."""
    return _on_images(
        b, "QLinearConv", channels_last, *inputs, kernel_shape=kernel_shape, strides=strides, dilations=dilations,
        pads=pads, auto_pad=auto_pad, group=group,
    )  # fmt: skip


@_op("MatMulIntegerToFloat", "A: Q, B: W, a_scale: T, b_scale: T, a_zero_point?: Q, b_zero_point?: W, bias?: T -> Y: T")
def scaled_product(
    b: Emitter, x: Any, w: Any, x_scale: Any, w_scale: Any, x_zero: Any = None, w_zero: Any = None, bias: Any = None
) -> Any:
    """MatMulInteger, times both scales."""
    if x_scale.dtype is None:
        return None
    y = b.op("MatMulInteger", x, w, x_zero, w_zero).astype(np.float32)
    y = y * (x_scale.astype(np.float32) * w_scale.astype(np.float32))
    return (y if bias is None else y + bias.astype(np.float32)).astype(x_scale.dtype)


@_op("DynamicQuantizeMatMul", "A: F, B: W, b_scale: F, b_zero_point?: W, bias?: F -> Y: F")
def dynamic_product(b: Emitter, x: Value, w: Value, w_scale: Value, w_zero: Any = None, bias: Any = None) -> Any:
    """DynamicQuantizeLinear, and then MatMulIntegerToFloat."""
    codes, scale, zero = b.op("DynamicQuantizeLinear", x, outputs=3)
    return scaled_product(b, codes, w, scale, w_scale, zero, w_zero, bias)


@_op(
    "QGemm", "A: Q, a_scale: F, a_zero_point: Q, B: W, b_scale: F, b_zero_point: W, C?, y_scale?: F, y_zero_point? -> Y"
)
def gemm(
    b: Emitter, x: Any, x_scale: Any, x_zero: Any, w: Any, w_scale: Any, w_zero: Any, bias: Any = None,
    scale: Any = None, zero: Any = None, *, alpha: float = 1.0, transA: int = 0, transB: int = 0,
) -> Any:  # fmt: skip
    """Gemm of quantised numbers. The bias is added to the integer sums. Without `y_scale`, the result is float32."""
    sums = b.op("MatMulInteger", x.T if transA else x, w.T if transB else w, x_zero, w_zero)
    y = plus(sums, bias).astype(np.float32) * (alpha * x_scale * w_scale)
    return y if scale is None else b.op("QuantizeLinear", y, scale, zero)


@_op("DynamicQuantizeLSTM", "X: F, W: W, R: W, B?: F, sequence_lens?, initial_h?: F, initial_c?: F, P?: F, W_scale: F, "
     "W_zero_point: W, R_scale: F, R_zero_point: W -> Y?: F, Y_h?: F, Y_c?: F")  # fmt: skip
def lstm(
    b: Emitter, x: Value, w: Value, r: Value, *rest: Any, direction: str = "forward", hidden_size: int | None = None,
    activations: tuple[str, ...] | None = None, activation_alpha: tuple[float, ...] | None = None,
    activation_beta: tuple[float, ...] | None = None, clip: float | None = None, input_forget: int = 0,
) -> Any:  # fmt: skip
    """LSTM on transposed, quantised weights. X is rounded to 8 bits, and the hidden state is not."""

    def weights(codes: Any, scale: Any, zero: Any) -> Any:
        scale, zero = (each.reshape(1 + (direction == "bidirectional"), -1, 1) for each in (scale, zero))
        return (codes.transpose(0, 2, 1).astype(np.float32) - zero.astype(np.float32)) * scale

    attributes = given(
        direction=direction, hidden_size=hidden_size, activations=activations, activation_alpha=activation_alpha,
        activation_beta=activation_beta, clip=clip, input_forget=input_forget,
    )  # fmt: skip
    rounded = b.op("DequantizeLinear", *b.op("DynamicQuantizeLinear", x, outputs=3))
    return b.op("LSTM", rounded, weights(w, *rest[5:7]), weights(r, *rest[7:]), *rest[:5], outputs=3, **attributes)


@_op("QEmbedLayerNormalization", "input_ids: I, segment_ids?: I, words: Q, positions: Q, segments?: Q, gamma: Q, "
     "beta: Q, mask?: I, words_scale: F, positions_scale: F, segments_scale?: F, gamma_scale: F, beta_scale: F, "
     "words_zero: Q, positions_zero: Q, segments_zero?: Q, gamma_zero: Q, beta_zero: Q "
     "-> output: F, mask_index: I")  # fmt: skip
def embed(b: Emitter, ids: Any, segment_ids: Any, *rest: Any, epsilon: float = 1e-12) -> Any:
    """EmbedLayerNormalization with quantised tables, of which only the rows that it reads become floats."""
    *tables, gamma, beta = zip(rest[:5], rest[6:11], rest[11:])

    def rows_of(table: Any, rows: Any) -> Any:
        return b.op("DequantizeLinear", b.op("Gather", table[0], rows), *table[1:])

    words, positions, segments = (None if each[0] is None else each for each in tables)
    scale, bias = (b.op("DequantizeLinear", *each) for each in (gamma, beta))
    return embedded(b, rows_of, ids, segment_ids, words, positions, segments, scale, bias, rest[5], epsilon=epsilon)[:2]


def _fields(b: Emitter, octets: Any, bits: int) -> Any:
    """The codes in the bytes along the last axis, lowest first."""
    if bits not in (2, 4, 8):
        raise BuildError(f"`bits` is {bits}, but must be 2, 4 or 8.")
    codes = octets[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & np.uint8(2**bits - 1)
    return b.op("Reshape", codes, b.op("Concat", b.op("Shape", octets, end=-1), np.array([-1]), axis=0))


def rounds_its_input(accuracy_level: int, zero_points: DType | None) -> bool:
    return accuracy_level == 4 and (zero_points is None or zero_points == np.uint8)


def _rounded_in_blocks(b: Emitter, x: Any, length: int, block_size: int) -> Any:
    """To 8 bits, with a scale for each block of a row. A gradient passes as if nothing were rounded."""
    spare = -length % block_size
    blocks = b.op("Pad", x, np.array([0, spare]), None, np.array([-1])).reshape(-1, block_size)
    reach = abs(blocks).max(axis=1, keepdims=True)
    values = np.round(blocks * np.where(reach > 0, 127 / reach, 0)) * (reach / 127)
    values = b.op("Reshape", values.reshape(-1, length + spare)[:, :length], b.op("Shape", x), allowzero=1)
    return x + b.op("StopGradient", values - x)


@_op("MatMulNBits", "A: T, B: U, scales: T, zero_points?, g_idx?, bias?: T -> Y: T", U=frozenset({"uint8"}))
def narrow_product(
    b: Emitter, *inputs: Any, K: int, N: int, block_size: int, bits: int = 4, accuracy_level: int = 0
) -> Any:
    """A product with weights of 2, 4 or 8 bits, in blocks that share a scale. Level 4 rounds A to 8 bits."""
    if min(K, N, block_size) < 1:
        raise BuildError("`K`, `N` and `block_size` must be positive.")
    blocks = -(-K // block_size)

    @emitted_in_float32
    def product(
        b: Emitter, x: Any, w: Any, scales: Any, zeros: Any = None, groups: Any = None, bias: Any = None
    ) -> Any:
        def spread(parameter: Any) -> Any:
            parameter = parameter.astype(np.float32).reshape(N, blocks)
            return parameter[..., None] if groups is None else b.op("Gather", parameter, groups[:K], axis=1)

        if groups is None and rounds_its_input(accuracy_level, None if zeros is None else zeros.dtype):
            x = _rounded_in_blocks(b, x, K, block_size)
        if zeros is not None and zeros.dtype == np.uint8:
            zeros = _fields(b, zeros.reshape(N, -(-blocks * bits // 8)), bits)[:, :blocks]
        codes = _fields(b, w.reshape(N, blocks, block_size * bits // 8), bits).astype(np.float32)
        codes = codes if groups is None else codes.reshape(N, -1)[:, :K]
        weights = (codes - (2 ** (bits - 1) if zeros is None else spread(zeros))) * spread(scales)
        return plus(x @ weights.reshape(N, -1)[:, :K].T, bias)

    return product(b, *inputs)


@_op("GatherBlockQuantized", "data: C, indices: I, scales: T, zero_points?: C -> output: T")
def gather(
    b: Emitter, data: Any, indices: Any, scales: Any, zeros: Any = None, *, gather_axis: int = 0,
    quantize_axis: int = 1, block_size: int = 128, bits: int = 4,
) -> Any:  # fmt: skip
    """Gather from a table that is quantised in blocks. An index that is out of range gives zeros."""
    if None in (data.dtype, data.ndim, indices.ndim, scales.dtype):
        return None
    along, blocked, is_packed = gather_axis % data.ndim, quantize_axis % data.ndim, data.dtype == np.uint8
    indices, size = indices.astype(np.int64), b.op("Shape", data)[along]
    exists = (indices >= -size) & (indices < size)
    rows, run = np.where(exists, indices % size, 0), block_size or 2**62

    def taken(table: Any, at: Any) -> Any:
        """A scale may have one entry for a whole axis."""
        if name_of(table.dtype) != "uint8" and table.dtype.itemsize == 1:
            table = table.astype(np.int8 if "int" in name_of(table.dtype) else np.float32)
        found = b.op("Gather", table, np.minimum(at, b.op("Shape", table)[along] - 1), axis=along)
        return (_fields(b, found, bits) if table.dtype == np.uint8 else found).astype(np.float32)

    def spread(parameter: Any) -> Any:
        if along == blocked:
            return taken(parameter, rows // run)
        axis = blocked + (indices.ndim - 1) * (blocked > along)
        return b.op("Gather", taken(parameter, rows), b.op("Range", 0, b.op("Shape", codes)[axis], 1) // run, axis=axis)

    codes = taken(data, rows)
    values = (codes - (2 ** (bits - 1) * is_packed if zeros is None else spread(zeros))) * spread(scales)
    return np.where(exists[(..., *[None] * (data.ndim - along - 1))], values, 0).astype(scales.dtype)
