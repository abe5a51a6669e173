"""The random ops. Each number is the one that the kernel takes from numpy's Philox generator at the same place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.declining import Declined
from flowgraph.compiler.expr import Expr, Size, Tensor, all_of, equal, fails, where
from flowgraph.compiler.lowering.loops import nest
from flowgraph.compiler.lowering.shapes import broadcast_shape, elementwise, filled, reshaped
from flowgraph.compiler.lowering.writing import check, check_all, checked_shape, compute, current, single, size, vector
from flowgraph.compiler.rules.casts import FLOAT64, cast, convert, widened
from flowgraph.compiler.rules.elementwise import exp
from flowgraph.compiler.rules.movement import expanded
from flowgraph.compiler.rules.orders import search
from flowgraph.compiler.rules.reductions import extreme
from flowgraph.compiler.rules.scans import scan
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.dtypes import BOOL, DType, from_code, kind_of
from flowgraph.ops import draws
from flowgraph.ops.draws import WORDS
from flowgraph.ops.families.hashing import philox_rounds

# Philox 4x64 with ten rounds, by Salmon and others.
_MULTIPLIERS, _KEY_STEPS, _ROUNDS = (
    (0xD2E7470EE14C6C93, 0xCA5A826395121157),
    (0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B),
    10,
)
_HALF = 0xFFFFFFFF
# The Mersenne Twister's words, and how far on the one lies that it mixes in.
_TWISTER_WORDS, _TWISTER_SHIFT = 624, 397


def _next_draw(fires: Expr | bool = True) -> list[Expr]:
    """The words of this node's draw."""
    writer = current.get()
    assert writer.step is not None
    if not isinstance(state := writer.state.get(writer.step.node.name), Tensor):
        raise Declined("it draws for another node")
    *fixed, firing = words = [state[at] for at in range(WORDS)]
    writer.state[writer.step.node.name] = vector(
        [*fixed, firing + expr.wrap(fires, BOOL).astype(np.uint64)], state.dtype
    )
    return words


def _upper_product(x: Expr, factor: int) -> Expr:
    """The upper half of 128 bits, from the products of 32 bits that vectors have."""
    low, high = x & _HALF, x >> 32
    middle = high * (factor & _HALF) + ((low * (factor & _HALF)) >> 32)
    return high * (factor >> 32) + (middle >> 32) + ((low * (factor >> 32) + (middle & _HALF)) >> 32)


def _philox(draw: Sequence[Expr], block: Expr) -> list[Expr]:
    *key, epoch, run, firing = draw
    words = [(block + 1).astype(np.uint64), firing, epoch, run]
    for _ in range(_ROUNDS):
        first, second = (_upper_product(x, factor) for x, factor in zip(words[::2], _MULTIPLIERS))
        mixed = second ^ words[1] ^ key[0], first ^ words[3] ^ key[1]
        words = [mixed[0], words[2] * _MULTIPLIERS[1], mixed[1], words[0] * _MULTIPLIERS[0]]
        key = [each + step for each, step in zip(key, _KEY_STEPS)]
    return words


@rule("flowgraph.Philox")
def _small_philox(*words: Tensor) -> tuple[Tensor, ...]:
    """One pass. Step by step, its rounds would go through memory."""
    shape = broadcast_shape(*(each.shape for each in words))
    given = [expanded(each, shape) for each in words]
    with nest() as n:
        halves = [n.output(np.dtype(np.uint32), shape) for _ in range(4)]

        def assignments(*at: Expr) -> list[tuple[Expr, Expr | float]]:
            made = philox_rounds(*(each[at] for each in given))
            return [(half[at], word.astype(half.dtype)) for half, word in zip(halves, made)]

        n.fill(shape, assignments)
    return tuple(cast(each, words[0].dtype) for each in halves)


def _fractions(draw: Sequence[Expr], count: Size) -> Tensor:
    """At least so many numbers from 0 to below 1."""
    blocks = size((count + 3) // 4)
    with nest() as n:
        result = n.output(FLOAT64, [4 * blocks])
        n.fill(
            [blocks],
            lambda block: [
                (result[4 * block + at], (word >> 11).view(np.int64).astype(FLOAT64) * 2.0**-53)
                for at, word in enumerate(_philox(draw, block))
            ],
        )
    return result


def _uniform(shape: Sequence[Size]) -> Tensor:
    fractions = _fractions(_next_draw(), expr.product(shape))
    return compute(shape, lambda *at: fractions[expr.offset_of(at, shape)])


def _normal(u: Expr, dtype: DType, *, mean: float, scale: float) -> Expr:
    check(not scale < 0)
    table = expr.constant(draws.quantiles())
    return convert(draws.standard_normal(u, lambda at: table[at]) * scale + mean, dtype, saturate=0)


def _between(u: Expr, dtype: DType, *, low: float, high: float) -> Expr:
    check(0 <= high - low < math.inf)
    drawn, end = convert(u * (high - low) + low, dtype, saturate=0), dtype.type(high)
    return where(convert(drawn, FLOAT64) < float(end), drawn, expr.number(np.nextafter(end, dtype.type(low)), dtype))


def _floats(
    shaped: Callable[..., Expr], like: Tensor | None = None, *, shape: tuple[int, ...] = (), dtype: int | None = None,
    seed: float | None = None, **parameters: float,
) -> Tensor:  # fmt: skip
    wanted = like.dtype if like is not None and dtype is None else from_code(dtype)
    check(kind_of(wanted) == "float")
    fractions = _uniform(checked_shape(shape) if like is None else like.shape)
    return elementwise(lambda u: shaped(u, wanted, **parameters), fractions)


rule("RandomNormal", "RandomNormalLike", keeps_dtypes=True)(partial(_floats, _normal))
rule("RandomUniform", "RandomUniformLike", keeps_dtypes=True)(partial(_floats, _between))


@rule("Bernoulli", keeps_dtypes=True)
def _bernoulli(chances: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    wide = cast(chances, FLOAT64)
    check_all(wide.shape, lambda *at: (wide[at] >= 0) & (wide[at] <= 1), "every probability must be from 0 to 1")
    hits = elementwise(lambda u, chance: u < chance, _uniform(wide.shape), wide)
    return cast(hits, chances.dtype if dtype is None else from_code(dtype))


@rule("Multinomial")
def _multinomial(logits: Tensor, *, dtype: int, sample_size: int, seed: float | None = None) -> Tensor:
    check(logits.ndim == 2 and sample_size >= 0 and expr.wrap(logits.shape[1]) > 0)
    (rows, classes), wide = logits.shape, cast(logits, FLOAT64)
    totals = scan(Expr.__add__, 0, elementwise(lambda x, peak: exp(x - peak), wide, extreme("max", wide, [1])), 1)
    check_all([rows], lambda row: totals[row, classes - 1] > 0, whole=True)
    fractions = _uniform([rows, sample_size])
    with nest() as n:
        result = n.output(from_code(dtype), fractions.shape)
        for row, sample in n.positions(result.shape):

            def is_before(at: Expr, row: Expr = row, sample: Expr = sample) -> Expr:
                return totals[row, at] / totals[row, classes - 1] <= fractions[row, sample]

            n.set(result[row, sample], search(n, classes, is_before).astype(result.dtype))
    return result


def _legacy_fractions(seed: int, count: Size) -> Tensor:
    """Those of `np.random.RandomState(seed).random(count)`."""
    first = expr.constant(np.random.RandomState(seed).get_state(legacy=False)["state"]["key"])
    with nest() as n:
        words = n.update(first, [_TWISTER_WORDS + 2 * count])
        for at in n.range(2 * count):
            mixed = (words[at] & 0x80000000) | (words[at + 1] & 0x7FFFFFFF)
            n.set(words[at + _TWISTER_WORDS], words[at + _TWISTER_SHIFT] ^ (mixed >> 1) ^ (mixed & 1) * 0x9908B0DF)

    def tempered(at: Expr, dropped: int) -> Expr:
        word = words[_TWISTER_WORDS + at]
        word ^= word >> 11
        word ^= (word << 7) & 0x9D2C5680
        word ^= (word << 15) & 0xEFC60000
        return ((word ^ (word >> 18)) >> dropped).astype(FLOAT64)

    return compute([count], lambda at: (tempered(2 * at, 5) * 2.0**26 + tempered(2 * at + 1, 6)) * 2.0**-53)


@rule("Dropout", keeps_dtypes=True)
def _dropout(
    x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None, *, seed: int | None = None
) -> list[Tensor]:
    if training is None or fails(is_training := single(training)):
        return [x, filled(x.shape, expr.number(True, BOOL))]
    dropped = expr.number(0.5, FLOAT64) if ratio is None else convert(single(ratio), FLOAT64)
    check(~is_training | ((dropped >= 0) & (dropped < 1)), whole=True)
    draw = _next_draw(is_training)
    is_first = is_training & (seed is not None and seed >= 0) & all_of(equal(each, 0) for each in draw[1:])
    is_later = is_training & ~is_first
    later = _fractions(draw, size(where(is_later, x.size, 0)))
    first = later if seed is None else _legacy_fractions(seed % 2**32, size(where(is_first, x.size, 0)))

    def is_kept(at: Expr) -> Expr:
        return ~is_training | (where(is_first, first.at([at], is_first), later.at([at], is_later)) >= dropped)

    def scaled(value: Expr, wide: Expr, kept: Expr) -> Expr:
        result = wide * kept.astype(wide.dtype) / (1 - dropped).astype(wide.dtype)
        return where(is_training, convert(result, x.dtype, saturate=0), value)

    mask = reshaped(compute([x.size], is_kept), x.shape)
    return [elementwise(scaled, x, widened(x), mask), mask]
