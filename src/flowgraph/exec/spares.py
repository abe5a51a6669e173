"""Changing a part of a large variable at the cost of that part.

A run must leave a variable's present value alone, since it may fail and other runs may be reading it. So it writes to
the value before that, once this has been brought up to date in the places that the last run wrote.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from flowgraph.control.structured import Apply, Program, Step, Var
from flowgraph.ir.arrays import Array
from flowgraph.ir.types import fixed_shape
from flowgraph.ops.families.indexing import elements_key, tuples_key
from flowgraph.ops.families.updating import key_of

# Machine code copies a smaller result anyway.
_FEWEST_BYTES = 1 << 17
# Catching up at one index takes about as long as copying so many elements.
_INDEX_COST = 64

# The ops that change a part of their first input: the inputs that say where, and numpy's index for that part.
_UPDATES: dict[str, tuple[slice, Callable[[Array, Sequence[Array], Mapping[str, Any]], tuple[Any, ...]]]] = {
    "ScatterND": (slice(1, 2), lambda data, given, _: tuples_key(data, given[0])),
    "ScatterElements": (slice(1, 2), lambda data, given, options: elements_key(data, given[0], options["axis"])),
    "flowgraph.UpdateSlice": (slice(2, None), lambda _, given, options: key_of(options["pattern"], map(int, given))),
}


class Spare(NamedTuple):
    """An earlier value of a variable."""

    array: Array
    # It differs from this one only where `keys` say.
    successor: Array
    keys: list[tuple[Any, ...]]


class Patches:
    """The variables whose new values are the old ones but for some places, which the program is made to tell."""

    def __init__(self, program: Program, starts: Mapping[str, Var], changing: Sequence[str]) -> None:
        results = program.block.results
        makers = {step.outputs[0]: step for step in program.block.steps if _is_update(step)}
        # For each, its position among the inputs and among the results, and the steps that change it.
        self.variables: dict[str, tuple[int, int, list[Apply]]] = {}
        for position, name in enumerate(changing, len(results) - len(changing)):
            var, steps = results[position], list[Apply]()
            while var in makers:
                steps.append(makers[var])
                var = makers[var].inputs[0]
            if steps and var is starts[name] and not _is_small(var):
                self.variables[name] = program.inputs.index(var), position, steps
                program.donated.append(var)
        self._count = len(results)
        results += [var for _, _, steps in self.variables.values() for step in steps for var in _places(step)]

    def run(
        self,
        run: Callable[[list[Any]], list[Any]],
        given: Sequence[Any],
        present: Mapping[str, Array],
        spares: dict[str, Spare],
    ) -> list[Any]:
        """The results without the places. It uses up the `spares` of its variables, and leaves new ones."""
        inputs = list(given)
        for name, (at, _, _) in self.variables.items():
            if name in spares and (spare := _caught_up(spares.pop(name), present[name])) is not None:
                inputs[at] = spare
        values = run(inputs)
        places = iter(values[self._count :])
        # The scheduler tells no places.
        for name, (at, position, steps) in self.variables.items() if values[self._count :] else ():
            if values[position].base is inputs[at]:
                values[position] = inputs[at]
            new, told = values[position], [list(islice(places, len(_places(step)))) for step in steps]
            indexes = sum(each.size for part in told for each in part)
            if _is_own(old := present.get(name)) and indexes * _INDEX_COST <= new.size:
                keys = [_UPDATES[e.node.kind][1](new, part, e.node.attributes) for e, part in zip(steps, told)]
                spares[name] = Spare(old, new, keys)
        return values[: self._count]


def _is_update(step: Step) -> TypeGuard[Apply]:
    # A mean may round the elements that it does not name.
    return (
        isinstance(step, Apply)
        and step.node.kind in _UPDATES
        and step.node.attributes["reduction"] != "mean"
        and bool(_places(step))
    )


def _places(step: Apply) -> list[Var | None]:
    return step.inputs[_UPDATES[step.node.kind][0]]


def _is_small(var: Any) -> bool:
    return (shape := fixed_shape(var.type)) is not None and np.prod(shape) * var.type.dtype.itemsize < _FEWEST_BYTES


def _is_own(array: Array | None) -> TypeGuard[Array]:
    """Whether it is a large result of a run. An initial value is read-only, and a view shares its memory."""
    return (
        array is not None
        and array.nbytes >= _FEWEST_BYTES
        and array.flags.writeable
        and not isinstance(array.base, np.ndarray)
    )


def _holders(spare: Spare) -> int:
    return sys.getrefcount(spare.array)


_NO_OTHERS = _holders(Spare(np.empty(0), np.empty(0), []))


def _caught_up(spare: Spare, present: Array) -> Array | None:
    """None if a user or another run still has the old value."""
    if spare.successor is not present or _holders(spare) > _NO_OTHERS:
        return None
    for key in spare.keys:
        spare.array[key] = present[key]
    return spare.array
