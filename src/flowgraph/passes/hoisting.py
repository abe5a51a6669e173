"""Moves the steps that compute the same in every iteration out of their loops."""

from __future__ import annotations

from flowgraph.control.structured import Apply, Block, Loop, Program, Step, Var, blocks_of, defined_by, handed_on, walk
from flowgraph.passes.reaching import reached
from flowgraph.passes.safety import cannot_fail


def hoist(program: Program) -> None:
    """A hoisted step runs even if its loop makes no trip, so it must not fail, nor read what may be dead."""
    may_be_dead: set[Var | None] = reached([None], (pair for step in walk(program.block) for pair in handed_on(step)))
    _hoist_in(program.block, may_be_dead - {None})


def _hoist_in(block: Block, may_be_dead: set[Var | None]) -> None:
    steps: list[Step] = []
    for step in block.steps:
        for inner in blocks_of(step):
            _hoist_in(inner, may_be_dead)
        if isinstance(step, Loop):
            steps += _take_invariants(step, may_be_dead)
        steps.append(step)
    block.steps = steps


def _take_invariants(loop: Loop, may_be_dead: set[Var | None]) -> list[Step]:
    varying, taken = set(loop.carried), list[Step]()
    for block in (loop.head, loop.body):
        kept: list[Step] = []
        for step in block.steps:
            is_invariant = isinstance(step, Apply) and varying.isdisjoint(step.inputs)
            if isinstance(step, Apply) and is_invariant and may_be_dead.isdisjoint(step.inputs) and cannot_fail(step):
                taken.append(step)
                for var in step.outputs:
                    var.origin = None  # The graph has this value only inside the loop.
            else:
                varying.update(defined_by(step))
                kept.append(step)
        block.steps = kept
    return taken
