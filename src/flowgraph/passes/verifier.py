"""Holds a program to the rules of the structured form. A program that breaks one shows a bug in flowgraph."""

from __future__ import annotations

from collections.abc import Iterable, Sized

from flowgraph.control.structured import Apply, Block, Branch, Loop, Program, Step, Var, defined_by, handed_on
from flowgraph.ir.dtypes import BOOL
from flowgraph.ir.errors import BuildError
from flowgraph.ir.types import UNKNOWN, TensorType, Type, join
from flowgraph.ir.verify import verify_inputs


class Malformed(AssertionError):
    pass


def verify(program: Program) -> None:
    verifier = _FormChecker()
    verifier.define(program.inputs)
    verifier.block(program.block)


def _require(holds: bool, problem: str, *culprits: object) -> None:
    if not holds:
        raise Malformed(problem.format(*culprits))


def _require_as_many(targets: list[Var], *sources: Sized) -> None:
    _require(all(len(each) == len(targets) for each in sources), "{} are given another number of values", targets)


def _require_fit(var: Var, type_: Type) -> None:
    _require(join(var.type, type_) is not None, "{} is given {}", var, type_)


class _FormChecker:
    def __init__(self) -> None:
        self._defined: set[Var] = set()
        # The variables that can be read here, oldest first.
        self._visible: dict[Var, None] = {}

    def define(self, variables: Iterable[Var]) -> None:
        for var in variables:
            _require(var not in self._defined and var.constant is None, "{} is defined twice", var)
            self._defined.add(var)
            self._visible[var] = None

    def block(self, block: Block) -> None:
        for step in block.steps:
            self._step(step)
            self.define(defined_by(step))
        self._read(block.results)

    def _read(self, variables: Iterable[Var | None]) -> None:
        for var in filter(None, variables):
            if var.constant is None:
                _require(var in self._visible, "{} is read where it is not defined", var)
            else:
                _require(var.type == TensorType(var.constant.dtype, var.constant.shape), "{} has the wrong type", var)

    def _test(self, var: Var) -> None:
        self._read([var])
        is_bool = var.type == UNKNOWN or (isinstance(var.type, TensorType) and var.type.dtype == BOOL)
        _require(is_bool, "{} is tested, but is no bool", var)

    def _forget(self, count: int) -> None:
        while len(self._visible) > count:
            self._visible.popitem()

    def _step(self, step: Step) -> None:
        count = len(self._visible)
        if isinstance(step, Apply):
            self._apply(step)
        elif isinstance(step, Loop):
            _require_as_many(step.carried, step.initial, step.body.results)
            _require_as_many(step.outputs, step.head.results)
            self._read(step.initial)
            self.define(step.carried)
            self.block(step.head)
            self._test(step.test)
            self.block(step.body)
        else:
            self._test(step.test)
        if isinstance(step, Branch):
            _require_as_many(step.outputs, step.then.results, step.otherwise.results)
            for arm in (step.then, step.otherwise):
                self.block(arm)
                self._forget(count)
        self._forget(count)
        for source, target in handed_on(step):
            _require_fit(target, UNKNOWN if source is None else source.type)

    def _apply(self, step: Apply) -> None:
        node = step.node
        _require(node.graph.owns(node) and node.kind == node.op.full_name, "{} is in no graph", node)
        given = [var is not None for var in step.inputs]
        _require(given == [value is not None for value in node.inputs], "{} is given other inputs than it has", node)
        _require_as_many(step.outputs, node.outputs)
        self._read(step.inputs)
        try:
            verify_inputs(node.op.schema, [None if var is None else var.type for var in step.inputs])
        except BuildError as error:
            raise Malformed(f"{node}: {error}") from None
        for var, value in zip(step.outputs, node.outputs):
            _require_fit(var, value.type)
