import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest
from loops import count_past_ten

import flowgraph as fg


def echo(dtype, shape=None):
    b = fg.GraphBuilder()
    b.identity(b.placeholder("x", dtype, shape), name="y")
    return b.graph


@pytest.mark.parametrize(
    ("dtype", "feed"),
    [("int32", 5), ("float32", np.float64(0.5)), ("float64", [1, 2]), ("uint8", 255), ("int64", []),
     ("float32", np.inf), ("float64", 10**30), ("float32", np.array([1], ">f4"))],
)  # fmt: skip
def test_a_feed_is_converted_if_its_kind_is_kept(engine, dtype, feed):
    got = fg.Session(echo(dtype), engine).run("y", {"x": feed})
    np.testing.assert_array_equal(got, np.array(feed, dtype), strict=True)


@pytest.mark.parametrize(
    ("dtype", "feed"),
    [("int64", 1.5), ("int32", 2**40), ("uint8", -1), ("uint64", -1), ("int64", 2**63), ("int64", 2**70), ("bool", 1),
     ("float32", "1"), ("string", 1), ("float32", 1e300), ("float32", [[1], [1, 2]]), ("float32", None),
     ("float32", {}), ("float32", np.ma.masked_array([1.0], [True])), ("float32", 1j)],
)  # fmt: skip
def test_any_other_feed_is_refused_by_name(engine, dtype, feed):
    with pytest.raises(fg.FeedError, match="'x'"):
        fg.Session(echo(dtype), engine).run("y", {"x": feed})


def test_strings_are_object_arrays(engine):
    got = fg.Session(echo("string"), engine).run("y", [[b"a", "é"]])
    assert (got.dtype, got.tolist()) == (object, ["a", "é"])


@pytest.mark.parametrize(
    ("fetches", "feeds", "message"),
    [
        ("y", {}, "need a feed for 'x'"),
        ("y", {"xx": [1, 2]}, "Did you mean 'x'"),
        ("y", {"x": [1]}, r"float32\[2\].*\(1,\)"),
        ("y", {"x": [1, 2], "x:0": [1, 2]}, "fed twice"),
        ("y", [1, 2], "2 feeds for 1 input\\."),
        ("y", np.zeros(2), "Give a dict"),
        ("yy", {"x": [1, 2]}, "Did you mean 'y'"),
        ([{"y"}], {"x": [1, 2]}, "nest of them"),
        (3, {"x": [1, 2]}, "neither a tensor nor a name"),
    ],
)
def test_bad_fetches_and_feeds(fetches, feeds, message):
    with pytest.raises(fg.FeedError, match=message):
        fg.Session(echo("float32", (2,))).run(fetches, feeds)


def test_results_share_memory_with_nothing(engine):
    b = fg.GraphBuilder()
    x, constant = b.placeholder("x", "float64", (2,)), b.constant([1.0, 2.0])
    total, feed = x + constant, np.zeros(2)
    session, fetches = fg.Session(b.graph, engine), [x, x.reshape(2, 1), constant, total, b.identity(total), total[:1]]
    first = session.run(fetches, [feed])
    for index, each in enumerate(first):
        each[...] = index
    assert [each.max() for each in first] == list(range(6))
    assert [each.max() for each in session.run(fetches, [feed])] == [0, 0, 2, 2, 2, 1]


def test_any_root_tensor_can_be_fed(engine):
    b = fg.GraphBuilder()
    shape = b.constant([2, 3])
    doubled = b.placeholder("x", "int64", (6,)) * 2
    size = np.shape((doubled + 1).reshape(shape))
    assert fg.Session(b.graph, engine).run(size, {doubled: range(6), shape: [3, 2]}).tolist() == [3, 2]


def test_integers_wrap(engine):
    b = fg.GraphBuilder()
    _, x = b.while_loop(lambda i, _: i < 40, lambda i, x: [i + 1, x * 3], [0, b.constant(1, "int32")])
    assert fg.Session(b.graph, engine).run(x) == (3**40 + 2**31) % 2**32 - 2**31


def test_generated_source_shows_in_tracebacks_and_keeps_names_as_text():
    b = fg.GraphBuilder()
    name = "import os\nraise SystemExit # '\"\\"
    x = b.placeholder(name, "int32", ())
    [y] = b.while_loop(lambda v: v < 5, lambda v: [b.op("Div", v, x, name=name) + 2], [x], name=name)
    session = fg.Session(b.graph, "python")
    assert session.run(y, [1]) == 5
    with pytest.raises(fg.RunError) as raised:
        session.run(y, [0])
    assert "= div_op(" in "".join(traceback.format_exception(raised.value))


def test_the_first_loop_imports_neither_onnx_nor_llvmlite():
    program = (
        "import sys, flowgraph as fg; from loops import count_past_ten; loop = count_past_ten();"
        "print(fg.Session(loop.graph).run(loop.result, {loop.x: 0}), {'onnx', 'llvmlite'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[1], text=True)
    assert output.split() == ["11", "set()"]


def test_an_unknown_engine():
    with pytest.raises(fg.Error, match="Did you mean 'native'"):
        fg.Session(count_past_ten().graph, "nativ")


def test_large_and_small_integers_feed_uint64_exactly():
    b = fg.GraphBuilder()
    x = b.placeholder("x", fg.TensorType("uint64", [2]))
    assert fg.Session(b.graph).run(x, [[1, 2**63 + 1]]).tolist() == [1, 2**63 + 1]


def test_undeclared_inputs_and_outputs_follow_edits():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "int64", ())
    doubled = x * 2
    session = fg.Session(b.graph)
    assert session.run(None, [3]) == [6]
    total = doubled + b.placeholder("y", "int64", ())
    assert session.run(None, [3, 1]) == [7]
    b.update_input(total, 0, x)
    assert session.run(None, [3, 1]) == [6, 4]
