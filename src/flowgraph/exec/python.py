"""The python engine: runs the numpy source that `source.py` generates, and words its failures."""

from __future__ import annotations

import itertools
import linecache
import weakref
from collections.abc import Sequence
from types import TracebackType
from typing import Any

from flowgraph.control.structured import Loop, Program
from flowgraph.exec.kernels import Kernels
from flowgraph.exec.limits import Limits, kernel_failure
from flowgraph.exec.source import Source
from flowgraph.ir.errors import Error
from flowgraph.ir.graph import Node
from flowgraph.ir.trace import Path

_serial = itertools.count(1)


class RequireFailed(Exception):
    """A `Require` failed: a fetch is dead, a Merge has two live inputs, or an Exit is live twice."""

    def __init__(self, path: Path = ()) -> None:
        # Only machine code tells it.
        self.path = path


class KernelFailed(Exception):
    """A step has failed in machine code, which knows only the loops that are part of it."""

    def __init__(self, node: Node, inputs: Sequence[Any], path: Path) -> None:
        self.node, self.inputs, self.path = node, inputs, path

    def worded(self, outer: Path) -> Error:
        return kernel_failure(self.node, self.inputs, outer + self.path, self.__cause__ or self)


class Poller:
    """What generated code calls at the start of an iteration, once the loop's trip count reaches its alarm."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits

    def __call__(self, loop: Loop, trip: int, state: tuple[Any, ...]) -> tuple[int, Sequence[Any] | None]:
        """The next alarm, and the loop's outputs if it has been finished elsewhere.

        `state` holds the loop's carried variables, then those `captured_by` it.
        """
        self.limits.check(loop.frame, trip)
        return trip + 1 if self.limits.is_timed else self.limits.max_iterations + 1, None


class PythonEngine:
    def __init__(self, program: Program, kernels: Kernels) -> None:
        self.kernels = kernels
        self._generated = Source(program, kernels)
        self.source = self._generated.text
        self._file = f"<flowgraph-{next(_serial)}>"
        # Registered so that tracebacks and pdb show the lines.
        linecache.cache[self._file] = (len(self.source), None, self.source.splitlines(keepends=True), self._file)
        weakref.finalize(self, linecache.cache.pop, self._file, None)
        namespace: dict[str, Any] = self._generated.namespace | {"RequireFailed": RequireFailed}
        exec(compile(self.source, self._file, "exec"), namespace)
        self._function = namespace["run"]

    def run(self, tokens: Sequence[Any], limits: Limits, poller: Poller | None = None) -> Sequence[Any]:
        try:
            values: Sequence[Any] = self._function(poller or Poller(limits), *tokens)
        except RequireFailed:
            raise
        except Exception as error:
            if (failure := self._failure(error, error.__traceback__)) is None:
                raise
            raise failure from failure.__cause__
        return values

    def _failure(self, error: Exception, traceback: TracebackType | None) -> Error | None:
        """Reads the failing step, its inputs and the iterations off the stack, so that a run pays nothing for them."""
        variables, line = dict[str, Any](), 0
        while traceback is not None:
            if traceback.tb_frame.f_code.co_filename == self._file:
                variables |= traceback.tb_frame.f_locals
                line = traceback.tb_lineno
            traceback = traceback.tb_next
        if line not in self._generated.sites:
            return None
        site, known = self._generated.sites[line], self._generated.namespace | variables
        path = tuple((frame, known[counter]) for frame, counter in site.loops)
        if site.node is None:
            return error.worded(path) if isinstance(error, KernelFailed) else None
        return kernel_failure(site.node, [known.get(name) for name in site.inputs], path, error)
