"""Einsum and GroupedMatMul, as matrix products."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, equal
from flowgraph.compiler.lowering.shapes import broadcast_shape, permuted, stretched
from flowgraph.compiler.lowering.trips import repeated, unset, with_part
from flowgraph.compiler.lowering.writing import check, check_all, check_shape, compute
from flowgraph.compiler.rules.products import dot
from flowgraph.compiler.rules.reductions import total
from flowgraph.compiler.rules.scans import positions_where
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.dtypes import INT64

# A letter or, for an axis under the ellipsis, its distance from the last.
Label = str | int

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
# What an open size is taken for when the order of the products is chosen.
_LIKELY_SIZE = 100
# So few rows gain nothing from being sorted into their groups.
_FEW_ROWS = 16


class _Factor(NamedTuple):
    tensor: Tensor
    labels: list[Label]


def _labels(term: str, *, rank: int | None = None, hidden: int = 0) -> list[Label]:
    """The ellipsis stands for `hidden` axes, or for as many as make up the `rank`."""
    if (found := _TERM.fullmatch(term)) is None:
        raise ValueError(f"{term!r} is not a list of subscripts")
    head, ellipsis, tail = found.groups()
    hidden = hidden if rank is None else rank - len(head + tail)
    if hidden < 0 or (hidden and not ellipsis):
        raise ValueError(f"the subscripts {term!r} do not fit the rank")
    return [*head, *reversed(range(hidden)), *tail]


def _parsed(equation: str, operands: Sequence[Tensor]) -> tuple[list[_Factor], list[Label]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    factors = [_Factor(x, _labels(term, rank=x.ndim)) for x, term in zip(operands, left.split(","), strict=True)]
    labels = [label for each in factors for label in each.labels]
    once = "".join(sorted(each for each in labels if isinstance(each, str) and labels.count(each) == 1))
    result = _labels(right if arrow else f"...{once}", hidden=len({each for each in labels if isinstance(each, int)}))
    if len(set(result) & set(labels)) < len(result):
        raise ValueError("each subscript of the result must stand there once, and in an operand")
    return factors, result


def _sizes(factors: Sequence[_Factor]) -> dict[Label, Size]:
    """A size of 1 broadcasts between operands, but not along a diagonal."""
    sizes: dict[Label, Size] = {}
    for tensor, labels in factors:
        for label, size in zip(labels, tensor.shape):
            check(equal(size, tensor.shape[labels.index(label)]))
            [sizes[label]] = broadcast_shape([sizes.get(label, 1)], [size])
    return sizes


def _contracted(factors: Sequence[_Factor], needed: Collection[Label]) -> _Factor:
    """One factor, or the product of two, summed over the labels that are not needed."""
    sizes = _sizes(factors)
    # The axes that both have come first, and the last axis of the second is the one for vectors.
    shared = [each for each in sizes if all(each in labels for _, labels in factors)]
    kept = [each for each in dict.fromkeys([*shared, *sizes]) if each in needed]
    summed = [each for each in sizes if each not in needed]

    def load(factor: _Factor, *at: Expr) -> Expr:
        places, (tensor, labels) = dict(zip(kept + summed, at)), factor
        return tensor[stretched([places[each] for each in labels], tensor.shape, [sizes[each] for each in labels])]

    def term(*at: Expr) -> Expr:
        if len(factors) == 1:
            return load(factors[0], *at)
        left, right = factors
        if not summed:
            return load(left, *at) * load(right, *at)
        return dot(sizes[summed[-1]], lambda k: load(left, *at, k), lambda k: load(right, *at, k))

    def element(*at: Expr) -> Expr:
        outer = [sizes[each] for each in (summed if len(factors) == 1 else summed[:-1])]
        return total(outer, lambda *along: term(*at, *along)).astype(dtype) if outer else term(*at)

    dtype = factors[0].tensor.dtype
    return _Factor(compute([sizes[each] for each in kept], element), kept)


@rule("Einsum")
def _einsum(*operands: Tensor, equation: str) -> Tensor:
    factors, result = _parsed(equation, operands)
    likely = {label: size if isinstance(size, int) else _LIKELY_SIZE for label, size in _sizes(factors).items()}

    def needed_after(chosen: Collection[int]) -> set[Label]:
        return {*result, *(label for at, each in enumerate(factors) if at not in chosen for label in each.labels)}

    def room(pair: tuple[int, int]) -> int:
        return math.prod(likely[each] for each in needed_after(pair) if any(each in factors[at].labels for at in pair))

    for at, (_, labels) in enumerate(factors):
        if len(needed_after([at]).intersection(labels)) < len(labels):
            factors[at] = _contracted([factors[at]], needed_after([at]))
    while len(factors) > 1:
        first, second = pair = min(itertools.combinations(range(len(factors)), 2), key=room)
        factors[first] = _contracted([factors[first], factors[second]], needed_after(pair))
        del factors[second]
    [(tensor, labels)] = factors
    return permuted(tensor, list(map(labels.index, result)))


@rule("GroupedMatMul")
def _grouped_matmul(x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None = None, *, transB: int) -> Tensor:
    check((x.ndim, weights.ndim, groups.ndim) == (2, 3, 2))
    count, (depth, columns) = weights.shape[0], weights.shape[:0:-1] if transB else weights.shape[1:]
    check_shape(x.shape, [groups.shape[0], depth])
    if bias is not None:
        check_shape(bias.shape, [count, columns])
    check_all(groups.shape, lambda *at: (groups[at] >= 0) & (groups[at].astype(INT64) < count), whole=True)

    def element(row: Expr, group: Expr, j: Expr) -> Expr:
        whole = dot(depth, lambda k: x[row, k], lambda k: weights[(group, j, k) if transB else (group, k, j)])
        return whole if bias is None else whole + bias[group, j]

    def one_group(group: Expr, y: Tensor) -> list[Tensor]:
        members = positions_where(groups.shape, lambda *at: equal(groups[at].astype(INT64), group))
        part = compute([members.shape[1], columns], lambda i, j: element(members[0, i], group, j))
        return [with_part(y, part, lambda i, j: [members[0, i], members[1, i], j])]

    shape = [*groups.shape, columns]
    if expr.holds(expr.wrap(groups.size) <= _FEW_ROWS):
        return compute(shape, lambda row, slot, j: element(row, groups[row, slot], j))
    return repeated(count, [unset(x.dtype, shape)], one_group)[0]
