"""numpy's elementwise functions on tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from flowgraph.builder.operands import Operand, adapts
from flowgraph.builder.promotion import (
    as_arrays,
    as_tensor,
    astype,
    dtype_of,
    in_any_dtype,
    is_whole,
    kind,
    promoted,
    resolved,
)
from flowgraph.builder.routines.divisors import gcd, lcm
from flowgraph.builder.routines.table import ROUTINES, Lifted, routine, rows
from flowgraph.builder.routines.tools import floats, one_of, rank, require
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.dtypes import BOOL, STRING, as_dtype
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ir.syntax import is_weak

# Larger powers of ten are not exact in float64.
_MOST_DECIMALS = 22


def _plain(op: str, ufunc: np.ufunc, b: Wiring, *operands: Operand) -> Any:
    return in_any_dtype(b, op, *resolved(b, ufunc, operands))


def _with_attributes(op: str, ufunc: np.ufunc, **attributes: Any) -> Callable[..., Any]:
    return lambda b, x, y: b.op(op, *resolved(b, ufunc, [x, y]), **attributes)


def _comparison(op: str, ufunc: np.ufunc, b: Wiring, x: Operand, y: Operand) -> Any:
    """Integers compare exactly, even where no dtype holds both."""
    for number, other in ((x, y), (y, x)):
        if type(number) is int and kind(other) == "int" and not adapts(number, dtype_of(other)):
            x, y = as_arrays([x, y])
    x, y = resolved(b, ufunc, [x, y])
    if not (isinstance(x, Value) and isinstance(y, Value) and kind(x) == kind(y) == "int" and x.dtype != y.dtype):
        return in_any_dtype(b, op, x, y)
    signed, if_negative = (y, ufunc(0, -1)) if x.dtype == np.uint64 else (x, ufunc(-1, 0))
    otherwise = b.op(op, astype(b, x, "uint64"), astype(b, y, "uint64"))
    return (signed < 0) | otherwise if if_negative else (signed >= 0) & otherwise


def _rounding(op: str, ufunc: np.ufunc, b: Wiring, x: Operand) -> Any:
    return x if is_whole(x) else b.op(op, x)


def _bitwise(op: str, ufunc: np.ufunc, b: Wiring, *operands: Operand) -> Any:
    values = resolved(b, ufunc, operands)
    return b.op(op if any(kind(x) == "bool" for x in values) else f"Bitwise{op}", *values)


def truth(b: Wiring, x: Operand) -> Any:
    return x != "" if isinstance(x, Value) and x.dtype == STRING else astype(b, x, BOOL)


def _logical(op: str, ufunc: np.ufunc, b: Wiring, *operands: Operand) -> Any:
    return b.op(op, *(truth(b, x) for x in operands))


def _power(b: Wiring, base: Operand, exponent: Operand) -> Any:
    base, exponent = resolved(b, np.power, [base, exponent])
    # Pow lets the two dtypes differ, and keeps that of the base.
    if not isinstance(base, Value):
        base = b.op("CastLike", base, exponent)
    if isinstance(exponent, Value) and exponent.dtype is not None and exponent.dtype.kind == "i" and is_whole(base):
        exponent = _not_negative(b, exponent)
    return in_any_dtype(b, "Pow", base, exponent)


def _not_negative(b: Wiring, exponent: Value) -> Any:
    """The exponent, through an op that fails if it is negative. Pow would give 0 for the fraction."""
    if not exponent.is_literal:
        return require(b, exponent, exponent >= 0, "integers have no negative powers")
    if np.any(exponent.node.attributes["value"] < 0):
        raise BuildError("Integers have no negative powers. Convert the base with `.astype(float)`.")
    return exponent


def _reciprocal(b: Wiring, x: Value) -> Any:
    [x] = resolved(b, np.reciprocal, [x])
    return b.op("Div", 1, x) if is_whole(x) else b.op("Reciprocal", x)


def _square(b: Wiring, x: Value) -> Any:
    [x] = resolved(b, np.square, [x])
    return b.op("Mul", x, x)


def _logaddexp(x: Any, y: Any, is_binary: bool = False) -> Any:
    """Without `abs` and `maximum`, whose second derivatives would be wrong where the two are equal."""
    is_first = x > y
    larger, smaller = np.where(is_first, x, y), np.where(is_first, y, x)
    gap = smaller - np.where(abs(larger) == np.inf, 0, larger)
    return larger + (np.log1p(2**gap) / math.log(2) if is_binary else np.log1p(np.exp(gap)))


def _has_sign_bit(x: Any) -> Any:
    return (x < 0) | (1 / x < 0)


def _next_after(b: Wiring, x: Operand, y: Operand) -> Any:
    x, y = resolved(b, np.nextafter, [x, y])
    bits = b.op("BitCast", x, to=np.dtype(f"i{x.dtype.itemsize}"))
    moved = b.op("BitCast", np.where((x < y) == (x > 0), bits + 1, bits - 1), to=x.dtype)
    moved = np.where(x == 0, np.sign(y) * np.finfo(x.dtype).smallest_subnormal, moved)
    return np.where((x < y) | (x > y), moved, np.where(x == y, y, np.nan))


def _by_formula(formula: Callable[..., Any], ufunc: np.ufunc, b: Wiring, *operands: Operand) -> Any:
    return formula(*resolved(b, ufunc, operands))


@routine("where")
def _where(b: Wiring, condition: Operand, *choices: Operand) -> Any:
    if len(choices) not in (0, 2):
        raise BuildError("`where` takes both of its choices, or neither.")
    return b.op("Where", truth(b, condition), *promoted(b, choices)) if choices else np.nonzero(condition)


@routine("select")
def _select(b: Wiring, condlist: Sequence[Operand], choicelist: Sequence[Operand], default: Operand = 0) -> Any:
    conditions = [as_tensor(b, each) for each in condlist]
    if len(conditions) != len(choicelist) or any(kind(each) != "bool" for each in conditions):
        raise BuildError("`select` takes a condition of bools for each choice.")
    result, *choices = promoted(b, [default, *choicelist])
    for condition, choice in zip(conditions[::-1], choices[::-1]):
        result = b.op("Where", condition, choice, result)
    return result


@routine("nan_to_num")
def _nan_to_num(b: Wiring, x: Lifted, *, nan: Operand = 0.0, posinf: Operand = None, neginf: Operand = None) -> Any:
    if kind(x) != "float":
        return x
    most = np.finfo(x.dtype).max
    fills = [nan, most if posinf is None else posinf, -most if neginf is None else neginf]
    return np.select([np.isnan(x), x == np.inf, x == -np.inf], [astype(b, each, x.dtype) for each in fills], x)


@routine("isclose")
def _isclose(
    b: Wiring, x: Operand, y: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Any:
    x, y = (each if is_weak(each) else as_tensor(b, each) for each in (x, y))
    y = y * 1.0 if is_whole(y) else y
    result = ((abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y)) | (x == y)
    return result | ((x != x) & (y != y)) if equal_nan else result


@routine("array_equal")
def _array_equal(b: Wiring, x: Lifted, y: Lifted, equal_nan: bool = False) -> Any:
    if rank(x) != rank(y):
        return b.literal(False)
    count, is_alike = np.minimum(x.size, y.size), (b.op("Shape", x) == b.op("Shape", y)).all()
    x, y = x.ravel()[:count], y.ravel()[:count]
    return is_alike & ((x == y) | ((x != x) & (y != y)) if equal_nan else x == y).all()


@routine("sinc")
def _sinc(b: Wiring, x: Lifted) -> Any:
    angle = math.pi * floats(b, x)
    safe = np.where(angle == 0, 1, angle)
    # At 0 the start of its series stands in, which has the right derivatives.
    return np.where(angle == 0, 1 - angle * angle / 6, np.sin(safe) / safe)


def _outer(ufunc: np.ufunc, b: Wiring, x: Lifted, y: Lifted) -> Any:
    return ufunc(x[(..., *[None] * rank(y))], y)


def _real_only(b: Wiring, x: Lifted) -> Any:
    return require(b, x, kind(x) != "complex", "tensors have no arithmetic of complex numbers")


def _round(b: Wiring, x: Value, decimals: int = 0) -> Any:
    """In numpy's own steps, since others would break ties in another way."""
    if not isinstance(decimals, int | np.integer) or abs(decimals) > _MOST_DECIMALS:
        raise BuildError(f"`round` takes an integer `decimals` within ±{_MOST_DECIMALS}, and not {decimals!r:.60}.")
    if kind(x) == "int" and decimals >= 0:
        return x
    if decimals == 0:
        return np.rint(x)
    if kind(x) == "bool":
        raise BuildError(f"{x!r} has no decimals to round. Convert it with `.astype(...)`.")
    scale = 10.0 ** abs(int(decimals))
    rounded = np.rint(x * scale) / scale if decimals > 0 else np.rint(x / scale) * scale
    return astype(b, rounded, x.dtype) if is_whole(x) else rounded


def _clip(
    b: Wiring, x: Operand, a_min: Operand = None, a_max: Operand = None, *, min: Operand = None, max: Operand = None
) -> Any:
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise BuildError("`clip` is given a bound under both of its names. Keep one.")
    bounds = {"Max": min if a_min is None else a_min, "Min": max if a_max is None else a_max}
    [x] = as_arrays([x])
    if (dtype := dtype_of(x)) is not None and dtype.kind in "iu":
        # A Python integer beyond the dtype's range is no bound.
        if type(bounds["Max"]) is int and bounds["Max"] <= np.iinfo(dtype).min:
            bounds["Max"] = None
        if type(bounds["Min"]) is int and bounds["Min"] >= np.iinfo(dtype).max:
            bounds["Min"] = None
    bounds = {op: bound for op, bound in bounds.items() if bound is not None}
    x, *limits = promoted(b, [x, *bounds.values()])
    for op, limit in zip(bounds, limits):
        x = in_any_dtype(b, op, x, limit)
    return x


def _astype(b: Wiring, x: Value, dtype: Any, *, copy: bool = True, device: str | None = None) -> Any:
    one_of("device", device, (None, "cpu"))
    target = as_dtype(dtype)
    if target == STRING and kind(x) in ("bool", "float"):
        raise BuildError(f"`astype` cannot spell {x!r} as numpy would. `b.op('Cast', x, to='string')` has ONNX's way.")
    return truth(b, x) if target == BOOL else astype(b, x, target)


_PLAIN = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "floor_divide": "flowgraph.FloorDiv",
    "remainder": "Mod", "matmul": "MatMul", "maximum": "Max", "minimum": "Min", "negative": "Neg",
    "positive": "Identity", "absolute": "Abs", "sign": "Sign", "rint": "Round", "sqrt": "Sqrt", "exp": "Exp",
    "expm1": "Expm1", "log": "Log", "log1p": "Log1p", "log2": "Log2", "log10": "Log10", "sin": "Sin", "cos": "Cos",
    "tan": "Tan", "arcsin": "Asin", "arccos": "Acos", "arctan": "Atan", "arctan2": "Atan2", "hypot": "Hypot",
    "sinh": "Sinh", "cosh": "Cosh", "tanh": "Tanh", "arcsinh": "Asinh", "arccosh": "Acosh", "arctanh": "Atanh",
    "isnan": "IsNaN", "isinf": "IsInf", "cbrt": "Cbrt",
}  # fmt: skip
_COMPARISONS = {
    "less": "Less", "greater": "Greater", "less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual",
    "equal": "Equal",
}  # fmt: skip
_BY_OP: list[tuple[Callable[..., Any], dict[str, str]]] = [
    (_plain, _PLAIN),
    (_comparison, _COMPARISONS),
    (_rounding, {"floor": "Floor", "ceil": "Ceil"}),
    (_bitwise, {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "invert": "Not"}),
    (_logical, {"logical_and": "And", "logical_or": "Or", "logical_xor": "Xor", "logical_not": "Not"}),
]
_FORMULAS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("deg2rad", "radians"), lambda x: (x.astype(float) * (math.pi / 180)).astype(x.dtype)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: (x.astype(float) * (180 / math.pi)).astype(x.dtype)),
    "conjugate": np.real,
    "copysign": lambda x, y: np.where(_has_sign_bit(x) == _has_sign_bit(y), x, -x),
    "exp2": lambda x: 2**x,
    "fabs": abs,
    "float_power": np.power,
    "fmax": lambda x, y: np.where((x >= y) | (y != y), x, y),
    "fmin": lambda x, y: np.where((x <= y) | (y != y), x, y),
    "gcd": gcd,
    "heaviside": lambda x, y: np.where(x == 0, y, np.maximum(np.sign(x), 0)),
    "lcm": lcm,
    "logaddexp": _logaddexp,
    "logaddexp2": partial(_logaddexp, is_binary=True),
    "signbit": _has_sign_bit,
    "trunc": lambda x: np.where(x < 0, np.ceil(x), np.floor(x)),
}
rows({
    **{name: partial(_by_formula, formula, getattr(np, name)) for name, formula in _FORMULAS.items()},
    **dict.fromkeys(("round", "around"), _round),
    "allclose": lambda b, *arguments, **options: np.isclose(*arguments, **options).all(),
    "divmod": lambda b, x, y: (np.floor_divide(x, y), np.remainder(x, y)),
    "imag": lambda b, x: np.zeros_like(np.real(x)),
    "isneginf": lambda b, x: np.isinf(x) & (x < 0),
    "isposinf": lambda b, x: np.isinf(x) & (x > 0),
    "nextafter": _next_after,
    "real": _real_only,
    **{name: partial(function, op, getattr(np, name)) for function, ops in _BY_OP for name, op in ops.items()},
    "astype": _astype,
    "clip": _clip,
    "fmod": _with_attributes("Mod", np.fmod, fmod=1),
    "isfinite": lambda b, x: ~(np.isnan(x) | np.isinf(x)),
    "left_shift": _with_attributes("BitShift", np.left_shift, direction="LEFT"),
    "not_equal": lambda b, x, y: ~np.equal(x, y),
    "power": _power,
    "reciprocal": _reciprocal,
    "right_shift": _with_attributes("BitShift", np.right_shift, direction="RIGHT"),
    "square": _square,
})  # fmt: skip
_UFUNCS = {name: each for name in ROUTINES if isinstance(each := getattr(np, name, None), np.ufunc)}
rows({f"{name}.outer": partial(_outer, each) for name, each in _UFUNCS.items() if each.nin == 2 and not each.signature})
