"""The numpy kernels of one plan, which generated Python and machine code share."""

from __future__ import annotations

from typing import Any

from flowgraph.exec.tokens import prepare_kernel
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Kernel


class Kernels:
    """Each is prepared once."""

    def __init__(self) -> None:
        self._prepared: dict[Node, Any] = {}

    def of(self, node: Node) -> Kernel:
        kernel: Kernel = self._prepared.get(node) or self._prepared.setdefault(node, prepare_kernel(node))
        return kernel
