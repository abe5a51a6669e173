"""Sessions of TensorFlow and of ours go through the same runs, and must have the same results and variables."""

from functools import cache

import numpy as np
import pytest
from tensorflow_ops import OF_VARIABLES
from tensorflow_oracle import Recording, _session, control_flow, floats, tf, v1

import flowgraph as fg
from flowgraph.formats.tensorflow import read_graphdef

op_def_registry = pytest.importorskip("tensorflow.python.framework.op_def_registry")


def variable(initial, resource, name=None):
    return v1.Variable(initial, use_resource=resource, name=name)


def legacy_variable():
    return tf.identity(
        tf.raw_ops.Assign(ref=tf.raw_ops.Variable(shape=[], dtype=tf.int32), value=[1, 2], validate_shape=False)
    )


def assignments(resource):
    v, w = variable([1.0, 2.0], resource), variable(3, resource)
    copy = variable(tf.cond(v1.is_variable_initialized(v), v.read_value, lambda: v.initial_value) * 0, resource)
    with tf.control_dependencies([v.assign_add([1.0, 1.0])]):
        after = v * 2
    both = tf.group(w.assign_add(1), w.assign_add(10), w.assign_sub(100))
    raw = [tf.raw_ops.VariableShape(input=v.handle)] if resource else [legacy_variable()]
    return [raw, after, after, both, tf.identity(copy.assign(v)), tf.identity(w.count_up_to(0)), tf.shape(v)]


def loops_and_branches(resource):
    total, odd = variable(1.0, resource), variable(0, resource)

    def body(i, seen):
        bump = tf.cond(i % 2 > 0, lambda: tf.identity(v1.assign_add(odd, i)), lambda: 0)
        with tf.control_dependencies([bump, v1.assign_add(total, tf.cast(i, tf.float32))]):
            return i + 1, seen + total.read_value()

    loop = tf.while_loop(lambda i, _: i < 6, body, [0, 0.0], parallel_iterations=1)
    return [loop, loop]


def gathers_and_scatters(resource):
    rows, at, change = [2, 0, 2], [[1, 1], [3, 0]], floats(3, 2, seed=1)
    scatters = [v1.scatter_add, v1.scatter_sub, v1.scatter_mul, v1.scatter_div, v1.scatter_min, v1.scatter_max]
    fresh = (variable(floats(4, 2), resource) for _ in range(20))
    news = [scatter(next(fresh), rows, change) for scatter in scatters]
    news += [v1.scatter_update(next(fresh), [3, 1], change[:2]), v1.scatter_add(next(fresh), rows, 2.0)]
    news += [f(next(fresh), at, change[0]) for f in (v1.scatter_nd_update, v1.scatter_nd_add, v1.scatter_nd_sub)]
    news += [next(fresh)[1::2, 0].assign(change[0])]
    for op in ("ScatterNdMin", "ScatterNdMax"):
        v, raw = next(fresh), getattr(tf.raw_ops, "Resource" * resource + op)
        with tf.control_dependencies([raw(ref=v.handle if resource else v, indices=at, updates=change[0])]):
            news.append(v.read_value())
    table = next(fresh)
    gathers = [
        tf.gather(table, rows),
        tf.gather_nd(table, at),
        tf.gather(table, [[1], [0], [0], [1]], batch_dims=1),
    ]
    return [[*map(tf.identity, news), *gathers]]


def fetched_with_its_update(resource):
    v = variable([1.0, 2.0], resource)
    return [[v._variable, v1.train.GradientDescentOptimizer(0.25).minimize(v * v)]] * 2


def temporaries(_):
    total = tf.raw_ops.TemporaryVariable(shape=[0], dtype=tf.float32, var_name="total")
    total = tf.raw_ops.Assign(ref=total, value=[1.0, 2.0], validate_shape=False)
    with tf.control_dependencies([tf.raw_ops.AssignAdd(ref=total, value=[x, x]) for x in (10.0, 100.0)]):
        return [tf.raw_ops.DestroyTemporaryVariable(ref=total, var_name="total")] * 2


def destroyed(_):
    handle = tf.raw_ops.VarHandleOp(dtype=tf.int32, shape=[], shared_name="brief")
    exists, destroy = tf.raw_ops.VarIsInitializedOp(resource=handle), tf.raw_ops.DestroyResourceOp(resource=handle)
    assign = tf.raw_ops.AssignVariableOp(resource=handle, value=7)
    read = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.int32)
    return [destroy, assign, [exists, read], destroy, exists, assign, read]


def a_function_that_assigns(resource):
    v = variable([1.0, 2.0], resource)

    @tf.function
    def step(x):
        before = v * x
        for _ in tf.range(3):
            v.assign(v * 2 + 1)
        return before, v + 0

    return [step(tf.constant(2.0))] * 2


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


def sparse_updates_in_a_branch_of_a_loop(resource):
    table, rows = variable(floats(4, 3), resource), tf.constant([[2, 2, 0], [1, 1, 1], [3, 0, 3]])
    optimiser, accum = (
        tf.raw_ops.ResourceSparseApplyAdagrad if resource else tf.raw_ops.SparseApplyAdagrad,
        variable(np.ones((4, 3), "f"), resource),
    )
    handles = {"var": table.handle, "accum": accum.handle} if resource else {"var": table, "accum": accum}

    def step(i):
        with tf.control_dependencies([optimiser(**handles, lr=0.1, grad=floats(3, 3), indices=rows[i])]):
            return i + 1

    return [tf.while_loop(lambda i: i < 3, lambda i: tf.cond(tf.equal(i, 1), lambda: i + 1, lambda: step(i)), [0])]


def applied(name, **attrs):
    """One Apply op on fresh variables, with a different number for each of its scalars."""
    operands = {}
    for position, each in enumerate(op_def_registry.get(name).input_arg):
        if each.is_ref or each.type == tf.resource.as_datatype_enum:
            start = floats(4, 3, seed=position)
            is_squares = each.name in ("accum", "accum_update", "v", "vhat", "ms", "gradient_squared_accumulator")
            made = variable(abs(start) + 9 * (each.name == "ms") if is_squares else start, not each.is_ref)
            operands[each.name] = made if each.is_ref else made.handle
        else:
            grad = floats(6 if "Sparse" in name else 4, 3, seed=99)
            special = {"grad": grad, "delta": grad, "indices": [3, 1, 3, 0, 3, 1], "global_step": 2, "lr_power": -0.5}
            operands[each.name] = special.get(each.name, 0.07 * position)
    return tf.group(getattr(tf.raw_ops, name)(**operands, **attrs))


def every_optimiser(beginning):
    names = [name for name in dir(tf.raw_ops) if name.startswith(beginning)]
    flags = {"use_nesterov": True, "update_slots": False, "multiply_linear_by_lr": True}

    attrs = [(name, each.name) for name in names for each in op_def_registry.get(name).attr if each.name in flags]
    steps = [*map(applied, names), *(applied(name, **{flag: flags[flag]}) for name, flag in attrs)]
    return [steps, steps]


def training_with_embeddings_and_adam(resource):
    table, w = variable(floats(6, 3), resource), variable(floats(3, 2), resource)
    logits = tf.tanh(tf.gather(table, [1, 4, 1])) @ w
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits([0, 1, 1], logits))
    step = v1.train.AdamOptimizer(0.1).minimize(loss, variable(0, resource))
    return [step, step, loss]


@pytest.mark.parametrize(("indices", "rows", "problem"), [([1, 4], 2, "4"), ([0, 1], 1, "one gradient for each index")])
def test_a_sparse_update_that_does_not_fit_fails(indices, rows, problem):
    with tf.Graph().as_default() as graph:
        var, accum = (variable(floats(4, 3), True).handle for _ in range(2))
        grad = v1.placeholder(tf.float32, name="grad")
        tf.raw_ops.ResourceSparseApplyAdagrad(var=var, accum=accum, lr=0.1, grad=grad, indices=indices, name="step")
        v1.global_variables_initializer()
    session = fg.Session(read_graphdef(graph.as_graph_def().SerializeToString(), text=False))
    session.run("init")
    with pytest.raises(fg.RunError, match=problem):
        session.run("step", {"grad": floats(rows, 3)})


EVERY_ENGINE = ("scheduler", "python", "native")
# What gives the fetches of each run, its argument, the version of control flow, and the engines.
CASES = {
    **{
        f"{build.__name__}-{kind}": (build, kind == "resource", 1, EVERY_ENGINE)
        for build in (
            assignments,
            loops_and_branches,
            gathers_and_scatters,
            training_with_embeddings_and_adam,
            sparse_updates_in_a_branch_of_a_loop,
        )
        for kind in ("reference", "resource")
    },
    **{build.__name__: (build, False, 1, EVERY_ENGINE) for build in (fetched_with_its_update, temporaries, destroyed)},
    "functional_loop": (loops_and_branches, True, 2, EVERY_ENGINE),
    "function": (a_function_that_assigns, True, 2, EVERY_ENGINE),
    **{
        beginning: (every_optimiser, beginning, 1, EVERY_ENGINE if beginning == "ResourceApply" else ["python"])
        for beginning in ("Apply", "SparseApply", "ResourceApply", "ResourceSparseApply")
    },
}


@cache
def recorded(name):
    """The graph, the names to fetch in each run, and TensorFlow's results. All variables are read after each run."""
    build, argument, version, _ = CASES[name]
    with control_flow(version), tf.Graph().as_default() as graph:
        runs = build(argument)
        state = [tf.identity(each) for each in v1.global_variables()]
        runs = [[v1.global_variables_initializer()], *(each for run in runs for each in (tf.nest.flatten(run), state))]
        with _session() as session:
            expected = [session.run(fetches) for fetches in runs]
    return graph.as_graph_def(), [[each.name for each in run] for run in runs], expected


@pytest.mark.parametrize("name", CASES)
def test_against_tensorflow(name):
    graphdef, runs, expected = recorded(name)
    graph = read_graphdef(graphdef.SerializeToString(), text=False)
    for engine in CASES[name][3]:
        session = fg.Session(graph, engine)
        for fetches, wanted in zip(runs, expected):
            for fetch, got, value in zip(fetches, session.run(fetches), wanted, strict=True):
                if value is not None:
                    np.testing.assert_allclose(got, value, 2e-5, 1e-6, err_msg=f"{fetch} on {engine}", strict=True)


def test_every_op_of_variables_is_compared():
    assert OF_VARIABLES - {op for name in CASES for op in Recording(recorded(name)[0], {}, {}).ops()} == set()


def test_an_exported_reference_has_its_new_value(tmp_path):
    graphdef, (initialiser, fetches, *_), (_, (wanted, _), *_) = recorded("fetched_with_its_update")
    session = fg.Session(read_graphdef(graphdef.SerializeToString(), text=False))
    session.run(initialiser)
    fg.save(session, tmp_path / "step.onnx", outputs=fetches)
    np.testing.assert_allclose(fg.Session(fg.load(tmp_path / "step.onnx")).run(None, {})[0], wanted)
