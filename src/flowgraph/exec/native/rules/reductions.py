"""Reductions, and the ops that are made of them."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from flowgraph.control.structured import Apply, read_by
from flowgraph.exec.native.code import Code
from flowgraph.exec.native.library.emit import Index, Register
from flowgraph.exec.native.rules.elementwise import FORMULAS, cast, elementary
from flowgraph.exec.native.rules.folding import fold
from flowgraph.exec.native.shapes import shape_of
from flowgraph.exec.native.tensors import Held, Lazy, Tensor
from flowgraph.ir.dtypes import BOOL, INT64
from flowgraph.ops.common import axes_of, axis_of, integers

# Longer sums of float64 are left to the kernels, which add in blocks.
_LONGEST_SUM = 8192
# numpy searches many long rows faster, as it does so with vectors.
_LONGEST_SEARCH = 128


def _apply(code: Code, kind: str, *operands: Tensor) -> Tensor:
    return code.map(FORMULAS[operands[0].dtype.kind][kind], operands[0].dtype, *operands)


def computed(code: Code, tensor: Tensor) -> Tensor:
    """A form that can be read twice."""
    return code.stored(tensor) if isinstance(tensor, Lazy) else tensor


def _count(x: Tensor, axes: Collection[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def is_long_sum(x: Tensor, axes: Collection[int]) -> bool:
    longest = _LONGEST_SUM if len(x.shape) - 1 in axes else _LONGEST_SUM // 64
    return x.dtype == np.float64 and x.size > _LONGEST_SUM and _count(x, axes) > longest


def _wide(code: Code, x: Tensor) -> Tensor:
    return cast(code, x, np.dtype(np.float64)) if x.dtype.kind == "f" else x


def _sum(code: Code, x: Tensor, axes: Collection[int]) -> Tensor:
    """In float64, if the terms are floats."""
    total = fold(code, _wide(code, x), axes, operator.add, 0)
    # A sum starts from 0.0, so it is never -0.0.
    return code.map(lambda y: y + 0, total.dtype, total) if axes else total


def _indexes(code: Code, sizes: Sequence[int]) -> Iterator[tuple[Index, ...]]:
    if not sizes:
        yield ()
        return
    for first in code.loop(sizes[0]):
        yield from ((first, *rest) for rest in _indexes(code, sizes[1:]))


def _product(code: Code, x: Tensor, axes: Collection[int]) -> Tensor:
    """Floats in the order of their indexes, since another order may overflow."""
    if x.dtype.kind != "f":
        return fold(code, x, axes, operator.mul, 1)
    terms = code.contiguous(x)
    result = code.allocate(np.dtype(np.float64), tuple(1 if at in axes else n for at, n in enumerate(x.shape)))
    code.cost += 4 * x.size
    for outer in _indexes(code, result.shape):
        product = code.variable(code.number(1, "double"))
        for inner in _indexes(code, [size if axis in axes else 1 for axis, size in enumerate(x.shape)]):
            term = terms.at(*(inner[axis] if axis in axes else outer[axis] for axis in range(len(x.shape))))
            product.set(product.get() * code.held(_wide(code, term)).register)
        code.store(result.at(*outer), Held(result.dtype, (), (product.get(),)))
    return result


def _extreme(kind: str, code: Code, x: Tensor, axes: Collection[int]) -> Tensor:
    if x.dtype.kind in "iu":
        bounds: tuple[float, float] = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    else:
        bounds = (0, 1) if x.dtype == BOOL else (-math.inf, math.inf)
    return fold(code, x, axes, FORMULAS[x.dtype.kind][kind], bounds[kind == "Min"])


def mean(code: Code, x: Tensor, axes: Collection[int]) -> Tensor:
    total = _sum(code, x, axes)
    return cast(code, code.map(lambda total: total / _count(x, axes), total.dtype, total), x.dtype)


def _sum_of_squares(code: Code, x: Tensor, axes: Collection[int]) -> Tensor:
    wide = _wide(code, x)
    return _sum(code, code.map(lambda y: y * y, wide.dtype, wide), axes)


def _log_sum_exp(code: Code, x: Tensor, axes: Collection[int]) -> Tensor:
    x = computed(code, x)
    shift = computed(code, code.map(lambda y: (abs(y) < math.inf).where(y, 0), x.dtype, _extreme("Max", code, x, axes)))
    total = _sum(code, _apply(code, "Exp", _apply(code, "Sub", x, shift)), axes)
    return _apply(code, "Add", _apply(code, "Log", total), _wide(code, shift))


_EXACT: dict[str, Any] = {
    "ReduceSum": _sum,
    "ReduceMax": partial(_extreme, "Max"),
    "ReduceMin": partial(_extreme, "Min"),
    "ReduceProd": _product,
    "ReduceSumSquare": _sum_of_squares,
    "ReduceL1": lambda code, x, axes: _sum(code, _apply(code, "Abs", x), axes),
}
_REAL: dict[str, Any] = {
    "ReduceMean": mean,
    "ReduceL2": lambda code, x, axes: _apply(code, "Sqrt", _sum_of_squares(code, x, axes)),
    "ReduceLogSum": lambda code, x, axes: _apply(code, "Log", _sum(code, x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _reduce(code: Code, step: Apply, x: Tensor, _: Tensor | None = None) -> Tensor | None:
    node, given = step.node, [var.constant for var in read_by(step)[1:]]
    if (node.kind in _REAL and x.dtype.kind != "f") or (given and given[0] is None):
        return None
    axes = axes_of(integers(given[0]), len(x.shape)) if given and given[0] is not None else []
    axes = axes if axes or node.attributes["noop_with_empty_axes"] else list(range(len(x.shape)))
    if is_long_sum(x, axes) and node.kind not in ("ReduceMax", "ReduceMin", "ReduceProd"):
        return None
    result = cast(code, (_EXACT | _REAL)[node.kind](code, x, axes), x.dtype)
    kept = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return code.reshaped(result, result.shape if node.attributes["keepdims"] else kept)


def _unbroadcast(code: Code, step: Apply, x: Tensor, _: Tensor | None) -> Tensor | None:
    shape = shape_of(step.outputs[0])
    if read_by(step)[1].constant is None or np.broadcast_shapes(shape, x.shape) != x.shape:
        return None
    padded = (1,) * (len(x.shape) - len(shape)) + shape
    axes = [axis for axis, size in enumerate(padded) if size == 1]
    return None if is_long_sum(x, axes) else code.reshaped(cast(code, _sum(code, x, axes), x.dtype), shape)


def _softmax(code: Code, step: Apply, x: Tensor) -> Tensor | None:
    if is_long_sum(x, axes := [axis_of(step.node.attributes["axis"], len(x.shape))]):
        return None
    x = computed(code, x)
    shifted = _apply(code, "Sub", x, _extreme("Max", code, x, axes))
    powers = code.map(partial(elementary, "exp"), x.dtype, shifted)
    if step.node.kind == "LogSoftmax":
        rest = _sum(code, code.map(lambda y: y.equals(0).where(0, elementary("exp", y)), x.dtype, shifted), axes)
        peaks = _sum(code, cast(code, code.map(lambda y: y.equals(0), BOOL, shifted), x.dtype), axes)
        excess = code.map(lambda rest, peaks: rest + (peaks - 1), rest.dtype, rest, peaks)
        return _apply(code, "Sub", shifted, cast(code, _apply(code, "Log1p", excess), x.dtype))
    powers = computed(code, powers)
    return _apply(code, "Div", powers, cast(code, _sum(code, powers, axes), x.dtype))


def _position(code: Code, step: Apply, x: Tensor) -> Tensor | None:
    """The first NaN wins, as in numpy."""
    given = step.node.attributes
    axis, is_backwards = axis_of(given["axis"], len(x.shape)), given["select_last_index"]
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if math.prod(after) == 1 and length > _LONGEST_SEARCH and x.size > _LONGEST_SEARCH**2:
        return None
    rows = code.contiguous(x).reshaped((math.prod(before), length, math.prod(after)))
    result = code.allocate(INT64, (rows.shape[0], rows.shape[2]))
    beats = FORMULAS[x.dtype.kind]["Greater" if step.node.kind == "ArgMax" else "Less"]
    code.cost += 4 * x.size
    for outer in code.loop(rows.shape[0]):
        for inner in code.loop(rows.shape[2]):
            first = length - 1 if is_backwards else 0
            best, found = (
                code.variable(code.held(rows.at(outer, first, inner)).register),
                code.variable(code.number(first)),
            )
            for count in code.loop(length, start=1):
                index: Register = code.alike(first - count if is_backwards else count)[0]
                value, record = code.held(rows.at(outer, index, inner)).register, best.get()
                wins = beats(value, record) | (value.differs(value) & record.equals(record))
                best.set(wins.where(value, record))
                found.set(wins.where(index, found.get()))
            code.store(result.at(outer, inner), Held(INT64, (), (found.get(),)))
    return result.reshaped((*before, *[1] * bool(given["keepdims"]), *after))


def _assert(code: Code, step: Apply, condition: Tensor, *data: Tensor | None) -> list[Tensor]:
    holds = code.held(_extreme("Min", code, condition := computed(code, condition), range(len(condition.shape))))
    code.check(holds.register, step, {at: each for at, each in enumerate([condition, *data]) if each is not None})
    return []


RULES: dict[str, Any] = {
    **dict.fromkeys([*_EXACT, *_REAL], _reduce),
    **dict.fromkeys(["Softmax", "LogSoftmax"], _softmax),
    **dict.fromkeys(["ArgMax", "ArgMin"], _position),
    "flowgraph.Assert": _assert,
    "flowgraph.Unbroadcast": _unbroadcast,
}
