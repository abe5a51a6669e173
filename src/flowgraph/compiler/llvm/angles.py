"""The circular functions and their inverses."""

from __future__ import annotations

import math

from flowgraph.compiler.llvm.emit import Register
from flowgraph.compiler.llvm.formulas import from_c_where
from flowgraph.compiler.llvm.polynomials import FloatFormat, polynomial

# pi / 2 in parts. All but the last have 33 bits, so their products with a count of quarter turns are exact.
_QUARTER_TURN = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32)
# Larger angles are rare and need hundreds of digits of pi, which the C library has.
_LARGEST_ANGLE = 2.0**20


def _reduced(x: Register, form: FloatFormat) -> tuple[Register, Register]:
    """What is left of an angle after whole quarter turns, and their number in the low bits of an integer."""
    wide, rounder = x.convert("fpext", "double"), 1.5 * 2.0**52
    rounded = wide.multiply_add(2 / math.pi, rounder)
    n = rounder - rounded
    rest, turns = (
        n.multiply_add(_QUARTER_TURN[0], wide),
        rounded.convert("bitcast", "i64").convert("trunc", form.integer),
    )
    if wide is not x:
        return n.multiply_add(sum(_QUARTER_TURN[1:]), rest).convert("fptrunc", x.element), turns
    lost = n * _QUARTER_TURN[3]
    for part in _QUARTER_TURN[1:3]:
        before, rest = rest, n.multiply_add(part, rest)
        lost += n.multiply_add(part, before - rest)
    return rest + lost, turns


def circular(name: str, x: Register, form: FloatFormat) -> Register:
    """sin, cos or tan."""
    r, turns = _reduced(x, form)
    square, turns = -r * r, turns + int(name == "cos")
    sine, cosine = (r * square).multiply_add(form.series(square, 3), r), square.multiply_add(form.series(square, 2), 1)
    is_odd = (turns & 1).differs(0)
    value = is_odd.where(cosine, sine)
    value = value / is_odd.where(-sine, cosine) if name == "tan" else (turns & 2).differs(0).where(-value, value)
    return from_c_where(abs(x) > _LARGEST_ANGLE, value if name == "cos" else x.equals(0).where(x, value), name, x)


def atan2(y: Register, x: Register, form: FloatFormat) -> Register:
    is_steep = abs(y) > abs(x)
    ratio = is_steep.where(abs(x), abs(y)) / is_steep.where(abs(y), abs(x))
    angle = (ratio * ratio * ratio).multiply_add(polynomial(ratio * ratio, form.atan), ratio)
    # Two zeros and two infinities have no quotient.
    angle = abs(x).equals(abs(y)).where(x.differs(0).convert("uitofp", x.element) * (math.pi / 4), angle)
    is_left = x.convert("bitcast", form.integer) < 0
    base = is_steep.where(math.pi / 2, is_left.where(x.function.number(math.pi, x.element), 0))
    return (base + (is_steep ^ is_left).where(-angle, angle)).intrinsic("copysign", y)


def atan(x: Register, form: FloatFormat) -> Register:
    return atan2(x, x.function.number(1, x.element, x.lanes), form)


def _small_arcsine(x: Register, form: FloatFormat) -> tuple[Register, Register]:
    """Whether |x| is beyond a half. If so, half the angle whose cosine it is, and otherwise that whose sine it is."""
    is_far = abs(x) > 0.5
    square = is_far.where(abs(x).multiply_add(-0.5, 0.5), x * x)
    sine = is_far.where(square.intrinsic("sqrt"), abs(x))
    return is_far, (sine * square).multiply_add(polynomial(square, form.asin), sine)


def asin(x: Register, form: FloatFormat) -> Register:
    is_far, angle = _small_arcsine(x, form)
    return is_far.where(angle.multiply_add(-2, math.pi / 2), angle).intrinsic("copysign", x)


def acos(x: Register, form: FloatFormat) -> Register:
    is_far, angle = _small_arcsine(x, form)
    far = (x < 0).where(angle.multiply_add(-2, math.pi), angle + angle)
    return is_far.where(far, math.pi / 2 - angle.intrinsic("copysign", x))


def hypot(x: Register, y: Register, form: FloatFormat) -> Register:
    # Scaled by a power of two, the squares neither overflow nor vanish.
    total, reach, step = abs(x) + abs(y), 2.0 ** (form.bias // 3), 2.0 ** (form.bias * 3 // 4)
    scale = (total > reach).where(1 / step, (total < 1 / reach).where(x.function.number(step, x.element), 1))
    a, b = abs(x).at_least(abs(y)) * scale, (abs(x) < abs(y)).where(abs(x), abs(y)) * scale
    root = a.multiply_add(a, b * b).intrinsic("sqrt")
    # One step of Newton's method, from the exact errors of the squares.
    excess = (-b).multiply_add(b, root * root - a * a) + root.multiply_add(root, -(root * root))
    excess -= a.multiply_add(a, -(a * a))
    length = root.equals(0).where(0, root - excess / (root + root)) / scale
    return (abs(x).equals(math.inf) | abs(y).equals(math.inf)).where(math.inf, length)
