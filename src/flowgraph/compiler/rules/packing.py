"""Small codes packed into words. Groups of codes and words are two ways to cut one row of bits."""

from __future__ import annotations

import numpy as np

from flowgraph.compiler.expr import Expr, Size, Tensor, constant, equal, where
from flowgraph.compiler.lowering.writing import check, check_all, checked_shape, compute, reduce, single
from flowgraph.compiler.rules.movement import replaced
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.dtypes import DType
from flowgraph.ops.common import axis_of, choice
from flowgraph.ops.families.packing import WORDS, Packing

_UINT64 = np.dtype(np.uint64)


def _padded(x: Tensor, at: tuple[Expr, ...], axis: int, place: Expr) -> Expr:
    return x.at(replaced(at, axis, place), place < x.shape[axis]).astype(_UINT64)


def _recut(x: Tensor, axis: int, old_width: int, new_width: int, count: Size, dtype: DType) -> Tensor:
    """Numbers of one width in bits along an axis, as `count` numbers of another."""

    def element(*at: Expr) -> Expr:
        def share(number: Expr) -> Expr:
            place = at[axis] * new_width // old_width + number
            bits, shift = _padded(x, at, axis, place), place * old_width - at[axis] * new_width
            return where(shift < 0, bits >> (-shift).astype(_UINT64), bits << shift.astype(_UINT64))

        return (reduce("add", [-(-new_width // old_width) + 1], share) & (1 << new_width) - 1).astype(dtype)

    return compute(replaced(x.shape, axis, count), element)


@rule("Pack")
def _pack(x: Tensor, *, axis: int, output_type: int, **spelling: int) -> Tensor:
    code, word, axis = Packing.of(**spelling), choice("output_type", output_type, WORDS), axis_of(axis, x.ndim)
    check_all(x.shape, lambda *at: x[at] <= code.radix - 1, whole=True)
    powers, count = constant(code.powers().astype(_UINT64)), (x.shape[axis] + code.digits - 1) // code.digits

    def group(*at: Expr) -> Expr:
        return reduce("add", [code.digits], lambda k: _padded(x, at, axis, at[axis] * code.digits + k) * powers[k])

    groups, bits = compute(replaced(x.shape, axis, count), group), 8 * word.itemsize
    return _recut(groups, axis, code.width, bits, (count * code.width + bits - 1) // bits, word)


@rule("Unpack")
def _unpack(x: Tensor, count: Tensor, *, axis: int, **spelling: int) -> Tensor:
    code, axis, bits = Packing.of(**spelling), axis_of(axis, x.ndim), 8 * x.dtype.itemsize
    [length] = checked_shape([single(count)])
    group_count, powers = (length + code.digits - 1) // code.digits, constant(code.powers().astype(_UINT64))
    check(equal(x.shape[axis], (group_count * code.width + bits - 1) // bits))
    groups = _recut(x, axis, bits, code.width, group_count, _UINT64)
    if (beyond := code.radix**code.digits) < 2**code.width:
        check_all(groups.shape, lambda *at: groups[at] < beyond, whole=True)

    def element(*at: Expr) -> Expr:
        group = groups[replaced(at, axis, at[axis] // code.digits)]
        return (group // powers[at[axis] % code.digits] % code.radix).astype(np.uint8)

    return compute(replaced(x.shape, axis, length), element)
