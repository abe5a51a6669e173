"""The examples run, and so do the Python blocks of the docs, printing what the docs say."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
SEPARATOR = "\x1e"


def run(script, folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("example", sorted(path.name for path in ROOT.glob("examples/*.py")))
def test_example(example, tmp_path):
    assert run(f"examples/{example}", tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_page(page, tmp_path):
    blocks = list(BLOCK.finditer(page.read_text()))
    # Each block is a file of its own, so that the line numbers in messages count from its start.
    script = [f"exec(compile({block[1]!r}, 'example.py', 'exec')); print(end={SEPARATOR!r})" for block in blocks]
    (tmp_path / "page.py").write_text("\n".join(script))
    for block, printed in zip(blocks, run("page.py", tmp_path).split(SEPARATOR)):
        if block[2] is not None:
            # Long messages are wrapped in the docs.
            assert printed.split() == block[2].split()


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text()))
    targets = [(page.parent / file if file else page, anchor) for file, anchor in links]
    assert [file for file, _ in targets if not file.exists()] == []
    assert [(file.name, anchor) for file, anchor in targets if anchor and anchor not in anchors(file)] == []
