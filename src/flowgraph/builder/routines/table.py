"""The table of functions, by their names without `numpy.`. Each takes a builder, and then numpy's own arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

from flowgraph.builder.operands import Operand
from flowgraph.builder.promotion import as_tensor
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.errors import BuildError

Function = TypeVar("Function", bound=Callable[..., Any])
# A parameter of this type gets a tensor, also where the user gave a number, an array or nested lists. None stays.
# One that is named `arrays` gets a tuple of tensors.
Lifted: TypeAlias = Any

ROUTINES: dict[str, Callable[..., Any]] = {}


def routine(names: str) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        rows(dict.fromkeys(names.split(), function))
        return function

    return decorate


def rows(functions: dict[str, Callable[..., Any]]) -> None:
    assert not functions.keys() & ROUTINES.keys()
    ROUTINES.update(functions)


@cache
def caller(name: str) -> Callable[..., Any]:
    """A function of the table, which refuses the arguments that it lacks and lifts those that it wants as tensors."""
    function = ROUTINES[name]
    signature = inspect.signature(function)
    lifted = [each.name for each in signature.parameters.values() if each.annotation == "Lifted"]

    def call(b: Wiring, *arguments: Operand, **options: Operand) -> Any:
        try:
            bound = signature.bind(b, *arguments, **options)
        except TypeError as error:
            raise BuildError(f"On tensors, `{name}` takes only its usual arguments: {error}.") from None
        lift = partial(as_tensor, b)
        for each in lifted:
            if (given := bound.arguments.get(each)) is not None:
                bound.arguments[each] = tuple(map(lift, given)) if each == "arrays" else lift(given)
        return function(*bound.args, **bound.kwargs)

    return call
