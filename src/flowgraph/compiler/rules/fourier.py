"""The fast Fourier transform, of any length.

Stockham's passes take the small prime factors one at a time, and need no reordering. Any other length becomes a
convolution, by Bluestein's identity `2 j k = j^2 + k^2 - (k - j)^2`, which three longer transforms compute.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
from attrs import frozen

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, apply, equal, maximum, minimum, plain, where
from flowgraph.compiler.lowering.loops import Assignment, NestWriter, nest
from flowgraph.compiler.lowering.writing import compute, size
from flowgraph.compiler.target import ALIGNMENT
from flowgraph.ir.dtypes import INT64, DType

# A length that shows only in the run needs the code of every radix, so it has fewer.
_RADICES, _OPEN_RADICES, _POWERS_OF_TWO = (4, 2, 3, 5, 7, 11), (4, 2, 3, 5), (4, 2)


@frozen
class Complex:
    real: Expr
    imaginary: Expr

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imaginary + other.imaginary)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imaginary - other.imaginary)

    def __mul__(self, other: Complex) -> Complex:
        a, b, c, d = self.real, self.imaginary, other.real, other.imaginary
        return Complex(apply("fma", a, c, -(b * d)), apply("fma", a, d, b * c))

    def each(self, function: Callable[[Expr], Expr]) -> Complex:
        return Complex(function(self.real), function(self.imaginary))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imaginary)

    def times_i(self) -> Complex:
        return Complex(-self.imaginary, self.real)

    def unless(self, condition: Expr, other: Complex) -> Complex:
        return Complex(where(condition, other.real, self.real), where(condition, other.imaginary, self.imaginary))


# An element by its row and its position in that.
Signal = Callable[[Size, Size], Complex]


def _pair(x: Tensor, *at: Size, where: Expr | bool = True) -> Complex:
    return Complex(x.at([*at, 0], where), x.at([*at, 1], where))


def _root_of_unity(k: Expr, length: Size, dtype: DType) -> Complex:
    """`exp(-2 pi i k / length)` for k below the length. Whole quarters of a turn come off exactly."""
    quarters = 4 * k.astype(np.float64)
    whole = expr.wrap(length).astype(np.float64)
    count = apply("rint", quarters / whole)
    angle = (count * whole - quarters) / whole * (math.pi / 2)
    root = Complex(apply("cos", angle), apply("sin", angle)).each(lambda part: part.astype(dtype))
    root = root.unless(equal(count, 2) | equal(count, 3), root.each(operator.neg))
    return root.unless(equal(count, 1) | equal(count, 3), root.times_i().each(operator.neg))


def _table(count: Size, element: Callable[[Expr], Complex]) -> Callable[..., Complex]:
    real, imaginary = compute([count], lambda k: element(k).real), compute([count], lambda k: element(k).imaginary)
    return lambda k, where=True: Complex(real.at([k], where), imaginary.at([k], where))


def _weighted(terms: Sequence[tuple[float, Complex]]) -> Complex | None:
    total = None
    for weight, term in terms:
        if abs(weight) > 1e-9:
            scaled = term if abs(weight) == 1 else term.each(partial(operator.mul, abs(weight)))
            if total is None:
                total = scaled if weight > 0 else scaled.each(operator.neg)
            else:
                total = total + scaled if weight > 0 else total - scaled
    return total


def _butterfly(x: Sequence[Complex]) -> list[Complex]:
    """A short transform. Opposite terms share their cosines and sines, and so do opposite results."""
    radix, result = len(x), list(x)
    pairs = range(1, (radix + 1) // 2)
    for k in range(radix // 2 + 1):
        angle = 2 * math.pi * k / radix
        ends = [(1.0, x[0]), *([((-1.0) ** k, x[radix // 2])] if radix % 2 == 0 else [])]
        even = _weighted([*ends, *((math.cos(angle * j), x[j] + x[-j]) for j in pairs)])
        odd = _weighted([(math.sin(angle * j), x[j] - x[-j]) for j in pairs])
        assert even is not None
        result[k], result[-k] = (even, even) if odd is None else (even - odd.times_i(), even + odd.times_i())
    return result


class _Passes:
    """Transforms some rows at once, which lie side by side so that they fill vectors even in the first pass."""

    def __init__(self, n: NestWriter, length: Size, lanes: Size, dtype: DType) -> None:
        self.n, self.length, self.lanes = n, length, lanes
        # A gap keeps the halves from meeting in the cache.
        self.room = length * lanes + ALIGNMENT // dtype.itemsize * 5
        self.memory, self.side = n.output(dtype, [4 * self.room]), n.local(0)

    def at(self, offset: Size, is_next: bool = False) -> Complex:
        start = 2 * self.room - self.side if is_next else self.side
        return Complex(self.memory[start + offset], self.memory[start + self.room + offset])

    def run(self, radices: Sequence[int], root: Callable[[Size], Complex]) -> None:
        n = self.n
        left, done = n.local(self.length), n.local(1)
        for radix in radices:
            with n.repeat(equal(left % radix, 0)):
                n.set(left, left // radix)
                for group in n.range(left):
                    self._group(radix, group, left, done, root)
                n.set(done, done * radix)
                n.set(self.side, 2 * self.room - self.side)

    def _group(self, radix: int, group: Expr, groups: Expr, done: Expr, root: Callable[[Size], Complex]) -> None:
        stride, turns = done * self.lanes, [root(k * group * done).each(self.n.local) for k in range(1, radix)]

        def assignments(lane: Expr) -> list[Assignment]:
            first, *others = _butterfly([self.at(lane + stride * (group + groups * j)) for j in range(radix)])
            results = [first, *map(operator.mul, others, turns)]
            places = [self.at(lane + stride * (radix * group + k), is_next=True) for k in range(radix)]
            return [each for a, b in zip(places, results) for each in ((a.real, b.real), (a.imaginary, b.imaginary))]

        self.n.fill([stride], assignments)


def _set(n: NestWriter, place: Complex, value: Complex) -> None:
    n.set(place.real, value.real)
    n.set(place.imaginary, value.imaginary)


def _by_passes(rows: Size, length: Size, kept: Size, radices: Sequence[int], signal: Signal) -> Tensor:
    dtype = signal(0, 0).real.dtype
    root = _table(size(where(expr.wrap(rows) > 0, length, 0)), lambda k: _root_of_unity(k, length, dtype))
    most = ALIGNMENT // dtype.itemsize
    if isinstance(length, int):
        radices = [radix for radix in radices if length % radix == 0 and (radix != 2 or (length & -length) % 3 == 2)]
    with nest() as n:
        result, passes = n.output(dtype, [rows, kept, 2]), _Passes(n, length, lanes := size(minimum(rows, most)), dtype)
        for batch in n.range((rows + most - 1) // most):
            for lane in n.range(lanes):
                row = minimum(batch * most + lane, rows - 1)
                for at in n.range(length):
                    _set(n, passes.at(at * lanes + lane), signal(row, at))
            passes.run(radices, root)
            for lane in n.range(minimum(rows - batch * most, most)):
                for at in n.range(kept):
                    _set(n, _pair(result, batch * most + lane, at), passes.at(at * lanes + lane))
    return result


def _convolution_length(length: Size) -> Size:
    """One that has room for two of the length, or 0 if the length itself has only small factors."""
    if isinstance(length, int):
        shortest = min(odd << ((2 * length - 2) // odd).bit_length() for odd in (1, 3, 5))
        return 0 if pow(math.prod(_RADICES), 64, length) == 0 else shortest
    with nest() as n:
        result, left, power = n.output(INT64, ()), n.local(length), n.local(1)
        for radix in _OPEN_RADICES:
            with n.repeat(equal(left % radix, 0)):
                n.set(left, left // radix)
        with n.repeat(power < 2 * length - 1):
            n.set(power, 2 * power)
        n.set(result[()], where(left > 1, power, 0))
    return size(result[()])


def _square_modulo(k: Expr, modulus: Size) -> Expr:
    """The square may overflow, but what is left of it after an estimate of the quotient does not."""
    real, divisor = k.astype(np.float64), expr.wrap(modulus)
    quotient = (real * real / divisor.astype(np.float64)).astype(INT64)
    return (apply("mul", k, k) - quotient * divisor) % divisor


def _by_convolution(rows: Size, length: Size, padded: Size, kept: Size, signal: Signal) -> Signal:
    dtype, is_used = signal(0, 0).real.dtype, expr.wrap(rows) > 0
    count = size(where(is_used, length, 0))
    chirp = _table(count, lambda k: _root_of_unity(_square_modulo(k, 2 * length), 2 * length, dtype))

    def weighted(row: Size, at: Size) -> Complex:
        inside = minimum(at, length - 1)
        value = signal(row, inside) * chirp(inside)
        return value.each(lambda part: where(expr.wrap(at) < length, part, 0))

    def mirrored(_: Size, at: Size) -> Complex:
        distance = minimum(at, padded - at)
        return chirp(distance, distance < length).conjugate()

    radices = _RADICES if isinstance(padded, int) else _POWERS_OF_TWO
    a = _by_passes(rows, padded, padded, radices, weighted)
    b = _by_passes(size(where(is_used, 1, 0)), padded, padded, radices, mirrored)
    c = _by_passes(rows, padded, kept, radices, lambda row, k: (_pair(a, row, k) * _pair(b, 0, k)).conjugate())
    scale = 1 / expr.wrap(padded).astype(dtype)
    return lambda row, k: (_pair(c, row, k, where=is_used).conjugate() * chirp(k, is_used)).each(lambda v: v * scale)


def spectrum(rows: Size, length: Size, kept: Size, signal: Signal) -> Signal:
    """The first `kept` bins of the transform of each row. The length must be positive."""
    padded = _convolution_length(length := plain(length))
    is_awkward, results = expr.wrap(padded) > 0, list[Signal]()
    if not expr.holds(is_awkward):
        radices = _RADICES if isinstance(length, int) else _OPEN_RADICES
        direct = _by_passes(size(where(is_awkward, 0, rows)), length, kept, radices, signal)
        results.append(lambda row, k: _pair(direct, row, k, where=~is_awkward))
    if not expr.fails(is_awkward):
        results.append(
            _by_convolution(size(where(is_awkward, rows, 0)), length, size(maximum(padded, 1)), kept, signal)
        )
    return lambda row, k: reduce(lambda a, b: a.unless(is_awkward, b), [each(row, k) for each in results])


def real_spectrum(rows: Size, length: Size, signal: Callable[[Size, Size], Expr]) -> Signal:
    """The bins up to the middle. An even number of samples goes in pairs, as a complex signal of half the length."""
    is_even = equal(length % 2, 0)
    count = size(where(is_even, length // 2, length))

    def paired(row: Size, at: Size) -> Complex:
        first, second = (signal(row, where(is_even, 2 * at + k, at)) for k in (0, 1))
        return Complex(first, where(is_even, second, 0))

    whole, dtype = spectrum(rows, count, count, paired), signal(0, 0).dtype
    root = _table(size(length // 2 + 1), lambda k: _root_of_unity(k, length, dtype))

    def bin_(row: Size, k: Size) -> Complex:
        own = whole(row, where(expr.wrap(k) < count, k, 0))
        mirrored = whole(row, where(expr.wrap(k) > 0, count - k, 0)).conjugate()
        a, b = (each.each(lambda part: part * 0.5) for each in (own, mirrored))
        return own.unless(is_even, a + b - ((a - b) * root(k)).times_i())

    return bin_
