"""A traced run as one HTML file: the drawings, and the firings as JSON that the scripts play back on them."""

from __future__ import annotations

import html
import json
from collections.abc import Callable
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from flowgraph.control.frames import Frame, Frames, infer_frames, is_back_edge
from flowgraph.ir.errors import Error, count
from flowgraph.ir.graph import LITERAL, Node, Value
from flowgraph.ir.trace import Path, Trace
from flowgraph.viz.dot import draw, home
from flowgraph.viz.render import render_svgs
from flowgraph.viz.sheets import sheets_of
from flowgraph.viz.text import brief, clip, printable
from flowgraph.viz.values import DEAD, UNRECORDED, Values

_SCRIPTS = ("elements", "tokens", "viewport", "playback", "drawing", "tensors", "plots", "details", "search", "page")


def to_html(trace: Trace, title: str = "Trace", *, reword: Callable[[str], str] = str) -> str:
    """A page that plays a trace back. It holds all that it needs, so it works without a network.

    The error, and the note of what was left out, pass through `reword`.
    """
    graph, values = trace.graph, Values()
    frames, sheets = infer_frames(graph.nodes), sheets_of(graph.nodes)
    drawings = render_svgs([draw(sheet.nodes, frames, graph.outputs, folds=sheet.folds) for sheet in sheets])
    numbers = {frame: number for number, frame in enumerate(frames.all)}
    run = {
        "frames": [
            {"name": printable(frame.name), "parent": frame.parent and numbers[frame.parent]} for frame in numbers
        ],
        **_timeline(trace, frames, values),
        "nodes": [_node(node, frames, numbers, trace, values) for node in graph.nodes],
        "sheets": [
            {"title": printable(sheet.title), "parent": sheet.parent, "nodes": [node.index for node in sheet.nodes]}
            for sheet in sheets
        ],
        "values": values.entries,
        "error": "" if trace.error is None else reword(str(trace.error)),
        "hasLeapt": trace.has_leapt,
        "leftOut": reword(trace.left_out),
    }
    return Template(_asset("page.html")).substitute(
        title=html.escape(printable(title)),
        firings=count(len(trace.events), "firing") + " shown" * bool(trace.gaps),
        drawings="".join(f"<template>{svg}</template>" for svg in drawings),
        # Without a `<`, no name can end the script element that holds the data.
        run=json.dumps(run, separators=(",", ":")).replace("<", "\\u003c"),
        style=_asset("page.css"),
        script="".join(_asset(f"{name}.js") for name in _SCRIPTS),
    )


def notebook_page(trace: Trace) -> dict[str, str]:
    """What Jupyter shows for a trace: its page, or why there is none."""
    try:
        page = html.escape(to_html(trace))
    except Error as error:
        return {"text/plain": f"{trace!r}\n{error}"}
    frame = (
        f'<iframe title="Trace" sandbox="allow-scripts" srcdoc="{page}" style="width: 100%; height: 640px; border: 0">'
    )
    return {"text/plain": repr(trace), "text/html": f"{frame}</iframe>"}


def is_loop_variable(node: Node) -> bool:
    return any(is_back_edge(value, node) for value in node.inputs)


def _asset(name: str) -> str:
    return files("flowgraph.viz").joinpath("assets", name).read_text(encoding="utf-8")


def _node(node: Node, frames: Frames, numbers: dict[Frame, int], trace: Trace, values: Values) -> dict[str, Any]:
    if node.kind == LITERAL:
        return {"literal": values.token(node.attributes["value"])}
    attributes = {name: value for name, value in node.attributes.items() if value is not None}
    return {
        "name": printable(node.name),
        "op": printable(node.op.name),
        "kind": node.kind,
        "firesIn": numbers[frames.reads_in[node]],
        "drawnIn": numbers[home(node, frames)],
        "isConstant": bool(attributes.get("is_constant")),
        "isVariable": is_loop_variable(node),
        "inputs": [None if value is None else [value.node.index, value.port] for value in node.inputs],
        "controls": [control.index for control in node.controls],
        "outputs": [_output(value, trace) for value in node.outputs],
        "attributes": [f"{printable(name)} = {_attribute(value)}" for name, value in attributes.items()],
    }


def _output(value: Value, trace: Trace) -> dict[str, Any]:
    return {"name": printable(value.name), "type": printable(str(value.type)), "isWatched": value.name in trace.history}


def _attribute(value: Any) -> str:
    return brief(value) if isinstance(value, np.ndarray) else printable(clip(str(value), 80))


def _timeline(trace: Trace, frames: Frames, values: Values) -> dict[str, Any]:
    """Each iteration of each frame, after the one that it is inside; which had the last firing; and the incidents.

    An iteration's `firings` hold, by node, whether it was live and then a token for each output.
    """
    numbers, nodes = {frame.name: number for number, frame in enumerate(frames.all)}, trace.graph.by_name
    iterations: list[dict[str, Any]] = [{"frame": 0, "number": 0, "parent": None, "firings": {}}]
    positions: dict[Path, int] = {(): 0}

    def position(path: Path) -> int:
        if path not in positions:
            # A path names the root frame only if that itself iterates.
            parent = position(path[:-1]) if path[-1][0] else None
            positions[path] = len(iterations)
            iterations.append({"frame": numbers[path[-1][0]], "number": path[-1][1], "parent": parent, "firings": {}})
        return positions[path]

    places = [position(event.path) for event in trace.events]
    incidents = [
        {
            "kind": each.kind,
            "node": nodes[each.node].index,
            "iteration": position(each.path),
            "inputs": each.inputs and list(map(values.token, each.inputs)),
        }
        for each in reversed(trace.incidents)
    ][::-1]
    for at in _by_interest(trace):
        event = trace.events[at]
        ports = [
            values.token(event.values[port]) if port in event.values else UNRECORDED if is_live else DEAD
            for port, is_live in enumerate(event.ports)
        ]
        iterations[places[at]]["firings"][nodes[event.node].index] = [int(event.live), *ports]
    return {"iterations": iterations, "last": places[-1] if places else 0, "incidents": incidents}


def _by_interest(trace: Trace) -> list[int]:
    """The positions of the events, those nearest to an incident or to an end of the run first."""
    noted, order = {(each.node, each.path) for each in trace.incidents}, np.arange(len(trace.events))
    marks = [len(order) - 1, *(at for at, event in enumerate(trace.events) if (event.node, event.path) in noted)]
    distances = np.min([order + 1, *(abs(order - mark) for mark in marks)], axis=0)
    positions: list[int] = np.argsort(distances, kind="stable").tolist()
    return positions
