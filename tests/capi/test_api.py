"""The examples, and programs that check the API from C and from Pascal."""

import numpy as np
import onnxruntime
import pytest

LOOP = "0 -> 11\n10 -> 11\n42 -> 42\n"
API = "tests/capi/programs/api.c"
MODEL = "examples/models/catboost.onnx"


def test_c_loop(hosts):
    assert hosts.run(hosts.c("examples/c/loop.c")) == LOOP


def test_pascal_loop(hosts):
    assert hosts.run(hosts.pascal("examples/pascal/loop.pas")) == LOOP


def test_pascal_compiles_the_loop_that_it_has_built(hosts, tmp_path):
    assert hosts.run(hosts.pascal("examples/pascal/loop.pas"), tmp_path / "libcounter.so") == LOOP
    (tmp_path / "shipped.pas").write_text("""
        uses counter;
        var Start: Int32 = 0; X, Y: fg_array;
        begin
          X.dtype := FG_INT32; X.data := @Start;
          Write(counter_run(counter_new, @X, @Y), ' ', PInt32(Y.data)^);
        end.""")
    hosts.build("fpc", tmp_path / "shipped.pas")
    assert hosts.run(tmp_path / "shipped", LD_LIBRARY_PATH=tmp_path) == "0 11"


def test_catboost_example_agrees_with_onnxruntime(hosts):
    rows = np.array([[1, 0.5], [-1, -0.25]], np.float32)
    labels, odds = onnxruntime.InferenceSession(hosts.root / MODEL).run(None, {"features": rows})
    assert hosts.run(hosts.c("examples/c/catboost.c"), hosts.root / MODEL).splitlines() == [
        "output label: int64[N]",
        "output probabilities: sequence<map<int64, float32>>",
        *(f"row {i}: label {labels[i]}, P(0) = {odds[i][0]:.4f}, P(1) = {odds[i][1]:.4f}" for i in range(2)),
        "The output 'label' is a tensor, of type int64[2], not a sequence. "
        "Outputs that are: 'probabilities' (sequence<map<int64, float32>>).",
    ]


@pytest.mark.parametrize("scene", ["handles", "pointers", "tensors", "graphs", "runs"])
def test_misuse(hosts, scene):
    assert hosts.run(hosts.c("tests/capi/programs/misuse.c"), scene) == ""


@pytest.mark.parametrize("scene", ["values", "ops", "threads", "team", "many_runs"])
def test_use(hosts, scene):
    assert hosts.run(hosts.c(API), scene) == ""


def test_files_with_a_name_that_is_not_ascii(hosts, tmp_path):
    assert hosts.run(hosts.c(API), "files", tmp_path / "Schleife-ü.flow") == ""
    assert (tmp_path / "Schleife-ü.flow").exists()


def test_limits_and_cancellation(hosts, engine):
    assert hosts.run(hosts.c(API), "limits", engine) == ""


def test_division_by_zero_does_not_kill_a_pascal_host(hosts, engine):
    program = hosts.pascal("tests/capi/programs/division.pas")
    assert hosts.run(program, engine) == "+Inf\n+Inf\nPascal still traps\n"


def test_pascal_classes(hosts):
    assert hosts.run(hosts.pascal("tests/capi/programs/classes_demo.pas"), hosts.root / MODEL).splitlines() == [
        "int32[1, 2] -2 8 2",
        "digraph",
        "The value is of type int32[1, 2], not a single element. Read it as an array.",
        "features: float32[N, 2]",
        "label: int64[N]",
        "probabilities: sequence<map<int64, float32>>",
        "1 1 TRUE",
        "3 The output 'label' is a tensor, of type int64[1], not a sequence. "
        "Outputs that are: 'probabilities' (sequence<map<int64, float32>>).",
        "sequence<map<string, float64>> b 2.0",
        "TRUE TRUE s",
        "0 9223372036854775807 2.0",
        "`threads` is -2. Give a number from 1 to 1024, or 0 for all cores.",
        "stopped with 8",
        "stopped with 1",
        "stopped with 4",
        str((hosts.root / MODEL).stat().st_size),
        "0 handles are left",
    ]
