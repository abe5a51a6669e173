"""Finds the counters of loops, and with them the indexes that need no check."""

from __future__ import annotations

from typing import TypeGuard

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Tensor, holds
from flowgraph.compiler.forms import (
    Check,
    Compute,
    Counting,
    Step,
    TensorBlock,
    TensorLoop,
    blocks_of,
    rewrite,
)
from flowgraph.compiler.rewriting import Rewriter
from flowgraph.ir.dtypes import BOOL, INT64

Known = dict[Expr, Expr]


def follow_counters(block: TensorBlock, known: Known) -> None:
    """`known` has the scalars that are made of counters, each as a tame expression."""
    steps: list[Step] = []
    for step in block.steps:
        if known:
            rewrite(step, _with(known))
        if is_plain_scalar(step) and step.values[0].is_tame:
            known[only_element(step.outputs[0])] = step.values[0]
        if isinstance(step, TensorLoop):
            _follow(step, known)
        for inner in () if isinstance(step, TensorLoop) else blocks_of(step):
            follow_counters(inner, dict(known))
        if not (isinstance(step, Check) and holds(step.test)):
            steps.append(step)
    block.steps = steps


def _with(known: Known) -> Rewriter:
    return Rewriter(known, [each.data for each in known])


def is_plain_scalar(step: Step) -> TypeGuard[Compute]:
    """A size is none, since shapes name it."""
    return isinstance(step, Compute) and all(each.size == 1 and not each.is_size for each in step.outputs)


def only_element(tensor: Tensor) -> Expr:
    return tensor[[0] * tensor.ndim]


def _follow(loop: TensorLoop, known: Known) -> None:
    follow_counters(loop.head, known := dict(known))
    made = [each for each in (*loop.head.steps, *loop.body.steps) if is_plain_scalar(each)]
    formulas = {only_element(e.outputs[0]): e.values[0] for e in made if e.outputs[0].dtype in (INT64, BOOL)}
    tests = [formulas.get(loop.test, loop.test)]
    for test in tests:
        tests += [formulas.get(each, each) for each in test.args if test.op == "and"]
    inside = dict(known)
    for variable, start, result in zip(loop.carried, loop.initial, loop.body.results):
        if variable.ndim or variable.is_size or variable.dtype != INT64:
            continue
        origin, change = _with(known)(start[()]), _change(variable[()], formulas.get(result[()]))
        if change and origin.is_tame and (found := _bounded(variable[()], origin, change, tests)) is not None:
            counter, distance = found
            left = distance // abs(change) + 1 if len(tests) == 1 else None
            inside[variable[()]] = counter
            loop.countings.append(Counting(variable, counter, origin, change, left))
    follow_counters(loop.body, inside)
    follow_counters(loop.end, known)


def _change(variable: Expr, following: Expr | None) -> int:
    """By how much each trip moves a variable, or 0."""
    if following is None or following.op not in ("add", "sub") or following.args[0] is not variable:
        return 0
    amount = following.args[1]
    return amount.low * (1 if following.op == "add" else -1) if amount.op == "const" and amount.is_tame else 0


def _bounded(variable: Expr, origin: Expr, change: int, tests: list[Expr]) -> tuple[Expr, Expr] | None:
    """In the body it lies between where it starts and where a test stops it. Gives it so, and how far it may yet go."""
    for test in tests:
        if test.op in ("lt", "le") and test.args[change < 0] is variable and (limit := test.args[change > 0]).is_tame:
            last = limit + (test.op == "lt") * (-1 if change > 0 else 1)
            if change > 0:
                return (counter := expr.counted(variable, origin.low, last + 1)), last - counter
            return (counter := expr.counted(variable, last.low, origin + 1)), counter - last
    return None
