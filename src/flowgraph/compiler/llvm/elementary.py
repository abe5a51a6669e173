"""exp, log, tanh, sigmoid and erf without branches or tables, for numbers and for vectors.

Each polynomial is a minimax fit, found in 60 digits by Lawson's reweighted least squares on 120 Chebyshev nodes. The
weight is the effect on the function's result, where the fit's own error stays under 0.15 of the type's epsilon.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from attrs import frozen

from flowgraph.compiler.llvm.emit import Register, Routine

# The largest distance from the exact result, in units in the last place, with or without fused multiply-add.
ERROR_BOUNDS = {"exp": 1.5, "log": 1.5, "tanh": 3.0, "sigmoid": 3.0, "erf": 2.0}


@frozen
class _Format:
    """A floating-point format, and the polynomials for it, lowest power first."""

    integer: str
    fraction_bits: int
    bias: int
    # ln 2 in two parts. The first is short, so that its product with any exponent is exact.
    ln2: tuple[float, float]
    # (exp(r) - 1 - r) / r^2, for |r| <= ln 2 / 2.
    exp: tuple[float, ...]
    # (2 atanh(s) / s - 2) / s^2 in powers of s^2, for |s| <= 3 - 2 sqrt 2.
    log: tuple[float, ...]
    # erf(x) / x - 1 in powers of x^2, for |x| <= 1.
    erf: tuple[float, ...]
    # log erfc(x) in powers of x - 1, from 1 up to `erf_end`, where erf rounds to 1.
    erfc: tuple[float, ...]
    erf_end: float

    @property
    def underflow(self) -> float:
        """An argument at which exp rounds to zero."""
        return -(self.bias + self.fraction_bits + 2) * math.log(2)


_FORMATS = {
    "float": _Format(
        "i32", 23, 127,
        ln2=(0.693145751953125, 1.4286068203094173e-06),
        exp=(0.49999997, 0.16666543, 0.041667204, 0.008366526, 0.0013882293),
        log=(0.66666776, 0.39977527, 0.2987204),
        erf=(0.12837917, -0.37612626, 0.112836, -0.026854439, 0.005189525, -0.0008020748, 7.888807e-05),
        erfc=(-1.8496056, -2.6389668, -0.8431183, -0.041500866, 0.00989122, -0.001826426, 0.00018564818),
        erf_end=4.0,
    ),
    "double": _Format(
        "i64", 52, 1023,
        ln2=(0.6931471803691238, 1.9082149292705877e-10),
        exp=(0.5000000000000006, 0.16666666666666602, 0.04166666666657511, 0.008333333333381057,
             0.0013888888931957366, 0.00019841269737995394, 2.480150489977541e-05, 2.7557390209628565e-06,
             2.762616136987686e-07, 2.5059345361397744e-08),
        log=(0.6666666666666734, 0.3999999999941398, 0.28571428742516586, 0.22222198561664758, 0.18183564861135973,
             0.153140380933568, 0.1479606470556006),
        erf=(0.12837916709551256, -0.3761263890318355, 0.11283791670945247, -0.02686617064327513,
             0.005223977607415042, -0.0008548325989314696, 0.00012055295309662198, -1.4924744465621834e-05,
             1.644751535473788e-06, -1.6209158931020587e-07, 1.3722906012338543e-08, -7.801063183936284e-10),
        erfc=(-1.8496055099332485, -2.6389675142347255, -0.8431072563621667, -0.04156109796705749,
              0.01003382455392124, -0.0019778972392774053, 0.00023730018926250757, 2.6341315116991007e-05,
              -2.7286465920528686e-05, 9.79363593946439e-06, -2.256320718467381e-06, 2.9738119309716253e-07,
              7.805295397748295e-09, -1.3826804658312322e-08, 3.197672039297058e-09, -3.6251231554463313e-10,
              1.739806222982114e-11),
        erf_end=6.0,
    ),
}  # fmt: skip

# Scaling by two to this power makes any subnormal number normal.
_HEADROOM = 64


def _polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    total = x.multiply_add(coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = total.multiply_add(x, coefficient)
    return total


def _split_exp(x: Register, form: _Format, shift: int = 0) -> tuple[Register, Register]:
    """A small q and an integer n with exp(x) = (1 + q) 2^n. In place of n it gives n + shift + bias, in low bits."""
    # Adding so large a number rounds to an integer, and leaves that in the low bits of the sum.
    rounder = 1.5 * 2.0**form.fraction_bits + form.bias + shift
    rounded = x.multiply_add(1 / math.log(2), rounder)
    n = rounded - rounder
    r = n.multiply_add(-form.ln2[1], n.multiply_add(-form.ln2[0], x))
    return (r * r).multiply_add(_polynomial(r, form.exp), r), rounded.convert("bitcast", form.integer)


def _power_of_two(biased: Register, like: Register, form: _Format) -> Register:
    return (biased << form.fraction_bits).convert("bitcast", like.element)


def _scaled_exp(x: Register, form: _Format, shift: int = 0) -> Register:
    """exp(x) 2^shift, for arguments where that is a normal number."""
    q, exponent = _split_exp(x, form, shift)
    scale = _power_of_two(exponent, x, form)
    return q.multiply_add(scale, scale)


def _exp(x: Register, form: _Format) -> Register:
    # The power of two is applied in halves, so that only the last product overflows or becomes subnormal.
    q, exponent = _split_exp(x.at_least(form.underflow).at_most(-form.underflow), form, form.bias)
    half = exponent >> 1
    scale = _power_of_two(half, x, form)
    return q.multiply_add(scale, scale) * _power_of_two(exponent - half, x, form)


def _sigmoid(x: Register, form: _Format) -> Register:
    # exp(-|x|) never overflows. Both sides of the fraction are scaled, so that only the quotient can be subnormal.
    one = 2.0**_HEADROOM
    small = _scaled_exp((-abs(x)).at_least(form.underflow), form, _HEADROOM)
    return (x < 0).where(small, one) / (small + one)


def _tanh(x: Register, form: _Format) -> Register:
    size = abs(x).at_most(20)
    q, exponent = _split_exp(size + size, form)
    scale = _power_of_two(exponent, x, form)
    expm1 = q.multiply_add(scale, scale - 1)
    return (expm1 / (expm1 + 2)).intrinsic("copysign", x)


def _log(x: Register, form: _Format) -> Register:
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = subnormal.where(x * 2.0**_HEADROOM, x).convert("bitcast", form.integer)
    # x = (1 + f) 2^n, with 1 + f between sqrt(1/2) and sqrt 2.
    lowest = int((form.bias - 2 + math.sqrt(2)) * 2**form.fraction_bits)
    exponent = (bits - lowest) >> form.fraction_bits
    f = (bits - (exponent << form.fraction_bits)).convert("bitcast", x.element) - 1
    n = exponent.convert("trunc", "i32").convert("sitofp", x.element)
    n = subnormal.where(n - _HEADROOM, n)
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    s = f / (f + 2)
    square = s * s
    correction = s.multiply_add(square.multiply_add(_polynomial(square, form.log), -f), n * form.ln2[1])
    result = n.multiply_add(form.ln2[0], f + correction)
    special = x.equals(0).where(-math.inf, (x < 0).where(math.nan, x))
    return ((x > 0) & (x < math.inf)).where(result, special)


def _erf(x: Register, form: _Format) -> Register:
    size = abs(x).at_most(form.erf_end)
    near = size.multiply_add(_polynomial(size * size, form.erf), size)
    far = 1 - _scaled_exp(_polynomial(size - 1, form.erfc), form)
    return (size >= 1).where(far, near).intrinsic("copysign", x)


FUNCTIONS: dict[str, Callable[[Register, _Format], Register]] = {
    "exp": _exp, "log": _log, "tanh": _tanh, "sigmoid": _sigmoid, "erf": _erf,
}  # fmt: skip


@cache
def _define(name: str, element: str, lanes: int, attributes: str) -> tuple[str, Mapping[str, str]]:
    f = Routine(name, attributes)
    return f.finish(FUNCTIONS[name](f.parameter(element, lanes), _FORMATS[element]))


def elementary(name: str, x: Register, *, is_inlined: bool = True) -> Register:
    symbol = x.function.use(_define(name, x.element, x.lanes, "alwaysinline" if is_inlined else "noinline"))
    return x.function.call(symbol, x.element, x, lanes=x.lanes)
