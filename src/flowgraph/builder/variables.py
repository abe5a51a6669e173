"""Reading and assigning variables in the order of the program."""

from __future__ import annotations

from typing import Any

from flowgraph.builder import scopes
from flowgraph.builder.operands import Operand
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ops.variables import ASSIGN, BY_PROGRAM, READ, declaration_behind


def _access(b: Wiring, kind: str, variable: Value, *operands: Operand, name: str | None = None) -> Value:
    if (declaration := declaration_behind(variable, through=(READ, ASSIGN))) is None:
        raise BuildError(f"{variable!r} is no variable. Make one with `b.variable`, or use `tensor.at[index].set`.")
    called = declaration.attributes["variable"]
    name = name or f"{called}/{'read' if kind == READ else 'assign'}"
    result: Value = b.op(kind, variable, *operands, variable=called, order=BY_PROGRAM, name=name)
    return result


def assign(b: Wiring, variable: Value, value: Operand, *, name: str | None = None) -> Value:
    if isinstance(value, Value) and value.is_weak:
        value = value.astype(variable.dtype)
    new = _access(b, ASSIGN, variable, value, name=name)
    declared, given = new.static_shape, new.node.input(1).static_shape
    if declared is not None and given is not None:
        sizes = [pair for pair in zip(declared, given) if all(isinstance(size, int) for size in pair)]
        if len(declared) != len(given) or any(ours != theirs for ours, theirs in sizes):
            raise BuildError(
                f"Cannot assign {new.node.input(1).type} to {variable!r}. Reshape it, or give `b.variable` a `shape` "
                "with None for the sizes that change."
            )
    scopes.note_effect(new.node)
    return new


def assign_add(b: Wiring, variable: Value, value: Operand, *, name: str | None = None) -> Any:
    return assign(b, variable, _access(b, READ, variable) + value, name=name)
