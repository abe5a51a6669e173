"""A sort of which only a short stretch is read, as in `np.partition(x, k)[k]` or `x.argsort()[-k:]`, selects that."""

from __future__ import annotations

from typing import Any

from flowgraph.control.structured import Apply, Block, Var, read_by
from flowgraph.ir.op import Emitter
from flowgraph.ir.types import fixed_shape
from flowgraph.passes.patterns import Earlier, pattern
from flowgraph.passes.steps import emitted

# Selecting more than one element in so many is hardly faster than sorting.
_SHARE = 16


def _numbers(step: Apply) -> list[int]:
    """Its inputs after the first, if each is one constant."""
    given = [var.constant for var in read_by(step)[1:]]
    numbers = [each.item() for each in given if each is not None and each.size == 1]
    return numbers if len(numbers) == len(given) else []


def _taken(step: Apply, axis: int, shape: tuple[int, ...]) -> range:
    """The neighbouring positions that a Slice or a Gather takes from an axis. Empty if it does anything else."""
    match step.node.kind, _numbers(step):
        case "Gather", [at] if step.node.attributes["axis"] in (axis, axis - len(shape)):
            return range(shape[axis])[at : at + 1 or None]
        case "Slice", [start, end, along, 1] if along in (axis, axis - len(shape)):
            return range(shape[axis])[start:end]
    return range(0)


def _positions(b: Emitter, x: Any, taken: range, axis: int, largest: int) -> Any:
    def cut(y: Any, start: int, end: int, stride: int) -> Any:
        return b.op("Slice", y, [start], [end], [axis], [stride])

    length = x.static_shape[axis]
    if 2 * taken.stop <= length:
        return cut(b.op("TopK", x, [taken.stop], axis=axis, largest=largest)[1], taken.start, taken.stop, 1)
    # At the far end the last of equal elements wins, so the search runs backwards.
    found = b.op("TopK", cut(x, -1, -length - 1, -1), [length - taken.start], axis=axis, largest=1 - largest)[1]
    return length - 1 - cut(found, -1, -len(taken) - 1, -1)


@pattern("Slice Gather")
def _stretch_of_a_sort(earlier: Earlier, step: Apply, ordered: Var, *_: Var | None) -> Block | None:
    sort, shape = earlier.maker(ordered, "flowgraph.Sort", "TopK"), fixed_shape(ordered.type)
    if sort is None or not shape or (wanted := fixed_shape(step.outputs[0].type)) is None:
        return None
    x, axis, is_ranking = read_by(sort)[0], sort.node.attributes["axis"] % len(shape), ordered is not sort.outputs[0]
    taken, length = _taken(step, axis, shape), shape[axis]
    is_whole = fixed_shape(x.type) == shape and _numbers(sort) == ([length] if is_ranking else [0, length])
    count = min(taken.stop, length - taken.start) if is_ranking else len(taken)
    if not (taken and is_whole and _SHARE * count <= length and earlier.absorb(sort)):
        return None

    def selection(b: Emitter, x: Any) -> Any:
        if is_ranking:
            part = _positions(b, x, taken, axis, sort.node.attributes["largest"])
        else:
            part = b.op("flowgraph.Sort", x, taken.start, count, axis=axis)
        return part.reshape(wanted)

    return emitted(selection, [x], step.culprit)
