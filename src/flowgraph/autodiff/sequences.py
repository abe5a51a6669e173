"""The derivatives of the ops on ONNX's sequences. The gradient of a sequence is a list, as that of a list is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from flowgraph.autodiff.lists import item
from flowgraph.autodiff.site import InputSite, Rule
from flowgraph.ir.errors import BuildError


def position(s: InputSite, index: int) -> Any:
    """An input that is a position in the first, counted from the front."""
    at = s.input(index).reshape(()).astype("int64")
    return np.where(at < 0, at + s.replay.length(s.step), at)


def _share(s: InputSite, at: Any, element: Any) -> Any:
    return s.op("flowgraph.ListGetOr", s.g, at, np.zeros_like(element))


def _listed(s: InputSite, share: Callable[[Any, Any, Any], tuple[Any, Any]]) -> Any:
    """The gradient of a sequence, from `share(offset, position, element)`, which also gives the next offset."""

    def trip(at: Any, offset: Any, items: Any) -> list[Any]:
        each, offset = share(offset, at, s.op("SequenceAt", s.x, at))
        return [offset, s.op("flowgraph.ListAppend", items, each)]

    return s.replay.b.fori_loop(0, s.op("SequenceLength", s.x), trip, [0, s.replay.zeros(s.var())])[1]


def _insert(s: InputSite) -> Any:
    if s.input(2) is None:
        return item(s, s.replay.length(s.step)) if s.index else s.g
    place = position(s, 2)
    return item(s, place) if s.index else _listed(s, lambda _, at, x: (_share(s, at + (at >= place), x), 0))


def _erase(s: InputSite) -> Any:
    if s.input(1) is None:
        return s.op("flowgraph.ListResize", s.g, s.replay.length(s.step) - 1)
    place = position(s, 1)

    def share(_: Any, at: Any, x: Any) -> tuple[Any, int]:
        return s.replay.b.cond(at == place, lambda: np.zeros_like(x), lambda: _share(s, at - (at > place), x)), 0

    return _listed(s, share)


def _concat(s: InputSite) -> Any:
    def share(start: Any, at: Any, x: Any) -> tuple[Any, Any]:
        if s["new_axis"]:
            return s.op("Gather", s.g, at, axis=s["axis"]), 0
        end = start + np.shape(x)[s["axis"]]
        return s.op("Slice", s.g, start[None], end[None], [s["axis"]]), end

    return _listed(s, share)


def _split(s: InputSite) -> Any:
    b, axis = s.replay.b, s["axis"]
    count = s.op("SequenceLength", s.y)

    def trip(at: Any, pieces: Any) -> list[Any]:
        return [s.op("SequenceInsert", pieces, _share(s, at, s.op("SequenceAt", s.y, at)))]

    if s.input(1) is not None and not s["keepdims"] and s.rank(1) is None:
        raise BuildError("the rank of its `split` is not known")
    is_squeezed = not s["keepdims"] and (s.input(1) is None or s.rank(1) == 0)

    def joined() -> Any:
        [pieces] = b.fori_loop(0, count, trip, [s.op("SequenceEmpty", dtype=s.x.dtype)])
        return s.op("ConcatFromSequence", pieces, axis=axis, new_axis=is_squeezed)

    return b.cond(count > 0, joined, lambda: s.replay.zeros(s.var())).reshape(s.shape())


# SequenceAt is not here: `backward.py` adds its gradient in place.
RULES: dict[str, Rule] = {
    "SequenceConstruct": lambda s: item(s, s.replay.b.literal(s.index)),
    "SequenceInsert": _insert,
    "SequenceErase": _erase,
    "ConcatFromSequence": _concat,
    "SplitToSequence": _split,
}
