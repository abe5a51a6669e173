"""Sessions of TensorFlow and of ours go through the same runs, and must have the same results and variables."""

import numpy as np
import pytest
from tensorflow_oracle import _session, control_flow, floats, tf, v1

import flowgraph as fg
from flowgraph.formats.tensorflow import read_graphdef

KINDS = pytest.mark.parametrize("resource", [False, True], ids=["reference", "resource"])


def variable(initial, resource, name=None):
    return v1.Variable(initial, use_resource=resource, name=name)


def compare(build, version=1, engines=("scheduler", "python", "native")):
    """`build()` gives the fetches of each run. All variables are read after each."""
    with control_flow(version), tf.Graph().as_default() as graph:
        runs = build()
        state = [tf.identity(each) for each in v1.global_variables()]
        runs = [[v1.global_variables_initializer()], *(each for run in runs for each in (tf.nest.flatten(run), state))]
        with _session() as session:
            expected = [session.run(fetches) for fetches in runs]
    ours = read_graphdef(graph.as_graph_def().SerializeToString(), text=False)
    for engine in engines:
        session = fg.Session(ours, engine)
        for fetches, wanted in zip(runs, expected):
            for fetch, got, value in zip(fetches, session.run([each.name for each in fetches]), wanted, strict=True):
                if value is not None:
                    np.testing.assert_allclose(got, value, 2e-5, 1e-6, err_msg=f"{fetch.name} on {engine}", strict=True)
    return ours


@KINDS
def test_assignments(resource):
    def build():
        v, w = variable([1.0, 2.0], resource), variable(3, resource)
        copy = variable(tf.cond(v1.is_variable_initialized(v), v.read_value, lambda: v.initial_value) * 0, resource)
        with tf.control_dependencies([v.assign_add([1.0, 1.0])]):
            after = v * 2
        both = tf.group(w.assign_add(1), w.assign_add(10), w.assign_sub(100))
        return [after, after, both, tf.identity(copy.assign(v)), tf.identity(w.count_up_to(0)), tf.shape(v)]

    compare(build)


@pytest.mark.parametrize(("resource", "version"), [(False, 1), (True, 1), (True, 2)])
def test_loops_and_branches(resource, version):
    def build():
        total, odd = variable(1.0, resource), variable(0, resource)

        def body(i, seen):
            bump = tf.cond(i % 2 > 0, lambda: tf.identity(v1.assign_add(odd, i)), lambda: 0)
            with tf.control_dependencies([bump, v1.assign_add(total, tf.cast(i, tf.float32))]):
                return i + 1, seen + total.read_value()

        loop = tf.while_loop(lambda i, _: i < 6, body, [0, 0.0], parallel_iterations=1)
        return [loop, loop]

    compare(build, version)


@KINDS
def test_gathers_and_scatters(resource):
    def build():
        rows, at, change = [2, 0, 2], [[1, 1], [3, 0]], floats(3, 2, seed=1)
        scatters = [v1.scatter_add, v1.scatter_sub, v1.scatter_mul, v1.scatter_div, v1.scatter_min, v1.scatter_max]
        fresh = (variable(floats(4, 2), resource) for _ in range(20))
        news = [scatter(next(fresh), rows, change) for scatter in scatters]
        news += [v1.scatter_update(next(fresh), [3, 1], change[:2]), v1.scatter_add(next(fresh), rows, 2.0)]
        news += [f(next(fresh), at, change[0]) for f in (v1.scatter_nd_update, v1.scatter_nd_add, v1.scatter_nd_sub)]
        news += [next(fresh)[1::2, 0].assign(change[0])]
        table = next(fresh)
        gathers = [
            tf.gather(table, rows),
            tf.gather_nd(table, at),
            tf.gather(table, [[1], [0], [0], [1]], batch_dims=1),
        ]
        return [[*map(tf.identity, news), *gathers]]

    compare(build)


def test_a_function_that_assigns():
    def build():
        v = variable([1.0, 2.0], True)

        @tf.function
        def step(x):
            before = v * x
            for _ in tf.range(3):
                v.assign(v * 2 + 1)
            return before, v + 0

        return [step(tf.constant(2.0))] * 2

    compare(build, 2)


def test_unordered_reads_come_first_and_the_check_names_them():
    with tf.Graph().as_default() as graph:
        v = variable(1.0, True, "v")
        tf.raw_ops.AssignAddVariableOp(resource=v.handle, value=1.0, name="up")
        tf.raw_ops.ReadVariableOp(resource=v.handle, dtype=tf.float32, name="look")
    ours = read_graphdef(graph.as_graph_def().SerializeToString(), text=False)
    for engine in ("scheduler", "python", "native"):
        session = fg.Session(ours, engine)
        with pytest.raises(fg.RunError, match=r"'look'.*the variable 'v' has no value yet"):
            session.run("look")
        session.run("v/Assign")
        assert [session.run(["up", "look"])[1] for _ in range(2)] == [1, 2]
    [fault] = fg.check(ours, ["up", "look"])
    assert [name.partition("/")[0] for name in fault.nodes] == ["look", "up"]
