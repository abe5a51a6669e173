"""Generates readable numpy source from the structured form.

Users' text reaches the source only as sanitised identifiers and as `ascii()` in comments. Constants and kernels are
globals of the generated module.
"""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from attrs import evolve

from flowgraph.control.structured import (
    Apply,
    Block,
    Branch,
    Loop,
    Program,
    Require,
    Step,
    Var,
    defined_by,
    free_variables,
    read_by,
)
from flowgraph.exec.kernels import Kernels
from flowgraph.ir.arrays import as_token
from flowgraph.ir.dtypes import kind_of
from flowgraph.ir.graph import Node
from flowgraph.ir.types import TensorType

# The ops whose kernels are these operators.
_OPERATORS = {
    "Add": "{} + {}", "Sub": "{} - {}", "Mul": "{} * {}", "Neg": "-{}", "Less": "{} < {}", "LessOrEqual": "{} <= {}",
    "Greater": "{} > {}", "GreaterOrEqual": "{} >= {}", "Equal": "{} == {}", "And": "{} & {}", "Or": "{} | {}",
    "Xor": "{} ^ {}", "Not": "~{}",
}  # fmt: skip
# Python refuses more than 20 nested loops and 100 levels of indentation, so deeper steps get a function of their own.
_MOST_NESTED = 16


def captured_by(loop: Loop) -> list[Var]:
    """The variables from outside that a loop's iterations read."""
    return free_variables(evolve(loop, initial=[]))


class _Line(NamedTuple):
    """What a line does: its node, the names of its inputs, and the loops around it with their counters."""

    # None where a loop may be handed over.
    node: Node | None
    inputs: list[str]
    loops: tuple[tuple[str, str], ...]


class Source:
    def __init__(self, program: Program, kernels: Kernels) -> None:
        self._kernels = kernels
        self.namespace: dict[str, Any] = {}
        self._names: dict[Var, str] = {}
        self._taken = {"run", "poll", "done", "RequireFailed", "__debug__", *keyword.kwlist}
        self._suffixes: dict[str, int] = {}
        self._functions: list[list[tuple[str, _Line | None]]] = []
        self._lines: list[tuple[str, _Line | None]] = []
        self._loops: tuple[tuple[str, str], ...] = ()
        self._function("run", program.inputs, program.block)
        lines = [line for function in self._functions for line in (*function, ("", None))]
        self.text = "\n".join(text for text, _ in lines)
        self.sites = {number: site for number, (_, site) in enumerate(lines, 1) if site}

    def _fresh(self, hint: str) -> str:
        stem = re.sub(r"[^a-zA-Z0-9]+", "_", hint[-60:].rpartition("/")[2]).strip("_").lower()[:24]
        name = stem = stem if stem[:1].isalpha() else f"v{stem}"
        while name in self._taken:
            self._suffixes[stem] = self._suffixes.get(stem, 0) + 1
            name = f"{stem}_{self._suffixes[stem]}"
        self._taken.add(name)
        return name

    def _global(self, hint: str, value: Any) -> str:
        self.namespace[name := self._fresh(hint)] = value
        return name

    def _name(self, var: Var | None) -> str:
        if var is None:
            return "None"
        if var not in self._names and var.constant is not None:
            hint = f"c {var.constant}" if var.constant.ndim == 0 and not var.constant.dtype.hasobject else var.name
            self._names[var] = self._global(hint.replace("-", "minus "), as_token(var.constant))
        elif var not in self._names:
            self._names[var] = self._fresh(var.name)
        return self._names[var]

    def _list(self, variables: Iterable[Var | None]) -> str:
        return ", ".join(map(self._name, variables))

    def _tuple(self, variables: Sequence[Var | None]) -> str:
        return f"({self._list(variables)}{',' * (len(variables) == 1)})"

    def _line(self, depth: int, text: str, site: _Line | None = None) -> None:
        self._lines.append(("    " * depth + text, site))

    def _assign(self, depth: int, targets: Sequence[Var], sources: Sequence[Var | None]) -> None:
        if pairs := [(target, source) for target, source in zip(targets, sources) if target is not source]:
            self._line(depth, f"{self._list(t for t, _ in pairs)} = {self._list(s for _, s in pairs)}")

    def _function(self, name: str, parameters: Sequence[Var], block: Block) -> None:
        outer, self._lines = self._lines, []
        self._functions.append(self._lines)
        self._line(0, f"def {name}({', '.join(['poll', *map(self._name, parameters)])}):")
        self._steps(1, block.steps, block.results)
        self._line(1, f"return {self._tuple(block.results)}")
        self._lines = outer

    def _steps(self, depth: int, steps: Sequence[Step], kept: Iterable[Var | None]) -> None:
        """Writes steps, and releases each array that they make after its last use, unless it is `kept`."""
        last_use: dict[Var | None, Step] = {}
        for step in steps:
            reads = read_by(step) if isinstance(step, Apply) else free_variables(step)
            last_use |= dict.fromkeys([*(var for var in reads if var in last_use), *defined_by(step)], step)
        for var in kept:
            last_use.pop(var, None)
        released: dict[Step, list[Var]] = {}
        for var, step in last_use.items():
            if var is not None and _may_be_large(var):
                released.setdefault(step, []).append(var)
        for step in steps:
            self._step(depth, step)
            if step in released:
                self._line(depth, f"del {self._list(released[step])}")

    def _step(self, depth: int, step: Step) -> None:
        if isinstance(step, Apply):
            self._apply(depth, step)
        elif isinstance(step, Require):
            self._line(depth, f"if not {self._name(step.test)}: raise RequireFailed  # at {step.node.name!a}")
        elif depth >= _MOST_NESTED:
            name, parameters = self._fresh("nested"), free_variables(step)
            self._line(
                depth, f"{self._tuple(step.outputs)} = {name}({', '.join(['poll', *map(self._name, parameters)])})"
            )
            self._function(name, parameters, Block([step], list(step.outputs)))
        elif isinstance(step, Branch):
            for header, block in ((f"if {self._name(step.test)}:", step.then), ("else:", step.otherwise)):
                if block.steps or step.outputs or block is step.then:
                    self._line(depth, header)
                    self._steps(depth + 1, block.steps, block.results)
                    self._assign(depth + 1, step.outputs, block.results)
                    if not (block.steps or step.outputs):
                        self._line(depth + 1, "pass")
        else:
            self._loop(depth, step)

    def _apply(self, depth: int, step: Apply) -> None:
        node, inputs = step.node, list(map(self._name, step.inputs))
        template = _OPERATORS.get(node.kind)
        if (
            node.kind == "Div"
            and isinstance(type_ := step.outputs[0].type, TensorType)
            and kind_of(type_.dtype) == "float"
        ):
            template = "{} / {}"
        if template is None:
            kernel = self._kernels.of(node)
            call = f"{self._global(f'{node.op.name} op', kernel)}({', '.join(inputs)})"
        else:
            call = template.format(*inputs)
        target = f"{self._list(step.outputs)} = " if step.outputs else ""
        self._line(depth, f"{target}{call}  # {step.culprit.name[:80]!a}", _Line(step.culprit, inputs, self._loops))

    def _loop(self, depth: int, loop: Loop) -> None:
        trip, alarm, record = self._fresh("trip"), self._fresh("alarm"), self._global("loop", loop)
        inside, outer = depth + 1, self._loops
        self._assign(depth, loop.carried, loop.initial)
        self._line(depth, f"{trip} = {alarm} = 0")
        self._line(depth, f"while True:  # frame {loop.frame[:80]!a}")
        self._line(inside, f"if {trip} >= {alarm}:")
        state = self._tuple([*loop.carried, *captured_by(loop)])
        self._line(inside + 1, f"{alarm}, done = poll({record}, {trip}, {state})", _Line(None, [], outer))
        self._line(inside + 1, "if done is not None:")
        self._line(inside + 2, f"{self._tuple(loop.outputs)} = done")
        self._line(inside + 2, "break")
        self._loops = (*outer, (loop.frame, trip))
        body_needs = free_variables(Branch(loop.test, loop.body, Block(), []))
        self._steps(inside, loop.head.steps, [*loop.head.results, *body_needs])
        self._line(inside, f"if not {self._name(loop.test)}:")
        self._assign(inside + 1, loop.outputs, loop.head.results)
        self._line(inside + 1, "break")
        self._steps(inside, loop.body.steps, loop.body.results)
        self._assign(inside, loop.carried, loop.body.results)
        self._line(inside, f"{trip} += 1")
        self._loops = outer


def _may_be_large(var: Var) -> bool:
    if not isinstance(var.type, TensorType) or var.type.shape is None:
        return True
    size = 1
    for dimension in var.type.shape:
        size *= dimension if isinstance(dimension, int) else 1 << 20
    return size > 1024
