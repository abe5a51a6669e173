"""One kernel for each distinct nest. A nest is told from others by its statements, with its tensors numbered."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from flowgraph.compiler import expr
from flowgraph.compiler.expr import MOST_ELEMENTS, Expr, Tensor
from flowgraph.compiler.forms import (
    For,
    Kernel,
    KernelCall,
    Nest,
    Statement,
    expressions_in,
    expressions_of,
    inside,
    rewritten,
)
from flowgraph.compiler.llvm.team import SMALLEST_PART
from flowgraph.compiler.nests.costs import cost
from flowgraph.compiler.nests.scheduling import scheduled
from flowgraph.compiler.nests.sharing import is_divisible, shared
from flowgraph.compiler.nests.vectors import Builder
from flowgraph.compiler.rewriting import Rewriter
from flowgraph.compiler.target import Target
from flowgraph.ir.arrays import Array


def _outline(body: Sequence[Statement]) -> tuple[Any, ...]:
    return tuple(
        (type(each), isinstance(each, For) and each.is_independent, *expressions_of(each), *_outline(inside(each)))
        for each in body
    )


class _Numbering(Rewriter):
    """Gives tensors, counters and locals the names of their turn."""

    def __init__(self, names: dict[Hashable, Any], outputs: Sequence[Tensor]) -> None:
        super().__init__({}, None, self._load)
        self._names, self._outputs, self._count = names, outputs, 0
        self.parameters: dict[Tensor, Tensor] = {}

    def parameter(self, tensor: Tensor) -> Tensor:
        if tensor not in self.parameters:
            is_output = tensor in self._outputs
            key = (len(self.parameters), tensor.dtype, bool(tensor.ndim), tensor.is_size, tensor.least, is_output)
            key += (tensor.constant is not None,)  # type: ignore[assignment]
            if key not in self._names:
                letter = "y" if is_output else "n" if tensor.is_size else "x" if tensor.constant is None else "w"
                name = f"{letter}{len(self.parameters)}"
                shape = [MOST_ELEMENTS] * bool(tensor.ndim)
                self._names[key] = Tensor(name, tensor.dtype, shape, is_size=tensor.is_size)
                self._names[key].least = tensor.least
            self.parameters[tensor] = self._names[key]
        return self.parameters[tensor]

    def _load(self, old: Expr, mask: Expr, position: list[Expr]) -> Expr:
        return self.parameter(old.data).flat(position[0] if position else 0, mask)

    def __call__(self, old: Expr) -> Expr:
        if old.op in ("index", "local") and old not in self._done:
            self._count += 1
            key = (self._count, old.dtype, old.is_tame, old.lanes)
            if old.op == "index":
                self._done[old] = expr.index(self(old.args[0]), key)
            else:
                self._done[old] = self._names.setdefault(key, expr.local(old.dtype, old.lanes, is_tame=old.is_tame))
        return super().__call__(old)


class KernelSet:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._names: dict[Hashable, Any] = {}
        self._kernels: dict[Hashable, tuple[Kernel, dict[Tensor, tuple[Tensor, Callable[[Array], Array]] | None]]] = {}
        self._packed: dict[Hashable, Tensor] = {}

    def call(self, nest: Nest) -> KernelCall:
        renaming = _Numbering(self._names, nest.outputs)
        body = rewritten(nest.body, renaming)
        operands = {new: old for old, new in renaming.parameters.items()}
        if (key := _outline(body)) not in self._kernels:
            is_shared = is_divisible(body) and cost(body).high >= 2 * SMALLEST_PART
            builder = Builder(self.target, {new for new, old in operands.items() if old.constant is not None})
            scheduled(builder, body)
            used = {leaf for each in expressions_in(builder.body) for leaf in each.leaves}
            parameters = [each for each in (*operands, *builder.extra) if each in used]
            written = [new for new, old in operands.items() if old in nest.outputs]
            statements = shared(builder.body, written) if is_shared else builder.body
            written += [each for each, recipe in builder.extra.items() if recipe is None]
            kernel = Kernel(f"kernel{len(self._kernels)}", parameters, written, statements, builder.buffers, is_shared)
            self._kernels[key] = kernel, builder.extra
        kernel, extra = self._kernels[key]
        back = Rewriter({new[()]: old[()] for new, old in operands.items() if new.is_size})
        scratch = []
        for parameter, recipe in extra.items():
            if recipe is None:
                copies = expr.team("threads") if kernel.is_shared else 1
                scratch.append(Tensor("scratch", parameter.dtype, [copies, *map(back.size, parameter.shape)]))
                operands[parameter] = scratch[-1]
            else:
                operands[parameter] = self._pack(operands[recipe[0]], recipe[1])
        arguments = [operands[each] for each in kernel.parameters]
        return KernelCall(nest.node, [*nest.outputs, *scratch], nest.sources, kernel, arguments, cost(nest.body))

    def _pack(self, tensor: Tensor, recipe: Callable[[Array], Array]) -> Tensor:
        assert tensor.constant is not None
        if (tensor, recipe) not in self._packed:
            self._packed[tensor, recipe] = expr.constant(recipe(tensor.constant), tensor.name)
        return self._packed[tensor, recipe]
