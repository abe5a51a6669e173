"""Where random ops get their numbers.

No kernel holds a generator. A draw is a function of the node's seed, its rank among the nodes with that seed, the
number of the run, and how often the node has drawn in this run. So engines, tiers and workers all draw alike.
"""

from __future__ import annotations

import os
import struct
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.graph import Node

_WORD = 2**64
# So many words of 64 bits say a draw.
WORDS = 5
# The normal distribution's tail is cut into the powers of two from this one on, and each of those into 2^7 pieces.
_LEAST_POWER, _PIECE_BITS = -54, 7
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

    def words(self) -> tuple[int, ...]:
        return self.seed, self.rank, *divmod(self.run, _WORD), self.firing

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


def next_draw(node: Node, count: int = 1) -> Draw:
    """The first of so many."""
    draws, seed = _current.get() or Draws(0, {node.name: 0}), _seed(node)
    firing = draws.firings.get(node.name, 0)
    draws.firings[node.name] = firing + count
    return Draw(draws.entropy if seed is None else seed, draws.ranks[node.name], draws.run, firing)


def so_far() -> dict[str, int]:
    """How often each node has drawn in the current run. Changing it makes them draw from another place."""
    return {} if (draws := _current.get()) is None else draws.firings


@cache
def quantiles() -> Array:
    """The size of a normal draw with each tail's probability, at the ends and the middle of each piece."""
    from statistics import NormalDist

    steps = 2 << _PIECE_BITS
    tails = np.ldexp(1 + np.arange(steps) / steps, np.arange(_LEAST_POWER, -1)[:, None])
    return -np.array(list(map(NormalDist().inv_cdf, [*tails.ravel().tolist(), 0.5])))


def standard_normal(u: Any, quantile: Callable[[Any], Any]) -> Any:
    """The normal draw of a uniform one, within 1e-7, by a parabola through three of the `quantiles`.

    Its arithmetic is rounded alike everywhere, so arrays and the compiler's expressions give the same bits.
    """
    centred, shift = u - (0.5 - 2.0**_LEAST_POWER), 52 - _PIECE_BITS
    bits = (0.5 - abs(centred)).view(np.int64) - ((1023 + _LEAST_POWER) << 52)
    piece, along = (bits >> shift) * 2, (bits & ((1 << shift) - 1)).astype(np.float64) * 2.0 ** (1 - shift)
    first, middle, last = quantile(piece), quantile(piece + 1), quantile(piece + 2)
    size = first + along * (middle - first + (along - 1) * ((first + last) * 0.5 - middle))
    return size * (centred / abs(centred))
