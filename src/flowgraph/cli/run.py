"""`flowgraph run`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

import flowgraph
from flowgraph.cli import options
from flowgraph.cli.feeds import Feeds
from flowgraph.cli.output import output_format, writing
from flowgraph.cli.results import as_json, as_text, write_npz
from flowgraph.exec.limits import MOST_THREADS
from flowgraph.exec.session import ENGINES
from flowgraph.viz.text import printable


@click.command(epilog=options.FEEDS_HELP)
@options.model
@options.signature
@options.feeds
@options.fetch
@click.option("--json", "is_json", is_flag=True, help="Print the results in full, as one JSON object.")
@click.option("-o", "--output", type=options.PATH, help="Write the results to an .npz or .json file.")
@click.option("--engine", type=click.Choice(ENGINES), default="auto", show_default=True, help="What runs the graph.")
@options.folder
@click.option(
    "--threads", type=click.IntRange(1, MOST_THREADS), metavar="N", help="Use at most so many cores, instead of all."
)
@options.timeout
@options.max_iterations
@click.option("--explain", is_flag=True, help="Say on standard error which engine ran each loop, and why.")
@click.option("--profile", is_flag=True, help="Print the time of each kernel of a compiled run instead of the results.")
def run(
    model: Path,
    signature: str | None,
    feeds: Sequence[str],
    fetches: Sequence[str],
    is_json: bool,
    output: Path | None,
    engine: str,
    folder: Path | None,
    threads: int | None,
    timeout: float | None,
    max_iterations: int | None,
    explain: bool,
    profile: bool,
) -> None:
    """Run a model, and print or save its results."""
    if profile and (is_json or output or explain or engine not in ("auto", "native")):
        raise click.UsageError(
            "--profile times machine code and gives no results, so it does not go with --json, --output, --explain "
            "or another engine. `flowgraph trace --profile` times the scheduler."
        )
    graph = flowgraph.load(model, signature)
    names, given = options.fetch_names(graph, fetches), Feeds(graph, feeds)
    extension = output and output_format(output, ("npz", "json"), [model, *given.files])
    session = flowgraph.Session(graph, engine, folder=folder, threads=threads)
    if profile:
        report = session.profile(names, given.by_name, timeout=timeout, max_iterations=max_iterations)
        click.echo("\n".join(map(printable, report.split("\n"))))
        return
    results = dict(zip(names, session.run(names, given.by_name, timeout=timeout, max_iterations=max_iterations)))
    if explain:
        click.echo(session.explain(names, given.by_name), err=True)
    if output is not None:
        with writing(output) as stream:
            if extension == "npz":
                write_npz(results, stream)
            else:
                stream.write(f"{as_json(results)}\n".encode())
    if is_json or output is None:
        click.echo(as_json(results) if is_json else as_text(results))
