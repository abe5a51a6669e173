"""Turns what a program does besides computing values into variables, which it threads through branches and loops.

A mutable stack becomes a list and a height. Checks become a chain of flags that the outputs wait for, since a
runtime may drop any node whose result is not read.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from flowgraph.control.nesting import FLAG, TRUE
from flowgraph.control.structured import CHECK_PREDICATE, Apply, Block, Branch, Loop, Program, Require, Step, Var, walk
from flowgraph.formats.export.draft import COUNT
from flowgraph.formats.export.families import Families
from flowgraph.ir.dtypes import code_of, from_code
from flowgraph.ir.errors import FileError
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Op
from flowgraph.ir.types import ListType, TensorType, Type
from flowgraph.ops.primitives import lone_node
from flowgraph.ops.registry import OWN, resolve
from flowgraph.ops.signatures import like_first_input, schema

# The kind of a step that gives its first input, a true flag, but fails unless all of its second is true.
CHECK = "flowgraph.Check"
_CHECK_OP = Op(OWN, "Check", 1, schema("passed, test -> passed"), like_first_input)
_NEW, _PUSH, _POP = "flowgraph.StackNew", "flowgraph.StackPush", "flowgraph.StackPop"
_ASSERT, _EXPECT = "flowgraph.Assert", "flowgraph.Expect"
_ZERO, _ONE = (Var(str(number), COUNT, np.array(number, np.int64)) for number in (0, 1))

# Its keys are CHECK and, for each stack, ("items", stack) and ("height", stack).
State = dict[Hashable, Var | None]


def thread_effects(program: Program) -> Var | None:
    """Rewrites the program. Returns the flag that all checks lead to, if there are any."""
    state: State = {CHECK: TRUE}
    _Threader(program).block(program.block, state)
    return None if state[CHECK] is TRUE else state[CHECK]


def _step(node: Node, kind: str, inputs: list[Var | None], output: Var, **attributes: Any) -> Apply:
    """A step of another kind, which errors still attribute to `node`."""
    op = _CHECK_OP if kind == CHECK else resolve(kind)
    return Apply(lone_node(op, len(inputs), 1, node.name, **attributes), inputs, [output], node)


class _Threader:
    def __init__(self, program: Program) -> None:
        self._family = Families(program)
        self._types: dict[Hashable, Type] = {CHECK: FLAG}
        for step in walk(program.block):
            if isinstance(step, Apply) and step.node.kind in (_PUSH, _POP):
                element = step.outputs[0].type
                self._types["items", self._stack(step)] = ListType(element)

    def block(self, block: Block, state: State) -> None:
        steps, block.steps = block.steps, []
        for step in steps:
            if isinstance(step, Branch):
                self._branch(step, state)
            elif isinstance(step, Loop):
                self._loop(step, state)
            block.steps += self._replaced(step, state)

    def _stack(self, step: Apply) -> Var:
        handle = step.outputs[0] if step.node.kind == _NEW else step.inputs[0]
        assert handle is not None
        return self._family(handle)

    def _renewed(self, key: Hashable, state: State) -> Var:
        var = state[key] = Var("checked" if key == CHECK else "stack", self._types.get(key, COUNT))
        return var

    def _changed_by(self, outer: Step) -> list[Hashable]:
        keys: list[Hashable] = []
        for step in walk(Block([outer])):
            if isinstance(step, Require) or (isinstance(step, Apply) and step.node.kind in (_ASSERT, _EXPECT)):
                keys.append(CHECK)
            elif isinstance(step, Apply) and step.node.kind in (_NEW, _PUSH, _POP):
                keys.append(("height", self._stack(step)))
                keys += [("items", self._stack(step))] * (step.node.kind != _POP)
        return list(dict.fromkeys(keys))

    def _branch(self, branch: Branch, state: State) -> None:
        keys = self._changed_by(branch)
        before = {key: state.get(key) for key in keys}
        for arm in (branch.then, branch.otherwise):
            state.update(before)
            self.block(arm, state)
            arm.results += [state[key] for key in keys]
        branch.outputs += [self._renewed(key, state) for key in keys]

    def _loop(self, loop: Loop, state: State) -> None:
        self._refuse_several_stacks_in_one(loop)
        keys = self._changed_by(loop)
        loop.initial += [state.get(key) for key in keys]
        loop.carried += [self._renewed(key, state) for key in keys]
        for block in (loop.head, loop.body):
            self.block(block, state)
            block.results += [state[key] for key in keys]
        loop.outputs += [self._renewed(key, state) for key in keys]

    def _refuse_several_stacks_in_one(self, loop: Loop) -> None:
        carried = set(map(self._family, loop.carried))
        for step in walk(Block([loop])):
            if isinstance(step, Apply) and step.node.kind == _NEW and self._stack(step) in carried:
                raise FileError(
                    f"{step.node} cannot be written as ONNX: the stacks that it makes outlive their iterations. "
                    "Use a tensor list."
                )

    def _replaced(self, step: Step, state: State) -> Iterator[Step]:
        if isinstance(step, Require):
            yield self._check(step.node, step.test, state)
        elif not isinstance(step, Apply):
            yield step
        elif step.node.kind == _ASSERT:
            yield self._check(step.culprit, step.inputs[0], state)
        elif step.node.kind == _EXPECT:
            yield step
            yield self._check(step.node, step.outputs[0], state)
        elif step.node.kind in (_NEW, _PUSH, _POP):
            yield from self._stack_steps(step, state)
        elif step.node.kind != CHECK_PREDICATE:  # A test is reshaped to rank 0, which checks its size.
            yield step

    def _check(self, node: Node, test: Var | None, state: State) -> Apply:
        return _step(node, CHECK, [state[CHECK], test], self._renewed(CHECK, state))

    def _stack_steps(self, step: Apply, state: State) -> Iterator[Apply]:
        node, stack = step.node, self._stack(step)
        items, height = ("items", stack), ("height", stack)
        type_ = self._types.setdefault(items, ListType(TensorType(from_code(1))))
        if not (isinstance(type_, ListType) and isinstance(type_.element, TensorType)):
            raise FileError(f"{node} cannot be written as ONNX: the type of the stack's items is not known.")
        if node.kind == _NEW:
            if state.setdefault(("maker", stack), step.outputs[0]) is not step.outputs[0]:
                raise FileError(
                    f"{node} cannot be written as ONNX: its stack is merged with another. Use tensor lists."
                )
            yield _step(node, "flowgraph.ListNew", [], self._renewed(items, state), dtype=code_of(type_.element.dtype))
            state[height] = _ZERO
        elif node.kind == _PUSH:
            operands = [state[items], state[height], step.inputs[1]]
            yield _step(node, "flowgraph.ListSet", operands, self._renewed(items, state), grow=1, once=0)
            yield _step(node, "Add", [state[height], _ONE], self._renewed(height, state))
            yield _step(node, "Identity", [step.inputs[1]], step.outputs[0])
        else:
            yield _step(node, "Sub", [state[height], _ONE], self._renewed(height, state))
            yield _step(node, "flowgraph.ListGet", [state[items], state[height]], step.outputs[0])
