"""Decides which tensors never get memory, and which are computed in one pass."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Tensor
from flowgraph.compiler.forms import (
    Check,
    Compute,
    For,
    If,
    Nest,
    Share,
    Statement,
    Step,
    Store,
    TensorBlock,
    TensorProgram,
    While,
    blocks_of,
    expressions,
    expressions_of,
    is_one_pass,
    reads,
    rewrite,
    walk,
    whole_operands,
)
from flowgraph.compiler.rewriting import (
    LOADS,
    Rewriter,
    flattening,
    loads_in,
    masking,
    parts_of,
    substitution,
    tensors_in,
)
from flowgraph.compiler.strides import is_affine
from flowgraph.compiler.tidying import prune

# Beyond so many operations, a pass no longer keeps its values in registers.
_MOST_FUSED = 160
_MOST_OUTPUTS = 8
# Each step that only moves elements may add to the parts of a position.
_MOST_IN_A_LOAD = 160
# What only chooses among so few loads costs less to repeat than to store.
_MOST_REPEATED_LOADS, _MOST_REPEATS = 4, 3
_MOST_BYTES_IN_A_SUM = 256
_MOVES = (*LOADS, "const", "select", "and", "not", "lt", "le", "eq")


def fuse(program: TensorProgram) -> None:
    _share_reductions(program.block, {})
    _Inliner(program).run()
    for block in [program.block, *(each for step in walk(program.block) for each in blocks_of(step))]:
        block.steps = [_rewritten_whole(step) or step for step in block.steps]
    prune(program)
    nests = [step for step in walk(program.block) if isinstance(step, Nest)]
    _regroup(program.block, {each for step in nests for pair in step.sources.items() for each in pair})
    prune(program)


def _weight(values: Sequence[Expr]) -> int:
    return sum(not each.is_tame for each in parts_of(values))


def _reductions(values: Sequence[Expr]) -> list[Expr]:
    return [each for each in parts_of(values) if each.op == "reduce"]


def _loads_of(tensor: Tensor, values: Sequence[Expr]) -> list[Expr]:
    parts = parts_of(values, lambda each: tensor in each.leaves)
    return [each for each in parts if each.op in LOADS and each.data is tensor]


def _share_reductions(block: TensorBlock, known: dict[Hashable, Tensor]) -> None:
    """One that has been computed on the way here, as a maximum is for `argmax` too, becomes a view of that."""
    for step in block.steps:
        for inner in blocks_of(step):
            _share_reductions(inner, dict(known))
        if isinstance(step, Compute) and (found := _reductions(step.values)):
            counters = [*step.counters, *(counter for each in found for counter in each.args[1:])]
            numbered = {each: expr.index(each.args[0], ("axis", at)) for at, each in enumerate(counters)}
            key = step.outputs[0].shape, Rewriter(numbered)(step.values[0])
            if (earlier := known.setdefault(key, step.outputs[0])) is not step.outputs[0]:
                step.values = [earlier[step.counters]]


def _moving(counters: Sequence[Expr]) -> list[Expr]:
    return [each for each in counters if each.high]


def alias_offset(step: Compute) -> Expr | None:
    """Where its output starts in the one tensor that it reads, if it is a stretch of that."""
    value = step.values[0]
    if value.op not in LOADS or not expr.holds(value.args[0]) or len(step.values) > 1 or not value.data.ndim:
        return None
    own = expr.offset_of([each if each.high else 0 for each in step.counters], step.outputs[0].shape)
    flat = flattening()(value)
    return start if flat.op == "flat" and (start := flat.args[1] - own).leaves.isdisjoint(step.counters) else None


def _occurrences(
    body: Sequence[Statement], around: list[Expr | None]
) -> Iterator[tuple[list[Expr], list[Expr | None]]]:
    """The expressions of each statement, with the counters of the loops around them. None is that of a `While`."""
    for each in body:
        inside = [*around, *([None] if isinstance(each, While) else each.counters if isinstance(each, Store) else [])]
        yield expressions_of(each), inside
        if isinstance(each, For | While | If):
            yield from _occurrences(each.body, [*inside, each.counter] if isinstance(each, For) else inside)


def _is_read_once(load: Expr, user: Step) -> bool:
    """Whether the user evaluates a load at most once for each element of the tensor."""
    counters: list[Expr | None] = [*user.counters] if isinstance(user, Compute) else []
    values = expressions(user)
    if isinstance(user, Nest):
        found = [each for each in _occurrences(user.body, []) if load in parts_of(each[0])]
        # The stores of one pass share their loads.
        if len(found) > 1 and not is_one_pass(user.body):
            return False
        values, counters = [each for own, _ in found for each in own], found[0][1]
    along = [c for each in _reductions(values) if load.data in each.leaves for c in each.args[1:]]
    if not all(each is not None and (not each.high or each in load.leaves) for each in (*counters, *along)):
        return False
    count = expr.product(each.args[0] for each in dict.fromkeys([*counters, *along]) if each is not None)
    if expr.holds(count > load.data.size) and any(each.data.ndim for each in loads_in(load.args[1:])):
        return False
    is_windowed = any(not at.leaves.isdisjoint(along) and not at.leaves.isdisjoint(counters) for at in load.args[1:])
    return not is_windowed and all(each.op != "floordiv" for each in parts_of(load.args[1:]))


def _is_cheaper_to_repeat(step: Compute) -> bool:
    """One addition or the like takes less time than storing its result, if that spares no load of the full size."""
    [value], moving = step.values, _moving(step.counters)
    is_simple = value.op in ("add", "sub", "mul") and all(each.op in (*LOADS, "const") for each in value.args)
    return is_simple and sum(each.leaves.issuperset(moving) for each in value.args) <= 1 < len(moving)


def _is_view(step: Compute) -> bool:
    [value] = step.values
    return value.op in LOADS and expr.holds(value.args[0]) and all(is_affine(e, step.counters) for e in value.args[1:])


def _grain(view: Compute) -> list[Expr]:
    """The counters that go along the last axis of what it shows."""
    return [each for each in view.counters if each in view.values[0].args[-1].leaves]


def _keeps_grain(view: Compute) -> bool:
    return _moving(view.counters)[-1:] == _grain(view)


def _restores_grain(view: Compute, load: Expr, user: Step) -> bool:
    """Whether the user's last axis is that of the tensor behind the view. A sum must then take whole rows at once."""
    if not isinstance(user, Compute) or load.op != "load" or not (columns := _moving(user.counters)[-1:]):
        return False
    is_wide = (columns[0].high + 1) * load.dtype.itemsize > _MOST_BYTES_IN_A_SUM and _reductions(user.values)
    return not is_wide and [load.args[1 + view.counters.index(each)] for each in _grain(view)] == columns


def _is_most_of(part: Tensor, whole: Tensor) -> bool:
    """Whether copying the one costs nearly as much as copying the other."""
    gaps = [expr.plain(a - b) for a, b in zip(whole.shape, part.shape)]
    is_trimmed = part.ndim == whole.ndim and all(isinstance(each, int) for each in gaps)
    return is_trimmed and not expr.holds(3 * part.size < 2 * whole.size)


class _Inliner:
    """Goes from the last step to the first, so that a tensor's readers are final when its turn comes."""

    def __init__(self, program: TensorProgram) -> None:
        self.steps = list(walk(program.block))
        self.order = {step: position for position, step in enumerate(self.steps)}
        self.homes = dict.fromkeys(program.block.steps, program.block)
        self.users: dict[Tensor, dict[Step, None]] = {}
        self.stored = set(program.block.results)
        # When a tensor's memory goes to a step that writes to it. A read that moved past that would cost a copy.
        self.given_up: dict[Tensor, list[int]] = {}
        for step in self.steps:
            self.homes.update((each, block) for block in blocks_of(step) for each in block.steps)
            self.stored.update(whole_operands(step))
            for tensor in tensors_in(expressions(step)):
                self.users.setdefault(tensor, {})[step] = None
            for source in step.sources.values() if isinstance(step, Nest) else ():
                self.given_up.setdefault(source, []).append(self.order[step])

        views = (step for step in self.steps if isinstance(step, Compute) and _is_view(step))
        self.behind = {step.outputs[0]: step.values[0].data for step in views}

    def run(self) -> None:
        for step in reversed(self.steps):
            if isinstance(step, Compute) and step.outputs[0].size != 1:
                self.consider(step)

    def consider(self, step: Compute) -> None:
        [output], [value] = step.outputs, step.values
        users, start, inputs = list(self.users.get(output, ())), alias_offset(step), tensors_in([value])
        if not users or (output in self.stored and start is None and value.op != "const"):
            return
        loads = {user: _loads_of(output, expressions(user)) for user in users}
        chosen = [user for user in users if self.is_worthwhile(step, start, user, loads[user], len(users))]
        # A row of a view is better stored than the view.
        wholes = [*inputs, *(self.behind[each] for each in inputs if each in self.behind and output.ndim < each.ndim)]
        moments = [at for each in wholes if not _is_most_of(output, each) for at in self.given_up.get(each, ())]
        chosen = [user for user in chosen if not any(self.order[step] < at <= self.order[user] for at in moments)]
        if len(chosen) < len(users) and start is None and not _is_view(step):
            return

        def on_load(old: Expr, mask: Expr, position: list[Expr]) -> Expr | None:
            if old.data is not output:
                return None
            if old.op == "flat" and start is not None:
                return value.data.flat(start + position[0], mask)  # type: ignore[no-any-return]
            at = position if old.op == "load" else expr.position_of(position[0], output.shape)
            inlined = masking(mask)(substitution(dict(zip(step.counters, at)))(value))
            return expr.where(mask, inlined, expr.zero(value.dtype))

        for user in chosen:
            rewrite(user, Rewriter({}, [output], on_load))
            for each in inputs:
                self.users[each][user] = None
        for each in inputs if len(chosen) == len(users) and output not in self.stored else ():
            del self.users[each][step]

    def is_worthwhile(self, step: Compute, start: Expr | None, user: Step, loads: list[Expr], count: int) -> bool:
        [output], [value] = step.outputs, step.values
        if value.op != "const" and any(len(list(parts_of([each]))) > _MOST_IN_A_LOAD for each in loads):
            return False
        if start is not None or value.op == "const" or not loads:
            return True
        if any(each.op == "flat" for each in loads) and sum(size != 1 for size in output.shape) > 1:
            return False
        is_near = self.homes[user] is self.homes[step]
        if _is_view(step):
            # What would be read against the grain in every trip of a loop is better stored once.
            return is_near or _keeps_grain(step) or all(_restores_grain(step, each, user) for each in loads)
        if not is_near or not all(_is_read_once(each, user) for each in loads):
            return False
        parts = [each for each in parts_of([value]) if not each.is_tame]
        if all(each.op in _MOVES for each in parts) and sum(each.op in LOADS for each in parts) <= _MOST_REPEATED_LOADS:
            return _weight(expressions(user)) + len(parts) * len(loads) <= _MOST_FUSED or len(parts) <= 2
        if _is_cheaper_to_repeat(step) and count <= _MOST_REPEATS and len(loads) == 1 and not isinstance(user, Check):
            return _weight(expressions(user)) + len(parts) <= _MOST_FUSED
        if count > 1 or len(loads) > 1 or _weight(expressions(user)) + len(parts) > _MOST_FUSED:
            return False
        if not _reductions([value]):
            return not isinstance(user, Check)
        # A reduction keeps its own loops, so only what follows it element by element can join it.
        [load] = loads
        is_aligned = isinstance(user, Compute) and _moving(load.args[1:]) == _moving(user.counters)
        return is_aligned and expr.holds(load.args[0]) and not _reductions(expressions(user))


def _rewritten_whole(nest: Step) -> Compute | None:
    """An update of a box that reads its old neighbours cannot be in place, so one pass does for the copy too."""
    if not isinstance(nest, Nest) or len(nest.sources) != 1 or len(nest.body) != 1:
        return None
    if not isinstance(store := nest.body[0], Store):
        return None
    [(output, source)], (mask, *position) = nest.sources.items(), store.place.args
    if source not in store.value.leaves or source.shape != output.shape or len(position) != len(store.counters):
        return None
    corner = [at - counter for at, counter in zip(position, store.counters)]
    if store.place.op != "load" or not expr.holds(mask) or any(each.op != "const" for each in corner):
        return None
    value = Rewriter({store.place: source[position]})(store.value)
    if output in value.leaves:
        return None
    counters = [expr.index(size) for size in output.shape]
    inner = {old: new - start for old, new, start in zip(store.counters, counters, corner)}
    is_inside = expr.all_of((at >= 0) & (at < old.args[0]) for old, at in inner.items())
    value = masking(is_inside)(substitution(inner)(value))
    return Compute(nest.node, [output], counters, [expr.where(is_inside, value, source[counters])])


def _absorbs(group: Compute, step: Compute) -> bool:
    """Makes a step part of an earlier one if they have one shape and an operand in common."""
    if group.outputs[0].shape != step.outputs[0].shape or len(group.outputs) == _MOST_OUTPUTS:
        return False
    [value] = map(substitution(dict(zip(step.counters, group.counters))), step.values)
    known = {output[group.counters]: made for output, made in zip(group.outputs, group.values)}
    known |= {
        output[[c if c.high else 0 for c in group.counters]]: made for output, made in zip(group.outputs, group.values)
    }
    merged = Rewriter(known, group.outputs)(value)
    shared = set(tensors_in([merged])) & set(tensors_in(group.values))
    if not merged.leaves.isdisjoint(group.outputs) or all(each.size == 1 for each in shared):
        return False
    if _weight([*group.values, merged]) > _MOST_FUSED:
        return False
    group.outputs, group.values = [*group.outputs, *step.outputs], [*group.values, merged]
    return True


def _regroup(block: TensorBlock, updated: set[Tensor]) -> None:
    """Joins passes, and turns copies into shared memory. A group waits until something else needs it.

    A part of a tensor that is `updated` stays a copy. If it shared the memory, the update would have to copy the whole.
    """
    steps: list[Step] = []
    waiting: list[Compute] = []
    for step in block.steps:
        for inner in blocks_of(step):
            _regroup(inner, updated)
        is_pass = isinstance(step, Compute) and step.outputs[0].size != 1 and not _reductions(step.values)
        if is_pass and isinstance(step, Compute) and (start := alias_offset(step)) is not None:
            source = step.values[0].data
            if source not in updated or source.size == step.outputs[0].size:
                step, is_pass = Share(step.outputs, source, start), False
        needed = set(reads(step))
        due = [
            each
            for each in waiting
            if not isinstance(step, Compute | Check | Share) or not needed.isdisjoint(each.outputs)
        ]
        candidates = (due if len(due) == 1 else [] if due else waiting) if is_pass else []
        if isinstance(step, Compute) and any(_absorbs(group, step) for group in candidates):
            continue
        due = due or waiting[:-_MOST_OUTPUTS]
        steps += due
        waiting = [each for each in waiting if each not in due]
        (waiting if is_pass else steps).append(step)  # type: ignore[arg-type]
    block.steps = [*steps, *waiting]
