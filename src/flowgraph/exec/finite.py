"""How far from finite a token is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from flowgraph.exec.scheduler import Firing
from flowgraph.ir.containers import ListView, TensorList
from flowgraph.ir.dtypes import kind_of

FINITE, INFINITE, NAN = range(3)


def badness(token: Any) -> int:
    if isinstance(token, np.floating):
        return FINITE if math.isfinite(token) else NAN if math.isnan(token) else INFINITE
    is_float = isinstance(token, np.ndarray | np.generic) and kind_of(token.dtype) in ("float", "complex")
    if not is_float or np.isfinite(token).all():
        return FINITE
    return NAN if np.isnan(token).any() else INFINITE


def badness_within(token: Any) -> int:
    """It also looks at the elements of a container. Of a list's rows, it takes those that were written last."""
    token = token.list if isinstance(token, ListView) else token
    if isinstance(token, TensorList):
        rows, items = token.parts()
        token = [*(each.array for each in rows if each.start <= token.latest < each.stop), *items.values()]
    return max(map(badness, token), default=FINITE) if isinstance(token, Sequence) else badness(token)


def made_by(firing: Firing) -> int:
    """An infinity that is a constant or a feed is taken to be meant, but a NaN never is."""
    made = max(map(badness, firing.outputs), default=FINITE)
    if made != INFINITE:
        return made
    # What comes out of a container was put in by a node that has been looked at, or was fed.
    is_given = not firing.inputs or any(isinstance(token, TensorList | Sequence) for token in firing.inputs)
    return FINITE if is_given or any(map(badness, firing.inputs)) else INFINITE
