"""`fg.function`, and the loops, nests and arrays of programs."""

import copy
import pickle
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import flowgraph as fg

Pair = namedtuple("Pair", "low high")
f32 = np.float32


@pytest.fixture
def function(engine):
    return partial(fg.function, engine=engine)


def test_nests_go_through_arguments_loops_branches_and_results(function):
    def f(state, n, *, by):
        def trip(i, s):
            pair = fg.cond(i % 2 == 0, lambda: Pair(s["pair"].high, s["pair"].low), lambda: s["pair"])
            return [{"pair": pair, "total": (s["total"][0] + by * pair.low, None)}]

        return fg.fori_loop(0, n, trip, [state])[0]

    result = function(f)({"total": (0.0, None), "pair": Pair(1.0, 2.0)}, 3, by=10.0)
    assert result == {"total": (50, None), "pair": Pair(1, 2)} and type(result["pair"]) is Pair


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_over_nests(function, reverse):
    def f(a, b):
        return fg.scan(lambda s, x: (s + x["a"] * x["b"], {"s": s, "no": None}), 0, {"a": a, "b": b}, reverse=reverse)

    last, ys = function(f)(np.array([1, 2, 3]), np.array([1, 10, 100]))
    assert last == 321 and ys["no"] is None
    assert ys["s"].tolist() == ([320, 300, 0] if reverse else [0, 1, 21])


def test_scan_with_a_length(function):
    powers = function(lambda n: fg.scan(lambda s, _: (s * 2, s), 1, length=n)[1])
    assert powers(4).tolist() == [1, 2, 4, 8] and powers(0).shape == (0,)
    total = function(lambda xs, n: fg.scan(lambda s, x: (s + x, None), 0, xs, length=n)[0])
    assert total(np.arange(4), 4) == 6
    with pytest.raises(fg.RunError, match="xs_must_have_the_length"):
        total(np.arange(4), 3)


@pytest.mark.parametrize("first", [0, 1.5])
@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
@pytest.mark.parametrize(
    "step",
    [
        lambda i, s, x: s + x,
        lambda i, s, x: s * 0.5 + x,
        lambda i, s, x: s + i * x,
        lambda i, s, x: s / 2,
        lambda i, s, x: np.maximum(s, x),
        lambda i, s, x: x,
    ],
)
def test_a_number_in_init_gets_the_dtype_that_it_would_in_python(first, dtype, step):
    xs, expected = np.arange(1, 4, dtype=dtype), first
    for i in range(3):
        expected = step(i, expected, xs[i])
    f = fg.function(lambda xs: fg.fori_loop(0, 3, lambda i, s: [step(i, s, xs[i])], [first])[0], engine="python")
    if np.asarray(expected).dtype.kind == "i" and first == 1.5:
        with pytest.raises(fg.BuildError, match="dtype"):
            f(xs)
    else:
        assert_array_equal(f(xs), expected, strict=True)


def test_a_number_takes_its_dtype_through_a_branch(function):
    def f(xs):
        return fg.scan(lambda s, x: (fg.cond(x > 1, lambda: s + x, lambda: s), None), 0, xs)[0]

    assert_array_equal(function(f)(f32([1, 2, 3])), f32(5), strict=True)


def test_a_python_integer_compares_exactly_and_must_fit_to_be_added(function):
    x = np.uint8([1, 200])
    assert function(lambda x, n: x < n)(x, 300).all()
    add = function(lambda x, n: x + n)
    assert_array_equal(add(x, 3), x + 3, strict=True)
    for n in (300, -1):
        with pytest.raises(fg.RunError, match="must_fit_in_uint8"):
            add(x, n)


def test_sizes_that_have_varied_cost_no_new_graph_or_code(compiled):
    traced = []

    @fg.function(engine="native", strict=True)
    def mean(x):
        traced.append(x.static_shape)
        return x.sum(0) / x.shape[0]

    for n in (3, 4, 5, 100, 3):
        assert_array_equal(mean(np.ones((n, 2), f32)), np.ones(2, f32), strict=True)
    assert traced == [(3, 2), (None, 2)] and len(compiled) == 2


def test_a_function_that_needs_its_sizes_gets_a_graph_for_each():
    f = fg.function(lambda x: sum(x[i] for i in range(x.shape[0])))
    assert [f(np.arange(n)) for n in (2, 3, 4, 3)] == [1, 3, 6, 3]


def test_each_kind_of_arguments_has_its_own_graph():
    f = fg.function(lambda x, how="same": -x if how == "negated" else x if how == "same" else how(x))
    assert [f(2), f(2.5), f(2, "negated"), f(2, how="negated"), f(4.0, np.sqrt)] == [2, 2.5, -2, -2, 2]
    assert f(np.ones((2, 2), f32)).dtype == f32 and f(np.ones((2, 2), ">f8")).tolist() == [[1, 1], [1, 1]]


def test_the_graph_saves_and_takes_nests_of_feeds_and_fetches(tmp_path):
    f = fg.function(lambda p, x: {"y": p["w"] * x + p["c"], "x": x})
    fg.save(f.graph({"w": 2.0, "c": 1.0}, 3.0), tmp_path / "f.flow")
    session = fg.Session(fg.load(tmp_path / "f.flow"))
    for _ in range(2):
        assert session.run({"a": ["output/y"]}, {"p": {"w": 2, "c": 1}, "x": 3}) == {"a": [7]}
        assert session.run(Pair("output/y", "x"), {("p/w", ("p/c", "x")): (2, (1, 3))}).low == 7
    with pytest.raises(fg.FeedError, match="tuple of 2 values"):
        session.run("output/y", {("p/w", "p/c"): 1})


def test_map_and_the_debugger_take_nests():
    b = fg.GraphBuilder()
    x, y = b.placeholder("x", int, ()), b.placeholder("y", int, ())
    session, fetches, feeds = fg.Session(b.graph), {"sum": [x + y]}, {(x, y): (1, 2)}
    with ThreadPoolExecutor(1) as executor:
        assert list(session.map(fetches, [feeds], executor)) == [{"sum": [3]}]
    assert session.debug(fetches, feeds).results() == {"sum": [3]}


def test_functions_call_each_other_and_work_on_a_builder():
    double = fg.function(lambda x: fg.while_loop(lambda v: v < 10, lambda v: [v * 2], [x])[0])
    assert fg.function(lambda x: double(x) + double(3))(1) == 28
    b = fg.GraphBuilder()
    assert fg.Session(b.graph).run(double(b.placeholder("x", "int32", ())), {"x": 5}) == 10


def test_an_array_is_a_tensor_in_a_function_that_another_calls():
    pick = fg.function(lambda table, i: table[i])
    assert fg.function(lambda i: pick(np.array([5, 6]), i))(1) == 6


def test_a_transformation_by_itself_sees_outer_variables_change():
    scale = np.ones(())
    slope = fg.grad(lambda x: scale * x)
    assert slope(1.0) == 1
    scale[...] = 2
    assert slope(1.0) == 2


def test_outside_a_graph_things_run_at_once():
    assert fg.fori_loop(0, 4, lambda i, s: [s + i], [0]) == [6]
    assert_array_equal(fg.zeros(2), np.zeros(2), strict=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda xp, n: xp.zeros((n, 2)),
        lambda xp, n: xp.ones(n, "int32"),
        lambda xp, n: xp.full(n + 1, np.inf),
        lambda xp, n: xp.full((2, n), n),
        lambda xp, n: xp.full((n, 2), [1, 2], "float32"),
        lambda xp, n: xp.arange(n),
        lambda xp, n: xp.arange(n, 0, -0.5),
        lambda xp, n: xp.arange(1, n, dtype="float32"),
        lambda xp, n: xp.eye(n),
        lambda xp, n: xp.eye(2, n, 1, "int32"),
        lambda xp, n: xp.asarray([[n, 1], [2.5, -n]]),
        lambda xp, n: xp.asarray([1, 2], "float32"),
    ],
)
def test_arrays_are_made_as_numpy_makes_them(make, fixed_engine):
    f = fg.function(lambda n: make(fg, n), engine=fixed_engine)
    for n in (3, 0):
        assert_array_equal(f(n), make(np, n), strict=True)


def test_a_gradient_in_a_loop_fits_a_line(function):
    def fit(x, y):
        def step(i, p):
            g = fg.grad(lambda p: ((x @ p["w"] + p["c"] - y) ** 2).mean())(p)
            return [{k: p[k] - 0.2 * g[k] for k in p}]

        return fg.fori_loop(0, 100, step, [{"w": fg.zeros(x.shape[1]), "c": 0.0}])[0]

    x = np.random.default_rng(0).normal(size=(50, 2))
    found = function(fit)(x, x @ [1, -2] + 3)
    assert_allclose([*found["w"], found["c"]], [1, -2, 3], rtol=1e-6)


def test_the_options_of_grad():
    (value, aux), slopes = fg.value_and_grad(lambda x, y: (x * y * y, {"x": x}), (0, 1), has_aux=True)(2.0, 3.0)
    assert (value, aux, slopes) == (18, {"x": 2}, (9, 12))
    assert fg.grad(lambda x: x * fg.stop_gradient({"x": x})["x"])(3.0) == 3
    assert fg.grad(fg.grad(lambda x: x**3))(2.0) == 12
    assert fg.function(lambda x: fg.grad(lambda w: w * x)(x))(5.0) == 5


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda: fg.while_loop(lambda s: True, lambda s: [{"b": 1}], [{"a": 1}]), "starts as .*'a'"),
        (lambda: fg.while_loop(lambda s: True, lambda s: [[s[1], s[0]]], [[1, 2]]), "start from a tuple"),
        (lambda: fg.cond(True, lambda: {"a": 1}, lambda: (1, 2)), "same nest"),
        (lambda: fg.fori_loop(0, 2.5, lambda i, s: [s], [0]), "must be integers"),
        (lambda: fg.fori_loop(0, 2, lambda i, s: [s, s], [0]), "returns 2 values, but the loop has 1"),
        (lambda: fg.scan(lambda s, x: (s, x), 0), "`xs` or `length`"),
        (lambda: fg.function(lambda x: {x})(1), "cannot be a result: .* dicts and named tuples"),
        (lambda: fg.grad(lambda x: np.sin(x))(3), "by floats, but an argument is <tensor 'x': int64"),
        (lambda: fg.grad(lambda x: x)(np.ones(2)), "scalar"),
        (lambda: fg.grad(lambda x: x, 1)(1.0), "argnums"),
        (lambda: fg.function(lambda x: x)(object()), "cannot be an argument"),
        (lambda: fg.function(lambda x: x, engine="fast"), "no engine"),
    ],
)
def test_mistakes_are_explained(program, message):
    with pytest.raises(fg.Error, match=message):
        program()


@fg.function
def doubled(x):
    return x * 2


def test_functions_pickle_and_copy_without_their_graphs():
    sine = fg.function(np.sin, engine="scheduler")
    assert doubled(2) == 4 and sine(0.5) == np.sin(0.5)
    assert pickle.loads(pickle.dumps(doubled)) is copy.deepcopy(doubled) is doubled
    assert pickle.loads(pickle.dumps(sine))(1.5) == np.sin(1.5)
    assert copy.deepcopy(fg.function(lambda x: x + 1))(1) == 2


def test_a_method_gets_its_instance_as_an_argument():
    class Line(NamedTuple):
        slope: float

        @fg.function
        def at(self, x):
            return self.slope * x

    class Plain:
        @fg.function
        def at(self, x):
            return x

    assert [Line(2.0).at(3), Line(5.0).at(3)] == [6, 15]
    with pytest.raises(fg.FeedError, match=r"`fg.function\(instance.method\)`"):
        Plain().at(3)
