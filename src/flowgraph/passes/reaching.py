"""What depends on what. Each analysis lists its edges, and follows them here."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)


def reached(starts: Iterable[Item], edges: Iterable[tuple[Item, Item]]) -> set[Item]:
    following: dict[Item, list[Item]] = {}
    for source, target in edges:
        following.setdefault(source, []).append(target)
    stack, found = list(starts), set[Item]()
    while stack:
        if (item := stack.pop()) not in found:
            found.add(item)
            stack += following.get(item, ())
    return found
