"""The fused float ops that onnxruntime's optimiser writes, said in standard ops."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flowgraph.ir.errors import BuildError
from flowgraph.ir.op import Emitter
from flowgraph.ops.common import emitted_in_float32, is_narrow
from flowgraph.ops.signatures import FLOATS, INDEXES, composite_op

microsoft_op = partial(composite_op, domain="com.microsoft", T=FLOATS, I=INDEXES)

_SKIP_RESULTS = "output: T, mean?, inv_std_var?, input_skip_bias_sum?: T"
# The attributes of each activation, in the order in which FusedConv lists their values.
_ACTIVATIONS = {
    "Clip": ("min", "max"), "Elu": ("alpha",), "HardSigmoid": ("alpha", "beta"), "HardSwish": (),
    "LeakyRelu": ("alpha",), "Relu": (), "Selu": ("alpha", "gamma"), "Sigmoid": (), "Softplus": (), "Softsign": (),
    "Tanh": (), "ThresholdedRelu": ("alpha",),
}  # fmt: skip


def given(**attributes: Any) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def plus(first: Any, *others: Any) -> Any:
    """The sum of the terms that are there."""
    return sum((each for each in others if each is not None), first)


def _wide(x: Any) -> Any:
    return x.astype(np.float32) if x is not None and is_narrow(x.dtype) else x


def _biased_gelu(b: Emitter, x: Any, bias: Any, *, approximate: str) -> Any:
    return b.op("Gelu", plus(x, bias), approximate=approximate)


@microsoft_op("Gelu", "X: T -> Y: T")
def gelu(b: Emitter, x: Any) -> Any:
    """The standard op, which came later."""
    return b.op("Gelu", x)


@microsoft_op("BiasGelu", "A: T, B: T -> C: T")
def bias_gelu(b: Emitter, x: Any, bias: Any) -> Any:
    """Gelu of a sum."""
    return emitted_in_float32(_biased_gelu)(b, x, bias, approximate="none")


@microsoft_op("FastGelu", "X: T, bias?: T -> Y: T")
def fast_gelu(b: Emitter, x: Any, bias: Any = None) -> Any:
    """Gelu of a sum, approximated with tanh."""
    return emitted_in_float32(_biased_gelu)(b, x, bias, approximate="tanh")


@microsoft_op("QuickGelu", "X: T -> Y: T")
def quick_gelu(b: Emitter, x: Any, *, alpha: float = 1.702) -> Any:
    """`x * sigmoid(alpha * x)`."""
    return b.op("Swish", x, alpha=alpha)


@composite_op("SimplifiedLayerNormalization", "X: T, scale: V -> Y: V, inv_std_var?", T=FLOATS, V=FLOATS)
def simplified_layer_normalization(
    b: Emitter, x: Any, scale: Any, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1, outputs: int
) -> Any:
    """RMSNormalization and its factor, as onnxruntime had it in the default domain before ONNX did."""
    y = b.op("RMSNormalization", x, scale, axis=axis, epsilon=epsilon)
    if outputs == 1 or x.ndim is None:
        return y if outputs == 1 else None
    square = b.op("ReduceMean", _wide(x) ** 2, list(range(x.ndim))[axis:])
    return y, b.op("Cast", 1 / b.op("Sqrt", square + epsilon), to=stash_type)


@microsoft_op("SkipLayerNormalization", f"input: T, skip: T, gamma: T, beta?: T, bias?: T -> {_SKIP_RESULTS}")
def skip_layer_normalization(
    b: Emitter, x: Any, skip: Any, gamma: Any, beta: Any = None, bias: Any = None, *, epsilon: float = 1e-12
) -> Any:
    """LayerNormalization of a sum, which is its last result."""
    whole = plus(*map(_wide, (x, skip, bias)))
    y, *statistics = b.op("LayerNormalization", whole, _wide(gamma), _wide(beta), epsilon=epsilon, outputs=3)
    return y.astype(x.dtype), *statistics, whole.astype(x.dtype)


@microsoft_op("SkipSimplifiedLayerNormalization", f"input: T, skip: T, gamma: T, bias?: T -> {_SKIP_RESULTS}")
def skip_simplified_layer_normalization(
    b: Emitter, x: Any, skip: Any, gamma: Any, bias: Any = None, *, epsilon: float = 1e-12
) -> Any:
    """RMSNormalization of a sum, which is its last result. The mean is 0."""
    whole = plus(*map(_wide, (x, skip, bias)))
    if whole.ndim is None:
        return None
    y, inverse = b.op("flowgraph.SimplifiedLayerNormalization", whole, gamma, epsilon=epsilon, outputs=2)
    return y, np.zeros_like(inverse), inverse, whole.astype(x.dtype)


@microsoft_op(
    "EmbedLayerNormalization",
    "input_ids: I, segment_ids?: I, word_embedding: T, position_embedding: T, segment_embedding?: T, gamma: T, "
    "beta: T, mask?: I, position_ids?: I -> output: T, mask_index?: I, embedding_sum?: T",
)
def embed_layer_normalization(b: Emitter, *inputs: Any, epsilon: float = 1e-12, mask_index_type: int = 1) -> Any:
    """The normalized sum of BERT's three embeddings, and the number of ones in each row of the mask."""
    return embedded(b, partial(b.op, "Gather"), *inputs, epsilon=epsilon)


def embedded(
    b: Emitter, rows_of: Callable[[Any, Any], Any], ids: Any, segment_ids: Any, words: Any, positions: Any,
    segments: Any, gamma: Any, beta: Any, mask: Any = None, position_ids: Any = None, *, epsilon: float,
) -> Any:  # fmt: skip
    if (segment_ids is None) != (segments is None):
        raise BuildError("segment_ids and segment_embedding must be given together.")
    position_ids = b.op("Range", 0, b.op("Shape", ids)[1], 1) if position_ids is None else position_ids
    tables = (words, ids), (positions, position_ids), (segments, segment_ids)
    whole = plus(*(_wide(rows_of(table, rows)) for table, rows in tables if table is not None))
    y = b.op("LayerNormalization", whole, _wide(gamma), _wide(beta), epsilon=epsilon)
    ones = np.zeros_like(ids) if mask is None else (mask == 1).astype(ids.dtype)
    return y.astype(gamma.dtype), b.op("ReduceSum", ones, [1], keepdims=0), whole.astype(gamma.dtype)


def _as_matrices(x: Any, is_transposed: int, has_rows_first: int) -> Any:
    if x.ndim < 2:
        return x
    *batch, rows, columns = [*range(1, x.ndim - 1), 0, x.ndim - 1] if has_rows_first else range(x.ndim)
    return x.transpose(*batch, *((columns, rows) if is_transposed else (rows, columns)))


@microsoft_op("FusedMatMul", "A: T, B: T -> Y: T")
def fused_matmul(
    b: Emitter, left: Any, right: Any, *,
    alpha: float = 1.0, transA: int = 0, transB: int = 0, transBatchA: int = 0, transBatchB: int = 0,
) -> Any:  # fmt: skip
    """A scaled MatMul. With `transBatch`, an operand's first axis counts as its last but one."""
    if left.ndim is None or right.ndim is None:
        return None
    product = _wide(_as_matrices(left, transA, transBatchA)) @ _wide(_as_matrices(right, transB, transBatchB))
    return (product if alpha == 1 else product * alpha).astype(left.dtype)


def _activated(b: Emitter, x: Any, name: str, **parameters: float | None) -> Any:
    if name not in ("", *_ACTIVATIONS):
        raise BuildError(f"its activation is {name!r}, but must be one of {', '.join(_ACTIVATIONS)}.")
    if name == "Clip":
        return b.op(name, x, parameters.get("min"), parameters.get("max"))
    return b.op(name, x, **given(**parameters)) if name else x


@microsoft_op("FusedGemm", "A: T, B: T, C?: T -> Y: T")
def fused_gemm(
    b: Emitter, *inputs: Any, alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0,
    activation: str = "", activation_alpha: float | None = None, activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Any:  # fmt: skip
    """Gemm and an activation."""
    y = b.op("Gemm", *inputs, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(b, y, activation, alpha=activation_alpha, beta=activation_beta, gamma=activation_gamma)


@microsoft_op("FusedConv", "X: T, W: T, B?: T, Z?: T -> Y: T")
def fused_conv(
    b: Emitter, x: Any, filters: Any, bias: Any = None, addend: Any = None, *, activation: str = "",
    activation_params: tuple[float, ...] = (), auto_pad: str = "NOTSET", group: int = 1,
    dilations: tuple[int, ...] | None = None, kernel_shape: tuple[int, ...] | None = None,
    pads: tuple[int, ...] | None = None, strides: tuple[int, ...] | None = None,
) -> Any:  # fmt: skip
    """Conv, a sum with Z, and an activation."""
    window = given(dilations=dilations, kernel_shape=kernel_shape, pads=pads, strides=strides)
    y = plus(b.op("Conv", x, filters, bias, auto_pad=auto_pad, group=group, **window), addend)
    return _activated(b, y, activation, **dict(zip(_ACTIVATIONS.get(activation, ()), activation_params)))


@composite_op("ImageScaler", "input: T -> output: T", T=FLOATS)
def image_scaler(b: Emitter, x: Any, *, scale: float = 1.0, bias: tuple[float, ...] = (0.0,)) -> Any:
    """`scale * x + bias`, with a bias for each channel of a batch of images. ONNX once had it as an experiment."""
    return x * scale + np.array(bias).astype(x.dtype).reshape(-1, 1, 1)
