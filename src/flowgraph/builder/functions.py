"""numpy's functions on tensors, by numpy's names. Operators, methods and `np.sin(tensor)` all end here."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from flowgraph.builder.indexing import getitem
from flowgraph.builder.operands import Operand, call, constant_array, fits
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.dtypes import BOOL, INT64, DType, as_dtype, kind_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import PENDING, Value

Axis = int | Sequence[int] | None


def astype(b: Wiring, x: Operand, dtype: Any) -> Any:
    x = x if isinstance(x, Value) else b.literal(x)
    return x if x.dtype is not None and x.dtype == as_dtype(dtype) else b.op("Cast", x, to=as_dtype(dtype))


def _kind(x: Operand) -> str | None:
    return kind_of(x.dtype) if isinstance(x, Value) and x.dtype is not None else None


def _is_narrow_integer(x: Value) -> bool:
    return _kind(x) in ("bool", "int") and x.dtype is not None and x.dtype.itemsize < 4


def _promoted(b: Wiring, operands: Sequence[Operand]) -> list[Operand]:
    """Widens tensors within their kind, and integers for a float literal. Other mixes are left for the op to refuse."""
    dtypes: list[DType] = [x.dtype for x in operands if isinstance(x, Value) and x.dtype is not None]
    if len({kind_of(dtype) for dtype in dtypes}) != 1 or any(dtype.kind not in "biuf" for dtype in dtypes):
        return list(operands)
    common = np.result_type(*dtypes)
    for literal in (constant_array(x) for x in operands if not isinstance(x, Value | None)):
        if literal.dtype.kind in "if" and kind_of(literal.dtype) != kind_of(common) and not fits(literal, common):
            common = np.result_type(common, literal.dtype)
    return [astype(b, x, common) if isinstance(x, Value) and x.dtype is not None else x for x in operands]


def _elementwise(op: str, b: Wiring, /, *operands: Operand, **attributes: Any) -> Any:
    return b.op(op, *_promoted(b, operands), **attributes)


def _floating(op: str, b: Wiring, *operands: Operand) -> Any:
    operands = tuple(_promoted(b, operands))
    return b.op(op, *(astype(b, x, "float64") if _kind(x) in ("bool", "int") else x for x in operands))


def _power(b: Wiring, base: Operand, exponent: Operand) -> Any:
    """Pow lets the two dtypes differ and keeps that of the base, so a literal base is given the exponent's here."""
    base, exponent = _promoted(b, [base, exponent])
    if not isinstance(base, Value):
        base = b.op("CastLike", base, exponent) if exponent.dtype is None else b.literal(base, exponent.dtype)
    elif _kind(base) == "int" and _kind(exponent) == "float":
        base = astype(b, base, "float64")
    elif not isinstance(exponent, Value) and base.dtype is not None and fits(constant_array(exponent), base.dtype):
        exponent = b.literal(exponent, base.dtype)
    return b.op("Pow", base, exponent)


def _rounding(op: str, b: Wiring, x: Operand) -> Any:
    return x if _kind(x) in ("bool", "int") else b.op(op, x)


def _round(b: Wiring, x: Value, decimals: int = 0) -> Any:
    if decimals == 0:
        return _rounding("Round", b, x)
    rounded = b.op("Round", x * 10.0**decimals) / 10.0**decimals
    return astype(b, b.op("Round", rounded), x.dtype) if _kind(x) == "int" else rounded


def _bitwise(op: str, b: Wiring, *operands: Operand) -> Any:
    return _elementwise(op if any(_kind(x) == "bool" for x in operands) else f"Bitwise{op}", b, *operands)


def _logical(op: str, b: Wiring, *operands: Operand) -> Any:
    return b.op(op, *(astype(b, x, BOOL) for x in operands))


def _integers(b: Wiring, sizes: Any) -> Any:
    """A shape or a list of axes as a vector. Its entries may be tensors."""
    if isinstance(sizes, Value):
        return b.op("Reshape", astype(b, sizes, INT64), [-1])
    entries = list(sizes) if isinstance(sizes, list | tuple | range | np.ndarray) else [sizes]
    if any(isinstance(each, Value) for each in entries):
        return b.op("Concat", *(_integers(b, each) for each in entries), axis=0)
    return b.literal(entries, INT64)


def _reduce(op: str, b: Wiring, x: Value, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    x = x if dtype is None else astype(b, x, dtype)
    if op == "ReduceMean" and _kind(x) in ("bool", "int"):
        x = astype(b, x, "float64")
    elif op in ("ReduceSum", "ReduceProd") and _is_narrow_integer(x):
        x = astype(b, x, INT64)
    axes = None if axis is None else _integers(b, axis)
    result = b.op(op, x, axes, keepdims=keepdims, noop_with_empty_axes=axis is not None)
    if op == "ReduceMean" and _kind(x) == "float":
        # The op gives 0 for the mean of nothing, and numpy NaN.
        return b.op("Where", x.size == 0, math.nan, result)
    return result


def _arg(op: str, b: Wiring, x: Value, axis: int | None = None, *, keepdims: bool = False) -> Any:
    x = astype(b, x, "uint8") if _kind(x) == "bool" else x
    if axis is not None:
        return b.op(op, x, axis=axis, keepdims=keepdims)
    position = b.op(op, x.ravel(), axis=0, keepdims=False)
    return position.reshape(np.ones_like(b.op("Shape", x))) if keepdims else position


def _variance(b: Wiring, x: Value, axis: Axis = None, *, keepdims: bool = False) -> Any:
    mean = x.mean(axis, keepdims=True)
    centred = astype(b, x, mean.dtype or "float64") - mean
    return (centred * centred).mean(axis, keepdims=keepdims)


def _norm(b: Wiring, x: Value, ord: None = None, axis: Axis = None, keepdims: bool = False) -> Any:
    if ord is not None:
        raise BuildError("Only the default order of `norm` works on tensors. Write others with `abs`, `sum` and `max`.")
    x = astype(b, x, "float64") if _kind(x) in ("bool", "int") else x
    return b.op("Sqrt", (x * x).sum(axis, keepdims=keepdims))


def _rank(x: Value, function: str) -> int:
    if x.ndim is None:
        raise BuildError(f"`{function}` needs the rank of {x!r}. Give its placeholder a shape, or use `b.op`.")
    return x.ndim


def _axis(x: Value, axis: Any, rank: int) -> int:
    """An axis, counted from the front."""
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise BuildError(f"{axis!r} is not one of {rank} axes of {x!r}. Give an integer from {-rank} to {rank - 1}.")
    return int(axis) % rank


def _transpose(b: Wiring, x: Value, axes: Sequence[int] | None = None) -> Any:
    return b.op("Transpose", x, perm=None if axes is None else [_axis(x, axis, len(axes)) for axis in axes])


def _swapaxes(b: Wiring, x: Value, first: int, second: int) -> Any:
    axes = list(range(_rank(x, "swapaxes")))
    first, second = _axis(x, first, len(axes)), _axis(x, second, len(axes))
    axes[first], axes[second] = axes[second], axes[first]
    return _transpose(b, x, axes)


def _dot(b: Wiring, x: Operand, y: Operand) -> Any:
    ranks = [each.ndim if isinstance(each, Value) else np.ndim(each) for each in (x, y)]
    if (ranks[1] or 0) > 2:
        raise BuildError("`dot` of tensors takes a second operand of rank 2 at most. Use `@` or `np.einsum`.")
    return _elementwise("Mul" if 0 in ranks else "MatMul", b, x, y)


def _concatenate(b: Wiring, parts: Sequence[Operand], axis: int | None = 0) -> Any:
    if axis is None:
        return _concatenate(b, [np.ravel(x) for x in parts])
    return _elementwise("Concat", b, *parts, axis=axis)


def _stack(b: Wiring, parts: Sequence[Operand], axis: int = 0) -> Any:
    raised = [b.op("Unsqueeze", x, [axis]) if isinstance(x, Value) else np.expand_dims(x, axis) for x in parts]
    return _concatenate(b, raised, axis)


def _split(b: Wiring, x: Value, sections: int | Sequence[int], axis: int = 0) -> Any:
    if isinstance(sections, int | np.integer):
        return [x] if sections == 1 else b.op("Split", x, axis=axis, num_outputs=sections)
    bounds = [None, *sections, None]
    return [_along(x, axis, slice(start, stop)) for start, stop in pairwise(bounds)]


def _along(x: Value, axis: int, index: Any) -> Value:
    whole = slice(None)
    return x[(*[whole] * axis, index)] if axis >= 0 else x[(..., index, *[whole] * (-axis - 1))]


def _roll(b: Wiring, x: Value, shift: int, axis: int | None = None) -> Any:
    if axis is None:
        return _roll(b, x, shift, 0) if x.ndim == 1 else _roll(b, x.ravel(), shift, 0).reshape(b.op("Shape", x))
    size = b.op("Gather", b.op("Shape", x), axis)
    return b.op("Gather", x, (b.op("Range", 0, size, 1) - shift) % np.maximum(size, 1), axis=axis)


def _full_like(b: Wiring, x: Value, fill_value: Operand, dtype: Any = None) -> Any:
    if isinstance(fill_value, Value) or (dtype is None and x.dtype is None):
        filler = b.op("CastLike", fill_value, x) if dtype is None else astype(b, fill_value, dtype)
        return b.op("Expand", filler, b.op("Shape", x))
    fill = constant_array(fill_value).astype(x.dtype if dtype is None else as_dtype(dtype))
    if fill.ndim:
        return b.op("Expand", fill, b.op("Shape", x))
    return b.op("ConstantOfShape", b.op("Shape", x), value=fill.reshape(1))


def _clip(
    b: Wiring, x: Operand, a_min: Operand = None, a_max: Operand = None, *, min: Operand = None, max: Operand = None
) -> Any:
    """numpy has two names for each bound."""
    for op, bound in (("Max", a_min), ("Max", min), ("Min", a_max), ("Min", max)):
        x = x if bound is None else _elementwise(op, b, x, bound)
    return x


def _cumsum(b: Wiring, x: Value, axis: int | None = None) -> Any:
    x = astype(b, x, INT64) if _is_narrow_integer(x) else x
    return b.op("CumSum", x.ravel() if axis is None else x, axis or 0)


def _take(b: Wiring, x: Operand, indices: Operand, axis: int | None = None) -> Any:
    return b.op("Gather", b.op("Reshape", x, [-1]) if axis is None else x, indices, axis=axis or 0)


_ELEMENTWISE = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "floor_divide": "flowgraph.FloorDiv", "remainder": "Mod",
    "matmul": "MatMul", "maximum": "Max", "minimum": "Min", "less": "Less", "greater": "Greater",
    "less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual", "equal": "Equal", "negative": "Neg",
    "positive": "Identity", "absolute": "Abs", "sign": "Sign",
}  # fmt: skip
_FLOATING = {
    "divide": "Div", "reciprocal": "Reciprocal", "sqrt": "Sqrt", "exp": "Exp", "expm1": "Expm1", "log": "Log",
    "log1p": "Log1p", "sin": "Sin", "cos": "Cos", "tan": "Tan", "arcsin": "Asin", "arccos": "Acos", "arctan": "Atan",
    "sinh": "Sinh", "cosh": "Cosh", "tanh": "Tanh", "arcsinh": "Asinh", "arccosh": "Acosh", "arctanh": "Atanh",
    "isnan": "IsNaN", "isinf": "IsInf", "log2": "Log2", "log10": "Log10", "arctan2": "Atan2", "hypot": "Hypot",
}  # fmt: skip
_BY_OP: list[tuple[Callable[..., Any], dict[str, str]]] = [
    (_elementwise, _ELEMENTWISE),
    (_floating, _FLOATING),
    (_rounding, {"floor": "Floor", "ceil": "Ceil", "rint": "Round"}),
    (_bitwise, {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "invert": "Not"}),
    (_logical, {"logical_and": "And", "logical_or": "Or", "logical_xor": "Xor", "logical_not": "Not"}),
    (_reduce, {"sum": "ReduceSum", "prod": "ReduceProd", "mean": "ReduceMean", "max": "ReduceMax", "min": "ReduceMin"}),
    (_reduce, {"amax": "ReduceMax", "amin": "ReduceMin"}),
    (_arg, {"argmax": "ArgMax", "argmin": "ArgMin"}),
]
# Each takes a builder, then numpy's own arguments.
_TABLE: dict[str, Callable[..., Any]] = {
    **{name: partial(function, op) for function, ops in _BY_OP for name, op in ops.items()},
    "any": lambda b, x, axis=None, *, keepdims=False: astype(b, x, BOOL).max(axis, keepdims=keepdims),
    "all": lambda b, x, axis=None, *, keepdims=False: astype(b, x, BOOL).min(axis, keepdims=keepdims),
    "astype": astype,
    "broadcast_to": lambda b, x, shape: b.op("Expand", x, _integers(b, shape)),
    "clip": _clip,
    "concatenate": _concatenate,
    "cumsum": _cumsum,
    "dot": _dot,
    "einsum": lambda b, equation, *operands: _elementwise("Einsum", b, *operands, equation=equation),
    "expand_dims": lambda b, x, axis: b.op("Unsqueeze", x, _integers(b, axis)),
    "fmod": partial(_elementwise, "Mod", fmod=1),
    "full_like": _full_like,
    "getitem": getitem,
    "isfinite": lambda b, x: ~(_floating("IsNaN", b, x) | _floating("IsInf", b, x)),
    "left_shift": partial(_elementwise, "BitShift", direction="LEFT"),
    "norm": _norm,
    "not_equal": lambda b, x, y: ~_elementwise("Equal", b, x, y),
    "ones_like": lambda b, x, dtype=None: _full_like(b, x, 1, dtype),
    "outer": lambda b, x, y: np.reshape(x, (-1, 1)) * np.reshape(y, (1, -1)),
    "power": _power,
    "ravel": lambda b, x: b.op("Reshape", x, [-1]),
    "reshape": lambda b, x, shape: b.op("Reshape", x, _integers(b, shape), allowzero=1),
    "right_shift": partial(_elementwise, "BitShift", direction="RIGHT"),
    "roll": _roll,
    "round": _round,
    "shape": lambda b, x: b.op("Shape", x),
    "size": lambda b, x: b.op("Size", x),
    "split": _split,
    "square": lambda b, x: x * x,
    "squeeze": lambda b, x, axis=None: b.op("Squeeze", x, None if axis is None else _integers(b, axis)),
    "stack": _stack,
    "std": lambda b, x, axis=None, *, keepdims=False: b.op("Sqrt", _variance(b, x, axis, keepdims=keepdims)),
    "swapaxes": _swapaxes,
    "take": _take,
    "transpose": _transpose,
    "var": _variance,
    "where": lambda b, test, x, y: b.op("Where", astype(b, test, BOOL), *_promoted(b, [x, y])),
    "zeros_like": lambda b, x, dtype=None: _full_like(b, x, 0, dtype),
}


def _on_tensors(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a function a builder for the graph of its tensors, and makes it one edit."""

    def on_tensors(*arguments: Any, **options: Any) -> Any:
        given = [*arguments, *options.values()]
        flat = [each for entry in given for each in (entry if isinstance(entry, list | tuple) else [entry])]
        tensors = [each for each in flat if isinstance(each, Value) and each is not PENDING]
        if not tensors:
            raise BuildError(f"`{name}` has only PENDING operands, which belong to no graph. Use `b.op`.")
        b = Wiring(tensors[0].node.graph)
        with b.graph.transaction():
            return call(function, f"On tensors, `{name}` takes only its usual arguments", b, *arguments, **options)

    return on_tensors


def functions() -> dict[str, Callable[..., Any]]:
    return {name: _on_tensors(name, function) for name, function in _TABLE.items()} | {"emitter": Wiring}
