"""The arguments and options that several commands share."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from flowgraph.ir.errors import FeedError
from flowgraph.ir.graph import Graph

PATH = click.Path(path_type=Path, readable=False)

model = click.argument("model", type=PATH)
signature = click.option(
    "--signature", metavar="NAME", help="The signature of a SavedModel to use, in place of serving_default."
)
feeds = click.argument("feeds", nargs=-1)
fetch = click.option(
    "-f", "--fetch", "fetches", multiple=True, metavar="NAME",
    help="A tensor to compute, in place of the model's outputs. Repeat it for several.",
)  # fmt: skip
inputs = click.option(
    "--input", "inputs", multiple=True, metavar="NAME",
    help="A tensor to make an input, cutting off what computes it. Repeat it for each input.",
)  # fmt: skip
outputs = click.option(
    "--output", "outputs", multiple=True, metavar="NAME",
    help="A tensor to make an output, in place of the model's outputs. Repeat it for several.",
)  # fmt: skip
folder = click.option(
    "--folder", type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Let the model read and write files within this folder. Otherwise it may touch none.",
)  # fmt: skip
timeout = click.option("--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Stop the run after this long.")
max_iterations = click.option(
    "--max-iterations", type=click.IntRange(0), metavar="N", help="Stop the run if a loop makes more trips than this."
)

FEEDS_HELP = """\b
Each of FEEDS is one of:
  x=3  x=[1,2]  x=true  x=word   a value, read as the input's type
  x=file.npy  x=file.json        a value from a file
  x=file.csv  x=file.csv:a,b     a table, or its columns with these titles
  feeds.npz  feeds.json          values for several inputs, by name
  feeds.csv                      a column for each input, by title
"""


def declares_outputs(graph: Graph, model: Path) -> bool:
    """A GraphDef does not: the outputs that it is loaded with are just the results that nothing reads."""
    is_graphdef = model.suffix.lower() in (".pb", ".pbtxt", ".meta") and model.stem != "saved_model"
    return graph.declared_outputs is not None and not is_graphdef


def fetch_names(graph: Graph, given: Sequence[str]) -> list[str]:
    names = list(dict.fromkeys(given or (value.name for value in graph.outputs)))
    if not names:
        raise FeedError("The model has no outputs. Name the tensors that you want; `flowgraph draw` shows them.")
    return names
