"""Attention, its linear variant, and rotary position embeddings."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, equal, where
from flowgraph.compiler.lowering.shapes import check_broadcasts, elementwise, filled, permuted, reshaped, stretched
from flowgraph.compiler.lowering.trips import repeated, unset, with_part
from flowgraph.compiler.lowering.writing import check, check_all, check_shape, compute, reduce, scalar, size
from flowgraph.compiler.rules.casts import FLOAT32, FLOAT64, cast, convert, widened
from flowgraph.compiler.rules.elementwise import exp, sqrt, tanh
from flowgraph.compiler.rules.movement import concat
from flowgraph.compiler.rules.products import dot
from flowgraph.compiler.rules.reductions import extreme, sum_of
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.dtypes import BOOL, INT64, code_of
from flowgraph.ops.common import choice
from flowgraph.ops.families.attention import check_update_rule

# A band of causal queries holds a multiple of so many. More bands would leave each thread too little.
_BAND, _MOST_BANDS = 128, 8


def _split_heads(x: Tensor, heads: int | None) -> Tensor:
    """[batch, time, heads * size] as [batch, heads, time, size]. Rank 4 is in that form already."""
    if x.ndim == 4:
        return x
    check(x.ndim == 3 and heads is not None and heads > 0 and equal(x.shape[2] % heads, 0))
    assert heads is not None
    width = size(x.shape[2] // heads)
    split = compute([*x.shape[:2], heads, width], lambda row, time, head, j: x[row, time, head * width + j])
    return permuted(split, [0, 2, 1, 3])


def _group_size(heads: Size, groups: Size) -> Size:
    check((expr.wrap(groups) > 0) & equal(expr.wrap(heads) % groups, 0))
    return size(heads // groups)


def _inverse_root(count: Size) -> Expr:
    check(expr.wrap(count) > 0)
    return scalar(1 / sqrt(expr.wrap(count).astype(FLOAT64)))[()]


def _checked_mask(mask: Tensor, rows: Sequence[Size], keys: Size) -> Tensor:
    mask = reshaped(mask, mask.shape or [1])
    check_broadcasts(mask.shape[:-1], rows)
    check(expr.wrap(mask.shape[-1]) <= expr.maximum(keys, 1))
    return mask


def _biased(scores: Tensor, mask: Tensor, rows: Sequence[Size], first: Size) -> Tensor:
    """The scores are by batch, group, head in the group, query from the `first` on, and key.

    A mask hides the keys that it is short of.
    """

    def element(row: Expr, group: Expr, head: Expr, query: Expr, key: Expr) -> Expr:
        is_given, at = key < mask.shape[-1], [row, group * scores.shape[2] + head, first + query]
        bias = mask.at([*stretched(at, mask.shape[:-1], rows), key], is_given)
        is_shown, bias = (bias, expr.zero(scores.dtype)) if mask.dtype == BOOL else (is_given, bias)
        return scores[row, group, head, query, key] + where(is_shown, convert(bias, scores.dtype), -math.inf)

    return compute(scores.shape, element)


def _windowed(scores: Tensor, start: Size, lengths: Tensor | None, limits: dict[str, Any]) -> Tensor:
    """The first query has the position `start`, counted from its row's length if there are `lengths`."""

    def hidden(row: Expr, query: Expr, key: Expr) -> Iterator[Expr]:
        position = query + start
        if lengths is not None:
            length = lengths.flat(*stretched([row], [lengths.size], scores.shape[:1]))
            position += length
            yield key >= length
        if limits["is_causal"]:
            yield key > position
        if limits["left_window_size"] >= 0:
            yield position - key > limits["left_window_size"]
        if limits["right_window_size"] >= 0:
            yield key - position > limits["right_window_size"]

    return compute(
        scores.shape, lambda *at: where(expr.all_of(~each for each in hidden(at[0], *at[3:])), scores[at], -math.inf)
    )


def _in_bands(attend: Callable[[Size, Size, Size], Tensor], y: Tensor, values: Tensor, start: Expr) -> Tensor:
    """Fills `y` with a causal attention, in bands of queries that each leave out the keys that none of them sees."""
    (*heads, time, _), length = y.shape, values.shape[2]
    band = size(expr.maximum((time + _BAND * _MOST_BANDS - 1) // (_BAND * _MOST_BANDS), 1) * _BAND)
    least = size(expr.clamp(start + band, 0, length))

    def is_odd(n: Expr, g: Expr, i: Expr, j: Expr) -> Expr:
        return where(equal(values[n, g, least + i, j] * 0, 0), expr.number(0), 1)

    # A weight of 0 does not hide an infinity or a NaN among the values, so then no key may be left out.
    odd = scalar(reduce("max", [*heads[:2], size(length - least), values.shape[3]], is_odd))

    def step(number: Expr, y: Tensor) -> list[Tensor]:
        first = size(number * band)
        count = size(expr.minimum(band, time - first))
        reach = size(where(odd[()] > 0, length, expr.clamp(start + first + count, 0, length)))
        return [with_part(y, attend(first, count, reach), lambda *at: [*at[:3], first + at[3], at[4]])]

    return repeated(size((time + band - 1) // band), [y], step)[0]


def _softmax_parts(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The numerators and the denominators, whose quotient is 0 in a row that is wholly hidden."""
    shift = elementwise(lambda peak: where(equal(peak, -math.inf), 0, peak), extreme("max", scores, [4]))
    powers = elementwise(lambda score, peak: exp(score - peak), scores, shift)
    return powers, sum_of(powers, [4], then=lambda whole: where(equal(whole, 0), 1, whole))


@rule("Attention", keeps_dtypes=True)
def _attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, past_key: Tensor | None = None,
    past_value: Tensor | None = None, lengths: Tensor | None = None, *, outputs: int, **attributes: Any,
) -> list[Tensor]:  # fmt: skip
    queries = widened(_split_heads(q, attributes.get("q_num_heads")))
    present = [_split_heads(each, attributes.get("kv_num_heads")) for each in (k, v)]
    check((past_key is None) == (past_value is None) and (past_key is None or lengths is None))
    if past_key is not None and past_value is not None:
        check(past_key.ndim == past_value.ndim == 4)
        present = [concat(*pair, axis=2) for pair in zip((past_key, past_value), present)]
    keys, values = map(widened, present)
    (batch, heads, time, depth), (_, groups, length, width) = queries.shape, values.shape
    check_shape([*keys.shape, values.shape[0]], [batch, groups, length, depth, batch])
    share, dtype, usual = _group_size(heads, groups), queries.dtype, _inverse_root(depth)
    scale = attributes.get("scale", usual.astype(dtype))
    scaled = compute([batch, groups, share, time, depth], lambda n, g, h, *at: queries[n, g * share + h, *at] * scale)
    mask = None if mask is None else _checked_mask(mask, [batch, heads, time], length)
    start = expr.wrap(0 if past_key is None else past_key.shape[2])
    if lengths is not None:
        check_broadcasts([lengths.size], [batch])
        start -= time
    is_double = attributes.get("softmax_precision") == code_of(FLOAT64)
    working, stages = FLOAT64 if values.dtype == FLOAT64 else dtype, list[Tensor]()

    def attend(first: Size, count: Size, reach: Size) -> Tensor:
        """For `count` queries, and the keys before `reach`."""
        products = compute(
            [batch, groups, share, count, reach],
            lambda n, g, h, t, key: dot(depth, lambda j: scaled[n, g, h, first + t, j], lambda j: keys[n, g, key, j]),
        )
        capped = elementwise(lambda x: tanh(x / cap) * cap, products) if (cap := attributes["softcap"]) else products
        masked = capped if mask is None else _biased(capped, mask, [batch, heads, time], first)
        masked = _windowed(masked, start + first, lengths, attributes)
        powers, sums = (cast(each, dtype) for each in _softmax_parts(cast(masked, FLOAT64) if is_double else masked))
        stages.extend([products, capped, masked, elementwise(lambda a, b: a / b, powers, sums)])

        def mixed(n: Expr, g: Expr, h: Expr, t: Expr, j: Expr) -> Expr:
            whole = dot(
                reach, lambda i: powers[n, g, h, t, i].astype(working), lambda i: values[n, g, i, j].astype(working)
            )
            return convert(whole / sums[n, g, h, t, 0].astype(working), q.dtype)

        return compute([batch, groups, share, count, width], mixed)

    if attributes["is_causal"] and outputs < 4 and expr.wrap(time).high > _BAND:
        longest = (
            0 if lengths is None else scalar(reduce("max", [lengths.size], lambda i: lengths.flat(i).astype(INT64)))[()]
        )
        latest = start + expr.trusted(expr.clamp(longest, 0, length + time))
        y = _in_bands(attend, unset(q.dtype, [batch, groups, share, time, width]), values, latest)
    else:
        y = attend(0, time, length)
    if q.ndim == 3:
        y = reshaped(permuted(y, [0, 3, 1, 2, 4]), [batch, time, heads * width])
    results = [y if q.ndim == 3 else reshaped(y, [batch, heads, time, width]), *present]
    if outputs < 4:
        return results
    shown = choice("qk_matmul_output_mode", attributes["qk_matmul_output_mode"], dict(enumerate(stages)))
    return [*results, cast(reshaped(shown, [batch, heads, time, length]), q.dtype)]


@rule("LinearAttention", keeps_dtypes=True)
def _linear_attention(
    query: Tensor, key: Tensor, value: Tensor, past: Tensor | None = None, decay: Tensor | None = None,
    beta: Tensor | None = None, *, q_num_heads: int, kv_num_heads: int, v_num_heads: int, scale: float,
    update_rule: str, chunk_size: int,
) -> list[Tensor]:  # fmt: skip
    check_update_rule(update_rule, decay is not None, beta is not None)
    if any(each is not None and each.ndim != 3 for each in (query, key, value, decay, beta)):
        raise ValueError("its inputs must have rank 3")
    heads = v_num_heads or kv_num_heads
    q, k, v = (
        _split_heads(cast(each, FLOAT32), count)
        for each, count in ((query, q_num_heads), (key, kv_num_heads), (value, heads))
    )
    check(not v_num_heads or q_num_heads == kv_num_heads)
    # So many states read each key, and so many queries each state.
    copies, share = _group_size(heads, kv_num_heads), 1 if v_num_heads else _group_size(q_num_heads, heads)
    (batch, _, steps, depth), width = k.shape, v.shape[3]
    shape = [batch, heads, depth, width]
    check_shape([*q.shape, *v.shape], [batch, q_num_heads, steps, depth, batch, heads, steps, width])
    if past is not None:
        check_shape(past.shape, shape)
    kept = None if decay is None else elementwise(exp, _split_heads(cast(decay, FLOAT32), heads))
    rates = None if beta is None else cast(beta, FLOAT32)
    for given, whole in ((kept, [batch, heads, steps, depth]), (rates, [batch, steps, heads])):
        if given is not None:
            check_broadcasts(given.shape, whole)
            check(equal(given.shape[-2], steps))
    factor = scale or _inverse_root(depth).astype(FLOAT32)

    def step(time: Expr, y: Tensor, old: Tensor, history: Tensor) -> list[Tensor]:
        def decayed(n: Expr, h: Expr, i: Expr, j: Expr) -> Expr:
            if kept is None:
                return old[n, h, i, j]
            row, _, entry = stretched([n, h, i], [kept.shape[0], heads, kept.shape[3]], shape[:3])
            return old[n, h, i, j] * kept[row, h, time, entry]

        def change(n: Expr, h: Expr, j: Expr) -> Expr:
            if rates is None:
                return v[n, h, time, j]
            recalled = dot(depth, lambda i: k[n, h // copies, time, i], lambda i: decayed(n, h, i, j))
            row, head = stretched([n, h], rates.shape[::2], shape[:2])
            return rates[row, time, head] * (v[n, h, time, j] - recalled)

        def read(n: Expr, h: Expr, own: Expr, j: Expr) -> Expr:
            asking = h // copies * share + own
            return dot(depth, lambda i: q[n, asking, time, i], lambda i: state[n, h, i, j]) * factor

        update = compute([batch, heads, width], change)
        state = compute(shape, lambda n, h, i, j: decayed(n, h, i, j) + k[n, h // copies, time, i] * update[n, h, j])
        y = with_part(y, compute([batch, heads, share, width], read), lambda n, *at: [n, time, *at])
        return [y, state, with_part(history, state, lambda n, *at: [n, time, *at])]

    first = filled(shape, expr.zero(FLOAT32)) if past is None else reshaped(cast(past, FLOAT32), shape)
    y, history = unset(FLOAT32, [batch, steps, heads, share, width]), unset(FLOAT32, [batch, steps, *shape[1:]])
    y, *states = repeated(steps, [y, first, history], step)
    y = cast(reshaped(y, [batch, steps, heads * share * width]), query.dtype)
    return [y, *(cast(each, (past or query).dtype) for each in states)]


@rule("RotaryEmbedding")
def _rotary_embedding(
    x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None, *,
    interleaved: int, rotary_embedding_dim: int, num_heads: int | None = None,
) -> Tensor:  # fmt: skip
    heads = _split_heads(x, num_heads)
    batch, _, steps, depth = heads.shape
    rows = cos.shape[:-1] if positions is None else (*positions.shape, *cos.shape[1:-1])
    if len(rows) != 2 or (positions is not None and not cos.ndim == sin.ndim == 2):
        raise ValueError("the caches must have rank 3, or rank 2 with positions of rank 2")
    half, skipped = cos.shape[-1], int(positions is not None)
    check_shape(sin.shape[skipped:], cos.shape[skipped:])
    check(equal(2 * half, rotary_embedding_dim or depth) & (expr.wrap(2 * half) <= depth))
    check_broadcasts(rows, [batch, steps])
    if positions is not None:
        count = expr.minimum(cos.shape[0], sin.shape[0])
        check_all(rows, lambda *at: (positions[at] >= 0) & (positions[at].astype(INT64) < count), whole=True)

    def element(n: Expr, head: Expr, time: Expr, j: Expr) -> Expr:
        at, is_turned = stretched([n, time], rows, [batch, steps]), j < 2 * half
        is_real = equal(j % 2, 0) if interleaved else j < half

        def either(tensor: Tensor, row: Sequence[Size], real: Size, imaginary: Size) -> Expr:
            choices = ((real, is_real), (imaginary, ~is_real))
            return where(is_real, *(tensor.at([*row, each], flag & is_turned) for each, flag in choices))

        row, distance = at if positions is None else [positions[at]], 1 if interleaved else half
        c, s = (either(each, row, *([j // 2] * 2 if interleaved else [j, j - half])) for each in (cos, sin))
        own, other = heads[n, head, time, j], either(heads, [n, head, time], j + distance, j - distance)
        return where(is_turned, where(is_real, c * own - s * other, s * other + c * own), own)

    if x.ndim == 4:
        return compute(x.shape, element)
    return reshaped(compute([batch, steps, heads.shape[1], depth], lambda n, t, h, j: element(n, h, t, j)), x.shape)
