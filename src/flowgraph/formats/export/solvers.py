"""Linear systems, as loops that finish one column of every matrix in each trip."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from flowgraph.formats.export.draft import Draft
from flowgraph.formats.export.rules import rewrites
from flowgraph.ir.graph import Node, Value


def _for_each_column(b: Draft, count: Value, matrix: Value, step: Callable[[Value, Value], Value]) -> Value:
    return b.loop(count, None, [matrix], [matrix.type], lambda k, state: (None, [step(state[0], k)]))[0]


def _column(b: Draft, matrix: Value, k: Value) -> Any:
    return b.op("Gather", matrix, b.vector(k), axis=-1)


def _row(b: Draft, matrix: Value, k: Value) -> Any:
    return b.op("Gather", matrix, b.vector(k), axis=-2)


@rewrites("flowgraph.Solve")
def _solve(b: Draft, node: Node) -> Any:
    """Gauss-Jordan elimination with partial pivoting, on the matrix and the right-hand sides next to each other."""
    parts = node.wired_inputs()
    size = b.shape(parts[0])[-1]
    rows = b.range(size)[:, None]

    def eliminate(table: Value, k: Value) -> Any:
        best = np.where(rows < k, -1, abs(_column(b, table, k))).argmax(-2, keepdims=True)
        current = _row(b, table, k)
        pivot = b.op("GatherElements", table, b.op("Expand", best, b.shape(current)), axis=-2)
        pivot, swapped = pivot / _column(b, pivot, k), b.op("Where", rows == best, current, table)
        return np.where(rows == k, pivot, swapped - _column(b, swapped, k) * pivot)

    stacked = [b.op("Expand", x, b.vector(b.shape(other)[:-1], 1)) for x, other in zip(parts, parts[::-1])]
    table = _for_each_column(b, size, b.op("Concat", *stacked, axis=-1), eliminate)
    return b.op("Slice", table, b.vector(size), b.shape(table)[-1:], [-1])


@rewrites("flowgraph.SolveTriangle")
def _solve_triangle(b: Draft, node: Node) -> Any:
    (matrix, sides), upper = node.wired_inputs(), node.attributes["upper"]
    size = b.shape(matrix)[-1]
    rows = b.range(size)[:, None]

    def substitute(table: Value, trip: Value) -> Any:
        k = size - 1 - trip if upper else trip
        column = _column(b, matrix, k)
        solved = _row(b, table, k) / _row(b, column, k)
        return np.where(rows == k, solved, np.where(rows < k if upper else rows > k, table - column * solved, table))

    return _for_each_column(b, size, b.op("Expand", sides, b.vector(b.shape(matrix)[:-1], 1)), substitute)


@rewrites("flowgraph.Cholesky")
def _cholesky(b: Draft, node: Node) -> Any:
    size = b.shape(node.input(0))[-1]
    places = b.range(size)

    def reduce(matrix: Value, k: Value) -> Any:
        column = _column(b, matrix, k)
        column = np.where(places[:, None] < k, 0, column / np.sqrt(_row(b, column, k)))
        return np.where(places == k, column, matrix - column * column[..., None, :, 0])

    lower: Any = _for_each_column(b, size, node.input(0), reduce)
    if node.attributes.get("or_nan"):
        lower = np.where(np.isnan(lower).any((-2, -1), keepdims=True), np.nan, lower)
    return np.where(places[:, None] < places, 0, lower)
