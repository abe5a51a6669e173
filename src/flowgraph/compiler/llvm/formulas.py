"""The instructions of each operation of an expression. None of them traps, whatever its operands."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from functools import cache, partial

from flowgraph.compiler.llvm.emit import Register, Routine, bits_of, register_type
from flowgraph.compiler.llvm.words import dot2, dot4
from flowgraph.compiler.target import current
from flowgraph.ir.dtypes import DType

Formula = Callable[..., Register]

# The functions that come from the C library, one element at a time. They serve only for huge quotients and angles.
C_FUNCTIONS = ["fmod", "sin", "cos", "tan"]
_HALF = (1 << 32) - 1


@cache
def _lane_by_lane(name: str, element: str, lanes: int, count: int) -> tuple[str, Mapping[str, str]]:
    f = Routine(name, "noinline memory(none)")
    slots = [f.stack(element, lanes) for _ in range(count)]
    for slot in slots:
        slot.store(f.parameter(element, lanes))
    for lane in f.loop(lanes):
        slots[0][lane] = from_c(name, *(slot[lane] for slot in slots))
    return f.finish(slots[0].load(lanes))


def from_c(name: str, *operands: Register) -> Register:
    f, element, lanes = operands[0].function, operands[0].element, operands[0].lanes
    symbol = (
        name + "f" * (element == "float") if lanes == 1 else f.use(_lane_by_lane(name, element, lanes, len(operands)))
    )
    return f.call(symbol, element, *operands, lanes=lanes)


def from_c_where(is_hard: Register, easy: Register, name: str, *operands: Register) -> Register:
    """The C library's result in the lanes that are hard, if there are any."""
    f, lanes = easy.function, easy.lanes
    (result := f.variable(easy.element, lanes)).set(easy)
    with f.rarely(is_hard.as_bits().differs(0)):
        result.set(is_hard.where(from_c(name, *operands), result.get()))
    return result.get()


def _remainder(a: Register, b: Register) -> Register:
    """A fused multiply-add gives it exactly while the quotient has all its digits. That may be one too large."""
    if not current().has_fma:
        return from_c("fmod", a, b)
    quotient = (abs(a) / abs(b)).intrinsic("trunc")
    rest = (-quotient).intrinsic("fma", abs(b), abs(a))
    is_easy = (quotient < 2.0 ** (23 if a.element == "float" else 52)) & (abs(b) < math.inf)
    return from_c_where(is_easy ^ True, (rest < 0).where(rest + abs(b), rest).intrinsic("copysign", a), "fmod", a, b)


@cache
def _integer_power(lanes: int) -> tuple[str, Mapping[str, str]]:
    f = Routine("power", "noinline")
    given = f.parameter("i64", lanes), f.parameter("i64", lanes)
    result, square = f.variable("i64", lanes), f.variable("i64", lanes)
    result.set(f.number(1, "i64", lanes))
    square.set(given[0])
    for bit in f.loop(64):
        result.set(((given[1] >> bit) & 1).differs(0).where(result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
    return f.finish(result.get())


def _extreme(beats: Formula, a: Register, b: Register) -> Register:
    """The inner choice is one instruction on x86, which passes on a NaN in `b`.

    Were the outer choice of `a` too, LLVM would merge the two and lose that instruction.
    """
    return a.differs(a).where(math.nan, beats(a, b).where(a, b), is_rare=True)


def _nonzero(divisor: Register, is_signed: bool) -> Register:
    """Division by 0 traps, and so does that of the least integer by -1."""
    return (divisor.equals(0) | divisor.equals(-1) if is_signed else divisor.equals(0)).where(1, divisor)


def _high_product(x: Register, factor: int) -> Register:
    """The upper 64 bits of an unsigned product, from products of halves."""
    low, high = x & _HALF, x.instruction("lshr", 32)
    middle = high * (factor & _HALF) + (low * (factor & _HALF)).instruction("lshr", 32)
    carry = (low * (factor >> 32) + (middle & _HALF)).instruction("lshr", 32)
    return high * (factor >> 32) + middle.instruction("lshr", 32) + carry


def by_constant(op: str, x: Register, divisor: int, is_signed: bool) -> Register:
    """`div` or `rem` of 64-bit lanes by a number above 1. LLVM would multiply by its reciprocal lane by lane."""
    size, bits = (x < 0).where(0 - x, x) if is_signed else x, (divisor - 1).bit_length()
    if is_signed:
        quotient = _high_product(size, (1 << 63 + bits) // divisor + 1).instruction("lshr", bits - 1)
        quotient = (x < 0).where(0 - quotient, quotient)
    else:
        # The reciprocal has 65 bits, of which the first is added apart.
        part = _high_product(size, (1 << 64 + bits) // divisor + 1 - (1 << 64))
        quotient = ((size - part).instruction("lshr", 1) + part).instruction("lshr", bits - 1)
    return quotient if op == "div" else x - quotient * divisor


def _shifted(instruction: str, x: Register, count: Register) -> Register:
    """Past the width, all bits are shifted out, as in numpy."""
    beyond = x >> (bits_of(x.element) - 1) if instruction == "ashr" else 0
    return count.instruction("icmp ult", bits_of(x.element)).where(x.instruction(instruction, count), beyond)


def _instruction(name: str) -> Formula:
    return lambda a, b: a.instruction(name, b)


def _intrinsic(name: str) -> Formula:
    return lambda first, *others: first.intrinsic(name, *others)


_ANY: dict[str, Formula] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "eq": Register.equals, "lt": operator.lt,
    "le": operator.le,
}  # fmt: skip
_BITS: dict[str, Formula] = _ANY | {
    "and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": lambda x: x ^ -1,
    "shl": partial(_shifted, "shl"),
}  # fmt: skip
_UNSIGNED: dict[str, Formula] = _BITS | {
    "lt": _instruction("icmp ult"),
    "le": _instruction("icmp ule"),
    "min": _intrinsic("umin"),
    "max": _intrinsic("umax"),
    "div": lambda a, b: a // _nonzero(b, False),
    "rem": lambda a, b: a % _nonzero(b, False),
    "shr": partial(_shifted, "lshr"),
    "ipow": lambda a, b: a.function.call(a.function.use(_integer_power(a.lanes)), "i64", a, b, lanes=a.lanes),
}
_SIGNED: dict[str, Formula] = _BITS | {
    "min": _intrinsic("smin"),
    "max": _intrinsic("smax"),
    "div": lambda a, b: b.equals(-1).where(0 - a, a.instruction("sdiv", _nonzero(b, True))),
    "rem": lambda a, b: a.instruction("srem", _nonzero(b, True)),
    "shr": partial(_shifted, "ashr"),
    "dot4": dot4,
    "dot2": dot2,
}
_REAL: dict[str, Formula] = _ANY | {
    "fdiv": operator.truediv,
    "neg": operator.neg,
    "min": partial(_extreme, operator.lt),
    "max": partial(_extreme, operator.gt),
    "fma": Register.multiply_add,
    **{name: _intrinsic(name) for name in ("fabs", "floor", "ceil", "trunc", "rint", "sqrt", "copysign")},
    "fmod": _remainder,
}
# By numpy's letter for the kind of the operands.
FORMULAS = {"b": _UNSIGNED | {"not": lambda x: x ^ True}, "u": _UNSIGNED, "i": _SIGNED, "f": _REAL}


def convert(x: Register, source: DType, target: DType) -> Register:
    element = register_type(target)
    if source.char == "e":
        return x.convert("bitcast", "half").convert("fpext", element)
    if target.char == "e":
        return x.convert("fptrunc", "half").convert("bitcast", element)
    if source.kind == target.kind == "f":
        return x.convert("fpext" if source.itemsize < target.itemsize else "fptrunc", element)
    if target.kind == "f":
        return x.convert("sitofp" if source.kind == "i" else "uitofp", element)
    if source.kind == "f":
        return _saturated(x, target)
    widens = source.kind == "b" or source.itemsize < target.itemsize
    return x.convert("trunc" if not widens else "sext" if source.kind == "i" else "zext", element)


def _saturated(x: Register, target: DType) -> Register:
    """LLVM's own saturating conversion goes lane by lane."""
    bits, is_signed = 8 * target.itemsize, target.kind == "i"
    least, beyond = (-(2 ** (bits - 1)), 2 ** (bits - 1)) if is_signed else (0, 2**bits)
    inside = ((x > float(least)) & (x < float(beyond))).where(x, 0)
    whole = inside.convert("fptosi" if is_signed else "fptoui", f"i{bits}")
    return (x >= float(beyond)).where(beyond - 1, (x <= float(least)).where(least, whole))
