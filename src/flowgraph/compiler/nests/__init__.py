"""Turns each step that says what its elements are into explicit loops over vectors.

A step on small tensors becomes a few statements in place. Any other becomes the call of a kernel, which is worked out
once for all the steps that differ only in their operands.
"""

from __future__ import annotations

from flowgraph.compiler.buffers import store_tables
from flowgraph.compiler.expr import holds, index
from flowgraph.compiler.forms import (
    MOST_IN_REGISTERS,
    Compute,
    Nest,
    Share,
    Step,
    Store,
    TensorBlock,
    TensorLoop,
    TensorProgram,
    blocks_of,
    rewritten,
    walk,
)
from flowgraph.compiler.nests import unrolling
from flowgraph.compiler.nests.blocking import join_rows
from flowgraph.compiler.nests.kernels import KernelSet
from flowgraph.compiler.nests.overwriting import overwrite
from flowgraph.compiler.nests.tiling import tile
from flowgraph.compiler.rewriting import flattening
from flowgraph.compiler.target import Target

# The sizes up to which tensors may live in registers, each with the most vector operations that it may lead to.
_SMALL_SIZES = ((MOST_IN_REGISTERS, 1500), (64, 6000), (16, 20_000))
# Each of those tensors may get a place of its own on the stack, and they may take so many bytes in all.
_MOST_STACK = 1 << 19


def schedule(program: TensorProgram, target: Target) -> None:
    loops = [step for step in walk(program.block) if isinstance(step, TensorLoop)]
    for loop in loops:
        tile(loop, program.small, target)
    join_rows(program)
    for loop in loops:
        overwrite(loop)
    _flatten(program.block)
    nests = [step for step in walk(program.block) if isinstance(step, Nest)]
    outputs = [each for step in nests for each in step.outputs if isinstance(each.size, int)]

    def fits(small: int, most: int) -> bool:
        on_stack = sum(each.size * each.dtype.itemsize for each in outputs if holds(each.size <= small))
        return holds(on_stack <= _MOST_STACK) and unrolling.total_work(nests, small, target) <= most

    program.small = next((small for small, most in _SMALL_SIZES if fits(small, most)), 1)
    store_tables(program)
    _schedule(program.block, program, KernelSet(target))


def _flatten(block: TensorBlock) -> None:
    def as_nest(step: Step) -> Step:
        for inner in blocks_of(step):
            _flatten(inner)
        if isinstance(step, Compute):
            # From here on an element is a place to write to, which must not turn into its value.
            for output in step.outputs:
                output.known = None
            stores = [Store(y[step.counters], value, step.counters) for y, value in zip(step.outputs, step.values)]
            step = Nest(step.node, step.outputs, {}, list(stores))
        if isinstance(step, Nest):
            step.body = rewritten(step.body, flattening())
        return step

    block.steps = list(map(as_nest, block.steps))


def _schedule(block: TensorBlock, program: TensorProgram, kernels: KernelSet) -> None:
    for position, step in enumerate(block.steps):
        for inner in blocks_of(step):
            _schedule(inner, program, kernels)
        if isinstance(step, Share) and any(map(program.is_small, [step.source, *step.outputs])):
            [output], counter = step.outputs, index(step.outputs[0].size)
            copy = Store(output.flat(counter), step.source.flat(step.offset + counter), [counter])
            step = block.steps[position] = Nest(None, [output], {}, rewritten([copy], flattening()))
        if isinstance(step, Nest) and unrolling.work_of(step, program.small) is not None:
            step.body = unrolling.unrolled(step.body, kernels.target)
        elif isinstance(step, Nest):
            block.steps[position] = kernels.call(step)
