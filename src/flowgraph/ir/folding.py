"""Running a node ahead of time, when its inputs are constants."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from flowgraph.ir.arrays import Array, as_token, frozen_view
from flowgraph.ir.op import Trait
from flowgraph.ir.types import Type, fixed_shape

if TYPE_CHECKING:
    from flowgraph.ir.graph import Node

# How many more elements a result may have than all the inputs together.
_MOST_ADDED, _MOST_FILLED = 1 << 18, 4096


def is_foldable(node: Node) -> bool:
    return bool(node.outputs) and node.op.deterministic and node.op.prepare is not None


def fold(node: Node, constants: Sequence[Array | None], types: Sequence[Type]) -> list[Array] | None:
    """A node's outputs, of these types, unless they may be much larger than its inputs. None is an omitted input."""
    if not is_foldable(node):
        return None
    room = _MOST_FILLED if Trait.FILLS in node.op.traits else _MOST_ADDED
    room += sum(array.size for array in constants if array is not None)
    if any((shape := fixed_shape(type_)) is None or math.prod(shape) > room for type_ in types):
        return None
    outputs = run_kernel(node, constants)
    return outputs and list(map(frozen_view, outputs))


def run_kernel(node: Node, arrays: Sequence[Array | None]) -> list[Array] | None:
    """A node's outputs, or None if it fails. The node may never be live; if it is, the run reports the failure."""
    assert node.op.prepare is not None
    try:
        with np.errstate(all="ignore"):
            result = node.op.prepare(node)(*(None if array is None else as_token(array) for array in arrays))
        return [np.asarray(each) for each in ([result] if len(node.outputs) == 1 else result)]
    except Exception:
        return None
