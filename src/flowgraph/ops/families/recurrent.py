"""LSTM, GRU and RNN. One loop over time serves all three, and each supplies the step of its cell.

Gradients take the same steps on tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Kernel
from flowgraph.ir.types import Type
from flowgraph.ops.common import choice, widened
from flowgraph.ops.elementwise import sigmoid
from flowgraph.ops.families.nn_common import like, sizes_of, tensor
from flowgraph.ops.registry import prepared

Activation = Callable[[Array], Array]
# From the input's share of the gates and the states, to the next states. The hidden state comes first.
Step = Callable[..., tuple[Array, ...]]

# Each function, with the defaults of the parameters that it takes.
ACTIVATIONS: dict[str, tuple[Callable[..., Array], dict[str, float]]] = {
    "relu": (lambda x: np.maximum(x, 0), {}),
    "tanh": (np.tanh, {}),
    "sigmoid": (sigmoid, {}),
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1.0, "beta": 0.0}),
    "leakyrelu": (lambda x, alpha: np.where(x < 0, alpha * x, x), {"alpha": 0.01}),
    "thresholdedrelu": (lambda x, alpha: np.where(x > alpha, x, 0), {"alpha": 1.0}),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), {"alpha": 1.0, "beta": 1.0}),
    "hardsigmoid": (lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1), {"alpha": 0.2, "beta": 0.5}),
    "elu": (lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x), {"alpha": 1.0}),
    "softsign": (lambda x: x / (1 + abs(x)), {}),
    "softplus": (lambda x: np.logaddexp(x, 0), {}),
}
# For each pass over the sequence, whether it runs backwards.
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


class Pass(NamedTuple):
    """What a cell needs for one direction."""

    recurrence: Array
    input_bias: Array
    recurrent_bias: Array
    peepholes: Array | None
    activations: Sequence[Activation]


def _rnn(weights: Pass, attributes: dict[str, Any]) -> tuple[Array, Step]:
    (f,), recurrence = weights.activations, weights.recurrence
    return weights.input_bias + weights.recurrent_bias, lambda gates, hidden: (f(gates + hidden @ recurrence),)


def _gru(weights: Pass, attributes: dict[str, Any]) -> tuple[Array, Step]:
    (f, g), recurrence, size = weights.activations, weights.recurrence, weights.recurrence.shape[0]
    gating, candidate = slice(2 * size), slice(2 * size, None)

    def reset_after(gates: Array, hidden: Array) -> tuple[Array]:
        recurrent = hidden @ recurrence + weights.recurrent_bias
        opened = f(gates[:, gating] + recurrent[:, gating])
        new = g(gates[:, candidate] + opened[:, size:] * recurrent[:, candidate])
        return (new + opened[:, :size] * (hidden - new),)

    def reset_before(gates: Array, hidden: Array) -> tuple[Array]:
        opened = f(gates[:, gating] + hidden @ recurrence[:, gating])
        new = g(gates[:, candidate] + (opened[:, size:] * hidden) @ recurrence[:, candidate])
        return (new + opened[:, :size] * (hidden - new),)

    if attributes["linear_before_reset"]:
        return weights.input_bias, reset_after
    return weights.input_bias + weights.recurrent_bias, reset_before


def _lstm(weights: Pass, attributes: dict[str, Any]) -> tuple[Array, Step]:
    (f, g, h), recurrence, peepholes = weights.activations, weights.recurrence, weights.peepholes
    size, coupled = recurrence.shape[0], attributes["input_forget"]
    entry, output, forget, candidate = (np.s_[..., k * size : (k + 1) * size] for k in range(4))

    def step(gates: Array, hidden: Array, cell: Array) -> tuple[Array, Array]:
        gates = gates + hidden @ recurrence
        if peepholes is not None:
            unseen = np.zeros_like(cell)
            gates = gates + np.concatenate([peepholes[entry] * cell, unseen, peepholes[forget] * cell, unseen], 1)
        opened = f(gates[:, : 3 * size])
        cell = (1 - opened[entry] if coupled else opened[forget]) * cell + opened[entry] * g(gates[candidate])
        shown = opened[output] if peepholes is None else f(gates[output] + peepholes[output] * cell)
        return shown * h(cell), cell

    return weights.input_bias + weights.recurrent_bias, step


class _CellKind(NamedTuple):
    gates: int
    states: int
    activations: tuple[str, ...]
    # Gives the bias that can be added to all steps' inputs at once, and the step.
    build: Callable[[Pass, dict[str, Any]], tuple[Array, Step]]


CELLS = {
    "RNN": _CellKind(1, 1, ("Tanh",), _rnn),
    "GRU": _CellKind(3, 1, ("Sigmoid", "Tanh"), _gru),
    "LSTM": _CellKind(4, 2, ("Sigmoid", "Tanh", "Tanh"), _lstm),
}


class Gating(NamedTuple):
    """An activation as the attributes state it."""

    name: str
    parameters: dict[str, float]
    clip: float | None


def passes_of(kind: str, attributes: dict[str, Any]) -> list[tuple[bool, list[Gating]]]:
    """For each direction, whether it runs backwards, and its activations.

    Alphas and betas go, in order, to the functions that take one.
    """
    usual, directions = CELLS[kind].activations, choice("direction", attributes["direction"], _DIRECTIONS)
    each, passes = len(usual), len(directions)
    names = attributes.get("activations") or usual * passes
    if len(names) < each * passes:
        raise ValueError(f"it has {len(names)} activations, but needs {each} for each of its {passes} directions")
    supplies = {name: iter(attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta")}
    found = []
    for position, name in enumerate(names):
        _, defaults = choice("an activation", name.lower(), ACTIVATIONS)
        parameters = {key: next(supplies[key], value) for key, value in defaults.items()}
        # The third function of an LSTM reads the cell state, which is not clipped.
        found.append(Gating(name.lower(), parameters, None if position % each == 2 else attributes.get("clip")))
    return [(backwards, found[k * each : (k + 1) * each]) for k, backwards in enumerate(directions)]


def _function(gating: Gating) -> Activation:
    function, bound = partial(ACTIVATIONS[gating.name][0], **gating.parameters), gating.clip
    return function if bound is None else lambda x: function(np.clip(x, -bound, bound))


def _sweep(step: Step, gates: Array, states: Iterable[Array], lengths: Array, backwards: bool, y: Array) -> list[Array]:
    """Fills `y` and returns the final states. A row keeps its states through the steps beyond its length."""
    shortest, longest = lengths.min(initial=len(gates)), lengths.max(initial=0)
    for time in reversed(range(longest)) if backwards else range(longest):
        new = step(gates[time], *states)
        if time < shortest:
            states, y[time] = new, new[0]
        else:
            active = (time < lengths)[:, None]
            states, y[time] = [np.where(active, *pair) for pair in zip(new, states)], np.where(active, new[0], 0)
    # onnxruntime ends an empty sequence with zeros, whatever the initial state.
    return [np.where(lengths[:, None] > 0, state, 0) for state in states] if shortest == 0 else list(states)


def _given(name: str, array: Array | None, *shape: int) -> Array | None:
    if array is not None and array.shape != shape:
        raise ValueError(f"{name} has the shape {list(array.shape)}, but must have {list(shape)}")
    return None if array is None else widened(array)


def _prepare(node: Node) -> Kernel:
    cell, attributes, batch_first = CELLS[node.kind], node.attributes, node.attributes["layout"]
    directions = [(backwards, list(map(_function, each))) for backwards, each in passes_of(node.kind, attributes)]
    passes = len(directions)

    def run(x: Array, w: Array, r: Array, *optional: Array | None) -> tuple[Array, ...]:
        b, lengths, initial_h, initial_c, p = (*optional, *[None] * 5)[:5]
        if x.ndim != 3 or r.ndim != 3:
            raise ValueError("X and R must have rank 3")
        inputs = widened(x.swapaxes(0, 1) if batch_first else x)
        (steps, batch, features), size = inputs.shape, attributes.get("hidden_size") or r.shape[2]
        width, dtype = cell.gates * size, inputs.dtype
        _given("W", w, passes, width, features)
        _given("R", r, passes, width, size)
        b, p = _given("B", b, passes, 2 * width), _given("P", p, passes, 3 * size)
        b = np.zeros((passes, 2 * width), dtype) if b is None else b
        _given("sequence_lens", lengths, batch)
        lengths = np.full(batch, steps) if lengths is None else lengths
        if ((lengths < 0) | (lengths > steps)).any():
            raise ValueError(f"sequence_lens must lie between 0 and {steps}, the number of steps in X")
        states = np.zeros((cell.states, passes, batch, size), dtype)
        laid_out = states.swapaxes(1, 2) if batch_first else states
        for state, name, initial in zip(laid_out, ("initial_h", "initial_c"), (initial_h, initial_c)):
            if initial is not None:
                state[...] = _given(name, initial, *state.shape)
        y = np.zeros((steps, passes, batch, size), dtype)
        for k, (backwards, activations) in enumerate(directions):
            weights = Pass(widened(r[k]).T, b[k, :width], b[k, width:], None if p is None else p[k], activations)
            bias, step = cell.build(weights, attributes)
            gates = inputs.reshape(steps * batch, features) @ widened(w[k]).T
            gates += bias
            states[:, k] = _sweep(step, gates.reshape(steps, batch, width), states[:, k], lengths, backwards, y[:, k])
        return like(y.transpose(2, 0, 1, 3) if batch_first else y, x), *like(laid_out, x)

    return run


def _types(node: Node) -> list[Type]:
    x, attributes = node.input(0), node.attributes
    first, second, _ = sizes_of(x, 3)
    passes = 2 if attributes["direction"] == "bidirectional" else 1
    size = attributes.get("hidden_size") or sizes_of(node.input(2), 3)[2]
    y = (first, second, passes, size) if attributes["layout"] else (first, passes, second, size)
    state = (first, passes, size) if attributes["layout"] else (passes, second, size)
    return [tensor(x.dtype, shape) for shape in (y, state, state)]


for _name in CELLS:
    prepared(_name, infer=_types)(_prepare)
