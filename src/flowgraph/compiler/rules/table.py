"""The table of rules."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class LoweringRule(NamedTuple):
    function: Callable[..., Any]
    # Whether it takes the number of outputs as the keyword `outputs`.
    counts: bool
    keeps_dtypes: bool
    takes_constants: bool


RULES: dict[str, LoweringRule] = {}
SHORTCUTS: dict[str, Callable[..., Any]] = {}


def shortcut(kind: str) -> Callable[[Function], Function]:
    """Registers a function that is asked before the op's rule. It gives None, unless it knows a better way."""

    def decorate(function: Function) -> Function:
        assert kind not in SHORTCUTS, kind
        SHORTCUTS[kind] = function
        return function

    return decorate


def rule(*kinds: str, keeps_dtypes: bool = False, takes_constants: bool = False) -> Callable[[Function], Function]:
    """Registers `function(*inputs, **attributes)`, which returns a value or a list of at least those wanted.

    It gets floats narrower than 32 bits as float32, and its results are rounded once, unless it `keeps_dtypes`.
    It gets constants that are not numbers, as handles, only if it `takes_constants`.
    """

    def decorate(function: Function) -> Function:
        counts = "outputs" in inspect.signature(function).parameters
        for kind in kinds:
            assert kind not in RULES, kind
            RULES[kind] = LoweringRule(function, counts, keeps_dtypes, takes_constants)
        return function

    return decorate
