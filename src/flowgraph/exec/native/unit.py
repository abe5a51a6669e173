"""A program as machine code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from flowgraph.compiler.pipeline import Compilation
from flowgraph.compiler.sites import Delegation, Dense, Foreign
from flowgraph.compiler.specialisation import Argument
from flowgraph.compiler.target import Target
from flowgraph.exec.kernels import Kernels
from flowgraph.exec.limits import Limits
from flowgraph.exec.native import adapter
from flowgraph.exec.native.crossing import Objects, token_of
from flowgraph.exec.native.host import Host, State
from flowgraph.exec.values import results
from flowgraph.ir.errors import FeedError
from flowgraph.ops.draws import next_draw

_WORD = np.dtype(np.uint64)


class Unit:
    """Any number of threads may run it at once."""

    def __init__(
        self, translation: Compilation, arguments: Sequence[Argument], kernels: Kernels, target: Target
    ) -> None:
        module, self._results = translation.module, translation.results
        self._drawing = translation.drawing
        dtypes = [array.dtype for each in arguments for array in each.arrays] + [_WORD] * len(self._drawing)
        self.entry = adapter.python_function(module, dtypes, module.results, Host(module.sites, kernels), target)
        self.constant_bytes = sum(each.nbytes for each in module.constants)
        self.delegations = [site for site in module.sites if isinstance(site, Delegation)]
        is_dense = not self._drawing and all(
            isinstance(each, Dense) for each in (*self._results, *(each.crossing for each in arguments))
        )
        # Whether `entry` takes the feeds and gives the results as they are, with the limits for its state.
        self.is_plain = is_dense and not any(Foreign() in (*site.inputs, *site.outputs) for site in self.delegations)

    def run(self, arguments: Sequence[Argument], objects: Objects, limits: Limits, first_trip: int = 0) -> list[Any]:
        draws = [np.array(next_draw(node, 0).words(), _WORD) for node in self._drawing]
        given = [*(array for each in arguments for array in each.arrays), *draws]
        made = self.entry(
            State(limits, objects), limits.max_iterations, first_trip, limits.threads, limits.is_timed, *given
        )
        if made is None:
            raise FeedError(
                "A feed was changed during the run. Leave it alone until the run has ended, or feed a copy."
            )
        arrays = iter(made)
        tokens = [token_of(each, arrays, objects) for each in self._results]
        for node, before in zip(self._drawing[::-1], draws[::-1]):
            next_draw(node, int(tokens.pop()[-1] - before[-1]))
        return tokens

    def results(self, arguments: Sequence[Argument], objects: Objects, limits: Limits) -> list[Any]:
        """Those of a run as the caller's own, which tensors are already."""
        tokens = self.run(arguments, objects, limits)
        others = iter(results([token for token, how in zip(tokens, self._results) if not isinstance(how, Dense)]))
        return [np.asarray(t) if isinstance(how, Dense) else next(others) for t, how in zip(tokens, self._results)]
