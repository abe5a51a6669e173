"""Loop, If, Scan and SequenceMap, against onnxruntime wherever it runs them."""

import numpy as np
import pytest
from onnx_text import assert_agrees, parse, run
from oracle import load

import flowgraph as fg

X = np.array([1, 2], np.float32)
CONDITIONS = {
    "passed on": "go = Identity(going)",
    "constant": "go = Constant <value = bool {1}> ()",
    "outer": "go = Identity(start)",
    "false": "go = Constant <value = bool {0}> ()",
    "computed": "sum = ReduceSum <keepdims = 0> (next) go = Less(sum, limit)",
}


def loop(slots, condition):
    return parse(f"""
        g (int64 n, bool start, float[2] x) => (float[2] last, float[?, 2] all) <float limit = {{20}}> {{
          last, all = Loop({slots}, x) <
          body = b (int64 i, bool going, float[2] v) => (bool go, float[2] next, float[2] y) {{
            next = Add(v, v)
            y = Identity(v)
            {CONDITIONS[condition]}
          }}>
        }}""")


def variables(graph):
    return [node.outputs[0].type for node in graph.nodes if node.kind == "flowgraph.Merge"]


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("slots", ["n, start", 'n, ""'])
@pytest.mark.parametrize(("n", "start"), [(5, True), (2, True), (5, False), (0, True), (-3, True)])
def test_loop_with_a_trip_count(slots, condition, n, start):
    assert_agrees(loop(slots, condition), {"n": np.array(n), "start": np.array(start), "x": X})


@pytest.mark.parametrize("slots", ['"", start', '"", ""'])
@pytest.mark.parametrize("start", [True, False])
def test_loop_without_a_trip_count(slots, start):
    assert_agrees(loop(slots, "computed"), {"n": np.array(0), "start": np.array(start), "x": X})


@pytest.mark.parametrize(
    ("slots", "condition", "extra"),
    [
        ("n, start", "passed on", ["int64[]"]),
        ("n, start", "outer", ["int64[]"]),
        ('n, ""', "constant", ["int64[]"]),
        ('"", start', "computed", ["bool[]"]),
        ("n, start", "computed", ["int64[]", "bool[]"]),
    ],
)
def test_a_loop_carries_only_what_it_needs(slots, condition, extra):
    assert list(map(str, variables(load(loop(slots, condition))))) == [*extra, "float32[2]", "list<float32[2]>"]


def test_a_value_that_the_body_passes_on_is_not_carried():
    model = parse("""
        g (int64 n, float[2] x) => (float[2] same, float[2] total) {
          same, total = Loop(n, "", x, x) <
          body = b (int64 i, bool c, float[2] k, float[2] t) => (bool d, float[2] k2, float[2] t2) {
            d = Identity(c)  k2 = Identity(k)  t2 = Add(t, k2)
          }>
        }""")
    assert len(variables(load(model))) == 2
    assert_agrees(model, {"n": np.array(3), "x": X})


def test_a_constant_condition_can_be_fed():
    model = parse("""
        g (int64 n) => (int64[?] all) <bool start = {1}> {
          all = Loop(n, start) <body = b (int64 i, bool c) => (bool d, int64 y) { d = Identity(c)  y = Identity(i) }>
        }""")
    assert run(model, {"n": 3})[0].tolist() == [0, 1, 2]
    assert run(model, {"n": 3, "start": False})[0].tolist() == []


def test_counts_and_conditions_of_rank_one():
    model = parse("""
        g (int64[1] n, bool[1] start) => (int64[?, 1] all) {
          all = Loop(n, start) <body = b (int64[1] i, bool[1] c) => (bool[1] d, int64[1] y) <int64 two = {2}> {
            small = Less(i, two)  d = And(small, c)  y = Identity(i)
          }>
        }""")
    assert_agrees(model, {"n": np.array([9]), "start": np.array([True])})


def test_a_condition_whose_rank_changes_between_trips():
    model = parse("""
        g (float x, bool start) => (float[] last) <float[1] step = {1}, float limit = {3}> {
          last = Loop("", start, x) <body = b (int64 i, bool c, float[] v) => (bool[] d, float[] next) {
            d = Less(v, limit)  next = Add(v, step)
          }>
        }""")
    assert run(model, {"x": 0, "start": True})[0].tolist() == [4]


NESTED = """
    g (int64 n, float[2] x) => (float[2] y, float[?, ?, 2] all) {
      y, all = Loop(n, "", x) <body = outer (int64 i, bool c, float[2] v) => (bool d, float[2] w, float[?, 2] rows) {
        d = Identity(c)
        w, rows = Loop(n, "", v) <body = inner (int64 j, bool c, float[2] v) => (bool e, float[2] next, float[2] row) {
          e = Identity(c)
          before = Less(j, i)
          next = If(before) <
            then_branch = t () => (float[2] r) { r = Add(v, x) },
            else_branch = e () => (float[2] r) { r = Constant <value = float[2] {7, 8}> () }>
          row = Identity(next)
        }>
      }>
    }"""


def test_nested_subgraphs_read_outer_values_and_hide_outer_names():
    assert_agrees(parse(NESTED), {"n": np.array(3), "x": X})


def test_inner_values_keep_their_names():
    graph = load(parse(NESTED))
    assert {"v", "v_1", "r", "r_1", "before"} <= graph.aliases.keys()
    trace = fg.Session(graph).trace(["y"], {"n": 3, "x": X}, watch=["i", "before"])
    assert trace.values("i") == [0, 1, 2]
    assert sum(trace.values("before")) == 3


def test_an_inner_value_leaves_a_later_outer_one_its_name():
    model = parse("""
        g (bool p, float[2] x) => (float[2] y) {
          y = If(p) <
            then_branch = t () => (float[2] y) { y = Neg(x) },
            else_branch = e () => (float[2] y) { y = Abs(x) }>
        }""")
    assert load(model).value("y").node.kind == "flowgraph.Merge"


def test_the_branch_not_taken_does_not_run():
    model = parse("""
        g (bool[1] p, float[2] x) => (float[] y) {
          y = If(p) <
            then_branch = t () => (float[] r) <int64[1] three = {3}> { r = Reshape(x, three) },
            else_branch = e () => (float[] r) { r = ReduceSum <keepdims = 0> (x) }>
        }""")
    assert run(model, {"p": [False], "x": X}) == [3]
    with pytest.raises(fg.RunError, match="Reshape"):
        run(model, {"p": [True], "x": X})


def scan(attributes):
    return parse(f"""
        g (float[2] s, float[?, ?] a, float[?, ?] b) => (float[2] last, float[?, ?] ys) {{
          last, ys = Scan <num_scan_inputs = 2, {attributes}
            body = b (float[2] t, float[2] p, float[2] q) => (float[2] u, float[2] y) {{
              m = Mul(t, p)  u = Add(m, q)  y = Neg(u)
            }}
          > (s, a, b)
        }}""")


@pytest.mark.parametrize("axis", [0, 1, -1, -2])
@pytest.mark.parametrize("direction", [0, 1])
def test_scan_axes_and_directions(axis, direction):
    model = scan(
        f"scan_input_axes = [0, -1], scan_input_directions = [{direction}, 1], "
        f"scan_output_axes = [{axis}], scan_output_directions = [{direction}],"
    )
    data = np.arange(6, dtype=np.float32)
    assert_agrees(model, {"s": X, "a": data.reshape(3, 2), "b": data.reshape(2, 3)})


def test_scan_over_nothing():
    last, ys = run(scan(""), {"s": X, "a": np.zeros((0, 2)), "b": np.zeros((0, 2))})
    assert (last.tolist(), ys.shape) == ([1, 2], (0, 2))


def test_scan_over_unequal_lengths_fails():
    with pytest.raises(fg.RunError):
        run(scan(""), {"s": X, "a": np.zeros((2, 2)), "b": np.zeros((3, 2))})


@pytest.mark.parametrize("lengths", ["lengths", '""'])
@pytest.mark.parametrize("direction", [0, 1])
def test_scan_of_opset_8(lengths, direction):
    text = f"""
        g (int64[2] lengths, float[2, 2] s, float[2, 3, 2] x) => (float[2, 2] last, float[2, 3, 2] ys) {{
          last, ys = Scan <num_scan_inputs = 1, directions = [{direction}],
            body = b (float[2] t, float[2] p) => (float[2] u, float[2] y) {{ u = Add(t, p)  y = Identity(u) }}
          > ({lengths}, s, x)
        }}"""
    x = np.arange(12, dtype=np.float32).reshape(2, 3, 2)
    assert_agrees(parse(text, opset=8), {"lengths": np.array([3, 2]), "s": np.ones((2, 2), np.float32), "x": x})


@pytest.mark.parametrize("sequence", [[], [X, np.ones(5, np.float32)]])
def test_sequence_map(sequence):
    model = parse("""
        g (seq(float[?]) xs, float k) => (seq(float[?]) ys, seq(int64) sizes) {
          ys, sizes = SequenceMap <body = b (float[?] x, float f) => (float[?] y, int64 n) {
            y = Mul(x, f)  n = Size(x)
          }> (xs, k)
        }""")
    ys, sizes = run(model, {"xs": sequence, "k": 2})
    assert [y.tolist() for y in ys] == [(2 * x).tolist() for x in sequence]
    assert sizes == [x.size for x in sequence]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('y = Loop(n, "", x) <body = b (int64 i) => (int64 j) { j = Identity(i) }>', "needs 3 inputs"),
        ("y = Loop(n)", "needs the attribute 'body'"),
        ("y = Scan <num_scan_inputs = 2, body = b (float v) => (float w) { w = Neg(v) }> (x)", "num_scan_inputs is 2"),
        ("y = If(n) <then_branch = t () => (float[2] x) {}, else_branch = e () => (float[2] x) {}>", "must be bool"),
    ],
)
def test_malformed_control_flow(node, message):
    with pytest.raises(fg.FileError, match=message):
        load(parse(f"g (int64 n, float[2] x) => (float[2] y) {{ {node} }}"))


def nested_loops(depth):
    nodes = "y = Neg(x)"
    for _ in range(depth):
        nodes = f"""y = Loop(n, "", x) <
            body = b (int64 i, bool c, float[2] x) => (bool c, float[2] y) {{ {nodes} }}>"""
    return f"g (int64 n, float[2] x) => (float[2] y) {{ {nodes} }}"


def test_subgraphs_nest_as_deep_as_protobuf_allows():
    assert run(parse(nested_loops(30)), [1, X])[0].tolist() == [-1, -2]


@pytest.mark.parametrize(("step", "stack"), [("Add(v, v)", "float[]"), ("Reshape(v, shape)", "float[T, 2, 3]")])
def test_no_trips_of_an_untyped_body_give_the_rank_that_some_trips_do(step, stack):
    """It is inferred, or declared outside the loop. onnxruntime gives the shape [0] for both."""
    model = parse(f"""g (int64 n, float[2, 3] x, int64[K] shape) => (float[] last, {stack} all) {{
        last, all = Loop(n, , x) <body = b (int64 i, bool c, v) => (bool d, w, item) {{
            d = Identity(c)
            w = Neg(v)
            item = {step}
        }}>
    }}""")
    for trips in (0, 4):
        assert run(model, [trips, np.ones((2, 3), np.float32), [2, 3]])[1].shape == (trips, 2, 3)
