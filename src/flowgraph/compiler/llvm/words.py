"""Dot products of the small integers that lie side by side in an int32."""

from __future__ import annotations

from collections.abc import Callable

from flowgraph.compiler import target
from flowgraph.compiler.llvm.emit import Register, bits_of, blend

# By the bytes in a vector: the x86 instructions that add up neighbouring products of bytes, and of halves.
_PAIRS = {
    16: ("ssse3.pmadd.ub.sw.128", "sse2.pmadd.wd"),
    32: ("avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
    64: ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
}


def _pairs_width() -> int | None:
    """The bytes in the widest vector for which the CPU has those instructions."""
    widths = (("avx512bw", 64), ("avx2", 32), ("ssse3", 16))
    return next((width for feature, width in widths if target.current().has(feature)), None)


def _as(x: Register, element: str) -> Register:
    lanes = x.lanes * bits_of(x.element) // bits_of(element)
    return x.function.assign(element, lanes, f"bitcast {x} to <{lanes} x {element}>")


def _pair_sums(name: str, a: Register, b: Register) -> Register:
    return a.function.call(f"llvm.x86.{name}", f"i{2 * bits_of(a.element)}", a, b, lanes=a.lanes // 2)


def _in_vectors(width: int, formula: Callable[..., Register], *operands: Register) -> Register:
    """A formula that takes whole vectors of so many bytes, on any number of lanes."""
    count, lanes = operands[0].lanes, width // 4
    results = [
        formula(*(each.shuffle([min(start + at, count - 1) for at in range(lanes)]) for each in operands))
        for start in range(0, count, lanes)
    ]
    return blend([(results[at // lanes], at % lanes) for at in range(count)])


def _spelled_out(a: Register, b: Register, total: Register, bits: int, *, is_signed: bool) -> Register:
    """`is_signed` is about the parts of `a`. Those of `b` always are."""
    for above in range(0, 32, bits):
        left = (a << above).instruction("ashr" if is_signed else "lshr", 32 - bits)
        total += left * (b << above >> 32 - bits)
    return total


def dot4(a: Register, b: Register, total: Register) -> Register:
    """Unsigned bytes by signed ones. Without VNNI, the sum of two products must fit in an int16."""
    if (width := _pairs_width()) is None:
        return _spelled_out(a, b, total, 8, is_signed=False)

    def formula(a: Register, b: Register, total: Register) -> Register:
        a, b = _as(a, "i8"), _as(b, "i8")
        if target.current().has_vnni:
            return a.function.call(f"llvm.x86.avx512.vpdpbusd.{8 * width}", "i32", total, a, b, lanes=total.lanes)
        halves = _pair_sums(_PAIRS[width][0], a, b)
        return total + _pair_sums(_PAIRS[width][1], halves, a.function.number(1, "i16", halves.lanes))

    return _in_vectors(width, formula, a, b, total)


def dot2(a: Register, b: Register, total: Register) -> Register:
    """Signed halves."""
    if (width := _pairs_width()) is None:
        return _spelled_out(a, b, total, 16, is_signed=True)
    return total + _in_vectors(width, lambda *pair: _pair_sums(_PAIRS[width][1], *(_as(x, "i16") for x in pair)), a, b)
