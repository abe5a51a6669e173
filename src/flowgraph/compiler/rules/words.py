"""Exact sums of products of bytes. Neighbouring terms are put in one int32, which the CPU multiplies in one go."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from flowgraph.compiler import expr, target
from flowgraph.compiler.expr import Expr, Size, Tensor, constant
from flowgraph.compiler.forms import MOST_IN_REGISTERS, Share
from flowgraph.compiler.lowering.shapes import compute_as, elementwise, inverse, permuted, stretched
from flowgraph.compiler.lowering.writing import current
from flowgraph.compiler.rules.movement import replaced
from flowgraph.compiler.rules.products import Multiply
from flowgraph.compiler.rules.reductions import sum_of
from flowgraph.compiler.rules.windows import order_of
from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import INT32

# The sum of two products of an unsigned byte and a number up to this fits in an int16.
_SMALL = 64

_words: weakref.WeakValueDictionary[object, Array] = weakref.WeakValueDictionary()


class ByteFactor(NamedTuple):
    """Bytes that stand for their distance from a zero point, which broadcasts to them and is the same in all terms."""

    codes: Tensor
    zero: Tensor
    # The terms of a sum that lie along this axis share words.
    axis: int

    def centred(self) -> Tensor:
        if self.codes.constant is not None and self.zero.constant is not None:
            return constant(self.codes.constant.astype(INT32) - self.zero.constant, self.codes.name)
        return elementwise(lambda x, zero: x.astype(INT32) - zero.astype(INT32), self.codes, self.zero)

    def reach(self) -> tuple[int, int]:
        """Bounds of what it stands for."""
        codes, zero = self.codes.constant, self.zero.constant
        if codes is None or zero is None or not codes.size:
            return -255, 255
        least, most = (extreme(codes, self.axis, keepdims=True).astype(INT32) - zero for extreme in (np.min, np.max))
        return int(least.min()), int(most.max())

    def sums(self, axes: list[int]) -> Tensor:
        """Of what it stands for."""
        if (codes := self.codes.constant) is None or self.zero.constant is None:
            return sum_of(self.centred(), axes)
        count = np.prod([codes.shape[axis] for axis in axes]).astype(INT32)
        return constant(codes.sum(tuple(axes), INT32, keepdims=True) - count * self.zero.constant)

    def words(self, shift: Tensor, count: int) -> Tensor:
        """The codes less `shift`, with `count` of them in a word. Zeros fill the last one."""
        codes, axis, bits = self.codes, self.axis, 32 // count
        if codes.constant is not None and shift.constant is not None:
            return constant(_shared_words(codes.constant, shift.constant, axis, count), codes.name)

        def part(*at: Size) -> Expr:
            exists, dtype = expr.wrap(at[axis]) < codes.shape[axis], np.dtype(f"u{bits // 8}")
            code, offset = codes.at(at, exists).astype(dtype), shift[stretched(at, shift.shape, codes.shape)]
            return expr.where(exists, code if expr.plain(offset) == 0 else code - offset.astype(dtype), 0)

        def word(*at: Expr) -> Expr:
            parts = (part(*replaced(at, axis, at[axis] * count + k)).astype(INT32) << k * bits for k in range(count))
            return reduce(operator.or_, parts)

        order = order_of(codes) or tuple(range(codes.ndim))
        shape = list(map(expr.plain, replaced(codes.shape, axis, (codes.shape[axis] + count - 1) // count)))
        if order[-1] != axis or (isinstance(size := expr.product(shape), int) and size <= MOST_IN_REGISTERS):
            return compute_as(order, shape, word)
        # The parts of a word are neighbours in memory already.
        parts = permuted(compute_as(order, replaced(shape, axis, shape[axis] * count), part), order)
        words = current.get().tensor(INT32, [shape[each] for each in order])
        current.get().steps.append(Share([words], parts, expr.number(0)))
        return permuted(words, inverse(order))


def _shared_words(codes: Array, shift: Array, axis: int, count: int) -> Array:
    """The versions of a program get one array, and so one packed copy of it."""
    key = id(codes), shift.shape, shift.astype(INT32).tobytes(), axis, count
    if (words := _words.get(key)) is None:
        words = _words[key] = _constant_words(codes, shift, axis, count)
        weakref.finalize(codes, _words.pop, key, None)
    return words


def _constant_words(codes: Array, shift: Array, axis: int, count: int) -> Array:
    part = np.dtype(f"i{4 // count}")
    shifted = np.moveaxis(codes.astype(part) - shift.astype(part), axis, 0)
    words = np.zeros((*codes.shape[:axis], -(-len(shifted) // count), *codes.shape[axis + 1 :], count), part)
    for at in range(count):
        np.moveaxis(words[..., at], axis, 0)[: len(shifted[at::count])] = shifted[at::count]
    # Views keep only an array alive that owns its memory.
    return words.view(INT32)[..., 0].copy()


class WordProduct(NamedTuple):
    """Two factors as words. They still stand for their distance from `x_zero` and `w_zero`, unless those are None."""

    x: Tensor
    w: Tensor
    multiply: Multiply
    x_zero: Tensor | None
    w_zero: Tensor | None


def in_words(x: ByteFactor, w: ByteFactor) -> WordProduct:
    """As an unsigned and a signed byte if the CPU can add up their products exactly, and else as two int16."""
    cpu, (least, most) = target.current(), w.reach()
    if not (cpu.has_vnni or (cpu.has("ssse3") and max(-least, most) <= _SMALL)):
        return WordProduct(x.words(x.zero, 2), w.words(w.zero, 2), _multiply("dot2"), None, None)
    x_shift = _number(-128 * (x.codes.dtype.kind == "i"))
    w_shift = w.zero if -128 <= least <= most <= 127 else _number(128 * (w.codes.dtype.kind == "u"))
    words = x.words(x_shift, 4), w.words(w_shift, 4)
    return WordProduct(*words, _multiply("dot4"), _left_of(x.zero, x_shift), _left_of(w.zero, w_shift))


def _multiply(op: str) -> Multiply:
    return lambda a, b: expr.apply(op, a, b, 0)


def _number(value: int) -> Tensor:
    return constant(np.array(value, INT32))


def _left_of(zero: Tensor, shift: Tensor) -> Tensor | None:
    if zero.constant is not None and (zero.constant == shift.constant).all():
        return None
    return elementwise(lambda a, b: a.astype(INT32) - b.astype(INT32), zero, shift)


def corrected(
    sums: Tensor, words: WordProduct, count: Size, x_sums: Callable[[], Tensor], w_sums: Callable[[], Tensor]
) -> Tensor:
    """The sums of `count` products of what two factors stand for, given those of their words and of each alone."""
    if words.x_zero is not None:
        sums = elementwise(lambda total, zero, w: total - zero * w, sums, words.x_zero, w_sums())
    if words.w_zero is not None:
        terms, x_zero = expr.wrap(count).astype(INT32), words.x_zero or _number(0)
        held = elementwise(lambda x, zero: x + terms * zero, x_sums(), x_zero)
        sums = elementwise(lambda total, zero, x: total - zero * x, sums, words.w_zero, held)
    return sums
