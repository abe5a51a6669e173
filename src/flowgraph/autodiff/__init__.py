"""Gradients through loops and branches, as ordinary graph."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from flowgraph.autodiff.activity import active_variables
from flowgraph.autodiff.backward import Backward, has_derivative
from flowgraph.autodiff.region import read_from_before, region_between, scope_boundary
from flowgraph.autodiff.replay import Replay
from flowgraph.builder import GraphBuilder, scopes
from flowgraph.ir.dtypes import kind_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.extract import needed_nodes
from flowgraph.ir.graph import Value
from flowgraph.passes import expand


def gradients(
    b: GraphBuilder,
    y: Value,
    xs: Sequence[Value],
    since: int = 0,
    checkpoint_every: int = 1,
    weights: Value | None = None,
) -> list[Value]:
    """Tensors from before the node at position `since` count as given, and are read as they are."""
    if not isinstance(checkpoint_every, int | np.integer) or checkpoint_every < 1:
        raise BuildError(f"`checkpoint_every` is {checkpoint_every!r:.60}. Give a number of trips, from 1 up.")
    for value in (y, *xs):
        if value.dtype is None or kind_of(value.dtype) != "float":
            raise BuildError(
                f"Gradients are of floats and by floats, but {value.name!r} is {value.type}. Use `astype`."
            )
    first, scope = len(b.graph.nodes), scopes.cursor(b.graph).scope
    y, captured = scopes.capture(b.graph, y), [scopes.capture(b.graph, x) for x in xs]
    boundary = [] if scope is None else scope_boundary(scope, y, xs)
    boundary = list(dict.fromkeys([*boundary, *read_from_before(since, [y, *captured], boundary)]))
    region = region_between(list(dict.fromkeys(captured)), y, boundary)
    expand(region.program, has_derivative)

    # Inside a loop that is still open, the graph's own values have provisional types, so they are computed again.
    replay, reuse = Replay(b, region, int(checkpoint_every)), scope is None
    replay.run(region.program.block, reuse)
    backward = Backward(replay, active_variables(region.program, region.xs.values()))
    seed = np.ones_like(y) if weights is None else b.op("Expand", weights.astype(y.dtype), b.op("Shape", y))
    totals = backward.pull_back(region, seed, reuse)
    guards = [b.op("flowgraph.Expect", value, values=[value.constant], name=value.name) for value in region.fixed]
    results = [
        b.identity(totals[x] if x in totals else np.zeros_like(x), name=x.name, control=guards) for x in captured
    ]

    b.graph.discard_unneeded(first, needed_nodes(results))
    for copy, node in replay.repeated.items():
        if b.graph.owns(copy):
            raise BuildError(
                f"Cannot differentiate through the loop or branch around {node}: it is random or stateful, and would "
                "have to run again. Move it to the top level of an outermost loop, or out of the loop."
            )
    return results
