"""Makes compiled code count the time that its kernels, its calls of the host and its loops take."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.forms import Callback, KernelCall, Step, TensorLoop, TensorProgram, walk
from flowgraph.compiler.llvm.emit import Register, Routine
from flowgraph.compiler.llvm.storage import Storage
from flowgraph.compiler.sites import Delegation
from flowgraph.ir.graph import Node


class TimedPart(NamedTuple):
    # "kernel", "numpy", "loop" or "graph".
    kind: str
    # Its node, or the name of its frame.
    subject: Node | str | None
    # The position of the part that it is in.
    parent: int


class Stopwatch:
    """For each of its `parts`, a row of its `table` gets the nanoseconds and the calls. The first is the whole run."""

    def __init__(self) -> None:
        self.parts = [TimedPart("graph", None, -1)]
        self.table = np.zeros((0, 2), np.int64)
        self._open = [0]

    @contextmanager
    def whole(self, f: Routine, storage: Storage, program: TensorProgram) -> Iterator[None]:
        self._f, self._storage, self._clock = f, storage, f.stack("i64", 2)
        self.table = np.zeros((1 + sum(1 for _ in walk(program.block)), 2), np.int64)
        # The code gets its address as it does a constant's.
        self._tensor = expr.Tensor("times", self.table.dtype, self.table.shape)
        self._tensor.constant = self.table
        with self._counted(0):
            yield

    @contextmanager
    def around(self, step: Step) -> Iterator[None]:
        if isinstance(step, KernelCall):
            part = TimedPart("kernel", step.node, self._open[-1])
        elif isinstance(step, Callback) and isinstance(step.site, Delegation):
            part = TimedPart("numpy", step.site.step.culprit if step.site.step else None, self._open[-1])
        elif isinstance(step, TensorLoop) and step.frame is not None:
            part = TimedPart("loop", step.frame, self._open[-1])
        else:
            yield
            return
        self._open.append(len(self.parts))
        self.parts.append(part)
        with self._counted(self._open[-1]):
            yield
        self._open.pop()

    @contextmanager
    def _counted(self, row: int) -> Iterator[None]:
        self._add(2 * row, self._now() * -1)
        yield
        self._add(2 * row, self._now())
        self._add(2 * row + 1, 1)

    def _add(self, position: int, amount: Register | int) -> None:
        self._storage.pointer(self._tensor)[position] += amount

    def _now(self) -> Register:
        self._f.call("clock_gettime", "i32", self._f.number(time.CLOCK_MONOTONIC, "i32"), self._clock)
        return self._clock[0] * 10**9 + self._clock[1]
