import numpy as np
import pytest
from exporting import assert_exports, exported, in_flowgraph, in_onnxruntime, nodes_of, ops_of
from hypothesis import given, settings
from hypothesis import strategies as st
from loops import collatz_steps, power_past_hundred
from programs import evaluate, programs, wire

import flowgraph as fg

COUNTS = [{"n": np.int64(n)} for n in (0, 1, 4, 25)]


@pytest.fixture
def b():
    builder = fg.GraphBuilder()
    builder.n = builder.placeholder("n", "int64", ())
    return builder


def variable(b, first):
    return b.merge([b.enter(first, "f"), fg.PENDING])


def loop_back(b, value, following, index=1):
    b.update_input(value.node, index, b.next_iteration(following))


def counter(b):
    i = variable(b, 0)
    done, going = b.switch(i, i < b.enter(b.n, "f", is_constant=True))
    loop_back(b, i, going + 1)
    return i, done, going


@settings(max_examples=80)
@given(programs, st.lists(st.tuples(st.integers(-4, 6), st.integers(-4, 6)), min_size=3, max_size=3), st.booleans())
def test_random_programs(program, points, is_oldest):
    b, result = wire(program)
    model = exported(b.graph, ["a", "b"], [result], opset=13 if is_oldest else None)
    for run in (in_onnxruntime(model), in_flowgraph(model)):
        assert [run(dict(zip("ab", each)))[0] for each in points] == [evaluate(program[0], each) for each in points]


@settings(max_examples=30)
@given(programs)
def test_gradients_of_random_programs(program):
    b, result = wire(program, "float64")
    assert_exports(b.graph, b.gradients(result, ["a", "b"]), {"a": 0.21, "b": -1.3}, {"a": 1.9, "b": 0.77})


def test_two_derivatives_of_a_hand_wired_loop():
    loop = power_past_hundred()
    [first] = loop.b.gradients(loop.result, [loop.x])
    [second] = loop.b.gradients(first, [loop.x])
    assert in_onnxruntime(exported(loop.graph, None, [first, second]))({"x": 3.0}) == [5 * 81, 20 * 27]


@pytest.mark.parametrize("opset", range(13, 30))
def test_every_opset(opset):
    loop = collatz_steps()
    model = exported(loop.graph, None, [loop.result], opset=opset)
    assert [(each.domain, each.version) for each in model.opset_import] == [("", opset)]
    assert (in_onnxruntime if opset < 29 else in_flowgraph)(model)({"n": 6}) == [23]


@pytest.mark.parametrize(
    ("dtype", "goes_on", "step"),
    [
        ("int64", lambda i, n: i < n, 1),
        ("int64", lambda i, n: ~(i >= n), 1),
        ("int64", lambda i, n: (n > i) & (i < 3), 1),
        ("int64", lambda i, n: i > n, -1),
        ("int32", lambda i, n: i <= n, 1),
        ("int32", lambda i, n: ~(i < n), -1),
    ],
)
def test_a_counted_loop_has_a_trip_count_and_no_test(dtype, goes_on, step):
    b = fg.GraphBuilder()
    start, n = (b.placeholder(name, dtype, ()) for name in ("start", "n"))
    _, total = b.while_loop(lambda i, _: goes_on(i, n), lambda i, x: [i + step, x * 2 + i], [start, start])
    pairs = np.array([(0, 5), (5, 0), (2, 2), (-3, 1), (1, -3)], dtype)
    model = assert_exports(b.graph, [total], *({"start": first, "n": last} for first, last in pairs))
    [loop] = [node for node in model.graph.node if node.op_type == "Loop"]
    assert loop.input[0]
    assert {node.op_type for node in loop.attribute[0].g.node} <= {"Add", "Mul", "Identity"}


def test_a_trip_count_does_not_overflow(b):
    _, x = b.while_loop(lambda i, x: (i < b.n) & (x < 50), lambda i, x: [i + 1, x * 2], [-5, 1])
    assert_exports(b.graph, [x], {"n": 2**63 - 1}, {"n": -(2**63)})


def test_two_lifetimes_in_one_frame(b):
    _, done, _ = counter(b)
    power = variable(b, 1)
    small, large = b.switch(power, power > 5000)
    loop_back(b, power, small * 2)
    assert_exports(b.graph, [b.exit(done), b.exit(large)], *COUNTS)


def test_two_back_edges_and_the_value_index(b):
    x = b.merge([fg.PENDING, b.enter(b.n, "f"), fg.PENDING])
    done, going = b.switch(x, x > 1)
    even, odd = b.switch(going, going % 2 == 1)
    loop_back(b, x, even // 2, 0)
    loop_back(b, x, odd - 2, 2)
    assert_exports(b.graph, [b.exit(b.identity(x.node.outputs[1], control=[b.identity(done)]))], *COUNTS)


def test_a_loop_in_the_predicate(b):
    def triangle(i):
        return b.while_loop(lambda k, _: k < i, lambda k, total: [k + 1, total + k], [0, 0])[1]

    assert_exports(b.graph, b.while_loop(lambda i: triangle(i) < b.n, lambda i: [i + 1], [0]), *COUNTS)


def test_a_variable_whose_rank_grows(b):
    _, x = b.while_loop(lambda i, _: i < b.n, lambda i, x: [i + 1, np.stack([x, x + 1])], [0, b.n])
    assert_exports(b.graph, [x], *COUNTS[:3])


def test_sequences_and_optionals_pass_through_branches(b):
    empty = b.op("SequenceEmpty", dtype="int64")
    _, items = b.while_loop(lambda i, _: i < b.n, lambda i, s: [i + 1, b.op("SequenceInsert", s, i)], [0, empty])
    items = b.cond(b.n > 1, lambda: b.op("SequenceErase", items), lambda: items)
    assert_exports(b.graph, [items], *COUNTS, opset=13)
    maybe = b.cond(b.n > 1, lambda: b.n * 2, lambda: b.op("Optional", type=b.n.type))
    assert_exports(b.graph, [maybe], *COUNTS)


def dead_output(b):
    return b.switch(b.n, b.n > 0)[0]


def race(b):
    return b.merge([b.switch(b.n, b.n > -5)[1], b.switch(b.n, b.n > 0)[1]])


def exit_that_is_live_twice(b):
    i, _, _ = counter(b)
    return b.exit(b.switch(i, i % 2 == 0)[1])


def failed_assertion(b):
    return b.identity(b.n, control=[b.op("Assert", b.n < 1)])


@pytest.mark.parametrize("build", [dead_output, race, exit_that_is_live_twice, failed_assertion])
def test_a_run_that_goes_astray_fails_in_the_file_too(b, build):
    model = assert_exports(b.graph, [result := build(b)], {"n": 0})
    with pytest.raises(fg.Error):
        fg.Session(b.graph).run(result, [4])
    for run in (in_onnxruntime(model), in_flowgraph(model)):
        with pytest.raises(Exception, match="out of"):
            run({"n": 4})


def test_what_must_fail_does_no_harm_in_a_branch_not_taken(b):
    def doomed():
        return b.identity(b.n // 0, control=[b.op("Assert", b.constant(False))])

    model = assert_exports(b.graph, [b.cond(b.n > 1, doomed, lambda: b.n)], *COUNTS[:2])
    with pytest.raises(Exception, match="out of"):
        in_onnxruntime(model)({"n": 4})


def nested(b, depth):
    def level(x, left):
        body = lambda i, x: [i + 1, level(x, left - 1)]  # noqa: E731
        return b.while_loop(lambda i, _: i < 1, body, [0, x])[1] if left else x + 1

    return level(b.n, depth)


def test_the_limit_of_nesting(b):
    model = exported(b.graph, None, [nested(b, 30)])
    assert ops_of(model).count("Loop") == 30
    assert in_flowgraph(model)({"n": 1}) == [2]
    with pytest.raises(fg.Error, match="more than 30 deep"):
        exported(b.graph, None, [nested(b, 31)])


def test_inner_names_are_kept(b):
    [x] = b.while_loop(lambda x: x < 9, lambda x: [b.op("Mul", x, 2, name="cell/double")], [b.n])
    assert "cell/double" in {node.name for node in nodes_of(exported(b.graph, None, [x]).graph)}
