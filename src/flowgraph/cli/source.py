"""`flowgraph source`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

import flowgraph
from flowgraph.cli import options
from flowgraph.cli.feeds import Feeds
from flowgraph.exec.plan import STAGES


@click.command(epilog=options.FEEDS_HELP)
@options.model
@options.signature
@options.feeds
@options.fetch
@click.option("--stage", type=click.Choice(STAGES), default="python", show_default=True, help="The form to print.")
def source(model: Path, signature: str | None, feeds: Sequence[str], fetches: Sequence[str], stage: str) -> None:
    """Print the code that is generated for a model.

    The compiler's stages are made for the shapes of FEEDS or, without those, for the declared ones.
    """
    graph = flowgraph.load(model, signature)
    given = Feeds(graph, feeds).by_name if feeds else None
    click.echo(flowgraph.Session(graph).source(options.fetch_names(graph, fetches), given, stage).rstrip())
