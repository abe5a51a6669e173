"""A compiled program, ready to run."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any
from weakref import WeakSet

import numpy as np

from flowgraph.control.structured import Program, Var
from flowgraph.exec.kernels import Kernels
from flowgraph.exec.limits import Limits
from flowgraph.exec.native import entry, layout, machine
from flowgraph.exec.native.lower import lower
from flowgraph.exec.native.shapes import dtype_of
from flowgraph.exec.native.workspace import ListForm, Workspace
from flowgraph.exec.python import Retreat
from flowgraph.ir.arrays import as_token
from flowgraph.ir.dtypes import DType
from flowgraph.ir.types import ListType

# The idle workspaces of all units together.
_MOST_IDLE_BYTES = 1 << 27
_holders: WeakSet[Unit] = WeakSet()
_lock = threading.Lock()


class Unit:
    """A specialised program as machine code. Any number of threads may run it, each in a workspace of its own."""

    def __init__(self, program: Program, kernels: Kernels) -> None:
        self._kernels = kernels
        code = lower(program)
        self._layout = code.lay_out()
        symbol, text, objects = entry.wrap(program, code)
        self._entry = machine.python_function(text, symbol, (objects, code.kept))
        self._inputs = list(map(_form, program.inputs))
        self._results = [_form(var) if var else None for var in program.block.results]
        self._idle: list[Workspace] = []
        self.callbacks = [site.step.node for site in self._layout.sites if type(site) is layout.Callback]
        # Whether it takes and gives only tensors, so that `call` can run it.
        self.is_plain = all(isinstance(each, np.dtype) for each in (*self._inputs, *self._results))

    def call(self, arrays: Sequence[Any], limits: Limits) -> list[Any] | None:
        """The results, or None if the arrays are not exactly what it was compiled for."""
        space = self._workspace()
        results = self._entry(space, limits, space.memory, limits.max_iterations, 0, limits.is_timed, *arrays)
        if space.is_light:
            self._idle.append(space)
        return results

    def run(self, tokens: Sequence[Any], limits: Limits, first_trip: int) -> tuple[list[Any], int]:
        """The results for tokens of the right types, and the trips that its last outermost loop has made in all."""
        space, arguments, lists = self._workspace(), list[Any](), 0
        for token, form in zip(tokens, self._inputs):
            if isinstance(form, np.dtype):
                array = np.asarray(token, order="C")
                arguments.append((array if array.flags.aligned else array.copy()).view(form))
            else:
                space.put_list(lists, token, form)
                arguments.append(None)
                lists += 1
        arrays = self._entry(
            space, limits, space.memory, limits.max_iterations, first_trip, limits.is_timed, *arguments
        )
        if arrays is None:
            raise Retreat("a feed was changed during the run")
        for position, (array, result) in enumerate(zip(arrays, self._results)):
            if isinstance(result, ListForm):
                arrays[position] = space.list_at(int(array), result)
            else:
                arrays[position] = None if result is None else as_token(array)
        trips = space.words[layout.TRIPS_MADE]
        if space.is_light:
            self._idle.append(space)
        return arrays, trips

    def _workspace(self) -> Workspace:
        try:
            return self._idle.pop()
        except IndexError:
            self._make_room()
            return Workspace(self._layout, self._kernels)

    def _make_room(self) -> None:
        with _lock:
            if sum(space.size() for unit in _holders for space in unit._idle.copy()) > _MOST_IDLE_BYTES:
                for unit in _holders:
                    unit._idle.clear()
            _holders.add(self)


def _form(var: Var) -> DType | ListForm:
    return ListForm.of(var) if isinstance(var.type, ListType) else entry.canonical(dtype_of(var))
