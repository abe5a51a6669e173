"""What all commands share."""

import os
import re
import subprocess
import sys

import flowgraph as fg

FLOWGRAPH = [sys.executable, "-m", "flowgraph"]


def test_every_command_has_help(cli):
    overview = cli("--help")
    for command in ("inspect", "check", "draw", "run", "source", "trace", "convert", "config"):
        assert f"\n  {command} " in overview
        assert "Options:" in cli(command, "-h")


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", *FLOWGRAPH[1:], "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not re.findall(r"\| +(onnx|onnxruntime|llvmlite)$", imports, re.MULTILINE)


def test_errors_are_messages(cli):
    assert "absent.onnx" in cli.fails("inspect", "absent.onnx")
    assert "need a feed for 'input'" in cli.fails("run", "loop.flow")
    assert "No such command" in cli.fails("frobnicate")


def test_ctrl_c(cli, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(fg.Session, "run", interrupt)
    result = cli.result("run", "loop.flow", "input=0")
    assert (result.exit_code, result.stderr) == (130, "Interrupted.\n")


def test_a_closed_pipe_ends_quietly(cli):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*FLOWGRAPH, "draw", "loop.flow"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")
