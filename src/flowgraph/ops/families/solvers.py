"""Linear algebra that TensorFlow has and ONNX lacks. The last two axes are the matrix, and the others broadcast."""

from __future__ import annotations

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.graph import Node
from flowgraph.ir.types import Type
from flowgraph.ops.families.nn_common import tensor
from flowgraph.ops.signatures import like_first_input, own_op

LAPACK_FLOATS = frozenset({"float32", "float64"})


def _solution_type(node: Node) -> list[Type]:
    a, b = node.wired_inputs()
    if a.static_shape is None or b.static_shape is None:
        return [tensor(b.dtype, None)]
    stacked = (
        b.static_shape[:-2]
        if len(a.static_shape) == 2
        else (None,) * (max(len(a.static_shape), len(b.static_shape)) - 2)
    )
    return [tensor(b.dtype, (*stacked, *b.static_shape[-2:]))]


@own_op("Solve", "a: T, b: T -> x: T", _solution_type, T=LAPACK_FLOATS)
def solve(a: Array, b: Array) -> Array:
    """The matrix `x` for which `a @ x` is `b`. A singular `a` is an error."""
    if b.ndim < 2:
        raise ValueError(f"the right-hand side needs rank 2 or more, but has rank {b.ndim}")
    return np.linalg.solve(a, b)


@own_op("SolveTriangle", "a: T, b: T -> x: T", _solution_type, T=LAPACK_FLOATS)
def solve_triangle(a: Array, b: Array, *, upper: int = 0) -> Array:
    """Solve by substitution, which reads one triangle of `a`. A zero on its diagonal gives infinities or NaN."""
    if min(a.ndim, b.ndim) < 2 or not a.shape[-2] == a.shape[-1] == b.shape[-2]:
        raise ValueError("it needs a square matrix, and a right-hand side with as many rows")
    size = a.shape[-1]
    x = np.empty((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]), b.dtype)
    for k in range(size)[:: -1 if upper else 1]:
        row, solved = slice(k, k + 1), slice(k + 1, size) if upper else slice(k)
        x[..., row, :] = (b[..., row, :] - a[..., row, solved] @ x[..., solved, :]) / a[..., row, row]
    return x


@own_op("Cholesky", "a: T -> lower: T", like_first_input, T=LAPACK_FLOATS)
def cholesky(a: Array, *, or_nan: int = 0) -> Array:
    """The triangle for which `lower @ lower.T` is the positive definite `a`. Only the lower half of `a` is read.

    Another matrix fails or, with `or_nan`, gives a triangle of NaN.
    """
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        if not or_nan or a.ndim < 2 or a.shape[-1] != a.shape[-2]:
            raise
    return np.stack([cholesky(each, or_nan=1) for each in a]) if a.ndim > 2 else np.tril(np.full_like(a, np.nan))
