"""Takes apart a loop's tensors that have a few components for each of many elements, such as points in space.

Where a trip mixes the components, each step would otherwise choose among them lane by lane. Apart, they are plain
vectors, and the loop may run in tiles.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, extent_of
from flowgraph.compiler.forms import Compute, Nest, Step, Store, TensorBlock, TensorLoop, blocks_of, outputs_of, rewrite
from flowgraph.compiler.nests.folding import combined, merged
from flowgraph.compiler.rewriting import Rewriter, loads_in, outermost_reductions, parts_of, substitution

# Longer axes fill vectors by themselves, and smaller tensors stay in registers as they are.
_LONGEST_AXIS, _MOST_COMPONENTS, _FEWEST_ELEMENTS = 6, 16, 65
_MOST_STEPS = 600

Place = tuple[Size, ...]


class _Component(NamedTuple):
    """How a step computes one component of its output."""

    place: Place
    counters: list[Expr]
    value: Expr


def take_apart(block: TensorBlock) -> None:
    steps: list[Step] = []
    for step in block.steps:
        for inner in blocks_of(step):
            take_apart(inner)
        if isinstance(step, TensorLoop) and _gains(step):
            _Splitter().loop(step, steps)
        steps.append(step)
    block.steps = steps


def _is_short(size: Size) -> bool:
    return isinstance(size, int) and 0 < size <= _LONGEST_AXIS


def _short_axes(tensor: Tensor) -> dict[int, int]:
    """The length of each, if the tensor is one to take apart."""
    axes = {axis: size for axis, size in enumerate(tensor.shape) if isinstance(size, int) and _is_short(size)}
    is_large = expr.wrap(tensor.size).high >= _FEWEST_ELEMENTS and len(axes) < tensor.ndim
    return axes if is_large and math.prod(axes.values()) <= _MOST_COMPONENTS and not tensor.dtype.hasobject else {}


def _count(tensor: Tensor) -> int:
    return math.prod(_short_axes(tensor).values())


def _split(tensor: Tensor, position: Sequence[Size]) -> tuple[Place, list[Size]]:
    """Which component a position is in, and where in that."""
    axes = _short_axes(tensor)
    return tuple(expr.plain(position[at]) for at in axes), [e for at, e in enumerate(position) if at not in axes]


def _each_case(counters: Sequence[Expr]) -> Iterator[Rewriter]:
    """For all values of some short counters."""
    for values in product(*(range(each.high + 1) for each in counters)):
        yield substitution(dict(zip(counters, values)))


def _components(step: Step) -> list[_Component] | None:
    """None unless it has one output to take apart, and writes whole components of that."""
    if not isinstance(step, Compute | Nest) or len(step.outputs) != 1 or not _short_axes(output := step.outputs[0]):
        return None
    if isinstance(step, Nest) and any(source.shape != output.shape for source in step.sources.values()):
        return None
    found = []
    for store in step.body if isinstance(step, Nest) else [Store(output[step.counters], step.values[0], step.counters)]:
        if not isinstance(store, Store) or store.place.op != "load" or not expr.holds(store.place.args[0]):
            return None
        if any(load.data is output and load is not store.place for load in loads_in([store.value])):
            return None
        long = [each for each in store.counters if not _is_short(extent_of(each))]
        for case in _each_case([each for each in store.counters if each not in long]):
            place, rest = _split(output, list(map(case, store.place.args[1:])))
            is_whole = rest == long and list(map(extent_of, long)) == _split(output, output.shape)[1]
            if not is_whole or not all(isinstance(each, int) for each in place):
                return None
            found.append(_Component(place, long, case(store.value)))
    is_filled = (isinstance(step, Nest) and step.sources) or len({each.place for each in found}) == _count(output)
    return found if is_filled else None


def _variables(loop: TensorLoop) -> list[Tensor]:
    """Those to take apart, which keep their shapes."""
    sizes = {each: map(expr.wrap, each.shape) for each in loop.carried if _count(each) > 1}
    return [each for each, shape in sizes.items() if all(size.leaves.isdisjoint(loop.carried) for size in shape)]


def _gains(loop: TensorLoop) -> bool:
    steps = [*loop.head.steps, *loop.body.steps]
    shapes = {each.shape for each in _variables(loop)}
    if not shapes or any(map(blocks_of, steps)):
        return False
    outputs = [(step, each) for step in steps for each in outputs_of(step)]
    if sum(_count(each) for _, each in outputs) > _MOST_STEPS:
        return False
    if any(_components(step) is None for step, each in outputs if each.shape in shapes):
        return False
    passes = [step for step, each in outputs if isinstance(step, Compute) and each.size != 1]
    reductions = [each for step in passes for each in parts_of(step.values) if each.op == "reduce"]
    # A product or the like serves all components in one pass.
    if not all(_is_short(extent_of(counter)) for each in reductions for counter in each.args[1:]):
        return False
    return any(
        _count(load.data) > 1 and load.data.size != step.outputs[0].size
        for step in passes
        for load in loads_in(step.values)
    )


class _Splitter:
    """Each tensor is also put together again, for the steps that need it whole. Mostly none does."""

    def __init__(self) -> None:
        self.parts: dict[Tensor, dict[Place, Tensor]] = {}

    def loop(self, loop: TensorLoop, before: list[Step]) -> None:
        variables, apart = list(zip(loop.carried, loop.initial, loop.body.results)), _variables(loop)
        for each in apart:
            places, shape = product(*map(range, _short_axes(each).values())), _split(each, each.shape)[1]
            self.parts[each] = {place: Tensor(each.name, each.dtype, shape) for place in places}
        for block, steps in ((loop.head, [self.joined(each, each) for each in apart]), (loop.body, [])):
            block.steps = [*steps, *(new for step in block.steps for new in self.steps(step))]
        loop.carried, loop.initial, loop.body.results = [], [], []
        for variable, first, following in variables:
            is_apart = variable in apart
            loop.carried += self.parts[variable].values() if is_apart else [variable]
            loop.initial += self.parts_of(first, before).values() if is_apart else [first]
            loop.body.results += self.parts_of(following, loop.body.steps).values() if is_apart else [following]
        for at, result in enumerate(loop.end.results):
            if result in self.parts:
                loop.end.results[at] = whole = Tensor(result.name, result.dtype, result.shape)
                loop.end.steps.append(self.joined(result, whole))

    def steps(self, step: Step) -> list[Step]:
        if (components := _components(step)) is None:
            rewrite(step, self.read)
            return [step]
        assert isinstance(step, Compute | Nest)
        [output], steps = step.outputs, list[Step]()
        source = step.sources.get(output) if isinstance(step, Nest) else None
        self.parts[output] = {} if source is None else dict(self.parts_of(source, steps))
        for each in components:
            steps.append(made := self.computed(step, output, each))
            self.parts[output][each.place] = made.outputs[0]
        self.parts[output] = dict(sorted(self.parts[output].items()))
        return [*steps, self.joined(output, output)]

    def computed(self, step: Compute | Nest, whole: Tensor, component: _Component) -> Compute:
        part = Tensor(whole.name, whole.dtype, map(extent_of, component.counters))
        counters = [expr.index(size) for size in part.shape]
        value = self.read(substitution(dict(zip(component.counters, counters)))(component.value))
        return Compute(step.node, [part], counters, [value], not isinstance(step, Compute) or step.is_guarded)

    def parts_of(self, tensor: Tensor, steps: list[Step]) -> dict[Place, Tensor]:
        """For one that has none, it adds the steps that copy them."""
        if tensor in self.parts:
            return self.parts[tensor]
        counters = [expr.index(size) for size in tensor.shape]
        whole = Compute(None, [tensor], counters, [tensor[counters]])
        copies = {each.place: self.computed(whole, tensor, each) for each in _components(whole) or ()}
        steps += copies.values()
        return {place: each.outputs[0] for place, each in copies.items()}

    def joined(self, tensor: Tensor, output: Tensor) -> Compute:
        counters = [expr.index(size) for size in tensor.shape]
        (own, rest), value = _split(tensor, counters), expr.zero(tensor.dtype)
        for place, part in self.parts[tensor].items():
            value = expr.where(expr.all_of(map(expr.equal, own, place)), part[rest], value)
        return Compute(None, [output], counters, [value])

    def read(self, value: Expr) -> Expr:
        """A value that loads components, as far as it is known which."""

        def on_load(old: Expr, mask: Expr, position: list[Expr]) -> Expr | None:
            if old.data not in self.parts:
                return None
            whole = position if old.op == "load" else expr.position_of(position[0], old.data.shape)
            place, rest = _split(old.data, whole)
            return part.at(rest, mask) if (part := self.parts[old.data].get(place)) else None

        return Rewriter({}, self.parts, on_load)(self.written_out(value))

    def written_out(self, value: Expr) -> Expr:
        """With a term for each component in the reductions over those."""
        changes = {}
        for each in outermost_reductions([value]):
            kind, body, counters = each.data, self.written_out(each.args[0]), each.args[1:]
            short = [c for c in counters if _is_short(extent_of(c))] if not each.leaves.isdisjoint(self.parts) else []
            # The terms of a product keep their order.
            if short and (kind != "mul" or len(short) == len(counters)):
                long = [counter for counter in counters if counter not in short]
                terms = (expr.reduction(kind, long, case(body)) for case in _each_case(short))
                join = partial(merged if long else combined, kind)
                changes[each] = reduce(join, terms, expr.neutral(kind, body.dtype))
            else:
                changes[each] = expr.reduction(kind, counters, body)
        return Rewriter(changes)(value) if changes else value
