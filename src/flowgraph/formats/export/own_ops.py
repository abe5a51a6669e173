"""flowgraph's own ops on tensors, in standard ops."""

from __future__ import annotations

from functools import reduce
from operator import and_
from typing import Any

import numpy as np

from flowgraph.formats.export.draft import Draft
from flowgraph.formats.export.rules import rewrites
from flowgraph.ir.dtypes import INT64
from flowgraph.ir.graph import Node, Value
from flowgraph.ir.types import fixed_shape


def is_integer(x: Value) -> bool:
    return x.dtype is not None and x.dtype.kind in "iu"


@rewrites("flowgraph.Unbroadcast")
def _unbroadcast(b: Draft, node: Node) -> Any:
    x, shape = node.wired_inputs()
    if shape.constant is not None and fixed_shape(x.type) == tuple(shape.constant):
        return x
    padded = b.vector(b.zeros(b.vector(b.size(b.shape(x)) - b.size(shape)), INT64) + 1, shape)
    axes = b.op("NonZero", padded == 1) if padded.constant is None else np.flatnonzero(padded.constant == 1).tolist()
    return x.sum(axes, x.dtype, keepdims=True).reshape(shape)


@rewrites("flowgraph.ScatterAdd")
def _scatter_add(b: Draft, node: Node) -> Any:
    """As ScatterElements on three axes. onnxruntime's ScatterND adds in parallel, and may lose repeated indices."""
    shape, indices, updates = node.wired_inputs()
    shape, axis = shape.astype(INT64), node.attributes["axis"]
    before, after = (b.vector(1, sizes).prod() for sizes in (shape[:axis], shape[axis:][1:]))
    spread = b.vector(before, b.size(indices), after)
    places = b.op("Expand", indices.astype(INT64).ravel()[None, :, None], spread)
    zeros = b.zeros(b.vector(before, shape[axis], after), updates.dtype)
    return b.op("ScatterElements", zeros, places, updates.reshape(spread), axis=1, reduction="add").reshape(shape)


@rewrites("flowgraph.Expect")
def _expect(b: Draft, node: Node) -> Any:
    pairs = zip(node.wired_inputs(), node.attributes["values"])
    return reduce(and_, ((x.ravel() == value.ravel()).all() & (b.size(x) == value.size) for x, value in pairs))
