"""Orthogonal factorizations, as loops over all matrices at once, in float64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from flowgraph.formats.export.draft import COUNT, Draft
from flowgraph.formats.export.rules import rewrites
from flowgraph.ir.graph import Node, Value
from flowgraph.ops.families.factorizations import LEAST_SQUARE, MOST_SWEEPS, with_settled_signs


def _peak(x: Any, axes: Any) -> Any:
    """What to divide by, so that no square overflows."""
    peak = abs(x).max(axes, keepdims=True, initial=0)
    return np.where(peak > 0, peak, 1)


@rewrites("flowgraph.Qr")
def _qr(b: Draft, node: Node) -> Any:
    """Householder's method. Each reflection's normal takes the place of a column in a second matrix."""
    a: Any = node.input(0).astype(float)
    width = b.shape(a)[-1]
    rows, columns = b.range(b.shape(a)[-2])[:, None], b.range(width)

    def reflected(x: Any, normal: Any) -> Any:
        return x - 2 * normal * (normal * x).sum(-2, keepdims=True)

    def triangulate(k: Value, state: list[Value]) -> Any:
        r, normals = state
        column = np.where(rows < k, 0, r[..., k, None])
        column = column / _peak(column, -2)
        length = np.linalg.vector_norm(column, axis=-2, keepdims=True)
        normal = np.where(rows == k, column + np.copysign(length, column), column)
        has_tail = ((rows > k) & (column != 0)).any(-2, keepdims=True)
        normal = np.where(has_tail, normal / np.linalg.vector_norm(normal, axis=-2, keepdims=True), 0)
        return None, [reflected(r, normal), np.where(columns == k, normal, normals)]

    r, normals = b.loop(width, None, [a, a], [a.type] * 2, triangulate)
    start = b.op("Expand", (rows == columns).astype(float), b.shape(a))
    [q] = b.loop(width, None, [start], [a.type], lambda k, q: (None, [reflected(q[0], normals[..., -1 - k, None])]))
    return [each.astype(node.input(0).dtype) for each in (q, np.where(rows > columns, 0, r)[..., :width, :])]


@rewrites("Det")
def _det(b: Draft, node: Node) -> Any:
    """onnxruntime has it only in float32."""
    if node.input(0).dtype != np.float64 or node.input(0).ndim is None:
        return None
    sign, logarithm = b.op("flowgraph.LogDet", node.input(0))
    return sign * np.exp(logarithm)


@rewrites("flowgraph.Svd")
def _svd(b: Draft, node: Node) -> Any:
    """Jacobi's method. In round k column j is turned with column k - j, so that each pair meets once in a sweep."""
    a: Any = node.input(0).astype(float)
    height, width, peak = b.shape(a)[-2], b.shape(a)[-1], _peak(a, (-2, -1))
    own, noise = b.range(width), np.sqrt(height) * math.ulp(1)
    identity = b.op("Expand", (own[:, None] == own).astype(float), b.vector(b.shape(a)[:-2], 1, 1))
    start: Any = np.concatenate([a / peak, identity], -2)

    def turn(k: Value, state: list[Any]) -> Any:
        both, quiet = state
        partner = (k - own) % width
        columns = both[..., :height, :]
        one, cross = ((columns * x).sum(-2, keepdims=True) for x in (columns, columns[..., partner]))
        other = one[..., partner]
        # The two of a pair must decide alike, however the sums were rounded.
        cross = (cross + cross[..., partner]) / 2
        turns = (abs(cross) > noise * np.sqrt(one * other)) & (np.minimum(one, other) > LEAST_SQUARE) & (partner != own)
        ratio = (other - one) / (2 * cross)
        sign = np.sign(np.where(ratio == 0, partner - own, ratio))
        slope = np.where(turns, sign / (abs(ratio) + np.sqrt(1 + ratio * ratio)), 0)
        quiet = np.where(turns.any(), 0, quiet + 1)
        return quiet < width, [(both - slope * both[..., partner]) / np.sqrt(1 + slope * slope), quiet]

    both: Any = b.loop(MOST_SWEEPS * width, b.literal(True), [start, b.literal(0)], [start.type, COUNT], turn)[0]
    lengths = np.linalg.vector_norm(both[..., :height, :], axis=-2, keepdims=True)
    order = (-lengths).argsort()
    both = np.take_along_axis(both, order, -1)
    q, r = b.op("flowgraph.Qr", both[..., :height, :])
    u = np.where(np.linalg.diagonal(r)[..., None, :] < 0, -q, q)
    s = (np.take_along_axis(lengths, order, -1) * peak)[..., 0, :]
    return [each.astype(node.input(0).dtype) for each in with_settled_signs(u, s, both[..., height:, :].mT, own)]
