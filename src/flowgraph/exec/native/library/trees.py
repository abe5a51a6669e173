"""Tree ensembles. A block of rows goes through a few trees at a time, so that both stay in the cache.

Votes are combined in the order of the trees, so scores round, and ties fall, as they do in the numpy kernel.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from flowgraph.exec.native.library.routine import Routine, Spec
from flowgraph.exec.native.library.tiles import Matrix
from flowgraph.exec.native.library.tree_descent import descend, descend_symmetric, symmetric_levels
from flowgraph.exec.native.library.tree_scores import TRANSFORMS, finish_row
from flowgraph.exec.native.library.writer import FLOATS, Writer, even_size
from flowgraph.ir.dtypes import INT32, INT64
from flowgraph.ir.graph import Node
from flowgraph.ops.families.ml_ensemble import parse

_ROWS_AT_ONCE = 128
# Nodes, features and votes are counted in 32 bits, with room for their sizes in bytes.
_MOST_ENTRIES = 2**25


def tree_ensemble(node: Node, inputs: Sequence[Spec | None], used: Sequence[bool]) -> Routine | None:
    (x,) = inputs
    if not x or x.dtype not in (*FLOATS, INT32, INT64) or len(x.shape) not in (1, 2) or 0 in x.shape:
        return None
    try:
        ensemble = parse(node)
    except ValueError:
        return None
    rows, width = (1, *x.shape)[-2:]
    targets, labels = ensemble.targets, ensemble.labels
    if width < ensemble.width or not (targets > 0 and ensemble.roots.size) or ensemble.transform not in TRANSFORMS:
        return None
    if max(width, len(ensemble.features), len(ensemble.members), len(ensemble.vote_targets)) > _MOST_ENTRIES:
        return None
    if labels is not None and labels.dtype != INT64:
        return None

    scores_spec = Spec(x.dtype if node.op.name == "TreeEnsemble" else np.dtype(np.float32), (rows, targets))
    outputs = [scores_spec] if labels is None else [Spec(INT64, (rows,)), scores_spec]
    f = Writer("trees", ensemble.dtype, inputs, outputs)
    block, levels = even_size(rows, _ROWS_AT_ONCE), symmetric_levels(ensemble)
    for first, new in f.windows(rows, block):
        features = Matrix(f.inputs[0] + first * width, block, width, width)
        scores = descend_symmetric(f, ensemble, levels, features) if levels else descend(f, ensemble, features)
        for row in f.loop(block, start=new - first):
            label = f.outputs[0] + first + row if labels is not None and used[0] else None
            output = f.outputs[-1] + (first + row) * targets if used[-1] else None
            finish_row(f, ensemble, scores.at(row, 0), label, output)
    steps = len(ensemble.roots) * (ensemble.depth + 1) * (1 if levels else 8)
    return f.routine(rows * (steps + 32 * targets))
