"""Orthogonal factorizations, and what follows from them. The last two axes are the matrix."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Emitter, TypeRule
from flowgraph.ir.types import Type
from flowgraph.ops.families.nn_common import tensor
from flowgraph.ops.families.solvers import LAPACK_FLOATS
from flowgraph.ops.registry import OWN, decomposition
from flowgraph.ops.signatures import own_op

NOT_FINITE = "SVD did not converge"
# Jacobi's method, by which other engines find singular values: its most sweeps, and the least square that it trusts.
MOST_SWEEPS, LEAST_SQUARE = 60, 1e-140


def _shaped(*results: str) -> TypeRule:
    """Each result has the first input's leading axes, and then one of its height or width for each `h` or `w`."""

    def infer(node: Node) -> list[Type]:
        dtype, shape = node.input(0).dtype, node.input(0).static_shape
        if shape is None or len(shape) < 2:
            return [tensor(dtype, None)] * len(results)
        return [tensor(dtype, (*shape[:-2], *(shape["hw".index(axis) - 2] for axis in each))) for each in results]

    return infer


def _tall(a: Array) -> Array:
    if a.ndim < 2 or a.shape[-2] < a.shape[-1]:
        raise ValueError(f"it needs matrices with no more columns than rows, but has the shape {a.shape}")
    return a


def _finite(a: Array) -> Array:
    if not np.isfinite(a).all():
        raise ValueError(NOT_FINITE)
    return a


@own_op("Qr", "a: T -> q: T, r: T", _shaped("hw", "ww"), T=LAPACK_FLOATS)
def qr(a: Array) -> tuple[Array, ...]:
    """Orthonormal columns and an upper triangle with the product `a`, by Householder's method. `a` is not wide."""
    return tuple(np.linalg.qr(_tall(a)))


@own_op("Svd", "a: T -> u: T, s: T, vh: T", _shaped("hw", "w", "ww"), T=LAPACK_FLOATS)
def svd(a: Array) -> tuple[Array, ...]:
    """Factors for which `u * s @ vh` is `a`, which is not wide. `s` falls.

    Each row of `vh` has the sign that makes its product with `1 / sqrt(arange(width) + pi)` positive.
    """
    u, s, vh = np.linalg.svd(_finite(_tall(a)), full_matrices=False)
    return with_settled_signs(u, s, vh, np.arange(a.shape[-1]))


def with_settled_signs(u: Any, s: Any, vh: Any, columns: Any) -> tuple[Any, ...]:
    """Hardly any row is at a right angle to these weights, so rounding does not decide."""
    is_flipped = vh @ (1 / np.sqrt(columns + math.pi)) < 0
    return np.where(is_flipped[..., None, :], -u, u), s, np.where(is_flipped[..., None], -vh, vh)


@own_op("PseudoInverse", "a: T, cutoff: T -> inverse: T", _shaped("wh"), T=LAPACK_FLOATS)
def pseudo_inverse(a: Array, cutoff: Array) -> Array:
    """Moore and Penrose's. Singular values up to `cutoff` times the largest count as 0."""
    return np.linalg.pinv(_finite(a), cutoff)


@decomposition("PseudoInverse", domain=OWN)
def _by_singular_values(b: Emitter, a: Any, cutoff: Any) -> Any:
    if a.ndim is None or a.ndim < 2:
        return None
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return vh.mT @ (np.where(s > cutoff[..., None] * s[..., :1], 1 / s, 0)[..., None] * u.mT)


@own_op("LogDet", "a: T -> sign: T, logarithm: T", _shaped("", ""), T=LAPACK_FLOATS)
def log_det(a: Array) -> tuple[Array, ...]:
    """The sign of the determinant, and the logarithm of its size."""
    return tuple(np.linalg.slogdet(a))


@decomposition("LogDet", domain=OWN)
def _by_reflections(b: Emitter, a: Any) -> Any:
    """The determinant of an orthogonal matrix is 1 or -1, and float32 is enough to tell which."""
    if a.ndim is None or a.ndim < 2:
        return None
    q, r = b.op("flowgraph.Qr", a)
    diagonal, turn = np.linalg.diagonal(r), np.sign(b.op("Det", q.astype("float32")))
    return turn.astype(a.dtype) * np.sign(diagonal).prod(-1), np.log(abs(diagonal)).sum(-1)
