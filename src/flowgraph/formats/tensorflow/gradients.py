"""The op that the drop-in's `TF_AddGradients` adds. It is flowgraph's own, so TensorFlow cannot run it."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import Translation
from flowgraph.ir.graph import Value

GRADIENTS = "FlowgraphGradients"


def _gradients(t: Site, *inputs: Value, count: int, weighted: bool = False) -> Any:
    """Its inputs are `count` results, then as many weights if it has them, then what to differentiate by."""
    first = count * (1 + weighted)
    t.ignored.update(inputs)
    # Among the inputs, a variable has become a new read of it, on which nothing depends.
    xs = [t.scope.values[record][port] for record, port in t.record.inputs[first:]]
    weights = inputs[count:first] or [None] * count
    shares = [t.b.gradients(y, xs, weights=each) for y, each in zip(inputs, weights)]
    return [reduce(np.add, each) for each in zip(*shares)]


TRANSLATION = Translation.of(_gradients, [], ["output"], "Tout")
