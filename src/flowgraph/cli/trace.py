"""`flowgraph trace`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

import flowgraph
from flowgraph.cli import options
from flowgraph.cli.feeds import Feeds
from flowgraph.cli.output import output_format, writing
from flowgraph.cli.tables import table
from flowgraph.ir.extract import needed_nodes
from flowgraph.ir.graph import Graph
from flowgraph.ir.trace import Event, Trace
from flowgraph.viz.page import is_loop_variable, to_html
from flowgraph.viz.text import summary


def _stretches(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> dict[str | None, list[range]]:
    found: dict[str | None, list[range]] = {}
    for text in texts:
        parts = re.fullmatch(r"(?:(.+)=)?([0-9]{1,18})(?::([0-9]{1,18}))?", text)
        if not parts or not (stretch := range(int(parts[2]), int(parts[3] or int(parts[2]) + 1))):
            raise click.BadParameter(f"{text!r} is no stretch of iterations. Write 5000:5010, or inner=5000:5010.")
        found.setdefault(parts[1], []).append(stretch)
    return found


@click.command(epilog=options.FEEDS_HELP)
@options.model
@options.signature
@options.feeds
@options.fetch
@click.option(
    "-w", "--watch", multiple=True, metavar="NAME",
    help="A tensor whose values to record. Repeat it for several. The table's default is the loop variables, "
    "and the page's is all tensors.",
)  # fmt: skip
@click.option(
    "--iterations", multiple=True, metavar="[FRAME=]START:STOP", callback=_stretches,
    help="Record these iterations of the outermost loops, or of FRAME, instead of the first. Repeat it for several.",
)  # fmt: skip
@click.option("-o", "--output", type=options.PATH, help="Write a page to look at (.html) or a Chrome trace (.json).")
@click.option("--profile", is_flag=True, help="Print the scheduler's time and firings by frame and node instead.")
@click.option("--find-nan", is_flag=True, help="Find the first node that makes a NaN or an infinity.")
@options.folder
@options.timeout
@options.max_iterations
@click.option("--max-events", type=click.IntRange(0), metavar="N", help="Record about this many firings at most.")
@click.option("--max-bytes", type=click.IntRange(0), metavar="N", help="Record at most this much of watched values.")
def trace(
    model: Path,
    signature: str | None,
    feeds: Sequence[str],
    fetches: Sequence[str],
    watch: Sequence[str],
    iterations: dict[str | None, list[range]],
    output: Path | None,
    profile: bool,
    find_nan: bool,
    folder: Path | None,
    timeout: float | None,
    max_iterations: int | None,
    **bounds: int | None,
) -> None:
    """Run a model and show what happens inside its loops.

    It prints a table of values for each iteration, unless an option asks for something else. A run that fails is shown
    up to its failure.
    """
    if find_nan and (profile or ((watch or iterations) and not output)):
        raise click.UsageError("--find-nan does not go with --profile, and needs --output for --watch or --iterations.")
    graph = flowgraph.load(model, signature)
    names, given = options.fetch_names(graph, fetches), Feeds(graph, feeds)
    session = flowgraph.Session(graph, folder=folder)
    if find_nan and not output:
        _report_nan(session.find_nan(names, given.by_name, timeout=timeout, max_iterations=max_iterations))
        return
    extension = output and output_format(output, ("html", "json"), [model, *given.files])
    shows_table = output is None and not profile
    usual = _loop_variables(graph, names, given) or names if shows_table else None if extension == "html" else []
    room = {name: bound for name, bound in bounds.items() if bound is not None}
    record = session.trace(
        names,
        given.by_name,
        watch or usual,
        # A table and a profile are complete if they can be, where a page needs only some iterations.
        iterations=iterations or (() if output else None),
        finds_nan=find_nan,
        timeout=timeout,
        max_iterations=max_iterations,
        **room,
    )
    if output is not None:
        with writing(output) as stream:
            text = to_html(record, model.name, reword=_with_flags) if extension == "html" else record.to_chrome()
            stream.write(text.encode())
    if shows_table or profile:
        click.echo(record.profile() if profile else "\n\n".join(_tables(record)))
    # A table is made of values alone, and a profile counts even the firings that were not recorded.
    if record.left_out and (output or record.dropped_values or (record.has_leapt and not iterations)):
        click.echo(_with_flags(record.left_out), err=True)
    if find_nan and (record.first_non_finite or record.error is None):
        _report_nan(record.first_non_finite)
    if record.error is not None:
        raise flowgraph.Error(_with_flags(str(record.error)))


def _with_flags(text: str) -> str:
    """A message that names arguments of `Session.trace`, with the options that stand for them."""
    text = re.sub(r"`(iterations|max_bytes)`", lambda found: f"`--{found[1].replace('_', '-')}`", text)
    return text.replace("within max_iterations=", "within --max-iterations ")


def _loop_variables(graph: Graph, fetches: Sequence[str], feeds: Feeds) -> list[str]:
    needed = needed_nodes(map(graph.value, fetches), map(graph.value, feeds.by_name))
    return [node.outputs[0].name for node in needed if is_loop_variable(node)]


def _tables(record: Trace) -> Iterator[str]:
    """A table for each frame, with a row for each iteration and a column for each of its watched tensors."""
    by_frame: dict[tuple[str, ...], dict[str, dict[tuple[int, ...], str]]] = {}
    for name, history in record.history.items():
        for path, value in history:
            column = by_frame.setdefault(tuple(frame for frame, _ in path), {}).setdefault(name, {})
            column[tuple(iteration for _, iteration in path)] = summary(value)
    for frames, columns in sorted(by_frame.items()):
        iterations = sorted({iteration for column in columns.values() for iteration in column})
        rows = ([*map(str, each), *(column.get(each, "-") for column in columns.values())] for each in iterations)
        yield table([[*frames, *columns], *rows])
    if silent := [name for name, history in record.history.items() if not history]:
        yield f"No value was recorded for {', '.join(map(repr, silent))}."


def _report_nan(event: Event | None) -> None:
    if event is not None:
        values = "; ".join(map(summary, event.values.values()))
        raise flowgraph.Error(f"The first NaN or infinity is made by {event}: {values}")
    click.echo("No node makes a NaN or an infinity.")
