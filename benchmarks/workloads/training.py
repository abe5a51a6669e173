"""Training steps, with one GraphDef for all engines: a network from C, and a table of embeddings from Python."""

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


def table_steps(engine, model, threads):
    words = np.random.default_rng(0).integers(0, 100_000, (2, 256), np.int32)
    if engine == "tensorflow":
        import tensorflow as tf

        v1 = tf.compat.v1
        v1.disable_eager_execution()
        tf.import_graph_def(v1.GraphDef.FromString(model.read_bytes()), name="")
        session = v1.Session(config=v1.ConfigProto(intra_op_parallelism_threads=threads))
    else:
        import flowgraph as fg

        session = fg.Session(fg.load(model), threads=threads)
    session.run("init")
    step = partial(session.run, ["loss:0", "train"], {"words:0": words})
    early_loss = [step() for _ in range(10)][-1][0]
    return lambda: (step(), early_loss)[1]


def tables(optimiser, folder):
    import tensorflow as tf

    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        table = v1.Variable(tf.sin(tf.reshape(tf.range(12_800_000.0) % 1000, [100_000, 128])))
        rows = tf.gather(table, v1.placeholder(tf.int32, [2, None], "words"))
        loss = tf.reduce_sum(tf.nn.softplus(-tf.reduce_sum(rows[0] * rows[1], 1)), name="loss")
        getattr(v1.train, optimiser)(1e-3).minimize(loss, name="train")
        v1.global_variables_initializer()
    (model := folder / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return {engine: partial(table_steps, engine, model) for engine in ("tensorflow", "flowgraph")}


STEPS = {
    name: Workload(
        partial(libraries, optimiser), f"A step of {words} from C: 784-128-10, a batch of 32", needs=("tensorflow",)
    )
    for name, optimiser, words in (
        ("descent-step", "GradientDescentOptimizer", "gradient descent"),
        ("adam-step", "AdamOptimizer", "Adam"),
    )
} | {
    name: Workload(
        partial(tables, optimiser), f"A step of {words} on 512 rows of 100,000 by 128", needs=("tensorflow",)
    )
    for name, optimiser, words in (
        ("table-descent", "GradientDescentOptimizer", "gradient descent"),
        ("table-adagrad", "AdagradOptimizer", "Adagrad"),
    )
}
