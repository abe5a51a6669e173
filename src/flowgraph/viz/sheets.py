"""A large graph as several drawings. In each, a scope is folded into one box, which stands for another drawing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from flowgraph.ir.graph import LITERAL, Node
from flowgraph.viz.dot import Fold

# A graph of up to so many nodes is one drawing. The drawings of a larger one have fewer boxes.
_MOST_UNFOLDED, _MOST_BOXES = 1000, 150
_SMALLEST_FOLD = 4

# A node that stands by itself has no title.
Group = tuple[str | None, list[Node]]


class Sheet(NamedTuple):
    title: str
    parent: int | None
    nodes: list[Node]
    folds: list[Fold]


def sheets_of(nodes: Sequence[Node]) -> list[Sheet]:
    """The first is the whole graph. A fold has the number of its sheet."""
    drawn = [node for node in nodes if node.kind != LITERAL]
    if len(drawn) <= _MOST_UNFOLDED:
        return [Sheet("graph", None, list(nodes), [])]
    sheets: list[Sheet] = []

    def add(title: str, parent: int | None, members: list[Node]) -> int:
        number = len(sheets)
        sheets.append(sheet := Sheet(title, parent, [], []))
        for name, group in _groups(members):
            if name is None:
                sheet.nodes.extend(group)
            else:
                sheet.folds.append(Fold(add(name, number, group), name, group))
        return number

    add("graph", None, drawn)
    return sheets


def _groups(nodes: list[Node]) -> list[Group]:
    """By the outermost scope that they do not all share. Where that leaves too many, neighbours go together."""
    if len(nodes) <= _MOST_BOXES:
        return [(None, nodes)]
    scopes = [node.name.split("/")[:-1] for node in nodes]
    shared = next((at for at, names in enumerate(zip(*scopes)) if len(set(names)) > 1), min(map(len, scopes)))
    by_scope: dict[str | Node, list[Node]] = {}
    for node, scope in zip(nodes, scopes):
        by_scope.setdefault("/".join(scope[: shared + 1]) if scope[shared:] else node, []).append(node)
    groups: list[Group] = []
    for name, members in by_scope.items():
        is_folded = isinstance(name, str) and len(members) >= _SMALLEST_FOLD
        groups += [(str(name), members)] if is_folded else [(None, [node]) for node in members]
    if len(groups) <= _MOST_BOXES:
        return groups
    size = max(_MOST_BOXES // 2, -(-len(groups) // _MOST_BOXES))
    runs = [groups[start : start + size] for start in range(0, len(groups), size)]
    return [(f"{_title(run[0])} … {_title(run[-1])}", [node for _, each in run for node in each]) for run in runs]


def _title(group: Group) -> str:
    return group[0] or group[1][0].name
