"""Removes what no result needs: steps, the outputs of branches and loops, and loop variables."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import compress

from flowgraph.control.structured import Apply, Block, Branch, Loop, Program, Step, Var, blocks_of, handed_on, walk
from flowgraph.passes.reaching import reached
from flowgraph.passes.safety import cannot_fail

Part = Var | Step | None


def prune(program: Program) -> None:
    """A step that might fail or has effects stays, and so does every loop, since it might not end."""
    steps = list(walk(program.block))
    needs = [pair for step in steps for pair in _needs(step)]
    needed: set[Part] = reached(program.block.results, needs)
    # Most steps are needed for their results, and need not be asked whether they can fail.
    if staying := [step for step in steps if step not in needed and _must_stay(step)]:
        needed = reached([*program.block.results, *staying], needs)
    _sweep(program.block, needed)


def _must_stay(step: Step) -> bool:
    return not (cannot_fail(step) if isinstance(step, Apply) else isinstance(step, Branch))


def _needs(step: Step) -> Iterator[tuple[Part, Part]]:
    if isinstance(step, Apply):
        for output in step.outputs:
            yield output, step
        for var in step.inputs:
            yield step, var
        return
    yield step, step.test
    for source, target in handed_on(step):
        yield from ((target, source), (target, step))
    yield from ((inner, step) for block in blocks_of(step) for inner in block.steps)


def _sweep(block: Block, needed: set[Part]) -> None:
    block.steps = [step for step in block.steps if step in needed]
    for step in block.steps:
        if isinstance(step, Branch):
            _keep(needed, step.outputs, step.then.results, step.otherwise.results)
        elif isinstance(step, Loop):
            _keep(needed, step.outputs, step.head.results)
            _keep(needed, step.carried, step.initial, step.body.results)
        for inner in blocks_of(step):
            _sweep(inner, needed)


def _keep(needed: set[Part], targets: list[Var], *sources: list[Var | None]) -> None:
    wanted = [var in needed for var in targets]
    targets[:] = compress(targets, wanted)
    for each in sources:
        each[:] = compress(each, wanted)
