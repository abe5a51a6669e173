"""`flowgraph draw`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

import flowgraph
from flowgraph.cli import options
from flowgraph.cli.output import output_format, writing
from flowgraph.viz import render, to_dot


@click.command()
@options.model
@options.signature
@click.option("-o", "--output", type=options.PATH, help="A .svg, .png, .pdf or .dot file. Without it, DOT is printed.")
@options.fetch
def draw(model: Path, signature: str | None, output: Path | None, fetches: Sequence[str]) -> None:
    """Draw a model, with any faults marked.

    It draws the whole graph or, with --fetch, only what those tensors need. Pictures need Graphviz's `dot` program.
    """
    graph = flowgraph.load(model, signature)
    extension = "dot" if output is None else output_format(output, ("svg", "png", "pdf", "dot"), [model])
    dot = to_dot(graph, fetches or None)
    drawing = dot.source.encode() if extension == "dot" else render(dot, extension)
    if output is None:
        click.echo(drawing, nl=False)
        return
    with writing(output) as stream:
        stream.write(drawing)
