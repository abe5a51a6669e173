"""Fixes every dtype and shape of a program for given inputs, and folds all that then becomes constant."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from attrs import frozen

from flowgraph.control.structured import (
    CHECK_PREDICATE,
    Apply,
    Block,
    Branch,
    Loop,
    Program,
    Require,
    Step,
    Var,
    defined_by,
    read_by,
    walk,
)
from flowgraph.exec.kernels import Seen, is_foreign, is_observed
from flowgraph.exec.native.counting import trip_count
from flowgraph.exec.native.list_types import ListTypes
from flowgraph.exec.native.shapes import (
    MOST_ELEMENTS,
    NATIVE_DTYPES,
    TooLarge,
    Unfixed,
    Unseen,
    constant,
    dtype_of,
    folded,
    output_types,
    shape_of,
    stand_in,
    tensor,
)
from flowgraph.ir.containers import TensorList
from flowgraph.ir.dtypes import BOOL, INT64
from flowgraph.ir.graph import Node
from flowgraph.ir.types import ListType, SequenceType, TensorType, Type, fixed_shape
from flowgraph.passes import decompose
from flowgraph.passes.hoisting import hoist

# LLVM's time grows faster than the size and the depth of a function.
MOST_STEPS = 1500
MOST_NESTED = 6
MOST_GUARDED = 16

_FALSE = constant(np.array(False))
Vars = list[Var | None]


@frozen(eq=False)
class Specialised:
    # Its inputs are those at `positions`. One that has a constant must be given exactly that.
    program: Program
    positions: list[int]
    guarded: tuple[int, ...]
    # What is left for Python, and why. It takes the original inputs, then the results of `program`.
    rest: Program | None = None
    reason: str = ""


def specialise(program: Program, tokens: Sequence[Any], guarded: Collection[int], seen: Seen) -> Specialised:
    """The program for inputs like `tokens`, of which those at the positions `guarded` also keep their values.

    More inputs are guarded if a shape turns out to depend on them.
    `seen` holds the output shapes that Python last met where no type rule tells them.
    """
    attempts = [_Specialiser(program, tokens, set(guarded), seen)]
    while (last := attempts[-1]).obstacle is not None and not last.obstacle.inputs <= last.guarded:
        attempts.append(_Specialiser(program, tokens, last.guarded | last.obstacle.inputs, seen))
    return max(attempts, key=lambda each: each.done).result()


def forecast(program: Program, seen: Seen) -> Specialised:
    """The program for inputs of the declared types, which must be fixed, and of unknown values."""
    attempt = _Specialiser(program, list(map(stand_in, program.inputs)), set(), seen)
    if attempt.obstacle is not None and attempt.obstacle.inputs:
        raise Unseen(str(attempt.obstacle))
    return attempt.result()


class _Specialiser:
    """Goes through a program's outermost steps until it is `done` with all, or meets an `obstacle`."""

    def __init__(self, program: Program, tokens: Sequence[Any], guarded: set[int], seen: Seen) -> None:
        self.program, self.guarded, self.seen = program, guarded, seen
        # The new variable for each old one, or None if it is dead.
        self.values: dict[Var, Var | None] = {}
        # For a new variable, the positions of the small integer inputs that alone decide it.
        self.deciders: dict[Var | None, frozenset[int]] = {}
        self.lists = ListTypes()
        # For an old loop variable that is a list of changing length: what a trip adds to it, if that is known.
        self.growth: dict[Var, int | None] = {}
        self.foreign: set[Var] = set()
        self.inputs: dict[int, Var] = {}
        self.steps: list[Step] = []
        self.count = self.depth = self.done = 0
        self.guesses = self.has_effects = False
        self.obstacle: Unfixed | None = None
        for position, (var, token) in enumerate(zip(program.inputs, tokens)):
            self.add_input(position, var, token)
        steps, kept = self.steps, 0
        try:
            for step in program.block.steps:
                self.step(step)
                self.done, kept = self.done + 1, len(steps)
            self.results = [self.native(var) for var in program.block.results]
        except Unfixed as error:
            self.steps, self.obstacle = steps[:kept], error

    def result(self) -> Specialised:
        if self.obstacle is not None and (type(self.obstacle) is not Unfixed or not self.steps):
            raise self.obstacle
        if self.guesses and self.has_effects:
            raise Unfixed("a wrong guess at a shape would make a random or stateful op run twice")
        self.lists.settle()
        rest = _rest_of(self.program, self.done) if self.obstacle else None
        results = [self.value(var) for var in rest.inputs[len(self.program.inputs) :]] if rest else self.results
        program = Program(list(self.inputs.values()), Block(self.steps, results))
        # With shapes fixed, more steps are known to be safe to move.
        hoist(program)
        return Specialised(program, list(self.inputs), tuple(self.guarded), rest, str(self.obstacle or ""))

    def add_input(self, position: int, old: Var, token: Any) -> None:
        if token is None and isinstance(old.type, TensorType | ListType | SequenceType):
            self.values[old] = None
            return
        element = old.type.element if isinstance(old.type, SequenceType) else token
        if (
            not isinstance(element, np.ndarray | np.generic | TensorList | TensorType)
            or element.dtype not in NATIVE_DTYPES
        ):
            self.foreign.add(old)
            return
        if isinstance(element, TensorType):
            var = self.lists.new(element.dtype, token[0].shape if token else None, is_sequence=True)
        elif isinstance(token, TensorList):
            var = self.lists.new(token.dtype, token.element_shape)
        elif token.size > MOST_ELEMENTS:
            raise Unfixed(f"{old.name!r} has more than {MOST_ELEMENTS} elements")
        elif token.dtype.kind == "f" or token.size > MOST_GUARDED:
            var = Var(old.name, TensorType(token.dtype, token.shape))
        elif position in self.guarded:
            var = constant(np.array(token))
        else:
            self.deciders[var := Var(old.name, TensorType(token.dtype, token.shape))] = frozenset({position})
        self.inputs[position] = self.values[old] = var

    def value(self, var: Var | None) -> Var | None:
        if var in self.foreign:
            raise Unfixed(f"{var.name!r} is {var.type}, which machine code does not hold")
        return var if var is None or var.constant is not None else self.values[var]

    def native(self, old: Var | None) -> Var | None:
        """A value that machine code is to hold. Only a numpy kernel can read a constant of any other dtype."""
        var = self.value(old)
        if var is not None and var.constant is not None and var.constant.dtype not in NATIVE_DTYPES:
            raise Unfixed(f"{var.name!r} is {var.type}, which machine code does not hold")
        return var

    def block(self, block: Block) -> Block:
        outer, self.steps = self.steps, []
        for step in block.steps:
            self.step(step)
        result, self.steps = Block(self.steps, [self.native(var) for var in block.results]), outer
        return result

    def emit(self, step: Step) -> None:
        self.steps.append(step)
        self.count += 1
        if self.count > MOST_STEPS:
            raise TooLarge(f"it has more than {MOST_STEPS} steps, which would take too long to compile")

    def step(self, step: Step) -> None:
        outputs: Sequence[Var | None] = ()
        if isinstance(step, Apply):
            outputs = self.apply(step)
        elif isinstance(step, Branch):
            outputs = self.branch(step)
        elif isinstance(step, Loop):
            outputs = self.loop(step)
        elif not (test := self.value(step.test) or _FALSE).constant:
            self.emit(Require(test, step.node))
        self.values.update(zip(defined_by(step), outputs))

    def apply(self, step: Apply) -> Sequence[Var | None]:
        node, inputs = step.node, [self.value(var) for var in step.inputs]
        given = [var for var in inputs if var is not None]
        if len(given) < len(read_by(step)):  # Its input lies in a branch that a constant has ruled out.
            return [None] * len(step.outputs)
        if node.kind == CHECK_PREDICATE:
            if given[0].type != TensorType(BOOL, ()):
                raise Unfixed(f"the predicate of {node} is not a bool of rank 0")
            return []
        if (node.kind == "flowgraph.Pick" or is_foreign(node)) and (parts := decompose(step, step.inputs)) is not None:
            for part in parts.steps:
                self.step(part)
            return [self.value(var) for var in parts.results]
        if _changes_nothing(node, given):
            return given[:1]
        outputs: Sequence[Var]
        if node.kind == "SequenceEmpty" or any(isinstance(var.type, ListType) for var in (*given, *step.outputs)):
            if node.kind == "flowgraph.ListLength" and given[0] in self.lists.lengths:
                return [constant(np.array(self.lists.lengths[given[0]], INT64))]
            try:
                outputs = [self.lists.output(node, inputs)]
            except Unfixed as error:
                error.inputs |= self.deciding(given)
                raise
        else:
            types = output_types(step, inputs)
            if (arrays := folded(node, inputs, types)) and all(each.dtype in NATIVE_DTYPES for each in arrays):
                return list(map(constant, arrays))
            outputs = [tensor(node, each) for each in self.fixed(step, given, types)]
        variable = [var for var in given if var.constant is None]
        if node.op.deterministic and all(var in self.deciders for var in variable):
            self.deciders.update(dict.fromkeys(outputs, self.deciding(variable)))
        self.has_effects |= not node.op.deterministic and node.kind != "flowgraph.Assert"
        self.emit(Apply(node, inputs, list(outputs), step.stands_for))
        if node.kind == "flowgraph.ListElementShape":  # The step stays, to check that the list has been written.
            return [constant(np.array(self.lists.families[given[0]].shape, INT64))]
        return outputs

    def deciding(self, variables: Sequence[Var | None]) -> frozenset[int]:
        return frozenset().union(*(self.deciders.get(var, ()) for var in variables))

    def fixed(self, step: Apply, given: list[Var], types: list[Type]) -> list[Type]:
        """The types, with the shapes last seen where they are open. The run checks such a guess."""
        tensors = [each for each in types if isinstance(each, TensorType)]
        if len(tensors) < len(types) or all(fixed_shape(each) is not None for each in tensors):
            return types
        if not is_observed(step):
            raise Unfixed(f"the shape that {step.node} gives depends on values", self.deciding(given))
        if step.node not in self.seen:
            raise Unseen(f"the shape that {step.node} gives is not known before it has run")
        self.guesses = True
        return [TensorType(each.dtype, shape) for each, shape in zip(tensors, self.seen[step.node])]

    def joined(self, alternatives: Sequence[Var | None], where: str) -> Var | None:
        """A new variable that can hold each of the alternatives."""
        live = [var for var in alternatives if var is not None]
        if not live:
            return None
        if all(var in self.lists for var in live):
            return self.lists.joined(live[0], live[-1], where)
        if live[0].type != live[-1].type:
            raise Unfixed(f"{where} is {live[0].type} at one time and {live[-1].type} at another")
        return Var(live[0].name, live[0].type)

    def branch(self, branch: Branch) -> Vars:
        test = self.value(branch.test) or _FALSE
        if test.constant is not None:
            taken = self.block(branch.then if test.constant else branch.otherwise)
            self.steps += taken.steps
            return taken.results
        try:
            arms = [self.block(branch.then), self.block(branch.otherwise)]
            pairs = list(zip(arms[0].results, arms[1].results))
            outputs = [self.joined(pair, repr(old.name)) for pair, old in zip(pairs, branch.outputs)]
        except Unfixed as error:
            error.inputs |= self.deciding([test])
            raise
        for index, (one, other) in enumerate(pairs):
            if one and other and _is_same_constant(one, other):
                outputs[index] = one
            elif outputs[index] and test in self.deciders and all(_is_decided(v, self.deciders) for v in (one, other)):
                self.deciders[outputs[index]] = self.deciding([test, one, other])
        kept = [index for index, var in enumerate(outputs) if var is not None and var.constant is None]
        for arm in arms:
            arm.results = [arm.results[index] for index in kept]
        self.emit(Branch(test, arms[0], arms[1], [var for var in outputs if var and var.constant is None]))
        return outputs

    def loop(self, old: Loop) -> Vars:
        if self.depth == MOST_NESTED:
            raise Unfixed(f"it nests more than {MOST_NESTED} loops, which would take too long to compile")
        self.depth += 1
        initial = [self.native(var) for var in old.initial]
        carried, head, body = self.iteration(old, list(initial))
        self.depth -= 1
        outputs = [var if var is None or var.constant is not None else self.joined([var], "") for var in head.results]
        leaving = {output: var for output, var in zip(outputs, head.results) if output and output is not var}
        live = {var: position for position, var in enumerate(carried) if var is not None}
        head.results, body.results = list(leaving.values()), [body.results[position] for position in live.values()]
        first = [initial[position] for position in live.values()]
        self.emit(loop := Loop(old.frame, list(live), first, head, self.value(old.test) or _FALSE, body, list(leaving)))
        for output, var in leaving.items():
            if var in live and (growth := self.growth.get(old.carried[live[var]])):
                trips, length = trip_count(loop), self.lists.lengths.get(initial[live[var]])
                if trips is not None and length is not None:
                    self.lists.lengths[output] = length + growth * trips
        return outputs

    def iteration(self, loop: Loop, models: Vars) -> tuple[Vars, Block, Block]:
        """Done again if it shows the type of a variable that starts dead, or that a list's length changes."""
        count, lengths = self.count, self.lists.lengths
        while True:
            self.count, is_settled = count, True
            carried = [self.joined([model], "") for model in models]
            for old, var in zip(loop.carried, carried):
                if old in self.growth:
                    lengths.pop(var, None)
            self.values.update(zip(loop.carried, carried))
            head, body = self.block(loop.head), self.block(loop.body)
            for position, (old, var, following) in enumerate(zip(loop.carried, carried, body.results)):
                both = self.joined([var, following], repr(old.name))
                if var is None and following is not None:
                    models[position], is_settled = following, False
                elif var in lengths and both not in lengths:
                    is_appended = any(_appends(step, var, following) for step in body.steps)
                    self.growth[old], is_settled = 1 if is_appended else None, False
            if is_settled:
                return carried, head, body


def _changes_nothing(node: Node, inputs: Sequence[Var]) -> bool:
    if node.kind == "flowgraph.EnsureShape" and isinstance(type_ := node.attributes["type"], TensorType):
        return type_.dtype == dtype_of(inputs[0]) and type_.admits(shape_of(inputs[0]))
    if node.kind == "CastLike":
        return dtype_of(inputs[0]) == dtype_of(inputs[1])
    return node.kind == "flowgraph.StopGradient"


def _appends(step: Step, source: Var | None, result: Var | None) -> bool:
    is_append = isinstance(step, Apply) and step.node.kind == "flowgraph.ListAppend"
    return is_append and read_by(step)[0] is source and defined_by(step) == [result]


def _is_same_constant(one: Var, other: Var) -> bool:
    return (
        one.constant is not None and other.constant is not None and one.constant.tobytes() == other.constant.tobytes()
    )


def _is_decided(var: Var | None, deciders: Collection[Var | None]) -> bool:
    return var is None or var.constant is not None or var in deciders


def _rest_of(program: Program, done: int) -> Program:
    block = Block(program.block.steps[done:], program.block.results)
    needed = {*block.results, *(var for step in walk(block) for var in read_by(step))}
    handed = [var for step in program.block.steps[:done] for var in defined_by(step) if var in needed]
    return Program([*program.inputs, *handed], block)
