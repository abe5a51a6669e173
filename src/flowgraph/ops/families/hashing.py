"""The hashes behind counter-based random numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.ir.graph import Node
from flowgraph.ir.op import Trait
from flowgraph.ir.types import Type
from flowgraph.ops.elementwise import elementwise_type
from flowgraph.ops.registry import OWN, decomposition
from flowgraph.ops.signatures import own_op

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_LOW = 0xFFFFFFFF
_PIECE = 8192


def _two_words(node: Node) -> list[Type]:
    return elementwise_type(node) * 2


@own_op(
    "Threefry", "key0: T, key1: T, x0: T, x1: T -> y0: T, y1: T", _two_words, traits=Trait.SAFE,
    T=frozenset({"uint32"}),
)  # fmt: skip
def threefry(key0: Any, key1: Any, x0: Any, x1: Any) -> tuple[Any, Any]:
    """Threefry-2x32 with 20 rounds, of each counter `(x0, x1)` under a key. The inputs broadcast."""
    keys = [key0, key1, key0 ^ key1 ^ _PARITY]
    x0, x1 = x0 + key0, x1 + key1
    for group in range(1, 6):
        for turn in _ROTATIONS[(group - 1) % 2]:
            x0 = x0 + x1
            x1 = (x1 << turn | x1 >> (32 - turn)) ^ x0
        x0, x1 = x0 + keys[group % 3], x1 + (keys[(group + 1) % 3] + group)
    return x0, x1


decomposition("Threefry", domain=OWN)(lambda b, *words: threefry(*words))


@own_op(
    "Philox", "key: T, low: T, high: T -> y0: T, y1: T, y2: T, y3: T", lambda node: elementwise_type(node) * 4,
    traits=Trait.SAFE, T=frozenset({"uint64"}),
)  # fmt: skip
def philox(key: Any, low: Any, high: Any) -> tuple[Any, ...]:
    """Philox-4x32 with 10 rounds, of each counter of 128 bits under a key. Each output has 32 bits."""
    flags: Any = ["buffered", "external_loop", "zerosize_ok"]
    # A hundred passes over each piece while it is in the cache are several times faster than over the whole.
    with np.nditer([key, low, high, *[None] * 4], flags, order="C", buffersize=_PIECE) as pieces:
        for piece in pieces:
            for result, word in zip(piece[3:], philox_rounds(*piece[:3])):
                result[...] = word
        return tuple(pieces.operands[3:])


def philox_rounds(key: Any, low: Any, high: Any) -> tuple[Any, Any, Any, Any]:
    key0, key1, x0, x1, x2, x3 = (half for word in (key, low, high) for half in (word & _LOW, word >> 32))
    for _ in range(10):
        first, second = x0 * 0xD2511F53, x2 * 0xCD9E8D57
        x0, x1, x2, x3 = second >> 32 ^ x1 ^ key0, second & _LOW, first >> 32 ^ x3 ^ key1, first & _LOW
        key0, key1 = (key0 + 0x9E3779B9) & _LOW, (key1 + 0xBB67AE85) & _LOW
    return x0, x1, x2, x3


decomposition("Philox", domain=OWN)(lambda b, *words: philox_rounds(*words))
