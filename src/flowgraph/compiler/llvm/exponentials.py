"""exp, log and the functions that are made of them."""

from __future__ import annotations

import math

from attrs import evolve

from flowgraph.compiler.llvm.emit import Register, bits_of
from flowgraph.compiler.llvm.polynomials import FORMATS, FloatFormat, polynomial

_DOUBLE = FORMATS["double"]
# Scaling by two to this power makes any subnormal number normal.
_HEADROOM = 64
# 2 atanh(s) / s in powers of s^2, to 37 bits.
_WIDE_LOG = (2.0000000000083595, 0.6666666524748752, 0.4000038467237519, 0.2853505103781631, 0.23616359099145984)


def _split_exp(x: Register, form: FloatFormat, shift: int = 0) -> tuple[Register, Register]:
    """A small q and an integer n with exp(x) = (1 + q) 2^n. In place of n it gives n + shift + bias, in low bits."""
    # Adding so large a number rounds to an integer, and leaves that in the low bits of the sum.
    rounder = 1.5 * 2.0**form.fraction_bits + form.bias + shift
    rounded = x.multiply_add(1 / math.log(2), rounder)
    n, r = rounded - rounder, x
    for part in form.ln2:
        r = n.multiply_add(-part, r)
    return (r * r).multiply_add(polynomial(r, form.exp), r), rounded.convert("bitcast", form.integer)


def _power_of_two(biased: Register, like: Register, form: FloatFormat) -> Register:
    return (biased << form.fraction_bits).convert("bitcast", like.element)


def _scaled_exp(x: Register, form: FloatFormat, shift: int = 0) -> Register:
    """exp(x) 2^shift, for arguments where that is a normal number."""
    q, exponent = _split_exp(x, form, shift)
    scale = _power_of_two(exponent, x, form)
    return q.multiply_add(scale, scale)


def _scaled(q: Register, exponent: Register, form: FloatFormat) -> Register:
    """(1 + q) 2^n, given n + 2 bias. The power goes in halves, so only the last product overflows or is subnormal."""
    half = exponent >> 1
    scale = _power_of_two(half, q, form)
    return q.multiply_add(scale, scale) * _power_of_two(exponent - half, q, form)


def exp(x: Register, form: FloatFormat, shift: int = 0) -> Register:
    """exp(x) 2^shift."""
    return _scaled(*_split_exp(x.at_least(form.underflow).at_most(-form.underflow), form, form.bias + shift), form)


def expm1(x: Register, form: FloatFormat) -> Register:
    # It is doubled last, since 2^n may overflow where the result does not.
    q, exponent = _split_exp(x.at_least(-40).at_most((form.bias + 1.25) * math.log(2)), form, -1)
    half = _power_of_two(exponent, x, form)
    return (abs(x) < 2.0**-60).where(x, q.multiply_add(half, half - 0.5) * 2)


def sinh(x: Register, form: FloatFormat) -> Register:
    size, half = abs(x), exp(abs(x), form, -1)
    near = (size * (x * x)).multiply_add(form.series(x * x, 3), size)
    return (size < 1).where(near, half - 0.25 / half).intrinsic("copysign", x)


def cosh(x: Register, form: FloatFormat) -> Register:
    half = exp(abs(x), form, -1)
    return half + 0.25 / half


def sigmoid(x: Register, form: FloatFormat) -> Register:
    # exp(-|x|) never overflows. Both sides of the fraction are scaled, so that only the quotient can be subnormal.
    one = 2.0**_HEADROOM
    small = _scaled_exp((-abs(x)).at_least(form.underflow), form, _HEADROOM)
    return (x < 0).where(small, one) / (small + one)


def tanh(x: Register, form: FloatFormat) -> Register:
    size = abs(x).at_most(20)
    q, exponent = _split_exp(size + size, form)
    scale = _power_of_two(exponent, x, form)
    less_one = q.multiply_add(scale, scale - 1)
    return (less_one / (less_one + 2)).intrinsic("copysign", x)


def _split_log(x: Register, form: FloatFormat) -> tuple[Register, Register]:
    """f and n with x = (1 + f) 2^n, where 1 + f lies between sqrt(1/2) and sqrt 2."""
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = subnormal.where(x * 2.0**_HEADROOM, x).convert("bitcast", form.integer)
    lowest = int((form.bias - 2 + math.sqrt(2)) * 2**form.fraction_bits)
    exponent = (bits - lowest) >> form.fraction_bits
    f = (bits - (exponent << form.fraction_bits)).convert("bitcast", x.element) - 1
    n = exponent.convert("trunc", "i32").convert("sitofp", x.element)
    return f, subnormal.where(n - _HEADROOM, n)


def _unless_special(x: Register, logarithm: Register) -> Register:
    special = x.equals(0).where(-math.inf, (x < 0).where(math.nan, x))
    return ((x > 0) & (x < math.inf)).where(logarithm, special)


def log(x: Register, form: FloatFormat, extra: Register | None = None) -> Register:
    """Plus a small `extra`."""
    f, n = _split_log(x, form)
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    s = f / (f + 2)
    square, rest = s * s, n * form.ln2[1] if extra is None else n.multiply_add(form.ln2[1], extra)
    correction = s.multiply_add(square.multiply_add(polynomial(square, form.log), -f), rest)
    return _unless_special(x, n.multiply_add(form.ln2[0], f + correction))


def log1p(x: Register, form: FloatFormat) -> Register:
    rounded = x + 1
    return x.equals(0).where(x, log(rounded, form, (x - (rounded - 1)) / rounded))


def _log_of_sum(a: Register, near: Register, form: FloatFormat) -> Register:
    """log1p(near), where `near` approaches 2 a - 1 but overflows sooner."""
    is_far = a > 2.0**28
    return log1p(is_far.where(a - 1, near), form) + is_far.where(a.function.number(math.log(2), a.element), 0)


def asinh(x: Register, form: FloatFormat) -> Register:
    near = abs(x) + x * x / (x.multiply_add(x, 1).intrinsic("sqrt") + 1)
    return _log_of_sum(abs(x), near, form).intrinsic("copysign", x)


def acosh(x: Register, form: FloatFormat) -> Register:
    t = (x < 1).where(math.nan, x - 1)
    return _log_of_sum(x, t + t.multiply_add(t, t + t).intrinsic("sqrt"), form)


def atanh(x: Register, form: FloatFormat) -> Register:
    return (log1p(abs(x) * 2 / (1 - abs(x)), form) * 0.5).intrinsic("copysign", x)


# Powers and logarithms to other bases must be exact where they can be, as for 10^3. They are worked out in more than
# their own precision: floats as doubles, and doubles as sums of two. Short numbers have exact products on any CPU.


def _short(x: Register, bits: int) -> Register:
    return (x.convert("bitcast", "i64") & -(1 << (53 - bits))).convert("bitcast", "double")


def _sum(large: Register, small: Register) -> tuple[Register, Register]:
    """And what rounding it has lost."""
    total = large + small
    return total, small - (total - large)


def _long_log(x: Register) -> tuple[Register, Register]:
    """Of a positive double, to 64 bits: the first 26, and the rest."""
    f, n = _split_log(x, _DOUBLE)
    # log(1 + f) = 2 atanh(s) + 2 atanh(d), where s is short enough to be cubed.
    s, f_high = _short(f / (f + 2), 17), _short(f, 26)
    left = s.multiply_add(f_high - f, s.multiply_add(-f_high, f - s * 2))
    d, square = left / s.multiply_add(-f, f + 2), s * s
    cube = square * s * 2
    third = _short(cube * (1 / 3), 51)
    series = cube * square * polynomial(square, [1 / k for k in range(5, 27, 2)])
    rest = (cube - third * 3).multiply_add(1 / 3, d.multiply_add((d * d).multiply_add(2 / 3, 2), series))
    high, lost = _sum(n * _DOUBLE.ln2[0], s * 2)
    high, more = _sum(high, third)
    rest = n.multiply_add(_DOUBLE.ln2[1], rest + (lost + more))
    short = _short(high + rest, 26)
    return short, high - short + rest


def _wide_log(x: Register, form: FloatFormat) -> Register:
    """Of a positive float, as a double with 34 bits right."""
    f, n = (each.convert("fpext", "double") for each in _split_log(x, form))
    s = f / (f + 2)
    return n.multiply_add(math.log(2), s * polynomial(s * s, _WIDE_LOG))


def _long_exp(high: Register, low: Register) -> Register:
    rounder = 1.5 * 2.0**52 + 2 * _DOUBLE.bias
    rounded = high.multiply_add(1 / math.log(2), rounder)
    n = rounded - rounder
    exact, low = n.multiply_add(-_DOUBLE.ln2[0], high), n.multiply_add(-_DOUBLE.ln2[1], low)
    r = exact + low
    short = _short(r, 26)
    rest = (exact - short) + low
    series = r * r * r * polynomial(r, [1 / math.factorial(k) for k in range(3, 15)])
    q, lost = _sum(short, short * short * 0.5)
    whole, more = _sum(q.function.number(1, "double"), q)
    whole = whole + (rest.multiply_add((short + r).multiply_add(0.5, 1), series + lost) + more)
    return _scaled(whole - 1, rounded.convert("bitcast", "i64"), _DOUBLE)


def log_to_base(high: float, low: float, x: Register, form: FloatFormat) -> Register:
    """`high + low` is the logarithm of e, and `high` has 26 bits."""
    if form is not _DOUBLE:
        return _unless_special(x, (_wide_log(x, form) * (high + low)).convert("fptrunc", x.element))
    short, rest = _long_log(x)
    return _unless_special(x, short.multiply_add(high, short.multiply_add(low, rest * (high + low))))


def _positive_power(x: Register, y: Register, form: FloatFormat) -> Register:
    if form is not _DOUBLE:
        product = (_wide_log(x, form) * y.convert("fpext", "double")).at_least(-200).at_most(200)
        return _scaled_exp(product, evolve(_DOUBLE, exp=form.exp, ln2=(math.log(2),))).convert("fptrunc", x.element)
    (high, low), short = _long_log(x), _short(y, 26)
    is_near = abs(rough := high * y) < 800
    far = rough.at_least(-800).at_most(800)
    return _long_exp(is_near.where(high * short, far), is_near.where(high.multiply_add(y - short, low * y), 0))


def power(x: Register, y: Register, form: FloatFormat) -> Register:
    f, is_plain = x.function, (x > 0) & (x + abs(y) < math.inf)
    (result := f.variable(x.element, x.lanes)).set(size := _positive_power(abs(x), y, form))
    with f.when((is_plain ^ True).as_bits().differs(0)):
        rough = x.equals(0).where(-math.inf, abs(x)) * y
        size = (x.differs(0) & (abs(x) < math.inf)).where(size, (rough < 0).where(0, rough))
        is_one = y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(math.inf))
        is_whole = y.intrinsic("rint").equals(y)
        is_odd = is_whole & (y * 0.5).intrinsic("rint").differs(y * 0.5)
        is_complex = (x < 0) & (x > -math.inf) & (is_whole ^ True)
        result.set(is_one.where(1, is_complex.where(math.nan, is_odd.where(size.intrinsic("copysign", x), size))))
    return result.get()


def cbrt(x: Register, form: FloatFormat) -> Register:
    # Away from the ends of the format, no step overflows or is subnormal.
    is_small, step, shift = abs(x) < 1, 2.0 ** (form.bias // 6), bits_of(x.element) - 32
    size, up = abs(x) * is_small.where(x.function.number(step**3, x.element), step**-3), form.fraction_bits - shift
    # The bits of a float are nearly its logarithm, so these are those of 1 / cbrt(size) within 4%.
    top = (size.convert("bitcast", form.integer) >> shift).convert("trunc", "i32").convert("sitofp", "float")
    guess = top.multiply_add(-1 / 3, (4 * form.bias / 3 - 0.0662) * 2**up).convert("fptosi", "i32")
    inverse = (guess.convert("zext", form.integer) << shift).convert("bitcast", x.element)
    for terms in [(1 / 3, 2 / 9, 14 / 81), (1 / 3, 2 / 9)][: bits_of(x.element) // 32]:
        error = (-size * inverse).multiply_add(inverse * inverse, 1)
        inverse = (inverse * error).multiply_add(polynomial(error, terms), inverse)
    root = size * (square := inverse * inverse)
    root = (-root * root).multiply_add(root, size).multiply_add(square * (1 / 3), root)
    root = (root * is_small.where(x.function.number(1 / step, x.element), step)).intrinsic("copysign", x)
    return (x.equals(0) | size.equals(math.inf)).where(x, root)


def erf(x: Register, form: FloatFormat) -> Register:
    size = abs(x).at_most(form.erf_end)
    near = size.multiply_add(polynomial(size * size, form.erf), size)
    far = 1 - _scaled_exp(polynomial(size - 1, form.erfc), form)
    return (size >= 1).where(far, near).intrinsic("copysign", x)
