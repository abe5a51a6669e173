"""A loop around whole steps, for a rule whose op is a recurrence. The steps are fused and tiled like any others."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor
from flowgraph.compiler.forms import Compute, TensorBlock, TensorLoop
from flowgraph.compiler.lowering.loops import nest
from flowgraph.compiler.lowering.writing import current
from flowgraph.ir.dtypes import INT64, DType


def repeated(count: Size, initial: Sequence[Tensor], trip: Callable[..., Sequence[Tensor]]) -> list[Tensor]:
    """The tensors after `count` trips of `tensors = trip(number, *tensors)`, which must keep their shapes.

    The graph has no such loop, so its trips count towards no limit. It does heed a timeout.
    """
    writer = current.get()
    if expr.plain(count) in (0, 1):
        return list(trip(expr.number(0), *initial) if expr.plain(count) else initial)
    number, following = (writer.tensor(INT64, (), is_size=True) for _ in range(2))
    carried, outputs = ([writer.tensor(each.dtype, each.shape) for each in initial] for _ in range(2))
    body = TensorBlock([Compute(writer.node, [following], [], [number[()] + 1])])
    with writer.block(body.steps):
        body.results = [following, *trip(number[()], *carried)]
    first, end = [expr.constant(expr.number(0).data), *initial], TensorBlock([], carried)
    test = number[()] < count
    writer.steps.append(TensorLoop(None, [number, *carried], first, TensorBlock(), test, body, end, outputs))
    return outputs


def unset(dtype: DType, shape: Sequence[Size]) -> Tensor:
    """Memory for trips to fill."""
    with nest() as n:
        memory = n.output(dtype, shape)
    return memory


def with_part(whole: Tensor, part: Tensor, place: Callable[..., Sequence[Size]]) -> Tensor:
    """`whole`, with each element of `part` at `place(*position)`. No two may have the same place."""
    with nest() as n:
        changed = n.update(whole)

        def assignment(*at: Expr) -> tuple[Expr, Expr]:
            return changed[place(*at)], part[at]

        n.fill(part.shape, assignment)
    return changed
