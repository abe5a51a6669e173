"""The rules of the tensor form. A broken one is a bug in the compiler."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from flowgraph.compiler.expr import Expr, Tensor
from flowgraph.compiler.forms import (
    Assign,
    Compute,
    Count,
    For,
    If,
    KernelCall,
    Nest,
    Share,
    Statement,
    Step,
    Store,
    TensorBlock,
    TensorBranch,
    TensorLoop,
    TensorProgram,
    While,
    expressions,
    expressions_of,
    outputs_of,
    reads,
    with_sizes,
)
from flowgraph.compiler.rewriting import tensors_in
from flowgraph.ir.dtypes import BOOL


def verify(program: TensorProgram, *, is_counted: bool = False) -> None:
    """Each tensor is defined once and before its use, and what meets agrees. If it `is_counted`, no memory leaks."""
    verifier = _TensorVerifier(program, is_counted)
    verifier.block(program.block, set(with_sizes(program.inputs)), verifier.counted(program.donated), None)


def _agree(variables: Sequence[Tensor], given: Sequence[Tensor]) -> None:
    for variable, tensor in zip(variables, given, strict=True):
        assert (variable.dtype, variable.ndim) == (tensor.dtype, tensor.ndim), (variable, tensor)
        assert all(a == b for a, b in zip(variable.shape, tensor.shape) if isinstance(a, int)), (variable, tensor)


def _statements(body: Sequence[Statement], bound: set[Expr]) -> None:
    for each in body:
        own = {*each.counters} if isinstance(each, Store) else {each.counter} if isinstance(each, For) else set()
        bound |= {each.place} if isinstance(each, Assign) else set()
        for value in expressions_of(each):
            assert all(isinstance(leaf, Tensor) or leaf in bound | own for leaf in value.leaves), "a counter escapes"
        if isinstance(each, Store | Assign):
            assert each.place.dtype == each.value.dtype and each.value.lanes in (1, each.place.lanes)
        elif isinstance(each, For | While | If):
            _statements(each.body, bound | own)


class _TensorVerifier:
    def __init__(self, program: TensorProgram, is_counted: bool) -> None:
        self.program, self.is_counted = program, is_counted
        self.defined: set[Tensor] = set()
        self.borrowed = set(program.inputs) - set(program.donated)

    def counted(self, tensors: Sequence[Tensor]) -> Counter[Tensor]:
        kept = (each for each in tensors if each.constant is None and not self.program.is_small(each))
        return Counter(kept if self.is_counted else ())

    def define(self, tensors: Sequence[Tensor], scope: set[Tensor], references: Counter[Tensor]) -> None:
        assert self.defined.isdisjoint(tensors), f"one of {tensors} is defined twice"
        self.defined.update(tensors)
        scope.update(tensors)
        assert scope.issuperset(with_sizes(tensors)), f"a size of {tensors} is not at hand"
        references.update(self.counted(tensors))

    def give_up(self, tensors: Sequence[Tensor], references: Counter[Tensor]) -> None:
        references.subtract(self.counted(tensors))
        assert all(references[each] >= 0 for each in tensors), f"one of {tensors} has no reference left"

    def block(
        self, block: TensorBlock, outer: set[Tensor], references: Counter[Tensor], after: Counter[Tensor] | None
    ) -> Counter[Tensor]:
        """The references that are left, which must be `after` if that is given."""
        scope, references = set(outer), references.copy()
        for step in block.steps:
            self.step(step, scope, references)
        assert all(each in scope or each.constant is not None for each in block.results), block.results
        self.give_up(block.results, references)
        assert after is None or +references == +after, f"{references} are held, not {after}"
        assert block is not self.program.block or not +references, f"{references} leak"
        return references

    def step(self, step: Step, scope: set[Tensor], references: Counter[Tensor]) -> None:
        if isinstance(step, TensorLoop):
            self.give_up(step.initial, references)
            assert all(each in scope or each.constant is not None for each in step.initial), step.initial
            inner, alive = set(scope), references.copy()
            self.define(step.carried, inner, alive)
            for each in step.head.steps:
                self.step(each, inner, alive)
            assert step.test.dtype == BOOL and inner.issuperset(
                t for t in tensors_in([step.test]) if t.constant is None
            )
            for block, variables in ((step.body, step.carried), (step.end, step.outputs)):
                self.block(block, inner, alive, references)
                _agree(variables, block.results)
            _agree(step.carried, step.initial)
        elif isinstance(step, TensorBranch):
            left = self.block(step.then, scope, references, None)
            self.block(step.otherwise, scope, references, left)
            references.clear()
            references.update(left)
            for block in (step.then, step.otherwise):
                _agree(step.outputs, block.results)
        else:
            needed = reads(step)
            assert scope.issuperset(needed), f"{[t for t in needed if t not in scope]} are not at hand"
            freed = [each for each in self.counted(needed) if references[each] == 0 and each not in self.borrowed]
            assert not freed, f"{freed} are read after their release"
        if isinstance(step, Compute):
            _statements([Store(value, value, step.counters) for value in expressions(step)], set())
            assert [each.dtype for each in step.values] == [each.dtype for each in step.outputs]
        elif isinstance(step, Nest | KernelCall):
            _statements(step.body if isinstance(step, Nest) else step.kernel.body, set())
            self.give_up([old for new, old in step.sources.items() if not self.program.is_small(new)], references)
        elif isinstance(step, Share):
            self.give_up([step.source], references)
        elif isinstance(step, Count):
            references[step.tensor] += step.change
        self.define(outputs_of(step), scope, references)
