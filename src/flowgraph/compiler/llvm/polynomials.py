"""The polynomials that the elementary functions are made of, for each floating-point format.

Most are minimax fits, found in 60 digits by Lawson's reweighted least squares on 120 Chebyshev nodes; those of atan and
asin interpolate at such nodes. A fit's own error stays under 0.16 of the type's epsilon in the function's result.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from attrs import frozen

from flowgraph.compiler.llvm.emit import Register


@frozen
class FloatFormat:
    """A floating-point format, and the polynomials for it, lowest power first."""

    integer: str
    fraction_bits: int
    bias: int
    # ln 2 in two parts. The first is short, so that its product with any exponent is exact.
    ln2: tuple[float, ...]
    # (exp(r) - 1 - r) / r^2, for |r| <= ln 2 / 2.
    exp: tuple[float, ...]
    # (2 atanh(s) / s - 2) / s^2 in powers of s^2, for |s| <= 3 - 2 sqrt 2.
    log: tuple[float, ...]
    # erf(x) / x - 1 in powers of x^2, for |x| <= 1.
    erf: tuple[float, ...]
    # log erfc(x) in powers of x - 1, from 1 up to `erf_end`, where erf rounds to 1.
    erfc: tuple[float, ...]
    erf_end: float
    # (atan(x) / x - 1) / x^2 in powers of x^2, for |x| <= 1.
    atan: tuple[float, ...]
    # (asin(x) / x - 1) / x^2 in powers of x^2, for |x| <= 1 / 2.
    asin: tuple[float, ...]
    # So many terms of the series of sin, cos or sinh follow the first, for |x| <= 1.
    terms: int

    @property
    def underflow(self) -> float:
        """An argument at which exp rounds to zero."""
        return -(self.bias + self.fraction_bits + 2) * math.log(2)

    def series(self, square: Register, first: int) -> Register:
        """The sum of `square^k / (first + 2 k)!`."""
        return polynomial(square, [1 / math.factorial(first + 2 * k) for k in range(self.terms)])


FORMATS = {
    "float": FloatFormat(
        "i32", 23, 127,
        ln2=(0.693145751953125, 1.4286068203094173e-06),
        exp=(0.49999997, 0.16666543, 0.041667204, 0.008366526, 0.0013882293),
        log=(0.66666776, 0.39977527, 0.2987204),
        erf=(0.12837917, -0.37612626, 0.112836, -0.026854439, 0.005189525, -0.0008020748, 7.888807e-05),
        erfc=(-1.8496056, -2.6389668, -0.8431183, -0.041500866, 0.00989122, -0.001826426, 0.00018564818),
        erf_end=4.0,
        atan=(-0.33333332, 0.19999739, -0.14278569, 0.11033764, -0.086568804, 0.062501694, -0.035871539, 0.013507771,
              -0.0023869973),
        asin=(0.16666672, 0.074988551, 0.04500138, 0.026554542, 0.038085024),
        terms=5,
    ),
    "double": FloatFormat(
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
        atan=(-0.3333333333333333, 0.19999999999999554, -0.14285714285648404, 0.11111111107234799,
              -0.09090908969557403, 0.07692305354678655, -0.06666636435777692, 0.05882074956371294,
              -0.05261265735709454, 0.04752086773576656, -0.04308119655330471, 0.03872640214042632,
              -0.033750132001619734, 0.027567942297344678, -0.020238706986393514, 0.012756172907694298,
              -0.006575683344151699, 0.002622977891906089, -0.0007518472526973822, 0.0001368724853148122,
              -1.1832505417555692e-05),
        asin=(0.16666666666666669, 0.07499999999998433, 0.04464285714635543, 0.030381944138531247,
              0.02237217294214989, 0.017352392720869973, 0.013971212973552933, 0.011479177415184906,
              0.01032281435018578, 0.005457506718640358, 0.01740087944269402, -0.014851887071247204,
              0.028757851367421566),
        terms=8,
    ),
}  # fmt: skip


def polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    total = x.multiply_add(coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = total.multiply_add(x, coefficient)
    return total
