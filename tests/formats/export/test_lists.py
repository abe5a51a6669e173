import numpy as np
import pytest
from exporting import assert_exports, exported, in_onnxruntime, nodes_of, ops_of

import flowgraph as fg


def rows(count, width=2):
    return {"x": np.linspace(-1, 1, count * width).reshape(count, width)}


@pytest.fixture(params=[2, None], ids=["fixed", "open"])
def b(request):
    builder = fg.GraphBuilder()
    builder.x = builder.placeholder("x", "float64", (None, request.param))
    return builder


def counted(b, count, update, *initial):
    return b.while_loop(lambda i, *_: i < count, lambda i, *state: [i + 1, *update(i, *state)], [0, *initial])[1:]


def is_copied_in_a_loop(model):
    bodies = [node.attribute[0].g for node in nodes_of(model.graph) if node.op_type == "Loop"]
    return any(word in node.op_type for body in bodies for node in nodes_of(body) for word in ("Scatter", "Sequence"))


@pytest.mark.parametrize("opset", [13, 18])
def test_a_scan_has_a_scan_output(b, opset):
    outputs = b.scan(lambda h, x: (h + x, h * x), b.x.sum(0), b.x)
    assert not is_copied_in_a_loop(assert_exports(b.graph, list(outputs), rows(0), rows(1), rows(5), opset=opset))


@pytest.mark.parametrize("place", [lambda i, n: i, lambda i, n: i + 1, lambda i, n: n - i, lambda i, n: i // 2])
def test_a_list_that_is_filled_by_index(b, place):
    n = np.shape(b.x)[0]
    blank = b.op("ListNew", n + 1, np.shape(b.x)[1:], dtype="float64")
    [items] = counted(b, n, lambda i, items: [b.op("ListSet", items, place(i, n), b.x[i])], blank)
    assert_exports(b.graph, [b.op("ListStack", items), b.op("ListLength", items)], rows(0), rows(1), rows(5))


def test_appending_to_a_list_that_has_items(b):
    def append(i, items):
        return [b.op("ListAppend", items, b.x[i] * b.op("ListLength", items).astype("float64"))]

    [items] = counted(b, np.shape(b.x)[0], append, b.op("ListFromTensor", b.x))
    assert not is_copied_in_a_loop(assert_exports(b.graph, [b.op("ListStack", items)], rows(0), rows(3)))


def test_a_list_that_is_read_and_overwritten_in_a_branch(b):
    def trip(i, items):
        def write():
            return b.op("ListSet", items, i % 3, np.sin(b.op("ListGet", items, (i + 1) % 3)))

        return [b.cond(i != 2, write, lambda: items)]

    [items] = counted(b, 7, trip, b.op("ListFromTensor", b.x))
    y, first, second = two_derivatives(b, b.op("ListStack", items))
    assert_exports(b.graph, [y, first, items], rows(3), rows(4))
    with pytest.raises(fg.Error, match="lists inside lists can be stored, but not added up"):
        exported(b.graph, None, [second])


@pytest.mark.parametrize("data", [np.array([[2**63 - 1], [-(2**60) - 1]]), np.array(True), np.zeros((0, 2), "float32")])
def test_a_box_keeps_its_content(data):
    b = fg.GraphBuilder()
    x = b.placeholder("x", data.dtype, data.shape)
    items = b.op("ListSet", b.op("ListNew", 2, dtype=data.dtype), 1, x)
    back = [b.op("Unbox", b.op("Box", each), type=each.type) for each in (x, items)]
    assert_exports(b.graph, [back[0], b.op("ListStack", back[1])], {"x": data})


@pytest.mark.parametrize("opset", [13, None])
def test_elements_of_different_shapes_make_a_sequence(b, opset):
    blank = b.op("ListNew", None, [-1, 2], dtype="float64")
    [items] = counted(b, np.shape(b.x)[0], lambda i, items: [b.op("ListAppend", items, b.x[:i])], blank)
    model = assert_exports(b.graph, [*b.op("ListConcat", items), items], rows(0), rows(1), rows(4), opset=opset)
    assert "SequenceInsert" in ops_of(model)


def test_unset_elements_read_as_zeros(b):
    blank = b.op("ListNew", 3, dtype="float64")
    items, hint = b.op("ListSet", blank, 1, b.x[0]), np.shape(b.x)[1:]
    reads = [b.op("ListGet", items, 2), b.op("ListGet", blank, 0, hint), b.op("ListGather", items, [2, 1])]
    reads += [b.op("ListStack", blank, hint), b.op("ListElementShape", items), b.op("ListElementShape", blank)]
    assert_exports(b.graph, [*reads, *(b.op("ListGetOr", items, at, b.x[1]) for at in (0, 1, 7))], rows(2))


def test_a_negative_index_does_not_count_from_the_end(b):
    item = b.op("ListGet", b.op("ListFromTensor", b.x), b.placeholder("at", "int32", ()))
    run = in_onnxruntime(assert_exports(b.graph, [item], rows(2) | {"at": np.int32(1)}))
    with pytest.raises(Exception, match="out of data bounds"):
        run(rows(2) | {"at": np.int32(-1)})


def two_derivatives(b, y):
    [first] = b.gradients(y, [b.x])
    return [y, first, *b.gradients((first * first).sum(), [b.x])]


def test_gradients_of_a_scan(b):
    last, ys = b.scan(lambda h, x: (np.tanh(h * x + b.x.mean()), h * h), b.x[0], b.x)
    outputs = two_derivatives(b, last.sum() + (ys * b.x).sum())
    assert_exports(b.graph, outputs, rows(1), rows(4))
    # Tapes of a shape that is not fixed are sequences, since it might change from trip to trip.
    assert is_copied_in_a_loop(exported(b.graph, None, outputs[:2])) == (b.x.static_shape[1] is None)


def test_gradients_of_lists_that_are_scattered_gathered_resized_split_and_joined(b):
    items = b.op("ListScatter", b.op("ListFromTensor", b.x), [2, 4, 2], np.sin(b.x), grow=1)
    picked = b.op("ListGather", b.op("ListResize", items, 4), [0, 2, 2, 3])
    joined, _ = b.op("ListConcat", b.op("ListSplit", picked * picked, [1, 3]))
    assert_exports(b.graph, two_derivatives(b, np.cos(joined) * b.x[0]), rows(3))


def test_a_stack_is_threaded_through_loops(b):
    stack, n = b.op("StackNew"), np.shape(b.x)[0]
    [total] = counted(b, n, lambda i, total: [total + b.op("StackPush", stack, b.x[i] + total)], b.x.sum(0))

    def pop(i, value):
        return [value * 0.5 + b.op("StackPop", stack, dtype="float64", control=[value])]

    model = assert_exports(b.graph, counted(b, n, pop, total), rows(0), rows(1), rows(5))
    assert b.x.static_shape[1] is None or not is_copied_in_a_loop(model)
