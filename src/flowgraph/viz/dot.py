"""A graph as DOT. Users' text appears only in labels and tooltips; everything else is named by number."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from graphviz import Digraph, escape

from flowgraph.control.checks import check_nodes
from flowgraph.control.frames import Frame, Frames, senders
from flowgraph.ir.errors import Error, Fault, count
from flowgraph.ir.extract import needed_nodes
from flowgraph.ir.graph import (
    ENTER,
    EXIT,
    LITERAL,
    LOOP_COND,
    MERGE,
    NEXT_ITERATION,
    PENDING,
    PLACEHOLDER,
    SWITCH,
    Graph,
    Node,
    Value,
)
from flowgraph.ir.node import VARIABLE
from flowgraph.ops.variables import ACCESSES
from flowgraph.viz.text import brief, clip, printable

INK, GREY, RED, ORANGE, AMBER = "#1f2937", "#6b7280", "#dc2626", "#ea580c", "#b45309"
FONT = "Helvetica,Arial,sans-serif"

# A node's fill and outline.
_COLOURS = {
    PLACEHOLDER: ("#dcfce7", "#16a34a"),
    **dict.fromkeys([VARIABLE, *ACCESSES], ("#ccfbf1", "#0d9488")),
    ENTER: ("#dbeafe", "#2563eb"),
    EXIT: ("#dbeafe", "#2563eb"),
    MERGE: ("#ede9fe", "#7c3aed"),
    SWITCH: ("#fef3c7", AMBER),
    LOOP_COND: ("#fef3c7", AMBER),
    NEXT_ITERATION: ("#ffedd5", ORANGE),
    "Constant": ("#f3f4f6", "#d1d5db"),
    LITERAL: ("#f3f4f6", "#d1d5db"),
}
_PLAIN, _FAULTY = ("#ffffff", "#9ca3af"), ("#fee2e2", RED)
_PORTS = ('<font color="#be185d"><b>if false</b></font>', '<font color="#15803d"><b>if true</b></font>')
_FRAME_FILLS = ("#e9eff7", "#f6f8fc")
_MOST_FAULTS_SHOWN = 8
# From this many nodes on, Graphviz is told to prefer a quick layout to a tidy one.
_LARGE = 400


class Fold(NamedTuple):
    """Nodes that are drawn as one box."""

    number: int
    title: str
    nodes: Sequence[Node]


def to_dot(graph: Graph, fetches: Sequence[Value | str] | None = None) -> Digraph:
    """A drawing of the whole graph, or of what the fetches need. Faults are listed below it, their nodes in red."""
    if not isinstance(graph, Graph):
        raise Error(f"`to_dot` needs a graph, not {graph!r:.60}. Pass `builder.graph` or the result of `load`.")
    targets = graph.declared_outputs or [] if fetches is None else list(map(graph.target, fetches))
    nodes = graph.nodes if fetches is None else needed_nodes(targets)
    outputs = [each for each in targets if isinstance(each, Value)]
    checked = check_nodes(nodes, outputs, is_one_run=fetches is not None)
    return draw(nodes, checked.frames, outputs, checked.faults)


def draw(
    nodes: Sequence[Node],
    frames: Frames,
    outputs: Sequence[Value],
    faults: Sequence[Fault] = (),
    folds: Sequence[Fold] = (),
) -> Digraph:
    """A node that is read here, but is neither among the `nodes` nor in a fold, is drawn as its name."""
    dot = _empty_drawing(is_large=len(nodes) >= _LARGE)
    marks: dict[str, list[int]] = {}
    for number, fault in enumerate(faults, 1):
        for name in fault.nodes:
            marks.setdefault(name, []).append(number)
    results = {value.node for value in outputs}
    members: dict[Frame, list[Node]] = {frame: [] for frame in frames.all}
    for node in nodes:
        if node.kind != LITERAL or node in results:
            members[home(node, frames)].append(node)
    folded: dict[Frame, list[Fold]] = {frame: [] for frame in frames.all}
    for fold in folds:
        folded[_around({home(node, frames) for node in fold.nodes})].append(fold)

    # Clusters are written in place, since `Digraph.subgraph` would copy each line once per level of nesting.
    numbers = {frame: number for number, frame in enumerate(frames.all)}
    stack: list[Frame | None] = [frames.root]
    while stack:
        if (frame := stack.pop()) is None:
            dot.body.append("\t}\n")
            continue
        if frame.parent is not None:
            dot.body.append(f"\tsubgraph cluster_{numbers[frame]} {{\n")
            dot.attr("graph", id=f"f{numbers[frame]}", **_frame_attributes(frame))
            stack.append(None)
        for node in members[frame]:
            _add_node(dot, node, node in results, marks.get(node.name, []))
        for fold in folded[frame]:
            _add_fold(dot, fold)
        stack += reversed(frame.children)

    boxes = {node: f"s{fold.number}" for fold in folds for node in fold.nodes} | {n: f"n{n.index}" for n in nodes}
    inward = dict.fromkeys(
        (boxes[sender], boxes[node])
        for fold in folds
        for node in fold.nodes
        for sender in senders(node)
        if sender in boxes
    )
    dot.edges((tail, head) for tail, head in inward if tail != head)
    for outsider in dict.fromkeys(sender for node in nodes for sender in senders(node) if sender not in boxes):
        boxes[outsider] = name = f"x{outsider.index}"
        dot.node(name, f"<{_small(_markup(outsider.name, 40), GREY)}>", id=name, style="rounded,dotted", color=GREY)
    for node in nodes:
        _add_edges(dot, node, boxes)
    if faults:
        dot.attr(label=_fault_list(faults), labelloc="b", labeljust="l", fontcolor=RED)
    return dot


def home(node: Node, frames: Frames) -> Frame:
    """The frame in which a node is drawn. A loop holds both its Enters and its Exits."""
    return (frames.writes_in if node.kind == ENTER else frames.reads_in).get(node, frames.root)


def _around(frames: set[Frame]) -> Frame:
    """The innermost frame that holds them all."""
    while len(frames) > 1:
        deepest = max(frames, key=lambda frame: frame.depth)
        frames = frames - {deepest} | {deepest.parent or deepest}
    return frames.pop()


def _add_fold(dot: Digraph, fold: Fold) -> None:
    label = f"<<b>{_markup(fold.title, 48)}</b><br/>{_small(count(len(fold.nodes), 'node'), GREY)}>"
    style = {"shape": "folder", "style": "filled", "fillcolor": "#e2e8f0", "color": GREY, "margin": "0.2,0.1"}
    dot.node(f"s{fold.number}", label, id=f"s{fold.number}", tooltip=_tooltip(fold.title), **style)


def _empty_drawing(is_large: bool) -> Digraph:
    font = {"fontname": FONT, "fontsize": "11"}
    # The default ranking treats each cluster apart, and fails on some graphs whose edges cross several.
    layout = {"newrank": "true", "ranksep": "0.22", "nodesep": "0.25", "pad": "0.15", "tooltip": " "}
    effort = {"nslimit": "2", "nslimit1": "2", "mclimit": "0.3"} if is_large else {}
    return Digraph(
        "flowgraph",
        graph_attr=font | layout | effort,
        node_attr=font
        | {"shape": "box", "style": "rounded,filled", "height": "0.3", "margin": "0.11,0.06", "fontcolor": INK},
        edge_attr=font | {"fontsize": "9", "fontcolor": GREY, "color": GREY, "arrowsize": "0.6"},
    )


def _frame_attributes(frame: Frame) -> dict[str, str]:
    return {
        "label": f"<<b>{_markup(frame.name, 48)}</b>>",
        "tooltip": _tooltip(str(frame)),
        "labeljust": "l",
        "style": "rounded,filled",
        "fillcolor": _FRAME_FILLS[frame.depth % 2],
        "color": "#94a3b8",
        "fontcolor": "#475569",
        "margin": "12",
    }


def _add_node(dot: Digraph, node: Node, is_result: bool, fault_numbers: list[int]) -> None:
    fill, outline = _FAULTY if fault_numbers else _COLOURS.get(node.kind, _PLAIN)
    rows = [_heading(node)]
    if node.name != node.op.name and node.kind != LITERAL:
        rows.append(_small(_markup(_short_name(node.name), 30), GREY))
    if not any(value.uses for value in node.outputs):
        # No edge will show these types.
        rows += [_small(_markup(_caption(value), 48), GREY) for value in node.outputs[:3] if node.kind != SWITCH]
    if fault_numbers:
        rows.append(_small(f"<b>fault {', '.join(map(str, fault_numbers[:4]))}</b>", RED))
    attributes = {
        "id": f"n{node.index}",
        "tooltip": _tooltip(
            f"{node.op.name} {node.name}", *(f"input {i}: {v!r}" for i, v in enumerate(node.inputs[:12]))
        ),
        "fillcolor": fill,
        "color": outline,
        "penwidth": "2" if fault_numbers or is_result else "1",
    }
    cells = "".join(f"<tr><td>{row}</td></tr>" for row in rows)
    label = f'<<table border="0" cellspacing="0" cellpadding="0">{cells}</table>>'
    dot.node(f"n{node.index}", label, **attributes)
    for index, value in enumerate(node.inputs):
        if value is PENDING:
            dot.node(f"p{node.index}_{index}", "PENDING", style="rounded,dashed", color=RED, fontcolor=RED)


def _short_name(name: str) -> str:
    """A long name loses its outer scopes first."""
    return f"…/{name[-27:].split('/', 1)[-1]}" if len(name) > 28 and "/" in name[-27:] else name


def _heading(node: Node) -> str:
    """The op, with its literal operands among dots for the others: `Sub(·, 1)`."""
    if node.kind in ("Constant", LITERAL):
        return _markup(brief(node.attributes["value"]), 32)
    title = f"<b>{_markup(node.op.name, 32)}</b>"
    if node.kind == ENTER and node.attributes["is_constant"]:
        return f"{title}&nbsp;constant"
    if not any(value.node.kind == LITERAL for value in node.wired_inputs()):
        return title
    return f"{title}({_markup(', '.join(map(_operand, node.inputs)), 40)})"


def _operand(value: Value | None) -> str:
    if value is None:
        return "None"
    return brief(value.node.attributes["value"]) if value is not PENDING and value.node.kind == LITERAL else "·"


def _caption(value: Value) -> str:
    return str(value.type) if value.alias in (None, value.node.name) else f"{value.alias}: {value.type}"


def _add_edges(dot: Digraph, node: Node, boxes: Mapping[Node, str]) -> None:
    head = f"n{node.index}"
    for index, value in enumerate(node.inputs):
        if value is PENDING:
            dot.edge(f"p{node.index}_{index}", head, f" input {index}", style="dashed", color=RED, fontcolor=RED)
        elif value is not None and value.node.kind != LITERAL:
            _add_data_edge(dot, boxes[value.node], value, node, index)
    for index, control in enumerate(node.controls):
        if control.kind != LITERAL:
            style = {"id": f"c{node.index}_{index}", "style": "dotted", "arrowhead": "odot", "tooltip": "control edge"}
            dot.edge(boxes[control], head, **style)


def _add_data_edge(dot: Digraph, tail: str, value: Value, reader: Node, index: int) -> None:
    head = f"n{reader.index}"
    label = _markup(str(value.type), 40)
    style = {"id": f"e{reader.index}_{index}", "tooltip": _tooltip(f"{value.name}: {value.type}")}
    if value.node.kind == SWITCH:
        label = f'{_PORTS[value.port]}<br align="left"/>&nbsp;{label}<br align="left"/>'
    elif value.port:
        label = f"<b>:{value.port}</b>&nbsp;{label}"
    if reader.kind == SWITCH and index == 1:
        style |= {"color": AMBER, "fontcolor": AMBER, "arrowhead": "diamond"}
    if value.node.kind == NEXT_ITERATION:
        style |= {"color": ORANGE, "fontcolor": ORANGE, "penwidth": "1.8"}
        if reader.kind == MERGE:
            # Laid out as if it ran forwards, so that a loop's Merge is at its top.
            tail, head, style["dir"] = head, tail, "back"
    dot.edge(tail, head, f"<&nbsp;{label}>", **style)


def _fault_list(faults: Sequence[Fault]) -> str:
    def lines() -> Iterator[str]:
        for number, fault in enumerate(faults[:_MOST_FAULTS_SHOWN], 1):
            yield " "
            yield from textwrap.wrap(f"Fault {number}: {clip(fault.message, 600)}", 80)
        if len(faults) > _MOST_FAULTS_SHOWN:
            yield f"… and {len(faults) - _MOST_FAULTS_SHOWN:,} more. `flowgraph check` lists them."

    return "<" + "".join(f'{_markup(line, 400)}<br align="left"/>' for line in lines()) + ">"


def _small(markup: str, colour: str) -> str:
    return f'<font point-size="9" color="{colour}">{markup}</font>'


def _markup(text: str, width: int) -> str:
    """Text for an HTML-like label, in which Graphviz still expands escapes such as `\\N`."""
    return html.escape(clip(printable(text), width)).replace("\\", "\\\\") or " "


def _tooltip(*lines: str) -> str:
    # Graphviz copies what looks like an entity into SVG as it is. An invisible joiner keeps an ampersand plain.
    text = "&#10;".join(clip(printable(line), 300).replace("&", "&\N{WORD JOINER}") for line in lines)
    return str(escape(text))
