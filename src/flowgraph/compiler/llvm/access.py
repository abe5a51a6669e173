"""Where tensors lie while their code is written, and how vectors are moved to and from there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from flowgraph.compiler.llvm.emit import Pointer, Register, Routine, blend
from flowgraph.ir.arrays import Array

# What a load reads in the place of memory that it must not touch.
_ZEROS = "@zeros = internal constant [1024 x i8] zeroinitializer, align 64"


class Held(NamedTuple):
    """In registers: for each element in C order, the register and its lane."""

    picks: list[tuple[Register, int]]
    # Memory that holds the same.
    pointer: Pointer | None = None

    @staticmethod
    def of(registers: Sequence[Register], pointer: Pointer | None = None) -> Held:
        return Held([(each, lane) for each in registers for lane in range(each.lanes)], pointer)

    def vector(self, positions: Sequence[int]) -> Register:
        return blend([self.picks[at] for at in positions])


class Stored(NamedTuple):
    pointer: Pointer
    # The header of the block of memory that it lies in, which a kernel has no need of.
    owner: Pointer | None = None


def from_memory(value: Register, is_bool: bool) -> Register:
    return value.differs(0) if is_bool else value


def _or_zeros(pointer: Pointer, condition: Register | None) -> Pointer:
    if condition is None:
        return pointer
    f = pointer.function
    f.definitions["zeros"] = _ZEROS
    return condition.where(pointer.address, Register(f, "ptr", 1, "@zeros")).pointer(pointer.element)


def load_at(pointer: Pointer, offsets: Array, active: Array, condition: Register | None) -> Register:
    """Lanes at known distances. Those near each other come in one load, and none reaches past the active ones."""
    f, wanted = pointer.function, sorted(set(offsets[active].tolist()))
    found: dict[int, tuple[Register, int]] = {}
    while wanted:
        near = [at for at in wanted if at - wanted[0] < len(offsets)]
        loaded = _or_zeros(pointer + near[0], condition).load(near[-1] - near[0] + 1)
        found.update((at, (loaded, at - near[0])) for at in near)
        wanted = wanted[len(near) :]
    nothing = f.number(0, pointer.element), 0
    return blend([found[at] if is_active else nothing for at, is_active in zip(offsets.tolist(), active)])


def load_row(pointer: Pointer, mask: Register) -> Register:
    zeros = pointer.function.number(0, pointer.element, mask.lanes)
    return _masked(pointer.function, "load", zeros, f"ptr align 1 {pointer.text}, {mask}, {zeros}", "ptr", mask)


def load_spaced(pointer: Pointer, step: int, mask: Register) -> Register:
    """Every so many elements of a row. Those in between are masked off."""
    if step == 1:
        return load_row(pointer, mask)
    off = pointer.function.number(0, mask.element), 0
    row = load_row(pointer, blend([off if at % step else (mask, at // step) for at in range(step * mask.lanes)]))
    return blend([(row, at) for at in range(0, row.lanes, step)])


def load_row_or_one(pointer: Pointer, is_row: Register, mask: Register) -> Register:
    """For an axis that may turn out to be stretched from one element."""
    first = _or_zeros(pointer, mask.lane(0)).load()
    return is_row.where(load_row(pointer, mask & is_row), mask.where(first, 0))


def gather(pointer: Pointer, offsets: Register, mask: Register) -> Register:
    places, zeros = _places(pointer, offsets), pointer.function.number(0, pointer.element, offsets.lanes)
    arguments = f"{places.type} align 1 {places.text}, {mask}, {zeros}"
    return _masked(pointer.function, "gather", zeros, arguments, places.type, mask)


def store_row(pointer: Pointer, value: Register, mask: Register) -> None:
    _masked(pointer.function, "store", value, f"{value}, ptr align 1 {pointer.text}, {mask}", "ptr", mask)


def scatter(pointer: Pointer, offsets: Register, value: Register, mask: Register) -> None:
    places = _places(pointer, offsets)
    _masked(
        pointer.function, "scatter", value, f"{value}, {places.type} align 1 {places.text}, {mask}", places.type, mask
    )


def _places(pointer: Pointer, offsets: Register) -> Register:
    return pointer.function.assign(
        "ptr", offsets.lanes, f"getelementptr {pointer.element}, ptr {pointer.text}, {offsets}"
    )


def _masked(f: Routine, name: str, like: Register, arguments: str, place: str, mask: Register) -> Register:
    symbol = f"llvm.masked.{name}.{like.suffix}.{'' if place == 'ptr' else f'v{like.lanes}'}p0"
    if name in ("load", "gather"):
        f.definitions[symbol] = f"declare {like.type} @{symbol}({place}, {mask.type}, {like.type})"
        return f.assign(like.element, like.lanes, f"call {like.type} @{symbol}({arguments})")
    f.definitions[symbol] = f"declare void @{symbol}({like.type}, {place}, {mask.type})"
    f.write(f"call void @{symbol}({arguments})")
    return like
