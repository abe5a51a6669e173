"""Pictures, laid out by Graphviz's `dot` program."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Sequence

from graphviz import Digraph

from flowgraph.ir.errors import Error
from flowgraph.ir.graph import LITERAL, Graph
from flowgraph.viz.dot import to_dot

# Layout takes more than linear time, so it gets a limit where writing DOT needs none.
MOST_SECONDS = 120
_MOST_NODES_IN_A_NOTEBOOK = 500


def render(dot: Digraph, format: str) -> bytes:
    """A drawing as `svg`, `png` or `pdf`."""
    return _laid_out(dot.source, format)


def render_svgs(dots: Sequence[Digraph]) -> list[str]:
    """An `svg` element for each drawing."""
    return re.findall(r"<svg\b.*?</svg>", _laid_out("".join(dot.source for dot in dots), "svg").decode(), re.DOTALL)


def _laid_out(source: str, format: str) -> bytes:
    command = ["dot", f"-T{format}"]
    try:
        done = subprocess.run(command, input=source.encode(), capture_output=True, timeout=MOST_SECONDS)
    except FileNotFoundError:
        raise Error(
            "Pictures need Graphviz's `dot` program, which is not on the PATH. Install it with `apt install graphviz`, "
            "`brew install graphviz` or `winget install graphviz`. A .dot file can be written without it."
        ) from None
    except subprocess.TimeoutExpired:
        raise Error(
            f"Graphviz did not lay the graph out within {MOST_SECONDS} s. Fetch less of it, or write a .dot file."
        ) from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip() or f"exit status {done.returncode}"
        raise Error(f"Graphviz could not draw the graph: {reason[:400]}. Fetch less of it, or write a .dot file.")
    return done.stdout


def notebook_picture(graph: Graph) -> dict[str, str]:
    """What Jupyter shows for a graph: its drawing, or why there is none."""
    if sum(node.kind != LITERAL for node in graph.nodes) > _MOST_NODES_IN_A_NOTEBOOK:
        return {"text/plain": f"{graph!r}\nIt is too large to draw unasked. `flowgraph.to_dot(graph)` draws it."}
    try:
        return {"text/plain": repr(graph), "image/svg+xml": render(to_dot(graph), "svg").decode()}
    except Error as error:
        return {"text/plain": f"{graph!r}\n{error}"}
