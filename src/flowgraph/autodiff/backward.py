"""Reverse mode over the structured form: a branch becomes a branch, and a loop one that counts its trips down."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve

from flowgraph.autodiff import (
    arrays,
    elementwise,
    lists,
    resizing,
    routines,
    scatters,
    sequences,
    solvers,
    spectra,
    windows,
)
from flowgraph.autodiff.activity import active_variables
from flowgraph.autodiff.region import TAP, Region
from flowgraph.autodiff.replay import Replay, Tape
from flowgraph.autodiff.restated import RESTATEMENTS, is_float, restatement, variable_inputs
from flowgraph.autodiff.site import InputSite
from flowgraph.builder.blanks import empty_list
from flowgraph.builder.operands import call
from flowgraph.control.structured import (
    Apply,
    Block,
    Branch,
    Loop,
    Step,
    Var,
    defined_by,
    free_variables,
    read_by,
    walk,
)
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ir.op import Op, Trait
from flowgraph.ir.types import ListType, SequenceType, TensorType, fixed_shape, join
from flowgraph.passes import expand

_FAMILIES = (arrays, elementwise, lists, resizing, routines, scatters, sequences, solvers, spectra, windows)
RULES = {kind: rule for family in _FAMILIES for kind, rule in family.RULES.items()}
# The gradient of an element that these read is added to that of the list in place.
READS = frozenset({"flowgraph.ListGet", "flowgraph.ListGetOr", "SequenceAt"})


class Rows(NamedTuple):
    """The part of a tensor's gradient that a loop adds up slice by slice, in a list.

    Adding a whole tensor for each slice read would make the gradient of a scan quadratic.
    """

    of: Var
    # It is counted from the front.
    axis: int


Key = Var | Rows
# A missing key stands for zeros.
Gradients = dict[Key, Value]


class Backward:
    def __init__(self, replay: Replay, active: set[Var]) -> None:
        self.replay, self.b, self.active = replay, replay.b, active
        self._tapped: dict[Var, Value] = {}

    def pull_back(self, region: Region, seed: Any, reuse: bool) -> dict[Value, Value]:
        """The gradients of a region's xs, given that of its result. One that is missing stands for zeros."""
        gradients = Gradients()
        self.add(gradients, region.program.block.results, [seed])
        self.block(region.program.block, gradients, reuse)
        totals = {x: self._tapped.get(var, self.take(gradients, var)) for x, var in region.xs.items()}
        return {x: total for x, total in totals.items() if total is not None}

    def block(self, block: Block, gradients: Gradients, reuse: bool = False) -> None:
        """Moves the gradients from a block's variables, which must have been replayed, to those that it reads."""
        for step in reversed(block.steps):
            grads = [self.take(gradients, var) for var in defined_by(step)]
            if all(each is None for each in grads):
                continue
            if isinstance(step, Apply):
                self._apply(step, grads, gradients)
            elif isinstance(step, Branch):
                self._branch(step, grads, gradients, reuse)
            elif isinstance(step, Loop):
                self._loop(step, grads, gradients)

    def add(self, gradients: Gradients, variables: Iterable[Var | None], shares: Iterable[Value | None]) -> None:
        for var, share in zip(variables, shares):
            if var is not None and var in self.active and share is not None:
                op = "flowgraph.ListSum" if isinstance(var.type, ListType | SequenceType) else "Add"
                gradients[var] = self.b.op(op, gradients[var], share) if var in gradients else share

    def take(self, gradients: Gradients, var: Var) -> Value | None:
        """The whole gradient of a variable, once all that reads it has been through."""
        for axis in range(InputSite.rank_of(var) or 1):
            if (rows := gradients.pop(Rows(var, axis), None)) is not None:
                whole = self.total(gradients, var)
                whole = self.b.op("flowgraph.ListAddTo", np.moveaxis(whole, axis, 0) if axis else whole, rows)
                gradients[var] = np.moveaxis(whole, 0, axis) if axis else whole
        return gradients.pop(var, None)

    def total(self, gradients: Gradients, key: Key) -> Any:
        if key in gradients:
            return gradients[key]
        if isinstance(key, Var):
            return self.replay.zeros(key)
        type_ = key.of.type
        assert isinstance(type_, TensorType)
        return empty_list(
            self.b, TensorType(type_.dtype, type_.shape and type_.shape[: key.axis] + type_.shape[key.axis + 1 :])
        )

    def _apply(self, step: Apply, grads: list[Value | None], gradients: Gradients) -> None:
        node, site = step.node, InputSite(self.replay, step, 0, grads)
        if node.op is TAP:
            self._tapped[step.outputs[0]] = site.g
            self.add(gradients, step.inputs, grads)
        elif node.kind in READS and step.inputs[-1] not in self.active:
            position = sequences.position(site, 1) if node.kind == "SequenceAt" else site.input(1)
            self._add_at(gradients, site.var(), position, site.g)
        elif (rows := _rows_read_by(step)) is not None and rows in gradients:
            self._add_at(gradients, rows, site.input(1).astype("int64") % site.shape()[rows.axis], site.g)
        elif node.op.derivative is not None:
            self.add(gradients, step.inputs, self._users_shares(site, node.op.derivative))
        else:
            self.add(gradients, step.inputs, self._shares(site))

    def _users_shares(self, site: InputSite, derivative: Callable[..., Any]) -> list[Value | None]:
        step, whose = site.step, f"The derivative of {site.step.node}"
        inputs = [site.input(index) for index in range(len(step.inputs))]
        outputs = [self.replay.value(var) for var in step.outputs]
        grads = [site.grad(port) for port in range(len(outputs))]
        requirement = f"{whose} must be a function of `b, inputs, outputs, grads` and the op's attributes"
        given = call(derivative, requirement, self.b, inputs, outputs, grads, **step.node.attributes)
        shares = [given] if isinstance(given, Value) else given
        if not isinstance(shares, list | tuple) or len(shares) != len(inputs):
            raise BuildError(f"{whose} returns {given!r:.80}. Return a list with a tensor or None for each input.")
        for x, share in zip(inputs, shares):
            if share is not None and not (isinstance(share, Value) and (x is None or join(x.type, share.type))):
                raise BuildError(f"{whose} returns {share!r:.80} for {x!r}. Return a tensor of that dtype, or None.")
        return list(shares)

    def _shares(self, site: InputSite) -> list[Value | None]:
        step = site.step
        try:
            if step.node.kind in RESTATEMENTS:
                return self._restated_shares(site)
            if step.node.kind not in RULES:
                raise BuildError("it has no derivative")
            rule = RULES[step.node.kind]
            return [rule(evolve(site, index=i)) if var in self.active else None for i, var in enumerate(step.inputs)]
        except BuildError as error:
            raise BuildError(
                f"Cannot differentiate through {step.culprit}: {str(error).rstrip('.')}. Write it with other ops, "
                "register an op of your own with `derivative=`, or pass its input through `b.op('StopGradient', x)`."
            ) from None

    def _restated_shares(self, site: InputSite) -> list[Value | None]:
        step, program = site.step, restatement(site.step)
        expand(program, has_derivative)
        inner = dict(zip(variable_inputs(step), program.inputs))
        replay = self.replay.of(program, list(map(self.replay.value, inner)))
        replay.run(program.block, reuse=False)
        backward = Backward(replay, active_variables(program, [inner[var] for var in inner if var in self.active]))
        gradients = Gradients()
        backward.add(gradients, program.block.results, compress(site.grads, map(is_float, step.outputs)))
        backward.block(program.block, gradients)
        # An input that is given twice has all of its gradient in the first place.
        return [backward.take(gradients, inner[var]) if var in inner else None for var in step.inputs]

    def _add_at(self, gradients: Gradients, key: Key, position: Value, share: Value) -> None:
        gradients[key] = self.b.op("flowgraph.ListAddAt", self.total(gradients, key), position, share)

    def _keys(self, step: Step, gradients: Gradients, by_rows: bool) -> list[Key]:
        """The gradients that the inside of a branch or loop adds to. `by_rows` makes it worth starting on `Rows`."""
        outer = dict.fromkeys(var for var in free_variables(step) if var in self.active)
        whole, sliced = set[Var | None](), list[Rows]()
        for each in walk(Block([step])):
            if isinstance(each, Apply) and not self.active.isdisjoint(each.outputs):
                if (rows := _rows_read_by(each)) is not None and (by_rows or rows in gradients):
                    sliced.append(rows)
                else:
                    whole.update(each.inputs)
            elif isinstance(each, Branch):
                whole.update(each.then.results, each.otherwise.results)
            elif isinstance(each, Loop):
                whole.update(each.head.results, each.body.results, each.initial if each is not step else ())
        return [*(var for var in outer if var in whole), *(rows for rows in dict.fromkeys(sliced) if rows.of in outer)]

    def _branch(self, step: Branch, grads: list[Value | None], gradients: Gradients, reuse: bool) -> None:
        keys = self._keys(step, gradients, by_rows=False)

        def arm(block: Block) -> list[Value]:
            inner = {key: gradients[key] for key in keys if key in gradients}
            self.replay.run(block, reuse)
            self.add(inner, block.results, grads)
            self.block(block, inner, reuse)
            for var in [key.of for key in inner if isinstance(key, Rows) and key not in keys]:
                self.add(inner, [var], [self.take(inner, var)])
            return [self.total(inner, key) for key in keys]

        totals = self.b.cond(self.replay.value(step.test), lambda: arm(step.then), lambda: arm(step.otherwise))
        gradients.update(zip(keys, totals))

    def _loop(self, loop: Loop, grads: list[Value | None], gradients: Gradients) -> None:
        carried = [var for var in loop.carried if var in self.active]
        following = [result for var, result in zip(loop.carried, loop.body.results) if var in self.active]
        outer = self._keys(loop, gradients, by_rows=True)
        gradients.update({key: self.total(gradients, key) for key in outer if isinstance(key, Rows)})
        self.replay.last_iteration(loop)
        self.add(gradients, loop.head.results, grads)
        self.block(loop.head, gradients)

        def state(found: Gradients) -> list[Value]:
            taken: Gradients = {var: each for var in carried if (each := self.take(found, var)) is not None}
            return [*(self.total(taken, var) for var in carried), *(self.total(found, key) for key in outer)]

        def back(start: Any, tape: Tape, totals: Sequence[Value]) -> list[Value]:
            """Goes through the trips of a tape that begins with trip number `start`."""

            def trip(left: Value, *totals: Value) -> Sequence[Value]:
                left = left - 1
                self.replay.iteration(loop, left, tape, left - start if tape is not whole else left)
                inner = dict(zip(outer, totals[len(carried) :]))
                self.add(inner, following, totals)
                self.block(loop.body, inner)
                self.block(loop.head, inner)
                return [left, *state(inner)]

            return self.b.while_loop(
                lambda left, *_: left > start, trip, [tape.trips, *totals], name=f"{loop.frame}/backward"
            )

        def stretch(end: Value, *totals: Value) -> list[Value]:
            return back(*self.replay.since_checkpoint(loop, end), totals)

        whole = self.replay.tapes[loop]
        if self.replay.checkpoint_every == 1:
            _, *finals = back(0, whole, state(gradients))
        else:
            initial = [whole.trips, *state(gradients)]
            _, *finals = self.b.while_loop(lambda end, *_: end > 0, stretch, initial, name=f"{loop.frame}/stretches")
        gradients.update(zip(outer, finals[len(carried) :]))
        self.add(gradients, [first for var, first in zip(loop.carried, loop.initial) if var in self.active], finals)


def has_derivative(step: Apply) -> bool:
    """Whether it is differentiated as it is, and not by its decomposition. That of a random op would draw again."""
    return has_rule(step.node.op) or not step.node.op.deterministic


def has_rule(op: Op) -> bool:
    is_listed = any(op.full_name in table for table in (RULES, RESTATEMENTS, READS))
    return is_listed or op.derivative is not None or Trait.FLAT in op.traits


def _rows_read_by(step: Apply) -> Rows | None:
    """If a step takes one slice, at a place that may vary."""
    if step.node.kind != "Gather":
        return None
    (data, index), axis = read_by(step), step.node.attributes["axis"]
    rank = InputSite.rank_of(data)
    if index.constant is not None or fixed_shape(index.type) != () or (axis and not rank):
        return None
    return Rows(data, axis % (rank or 1))
