"""The drop-in for libtensorflow, against the real library and its headers."""

import importlib.util
import json
import runpy
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format
from google.protobuf.duration_pb2 import Duration
from graphdef_text import const, enter, node, placeholder

import flowgraph as fg
from flowgraph.capi.dropin import descriptions, extending, graphs, sessions
from flowgraph.formats.tensorflow import GraphDef

TOUR = "tests/capi/programs/tensorflow_tour.c"
ATTRS = "Bool Float FloatList FuncName Int IntList Shape ShapeList String StringList Tensor Type TypeList"
PASCAL_BINDING = """Version NewStatus DeleteStatus GetCode Message DataTypeSize AllocateTensor DeleteTensor TensorType
NumDims Dim TensorByteSize TensorData StringInit StringCopy StringGetDataPointer NewGraph DeleteGraph NewOperation
AddInput AddInputList FinishOperation UpdateEdge GraphOperationByName GraphToGraphDef NewSessionOptions
DeleteSessionOptions NewSession CloseSession DeleteSession SessionRun"""


def test_example(hosts):
    assert hosts.run(hosts.c("examples/c/tensorflow_loop.c", "--tensorflow")) == "0 -> 11\n10 -> 11\n42 -> 42\n"


@pytest.fixture
def real():
    """TensorFlow's folder. Importing it takes seconds."""
    spec = importlib.util.find_spec("tensorflow") or pytest.skip("tensorflow is not installed")
    return Path(spec.origin).parent


def test_one_series_of_calls_has_the_same_outcome_with_either_library(hosts, real):
    def outcome(library):
        script = hosts.root / "tests/capi/programs/tensorflow_calls.py"
        # As bytes, since TensorFlow's log quotes strings that are not text.
        done = subprocess.run([sys.executable, script, library], capture_output=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    ours, theirs = outcome(hosts.installed / "tensorflow/lib/libtensorflow.so"), outcome(real / "libtensorflow_cc.so.2")
    for part, expected in theirs.items():
        assert isinstance(expected, list), f"TensorFlow did not get through {part}"
        assert ours[part] == expected, part
    # The slope of (8 x)^2, and then four steps that each halve a variable.
    slope, *steps = ours["beyond_tensorflow"]
    assert slope == [["float32", [1, 2], [128, 256]]]
    assert [each[0][2] for pair in steps for each in pair] == [[1.5 / 2**k, -2 / 2**k] for k in range(1, 5)]


@pytest.mark.parametrize(("how", "status"), [("quietly", 0), ("loudly", -signal.SIGABRT)])
def test_abort_ends_the_process_with_either_library(hosts, real, how, status):
    for library in (hosts.installed / "tensorflow/lib/libtensorflow.so", real / "libtensorflow_cc.so.2"):
        command = [sys.executable, hosts.root / "tests/capi/programs/tensorflow_calls.py", library, how]
        done = subprocess.run(command, capture_output=True, text=True, cwd=hosts.folder)
        assert (done.returncode, done.stdout) == (status, ""), done.stderr


def test_the_signatures_are_those_of_tensorflow(real):
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/tensorflow_signatures.py"))
    assert script["TARGET"].read_text("utf-8") == script["table"](), "run `python scripts/tensorflow_signatures.py`"


def test_one_object_file_prints_the_same_with_either_library(hosts, real):
    hosts.build("cc", "-c", f"-I{real / 'include'}", hosts.root / TOUR, "-o", "tour.o")
    hosts.build("cc", "tour.o", *hosts.flags("--tensorflow", "--libs"), "-o", "ours")
    libraries = [real / "libtensorflow_cc.so.2", real / "libtensorflow_framework.so.2", f"-Wl,-rpath,{real}"]
    hosts.build("cc", "tour.o", *libraries, "-Wl,--allow-shlib-undefined", "-o", "theirs")
    model = hosts.root / "examples/models/dynamic_lstm.pb"
    # TensorFlow logs to standard error.
    hosts.run("sh", "-c", './theirs "$0" >expected', model)
    expected = (hosts.folder / "expected").read_text()
    assert "mapped: type 3, 4 bytes, shape: 21" in expected
    assert hosts.run("./ours", model) == expected
    assert hosts.run(hosts.c(TOUR, "--tensorflow"), model) == expected


def test_all_that_the_pascal_binding_links_is_exported(hosts):
    library = hosts.installed / "tensorflow/lib/libtensorflow.so"
    exported = set(hosts.build("nm", "--dynamic", "--defined-only", "--just-symbols", library).split())
    assert {f"TF_{name}" for name in PASCAL_BINDING.split()} | {f"TF_SetAttr{k}" for k in ATTRS.split()} <= exported


def test_from_pascal(hosts):
    source = hosts.folder / "binding.pas"
    source.write_text(
        "function TF_Version: PChar; cdecl; external 'tensorflow';\n"
        "function TF_NewGraph: Pointer; cdecl; external 'tensorflow';\n"
        "function TF_NewStatus: Pointer; cdecl; external 'tensorflow';\n"
        "function TF_NewOperation(Graph: Pointer; Op, Name: PChar): Pointer; cdecl; external 'tensorflow';\n"
        "function TF_FinishOperation(Description, Status: Pointer): Pointer; cdecl; external 'tensorflow';\n"
        "begin Write(TF_Version);\n"
        "WriteLn(TF_FinishOperation(TF_NewOperation(TF_NewGraph, 'NoOp', 'n'), TF_NewStatus) <> nil) end."
    )
    hosts.build("fpc", *hosts.flags("--tensorflow", "--fpc"), source)
    printed = hosts.run("./binding")
    assert printed.startswith("2.11.0+flowgraph") and printed.endswith("TRUE\n")


@pytest.mark.parametrize(
    ("mistake", "start", "words"),
    [
        ("no_back_edge", "3 ", ["Merge 'merge'", "NextIteration"]),
        ("not_constant", "3 ", ["Enter 'once'", "is_constant"]),
        ("outside_the_frame", "3 ", ["'add'", "'one'", "myframe"]),
        ("edit_after_a_run", "11\n20\n0 ", []),
        ("wrong_dtype", "3 ", ["Enter 'enter_one'", "is float32", "int32"]),
        ("no_such_input", "11 ", ["2 inputs of Merge 'merge'"]),
        ("no_such_output", "11 ", ["2 outputs of Switch 'switch'"]),
        ("null_operation", "3 ", ["operation is NULL"]),
        ("null_tensor", "3 ", ["tensor is NULL"]),
        ("taken_name", "3 ", ["'add' is taken"]),
        ("unsupported", "12 ", ["'DecodeWav'", "'sound'"]),
        ("imported_unsupported", "3 ", ["Stage", "not supported"]),
        ("not_a_graphdef", "3 ", ["not a binary GraphDef"]),
        ("closed", "1 ", ["closed"]),
        ("other_graph", "3 ", ["another graph"]),
        ("deleted_graph", "11\n0 ", []),
        ("timeout", "4 ", ["timeout of 0.1 s"]),
    ],
)
def test_mistakes_are_explained(hosts, mistake, start, words):
    printed = hosts.run(hosts.c("tests/capi/programs/tensorflow_mistakes.c", "--tensorflow"), mistake)
    assert printed.startswith(start) and all(word in printed for word in words), printed


@pytest.mark.parametrize(("given", "threads"), [(0, None), (3, 3), (-1, None), (5000, 1024)])
def test_a_config_sets_the_threads(given, threads):
    # Its field has the number of `intra_op_parallelism_threads`.
    config = memoryview(Duration(nanos=given).SerializeToString())
    runner = sessions.tf_session_new(graphs.tf_graph_new(), descriptions.tf_setting(config, 2))
    assert runner.session().threads == threads


def holding(*nodes):
    graph = graphs.tf_graph_new()
    graph.append(text_format.Parse("".join(nodes), GraphDef()).node)
    return graph


def test_the_gradient_by_a_handle_is_that_by_its_variable():
    single = "type: DT_FLOAT"
    graph = holding(
        node("v", "VarHandleOp", dtype=single, shape="shape {}"), const("three", 3.0),
        node("start", "AssignVariableOp", "v three", dtype=single), node("read", "ReadVariableOp", "v", dtype=single),
        node("y", "Square", "read", T=single),
    )  # fmt: skip
    extending.tf_add_gradients(graph, None, ["y:0"], [], ["v:0"])
    runner = sessions.tf_session_new(graph, 1)
    sessions.tf_run(runner, [], [], ["^start"], None)
    assert sessions.tf_run(runner, [], [], ["gradients/all:0"], None)[0].data == np.float32(6)


def test_a_gradient_that_cannot_be_taken_adds_nothing():
    graph = holding(placeholder("x", "int32"), node("y", "Neg", "x", T="type: DT_INT32"))
    with pytest.raises(fg.Error, match="Gradients are of floats"):
        extending.tf_add_gradients(graph, None, ["y:0"], [], ["x:0"])
    assert list(graph.positions) == ["x", "y"]


def test_only_small_graphs_without_state_share_their_translation():
    def is_shared(*nodes):
        first, second = (sessions.tf_session_new(holding(*nodes), 1) for _ in range(2))
        return first.session(may_share=True).graph is second.session(may_share=True).graph

    assert is_shared(const("c", [2]))
    assert not is_shared(const("c", list(range(10_000))))
    assert not is_shared(const("c", [2]), node("r", "RandomUniform", "c", dtype="type: DT_FLOAT"))


def test_only_the_first_run_of_a_small_graph_is_left_to_the_scheduler():
    runner = sessions.tf_session_new(holding(const("once", 1)), 1)
    assert [runner.session(may_share=True).engine for _ in range(3)] == ["scheduler", "auto", "auto"]
    looping = sessions.tf_session_new(holding(const("c", 1), enter("e", "c")), 1)
    assert looping.session(may_share=True).engine == "auto"


def packed(layout, *numbers):
    return memoryview(struct.pack(layout, *numbers))


def test_lists_of_attrs_replace_what_was_set():
    node = descriptions.tf_describe("NoOp", "node")
    descriptions.tf_set_attr(node, "a", "i", False, packed("q", 5))
    descriptions.tf_set_attr(node, "a", "list", False, packed(""))
    assert node.attr["a"].WhichOneof("value") == "list"
    descriptions.tf_set_attr(node, "a", "shape", True, packed("2q", -1, 3))
    descriptions.tf_set_attr(node, "a", "unknown_rank", True, packed(""))
    first, second = node.attr["a"].list.shape
    assert [dim.size for dim in first.dim] == [-1, 3] and second.unknown_rank


def test_asking_for_each_new_type_translates_only_what_is_new():
    graph, node = graphs.tf_graph_new(), descriptions.tf_describe("Placeholder", "n0")
    descriptions.tf_set_attr(node, "dtype", "type", False, packed("i", 2))
    descriptions.tf_set_attr(node, "shape", "shape", False, packed("q", 4))
    descriptions.tf_finish(graph, node)
    for index in range(1, 30):
        node = descriptions.tf_describe("Neg", f"n{index}")
        descriptions.tf_add_input(node, f"n{index - 1}:0")
        descriptions.tf_finish(graph, node)
        assert graphs.tf_shape(graph, f"n{index}:0") == (1, [4])
    assert len(graph.typed_in[-1].nodes) == 2
