"""Shapes that can never match."""

import numpy as np
import pytest

import flowgraph as fg

CLASHES = [
    lambda x: x + np.ones(4),
    lambda x: np.where(x > 0, x, np.ones((2, 2))),
    lambda x: x @ np.ones((4, 2)),
    lambda x: np.concatenate([x, np.ones((1, 4))]),
    lambda x: x[0].reshape(2, 2),
    lambda x: x[0].reshape(2, -1),
]


@pytest.fixture
def b():
    return fg.GraphBuilder()


@pytest.fixture
def x(b):
    return b.placeholder("x", "float64", (None, 3))


@pytest.mark.parametrize("clash", CLASHES)
def test_on_every_path_it_is_refused_at_its_line(b, x, clash):
    [after] = b.while_loop(lambda v: v.sum() < 9, lambda v: [v + 1], [x])
    for attempt in (lambda: clash(x), lambda: clash(after), lambda: fg.vmap(clash)(x[None])):
        with pytest.raises(fg.BuildError, match=rf"test_clashes.py:{clash.__code__.co_firstlineno}\): it can never"):
            attempt()


@pytest.mark.parametrize("clash", CLASHES)
def test_where_a_run_may_not_come_it_is_left_to_the_run(b, x, clash, engine):
    p = b.placeholder("p", bool, ())
    if_false, if_true = b.switch(x, p)
    results = [
        b.cond(p, lambda: clash(x).sum(), lambda: x.sum()),
        b.merge([if_false.sum(), clash(if_true).sum()]),
        b.while_loop(lambda v: p, lambda v: [clash(x).sum()], [3.0])[0],
    ]
    session = fg.Session(b.graph, engine)
    assert session.run(results, {x: np.ones((1, 3)), p: False}) == [3, 3, 3]
    with pytest.raises(fg.RunError, match="test_clashes"):
        session.run(results[0], {x: np.ones((1, 3)), p: True})


def test_an_open_size_may_match_anything(b, x):
    y = np.concatenate([x.T @ np.ones((5, 2)), (x + np.ones((5, 1))).T], axis=1)
    assert fg.Session(b.graph).run(y, {x: np.ones((5, 3))}).shape == (3, 7)
