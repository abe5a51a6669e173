"""The common elementwise ops. They carry their own schemas, so that a simple graph never imports onnx."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import BOOL, kind_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Kernel, Op, Trait
from flowgraph.ir.types import UNKNOWN, TensorType, Type, broadcast
from flowgraph.ops import registry
from flowgraph.ops.common import truncated
from flowgraph.ops.signatures import BOOLS, FLOATS, INDEXES, INTEGERS, NUMBERS, SIGNED, attributes_of, schema


def elementwise_type(node: Node) -> list[Type]:
    """The broadcast of the inputs, with the dtype that the schema gives the result."""
    if not node.inputs:
        raise BuildError("it needs at least one input.")
    signature = node.op.schema
    variable = signature.outputs[0].variable
    dtypes = [node.input(i).dtype for i in range(len(node.inputs)) if signature.input(i).variable == variable]
    dtype = BOOL if variable == "B" else next((each for each in dtypes if each is not None), None)
    shape = broadcast(node.input(i).static_shape for i in range(len(node.inputs)))
    return [UNKNOWN if dtype is None else TensorType(dtype, shape)]


def _is_integer_divisor(b: Array) -> bool:
    if b.dtype.kind not in "iu":
        return False
    if not (b.all() if b.ndim else b):
        raise ZeroDivisionError("integer division by zero")
    return True


def divide(a: Array, b: Array) -> Any:
    """Integers round towards zero."""
    return (a - np.fmod(a, b)) // b if _is_integer_divisor(b) else a / b


def floor_divide(a: Array, b: Array) -> Any:
    _is_integer_divisor(b)
    return a // b


def modulo(a: Array, b: Array, *, fmod: int = 0) -> Any:
    _is_integer_divisor(b)
    return np.fmod(a, b) if fmod else a % b


def power(x: Array, y: Array) -> Any:
    if kind_of(x.dtype) == kind_of(y.dtype) == "int":
        # A negative power is a fraction, which truncates to 0 unless the base is 1 or -1.
        whole = np.power(x.astype(np.uint64), np.where(y < 0, y & 1, y).astype(np.uint64)).astype(x.dtype)
        return np.where((y < 0) & (abs(x) != 1), x.dtype.type(0), whole)
    if x.dtype != y.dtype:
        wide = power(x.astype(np.float64), y.astype(np.float64))
        if kind_of(x.dtype) == "int":
            return truncated(wide, x.dtype, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        return wide.astype(x.dtype)
    if y.ndim == 0 and y == 2:
        return x * x
    if (y == 0.5).any() if y.ndim else y == 0.5:
        # For some shapes numpy takes a square root, which differs from a power at -0.0 and at -inf.
        x = np.where((y == 0.5) & ((x == 0) | np.isinf(x)), abs(x), x)
    return np.power(x, y)


def relu(x: Array) -> Any:
    zero = x.dtype.type(0)
    y = np.maximum(x, zero)
    y += zero  # numpy's maximum of two zeros may be either.
    return y


def sigmoid(x: Array) -> Any:
    if x.dtype.itemsize < 4:
        return sigmoid(x.astype(np.float32)).astype(x.dtype)
    y = np.reciprocal(np.exp(-x) + 1)
    # Where the power overflows, the result is subnormal but not yet 0.
    return y if (y.all() if y.ndim else y) else np.where(y == 0, np.exp(x), y)[()]


def _where(condition: Array, x: Array, y: Array) -> Any:
    if condition.ndim == 0 and x.shape == y.shape:
        return x if condition else y
    return np.where(condition, x, y)


_UNARY, _BINARY, _VARIADIC = "X: T -> Y: T", "A: T, B: T -> C: T", "data*: T -> result: T"
_COMPARISON = "A: T, B: T -> C: B"
_ANY = NUMBERS | BOOLS | {"string"}

# Name, version, signature, dtypes of T, kernel. Python's operators are far faster than ufuncs on numpy scalars.
_ROWS: list[tuple[str, int, str, frozenset[str], Kernel]] = [
    ("Add", 14, _BINARY, NUMBERS, operator.add),
    ("Sub", 14, _BINARY, NUMBERS, operator.sub),
    ("Mul", 14, _BINARY, NUMBERS, operator.mul),
    ("Div", 14, _BINARY, NUMBERS, divide),
    ("Mod", 28, _BINARY, NUMBERS, modulo),
    ("flowgraph.FloorDiv", 1, _BINARY, NUMBERS, floor_divide),
    ("Pow", 15, "X: T, Y: E -> Z: T", FLOATS | INDEXES, power),
    ("Min", 13, _VARIADIC, NUMBERS, lambda *data: reduce(np.minimum, data)),
    ("Max", 13, _VARIADIC, NUMBERS, lambda *data: reduce(np.maximum, data)),
    ("Sum", 13, _VARIADIC, FLOATS, lambda *data: reduce(operator.add, data)),
    ("Less", 13, _COMPARISON, NUMBERS, operator.lt),
    ("LessOrEqual", 16, _COMPARISON, NUMBERS, operator.le),
    ("Greater", 13, _COMPARISON, NUMBERS, operator.gt),
    ("GreaterOrEqual", 16, _COMPARISON, NUMBERS, operator.ge),
    ("Equal", 19, _COMPARISON, _ANY, operator.eq),
    ("And", 7, _COMPARISON, BOOLS, operator.and_),
    ("Or", 7, _COMPARISON, BOOLS, operator.or_),
    ("Xor", 7, _COMPARISON, BOOLS, operator.xor),
    ("Not", 1, _UNARY, BOOLS, operator.invert),
    ("BitwiseAnd", 18, _BINARY, INTEGERS, operator.and_),
    ("BitwiseOr", 18, _BINARY, INTEGERS, operator.or_),
    ("BitwiseXor", 18, _BINARY, INTEGERS, operator.xor),
    ("BitwiseNot", 18, _UNARY, INTEGERS, operator.invert),
    ("Where", 16, "condition: B, X: T, Y: T -> output: T", _ANY | {"complex64", "complex128"}, _where),
    ("Neg", 13, _UNARY, FLOATS | SIGNED, operator.neg),
    ("Abs", 13, _UNARY, NUMBERS, abs),
    ("Sign", 13, _UNARY, NUMBERS, np.sign),
    ("Relu", 14, _UNARY, FLOATS | SIGNED, relu),
    ("Floor", 13, _UNARY, FLOATS, np.floor),
    ("Ceil", 13, _UNARY, FLOATS, np.ceil),
    ("Round", 22, _UNARY, FLOATS, np.rint),
    ("Reciprocal", 13, _UNARY, FLOATS, np.reciprocal),
    ("Sqrt", 13, _UNARY, FLOATS, np.sqrt),
    ("Exp", 13, _UNARY, FLOATS, np.exp),
    ("Log", 13, _UNARY, FLOATS, np.log),
    ("flowgraph.Log2", 1, _UNARY, FLOATS, np.log2),
    ("flowgraph.Cbrt", 1, _UNARY, FLOATS, np.cbrt),
    ("flowgraph.Log10", 1, _UNARY, FLOATS, np.log10),
    ("flowgraph.Hypot", 1, _BINARY, FLOATS, np.hypot),
    ("flowgraph.Atan2", 1, _BINARY, FLOATS, np.arctan2),
    ("Sigmoid", 13, _UNARY, FLOATS, sigmoid),
    ("Sin", 22, _UNARY, FLOATS, np.sin),
    ("Cos", 22, _UNARY, FLOATS, np.cos),
    ("Tan", 22, _UNARY, FLOATS, np.tan),
    ("Asin", 22, _UNARY, FLOATS, np.arcsin),
    ("Acos", 22, _UNARY, FLOATS, np.arccos),
    ("Atan", 22, _UNARY, FLOATS, np.arctan),
    ("Sinh", 22, _UNARY, FLOATS, np.sinh),
    ("Cosh", 22, _UNARY, FLOATS, np.cosh),
    ("Tanh", 13, _UNARY, FLOATS, np.tanh),
    ("Asinh", 22, _UNARY, FLOATS, np.arcsinh),
    ("Acosh", 22, _UNARY, FLOATS, np.arccosh),
    ("Atanh", 22, _UNARY, FLOATS, np.arctanh),
]
_TRAITS = {
    "Div": Trait.DIVIDES, "Mod": Trait.DIVIDES, "FloorDiv": Trait.DIVIDES | Trait.FLAT,
    "Sign": Trait.FLAT, "Floor": Trait.FLAT, "Ceil": Trait.FLAT, "Round": Trait.FLAT, "Pow": Trait.INTEGER_DATA,
}  # fmt: skip

for _full_name, _since, _signature, _dtypes, _kernel in _ROWS:
    _domain, _, _name = _full_name.rpartition(".")
    _attributes = attributes_of(_kernel) if _kernel is modulo else {}
    _doc = f"Elementwise {_name}, with numpy's broadcasting." + " It rounds down." * (_kernel is floor_divide)
    _schema = schema(_signature, {"T": _dtypes, "B": BOOLS, "E": NUMBERS}, _attributes, _doc)
    _traits = Trait.ELEMENTWISE | Trait.SAFE | _TRAITS.get(_name, Trait.NONE)
    registry.add(Op(_domain, _name, _since, _schema, elementwise_type, registry.bind(_kernel), traits=_traits))
