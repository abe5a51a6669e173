"""Folds constants, and applies the table of patterns."""

from __future__ import annotations

from collections import Counter

from flowgraph.control.structured import Apply, Block, Program, Var, read_by, walk
from flowgraph.ir.types import TensorType
from flowgraph.passes import selecting  # noqa: F401  It adds to the patterns.
from flowgraph.passes.folding import folded
from flowgraph.passes.patterns import PATTERNS
from flowgraph.passes.rewriting import StepRewriter
from flowgraph.passes.safety import cannot_fail

# How far back a pattern looks for a step to absorb. It keeps the pass linear.
_MOST_PASSED = 16


def simplify(program: Program) -> None:
    _Simplifier(program).nested(program.block)


class _Simplifier(StepRewriter):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self._makers: dict[Var | None, Apply] = {}
        self._reads = Counter([*program.block.results, *(var for step in walk(program.block) for var in read_by(step))])

    def replacement(self, step: Apply) -> Block | None:
        if (block := _constants(step) or self._matched(step)) is None:
            self._makers.update(dict.fromkeys(step.outputs, step))
            return None
        # These counts may come out too high, which only keeps a step from being absorbed.
        self._reads.update(var for new in block.steps for var in read_by(new))
        self._reads.subtract(read_by(step))
        for old, new in zip(step.outputs, block.results):
            self._reads[new] += self._reads[old]
        return block

    def _matched(self, step: Apply) -> Block | None:
        for pattern in PATTERNS.get(step.node.kind, ()):
            if (found := pattern(self, step, *step.inputs)) is not None:
                return found if isinstance(found, Block) else Block([], [found])
        return None

    def maker(self, var: Var, *kinds: str) -> Apply | None:
        step = self._makers.get(var)
        return step if step is not None and step.node.kind in kinds else None

    def absorb(self, maker: Apply) -> bool:
        if sum(self._reads[var] for var in maker.outputs) > 1:
            return False
        for back, step in enumerate(reversed(self.steps[-_MOST_PASSED:]), 1):
            if step is maker:
                del self.steps[-back]
                return True
            if not (isinstance(step, Apply) and cannot_fail(step)):
                break
        return False


def _constants(step: Apply) -> Block | None:
    for var in step.inputs:
        if var is not None and var.constant is None:
            return None
    if not all(isinstance(var.type, TensorType) for var in step.outputs):
        return None
    arrays = folded(step.node, [None if var is None else var.constant for var in step.inputs])
    return None if arrays is None else Block([], step.folded_to(arrays))
