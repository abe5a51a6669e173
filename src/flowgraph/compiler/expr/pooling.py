"""What the expressions of one compilation share: the table that makes equal ones one object, and their ages."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from flowgraph.compiler.expr.scalars import Expr


class _Pool:
    def __init__(self, pause: Callable[[], None]) -> None:
        self.nodes: dict[Any, Expr] = {}
        self.count, self.pause = 0, pause


_pool: ContextVar[_Pool] = ContextVar("pool")
current_pool = _pool.get


@contextmanager
def pool(pause: Callable[[], None] = lambda: None) -> Iterator[None]:
    """The life of the expressions of one compilation. `breathe` calls `pause`."""
    token = _pool.set(_Pool(pause))
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _pool.reset(token)


def next_serial() -> int:
    """Orders expressions and tensors by age, so that the same program always gives the same code."""
    current = _pool.get()
    current.count += 1
    return current.count


def breathe() -> None:
    """Lets other threads have a turn. Whatever may take long calls this now and then."""
    _pool.get().pause()
