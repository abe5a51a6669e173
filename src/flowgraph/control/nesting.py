"""Turns tasks, each under a condition, into nested branches over variables that are assigned once.

A task reads and writes *slots*. A slot may be written under several conditions, as a Merge's is; wherever a branch
closes, the slots that are still to be read become its outputs.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from attrs import define, field

from flowgraph.control.conditions import ALWAYS, NEVER, Condition, Conditions
from flowgraph.control.structured import Apply, Block, Branch, Step, Var, defined_by
from flowgraph.ir.arrays import frozen_view
from flowgraph.ir.dtypes import BOOL
from flowgraph.ir.types import UNKNOWN, TensorType, join
from flowgraph.ops import lookup
from flowgraph.ops.primitives import lone_node

Slot = Hashable
FLAG = TensorType(BOOL, ())
FALSE, TRUE = (Var(str(truth), FLAG, frozen_view(np.array(truth))) for truth in (False, True))
# Deeper branches become a flat series under computed flags, so that no later pass meets a deep recursion.
_MOST_NESTED = 12


def atom_slot(atom: int) -> Slot:
    """Holds an atom's truth. It is false wherever the atom is not known, and no condition depends on it there."""
    return ("atom", atom)


@define(eq=False)
class Task:
    condition: Condition
    reads: list[Slot]
    writes: Sequence[Slot]
    # From the variables in the slots read, to those for the slots written.
    action: Callable[[list[Var | None]], Sequence[Var | None]]
    # The tests of the branches around it, from the outermost in.
    tests: tuple[Slot, ...]
    # How many of the tasks that it follows have not been placed yet.
    waiting: int = 0
    followers: list[Task] = field(factory=list)
    region: _Section | None = None


class _Route(NamedTuple):
    """How a condition is tested: within `parent`, by one more test."""

    parent: Condition
    side: bool
    tests: tuple[Slot, ...]


@define(eq=False)
class _Section:
    """The head, the body, or one arm of the branches on `test`. An arm is opened again whenever it has a task ready."""

    parent: _Section | None = None
    test: Slot = None
    ready: deque[Task] = field(factory=deque)
    arms: dict[Slot, tuple[_Section, _Section]] = field(factory=dict)
    # The tests behind which some task is ready.
    pending: dict[Slot, None] = field(factory=dict)


class Nester:
    def __init__(self, logic: Conditions, depth: int) -> None:
        self.logic = logic
        # How many branches and loops enclose the step being made.
        self.depth = depth
        self.slots: dict[Slot, Var | None] = {("flag", NEVER): FALSE, ("flag", ALWAYS): TRUE}
        self._room = max(1, _MOST_NESTED - depth)
        self._tasks: list[Task] = []
        self._writers: dict[Slot, list[Task]] = {}
        self._readers: Counter[Slot] = Counter()
        self._routes = {ALWAYS: _Route(ALWAYS, True, ()), NEVER: _Route(ALWAYS, True, ())}
        self._flagged = {NEVER, ALWAYS}
        self._block = Block()
        # What the slots held before the arm being filled wrote them.
        self._replaced: dict[Slot, Var | None] = {}

    def add(
        self,
        condition: Condition,
        reads: Iterable[Slot],
        writes: Sequence[Slot],
        action: Callable[[list[Var | None]], Sequence[Var | None]],
        after: Iterable[Slot] = (),
    ) -> None:
        """Adds a task. The writers of all that it reads or comes `after` must have been added."""
        if condition == NEVER:
            return
        task = Task(condition, list(reads), writes, action, self._route(condition).tests)
        self._readers.update((*task.reads, *task.tests))
        for slot in (*task.reads, *task.tests, *after):
            for writer in self._writers.get(slot, ()):
                writer.followers.append(task)
                task.waiting += 1
        for slot in writes:
            self._writers.setdefault(slot, []).append(task)
        self._tasks.append(task)

    def emit(self, step: Step) -> None:
        self._block.steps.append(step)

    def is_read(self, slot: Slot) -> bool:
        return self._readers[slot] > 0

    def flag(self, condition: Condition) -> Slot:
        """A slot that says, in every iteration, whether a condition holds."""
        stack = [condition]
        while stack:
            atom, *halves = self.logic.decisions[stack[-1]]
            if stack[-1] in self._flagged:
                stack.pop()
            elif missing := [half for half in halves if half not in self._flagged]:
                stack += missing
            else:
                self._flagged.add(stack[-1])
                reads = [atom_slot(atom), *(("flag", half) for half in halves)]
                self.add(ALWAYS, reads, [("flag", stack.pop())], self._decide)
        return ("flag", condition)

    def nest(self, continues: Condition, head_reads: Sequence[Slot], body_reads: Sequence[Slot]) -> tuple[Block, Block]:
        """The head and the body of an iteration, whose results are the slots given.

        The body runs only if the loop `continues`. It gets all tasks under that condition that the head can spare.
        """
        self._readers.update((*head_reads, *body_reads))
        in_head = {task for slot in head_reads for task in self._writers.get(slot, ())}
        head, body = _Section(), _Section()
        regions = {(ALWAYS, False): head, (continues, True): body}
        for task in reversed(self._tasks):
            if not self._lies_within(task.condition, continues) or not in_head.isdisjoint(task.followers):
                in_head.add(task)
            task.region = self._region(task.condition, task not in in_head, regions)
        for task in self._tasks:
            if not task.waiting:
                self._release(task)
        return self._whole(head, head_reads), self._whole(body, body_reads)

    def _whole(self, region: _Section, results: Sequence[Slot]) -> Block:
        block = self._block = Block()
        self._fill(region)
        block.results = [self.slots.get(slot) for slot in results]
        return block

    def _route(self, condition: Condition) -> _Route:
        chain = [condition]
        while chain[-1] not in self._routes:
            _, if_false, if_true = self.logic.decisions[chain[-1]]
            # Only a conjunction with one more atom lies within what is left of it.
            is_conjunction = NEVER in (if_false, if_true)
            chain.append(self.logic.either(if_false, if_true) if is_conjunction else ALWAYS)
        for parent, each in pairwise(reversed(chain)):
            atom, if_false, if_true = self.logic.decisions[each]
            tests = self._routes[parent].tests
            if NEVER in (if_false, if_true) and len(tests) < self._room:
                self._routes[each] = _Route(parent, if_false == NEVER, (*tests, atom_slot(atom)))
            else:
                self._routes[each] = _Route(ALWAYS, True, (self.flag(each),))
        return self._routes[condition]

    def _lies_within(self, condition: Condition, outer: Condition) -> bool:
        while condition not in (outer, ALWAYS):
            condition = self._routes[condition].parent
        return condition == outer != ALWAYS

    def _region(self, condition: Condition, in_body: bool, regions: dict[tuple[Condition, bool], _Section]) -> _Section:
        if (condition, in_body) not in regions:
            route = self._routes[condition]
            parent, test = self._region(route.parent, in_body, regions), route.tests[-1]
            arms = parent.arms.setdefault(test, (_Section(parent, test), _Section(parent, test)))
            regions[condition, in_body] = arms[route.side]
        return regions[condition, in_body]

    def _release(self, task: Task) -> None:
        region = task.region
        assert region is not None
        region.ready.append(task)
        while region.parent is not None:
            region.parent.pending[region.test] = None
            region = region.parent

    def _fill(self, region: _Section) -> None:
        while region.ready or region.pending:
            if not region.ready:
                test = next(iter(region.pending))
                del region.pending[test]
                self._branch(test, *region.arms[test])
                continue
            # Last in, first out, keeps a value's uses close to it, and so its life short.
            task = region.ready.pop()
            for slot, var in zip(task.writes, task.action([self.slots.get(slot) for slot in task.reads])):
                self._assign(slot, var)
            self._readers.subtract((*task.reads, *task.tests))
            for follower in reversed(task.followers):
                follower.waiting -= 1
                if not follower.waiting:
                    self._release(follower)

    def _assign(self, slot: Slot, var: Var | None) -> None:
        self._replaced.setdefault(slot, self.slots.get(slot))
        self.slots[slot] = var

    def _arm(self, region: _Section) -> tuple[Block, dict[Slot, Var | None]]:
        """The steps of one side of a branch, and what it leaves in the slots."""
        outer_block, outer_replaced = self._block, self._replaced
        block, replaced = self._block, self._replaced = Block(), dict[Slot, Var | None]()
        self.depth += 1
        self._fill(region)
        self.depth -= 1
        self._block, self._replaced = outer_block, outer_replaced
        written = {slot: self.slots[slot] for slot in replaced}
        self.slots.update(replaced)
        return block, written

    def _branch(self, slot: Slot, if_false: _Section, if_true: _Section) -> None:
        test = self.slots.get(slot) or FALSE
        arms = [self._arm(if_true), self._arm(if_false)]
        if test.constant is not None and test.constant.ndim == 0:
            block, written = arms[0] if test.constant else arms[1]
            self._block.steps += block.steps
            for slot, var in written.items():
                self._assign(slot, var)
            return
        branch = Branch(test, arms[0][0], arms[1][0], [])
        inner = {var for block, _ in arms for step in block.steps for var in defined_by(step)}
        outputs: dict[tuple[Var | None, ...], Var] = {}
        for slot in arms[0][1] | arms[1][1]:
            pair = tuple(written.get(slot, self.slots.get(slot)) for _, written in arms)
            given = [var for var in dict.fromkeys(pair) if var is not None]
            if not given or not self.is_read(slot):
                continue
            if len(given) == 1 and given[0] not in inner:
                self._assign(slot, given[0])
                continue
            if pair not in outputs:
                origin = given[0].origin if len(given) == 1 else None
                outputs[pair] = Var(given[0].name, join(given[0].type, given[-1].type) or UNKNOWN, None, origin)
                branch.outputs.append(outputs[pair])
                branch.then.results.append(pair[0])
                branch.otherwise.results.append(pair[1])
            self._assign(slot, outputs[pair])
        if branch.outputs or branch.then.steps or branch.otherwise.steps:
            self.emit(branch)

    def _decide(self, flags: list[Var | None]) -> list[Var]:
        atom, if_false, if_true = (each or FALSE for each in flags)
        if atom.constant is not None and atom.constant.ndim == 0:
            return [if_true if atom.constant else if_false]
        if if_true is TRUE:
            return [self._gate("Or", atom, if_false)]
        if if_false is FALSE:
            return [self._gate("And", atom, if_true)]
        where_true = self._gate("And", atom, if_true)
        where_false = self._gate("And", self._gate("Not", atom), if_false)
        return [self._gate("Or", where_true, where_false)]

    def _gate(self, name: str, *inputs: Var) -> Var:
        if name != "Not":
            absorbing, neutral = (FALSE, TRUE) if name == "And" else (TRUE, FALSE)
            if absorbing in inputs:
                return absorbing
            if neutral in inputs:
                return inputs[1] if inputs[0] is neutral else inputs[0]
        result = Var("flag", FLAG)
        self.emit(Apply(_GATES[name], list(inputs), [result]))
        return result


_GATES = {name: lone_node(lookup(name), arity, 1, name) for name, arity in (("And", 2), ("Or", 2), ("Not", 1))}
