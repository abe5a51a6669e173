"""Python's side of the calls that compiled code makes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from flowgraph.compiler.sites import Crossing, Delegation, Dense, Exhausted, Failure, Passed, Poll, Site, Sketch
from flowgraph.exec.kernels import Kernels
from flowgraph.exec.limits import Limits
from flowgraph.exec.native.crossing import Objects, plain_array, token_of
from flowgraph.exec.python import KernelFailed, RequireFailed
from flowgraph.ir.arrays import Array, as_token
from flowgraph.ir.errors import RunError
from flowgraph.ir.trace import Path


class State(NamedTuple):
    """Of a run that holds Python objects. Any other has only its limits."""

    limits: Limits
    objects: Objects


class Host:
    def __init__(self, sites: Sequence[Site], kernels: Kernels) -> None:
        self._sites, self._kernels = sites, kernels

    def __call__(self, state: State | Limits, number: int, given: list[Array]) -> list[Array]:
        limits, objects = state if isinstance(state, State) else (state, {})
        site, numbers = self._sites[number] if number >= 0 else Exhausted(None), given[0].tolist()
        path, results = tuple(zip(site.frames, numbers)), list[Array]()
        if isinstance(site, Delegation):
            results = self._delegated(site, path, numbers[len(path) :], given[1:], objects)
        elif isinstance(site, Failure):
            self._fail(site, path, numbers, given[1:], objects)
        elif isinstance(site, Exhausted):
            raise RunError(f"{site.node or 'The run'} failed: there is not enough memory.")
        elif not isinstance(site, Poll):
            raise RequireFailed(path)
        if limits.is_timed or isinstance(site, Poll):
            limits.check(*(path[-1] if path else ("", 0)))
        return results

    @np.errstate(all="ignore")
    def _delegated(
        self, site: Delegation, path: Path, keys: list[int], given: list[Array], objects: Objects
    ) -> list[Array]:
        arrays = iter(given)
        outputs = inputs = [token_of(each, arrays, objects) for each in site.inputs]
        if (step := site.step) is not None:
            try:
                result = self._kernels.of(step.node)(*inputs)
                outputs = [result] if len(site.outputs) == 1 else result
                for crossing, shape, output in zip(site.outputs, site.shapes, outputs):
                    _verify(crossing, shape, output)
            except Exception as error:
                raise KernelFailed(step.culprit, inputs, path) from error
        pairs = list(zip(site.outputs, outputs))
        objects.update(zip(keys, (output for crossing, output in pairs if not isinstance(crossing, Dense))))
        return [plain_array(output, crossing.dtype) for crossing, output in pairs if isinstance(crossing, Dense)]

    @np.errstate(all="ignore")
    def _fail(self, site: Failure, path: Path, numbers: list[int], given: list[Array], objects: Objects) -> NoReturn:
        def number(entry: int | Passed) -> int:
            return numbers[entry.position] if isinstance(entry, Passed) else entry

        def stand_in(sketch: Sketch) -> Any:
            shape, elements = list(map(number, sketch.shape)), sketch.elements
            if isinstance(elements, tuple):
                elements = np.array(list(map(number, elements)), np.int64).astype(sketch.dtype).reshape(shape)
            return as_token(np.broadcast_to(np.zeros((), sketch.dtype), shape) if elements is None else elements)

        arrays = iter(given)
        inputs = [
            stand_in(each) if isinstance(each, Sketch) else () if each is None else token_of(each, arrays, objects)
            for each in site.operands
        ]
        try:
            if site.message is None:
                self._kernels.of(site.step.node)(*inputs)
            raise ValueError((site.message or "its operands do not fit together").format(*map(number, site.numbers)))
        except Exception as error:
            raise KernelFailed(site.step.culprit, inputs, path) from error


def _verify(crossing: Crossing, shape: Sequence[int | None], output: Any) -> None:
    """The code will read as many elements as the op's type rule has promised."""
    if isinstance(crossing, Dense):
        fits = output.dtype == crossing.dtype and output.ndim == crossing.rank
        if not fits or any(size not in (None, given) for size, given in zip(shape, output.shape)):
            raise TypeError(f"its result is {output.dtype}{list(output.shape)}, which its type rule does not allow")
