"""A graph touches files only within the folder that its caller grants, and cannot end the process."""

import pickle

import pytest
from click.testing import CliRunner
from graphdef_text import const, load, node

import flowgraph as fg
from flowgraph.cli import main

EVERY_BYTE = bytes(range(256))


def copier():
    b = fg.GraphBuilder()
    source, target = (b.placeholder(name, "string", shape=()) for name in ("source", "target"))
    written = b.op("WriteFile", target, b.op("ReadFile", source))
    b.op("ReadFile", target, control=[written], name="copy")
    return b.graph


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "granted").mkdir()
    (tmp_path / "granted/a").write_bytes(EVERY_BYTE)
    (tmp_path / "granted2").write_text("private")
    return tmp_path / "granted"


def test_any_bytes_are_copied(engine, folder):
    copy = fg.Session(copier(), engine, folder=folder).run("copy", [str(folder / "a"), "new/../deep/b"])
    assert copy.item().encode(errors="surrogateescape") == (folder / "deep/b").read_bytes() == EVERY_BYTE


def test_without_a_folder_no_file_is_touched(engine, folder, monkeypatch):
    monkeypatch.chdir(folder)
    with pytest.raises(fg.Error, match=r"ReadFile.*'a'.*no folder is granted.*`folder`"):
        fg.Session(copier(), engine).run("copy", ["a", "b"])


@pytest.mark.parametrize("name", ["../granted2", "{}2", "link", "up/granted2", "up/new/x", "dangling", "no/../up/x"])
def test_no_name_leads_out(folder, name):
    for link, target in {"link": "../granted2", "up": "..", "dangling": "../x"}.items():
        (folder / link).symlink_to(target)
    session, name = fg.Session(copier(), folder=folder), name.format(folder)
    for feeds in ([name, "b"], ["a", name]):
        with pytest.raises(fg.Error, match="outside the granted folder"):
            session.run("copy", feeds)
    assert sorted(each.name for each in folder.parent.iterdir()) == ["granted", "granted2"]
    assert (folder.parent / "granted2").read_text() == "private"


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), (".", "not a regular file"), ("a\0", "null")])
def test_a_file_that_cannot_be_read(folder, name, cause):
    with pytest.raises(fg.Error, match=f"ReadFile.*{cause}"):
        fg.Session(copier(), folder=folder).run("copy", [name, "b"])


def test_the_folder_must_exist(folder):
    with pytest.raises(fg.Error, match="not a folder"):
        fg.Session(copier(), folder=folder / "a")


def test_file_ops_are_not_folded_merged_hoisted_or_dropped(engine, folder):
    b = fg.GraphBuilder()

    def body(i, text):
        before = b.op("ReadFile", "log", control=[b.identity(i).node])
        written = b.op("WriteFile", "log", b.op("StringConcat", before, "x"))
        after = b.op("ReadFile", "log", control=[written])
        return [b.identity(i + 1, control=[after.node]), b.op("StringConcat", before, after)]

    count, text = b.while_loop(lambda i, text: i < 3, body, [0, b.constant("")])
    session = fg.Session(b.graph, engine, folder=folder)
    (folder / "log").write_text("")
    assert session.run(text) == "xxxxx"
    assert session.run(count) == 3
    assert (folder / "log").read_text() == "x" * 6


def test_a_branch_that_is_not_taken_writes_nothing(engine, folder):
    b = fg.GraphBuilder()
    wanted = b.placeholder("wanted", "bool", shape=())
    result = b.cond(wanted, lambda: b.constant(1, control=[b.op("WriteFile", "b", "")]), lambda: b.constant(1))
    session = fg.Session(b.graph, engine, folder=folder)
    for flag in (False, True):
        session.run(result, [flag])
        assert (folder / "b").exists() == flag


def test_the_grant_goes_with_the_session_and_not_with_the_graph(folder):
    session = pickle.loads(pickle.dumps(fg.Session(copier(), folder=folder)))
    assert len(list(session.map("copy", [["a", "b"]]))) == 1
    assert session.trace("copy", ["a", "c"]).error is None
    assert "no folder" in str(fg.Session(session.graph).trace("copy", ["a", "d"]).error)
    assert sorted(each.name for each in folder.iterdir()) == ["a", "b", "c"]


@pytest.mark.parametrize("command", ["run", "trace"])
def test_from_the_command_line(folder, command):
    fg.save(copier(), model := folder.parent / "copier.flow")
    arguments = [command, str(model), 'source="a"', 'target="b"']
    assert "--folder" in CliRunner().invoke(main, arguments).stderr
    assert CliRunner().invoke(main, [*arguments, "--folder", str(folder)]).exit_code == 0
    assert (folder / "b").read_bytes() == EVERY_BYTE


def test_abort_is_an_error(engine, folder):
    graph = load(node("stop", "Abort", error_msg='s: "enough"', exit_without_error="b: true"), const("c", 1, "^stop"))
    with pytest.raises(fg.Error, match=r"Abort.*enough"):
        fg.Session(graph, engine, folder=folder).run("c")


def test_a_saved_constant_keeps_any_bytes(tmp_path):
    b = fg.GraphBuilder()
    b.constant(EVERY_BYTE + b"\0", name="c")
    fg.save(b.graph, tmp_path / "bytes.flow")
    result = fg.Session(fg.load(tmp_path / "bytes.flow")).run("c")
    assert result.item().encode(errors="surrogateescape") == EVERY_BYTE + b"\0"
