"""`inspect`, `check`, `draw` and `trace`."""

import json
import shutil
from pathlib import Path

import pytest
from viz_graphs import counting_loop, late_nan

import flowgraph as fg

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")

GRAPHDEF = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "y" op: "Neg" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
node { name: "odd" op: "Frobnicate" input: "x" }
"""


def rows(text):
    return [line.split() for line in text.splitlines()]


def test_inspect(cli):
    text = cli("inspect", "nested.flow")
    assert "Inputs\n  n  int64[]\n\nOutputs\n  total  int64[]\n" in text
    assert "\n  outer    2 variables" in text and "\n    inner  2 variables" in text
    assert ["Merge", "4"] in rows(text)


def test_inspect_shows_defaults_and_spells_out_control_characters(cli):
    b = fg.GraphBuilder()
    b.identity(b.placeholder("rate\x1b[2J", "float32", (), default=0.5))
    fg.save(b.graph, "default.flow")
    assert [r"rate\x1b[2J", "float32[]", "default", "0.5"] in rows(cli("inspect", "default.flow"))


def test_inspect_suggests_the_ends_of_a_graphdef(cli):
    Path("model.pbtxt").write_text(GRAPHDEF)
    text = cli("inspect", "model.pbtxt")
    assert "Likely inputs\n  x  float32[...]\n\nLikely outputs\n  y " in text
    assert "Unsupported ops\n  Frobnicate  1 node" in text


def test_a_loops_unread_counter_is_no_likely_output(cli):
    b = fg.GraphBuilder()
    _, power = b.while_loop(lambda i, _: i < 3, lambda i, x: [i + 1, x * 2], [0, 1])
    b.identity(power, name="power")
    fg.save(b.graph, "power.flow")
    assert cli("run", "power.flow") == "power: int64[] = 8\n"


def test_check(cli):
    assert cli("check", "loop.flow") == "loop.flow: no faults\n"
    assert "open.flow has 1 fault:\n- Input 1 of Merge 'Merge'" in cli.fails("check", "open.flow")
    assert "is inside frame 'myframe'" in cli.fails("check", "loop.flow", "--fetch", "Add")
    cli("check", "open.flow", "--fetch", "input")


@needs_dot
@pytest.mark.parametrize(("name", "start"), [("a.svg", b"<?xml"), ("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF")])
def test_draw_writes_the_format_of_the_extension(cli, name, start):
    cli("draw", "open.flow", "-o", name)
    assert Path(name).read_bytes().startswith(start)


def test_dot_needs_no_graphviz(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    cli("draw", "loop.flow", "-o", "loop.dot")
    assert cli("draw", "loop.flow") == Path("loop.dot").read_text("utf-8") == fg.to_dot(fg.load("loop.flow")).source
    assert "apt install graphviz" in cli.fails("draw", "loop.flow", "-o", "loop.svg")
    assert not Path("loop.svg").exists()


def test_bad_output_names(cli):
    assert "must end in .svg or" in cli.fails("draw", "loop.flow", "-o", "loop.bmp")
    assert "there is no folder absent" in cli.fails("draw", "loop.flow", "-o", "absent/loop.dot")


def test_trace_lists_the_loop_variables(cli):
    assert rows(cli("trace", "loop.flow", "input=9")) == [["myframe", "Merge"], ["0", "9"], ["1", "10"], ["2", "11"]]


def test_trace_has_a_table_for_each_frame(cli):
    text = cli("trace", "nested.flow", "n=2", "-w", "total", "-w", "inner/Merge", "-w", "inner/Switch:1")
    assert rows(text) == [
        ["total"], ["0"], [],
        ["outer", "inner", "inner/Merge", "inner/Switch:1"], ["0", "0", "0", "-"], ["1", "0", "0", "0"],
        ["1", "1", "1", "-"],
    ]  # fmt: skip


def test_a_failed_run_is_traced_up_to_its_failure(cli):
    result = cli.result("trace", "failing.flow", "n=9", "-w", "lookup")
    assert (result.exit_code, rows(result.stdout)[1:]) == (1, [["0", "10"], ["1", "20"], ["2", "30"]])
    assert "failed in iteration 3" in result.stderr
    cli.fails("trace", "failing.flow", "n=9", "-o", "run.json")
    assert sum(event["name"] == "lookup" for event in json.loads(Path("run.json").read_text())["traceEvents"]) == 3


@needs_dot
def test_trace_writes_a_page_even_of_a_stopped_run(cli):
    message = cli.fails(
        "trace", "loop.flow", "input=-99", "--max-iterations", "50", "--max-events", "9", "-o", "run.html"
    )
    for text in (message, Path("run.html").read_text("utf-8")):
        assert "Iterations 2 to 39 of frame 'myframe' were left out; choose others with `--iterations`" in text
        assert "did not end within --max-iterations 50" in text


def test_trace_shows_the_iterations_asked_for(cli):
    text = cli("trace", "loop.flow", "input=-9000000", "--iterations", "5000000:5000002", "--iterations", "myframe=7")
    assert rows(text)[1:] == [["7", "-8999993"], ["5000000", "-4000000"], ["5000001", "-3999999"]]
    assert "no stretch of iterations" in cli.result("trace", "loop.flow", "input=0", "--iterations", "9:3").stderr


@needs_dot
def test_find_nan_writes_a_page(cli):
    fg.save(late_nan(), "nan.flow")
    message = cli.fails("trace", "nan.flow", "at=2", "n=9", "--find-nan", "-o", "run.html")
    assert "made by Sqrt 'root' in iteration 3" in message
    assert '"kind":"NaN"' in Path("run.html").read_text("utf-8")


def test_profile_counts_firings(cli):
    assert ["12", "11", "Add"] in [row[1:] for row in rows(cli("trace", "loop.flow", "input=0", "--profile"))]


def test_find_nan(cli):
    graph = counting_loop()
    fg.GraphBuilder(graph).op("Log", graph.value("exit").astype("float32") - 12, name="log")
    fg.save(graph, "log.flow")
    assert "made by Log 'log': nan" in cli.fails("trace", "log.flow", "input=0", "--find-nan")
    assert "No node" in cli("trace", "log.flow", "input=20", "--find-nan")
