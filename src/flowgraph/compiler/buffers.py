"""Decides when memory is given up.

A tensor that is not small holds one reference to a block of memory. A step that passes a tensor on, as a loop does its
first values, takes that reference over. So a tensor that is needed later gets another one first, and any other gives
its own up after its last use. A nest writes to its source in place if it finds that it has the only reference.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from flowgraph.compiler.expr import Tensor
from flowgraph.compiler.forms import (
    Count,
    KernelCall,
    Nest,
    Share,
    Step,
    Store,
    TensorBlock,
    TensorBranch,
    TensorLoop,
    TensorProgram,
    blocks_of,
    expressions,
    outputs_of,
    reads,
    statements_in,
    walk,
)
from flowgraph.compiler.rewriting import tensors_in
from flowgraph.passes.reaching import reached

Tensors = dict[Tensor, None]


def store_tables(program: TensorProgram) -> None:
    """Gives memory to what a loop changes again and again in places that are not known. Registers have no addresses."""
    tables: list[Tensor] = []
    for block in (TensorBlock([step]) for step in program.block.steps):
        if not any(isinstance(step, TensorLoop) for step in walk(block)):
            continue
        statements = statements_in([each for step in walk(block) if isinstance(step, Nest) for each in step.body])
        moving = {e.place.data for e in statements if isinstance(e, Store) and tensors_in(e.place.args[1:])}
        edges, updates = _edges(block), _sources(block)
        tables += [n for n, old in updates if n in moving and program.is_small(n) and old in reached([n], edges)]
    program.stored = reached(tables, _edges(program.block)) if tables else set()


def plan_buffers(program: TensorProgram) -> None:
    updated = [source for _, source in _updates(program)]
    _claim(program.block, reached(updated, [(to, of) for of, to in _passings(program.block)]), program)
    planner = _Planner(program)
    planner.block(program.block, dict.fromkeys(planner.counted(program.donated)))
    steps = list(walk(program.block))
    views = [each.outputs[0] for each in steps if isinstance(each, Share)]
    kept = [each.tensor for each in steps if isinstance(each, Count) and each.change > 0]
    passings, updates = _passings(program.block), _updates(program)
    constants = [
        each for each in (*(of for of, _ in passings), *(of for _, of in updates)) if each.constant is not None
    ]
    shared = reached([*program.inputs, *constants, *views, *kept], passings)
    program.in_place = {output for output, source in updates if source not in shared}


def _updates(program: TensorProgram) -> list[tuple[Tensor, Tensor]]:
    """Each output in memory that has a source of its own size, with that."""
    return [(new, old) for new, old in _sources(program.block) if new.size == old.size and not program.is_small(new)]


def _sources(block: TensorBlock) -> list[tuple[Tensor, Tensor]]:
    return [pair for step in walk(block) if isinstance(step, Nest | KernelCall) for pair in step.sources.items()]


def _edges(block: TensorBlock) -> list[tuple[Tensor, Tensor]]:
    """Each tensor with one that may get its memory."""
    return [*_passings(block), *((old, new) for new, old in _sources(block))]


def _passings(block: TensorBlock) -> list[tuple[Tensor, Tensor]]:
    """Each tensor that a branch or a loop passes on, with what it becomes."""
    pairs: list[tuple[Tensor, Tensor]] = []
    for step in walk(block):
        if isinstance(step, TensorBranch):
            pairs += [*zip(step.then.results, step.outputs), *zip(step.otherwise.results, step.outputs)]
        elif isinstance(step, TensorLoop):
            pairs += [*zip(step.initial, step.carried), *zip(step.body.results, step.carried)]
            pairs += zip(step.end.results, step.outputs)
    return pairs


def _claim(block: TensorBlock, updated: set[Tensor], program: TensorProgram) -> None:
    """A loop starts with memory of its own for what it updates, so that its trips need not ask."""
    steps: list[Step] = []
    for step in block.steps:
        for inner in blocks_of(step):
            _claim(inner, updated, program)
        for at, first in enumerate(step.initial if isinstance(step, TensorLoop) else ()):
            is_held = program.is_small(first) and first.constant is None
            if isinstance(step, TensorLoop) and step.carried[at] in updated and not is_held:
                step.initial[at] = own = Tensor(first.name, first.dtype, first.shape)
                steps.append(Nest(None, [own], {own: first}, []))
        steps.append(step)
    block.steps = steps


class _Planner:
    def __init__(self, program: TensorProgram) -> None:
        self.program = program
        self._needs: dict[Step | TensorBlock, Tensors] = {}

    def counted(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [each for each in tensors if each.constant is None and not self.program.is_small(each)]

    def needs(self, part: Step | TensorBlock) -> Tensors:
        """The counted tensors from outside that a step or a block reads."""
        if part not in self._needs:
            if isinstance(part, TensorBlock):
                found = [*(each for step in part.steps for each in self.needs(step)), *self.counted(part.results)]
                own = {each for step in part.steps for each in outputs_of(step)}
            elif isinstance(part, TensorBranch | TensorLoop):
                found = [*self.counted(part.initial if isinstance(part, TensorLoop) else ()), *self.captured(part)]
                own = set()
            else:
                found, own = self.counted(reads(part)), set()
            self._needs[part] = {each: None for each in found if each not in own}
        return self._needs[part]

    def captured(self, step: TensorBranch | TensorLoop) -> list[Tensor]:
        own = (
            {*step.carried, *(t for each in step.head.steps for t in outputs_of(each))}
            if isinstance(step, TensorLoop)
            else ()
        )
        return [each for block in blocks_of(step) for each in self.needs(block) if each not in own]

    def taken_by(self, step: Step) -> tuple[list[Tensor], list[Tensor]]:
        """The tensors whose references a step takes over, and those that must last until it ends."""
        if isinstance(step, TensorLoop):
            return self.counted(step.initial), self.captured(step)
        if isinstance(step, Share):
            return self.counted([step.source]), []
        if isinstance(step, Nest | KernelCall):
            sources = [source for output, source in step.sources.items() if not self.program.is_small(output)]
            return self.counted(sources), step.arguments if isinstance(step, KernelCall) else tensors_in(
                expressions(step)
            )
        return [], []

    def block(self, block: TensorBlock, owned: Tensors, later: Tensors | None = None) -> Tensors:
        """Adds the counts to a block that starts with some references. Returns those left for `later`."""
        last = {each: at for at, step in enumerate(block.steps) for each in self.needs(step)}
        last |= dict.fromkeys([*block.results, *(later or ())], len(block.steps))
        steps: list[Step] = [Count(each, -1) for each in owned if each not in last]
        owned = {each: None for each in owned if each in last}

        def hand_over(tensors: Sequence[Tensor], ending: Sequence[Tensor]) -> None:
            for tensor, count in Counter(tensors).items():
                if tensor in ending:
                    del owned[tensor]
                steps.extend([Count(tensor, 1)] * (count - (tensor in ending)))

        for at, step in enumerate(block.steps):
            ending = [each for each in self.needs(step) if each in owned and last[each] == at]
            taken, kept = self.taken_by(step)
            hand_over(taken, [each for each in ending if each not in kept])
            if isinstance(step, TensorBranch):
                for arm in blocks_of(step):
                    self.block(arm, dict.fromkeys(ending))
                for each in ending:
                    del owned[each]
            elif isinstance(step, TensorLoop):
                wanted = self.needs(step.body) | self.needs(step.end)
                alive = self.block(step.head, dict.fromkeys(self.counted(step.carried)), wanted)
                self.block(step.body, alive)
                self.block(step.end, alive)
            steps.append(step)
            owned |= dict.fromkeys(made := self.counted(outputs_of(step)))
            for each in [*(each for each in ending if each in owned), *(each for each in made if each not in last)]:
                steps.append(Count(each, -1))
                del owned[each]
        hand_over(self.counted(block.results), list(owned))
        block.steps = steps
        return owned
