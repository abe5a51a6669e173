"""The builder's loops and branches, on the builder that is in use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from flowgraph.builder import GraphBuilder
from flowgraph.programs.function import staged


def _from_method(method: Callable[..., Any]) -> Callable[..., Any]:
    function = staged(method)
    function.__name__, function.__qualname__, function.__doc__ = method.__name__, method.__name__, method.__doc__
    return function


cond, fori_loop = _from_method(GraphBuilder.cond), _from_method(GraphBuilder.fori_loop)
scan, while_loop = _from_method(GraphBuilder.scan), _from_method(GraphBuilder.while_loop)
