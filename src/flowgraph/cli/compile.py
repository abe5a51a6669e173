"""`flowgraph compile`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import click

import flowgraph
from flowgraph.cli import options


@click.command()
@options.model
@options.signature
@click.option("-o", "--out", type=options.PATH, required=True, metavar="DIR/libNAME.so", help="Or .dll, .a or .o.")
@click.option(
    "--target", metavar="TRIPLE",
    help="x86_64-linux-gnu, aarch64-linux-gnu, x86_64-windows-gnu or arm64-apple-macos. By default, this machine's.",
)  # fmt: skip
@click.option("--cpu", help="native, x86-64-v2, x86-64-v3 (AVX2, the default) or x86-64-v4 (AVX-512).")
@options.inputs
@options.outputs
@click.option(
    "--shape", "shapes", multiple=True, metavar="NAME=SIZES",
    help="The shape of an input, such as x=?,3. One whose rank the model leaves open is otherwise a scalar.",
)  # fmt: skip
def compile(
    model: Path,
    signature: str | None,
    out: Path,
    target: str | None,
    cpu: str | None,
    inputs: Sequence[str],
    outputs: Sequence[str],
    shapes: Sequence[str],
) -> None:
    """Compile a model into a library that needs no Python.

    The C header NAME.h and the Pascal unit NAME.pas are written beside it.
    """
    graph, given = flowgraph.load(model, signature), dict(map(_shape, shapes))
    flowgraph.compile(graph, out, inputs or None, outputs or None, shapes=given, target=target, cpu=cpu)


def _shape(setting: str) -> tuple[flowgraph.Value | str, list[int | None]]:
    name, _, sizes = setting.rpartition("=")
    if not name or not re.fullmatch(r"\[?((\?|[0-9]{1,18})(, *|(?=\]?$)))*\]?", sizes):
        raise click.BadParameter(f"{setting!r} is not like x=?,3, with ? for a size that varies.", param_hint="--shape")
    return name, [None if size == "?" else int(size) for size in re.findall(r"\?|\d+", sizes)]
