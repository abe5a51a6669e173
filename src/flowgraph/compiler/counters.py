"""What follows from a loop's counter: indexes that need no check, and elements that the last trip has written."""

from __future__ import annotations

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Tensor, holds
from flowgraph.compiler.forms import (
    Check,
    Compute,
    Nest,
    Step,
    Store,
    TensorBlock,
    TensorLoop,
    blocks_of,
    expressions,
    outputs_of,
    rewrite,
    walk,
)
from flowgraph.compiler.rewriting import Rewriter, loads_in
from flowgraph.ir.dtypes import BOOL, INT64

Known = dict[Expr, Expr]


def follow_counters(block: TensorBlock, known: Known) -> None:
    """`known` has the scalars that are made of counters, each as a tame expression."""
    steps: list[Step] = []
    for step in block.steps:
        if known:
            rewrite(step, _with(known))
        if _is_plain_scalar(step) and isinstance(step, Compute) and step.values[0].is_tame:
            known[step.outputs[0][()]] = step.values[0]
        if isinstance(step, TensorLoop):
            steps += _follow(step, known)
        for inner in () if isinstance(step, TensorLoop) else blocks_of(step):
            follow_counters(inner, dict(known))
        if not (isinstance(step, Check) and holds(step.test)):
            steps.append(step)
    block.steps = steps


def _with(known: Known) -> Rewriter:
    return Rewriter(known, [each.data for each in known])


def _is_plain_scalar(step: Step) -> bool:
    """A size is none, since shapes name it."""
    return isinstance(step, Compute) and not any(each.ndim or each.is_size for each in step.outputs)


def _follow(loop: TensorLoop, known: Known) -> list[Step]:
    """Gives the steps that must now come before the loop."""
    follow_counters(loop.head, known := dict(known))
    made = [
        each for each in (*loop.head.steps, *loop.body.steps) if isinstance(each, Compute) and _is_plain_scalar(each)
    ]
    formulas = {each.outputs[0][()]: each.values[0] for each in made if each.outputs[0].dtype in (INT64, BOOL)}
    tests = [formulas.get(loop.test, loop.test)]
    for test in tests:
        tests += [formulas.get(each, each) for each in test.args if test.op == "and"]
    inside, first, following = dict(known), Known(), Known()
    for variable, start, result in zip(loop.carried, loop.initial, loop.body.results):
        if variable.ndim or variable.is_size or variable.dtype != INT64:
            continue
        origin, change = _with(known)(start[()]), _change(variable[()], formulas.get(result[()]))
        if change and origin.is_tame and (counter := _bounded(variable[()], origin, change, tests)) is not None:
            inside[variable[()]], first[counter], following[counter] = counter, origin, counter + change
    follow_counters(loop.body, inside)
    follow_counters(loop.end, known)
    return _carry_last_writes(loop, first, following) if first else []


def _change(variable: Expr, following: Expr | None) -> int:
    """By how much each trip moves a variable, or 0."""
    if following is None or following.op not in ("add", "sub") or following.args[0] is not variable:
        return 0
    amount = following.args[1]
    return amount.low * (1 if following.op == "add" else -1) if amount.op == "const" and amount.is_tame else 0


def _bounded(variable: Expr, origin: Expr, change: int, tests: list[Expr]) -> Expr | None:
    """In the body it lies between where it starts and where a test stops it."""
    for test in tests:
        if test.op in ("lt", "le") and test.args[change < 0] is variable and (limit := test.args[change > 0]).is_tame:
            if change > 0:
                return expr.counted(variable, origin.low, limit + (test.op == "le"))
            return expr.counted(variable, limit.low + (test.op == "lt"), origin + 1)
    return None


def _carry_last_writes(loop: TensorLoop, first: Known, following: Known) -> list[Step]:
    """Reading back what was just stored takes longer than the rest of a recurrence such as `a[j + 1] = f(a[j])`."""
    before: list[Step] = []
    nests = {each.outputs[0]: each for each in loop.body.steps if isinstance(each, Nest) and len(each.body) == 1}
    own = {*loop.carried, *(each for block in blocks_of(loop) for step in walk(block) for each in outputs_of(step))}
    for variable, start, result in list(zip(loop.carried, loop.initial, loop.body.results)):
        store = nests[result].body[0] if result in nests else None
        if not isinstance(store, Store) or store.counters or store.place.op != "load" or result in store.value.leaves:
            continue
        for load in loads_in(each for step in loop.body.steps if _is_plain_scalar(step) for each in expressions(step)):
            if load.data is not variable or load.op != "load" or store.place.data is not result:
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
