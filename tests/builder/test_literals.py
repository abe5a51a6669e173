"""Literals take the dtype, the frame and the liveness of their fellows, also where sugar and hand wiring mix."""

import numpy as np
import pytest

import flowgraph as fg


def hand_wired(b, start, limit, step):
    value = b.merge([b.enter(start, "hand"), fg.PENDING])
    stay, leave = b.switch(value, value > limit)
    b.update_input(value.node, 1, b.next_iteration(step(stay)))
    return b.exit(leave)


# Each adds 3 to `v`.
STEPS = {
    "counter": lambda b, v: b.while_loop(lambda i, _: i < 3, lambda i, w: [i + 1, w + 1], [0, v])[1],
    "only literals": lambda b, v: b.while_loop(lambda w: w < v + 3, lambda w: [w + 1], [0])[0],
    "scan": lambda b, v: b.scan(lambda total, x: (total + x, None), v, [1, 2])[0],
    "scan output": lambda b, v: b.scan(lambda total, x: (total + x, total), 0, np.stack([v + 3, v]))[1][1],
    "literal predicate": lambda b, v: b.cond(True, lambda: v + 3, lambda: 0),
    "gated constant": lambda b, v: v + b.constant(3, control=v),
    "gated enter": lambda b, v: v + b.exit(b.enter(3, "inner", control=[v])),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("in_sugar", [False, True])
def test_inside_a_hand_wired_loop(engine, step, in_sugar):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "int64", ())

    def loop():
        return hand_wired(b, x, 10, lambda v: STEPS[step](b, v))

    result = b.cond(x > 0, loop, lambda: -1) if in_sugar else loop()
    session = fg.Session(b.graph, engine)
    assert [session.run(result, [start]) for start in (1, 20)] == [13, 20]


def test_a_loop_inside_a_hand_wired_branch(engine):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "int64", ())
    negative, positive = b.switch(x, x > 0)
    trips, _ = b.while_loop(lambda i, _: i < 3, lambda i, v: [i + 1, v], [0, positive])
    result, session = b.merge([negative, trips]), fg.Session(b.graph, engine)
    assert [session.run(result, [start]) for start in (5, -5)] == [3, -5]


def test_a_port_as_a_control_gates_on_that_port(engine):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "int64", ())
    if_false, _ = b.switch(x, x > 0, name="switch")
    one, two = b.constant(1, control=[if_false]), b.constant(2)
    b.add_control(two, "switch:1")
    result, session = b.merge([one, two]), fg.Session(b.graph, engine)
    assert [session.run(result, [start]) for start in (-5, 5)] == [1, 2]


def test_a_control_is_captured_like_an_input(engine):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "int64", ())
    [result] = b.while_loop(lambda v: v < 3, lambda v: [b.identity(v + 1, control=[x])], [0])
    assert fg.Session(b.graph, engine).run(result, [7]) == 3


def test_literals_agree_among_themselves():
    b = fg.GraphBuilder()
    p = b.placeholder("p", bool, ())
    fetches = [np.where(p, 1, 2.5), b.op("Add", 1, 2.5), b.cond(p, lambda: 0, lambda: np.ones(2, np.float32))]
    results = fg.Session(b.graph).run(fetches, [True])
    assert [(each.tolist(), each.dtype) for each in results] == [(1, "float64"), (3.5, "float64"), (0, "float32")]


def test_a_literal_that_replaces_pending_takes_the_dtype_of_its_fellow():
    b = fg.GraphBuilder()
    total = b.op("Add", b.placeholder("x", "float32", ()), fg.PENDING)
    b.update_input(total.node, 1, 2)
    assert fg.Session(b.graph).run(total, [1]) == 3


def test_an_item_takes_the_dtype_of_its_sequence(engine):
    b = fg.GraphBuilder()
    items = b.placeholder("items", fg.SequenceType("float32"))
    filled = b.while_loop(lambda s: b.op("SequenceLength", s) < 2, lambda s: [b.op("SequenceInsert", s, 1, 0)], [items])
    [result] = fg.Session(b.graph, engine).run(filled, [[5]])
    assert [(each.tolist(), each.dtype) for each in result] == [(1, "float32"), (5, "float32")]


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x, number: b.op("Add", x, number),
        lambda b, x, number: b.op("Add", x, [number]),
        lambda b, x, number: b.cond(x > 0, lambda: x, lambda: number),
        lambda b, x, number: b.while_loop(lambda v: v > 1, lambda v: [number], [x]),
        lambda b, x, number: b.update_input((x + x).node, 1, number),
    ],
)
def test_only_python_numbers_are_rounded_to_fit(build):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float32", ())
    build(b, x, 0.1)
    build(b, x, np.float64(0.5))
    with pytest.raises(fg.BuildError, match=r"float64.*astype"):
        build(b, x, np.float64(0.1))


def read_only_view(array):
    view = array.view()
    view.flags.writeable = False
    return view


def locked_for_now(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "lend", [np.asarray, read_only_view, locked_for_now, lambda array: np.frombuffer(array.data.toreadonly())]
)
def test_a_constant_does_not_follow_its_array(lend):
    b, array = fg.GraphBuilder(), np.ones(100)
    x = b.placeholder("x", "float64", default=lend(array))
    total = (b.constant(lend(array)) + x * lend(array)).sum()
    array.flags.writeable = True
    array[:] = 0
    assert fg.Session(b.graph).run(total) == 200


def test_a_constant_does_not_follow_its_file(tmp_path):
    np.save(path := tmp_path / "weights.npy", np.ones(1000))
    b = fg.GraphBuilder()
    total = b.constant(mapped := np.load(path, mmap_mode="r")).sum()
    np.save(path, np.zeros(1000))
    assert fg.Session(b.graph).run([total, b.constant(mapped).sum()]) == [1000, 0]


def test_constants_share_what_is_already_ours():
    b = fg.GraphBuilder()
    first = b.constant(np.ones(100)).constant
    assert np.shares_memory(first, b.constant(first).constant)
