"""The beam search of connectionist temporal classification."""

from __future__ import annotations

import heapq
import math

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import INT64
from flowgraph.ir.graph import Node
from flowgraph.ir.types import Type
from flowgraph.ops.families.nn_common import sizes_of, tensor
from flowgraph.ops.signatures import FLOATS, INDEXES, own_op

Prefix = tuple[int, ...]
# For each prefix, the log-probabilities of its paths: of all, of those that end in a blank, and of the others.
Beam = dict[Prefix, tuple[float, float, float]]


def _advanced(beam: Beam, logs: Array, width: int) -> Beam:
    """The beam after one more step, best first. Prefixes compete in TensorFlow's order, which decides close calls."""

    def extended(prefix: Prefix, label: int) -> float:
        total, blank, _ = beam[prefix]
        return (blank if prefix[-1:] == (label,) else total) + float(logs[label])

    after: Beam = {}
    for prefix, (total, _, labelled) in beam.items():
        blank = total + float(logs[-1])
        if prefix:
            entering = extended(prefix[:-1], prefix[-1]) if prefix[:-1] in beam else -math.inf
            labelled = float(np.logaddexp(labelled + logs[prefix[-1]], entering))
        after[prefix] = float(np.logaddexp(blank, labelled)), blank, labelled
    heap, barren = sorted((total, prefix) for prefix, (total, _, _) in after.items()), set()

    def least() -> float:
        return heap[0][0] if len(heap) == width else -math.inf

    for prefix, (total, _, _) in beam.items():
        if prefix in barren or not total > least():
            continue
        for label in range(len(logs) - 1):
            if (longer := (*prefix, label)) in after:
                continue
            if not (score := extended(prefix, label)) > least():
                barren.add(longer)
                continue
            if len(heap) == width:
                del after[heapq.heappop(heap)[1]]
            heapq.heappush(heap, (score, longer))
            after[longer] = score, -math.inf, score
    return {prefix: after[prefix] for _, prefix in sorted(heap, reverse=True)}


def _types(node: Node) -> list[Type]:
    (steps, batch, _), paths = sizes_of(node.input(0), 3), node.attributes["paths"]
    return [tensor(INT64, (paths, batch, steps)), tensor(node.input(0).dtype, (batch, paths))]


@own_op("BeamSearchCtc", "logits: T, lengths: I -> labels, log_probabilities: T", _types, T=FLOATS, I=INDEXES)
def beam_search(logits: Array, lengths: Array, *, width: int, paths: int = 1) -> tuple[Array, Array]:
    """The likeliest labellings of [time, batch, classes], as [paths, batch, time] filled up with -1.

    The last class is the blank.
    """
    if logits.ndim != 3 or lengths.shape != logits.shape[1:2] or (lengths > len(logits)).any():
        raise ValueError("it needs logits of the shape [time, batch, classes], and for each item a length within time")
    wide = logits.astype(np.float64)
    logs = wide - np.logaddexp.reduce(wide, 2, keepdims=True)
    labels, totals = np.full((paths, len(lengths), len(logits)), -1), np.empty((len(lengths), paths), logits.dtype)
    for item, length in enumerate(lengths.tolist()):
        beam: Beam = {(): (0.0, 0.0, -math.inf)}
        for step in range(length):
            beam = _advanced(beam, logs[step, item], width)
        if len(beam) < paths:
            raise ValueError(f"{paths} paths are wanted, but the beam of item {item} holds {len(beam)}")
        for path, prefix in zip(range(paths), beam):
            labels[path, item, : len(prefix)], totals[item, path] = prefix, beam[prefix][0]
    return labels, totals
