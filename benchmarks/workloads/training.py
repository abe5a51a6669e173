"""A training step from C, with one GraphDef for TensorFlow's library, the drop-in and libflowgraph."""

import ctypes
import subprocess
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Workload
from benchmarks.workloads.overheads import HERE, built


def graphdef(tf, optimiser):
    v1 = tf.compat.v1

    def layer(x, size):
        weights = np.random.default_rng(size).normal(0, 0.05, (x.shape[1], size)).astype(np.float32)
        return x @ v1.Variable(weights) + v1.Variable(np.zeros(size, np.float32))

    with tf.Graph().as_default() as graph:
        images, labels = v1.placeholder(tf.float32, [None, 784], "images"), v1.placeholder(tf.int32, [None], "labels")
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, layer(tf.nn.relu(layer(images, 128)), 10))
        getattr(v1.train, optimiser)(1e-4).minimize(tf.reduce_mean(losses, name="loss"), name="train")
        v1.global_variables_initializer()
    return graph.as_graph_def().SerializeToString()


def steps(path, model, threads):
    """Engines make different numbers of steps, so what is compared is the loss after the first ten."""
    library = ctypes.CDLL(path)
    library.begin.restype = ctypes.c_float
    early_loss = library.begin(bytes(model))
    return lambda: (library.train_once(), early_loss)[1]


def libraries(optimiser, folder):
    import tensorflow as tf

    (model := folder / "model.pb").write_bytes(graphdef(tf, optimiser))
    home, source = Path(tf.__file__).parent, ["-O2", "-shared", "-fPIC", HERE / "training.c"]
    real = [f"-I{home / 'include'}", home / "libtensorflow_cc.so.2", home / "libtensorflow_framework.so.2"]
    if not built(folder, "cc", ["--cflags", "--libs"], *source, "-o", "flowgraph"):
        return {}
    built(folder, "cc", ["--tensorflow", "--cflags", "--libs"], *source, "-DTENSORFLOW", "-o", "flowgraph, drop-in")
    subprocess.check_call(["cc", *source, "-DTENSORFLOW", *real, "-o", "tensorflow"], cwd=folder)
    return {name: partial(steps, folder / name, model) for name in ("tensorflow", "flowgraph", "flowgraph, drop-in")}


STEPS = {
    name: Workload(
        partial(libraries, optimiser), f"A step of {words} from C: 784-128-10, a batch of 32", needs=("tensorflow",)
    )
    for name, optimiser, words in (
        ("descent-step", "GradientDescentOptimizer", "gradient descent"),
        ("adam-step", "AdamOptimizer", "Adam"),
    )
}
