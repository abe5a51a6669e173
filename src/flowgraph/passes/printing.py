"""The structured form as text for people."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from flowgraph.control.structured import Apply, Block, Branch, Program, Require, Step, Var
from flowgraph.ir.dtypes import from_code, name_of
from flowgraph.ir.verify import DTYPE_ATTRIBUTES

_MOST_SHOWN = 8


def to_text(program: Program) -> str:
    """Variables are numbered as they appear. Attributes that have their defaults are left out."""
    printer = _Printer()
    return "\n".join([f"program({printer.declared(program.inputs)}):", *printer.block(program.block, "return")])


class _Printer:
    def __init__(self) -> None:
        self._numbers: dict[Var, int] = {}

    def declared(self, variables: Iterable[Var]) -> str:
        return ", ".join(f"{self._name(var)}: {var.type}" for var in variables)

    def block(self, block: Block, ending: str) -> Iterator[str]:
        for step in block.steps:
            yield from (f"  {line}" for line in self._step(step))
        yield f"  {ending} {self._names(block.results)}".rstrip()

    def _name(self, var: Var | None) -> str:
        if var is None:
            return "_"
        if var.constant is None:
            return f"%{self._numbers.setdefault(var, len(self._numbers))}"
        return _brief(var.constant)

    def _names(self, variables: Iterable[Var | None]) -> str:
        return ", ".join(map(self._name, variables))

    def _step(self, step: Step) -> Iterator[str]:
        if isinstance(step, Require):
            yield f"require {self._name(step.test)}"
            return
        assigned = f"{self.declared(step.outputs)} = " if step.outputs else ""
        if isinstance(step, Apply):
            yield f"{assigned}{step.node.op.name}({', '.join([*map(self._name, step.inputs), *_attributes(step)])})"
        elif isinstance(step, Branch):
            yield f"{assigned}if {self._name(step.test)}:"
            yield from self.block(step.then, "give")
            yield "else:"
            yield from self.block(step.otherwise, "give")
        else:
            firsts = (f"{self.declared([var])} = {self._name(first)}" for var, first in zip(step.carried, step.initial))
            yield f"{assigned}loop {step.frame!r}({', '.join(firsts)}):"
            *head, leaving = self.block(step.head, "give")
            yield from (*head, f"  unless {self._name(step.test)}: {leaving.lstrip()}")
            yield from self.block(step.body, "again")


def _attributes(step: Apply) -> Iterator[str]:
    declared = step.node.op.schema.attributes
    for name, value in sorted(step.node.attributes.items()):
        if name not in declared or _brief(value) != _brief(declared[name].default):
            is_dtype = name in DTYPE_ATTRIBUTES and isinstance(value, int) and value > 0
            yield f"{name}={name_of(from_code(value)) if is_dtype else _brief(value)}"


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return repr(value.tolist()) if value.size <= _MOST_SHOWN else f"<{name_of(value.dtype)}{list(value.shape)}>"
    return f"<{len(value)} values>" if isinstance(value, tuple) and len(value) > _MOST_SHOWN else repr(value)
