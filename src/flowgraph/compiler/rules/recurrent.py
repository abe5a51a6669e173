"""LSTM, GRU and RNN. A loop over stretches of time projects their inputs, and a loop inside it takes the steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, clamp, maximum, minimum, where
from flowgraph.compiler.lowering.shapes import filled
from flowgraph.compiler.lowering.trips import repeated, unset, with_part
from flowgraph.compiler.lowering.writing import check, check_shape, compute, reduce, scalar, size
from flowgraph.compiler.rules.elementwise import Formula, elu, hard_sigmoid, relu, sigmoid, softplus, tanh
from flowgraph.compiler.rules.products import dot
from flowgraph.compiler.rules.table import rule
from flowgraph.ops.families.recurrent import CELLS, Gating, passes_of

Matrix = Callable[[Size, Size], Expr]

# The inputs of so many rows are projected at once: enough for a fast product, and few enough to stay in the cache.
_PROJECTED_ROWS = 48

_ACTIVATIONS: dict[str, Formula] = {
    "relu": relu,
    "tanh": tanh,
    "sigmoid": sigmoid,
    "affine": lambda x, alpha, beta: x * alpha + beta,
    "leakyrelu": lambda x, alpha: where(x < 0, x * alpha, x),
    "thresholdedrelu": lambda x, alpha: where(x > alpha, x, 0),
    "scaledtanh": lambda x, alpha, beta: tanh(x * beta) * alpha,
    "hardsigmoid": hard_sigmoid,
    "elu": elu,
    "softsign": lambda x: x / (abs(x) + 1),
    "softplus": softplus,
}


def _activated(gating: Gating, x: Expr) -> Expr:
    return _ACTIVATIONS[gating.name](
        x if gating.clip is None else clamp(x, -gating.clip, gating.clip), **gating.parameters
    )


class _GateWeights(NamedTuple):
    """What a cell needs for one direction."""

    # By the hidden unit and the gate.
    recurrence: Matrix
    # That of the recurrence, if it could not be added to the input's.
    late_bias: Callable[[Size], Expr] | None
    peepholes: Callable[[Size], Expr] | None
    activations: Sequence[Formula]
    is_coupled: bool

    def recur(self, hidden: Tensor, first: int, count: int, addend: Matrix) -> Tensor:
        """The hidden state's share of some gates, plus an addend by the row and the gate."""
        batch, units = hidden.shape

        def element(row: Expr, column: Expr) -> Expr:
            gate = first * units + column
            return dot(units, lambda k: hidden[row, k], lambda k: self.recurrence(k, gate)) + addend(row, gate)

        return compute([batch, count * units], element)


def _rnn(weights: _GateWeights, given: Matrix, hidden: Tensor) -> list[Tensor]:
    [f], gates = weights.activations, weights.recur(hidden, 0, 1, given)
    return [compute(hidden.shape, lambda *at: f(gates[at]))]


def _gru(weights: _GateWeights, given: Matrix, hidden: Tensor) -> list[Tensor]:
    (f, g), units, late_bias = weights.activations, hidden.shape[1], weights.late_bias
    if late_bias is None:
        gates = weights.recur(hidden, 0, 2, given)
        reset = compute(hidden.shape, lambda row, j: f(gates[row, units + j]) * hidden[row, j])
        candidate = weights.recur(reset, 2, 1, given)
    else:
        own = weights.recur(hidden, 0, 3, lambda _, gate: late_bias(gate))

        def reset_after(row: Expr, j: Expr) -> Expr:
            return given(row, 2 * units + j) + f(given(row, units + j) + own[row, units + j]) * own[row, 2 * units + j]

        gates = compute(hidden.shape, lambda row, j: given(row, j) + own[row, j])
        candidate = compute(hidden.shape, reset_after)
    return [compute(hidden.shape, lambda *at: (new := g(candidate[at])) + f(gates[at]) * (hidden[at] - new))]


def _lstm(weights: _GateWeights, given: Matrix, hidden: Tensor, cell: Tensor) -> list[Tensor]:
    (f, g, h), units, gates = weights.activations, hidden.shape[1], weights.recur(hidden, 0, 4, given)

    def opened(number: int, state: Tensor, row: Expr, j: Expr) -> Expr:
        gate = gates[row, number * units + j]
        return f(gate if weights.peepholes is None else gate + weights.peepholes(number * units + j) * state[row, j])

    def remembered(row: Expr, j: Expr) -> Expr:
        entry = opened(0, cell, row, j)
        kept = 1 - entry if weights.is_coupled else opened(2, cell, row, j)
        return kept * cell[row, j] + entry * g(gates[row, 3 * units + j])

    new = compute(cell.shape, remembered)
    return [compute(cell.shape, lambda *at: opened(1, new, *at) * h(new[at])), new]


_STEPS: dict[str, Callable[..., list[Tensor]]] = {"RNN": _rnn, "GRU": _gru, "LSTM": _lstm}


def _transposed(weights: Tensor, direction: int) -> Matrix:
    """A constant is packed when it is compiled. Anything else is turned once, and not in every trip."""
    if weights.constant is not None:
        return lambda k, gate: weights[direction, gate, k]
    turned = compute(weights.shape[:0:-1], lambda k, gate: weights[direction, gate, k])
    return lambda k, gate: turned[k, gate]


class _Layer:
    def __init__(self, kind: str, inputs: Sequence[Tensor | None], attributes: dict[str, Any]) -> None:
        x, w, r, self.bias, self.lengths, *self.initial, self.peepholes = (*inputs, *[None] * 5)[:8]
        assert x is not None and w is not None and r is not None
        check(x.ndim == r.ndim == 3)
        self.kind, self.x, self.w, self.r, self.attributes = kind, x, w, r, attributes
        self.passes, self.units = passes_of(kind, attributes), attributes.get("hidden_size") or r.shape[2]
        self.steps, self.batch = self.laid_out(*x.shape[:2])
        self.width, self.initial = CELLS[kind].gates * self.units, self.initial[: CELLS[kind].states]
        count = len(self.passes)
        self.state_shape = [*self.laid_out(count, self.batch), self.units]
        for given, shape in [
            (w, [count, self.width, x.shape[2]]),
            (r, [count, self.width, self.units]),
            (self.bias, [count, 2 * self.width]),
            (self.peepholes, [count, 3 * self.units]),
            (self.lengths, [self.batch]),
            *((each, self.state_shape) for each in self.initial),
        ]:
            if given is not None:
                check_shape(given.shape, shape)

    def laid_out(self, first: Size, row: Size) -> tuple[Size, Size]:
        """Two leading axes, in the order that the layout has them."""
        return (row, first) if self.attributes["layout"] else (first, row)

    def in_y(self, time: Size, direction: int, row: Size, unit: Size) -> list[Size]:
        return [row, time, direction, unit] if self.attributes["layout"] else [time, direction, row, unit]

    def longest(self) -> Size:
        if (lengths := self.lengths) is None:
            return self.steps
        wide = compute([self.batch], lambda row: lengths[row].astype("int64"))
        least, most = (scalar(reduce(kind, [self.batch], wide.__getitem__))[()] for kind in ("min", "max"))
        message = "sequence_lens must lie between 0 and {}, the number of steps in X"
        check((least >= 0) & (most <= self.steps), message, self.steps)
        return size(maximum(most, 0))

    def run(self) -> list[Tensor]:
        shape = self.in_y(self.steps, len(self.passes), self.batch, self.units)
        dtype, longest = self.x.dtype, self.longest()
        y = unset(dtype, shape) if self.lengths is None else filled(shape, expr.zero(dtype))
        ends = []
        for direction in range(len(self.passes)):
            y, *states = self.sweep(direction, longest, y)
            ends.append(states)
        return [y, *(self.final(each[0], each[-1]) for each in zip(*ends))]

    def final(self, first: Tensor, last: Tensor) -> Tensor:
        def element(a: Expr, b: Expr, unit: Expr) -> Expr:
            direction, row = self.laid_out(a, b)
            length = self.steps if self.lengths is None else self.lengths[row]
            return where(length > 0, where(direction < 1, first[row, unit], last[row, unit]), 0)

        return compute(self.state_shape, element)

    def first(self, direction: int, given: Tensor | None) -> Tensor:
        if given is None:
            return filled([self.batch, self.units], expr.zero(self.x.dtype))
        return compute([self.batch, self.units], lambda row, unit: given[*self.laid_out(direction, row), unit])

    def weights(self, direction: int) -> _GateWeights:
        bias, peepholes, late_bias = self.bias, self.peepholes, None
        if self.attributes.get("linear_before_reset"):

            def late_bias(gate: Size) -> Expr:
                return expr.zero(self.x.dtype) if bias is None else bias[direction, self.width + gate]

        return _GateWeights(
            _transposed(self.r, direction),
            late_bias,
            None if peepholes is None else lambda gate: peepholes[direction, gate],
            [partial(_activated, each) for each in self.passes[direction][1]],
            bool(self.attributes.get("input_forget")),
        )

    def sweep(self, direction: int, longest: Size, y: Tensor) -> list[Tensor]:
        """Y with one direction filled in, and the last states."""
        x, bias, backwards = self.x, self.bias, self.passes[direction][0]
        weights, projection = self.weights(direction), _transposed(self.w, direction)
        stride = size(maximum(_PROJECTED_ROWS // maximum(self.batch, 1), 1))
        stretches = size((longest + stride - 1) // stride)
        # A product of a known number of rows takes less code.
        if is_even := isinstance(longest, int) and isinstance(stretches, int) and longest % (stretches or 1) == 0:
            stride = longest // (stretches or 1)

        def stretch(number: Expr, *carried: Tensor) -> list[Tensor]:
            count = stride if is_even else size(minimum(longest - number * stride, stride))
            start = longest - number * stride - count if backwards else number * stride

            def projected(a: Expr, b: Expr, gate: Expr) -> Expr:
                time, row = self.laid_out(a, b)
                at = self.laid_out(start + time, row)
                share = dot(x.shape[2], lambda k: x[*at, k], lambda k: projection(k, gate))
                if bias is None:
                    return share
                early = bias[direction, gate]
                return share + (early if weights.late_bias else early + bias[direction, self.width + gate])

            gates = compute([*self.laid_out(count, self.batch), self.width], projected)

            def step(number: Expr, y: Tensor, *states: Tensor) -> list[Tensor]:
                time = count - 1 - number if backwards else number
                new = _STEPS[self.kind](weights, lambda row, gate: gates[*self.laid_out(time, row), gate], *states)
                y = with_part(y, self.within(start + time, new[0]), partial(self.in_y, start + time, direction))
                return [y, *map(partial(self.within, start + time), new, states)]

            return repeated(count, carried, step)

        return repeated(stretches, [y, *(self.first(direction, each) for each in self.initial)], stretch)

    def within(self, time: Size, new: Tensor, old: Tensor | None = None) -> Tensor:
        """`new` in the rows that are long enough to have this step. The others are `old`, or zero."""
        if (lengths := self.lengths) is None:
            return new
        return compute(
            new.shape,
            lambda row, j: where(lengths[row].astype("int64") > time, new[row, j], 0 if old is None else old[row, j]),
        )


def _recurrent(kind: str, *inputs: Tensor | None, **attributes: Any) -> list[Tensor]:
    return _Layer(kind, inputs, attributes).run()


for _kind in CELLS:
    rule(_kind)(partial(_recurrent, _kind))
