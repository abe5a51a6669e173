import json
from pathlib import Path

import numpy as np
import pytest

import flowgraph as fg
from flowgraph.ir.dtypes import as_dtype


def tensor(dtype):
    return fg.TensorType(as_dtype(dtype))


SEQUENCE, MAP = fg.SequenceType(tensor("int64")), fg.MapType(as_dtype("int64"), tensor("float32"))


def save_echo(types):
    """A model whose outputs are its inputs."""
    b = fg.GraphBuilder()
    b.graph.outputs = [b.placeholder(name, type_) for name, type_ in types.items()]
    fg.save(b.graph, "echo.flow")


def echoed(cli, *feeds):
    return json.loads(cli("run", "echo.flow", *feeds, "--json"), parse_constant=pytest.fail)


@pytest.mark.parametrize("engine", ["auto", "scheduler", "python", "native"])
def test_run_prints_results(cli, engine):
    assert cli("run", "loop.flow", "input=3", "--engine", engine) == "exit: int32[] = 11\n"


def test_threads_reach_the_session(cli, monkeypatch):
    asked, run = [], fg.Session.run
    monkeypatch.setattr(fg.Session, "run", lambda self, *a, **k: asked.append(self.threads) or run(self, *a, **k))
    assert cli("run", "loop.flow", "input=3", "--threads", "3") == cli("run", "loop.flow", "input=3")
    assert asked == [3, None]
    assert "--threads" in cli.fails("run", "loop.flow", "input=3", "--threads", "0")


def test_profile_times_the_compiled_run(cli):
    heading, *rows, total = cli("run", "nested.flow", "n=4", "--profile").splitlines()
    assert (heading.split(), total.split()[1:]) == (["ms", "share", "calls", "what"], ["in", "all"])
    assert ["4", "small steps in loop 'inner'"] in [row.split(maxsplit=3)[2:] for row in rows]
    assert "failed in iteration 3" in cli.fails("run", "failing.flow", "n=9", "--profile")
    assert "does not go with --json" in cli.fails("run", "nested.flow", "n=4", "--profile", "--json")


def test_fetches_and_explain(cli):
    result = cli.result("run", "nested.flow", "n=4", "-f", "outer/Exit:0", "-f", "total", "--json", "--explain")
    assert json.loads(result.stdout) == {"outer/Exit:0": 4, "total": 4}
    assert "'inner'" in result.stderr


def test_limits(cli):
    assert "max_iterations=5" in cli.fails("run", "loop.flow", "input=0", "--max-iterations", "5")
    assert "timeout" in cli.fails("run", "nested.flow", "n=1000000000", "--timeout", "0.01")


@pytest.mark.parametrize(
    ("type_", "text", "expected"),
    [
        ("int64", "-3", -3),
        ("int64", "9007199254740993", 9007199254740993),
        ("int32", "[[1, 2], [3,4]]", [[1, 2], [3, 4]]),
        ("int32", "[]", []),
        ("bool", "[true,False]", [True, False]),
        ("float32", "[1, .5, 2., 1e3]", [1, 0.5, 2, 1000]),
        ("float32", '[nan, -inf, "Infinity"]', ["NaN", "-Infinity", "Infinity"]),
        ("int64", "[2.0, 1e3, 9007199254740993]", [2, 1000, 9007199254740993]),
        ("bool", "[1, 0]", [True, False]),
        ("int32", "(1, 2)", [1, 2]),
        ("string", r"""["a\/b", "\ud83d\ude00\n", 'c',]""", ["a/b", "\U0001f600\n", "c"]),
        ("string", '["a.csv:b"]', ["a.csv:b"]),
        ("string", "see a.txt: it is short", "see a.txt: it is short"),
        ("bfloat16", "1.5", 1.5),
        ("complex64", "1+2j", [1, 2]),
        ("string", "a=b größe", "a=b größe"),
        ("string", "007", "007"),
        ("string", "", ""),
        ("string", '"notes.json"', "notes.json"),
        ("string", '["true", "NaN"]', ["true", "NaN"]),
        (SEQUENCE, "[[1], [2, 3]]", [[1], [2, 3]]),
        (MAP, '{"1": 0.5, 2: nan}', {"1": 0.5, "2": "NaN"}),
        (fg.OptionalType(tensor("int64")), "null", None),
    ],
)
def test_a_value_is_read_as_its_inputs_type(cli, type_, text, expected):
    save_echo({"x": type_})
    assert echoed(cli, f"x={text}") == {"x": expected}


@pytest.mark.parametrize(
    ("type_", "text", "cause"),
    [
        ("float64", "1,000", "no thousands separator"),
        ("float64", "1,5", "comma outside brackets"),
        ("float64", "[1,000.5]", "000.5 begins with a zero"),
        ("float64", "1e400", "out of the range"),
        ("float64", "huge.json", "out of the range"),
        ("float32", "1e39", "out of the range"),
        ("complex128", "1+1e400j", "out of the range"),
        ("float64", "1#2", "not a value"),
        ("int64", "1.000", "may mean 1 or 1000"),
        ("int64", "9007199254740993.0", "may have been rounded"),
        ("bool", "2", "without loss"),
        ("string", "['a' 'b']", "not a value"),
        ("string", r'"C:\data"', "not a JSON string"),
        ("string", "echo.flow", "To feed the name itself"),
        ("string", "absent.csv", "No such file"),
        (MAP, '{1: 0.5, "1": 2}', "gives 1 twice"),
    ],
)
def test_a_value_that_would_be_misread_is_refused(cli, type_, text, cause):
    save_echo({"x": type_})
    Path("huge.json").write_text("[1e400]")
    assert cause in cli.fails("run", "echo.flow", f"x={text}")


def test_names_may_hold_signs(cli):
    save_echo({"a": "int32", "a=b": "int32", "scope/c:d": "int32"})
    assert list(echoed(cli, "a=b=2", "a:0=1", "scope/c:d=3").values()) == [1, 2, 3]


def test_feeds_from_files_and_the_later_wins(cli):
    save_echo({"x": "float32", "s": "string", "n": "int32"})
    Path("lr=1").mkdir()
    np.savez("lr=1/all.npz", x=np.zeros(2), s=np.array(["é"]), n=1)
    with open("X.NPY", "wb") as file:
        np.save(file, np.array([1, 2], ">f8"))
    Path("n.json").write_text("[7]")
    assert echoed(cli, "lr=1/all.npz", "x=X.NPY", "n:0=n.json") == {"x": [1, 2], "s": ["é"], "n": [7]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_people_save_it(cli, encoding):
    save_echo({"größe": "int32", "s": "string"})
    text = '// a "note\r\n{\r\n "größe": [1, 2,], # two\r\n /* a\r\n b */ "s": "a//b # \\" ,]",\r\n}\r\n'
    Path("FEEDS.JSON").write_bytes(text.encode(encoding))
    assert echoed(cli, "FEEDS.JSON") == {"größe": [1, 2], "s": 'a//b # " ,]'}


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ("inptu=1", "Did you mean 'input'?"),
        ("input=1.5", "without loss"),
        ("input=[1,", "Cannot read '[1,' as the feed for 'input'"),
        ("input=len('a')", "Cannot read"),
        ("input=" + "[" * 5000, "Cannot read"),
        ("3", "is not a feed"),
        ("input=absent.npy", "No such file"),
        ("input=pickled.npy", "never loaded"),
        ("pickled.npz", "never loaded"),
        ("cut.npz", "Cannot read 'cut.npz'"),
        ("twice.json", "gives 'input' twice"),
        ("broken.json", "line 2"),
        ("list.json", "name=list.json"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_feeds_get_a_message(cli, feed, message):
    np.save("pickled.npy", np.array(1, object))
    np.savez("pickled.npz", input=np.array(1, object))
    Path("cut.npz").write_bytes(Path("pickled.npz").read_bytes()[:50])
    Path("twice.json").write_text('{"input": 1, "input": 2}')
    Path("broken.json").write_text('// note\n{"input" 1}')
    Path("list.json").write_text("[1]")
    assert message in cli.fails("run", "loop.flow", feed)


def test_every_kind_of_result_is_printed_and_saved(cli):
    save_echo({"file": "bfloat16", "s": "string", "seq": SEQUENCE, "map": MAP})
    feeds = ["file=[[1.5],[2]]", 's=["a","é"]', "seq=[[1],[2,3]]", "map={4:0.5}"]
    assert cli("run", "echo.flow", *feeds).splitlines() == [
        "file: bfloat16[2, 1] =",
        "  [[1.5],",
        "   [2. ]]",
        "s: string[2] = ['a', 'é']",
        "seq: sequence of 2",
        "  [0]: int64[1] = [1]",
        "  [1]: int64[2] = [2, 3]",
        "map: map = {4: 0.5}",
    ]
    assert cli("run", "echo.flow", *feeds, "-o", "OUT.NPZ") == ""
    with np.load("OUT.NPZ") as saved:
        assert {name: array.tolist() for name, array in saved.items()} == {
            "file": [[1.5], [2]], "s": ["a", "é"], "seq/0": [1], "seq/1": [2, 3], "map/keys": [4], "map/values": [0.5],
        }  # fmt: skip
    cli("run", "echo.flow", *feeds, "-o", "out.json")
    assert echoed(cli, "out.json") == echoed(cli, *feeds)


def test_a_failed_write_leaves_the_old_file(cli):
    save_echo({"a": SEQUENCE, "a/0": "int64"})
    Path("out.npz").write_text("old")
    assert "'a/0'" in cli.fails("run", "echo.flow", "a=[1]", "a/0=2", "-o", "out.npz")
    assert Path("out.npz").read_text() == "old"
    assert not list(Path().glob(".*"))


def test_an_input_is_never_overwritten(cli):
    np.savez("data.npz", input=1)
    Path("link.npz").symlink_to("data.npz")
    assert "also an input" in cli.fails("run", "loop.flow", "data.npz", "-o", "link.npz")
    assert "also an input" in cli.fails("convert", "loop.flow", "./loop.flow")
