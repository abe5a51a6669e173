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
from flowgraph.builder.indexing import integers
from flowgraph.builder.operands import Operand, adapts, call, constant_array
from flowgraph.builder.promotion import as_promoted, converted, kind
from flowgraph.builder.scopes import Scope
from flowgraph.builder.sizes import settled_shape
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.arrays import holds_numpy
from flowgraph.ir.dtypes import BOOL, INT64, STRING, DType
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import ENTER, PENDING, SWITCH, Node, Value
from flowgraph.ir.inference import Facts
from flowgraph.ir.nests import Flattened, flatten, flatten_operands, is_written_array
from flowgraph.ir.syntax import is_weak
from flowgraph.ir.types import ListType, Shape, TensorType, Type, join
from flowgraph.ops import registry

_PARALLEL_ITERATIONS = 10
# The two ports of the Switch that each value goes through.
Switches = dict[Value, list[Value]]


@define
class OpenLoop:
    name: str
    enter: Callable[[Value], Value]
    # The tensors among its first values or, if all are literals, the tensors that it captures.
    operands: list[Value]
    # Where the condition is computed, which is once more than the body, in `trip`.
    head: Scope
    trip: Scope = field(init=False)
    switches: Switches = field(factory=dict)

    def keeps_told_shapes(self) -> bool:
        return all(_holds(*read) for read in self.head.shapes_read.items())


@define
class _Lessons:
    """What the earlier attempts at a loop have found out about its variables."""

    types: list[Type] = field(factory=list)
    # For each that starts as a Python number, by position: what the body has made of it, the latest last. That is a
    # dtype, and whether it is still a Python number.
    numbers: dict[int, list[tuple[DType | None, bool]]] = field(factory=dict)

    def number(self, position: int, first: Operand) -> tuple[DType | None, bool]:
        return self.numbers[position][-1] if position in self.numbers else (None, is_weak(first))

    def learn(self, position: int, first: Operand, variable: Value, result: Operand) -> bool:
        """Whether a variable should have started otherwise. Nothing is tried twice, so the attempts end."""
        if not is_weak(first) or (is_weak(result) and _adapts(result, variable.dtype)):
            return False
        given = (result.dtype if isinstance(result, Value) else constant_array(result).dtype, is_weak(result))
        if given == (variable.dtype, variable.is_weak) or given in self.numbers.get(position, ()):
            return False
        if not _adapts(first, given[0]):
            return False
        self.numbers.setdefault(position, []).append(given)
        if given[0] != variable.dtype:
            self.types = []
        return True


class _TypeChanges(Exception):
    """Takes back an attempt at a loop."""


class Sugar(Wiring):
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
            if not _are_alike(first, second):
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
        parallel_iterations: int = _PARALLEL_ITERATIONS,
    ) -> list[Any]:
        """Runs `values = body(*values)` while `cond(*values)`, from `init`. Both may use outer tensors.

        Each value is a tensor or a nest of them. A Python number in `init` takes the dtype that the body gives it.
        """
        with self.graph.transaction():
            attempt = partial(self._attempt, cond, body, _as_list(init), name or "while", parallel_iterations)
            return self._loop(attempt)[1]

    def fori_loop(
        self, start: Operand, stop: Operand, body: Callable[..., Any], init: Sequence[Any], *, name: str | None = None
    ) -> list[Any]:
        """Runs `values = body(i, *values)` for each `i` in `range(start, stop)`, from `init`."""
        name, init = name or "for", _as_list(init)
        for bound in (start, stop):
            if kind(bound) != "int" or (bound.ndim if isinstance(bound, Value) else np.ndim(bound)):
                raise BuildError(f"The bounds of {name!r} must be integers, but one is {bound!r:.60}.")

        def trip(index: Value, *values: Any) -> list[Any]:
            requirement = f"The body of {name!r} must be a function of the index and the loop's {len(init)} variables"
            results = _as_list(call(body, requirement, index, *values))
            _require_as_many(results, init, name)
            return [index + 1, *results]

        with self.graph.transaction():
            # A narrow index could wrap before it reaches the end.
            first = self.identity(start.astype(INT64)) if isinstance(start, Value) else int(start)
            if isinstance(first, Value):
                first.is_weak = True
            return self.while_loop(lambda index, *_: index < stop, trip, [first, *init], name=name)[1:]

    def scan(
        self,
        step: Callable[[Any, Any], tuple[Any, Any]],
        init: Any,
        xs: Any = None,
        *,
        length: Operand = None,
        reverse: bool = False,
        name: str | None = None,
    ) -> tuple[Any, Any]:
        """Runs `state, y = step(state, x)` along the first axis of `xs`. Returns the last state and the stacked `y`.

        Each of `init`, `xs` and `y` is a tensor, a nest of tensors or None. Without `xs`, `length` is the number of
        steps. With `reverse` it starts at the end, and the stacked `y` still has the order of `xs`.
        """
        name = name or "scan"
        with self.graph.transaction():
            # A number has no axis to run along, so numbers in a row are one array.
            rows = flatten(xs, lambda each: is_written_array(list(each) if type(each) is tuple else each))
            inputs, count = self._scanned(rows.leaves, length, name)
            state, ys = flatten_operands(init), flatten(())

            def trip(index: Value, *leaves: Value) -> tuple[list[Operand], list[Operand]]:
                nonlocal ys
                position = count - 1 - index if reverse else index
                slices = rows.filled([self.op("Gather", each, position) for each in inputs])
                requirement = f"The step of {name!r} must be a function of the state and a slice"
                result = call(step, requirement, state.filled(leaves), slices)
                if not (isinstance(result, tuple | list) and len(result) == 2):
                    raise BuildError(f"The step of {name!r} must return a pair: the new state and the output.")
                ys = flatten_operands(result[1])
                return [index + 1, *_matching(result[0], state, f"The step of {name!r}")], ys.leaves

            finals, stacked = self.collect(lambda index, *_: index < count, trip, [0, *state.leaves], name=name)
            stacked = [self.with_length(each, _known_length(inputs, length)) for each in stacked]
            return state.filled(finals[1:]), ys.filled([each[::-1] if reverse else each for each in stacked])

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

    def with_length(self, stack: Value, length: int | None) -> Value:
        """A result of `collect`, with the number of trips in its type if that is known."""
        if not length or length < 0 or (shape := settled_shape(stack)) is None:
            return stack
        return self._one("Reshape", stack, [length, *[0] * (len(shape) - 1)])

    def _loop(self, attempt: Callable[[_Lessons], tuple[OpenLoop, list[Any]]]) -> tuple[OpenLoop, list[Any]]:
        """Takes the first trip's shapes to hold on every trip, and starts again if `.shape` has told one that does not.

        That ends, since the variables' types only widen from one attempt to the next.
        """
        lessons = _Lessons()
        while True:
            with suppress(_TypeChanges), self.graph.transaction():
                loop, exits = attempt(lessons)
                types, final = lessons.types, [value.type for value in loop.head.variables]
                final = [join(new, old) or new for new, old in zip(final, types or final)]
                if final == types or loop.keeps_told_shapes():
                    return loop, exits
                lessons.types = final
                raise _TypeChanges

    def _attempt(
        self,
        cond: Callable[..., Operand],
        body: Callable[..., Any],
        init: Sequence[Operand],
        name: str,
        parallel_iterations: int,
        lessons: _Lessons,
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
        requirement = f"of {name!r} must be a function of the loop's {len(init)} variables"
        with self._inside(loop.head):
            goes_on = call(cond, f"The condition {requirement}", *state.filled(variables))
        self.begin_body(loop, goes_on)
        with self._inside(loop.trip):
            results = _as_list(call(body, f"The body {requirement}", *state.filled([*map(self._token, variables)])))
        _require_as_many(results, init, name)
        results = _matching(results, state, f"The body of {name!r}")
        changed = [at for at, each in enumerate(zip(state.leaves, variables, results)) if lessons.learn(at, *each)]
        # That a variable is no Python number after all matters only if one has taken another dtype.
        if changed and (
            any(lessons.numbers[at][-1][0] != variables[at].dtype for at in changed)
            or any(_narrows_a_number(node) for node in self.graph.nodes[variables[0].node.index :])
        ):
            raise _TypeChanges
        exits = self.end_loop(loop, results)
        for position, (value, first) in enumerate(zip(exits, state.leaves)):
            value.is_weak = lessons.number(position, first)[1]
        self._anchor([start for start, each in zip(starts, state.leaves) if not isinstance(each, Value)], loop.operands)
        return loop, state.filled(exits)

    def begin_loop(
        self,
        firsts: Sequence[Value],
        name: str,
        parallel_iterations: int = _PARALLEL_ITERATIONS,
        operands: Sequence[Value] = (),
    ) -> OpenLoop:
        """The first of three steps that make a loop without calling back. Its condition goes into `head`."""
        if not firsts:
            raise BuildError(f"The loop {name!r} has no variables, so it could never end. Give it at least one.")
        here = scopes.cursor(self.graph)
        frame = self._new_frame(here.prefix + name)

        def enter(value: Value, is_constant: bool = False) -> Value:
            options = {"frame_name": frame, "is_constant": is_constant, "parallel_iterations": parallel_iterations}
            return self.apply(registry.resolve(ENTER), [value], options, name=f"{name}/Enter")[0]

        def admit(value: Value) -> Value:
            captured.append(value)
            return enter(value, is_constant=True)

        captured: list[Value] = []
        loop = OpenLoop(name, enter, list(operands) or captured, Scope(here.scope, admit, lambda: variables[0].node))
        variables = loop.head.variables = self._variables(loop, list(map(self._token, firsts)))
        return loop

    def begin_body(self, loop: OpenLoop, goes_on: Operand) -> None:
        """The body goes into the loop's `trip`."""
        with self._inside(loop.head):
            test = self._token(goes_on, BOOL)
            test = self.loop_cond(test, name=f"{loop.name}/LoopCond", control=self._effects(loop.head))
            loop.trip = self._side(test, 1, loop.switches, loop.name)

    def end_loop(self, loop: OpenLoop, results: Sequence[Operand]) -> list[Value]:
        """Takes the variables' next values, and gives their last."""
        _require_as_many(results, loop.head.variables, loop.name)
        with self._inside(loop.trip):
            for variable in loop.head.variables:
                self._token(variable)
        exits = self._close(loop, loop.head.variables, results)
        if loop.head.effects or loop.trip.effects:
            scopes.note_effect(exits[0].node)
        return exits

    def _anchor(self, constants: Sequence[Value], fellows: Sequence[Value]) -> None:
        """Gives new constants the frame and the liveness of their fellows, which may be in hand-wired ones."""
        if self._is_hand_wired and constants and fellows:
            owned = [value for value in fellows if value is not PENDING and self.graph.owns(value.node)]
            anchor = self.op("flowgraph.NoOp", control=[self.identity(value).node for value in owned])
            for value in constants:
                value.node.controls = [anchor]

    def _scanned(self, xs: Sequence[Operand], length: Operand, name: str) -> tuple[Sequence[Value], Operand]:
        """The inputs of `scan`, and its number of steps."""
        if not xs and length is None:
            raise BuildError(f"{name!r} has nothing to run along. Give it `xs` or `length`.")
        inputs, lengths = zip(*(self._rows(each, name) for each in xs)) if xs else ((), ())
        if length is None:
            # With the longest, an input that is too short fails instead of cutting the others off unnoticed.
            return inputs, reduce(np.maximum, lengths)
        if kind(length) != "int":
            raise BuildError(f"The length of {name!r} must be an integer, and not {length!r:.60}.")
        shapes = [self.op("Concat", integers(self, length), self.op("Shape", x, start=1), axis=0) for x in inputs]
        title = f"{name}/xs_must_have_the_length"
        return [self.op("Reshape", *pair, allowzero=1, name=title) for pair in zip(inputs, shapes)], length

    def _rows(self, xs: Operand, name: str) -> tuple[Value, Operand]:
        """An input of `scan`, and its length."""
        if not isinstance(xs, Value):
            xs = self.literal(xs)
        if xs.ndim == 0 and xs.is_literal:
            raise BuildError(f"{name!r} has no axis to run along, since its `xs` is a scalar. Give an array.")
        return xs, xs.static_shape[0] if xs.is_literal else self.op("Gather", self.op("Shape", xs), 0)

    def _variables(self, loop: OpenLoop, starts: Sequence[Value]) -> list[Value]:
        """New variables of a loop, as Merges that await their back edges."""
        entered = [loop.enter(value) for value in starts]
        loop.head.members.update(value.node for value in entered)
        with self._inside(loop.head):
            return [self.merge([value, PENDING], name=f"{loop.name}/Merge") for value in entered]

    def _close(self, loop: OpenLoop, variables: Sequence[Value], results: Sequence[Operand]) -> list[Value]:
        """Gives variables their back edges, and returns their Exits."""
        with self._inside(loop.trip):
            ends = [self._token(each, value.dtype) for each, value in zip(results, variables)]
            effects = self._effects(loop.trip)
            nexts = [self.next_iteration(value, name=f"{loop.name}/NextIteration", control=effects) for value in ends]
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

    def _effects(self, scope: Scope) -> list[Node]:
        """What the results of a scope must wait for. A failed edit may have taken some back."""
        return list(filter(self.graph.owns, scope.effects))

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
        if value.is_weak and dtype is not None and _adapts(value, dtype):
            value = converted(self, value, dtype)
        return self.identity(value) if value.is_literal else scopes.operand(self.graph, value)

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


def blank(b: Wiring, type_: Type) -> Any:
    """Something of a type, to stand for a value that nothing reads."""
    match type_:
        case TensorType(dtype, shape):
            sizes = b.literal([size if isinstance(size, int) else 0 for size in shape or ()], "int64")
            return b.op("Expand", np.full((), "" if dtype == STRING else 0, dtype), sizes)
        case ListType(TensorType() as element):
            return empty_list(b, element)
    raise BuildError(f"A value of the type {type_} cannot be left out on one side of a branch. Use tensors.")


def _known_length(xs: Sequence[Value], length: Operand) -> int | None:
    lengths = {(settled_shape(x) or (None,))[0] for x in xs} if length is None else {length}
    return int(known) if len(lengths) == 1 and isinstance(known := lengths.pop(), int | np.integer) else None


def _holds(value: Value, told: Shape | None) -> bool:
    """Whether the rank and the sizes that were told of a value in an open loop are still known."""
    shape = value.static_shape
    if told is None or shape is None:
        return told is None
    return len(told) == len(shape) and all(old == new for old, new in zip(told, shape) if isinstance(old, int))


def _adapts(number: Operand, dtype: DType | None) -> bool:
    return adapts(as_promoted(number), dtype)


def _narrows_a_number(node: Node) -> bool:
    return node.kind == "Cast" and node.input(0).is_weak and node.outputs[0].dtype not in (np.float64, np.complex128)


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


def _require_as_many(results: Sequence[Any], init: Sequence[Any], name: str) -> None:
    if len(results) != len(init):
        raise BuildError(
            f"The body of {name!r} returns {len(results)} values, but the loop has {len(init)} variables. Return one "
            "new value for each."
        )


def _are_alike(one: Flattened, other: Flattened) -> bool:
    """A tensor may stand for a list of one."""
    return one.trails == other.trails or all(each.trails in ([()], [(0,)]) for each in (one, other))


def _matching(given: Any, state: Flattened, whose: str) -> list[Operand]:
    """The leaves of a loop's next state."""
    for following in (flatten_operands(given), flatten(given)):
        if _are_alike(following, state):
            return following.leaves
    hint = " A list of numbers is one array, so start from a tuple." * any(map(is_written_array, state.leaves))
    raise BuildError(
        f"{whose} returns the state as {following.outline()}, but it starts as {state.outline()}. Return the same "
        f"nest.{hint}"
    )
