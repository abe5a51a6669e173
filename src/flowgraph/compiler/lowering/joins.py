"""Values that come from more than one place: a branch's outputs and a loop's variables.

First the alternatives are brought to one `Kind`, which makes each of them the same list of tensors. Then each size in
which those differ becomes a symbol, which is passed along with them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from attrs import evolve

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Size, Tensor
from flowgraph.compiler.lowering import host
from flowgraph.compiler.lowering.lists import blank, is_packed, with_rank
from flowgraph.compiler.lowering.shapes import filled, inverse, permuted
from flowgraph.compiler.lowering.values import KEY, UNDECIDED, Handle, Listed, Maybe, Value
from flowgraph.compiler.lowering.writing import current, scalar, symbol
from flowgraph.compiler.rewriting import tensors_in
from flowgraph.ir.dtypes import BOOL, INT64, DType
from flowgraph.ir.types import UNKNOWN, Type


class TensorKind(NamedTuple):
    dtype: DType
    # The order of its axes in memory.
    order: tuple[int, ...]


class ListKind(NamedTuple):
    dtype: DType
    is_sequence: bool
    shape: tuple[Size | None, ...] | None
    is_full: bool
    declared: tuple[int, ...] | None
    has_gaps: bool
    is_packed: bool


class MaybeKind(NamedTuple):
    element: TensorKind | ListKind | None


class HandleKind(NamedTuple):
    type: Type


# None is the kind of what is dead.
Kind: TypeAlias = TensorKind | ListKind | MaybeKind | HandleKind | None


def is_older(size: Size | None, serial: int) -> bool:
    """Whether a size means the same outside a step that began at `serial`."""
    return size is not None and all(each.serial < serial for each in tensors_in([size]))


def kind_of(value: Value | None, serial: int) -> Kind:
    if isinstance(value, Tensor):
        return TensorKind(value.dtype, value.stored_as[1] if value.stored_as else tuple(range(value.ndim)))
    if isinstance(value, Listed):
        shape = value.shape and tuple(size if is_older(size, serial) else None for size in value.shape)
        traits = value.is_full, value.declared, value.has_gaps, is_packed(value)
        return ListKind(value.dtype, value.is_sequence, shape, *traits)
    if isinstance(value, Maybe):
        return _optional(kind_of(value.element, serial))
    return None if value is None else HandleKind(UNKNOWN)


def _optional(kind: Kind) -> Kind:
    return MaybeKind(kind) if isinstance(kind, TensorKind | ListKind | None) else kind


def joined(one: Kind, other: Kind) -> Kind:
    if one is None or other is None:
        return one or other
    if isinstance(one, MaybeKind) or isinstance(other, MaybeKind):
        return _optional(joined(*(each.element if isinstance(each, MaybeKind) else each for each in (one, other))))
    if isinstance(one, TensorKind) and isinstance(other, TensorKind):
        if one.dtype == other.dtype and len(one.order) == len(other.order):
            return other if list(one.order) == sorted(one.order) else one
    elif isinstance(one, ListKind) and isinstance(other, ListKind) and UNDECIDED in (one.dtype, other.dtype):
        return other if one.dtype == UNDECIDED else one
    elif isinstance(one, ListKind) and isinstance(other, ListKind) and one[:2] == other[:2]:
        is_full, packed = one.is_full and other.is_full, one.is_packed and other.is_packed
        if one.shape is None and other.shape is None:
            if one.declared == other.declared:
                return one._replace(is_full=is_full, is_packed=packed)
        elif (shape := _joined_shape(one, other)) is not None:
            return ListKind(one.dtype, one.is_sequence, shape, is_full, None, one.has_gaps or other.has_gaps, packed)
    return HandleKind(UNKNOWN)


def _joined_shape(one: ListKind, other: ListKind) -> tuple[Size | None, ...] | None:
    empty, written = (one, other) if one.shape is None else (other, one)
    assert written.shape is not None
    if empty.shape is None and empty.declared is None:
        return written.shape
    sizes = empty.declared if empty.shape is None else empty.shape
    if sizes is None or len(sizes) != len(written.shape):
        return None
    return tuple(size if own == size or own == -1 else None for own, size in zip(sizes, written.shape))


def parts_of(value: Value | None, kind: Kind) -> list[Tensor] | None:
    """A value as the tensors of its kind, or None if it is dead."""
    if value is None or kind is None:
        return None
    if isinstance(kind, HandleKind):
        return [host.key_of(value)]
    if isinstance(kind, MaybeKind):
        flag, element = (value.flag, value.element) if isinstance(value, Maybe) else (scalar(True, BOOL), value)
        return [flag, *(parts_of(element or _least(kind.element), kind.element) or ())]
    if isinstance(kind, TensorKind):
        assert isinstance(value, Tensor)
        return [permuted(value, kind.order)]
    assert isinstance(value, Listed)
    return list((value if kind.shape is None else with_rank(evolve(value, dtype=kind.dtype), len(kind.shape))).parts)


def _least(kind: TensorKind | ListKind | None) -> Value | None:
    if isinstance(kind, TensorKind):
        return filled([0] * len(kind.order), expr.zero(kind.dtype))
    return kind and blank(kind.dtype, 0, None, kind.is_sequence)


def assembled(parts: Sequence[Tensor], kind: Kind) -> Value | None:
    if isinstance(kind, TensorKind):
        return permuted(parts[0], inverse(kind.order))
    if isinstance(kind, ListKind):
        current.get().in_order.update(parts[:1] if kind.is_packed else ())
        return Listed(
            kind.dtype, kind.is_sequence, kind.shape, kind.is_full, tuple(parts), kind.declared, kind.has_gaps
        )
    if isinstance(kind, MaybeKind):
        element = assembled(parts[1:], kind.element)
        assert isinstance(element, Tensor | Listed | None)
        return Maybe(parts[0], element)
    return kind and Handle(parts[0], kind.type)


class Outline(NamedTuple):
    """The dtype and sizes of a tensor that may no longer be at hand."""

    name: str
    dtype: DType
    shape: tuple[Size, ...]


def stand_ins(models: Sequence[Tensor | Outline], serial: int) -> list[Tensor]:
    """Tensors that take the place of a dead value, and differ from the live one as little as they can."""

    def stand_in(model: Tensor | Outline) -> Tensor:
        if model.dtype == KEY:
            return host.key_of(None)
        return filled([size if is_older(size, serial) else 0 for size in model.shape], expr.zero(model.dtype))

    return list(map(stand_in, models))


class Meeting:
    """New tensors for rows of alternatives. Sizes with one label share a symbol, and those without are kept."""

    def __init__(self, models: Sequence[Tensor], labels: Sequence[Sequence[Any]]) -> None:
        self._symbols: dict[Any, Tensor] = {}
        self._places: list[tuple[int, int]] = []
        self.tensors: list[Tensor] = []
        for position, (model, row) in enumerate(zip(models, labels)):
            for axis, label in enumerate(row):
                if label is not None and label not in self._symbols:
                    self._symbols[label] = Tensor("size", INT64, (), is_size=True)
                    self._places.append((position, axis))
            shape = [size if label is None else self._symbols[label][()] for size, label in zip(model.shape, row)]
            self.tensors.append(Tensor(model.name, model.dtype, shape))
        current.get().growing.update(self.tensors)

    @property
    def variables(self) -> list[Tensor]:
        return [*self._symbols.values(), *self.tensors]

    def arguments(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """What one alternative gives the `variables`."""
        return [*(symbol(tensors[position].shape[axis]) for position, axis in self._places), *tensors]


def labels_of(alternatives: Sequence[Tensor], serial: int) -> list[Any]:
    sizes = zip(*(each.shape for each in alternatives))
    return [None if len(set(row)) == 1 and is_older(row[0], serial) else row for row in sizes]
