"""Lets a program see only a stretch of each list that it changes, so that a few trips cost little however long it is.

The program gets the stretch's start as one more input, and takes that off each index. An index outside the stretch
then fails like one outside a list.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from flowgraph.control.structured import Apply, Block, Program, Var, blocks_of, handed_on, walk
from flowgraph.ir.containers import TensorList
from flowgraph.ir.dtypes import INT64, code_of
from flowgraph.ir.graph import Node
from flowgraph.ir.types import ListType, SequenceType, TensorType
from flowgraph.ops import lookup
from flowgraph.ops.primitives import lone_node
from flowgraph.passes.reaching import reached

_GET, _SET = "flowgraph.ListGet", "flowgraph.ListSet"
# The elements to see on a side where they are set, for each that a trip may write.
_LOOK_BACK = 16


class ListWindow(NamedTuple):
    # The list's places among the program's inputs and among its results.
    input: int
    result: int
    # The nodes that fail if the stretch is too short.
    users: frozenset[Node]


def stretch(items: TensorList, trips: int, pace: int) -> range:
    """What some trips are likely to touch, if each writes up to `pace` elements beside the latest."""
    before, after = (pace * (trips + 1 if items.item(items.latest + side) is None else _LOOK_BACK) for side in (-1, 1))
    return range(items.length)[max(items.latest - before, 0) : items.latest + after + 1]


def open_windows(program: Program) -> list[ListWindow]:
    """The start of each follows the inputs that the program had."""
    windows, steps = [], list(walk(program.block))
    applied = [step for step in steps if isinstance(step, Apply)]
    flows = [pair for step in steps for pair in handed_on(step)]
    flows += [(step.inputs[0], step.outputs[0]) for step in applied if _appends(step) or step.node.kind == _SET]
    for position, var in enumerate(list(program.inputs)):
        if not isinstance(var.type, ListType | SequenceType) or not isinstance(var.type.element, TensorType):
            continue
        family = reached([var], flows)
        users = [step for step in applied if family.intersection(step.inputs)]
        results = [at for at, each in enumerate(program.block.results) if each in family]
        is_closed = all(source is None or source in family for source, goal in flows if goal in family)
        if is_closed and len(results) == 1 and all(_appends(step) or _is_indexed(step) for step in users):
            program.inputs.append(start := Var("start", TensorType(INT64, ())))
            _shift(program.block, set(filter(_is_indexed, users)), start)
            windows.append(ListWindow(position, results[0], frozenset(step.culprit for step in users)))
    return windows


def _appends(step: Apply) -> bool:
    return step.node.kind in ("flowgraph.ListAppend", "SequenceInsert") and not any(step.inputs[2:])


def _is_indexed(step: Apply) -> bool:
    return step.node.kind in (_GET, _SET) and step.inputs[1] is not None and isinstance(step.inputs[1].type, TensorType)


def _shift(block: Block, users: set[Apply], start: Var) -> None:
    def shifted(step: Apply) -> Iterator[Apply]:
        index, name = step.inputs[1], step.culprit.name
        assert index is not None and isinstance(index.type, TensorType)
        alike, step.inputs[1] = Var("start", TensorType(index.type.dtype, ())), (within := Var("index", index.type))
        yield Apply(lone_node(lookup("Cast"), 1, 1, name, to=code_of(index.type.dtype)), [start], [alike])
        yield Apply(lone_node(lookup("Sub"), 2, 1, name), [index, alike], [within])

    for inner in (each for step in block.steps for each in blocks_of(step)):
        _shift(inner, users, start)
    block.steps = [
        each
        for step in block.steps
        for each in (*(shifted(step) if isinstance(step, Apply) and step in users else ()), step)
    ]
