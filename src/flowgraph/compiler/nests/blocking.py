"""Joins steps that work row by row, as those of a softmax or an attention do, into one loop over blocks of rows.

What passes between them then stays in the cache, and takes memory for a block of rows and not for all.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, extent_of
from flowgraph.compiler.forms import (
    Check,
    Compute,
    For,
    Nest,
    Share,
    Statement,
    Step,
    Store,
    TensorBlock,
    TensorProgram,
    blocks_of,
    reads,
    walk,
)
from flowgraph.compiler.rewriting import Rewriter, flattening, loads_in, parts_of

# In elements: a block of the widest tensor, and the largest tensor that is not worth splitting.
_BLOCK, _BLOCK_WITH_PRODUCTS, _SMALL = 1 << 12, 1 << 16, 1 << 15
# Rows are summed so many at a time, and a product copies its other factor for each block.
_FEWEST_ROWS, _FEWEST_ROWS_OF_A_PRODUCT = 8, 128
_MOST_STEPS = 12


def _reductions(step: Compute) -> list[Expr]:
    return [each for each in parts_of(step.values) if each.op == "reduce"]


def _splits(step: Compute) -> dict[Size, int]:
    """For each number of rows that the step can be said to have, how many axes count them."""
    shape, products = step.outputs[0].shape, [each for each in _reductions(step) if each.data == "dot"]
    counts = range(len(shape) + (not products), 0, -1)
    return {
        expr.product(shape[: count - 1]): count - 1
        for count in counts
        if count > 1 and _suits(step, products, count - 1)
    }


def _suits(step: Compute, products: Sequence[Expr], axes: int) -> bool:
    """A product with one matrix for all rows would read that again for each block. That pays only if it is square."""
    rows, last = step.counters[:axes], step.counters[-1]
    for each in products:
        factors = [part for part in each.args[0].args if last in part.leaves]
        is_square = isinstance(size := extent_of(rows[-1]), Expr) and any(
            size in parts_of([c]) for c in (last, *each.args[1:])
        )
        if not is_square and any(part.leaves.isdisjoint(rows) for part in factors):
            return False
    return True


def _is_too_coarse(step: Compute, axes: int) -> bool:
    """Whether a block of a product might have to hold whole large matrices, though it could be some rows of one."""
    is_product, shape = any(each.data == "dot" for each in _reductions(step)), step.outputs[0].shape
    has_more_rows = is_product and next(iter(_splits(step))) != expr.product(shape[:axes])
    return has_more_rows and expr.wrap(expr.product(shape[axes:])).high > _BLOCK_WITH_PRODUCTS


def _row(step: Compute, axes: int) -> Size:
    return expr.offset_of([each if each.high else 0 for each in step.counters[:axes]], step.outputs[0].shape)


class _Chain:
    def __init__(self, step: Compute) -> None:
        self.steps = [step]
        self.makers = dict.fromkeys(step.outputs, step)
        # For each number of rows that suits all steps so far, the axes of each that count them.
        self.splits = {rows: {step: axes} for rows, axes in _splits(step).items() if rows != 1}

    def width(self, tensor: Tensor, rows: Size) -> Size:
        return expr.product(tensor.shape[self.splits[rows][self.makers[tensor]] :])

    def within_row(self, load: Expr, step: Compute, axes: int, rows: Size) -> Expr:
        """The offset of a load from the start of the step's own row."""
        flat = flattening()(load)
        return flat.args[-1] - _row(step, axes) * self.width(load.data, rows)

    def takes(self, step: Compute) -> bool:
        loads = [each for each in loads_in(step.values) if each.data in self.makers]
        if len(self.steps) == _MOST_STEPS or not all(expr.holds(each.args[0]) for each in loads):
            return False
        splits = {
            rows: self.splits[rows] | {step: axes}
            for rows, axes in _splits(step).items()
            if rows in self.splits
            and all(self.within_row(each, step, axes, rows).leaves.isdisjoint(step.counters[:axes]) for each in loads)
        }
        splits = {rows: axes for rows, axes in splits.items() if _finest(axes) is not None}
        if not splits or any(_is_too_coarse(*pair) for pair in next(iter(splits.values())).items()):
            return False
        self.steps, self.splits = [*self.steps, step], splits
        self.makers |= dict.fromkeys(step.outputs, step)
        return True

    def joined(self, readers: Counter[Tensor]) -> Sequence[Step]:
        largest = max(expr.wrap(each.size).high for each in self.makers)
        kinds = {each.data for step in self.steps for each in _reductions(step)}
        if len(self.steps) == 1 or not kinds or largest <= _SMALL:
            return self.steps
        rows = next(iter(self.splits))
        *outer, length = _finest(self.splits[rows]) or []
        widest = expr.wrap(1)
        for each in self.makers:
            widest = expr.maximum(widest, self.width(each, rows))
        room, fewest = (_BLOCK_WITH_PRODUCTS, _FEWEST_ROWS_OF_A_PRODUCT) if "dot" in kinds else (_BLOCK, _FEWEST_ROWS)
        size = expr.minimum(expr.maximum(room // fewest // widest, 1) * fewest, length)
        blocks = (length + size - 1) // size
        number = expr.index(expr.product([*outer, blocks]))
        *position, block = expr.position_of(number if number.high else 0, [*outer, expr.plain(blocks)])
        count = size if expr.plain(length % size) == 0 else expr.minimum(length - block * size, size)
        own = Counter(each for step in self.steps for each in reads(step))
        passing = {
            each: Tensor(each.name, each.dtype, [expr.team("threads"), size, self.width(each, rows)])
            for each in self.makers
            if own[each] == readers[each]
        }
        body = [
            store for step in self.steps for store in self.stores(step, rows, [*position, block * size], count, passing)
        ]
        outputs = [passing.get(each, each) for each in self.makers]
        return [Nest(self.steps[-1].node, outputs, {}, [For(number, body, is_independent=True)])]

    def stores(
        self, step: Compute, rows: Size, first: Sequence[Size], count: Size, passing: dict[Tensor, Tensor]
    ) -> list[Statement]:
        """A step's work on the `count` rows from the position `first` on."""
        axes, row, sizes = self.splits[rows][step], expr.index(count), _finest(self.splits[rows]) or []
        position, places = [*first[:-1], first[-1] + row], dict[Expr, Size]()
        for counter, (start, end) in zip(step.counters, _spans(step.outputs[0].shape[:axes], sizes) or ()):
            places[counter] = expr.offset_of(position[start:end], sizes[start:end])

        def on_load(old: Expr, mask: Expr, position: list[Expr]) -> Expr | None:
            if (memory := passing.get(old.data)) is None:
                return None
            return memory[expr.team("worker"), row, in_block(self.within_row(old, step, axes, rows))]

        in_block = Rewriter(places, [*places, *passing], on_load)
        counters, own = [row, *step.counters[axes:]], [each if each.high else 0 for each in step.counters]
        return [
            Store(in_block(output[own]), in_block(value), counters) for output, value in zip(step.outputs, step.values)
        ]


def _spans(shape: Sequence[Size], finest: Sequence[Size]) -> list[tuple[int, int]] | None:
    """Which of the finest axes each axis of a shape is made of."""
    spans, start = [], 0
    for size in shape:
        end = next((end for end in range(start, len(finest) + 1) if expr.product(finest[start:end]) == size), None)
        if end is None:
            return None
        spans.append((start, start := end))
    return spans


def _finest(axes: dict[Compute, int]) -> list[Size] | None:
    """The axes from which those that count the rows of every step can be made."""
    shapes = [[size for size in step.outputs[0].shape[:count] if size != 1] for step, count in axes.items()]
    finest = max(shapes, key=len)
    return finest if all(_spans(each, finest) is not None for each in shapes) else None


def join_rows(program: TensorProgram) -> None:
    readers = Counter([*(each for step in walk(program.block) for each in reads(step)), *program.block.results])
    _join(program.block, readers)


def _join(block: TensorBlock, readers: Counter[Tensor]) -> None:
    """A chain waits until something that it cannot take needs it."""
    steps: list[Step] = []
    waiting: list[_Chain] = []
    for step in block.steps:
        for inner in blocks_of(step):
            _join(inner, readers)
        needed, is_plain = set(reads(step)), isinstance(step, Compute | Check | Share)
        due = [each for each in waiting if not is_plain or not needed.isdisjoint(each.makers)] or waiting[:-_MOST_STEPS]
        is_large = isinstance(step, Compute) and step.outputs[0].size != 1
        by_length = sorted(
            (each for each in due if not needed.isdisjoint(each.makers)), key=lambda each: -len(each.steps)
        )
        taker = next((each for each in by_length if is_large and isinstance(step, Compute) and each.takes(step)), None)
        for each in due:
            if each is not taker:
                steps += each.joined(readers)
                waiting.remove(each)
        if taker is None and isinstance(step, Compute) and is_large and (chain := _Chain(step)).splits:
            waiting.append(chain)
        elif taker is None:
            steps.append(step)
    block.steps = [*steps, *(step for each in waiting for step in each.joined(readers))]
