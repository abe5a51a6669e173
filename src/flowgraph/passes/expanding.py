"""Replaces ops by their decompositions, for whoever has no rule of their own for them."""

from __future__ import annotations

from collections.abc import Callable

from flowgraph.control.structured import Apply, Block, Program
from flowgraph.passes.rewriting import StepRewriter
from flowgraph.passes.steps import decompose


def expand(program: Program, has_rule: Callable[[Apply], bool]) -> None:
    """Decomposes each step without a rule, and then its parts. A step that has no decomposition either stays."""
    _Expander(has_rule).nested(program.block)


class _Expander(StepRewriter):
    def __init__(self, has_rule: Callable[[Apply], bool]) -> None:
        super().__init__()
        self._has_rule = has_rule

    def replacement(self, step: Apply) -> Block | None:
        return None if self._has_rule(step) else decompose(step, step.inputs)
