"""The table of restatements, and what they share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from flowgraph.builder import GraphBuilder
from flowgraph.ir.types import TensorType

Function = TypeVar("Function", bound=Callable[..., Any])
RESTATEMENTS: dict[str, Callable[..., Any]] = {}


def restates(kind: str) -> Callable[[Function], Function]:
    """Registers `function(b, *inputs, **attributes)`, which gives at least the op's float outputs, in their order."""

    def decorate(function: Function) -> Function:
        RESTATEMENTS[kind] = function
        return function

    return decorate


def ranked(b: GraphBuilder, x: Any, rank: int) -> Any:
    """An input that the op takes at this rank only, or None."""
    if x is None or x.ndim is not None:
        return x
    return b.op("flowgraph.EnsureShape", x, type=TensorType(x.dtype, (None,) * rank))


def count_to(b: GraphBuilder, stop: Any) -> Any:
    return b.op("Range", 0, stop, 1)
