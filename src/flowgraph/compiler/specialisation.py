"""What one compilation takes for granted about its inputs. Sizes that have been seen to change are left open."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve, frozen

from flowgraph.compiler.declining import FeedKey
from flowgraph.compiler.sites import Crossing, Dense, Foreign, is_native
from flowgraph.ir.arrays import Array
from flowgraph.ir.types import OptionalType, TensorType, Type

# Only a short axis gains much from being a constant, so a longer one that is declared open starts open.
_LONGEST_SHORT_AXIS = 64
# An axis that has always been long is taken to have so many elements, so that `x[1:-1]` has a plain size.
_FEWEST_ON_A_LONG_AXIS = 16
MOST_PINNED_ELEMENTS = 16


class Open(NamedTuple):
    """A size that may be any, as long as all with its label are equal. In a plain tensor it is `least` or more."""

    label: int
    least: int = 1


class Argument(NamedTuple):
    """A value as compiled code takes it."""

    crossing: Crossing
    arrays: Sequence[Array]


@frozen
class Expectation:
    crossing: Crossing
    shapes: tuple[tuple[int | Open, ...], ...]
    # The bytes of a value that is taken as a constant.
    pinned: bytes | None = None

    def pinned_array(self) -> Array | None:
        if self.pinned is None:
            return None
        assert isinstance(self.crossing, Dense)
        return np.frombuffer(self.pinned, self.crossing.dtype).reshape(
            [n for n in self.shapes[0] if isinstance(n, int)]
        )


@frozen
class Specialisation:
    parameters: tuple[Expectation, ...]
    # Whether the code must do without pinning, since no feeds will be at hand.
    is_final: bool = False

    @staticmethod
    def first(arguments: Sequence[Argument], declared: Sequence[Type]) -> Specialisation:
        def starts_open(position: int, axis: int, size: int) -> bool:
            type_ = each.element if isinstance(each := declared[position], OptionalType) else each
            is_fixed = isinstance(type_, TensorType) and type_.shape is not None and type_.shape[axis] == size
            return not is_fixed and size > _LONGEST_SHORT_AXIS

        classes = [(Open(0, _FEWEST_ON_A_LONG_AXIS), n) if starts_open(*at, n) else None for at, n in _sizes(arguments)]
        return _labelled(arguments, classes)

    @staticmethod
    def exact(arguments: Sequence[Argument]) -> Specialisation:
        return _labelled(arguments, [None for _ in _sizes(arguments)])

    @property
    def is_open(self) -> bool:
        return any(isinstance(size, Open) for size in self._dense_sizes())

    @staticmethod
    def declared(types: Sequence[Type]) -> Specialisation | None:
        """For all tensors of some types, empty ones apart. None unless the types tell every rank."""
        parameters, labels = [], map(Open, itertools.count())
        for each in types:
            if not isinstance(each, TensorType):
                return None
            if not is_native(each.dtype):
                parameters.append(Expectation(Foreign(), ((),)))
            elif each.shape is None:
                return None
            else:
                shape = tuple(size if isinstance(size, int) else next(labels) for size in each.shape)
                parameters.append(Expectation(Dense(each.dtype, len(shape)), (shape,)))
        return Specialisation(tuple(parameters))

    def is_like(self, arguments: Sequence[Argument]) -> bool:
        """Whether they differ at most in values, and in sizes other than 0."""
        if any(mine.crossing != theirs.crossing for mine, theirs in zip(self.parameters, arguments)):
            return False
        return all((old == 0) == (new == 0) for old, (_, new) in zip(self._dense_sizes(), _sizes(arguments)))

    def widened(self, arguments: Sequence[Argument]) -> Specialisation:
        """The narrowest signature, with nothing pinned, that covers this one and some arguments like it."""
        pairs = zip(self._dense_sizes(), _sizes(arguments))
        return _labelled(arguments, [None if old == new else (old, new) for old, (_, new) in pairs])

    def pinning(self, keys: Collection[FeedKey], arguments: Sequence[Argument]) -> Specialisation:
        parameters = list(self.parameters)
        for position, axis in keys:
            [array] = arguments[position].arrays
            if axis is None:
                parameters[position] = evolve(parameters[position], pinned=array.tobytes())
                continue
            label = self.parameters[position].shapes[0][axis]
            for at, each in enumerate(parameters):
                shapes = tuple(tuple(array.shape[axis] if n == label else n for n in sizes) for sizes in each.shapes)
                parameters[at] = evolve(each, shapes=shapes)
        return Specialisation(tuple(parameters))

    def admits(self, arguments: Sequence[Argument]) -> bool:
        if not self.is_like(arguments):
            return False
        bound: dict[Open, int] = {}
        for mine, (_, arrays) in zip(self.parameters, arguments):
            for shape, array in zip(mine.shapes, arrays):
                sizes = zip(shape, array.shape)
                if any(size != (bound.setdefault(n, size) if isinstance(n, Open) else n) for n, size in sizes):
                    return False
            if mine.pinned is not None and mine.pinned != arrays[0].tobytes():
                return False
        pairs = zip(self._dense_sizes(), _sizes(arguments))
        return all(size >= mine.least for mine, (_, size) in pairs if isinstance(mine, Open))

    def _dense_sizes(self) -> list[int | Open]:
        return [size for each in self.parameters if isinstance(each.crossing, Dense) for size in each.shapes[0]]


def _sizes(arguments: Sequence[Argument]) -> Iterator[tuple[tuple[int, int], int]]:
    for position, (crossing, arrays) in enumerate(arguments):
        if isinstance(crossing, Dense):
            yield from (((position, axis), size) for axis, size in enumerate(arrays[0].shape))


def _labelled(arguments: Sequence[Argument], classes: Sequence[tuple[int | Open, int] | None]) -> Specialisation:
    """A size of a plain tensor is kept if its class is None. Else that is what it was and is, and gives it a label."""
    labels: dict[Any, Open] = {}
    remaining = iter(classes)

    def label(key: Any, least: int = 1) -> Open:
        return labels.setdefault(key, Open(len(labels), least))

    def opened(old: int | Open, new: int) -> Open:
        was_long = old.least > 1 if isinstance(old, Open) else old > _LONGEST_SHORT_AXIS
        return label((old, new), _FEWEST_ON_A_LONG_AXIS if was_long and new > _LONGEST_SHORT_AXIS else 1)

    def shape_of(crossing: Crossing, part: int, array: Array) -> tuple[int | Open, ...]:
        if isinstance(crossing, Dense):
            return tuple(size if key is None else opened(*key) for size, key in zip(array.shape, remaining))
        # The first two parts of a list grow with it.
        return (label(object()), *array.shape[1:]) if array.ndim and part < 2 else array.shape

    return Specialisation(
        tuple(
            Expectation(crossing, tuple(shape_of(crossing, *pair) for pair in enumerate(arrays)))
            for crossing, arrays in arguments
        )
    )
