"""Loops and branches over tensors and lists: buffers that are reused, swapped and changed in place."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from native_checks import agree, assert_same, data, outcome, seeds

import flowgraph as fg

INT32 = 6


def list_op(b, name, *inputs, **attributes):
    return b.op(f"flowgraph.List{name}", *inputs, **attributes)


class Writer:
    """Writes a random program over square tensors and lists of their rows. Old values stay in use."""

    def __init__(self, b, random, side):
        self.b, self.random, self.side = b, random, side

    def pick(self, values):
        return values[-1 - min(self.random.geometric(0.5) - 1, len(values) - 1)]

    def steps(self, tensors, lists, counter, depth):
        b, tensors, lists = self.b, list(tensors), list(lists)
        for _ in range(self.random.integers(1, 6)):
            x, y, items = self.pick(tensors), self.pick(tensors), self.pick(lists)
            at = (counter + int(self.random.integers(5))) % self.side
            match self.random.integers(11 if depth else 8):
                case 0:
                    tensors.append(x * 3 + y)
                case 1:
                    tensors.append(b.op("Transpose", x))
                case 2 | 3:
                    tensors.append(b.op("ScatterND", x, b.op("Reshape", at, [1]), b.op("Gather", y, 0) + 1))
                case 4:
                    tensors.append(x - list_op(b, "Get", items, at))
                case 5:
                    lists.append(list_op(b, "Set", items, at, b.op("Gather", x, at)))
                case 6:
                    lists.append(list_op(b, "Append", items, x.sum(0, x.dtype)))
                case 7:
                    tensors.append(b.op("Gather", x, np.roll(np.arange(self.side), 1)) + y)
                case 8:
                    arm = partial(self.results, tensors, lists, counter, depth - 1)
                    *more, items = b.cond(at % 2 == 0, arm, arm)
                    tensors, lists = [*tensors, *more], [*lists, items]
                case _:
                    _, *more, items = self.loop(tensors, lists, at % 4, [x, y, items], depth - 1)
                    tensors, lists = [*tensors, *more], [*lists, items]
        return tensors, lists

    def results(self, tensors, lists, counter, depth):
        tensors, lists = self.steps(tensors, lists, counter, depth)
        return [self.pick(tensors), self.pick(tensors), self.pick(lists)]

    def loop(self, tensors, lists, trips, initial, depth):
        def body(i, x, y, items):
            return [i + 1, *self.results([*tensors, x, y], [*lists, items], i, depth)]

        return self.b.while_loop(lambda i, *_: i < trips, body, [0, *initial])


@settings(max_examples=120)
@given(st.sampled_from([2, 9, 70]), seeds)
def test_random_programs_over_tensors_and_lists(side, random):
    def build(b, x, y, trips):
        lists = [list_op(b, "FromTensor", y), list_op(b, "New", side, [side], dtype=INT32)]
        return Writer(b, random, side).loop([x, y], lists, trips, [x, y, lists[1]], 2)

    agree(build, data(random, "int32", (side, side)), data(random, "int32", (side, side)), np.int64(random.integers(6)))


@pytest.mark.parametrize("shape", [(65,), (16, 16), (3, 5, 7)])
@pytest.mark.parametrize("trips", [0, 9])
def test_a_loop_that_runs_tile_by_tile(shape, trips):
    def build(b, c, scale, trips):
        def body(i, z, count, level):
            inside = z < 50
            following = b.cond(i % 2 == 0, lambda: z * z + c, lambda: z * scale)
            return [i + 1, b.op("Where", inside, following, z), count + inside.astype("uint8"), level * 0.5]

        return b.while_loop(lambda i, *_: i < trips, body, [0, c, np.zeros(shape, np.uint8), scale])

    agree(build, data(np.random.default_rng(0), "float32", shape), np.float32(1.5), np.int64(trips))


def test_a_scan_of_known_length_stays_in_machine_code():
    def build(b, xs):
        return b.scan(lambda state, x: (state + x, state * x), np.zeros(70, np.float32), xs)[1].sum(0)

    agree(build, np.ones((300, 70), np.float32), tolerance=4, open_shapes=True)


def test_outputs_of_unknown_number_are_stacked():
    def build(b, n):
        return b.collect(lambda i: i < n, lambda i: ([i + 1], [i * i]), [0])[1][0] + 1

    agree(build, np.int64(20_000))


@pytest.mark.parametrize("at", [-1, 0, 1, 3, 2**40])
@pytest.mark.parametrize("options", [{}, {"grow": 1}, {"once": 1}])
@pytest.mark.parametrize("element_shape", [None, [2], [-1]])
def test_lists_fail_as_on_the_scheduler(at, options, element_shape):
    def build(b, at, x):
        items = list_op(b, "Set", list_op(b, "New", 3, element_shape, dtype=INT32), 1, x)
        items = list_op(b, "Set", items, at, x + 1, **options)
        return [list_op(b, "Get", items, 2), list_op(b, "Length", items), list_op(b, "Gather", items, [1, 0])]

    # In machine code an unset element takes memory, so a list cannot grow that far.
    agree(build, np.int64(min(at, 2**16) if "grow" in options else at), np.ones(2, np.int32))


@pytest.mark.parametrize("position", [2**43, 2**62])
def test_a_list_that_cannot_grow_so_far(position):
    b = fg.GraphBuilder()
    at = b.placeholder("at", "int64", ())
    items = list_op(b, "Set", list_op(b, "New", 3, [1], dtype=INT32), at, np.int32([7]), grow=1)
    with pytest.raises(fg.RunError, match=r"ListSet.*not enough memory"):
        fg.Session(b.graph, "native").run(list_op(b, "Get", items, 0), [position])


def test_an_element_that_was_never_written_has_no_shape():
    def build(b, n, x):
        items = list_op(b, "New", 3, None, dtype=INT32)
        items = b.while_loop(lambda i, _: i < n, lambda i, items: [i + 1, list_op(b, "Set", items, i, x)], [0, items])[
            1
        ]
        return list_op(b, "Get", items, 2)

    for n in (0, 1):
        agree(build, np.int64(n), np.ones(2, np.int32))


def test_a_failure_names_the_iterations_of_all_loops_around_it():
    def build(b, x):
        def outer(i, grown):
            total = b.while_loop(lambda j, _: j < 5, lambda j, t: [j + 1, t + 100 // (10 - 4 * i - j)], [0, 0])[1]
            return [i + 1, b.op("Concat", grown, b.op("Reshape", total, [1]), axis=0)]

        return b.while_loop(lambda i, _: i < 4, outer, [0, x])[1]

    lines = agree(build, np.zeros(1, np.int64)).splitlines()
    assert [line.split(": ")[1].split(",")[0] for line in lines] == ["native"] * 3


@pytest.mark.parametrize("back", [1, 3, 9])
def test_a_sequence_that_grows(back):
    def build(b, x, back):
        def body(i, items):
            earlier = b.op("SequenceAt", items, -np.minimum(back, 2 * b.op("SequenceLength", items) - 1))
            return [i + 1, b.op("SequenceInsert", items, earlier + x)]

        def grown(items):
            return b.while_loop(lambda i, _: i < 9, body, [0, items])[1]

        first = grown(b.op("SequenceInsert", b.op("SequenceEmpty", dtype=INT32), x))
        return [first, grown(b.op("SequenceErase", first))]

    explanation = agree(build, np.arange(70, dtype=np.int32), np.int64(back), wholly=False)
    assert explanation.count("': native") == 2, explanation


def test_one_value_as_two_results_of_an_arm():
    def build(b, x, flag):
        one, other = b.cond(flag, lambda: [x + 1] * 2, lambda: [x, x])
        return [one, b.op("ScatterND", other, [0], np.int64(-1))]

    agree(build, np.arange(70), True)


@pytest.mark.parametrize("trips", [0, 3])
@pytest.mark.parametrize("size", [20, 21])
def test_invariant_steps_fail_only_if_the_loop_runs(trips, size):
    def build(b, weights, bias, n):
        def body(i, state):
            return [i + 1, np.tanh(state @ weights.T + (weights[0] + bias))]

        return [b.while_loop(lambda i, _: i < n, body, [0, weights])[1], weights.T]

    weights = data(np.random.default_rng(1), "float64", (20, 20), edges=False) / 9
    agree(build, weights, np.ones(size), np.int64(trips), tolerance=100, open_shapes=True)


def test_a_window_that_moves():
    def build(b, x, n):
        def body(i, total):
            start = b.op("Reshape", i, [1])
            return [i + 1, total + b.op("Slice", x, start, start + 8, [0], [2]).sum()]

        return b.while_loop(lambda i, _: i < n, body, [0, 0])[1]

    agree(build, np.arange(100), np.int64(90))
    # At the end the window shrinks.
    agree(build, np.arange(100), np.int64(99))


def test_other_ops_call_their_kernels():
    kept = []

    @fg.ops.register("Remember", domain="native_test", signature="x: T -> y: T")
    def remember(x):
        kept.append(x)
        if x[0] == 13:
            raise ValueError("it is unlucky")
        return x[::-1]

    def build(b, x):
        def body(i, y):
            return [i + 1, b.op("CumSum", b.op("native_test.Remember", y) * 0, 0) + y + 1]

        return b.while_loop(lambda i, _: i < 5, body, [0, x])[1]

    try:
        assert "calling numpy for Remember" in agree(build, np.zeros(100, np.int64), wholly=False)
        assert [each[0] for each in kept] == [0, 1, 2, 3, 4] * 5
        agree(build, np.full(100, 10, np.int64))
    finally:
        fg.ops.unregister("Remember", domain="native_test")


@pytest.mark.parametrize("size", [5, 100])
def test_gradients_through_a_scan(size):
    def build(b, xs, w):
        def step(state, x):
            state = b.op("Tanh", b.op("Gather", state, np.roll(np.arange(size), 1)) * w + x)
            return state, state * state

        return b.gradients(b.scan(step, xs[0], xs)[1].sum(), [xs, w])

    random = np.random.default_rng(6)
    agree(build, random.normal(size=(7, size)), random.normal(size=size), tolerance=1e3)


@pytest.mark.parametrize("has_exit", [False, True])
def test_a_loop_in_tiles_counts_its_trips_exactly(has_exit):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", (None,))
    y = b.while_loop(lambda i, y: (y < 1500).any() if has_exit else i < 1500, lambda i, y: [i + 1, y + 1], [0, x])[1]
    native, scheduler = fg.Session(b.graph, "native", strict=True), fg.Session(b.graph, "scheduler")
    for limit in (0, 7, 1499, 1500):
        assert_same(*(outcome(each, y, [np.arange(300)], max_iterations=limit) for each in (native, scheduler)))
