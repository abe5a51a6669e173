"""Decoding the scores of connectionist temporal classification, which come as [time, batch, classes]."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.ir.graph import Value


def _sparse(t: Site, labels: Any, kept: Any, merges: bool) -> tuple[Any, Any, Any]:
    """The indices, values and shape of a sparse matrix, whose rows are the labels that are kept."""
    if merges:
        kept = kept & (labels != t.op("Pad", labels, [1, 0], t.like(-1, labels), [1])[:, :-1])
    counts, places = t.int64(kept), t.op("Transpose", t.op("NonZero", kept), perm=[1, 0])
    columns = t.op("GatherND", t.op("CumSum", counts, 1, exclusive=1), places)
    indices = t.op("Concat", places[:, :1], t.op("Unsqueeze", columns, [1]), axis=1)
    return indices, t.op("GatherND", labels, places), t.vector(t.size(labels, 0), counts.sum(1).max(initial=0))


@translates("CTCGreedyDecoder", outputs="decoded_indices decoded_values decoded_shape log_probability")
def _greedy(t: Site, scores: Value, lengths: Value, *, merge_repeated: bool = False, blank_index: int = -1) -> Any:
    rows, steps = t.op("Transpose", scores, perm=[1, 0, 2]), t.size(scores, 0)
    lengths = t.provided(t.int64(lengths), (lengths <= steps).all(), "a length is more than the number of steps")
    within = t.count_to(steps) < t.op("Unsqueeze", lengths, [1])
    labels, blank = rows.argmax(2), blank_index + (t.size(scores, 2) if blank_index < 0 else 0)
    cost = np.where(within, -rows.max(2, initial=-np.inf), 0).sum(1, keepdims=True)
    return *_sparse(t, labels, within & (labels != blank), merge_repeated), cost


@translates(
    "CTCBeamSearchDecoder", outputs="decoded_indices* decoded_values* decoded_shape* log_probability",
    counted_by="top_paths",
)  # fmt: skip
def _beam(
    t: Site, scores: Value, lengths: Value, *, beam_width: int, top_paths: int, merge_repeated: bool = True
) -> Any:
    paths, totals = t.op("flowgraph.BeamSearchCtc", scores, lengths, width=beam_width, paths=top_paths)
    parts = [_sparse(t, labels, labels >= 0, merge_repeated) for labels in (paths[k] for k in range(top_paths))]
    return *(each for kind in zip(*parts) for each in kind), totals
