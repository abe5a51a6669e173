"""flowgraph's own ops on tensors, in standard ops."""

from __future__ import annotations

from functools import reduce
from operator import and_
from typing import Any

import numpy as np

from flowgraph.builder.routines.tools import along
from flowgraph.formats.export.draft import COUNT, Draft
from flowgraph.formats.export.rules import rewrites
from flowgraph.ir.dtypes import INT64
from flowgraph.ir.errors import FileError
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


@rewrites("LogCumSumExp", before=29)
@rewrites("flowgraph.CumMax")
def _running(b: Draft, node: Node) -> Any:
    """Each trip doubles how far back every element has looked."""
    x, axis = node.input(0), node.attributes["axis"]
    combine = {None: np.logaddexp, 0: np.minimum}.get(node.attributes.get("largest"), np.maximum)
    length = b.shape(x)[axis]

    def look_back(_: Value, state: list[Value]) -> Any:
        so_far, reach = state
        done, later, earlier = (along(so_far, axis, slice(*ends)) for ends in ((reach,), (reach, None), (-reach,)))
        return 2 * reach < length, [np.concatenate([done, combine(later, earlier)], axis), 2 * reach]

    return b.loop(None, length > 1, [x, b.literal(1)], [x.type, COUNT], look_back)[0]


@rewrites("flowgraph.HeapTopK")
def _heap_top_k(b: Draft, node: Node) -> Any:
    """The same indices, but sorted. TensorFlow promises no order, and a Loop would take a trip for each element."""
    x, k = node.wired_inputs()
    return b.op("TopK", x, k.ravel())[1]


@rewrites("flowgraph.SearchSorted")
def _search_sorted(b: Draft, node: Node) -> Any:
    """Bisection, for all values at once."""
    ordered, values = node.wired_inputs()

    def is_less(x: Any, y: Any) -> Any:
        return (x < y) | ((x == x) & (y != y))

    def halve(_: Value, state: list[Value]) -> Any:
        low, left = state
        half = left // 2
        middle = ordered[low + half]
        is_before = ~is_less(values, middle) if node.attributes["right"] else is_less(middle, values)
        return half > 0, [np.where(is_before, low + left - half, low), half]

    start, count = b.zeros(b.shape(values), INT64), b.size(ordered)
    return b.loop(None, count > 0, [start, count], [node.outputs[0].type, COUNT], halve)[0]


@rewrites("flowgraph.FindKeys")
def _find_keys(b: Draft, node: Node) -> Any:
    keys, wanted = node.wired_inputs()
    if keys.constant is None or not keys.constant.size:
        raise FileError(f"{node} looks in a table that changes or is empty, which ONNX cannot say. Save as .flow.")
    listed = {"keys_int64s" if is_integer(keys) else "keys_strings": keys.constant.tolist()}
    rows = list(range(keys.constant.size))
    wanted = wanted.astype(INT64) if is_integer(keys) else wanted
    return b.op("ai.onnx.ml.LabelEncoder", wanted, **listed, values_int64s=rows, default_int64=-1)
