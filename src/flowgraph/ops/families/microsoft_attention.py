"""onnxruntime's own attention ops, said with the standard Attention and RotaryEmbedding."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.ir.errors import BuildError
from flowgraph.ir.op import Emitter
from flowgraph.ops.families.microsoft_fused import given, microsoft_op, plus


def _refuse(**features: Any) -> None:
    """Each is an input, or whether an attribute is in use."""
    for name, feature in features.items():
        if feature is not None and feature is not False:
            raise BuildError(f"its {name!r} is not supported. Export the model without it.")


def _lack_ranks(*inputs: Any) -> bool:
    return any(each is not None and each.ndim is None for each in inputs)


def _size(b: Emitter, x: Any, axis: int) -> Any:
    return b.op("Shape", x)[axis]


def _count(b: Emitter, length: Any) -> Any:
    return b.op("Range", 0, length, 1)


def _split_heads(b: Emitter, x: Any, heads: int) -> Any:
    """[batch, time, heads * size] as [batch, heads, time, size]. Rank 4 is in that form already."""
    return x if x.ndim == 4 else b.op("Reshape", x, [0, 0, heads, -1]).transpose(0, 2, 1, 3)


def _join_heads(b: Emitter, x: Any) -> Any:
    return b.op("Reshape", x.transpose(0, 2, 1, 3), [0, 0, -1])


def _shown_keys(b: Emitter, mask: Any, batch: Any, length: Any) -> Any:
    """By batch, query and key. A vector has the end of each row, and then perhaps the start of each."""
    if mask.ndim > 1:
        return b.op("Expand", mask[:, None] if mask.ndim == 2 else mask, length[None]) > 0
    rows, key, bounds = _count(b, batch), _count(b, length), mask.astype(np.int64)[:, None, None]
    has_starts = _size(b, mask, 0) == 2 * batch
    starts = np.where(has_starts, b.op("Gather", bounds, np.where(has_starts, rows + batch, rows)), 0)
    return (key >= starts) & (key < b.op("Gather", bounds, rows))


def _attend(
    b: Emitter, q: Any, k: Any, v: Any, pasts: list[Any], mask: Any, bias: Any, *,
    penalty: float, is_causal: int, scale: float, is_cross: bool = False,
) -> tuple[Any, Any, Any]:  # fmt: skip
    """From split heads, the joined result and all keys and values."""
    _refuse(**{"mask of rank 4": mask is not None and mask.ndim > 3})
    batch, time, earlier, lengths = _size(b, q, 0), _size(b, q, 2), 0, None
    if pasts:
        k, v = (b.op("Concat", *pair, axis=2) for pair in zip(pasts, (k, v)))
        earlier = _size(b, pasts[0], 2)
    if mask is not None:
        shown = _shown_keys(b, mask, batch, _size(b, k, 2))[:, None]
        bias = plus(b.op("Where", shown, *np.array([0, penalty]).astype(q.dtype)), bias)
    if is_causal:
        lengths = b.op("Expand", time + earlier, batch[None])
    options = given(scale=scale or None)
    y = b.op("Attention", q, k, v, bias, None, None, lengths, is_causal=is_causal, **options)
    if is_causal and is_cross:
        # The last query sees all keys, also where there are more new keys than queries.
        start = np.where(_size(b, k, 2) > time + earlier, time - 1, time)
        last = b.op("Attention", q[:, :, start:], k, v, None if bias is None else bias[..., -1:, :], **options)
        y = b.op("Concat", y[:, :, :start], last, axis=2)
    return _join_heads(b, y), k, v


@microsoft_op(
    "Attention",
    "input: T, weights: T, bias?: T, mask_index?: I, past?: T, attention_bias?: T, past_sequence_length?: I "
    "-> output: T, present?: T",
)
def attention(
    b: Emitter, x: Any, weights: Any, bias: Any = None, mask: Any = None, past: Any = None, extra: Any = None,
    past_length: Any = None, *, num_heads: int, unidirectional: int = 0, scale: float = 0.0,
    mask_filter_value: float = -10000.0, qkv_hidden_sizes: tuple[int, ...] = (), do_rotary: int = 0,
    rotary_embedding_dim: int = 0, past_present_share_buffer: int = 0, outputs: int,
) -> Any:  # fmt: skip
    """Self-attention with the projections of its queries, keys and values."""
    _refuse(do_rotary=bool(do_rotary), past_present_share_buffer=bool(past_present_share_buffer))
    if _lack_ranks(x, weights, bias, mask, past):
        return None
    options = {"penalty": mask_filter_value, "is_causal": unidirectional, "scale": scale}
    return _attend_to_itself(
        b, plus(x @ weights, bias), qkv_hidden_sizes, num_heads, past, mask, extra, outputs, options
    )


@microsoft_op(
    "QAttention",
    "input: Q, weight: W, bias: T, input_scale: T, weight_scale: T, mask_index?: I, input_zero_point?: Q, "
    "weight_zero_point?: W, past?: T -> output: T, present?: T",
)
def quantized_attention(
    b: Emitter, x: Any, weights: Any, bias: Any, x_scale: Any, w_scale: Any, mask: Any = None, x_zero: Any = None,
    w_zero: Any = None, past: Any = None, *, num_heads: int, unidirectional: int = 0, scale: float = 0.0,
    mask_filter_value: float = -10000.0, do_rotary: int = 0, past_present_share_buffer: int = 0, outputs: int,
) -> Any:  # fmt: skip
    """Attention whose projections are a product of quantised numbers."""
    _refuse(do_rotary=bool(do_rotary), past_present_share_buffer=bool(past_present_share_buffer))
    if _lack_ranks(x, weights, bias, x_scale, w_scale, mask, past):
        return None
    projected = b.op("com.microsoft.MatMulIntegerToFloat", x, weights, x_scale, w_scale, x_zero, w_zero, bias)
    options = {"penalty": mask_filter_value, "is_causal": unidirectional, "scale": scale}
    return _attend_to_itself(b, projected, (), num_heads, past, mask, None, outputs, options)


def _attend_to_itself(
    b: Emitter, projected: Any, widths: tuple[int, ...], heads: int, past: Any, mask: Any, bias: Any, outputs: int,
    options: dict[str, Any],
) -> Any:  # fmt: skip
    """The queries, keys and values lie side by side."""
    sizes, count = (list(widths), None) if widths else (None, 3)
    parts = b.op("Split", projected, sizes, axis=2, outputs=3, **given(num_outputs=count))
    q, k, v = (_split_heads(b, each, heads) for each in parts)
    y, k, v = _attend(b, q, k, v, [] if past is None else [past[0], past[1]], mask, bias, **options)
    return y if outputs == 1 else (y, b.op("Concat", k[None], v[None], axis=0))


@microsoft_op(
    "MultiHeadAttention",
    "query: T, key?: T, value?: T, bias?: T, key_padding_mask?: I, attention_bias?: T, past_key?: T, past_value?: T, "
    "past_sequence_length?: I, cache_indirection?: I -> output: T, present_key?: T, present_value?: T",
)
def multi_head_attention(
    b: Emitter, q: Any, k: Any = None, v: Any = None, bias: Any = None, mask: Any = None, extra: Any = None,
    past_key: Any = None, past_value: Any = None, past_length: Any = None, beams: Any = None, *,
    num_heads: int, unidirectional: int = 0, scale: float = 0.0, mask_filter_value: float = -10000.0,
) -> Any:  # fmt: skip
    """Attention after the bias of the projections. Keys and values of rank 4 have had theirs."""
    _refuse(past_sequence_length=past_length, cache_indirection=beams)
    if k is None or v is None or (past_key is None) != (past_value is None):
        raise BuildError("it needs a key and a value, and of their pasts both or neither. Export it without packing.")
    if _lack_ranks(q, k, v, bias, mask, past_key, past_value):
        return None
    if bias is not None:
        width = _size(b, q, 2)
        q = q + bias[:width]
        k, v = (k, v) if k.ndim == 4 else (k + bias[width : 2 * width], v + bias[2 * width :])
    q, k, v = (_split_heads(b, each, num_heads) for each in (q, k, v))
    pasts = [] if past_key is None else [past_key, past_value]
    options: dict[str, Any] = {"penalty": mask_filter_value, "is_causal": unidirectional, "scale": scale}
    return _attend(b, q, k, v, pasts, mask, extra, is_cross=True, **options)


def _rotated_width(cos: Any) -> int | None:
    half = cos.static_shape[-1] if cos.static_shape else None
    return 2 * half if isinstance(half, int) else None


@microsoft_op("RotaryEmbedding", "input: T, position_ids: I, cos_cache: T, sin_cache: T -> output: T")
def rotary_embedding(
    b: Emitter, x: Any, positions: Any, cos: Any, sin: Any, *, interleaved: int = 0, num_heads: int = 0,
    rotary_embedding_dim: int = 0, is_packed_batching: int = 0, scale: float = 1.0,
) -> Any:  # fmt: skip
    """The standard op, but that one position is the first of a run, and the caches can tell the size of a head."""
    _refuse(scale=scale != 1)
    if _lack_ranks(x, positions):
        return None
    if positions.ndim < 2:
        positions = positions.reshape(1, 1) + _count(b, _size(b, x, x.ndim - 2)).astype(positions.dtype)
    if x.ndim == 3 and not num_heads:
        if not isinstance(hidden := x.static_shape[2], int) or not (width := _rotated_width(cos)):
            return None
        num_heads = hidden // width
    if rotary_embedding_dim:
        cos, sin = (each[:, : rotary_embedding_dim // 2] for each in (cos, sin))
    options = given(interleaved=interleaved, rotary_embedding_dim=rotary_embedding_dim, num_heads=num_heads or None)
    return b.op("RotaryEmbedding", x, cos, sin, positions.astype(np.int64), **options)


def _cached(b: Emitter, past: Any, new: Any, starts: Any, total: Any) -> Any:
    """Each row of the cache has `new` from its start on, and zeros after that. It grows to `total` if it is shorter."""
    past = new[:, :, :0] if past is None else past
    room = np.maximum(total, length := _size(b, past, 2))
    padded = b.op("Pad", past, (room - length) * np.array([0, 1]), None, [2])
    kept = b.op("Where", _count(b, room)[:, None] < starts[:, None, None, None], padded, np.zeros((), new.dtype))
    return b.op("TensorScatter", kept, new, starts)


@microsoft_op(
    "GroupQueryAttention",
    "query: T, key?: T, value?: T, past_key?: T, past_value?: T, seqlens_k: I, total_sequence_length: I, "
    "cos_cache?: T, sin_cache?: T, position_ids?, attention_bias?: T, head_sink?: T "
    "-> output: T, present_key?: T, present_value?: T",
)
def group_query_attention(
    b: Emitter, q: Any, k: Any, v: Any, past_key: Any, past_value: Any, lasts: Any, total: Any, cos: Any = None,
    sin: Any = None, positions: Any = None, bias: Any = None, sinks: Any = None, *, num_heads: int, kv_num_heads: int,
    scale: float = 0.0, softcap: float = 0.0, local_window_size: int = -1, do_rotary: int = 0,
    rotary_interleaved: int = 0, smooth_softmax: int = -1, causal: int = 1, sliding_window_cache: int = 0,
    qk_output: int = 0, qk_norm_epsilon: float = 1e-6, k_quant_type: str = "NONE", v_quant_type: str = "NONE",
) -> Any:  # fmt: skip
    """Causal attention with a cache of keys and values, in which each row ends at its entry of `seqlens_k`."""
    _refuse(sliding_window_cache=bool(sliding_window_cache), qk_output=bool(qk_output), **{"causal=0": not causal})
    _refuse(k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    if (k is None) != (v is None) or (do_rotary and (cos is None or sin is None)):
        raise BuildError("it needs both of key and value or neither, and with do_rotary both caches of angles.")
    if _lack_ranks(q, k, v, past_key, past_value, positions) or (do_rotary and _rotated_width(cos) is None):
        return None
    if k is None:
        packed = _split_heads(b, q, num_heads + 2 * kv_num_heads)
        q, k, v = b.op("Split", packed, [num_heads, kv_num_heads, kv_num_heads], axis=1, outputs=3)
    q, k, v = _split_heads(b, q, num_heads), _split_heads(b, k, kv_num_heads), _split_heads(b, v, kv_num_heads)
    time, total = _size(b, q, 2), total.astype(np.int64).reshape(())
    # A first prompt is padded at its end.
    starts = np.where(time == total, 0, lasts.astype(np.int64).reshape(-1) + 1 - time)
    if do_rotary:
        steps = _count(b, time)
        # A first prompt counts on from the first position that is given.
        if positions is not None:
            positions = np.where(time == total, positions[:1, :1] + steps, positions)
        positions = starts[:, None] + steps if positions is None else positions
        options = {"interleaved": rotary_interleaved, "rotary_embedding_dim": _rotated_width(cos)}
        q, k = (b.op("RotaryEmbedding", each, cos, sin, positions, **options) for each in (q, k))
    k, v = _cached(b, past_key, k, starts, total), _cached(b, past_value, v, starts, total)
    has_sinks = sinks is not None or smooth_softmax == 1
    y, *others = b.op(
        "Attention", q, k[:, :, :total], v[:, :, :total], None if bias is None else bias[..., :total], None, None,
        starts + time, is_causal=1, softcap=softcap, left_window_size=max(local_window_size - 1, -1),
        qk_matmul_output_mode=2, outputs=4 if has_sinks else 3, **given(scale=scale or None),
    )  # fmt: skip
    if has_sinks:
        # A sink takes its share of the softmax, and has no value.
        weight = b.op("ReduceLogSumExp", others[2], [3])
        y = y * b.op("Sigmoid", weight if sinks is None else weight - sinks.reshape(-1, 1, 1))
    return _join_heads(b, y), k, v
