"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from flowgraph.builder.operands import Operand, is_list
from flowgraph.builder.promotion import as_tensor, in_any_dtype, promoted
from flowgraph.builder.routines.table import Lifted, routine, rows
from flowgraph.builder.routines.tools import axes_in, rank, require, whole_number
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.errors import BuildError


@routine("dot")
def _dot(b: Wiring, x: Lifted, y: Lifted) -> Any:
    x, y = promoted(b, [x, y])
    if 0 in (x.ndim, y.ndim):
        return x * y
    if y.ndim in (1, 2):
        return x @ y
    # Each row of `x` meets each matrix of `y`, where `@` would pair them up.
    left, right = np.shape(x), np.shape(y)
    lines = np.reshape(x, np.concatenate([left[:-1], np.ones_like(right[1:]), left[-1:]]))
    return (lines @ y).reshape(np.concatenate([left[:-1], right[:-2], right[1:][-1:]]))


@routine("einsum")
def _einsum(b: Wiring, equation: str, *arrays: Lifted, optimize: Any = False) -> Any:
    if not (isinstance(equation, str) and arrays):
        raise BuildError("On tensors, `einsum` takes its subscripts first, as a string such as 'ij,j->i'.")
    return in_any_dtype(b, "Einsum", *promoted(b, arrays), equation=equation)


@routine("tensordot linalg.tensordot")
def _tensordot(b: Wiring, x: Lifted, y: Lifted, axes: Any = 2) -> Any:
    left, right = axes if is_list(axes) else (range(-whole_number("axes", axes, 0), 0), range(axes))
    left, right = axes_in(x, left), axes_in(y, right)
    count = require(b, len(left), len(left) == len(right), "`tensordot` takes as many axes of one as of the other")
    x, y = np.moveaxis(x, left, range(-count, 0)), np.moveaxis(y, right, range(count))
    outer, inner, others = x.shape[: x.ndim - count], x.shape[x.ndim - count :], y.shape[count:]
    for one, other in zip(inner, y.shape[:count]):
        x = require(b, x, one == other, "the axes that are summed must be of one size")
    product = x.reshape(math.prod(outer), math.prod(inner)) @ y.reshape(math.prod(inner), math.prod(others))
    return product.reshape([*outer, *others])


@routine("inner")
def _inner(b: Wiring, x: Lifted, y: Lifted) -> Any:
    return _tensordot(b, x, y, (-1, -1)) if rank(x) and rank(y) else x * y


@routine("outer linalg.outer")
def _outer(b: Wiring, x: Lifted, y: Lifted) -> Any:
    return x.ravel()[:, None] * y.ravel()


@routine("vdot")
def _vdot(b: Wiring, x: Lifted, y: Lifted) -> Any:
    return x.ravel() @ y.ravel()


@routine("vecdot linalg.vecdot")
def _vecdot(b: Wiring, x: Lifted, y: Lifted, *, axis: int = -1) -> Any:
    return (np.moveaxis(x, axis, -1)[..., None, :] @ np.moveaxis(y, axis, -1)[..., None])[..., 0, 0]


@routine("kron")
def _kron(b: Wiring, x: Lifted, y: Lifted) -> Any:
    count = max(rank(x), rank(y))
    x, y = (each[(None,) * (count - each.ndim)] for each in (x, y))
    product = x[(slice(None), None) * count] * y[(None, slice(None)) * count]
    return product.reshape([one * other for one, other in zip(x.shape, y.shape)])


@routine("cross linalg.cross")
def _cross(b: Wiring, x: Lifted, y: Lifted, *, axis: int = -1) -> Any:
    x, y = (np.moveaxis(each, axis, -1) for each in promoted(b, [x, y]))
    x, y = (require(b, each, each.shape[-1] == 3, "`cross` takes vectors of 3 elements") for each in (x, y))
    return np.moveaxis(x[..., [1, 2, 0]] * y[..., [2, 0, 1]] - x[..., [2, 0, 1]] * y[..., [1, 2, 0]], -1, axis)


@routine("trace")
def _trace(b: Wiring, x: Lifted, offset: Operand = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return x.diagonal(offset, axis1, axis2).sum(-1, dtype)


@routine("linalg.multi_dot")
def _multi_dot(b: Wiring, arrays: Lifted) -> Any:
    factors: Sequence[Any] = require(b, arrays, len(arrays) >= 2, "`multi_dot` takes at least two factors")
    # From the end that is a vector, each product is cheap.
    return reduce(lambda y, x: np.dot(x, y), factors[::-1]) if factors[-1].ndim == 1 else reduce(np.dot, factors)


rows({
    "linalg.matmul": lambda b, x, y: np.matmul(x, y),
    "linalg.trace": lambda b, x, *, offset=0, dtype=None: _trace(b, x, offset, -2, -1, dtype),
    "matvec": lambda b, x, y: (x @ as_tensor(b, y)[..., None])[..., 0],
    "vecmat": lambda b, x, y: (as_tensor(b, x)[..., None, :] @ y)[..., 0, :],
})  # fmt: skip
