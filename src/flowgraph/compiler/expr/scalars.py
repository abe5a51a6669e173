"""Expressions and their operators.

The two are one module because they need each other: an operator simplifies, and simplifying uses operators.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from flowgraph.compiler.expr.pooling import breathe, current_pool, next_serial
from flowgraph.compiler.expr.terms import Terms, age, bounds_of, divided, plus, terms_of, times
from flowgraph.ir.dtypes import BOOL, INT32, INT64, DType

if TYPE_CHECKING:
    from flowgraph.compiler.expr.tensors import Tensor

Size: TypeAlias = "Expr | int"
Operand: TypeAlias = "Expr | float"

# No tensor that fits in memory has more elements.
MOST_ELEMENTS = 1 << 44
_NO_LEAVES: frozenset[Any] = frozenset()


def _operator(name: str, swap: bool = False) -> Callable[[Expr, Operand], Expr]:
    return (lambda a, b: _BINARY[name](b, a)) if swap else (lambda a, b: _BINARY[name](a, b))


class Expr:
    """A number or, with several `lanes`, a vector. A Python number beside one takes its dtype; `==` is identity."""

    __slots__ = ("args", "data", "dtype", "high", "is_tame", "lanes", "leaves", "low", "op", "serial")

    op: str
    dtype: DType
    args: tuple[Expr, ...]
    data: Any
    lanes: int
    serial: int
    # The indexes, locals and tensors that it depends on.
    leaves: frozenset[Expr | Tensor]
    is_tame: bool
    # Bounds of an integer.
    low: int
    high: int

    __array_ufunc__ = None
    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", True)
    __mod__, __rmod__ = _operator("%"), _operator("%", True)
    __and__, __rand__ = _operator("&"), _operator("&", True)
    __or__, __ror__ = _operator("|"), _operator("|", True)
    __xor__, __rxor__ = _operator("^"), _operator("^", True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", True)
    __lt__, __gt__ = _operator("<"), _operator("<", True)
    __le__, __ge__ = _operator("<="), _operator("<=", True)

    def __neg__(self) -> Expr:
        return apply("neg", self) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Expr:
        return apply("fabs", self) if self.dtype.kind == "f" else where(self < 0, -self, self)

    def __invert__(self) -> Expr:
        return self.args[0] if self.op == "not" else apply("not", self)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value before the run; use `where`, `holds` or `check`")

    def astype(self, dtype: Any) -> Expr:
        """Between numpy's own dtypes. A float saturates as an integer, and NaN gives 0."""
        return _cast(self, np.dtype(dtype))

    def view(self, dtype: Any) -> Expr:
        """The same bits as another dtype of the same width."""
        dtype = np.dtype(dtype)
        if self.dtype == dtype or self.op == "bitcast":
            return self if self.dtype == dtype else self.args[0].view(dtype)
        return number(self.data.view(dtype), dtype) if self.op == "const" else node("bitcast", dtype, (self,))

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}>"


@cache
def range_of(dtype: DType) -> tuple[int, int]:
    return (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)) if dtype.kind in "iu" else (0, 1)


def node(op: str, dtype: DType, args: tuple[Expr, ...], data: Any = None, bounds: Any = None, key: Any = None) -> Expr:
    """An expression as it stands. Given `bounds`, it is tame."""
    nodes, key = current_pool().nodes, key or (op, dtype, args, data)
    if (found := nodes.get(key)) is not None:
        return found
    made = nodes[key] = Expr()
    if not len(nodes) % 32:
        breathe()
    made.op, made.dtype, made.args, made.data, made.serial = op, dtype, args, data, next_serial()
    made.lanes, made.leaves, made.is_tame = 1, _NO_LEAVES, bounds is not None
    for each in args:
        made.lanes = max(made.lanes, each.lanes)
        if not each.leaves <= made.leaves:
            made.leaves = made.leaves | each.leaves if made.leaves else each.leaves
    made.low, made.high = range_of(dtype) if bounds is None else (max(bounds[0], -(1 << 62)), min(bounds[1], 1 << 62))
    if op in ("index", "local"):
        made.leaves |= {made}
    elif op in ("load", "flat"):
        made.leaves |= {data}
    elif op == "reduce":
        made.leaves -= set(args[1:])
    return made


def number(value: Any, dtype: Any = INT64) -> Expr:
    """A constant. An array of several numbers gives a vector."""
    nodes, is_whole = current_pool().nodes, type(value) in (int, bool)
    if is_whole and (found := nodes.get((value, dtype))) is not None:
        return found
    array = np.asarray(value).astype(dtype) if np.dtype(dtype).kind not in "iu" else np.asarray(value, dtype)
    array = array.reshape(()) if array.size == 1 else array
    made = node("const", array.dtype, (), array, key=(array.dtype, array.tobytes()))
    if array.dtype.kind in "iub":
        made.low, made.high = int(array.min()), int(array.max())
        made.is_tame = array.dtype == INT64 and max(-made.low, made.high) <= MOST_ELEMENTS
    made.lanes = array.size
    if is_whole:
        nodes[value, dtype] = made
    return made


def wrap(value: Any, dtype: DType = INT64) -> Expr:
    return value if isinstance(value, Expr) else number(value, dtype)


def plain(size: Size) -> Size:
    """A Python integer if it is a constant."""
    if isinstance(size, Expr):
        return size.low if size.op == "const" and size.lanes == 1 else size
    return int(size)


def holds(condition: Operand) -> bool:
    """Whether a condition is known to be true."""
    return condition.op == "const" and condition.low == 1 if isinstance(condition, Expr) else bool(condition)


def fails(condition: Operand) -> bool:
    """Whether a condition is known to be false."""
    return condition.op == "const" and condition.high == 0 if isinstance(condition, Expr) else not condition


def trusted(value: Operand, least: int = 0) -> Expr:
    """An integer as a tame one. Wherever it is used, it must lie between `least` and the size of some tensor."""
    inner = wrap(value)
    if inner.is_tame:
        return inner
    while inner.op == "cast" and inner.dtype in (INT32, INT64) and inner.args[0].dtype in (INT32, INT64):
        inner = inner.args[0]
    if inner.is_tame:
        return inner
    wide = wrap(value).astype(INT64)
    if wide.op == "const":
        return number(np.clip(wide.data, least, MOST_ELEMENTS))
    return node("trusted", INT64, (wide,), least, (least, MOST_ELEMENTS))


def zero(dtype: DType) -> Expr:
    return number(0, dtype) if dtype.kind in "biu" else number(np.zeros((), dtype), dtype)


# Polynomials.


def polynomial(terms: Terms) -> Expr:
    if numbers := [atoms for atoms in terms if atoms and all(each.op == "const" for each in atoms)]:
        terms = dict(terms)
        vector: Any = terms.pop((), 0)
        vector += sum(terms.pop(atoms) * math.prod(each.data for each in atoms) for atoms in numbers)
        if (vector == vector[0]).all():
            terms[()] = int(vector[0])
        else:
            terms[number(vector),] = 1
    rows = sorted(((atoms, n) for atoms, n in terms.items() if n), key=lambda row: [each.serial for each in row[0]])
    if not rows or not rows[-1][0]:
        return number(rows[0][1] if rows else 0)
    if len(rows) == 1 and rows[0][1] == 1 and len(rows[0][0]) == 1:
        return rows[0][0][0]
    data = tuple(rows)
    if (found := current_pool().nodes.get(data)) is not None:
        return found
    args = tuple({atom: None for atoms, _ in rows for atom in atoms})
    return node("poly", INT64, args, data, bounds_of(rows), data)


def is_at_least(value: Expr, bound: int, depth: int = 4) -> bool:
    """Whether a tame value is known to reach a bound. An atom that lowers it is replaced by its own upper bound."""
    if value.low >= bound or value.high < bound or not depth:
        return value.low >= bound
    terms = terms_of(value)
    for atoms, coefficient in sorted(terms.items(), key=lambda row: -max(map(age, row[0]), default=0)):
        for at, atom in enumerate(atoms):
            others = atoms[:at] + atoms[at + 1 :]
            if any(each.low < 0 for each in others):
                continue
            if coefficient < 0 and atom.op in ("index", "mod", "counted"):
                limits = [atom.args[-1] - 1]
            elif atom.op in ("min", "max"):
                limits = list(atom.args)
            else:
                continue
            rest, factor = polynomial(terms | {atoms: 0}), polynomial({others: coefficient})
            enough = all if atom.op == ("max" if coefficient < 0 else "min") else any
            return enough(is_at_least(rest + factor * limit, bound, depth - 1) for limit in limits)
    return False


def _divided(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Splits `a` into `quotient * b + rest`, as far as its terms are multiples of `b`."""
    if len(divisor := terms_of(b)) != 1:
        return (number(1), number(0)) if a is b else (number(0), a)
    [(factors, size)] = divisor.items()
    quotient, rest = divided(terms_of(a), factors, size)
    return polynomial(quotient), polynomial(rest)


def _divide_tame(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The quotient rounded down and the remainder, for a divisor that is not negative. Zero counts as one."""
    if a.op == b.op == "const":
        whole, left = np.divmod(a.data, np.maximum(b.data, 1))
        return number(whole), number(left)
    quotient, rest = _divided(a, b)
    if rest.op == "const" and (rest.high == rest.low == 0 or b.op == "const"):
        more, remainder = (0, rest) if b.op != "const" else _divide_tame(rest, b)
        return quotient + more, remainder
    if rest.low >= 0 and is_at_least(b - rest, 1):
        return quotient, rest
    bounds = min(rest.low // max(b.low, 1), 0), max(rest.high // max(b.low, 1), 0)
    remainder = node("mod", INT64, (rest, b), None, (0, max(b.high - 1, 0)))
    return quotient + node("floordiv", INT64, (rest, b), None, bounds), remainder


# Operators.

_FOLDS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "fabs": np.abs, "not": np.invert,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "lt": np.less, "le": np.less_equal,
    "eq": np.equal, "min": np.minimum, "max": np.maximum, "shl": np.left_shift, "shr": np.right_shift,
    "sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil, "rint": np.rint, "trunc": np.trunc, "fdiv": np.divide,
    "rem": np.fmod, "div": lambda a, b: (a - np.fmod(a, b)) // b,
}  # fmt: skip
_COMPARISONS = ("lt", "le", "eq")


def alike(*operands: Operand) -> list[Expr]:
    """The operands with one dtype. Python numbers alone are int64, float64 or bool."""
    found = [each.dtype for each in operands if isinstance(each, Expr)]
    if len(found) == len(operands) == found.count(found[0]):
        return list(operands)  # type: ignore[arg-type]
    dtype = found[0] if found else np.result_type(*operands)
    if found.count(dtype) != len(found):
        raise TypeError(f"the operands are {', '.join(map(str, found))}; convert them with `astype`")
    if dtype.kind != "f" and any(isinstance(each, float) and not each.is_integer() for each in operands):
        raise TypeError(f"a fraction stands beside {dtype}")
    return [wrap(each, dtype) for each in operands]


def apply(op: str, *operands: Operand) -> Expr:
    """An operation on operands of one dtype, by its name in `llvm/formulas.py` or `llvm/elementary.py`."""
    nodes, args = current_pool().nodes, tuple(alike(*operands))
    if (found := nodes.get((op, args))) is None:
        found = nodes[op, args] = _simplified(op, args)
    return found


def _simplified(op: str, args: tuple[Expr, ...]) -> Expr:
    dtype = BOOL if op in _COMPARISONS else args[0].dtype
    if op in _FOLDS and all(each.op == "const" for each in args):
        return number(_FOLDS[op](*(each.data for each in args)), dtype)
    if op in ("and", "or") and dtype == BOOL:
        for one, other in (args, args[::-1]):
            if holds(one) or fails(one) or one is other:
                return other if holds(one) == (op == "and") else one
    if op in _COMPARISONS and args[0].dtype.kind in "iu":
        a, b = args
        gap = b - a if a.is_tame and b.is_tame else None
        is_below = a.high < b.low or (gap is not None and is_at_least(gap, 1))
        if is_below or a is b:
            return number(op != "eq" if is_below else op != "lt", BOOL)
        if a.low > b.high or (gap is not None and is_at_least(-gap, int(op != "lt"))):
            return number(False, BOOL)
        if op == "le" and (a.high <= b.low or (gap is not None and is_at_least(gap, 0))):
            return number(True, BOOL)
    if op in ("min", "max") and dtype.kind in "iu":
        for one, other in (args, args[::-1]):
            if holds(one <= other):
                return one if op == "min" else other
        if args[0].is_tame and args[1].is_tame:
            pick = min if op == "min" else max
            return node(op, dtype, args, None, (pick(args[0].low, args[1].low), pick(args[0].high, args[1].high)))
    return node(op, dtype, args)


def _arithmetic(op: str) -> Callable[[Operand, Operand], Expr]:
    def run(left: Operand, right: Operand) -> Expr:
        # Most of all arithmetic is on positions, with the same few operands again and again.
        nodes, key = current_pool().nodes, (op, left, right, type(left), type(right))
        if (found := nodes.get(key)) is None:
            found = computed(*alike(left, right))
            if found.is_tame:
                nodes[key] = found
        return found

    def computed(a: Expr, b: Expr) -> Expr:
        if a.is_tame and b.is_tame:
            if op != "mul":
                return polynomial(plus(terms_of(a), terms_of(b), 1 if op == "add" else -1))
            # Two large constants are data, which wraps.
            return apply(op, a, b) if a.op == b.op == "const" else polynomial(times(terms_of(a), terms_of(b)))
        if a.dtype == INT32 and "cast" in (a.op, b.op):
            # Sizes stay recognisable in TensorFlow's int32, since narrowing commutes with these operations.
            wide = [each.args[0] if each.op == "cast" else each.astype(INT64) for each in (a, b)]
            if all(each.is_tame for each in wide):
                return run(*wide).astype(INT32)
        return apply(op, a, b)

    return run


def wrapping(op: str, left: Operand, right: Operand) -> Expr:
    """A user's `add`, `sub` or `mul`. What counts elements stays tame, and what may be a hash of sizes does not."""
    result = _arithmetic(op)(left, right)
    wide = result.args[0] if result.op == "cast" else result
    if wide.op != "poly" or max(-wide.low, wide.high) < 1 << 62 or all(_counts_elements(*row) for row in wide.data):
        return result
    return apply(op, left, right)


def _counts_elements(atoms: Sequence[Expr], coefficient: int) -> bool:
    is_power = len(atoms) > max(len(set(atoms)), 2)
    are_sizes = len(atoms) <= 4 and all(max(-each.low, each.high) <= 2 * MOST_ELEMENTS for each in atoms)
    return are_sizes and not is_power and abs(coefficient) <= (1 << 12 if atoms else MOST_ELEMENTS)


def _floored(left: Operand, right: Operand) -> tuple[Expr, Expr]:
    """Python's `divmod`, for integers."""
    a, b = alike(left, right)
    if a.is_tame and b.is_tame and b.low >= 0:
        return _divide_tame(a, b)
    quotient, remainder = apply("div", a, b), apply("rem", a, b)
    if a.dtype.kind == "u":
        return quotient, remainder
    is_opposed = ~equal(remainder, 0) & ((remainder < 0) ^ (b < 0))
    pair = quotient - is_opposed.astype(a.dtype), where(is_opposed, remainder + b, remainder)
    return (trusted(pair[0], -MOST_ELEMENTS), trusted(pair[1], -MOST_ELEMENTS)) if a.is_tame and b.is_tame else pair


_BINARY: dict[str, Callable[[Operand, Operand], Expr]] = {
    "+": _arithmetic("add"), "-": _arithmetic("sub"), "*": _arithmetic("mul"), "/": lambda a, b: apply("fdiv", a, b),
    "//": lambda a, b: _floored(a, b)[0], "%": lambda a, b: _floored(a, b)[1], "&": lambda a, b: apply("and", a, b),
    "|": lambda a, b: apply("or", a, b), "^": lambda a, b: apply("xor", a, b), "<<": lambda a, b: apply("shl", a, b),
    ">>": lambda a, b: apply("shr", a, b), "<": lambda a, b: apply("lt", a, b), "<=": lambda a, b: apply("le", a, b),
}  # fmt: skip


def equal(a: Operand, b: Operand) -> Expr:
    return apply("eq", a, b)


def minimum(a: Operand, b: Operand) -> Expr:
    """NaN if either is."""
    return apply("min", a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    return apply("max", a, b)


def clamp(value: Operand, least: Operand, most: Operand) -> Expr:
    return minimum(maximum(value, least), most)


def all_of(conditions: Iterable[Operand]) -> Expr:
    result = number(True, BOOL)
    for each in conditions:
        result &= each
    return result


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Expr:
    test, (yes, no) = wrap(condition, BOOL), alike(if_true, if_false)
    yes = yes.args[1] if yes.op == "select" and yes.args[0] is test else yes
    if holds(test) or fails(test) or yes is no:
        return no if fails(test) else yes
    if yes.op in ("load", "flat") and yes.args[0] is test and no is zero(no.dtype):
        return yes
    if test.op == yes.op == no.op == "const":
        return number(np.where(test.data, yes.data, no.data), yes.dtype)
    bounds = (min(yes.low, no.low), max(yes.high, no.high)) if yes.is_tame and no.is_tame else None
    return node("select", yes.dtype, (test, yes, no), None, bounds)


def _cast(x: Expr, dtype: DType) -> Expr:
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return ~equal(x, 0)
    if x.op == "const" and not (x.dtype.kind == "f" and dtype.kind != "f"):
        return number(x.data.astype(dtype), dtype)
    return node("cast", dtype, (x,))
