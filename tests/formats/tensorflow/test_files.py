"""Reading GraphDef files as people save them, and refusing the ones that are damaged or absurd."""

import random
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from graphdef_text import call, function, library, load, node, placeholder, run, shape

import flowgraph as fg
from flowgraph.formats.tensorflow import TABLE, read_graphdef

ROOT = Path(__file__).parents[3]
DOUBLING = placeholder("größe") + node("doubled", "Add", "größe größe:0")


@pytest.mark.parametrize(
    "text",
    [
        DOUBLING.replace("\n", "\r\n"),
        "\ufeff" + DOUBLING,
        "# Doubles its input.\n" + DOUBLING.replace("\n", "  # für später\n"),
        DOUBLING.replace("ö", "\\303\\266"),
        "".join(reversed(DOUBLING.splitlines())),
        DOUBLING.replace('op: "Add"', 'op: "Add" experimental_type { type_id: TFT_PRODUCT args { s: "}" } }'),
        DOUBLING + 'debug_info { files: "a.py" } versions { producer: 9999 }',
    ],
)
def test_text_as_people_save_it(text):
    graph = load(text)
    assert [each.name for each in (*graph.inputs, *graph.outputs)] == ["größe", "doubled"]
    assert run(graph, "doubled:0", größe=2) == 4


@pytest.mark.parametrize(("producer", "declared"), [(21, None), (22, ())])
def test_an_empty_shape_once_meant_any(producer, declared):
    assert load(placeholder("x", sizes=()), f"versions {{ producer: {producer} }}").inputs[0].static_shape == declared


def constant(tensor):
    return load(node("c", "Const", value=f"tensor {{ {tensor} }}"))


@pytest.mark.parametrize(
    ("tensor", "expected"),
    [
        (f"dtype: DT_INT32 tensor_shape {{ {shape(4)} }} int_val: [1, 2]", np.int32([1, 2, 2, 2])),
        (f"dtype: DT_DOUBLE tensor_shape {{ {shape(1, 2)} }}", np.zeros((1, 2))),
        (f"dtype: DT_INT64 tensor_shape {{ {shape(0)} }}", np.int64([])),
        (f"dtype: DT_UINT8 tensor_shape {{ {shape(2)} }} int_val: 200", np.uint8([200, 200])),
        ('dtype: DT_INT16 tensor_content: "\\001\\002"', np.array(513, np.int16)),
        ("dtype: DT_HALF half_val: 15872", np.array(1.5, np.float16)),
        ("dtype: DT_COMPLEX64 scomplex_val: [1, 2]", np.array(1 + 2j, np.complex64)),
        (f'dtype: DT_STRING tensor_shape {{ {shape(2)} }} string_val: "é"', np.array(["é", "é"], object)),
    ],
)
def test_constants(tensor, expected):
    np.testing.assert_array_equal(run(constant(tensor), "c"), expected, strict=True)


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (f"dtype: DT_FLOAT tensor_shape {{ {shape(2**40, 2**40)} }} float_val: 1", "limit of 2 GiB"),
        (f"dtype: DT_FLOAT tensor_shape {{ {shape(2**28)} }} float_val: [1, 2]", "limit of 256 MiB"),
        (f'dtype: DT_STRING tensor_shape {{ {shape(2**22)} }} string_val: "a"', "limit of 256 MiB"),
        (f"dtype: DT_FLOAT tensor_shape {{ {shape(-1)} }}", "cannot have the shape"),
        (f'dtype: DT_INT16 tensor_shape {{ {shape(2)} }} tensor_content: "ab"', "holds 1 values"),
        ("dtype: DT_FLOAT float_val: [1, 2]", "holds 2 values"),
        ("dtype: DT_QINT8", "DT_QINT8"),
    ],
)
def test_bad_constants(tensor, cause):
    with pytest.raises(fg.Error, match=cause):
        run(constant(tensor), "c")


def test_a_repeated_value_takes_no_memory():
    tracemalloc.start()
    graph = constant(f"dtype: DT_FLOAT tensor_shape {{ {shape(2**14, 2**14)} }} float_val: 3")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert graph.value("c").constant[-1, -1] == 3
    assert peak < 2**24


def chain(length, calls):
    """Functions of which each calls the one before, `calls` times."""
    bodies = [[call(f"c{k}", f"f{i}", "a") for k in range(calls)] for i in range(length - 1)]
    functions = [function(f"f{i + 1}", "a", "c0:output:0", *body) for i, body in enumerate(bodies)]
    first = function("f0", "a", "n:y:0", node("n", "Neg", "a"))
    return placeholder("x") + call("y", f"f{length - 1}", "x") + library(first, *functions)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no nodes"),
        ("saved_model_schema_version: 1 meta_graphs { }", "For a SavedModel, give its folder"),
        (DOUBLING[:-9], "not a text GraphDef: 2:"),
        ("a {" * 5000, "not a text GraphDef"),
        (DOUBLING + placeholder("doubled"), "two nodes are named 'doubled'"),
        (DOUBLING + node("y", "Neg", "dubled"), "Neg 'y' names 'dubled'.*Did you mean 'doubled'"),
        (DOUBLING + node("y", "Neg", "doubled:1"), "Add 'doubled' has 1 output,"),
        (DOUBLING + node("y", "Unpack", "doubled", num=10**12), "the limit is 10,000"),
        (DOUBLING + "".join(node(f"y{i}", "Unpack", "doubled", num=9999) for i in range(30)), "limit of 250,000"),
        ('node { name: "a" }', "lacks a name or an op"),
        (chain(2, 1).replace('name: "f0" }', 'name: "f1" }'), "'f1' calls itself"),
        (chain(40, 2), "limit of 250,000"),
        (chain(65, 1), "limit of 64"),
    ],
    ids=lambda each: each[:30],
)
def test_refused_files(text, cause):
    with pytest.raises(fg.FileError, match=cause):
        load(text)


def test_calls_nested_up_to_the_limit():
    assert run(load(chain(64, 1)), "y", x=2) == -2


def test_damaged_files_end_in_a_result_or_an_error():
    data, rng = (ROOT / "examples/models/dynamic_lstm.pb").read_bytes(), random.Random(0)
    with pytest.raises(fg.FileError, match="cut short"):
        read_graphdef(data[:5000], text=False)
    with pytest.raises(fg.FileError, match="not UTF-8"):
        read_graphdef(data, text=True)
    for _ in range(60):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.randrange(128)
        with suppress(fg.Error):
            graph = read_graphdef(bytes(damaged), text=False)
            run(graph, "out", "python", x=np.ones((1, 2, graph.value("x").static_shape[-1])), lengths=[2])


def test_the_manual_lists_the_table():
    listing = (ROOT / "docs/tensorflow.md").read_text().partition("## Ops\n")[2].partition("\n## ")[0]
    rows = [line.split("|")[2] for line in listing.splitlines() if line.startswith("| ")][2:]
    assert sorted(name.strip(" `") for row in rows for name in row.split(",")) == sorted(TABLE)
