"""The derivatives of scatters. An element of the result combines the data's with all the updates that land on it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flowgraph.autodiff.arrays import moved, product_of_others
from flowgraph.autodiff.site import InputSite, Rule


def _axis(s: InputSite) -> dict[str, int]:
    return {} if s["axis"] is None else {"axis": s["axis"]}


def _gathered(s: InputSite, whole: Any) -> Any:
    """The elements of a tensor like the result on which the updates land."""
    return s.op(s.step.node.kind.replace("Scatter", "Gather"), whole, s.input(1), **_axis(s))


def _scatter(s: InputSite) -> Any:
    if (how := s["reduction"]) == "none":
        return moved(s)

    def at_input(whole: Any) -> Any:
        return _gathered(s, whole) if s.index else whole

    def combined(data: Any, updates: Any, reduction: str = "add") -> Any:
        return at_input(s.op(s.step.node.kind, data, s.input(1), updates, reduction=reduction, **_axis(s)))

    def over_terms(function: Callable[..., Any], reduction: str = "add") -> Any:
        return combined(function(s.input(0)), function(s.input(2)), reduction)

    g = at_input(s.g)
    if how == "add":
        return g
    if how == "mean":
        return g / over_terms(np.ones_like)
    if how == "mul":
        return g * product_of_others(s.x, over_terms, partial(over_terms, reduction="mul"))
    # Those that tie share the gradient.
    hits = [each.astype(s.x.dtype) for each in (s.input(0) == s.y, s.input(2) == _gathered(s, s.y))]
    return g * hits[bool(s.index)] / np.maximum(combined(*hits), 1)


RULES: dict[str, Rule] = {"ScatterElements": _scatter, "ScatterND": _scatter}
