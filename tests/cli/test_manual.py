"""Runs the shell examples of the manual. In their output, `...` stands for any text."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/command-line.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


EXAMPLES = [example.split("\n", 1) for block in blocks("console") for example in f"\n{block}\n".split("\n$ ")[1:]]


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example[0])
def test_example(cli, example):
    command, *expected = example
    shutil.copytree(ROOT / "examples/models", "examples/models")
    exec(blocks("python")[0], {})
    Path("order.csv").write_text(blocks("csv")[0])
    result = cli.result(*shlex.split(command)[1:])
    pattern = ".*".join(map(re.escape, "".join(expected).strip().split("...")))
    assert re.fullmatch(pattern, result.output.strip(), re.DOTALL), result.output
    assert (result.exit_code != 0) == result.output.startswith("Error")
