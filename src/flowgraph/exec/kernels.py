"""The numpy kernels of one plan, which generated Python and machine code share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flowgraph.control.structured import Apply
from flowgraph.exec.tokens import prepare_kernel
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Kernel
from flowgraph.ir.types import TensorType, fixed_shape

Seen = dict[Node, Sequence[tuple[int, ...]]]


class Kernels:
    """Each is prepared once."""

    def __init__(self) -> None:
        # For each step that `is_observed`, the shapes that it gave when Python last ran it.
        self.seen: Seen = {}
        self._prepared: dict[Node, Any] = {}

    def of(self, node: Node) -> Kernel:
        kernel: Kernel = self._prepared.get(node) or self._prepared.setdefault(node, prepare_kernel(node))
        return kernel

    def observing(self, node: Node) -> Kernel:
        kernel, seen = self.of(node), self.seen

        def run(*inputs: Any) -> Any:
            result = kernel(*inputs)
            seen[node] = [result.shape] if len(node.outputs) == 1 else [each.shape for each in result]
            return result

        return run


def is_foreign(node: Node) -> bool:
    """Whether it is a user's own op."""
    return node.op.domain not in ("", "flowgraph") and not node.op.domain.startswith("ai.onnx")


def is_observed(step: Apply) -> bool:
    """Whether no rule tells its shapes, though they seldom change. The native compiler goes by those last seen."""
    is_window = step.node.kind == "Slice" and any(var and var.constant is None for var in step.inputs[1:3])
    types = [var.type for var in step.outputs] if is_window or is_foreign(step.node) else []
    return all(isinstance(each, TensorType) for each in types) and any(fixed_shape(each) is None for each in types)
