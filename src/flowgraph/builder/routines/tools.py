"""What the functions share. A size is a Python integer or a scalar tensor, as in `tensor.shape`."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from flowgraph.builder.indexing import rank_of
from flowgraph.builder.operands import Operand, listed
from flowgraph.builder.promotion import astype, is_whole
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value

Axis = int | Sequence[int] | None


def rank(x: Value, least: int = 0, most: int = 64) -> int:
    count = rank_of(x, "This function")
    if not least <= count <= most:
        wanted = f"at least {least}" if count < least else f"at most {most}"
        raise BuildError(f"This function takes a tensor of rank {wanted}, and not {x!r}. Reshape it.")
    return count


def axis_in(x: Value, axis: Any, count: int | None = None) -> int:
    """One of the tensor's axes, or of `count` axes, counted from the front."""
    count = rank(x) if count is None else count
    if not isinstance(axis, int | np.integer) or not -count <= axis < count:
        raise BuildError(
            f"{axis!r} is not one of {count} axes of {x!r}. Give a Python integer from {-count} to {count - 1}."
        )
    return int(axis) % count


def axes_in(x: Value, axis: Axis) -> list[int]:
    """None is all of them."""
    axes = list(range(rank(x))) if axis is None else [axis_in(x, each) for each in listed(axis)]
    if len(set(axes)) < len(axes):
        raise BuildError(f"{axis!r} names an axis of {x!r} twice. Give each once.")
    return axes


def flat_unless(x: Any, axis: int | None) -> tuple[Any, int]:
    """Without an axis, many functions work on all elements in a row."""
    return (x.ravel(), 0) if axis is None else (x, axis_in(x, axis))


def along(x: Value, axis: int, index: Any) -> Any:
    whole = slice(None)
    return x[(*[whole] * axis, index)] if axis >= 0 else x[(..., index, *[whole] * (-axis - 1))]


def with_size(x: Value, axis: int, *sizes: Operand) -> list[Any]:
    """Its shape, with any number of sizes in the place of one."""
    return [*x.shape[:axis], *sizes, *x.shape[axis + 1 :]]


def positions(b: Wiring, count: Operand) -> Any:
    return b.op("Range", 0, count, 1)


def floats(b: Wiring, x: Operand) -> Any:
    return astype(b, x, "float64") if is_whole(x) else x


def whole_number(what: str, given: Any, least: int | None = None) -> int:
    """An argument that decides which nodes there are, and so cannot be a tensor."""
    if not isinstance(given, int | np.integer) or (least is not None and given < least):
        bound = "" if least is None else f" of at least {least}"
        raise BuildError(f"`{what}` must be a Python integer{bound}, and not {given!r:.60}.")
    return operator.index(given)


def one_of(what: str, given: Any, known: Collection[Any]) -> Any:
    if isinstance(given, Value) or given not in list(known):
        raise BuildError(f"On tensors, `{what}` is one of {', '.join(map(repr, known))}, and not {given!r:.60}.")
    return given


def require(b: Wiring, x: Operand, condition: Operand, message: str) -> Any:
    """`x`, where numpy would raise unless all of the condition holds. It fails at once if that is known already."""
    if isinstance(condition, Value):
        return b.op("flowgraph.Require", x, condition, message=message)
    if not np.all(condition):
        raise BuildError(f"{message[0].upper()}{message[1:]}.")
    return x


def polynomial(coefficients: Sequence[Operand], x: Any) -> Any:
    """The highest power comes first."""
    total = coefficients[0]
    for each in coefficients[1:]:
        total = total * x + each
    return total
