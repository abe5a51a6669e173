"""What a derivative rule is given. A rule emits ordinary ops, so its result can be differentiated again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from attrs import field, frozen

from flowgraph.autodiff.replay import Replay
from flowgraph.builder.indexing import integers
from flowgraph.control.structured import Apply, Var
from flowgraph.ir.graph import Value
from flowgraph.ir.types import TensorType


@frozen(eq=False)
class InputSite:
    """One input of one step, whose share of the gradient is wanted."""

    replay: Replay
    step: Apply
    index: int
    # The gradient of each output, or None for zeros.
    grads: list[Value | None]
    # The sites of one step share this.
    computed: dict[Rule, Any] = field(factory=dict)

    def once(self, compute: Rule) -> Any:
        """What is the same for all inputs, of which a step may have thousands."""
        if compute not in self.computed:
            self.computed[compute] = compute(self)
        return self.computed[compute]

    def op(self, name: str, /, *inputs: Any, **attributes: Any) -> Any:
        return self.replay.b.op(name, *inputs, **attributes)

    def input(self, index: int) -> Any:
        var = self.step.inputs[index] if index < len(self.step.inputs) else None
        return None if var is None else self.replay.value(var)

    def var(self, index: int | None = None) -> Var:
        var = self.step.inputs[self.index if index is None else index]
        assert var is not None
        return var

    def grad(self, port: int) -> Value:
        given = self.grads[port]
        return self.replay.zeros(self.step.outputs[port]) if given is None else given

    def shape(self, index: int | None = None) -> Any:
        return self.replay.shape(self.var(index))

    def rank(self, index: int) -> int | None:
        """Ranks and shapes come from the finished forward graph. Those of the values being built are provisional."""
        return self.rank_of(self.var(index))

    @staticmethod
    def rank_of(var: Var) -> int | None:
        return len(var.type.shape) if isinstance(var.type, TensorType) and var.type.shape is not None else None

    def sizes(self, var: Var, rank: int) -> list[Any]:
        """Integers for those that are fixed, and scalars for the others."""
        known = (isinstance(var.type, TensorType) and var.type.shape) or (None,) * rank
        return [size if isinstance(size, int) else self.replay.shape(var)[axis] for axis, size in enumerate(known)]

    def vector(self, *sizes: Any) -> Any:
        return integers(self.replay.b, sizes)

    def __getitem__(self, attribute: str) -> Any:
        return self.step.node.attributes.get(attribute)

    @property
    def x(self) -> Any:
        return self.replay.value(self.var())

    @property
    def y(self) -> Any:
        return self.replay.value(self.step.outputs[0])

    @property
    def g(self) -> Any:
        return self.grad(0)


Rule = Callable[[InputSite], Any]
