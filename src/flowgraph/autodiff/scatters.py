"""The derivatives of scatters. An element of the result combines the data's with all the updates that land on it."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.autodiff.arrays import moved, product_of_others
from flowgraph.autodiff.site import InputSite, Rule


def _axis(s: InputSite) -> dict[str, int]:
    return {} if s["axis"] is None else {"axis": s["axis"]}


def _at_input(s: InputSite, whole: Any) -> Any:
    """For each element of the input, that of a tensor like the result at the place where it lands."""
    return s.op(s.step.node.kind.replace("Scatter", "Gather"), whole, s.input(1), **_axis(s)) if s.index else whole


def _scatter(s: InputSite) -> Any:
    how = s["reduction"]
    if how == "none":
        return moved(s)

    def combined(function: Any, reduction: str = "add") -> Any:
        data, updates = function(s.input(0)), function(s.input(2))
        return _at_input(s, s.op(s.step.node.kind, data, s.input(1), updates, reduction=reduction, **_axis(s)))

    g = _at_input(s, s.g)
    if how == "add":
        return g
    if how == "mean":
        return g / combined(np.ones_like)
    if how == "mul":
        return g * product_of_others(s.x, combined, lambda function: combined(function, "mul"))
    # Those that tie share the gradient.
    landed = s.op(s.step.node.kind.replace("Scatter", "Gather"), s.y, s.input(1), **_axis(s))
    hits = [(one == other).astype(s.x.dtype) for one, other in ((s.input(0), s.y), (s.input(2), landed))]
    count = s.op(s.step.node.kind, hits[0], s.input(1), hits[1], reduction="add", **_axis(s))
    return g * hits[bool(s.index)] / np.maximum(_at_input(s, count), 1)


RULES: dict[str, Rule] = {"ScatterElements": _scatter, "ScatterND": _scatter}
