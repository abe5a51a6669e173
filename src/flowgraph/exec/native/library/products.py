"""MatMul and Gemm."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from flowgraph.exec.native.library.routine import Routine, Spec
from flowgraph.exec.native.library.tiles import Matrix, Result, multiply
from flowgraph.exec.native.library.writer import MOST_WORK, Writer, all_one_float, strides_of
from flowgraph.ir.graph import Node
from flowgraph.ops.accumulation import PRODUCT_BLOCK

# The multiply-adds beyond which one product belongs to BLAS, which has threads and blocks for the caches.
_LARGEST = 2**22


def matmul(node: Node, inputs: Sequence[Spec | None], used: Sequence[bool]) -> Routine | None:
    a, b = inputs
    if not (a and b and a.shape and b.shape and all_one_float(a, b)):
        return None
    *a_batch, m, k = a.shape if len(a.shape) > 1 else (1, *a.shape)
    *b_batch, b_rows, n = b.shape if len(b.shape) > 1 else (*b.shape, 1)
    batch = _broadcast(a_batch, b_batch)
    if batch is None or k != b_rows:
        return None
    shape = (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])
    if math.prod(b_batch) == 1:
        m *= math.prod(a_batch)
        batch, a_batch, b_batch = (), [], []
    work = max(m, 1) * max(k, 1) * max(n, 1)
    if k > PRODUCT_BLOCK or work > _LARGEST or math.prod(batch) * work > MOST_WORK // 8:
        return None
    f = Writer("matmul", a.dtype, inputs, [Spec(a.dtype, shape)])
    for i, j, out in f.nest(batch, *(_broadcast_strides(each, len(batch)) for each in (a_batch, b_batch, batch))):
        left = Matrix.of_stack(f.inputs[0], m, k, i, a.constant)
        right = Matrix.of_stack(f.inputs[1], k, n, j, b.constant)
        multiply(f, left, right, Result(Matrix.of_stack(f.outputs[0], m, n, out)))
    return f.routine(math.prod(batch) * work // f.lanes)


def gemm(node: Node, inputs: Sequence[Spec | None], used: Sequence[bool]) -> Routine | None:
    a, b, c = (*inputs, None)[:3]
    if not (a and b and len(a.shape) == len(b.shape) == 2 and all_one_float(a, b, c)):
        return None
    options = node.attributes
    m, k = a.shape[::-1] if options["transA"] else a.shape
    b_rows, n = b.shape[::-1] if options["transB"] else b.shape
    work = max(m, 1) * max(k, 1) * max(n, 1)
    if k != b_rows or k > PRODUCT_BLOCK or work > _LARGEST or (c and _broadcast(c.shape, (m, n)) != (m, n)):
        return None
    f = Writer("gemm", a.dtype, inputs, [Spec(a.dtype, (m, n))])
    left = Matrix.of_stack(f.inputs[0], a.shape[0], a.shape[1], 0, a.constant)
    right = Matrix.of_stack(f.inputs[1], b.shape[0], b.shape[1], 0, b.constant)
    addend = None
    if c and options["beta"]:
        row_stride, column_stride = _broadcast_strides(c.shape, 2)
        addend = Matrix(f.inputs[2], m, n, row_stride, column_stride)
    result = Result(Matrix(f.outputs[0], m, n, n), addend, options["alpha"], options["beta"])
    multiply(
        f, left.transposed if options["transA"] else left, right.transposed if options["transB"] else right, result
    )
    return f.routine(work // f.lanes)


def _broadcast(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(first, second)
    except (ValueError, RuntimeError):  # The second is for more than 32 axes.
        return None


def _broadcast_strides(shape: Sequence[int], rank: int) -> list[int]:
    return [0] * (rank - len(shape)) + [0 if size == 1 else stride for size, stride in zip(shape, strides_of(shape))]
