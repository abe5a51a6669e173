"""`vmap`: a function of one element as graph for a whole batch, in which each batched tensor has a new first axis.

Where the elements disagree about a branch or a loop, all take each way that any of them takes, and a `Where` keeps
what each one wanted. What cannot be done to all at once is done in a loop over the batch: a step without a rule or,
if its shapes may differ between the elements, the whole function.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from flowgraph.builder import GraphBuilder
from flowgraph.builder.sizes import settled_shape, settled_type
from flowgraph.control.structured import (
    Apply,
    Block,
    Branch,
    Loop,
    Program,
    Step,
    Var,
    defined_by,
    free_variables,
    handed_on,
    read_by,
    walk,
)
from flowgraph.ir.dtypes import kind_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ir.nests import flatten, is_nest
from flowgraph.ir.op import Trait
from flowgraph.ir.types import ListType, TensorType, Type, fixed_shape
from flowgraph.passes import cannot_fail, decompose
from flowgraph.passes.reaching import reached
from flowgraph.programs.batch_rules import Batch, BatchSite, Unbatchable, moved_axis, rule_for
from flowgraph.programs.function import transformed
from flowgraph.programs.tracing import Rebuilder, kept, trace

_ON_PARTS = frozenset({"Gather", "GatherND", "ScatterElements", "ScatterND", "flowgraph.Pick", "flowgraph.UpdateSlice"})
_MOST_COPIED = 64
# The most numbers of one element that are cheaper to mask than to gather.
_MOST_LIGHT = 16


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that gives what `f` does for each slice of its arguments, stacked.

    `in_axes` is the axis to slice, or None to pass the whole: one for all, or a tuple with one or a nest for each
    argument. `out_axes` places the new axis of the results in the same way.

    >>> import flowgraph as fg
    >>> halvings = lambda n: fg.while_loop(lambda n, k: n > 1, lambda n, k: [n // 2, k + 1], [n, 0])[1]
    >>> fg.vmap(halvings)(np.array([1, 8, 100])).tolist()
    [0, 3, 6]
    """

    def mapped(b: GraphBuilder, *arguments: Any, **options: Any) -> Any:
        given = flatten((arguments, options))
        axes = [*_axes_for(in_axes, arguments, "in_axes"), *_axes_for(0, options, "in_axes")]
        batch, xs = _batch_of(b, [_rows(b, leaf, axis) for leaf, axis in zip(given.leaves, axes) if axis is not None])

        def on_element(*slices: Value) -> Any:
            remaining = iter(slices)
            leaves = [x if axis is None else next(remaining) for x, axis in zip(given.leaves, axes)]
            positional, named = given.filled(leaves)
            return f(*positional, **named)

        first = len(b.graph.nodes)
        program, captured, filled = trace(b, on_element, [_element_type(x) for x in xs])
        results = kept(b, first, _batched(batch, program, xs, captured))
        places = _axes_for(out_axes, filled(results), "out_axes")
        if None in places:
            raise BuildError("`out_axes` holds None, but each result gets a new axis. Take its first slice afterwards.")
        return filled([y if at == 0 else _placed(b, y, 0, at) for y, at in zip(results, places)])

    return transformed(f, mapped)


def _axes_for(axes: Any, nest: Any, name: str) -> list[Any]:
    """An axis for each leaf. One that stands in the place of a whole part of the nest is for all its leaves."""
    given = flatten(axes, lambda each: each is None)
    by_trail, trails = dict(zip(given.trails, given.leaves)), flatten(nest).trails
    found = [[by_trail[trail[:n]] for n in range(len(trail) + 1) if trail[:n] in by_trail] for trail in trails]
    is_too_long = is_nest(nest) and isinstance(axes, list | tuple) and len(axes) != len(nest or ())
    if not all(found) or is_too_long or not all(isinstance(at, int | np.integer | None) for at in given.leaves):
        raise BuildError(f"`{name}` is {axes!r}, for {flatten(nest).outline()}. Give an integer, or one for each part.")
    return [each[0] for each in found]


def _rows(b: GraphBuilder, leaf: Any, axis: int) -> Value:
    x = leaf if isinstance(leaf, Value) else b.literal(leaf)
    return x if axis == 0 and x.ndim != 0 and x.dtype is not None else _placed(b, x, axis, 0)


def _placed(b: GraphBuilder, x: Value, source: int, target: int) -> Any:
    rank = len(settled_shape(x) or ())
    if not all(-rank <= axis < rank for axis in (source, target)):
        raise BuildError(f"`vmap` needs axis {source or target} of {x!r}. Check the axes, or give None for the whole.")
    return moved_axis(b, x, source % rank, target % rank, rank)


def _element_type(x: Value) -> Type:
    type_ = settled_type(x)
    assert isinstance(type_, TensorType)
    return TensorType(type_.dtype, type_.shape and type_.shape[1:])


def _batch_of(b: GraphBuilder, xs: Sequence[Value]) -> tuple[Batch, list[Value]]:
    """The batch, and its tensors through steps that fail unless all are of its length."""
    if not xs:
        raise BuildError("`vmap` has no argument to slice. Give an axis for at least one.")
    lengths = [(settled_shape(x) or (None,))[0] for x in xs]
    known = sorted({length for length in lengths if isinstance(length, int)})
    if len(known) > 1:
        raise BuildError(f"The arguments of `vmap` have the lengths {known} along their axes. They must have one.")
    batch = Batch(b, b.literal(known) if known else b.op("Shape", xs[0], end=1), known[0] if known else None)
    name = "the_arguments_of_vmap_must_have_one_length"
    return batch, [
        x
        if isinstance(length, int) or (x is xs[0] and not known)
        else b.op("Reshape", x, batch.before(b.op("Shape", x, start=1)), allowzero=1, name=name)
        for x, length in zip(xs, lengths)
    ]


def _batched(batch: Batch, program: Program, xs: Sequence[Value], captured: Sequence[Value]) -> list[Value]:
    with suppress(Unbatchable), batch.b.graph.transaction():
        return _Batcher(batch, program, [*xs, *captured], program.inputs[: len(xs)]).results()
    return _one_by_one(batch, program, [*xs, *captured], program.inputs[: len(xs)])


def _one_by_one(batch: Batch, program: Program, inputs: Sequence[Value], batched: Iterable[Var]) -> list[Value]:
    """A loop over the batch. Its last result is there for a program that only checks something."""
    b, sliced = batch.b, set(batched)

    def element(index: Value) -> tuple[list[Value], list[Value]]:
        own = [b.op("Gather", x, index) if var in sliced else x for var, x in zip(program.inputs, inputs)]
        inner = Rebuilder(b, program, own)
        *results, following = inner.through(
            program.block, lambda: [*map(inner.value, program.block.results), b.op("Add", index, 1)]
        )
        return [following], results

    count, types = b.op("Squeeze", batch.size), [var.type for var in program.block.results if var is not None]
    ends, stacks = b.collect(lambda index: index < count, element, [np.int64(0)], name="each", element_types=types)
    return [b.with_length(each, batch.length) for each in stacks] or ends[: not program.block.results]


class _Batcher(Rebuilder):
    def __init__(self, batch: Batch, program: Program, inputs: Sequence[Value], batched: Iterable[Var]) -> None:
        super().__init__(batch.b, program, inputs)
        self.batch, self.batched = batch, set(batched)
        # The variables of loops and branches that will be batched, though what they are given at first may not be.
        self._widened: set[Var] = set()

    def results(self) -> list[Value]:
        return self.through(self.program.block, lambda: list(map(self._spread, self.program.block.results)))

    def apply(self, step: Apply) -> None:
        if step.node.op.deterministic and self.batched.isdisjoint(step.inputs):
            super().apply(step)
            return self.batched.difference_update(step.outputs)
        for way in (self._by_rule, self._by_parts):
            with suppress(Unbatchable), self.b.graph.transaction():
                return way(step)
        # Otherwise the outputs of the elements might not be of one shape, and could not be stacked.
        if any(fixed_shape(var.type) is None for var in step.outputs):
            raise Unbatchable
        given = list(dict.fromkeys(var for var in step.inputs if var is not None and var.constant is None))
        if any(var in self.batched and not isinstance(var.type, TensorType) for var in given):
            raise Unbatchable
        alone = Program(given, Block([step], list(step.outputs)))
        outputs = _one_by_one(self.batch, alone, list(map(self.value, given)), self.batched)
        self._checks += [] if step.outputs else [outputs[0].node]
        self._set(step.outputs, outputs, True)

    def _by_rule(self, step: Apply) -> None:
        flags = [var in self.batched for var in step.inputs]
        site = BatchSite(self.batch, step, self.inputs(step), flags, partial(self.again, step), self._spread)
        outputs = rule_for(step)(site)
        self._set(step.outputs, outputs if isinstance(outputs, list) else [outputs], not self._is_shared(step))

    def _is_shared(self, step: Apply) -> bool:
        return self.batched.isdisjoint(_sources(step))

    def _by_parts(self, step: Apply) -> None:
        if (parts := decompose(step, step.inputs)) is None:
            raise Unbatchable
        checks = len(self._checks)
        try:
            self.run_decomposed(parts)
        except Unbatchable:
            del self._checks[checks:]
            raise
        for output, result in zip(step.outputs, parts.results):
            self._set([output], [self.value(result)], result in self.batched)

    def _set(self, variables: Sequence[Var], values: Sequence[Value], is_batched: bool) -> None:
        self.values.update(zip(variables, values))
        (self.batched.update if is_batched else self.batched.difference_update)(variables)

    def _spread(self, var: Var | None) -> Value:
        """A variable with the batch's axis, whether it has it or not."""
        value = self.value(var)
        if var is None or var in self.batched:
            return value
        if isinstance(var.type, TensorType):
            return self.batch.repeated(value)
        # A list of batched elements is a batched list, and one that has no elements yet is easily made so.
        match var.type:
            case ListType(TensorType(dtype, tuple(shape))) if _is_new_list(value):
                sizes = [size if isinstance(size, int) else -1 for size in (self.batch.length, *shape)]
                empty: Value = self.b.op("flowgraph.ListNew", None, sizes, dtype=dtype)
                return empty
        raise Unbatchable

    def handed(self, sources: Sequence[Var | None], targets: Sequence[Var]) -> list[Value]:
        pairs = zip(self.alive(sources, targets), targets)
        return [self._spread(var) if target in self._widened else self.value(var) for var, target in pairs]

    def receive(self, targets: Sequence[Var], values: Sequence[Value]) -> None:
        for target, value in zip(targets, values):
            self._set([target], [value], target in self._widened)

    def _foresee(self, step: Branch | Loop) -> bool:
        """Works out which of a step's own variables will be batched, and tells whether its test will."""
        steps = list(walk(Block([step])))
        random = [var for each in steps if _is_random(each) for var in defined_by(each)]
        starts = [*self.batched.intersection(free_variables(step)), *random]
        found = reached(starts, (flow for each in steps for flow in _flows(each)))
        own = {target for _, target in handed_on(step)}
        self._widened = self._widened - own | (own & found)
        if step.test not in found:
            return False
        if any(fixed_shape(var.type) is None for var in own) or any(_touches_little(each, found) for each in steps):
            raise Unbatchable
        return True

    def branch(self, step: Branch) -> None:
        if not self._foresee(step):
            return super().branch(step)
        test = self.value(step.test)
        arms = [(test, step.then), (self.b.op("Not", test), step.otherwise)]
        results = [self._arm(active, block, step.outputs) for active, block in arms]
        self.receive(step.outputs, [self._chosen(test, *each) for each in zip(*results, step.outputs)])

    def _arm(self, active: Value, block: Block, outputs: Sequence[Var]) -> list[Value]:
        def taken() -> list[Value]:
            with self._only_for(active, [block]):
                return self.through(block, lambda: [*self.handed(block.results, outputs), self.b.literal(True)])

        def skipped() -> list[Any]:
            return [*self.handed([None] * len(outputs), outputs), True]

        *results, done = taken() if _is_light([block]) else self.b.cond(active.any(), taken, skipped)
        self._checks += [] if outputs or done.is_literal else [done.node]
        return results

    def loop(self, step: Loop) -> None:
        # An element that has left the loop must go on failing its test.
        if self._foresee(step) and any(map(_is_random, walk(step.head))):
            raise Unbatchable
        super().loop(step)

    def goes_on(self, step: Loop) -> Value:
        test = self.value(step.test)
        return test.any() if step.test in self.batched else test

    def trip(self, step: Loop) -> list[Value]:
        if step.test not in self.batched:
            return super().trip(step)
        active, state = self.value(step.test), list(map(self.value, step.carried))
        # What the body reads of the head is computed again, so that it too follows only from active elements.
        head = [step.head] if _reads_from(step.body, step.head) else []
        with self._only_for(active, [*head, step.body]):
            for block in head:
                self.run(block)
            following = super().trip(step)
        return [self._chosen(active, *each) for each in zip(following, state, step.carried)]

    def _chosen(self, test: Value, if_true: Value, if_false: Value, like: Var) -> Any:
        rank = len(fixed_shape(like.type) or ())
        return self.b.op("Where", self.batch.aligned(test, 0, rank), if_true, if_false)

    @contextmanager
    def _only_for(self, active: Value, blocks: Sequence[Block]) -> Iterator[None]:
        """Changes what some blocks read, so that elements which are not active do no harm there.

        Those take the place of one that is, and so neither fail nor loop for ever unless it does. Light steps
        need only keep their NaNs out of a gradient, which leaves the elements independent.
        """
        read = _read_by([step for block in blocks for step in block.steps])
        before = [(var, self.values[var], var in self.batched) for var in read]
        if _is_light(blocks):
            for var, value, _ in before:
                if _kind(var) == "float":
                    self._set([var], [self._chosen(active, value, self.b.op("StopGradient", value), var)], True)
        else:
            first = self.b.op("ArgMax", active.astype("int32"), keepdims=1)
            rows = self.b.op("Where", active, self.batch.numbers(), first)
            for var, value, _ in (each for each in before if each[2]):
                if not isinstance(var.type, TensorType):
                    raise Unbatchable
                self._set([var], [self.b.op("Gather", value, rows)], True)
        yield
        for var, value, is_batched in before:
            self._set([var], [value], is_batched)


def _sources(step: Apply) -> Sequence[Var | None]:
    """The inputs that, if they differ between the elements, make the outputs differ."""
    traits = step.node.op.traits
    if Trait.MEASURES in traits or step.node.kind == "flowgraph.ListLength":
        return []
    return step.inputs[:1] if Trait.CASTS_LIKE in traits else step.inputs


def _flows(step: Step) -> Iterator[tuple[Var | None, Var]]:
    if isinstance(step, Apply):
        yield from ((source, target) for source in _sources(step) for target in step.outputs)
    for source, target in handed_on(step):
        assert not isinstance(step, Apply)
        yield from ((source, target), (step.test, target))


def _touches_little(step: Step, batched: set[Var | None]) -> bool:
    """Whether it takes a part of a large tensor, which setting some elements aside would copy whole each time."""
    if not (isinstance(step, Apply) and step.node.kind in _ON_PARTS and (data := step.inputs[0]) in batched):
        return False
    return data is None or (shape := fixed_shape(data.type)) is None or math.prod(shape) > _MOST_COPIED


def _is_random(step: Step) -> bool:
    return isinstance(step, Apply) and not step.node.op.deterministic


def _is_light(blocks: Iterable[Block]) -> bool:
    """Whether all their steps are on a few numbers, and do not fail for some values and work for others."""
    for step in (step for block in blocks for step in walk(block)):
        if not (isinstance(step, Branch) or (isinstance(step, Apply) and _minds_no_values(step))):
            return False
        shapes = [fixed_shape(var.type) for var in (*read_by(step), *step.outputs) if var.constant is None]
        if any(shape is None or math.prod(shape) > _MOST_LIGHT for shape in shapes):
            return False
    return True


def _minds_no_values(step: Apply) -> bool:
    traits = step.node.op.traits
    if traits & (Trait.MOVES | Trait.REDUCTION) and all(var.constant is not None for var in read_by(step)[1:]):
        return True
    is_plain = bool(traits & (Trait.ELEMENTWISE | Trait.MOVES)) and cannot_fail(step)
    return is_plain or step.node.kind == "flowgraph.StopGradient"


def _read_by(steps: Sequence[Step]) -> list[Var]:
    """The variables that some steps read and do not define."""
    defined = {var for step in steps for var in defined_by(step)}
    return list(dict.fromkeys(var for step in steps for var in free_variables(step) if var not in defined))


def _reads_from(block: Block, earlier: Block) -> bool:
    read = {*block.results, *_read_by(block.steps)}
    return any(var in read for step in earlier.steps for var in defined_by(step))


def _is_new_list(value: Value) -> bool:
    return value.node.kind == "flowgraph.ListNew" and value.node.optional_input(0) is None


def _kind(var: Var) -> str | None:
    return kind_of(var.type.dtype) if isinstance(var.type, TensorType) else None
