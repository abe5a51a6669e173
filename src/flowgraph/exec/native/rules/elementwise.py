"""Elementwise ops, as functions of registers. Each gives what its numpy kernel gives, also for NaN and on overflow."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from flowgraph.control.structured import Apply, read_by
from flowgraph.exec.native.code import Code
from flowgraph.exec.native.lanes import joined
from flowgraph.exec.native.library import vector_math
from flowgraph.exec.native.library.emit import Register, bits_of
from flowgraph.exec.native.rules.folding import fold
from flowgraph.exec.native.shapes import NATIVE_DTYPES, dtype_of, shape_of
from flowgraph.exec.native.tensors import Tensor, register_type
from flowgraph.ir.dtypes import BOOL, DType

Formula = Callable[..., Register]

_FLOAT64 = np.dtype(np.float64)
_DIVISIONS = ("Div", "Mod", "flowgraph.FloorDiv")
_MOST_MULTIPLIED = 16
# For more, numpy's vectorised kernels are faster than the C library.
_MOST_SINES = 4096
# LLVM's time grows with the square of the number of elementary functions that it inlines into one block.
_MOST_INLINED = 48


def _instruction(name: str, a: Register, b: Register) -> Register:
    return a.function.assign("i1" if "cmp" in name else a.element, a.lanes, f"{name} {a}, {b.text}")


def elementary(name: str, x: Register) -> Register:
    symbol, definitions = vector_math(name, np.dtype(f"f{bits_of(x.element) // 8}"), x.lanes)
    code = x.function
    assert isinstance(code, Code)
    code.definitions.update(definitions)
    code.math_calls += 1
    inlining = "noinline" if code.math_calls > _MOST_INLINED else ""
    return code.assign(x.element, x.lanes, f"call {x.type} @{symbol}({x}) {inlining}")


def _from_c(name: str, *operands: Register) -> Register:
    """A function of the C library, lane by lane."""
    code, element = operands[0].function, operands[0].element
    symbol = name + "f" * (element == "float")
    code.definitions[symbol] = f"declare {element} @{symbol}({', '.join([element] * len(operands))}) memory(none)"
    lanes = [[each.lane(lane) for each in operands] for lane in range(operands[0].lanes)]
    return joined(*(first.call(symbol, *others) for first, *others in lanes))


def _maximum(a: Register, b: Register) -> Register:
    return ((a > b) | a.differs(a)).where(a, b)


def _minimum(a: Register, b: Register) -> Register:
    return ((a < b) | a.differs(a)).where(a, b)


def _is_opposed(remainder: Register, divisor: Register) -> Register:
    """Whether rounding the quotient down differs from rounding it towards zero."""
    return remainder.differs(0) & ((remainder < 0) ^ (divisor < 0))


def _floored(remainder: Register, divisor: Register) -> Register:
    return _is_opposed(remainder, divisor).where(remainder + divisor, remainder)


def _real_modulo(a: Register, b: Register, *, fmod: int) -> Register:
    remainder = _from_c("fmod", a, b)
    return remainder if fmod else _floored(remainder, b).intrinsic("copysign", b)


def _real_floor_divide(a: Register, b: Register) -> Register:
    remainder = _from_c("fmod", a, b)
    exact = (a - remainder) / b
    exact = _is_opposed(remainder, b).where(exact - 1, exact)
    whole = exact.intrinsic("floor")
    return b.equals(0).where(a / b, (exact - whole > 0.5).where(whole + 1, whole).intrinsic("copysign", a / b))


# The least integer divided by -1 traps, where numpy wraps.
def _quotient(a: Register, b: Register) -> Register:
    return b.equals(-1).where(0 - a, _instruction("sdiv", a, b.equals(-1).where(1, b)))


def _remainder(a: Register, b: Register) -> Register:
    return _instruction("srem", a, b.equals(-1).where(1, b))


def _shift(x: Register, y: Register, *, direction: str) -> Register:
    shifted = x << y if direction == "LEFT" else _instruction("lshr", x, y)
    return _instruction("icmp ult", y, x.function.number(bits_of(x.element), x.element, x.lanes)).where(shifted, 0)


def _elu(x: Register, *, alpha: float, gamma: float = 1) -> Register:
    return ((x <= 0).where(0, x) + _from_c("expm1", x.at_most(0)) * alpha) * gamma


def _gelu(x: Register, *, approximate: str) -> Register:
    if approximate == "tanh":
        return x * elementary("sigmoid", x * math.sqrt(8 / math.pi) * (x * 0.044715 * x + 1))
    return x * (elementary("erf", x * math.sqrt(0.5)) * 0.5 + 0.5)


def _is_infinite(x: Register, *, detect_negative: int, detect_positive: int) -> Register:
    return (x.equals(-math.inf) & bool(detect_negative)) | (x.equals(math.inf) & bool(detect_positive))


def _hard_sigmoid(x: Register, *, alpha: float, beta: float) -> Register:
    return (x * alpha + beta).at_least(0).at_most(1)


def _reciprocal(x: Register) -> Register:
    return x.function.number(1, x.element, x.lanes) / x


def _chained(function: Formula) -> Formula:
    return lambda *operands: reduce(function, operands)


def _intrinsic(name: str) -> Formula:
    return lambda first, *others: first.intrinsic(name, *others)


_ANY: dict[str, Formula] = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Equal": Register.equals, "Where": Register.where,
}  # fmt: skip
_ORDERED: dict[str, Formula] = {
    "Less": operator.lt, "LessOrEqual": operator.le, "Greater": operator.gt, "GreaterOrEqual": operator.ge,
    "Relu": lambda x: (x <= 0).where(0, x),
}  # fmt: skip
_BITWISE: dict[str, Formula] = {
    "BitwiseAnd": operator.and_, "BitwiseOr": operator.or_, "BitwiseXor": operator.xor, "BitwiseNot": lambda x: x ^ -1,
}  # fmt: skip
_BOOL: dict[str, Formula] = {
    "And": operator.and_, "Or": operator.or_, "Xor": operator.xor, "Not": lambda x: x ^ True,
    "Max": operator.or_, "Min": operator.and_,
}  # fmt: skip
_SIGNED: dict[str, Formula] = {
    "Neg": lambda x: 0 - x,
    "Abs": lambda x: (x < 0).where(0 - x, x),
    "Sign": lambda x: x.at_least(-1).at_most(1),
    "Max": _chained(_intrinsic("smax")),
    "Min": _chained(_intrinsic("smin")),
    "Div": _quotient,
    "Mod": lambda a, b, *, fmod: _remainder(a, b) if fmod else _floored(_remainder(a, b), b),
    "flowgraph.FloorDiv": lambda a, b: _quotient(a, b) - _is_opposed(_remainder(a, b), b).convert("zext", a.element),
}
_UNSIGNED: dict[str, Formula] = {
    "Less": partial(_instruction, "icmp ult"),
    "LessOrEqual": partial(_instruction, "icmp ule"),
    "Greater": partial(_instruction, "icmp ugt"),
    "GreaterOrEqual": partial(_instruction, "icmp uge"),
    "Abs": lambda x: x,
    "Sign": lambda x: x.intrinsic("umin", 1),
    "Max": _chained(_intrinsic("umax")),
    "Min": _chained(_intrinsic("umin")),
    "Div": operator.floordiv,
    "Mod": lambda a, b, *, fmod: a % b,
    "flowgraph.FloorDiv": operator.floordiv,
    "BitShift": _shift,
}
_REAL: dict[str, Formula] = {
    "Neg": operator.neg,
    "Abs": abs,
    "Sign": lambda x: (x > 0).where(1, (x < 0).where(-1, abs(x))),
    "Max": _chained(_maximum),
    "Min": _chained(_minimum),
    "Sum": _chained(operator.add),
    "Mean": lambda *data: reduce(operator.add, data) / len(data),
    "Div": operator.truediv,
    "Mod": _real_modulo,
    "flowgraph.FloorDiv": _real_floor_divide,
    "Pow": partial(_from_c, "pow"),
    "Reciprocal": _reciprocal,
    "Round": _intrinsic("rint"),
    "IsNaN": lambda x: x.differs(x),
    "IsInf": _is_infinite,
    "Elu": _elu,
    "Selu": _elu,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, alpha=1 / 6, beta=0.5),
    "LeakyRelu": lambda x, *, alpha: (x < 0).where(x * alpha, x),
    "Softplus": lambda x: x.at_least(0) + _from_c("log1p", elementary("exp", -abs(x))),
    "Softsign": lambda x: x / (abs(x) + 1),
    "Swish": lambda x, *, alpha: x * elementary("sigmoid", x * alpha),
    "ThresholdedRelu": lambda x, *, alpha: (x > alpha).where(x, 0),
    **{name: _intrinsic(name.lower()) for name in ("Floor", "Ceil", "Sqrt")},
    **{name: partial(elementary, name.lower()) for name in ("Exp", "Log", "Tanh", "Sigmoid", "Erf")},
    **{
        name: partial(_from_c, name.lower())
        for name in [
            "Sin",
            "Cos",
            "Tan",
            "Asin",
            "Acos",
            "Atan",
            "Sinh",
            "Cosh",
            "Asinh",
            "Acosh",
            "Atanh",
            "Expm1",
            "Log1p",
        ]
    },
}
# By numpy's letter for the kind of the operands.
FORMULAS = {
    "b": _ANY | _BOOL,
    "i": _ANY | _ORDERED | _BITWISE | _SIGNED,
    "u": _ANY | _BITWISE | _UNSIGNED,
    "f": _ANY | _ORDERED | _REAL,
}
_CHOICES = {"approximate": ("none", "tanh"), "direction": ("LEFT", "RIGHT")}


def convert(x: Register, source: DType, target: DType) -> Register:
    element = register_type(target)
    if target == BOOL:
        return x.differs(0)
    if source.kind == target.kind == "f":
        return x.convert("fpext" if source.itemsize < target.itemsize else "fptrunc", element)
    if target.kind == "f":
        return x.convert("sitofp" if source.kind == "i" else "uitofp", element)
    if source.kind == "f":
        return _truncated(x, target)
    widens = source == BOOL or source.itemsize < target.itemsize
    return x.convert("trunc" if not widens else "sext" if source.kind == "i" else "zext", element)


def _truncated(x: Register, target: DType) -> Register:
    least, most, element = int(np.iinfo(target).min), int(np.iinfo(target).max), register_type(target)
    whole = x.equals(x).where(x.at_least(float(least)), 0).convert("fptosi" if least else "fptoui", element)
    return (x >= float(most + 1)).where(most if least else -1, whole)


def cast(code: Code, tensor: Tensor, dtype: DType) -> Tensor:
    return tensor if tensor.dtype == dtype else code.map(lambda x: convert(x, tensor.dtype, dtype), dtype, tensor)


def _power(step: Apply) -> Formula | None:
    base, exponent = read_by(step)
    dtype, other = dtype_of(base), dtype_of(exponent)
    count = exponent.constant.item() if exponent.constant is not None and exponent.constant.size == 1 else 0
    if (dtype.kind == other.kind == "i" and count in range(1, _MOST_MULTIPLIED)) or (dtype.kind == "f" and count == 2):
        return lambda x, _: reduce(operator.mul, [x] * int(count))
    if dtype.kind != "f":
        return None
    if dtype == other:
        return _REAL["Pow"]
    return lambda x, y: convert(_REAL["Pow"](convert(x, dtype, _FLOAT64), convert(y, other, _FLOAT64)), _FLOAT64, dtype)


def _clip(step: Apply) -> Formula | None:
    formulas = FORMULAS[dtype_of(step.outputs[0]).kind]
    bounds = [(formulas[name], var) for name, var in zip(("Max", "Min"), step.inputs[1:]) if var is not None]
    if any(math.prod(shape_of(var)) != 1 for _, var in bounds):
        return None
    return lambda x, *limits: reduce(lambda y, pair: pair[0][0](y, pair[1]), zip(bounds, limits), x)


def formula_for(step: Apply) -> Formula | None:
    """A step as a function of the registers of its inputs, if it is elementwise."""
    node, inputs = step.node, read_by(step)
    if node.kind not in RULES or any(dtype_of(var) not in NATIVE_DTYPES for var in inputs):
        return None
    if node.kind in ("Sin", "Cos") and math.prod(shape_of(inputs[0])) > _MOST_SINES:
        return None
    if node.kind == "Cast":
        return partial(convert, source=dtype_of(inputs[0]), target=dtype_of(step.outputs[0]))
    if node.kind in ("Pow", "Clip"):
        return _power(step) if node.kind == "Pow" else _clip(step)
    if any(node.attributes.get(name, allowed[0]) not in allowed for name, allowed in _CHOICES.items()):
        return None
    formula = FORMULAS[dtype_of(inputs[-1]).kind].get(node.kind)
    return formula and partial(formula, **node.attributes)


def may_divide_by_zero(step: Apply) -> bool:
    if step.node.kind not in _DIVISIONS:
        return False
    divisor = read_by(step)[1]
    return dtype_of(divisor).kind != "f" and (divisor.constant is None or not divisor.constant.all())


def _elementwise(code: Code, step: Apply, *inputs: Tensor | None) -> Tensor | None:
    operands = [each for each in inputs if each is not None]
    if (formula := formula_for(step)) is None:
        return None
    if may_divide_by_zero(step):
        divisor = operands[1] = code.operand(operands[1], ())
        nonzero = fold(
            code, code.map(lambda x: x.differs(0), BOOL, divisor), range(len(divisor.shape)), operator.and_, 1
        )
        code.check(code.held(nonzero).register, step)
    return code.map(formula, dtype_of(step.outputs[0]), *operands)


RULES: dict[str, Any] = {"CastLike": lambda code, step, x, like: cast(code, x, like.dtype)} | dict.fromkeys(
    ["Cast", "Clip", *(k for table in FORMULAS.values() for k in table)], _elementwise
)
