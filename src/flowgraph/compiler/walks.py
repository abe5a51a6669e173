"""Loops that count their way through tensors, an element in each trip."""

from __future__ import annotations

from flowgraph.compiler import expr
from flowgraph.compiler.counters import is_plain_scalar, only_element
from flowgraph.compiler.expr import Expr, Tensor, holds
from flowgraph.compiler.forms import (
    Check,
    Compute,
    Counting,
    Nest,
    Step,
    Store,
    TensorBlock,
    TensorLoop,
    blocks_of,
    expressions,
    outputs_of,
    reads,
    rewrite,
    walk,
)
from flowgraph.compiler.rewriting import Rewriter, conjuncts, loads_in, outermost_reductions, parts_of, substitution
from flowgraph.compiler.strides import is_affine, stride
from flowgraph.ir.dtypes import INT64

# Fewer trips do not make up for the call of a kernel. More would have it ask whether threads should share them.
_FEWEST_TRIPS, _MOST_TRIPS = 16, 1 << 12
# A trip becomes one expression, whose depth must stay within what Python can walk.
_MOST_STEPS = 100
_ASSOCIATIVE = ("add", "min", "max")


class _Dependent(Exception):
    """A trip needs the one before it."""


def improve_walks(block: TensorBlock) -> None:
    steps: list[Step] = []
    for step in block.steps:
        for inner in blocks_of(step):
            improve_walks(inner)
        if isinstance(step, TensorLoop) and step.countings:
            try:
                _Together(step, step.countings[0]).write()
            except _Dependent:
                steps += _carry_last_writes(step)
        steps.append(step)
    block.steps = steps


def _only_store(step: Step) -> Store | None:
    """That of a step which changes one element of a tensor."""
    if not isinstance(step, Nest) or len(step.body) != 1 or not isinstance(store := step.body[0], Store):
        return None
    is_update = (
        store.place.op == "load" and not store.counters and [*step.sources] == step.outputs == [store.place.data]
    )
    return store if is_update else None


class _Together:
    """Makes many trips at once, as one pass in vectors. Each may have an element of its own, and add to integers."""

    def __init__(self, loop: TensorLoop, counting: Counting) -> None:
        left, steps = counting.left, loop.body.steps
        if left is None or left.high < _FEWEST_TRIPS or len(steps) > _MOST_STEPS:
            raise _Dependent
        # The head runs once for all these trips.
        self.varying = {each for step in loop.head.steps for each in outputs_of(step)}
        if not all(is_plain_scalar(each) for each in loop.head.steps):
            raise _Dependent
        self.loop, self.counting, self.most = loop, counting, expr.minimum(left, _MOST_TRIPS)
        self.count = Tensor("trips", INT64, is_size=True)
        self.count.least = 1
        # The counter in one of the trips, which are numbered.
        self.trip = expr.index(expr.minimum(self.count[()], _MOST_TRIPS))
        self.values = {counting.counter: counting.counter + counting.change * self.trip}
        # For each tensor that a trip makes of a variable: that, the place, and the element there.
        self.updates: dict[Tensor, tuple[Tensor, Expr, Expr]] = {}
        self.tests: list[Expr] = []
        # The steps that the checks need, which stay and do the first trip.
        self.kept: list[Step] = []
        for step in steps:
            self.add(step)

    def add(self, step: Step) -> None:
        if not self.updates.keys().isdisjoint(reads(step)) or outermost_reductions(expressions(step)):
            raise _Dependent
        now = Rewriter(self.values)
        if (store := _only_store(step)) and isinstance(step, Nest) and holds(store.place.args[0]):
            [(output, source)] = step.sources.items()
            if source not in self.loop.carried or source.shape != output.shape:
                raise _Dependent
            self.updates[output] = source, now(store.place), _renamed(now(store.value), {output: source})
            return
        if is_plain_scalar(step):
            self.values |= {only_element(output): now(value) for output, value in zip(step.outputs, step.values)}
        elif isinstance(step, Check):
            self.tests += conjuncts(now(step.test))
        else:
            raise _Dependent
        self.kept.append(step)

    def write(self) -> None:
        loop, trip, variable = self.loop, self.trip, self.counting.variable
        results, after = list(loop.body.results), list[Step]()
        sources = {output: source for output, (source, _, _) in self.updates.items()}
        work = [part for _, *parts in self.updates.values() for part in parts]
        for at, (old, new) in enumerate(zip(loop.carried, results)):
            if old is new or sources.get(new) is old:
                continue
            if old.size != 1:
                raise _Dependent
            if old is variable:
                value = self.counting.counter + self.counting.change * self.count[()]
            else:
                kind, term = self.term(only_element(old), self.values.get(only_element(new)))
                value = expr.apply(kind, only_element(old), expr.reduction(kind, [trip], term))
                self.varying.add(old)
                work.append(term)
            results[at] = Tensor(new.name, new.dtype, new.shape)
            after.append(Compute(None, [results[at]], [expr.index(1) for _ in new.shape], [value]))
        if not work or not self.are_independent([*work, *self.tests]) or not sources.keys() <= set(results):
            raise _Dependent
        # A check that holds in the first trip and in the last holds in between. Otherwise the trips go one by one.
        is_safe = expr.all_of(map(substitution({trip: self.most - 1}), self.tests))
        new_names = {source: output for output, source in sources.items()}
        stores = [Store(place, _renamed(value, new_names), [trip]) for _, place, value in self.updates.values()]
        node = next((step.node for step in reversed(loop.body.steps) if isinstance(step, Nest | Compute)), None)
        counted = Compute(None, [self.count], [], [expr.where(is_safe, self.most, 1)])
        loop.body.steps = [*self.kept, counted, *after, *[Nest(node, [*sources], sources, [*stores])] * bool(stores)]
        loop.body.results, loop.trips_made = results, self.count

    def term(self, total: Expr, following: Expr | None) -> tuple[str, Expr]:
        """How a trip changes a total. Only integers can be added in another order."""
        if following is None or following.op not in _ASSOCIATIVE or total.dtype.kind not in "iu":
            raise _Dependent
        if total not in following.args:
            raise _Dependent
        return following.op, following.args[following.args[0] is total]

    def are_independent(self, values: list[Expr]) -> bool:
        trip, counter = self.trip, self.counting.counter
        places = {source: place.args[1:] for source, place, _ in self.updates.values()}
        # Outside the counter, the variable would stand still.
        parts = list(parts_of(values, lambda each: each is not counter))
        loads = [each for each in parts if each.op in ("load", "flat")]
        if len(places) < len(self.updates) or any(e.data in (*self.varying, self.counting.variable) for e in loads):
            return False
        is_monotone = (t.op in ("lt", "le") and all(_is_straight(side, trip) for side in t.args) for t in self.tests)
        return (
            all(each or trip not in test.leaves for each, test in zip(is_monotone, self.tests))
            and all(places.keys().isdisjoint(each.leaves) for each in (*self.tests, *sum(places.values(), ())))
            and all(any(_moves_evenly(at, trip) for at in place) for place in places.values())
            and all(_is_own_or_apart(each, places[each.data], trip) for each in loads if each.data in places)
        )


def _renamed(value: Expr, names: dict[Tensor, Tensor]) -> Expr:
    def on_load(old: Expr, mask: Expr, position: list[Expr]) -> Expr | None:
        if old.data in names and old.op != "load":
            raise _Dependent
        return names[old.data].at(position, mask) if old.data in names else None

    return Rewriter({}, names, on_load)(value)


def _is_straight(value: Expr, trip: Expr) -> bool:
    return trip not in value.leaves or (value.is_tame and is_affine(value, [trip]))


def _moves_evenly(position: Expr, trip: Expr) -> bool:
    return isinstance(step := stride(position, trip), int) and step != 0


def _is_own_or_apart(load: Expr, place: tuple[Expr, ...], trip: Expr) -> bool:
    """Whether a load reads what its own trip writes, or what none does."""
    still = [(a, b) for a, b in zip(load.args[1:], place) if trip not in a.leaves and trip not in b.leaves]
    return load.op == "load" and (load.args[1:] == place or any(expr.fails(expr.equal(a, b)) for a, b in still))


def _carry_last_writes(loop: TensorLoop) -> list[Step]:
    """Reading back what was just stored takes longer than the rest of a recurrence such as `a[j + 1] = f(a[j])`.

    Gives the steps that must now come before the loop.
    """
    first = {each.counter: each.origin for each in loop.countings}
    following = {each.counter: each.counter + each.change for each in loop.countings}
    before: list[Step] = []
    nests = {outputs_of(each)[0]: each for each in loop.body.steps if _only_store(each)}
    own = {*loop.carried, *(each for block in blocks_of(loop) for step in walk(block) for each in outputs_of(step))}
    for variable, start, result in list(zip(loop.carried, loop.initial, loop.body.results)):
        if result not in nests or not (store := _only_store(nests[result])) or result in store.value.leaves:
            continue
        for load in loads_in(each for step in loop.body.steps if is_plain_scalar(step) for each in expressions(step)):
            if load.data is not variable or load.op != "load":
                continue
            position = list(map(Rewriter(first), load.args[1:]))
            is_written = (load.args[0], *map(Rewriter(following), load.args[1:])) == store.place.args
            if is_written and holds(load.args[0]) and all(own.isdisjoint(each.leaves) for each in position):
                is_inside = expr.all_of((at >= 0) & (at < size) for at, size in zip(position, start.shape))
                element, initial, written = (Tensor(variable.name, variable.dtype) for _ in range(3))
                carried = Rewriter({load: element[()]}, [variable])
                for step in walk(loop.body):
                    rewrite(step, carried)
                before.append(Compute(None, [initial], [], [start.at(position, is_inside)]))
                value = carried(store.value)
                loop.body.steps.insert(loop.body.steps.index(nests[result]), Compute(None, [written], [], [value]))
                loop.carried, loop.initial = [*loop.carried, element], [*loop.initial, initial]
                loop.body.results = [*loop.body.results, written]
    return before
