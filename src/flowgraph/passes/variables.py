"""Turns variables into plain values, which loops carry and branches pass on.

After it, no other pass, engine or writer meets a variable. A program gets values and gives new ones, so a run that
fails has changed nothing, and the compiler updates a variable in place as it does any value that nothing else needs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from flowgraph.control.nesting import TRUE
from flowgraph.control.structured import Apply, Block, Branch, Loop, Program, Step, Var, walk
from flowgraph.ir.node import VARIABLE
from flowgraph.ir.types import TensorType, join
from flowgraph.ops import lookup
from flowgraph.ops.primitives import lone_node
from flowgraph.ops.registry import OWN
from flowgraph.ops.variables import ASSIGN, HAS_VALUE, READ, assigned
from flowgraph.passes.rewriting import StepRewriter


def thread_variables(program: Program, starts: Mapping[str, Var], changing: Sequence[str]) -> None:
    """The `starts` that are no constants become further inputs, and the last values of `changing` further results."""
    program.inputs += [var for var in starts.values() if var.constant is None]
    threader = _VariableThreader(starts)
    program.block.results += threader.through(program.block, changing)
    _Renamer(threader.renamed).nested(program.block)


class _VariableThreader:
    def __init__(self, starts: Mapping[str, Var]) -> None:
        self.starts, self.present = starts, dict(starts)
        # What stands for the output of each step that is to go.
        self.renamed: dict[Step, Var | None] = {}

    def through(self, block: Block, names: Sequence[str]) -> list[Var]:
        """The values of some variables at the end of a block."""
        for step in block.steps:
            if isinstance(step, Apply):
                self._apply(step)
            elif isinstance(step, Branch):
                self._branch(step)
            elif isinstance(step, Loop):
                self._loop(step)
        return [self.present[name] for name in names]

    def _apply(self, step: Apply) -> None:
        kind, name = step.node.kind, step.node.attributes.get("variable", "")
        if kind == ASSIGN:
            declared, value = self.starts[name].type, step.inputs[1]
            self.present[name] = step.outputs[0]
            if value is not None and _fits(value, self.starts[name]):
                self.renamed[step] = value
            else:
                check = lone_node(lookup("EnsureShape", OWN), 1, 1, step.node.name, type=declared)
                step.node, step.inputs, step.stands_for = check, [value], step.node
        elif kind in (VARIABLE, READ, HAS_VALUE):
            self.renamed[step] = TRUE if kind == HAS_VALUE else (self.present if kind == READ else self.starts)[name]

    def _branch(self, branch: Branch) -> None:
        names, before = _assigned_in(branch), self.present
        for arm in (branch.then, branch.otherwise):
            self.present = dict(before)
            arm.results += self.through(arm, names)
        branch.outputs += self._renew(names)

    def _loop(self, loop: Loop) -> None:
        names = _assigned_in(loop)
        loop.initial += [self.present[name] for name in names]
        loop.carried += self._renew(names)
        loop.head.results += self.through(loop.head, names)
        loop.body.results += self.through(loop.body, names)
        loop.outputs += self._renew(names)

    def _renew(self, names: Sequence[str]) -> list[Var]:
        self.present |= (made := {name: Var(name, self.starts[name].type) for name in names})
        return list(made.values())


def _fits(value: Var, variable: Var) -> bool:
    return isinstance(value.type, TensorType) and join(value.type, variable.type) == variable.type


def _assigned_in(step: Step) -> list[str]:
    return assigned(each.node for each in walk(Block([step])) if isinstance(each, Apply))


class _Renamer(StepRewriter):
    def __init__(self, renamed: Mapping[Step, Var | None]) -> None:
        super().__init__()
        self._by_step = renamed

    def replacement(self, step: Apply) -> Block | None:
        return Block([], [self._by_step[step]]) if step in self._by_step else None
