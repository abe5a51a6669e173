"""Computes each common subexpression once."""

from __future__ import annotations

from collections.abc import Hashable

from flowgraph.control.structured import Apply, Block, Program, Var
from flowgraph.ir.dtypes import STRING
from flowgraph.ir.keys import attributes_key, key_of
from flowgraph.ir.types import TensorType
from flowgraph.passes.rewriting import StepRewriter


def share(program: Program) -> None:
    """A step that might fail is shared too: the earlier one would have failed first."""
    _Sharer().nested(program.block)


class _Sharer(StepRewriter):
    def __init__(self) -> None:
        super().__init__()
        # The steps whose outputs can be read here, oldest first.
        self._earlier: dict[Hashable, Apply] = {}

    def nested(self, *blocks: Block) -> None:
        count = len(self._earlier)
        super().nested(*blocks)
        while len(self._earlier) > count:
            self._earlier.popitem()

    def replacement(self, step: Apply) -> Block | None:
        node = step.node
        if not (node.op.deterministic and all(map(_holds_numbers, step.outputs))):
            return None
        inputs = [var if var is None or var.constant is None else key_of(var.constant) for var in step.inputs]
        first = self._earlier.setdefault((node.op, attributes_key(node.attributes), len(step.outputs), *inputs), step)
        return None if first is step else Block([], list(first.outputs))


def _holds_numbers(var: Var) -> bool:
    """Two lists stay apart even if they start out equal, so that each can be written in place. So do their boxes."""
    return isinstance(var.type, TensorType) and var.type.dtype != STRING
