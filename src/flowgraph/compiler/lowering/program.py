"""Goes through a structured program once, with symbols for the sizes that are not known."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from attrs import frozen

from flowgraph.compiler import expr, forms
from flowgraph.compiler.declining import Declined
from flowgraph.compiler.expr import Expr, Size, Tensor, fails, holds
from flowgraph.compiler.lowering import host, joins
from flowgraph.compiler.lowering.joins import Kind, Meeting, Outline
from flowgraph.compiler.lowering.steps import from_constant, lower_step
from flowgraph.compiler.lowering.values import KEY, Handle, Listed, Maybe, Value, crossing_of
from flowgraph.compiler.lowering.writing import StepWriter, current, pin, scalar
from flowgraph.compiler.sites import Crossing, Dense, Foreign, ListParts, Stray
from flowgraph.compiler.specialisation import MOST_PINNED_ELEMENTS, Expectation, Open, Specialisation
from flowgraph.control.structured import Apply, Block, Branch, Loop, Program, Step, Var, walk
from flowgraph.ir.dtypes import BOOL, INT64
from flowgraph.ir.graph import Node
from flowgraph.ir.types import OptionalType, TensorType
from flowgraph.ops.draws import WORDS, is_random

Values = list[Value | None]
# A loop's body is gone through again until its variables' sizes settle, which multiplies where loops nest.
_MOST_VISITS = 200
# Each level takes a few of Python's frames in every stage.
_MOST_NESTED = 100
# Each doubles the code that follows it.
_MOST_FORKS = 3


@frozen(eq=False)
class Lowered:
    program: forms.TensorProgram
    results: list[Crossing]
    # The random nodes. The words of the next draw of each follow the other inputs, and the other results.
    drawing: list[Node]


def lower(program: Program, signature: Specialisation, has_numpy: bool) -> Lowered:
    token = current.set(writer := StepWriter(has_numpy))
    try:
        lowering = _Lowering(writer, _MOST_VISITS * sum(1 for _ in walk(program.block)))
        pairs, may_pin = enumerate(zip(program.inputs, signature.parameters)), not signature.is_final
        inputs = [tensor for at, (var, each) in pairs for tensor in lowering.add_input(at, var, each, may_pin)]
        donated = [each for var in program.donated if isinstance(each := lowering.values[var], Tensor)]
        stateful = _stateful(program.block.steps)
        drawing = list({node.name: node for node in stateful if is_random(node)}.values())
        draws = {node.name: Tensor(node.name, np.dtype(np.uint64), [WORDS]) for node in drawing}
        writer.state = {node.name: draws.get(node.name) for node in stateful}
        values = [*lowering.block(program.block), *(writer.state[name] or draws[name] for name in draws)]
        # The host could not tell a constant from a result of its own.
        results = [
            (Dense(each.dtype, each.ndim), [each]) if isinstance(each, Tensor) else crossing_of(each) for each in values
        ]
    finally:
        current.reset(token)
    block = forms.TensorBlock(writer.steps, [tensor for _, tensors in results for tensor in tensors])
    form = forms.TensorProgram([*inputs, *draws.values()], block, donated)
    return Lowered(form, [crossing for crossing, _ in results], drawing)


def _stateful(steps: list[Step]) -> list[Node]:
    nodes = (step.node for step in walk(Block(steps)) if isinstance(step, Apply))
    return [node for node in nodes if is_random(node) or node.kind.startswith("flowgraph.Stack")]


class _Lowering:
    def __init__(self, writer: StepWriter, budget: int) -> None:
        self.writer, self.budget, self.depth = writer, budget, 0
        # None is dead, or lies past a check that always fails.
        self.values: dict[Var, Value | None] = {}
        self.symbols: dict[Open, Tensor] = {}
        # Which sizes of each loop have been found to change. An inner loop starts from there on its next visit.
        self.labels: dict[Hashable, list[list[Any]]] = {}
        # The branches whose results differ in rank, and how many of them have taken in the present step.
        self.uneven, self.forks = set[Branch](), 0

    def add_input(self, position: int, var: Var, parameter: Expectation, may_pin: bool) -> list[Tensor]:
        def size_of(axis: int, size: int | Open) -> Size:
            if isinstance(size, int):
                return size
            if size not in self.symbols:
                symbol = self.symbols[size] = Tensor("size", INT64, (), is_size=True)
                if isinstance(crossing, Dense):
                    symbol.feeds, symbol.least = frozenset({(position, axis)}) if may_pin else None, size.least
            return self.symbols[size][()]

        crossing = parameter.crossing
        shapes = [[size_of(*pair) for pair in enumerate(shape)] for shape in parameter.shapes]
        self.values[var] = None
        if isinstance(crossing, Dense):
            self.values[var] = tensor = Tensor(var.name, crossing.dtype, shapes[0])
            if parameter.pinned is not None:
                tensor.constant, tensor.feeds = parameter.pinned_array(), frozenset()
            elif all(isinstance(size, int) for size in tensor.shape) and holds(tensor.size <= MOST_PINNED_ELEMENTS):
                tensor.feeds = frozenset({(position, None)}) if may_pin else None
            return [tensor]
        if isinstance(crossing, ListParts):
            dtypes = (INT64, crossing.dtype, INT64)
            parts = tuple(Tensor(var.name, dtype, shape) for dtype, shape in zip(dtypes, shapes))
            self.values[var] = Listed(
                crossing.dtype, crossing.is_sequence, crossing.shape, crossing.is_full, parts, crossing.declared
            )
        elif isinstance(crossing, Foreign):
            self.values[var] = Handle(Tensor(var.name, KEY, ()), var.type)
        elif isinstance(var.type, OptionalType):
            self.values[var] = Maybe(scalar(False, BOOL), None)
            return []
        return crossing_of(self.values[var])[1]

    def value(self, var: Var | None) -> Value | None:
        if var is not None and var.constant is not None and var not in self.values:
            self.values[var] = made = from_constant(var.constant, var.name)
            if var.dequantizes and isinstance(made, Tensor):
                made.dequantizes = list(map(self.value, var.dequantizes.inputs)), var.dequantizes.node.attributes
        return None if var is None else self.values[var]

    def test(self, var: Var) -> Expr:
        value = self.value(var)
        if isinstance(value, Handle):
            [value] = host.delegate(None, [value], [TensorType(BOOL, ())], f"the rank of {var.name!r} is not known")
        # Anything else has failed the check of the predicate.
        is_flag = isinstance(value, Tensor) and (value.dtype, value.shape) == (BOOL, ())
        return value[()] if is_flag and isinstance(value, Tensor) else expr.number(False, BOOL)

    def block(self, block: Block, *, may_fork: bool = True) -> Values:
        """If it `may_fork`, the steps after a branch whose results differ in rank go into each of its arms."""
        self.depth += 1
        if self.depth > _MOST_NESTED:
            raise Declined(f"its loops and branches nest more than {_MOST_NESTED} deep")
        for at, step in enumerate(block.steps):
            mark = self.writer.mark()
            self.step(step)
            if may_fork and isinstance(step, Branch) and step in self.uneven and self.forks < _MOST_FORKS:
                self.writer.undo(mark)
                self.forks += 1
                results = self.branch(step, Block(block.steps[at + 1 :], block.results))
                self.depth, self.forks = self.depth - 1, self.forks - 1
                return results
        self.depth -= 1
        self.writer.step, self.writer.is_guarded = None, False
        return list(map(self.value, block.results))

    def step(self, step: Step) -> None:
        self.budget -= 1
        if self.budget < 0:
            raise Declined("the shapes of its nested loops take too long to settle")
        self.writer.step, self.writer.is_guarded = None, False
        if isinstance(step, Apply):
            inputs = list(map(self.value, step.inputs))
            is_dead = any(value is None and var is not None for value, var in zip(inputs, step.inputs))
            outputs = [None] * len(step.outputs) if is_dead else lower_step(step, inputs)
            self.values.update(zip(step.outputs, outputs))
        elif isinstance(step, Branch):
            self.values.update(zip(step.outputs, self.branch(step)))
        elif isinstance(step, Loop):
            self.values.update(zip(step.outputs, self.loop(step)))
        elif not holds(test := self.test(step.test)):
            self.writer.steps.append(forms.Check(test, Stray(self.writer.frames, step.node)))

    def state_names(self, *steps: Step) -> list[str]:
        """Of the state that some steps may change. Which stack a step takes shows only when it is lowered."""
        nodes = _stateful(list(steps)) if self.writer.state else []
        has_stacks = not all(map(is_random, nodes))
        return list(self.writer.state if has_stacks else dict.fromkeys(node.name for node in nodes))

    def with_state(self, values: Values, names: Sequence[str]) -> Values:
        return [*values, *(self.writer.state[name] for name in names)]

    def without_state(self, values: Values, names: Sequence[str]) -> Values:
        """The inverse of `with_state`."""
        count = len(values) - len(names)
        self.writer.state.update(zip(names, values[count:]))
        return values[:count]

    def branch(self, branch: Branch, rest: Block | None = None) -> Values:
        """Its results or, given a block that follows it, those of that."""
        test = self.test(branch.test)
        if holds(test) or fails(test):
            self.uneven.discard(branch)
            return self.block(branch.then if holds(test) else branch.otherwise)
        serial, arms, rows = expr.next_serial(), [forms.TensorBlock(), forms.TensorBlock()], []
        names = self.state_names(branch, *(rest.steps if rest else ()))
        for arm, block in zip(arms, (branch.then, branch.otherwise)):
            with self.writer.block(arm.steps):
                self.values.update(zip(branch.outputs, row := self.block(block)))
                rows.append(self.with_state(self.block(rest) if rest else row, names))
        is_uneven = any(isinstance(a, Tensor) and isinstance(b, Tensor) and a.ndim != b.ndim for a, b in zip(*rows))
        (self.uneven.add if is_uneven else self.uneven.discard)(branch)
        flag = self.value(branch.test)
        if isinstance(flag, Tensor) and not all(map(_have_one_shape, *rows)):
            pin(flag.feeds if flag.feeds and all(axis is None for _, axis in flag.feeds) else None)
        self.writer.steps.append(step := forms.TensorBranch(test, arms[0], arms[1], []))
        return self.without_state(self.leave(arms, rows, serial, step.outputs), names)

    def leave(
        self, blocks: Sequence[forms.TensorBlock], rows: Sequence[Values], serial: int, outputs: list[Tensor]
    ) -> Values:
        """The values with which any of some blocks ends, outside the step that began at `serial`."""
        results: Values = []
        kinds: dict[int, Kind] = {}
        for position, values in enumerate(zip(*rows)):
            results.append(_common(values, serial))
            if results[-1] is None and any(each is not None for each in values):
                kinds[position] = joins.joined(*(joins.kind_of(each, serial) for each in (values[0], values[-1])))
        parts: list[dict[int, list[Tensor] | None]] = []
        for block, row in zip(blocks, rows):
            with self.writer.block(block.steps):
                parts.append({position: joins.parts_of(row[position], kind) for position, kind in kinds.items()})
        tensors: list[list[Tensor]] = []
        for block, own, others in zip(blocks, parts, parts[::-1]):
            with self.writer.block(block.steps):
                tensors.append([t for at in kinds for t in own[at] or joins.stand_ins(others[at] or [], serial)])
        meeting = Meeting(tensors[0], [joins.labels_of(each, serial) for each in zip(*tensors)])
        for block, own_tensors in zip(blocks, tensors):
            with self.writer.block(block.steps):
                block.results = meeting.arguments(own_tensors)
        outputs += meeting.variables
        remaining = iter(meeting.tensors)
        for position, kind in kinds.items():
            count = len(parts[0][position] or parts[-1][position] or ())
            results[position] = joins.assembled([next(remaining) for _ in range(count)], kind)
        return results

    def loop(self, loop: Loop) -> Values:
        writer, serial, mark = self.writer, expr.next_serial(), self.writer.mark()
        names = self.state_names(loop)
        initial = self.with_state(list(map(self.value, loop.initial)), names)
        kinds = [joins.kind_of(each, serial) for each in initial]
        # For the variables that start dead, what they are later. For all tensors, which of their sizes change together.
        later: dict[int, list[Outline]] = {}
        labels: list[list[Any]] | None = None
        while True:
            writer.undo(mark)
            groups = [
                joins.parts_of(value, kind) or joins.stand_ins(later.get(position, []), serial)
                for position, (value, kind) in enumerate(zip(initial, kinds))
            ]
            first = [tensor for group in groups for tensor in group]
            layout = loop, *(each for each in kinds if isinstance(each, joins.TensorKind)), *(t.ndim for t in first)
            labels = self.labels[layout] = labels or self.labels.get(layout) or _first_labels(groups, kinds)
            meeting = Meeting(first, labels)
            step = forms.TensorLoop(
                loop.frame, meeting.variables, meeting.arguments(first), forms.TensorBlock(), expr.number(False, BOOL),
                forms.TensorBlock(), forms.TensorBlock(), [],
            )  # fmt: skip
            remaining = iter(meeting.tensors)
            carried = [[next(remaining) for _ in group] for group in groups]
            writer.frames += (loop.frame,)
            with writer.block(step.head.steps):
                self.values.update(
                    zip(loop.carried, self.without_state(list(map(joins.assembled, carried, kinds)), names))
                )
                leaving = self.with_state(self.block(loop.head, may_fork=False), names)
                step.test = self.test(loop.test)
                with writer.block(step.body.steps):
                    following = self.with_state(self.block(loop.body), names)
                    wider = [joins.joined(kind, joins.kind_of(each, serial)) for kind, each in zip(kinds, following)]
                    next_groups = list(map(joins.parts_of, following, wider))
                    if wider == kinds:
                        tensors = [tensor for new, old in zip(next_groups, carried) for tensor in new or old]
                        step.body.results = meeting.arguments(tensors)
            writer.frames = writer.frames[:-1]
            if wider != kinds:
                for position, group in enumerate(next_groups):
                    if group and initial[position] is None:
                        later[position] = [Outline(each.name, each.dtype, each.shape) for each in group]
                kinds, labels = wider, None
            elif (finer := _refined(labels, first, tensors)) != labels:
                labels = finer
            else:
                writer.steps.append(step)
                return self.without_state(self.leave([step.end], [leaving], serial, step.outputs), names)


def _have_one_shape(one: Value | None, other: Value | None) -> bool:
    return not (isinstance(one, Tensor) and isinstance(other, Tensor)) or one.shape == other.shape


def _common(values: Sequence[Value | None], serial: int) -> Value | None:
    """What all the alternatives are, if that is at hand outside the step too."""
    live = [each for each in values if each is not None]
    if not live or not isinstance(first := live[0], Tensor) or not isinstance(last := live[-1], Tensor):
        return None
    if first is last:
        return first if first.constant is not None or first.serial < serial else None
    if first.constant is None or last.constant is None or (first.dtype, first.shape) != (last.dtype, last.shape):
        return None
    return first if first.constant.tobytes() == last.constant.tobytes() else None


def _numbered(labels: Sequence[Sequence[Any]]) -> list[list[Any]]:
    numbers: dict[Any, int] = {}
    return [[None if each is None else numbers.setdefault(each, len(numbers)) for each in row] for row in labels]


def _first_labels(groups: Sequence[Sequence[Tensor]], kinds: Sequence[Kind]) -> list[list[Any]]:
    """All is assumed to keep its shape, but for the memory of a list."""
    return _numbered(
        [
            [object() if isinstance(kind, joins.ListKind) and part == 1 else None for _ in tensor.shape]
            for group, kind in zip(groups, kinds)
            for part, tensor in enumerate(group)
        ]
    )


def _refined(labels: Sequence[Sequence[Any]], first: Sequence[Tensor], following: Sequence[Tensor]) -> list[list[Any]]:
    """Sizes stay together as long as they start alike and change alike."""
    return _numbered(
        [
            [None if label is None and a == b else (label, a, b) for label, a, b in zip(row, start.shape, next_.shape)]
            for row, start, next_ in zip(labels, first, following)
        ]
    )
