"""Moves the steps that compute the same in every iteration out of their loops."""

from __future__ import annotations

from flowgraph.control.structured import Apply, Block, Loop, Program, Step, Var, blocks_of, defined_by, read_by
from flowgraph.passes.safety import cannot_fail


def hoist(program: Program) -> None:
    """A hoisted step runs even if its loop makes no trip, so only steps that cannot fail are moved."""
    _hoist_in(program.block, set())


def _hoist_in(block: Block, unsure: set[Var]) -> None:
    """`unsure` gathers the variables that may stand for a dead value."""
    steps: list[Step] = []
    for step in block.steps:
        if isinstance(step, Loop):
            unsure.update(var for var, first in zip(step.carried, step.initial) if first is None or first in unsure)
            unsure.update(var for var, next_ in zip(step.carried, step.body.results) if next_ is None)
        for inner in blocks_of(step):
            _hoist_in(inner, unsure)
        if isinstance(step, Loop):
            steps += _take_invariants(step, unsure)
        # A loop's outputs are the results of its head.
        for inner in [step.head] if isinstance(step, Loop) else blocks_of(step):
            unsure.update(
                var for var, result in zip(defined_by(step), inner.results) if result is None or result in unsure
            )
        steps.append(step)
    block.steps = steps


def _take_invariants(loop: Loop, unsure: set[Var]) -> list[Step]:
    varying, taken = set(loop.carried), list[Step]()
    for block in (loop.head, loop.body):
        kept: list[Step] = []
        for step in block.steps:
            is_invariant = varying.isdisjoint(read_by(step)) and unsure.isdisjoint(read_by(step))
            if is_invariant and isinstance(step, Apply) and cannot_fail(step):
                taken.append(step)
            else:
                varying.update(defined_by(step))
                kept.append(step)
        block.steps = kept
    return taken
