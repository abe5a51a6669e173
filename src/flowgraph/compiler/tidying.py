"""Dead code, and what moves out of loops, in the tensor form, where sizes and checks are steps of their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from flowgraph.compiler.expr import Expr, Tensor, holds
from flowgraph.compiler.forms import (
    MOST_IN_REGISTERS,
    Callback,
    Check,
    Compute,
    Nest,
    Step,
    TensorBlock,
    TensorBranch,
    TensorLoop,
    TensorProgram,
    blocks_of,
    outputs_of,
    reads,
    rewrite,
    walk,
    with_sizes,
)
from flowgraph.compiler.rewriting import Rewriter, loads_in, tensors_in

Item = TypeVar("Item")

# A larger feed comes from beyond the core's own cache, where it does not matter how it lies.
_MOST_ALIGNED_BYTES = 1 << 20


def _needs(program: TensorProgram) -> tuple[list[Tensor], dict[Tensor, list[Tensor]]]:
    """What is needed in any case, and what each tensor is made from."""
    roots, sources = [*program.block.results], dict[Tensor, list[Tensor]]()
    for step in walk(program.block):
        if isinstance(step, Compute):
            sources.update((output, tensors_in([value])) for output, value in zip(step.outputs, step.values))
        elif isinstance(step, TensorBranch):
            roots += tensors_in([step.test])
            sources.update(zip(step.outputs, map(list, zip(step.then.results, step.otherwise.results))))
        elif isinstance(step, TensorLoop):
            roots += tensors_in([step.test])
            sources.update(zip(step.carried, map(list, zip(step.initial, step.body.results))))
            sources.update((output, [result]) for output, result in zip(step.outputs, step.end.results))
        elif isinstance(step, Check | Callback):
            roots += reads(step)
        else:
            together = [*reads(step), *outputs_of(step)]
            sources.update(dict.fromkeys(outputs_of(step), together))
    return roots, sources


def prune(program: TensorProgram) -> None:
    """Drops what no result, check or callback needs, variables of loops too."""
    (stack, sources), live = _needs(program), set[Tensor]()
    while stack:
        if (tensor := stack.pop()) not in live:
            live.add(tensor)
            stack += [*sources.get(tensor, ()), *with_sizes([tensor])[1:]]

    def kept(items: Sequence[Item], tensors: Sequence[Tensor]) -> list[Item]:
        return [item for item, tensor in zip(items, tensors) if tensor in live]

    def is_needed(step: Step) -> bool:
        if isinstance(step, Compute):
            step.values, step.outputs = kept(step.values, step.outputs), kept(step.outputs, step.outputs)
        elif isinstance(step, TensorBranch | TensorLoop):
            for block in blocks_of(step):
                block.results = kept(
                    block.results, step.carried if isinstance(step, TensorLoop) and block is step.body else step.outputs
                )
                block.steps = list(filter(is_needed, block.steps))
            step.outputs = kept(step.outputs, step.outputs)
            if isinstance(step, TensorBranch):
                return bool(step.outputs or step.then.steps or step.otherwise.steps)
            step.initial, step.carried = kept(step.initial, step.carried), kept(step.carried, step.carried)
        return isinstance(step, Check | Callback | TensorLoop) or not live.isdisjoint(outputs_of(step))

    program.block.steps = list(filter(is_needed, program.block.steps))


def hoist(block: TensorBlock) -> None:
    """Moves out of loops what is the same in every trip and needs no check."""
    steps: list[Step] = []
    for step in block.steps:
        for inner in blocks_of(step):
            hoist(inner)
        if isinstance(step, TensorLoop):
            varying = set(step.carried)
            for inner in (step.head, step.body):
                staying: list[Step] = []
                for each in inner.steps:
                    if isinstance(each, Compute) and not each.is_guarded and varying.isdisjoint(reads(each)):
                        steps.append(each)
                    else:
                        varying.update(outputs_of(each))
                        staying.append(each)
                inner.steps = staying
        steps.append(step)
    block.steps = steps


def align_feeds(program: TensorProgram) -> None:
    """Copies a feed that a loop reads again in every trip. Where numpy puts it, each vector may take two loads."""
    loops = [step for step in program.block.steps if isinstance(step, TensorLoop)]
    steps = [each for each in walk(TensorBlock(list(loops))) if isinstance(each, Compute)]
    loads = loads_in(value for each in steps for value in each.values)
    whole = {each.data for each in loads if all(at.op == "index" for at in each.args[1:])}
    copies = {
        feed: Tensor(feed.name, feed.dtype, feed.shape)
        for feed in program.inputs
        if feed in whole and feed.constant is None and holds(feed.size > MOST_IN_REGISTERS)
        if holds(feed.size * feed.dtype.itemsize <= _MOST_ALIGNED_BYTES)
    }

    def on_load(old: Expr, mask: Expr, position: list[Expr]) -> Expr | None:
        return copies[old.data].at(position, mask) if old.data in copies and old.op == "load" else None

    for step in steps if copies else ():
        rewrite(step, Rewriter({}, copies, on_load))
    program.block.steps[:0] = [Nest(None, [copy], {copy: feed}, []) for feed, copy in copies.items()]
