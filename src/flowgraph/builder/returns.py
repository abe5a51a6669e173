"""Checks that a loop's body or a branch returns the nest that it should."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flowgraph.builder.operands import Operand
from flowgraph.ir.errors import BuildError, count
from flowgraph.ir.nests import Flattened, flatten, flatten_operands, is_written_array


def as_list(values: Any) -> list[Any]:
    return [] if values is None else list(values) if isinstance(values, list | tuple) else [values]


def require_as_many(results: Sequence[Any], init: Sequence[Any], name: str) -> None:
    if len(results) != len(init):
        raise BuildError(
            f"The body of {name!r} returns {count(len(results), 'value')}, but the loop has "
            f"{count(len(init), 'variable')}. Return one new value for each."
        )


def are_alike(one: Flattened, other: Flattened) -> bool:
    """A tensor may stand for a list of one."""
    return one.trails == other.trails or all(each.trails in ([()], [(0,)]) for each in (one, other))


def matching(given: Any, state: Flattened, whose: str) -> list[Operand]:
    """The leaves of a loop's next state."""
    for following in (flatten_operands(given), flatten(given)):
        if are_alike(following, state):
            return following.leaves
    hint = " A list of numbers is one array, so start from a tuple." * any(map(is_written_array, state.leaves))
    raise BuildError(
        f"{whose} returns the state as {following.outline()}, but it starts as {state.outline()}. Return the same "
        f"nest.{hint}"
    )
