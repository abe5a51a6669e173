"""Sums and matrix products that stay accurate however many terms they have, and along whichever axis."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ops.common import axes_of, widened

Axes = tuple[int, ...] | None

# The most terms that are added one after another in a sum of float64, and that BLAS adds in a product.
_SUM_BLOCK, PRODUCT_BLOCK = 128, 4096


def term_count(x: Array, axes: Axes) -> int:
    return x.size if axes is None else math.prod([x.shape[axis] for axis in axes])


def total(x: Array, axes: Axes, keepdims: Any = True) -> Any:
    """A sum, in float64 if the terms are floats. The caller rounds it, once."""
    if x.dtype != np.float64:
        x = widened(x)
        return np.add.reduce(x, axes, np.float64 if x.dtype.kind == "f" else None, keepdims=keepdims)
    if x.size > _SUM_BLOCK:
        chosen = axes_of(range(x.ndim) if axes is None else axes, x.ndim)
        # numpy adds pairwise only what lies side by side in memory.
        is_adjacent = x.flags.c_contiguous and min(chosen, default=x.ndim) == x.ndim - len(chosen)
        if not is_adjacent and term_count(x, axes) > _SUM_BLOCK:
            for axis in chosen:
                x = _blockwise_sum(x.swapaxes(0, axis)).swapaxes(0, axis)
    return np.add.reduce(x, axes, keepdims=keepdims)


def _blockwise_sum(x: Array) -> Any:
    """Along the first axis, which is kept."""
    while len(x) > _SUM_BLOCK:
        count, left_over = divmod(len(x), _SUM_BLOCK)
        sums = np.add.reduce(x[left_over:].reshape(_SUM_BLOCK, count, *x.shape[1:]))
        sums[0] += np.add.reduce(x[:left_over])
        x = sums
    return np.add.reduce(x, keepdims=True)


def average(x: Array, axes: Axes) -> Any:
    """The mean of float32 or float64, in that dtype and with the axes kept."""
    return (total(x, axes) / term_count(x, axes)).astype(x.dtype, copy=False)


def matrix_product(a: Array, b: Array) -> Any:
    """`a @ b`. A long inner axis of floats goes in blocks, whose products add up in float64."""
    if a.ndim > 2 and b.ndim == 2:
        # One large product is faster than one for each matrix of the batch.
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return matrix_product(rows, b).reshape(*a.shape[:-1], b.shape[1])
    depth = a.shape[-1] if a.ndim else 0
    if depth <= PRODUCT_BLOCK or a.dtype.kind != "f" or b.shape[-2:][:1] != (depth,):
        return np.matmul(a, b)
    blocks = (slice(start, start + PRODUCT_BLOCK) for start in range(0, depth, PRODUCT_BLOCK))
    parts = (a[..., block] @ (b[..., block, :] if b.ndim > 1 else b[block]) for block in blocks)
    result = next(parts).astype(np.float64, copy=False)
    for part in parts:
        result += part
    return result.astype(np.result_type(a, b), copy=False)
