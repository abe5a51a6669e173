"""Attention, its linear variant, and rotary position embeddings."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import code_of
from flowgraph.ir.graph import Node
from flowgraph.ir.types import Dimension, Type
from flowgraph.ops.accumulation import matrix_product
from flowgraph.ops.common import choice, widened
from flowgraph.ops.families.nn_common import like, sizes_of, tensor
from flowgraph.ops.families.softmax import softmax
from flowgraph.ops.registry import kernel
from flowgraph.ops.signatures import like_first_input


def _split_heads(x: Array, heads: int | None) -> Array:
    """[batch, time, heads * size] as [batch, heads, time, size]. Rank 4 is in that form already."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or heads is None or heads < 1 or x.shape[2] % heads:
        raise ValueError(
            f"an input of shape {list(x.shape)} does not split into {heads or 'an unstated number of'} heads"
        )
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _join_heads(x: Array) -> Array:
    batch, heads, time, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, time, heads * size)


def _grouped(x: Array, groups: int) -> Array:
    """Stacks the rows of adjacent heads that share a key, so that the key need not be repeated."""
    batch, heads, time, size = x.shape
    if not groups or heads % groups:
        raise ValueError(f"{heads} heads do not divide into {groups} groups")
    return x.reshape(batch, groups, heads // groups * time, size)


def _masked(scores: Array, mask: Array | None, past: int, lengths: Array | None, limits: Mapping[str, Any]) -> Array:
    queries, keys = scores.shape[2:]
    if mask is not None:
        bias = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
        bias = np.atleast_1d(bias.astype(scores.dtype))
        if bias.shape[-1] < keys:
            bias = np.pad(bias, [(0, 0)] * (bias.ndim - 1) + [(0, keys - bias.shape[-1])], constant_values=-np.inf)
        scores = scores + np.broadcast_to(bias, scores.shape)
    key, hidden = np.arange(keys), []
    position = np.arange(queries)[:, None] + past
    if lengths is not None:
        lengths = lengths.reshape(-1, 1, 1, 1)
        position = position + lengths - queries
        hidden.append(key >= lengths)
    if limits["is_causal"]:
        hidden.append(key > position)
    if limits["left_window_size"] >= 0:
        hidden.append(position - key > limits["left_window_size"])
    if limits["right_window_size"] >= 0:
        hidden.append(key - position > limits["right_window_size"])
    for each in hidden:
        scores = np.where(each, -np.inf, scores)
    return scores


def _head_shape(node: Node, index: int, attribute: str) -> tuple[Dimension, ...]:
    value, heads = node.input(index), node.attributes.get(attribute, 0)
    if value.static_shape is None or len(value.static_shape) != 3 or heads < 1:
        return sizes_of(value, 4)
    batch, time, width = value.static_shape
    return batch, heads, time, width // heads if isinstance(width, int) else None


def _attention_types(node: Node) -> list[Type]:
    q, past = node.input(0), node.optional_input(4)
    batch, heads, time, _ = _head_shape(node, 0, "q_num_heads")
    keys, values = (_head_shape(node, index, "kv_num_heads") for index in (1, 2))
    lengths = (keys[2], 0 if past is None else sizes_of(past, 4)[2])
    total = lengths[0] + lengths[1] if isinstance(lengths[0], int) and isinstance(lengths[1], int) else None
    width = heads * values[3] if isinstance(heads, int) and isinstance(values[3], int) else None
    return [
        tensor(q.dtype, {3: (batch, time, width), 4: (batch, heads, time, values[3])}.get(q.ndim or 0)),
        tensor(q.dtype, (*keys[:2], total, keys[3])),
        tensor(node.input(2).dtype, (*values[:2], total, values[3])),
        tensor(q.dtype, (batch, heads, time, total)),
    ]


@kernel("Attention", infer=_attention_types)
def attention(
    q: Array, k: Array, v: Array, mask: Array | None = None, past_key: Array | None = None,
    past_value: Array | None = None, lengths: Array | None = None, *, outputs: int, **attributes: Any,
) -> tuple[Array, ...]:  # fmt: skip
    queries = _split_heads(q, attributes.get("q_num_heads"))
    keys, values = (_split_heads(each, attributes.get("kv_num_heads")) for each in (k, v))
    if past_key is not None or past_value is not None:
        if past_key is None or past_value is None or lengths is not None:
            raise ValueError("past_key and past_value must be given together, and without nonpad_kv_seqlen")
        keys, values = np.concatenate([past_key, keys], 2), np.concatenate([past_value, values], 2)
    if keys.shape[:3] != values.shape[:3] or len(keys) != len(queries):
        raise ValueError("the keys and values must agree in batch, heads and length, and with the queries in batch")
    scaled = widened(queries) * attributes.get("scale", 1 / math.sqrt(queries.shape[3]))
    products = (_grouped(scaled, keys.shape[1]) @ widened(keys).mT).reshape(*queries.shape[:3], keys.shape[2])
    capped = np.tanh(products / cap) * cap if (cap := attributes["softcap"]) else products
    masked = _masked(capped, mask, 0 if past_key is None else past_key.shape[2], lengths, attributes)
    is_double = attributes.get("softmax_precision") == code_of(np.dtype(np.float64))
    weights = like(softmax(masked.astype(np.float64) if is_double else masked, axis=-1), masked)
    weights[masked.max(-1, initial=-np.inf) == -np.inf] = 0
    y = matrix_product(_grouped(weights, keys.shape[1]), widened(values)).reshape(*queries.shape[:3], values.shape[3])
    results = like(y if q.ndim == 4 else _join_heads(y), q), keys, values
    if outputs < 4:
        return results
    stages = dict(enumerate([products, capped, masked, weights]))
    return *results, like(choice("qk_matmul_output_mode", attributes["qk_matmul_output_mode"], stages), q)


def check_update_rule(name: str, has_decay: bool, has_beta: bool) -> None:
    rules = {"linear": (False, False), "gated": (True, False), "delta": (False, True), "gated_delta": (True, True)}
    if choice("update_rule", name, rules) != (has_decay, has_beta):
        raise ValueError(f"the rule {name!r} takes decay only if it is gated, and beta only if it is a delta rule")


@kernel("LinearAttention")
def linear_attention(
    query: Array, key: Array, value: Array, past: Array | None = None, decay: Array | None = None,
    beta: Array | None = None, *, q_num_heads: int, kv_num_heads: int, v_num_heads: int, scale: float,
    update_rule: str, chunk_size: int, outputs: int,
) -> tuple[Array, ...]:  # fmt: skip
    check_update_rule(update_rule, decay is not None, beta is not None)
    heads = v_num_heads or kv_num_heads
    q, k, v = (
        _split_heads(each.astype(np.float32), count)
        for each, count in ((query, q_num_heads), (key, kv_num_heads), (value, heads))
    )
    if v_num_heads:
        if q_num_heads != kv_num_heads or heads % kv_num_heads:
            raise ValueError("with v_num_heads, q_num_heads must equal kv_num_heads and divide v_num_heads")
        q, k = (each.repeat(heads // kv_num_heads, 1) for each in (q, k))
    batch, _, steps, size = k.shape
    state = np.zeros((batch, heads, size, v.shape[3]), np.float32)
    if past is not None:
        if past.shape != state.shape:
            raise ValueError(f"past_state has the shape {list(past.shape)}, but must have {list(state.shape)}")
        state[...] = past
    kept = None if decay is None else np.exp(_split_heads(decay.astype(np.float32), heads))
    rates = None if beta is None else beta.astype(np.float32)[..., None]
    y = np.empty((*q.shape[:3], v.shape[3]), np.float32)
    history = np.empty((batch, steps if outputs > 2 else 0, *state.shape[1:]), np.float32)
    for time in range(steps):
        if kept is not None:
            state *= kept[:, :, time, :, None]
        update = v[:, :, time] if rates is None else rates[:, time] * (v[:, :, time] - np.vecmat(k[:, :, time], state))
        state += k[:, :, time, :, None] * update[:, :, None]
        y[:, :, time] = (_grouped(q[:, :, time, None], heads) @ state).reshape(y[:, :, time].shape)
        if outputs > 2:
            history[:, time] = state
    stored = query if past is None else past
    return like(_join_heads(y) * (scale or 1 / math.sqrt(size)), query), like(state, stored), like(history, stored)


@kernel("RotaryEmbedding", infer=like_first_input)
def rotary_embedding(
    x: Array, cos: Array, sin: Array, positions: Array | None = None, *,
    interleaved: int, rotary_embedding_dim: int, num_heads: int | None = None,
) -> Array:  # fmt: skip
    heads = widened(_split_heads(x, num_heads))
    width = rotary_embedding_dim or heads.shape[3]
    if positions is not None:
        if (positions < 0).any():
            raise ValueError(f"the position {positions.min()} is negative")
        cos, sin = cos[positions], sin[positions]
    if cos.shape != sin.shape or cos.ndim != 3 or not 2 * cos.shape[2] == width <= heads.shape[3]:
        raise ValueError(
            f"the caches must hold an angle for each position and each pair of the {width} rotated features"
        )
    cos, sin = widened(cos)[:, None], widened(sin)[:, None]
    real = np.s_[..., 0:width:2] if interleaved else np.s_[..., : width // 2]
    imaginary = np.s_[..., 1:width:2] if interleaved else np.s_[..., width // 2 : width]
    y = heads.copy(order="K")
    y[real], y[imaginary] = cos * heads[real] - sin * heads[imaginary], sin * heads[real] + cos * heads[imaginary]
    return like(y if x.ndim == 4 else _join_heads(y), x)
