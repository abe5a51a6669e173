"""Loops in which no element depends on another. Each tile of elements makes many trips in registers before the next.

Such a loop's body becomes one nest that makes a stretch of trips, so the loop still looks at its limits now and then.
Every tile repeats the steps on scalars. If those depend on a reduction over all elements, as `.any()` in the test does,
the tiles run ahead and note their terms for each trip. Then the scalars are worked out, and if the loop turns out to
have ended earlier, the stretch is run again to just there.
"""

from __future__ import annotations

from collections.abc import Sequence

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Tensor, number
from flowgraph.compiler.forms import Assign, Compute, For, Nest, Statement, Store, TensorLoop, While
from flowgraph.compiler.nests.costs import cost_of
from flowgraph.compiler.nests.folding import combined, fold_groups, is_ordered
from flowgraph.compiler.nests.vectors import Lanes, lanes_from
from flowgraph.compiler.rewriting import (
    LOADS,
    Rewriter,
    conjuncts,
    masking,
    outermost_reductions,
    parts_of,
    substitution,
)
from flowgraph.compiler.target import Target
from flowgraph.ir.dtypes import BOOL, INT64

# A stretch has at most so many trips, and about so many operations.
_MOST_TRIPS, _FEWEST_TRIPS, _MOST_WORK = 1024, 4, 1 << 27
# Each tile repeats the steps on scalars, so there must not be many more of them than of the others.
_SPARE_SCALAR_STEPS = 8
# Heavier trips are not held up by memory, so running ahead could only lose.
_MOST_OPERATIONS_AHEAD = 40
# A trip becomes one expression, whose depth must stay within what Python can walk.
_MOST_OPERATIONS = 200
_CHEAP = ("add", "sub", "mul", "neg", "fabs", "lt", "le", "eq", "min", "max", "select", "cast", "and", "or", "not")


class _Entangled(Exception):
    """An element depends on another."""


def tile(loop: TensorLoop, small: int, target: Target) -> None:
    """Changes a loop in place, if it is of this kind."""
    steps = [*loop.head.steps, *loop.body.steps]
    computes = [each for each in steps if isinstance(each, Compute)]
    tensors = [*loop.carried, *(output for each in computes for output in each.outputs)]
    large = [each for each in tensors if each.size != 1]
    if len(computes) < len(steps) or len({each.shape for each in large}) != 1 or large[0] not in loop.carried:
        return
    if expr.wrap(large[0].size).high <= small or any(each.is_size or each.dtype.hasobject for each in tensors):
        return
    if sum(len(_operations(each.values)) for each in computes) > _MOST_OPERATIONS:
        return
    try:
        _Stretch(loop, large, target).write()
    except _Entangled:
        return


def _operations(values: Sequence[Expr]) -> list[Expr]:
    return [each for each in parts_of(values) if each.args and not each.is_tame and each.op not in LOADS]


def _simultaneous(places: Sequence[Expr], values: Sequence[Expr]) -> list[Statement]:
    passing = [expr.local(each.dtype, each.lanes) for each in places]
    return [*map(Assign, passing, values), *map(Assign, places, passing)]


class _Stretch:
    def __init__(self, loop: TensorLoop, large: Sequence[Tensor], target: Target) -> None:
        self.loop, self.shape, self.size = loop, large[0].shape, expr.wrap(large[0].size)
        steps = [each for each in (*loop.head.steps, *loop.body.steps) if isinstance(each, Compute)]
        self.node = next((each.node for each in reversed(steps) if any(y.size != 1 for y in each.outputs)), None)
        # Enough vectors to hide the latency of a trip, and few enough to stay in registers.
        self.width = (
            target.vector_bytes // max(4, *(each.dtype.itemsize for each in large)) * target.vector_registers // 8
        )
        self.tile = expr.index((self.size + self.width - 1) // self.width)
        start = self.tile * self.width
        self.lanes: Lanes = lanes_from(
            start, self.width, self.width if expr.plain(self.size % self.width) == 0 else self.size - start
        )
        self.state = {each: expr.local(each.dtype, 1 if each.size == 1 else self.width) for each in loop.carried}
        self.vectors, self.scalars = (
            [each for each in loop.carried if (each.size == 1) is flag] for flag in (False, True)
        )
        self.results = {each: Tensor(each.name, each.dtype, each.shape) for each in loop.carried}
        self.trip, self.limit = expr.local(INT64, is_tame=True), expr.local(INT64, is_tame=True)
        self.made = Tensor("trips", INT64)
        # What a tile reads once from outside the loop, and for each reduction its kind and a tile's terms.
        self.invariants: dict[Expr, Expr] = {}
        self.totals: dict[Expr, tuple[str, Expr]] = {}

    def evaluated(self, steps: Sequence[object], known: dict[Tensor, Expr]) -> dict[Tensor, Expr]:
        """Each output as an expression of the state."""
        known = dict(known)
        for step in steps:
            assert isinstance(step, Compute)
            for output, value in zip(step.outputs, step.values):
                if output.size != 1 and outermost_reductions([value]):
                    raise _Entangled
                known[output] = self.value(value, step.counters, known)
        return known

    def value(self, value: Expr, counters: Sequence[Expr], known: dict[Tensor, Expr]) -> Expr:
        moving = [each for each in counters if each.high]
        if moving and [expr.extent_of(each) for each in moving] != [size for size in self.shape if size != 1]:
            raise _Entangled
        position = expr.position_of(self.lanes.positions, list(map(expr.extent_of, moving)))
        places = substitution(dict.fromkeys(counters, 0) | dict(zip(moving, position)))
        replaced: dict[Expr, Expr] = {}
        for part in parts_of([value], lambda each: each.op not in (*LOADS, "reduce")):
            if part.op == "reduce":
                if is_ordered(part) or moving:
                    raise _Entangled
                total = replaced[part] = expr.local(part.dtype)
                self.totals[total] = part.data, self.value(part.args[0], part.args[1:], known)
            elif part.op in LOADS:
                replaced[part] = self.load(part, moving, known, places)
        return places(Rewriter(replaced)(value))

    def load(self, load: Expr, moving: Sequence[Expr], known: dict[Tensor, Expr], places: Rewriter) -> Expr:
        tensor: Tensor = load.data
        own = [each for each in load.args[1:] if each.high]
        is_aligned = expr.holds(load.args[0]) and (
            tensor.size == 1 or (own == moving != [] and tensor.size == expr.plain(self.size))
        )
        if tensor in known and is_aligned:
            return known[tensor]
        if not load.leaves.isdisjoint(known):
            raise _Entangled
        if load.leaves.isdisjoint(moving):
            return places(load)
        given = tensor.flat(self.lanes.positions) if is_aligned else places(load)
        return self.invariants.setdefault(
            masking(self.lanes.mask, vectors_only=True)(given), expr.local(load.dtype, self.width)
        )

    def write(self) -> None:
        loop, state = self.loop, self.state
        known = self.evaluated([*loop.head.steps, *loop.body.steps], dict(state))
        following = {
            old: known[new]
            if new in known
            else self.value(new[counters := [expr.index(n) for n in new.shape]], counters, known)
            for old, new in zip(loop.carried, loop.body.results)
        }
        test = self.value(loop.test, [], self.evaluated(loop.head.steps, following))
        values = [*following.values(), test]
        self.totals = {total: row for total, row in self.totals.items() if any(total in each.leaves for each in values)}
        operations = _operations([*values, *(term for _, term in self.totals.values())])
        scalars = sum(each.lanes == 1 for each in operations)
        weight = sum(1 if each.op in _CHEAP else 16 for each in operations if each.lanes > 1)
        if 2 * scalars > len(operations) + _SPARE_SCALAR_STEPS or (self.totals and weight > _MOST_OPERATIONS_AHEAD):
            raise _Entangled
        # What depends on a reduction is known only after all tiles.
        late = set(self.totals)
        while more := [
            state[each] for each in state if state[each] not in late and not late.isdisjoint(following[each].leaves)
        ]:
            late.update(more)
        if any(each.lanes > 1 for each in late) or any(
            not late.isdisjoint(term.leaves) for _, term in self.totals.values()
        ):
            raise _Entangled
        self.following, self.test, self.late = following, test, late
        work = self.size * cost_of(values)
        self.most = expr.clamp(_MOST_WORK // (work + 1), _FEWEST_TRIPS, _MOST_TRIPS)
        loop.body.steps = [*(self.running_ahead() if self.totals else self.running_together())]
        loop.body.results, loop.trips_made = list(self.results.values()), self.made

    def element(self, tensor: Tensor) -> Expr:
        return tensor.flat(0) if tensor.size == 1 else tensor.flat(self.lanes.positions, self.lanes.mask)

    def trips(self, variables: Sequence[Tensor], test: Expr, work: Sequence[Statement] = ()) -> list[Statement]:
        """Takes some variables from the start of the stretch to its `limit`, or as far as a test holds."""
        trip, goes_on, places = self.trip, expr.local(BOOL), [self.state[each] for each in variables]
        values = [*(self.following[each] for each in variables), test & (trip + 1 < self.limit), trip + 1]
        start = map(Assign, [*places, goes_on, trip], [*map(self.element, variables), number(True, BOOL), number(0)])
        return [*start, While(goes_on, [*work, *_simultaneous([*places, goes_on, trip], values)])]

    def stores(self, variables: Sequence[Tensor]) -> list[Statement]:
        return [Store(self.element(self.results[each]), self.state[each]) for each in variables]

    def tiles(self, work: Sequence[Statement] = ()) -> For:
        early = [each for each, local in self.state.items() if local not in self.late]
        test = expr.all_of(each for each in conjuncts(self.test) if self.late.isdisjoint(each.leaves))
        loads = [Assign(local, given) for given, local in self.invariants.items()]
        body = [*loads, *self.trips(early, test, work), *self.stores(self.vectors)]
        return For(self.tile, body, is_independent=not self.totals)

    def ending(self, work: Sequence[Statement] = ()) -> list[Statement]:
        """The scalars at the end of the stretch."""
        return [*self.trips(self.scalars, self.test, work), *self.stores(self.scalars), Store(self.made[()], self.trip)]

    def running_together(self) -> list[Nest]:
        start = Assign(self.limit, self.most)
        return [
            Nest(self.node, [self.results[each] for each in self.vectors], {}, [start, self.tiles()]),
            Nest(self.node, [*(self.results[each] for each in self.scalars), self.made], {}, [start, *self.ending()]),
        ]

    def running_ahead(self) -> list[Nest]:
        """A stretch at most doubles the trips that have been made, which bounds the work that is wasted."""
        loop, trip, limit, width, counter = self.loop, self.trip, self.limit, self.width, expr.index(self.limit)
        tables, clearing, notes, sums = list[Tensor](), list[Statement](), list[Statement](), list[Statement]()
        for total, (kind, term) in self.totals.items():
            tables.append(Tensor("terms", total.dtype, [_MOST_TRIPS * width]))
            row, each_row = (tables[-1].flat(lanes_from(at * width, width).positions) for at in (trip, counter))
            clearing.append(Store(each_row, expr.neutral(kind, total.dtype)))
            notes.append(Store(row, expr.where(self.lanes.mask, combined(kind, row, term), row)))
            sums.append(Assign(total, fold_groups(kind, row, width, 1)))
        so_far, is_open = Tensor("trips", INT64), expr.local(BOOL)
        loop.carried, loop.initial = [*loop.carried, so_far], [*loop.initial, expr.constant(number(0).data)]
        self.results[so_far] = Tensor("trips", INT64)
        attempt = [For(counter, clearing), self.tiles(notes), Assign(limit, trip), *self.ending(sums)]
        body: list[Statement] = [
            Assign(limit, expr.clamp(expr.trusted(so_far[()]), _FEWEST_TRIPS, self.most)),
            Assign(is_open, number(True, BOOL)),
            Assign(trip, number(0)),
            While(is_open, [*attempt, Assign(is_open, trip < limit), Assign(limit, trip)]),
            Store(self.results[so_far][()], so_far[()] + trip),
        ]
        return [Nest(self.node, [*self.results.values(), self.made, *tables], {}, body)]
