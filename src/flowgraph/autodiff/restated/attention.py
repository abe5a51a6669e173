"""Attention, its linear variant, and rotary position embeddings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from flowgraph.autodiff.restated.table import count_to, ranked, restates
from flowgraph.builder import GraphBuilder


def _split_heads(x: Any, heads: Any) -> Any:
    """[batch, time, heads * size] as [batch, heads, time, size]. Rank 4 is in that form already."""
    return x if len(x.shape) == 4 else x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _join_heads(x: Any) -> Any:
    batch, heads, time, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, time, heads * size)


def _times_shared(x: Any, shared: Any) -> Any:
    """The product for each head of `x`, where adjacent heads share one matrix."""
    (batch, heads, time, size), groups = x.shape, shared.shape[1]
    return (x.reshape(batch, groups, heads // groups * time, size) @ shared).reshape(*x.shape[:3], shared.shape[3])


def _usual_scale(q: Any) -> Any:
    return 1 / np.sqrt(np.shape(q)[3].astype(q.dtype))


def _masked(b: GraphBuilder, scores: Any, mask: Any, past: Any, lengths: Any, limits: Mapping[str, Any]) -> Any:
    queries, keys = scores.shape[2:]
    if mask is not None:
        never = b.literal(-np.inf, scores.dtype)
        bias = b.op("Expand", np.where(mask, 0, never) if mask.dtype == bool else mask.astype(scores.dtype), [1])
        scores = scores + b.op("Pad", bias, np.array([0, 1]) * (keys - np.shape(bias)[-1]), never, [-1])
    key = count_to(b, keys)
    ahead = key - count_to(b, queries)[:, None] - past
    if lengths is not None:
        lengths = lengths.reshape(-1, 1, 1, 1)
        scores, ahead = np.where(key < lengths, scores, -np.inf), ahead - (lengths - queries)
    bounds = [
        (ahead, limits["is_causal"] - 1),
        (-ahead, limits["left_window_size"]),
        (ahead, limits["right_window_size"]),
    ]
    for distance, most in bounds:
        scores = scores if most < 0 else np.where(distance > most, -np.inf, scores)
    return scores


@restates("Attention")
def _attention(
    b: GraphBuilder, q: Any, k: Any, v: Any, mask: Any = None, past_key: Any = None, past_value: Any = None,
    lengths: Any = None, **attributes: Any,
) -> Any:  # fmt: skip
    if "q_num_heads" not in attributes:
        q, k, v = (ranked(b, each, 4) for each in (q, k, v))
    queries = _split_heads(q, attributes.get("q_num_heads"))
    keys, values = (_split_heads(each, attributes.get("kv_num_heads")) for each in (k, v))
    if past_key is not None:
        keys, values = (
            np.concatenate([ranked(b, old, 4), new], 2) for old, new in ((past_key, keys), (past_value, values))
        )
    products = _times_shared(queries * attributes.get("scale", _usual_scale(queries)), keys.swapaxes(2, 3))
    capped = np.tanh(products / cap) * cap if (cap := attributes["softcap"]) else products
    masked = _masked(b, capped, mask, 0 if past_key is None else past_key.shape[2], lengths, attributes)
    sees_nothing = (masked == -np.inf).all(-1, keepdims=True)
    weights = np.where(sees_nothing, 0, b.op("Softmax", np.where(sees_nothing, 0, masked), axis=-1))
    y = _times_shared(ranked(b, weights, 4), values)
    shown = [products, capped, masked, weights][attributes["qk_matmul_output_mode"]]
    return y if q.ndim == 4 else _join_heads(y), keys, values, shown


@restates("LinearAttention")
def _linear_attention(
    b: GraphBuilder, query: Any, key: Any, value: Any, past: Any = None, decay: Any = None, beta: Any = None, *,
    q_num_heads: int, kv_num_heads: int, v_num_heads: int, scale: float, **_: Any,
) -> Any:  # fmt: skip
    heads = v_num_heads or kv_num_heads
    q, k, v = (
        _split_heads(ranked(b, each, 3), count)
        for each, count in ((query, q_num_heads), (key, kv_num_heads), (value, heads))
    )
    if v_num_heads:
        q, k = (np.take(each, np.arange(heads) // (heads // kv_num_heads), 1) for each in (q, k))
    rows = {"q": q, "k": k, "v": v}
    if decay is not None:
        rows["kept"] = np.exp(_split_heads(ranked(b, decay, 3), heads))
    if beta is not None:
        rows["rate"] = ranked(b, beta, 3).swapaxes(1, 2)[..., None]

    def step(state: Any, row: dict[str, Any]) -> tuple[Any, Any]:
        state = state * row["kept"].swapaxes(2, 3) if "kept" in row else state
        update = row["rate"] * (row["v"] - row["k"] @ state) if "rate" in row else row["v"]
        state = state + row["k"].swapaxes(2, 3) * update
        return state, (_times_shared(row["q"], state)[:, :, 0], state)

    zeros = b.op("Expand", b.literal(0, q.dtype), np.concatenate([np.shape(k)[[0, 1, 3]], np.shape(v)[3:]]))
    by_time = {name: each.transpose(2, 0, 1, 3)[:, :, :, None] for name, each in rows.items()}
    final, (y, history) = b.scan(step, zeros if past is None else ranked(b, past, 4).astype(q.dtype), by_time)
    return _join_heads(y.transpose(1, 2, 0, 3)) * (scale or _usual_scale(k)), final, history.swapaxes(0, 1)


@restates("RotaryEmbedding")
def _rotary_embedding(
    b: GraphBuilder, x: Any, cos: Any, sin: Any, positions: Any = None, *,
    interleaved: int, rotary_embedding_dim: int, num_heads: int | None = None,
) -> Any:  # fmt: skip
    x = x if num_heads else ranked(b, x, 4)
    heads = _split_heads(x, num_heads)
    half = (rotary_embedding_dim or heads.shape[3]) // 2
    cos, sin = (np.expand_dims(each if positions is None else np.take(each, positions, 0), 1) for each in (cos, sin))
    axis = 4 if interleaved else 3
    pairs = heads[..., : 2 * half].reshape(*heads.shape[:3], *((half, 2) if interleaved else (2, half)))
    real, imaginary = (np.take(pairs, part, axis) for part in (0, 1))
    turned = np.stack([cos * real - sin * imaginary, sin * real + cos * imaginary], axis)
    y = np.concatenate([turned.reshape(*heads.shape[:3], 2 * half), heads[..., 2 * half :]], 3)
    return y if x.ndim == 4 else _join_heads(y)
