"""Elementwise ops. Each gives what its numpy kernel gives, also for NaN, for signed zeros and on overflow."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from flowgraph.compiler.expr import Expr, Tensor, apply, clamp, equal, maximum, minimum, number, where, wrapping
from flowgraph.compiler.lowering.shapes import broadcast_shape, check_broadcasts, elementwise
from flowgraph.compiler.lowering.writing import check_all, check_shape, single
from flowgraph.compiler.rules.casts import FLOAT32, FLOAT64, cast, convert
from flowgraph.compiler.rules.powers import by_products, is_by_products
from flowgraph.compiler.rules.table import rule
from flowgraph.ops.common import choice, is_narrow

Formula = Callable[..., Expr]

_MOST_MULTIPLIED = 16

exp, log, sqrt, tanh, sigmoid, erf, expm1, log1p, floor = (
    partial(apply, name) for name in ("exp", "log", "sqrt", "tanh", "sigmoid", "erf", "expm1", "log1p", "floor")
)


def is_nan(x: Expr) -> Expr:
    return ~equal(x, x)


def relu(x: Expr) -> Expr:
    return where(x <= 0, 0, x)


def softplus(x: Expr) -> Expr:
    return relu(x) + log1p(exp(-abs(x)))


def hard_sigmoid(x: Expr, *, alpha: float, beta: float) -> Expr:
    return clamp(x * alpha + beta, 0, 1)


def elu(x: Expr, *, alpha: float, gamma: float = 1) -> Expr:
    return (relu(x) + expm1(minimum(x, 0)) * alpha) * gamma


def gelu(x: Expr, *, approximate: str) -> Expr:
    if choice("approximate", approximate, {"none": False, "tanh": True}):
        return x * sigmoid(x * math.sqrt(8 / math.pi) * (x * 0.044715 * x + 1))
    return x * (erf(x * math.sqrt(0.5)) * 0.5 + 0.5)


def swish(x: Expr, *, alpha: float) -> Expr:
    return x * sigmoid(x * alpha)


def _sign(x: Expr) -> Expr:
    return where(x > 0, 1, where(x < 0, number(-1).astype(x.dtype), abs(x)))


def _is_opposed(remainder: Expr, divisor: Expr) -> Expr:
    """Whether rounding the quotient down differs from rounding it towards zero."""
    return ~equal(remainder, 0) & ((remainder < 0) ^ (divisor < 0))


def _divide(a: Expr, b: Expr) -> Expr:
    if a.dtype.kind == "f":
        return a / b
    return a // b if a.is_tame and b.is_tame and min(a.low, b.low) >= 0 else apply("div", a, b)


def _modulo(a: Expr, b: Expr, *, fmod: int) -> Expr:
    if a.dtype.kind != "f":
        return apply("rem", a, b) if fmod else a % b
    rest = apply("fmod", a, b)
    return rest if fmod else apply("copysign", where(_is_opposed(rest, b), rest + b, rest), b)


def floor_divide(a: Expr, b: Expr) -> Expr:
    if a.dtype.kind != "f":
        return a // b
    rest = apply("fmod", a, b)
    exact = (a - rest) / b
    whole = floor(exact := where(_is_opposed(rest, b), exact - 1, exact))
    return where(equal(b, 0), a / b, apply("copysign", where(exact - whole > 0.5, whole + 1, whole), a / b))


def power(x: Expr, y: Expr) -> Expr:
    count = y.data.item() if y.op == "const" else None
    if x.dtype.kind != "f" and y.dtype.kind != "f":
        if isinstance(count, int) and count in range(1, _MOST_MULTIPLIED):
            return reduce(partial(wrapping, "mul"), [x] * count)
        # A negative power is a fraction, which truncates to 0 unless the base is 1 or -1.
        whole = apply("ipow", x.astype(np.uint64), where(y < 0, y & 1, y).astype(np.uint64)).astype(x.dtype)
        return where((y < 0) & ~equal(abs(x), 1), 0, whole)
    if count == 2 and x.dtype.kind == "f":
        return x * x
    if count == 0.5 and x.dtype == y.dtype:
        return where(equal(x, -math.inf), math.inf, abs(sqrt(x)))
    if x.dtype == y.dtype and count is not None and is_by_products(count):
        return by_products(x, count)
    if x.dtype == y.dtype:
        return apply("pow", x, y)
    return apply("pow", x.astype(FLOAT64), y.astype(FLOAT64)).astype(x.dtype)


def _shrink(x: Expr, *, bias: float, lambd: float) -> Expr:
    real = x if x.dtype.kind == "f" else x.astype(FLOAT64)
    return where(real < -lambd, real + bias, where(real > lambd, real - bias, 0)).astype(x.dtype)


def _is_infinite(x: Expr, *, detect_negative: int, detect_positive: int) -> Expr:
    return (equal(x, -math.inf) & bool(detect_negative)) | (equal(x, math.inf) & bool(detect_positive))


def _shift(x: Expr, y: Expr, *, direction: str) -> Expr:
    return choice("direction", direction, {"LEFT": operator.lshift, "RIGHT": operator.rshift})(x, y)  # type: ignore[no-any-return]


def _chained(function: Formula, first: Tensor, *others: Tensor) -> Tensor:
    """From left to right. Fusion joins the steps again, as far as one expression may grow."""
    return reduce(partial(elementwise, function), others, first)


# The names that the compiler knows them by are these in lower case.
_FUNCTIONS = [
    "Floor", "Ceil", "Sqrt", "Exp", "Log", "Tanh", "Sigmoid", "Erf", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan",
    "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Expm1", "Log1p", "flowgraph.Log2", "flowgraph.Log10",
    "flowgraph.Atan2", "flowgraph.Hypot", "flowgraph.Cbrt",
]  # fmt: skip
FORMULAS: dict[str, Formula] = {
    **{name: partial(apply, name.rpartition(".")[2].lower()) for name in _FUNCTIONS},
    **{name: partial(wrapping, name.lower()) for name in ("Add", "Sub", "Mul")},
    "Neg": operator.neg, "Abs": abs, "Sign": _sign,
    "Less": operator.lt, "LessOrEqual": operator.le, "Greater": operator.gt, "GreaterOrEqual": operator.ge,
    "Equal": equal, "And": operator.and_, "Or": operator.or_, "Xor": operator.xor, "Not": operator.invert,
    "BitwiseAnd": operator.and_, "BitwiseOr": operator.or_, "BitwiseXor": operator.xor, "BitwiseNot": operator.invert,
    "BitShift": _shift, "Pow": power,
    "Reciprocal": lambda x: 1 / x,
    "Round": partial(apply, "rint"), "IsNaN": is_nan, "IsInf": _is_infinite, "Relu": relu, "Elu": elu, "Selu": elu,
    "Celu": lambda x, *, alpha: relu(x) + minimum(expm1(x / alpha) * alpha, 0), "Gelu": gelu,
    "HardSigmoid": hard_sigmoid, "HardSwish": lambda x: x * hard_sigmoid(x, alpha=1 / 6, beta=0.5),
    "LeakyRelu": lambda x, *, alpha: where(x < 0, x * alpha, x), "Mish": lambda x: x * tanh(softplus(x)),
    "Shrink": _shrink, "Softplus": softplus, "Softsign": lambda x: x / (abs(x) + 1), "Swish": swish,
    "ThresholdedRelu": lambda x, *, alpha: where(x > alpha, x, 0),
}  # fmt: skip


def _by_formula(formula: Formula, *operands: Tensor, **attributes: Any) -> Tensor:
    return elementwise(partial(formula, **attributes), *operands)


def _division(formula: Formula, a: Tensor, b: Tensor, **attributes: Any) -> Tensor:
    broadcast_shape(a.shape, b.shape)
    if b.dtype.kind != "f" and (b.constant is None or not b.constant.all()):
        check_all(b.shape, lambda *at: ~equal(b[at], 0), "integer division by zero")
    return _by_formula(formula, a, b, **attributes)


def _gated(activation: Formula, gate: Tensor, value: Tensor, **attributes: Any) -> Tensor:
    check_shape(gate.shape, value.shape)
    return elementwise(lambda x, y: activation(x, **attributes) * y, gate, value)


for _name, _formula in FORMULAS.items():
    rule(_name)(partial(_by_formula, _formula))
for _name, _formula in (("Div", _divide), ("Mod", _modulo), ("flowgraph.FloorDiv", floor_divide)):
    rule(_name)(partial(_division, _formula))
rule("Max")(partial(_chained, maximum))
rule("Min")(partial(_chained, minimum))
rule("Mean")(lambda *data: elementwise(lambda total: total / len(data), _chained(operator.add, *data)))
rule("GeGLU")(partial(_gated, gelu))
rule("SwiGLU")(partial(_gated, swish))
rule("Where", keeps_dtypes=True)(partial(_by_formula, where))


@rule("Sum", keeps_dtypes=True)
def _sum(*data: Tensor) -> Tensor:
    """Each addition is rounded to the dtype."""
    working = FLOAT32 if is_narrow(data[0].dtype) else data[0].dtype
    return _chained(lambda a, b: convert(convert(a, working) + convert(b, working), a.dtype), *data)


@rule("PRelu")
def _prelu(x: Tensor, slope: Tensor) -> Tensor:
    check_broadcasts(slope.shape, x.shape)
    return elementwise(lambda x, slope: where(x < 0, x * slope, x), x, slope)


@rule("Clip")
def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    pairs = ((maximum, low), (minimum, high))
    bounds = [(limit, single(cast(bound, x.dtype))) for limit, bound in pairs if bound is not None]
    return elementwise(lambda each: reduce(lambda value, pair: pair[0](value, pair[1]), bounds, each), x)
