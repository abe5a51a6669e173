"""Loops and branches written as functions. They emit only the primitives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from flowgraph.builder import scopes
from flowgraph.builder.framing import PARALLEL_ITERATIONS, Framing, OpenLoop, Switches
from flowgraph.builder.lessons import Lessons, TypeChanges, narrows_a_number
from flowgraph.builder.operands import Operand, call, constant_array
from flowgraph.builder.promotion import as_promoted, kind
from flowgraph.builder.returns import are_alike, as_list, matching, require_as_many
from flowgraph.ir.dtypes import BOOL, INT64, DType
from flowgraph.ir.errors import BuildError, count
from flowgraph.ir.graph import Value
from flowgraph.ir.inference import Facts
from flowgraph.ir.nests import flatten_operands
from flowgraph.ir.syntax import is_weak
from flowgraph.ir.types import join


class Sugar(Framing):
    def cond(
        self, pred: Operand, then: Callable[[], Any], otherwise: Callable[[], Any], *, name: str | None = None
    ) -> Any:
        """The result of `then()` if `pred` is true, else of `otherwise()`: a tensor, or a nest of them.

        Only the branch taken runs. Both may use outer tensors.
        """
        name = name or "cond"
        with self.graph.transaction():
            test, switches = self._token(pred, BOOL), Switches()
            sides = [self._side(test, port, switches, name) for port in (0, 1)]
            with self._inside(sides[1]):
                if_true = call(then, f"`then` of {name!r} must be a function without arguments")
            with self._inside(sides[0]):
                if_false = call(otherwise, f"`otherwise` of {name!r} must be a function without arguments")
            first, second = flatten_operands(if_true), flatten_operands(if_false)
            if not are_alike(first, second):
                raise BuildError(
                    f"The branches of {name!r} return {len(first.leaves)} and {len(second.leaves)} values, as "
                    f"{first.outline()} and {second.outline()}. Return the same nest from both."
                )
            merged, effects = [], [self._effects(side) for side in sides]
            # Without a result, nothing could wait for a branch that assigns.
            for pair in list(zip(second.leaves, first.leaves)) or [(False, True)] * any(effects):
                dtype = _common_dtype(pair)
                ends = []
                for side, each, awaited in zip(sides, pair, effects):
                    with self._inside(side):
                        end = self._token(each, dtype)
                        ends.append(self.identity(end, control=awaited) if awaited else end)
                self._hand_to_parent(ends)
                merged.append(self.merge(ends, name=name))
                merged[-1].is_weak = all(map(is_weak, pair))
            if not isinstance(pred, Value):
                self._anchor([test], [value for value in switches if value is not test])
            if any(effects):
                scopes.note_effect(merged[0].node)
            return first.filled(merged[: len(first.leaves)])

    def while_loop(
        self,
        cond: Callable[..., Operand],
        body: Callable[..., Any],
        init: Sequence[Operand],
        *,
        name: str | None = None,
        parallel_iterations: int = PARALLEL_ITERATIONS,
    ) -> list[Any]:
        """Runs `values = body(*values)` while `cond(*values)`, from `init`. Both may use outer tensors.

        Each value is a tensor or a nest of them. A Python number in `init` takes the dtype that the body gives it.
        """
        with self.graph.transaction():
            attempt = partial(self._attempt, cond, body, as_list(init), name or "while", parallel_iterations)
            return self._loop(attempt)[1]

    def fori_loop(
        self, start: Operand, stop: Operand, body: Callable[..., Any], init: Sequence[Any], *, name: str | None = None
    ) -> list[Any]:
        """Runs `values = body(i, *values)` for each `i` in `range(start, stop)`, from `init`."""
        name, init = name or "for", as_list(init)
        for bound in (start, stop):
            if kind(bound) != "int" or (bound.ndim if isinstance(bound, Value) else np.ndim(bound)):
                raise BuildError(f"The bounds of {name!r} must be integers, but one is {bound!r:.60}.")

        def trip(index: Value, *values: Any) -> list[Any]:
            variables = count(len(init), "variable")
            requirement = f"The body of {name!r} must be a function of the index and the loop's {variables}"
            results = as_list(call(body, requirement, index, *values))
            require_as_many(results, init, name)
            return [index + 1, *results]

        with self.graph.transaction():
            # A narrow index could wrap before it reaches the end.
            first = self.identity(start.astype(INT64)) if isinstance(start, Value) else int(start)
            if isinstance(first, Value):
                first.is_weak = True
            return self.while_loop(lambda index, *_: index < stop, trip, [first, *init], name=name)[1:]

    def _loop(self, attempt: Callable[[Lessons], tuple[OpenLoop, list[Any]]]) -> tuple[OpenLoop, list[Any]]:
        """Takes the first trip's shapes to hold on every trip, and starts again if `.shape` has told one that does not.

        That ends, since the variables' types only widen from one attempt to the next.
        """
        lessons = Lessons()
        while True:
            with suppress(TypeChanges), self.graph.transaction():
                loop, exits = attempt(lessons)
                types, final = lessons.types, [value.type for value in loop.head.variables]
                final = [join(new, old) or new for new, old in zip(final, types or final)]
                if final == types or loop.keeps_told_shapes():
                    return loop, exits
                lessons.types = final
                raise TypeChanges

    def _attempt(
        self,
        cond: Callable[..., Operand],
        body: Callable[..., Any],
        init: Sequence[Operand],
        name: str,
        parallel_iterations: int,
        lessons: Lessons,
    ) -> tuple[OpenLoop, list[Any]]:
        """A loop, and its Exits in the nests of `init`."""
        state = flatten_operands(init)
        numbers = [lessons.number(*pair) for pair in enumerate(state.leaves)]
        starts = [self._token(each, dtype) for each, (dtype, _) in zip(state.leaves, numbers)]
        given = [start for start, each in zip(starts, state.leaves) if isinstance(each, Value) and not each.is_literal]
        loop = self.begin_loop(starts, name, parallel_iterations, given)
        variables = loop.head.variables
        for variable, type_ in zip(variables, lessons.types):
            variable.facts = Facts(type_)
        for variable, (_, is_number) in zip(variables, numbers):
            variable.is_weak = is_number
        requirement = f"of {name!r} must be a function of the loop's {count(len(init), 'variable')}"
        with self._inside(loop.head):
            goes_on = call(cond, f"The condition {requirement}", *state.filled(variables))
        self.begin_body(loop, goes_on)
        with self._inside(loop.trip):
            results = as_list(call(body, f"The body {requirement}", *state.filled([*map(self._token, variables)])))
        require_as_many(results, init, name)
        results = matching(results, state, f"The body of {name!r}")
        changed = [at for at, each in enumerate(zip(state.leaves, variables, results)) if lessons.learn(at, *each)]
        # That a variable is no Python number after all matters only if one has taken another dtype.
        if changed and (
            any(lessons.numbers[at][-1][0] != variables[at].dtype for at in changed)
            or any(narrows_a_number(node) for node in self.graph.nodes[variables[0].node.index :])
        ):
            raise TypeChanges
        exits = self.end_loop(loop, results)
        for position, (value, first) in enumerate(zip(exits, state.leaves)):
            value.is_weak = lessons.number(position, first)[1]
        self._anchor([start for start, each in zip(starts, state.leaves) if not isinstance(each, Value)], loop.operands)
        return loop, state.filled(exits)


def _common_dtype(results: Sequence[Operand]) -> DType | None:
    """The dtype that the literals among the results of two branches take."""
    if all(map(is_weak, results)):
        return np.result_type(*map(as_promoted, results))
    if tensors := [each for each in results if isinstance(each, Value) and not each.is_weak]:
        return tensors[0].dtype
    results = [as_promoted(each) if isinstance(each, Value) else each for each in results]
    are_numbers = all(constant_array(each).dtype.kind in "biuf" for each in results)
    return (
        np.result_type(*(np.asarray(x) if isinstance(x, list | tuple) else x for x in results)) if are_numbers else None
    )
