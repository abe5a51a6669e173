"""Graphs made and run by real TensorFlow. Importing this module skips a test if TensorFlow is missing."""

from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
import pytest

import flowgraph as fg
from flowgraph.formats.tensorflow import read_graphdef
from flowgraph.ir.arrays import to_array

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1


class Recording(NamedTuple):
    graphdef: object
    feeds: dict
    # What TensorFlow computed, by tensor name.
    expected: dict

    def load(self):
        return read_graphdef(self.graphdef.SerializeToString(), text=False)

    def ops(self):
        functions = self.graphdef.library.function
        return {node.op for nodes in (self.graphdef.node, *(each.node_def for each in functions)) for node in nodes}

    def assert_reproduced(self, engines=("scheduler", "python", "native")):
        graph = self.load()
        for engine in engines:
            self.assert_equals(fg.Session(graph, engine).run(list(self.expected), self.feeds))

    def assert_equals(self, results):
        for got, (name, wanted) in zip(results, self.expected.items(), strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), name
            if wanted.dtype.kind == "f":
                tolerance = 2e-3 if wanted.dtype == np.float16 else 1e-5
                np.testing.assert_allclose(got, wanted, rtol=10 * tolerance, atol=tolerance, err_msg=name)
            else:
                np.testing.assert_array_equal(got, wanted, err_msg=name)


@contextmanager
def control_flow(version):
    """Version 1 makes Switches, Merges and tensor arrays; version 2 makes functions and tensor lists."""
    (v1.disable_control_flow_v2 if version == 1 else v1.enable_control_flow_v2)()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def _session():
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return v1.Session(config=config)


def record(build, *, version=1, shapes="fixed"):
    """Runs `build(feed)`, in which `feed(array)` makes a placeholder. Its variables are frozen.

    `shapes` says what the placeholders declare: "fixed" sizes, only their "rank", or "nothing".
    """
    feeds = {}

    def feed(array, name=None):
        array = np.asarray(array)
        shape = {"fixed": array.shape, "rank": [None] * array.ndim, "nothing": None}[shapes]
        placeholder = v1.placeholder(tf.as_dtype(array.dtype), shape, name)
        feeds[placeholder.name] = array
        return placeholder

    with control_flow(version), tf.Graph().as_default() as graph:
        outputs = tf.nest.flatten(build(feed))
        with _session() as session:
            graphdef = graph.as_graph_def()
            if v1.global_variables():
                session.run(v1.global_variables_initializer())
                names = [each.op.name for each in outputs]
                graphdef = v1.graph_util.convert_variables_to_constants(session, graphdef, names)
            results = session.run(outputs, feeds)
    return Recording(graphdef, feeds, {each.name: _as_array(result) for each, result in zip(outputs, results)})


def with_open_shapes(recording):
    """The same graph, with placeholders that declare no shape."""
    recording = renamed(recording, {})
    for node in recording.graphdef.node:
        if node.op == "Placeholder":
            node.attr.pop("shape", None)
    return recording


def renamed(recording, names):
    graphdef = type(recording.graphdef).FromString(recording.graphdef.SerializeToString())
    for node in graphdef.node:
        node.op = names.get(node.op, node.op)
    return recording._replace(graphdef=graphdef)


def with_k_as_an_attr(recording, k):
    """A graph that ends in a TopKV2, with the older TopK in its place."""
    recording = renamed(recording, {"TopKV2": "TopK"})
    node = recording.graphdef.node[-1]
    node.attr["k"].i = k
    del node.input[1]
    return recording


def replayed(recording, feeds_by_label):
    """What TensorFlow computes from other feeds, of any shape. Those that it rejects are left out."""
    recording, accepted = with_open_shapes(recording), {}
    with tf.Graph().as_default():
        tf.import_graph_def(recording.graphdef, name="")
        with _session() as session:
            for label, feeds in feeds_by_label.items():
                with suppress(tf.errors.OpError):
                    results = map(_as_array, session.run(list(recording.expected), feeds))
                    accepted[label] = recording._replace(feeds=feeds, expected=dict(zip(recording.expected, results)))
    return accepted


def _as_array(result):
    if isinstance(result, bytes) or result.dtype == object:
        return to_array(np.array(result, object))
    return np.asarray(result)


def lowered(recording):
    """The same graph with its functions inlined and its While and If turned into Switches and Merges."""
    from tensorflow.python.grappler import tf_optimizer

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(recording.graphdef, name="")
        for name in recording.expected:
            graph.add_to_collection("train_op", graph.get_tensor_by_name(name))
        meta = v1.train.export_meta_graph(graph=graph)
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.optimizers.append("function")
    config.graph_options.rewrite_options.min_graph_nodes = -1
    return recording._replace(graphdef=tf_optimizer.OptimizeGraph(config, meta))


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)
