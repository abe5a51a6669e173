"""Programs in C and Pascal that link compiled libraries."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from libraries import execute

import flowgraph as fg
from flowgraph.capi import generate

ROOT = Path(__file__).parents[2]
STRICT = "-Wall", "-Wextra", "-Werror", "-pedantic"


def counter():
    b = fg.GraphBuilder()
    value = b.merge([b.enter(b.placeholder("input", "int32", shape=()), "myframe"), fg.PENDING])
    stay, leave = b.switch(value, value > 10)
    b.graph.outputs = [b.exit(leave, name="exit")]
    b.update_input(value.node, 1, b.next_iteration(stay + 1))
    return b.graph


def test_the_program_of_the_manual(tmp_path):
    blocks = dict(re.findall(r"(?ms)^```(sh|c)\n(.*?)^```", (ROOT / "docs/standalone.md").read_text()))
    (tmp_path / "main.c").write_text(blocks["c"])
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert execute("sh", "-ec", blocks["sh"], cwd=tmp_path, env=os.environ | path) == b"1 0\n"
    needed = re.findall(rb"NEEDED.*\[(\w+)", execute("readelf", "-d", tmp_path / "out/libforest.so"))
    assert set(needed) <= {b"libc", b"libm", b"libpthread"}


@pytest.mark.parametrize("kind", [".a", ".so"])
def test_pascal_streams_audio_through_a_recurrent_model(tmp_path, kind):
    graph = fg.load(ROOT / "examples/models/gru.onnx")
    fg.compile(graph, tmp_path / f"libgru{kind}")
    execute("fpc", "-FE.", "-Fu.", ROOT / "examples/pascal/stream.pas", cwd=tmp_path)
    rows = np.loadtxt(execute(tmp_path / "stream", env={"LD_LIBRARY_PATH": tmp_path}).splitlines())
    audio, silence = np.float32(np.sin(2 * np.pi * 440 * np.arange(1000) / 16000)), np.zeros((1, 1, 8), np.float32)
    wanted = [[end, fg.Session(graph).run("score", [audio[:end], silence])] for end in (320, 640, 960, 1000)]
    np.testing.assert_allclose(rows, wanted, atol=2e-5)


def test_several_models_link_into_one_program_beside_the_c_api(tmp_path):
    for file in ("libone.a", "two.o", "libthree.so"):
        fg.compile(counter(), tmp_path / file)
    assert (tmp_path / "libthree.so").stat().st_size < 50_000
    (tmp_path / "flowgraph.h").write_text(generate.header())
    (tmp_path / "main.cc").write_text("""
        #include "one.h"
        #include "flowgraph.h"
        #include "two.h"
        #include "three.h"
        int main() {
            int32_t start = 0;
            fg_array x = {FG_INT32, 0, nullptr, &start}, y;
            bool failed = one_run(one_new(), &x, &y) || two_run(two_new(), &y, &x) || three_run(three_new(), &x, &y);
            return failed || *(int32_t *)y.data != 11;
        }""")
    execute(
        "g++", *STRICT, "main.cc", "libone.a", "two.o", "libthree.so", "-pthread", "-Wl,--fatal-warnings", cwd=tmp_path
    )
    execute(tmp_path / "a.out", env={"LD_LIBRARY_PATH": tmp_path})


def test_names_stay_text_and_pascal_does_not_trap(tmp_path):
    text = "*/ } (* *) {$error} \\\n\"' ??/ %s é\u202e \\"
    b = fg.GraphBuilder()
    x = b.placeholder(text, "float32", shape=[text, 1])
    labels = {"classlabels_strings": [text * 9, ""], "coefficients": [1.0, -1.0], "intercepts": [0.0, 0.0]}
    b.graph.outputs = b.op("ai.onnx.ml.LinearClassifier", x / x, **labels)
    fg.compile(b.graph, tmp_path / "libtype.a")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "type.h"
        int main(void) { printf("%s%s", type_input(0)->name, type_labels_0[0]); }""")
    execute("cc", *STRICT, "-std=c99", "main.c", "libtype.a", "-lm", "-pthread", cwd=tmp_path)
    (tmp_path / "main.pas").write_text("""
        uses &type;
        var Zero: Single; Shape: array[0..1] of Int64 = (1, 1); X: fg_array; Y: array[0..1] of fg_array;
        begin
          X.dtype := FG_FLOAT32; X.rank := 2; X.shape := @Shape; X.data := @Zero;
          if type_run(type_new, @X, @Y) = FG_OK then Write(type_input(0)^.name, type_labels_0[0]);
        end.""")
    execute("fpc", "main.pas", cwd=tmp_path)
    assert [execute(tmp_path / program).decode() for program in ("a.out", "main")] == [text * 10] * 2


def test_many_runs_of_which_most_fail_leak_nothing(tmp_path):
    b = fg.GraphBuilder()
    table = b.placeholder("table", "float32", shape=[None])
    at, trips, fill = (b.placeholder(name, "int64", shape=shape) for name, shape in (("at", ()), ("n", ()), ("m", [1])))
    grown = b.while_loop(lambda i, _: i < trips, lambda i, x: [i + 1, np.concatenate([x, table])], [0, table + 1])[1]
    total = b.variable(np.float32(0), name="total").assign_add(grown.sum())
    b.graph.outputs = [grown, total + (table * grown[0])[at], b.op("ConstantOfShape", fill)]
    fg.compile(b.graph, tmp_path / "libmodel.a", ["table", "at", "n", "m"])
    execute("cc", *STRICT, "-O1", Path(__file__).with_name("churn.c"), "-I.", "libmodel.a", "-pthread", cwd=tmp_path)
    checks = "-q", "--leak-check=full", "--errors-for-leak-kinds=all", "--show-leak-kinds=all", "--error-exitcode=9"
    assert execute("valgrind", *checks, tmp_path / "a.out", "100000") == b"40000 30000 20000 10000\n"


def test_a_forked_child_gets_threads_of_its_own(tmp_path):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float32", shape=(300, 300))
    b.graph.outputs = [x @ x]
    fg.compile(b.graph, tmp_path / "libmodel.so")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include <sys/stat.h>
        #include <sys/wait.h>
        #include <unistd.h>
        #include "model.h"
        static void run(model_session *session) {
            static float data[300 * 300] = {3};
            fg_array x = {FG_FLOAT32, 2, (int64_t[]){300, 300}, data}, y;
            struct stat tasks;
            model_run(session, &x, &y), stat("/proc/self/task", &tasks);
            dprintf(1, "%g with %d threads. ", *(float *)y.data, (int)tasks.st_nlink - 2);
        }
        int main(void) {
            model_session *session = model_new();
            model_set_threads(session, 3), run(session);
            if (fork()) wait(NULL); else run(session);
        }""")
    execute("cc", *STRICT, "main.c", "libmodel.so", cwd=tmp_path)
    assert execute(tmp_path / "a.out", env={"LD_LIBRARY_PATH": tmp_path}) == b"9 with 3 threads. " * 2
