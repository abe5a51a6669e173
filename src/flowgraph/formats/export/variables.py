"""What the draft holds for each variable of a program, and how that passes through an If or a Loop."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice

from flowgraph.control.structured import Program, Var
from flowgraph.formats.export.draft import Draft, Inexpressible
from flowgraph.formats.export.families import RaggedLists
from flowgraph.formats.export.journals import Journal
from flowgraph.formats.export.lists import Items, Packed, Ragged
from flowgraph.ir.dtypes import INT64, DType
from flowgraph.ir.graph import Value
from flowgraph.ir.types import ListType, OpaqueType, OptionalType, SequenceType, TensorType, Type

Held = Value | Items | Journal


class Variables:
    """A list has several parts, the handle of a stack has none, and anything else has one."""

    def __init__(self, b: Draft, program: Program) -> None:
        self.b = b
        self._ragged = RaggedLists(program)
        # The versions of lists that stand for the writes which a loop has made so far, and the list before those.
        self.journaled: dict[Var, Items] = {}
        self._held: dict[Var, Held] = {}

    def __getitem__(self, var: Var) -> Held:
        if var.constant is not None and var not in self._held:
            self[var] = self.b.literal(var.constant)
        return self._held[var]

    def __setitem__(self, var: Var, held: Held) -> None:
        self._held[var] = held
        if isinstance(held, Value) and held.alias is None:
            held.alias = var.name if var.origin is None else var.origin.name

    def tensor(self, var: Var | None) -> Value:
        assert var is not None
        held = self[var]
        assert isinstance(held, Value)
        return held

    def form(self, var: Var) -> type[Items]:
        return Ragged if var in self._ragged else Packed

    def carrier(self, var: Var) -> type[Items | Journal]:
        return Journal if var in self.journaled else self.form(var)

    def types(self, variables: Iterable[Var]) -> list[Type]:
        return [type_ for var in variables for type_ in self._types(var)]

    def parts(self, given: Sequence[Var | None], targets: Sequence[Var]) -> list[Value]:
        """The parts of the variables `given`, fit to become those of the `targets`."""
        parts: list[Value] = []
        for var, target in zip(given, targets, strict=True):
            if not isinstance(target.type, OpaqueType):
                held = self._stand_in(target) if var is None else self[var]
                parts += [self._fitted(held, target.type)] if isinstance(held, Value) else held.parts
        return parts

    def assign(self, given: Sequence[Var | None], targets: Sequence[Var]) -> None:
        self.bind(targets, self.parts(given, targets), given)

    def bind(self, targets: Sequence[Var], parts: Iterable[Value], sources: Sequence[Var | None] = ()) -> None:
        """Gives variables their parts. A list that is a copy of its source keeps what is known of that."""
        known = {var: self[source] for var, source in zip(targets, sources) if source and _is_list(var)}
        remaining = iter(parts)
        for var in targets:
            own = list(islice(remaining, len(self._types(var))))
            if _is_list(var):
                self[var] = known.get(var) or self.carrier(var).of_parts(self.b, element_dtype(var), own)
            elif own:
                self[var] = own[0]

    def _types(self, var: Var) -> list[Type]:
        if _is_list(var):
            return self.carrier(var).types(element_dtype(var))
        return [] if isinstance(var.type, OpaqueType) else [var.type]

    def _fitted(self, value: Value, type_: Type) -> Value:
        """To flowgraph an element may stand where an optional does. To ONNX it may not."""
        if isinstance(type_, OptionalType) and not isinstance(value.type, OptionalType):
            value = self.b.op("Optional", value)
        return value

    def _stand_in(self, var: Var) -> Held:
        """Something of the right type for a dead value."""
        b = self.b
        match var.type:
            case TensorType(dtype, shape):
                return b.zeros([size if isinstance(size, int) else 0 for size in shape or ()], dtype)
            case ListType():
                return self.carrier(var).new(b, element_dtype(var), b.literal(0, INT64), b.literal(-1, INT64))
            case SequenceType(TensorType(dtype)):
                empty: Value = b.op("SequenceEmpty", dtype=dtype)
            case OptionalType(element):
                empty = b.op("Optional", type=element)
            case _:
                raise Inexpressible(f"{var.name!r} is {var.type}, which If and Loop cannot carry. Use tensors there.")
        return empty


def _is_list(var: Var) -> bool:
    return isinstance(var.type, ListType)


def element_dtype(var: Var) -> DType:
    if not (isinstance(var.type, ListType) and isinstance(var.type.element, TensorType)):
        raise Inexpressible(f"the dtype of the list {var.name!r} is not known. Give its inputs types.")
    return var.type.element.dtype
