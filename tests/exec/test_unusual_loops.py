"""Valid graphs that no `while` would produce. The values are those of the firing rules in docs/semantics.md."""

import numpy as np
import pytest

import flowgraph as fg


@pytest.fixture
def b():
    builder = fg.GraphBuilder()
    builder.n = builder.placeholder("n", "int64", ())
    return builder


def variable(b, first, frame="f"):
    return b.merge([b.enter(first, frame), fg.PENDING])


def loop_back(b, value, following, index=1):
    b.update_input(value.node, index, b.next_iteration(following))


def counter(b, frame="f"):
    """Counts from 0 to n. Returns the count, its test, and its two ports."""
    i = variable(b, 0, frame)
    test = i < b.enter(b.n, frame, is_constant=True)
    done, going = b.switch(i, test)
    loop_back(b, i, going + 1)
    return i, test, done, going


def results(b, fetches, engine, inputs=(0, 1, 4, 25)):
    session = fg.Session(b.graph, engine)
    return [np.asarray(session.run(fetches, [n])).tolist() for n in inputs]


def test_two_lifetimes_in_one_frame(b, engine):
    _, _, done, _ = counter(b)
    power = variable(b, 1)
    small, large = b.switch(power, power > 5000)
    loop_back(b, power, small * 2)
    assert results(b, [b.exit(done), b.exit(large)], engine) == [[n, 8192] for n in (0, 1, 4, 25)]


def test_two_back_edges_and_the_value_index(b, engine):
    x = b.merge([fg.PENDING, b.enter(b.n, "f"), fg.PENDING])
    done, going = b.switch(x, x > 1)
    even, odd = b.switch(going, going % 2 == 1)
    loop_back(b, x, even // 2, 0)
    loop_back(b, x, odd - 2, 2)
    came_by = b.exit(b.identity(x.node.outputs[1], control=[b.identity(done)]))
    assert results(b, came_by, engine) == [1, 1, 0, 2]


def test_a_state_machine_with_two_ways_in(b, engine):
    start_even, start_odd = b.switch(b.n, b.n % 2 == 1)
    even, odd = variable(b, start_even), variable(b, start_odd)
    ends = []
    for state, other, step in ((even, odd, 3), (odd, even, 5)):
        going, done = b.switch(state, state > 20)
        loop_back(b, other, going + step)
        ends.append(b.exit(done))
    assert results(b, b.merge(ends), engine) == [24, 22, 23, 25]


def test_a_next_iteration_that_no_merge_reads(b, engine):
    _, _, done, going = counter(b)
    assert results(b, b.exit(done + b.next_iteration(going * 10)), engine, (1, 4)) == [1, 34]
    with pytest.raises(fg.Error, match="nothing in iteration 0"):
        results(b, b.graph.nodes[-1].outputs[0], engine, [0])


def test_a_frame_without_a_cycle(b, engine):
    assert results(b, b.exit(b.enter(b.n, "f") * 2), engine) == [0, 2, 8, 50]


def test_the_root_frame_may_iterate(b, engine):
    value = b.merge([b.n, fg.PENDING])
    going, done = b.switch(value, value > 10)
    loop_back(b, value, going + 2)
    assert results(b, done, engine) == [12, 11, 12, 25]
    assert "scheduler" in fg.Session(b.graph, engine).explain(done)


def test_a_loop_in_an_untaken_branch_with_an_op_before_its_merge(b, engine):
    skipped, taken = b.switch(b.n, b.n > 2)
    value = b.merge([b.enter(taken, "f") * 2, fg.PENDING])
    going, done = b.switch(value, value > 10)
    loop_back(b, value, going + 2)
    result = b.exit(done)
    after = b.identity(b.merge([skipped, result]), control=[b.control_trigger([result])])
    assert results(b, after, engine) == [0, 1, 12, 50]


def test_control_edges_carry_deadness_except_to_a_merge(b, engine):
    sides = [b.identity(port) for port in b.switch(b.n, b.n > 2)]
    chosen = b.merge([b.constant(number, control=[side]) for number, side in zip((7, 9), sides)], control=sides)
    assert results(b, chosen, engine) == [7, 7, 9, 9]


def test_shape_and_rank_may_change_along_a_back_edge(b, engine):
    _, test, _, _ = counter(b)
    value = variable(b, b.constant(1.0))
    done, going = b.switch(value, test)
    loop_back(b, value, np.stack([going, going + 1]))
    assert results(b, b.exit(done), engine, (0, 1, 2)) == [1, [1, 2], [[1, 2], [2, 3]]]
    assert value.static_shape is None


def test_an_op_before_the_switch_runs_once_more_than_the_body(b, engine):
    calls = []

    @fg.ops.register("Note", deterministic=False)
    def note(x):
        calls.append(int(x))
        return x

    try:
        i, _, done, _ = counter(b)
        assert results(b, b.exit(done, control=[b.op("Note", i)]), engine, [3]) == [3]
    finally:
        fg.ops.unregister("Note")
    assert sorted(calls) == [0, 1, 2, 3]


def test_an_invariant_that_would_fail_is_not_hoisted_out_of_a_loop_without_trips(b, engine):
    _, total = b.while_loop(lambda i, _: i < b.n, lambda i, total: [i + 1, total + 12 // b.n], [0, 0])
    assert results(b, total, engine) == [0, 12, 12, 0]


def test_an_inner_loop_that_stalls_does_not_stop_the_outer_one(engine):
    b = fg.GraphBuilder()
    start = b.enter(b.placeholder("x", "int64", ()), "outer")
    value = b.merge([start, fg.PENDING])
    stay, leave = b.switch(value, value > 30)
    # Only iteration 0 has `start`, so the later instances of the inner frame wait for ever.
    awaited = b.exit(b.enter(start, "inner"))
    following = b.exit(b.enter(stay, "inner") + 1)
    b.update_input(value.node, 1, b.next_iteration(following))
    first = b.exit(awaited)
    session, fetches = fg.Session(b.graph, engine), [b.exit(leave), first]
    assert session.run(fetches, [2]) == session.trace(fetches, [2]).results == [31, 2]


def test_a_trigger_may_follow_the_counter_of_an_irregular_loop(engine):
    """TensorFlow's gradient of a loop inside a branch has this shape."""
    b = fg.GraphBuilder()
    x, p = b.placeholder("x", "int64", ()), b.placeholder("p", bool, ())
    count, total = (b.merge([b.enter(x, "loop"), fg.PENDING]) for _ in range(2))
    (_, counting), (done, adding) = (b.switch(each, count > 0) for each in (count, total))
    _, step = b.switch(counting, b.enter(p, "loop", is_constant=True))
    b.update_input(count.node, 1, b.next_iteration(counting - 1, control=[b.control_trigger([step])]))
    b.update_input(total.node, 1, b.next_iteration(adding + step))
    result, session = b.exit(done), fg.Session(b.graph, engine)
    assert session.run(result, [4, True]) == 14
    assert ("scheduler" in session.explain(result)) == (engine == "scheduler")
