"""Elimination and substitution, in float64 as in numpy. They go by blocks, so that most of the work is a product."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, equal, maximum, minimum, where
from flowgraph.compiler.lowering.loops import NestWriter, nest
from flowgraph.compiler.lowering.shapes import broadcast_shape, elementwise, stretched
from flowgraph.compiler.lowering.writing import check, reduce
from flowgraph.compiler.rules.casts import FLOAT64, cast
from flowgraph.compiler.rules.elementwise import exp, log, sqrt
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.dtypes import BOOL

# An element by its row and column.
Matrix = Callable[[Size, Size], Expr]

_BLOCK = 32


def _side(a: Tensor) -> Size:
    check(a.ndim >= 2 and equal(a.shape[-2], a.shape[-1]))
    return a.shape[-1]


def matrix(x: Tensor, at: Sequence[Size] = (), batch: Sequence[Size] = ()) -> Matrix:
    return lambda row, column: x[[*stretched(at, x.shape[:-2], batch), row, column]]


def shifted(x: Matrix, rows: Size, columns: Size) -> Matrix:
    return lambda row, column: x(rows + row, columns + column)


def transposed(x: Matrix) -> Matrix:
    return lambda row, column: x(column, row)


def copy(n: NestWriter, shape: Sequence[Size], target: Matrix, source: Matrix) -> None:
    n.fill(shape, lambda *at: (target(*at), source(*at).astype(target(*at).dtype)))


def _blocks(n: NestWriter, size: Size) -> Iterator[tuple[Expr, Expr]]:
    for block in n.range((size + _BLOCK - 1) // _BLOCK):
        yield block * _BLOCK, minimum(size - block * _BLOCK, _BLOCK)


def _subtract(n: NestWriter, rows: Size, columns: Size, depth: Size, x: Matrix, a: Matrix, b: Matrix) -> None:
    """`x -= a @ b`."""
    shape = [maximum(rows, 0), maximum(columns, 0)]
    n.fill(shape, lambda i, j: (x(i, j), x(i, j) - reduce("dot", [depth], lambda k: a(i, k) * b(k, j))))


def _divide(n: NestWriter, x: Matrix, row: Size, columns: Size, divisor: Expr) -> None:
    kept = n.local(divisor)
    n.fill([columns], lambda j: (x(row, j), x(row, j) / kept))


def _substitute(n: NestWriter, size: Size, columns: Size, a: Matrix, x: Matrix, upper: int) -> None:
    """Turns a right-hand side `x` into the solution for one triangle of `a`."""
    if upper:
        last = size - 1
        _substitute(n, size, columns, lambda i, j: a(last - i, last - j), lambda i, j: x(last - i, j), 0)
        return
    for start, count in _blocks(n, size):
        solved, end = shifted(x, start, 0), start + _BLOCK
        for k in n.range(count):
            _subtract(n, 1, columns, k, shifted(solved, k, 0), shifted(a, start + k, start), solved)
            _divide(n, solved, k, columns, a(start + k, start + k))
        _subtract(n, size - end, columns, _BLOCK, shifted(x, end, 0), shifted(a, end, start), solved)


def _swap(n: NestWriter, x: Matrix, one: Size, other: Size, columns: Size, room: Size) -> None:
    spare = matrix(n.output(FLOAT64, [1, room]))
    for target, source in itertools.pairwise([spare, shifted(x, one, 0), shifted(x, other, 0), spare]):
        copy(n, [1, columns], target, source)


def _eliminate(n: NestWriter, size: Size, columns: Size, x: Matrix) -> Expr:
    """Makes the first `size` columns an upper triangle by row operations. Tells whether the swaps are odd in number."""
    # The columns of a block are worked on as the rows of a panel.
    is_odd, panel = n.local(False), matrix(n.output(FLOAT64, [_BLOCK, size]))
    for start, count in _blocks(n, size):
        rest, height = shifted(x, start, start), size - start
        beside, width = shifted(rest, 0, count), columns - start - count
        copy(n, [count, height], panel, transposed(rest))
        for k in n.range(count):
            pivot = n.local(k + _largest(n, shifted(panel, k, k), height - k))
            with n.when(pivot > k):
                _swap(n, transposed(panel), k, pivot, count, _BLOCK)
                _swap(n, beside, k, pivot, width, columns)
                n.set(is_odd, ~is_odd)
            below = shifted(panel, 0, k + 1)
            _divide(n, below, k, height - k - 1, where(equal(panel(k, k), 0), 1, panel(k, k)))
            factors, column = shifted(panel, k + 1, k), shifted(below, k, 0)
            _subtract(n, count - k - 1, height - k - 1, 1, shifted(below, k + 1, 0), factors, column)
        copy(n, [count, count], rest, transposed(panel))
        lower = transposed(panel)
        for k in n.range(count):
            _subtract(n, 1, width, k, shifted(beside, k, 0), shifted(lower, k, 0), beside)
        _subtract(n, height - _BLOCK, width, _BLOCK, shifted(beside, _BLOCK, 0), shifted(lower, _BLOCK, 0), beside)
    return is_odd


def _largest(n: NestWriter, x: Matrix, count: Size) -> Expr:
    """Where in the first row the first of the largest elements is."""
    peak = n.local(reduce("max", [count], lambda j: abs(x(0, j))))
    first = reduce("min", [count], lambda j: where(abs(x(0, j)) >= peak, j, count))
    return expr.trusted(where(equal(peak, peak), first, 0))


def _multiply_diagonal(size: Size, x: Matrix, is_negated: Expr) -> list[Expr]:
    """The sign and the logarithm, since a partial product may overflow though the whole does not."""
    total = reduce("add", [size], lambda k: log(abs(x(k, k))))
    negatives = reduce("add", [size], lambda k: where(x(k, k) < 0, 1, 0))
    is_singular = reduce("max", [size], lambda k: equal(x(k, k), 0))
    sign = where(is_singular, 0, where(equal(negatives & 1, 1) ^ is_negated, -1, 1))
    return [sign.astype(FLOAT64), where(is_singular, -math.inf, total)]


def _signs_and_logarithms(a: Tensor) -> list[Tensor]:
    size, batch = _side(a), a.shape[:-2]
    with nest() as n:
        results, x = [n.output(FLOAT64, batch) for _ in range(2)], matrix(n.output(FLOAT64, [size, size]))
        for at in n.positions(batch):
            copy(n, [size, size], x, matrix(a, at, batch))
            for result, value in zip(results, _multiply_diagonal(size, x, _eliminate(n, size, size, x))):
                n.set(result[at], value)
    return results


@rule("Det")
def _det(a: Tensor) -> Tensor:
    return elementwise(lambda sign, logarithm: (sign * exp(logarithm)).astype(a.dtype), *_signs_and_logarithms(a))


@rule("flowgraph.LogDet")
def _log_det(a: Tensor) -> list[Tensor]:
    return [cast(each, a.dtype) for each in _signs_and_logarithms(a)]


def _system(a: Tensor, b: Tensor) -> tuple[list[Size], Size, Size]:
    check(b.ndim >= 2 and equal(_side(a), b.shape[-2]))
    return broadcast_shape(a.shape[:-2], b.shape[:-2]), a.shape[-1], b.shape[-1]


@rule("flowgraph.Solve")
def _solve(a: Tensor, b: Tensor) -> Tensor:
    batch, size, columns = _system(a, b)
    with nest() as n:
        result, is_regular = n.output(b.dtype, [*batch, size, columns]), n.output(BOOL, ())
        both = matrix(n.output(FLOAT64, [size, size + columns]))
        x = shifted(both, 0, size)
        n.set(is_regular[()], True)
        for at in n.positions(batch):
            copy(n, [size, size], both, matrix(a, at, batch))
            copy(n, [size, columns], x, matrix(b, at, batch))
            _eliminate(n, size, size + columns, both)
            n.set(is_regular[()], is_regular[()] & reduce("min", [size], lambda k: ~equal(both(k, k), 0)))
            _substitute(n, size, columns, both, x, upper=1)
            copy(n, [size, columns], matrix(result, at, batch), x)
    check(is_regular[()], "Singular matrix")
    return result


@rule("flowgraph.SolveTriangle")
def _solve_triangle(a: Tensor, b: Tensor, *, upper: int = 0) -> Tensor:
    batch, size, columns = _system(a, b)
    with nest() as n:
        result = n.output(b.dtype, [*batch, size, columns])
        for at in n.positions(batch):
            copy(n, [size, columns], x := matrix(result, at, batch), matrix(b, at, batch))
            _substitute(n, size, columns, matrix(a, at, batch), x, upper)
    return result


def _lower_part(x: Matrix) -> Matrix:
    return lambda row, column: where(expr.wrap(column) <= row, x(row, column), 0)


@rule("flowgraph.Cholesky")
def _cholesky(a: Tensor, *, or_nan: int = 0) -> Tensor:
    size, batch = _side(a), a.shape[:-2]
    with nest() as n:
        result, is_definite = n.output(a.dtype, a.shape), n.output(BOOL, ())
        upper = matrix(n.output(FLOAT64, [size, size]))

        def found(row: Size, column: Size) -> Expr:
            return where(is_definite[()], upper(column, row), math.nan)

        n.set(is_definite[()], True)
        for at in n.positions(batch):
            copy(n, [size, size], upper, transposed(_lower_part(matrix(a, at, batch))))
            for start, count in _blocks(n, size):
                rest, width = shifted(upper, start, start), size - start
                for k in n.range(count):
                    above, row = shifted(rest, 0, k), shifted(rest, k, k)
                    _subtract(n, 1, width - k, k, row, transposed(above), above)
                    n.set(is_definite[()], is_definite[()] & ~(row(0, 0) <= 0))
                    n.set(row(0, 0), sqrt(row(0, 0)))
                    _divide(n, shifted(row, 0, 1), 0, width - k - 1, row(0, 0))
                for first, rows in _blocks(n, maximum(width - _BLOCK, 0)):
                    above, corner = shifted(rest, 0, first + _BLOCK), shifted(rest, first + _BLOCK, first + _BLOCK)
                    _subtract(n, rows, width - first - _BLOCK, _BLOCK, corner, transposed(above), above)
            copy(n, [size, size], matrix(result, at, batch), _lower_part(found if or_nan else transposed(upper)))
            if or_nan:
                n.set(is_definite[()], True)
    check(is_definite[()], "Matrix is not positive definite")
    return result
