import numpy as np
import pytest
from native_checks import agree, agree_in_turn, data

from flowgraph.exec.native import unit
from flowgraph.ir.types import TensorType

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return data(RANDOM, "float32", shape)


def test_a_sequence_of_unequal_elements():
    def build(b, x, y, at):
        items = b.op("SequenceInsert", b.op("SequenceConstruct", x, y, x * 2), y[:, 1:], at)
        fewer = b.op("SequenceErase", items, at - 1)
        joined = b.op("ConcatFromSequence", fewer, axis=-1)
        return [items, fewer, b.op("SequenceErase", items), b.op("SequenceAt", fewer, at), joined]

    runs = [(floats(2, 3), floats(2, 1), 1), *((floats(9, 40), floats(9, 5), at) for at in (0, 2, -3, 3, 4, -4))]
    agree_in_turn(build, *runs, (floats(2, 3), floats(3, 3), 0))


@pytest.mark.parametrize(("axis", "new_axis"), [(0, 0), (0, 1), (-1, 1)])
def test_a_sequence_that_a_loop_fills(axis, new_axis):
    def build(b, x, count):
        def step(i, items):
            return i + 1, b.op("SequenceInsert", items, x[: i + 2])

        items = b.while_loop(lambda i, _: i < count, step, [0, b.op("SequenceEmpty")])[1]
        return b.op("ConcatFromSequence", items, axis=axis, new_axis=new_axis)

    agree_in_turn(build, (floats(2, 3), 3), (floats(2, 70), 9), (floats(5, 7), 3), (floats(5, 7), 0))


@pytest.mark.parametrize(("axis", "keepdims"), [(0, 1), (1, 1), (1, 0)])
def test_split_to_sequence(axis, keepdims):
    def build(b, *xs):
        return b.op("SplitToSequence", *xs, axis=axis, keepdims=keepdims)

    agree_in_turn(build, [floats(2, 3, 2)], [floats(9, 7, 8)], [floats(0, 0, 2)])
    agree_in_turn(build, (floats(2, 3, 2), 1), *((floats(7, 7, 8), size) for size in (1, 3, 2**62, 0)))
    splits = [[2, 0, 5], [7], [3, 3], [8, -1]]
    agree_in_turn(build, (floats(2, 2, 2), [1, 1]), *((floats(7, 7, 8), each) for each in splits))


def test_list_split_and_concat():
    def build(b, x, lengths, length):
        items = b.op("flowgraph.ListResize", b.op("flowgraph.ListSplit", x, lengths), length)
        return [*b.op("flowgraph.ListConcat", items), *b.op("flowgraph.ListConcat", items, np.array([2, -1]))]

    runs = [([2, 0, 5], 3), ([2, 0, 5], 2), ([2, 0, 5], 0), ([2, 0, 5], 4), ([1, 1], 2)]
    agree_in_turn(build, (floats(2, 3), [1, 1], 2), *((floats(7, 50), *each) for each in runs))


@pytest.mark.parametrize("grow", [0, 1])
def test_unstacking_into_a_new_list(grow):
    def unstacked(b, x, length):
        items = b.op("flowgraph.ListNew", length, dtype=1)
        return b.op("flowgraph.ListScatter", items, b.op("Range", 0, x.shape[0], 1), x, grow=grow, once=1)

    runs = [(floats(2, 3), 2), *((floats(70, 9), length) for length in (70, 72, 69))]
    agree_in_turn(lambda b, *xs: b.op("flowgraph.ListStack", unstacked(b, *xs)), *runs)


@pytest.mark.parametrize("way", ["overwrite", "pop", "queue", "scatter"])
def test_what_a_list_has_dropped_does_not_pile_up(way, monkeypatch):
    def build(b, x):
        def step(i, items):
            item = x[: i % 50 + 1] + i
            if way == "overwrite":
                return i + 1, b.op("flowgraph.ListSet", items, i % 3, item)
            if way == "scatter":
                return i + 1, b.op("flowgraph.ListScatter", items, (i % 3)[None], item[None])
            if way == "pop":
                return i + 1, b.op("flowgraph.ListAppend", b.op("flowgraph.ListResize", items, 3), item)
            return i + 1, b.op("SequenceErase", b.op("SequenceInsert", items, item), 0)

        first = (
            b.op("SequenceConstruct", x, x[1:])
            if way == "queue"
            else b.op("flowgraph.ListNew", 4, np.array([0]), dtype=7)
        )
        items = b.while_loop(lambda i, _: i < 1500, step, [0, first])[1]
        return [
            items,
            b.op("ConcatFromSequence", items, axis=0) if way == "queue" else b.op("flowgraph.ListConcat", items)[0],
        ]

    sizes, token_of = [], unit.token_of

    def measured(crossing, arrays, objects):
        return token_of(crossing, (sizes.append(each.size) or each for each in arrays), objects)

    monkeypatch.setattr(unit, "token_of", measured)
    agree(build, np.arange(50))
    assert 0 < max(sizes) <= 8192


def test_an_optional_whose_presence_is_a_flag():
    def build(b, x, count, must):
        def step(i, last):
            return i + 1, b.cond(i % 3 == 1, lambda: b.op("Optional", x * x[0]), lambda: last)

        empty = b.op("Optional", type=TensorType(np.dtype("float32"), (None,)))
        last = b.while_loop(lambda i, _: i < count, step, [0, empty])[1]
        has = b.op("OptionalHasElement", last)
        return [last, has, b.cond(has | must, lambda: b.op("OptionalGetElement", last), lambda: -x)]

    agree_in_turn(
        build, *((floats(size), count, must) for size in (3, 300) for count in (1, 5) for must in (False, True))
    )


def test_a_stack_between_two_loops():
    def build(b, x, pushes, pops):
        stack = b.op("flowgraph.StackNew")

        def push(i, y):
            return i + 1, b.op("flowgraph.StackPush", stack, y) + 1

        def pop(i, y):
            return i + 1, y * 2 + b.op("flowgraph.StackPop", stack, dtype=1, control=[b.identity(y).node])

        top = b.while_loop(lambda i, _: i < pushes, push, [0, x])[1]
        return b.while_loop(lambda i, _: i < pops, pop, [0, top])[1]

    agree_in_turn(build, (floats(3), 4, 4), (floats(300), 9, 5), (floats(300), 2, 3), (floats(300), 0, 0))


def test_steps_after_a_branch_whose_results_differ_in_rank():
    def build(b, x):
        either = b.cond(x[0, 0] > 0, lambda: x, lambda: x.sum())
        return [b.op("Reshape", either + 1, [-1]), b.op("Shape", either)]

    agree_in_turn(build, *([np.full(shape, sign, np.float32)] for shape in ((2, 3), (70, 9)) for sign in (1, -1)))
