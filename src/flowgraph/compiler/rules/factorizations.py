"""Orthogonal factorizations, in float64. They work on the transpose, in which a column is contiguous."""

from __future__ import annotations

import math
from collections.abc import Iterable

from flowgraph.compiler import expr
from flowgraph.compiler.declining import Declined
from flowgraph.compiler.expr import Expr, Size, Tensor, apply, equal, minimum, trusted, where
from flowgraph.compiler.lowering.loops import NestWriter, nest
from flowgraph.compiler.lowering.shapes import reshaped
from flowgraph.compiler.lowering.writing import check, check_all, current, reduce
from flowgraph.compiler.rules.casts import FLOAT64
from flowgraph.compiler.rules.elementwise import sqrt
from flowgraph.compiler.rules.solvers import Matrix, copy, matrix, shifted, transposed
from flowgraph.compiler.rules.table import rule
from flowgraph.ops.families.factorizations import LEAST_SQUARE, MOST_SWEEPS, NOT_FINITE


def _sizes(a: Tensor, most: int) -> tuple[list[Size], Size, Size]:
    """With more than `most` columns, LAPACK's blocked methods win."""
    check(a.ndim >= 2 and expr.wrap(a.shape[-2]) >= a.shape[-1])
    if current.get().has_numpy and not expr.holds(a.shape[-1] <= most):
        raise Declined(f"numpy is faster for matrices that may have more than {most} columns")
    return list(a.shape[:-2]), a.shape[-2], a.shape[-1]


def _real(number: Size) -> Expr:
    return expr.wrap(number).astype(FLOAT64)


def _scaled(x: Matrix, factor: Expr) -> Matrix:
    return lambda row, column: x(row, column) * _real(factor)


def _identity(row: Size, column: Size) -> Expr:
    return equal(row, column).astype(FLOAT64)


def _dot(n: NestWriter, count: Size, x: Matrix, one: Size, y: Matrix, other: Size) -> Expr:
    return n.local(reduce("add", [count], lambda j: x(one, j) * y(other, j)))


def _reflect(n: NestWriter, rows: Iterable[Expr], count: Size, x: Matrix, normal: Matrix, weight: Expr) -> None:
    for row in rows:
        share = n.local(_dot(n, count, x, row, normal, 0) * weight)
        n.fill([count], lambda j, row=row, share=share: (x(row, j), x(row, j) - share * normal(0, j)))


def _householder(n: NestWriter, height: Size, width: Size, columns: Matrix) -> tuple[Matrix, Matrix]:
    """Uses up the `columns`, and gives the factors Q and R. The signs are LAPACK's."""
    q, weights, diagonal = matrix(n.output(FLOAT64, [width, height])), *(n.output(FLOAT64, [width]) for _ in range(2))
    for k in n.range(width):
        rest, count = shifted(columns, k, k), height - k
        first, peak = n.local(rest(0, 0)), n.local(reduce("max", [count], lambda j, x=rest: abs(x(0, j))))
        has_tail = n.local(reduce("max", [count - 1], lambda j, x=rest: ~equal(x(0, j + 1), 0)))
        squares = reduce("add", [count], lambda j, x=rest, peak=peak: (x(0, j) / peak) * (x(0, j) / peak))
        image = n.local(where(has_tail, -apply("copysign", peak * sqrt(squares), first), first))
        n.set(diagonal[k], image)
        n.set(weights[k], where(has_tail, (image - first) / image, 0))
        scale = n.local(where(has_tail, first - image, 1))
        n.fill([count], lambda j, x=rest, scale=scale: (x(0, j), x(0, j) / scale))
        n.set(rest(0, 0), 1)
        _reflect(n, n.range(width - k - 1), count, shifted(rest, 1, 0), rest, weights[k])
    copy(n, [width, height], q, _identity)
    for done in n.range(width):
        k = width - 1 - done
        _reflect(n, n.range(done + 1), height - k, shifted(q, k, k), shifted(columns, k, k), weights[k])
    return transposed(q), lambda i, j: where(expr.wrap(i) < j, columns(j, i), where(equal(i, j), diagonal[i], 0))


@rule("flowgraph.Qr")
def _qr(a: Tensor) -> list[Tensor]:
    batch, height, width = _sizes(a, 200)
    with nest() as n:
        results = [n.output(a.dtype, [*batch, rows, width]) for rows in (height, width)]
        columns = matrix(n.output(FLOAT64, [width, height]))
        for at in n.positions(batch):
            copy(n, [width, height], columns, transposed(matrix(a, at, batch)))
            for result, factor in zip(results, _householder(n, height, width, columns)):
                copy(n, result.shape[-2:], matrix(result, at, batch), factor)
    return results


def _orthogonalise(n: NestWriter, rows: Size, length: Size, total: Size, x: Matrix) -> None:
    """Jacobi's method: turns pairs of rows until their first `length` elements are at right angles."""
    sweeps, spare, squares = n.local(0), n.output(FLOAT64, [total]), n.output(FLOAT64, [rows])
    noise = n.local(sqrt(_real(length)) * math.ulp(1))
    with n.repeat(sweeps < MOST_SWEEPS):
        has_turned = n.local(False)
        for q in n.range(rows):
            n.set(squares[q], _dot(n, length, x, q, x, q))
            for p in n.range(q):
                one, other, cross = n.local(squares[p]), n.local(squares[q]), _dot(n, length, x, p, x, q)
                with n.when((abs(cross) > noise * sqrt(one * other)) & (minimum(one, other) > LEAST_SQUARE)):
                    ratio = (other - one) / (2 * cross)
                    slope = n.local(apply("copysign", 1 / (abs(ratio) + sqrt(1 + ratio * ratio)), ratio))
                    cosine = n.local(1 / sqrt(1 + slope * slope))
                    _turn(n, total, shifted(x, p, 0), shifted(x, q, 0), spare, cosine, n.local(cosine * slope))
                    n.set(squares[p], one - slope * cross)
                    n.set(squares[q], other + slope * cross)
                    n.set(has_turned, True)
        n.set(sweeps, where(has_turned, sweeps + 1, MOST_SWEEPS))


def _turn(n: NestWriter, count: Size, x: Matrix, y: Matrix, spare: Tensor, cosine: Expr, sine: Expr) -> None:
    n.fill([count], lambda j: (spare[j], x(0, j)))
    n.fill([count], lambda j: (x(0, j), cosine * spare[j] - sine * y(0, j)))
    n.fill([count], lambda j: (y(0, j), sine * spare[j] + cosine * y(0, j)))


def _decompose(n: NestWriter, height: Size, width: Size, a: Matrix, u: Matrix, s: Matrix, vh: Matrix) -> None:
    both, ordered = (matrix(n.output(FLOAT64, [width, length])) for length in (height + width, height))
    lengths, turns = n.output(FLOAT64, [width]), shifted(both, 0, height)
    peak = n.local(reduce("max", [height, width], lambda i, j: abs(a(i, j)).astype(FLOAT64)))
    n.set(peak, where(peak > 0, peak, 1))
    copy(n, [width, height], both, lambda i, j: a(j, i).astype(FLOAT64) / peak)
    copy(n, [width, width], turns, _identity)
    _orthogonalise(n, width, height, height + width, both)
    for k in n.range(width):
        n.set(lengths[k], sqrt(_dot(n, height, both, k, both, k)) * peak)
    for k in n.range(width):

        def is_ahead(j: Expr, k: Expr = k) -> Expr:
            return where((lengths[j] > lengths[k]) | (equal(lengths[j], lengths[k]) & (j < k)), 1, 0)

        place = n.local(trusted(reduce("add", [width], is_ahead)))
        n.set(s(0, place), lengths[k].astype(s(0, place).dtype))
        sign = n.local(where(_dot(n, width, turns, k, lambda _, j: 1 / sqrt(_real(j) + math.pi), 0) < 0, -1, 1))
        for target, source, count in ((ordered, both, height), (vh, turns, width)):
            copy(n, [1, count], shifted(target, place, 0), _scaled(shifted(source, k, 0), sign))
    # Unlike a division by the lengths, this also gives vectors for singular values of 0.
    q, r = _householder(n, height, width, ordered)
    copy(n, [height, width], u, lambda i, j: where(r(j, j) < 0, -q(i, j), q(i, j)))


@rule("flowgraph.Svd")
def _svd(a: Tensor) -> list[Tensor]:
    batch, height, width = _sizes(a, 32)
    check_all(a.shape, lambda *at: abs(a[at]) < math.inf, NOT_FINITE)
    with nest() as n:
        u, s, vh = (n.output(a.dtype, [*batch, *sizes]) for sizes in ([height, width], [1, width], [width, width]))
        for at in n.positions(batch):
            given, left, right = (matrix(each, at, batch) for each in (a, u, vh))
            _decompose(n, height, width, given, left, matrix(s, at, batch), right)
    return [u, reshaped(s, [*batch, width]), vh]
