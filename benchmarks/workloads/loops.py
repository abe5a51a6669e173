"""The programs, their gradients, and TensorFlow's loops. onnxruntime runs each graph as flowgraph exports it."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from benchmarks.harness import Workload
from benchmarks.workloads import programs
from benchmarks.workloads.programs import normal
from benchmarks.workloads.runtimes import on_runtimes, once


def graph_of(function, feeds):
    import flowgraph as fg

    b = fg.GraphBuilder()
    on = SimpleNamespace(
        np=np, while_loop=b.while_loop, cond=b.cond, scan=b.scan, op=b.op, sigmoid=partial(b.op, "Sigmoid"),
        pad=lambda x: b.op("Pad", x, [1, 1, 1, 1]),
    )  # fmt: skip
    inputs = [b.placeholder(f"x{index}", feed.dtype, feed.shape) for index, feed in enumerate(feeds)]
    b.graph.outputs = [b.identity(function(on, *inputs), name="y")]
    return b.graph


def named(feeds):
    return {f"x{index}": feed for index, feed in enumerate(feeds)}


def on_flowgraph(function, feeds, threads):
    import flowgraph as fg

    return partial(fg.Session(graph_of(function, feeds), threads=threads).run, "y", named(feeds))


def jax_for_numbers():
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return jax


def on_jax(function, feeds, threads):
    jax = jax_for_numbers()
    on = SimpleNamespace(
        np=jax.numpy, cond=jax.lax.cond, scan=jax.lax.scan, sigmoid=jax.nn.sigmoid, pad=lambda x: jax.numpy.pad(x, 1),
        while_loop=lambda test, body, state: jax.lax.while_loop(lambda s: test(*s), lambda s: body(*s), state),
    )  # fmt: skip
    compiled = jax.jit(partial(function, on))
    return lambda: np.asarray(compiled(*feeds))


def on_numpy(function, feeds, threads):
    def while_loop(test, body, state):
        while test(*state):
            state = body(*state)
        return state

    def scan(step, state, xs):
        ys = []
        for x in zip(*xs) if isinstance(xs, list) else xs:
            state, y = step(state, x)
            ys.append(y)
        return state, np.array(ys)

    on = SimpleNamespace(
        np=np, while_loop=while_loop, scan=scan, cond=lambda test, then, otherwise: then() if test else otherwise(),
        sigmoid=lambda x: 1 / (1 + np.exp(-x)), pad=lambda x: np.pad(x, 1),
    )  # fmt: skip
    return partial(function, on, *(feed[()] for feed in feeds))


def lstm_on_torch(xs, threads):
    import torch

    torch.set_num_threads(threads)
    layer = torch.nn.LSTM(64, 128).requires_grad_(False)
    for parameter, value in zip(layer.parameters(), [*programs.LSTM_WEIGHTS, np.zeros(512, np.float32)]):
        admit, show, keep, new = np.split(value, 4)
        parameter.copy_(torch.from_numpy(np.concatenate([admit, keep, new, show])))
    return lambda: layer(torch.from_numpy(xs))[1][0][0].numpy()


def program(function, feeds, folder):
    import flowgraph as fg

    fg.save(graph_of(function, feeds), path := folder / "model.onnx")
    libraries = {"flowgraph": on_flowgraph, "jax": on_jax, "numpy": on_numpy}
    return (
        on_runtimes(path, partial(once, named(feeds)), ["onnxruntime"])
        | {name: partial(setup, function, feeds) for name, setup in libraries.items()}
        | ({"torch": partial(lstm_on_torch, *feeds)} if function is programs.lstm else {})
    )


def _program(about, function, *feeds, **options):
    return Workload(partial(program, function, [np.asarray(each) for each in feeds]), about, **options)


_ROOT = normal(256, 256, dtype=np.float64)
_PLANE = np.meshgrid(np.linspace(-2, 1, 256, dtype=np.float32), np.linspace(-1.5, 1.5, 256, dtype=np.float32))
_WEATHER = 8 + normal(40, dtype=np.float64)

LOOPS = {
    "collatz": _program("Nested loops of scalars with a branch, 2,000 starts", programs.collatz, 2000, tolerance=0),
    # A rate at which the map settles, so that a peer's fused multiply-add does not change the result.
    "logistic": _program("200,000 steps of a map on a scalar", programs.logistic, 0.3, 3.5, 200_000),
    "rk4": _program("2,000 Runge-Kutta steps on 40 values", programs.rk4, _WEATHER, 8.0, 0.001, 2000),
    "cg": _program(
        "Conjugate gradients on a 256 by 256 matrix", programs.conjugate_gradients,
        _ROOT @ _ROOT.T / 256 + 0.1 * np.eye(256), normal(256, dtype=np.float64),
    ),
    # Rounding decides when a point on the very edge escapes.
    "mandelbrot": _program("100 elementwise steps on 256 by 256", programs.mandelbrot, *_PLANE, 100, tolerance=1e-2),
    "stencil": _program("200 steps of heat flow on 128 by 128 points", programs.stencil, normal(128, 128), 200),
    "lstm-b1": _program("An LSTM of 128 units on a sequence of 200 steps", programs.lstm, normal(200, 1, 64)),
    "lstm-b32": _program("The same on 32 sequences of 100", programs.lstm, normal(100, 32, 64)),
    "gru-loop": _program("A GRU cell written as a loop of 200 steps", programs.gru_loop, normal(200, 32)),
    "mamba-scan": _program(
        "A selective scan of 500 steps", programs.selective_scan,
        normal(500, 64), abs(normal(500, 64))[::-1] / 9, *normal(2, 500, 16),
    ),
    "call": _program("Three elementwise ops on 8 values, which shows the cost of a call", programs.call, normal(8)),
}  # fmt: skip


def loss(steps, on, x):
    # Steps so short that 20,000 of this chaotic system have a gradient that can be compared.
    return (programs.rk4(on, x, 8.0, 1e-4, steps) ** 2).sum()


def gradient_on_flowgraph(steps, threads):
    import flowgraph as fg

    b = fg.GraphBuilder(graph_of(partial(loss, steps), [_WEATHER]))
    fetches = [*b.graph.outputs, *b.gradients(b.graph.outputs[0], ["x0"])]
    return partial(fg.Session(b.graph, threads=threads).run, fetches, named([_WEATHER]))


def gradient_on_jax(steps, threads):
    jax = jax_for_numbers()

    def as_scan(test, body, state):
        return jax.lax.scan(lambda each, _: (body(*each), None), state, length=steps)[0]

    compiled = jax.jit(jax.value_and_grad(partial(loss, steps, SimpleNamespace(np=jax.numpy, while_loop=as_scan))))
    return lambda: [np.asarray(each) for each in compiled(_WEATHER)]


def gradient(steps, folder):
    return {"flowgraph": partial(gradient_on_flowgraph, steps), "jax": partial(gradient_on_jax, steps)}


GRADIENTS = {
    f"rk4-gradient-{steps}": Workload(
        partial(gradient, steps), f"The value and gradient of a loss on {steps:,} steps of rk4", tolerance=1e-6
    )
    for steps in (2000, 20_000)
}


def write_dynamic_rnn(path, features, units):
    """With Switches, Merges and tensor arrays, and with any batch size and length."""
    import tensorflow as tf

    class Cell:
        output_size, state_size = units, (units, units)

        def get_initial_state(self, inputs, batch_size, dtype):
            return (tf.zeros([batch_size, units], dtype),) * 2

        def __call__(self, x, state):
            i, candidate, f, o = tf.split(tf.concat([x, state[1]], 1) @ kernel, 4, axis=1)
            cell = state[0] * tf.sigmoid(f + 1) + tf.sigmoid(i) * tf.tanh(candidate)
            h = tf.tanh(cell) * tf.sigmoid(o)
            return h, (cell, h)

    tf.compat.v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        kernel = tf.constant(normal(features + units, 4 * units, scale=0.1))
        x = tf.compat.v1.placeholder(tf.float32, [None, None, features], "x")
        tf.identity(tf.compat.v1.nn.dynamic_rnn(Cell(), x, dtype=tf.float32)[0], "y")
    path.write_bytes(graph.as_graph_def().SerializeToString())


def on_tensorflow(path, feeds, threads):
    from tensorflow.compat import v1

    with v1.Graph().as_default():
        v1.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
        config = v1.ConfigProto(intra_op_parallelism_threads=threads, inter_op_parallelism_threads=threads)
        return partial(v1.Session(config=config).run, "y:0", feeds)


def dynamic_rnn(steps, folder):
    import flowgraph as fg

    source, feeds = folder / "rnn.pb", {"x:0": normal(8, steps, 32)}
    write_dynamic_rnn(source, 32, 64)
    engines = {"tensorflow": partial(on_tensorflow, source, feeds)}
    for runtime, path in (("flowgraph", folder / "rnn.flow"), ("onnxruntime", folder / "rnn.onnx")):
        fg.save(fg.load(source), path, ["x:0"], ["y:0"])
        engines |= on_runtimes(path, partial(once, feeds), [runtime])
    return engines


EXPORTS = {
    f"dynamic-rnn-{steps}": Workload(
        partial(dynamic_rnn, steps),
        f"One of {steps:,} steps of TensorFlow's `dynamic_rnn`, with 64 units and a batch of 8",
        needs=("tensorflow",),
        count=steps,
    )
    for steps in (100, 10_000)
}
