"""`tensor.shape` holds integers where they are certain, and tensors elsewhere."""

import numpy as np
import pytest

import flowgraph as fg

X = np.arange(24.0).reshape(2, 3, 4)


@pytest.mark.parametrize("declared", [X.shape, ("batch", 3, None), (None,) * 3])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.ravel()[x.shape[0] :],
        lambda x: x.sum() / x.shape[-1],
        lambda x: x.ravel().reshape(x.shape),
        lambda x: x.reshape(*x.shape[:-2], -1),
        lambda x: x.reshape(x.shape[1:] + (-1,)),  # noqa: RUF005
        lambda x: x.reshape((1,) + x.shape[::-1]),  # noqa: RUF005
        lambda x: np.broadcast_to(x[0, 0, 0], x.shape[:2]) * len(x.shape),
    ],
)
def test_it_acts_as_numpys(engine, declared, function):
    b = fg.GraphBuilder()
    result = function(b.placeholder("x", "float64", declared))
    np.testing.assert_array_equal(fg.Session(b.graph, engine).run(result, [X]), function(X), strict=True)


def test_an_unknown_rank_gives_single_sizes():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64")
    assert fg.Session(b.graph).run([x.shape[0], x.shape[-1], x.shape[-2]], [X]) == [2, 4, 3]
    with pytest.raises(fg.BuildError, match=r"rank .* is not known"):
        x.shape[1:]


def test_looking_at_it_changes_nothing():
    b = fg.GraphBuilder()
    y = -b.placeholder("x", "float64", (None, 3))
    assert (y.shape[1], y.shape[1:], len(y.shape), str(y.shape), y.shape == ()) == (3, (3,), 2, "(?, 3)", False)
    assert len(b.graph.nodes) == 2
    rows, _ = y.shape
    assert rows is y.shape[0] and rows.type == fg.TensorType(np.dtype("int64"), ())
    assert [each.name for each in b.graph.outputs] == [y.name]
    assert b.placeholder("alike", "int8", y.shape).static_shape == (None, 3)
    with pytest.raises(fg.BuildError, match="cannot be compared"):
        assert y.shape == (2, 3)


def test_a_size_that_a_loop_keeps_is_an_integer(engine):
    b, calls = fg.GraphBuilder(), []

    def body(v):
        calls.append(v.shape)
        return [v + np.ones(v.shape, "float32") / v.shape[0]]

    [result] = b.while_loop(lambda v: v.sum() < 3, body, [b.placeholder("x", "float32", (2,))])
    assert calls == [(2,)]
    assert fg.Session(b.graph, engine).run(result, [[0, 0]]).tolist() == [1.5, 1.5]


def test_a_size_that_a_loop_changes_is_a_tensor(engine):
    b = fg.GraphBuilder()

    def body(rows):
        return [np.concatenate([rows, np.ones((1, rows.shape[1])) * rows.shape[0]])], [(rows * 2).shape[0]]

    [rows], [sizes] = b.collect(lambda rows: rows.shape[0] < 4, body, [np.zeros((1, 2))])
    got = fg.Session(b.graph, engine).run([rows, sizes], max_iterations=9)
    assert [each.tolist() for each in got] == [[[0, 0], [1, 1], [2, 2], [3, 3]], [1, 2, 3]]
    assert sum(node.kind == "flowgraph.LoopCond" for node in b.graph.nodes) == 1


def test_a_size_that_only_an_outer_loop_changes(engine):
    b = fg.GraphBuilder()

    def outer(i, v, total):
        add = lambda j, w, t: [j + 1, w, b.cond(j >= 0, lambda: t + w.shape[0], lambda: t)]  # noqa: E731
        return [i + 1, np.concatenate([v, v]), b.while_loop(lambda j, *_: j < 2, add, [0, v, total])[2]]

    total = b.while_loop(lambda i, *_: i < 3, outer, [0, np.ones(1), 0])[2]
    assert fg.Session(b.graph, engine).run(total) == 2 * (1 + 2 + 4)


@pytest.mark.parametrize("awaits", [True, False])
def test_a_size_in_a_hand_wired_loop(engine, awaits):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", (1,))
    start = b.enter(x, "grow")
    value = b.merge([start, fg.PENDING if awaits else start])
    stay, leave = b.switch(value, (-value).shape[0] > 5)
    assert x.shape == (1,)
    b.update_input(value.node, 1, b.next_iteration(np.concatenate([stay, stay])))
    assert len(fg.Session(b.graph, engine).run(b.exit(leave), [[1]], max_iterations=9)) == 8
