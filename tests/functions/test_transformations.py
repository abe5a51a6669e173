"""`vmap` against a Python loop, and `jvp` and `grad` against each other and against differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import flowgraph as fg
from flowgraph.programs.function import builder_in_use


def op(name, *inputs, **attributes):
    return builder_in_use().op(name, *inputs, **attributes)


def newton(x, y):
    """Its trips depend on `y`."""
    target = 1 + (y * y).sum()
    return fg.while_loop(lambda r: abs(r * r - target) > 1e-13, lambda r: [(r + target / r) / 2], [1 + x[0, 0] ** 2])


def nested_loops(x, y):
    def outer(i, total):
        inner = fg.while_loop(lambda v: (v * v).sum() < 30, lambda v: [v * 1.7 + 0.3], [y + i])[0]
        return [fg.cond(inner[0] > 0, lambda: total + np.sin(inner), lambda: total * x[0])]

    return fg.fori_loop(0, x[0].argmax(), outer, [y])


# Each is a function of a matrix of 3 by 4 and a vector of 4. These are done to all elements at once.
BATCHED = {
    "broadcast": lambda x, y: np.where(x > 0, x * y, np.tanh(y[0])) + np.ones((2, 1, 1)),
    "reductions": lambda x, y: (x.sum(), x.max(-1), (x * y).mean(0, keepdims=True), y.prod(), y[0].sum(), x.argmin(1)),
    "softmax": lambda x, y: (op("Softmax", x, axis=0), op("CumSum", x * y, -1), op("TopK", x, [2])),
    "products": lambda x, y: (x @ y, y @ x.T, y @ y, x.T @ x, x[None] @ y, y @ x.T[None], (x * y) @ x.T),
    "einsum": lambda x, y: (op("Einsum", x, y, equation="ij,j"), op("Einsum", x, y, equation="...j,...j->...")),
    "views": lambda x, y: (x.reshape(-1, 2), x.T, y[:, None].squeeze(1), op("Flatten", x, axis=0)),
    "copied_sizes": lambda x, y: op("Reshape", x, [0, 2, -1]),
    "slices": lambda x, y: (x[1:, ::-2], np.concatenate([x, y[None]]), np.split(y, 2), op("Pad", x, [1, 0, 0, 2])),
    "fills": lambda x, y: (np.broadcast_to(y, (2, 3, 4)), op("Tile", x, [2, 1]), np.ones_like(x) * x.size),
    "triangle": lambda x, y: op("Trilu", x),
    "moves": lambda x, y: op("DepthToSpace", x.T.reshape(1, 4, 3, 1), blocksize=2),
    "gathers": lambda x, y: (x[:, y.argmax()], x[x[:, 0].argmax()], op("Gather", x, op("TopK", y, [2])[1], axis=1)),
    "rows": lambda x, y: x[[2, 0]],
    "gather_nd": lambda x, y: op("GatherND", x, np.stack([y[:3].argmax(), y.argmin()])[None]),
    "elements": lambda x, y: op("GatherElements", x, (x * y).argmax(1)[:, None], axis=1),
    "scatter": lambda x, y: op("ScatterND", x, y[:3].argmax().reshape(1, 1), y[None], reduction="add"),
    "at": lambda x, y: (x.at[1:, ::2].add(y[:2]), x.at[y[:3].argmax()].set(y), x.at[:, y.argmax()].set(y[0])),
    "convolution": lambda x, y: op("Conv", x[None], np.ones((2, 3, 2))) > y[0],
    "gated": lambda x, y: (op("PRelu", x, y), op("SwiGLU", x[0], y) > 0),
    "solve": lambda x, y: op("Solve", x.T @ x + np.eye(4), y[:, None]) > 0,
    "scan": lambda x, y: fg.scan(lambda s, row: (np.sin(s) * row, {"s": s, "sum": row.sum()}), y, x, reverse=True),
    "light_branch": lambda x, y: (lambda v, w: fg.cond(v > 0, lambda: np.sqrt(v) * w, lambda: v * v))(y[0], x[0, 0]),
    "light_vectors": lambda x, y: fg.cond(
        y[0] > 0, lambda: np.stack([np.sqrt(y[0]) * x[0, 1], (x[0] * y[0]).max()]), lambda: x[1, :2] * np.log(-y[0])
    ),
    "branch": lambda x, y: fg.cond(y[0] > 0, lambda: (x @ np.log(y * y[0] * y), 1), lambda: (x[:, 0], 2)),
    "newton": newton,
}  # fmt: skip
# These need a loop over the batch, at least for their derivatives.
LOOPED = {
    "no_rule": lambda x, y: op("Gemm", x.T, y[:, None], transA=1),
    "ragged": lambda x, y: (x[x > 0].sum(), y[: y.argmax()].sum()),
    "nested_loops": nested_loops,
}
FUNCTIONS = BATCHED | LOOPED


def draw(seed, *batch):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(*batch, 3, 4)), rng.normal(size=(*batch, 4))


def leaves(nest):
    return fg.ir.nests.flatten(nest).leaves


def assert_maps(f, arrays, axes, engine):
    single, count = fg.function(f, engine="python"), next(len(x) for x, at in zip(arrays, axes) if at == 0)
    rows = [leaves(single(*(x if at is None else x[i] for x, at in zip(arrays, axes)))) for i in range(count)]
    found = leaves(fg.function(fg.vmap(f, axes), engine=engine)(*arrays))
    for each, expected in zip(found, zip(*rows), strict=True):
        assert_allclose(each, np.stack(expected), rtol=1e-9, atol=1e-11, strict=True)


def scalar(f):
    def loss(x, y):
        return sum(np.sin(each).sum() for each in leaves(f(x, y)) if each.dtype == float) + 0 * y[0]

    return loss


def loops_over_the_batch(graph):
    return any("each" in name for name in graph.frame_names)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_vmap_is_a_python_loop(name, fixed_engine):
    assert_maps(FUNCTIONS[name], draw(0, 5), (0, 0), fixed_engine)


@pytest.mark.parametrize("axes", [(0, None), (None, 0)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_vmap_with_a_shared_argument(name, axes):
    arrays = [x if at == 0 else x[0] for x, at in zip(draw(1, 4), axes)]
    assert_maps(FUNCTIONS[name], arrays, axes, "python")


@pytest.mark.parametrize("name", BATCHED)
def test_a_batch_of_any_length_needs_no_loop(name):
    f = fg.function(fg.vmap(BATCHED[name]), engine="python")
    expected = leaves(f(*draw(0, 3)))
    assert not loops_over_the_batch(f.graph(*draw(0, 3)))
    for count in (2, 0):
        for each, whole in zip(leaves(f(*(x[:count] for x in draw(0, 3)))), expected):
            assert_allclose(each, whole[:count], strict=True)
    assert not loops_over_the_batch(f.graph(*draw(0, 2)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_vmap_of_vmap(name):
    assert_maps(fg.vmap(FUNCTIONS[name], (0, None)), (draw(2, 2, 3)[0], draw(3, 2)[1]), (0, 0), "python")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_vmap_and_grad_commute(name):
    loss, (xs, ys) = scalar(FUNCTIONS[name]), draw(4, 3)
    assert_maps(fg.grad(loss, (0, 1)), (xs, ys), (0, 0), "python")
    each = fg.function(fg.vmap(fg.grad(loss, (0, 1)), (0, None)), engine="python")(xs, ys[0])
    whole = fg.function(fg.grad(lambda x, y: fg.vmap(loss, (0, None))(x, y).sum(), (0, 1)), engine="python")(xs, ys[0])
    assert_allclose(whole[0], each[0], atol=1e-10)
    assert_allclose(whole[1], each[1].sum(0), atol=1e-10)


def assert_derivatives_agree(loss, point, direction, engine):
    def all_ways(x, y, dx, dy):
        by_x, by_y = fg.grad(loss, (0, 1))(x, y)
        return *fg.jvp(loss, (x, y), (dx, dy)), (by_x * dx).sum() + (by_y * dy).sum()

    value, forward, reverse = fg.function(all_ways, engine=engine)(*point, *direction)
    plain = fg.function(loss, engine="python")
    above, below = (plain(*(x + h * d for x, d in zip(point, direction))) for h in (1e-6, -1e-6))
    assert_allclose(value, plain(*point), rtol=1e-9, atol=1e-12)
    assert_allclose(forward, reverse, rtol=1e-9, atol=1e-10)
    assert_allclose(forward, (above - below) / 2e-6, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_jvp_grad_and_differences_agree(name, fixed_engine):
    assert_derivatives_agree(scalar(FUNCTIONS[name]), draw(5), draw(6), fixed_engine)


# Each takes a function from a vector and a matrix to a vector, and gives another.
WRAPPERS = [
    lambda f: lambda v, x: np.tanh(f(v, x) @ x.T @ x / 4),
    lambda f: lambda v, x: fg.cond(v[0] > 0, lambda: f(v, x), lambda: v * x[1]),
    lambda f: lambda v, x: fg.fori_loop(0, v[:3].argmax(), lambda i, w: [f(w, x) + x[i]], [v])[0],
    lambda f: lambda v, x: fg.scan(lambda w, row: (f(w, x) * row, w), v, x[:2])[1].sum(0),
    lambda f: lambda v, x: fg.vmap(f, (0, None))(x[:2] * v, x).mean(0),
    lambda f: lambda v, x: fg.grad(lambda w: np.sin(f(w, x)).sum())(v),
    lambda f: lambda v, x: fg.jvp(lambda w: f(w, x), [v], [x[0]])[1],
]


@settings(max_examples=12)
@given(
    st.lists(st.sampled_from(range(len(WRAPPERS))), min_size=2, max_size=2), st.sampled_from(fg.exec.session.ENGINES)
)
def test_transformations_and_loops_nest(choices, engine):
    def f(v, x):
        return np.sin(v) * x[2]

    for choice in choices:
        f = WRAPPERS[choice](f)
    assert_maps(lambda x, y: f(y, x), draw(7, 3), (0, 0), engine)
    assert_derivatives_agree(lambda x, y: f(y, x).sum(), draw(8), draw(9), engine)


def test_elements_that_are_not_active_neither_fail_nor_loop_for_ever(engine):
    table = np.array([3, 1, 0, 2])

    def f(i, n):
        looked_up = fg.cond(i < 4, lambda: fg.asarray(table)[i] // n, lambda: -1)
        counted = fg.cond(i % 2 == 0, lambda: fg.while_loop(lambda k: k != 0, lambda k: [k - 2], [i])[0], lambda: i)
        walked = fg.while_loop(lambda k, s: k < 4, lambda k, s: [k + 1, s + fg.asarray(table)[k]], [i, 0])[1]
        return looked_up, counted, walked

    assert_maps(f, (np.array([9, 0, 3, 6]), np.array([0, 1, 2, 0])), (0, 0), engine)
    assert_maps(f, (np.array([9, 5]), np.array([0, 0])), (0, 0), engine)
    with pytest.raises(fg.RunError, match=r"test_transformations\.py"):
        fg.function(fg.vmap(f), engine=engine)(np.array([9, 1]), np.array([1, 0]))


def test_an_element_that_has_finished_puts_no_nan_into_a_gradient(engine):
    def f(x, a):
        return fg.while_loop(lambda v: v > 0, lambda v: [np.sqrt(v) * a - 1], [x])[0]

    xs = np.array([-1.0, 0.5, 30.0])
    expected = [fg.grad(f, (0, 1))(x, 1.1) for x in xs]
    found = fg.function(fg.grad(lambda xs, a: fg.vmap(f, (0, None))(xs, a).sum(), (0, 1)), engine=engine)(xs, 1.1)
    assert_allclose(found[0], [each[0] for each in expected], equal_nan=False)
    assert_allclose(found[1], sum(each[1] for each in expected), equal_nan=False)


def test_a_check_holds_for_each_element(engine):
    def f(x):
        return builder_in_use().identity(x, control=op("Assert", x > 0))

    mapped = fg.function(fg.vmap(lambda x: fg.cond(x > -5, lambda: f(x), lambda: x)), engine=engine)
    assert mapped(np.array([1, -7])).tolist() == [1, -7]
    with pytest.raises(fg.RunError, match="Assert"):
        mapped(np.array([1, -2]))


def test_each_element_has_its_own_random_draw():
    assert len(set(fg.vmap(lambda x: x + op("RandomUniform", shape=[1])[0])(np.zeros(5, "float32")).tolist())) == 5


def test_axes_follow_the_nests():
    x, y = draw(0)
    found = fg.vmap(lambda p, k: {"a": p["x"] * p["y"] * k, "b": 1}, ({"x": 1, "y": 0}, None), {"a": -1, "b": 0})(
        {"x": x, "y": y}, 2
    )
    assert_allclose(found["a"], x * y * 2)
    assert found["b"].tolist() == [1] * 4


def test_vmap_in_a_loop_whose_shapes_change(engine):
    def f(x):
        return fg.fori_loop(0, 3, lambda i, v: [np.concatenate([v, fg.vmap(lambda e: (e * v).sum())(v)])], [x])[0]

    expected = np.array([0.5])
    for _ in range(3):
        expected = np.concatenate([expected, expected * expected.sum()])
    assert_allclose(fg.function(f, engine=engine)(np.array([0.5])), expected)


def test_lengths_that_vary_must_still_agree(engine):
    add = fg.function(fg.vmap(lambda x, y: x + y), engine=engine)
    assert [add(np.ones(n), np.ones(n)).sum() for n in (2, 3)] == [4, 6]
    with pytest.raises(fg.RunError, match="one_length"):
        add(np.ones(3), np.ones(1))


def test_a_loop_does_not_copy_large_tensors_to_set_elements_aside():
    def first_above(row, bound):
        return fg.while_loop(lambda i: row[i] <= bound, lambda i: [i + 1], [0])[0]

    rows, f = np.arange(300).reshape(3, 100), fg.function(fg.vmap(first_above))
    assert f(rows, np.array([5, 0, 250])).tolist() == [6, 0, 51]
    assert loops_over_the_batch(f.graph(rows, np.zeros(3, int)))


def test_jvp_records_nothing():
    graph = fg.function(lambda x, y: fg.jvp(newton, (x, y), (x, y))).graph(*draw(0))
    assert len(graph.frame_names) == 1 and not any("List" in node.kind for node in graph.nodes)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda: fg.vmap(np.add)(np.ones(2), np.ones(3)), r"lengths \[2, 3\]"),
        (lambda: fg.vmap(np.sin)(1.0), "needs axis 0"),
        (lambda: fg.vmap(np.sin, None)(np.ones(2)), "no argument to slice"),
        (lambda: fg.vmap(np.add, (0,))(np.ones(2), np.ones(2)), "in_axes"),
        (lambda: fg.vmap(np.sin, out_axes=2)(np.ones(2)), "needs axis 2"),
        (lambda: fg.vmap(3), "Python function"),
        (lambda: fg.jvp(np.sin, [1.0], [1.0, 2.0]), "same form"),
        (lambda: fg.jvp(np.sin, [1], [1]), "by floats"),
        (lambda: fg.jvp(np.sin, [np.ones(3)], [np.ones(1)]), "shape_of_its_primal"),
    ],
)
def test_mistakes_are_explained(program, message):
    with pytest.raises(fg.Error, match=message):
        program()
