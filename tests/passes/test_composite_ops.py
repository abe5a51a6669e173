import gc
import pickle
import weakref

import numpy as np
import pytest
from exporting import assert_exports, ops_of

import flowgraph as fg
from flowgraph.ops import registry
from flowgraph.ops.signatures import FLOATS, composite_op


def huber(b, error, *, delta: float = 1.0):
    size = abs(error)
    return np.where(size <= delta, error * error / 2, delta * (size - delta / 2))


def huber_in_numpy(error, *, delta: float = 1.0):
    return huber(None, error, delta=delta)


@pytest.fixture
def define():
    names = []

    def register(name, function, **options):
        fg.ops.register(name, **({"composite": "decomposition" not in options} | options))(function)
        names.append(name)

    yield register
    for name in names:
        fg.ops.unregister(name)


@pytest.fixture(params=["composite", "with a kernel", "built in"])
def descent(request, define):
    """A loop around the op, its input, its result and its gradient."""
    if request.param == "built in":
        composite_op("Huber", "error: T -> loss: T", T=FLOATS)(huber)
        request.addfinalizer(lambda: registry.remove(registry.OWN, "Huber", None))
    elif request.param == "composite":
        define("Huber", huber)
    else:
        define("Huber", huber_in_numpy, decomposition=huber)
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", (None,))
    _, y = b.while_loop(lambda i, v: i < 2, lambda i, v: [i + 1, b.op("Huber", v, delta=2.0)], [0, x])
    return b, y, b.gradients(y, [x])[0]


def test_one_function_runs_and_differentiates(descent, engine):
    b, y, slope = descent
    assert [node.op.name for node in b.graph.nodes].count("Huber") == 1
    value, gradient = fg.Session(b.graph, engine).run([y, slope], {"x": [1, -5]})
    assert (value.tolist(), gradient.tolist()) == ([0.125, 14], [0.5, -4])


def test_one_function_exports(descent):
    b, y, slope = descent
    assert "Huber" not in ops_of(assert_exports(b.graph, [y, slope], {"x": np.array([1.0, -5])}))


def test_the_node_survives_files_and_pickles(define, tmp_path):
    define("Huber", huber)
    b = fg.GraphBuilder()
    assert str(b.op("Huber", b.placeholder("x", "float32", ("n", 2))).type) == "float32[n, 2]"
    fg.save(b.graph, tmp_path / "huber.flow")
    for graph in (fg.load(tmp_path / "huber.flow"), pickle.loads(pickle.dumps(b.graph))):
        assert [node.op.name for node in graph.nodes] == ["Placeholder", "Huber"]
        assert fg.Session(graph).run("Huber", [[[1, 3]]]).tolist() == [[0.5, 2.5]]


def test_no_graph_is_kept_alive(define):
    define("Huber", huber)
    b = fg.GraphBuilder()
    b.op("Huber", b.placeholder("x", "float32"))
    graph = weakref.ref(b.graph)
    del b
    gc.collect()
    assert graph() is None


def test_composites_nest_and_may_have_several_outputs_and_optional_inputs(define, engine):
    define("Huber", huber)
    define("Both", lambda b, x, shift=None: (b.op("Huber", x if shift is None else x + shift), x > 0), outputs=2)
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", ())
    (loss, is_positive), (shifted, _) = b.op("Both", x), b.op("Both", x, 0.25)
    fetches = [loss, is_positive, shifted, *b.gradients(shifted, [x])]
    assert fg.Session(b.graph, engine).run(fetches, [0.25]) == [1 / 32, True, 1 / 8, 0.5]


def test_a_decomposition_that_declines_is_asked_again_as_the_node_runs(define, engine):
    define("LastSum", lambda b, x: None if x.ndim is None else x.sum(x.ndim - 1))
    b = fg.GraphBuilder()
    session, y = fg.Session(b.graph, engine), b.op("LastSum", b.placeholder("x", "float32"))
    assert session.run(y, {"x": [[1, 2], [3, 4]]}).tolist() == [3, 7]
    assert session.run(y, {"x": [1, 2]}).tolist() == 3


def test_a_failure_names_the_node(define, engine):
    define("Ratio", lambda b, x, y: x // (y - 1))
    b = fg.GraphBuilder()
    y = b.op("Ratio", b.placeholder("x", "int64", ()), b.placeholder("y", "int64", ()), name="mine")
    with pytest.raises(fg.RunError, match=r"Ratio 'mine' .*division by zero"):
        fg.Session(b.graph, engine).run(y, [1, 1])


def test_each_random_node_draws_on_every_trip(define, engine):
    define("Noise", lambda b, x: x + b.op("RandomUniformLike", x), deterministic=False)
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", ())
    _, first, second = b.while_loop(lambda i, *_: i < 2, lambda i, _, last: [i + 1, last, b.op("Noise", x)], [0, x, x])
    assert len({float(each) for each in fg.Session(b.graph, engine).run([first, second, b.op("Noise", x)], [0])}) == 3


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda b, x: x.nothing, "its decomposition raised AttributeError"),
        (lambda b, x: [], "gives 0 results, but it has 1"),
        (lambda b, x: b.op("RandomUniformLike", x), "deterministic=False"),
        (lambda b, x: b.switch(x, x > 0)[0], "Switch.*no loops"),
    ],
)
def test_a_mistake_in_the_function_is_named(define, function, message):
    define("Wrong", function)
    b = fg.GraphBuilder()
    with pytest.raises(fg.BuildError, match=f"Cannot add Wrong.*{message}"):
        b.op("Wrong", b.placeholder("x", "float32", ()))


def test_a_decomposition_must_give_the_dtype_of_the_kernel(define):
    define("Wrong", lambda x: x, decomposition=lambda b, x: x.astype("float64"))
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float32", ())
    with pytest.raises(fg.BuildError, match=r"gives float32.*but its decomposition float64"):
        b.gradients(b.op("Wrong", x), [x])
