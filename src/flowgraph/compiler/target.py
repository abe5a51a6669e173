"""The CPU that code is generated for."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, cached_property

import numpy as np
from attrs import frozen

from flowgraph.ir.arrays import Array

ALIGNMENT = 64

# A product of so few columns would leave most lanes of a tile idle. If it is so deep, vectors go along its depth.
MOST_NARROW_COLUMNS, LEAST_NARROW_DEPTH = 4, 64


@frozen
class Target:
    """A CPU's name and features as LLVM spells them, such as `Target("haswell", "+avx2,+fma")`."""

    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @cached_property
    def vector_registers(self) -> int:
        return 32 if self.has("avx512f") or self.has("neon") else 16

    @cached_property
    def has_fma(self) -> bool:
        """Whether it rounds a product and a sum only once."""
        return self.has("fma") or self.has("neon")

    @cached_property
    def has_vnni(self) -> bool:
        """Whether it multiplies bytes and adds them up in 32 bits, in its widest vectors."""
        return self.has("avx512vnni" if self.has("avx512f") else "avxvnni")

    @property
    def piece(self) -> int:
        return self.vector_bytes // 4

    def pieces(self, count: int) -> list[range]:
        """How the elements of a small tensor are spread over registers.

        LLVM would take one long vector apart into scalars wherever it crosses a branch.
        """
        return [range(start, min(start + self.piece, count)) for start in range(0, count, self.piece)]


_chosen: list[Target] = []
_translating: ContextVar[Target | None] = ContextVar("target", default=None)


@cache
def host() -> Target:
    from llvmlite import binding

    return Target(binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())


def current() -> Target:
    return _translating.get() or (_chosen[-1] if _chosen else host())


@contextmanager
def translating_for(target: Target) -> Iterator[None]:
    """Tells the rules of one compilation what it is for. Other threads are not affected."""
    token = _translating.set(target)
    try:
        yield
    finally:
        _translating.reset(token)


@contextmanager
def use(target: Target) -> Iterator[None]:
    """Has all threads generate code for another CPU than the host's, which must still be able to run it."""
    _chosen.append(target)
    try:
        yield
    finally:
        _chosen.pop()


def aligned_copies(arrays: Sequence[Array]) -> list[Array]:
    """Each is in C order and starts at a cache line. They share one allocation, which can then have huge pages."""
    *starts, size = itertools.accumulate((each.nbytes + -each.nbytes % ALIGNMENT for each in arrays), initial=0)
    memory = np.empty(size + ALIGNMENT, np.uint8)
    copies = [
        np.ndarray(x.shape, x.dtype, memory, at + -memory.ctypes.data % ALIGNMENT) for x, at in zip(arrays, starts)
    ]
    for copy, array in zip(copies, arrays):
        copy[...] = array
    return copies
