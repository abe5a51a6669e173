"""Where random ops get their numbers.

No kernel holds a generator. A draw is a function of the node's seed, its rank among the nodes with that seed, the
number of the run, and how often the node has drawn in this run. So engines, tiers and workers all draw alike.
"""

from __future__ import annotations

import os
import struct
import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from flowgraph.ir.graph import Node

_WORD = 2**64
_current: ContextVar[Draws | None] = ContextVar("draws", default=None)
# Moving a generator takes a tenth of the time of making one.
_threads = threading.local()


def is_random(node: Node) -> bool:
    return not node.op.deterministic and not node.op.domain and "seed" in node.op.schema.attributes


def ranks(nodes: Iterable[Node]) -> dict[str, int]:
    """For each random node by name, how many before it have the same seed, or also have none."""
    counts, found = Counter[int | None](), {}
    for node in filter(is_random, nodes):
        found[node.name] = counts[_seed(node)]
        counts[_seed(node)] += 1
    return found


def _seed(node: Node) -> int | None:
    seed: float | None = node.attributes.get("seed")
    if seed is None:
        return None
    # A file holds a float attribute as float32.
    return seed % _WORD if isinstance(seed, int) else int.from_bytes(struct.pack("<f", np.float32(seed)), "little")


class Draw(NamedTuple):
    seed: int
    rank: int
    run: int
    firing: int

    def generator(self) -> np.random.Generator:
        """It is good until this thread's next draw."""
        if not hasattr(_threads, "generator"):
            _threads.generator = np.random.Generator(np.random.Philox(0))
            _threads.state = _threads.generator.bit_generator.state
        generator: np.random.Generator = _threads.generator
        # The generator counts in the first word.
        place = {"key": (self.seed, self.rank), "counter": (0, self.firing, *divmod(self.run, _WORD))}
        generator.bit_generator.state = _threads.state | {"state": place}
        return generator


class Draws:
    """The draws of one run. The random kernels that are called inside `with draws:` take theirs from it."""

    def __init__(self, run: int, ranks: Mapping[str, int]) -> None:
        self.run, self.ranks = run, ranks
        # It stands in for a missing seed. Being new for each run, it is shared with no copy and no forked child.
        self.entropy = int.from_bytes(os.urandom(8))
        self.firings: dict[str, int] = {}

    def __enter__(self) -> None:
        self._outer = _current.set(self)

    def __exit__(self, *_: Any) -> None:
        _current.reset(self._outer)


def next_draw(node: Node) -> Draw:
    draws, seed = _current.get() or Draws(0, {node.name: 0}), _seed(node)
    firing = draws.firings.get(node.name, 0)
    draws.firings[node.name] = firing + 1
    return Draw(draws.entropy if seed is None else seed, draws.ranks[node.name], draws.run, firing)


def rewind() -> None:
    """Makes the current run draw again what it has drawn so far."""
    if (draws := _current.get()) is not None:
        draws.firings = {}
