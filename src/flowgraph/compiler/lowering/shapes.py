"""Broadcasting, reshaping and reordering axes, which most rules need."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, equal, fails, holds, plain, where
from flowgraph.compiler.lowering.writing import check, compute, size
from flowgraph.compiler.rewriting import Rewriter


def _follows(one: Expr, other: Expr) -> bool:
    """Whether `other` is 1 whenever `one` is."""
    return one.op == "load" and Rewriter({one: 1}, one.leaves).size(other) == 1


def _broadcast_size(a: Size, b: Size) -> Size:
    if a is b or a == b or b == 1 or a == 1:
        return a if b == 1 else b
    check(equal(a, b) | equal(a, 1) | equal(b, 1))
    for one, other in ((a, b), (b, a)):
        if isinstance(one, int) or fails(equal(one, 1)) or (isinstance(other, Expr) and _follows(one, other)):
            return one
    return size(where(equal(a, 1), b, a))


def broadcast_shape(*shapes: Sequence[Size]) -> list[Size]:
    rank = max(map(len, shapes), default=0)
    padded = [[*[1] * (rank - len(shape)), *map(plain, shape)] for shape in shapes]
    return [reduce(_broadcast_size, sizes) for sizes in zip(*padded)]


def check_broadcasts(shape: Sequence[Size], to: Sequence[Size]) -> None:
    """That a shape stretches to another, which stays as it is."""
    check(len(shape) <= len(to) and expr.all_of(equal(a, b) | equal(a, 1) for a, b in zip(shape[::-1], to[::-1])))


def stretched(position: Sequence[Size], shape: Sequence[Size], within: Sequence[Size]) -> list[Size]:
    """The position in a shape that a position of its broadcast reads."""
    skipped = len(within) - len(shape)
    triples = zip(position[skipped:], shape, within[skipped:])
    return [at if holds(equal(own, whole)) else at * where(equal(own, 1), 0, 1) for at, own, whole in triples]


def elementwise(function: Callable[..., Expr], *operands: Tensor) -> Tensor:
    """A function of broadcast operands. The result lies in memory in the order that the largest of them does."""
    shape = broadcast_shape(*(each.shape for each in operands))
    full = (each for each in operands if list(each.shape) == shape)
    order = next((each.stored_as[1] for each in full if each.stored_as), None)
    return compute_as(order, shape, lambda *at: function(*(x[stretched(at, x.shape, shape)] for x in operands)))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def compute_as(order: Sequence[int] | None, shape: Sequence[Size], element: Callable[..., Expr]) -> Tensor:
    """`compute`, with the axes in memory in another order."""
    if order is None:
        return compute(shape, element)
    back = inverse(order)
    return permuted(compute([shape[axis] for axis in order], lambda *at: element(*(at[axis] for axis in back))), back)


def permuted(x: Tensor, order: Sequence[int]) -> Tensor:
    """numpy's `transpose`."""
    if x.stored_as:
        x, stored = x.stored_as
        order = [stored.index(axis) for axis in order]
    if list(order) == list(range(x.ndim)):
        return x
    back = inverse(order)
    result = compute([x.shape[axis] for axis in order], lambda *at: x[[at[axis] for axis in back]])
    if result.constant is None:
        result.stored_as = x, tuple(back)
    return result


def reshaped(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """The same elements in a shape that is known to have as many."""
    shape = list(map(plain, shape))
    if shape == list(x.shape):
        return x
    if x.constant is not None and (sizes := [each for each in shape if isinstance(each, int)]) == shape:
        return expr.constant(x.constant.reshape(sizes), x.name)

    def element(*at: Expr) -> Expr:
        position = _split_axes(x.shape, shape, at)
        return x.flat(expr.offset_of(at, shape)) if position is None else x[position]

    return compute(shape, element)


def _split_axes(old: Sequence[Size], new: Sequence[Size], at: Sequence[Expr]) -> list[Size] | None:
    """The old position of a new one, if each old axis is made of whole new ones."""
    position, start = list[Size](), 0
    for wanted in old:
        ends = (end for end in range(start, len(new) + 1) if expr.product(new[start:end]) == wanted)
        if (end := next(ends, None)) is None:
            return None
        position.append(expr.offset_of(at[start:end], new[start:end]))
        start = end
    return position


def filled(shape: Sequence[Size], value: Expr) -> Tensor:
    return compute(shape, lambda *_: value)
