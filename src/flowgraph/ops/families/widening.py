"""The way from one op of a float16 model to the next."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.graph import Value
from flowgraph.ir.op import Emitter, Trait
from flowgraph.ir.types import TensorType
from flowgraph.ops.registry import OWN, decomposition
from flowgraph.ops.signatures import own_op

_SINGLE = np.dtype(np.float32)


@own_op(
    "Widen",
    "x: T -> y",
    lambda node: [TensorType(_SINGLE, node.input(0).static_shape)],
    traits=Trait.ELEMENTWISE | Trait.SAFE,
    T=frozenset({"float16"}),
)
def widen(x: Array) -> Array:
    """`x` in float32. If `x` is cast from float32 and is not fed, a run reads that tensor instead, unrounded."""
    return x.astype(_SINGLE)


@decomposition("Widen", domain=OWN)
def _as_cast(b: Emitter, x: Value) -> Any:
    return b.op("Cast", x, to=_SINGLE)
