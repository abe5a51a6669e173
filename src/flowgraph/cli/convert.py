"""`flowgraph convert`."""

from __future__ import annotations

import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

import flowgraph
from flowgraph.cli import options
from flowgraph.cli.feeds import Feeds
from flowgraph.cli.output import output_format, writing
from flowgraph.cli.verify import Verifier


@click.command(epilog=options.FEEDS_HELP)
@options.model
@options.signature
@click.argument("target", type=options.PATH)
@options.feeds
@options.inputs
@options.outputs
@click.option(
    "--set", "settings", multiple=True, metavar="NAME=VALUE",
    help="Fix an input to a value, and remove the branches that are then never taken.",
)  # fmt: skip
@click.option("--opset", type=int, metavar="N", help="The version of ONNX's operator set to write.")
@click.option("--verify", is_flag=True, help="Write TARGET only if onnxruntime gets the same results from it.")
@click.option(
    "--tolerance", type=click.FloatRange(0), default=1e-4, show_default=True, metavar="T",
    help="For --verify: how far a float x may be off, as T * (|x| + 0.1).",
)  # fmt: skip
@click.option(
    "--timeout", type=click.FloatRange(0), default=60, show_default=True, metavar="SECONDS",
    help="For --verify: how long each run may take.",
)  # fmt: skip
def convert(
    model: Path,
    signature: str | None,
    target: Path,
    feeds: Sequence[str],
    inputs: Sequence[str],
    outputs: Sequence[str],
    settings: Sequence[str],
    opset: int | None,
    verify: bool,
    tolerance: float,
    timeout: float,
) -> None:
    """Convert a model to standard ONNX, or to .flow.

    TARGET ends in .onnx or .flow. FEEDS are for --verify, which makes up random values for the other inputs.
    """
    if feeds and not verify:
        raise click.UsageError("FEEDS are only for --verify. To fix an input to a value, use --set.")
    graph = flowgraph.load(model, signature)
    given, fixed = Feeds(graph, feeds), Feeds(graph, settings)
    if output_format(target, ("onnx", "flow"), [model, *given.files, *fixed.files]) == "flow":
        if verify or settings or opset is not None:
            raise click.UsageError("--set, --opset and --verify are for .onnx. A .flow file keeps the graph as it is.")
        flowgraph.save(graph, target, inputs or None, outputs or None)
        return
    names = options.fetch_names(graph, outputs)
    choices: dict[str, Any] = {"fixed": fixed.by_name, "progress": sys.stderr.isatty()}
    choices |= {} if opset is None else {"opset": opset}

    def save(path: Path) -> None:
        flowgraph.save(graph, path, inputs or None, names, **choices)

    if verify:
        _save_verified(save, target, Verifier(graph, names, given.by_name, fixed.by_name, tolerance, timeout))
    else:
        save(target)


def _save_verified(save: Callable[[Path], None], target: Path, verifier: Verifier) -> None:
    # The draft has the target's own name, because a large model refers to its file of weights by that name.
    with tempfile.TemporaryDirectory(prefix=".flowgraph-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        try:
            save(draft)
            report = verifier.verify(draft)
        except flowgraph.Error as error:
            raise flowgraph.Error(f"{str(error).replace(str(draft), str(target))}\nNothing was written.") from None
        for file in [*(each for each in draft.parent.iterdir() if each != draft), draft]:
            with file.open("rb") as source, writing(target.with_name(file.name)) as stream:
                shutil.copyfileobj(source, stream)
    click.echo(report)
