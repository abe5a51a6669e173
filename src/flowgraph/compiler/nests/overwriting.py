"""Writes the next value of a large loop variable over the present one, where each element needs only its own.

Half as much memory then passes through the caches, and none is fetched only to be overwritten.
"""

from __future__ import annotations

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Tensor, extent_of
from flowgraph.compiler.forms import Compute, Nest, Share, Step, Store, TensorBlock, TensorLoop, reads, walk
from flowgraph.compiler.rewriting import Rewriter, loads_in, outermost_reductions, substitution

# Two smaller tensors stay in the first cache.
_FEWEST_BYTES = 1 << 14
# What is read at other positions is saved first, if each element of that serves at least so many.
_FEWEST_USES = 16


def overwrite(loop: TensorLoop) -> None:
    body = loop.body
    viewed = {each.source for each in walk(TensorBlock([loop])) if isinstance(each, Share)}
    olds = {new: old for old, new in zip(loop.carried, body.results) if body.results.count(new) == 1}
    needed, steps = {*body.results, *viewed}, list[Step]()
    for step in reversed(body.steps):
        if isinstance(step, Compute) and not outermost_reductions(step.values):
            free = {new: olds[new] for new in step.outputs if new in olds and olds[new] not in needed}
            steps += _in_place(step, {new: old for new, old in free.items() if _may_replace(step, new, old)})[::-1]
        else:
            steps.append(step)
        needed.update(tensor for each in walk(TensorBlock([step])) for tensor in reads(each))
    body.steps = steps[::-1]


def _may_replace(step: Compute, new: Tensor, old: Tensor) -> bool:
    if old.shape != new.shape or expr.wrap(old.size).high * old.dtype.itemsize < _FEWEST_BYTES:
        return False
    loads = [each for each in loads_in(step.values) if each.data is old]
    others = [each for each in loads if not _is_own(each, step)]
    uses = (expr.product(extent_of(c) for c in step.counters if c not in each.leaves) for each in others)
    # Otherwise nothing is gained, since the old elements would not be fetched at all.
    return len(others) < len(loads) and all(expr.wrap(each).high >= _FEWEST_USES for each in uses)


def _is_own(load: Expr, step: Compute) -> bool:
    return load.op == "load" and load.args[1:] == load.data[step.counters].args[1:]


def _in_place(step: Compute, sources: dict[Tensor, Tensor]) -> list[Step]:
    """The steps that take its place."""
    if not sources:
        return [step]
    successors, saving = {old: new for new, old in sources.items()}, list[Step]()
    changes: dict[Expr, Expr] = {}
    for load in loads_in(step.values):
        if load.data in successors and not _is_own(load, step):
            moving = [each for each in step.counters if each in load.leaves]
            saved = Tensor(load.data.name, load.dtype, map(extent_of, moving))
            fresh = [expr.index(size) for size in saved.shape]
            saving.append(Compute(step.node, [saved], fresh, [substitution(dict(zip(moving, fresh)))(load)]))
            changes[load] = saved[moving]

    def on_load(old: Expr, mask: Expr, position: list[Expr]) -> Expr | None:
        return successors[old.data].at(position, mask) if old.data in successors else None

    values = map(Rewriter(changes, successors, on_load), step.values)
    stores = [Store(output[step.counters], value, step.counters) for output, value in zip(step.outputs, values)]
    return [*saving, Nest(step.node, step.outputs, sources, list(stores))]
