"""Loops and branches written as functions. They emit only the primitives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial, reduce
from itertools import zip_longest
from typing import Any

import numpy as np
from attrs import define, field

from flowgraph.builder import scopes
from flowgraph.builder.operands import Operand, adapts, call, constant_array
from flowgraph.builder.scopes import Scope
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.arrays import holds_numpy
from flowgraph.ir.dtypes import BOOL, DType
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import ENTER, PENDING, SWITCH, Value
from flowgraph.ir.inference import Facts
from flowgraph.ir.types import Shape, TensorType, Type, join
from flowgraph.ops import registry

_PARALLEL_ITERATIONS = 10
# The two ports of the Switch that each value goes through.
Switches = dict[Value, list[Value]]


@define
class _OpenLoop:
    name: str
    enter: Callable[[Value], Value]
    # The tensors among its first values or, if all are literals, the tensors that it captures.
    operands: list[Value]
    # Where the condition is computed, which is once more than the body, in `trip`.
    head: Scope
    trip: Scope = field(init=False)
    switches: Switches = field(factory=dict)


class _SizeChanges(Exception):
    """Takes back an attempt at a loop."""


class Sugar(Wiring):
    def cond(
        self, pred: Operand, then: Callable[[], Any], otherwise: Callable[[], Any], *, name: str | None = None
    ) -> Any:
        """The result of `then()` if `pred` is true, else of `otherwise()`: a tensor, or a list of them.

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
            results = [_as_list(if_false), _as_list(if_true)]
            if len(results[0]) != len(results[1]):
                raise BuildError(
                    f"The branches of {name!r} return {len(results[1])} and {len(results[0])} values. "
                    "Return the same number from both."
                )
            merged = []
            for pair in zip(*results):
                dtype = _common_dtype(pair)
                ends = []
                for side, each in zip(sides, pair):
                    with self._inside(side):
                        ends.append(self._token(each, dtype))
                self._hand_to_parent(ends)
                merged.append(self.merge(ends, name=name))
            if not isinstance(pred, Value):
                self._anchor([test], [value for value in switches if value is not test])
            return merged if isinstance(if_true, list | tuple) or if_true is None else merged[0]

    def while_loop(
        self,
        cond: Callable[..., Operand],
        body: Callable[..., Any],
        init: Sequence[Operand],
        *,
        name: str | None = None,
        parallel_iterations: int = _PARALLEL_ITERATIONS,
    ) -> list[Value]:
        """Runs `values = body(*values)` while `cond(*values)`, from `init`. Both may use outer tensors."""
        with self.graph.transaction():
            attempt = partial(self._attempt, cond, body, _as_list(init), name or "while", parallel_iterations)
            return self._loop(attempt)[1]

    def scan(
        self, step: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, *, name: str | None = None
    ) -> tuple[Any, Any]:
        """Runs `state, y = step(state, x)` along the first axis of `xs`. Returns the last state and the stacked `y`.

        Each of `init`, `xs` and `y` is a tensor or a list of tensors.
        """
        name = name or "scan"
        with self.graph.transaction():
            many = isinstance(xs, list | tuple) and any(isinstance(each, Value | np.ndarray) for each in xs)
            inputs, lengths = zip(*(self._with_length(each, name) for each in (xs if many else [xs])))
            # With the longest, an input that is too short fails instead of cutting the others off unnoticed.
            count = reduce(np.maximum, lengths)
            # What `step` gave as its output, which the result mirrors: a tensor, a list or None.
            y: Any = None

            def trip(index: Value, *state: Value) -> tuple[list[Operand], list[Operand]]:
                nonlocal y
                slices = [self.op("Gather", each, index) for each in inputs]
                requirement = f"The step of {name!r} must be a function of the state and a slice"
                result = call(step, requirement, _shaped_like(init, state), slices if many else slices[0])
                if not (isinstance(result, tuple | list) and len(result) == 2):
                    raise BuildError(f"The step of {name!r} must return a pair: the new state and the output.")
                following, y = result
                return [index + 1, *_as_list(following)], _as_list(y)

            finals, stacked = self.collect(lambda index, *_: index < count, trip, [0, *_as_list(init)], name=name)
            return _shaped_like(init, finals[1:]), _shaped_like(y, stacked)

    def collect(
        self,
        cond: Callable[..., Operand],
        body: Callable[..., tuple[Sequence[Operand], Sequence[Operand]]],
        init: Sequence[Operand],
        *,
        name: str | None = None,
        element_types: Sequence[Type] = (),
        stack: bool = True,
    ) -> tuple[list[Value], list[Value]]:
        """A `while_loop` whose body returns the new variables and a list of outputs, which are stacked over the trips.

        Without `stack` each output becomes a sequence, whose elements may differ in shape. `element_types` fills in
        what the outputs' static types leave open, which shows in the shape of a stack of no trips.
        """
        name = name or "while"
        items: list[Value] = []

        def trip(*variables: Value) -> Sequence[Operand]:
            result = call(body, f"The body of {name!r} must be a function of the loop variables", *variables)
            if not (isinstance(result, tuple | list) and len(result) == 2):
                raise BuildError(f"The body of {name!r} must return a pair: the new variables and the outputs.")
            items[:] = [self._token(each) for each in _as_list(result[1])]
            return _as_list(result[0])

        with self.graph.transaction():
            loop, finals = self._loop(partial(self._attempt, cond, trip, _as_list(init), name, _PARALLEL_ITERATIONS))
            # Only now are the outputs and their types known, so their containers join a loop that is closed.
            types = [_element_type(*pair) for pair in zip_longest(items, element_types[: len(items)])]
            empties = [empty_list(self, t) if stack else self._one("SequenceEmpty", dtype=t.dtype) for t in types]
            self._anchor(empties, loop.operands)
            containers = self._variables(loop, empties)
            with self._inside(loop.trip):
                append = "flowgraph.ListAppend" if stack else "SequenceInsert"
                longer = [self.op(append, container, item) for container, item in zip(containers, items)]
            filled = self._close(loop, containers, longer)
            return finals, [self.op("flowgraph.ListStack", each) for each in filled] if stack else filled

    def _loop(
        self, attempt: Callable[[Sequence[Type]], tuple[_OpenLoop, list[Value]]]
    ) -> tuple[_OpenLoop, list[Value]]:
        """Takes the first trip's shapes to hold on every trip, and starts again if `.shape` has told one that does not.

        That ends, since the variables' types only widen from one attempt to the next.
        """
        types: list[Type] = []
        while True:
            with suppress(_SizeChanges), self.graph.transaction():
                loop, exits = attempt(types)
                final = [value.type for value in loop.head.variables]
                final = [join(new, old) or new for new, old in zip(final, types or final)]
                if final == types or all(_holds(*read) for read in loop.head.shapes_read.items()):
                    return loop, exits
                types = final
                raise _SizeChanges

    def _attempt(
        self,
        cond: Callable[..., Operand],
        body: Callable[..., Any],
        init: Sequence[Operand],
        name: str,
        parallel_iterations: int,
        types: Sequence[Type],
    ) -> tuple[_OpenLoop, list[Value]]:
        """A loop and its Exits. `types` are those that an earlier attempt found for its variables."""
        starts = [self._token(each) for each in init]
        if not starts:
            raise BuildError(f"The loop {name!r} has no variables, so it could never end. Give it at least one.")
        here = scopes.cursor(self.graph)
        frame = self._new_frame(here.prefix + name)

        def enter(value: Value, is_constant: bool = False) -> Value:
            options = {"frame_name": frame, "is_constant": is_constant, "parallel_iterations": parallel_iterations}
            return self.apply(registry.resolve(ENTER), [value], options, name=f"{name}/Enter")[0]

        def admit(value: Value) -> Value:
            captured.append(value)
            return enter(value, is_constant=True)

        given = [start for start, each in zip(starts, init) if isinstance(each, Value) and not each.is_literal]
        captured: list[Value] = []
        loop = _OpenLoop(name, enter, given or captured, Scope(here.scope, admit, lambda: variables[0].node))
        variables = loop.head.variables = self._variables(loop, starts)
        for variable, type_ in zip(variables, types):
            variable.facts = Facts(type_)
        requirement = f"of {name!r} must be a function of the loop's {len(variables)} variables"
        with self._inside(loop.head):
            goes_on = call(cond, f"The condition {requirement}", *variables)
            test = self.loop_cond(self._token(goes_on, BOOL), name=f"{name}/LoopCond")
            loop.trip = self._side(test, 1, loop.switches, name)
        with self._inside(loop.trip):
            results = _as_list(call(body, f"The body {requirement}", *map(self._token, variables)))
        if len(results) != len(variables):
            raise BuildError(
                f"The body of {name!r} returns {len(results)} values, but the loop has {len(variables)} "
                "variables. Return one new value for each."
            )
        exits = self._close(loop, variables, results)
        self._anchor([start for start, each in zip(starts, init) if not isinstance(each, Value)], loop.operands)
        return loop, exits

    def _anchor(self, constants: Sequence[Value], fellows: Sequence[Value]) -> None:
        """Gives new constants the frame and the liveness of their fellows, which may be in hand-wired ones."""
        if self._is_hand_wired and constants and fellows:
            owned = [value for value in fellows if value is not PENDING and self.graph.owns(value.node)]
            anchor = self.op("flowgraph.NoOp", control=[self.identity(value).node for value in owned])
            for value in constants:
                value.node.controls = [anchor]

    def _with_length(self, xs: Operand, name: str) -> tuple[Value, Operand]:
        """An input of `scan`, and its length."""
        if not isinstance(xs, Value):
            xs = self.literal(xs)
        if xs.ndim == 0 and xs.is_literal:
            raise BuildError(f"{name!r} has no axis to run along, since its `xs` is a scalar. Give an array.")
        return xs, xs.static_shape[0] if xs.is_literal else self.op("Gather", self.op("Shape", xs), 0)

    def _variables(self, loop: _OpenLoop, starts: Sequence[Value]) -> list[Value]:
        """New variables of a loop, as Merges that await their back edges."""
        entered = [loop.enter(value) for value in starts]
        loop.head.members.update(value.node for value in entered)
        with self._inside(loop.head):
            return [self.merge([value, PENDING], name=f"{loop.name}/Merge") for value in entered]

    def _close(self, loop: _OpenLoop, variables: Sequence[Value], results: Sequence[Operand]) -> list[Value]:
        """Gives variables their back edges, and returns their Exits."""
        with self._inside(loop.trip):
            ends = [self._token(each, value.dtype) for each, value in zip(results, variables)]
            nexts = [self.next_iteration(value, name=f"{loop.name}/NextIteration") for value in ends]
        self.graph.update_inputs([(value.node, 1, following) for value, following in zip(variables, nexts)])
        with self._inside(loop.head):
            exits = [self.exit(loop.switches[value][0], name=f"{loop.name}/Exit") for value in variables]
        self._hand_to_parent(exits)
        return exits

    def _side(self, test: Value, port: int, switches: Switches, name: str) -> Scope:
        """The scope behind one port of the Switches on `test`."""

        def admit(value: Value) -> Value:
            if value not in switches or not self.graph.owns(switches[value][0].node):
                switches[value] = self.apply(registry.resolve(SWITCH), [value, test], {}, name=f"{name}/Switch")
            return switches[value][port]

        return Scope(scopes.cursor(self.graph).scope, admit, lambda: self.identity(test, name=f"{name}/pivot").node)

    def _inside(self, scope: Scope) -> AbstractContextManager[None]:
        return scopes.inside(self.graph, scope)

    def _hand_to_parent(self, values: Sequence[Value]) -> None:
        """Lets the current scope read results of an inner one as they are."""
        if scope := scopes.cursor(self.graph).scope:
            scope.admitted.update({value: value for value in values})

    def _token(self, value: Operand, dtype: DType | None = None) -> Value:
        """An operand as a value that is live exactly when the current scope is."""
        if not isinstance(value, Value):
            # One that does not adapt is left for the Merge to refuse.
            return self.constant(value, dtype if adapts(value, dtype) or not holds_numpy(value) else None)
        return self.identity(value) if value.is_literal else scopes.capture(self.graph, value)

    def _new_frame(self, stem: str) -> str:
        name, suffix = stem, len(self.graph.frame_names)
        while name in self.graph.frame_names:
            name, suffix = f"{stem}_{suffix}", suffix + 1
        return name


def empty_list(b: Wiring, element: TensorType) -> Value:
    sizes = element.shape and [size if isinstance(size, int) else -1 for size in element.shape]
    shape = None if sizes is None else b.literal(sizes, "int64")
    empty: Value = b.op("flowgraph.ListNew", None, shape, dtype=element.dtype)
    return empty


def _holds(value: Value, told: Shape | None) -> bool:
    """Whether the rank and the sizes that were told of a value in an open loop are still known."""
    shape = value.static_shape
    if told is None or shape is None:
        return told is None
    return len(told) == len(shape) and all(old == new for old, new in zip(told, shape) if isinstance(old, int))


def _common_dtype(results: Sequence[Operand]) -> DType | None:
    """The dtype that the literals among the results of two branches take."""
    if tensors := [each for each in results if isinstance(each, Value)]:
        return tensors[0].dtype
    are_numbers = all(constant_array(each).dtype.kind in "biuf" for each in results)
    return (
        np.result_type(*(np.asarray(x) if isinstance(x, list | tuple) else x for x in results)) if are_numbers else None
    )


def _element_type(item: Value, declared: Type | None) -> TensorType:
    types = [each for each in (item.type, declared) if isinstance(each, TensorType)]
    if not types:
        raise BuildError(f"{item!r} cannot be collected over the trips, since it is not known to be a tensor.")
    shapes = [each.shape for each in types if each.shape is not None]
    alike = [shape for shape in shapes if len(shape) == len(shapes[0])]
    sizes = tuple(next((size for size in known if isinstance(size, int)), None) for known in zip(*alike))
    return TensorType(types[0].dtype, sizes if shapes else None)


def _as_list(values: Any) -> list[Any]:
    return [] if values is None else list(values) if isinstance(values, list | tuple) else [values]


def _shaped_like(model: Any, values: Sequence[Value]) -> Any:
    return None if model is None else list(values) if isinstance(model, list | tuple) else values[0]
