"""Topological sorting of any items, and finding the cycle that prevents it."""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")


def in_order(
    items: Sequence[Item], before: Callable[[Item], Iterable[Item]], held: Mapping[Item, Any] | None = None
) -> tuple[list[Item], list[Item]]:
    """The items that can be put after all that comes `before` them, in such an order, and the others.

    An item that is `held` comes only when no other can, the one with the least key first. No two keys are equal.
    """
    missing = dict.fromkeys(items, 0)
    followers: dict[Item, list[Item]] = {item: [] for item in items}
    for item in items:
        for earlier in before(item):
            missing[item] += 1
            followers[earlier].append(item)
    ready, ordered = deque(item for item in items if not missing[item]), []
    waiting: list[tuple[Any, Item]] = []
    while ready or waiting:
        if ready and held and ready[0] in held:
            heapq.heappush(waiting, (held[ready[0]], ready.popleft()))
            continue
        ordered.append(ready.popleft() if ready else heapq.heappop(waiting)[1])
        for follower in followers[ordered[-1]]:
            missing[follower] -= 1
            if not missing[follower]:
                ready.append(follower)
    return ordered, [item for item in items if missing[item]]


def find_cycle(stuck: Sequence[Item], before: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """A cycle among items that each come after another of them, in the direction of the edges."""
    among, item = set(stuck), stuck[0]
    # The position of each item on the walk.
    walked: dict[Item, int] = {}
    while item not in walked:
        walked[item] = len(walked)
        item = next(each for each in before(item) if each in among)
    return list(walked)[walked[item] :][::-1]
