"""The walk that passes share when they replace steps: in order, and with each later read following the change."""

from __future__ import annotations

from collections.abc import Sequence

from flowgraph.control.structured import Apply, Block, Branch, Loop, Require, Step, Var, defined_by


class StepRewriter:
    """A pass overrides `replacement`. The steps that it gives are offered to it in turn."""

    def __init__(self) -> None:
        self._renamed: dict[Var | None, Var | None] = {}
        # What has been kept so far of the innermost block.
        self.steps: list[Step] = []

    def replacement(self, step: Apply) -> Block | None:
        """What to run instead, with results that stand for the step's outputs, or None to keep it."""
        raise NotImplementedError

    def nested(self, *blocks: Block) -> None:
        """Rewrites blocks whose variables nothing after them can read."""
        outer = self.steps
        for block in blocks:
            self.steps = []
            self._run(block.steps)
            block.steps, block.results = self.steps, self._read(block.results)
        self.steps = outer

    def _read(self, variables: Sequence[Var | None]) -> list[Var | None]:
        return [self._renamed.get(var, var) for var in variables]

    def _test(self, var: Var) -> Var:
        return self._renamed.get(var) or var

    def _run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            block = None
            if isinstance(step, Apply):
                step.inputs = self._read(step.inputs)
                block = self.replacement(step)
            elif isinstance(step, Loop):
                step.initial = self._read(step.initial)
                self.nested(step.head, step.body)
                step.test = self._test(step.test)
            else:
                step.test = self._test(step.test)
                block = _decided(step)
                if block is None and isinstance(step, Branch):
                    self.nested(step.then)
                    self.nested(step.otherwise)
            if block is None:
                self.steps.append(step)
            else:
                self._run(block.steps)
                self._renamed.update(zip(defined_by(step), self._read(block.results)))


def _decided(step: Branch | Require) -> Block | None:
    """What is left of a step whose test has become a constant."""
    if (truth := step.test.constant) is None or truth.ndim:
        return None
    if isinstance(step, Require):
        return Block() if truth else None
    taken = step.then if truth else step.otherwise
    # A dead result has no variable that its readers could be given.
    return None if None in taken.results else taken
