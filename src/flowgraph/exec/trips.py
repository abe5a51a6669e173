"""Runs the program of a `Leaper`, at a cost that depends on its trips and not on the length of its lists."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from flowgraph.compiler.sites import Foreign
from flowgraph.compiler.specialisation import Argument
from flowgraph.control.structured import Program, Var
from flowgraph.exec.kernels import Kernels
from flowgraph.exec.limits import Limits
from flowgraph.exec.native.crossing import Objects, argument
from flowgraph.exec.python import KernelFailed, PythonEngine
from flowgraph.exec.versions import Versions
from flowgraph.exec.windows import open_windows, stretch
from flowgraph.ir.containers import ListView, TensorList
from flowgraph.ir.types import SequenceType, TensorType
from flowgraph.ops import draws

_MOST_COMPILATIONS = 8
# By so much a window is widened when it has been too narrow.
_WIDENING = 16


class Trips:
    """The program's first input is its number of trips."""

    def __init__(self, program: Program, is_native: bool) -> None:
        inputs, results = {var: at for at, var in enumerate(program.inputs)}, program.block.results
        # For each result, the input that it is, if any. Those need not come back from machine code.
        self._passed = [inputs.get(var) if var else None for var in results]
        program.block.results = [var for var in results if var not in inputs]
        self._inputs, self._windows, self._pace = program.inputs, open_windows(program), 1
        self._python = PythonEngine(program, kernels := Kernels())
        self._versions = Versions(program, kernels) if is_native else None
        # A list that has not changed need not go there again.
        self._lists: dict[Var, tuple[TensorList, Argument]] = {}

    def run(self, tokens: Sequence[Any], limits: Limits) -> list[Any]:
        drawn, whole = dict(draws.so_far()), [*tokens, *(np.int64(0) for _ in self._windows)]
        values = self._in_windows(tokens, limits) if self._windows else None
        if values is None:
            draws.so_far().update(drawn)
            values = self._natively(whole, limits)
            self._pace *= _WIDENING if self._windows and self._pace < 2**62 else 1
        made = iter(self._python.run(whole, limits) if values is None else values)
        return [next(made) if at is None else tokens[at] for at in self._passed]

    def _in_windows(self, tokens: Sequence[Any], limits: Limits) -> list[Any] | None:
        """None if the trips reach beyond one."""
        given, lists = list(tokens), [_as_list(tokens[each.input], self._inputs[each.input]) for each in self._windows]
        stretches = [stretch(items, int(tokens[0]), self._pace) for items in lists]
        for window, items, seen in zip(self._windows, lists, stretches):
            given[window.input] = _like(tokens[window.input], items.window(seen))
        try:
            values = self._natively([*given, *(np.int64(seen.start) for seen in stretches)], limits)
        except KernelFailed as failure:
            if any(failure.node in window.users for window in self._windows):
                return None
            raise
        for window, items, seen in zip(self._windows, lists, stretches):
            if values is None:
                break
            new = _as_list(values[window.result], self._inputs[window.input])
            if new.length > len(seen) and seen.stop < items.length:
                return None
            values[window.result] = _like(tokens[window.input], items.with_window(seen, new))
        return values

    def _natively(self, tokens: Sequence[Any], limits: Limits) -> list[Any] | None:
        if (versions := self._versions) is None:
            return None
        objects = Objects()
        arguments = [self._argument(token, var, objects) for token, var in zip(tokens, self._inputs)]
        if (version := versions.find(arguments)) is None and versions.compilations < _MOST_COMPILATIONS:
            version = versions.compiler(arguments, lambda _: None)(lambda: None)
        return None if version is None or version.unit is None else version.unit.run(arguments, objects, limits)

    def _argument(self, token: Any, var: Var, objects: Objects) -> Argument:
        if var in self._lists and self._lists[var][0] is token:
            return self._lists[var][1]
        made = argument(token, var.type, objects)
        if isinstance(token, TensorList) and made.crossing != Foreign():
            self._lists[var] = token, made
        return made


def _as_list(token: Any, var: Var) -> TensorList:
    if isinstance(token, TensorList | ListView):
        return token.list if isinstance(token, ListView) else token
    assert isinstance(var.type, SequenceType) and isinstance(var.type.element, TensorType)
    items = TensorList.of(var.type.element.dtype, token[-1].shape if token else None, token)
    items.latest = max(len(token) - 1, 0)
    return items


def _like(token: Any, items: TensorList) -> Any:
    return items if isinstance(token, TensorList) else ListView(items)
