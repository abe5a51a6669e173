"""LSTM, GRU and RNN, as scans over the steps that their kernels take."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from flowgraph.autodiff.restated.table import RESTATEMENTS, count_to, ranked
from flowgraph.builder import GraphBuilder
from flowgraph.ops.families.recurrent import ACTIVATIONS, CELLS, Gating, Pass, Step, passes_of

_OPS = {name.lower(): name for name in ("Relu", "Sigmoid", "HardSigmoid", "Elu", "Softplus")}


def _activated(b: GraphBuilder, gating: Gating, x: Any) -> Any:
    function: Any = partial(b.op, _OPS[gating.name]) if gating.name in _OPS else ACTIVATIONS[gating.name][0]
    return function(x if gating.clip is None else x.clip(-gating.clip, gating.clip), **gating.parameters)


def _sweep(b: GraphBuilder, step: Step, gates: Any, states: tuple[Any, ...], lengths: Any, backwards: bool) -> Any:
    """The hidden state of each step, and then the final states."""

    def trip(old: tuple[Any, ...], row: tuple[Any, Any]) -> tuple[Any, Any]:
        new = step(row[1], *old)
        if lengths is None:
            return new, new[0]
        active = row[0] < lengths
        return tuple(np.where(active, *pair) for pair in zip(new, old)), np.where(active, new[0], 0)

    finals, y = b.scan(trip, states, (count_to(b, gates.shape[0]), gates), reverse=backwards)
    has_steps = np.shape(gates)[0] > 0 if lengths is None else lengths > 0
    return y, *(np.where(has_steps, each, 0) for each in finals)


def _recurrent(kind: str, b: GraphBuilder, *inputs: Any, layout: int, **attributes: Any) -> Any:
    cell = CELLS[kind]
    x, w, r, biases, lengths, *initial, peepholes = (
        ranked(b, each, rank) for each, rank in zip((*inputs, *[None] * 5), (3, 3, 3, 2, 1, 3, 3, 2))
    )
    if layout:
        x, initial = x.swapaxes(0, 1), [None if each is None else each.swapaxes(0, 1) for each in initial]
    width, lengths = r.shape[1], None if lengths is None else lengths[:, None]
    zeros = b.op("Expand", b.literal(0, x.dtype), np.stack([np.shape(x)[1], np.shape(r)[2]]))
    passes = []
    for k, (backwards, gatings) in enumerate(passes_of(kind, attributes)):
        halves = [np.zeros_like(r[k, :, 0])] * 2 if biases is None else [biases[k, :width], biases[k, width:]]
        activations = [partial(_activated, b, each) for each in gatings]
        weights = Pass(r[k].T, halves[0], halves[1], None if peepholes is None else peepholes[k], activations)
        bias, step = cell.build(weights, attributes)
        states = tuple(zeros if each is None else each[k] for each in initial[: cell.states])
        passes.append(_sweep(b, step, x @ w[k].T + bias, states, lengths, backwards))
    everything, *finals = zip(*passes)
    y = np.stack(everything, 1)
    return y.transpose(2, 0, 1, 3) if layout else y, *(np.stack(each, layout) for each in finals)


RESTATEMENTS.update({kind: partial(_recurrent, kind) for kind in CELLS})
