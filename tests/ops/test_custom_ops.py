import pickle

import numpy as np
import pytest
from oracle import load, one_node_model

import flowgraph as fg
from flowgraph import ops

X = np.float32([1, 2])


@pytest.fixture(autouse=True)
def _unregister_afterwards():
    yield
    for op in ops.all_ops():
        if op.remake is not None and op.name == "Mine":
            ops.unregister(op.name, domain=op.domain)


def scaled(x, shift=None, *, factor=2.0):
    """Scales and shifts."""
    return x * factor + (0 if shift is None else shift)


def run(*inputs, engine="auto", **attributes):
    b = fg.GraphBuilder()
    feeds = {b.placeholder("x", each.dtype, each.shape): each for each in inputs}
    result = b.op("Mine", *feeds, **attributes)
    return fg.Session(b.graph, engine).run(result, feeds)


def test_the_schema_comes_from_the_function():
    @ops.register("Mine")
    def mine(x, y=None, *rest, axes: tuple[int, ...], mode="fast", weights: np.ndarray | None = None):
        """Does nothing."""

    schema = ops.lookup("Mine", "custom").schema
    assert [each.arity for each in schema.inputs] == ["single", "optional", "variadic"]
    assert schema.attributes == {
        "axes": ops.Attribute("ints", required=True),
        "mode": ops.Attribute("string", "fast"),
        "weights": ops.Attribute("tensor"),
    }
    assert schema.doc == "Does nothing."


def test_it_runs_in_a_loop_on_every_engine(engine):
    ops.register("Mine", infer=lambda node: [node.inputs[0].type])(scaled)
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", ())
    [y] = b.while_loop(lambda v: v < 100, lambda v: [b.op("Mine", v, 1.0, factor=3.0)], [x])
    assert fg.Session(b.graph, engine).run(y, {x: 1}) == 121


def test_a_loaded_model_gets_the_version_of_its_opset():
    ops.register("Mine", domain="com.example")(scaled)
    ops.register("Mine", domain="com.example", since=3)(lambda x, *, factor=2.0: x / factor)
    for opset, expected in [(1, [4, 8]), (2, [4, 8]), (3, [0.25, 0.5]), (9, [0.25, 0.5])]:
        model, feeds = one_node_model("Mine", [X], opset=opset, domain="com.example", factor=4.0)
        assert fg.Session(load(model)).run(None, feeds)[0].tolist() == expected


def test_it_survives_a_flow_file(tmp_path):
    ops.register("Mine")(scaled)
    b = fg.GraphBuilder()
    b.op("Mine", b.placeholder("x", "float32"), factor=5.0, name="y")
    fg.save(b.graph, tmp_path / "mine.flow")
    assert fg.Session(fg.load(tmp_path / "mine.flow")).run("y", {"x": X}).tolist() == [5, 10]


def test_a_graph_keeps_working_and_pickles_after_unregister():
    ops.register("Mine")(scaled)
    b = fg.GraphBuilder()
    b.op("Mine", b.placeholder("x", "float32"), name="y")
    ops.unregister("Mine")
    for graph in (b.graph, pickle.loads(pickle.dumps(b.graph))):
        assert fg.Session(graph).run("y", {"x": X}).tolist() == [2, 4]
    with pytest.raises(fg.BuildError, match="no op 'Mine'"):
        b.op("Mine", X)


def test_one_version_can_be_removed():
    ops.register("Mine")(scaled)
    ops.register("Mine", since=2)(scaled)
    ops.unregister("Mine", since=2)
    assert ops.lookup("Mine", "custom").since == 1
    with pytest.raises(fg.BuildError, match="not registered at version 2"):
        ops.unregister("Mine", since=2)


def test_duplicates_are_refused_and_built_in_ops_stay():
    ops.register("Mine")(scaled)
    for name, domain in [("Mine", "custom"), ("Add", ""), ("Gather", "ai.onnx"), ("Merge", "flowgraph")]:
        with pytest.raises(fg.BuildError, match="already registered"):
            ops.register(name, domain=domain)(scaled)
    with pytest.raises(fg.BuildError, match="not an op that you registered"):
        ops.unregister("Add", domain="")


def test_a_name_in_two_domains_needs_its_domain():
    ops.register("Mine", domain="a")(scaled)
    ops.register("Mine", domain="b")(scaled)
    with pytest.raises(fg.BuildError, match=r"Write 'a\.Mine'"):
        run(X)
    assert fg.GraphBuilder().op("b.Mine", X).node.kind == "b.Mine"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (scaled, {}, "cannot be the name"),
        ("a.b", {}, "cannot be the name"),
        ("Mine", {"outputs": 0}, "from 1 up"),
        ("Mine", {"signature": "x, y"}, "not a signature"),
        ("Mine", {"types": {"T": ["float32"]}}, "names 'T'"),
        ("Mine", {"types": {"x": ["real"]}}, "not an element type"),
    ],
)
def test_a_bad_registration_is_refused(name, options, message):
    with pytest.raises(fg.BuildError, match=message):
        ops.register(name, **options)(scaled)


def test_nodes_are_held_to_the_signature():
    ops.register("Mine", signature="x: T, shift?: T -> y: T", types={"T": [np.float32, "float64"]})(scaled)
    assert run(X, X).tolist() == [3, 6]
    with pytest.raises(fg.BuildError, match="must be one of float32, float64"):
        run(np.int32([1]))
    with pytest.raises(fg.BuildError, match="same dtype"):
        run(X, np.float64([1]))


def test_a_body_may_depend_on_the_node(engine):
    @ops.register("Mine", expand=True)
    def power(b, x, *, exponent: int):
        return x if exponent == 1 else x * b.op("Mine", x, exponent=exponent - 1)

    assert run(X, exponent=3, engine=engine).tolist() == [1, 8]
    model, _ = one_node_model("Mine", [X], opset=1, domain="custom", exponent=3)
    assert [node.kind for node in load(model).nodes].count("Mul") == 2


@pytest.mark.parametrize(
    ("function", "options", "x", "wanted"),
    [
        (lambda x: x + np.float64(1_700_000_000.25), {}, X, np.array([1_700_000_001.25, 1_700_000_002.25])),
        (lambda x: float(x[0]) + 0.1, {}, X, np.array(1.1)),
        (lambda x: 2**60 + x.astype(int), {}, np.float64([1]), np.array([2**60 + 1])),
        (lambda x: x / 4, {}, np.int32([1]), np.array([0.25])),
        (lambda x: len(x.item()), {}, np.array("abc", object), np.array(3)),
        (lambda x: x > 1, {}, X, np.float32([0, 1])),
        (lambda x: x * np.float64(0.1), {"signature": "x: T -> y: T"}, X, np.float32([0.1, 0.2])),
        (lambda x: x > 1, {"signature": "x -> y: B", "types": {"B": [bool]}}, X, np.array([False, True])),
    ],
)
def test_a_result_is_rounded_only_to_a_declared_dtype(engine, function, options, x, wanted):
    ops.register("Mine", **options)(function)
    np.testing.assert_array_equal(run(x, engine=engine), wanted, strict=True)


def test_arithmetic_on_an_unknown_dtype_is_refused():
    ops.register("Mine", deterministic=False)(lambda: 0.5)
    b = fg.GraphBuilder()
    with pytest.raises(fg.BuildError, match=r"not known.*astype"):
        b.op("Mine") / 2
    assert fg.Session(b.graph).run(b.op("Mine").astype(float) / 2) == 0.25


def test_a_file_keeps_the_dtype_that_it_was_saved_with(tmp_path):
    ops.register("Mine")(scaled)
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float32")
    b.op("Add", b.op("Mine", x), x, name="y")
    fg.save(b.graph, tmp_path / "mine.flow")
    ops.unregister("Mine")
    ops.register("Mine")(lambda x, *, factor=2.0: x.astype("float64") * factor)
    np.testing.assert_array_equal(fg.Session(fg.load(tmp_path / "mine.flow")).run("y", [X]), 3 * X, strict=True)


def test_a_type_rule_reads_static_shapes():
    ops.register("Mine", infer=lambda node: [fg.TensorType(X.dtype, node.inputs[0].shape[::-1])])(lambda x: x.T)
    b = fg.GraphBuilder()
    assert b.op("Mine", b.placeholder("x", "float32", (None, 3))).static_shape == (3, None)
    assert len(b.graph.nodes) == 2


def test_an_attribute_of_any_kind_is_copied():
    ops.register("Mine")(lambda x, *, table: x * table["scales"][0])
    b, table = fg.GraphBuilder(), {"scales": [X.copy()]}
    y = b.op("Mine", b.placeholder("x", "float32"), table=table)
    table["scales"].pop().fill(0)
    assert fg.Session(b.graph).run(y, [X]).tolist() == [1, 4]


def test_several_outputs():
    ops.register("Mine", outputs=2)(lambda x: (x.min(), x.max()))
    assert run(X) == [1, 2]


def test_sequences_go_in_and_out():
    ops.register("Mine")(lambda items: [*items, [7]])
    b = fg.GraphBuilder()
    result = fg.Session(b.graph).run(b.op("Mine", b.op("SequenceConstruct", X)))
    assert [(each.dtype, each.tolist()) for each in result] == [(np.float32, [1, 2]), (np.float32, [7])]


def test_an_op_that_is_not_deterministic_runs_on_every_trip(engine):
    draws = iter(range(100))
    ops.register("Mine", deterministic=False, infer=lambda node: [node.inputs[0].type])(lambda x: next(draws))
    b = fg.GraphBuilder()
    _, total = b.while_loop(lambda i, _: i < 4, lambda i, total: [i + 1, total + b.op("Mine", 0)], [0, 0])
    assert fg.Session(b.graph, engine).run(total) == 0 + 1 + 2 + 3


def test_a_kernel_may_reuse_its_buffer():
    buffer = np.zeros(2, np.float32)
    ops.register("Mine")(lambda x: np.negative(x, out=buffer))
    first = run(X)
    run(X + 1)
    assert first.tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x: np.negative(x, out=x), {}, "read-only"),
        (lambda x: None, {}, "not the float32"),
        (lambda x: x + 1j, {"signature": "x: T -> y: T"}, "not the float32"),
        (lambda x: x + np.float64(0.1), {"deterministic": False}, "would be rounded; `infer=`"),
        (lambda x: x + np.float64(0.1) if x[1] == 2 else x, {}, "would be rounded; `infer=`"),
        (lambda x: x[:1], {"infer": lambda node: [node.inputs[0].type]}, r"its shape is \(1,\)"),
        (lambda x: x, {"outputs": 2}, "a tuple of 2 results"),
        (lambda x: x, {"infer": lambda node: node.inputs[0].type}, "Return a list"),
        (lambda x: x, {"infer": lambda node: 1 / 0}, "ZeroDivisionError"),
    ],
)
def test_a_faulty_op_is_named(function, options, message):
    ops.register("Mine", **options)(function)
    with pytest.raises(fg.Error, match=f"(?s)Mine.*{message}"):
        run(X.copy())
