"""`cond`, `while_loop`, `scan` and `collect`."""

import numpy as np
import pytest

import flowgraph as fg


@pytest.fixture
def b():
    return fg.GraphBuilder()


@pytest.fixture(params=["scheduler", "python"])
def run(request, b):
    def run(fetches, **feeds):
        fg.check(b.graph)
        return [each.tolist() for each in fg.Session(b.graph, request.param).run(fetches, feeds)]

    return run


def test_a_branch_may_return_literals_and_outer_values(b, run):
    p, x = b.placeholder("p", bool, ()), b.placeholder("x", "float32", ())
    results = b.cond(p, lambda: [x, 1, 2], lambda: [0, x, 0.5])
    assert [each.dtype for each in results] == ["float32", "float32", "float64"]
    assert run(results, p=True, x=7) == [7, 1, 2]
    assert run(results, p=False, x=7) == [0, 7, 0.5]


def test_loops_and_branches_nest_and_capture(b, run):
    n = b.placeholder("n", "int64", ())

    def outer(i, total):
        def inner(j, t):
            return [j + 1, b.cond(j % 2 == 0, lambda: t + n * i, lambda: t)]

        return [i + 1, b.while_loop(lambda j, t: j < i, inner, [0, total])[1]]

    total = b.while_loop(lambda i, total: i < n, outer, [0, 0])[1]
    for count in (0, 5):
        assert run([total], n=count) == [sum(count * i for i in range(count) for j in range(0, i, 2))]


def test_variables_update_together_and_may_become_constants(b, run):
    results = b.while_loop(lambda i, x, y, z: i < 3, lambda i, x, y, z: [i + 1, y, x, 9], [0, 1, 2, 0])
    assert run(results) == [3, 2, 1, 9]


def test_scan(b, run):
    xs = b.placeholder("xs", "float64", (None, 2))
    last, (sums, products) = b.scan(lambda s, x: (s + x[0], [s + x[0], x[0] * x[1]]), np.zeros(2), [xs, xs])
    assert run([last, sums, products], xs=[[1, 2], [3, 4]]) == [[4, 6], [[1, 2], [4, 6]], [[1, 4], [9, 16]]]
    assert fg.Session(b.graph).run(sums, {xs: np.zeros((0, 2))}).shape == (0, 2)


def test_scan_without_state_or_without_output(b, run):
    no_state, doubles = b.scan(lambda _, x: (None, x * 2), None, [1, 2, 3])
    total, no_output = b.scan(lambda s, x: (s + x, None), 0, [1, 2, 3])
    assert no_state is None and no_output is None
    assert run([doubles, total]) == [[2, 4, 6], 6]


def test_collect_inside_a_branch_not_taken(b, run):
    p = b.placeholder("p", bool, ())
    result = b.cond(
        p, lambda: b.collect(lambda i: i < 3, lambda i: ([i + 1], [i * i]), [0])[1][0], lambda: b.constant([7])
    )
    assert run([result], p=True) == [[0, 1, 4]]
    assert run([result], p=False) == [[7]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b: b.cond(True, lambda: [1, 2], lambda: [1]), "return 2 and 1 values"),
        (lambda b: b.cond(True, lambda: b.constant(1), lambda: b.constant(1.0)), "dtype"),
        (lambda b: b.while_loop(lambda: True, list, []), "no variables"),
        (lambda b: b.while_loop(lambda v: v < 3, lambda v: [v, v], [0]), "returns 2 values"),
        (lambda b: b.while_loop(lambda v: v < 3, lambda v: [v / 2], [np.int64(0)]), "dtype"),
        (lambda b: b.scan(lambda s, x: s + x, 0, [1, 2]), "must return a pair"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(b, build, message):
    with pytest.raises(fg.BuildError, match=message):
        build(b)
    assert b.graph.nodes == [] and not b.graph.frame_names
