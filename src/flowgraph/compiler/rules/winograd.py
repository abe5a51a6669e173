"""Convolutions with 3 by 3 filters in 16 products for each square of 2 by 2 results, where the plain way takes 36.

This is the smallest of Winograd's methods. It only adds, subtracts and halves, and a result reads no pixel outside its
own window, so it is as accurate as the plain sum. The larger ones have neither property.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, wrap
from flowgraph.compiler.lowering.loops import NestWriter, nest
from flowgraph.compiler.lowering.shapes import compute_as, permuted
from flowgraph.compiler.lowering.writing import checked_shape, reduce, scalar
from flowgraph.compiler.rules.movement import padded
from flowgraph.compiler.rules.products import dot
from flowgraph.compiler.rules.windows import Window, channels_last
from flowgraph.ir.arrays import Array

# An element of working memory, given which of the 16 it is, the square and the channel.
Planes = Callable[[Size, Size, Size], Expr]

_OF_A_FILTER = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_PLANES = 16
# With fewer channels the sums before and after take too long, and with fewer squares reading the larger filters does.
_FEWEST_CHANNELS, _FEWEST_SQUARES = 32, 32
# So many squares go through all three stages while they are in the cache.
_BLOCKS = range(48, 67)
# Filters with more weights in a plane are better read once, unless there are very many squares.
_LIGHT_FILTERS, _MANY_SQUARES = 1 << 15, 1 << 10


def _of_pixels(a: Expr, b: Expr, c: Expr, d: Expr) -> list[Expr]:
    return [a - c, b + c, c - b, b - d]


def _of_products(a: Expr, b: Expr, c: Expr, d: Expr) -> list[Expr]:
    return [a + b + c, b - c - d]


def _both_ways(transform: Callable[..., list[Expr]], element: Callable[[int, int], Expr]) -> list[Expr]:
    """Along the columns and then the rows of 4 by 4 elements. The results are in C order."""
    columns = [transform(*(element(row, column) for row in range(4))) for column in range(4)]
    return [each for row in zip(*columns) for each in transform(*row)]


def _squares(x: Tensor, window: Window) -> list[Size]:
    return checked_shape([x.shape[0], *((each + 1) // 2 for each in window.stops)])


def pays(x: Tensor, w: Tensor, window: Window) -> bool:
    if w.constant is None or w.dtype.kind != "f" or [each[:3] for each in window.slides] != [(3, 1, 1)] * 2:
        return False
    has_enough = wrap(expr.product(_squares(x, window))).high >= _FEWEST_SQUARES
    return has_enough and min(w.constant.shape[:2]) >= _FEWEST_CHANNELS and bool(np.isfinite(w.constant).all())


def _transformed(w: Array) -> Array:
    """As [planes, filters, channels]."""
    both = np.kron(_OF_A_FILTER, _OF_A_FILTER).astype(w.dtype)
    planes: Array = (both @ w.reshape(-1, 9).T).reshape(_PLANES, *w.shape[:2])
    return planes


class _Stages:
    def __init__(self, pixels: Tensor, filters: Tensor, squares: Sequence[Size]) -> None:
        self.pixels, self.filters, self.squares = pixels, filters, squares
        _, self.count, self.channels = filters.shape
        self.shape = checked_shape([squares[0], 2 * squares[1], 2 * squares[2], self.count])

    def spread(self, n: NestWriter, first: Size, count: Size, planes: Planes) -> None:
        def assignments(square: Expr, channel: Expr) -> list[tuple[Expr, expr.Operand]]:
            image, row, column = expr.position_of(first + square, self.squares)
            values = _both_ways(_of_pixels, lambda a, b: self.pixels[image, channel, 2 * row + a, 2 * column + b])
            return [(planes(at, square, channel), value) for at, value in enumerate(values)]

        n.fill([count, self.channels], assignments)

    def multiply(self, n: NestWriter, count: Size, planes: Planes, products: Planes) -> None:
        def assignment(at: Expr, square: Expr, member: Expr) -> tuple[Expr, Expr]:
            total = dot(self.channels, lambda k: planes(at, square, k), lambda k: self.filters[at, member, k])
            return products(at, square, member), total

        n.fill([_PLANES, count, self.count], assignment)

    def collect(self, n: NestWriter, first: Size, count: Size, products: Planes, y: Tensor) -> None:
        def assignments(square: Expr, member: Expr) -> list[tuple[Expr, expr.Operand]]:
            image, row, column = expr.position_of(first + square, self.squares)
            places = (y[image, 2 * row + a, 2 * column + b, member] for a, b in itertools.product((0, 1), repeat=2))
            return list(zip(places, _both_ways(_of_products, lambda a, b: products(4 * a + b, square, member))))

        n.fill([count, self.count], assignments)

    def in_blocks(self, total: Size) -> Tensor:
        size = next((each for each in _BLOCKS if expr.plain(total % each) == 0), _BLOCKS[0])
        with nest() as n:
            y = n.output(self.pixels.dtype, self.shape)
            # An odd number of rows keeps the planes from sharing the sets of the cache.
            planes, products = (n.memory(y.dtype, [_PLANES, size | 1, each]) for each in (self.channels, self.count))
            for first, count in n.blocks(total, size):
                self.spread(n, first, count, planes)
                self.multiply(n, count, planes, products)
                self.collect(n, first, count, products, y)
        return y

    def one_by_one(self, total: Size) -> Tensor:
        def memory(n: NestWriter, width: Size) -> Planes:
            tensor = n.output(self.pixels.dtype, checked_shape([_PLANES, total // 2 * 2 + 1, width]))
            return lambda *at: tensor[at]

        with nest() as n:
            self.spread(n, 0, total, planes := memory(n, self.channels))
        with nest() as n:
            self.multiply(n, total, planes, products := memory(n, self.count))
        with nest() as n:
            self.collect(n, 0, total, products, y := n.output(self.pixels.dtype, self.shape))
        return y


def _mended(y: Tensor, pixels: Tensor, w: Tensor) -> Tensor:
    """Near infinity, the sums on the way may overflow or cancel where the plain sum does not. Then that is taken."""
    assert w.constant is not None
    gain = 128.0 * w.constant.shape[1] * max(float(w.constant.max()), -float(w.constant.min()), 1)
    limit, stored = float(np.finfo(y.dtype).max) / gain, permuted(pixels, channels_last(4))
    largest = reduce("max", stored.shape, lambda *at: expr.where(abs(stored[at]) > limit, 1, expr.zero(np.dtype("i4"))))
    is_near_infinity = scalar(largest)[()] > 0

    def plain_sum(image: Expr, row: Expr, column: Expr, member: Expr) -> Expr:
        return reduce("add", w.shape[1:], lambda k, a, b: pixels[image, k, row + a, column + b] * w[member, k, a, b])

    with nest() as n:
        mended = n.update(y)
        with n.when(is_near_infinity):
            for at in n.positions(y.shape):
                n.set(mended[at], plain_sum(*at))
    return mended


def convolve(x: Tensor, w: Tensor, window: Window) -> Tensor:
    assert w.constant is not None
    squares, filters = _squares(x, window), expr.constant(_transformed(w.constant), w.name)
    shape, total = [x.shape[0], w.shape[0], *window.stops], expr.product(squares)
    margins = [
        (slide.before, 2 * count + 2 - size - slide.before)
        for slide, count, size in zip(window.slides, squares[1:], window.sizes)
    ]
    turned = compute_as(channels_last(4), x.shape, lambda *at: x[at])
    stages = _Stages(padded(turned, [(0, 0), (0, 0), *margins], "constant", expr.zero(x.dtype)), filters, squares)
    is_light = w.constant[:, :, 0, 0].size <= _LIGHT_FILTERS or wrap(total).low >= _MANY_SQUARES
    y = _mended((stages.in_blocks if is_light else stages.one_by_one)(total), stages.pixels, w)
    return compute_as(channels_last(4), shape, lambda image, member, *at: y[[image, *at, member]])
