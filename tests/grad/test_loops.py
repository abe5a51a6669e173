import pickle

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from loops import power_past_hundred
from programs import evaluate, programs, wire

import flowgraph as fg


def slope(function, x, step=1e-6):
    """The gradient of the sum of a function of an array, by central differences."""
    x = np.asarray(x, float)
    nudges = np.eye(x.size).reshape(x.size, *x.shape) * step
    return np.reshape([np.sum(function(x + each) - function(x - each)) / (2 * step) for each in nudges], x.shape)


def assert_two_derivatives(b, y, x, at, engine="auto"):
    [first] = b.gradients(y, [x])
    weighted = np.log(1 + first * first).sum()
    [second] = b.gradients(weighted, [x])
    session = fg.Session(b.graph, engine)
    for of, derivative in ((y, first), (weighted, second)):
        wanted = slope(lambda point, of=of: session.run(of, {x: point}), at)
        np.testing.assert_allclose(session.run(derivative, {x: at}), wanted, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize(("x", "wanted"), [(3, [243, 5 * 81, 20 * 27]), (200, [200, 1, 0])])
def test_a_hand_wired_loop_twice(engine, x, wanted):
    loop = power_past_hundred()
    [first] = loop.b.gradients(loop.result, [loop.x])
    [second] = loop.b.gradients(first, [loop.x])
    assert fg.Session(loop.graph, engine).run([loop.result, first, second], {loop.x: x}) == wanted


@settings(max_examples=50)
@given(programs, st.lists(st.sampled_from([-1.3, -0.45, 0.21, 0.77, 1.9]), min_size=2, max_size=2, unique=True))
def test_random_programs_against_finite_differences(program, point):
    margins = [1.0]
    evaluate(program[0], point, margins)
    assume(min(margins) > 1e-3)
    b, result = wire(program, "float64")
    grads = b.gradients(result, ["a", "b"])
    wanted = slope(lambda at: evaluate(program[0], at.tolist()), point)
    for engine in ("scheduler", "python"):
        np.testing.assert_allclose(fg.Session(b.graph, engine).run(grads, point), wanted, rtol=1e-4, atol=1e-6)


def test_scan_inputs_outputs_and_captured_values(engine):
    b = fg.GraphBuilder()
    xs = b.placeholder("xs", "float64", (None, 2))
    last, ys = b.scan(lambda h, x: (np.tanh(h * x + xs.mean()), h * h), xs[0], xs)
    assert_two_derivatives(b, last.sum() + (ys * xs).sum(), xs, np.linspace(-1, 1, 8).reshape(4, 2), engine)


def test_nested_loops_of_unknown_length_with_branches(engine):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", (2,))

    def outer(i, v):
        grow = lambda w: [b.cond(w[0] > w[1], lambda: w * 1.3 + x * x, lambda: w + np.exp(x))]  # noqa: E731
        [w] = b.while_loop(lambda w: w.sum() < 6, grow, [v])
        return [i + 1, np.sin(w) + x[i % 2]]

    assert_two_derivatives(b, b.while_loop(lambda i, _: i < 3, outer, [0, x])[1], x, [0.3, 0.1], engine)


def test_a_variable_that_grows():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", (2,))
    [v] = b.while_loop(lambda v: np.size(v) < 7, lambda v: [np.concatenate([v * v[-1], np.cos(x)])], [x])
    assert_two_derivatives(b, v, x, [0.4, 0.9])


def test_a_list_that_is_read_and_overwritten_in_a_branch():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", (3,))

    def trip(i, items):
        def write():
            return b.op("ListSet", items, i % 3, np.sin(b.op("ListGet", items, (i + 1) % 3) * x[0]))

        return [i + 1, b.cond(i != 2, write, lambda: items)]

    _, items = b.while_loop(lambda i, _: i < 6, trip, [0, b.op("ListFromTensor", x)])
    assert_two_derivatives(b, b.op("ListStack", items), x, [0.7, 0.2, 1.1])


def test_lists_that_are_scattered_gathered_resized_split_and_joined():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", (3, 2))
    items = b.op("ListScatter", b.op("ListFromTensor", x), [2, 4, 2], np.sin(x), grow=1)
    picked = b.op("ListGather", b.op("ListResize", items, 4), [0, 2, 2, 3])
    joined, _ = b.op("ListConcat", b.op("ListSplit", picked * picked, [1, 3]))
    assert_two_derivatives(b, np.cos(joined) * x[0], x, np.linspace(0.1, 1, 6).reshape(3, 2))


def test_an_untaken_branch_contributes_zero(engine):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", ())
    y = b.cond(x > 0, lambda: b.while_loop(lambda v: v < 9, lambda v: [v + np.sqrt(x)], [np.log(x)])[0], lambda: 2 * x)
    [grad] = b.gradients(y, [x])
    session = fg.Session(b.graph, engine)
    assert session.run(grad, [-1.0]) == 2
    assert session.run(grad, [4.0]) == 1 / 4 + 4 / 4


def test_one_input_computed_from_another():
    b = fg.GraphBuilder()
    x, unused = b.placeholder("x", "float64", ()), b.placeholder("unused", "float32", (2,))
    square = x * x
    grads = b.gradients(square * x, [x, square, unused, x])
    got = fg.Session(b.graph).run(grads, [3, [1, 1]])
    assert [each.tolist() for each in got] == [27, 3, [0, 0], 27]


def test_constants_may_be_inputs_and_may_be_fed():
    b = fg.GraphBuilder()
    weight, scale = b.constant(3.0), b.constant(2.0)
    _, y = b.while_loop(lambda i, _: i < 2, lambda i, v: [i + 1, v * weight * (scale + 1)], [0, 1.0])
    [grad] = b.gradients(y, [weight])
    session = fg.Session(b.graph)
    assert (session.run(grad), session.run(grad, {scale: 0})) == (54, 6)


def test_gradients_inside_a_loop_body(engine):
    b = fg.GraphBuilder()
    target = b.placeholder("target", "float64", (2,))

    def descend(i, w):
        [grad] = b.gradients(((w - target) ** 2).sum(), [w])
        return [i + 1, w - 0.25 * grad]

    _, w = b.while_loop(lambda i, _: i < 3, descend, [0, np.zeros(2)])
    assert fg.Session(b.graph, engine).run(w, [[8, 16]]).tolist() == [7, 14]


def test_random_draws_are_those_of_the_forward_pass():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float32", ())
    _, y = b.while_loop(
        lambda i, _: i < 4, lambda i, v: [i + 1, v * b.op("RandomUniformLike", v, low=1.0, high=2.0)], [0, x]
    )
    value, grad = fg.Session(b.graph).run([y, *b.gradients(y, [x])], [2.0])
    assert grad == pytest.approx(value / 2, rel=1e-5)


def test_a_draw_that_would_be_repeated_is_refused():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float32", ())

    def trip(i, v):
        return [i + 1, b.cond(i > 0, lambda: v * b.op("RandomUniformLike", v, name="noise"), lambda: v)]

    _, y = b.while_loop(lambda i, _: i < 4, trip, [0, x])
    with pytest.raises(fg.Error, match="'noise'"):
        b.gradients(y, [x])


def test_an_op_without_a_derivative_is_named_and_nothing_is_added():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", (2, 2))
    [y] = b.while_loop(lambda v: v.sum() < 9, lambda v: [v + b.op("BitCast", v, to="float64", name="volume")], [x])
    before = pickle.dumps(b.graph)
    with pytest.raises(fg.Error, match=r"'volume'.*no derivative"):
        b.gradients(y, [x])
    assert pickle.dumps(b.graph) == before


def test_tensors_that_cannot_be_differentiated_by():
    loop = power_past_hundred()
    b = loop.b
    with pytest.raises(fg.Error, match="inside frame 'powers'"):
        b.gradients(loop.result, [loop.value])
    with pytest.raises(fg.Error, match="inside a branch"):
        b.gradients(loop.result, [b.switch(loop.x, loop.x > 0)[1]])
    with pytest.raises(fg.Error, match="'n' is int64"):
        b.gradients(loop.result, [b.placeholder("n", "int64", ())])


def test_the_gradient_saves_and_loads(tmp_path):
    loop = power_past_hundred()
    [grad] = loop.b.gradients(loop.result, [loop.x])
    fg.save(loop.graph, tmp_path / "grad.flow")
    assert fg.Session(fg.load(tmp_path / "grad.flow")).run(grad.name, [3]) == 405


def test_a_derivative_of_the_users_own(engine):
    @fg.ops.register("Scaled", derivative=lambda b, inputs, outputs, grads, *, by: [grads[0] * by])
    def scaled(x, *, by=1.0):
        return x * by

    try:
        b = fg.GraphBuilder()
        x = b.placeholder("x", "float64", ())
        [y] = b.while_loop(lambda v: v < 50, lambda v: [b.op("Scaled", v, by=3.0)], [x])
        assert fg.Session(b.graph, engine).run(b.gradients(y, [x]), [2]) == [27]
    finally:
        fg.ops.unregister("Scaled")


def test_every_link_of_a_chain_through_a_loop(engine):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", ())
    alias = b.identity(x)
    _, cube = b.while_loop(lambda i, _: i < 3, lambda i, v: [i + 1, v * alias], [0, 1.0])
    y = cube * x
    assert fg.Session(b.graph, engine).run(b.gradients(y, [cube, y, x, alias]), [2]) == [2, 1, 32, 24]


def test_fed_indexes_and_integers_reach_the_gradient(engine):
    b = fg.GraphBuilder()
    x, order, counts = b.placeholder("x", "float64", (2,)), b.constant([1, 0]), b.constant([3, 4])
    [grad] = b.gradients(x[order] * counts.astype("float64"), [x])
    session = fg.Session(b.graph, engine)
    assert session.run(grad, {x: [0, 0]}).tolist() == [4, 3]
    assert session.run(grad, {x: [0, 0], order: [0, 0], counts: [5, 6]}).tolist() == [11, 0]


def test_a_fed_weight_whose_shape_is_used():
    b = fg.GraphBuilder()
    x, weight = b.placeholder("x", "float64"), b.constant([1.0, 2.0])
    [grad] = b.gradients(x.reshape(np.shape(weight)) * weight, [x])
    assert fg.Session(b.graph).run(grad, {x: [0, 0], weight: [5, 6]}).tolist() == [5, 6]


def test_a_path_through_an_outer_branch_is_not_dropped_inside_a_loop():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", ())
    scaled = b.cond(x > 0, lambda: 2 * x, lambda: 3 * x)
    with pytest.raises(fg.BuildError, match="also depends on it through 'cond'"):
        b.while_loop(lambda v: v < 9, lambda v: [v + b.gradients(scaled * x, [x])[0]], [x])


def test_the_mean_of_more_elements_than_float16_can_count():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float16")
    assert fg.Session(b.graph).run(b.gradients(x.mean(), [x])[0], [np.ones(2**16)])[0] == 2**-16


@pytest.mark.parametrize("op", ["Concat", "Max"])
def test_the_gradient_of_a_wide_op_grows_linearly(op):
    def nodes(width):
        b = fg.GraphBuilder()
        x = b.placeholder("x", "float64", (None,))
        b.gradients(b.op(op, *(x * n for n in range(width)), **({"axis": 0} if op == "Concat" else {})), [x])
        return len(b.graph.nodes)

    assert nodes(80) < 2.2 * nodes(40)


@pytest.mark.parametrize(
    ("derivative", "message"),
    [
        (lambda grad: grad, "must be a function of"),
        (lambda b, inputs, outputs, grads: None, "returns None"),
        (lambda b, inputs, outputs, grads: [2.0], "returns 2.0"),
        (lambda b, inputs, outputs, grads: [grads[0].astype("float32")], "of that dtype"),
    ],
)
def test_a_wrong_derivative_of_the_users_own(derivative, message):
    fg.ops.register("Doubled", derivative=derivative)(lambda x: 2 * x)
    try:
        b = fg.GraphBuilder()
        x = b.placeholder("x", "float64", ())
        with pytest.raises(fg.BuildError, match=f"derivative of Doubled.*{message}"):
            b.gradients(b.op("Doubled", x), [x])
    finally:
        fg.ops.unregister("Doubled")


def test_feeding_a_bound_that_the_gradient_took_for_granted_fails(engine):
    b = fg.GraphBuilder()
    x, start = b.placeholder("x", "float64", (3,)), b.constant([1], name="start")
    [grad] = b.gradients(b.op("Slice", x, start, [3]), [x])
    session = fg.Session(b.graph, engine)
    assert session.run(grad, {x: [1, 2, 3], start: [1]}).tolist() == [0, 1, 1]
    with pytest.raises(fg.RunError, match=r"/start'.*fixed to \[1\]"):
        session.run(grad, {x: [1, 2, 3], start: [2]})
