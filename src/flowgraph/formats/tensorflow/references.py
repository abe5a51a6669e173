"""How TensorFlow's variables become ours.

A handle, and a reference too, is the output of a Variable node: it leads to the variable and says nothing of its
present value. An op that is given a reference where it wants a tensor reads the variable when it has all its inputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flowgraph.formats.tensorflow.gating import waiting_for
from flowgraph.formats.tensorflow.site import Site
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import PENDING, Node, Value
from flowgraph.ops.variables import ASSIGN, EARLY, LATE, READ, declaration_behind

# For the ops that take references, how many of their first inputs are. Their first output is one too.
TAKEN = dict.fromkeys(["RefIdentity", "RefSwitch", "RefEnter", "RefExit", "RefNextIteration"], 1) | {
    "RefMerge": 1 << 30
}
_SOURCES = frozenset({"Variable", "VariableV2", "TemporaryVariable"})


def access(t: Site, kind: str, handle: Value, *operands: Any, order: str, control: Sequence[Node] = ()) -> Any:
    if (declaration := declaration_behind(handle, through=(READ, ASSIGN))) is None:
        raise BuildError(f"{handle.name!r} does not lead to one variable that is known before the run")
    return t.b.op(kind, handle, *operands, variable=declaration.attributes["variable"], order=order, control=control)


def read(t: Site, handle: Value, *fellows: Value, order: str = EARLY) -> Any:
    """The value of a variable once the op's other inputs have come."""
    control = [waiting_for(t.b, fellows, t.controls)] if fellows or t.controls else []
    return access(t, READ, handle, order=order, control=control)


def assign(t: Site, handle: Value, value: Any) -> Any:
    return access(t, ASSIGN, handle, value, order=LATE)


def dereferenced(t: Site, inputs: list[Value]) -> list[Value]:
    known, taken = t.importer.references, TAKEN.get(t.record.op, 0)
    if known.isdisjoint(inputs[taken:]):
        return inputs
    fellows = [] if t.record.op == "Merge" else [x for x in inputs if x is not PENDING]
    return [
        read(t, x, *(each for each in fellows if each is not x)) if at >= taken and x in known else x
        for at, x in enumerate(inputs)
    ]


def note_references(t: Site, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
    """A tensor that is only passed on shares the variable's memory in TensorFlow, and so shows later updates."""
    op, known = t.record.op, t.importer.references
    passes_on = op in ("Identity", "Switch") or (op == "Enter" and t.attr("is_constant"))
    takes = op in TAKEN and op not in ("IsVariableInitialized", "CountUpTo", "DestroyTemporaryVariable")
    if op in _SOURCES or ((passes_on or takes) and not known.isdisjoint(inputs[: TAKEN.get(op, 1)])):
        known.update(outputs[: 1 + op.endswith("Switch")])
