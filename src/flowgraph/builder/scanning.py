"""Loops that stack an output of every trip."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import zip_longest
from typing import Any

import numpy as np

from flowgraph.builder.blanks import empty_list
from flowgraph.builder.framing import PARALLEL_ITERATIONS
from flowgraph.builder.indexing import integers
from flowgraph.builder.operands import Operand, call
from flowgraph.builder.promotion import kind
from flowgraph.builder.returns import as_list, matching
from flowgraph.builder.sizes import settled_shape
from flowgraph.builder.sugar import Sugar
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ir.nests import flatten, flatten_operands, is_written_array
from flowgraph.ir.types import TensorType, Type


class Scanning(Sugar):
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
                return [index + 1, *matching(result[0], state, f"The step of {name!r}")], ys.leaves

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
            items[:] = [self._token(each) for each in as_list(result[1])]
            return as_list(result[0])

        with self.graph.transaction():
            loop, finals = self._loop(partial(self._attempt, cond, trip, as_list(init), name, PARALLEL_ITERATIONS))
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


def _known_length(xs: Sequence[Value], length: Operand) -> int | None:
    lengths = {(settled_shape(x) or (None,))[0] for x in xs} if length is None else {length}
    return int(known) if len(lengths) == 1 and isinstance(known := lengths.pop(), int | np.integer) else None


def _element_type(item: Value, declared: Type | None) -> TensorType:
    types = [each for each in (item.type, declared) if isinstance(each, TensorType)]
    if not types:
        raise BuildError(f"{item!r} cannot be collected over the trips, since it is not known to be a tensor.")
    shapes = [each.shape for each in types if each.shape is not None]
    alike = [shape for shape in shapes if len(shape) == len(shapes[0])]
    sizes = tuple(next((size for size in known if isinstance(size, int)), None) for known in zip(*alike))
    return TensorType(types[0].dtype, sizes if shapes else None)
