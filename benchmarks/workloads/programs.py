"""Programs with loops. Each is written once, for any library `on` that has numpy's functions and loops."""

import numpy as np


def normal(*shape, scale=1.0, dtype=np.float32):
    return (scale * np.random.default_rng(shape).normal(size=shape)).astype(dtype)


def repeat(on, count, body, *state):
    """`state = body(*state)`, so many times."""
    return on.while_loop(lambda i, *_: i < count, lambda i, *rest: [i + 1, *body(*rest)], [np.int64(0), *state])[1:]


def collatz(on, n):
    def step(x, total):
        return [on.cond(x % 2 == 0, lambda: x // 2, lambda: 3 * x + 1), total + 1]

    def chain(start, total):
        return start + 1, on.while_loop(lambda x, _: x > 1, step, [start, total])[1]

    return repeat(on, n, chain, np.int64(1), np.int64(0))[1]


def logistic(on, x, rate, n):
    return repeat(on, n, lambda x: [rate * x * (1 - x)], x)[0]


def rk4(on, x, forcing, dt, n):
    """Lorenz's 1996 model of the weather on a ring."""

    def slope(x):
        return (on.np.roll(x, -1) - on.np.roll(x, 2)) * on.np.roll(x, 1) - x + forcing

    def step(x):
        first = slope(x)
        second = slope(x + dt / 2 * first)
        third = slope(x + dt / 2 * second)
        return [x + dt / 6 * (first + 2 * (second + third) + slope(x + dt * third))]

    return repeat(on, n, step, x)[0]


def conjugate_gradients(on, matrix, target):
    def step(x, residual, direction, error):
        image = matrix @ direction
        length = error / (direction * image).sum()
        residual = residual - length * image
        smaller = (residual * residual).sum()
        return [x + length * direction, residual, residual + smaller / error * direction, smaller]

    start = [on.np.zeros_like(target), target, target, (target * target).sum()]
    return on.while_loop(lambda *state: state[3] > 1e-18, step, start)[0]


def mandelbrot(on, real, imaginary, n):
    def step(x, y, count):
        xx, yy = x * x, y * y
        stays = xx + yy <= 4
        moved = zip((xx - yy + real, 2 * x * y + imaginary, count + 1), (x, y, count))
        return [on.np.where(stays, new, old) for new, old in moved]

    zeros = on.np.zeros_like(real)
    return repeat(on, n, step, zeros, zeros, on.np.zeros_like(real, np.int32))[2]


def stencil(on, plate, n):
    """Heat spreading over a plate whose edge is kept cold."""

    def step(u):
        return [on.pad(0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]))]

    return repeat(on, n, step, plate)[0]


LSTM_WEIGHTS = normal(512, 64, scale=0.1), normal(512, 128, scale=0.1), normal(512, scale=0.1)


def lstm(on, xs):
    """The last hidden state. The gates are in ONNX's order."""
    inward, recurrent, bias = LSTM_WEIGHTS
    if hasattr(on, "op"):
        biases = np.concatenate([bias, np.zeros_like(bias)])
        return on.op("LSTM", xs, inward[None], recurrent[None], biases[None], hidden_size=128, outputs=2)[1][0]

    def step(state, x):
        admit, show, keep, new = on.np.split(x + state[0] @ recurrent.T, 4, 1)
        cell = on.sigmoid(keep) * state[1] + on.sigmoid(admit) * on.np.tanh(new)
        return [on.sigmoid(show) * on.np.tanh(cell), cell], cell[0, 0]

    return on.scan(step, [np.zeros((xs.shape[1], 128), np.float32)] * 2, xs @ inward.T + bias)[0][0]


_GRU_WEIGHTS = normal(32, 192, scale=0.1), normal(64, 192, scale=0.1), normal(192, scale=0.1)


def gru_loop(on, xs):
    """A GRU cell spelled out in a loop, with every state as the output."""
    inward, recurrent, bias = _GRU_WEIGHTS

    def step(state, x):
        fresh, old = on.np.split(x @ inward + bias, 3), on.np.split(state @ recurrent, 3)
        update, reset = on.sigmoid(fresh[0] + old[0]), on.sigmoid(fresh[1] + old[1])
        state = update * state + (1 - update) * on.np.tanh(fresh[2] + reset * old[2])
        return state, state

    return on.scan(step, np.zeros(64, np.float32), xs)[1]


_DECAY = -np.exp(normal(64, 16))


def selective_scan(on, xs, steps, ins, outs):
    """The recurrence at the heart of Mamba: a state of 16 for each of 64 channels."""

    def step(state, inputs):
        x, delta, inward, outward = inputs
        state = on.np.exp(delta[:, None] * _DECAY) * state + (delta * x)[:, None] * inward
        return state, (state * outward).sum(1)

    return on.scan(step, np.zeros_like(_DECAY), [xs, steps, ins, outs])[1]


_SCALE, _SHIFT = normal(2, 8)


def call(on, x):
    return on.np.maximum(x * _SCALE + _SHIFT, 0)
