"""`flowgraph inspect` and `flowgraph check`: what can be said of a model without running it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

import flowgraph
from flowgraph.cli import options
from flowgraph.cli.tables import table
from flowgraph.control.checks import check_nodes
from flowgraph.control.frames import Frame, infer_frames
from flowgraph.ir.errors import count
from flowgraph.ir.extract import needed_nodes
from flowgraph.ir.graph import LITERAL, NEXT_ITERATION, Node, Value
from flowgraph.ops.variables import declarations
from flowgraph.viz.text import brief, printable


@click.command()
@options.model
@options.signature
def inspect(model: Path, signature: str | None) -> None:
    """List a model's inputs, outputs, loops and ops.

    A TensorFlow graph does not say what its inputs and outputs are, so the likely ones are listed.
    """
    graph = flowgraph.load(model, signature)
    nodes = [node for node in graph.nodes if node.kind != LITERAL]
    outputs = graph.outputs
    needed = set(needed_nodes(outputs))
    ops = Counter(node.op.name for node in nodes)
    is_guess = not options.declares_outputs(graph, model)
    sections: dict[str, Sequence[Sequence[str]]] = {
        "Likely inputs" if is_guess else "Inputs": [_input(value, needed) for value in graph.inputs],
        "Likely outputs" if is_guess else "Outputs": [(value.name, str(value.type)) for value in outputs],
        "Variables": [(name, str(node.outputs[0].type)) for name, node in declarations(nodes).items()],
        "Frames": list(_frames(infer_frames(nodes).root)),
        "Ops": [(name, f"{number:,}") for name, number in sorted(ops.items(), key=lambda row: (-row[1], row[0]))],
        "Unsupported ops": _unsupported(nodes, needed),
    }
    click.echo(f"{printable(model.name)}: {count(len(nodes), 'node')}")
    for title, rows in sections.items():
        if rows:
            click.echo(f"\n{title}\n{table(rows, indent='  ')}")


@click.command()
@options.model
@options.signature
@options.fetch
def check(model: Path, signature: str | None, fetches: Sequence[str]) -> None:
    """Find miswired loops and unsupported ops.

    It checks the whole graph or, with --fetch, only what those tensors need. The exit status is 1 if there are faults.
    """
    graph = flowgraph.load(model, signature)
    faults = (
        flowgraph.check(graph, fetches) if fetches else check_nodes(graph.nodes, graph.outputs, is_one_run=False).faults
    )
    if faults:
        listed = "".join(f"\n- {fault.message}" for fault in faults)
        raise flowgraph.Error(f"{model.name} has {count(len(faults), 'fault')}:{listed}")
    click.echo(f"{printable(model.name)}: no faults")


def _input(value: Value, needed: set[Node]) -> tuple[str, ...]:
    default = value.node.attributes.get("default")
    notes = [] if default is None else [f"default {brief(default)}"]
    notes += [] if value.node in needed else ["no output needs it"]
    return value.name, str(value.type), ", ".join(notes)


def _frames(root: Frame) -> Iterator[tuple[str, ...]]:
    stack = root.children[::-1]
    while stack:
        frame = stack.pop()
        variables = count(len(frame.of_kind(NEXT_ITERATION)), "variable")
        yield "  " * (frame.depth - 1) + frame.name, variables, count(len(frame.nodes), "node")
        stack += reversed(frame.children)


def _unsupported(nodes: Sequence[Node], needed: set[Node]) -> list[tuple[str, ...]]:
    groups: dict[tuple[str, str], list[Node]] = {}
    for node in nodes:
        if node.op.problem:
            groups.setdefault((node.op.name, node.op.problem), []).append(node)
    return [
        (name, count(len(found), "node"), "no output needs it" if needed.isdisjoint(found) else "needed", problem)
        for (name, problem), found in groups.items()
    ]
