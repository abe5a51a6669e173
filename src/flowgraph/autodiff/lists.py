"""The derivatives of the ops on tensor lists. In a list's gradient, an element that is missing stands for zeros."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.autodiff.site import InputSite, Rule
from flowgraph.ir.graph import Value


def item(s: InputSite, position: Value) -> Any:
    return s.op("flowgraph.ListGetOr", s.g, position, s.replay.zeros(s.var()))


def _list_set(s: InputSite) -> Any:
    if s.index:
        return item(s, s.input(1))
    # What was overwritten has no effect. If it was unset, nothing reads its gradient anyway.
    return s.g if s["once"] else s.op("flowgraph.ListSet", s.g, s.input(1), s.replay.zeros(s.var(2)), grow=1)


def _dense_shape(s: InputSite, items: Value, rows: Value) -> Any:
    """The shape of a list if it were stacked, given a stack of some of its elements."""
    return np.concatenate([s.op("flowgraph.ListLength", items).reshape(1), s.op("Shape", rows, start=1)])


def _list_gather(s: InputSite) -> Any:
    dense = s.op("flowgraph.ScatterAdd", _dense_shape(s, s.x, s.g), s.input(1), s.g)
    return s.op("flowgraph.ListFromTensor", dense)


def _list_scatter(s: InputSite) -> Any:
    indices, rows = s.input(1), s.input(2)
    if s.index == 0:
        return s.g if s["once"] else s.op("flowgraph.ListScatter", s.g, indices, np.zeros_like(rows), grow=1)
    shape = _dense_shape(s, s.y, rows)
    dense = s.op("flowgraph.ListAddTo", s.op("ConstantOfShape", shape, value=np.zeros(1, rows.dtype)), s.g)
    if s["once"]:
        return s.op("Gather", dense, indices)
    # Of several writes to one element, only the last has an effect.
    order = s.op("Range", 0, s.op("Size", indices), 1)
    last = s.op("ScatterElements", s.op("Expand", 0, shape[:1]), indices, order, reduction="max")
    return (s.op("Gather", dense, indices).T * (s.op("Gather", last, indices) == order).astype(rows.dtype)).T


def _list_split(s: InputSite) -> Any:
    blank = s.op("flowgraph.ListSplit", s.replay.zeros(s.var()), s.input(1))
    pieces = s.op("flowgraph.ListSum", blank, s.op("flowgraph.ListResize", s.g, s.op("Size", s.input(1))))
    return s.op("flowgraph.ListConcat", pieces)[0]


# Reads of one element are not here: `backward.py` adds their gradients in place.
RULES: dict[str, Rule] = {
    "flowgraph.ListSet": _list_set,
    "flowgraph.ListAppend": lambda s: item(s, s.replay.length(s.step)) if s.index else s.g,
    "flowgraph.ListAddAt": lambda s: item(s, s.input(1)) if s.index else s.g,
    "flowgraph.ListSum": lambda s: s.g,
    "flowgraph.Box": lambda s: s.op("flowgraph.Unbox", s.g, type=s.var().type),
    "flowgraph.Unbox": lambda s: s.op("flowgraph.Box", s.g),
    "flowgraph.ListGather": _list_gather,
    "flowgraph.ListScatter": _list_scatter,
    "flowgraph.ListResize": lambda s: s.op("flowgraph.ListResize", s.g, s.input(1)),
    "flowgraph.ListSplit": _list_split,
    "flowgraph.ListConcat": lambda s: s.op("flowgraph.ListSplit", s.g, s.replay.value(s.step.outputs[1])),
    "flowgraph.ListStack": lambda s: s.op("flowgraph.ListFromTensor", s.g),
    "flowgraph.ListFromTensor": lambda s: s.op("flowgraph.ListAddTo", s.replay.zeros(s.var()), s.g),
    "flowgraph.ListAddTo": lambda s: s.op("flowgraph.ListFromTensor", s.g) if s.index else s.g,
}
