"""From a program to a draft: branches become If, loops become Loop, and lists become tensors or sequences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial, reduce
from operator import and_
from typing import Any

import numpy as np
from attrs import evolve

from flowgraph.control.structured import Apply, Block, Branch, Loop, Program, Step, Var, defined_by, read_by, walk
from flowgraph.formats.export import list_ops
from flowgraph.formats.export.boxes import box, unbox
from flowgraph.formats.export.draft import Draft, DraftBody, Inexpressible
from flowgraph.formats.export.effects import CHECK
from flowgraph.formats.export.families import BOX, UNBOX
from flowgraph.formats.export.journals import Journal, only_written
from flowgraph.formats.export.lists import Items, Packed
from flowgraph.formats.export.loops import ADD_AT, APPEND, LENGTH, Filling, Gap, LoopFacts
from flowgraph.formats.export.variables import Variables, element_dtype
from flowgraph.ir.dtypes import INT32, INT64
from flowgraph.ir.errors import FileError
from flowgraph.ir.graph import Value
from flowgraph.ir.inference import Facts
from flowgraph.ir.types import ListType, TensorType, fixed_shape, outline

PASSED_ON = frozenset({"Identity", "flowgraph.StopGradient", "flowgraph.EnsureShape"})


def translate(b: Draft, program: Program, passed: Var | None, tick: Callable[[], object]) -> DraftBody:
    """The main graph. Its outputs wait for the flag `passed`, and `tick` is called for each step."""
    variables = Variables(b, program)
    translator = _Translator(b, variables, tick)

    def main(*inputs: Value) -> list[Value]:
        for var, value in zip(program.inputs, inputs):
            variables[var] = value
        translator.run(program.block.steps)
        outputs = [
            held.as_sequence() if isinstance(held := variables[var], Items) else variables.tensor(var)
            for var in filter(None, program.block.results)
        ]
        return outputs if passed is None else _after(b, variables.tensor(passed), outputs)

    return b.body([var.type for var in program.inputs], main)


def _after(b: Draft, flag: Value, values: list[Value]) -> list[Value]:
    """The same values, which cannot be had without computing the flag."""

    def fits(value: Value) -> bool:
        return "map<" not in outline(value.type)

    waiting = [value for value in dict.fromkeys(values) if fits(value)]
    if not waiting:
        raise FileError("a run may have to fail, and an If cannot hold back maps. Add a tensor to the outputs.")
    later = dict(zip(waiting, b.branch(flag, lambda: waiting, lambda: waiting)))
    return [later.get(value, value) for value in values]


class _Translator:
    def __init__(self, b: Draft, variables: Variables, tick: Callable[[], object]) -> None:
        self.b, self.variables, self.tick = b, variables, tick

    def run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            with self._blaming(step):
                if isinstance(step, Apply):
                    self._apply(step)
                elif isinstance(step, Branch):
                    self._branch(step)
                elif isinstance(step, Loop):
                    self._loop(step)
            self.tick()

    def _blaming(self, step: Step) -> AbstractContextManager[None]:
        if isinstance(step, Apply):
            return self.b.blaming(step.culprit)
        nodes = (var.origin.node for each in walk(Block([step])) for var in defined_by(each) if var.origin is not None)
        return nullcontext() if (node := next(nodes, None)) is None else self.b.blaming(node)

    def _results(self, block: Block, targets: Sequence[Var]) -> list[Value]:
        self.run(block.steps)
        return self.variables.parts(block.results, targets)

    def _test(self, var: Var) -> Value:
        return self.b.scalar(self.variables.tensor(var))

    def _apply(self, step: Apply) -> None:
        start = len(self.b.graph.nodes)
        results = self._applied(step, [None if var is None else self.variables[var] for var in step.inputs])
        for var, held in zip(step.outputs, results if isinstance(results, list) else [results]):
            # Inference on the user's graph knew more, such as the shape of a list's elements.
            if isinstance(held, Value) and held.node.index >= start and _says_more(var, held):
                held.facts = Facts(var.type, held.facts.elements)
            self.variables[var] = held

    def _applied(self, step: Apply, inputs: list[Any]) -> Any:
        b, kind, attributes = self.b, step.node.kind, step.node.attributes
        if kind == BOX:
            return box(b, *inputs)
        if kind == UNBOX:
            return unbox(b, inputs[0], step.outputs[0].type)
        if kind in PASSED_ON:
            return inputs[0]
        if kind == CHECK:
            # The index is out of bounds unless the test holds.
            failed = ~(inputs[1] if inputs[1].static_shape == () else inputs[1].all())
            return inputs[0] & b.op("Gather", [True], failed.astype(INT64))
        if kind in list_ops.MAKERS:
            made = step.outputs[0]
            return list_ops.MAKERS[kind](self.variables.form(made), b, element_dtype(made), *inputs, **attributes)
        if inputs and isinstance(inputs[0], Journal):
            if kind == LENGTH:
                return self.variables.journaled[read_by(step)[0]].length + inputs[0].count
            return inputs[0].noted(inputs[-1], inputs[1] if kind == ADD_AT else None)
        if kind in list_ops.USES:
            return list_ops.USES[kind](*inputs, **attributes)
        if any(isinstance(each, Items) for each in inputs):
            raise Inexpressible("it reads a tensor list, and ONNX has none. Stack the list first.")
        outputs = b.add(step.node.op, inputs, attributes, [var.type for var in step.outputs])
        if outputs:
            b.graph.rename(outputs[0].node, step.node.name)
        return outputs

    def _branch(self, branch: Branch) -> None:
        then, otherwise = (partial(self._results, arm, branch.outputs) for arm in (branch.then, branch.otherwise))
        self.variables.bind(branch.outputs, self.b.branch(self._test(branch.test), then, otherwise))

    def _loop(self, loop: Loop) -> None:
        """A list that the loop only writes becomes a scan output if it can, and else a journal."""
        variables, facts = self.variables, LoopFacts(loop)
        is_plain = facts.has_simple_head()
        fillings = {
            var: each for var, each in facts.fillings().items() if is_plain and variables.carrier(var) is Packed
        }
        journals: list[tuple[str, set[Var]]] = []
        initial = list(loop.initial)
        for position, (var, first) in enumerate(zip(loop.carried, loop.initial)):
            may_be_noted = isinstance(var.type, ListType) and var not in fillings and var not in variables.journaled
            if may_be_noted and first is not None and (found := only_written(loop, var)):
                journals.append(found)
                variables.journaled |= dict.fromkeys(found[1], self._list(first))
                initial[position] = None
        if is_plain:
            self._plain_loop(evolve(loop, initial=initial), facts, fillings)
        else:
            self._general_loop(evolve(loop, initial=initial))
        for kind, versions in journals:
            before = {var: variables.journaled.pop(var) for var in versions}
            for var in loop.outputs:
                if var in versions and isinstance(journal := variables[var], Journal):
                    variables[var] = journal.written_to(before[var], kind)

    def _general_loop(self, loop: Loop) -> None:
        """Each trip of the Loop is the head, and an If around the body. The last one only gives the results."""
        variables, state = self.variables, [*loop.carried, *loop.outputs]

        def trip(_: Value, parts: list[Value]) -> tuple[Value, list[Value]]:
            variables.bind(loop.carried, parts)
            results, test = self._results(loop.head, loop.outputs), self._test(loop.test)
            same = variables.parts(loop.carried, loop.carried)
            return test, [*self.b.branch(test, lambda: self._results(loop.body, loop.carried), lambda: same), *results]

        initial = variables.parts([*loop.initial, *[None] * len(loop.outputs)], state)
        variables.bind(state, self.b.loop(None, self.b.literal(True), initial, variables.types(state), trip))

    def _plain_loop(self, loop: Loop, facts: LoopFacts, fillings: dict[Var, Filling]) -> None:
        """The head runs once before the Loop. Each trip is the body, and then the head of the next iteration."""
        b, variables = self.b, self.variables
        gaps, tests = facts.tests()
        put_off = {step for each in fillings.values() for step in (each.write, *each.lengths)}
        following = {var: new for var, new in zip(loop.carried, loop.body.results) if new is not var}
        changing = [var for var in following if var not in fillings]
        state = [*changing, *(var for step in loop.head.steps for var in defined_by(step))]

        def goes_on() -> Value | None:
            return reduce(and_, map(self._test, tests)) if tests else None

        def run(block: Block, trips_made: Value) -> None:
            for var, filling in fillings.items():
                for step in filling.lengths:
                    if step in block.steps:
                        variables[step.outputs[0]] = lengths[var] + trips_made
            self.run([step for step in block.steps if step not in put_off])

        def trip(number: Value, parts: list[Value]) -> tuple[Value | None, list[Value]]:
            variables.bind(state, parts)
            run(loop.body, number)
            written = [variables.tensor(var) for each in fillings.values() for var in each.write.inputs[1:]]
            variables.assign([following[var] for var in changing], changing)
            run(loop.head, number + 1)
            return goes_on(), [*variables.parts(state, state), *written]

        variables.assign(loop.initial, loop.carried)
        lengths = {var: self._list(var).length for var in fillings}
        from_zero = {
            var for var, stride in facts.strides.items() if stride == 1 and variables.tensor(var).constant == 0
        }
        self.run(loop.head.steps)
        count = reduce(np.minimum, map(self._width, gaps)) if gaps else None
        types = variables.types(state)
        finals = b.loop(count, goes_on(), variables.parts(state, state), types, trip)
        variables.bind(state, finals)
        stacks = iter(finals[len(types) :])
        for var, filling in fillings.items():
            written = [next(stacks) for _ in filling.write.inputs[1:]]
            variables[var] = self._filled(self._list(var), filling, written, filling.write.inputs[1] in from_zero)
        variables.assign(loop.head.results, loop.outputs)

    def _list(self, var: Var) -> Items:
        items = self.variables[var]
        assert isinstance(items, Items)
        return items

    def _width(self, gap: Gap) -> Any:
        """How many trips a gap allows."""
        low, high = (self.variables.tensor(var) for var in (gap.low, gap.high))
        cannot_overflow = low.dtype == INT32 or (low.constant is not None and low.constant >= 0)
        low, high = low.astype(INT64), high.astype(INT64)
        width = np.maximum(high + 1 if gap.is_inclusive else high, low)
        width = width if low.constant == 0 else width - low
        return width if cannot_overflow else np.where(width < 0, np.iinfo(INT64).max, width)

    def _filled(self, items: Items, filling: Filling, written: list[Value], is_in_order: bool) -> Items:
        """A list after the writes of all trips, given the stacks of their indices and items."""
        b, node, rows = self.b, filling.write.node, written[-1]
        trips = b.shape(rows)[0]

        def write() -> Items:
            if node.kind == APPEND and items.length.constant == 0:
                return items.of_rows(b, items.dtype, rows)
            if node.kind == APPEND:
                return list_ops.scatter(items, b.range(trips) + items.length, rows, grow=1, once=1)
            indices = b.range(trips) if is_in_order else written[0].ravel()
            if node.kind == ADD_AT:
                return list_ops.scatter(items, indices, rows, grow=1, add=1)
            return list_ops.scatter(items, indices, rows, grow=node.attributes["grow"], once=1)

        # A stack of no items has their shape only if the body declares all of it.
        item = filling.write.inputs[-1]
        declared, shape = items.element_shape.constant, None if item is None else fixed_shape(item.type)
        if shape is not None and declared is not None and np.array_equal(declared, shape):
            return write()
        return items.changed_if(trips > 0, write)


def _says_more(var: Var, value: Value) -> bool:
    return isinstance(var.type, TensorType) and var.type.shape is not None and fixed_shape(value.type) is None
