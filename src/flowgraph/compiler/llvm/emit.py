"""Writing LLVM functions as text, with Python's operators and control flow.

f = Routine("double_all")
x = f.pointer("float")
for i in f.loop(8):
    (x + i * 8).store((x + i * 8).load(8) * 2)
symbol, definitions = f.finish()
"""

from __future__ import annotations

import hashlib
import itertools
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TypeAlias

import numpy as np
from attrs import frozen

from flowgraph.ir.dtypes import DType

Operand: TypeAlias = "Register | float"
Index: TypeAlias = "Register | int"

_FLOATS = {"float": "f32", "double": "f64"}
_LIKELY_TRIPS = 256
# Kernels are blocked and vectorised already. LLVM would only spend time on making them larger.
_METADATA = """!9000 = distinct !{!9000, !9001, !9002}
!9001 = !{!"llvm.loop.unroll.disable"}
!9002 = !{!"llvm.loop.isvectorized", i32 1}
!9003 = !{!"branch_weights", i32 1, i32 100000}"""
_RARE = ", !prof !9003"


def element_of(dtype: DType) -> str:
    """In memory. A float that is narrower than 32 bits is only its bits."""
    return {"f": "float", "d": "double"}.get(dtype.char if dtype.itemsize > 2 else "", f"i{8 * dtype.itemsize}")


def register_type(dtype: DType) -> str:
    return "i1" if dtype.kind == "b" else element_of(dtype)


def bits_of(element: str) -> int:
    return int(_FLOATS.get(element, element)[1:])


def _type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _arithmetic(integer: str, real: str = "", *, swap: bool = False) -> Callable[[Register, Operand], Register]:
    def method(self: Register, other: Operand) -> Register:
        left, right = self.function.alike(*((other, self) if swap else (self, other)))
        instruction = real if self.element in _FLOATS else integer
        element = "i1" if "cmp" in instruction else self.element
        return self.function.assign(element, left.lanes, f"{instruction} {left}, {right.text}")

    return method


@frozen(eq=False)
class Register:
    """A number or a vector. A Python number or a scalar beside a vector is broadcast. Integers are signed."""

    function: Routine
    element: str
    lanes: int
    text: str

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__ = _arithmetic("sub", "fsub")
    __rsub__ = _arithmetic("sub", "fsub", swap=True)
    __truediv__ = _arithmetic("", "fdiv")
    __rtruediv__ = _arithmetic("", "fdiv", swap=True)
    # These two are for indexes, which are never negative.
    __floordiv__ = _arithmetic("udiv")
    __mod__ = _arithmetic("urem")
    __and__ = _arithmetic("and")
    __or__ = _arithmetic("or")
    __xor__ = _arithmetic("xor")
    __lshift__ = _arithmetic("shl")
    __rshift__ = _arithmetic("ashr")
    __lt__ = _arithmetic("icmp slt", "fcmp olt")
    __le__ = _arithmetic("icmp sle", "fcmp ole")
    __gt__ = _arithmetic("icmp sgt", "fcmp ogt")
    __ge__ = _arithmetic("icmp sge", "fcmp oge")
    equals = _arithmetic("icmp eq", "fcmp oeq")
    differs = _arithmetic("icmp ne", "fcmp une")

    @property
    def type(self) -> str:
        return _type(self.element, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __neg__(self) -> Register:
        return self.function.assign(self.element, self.lanes, f"fneg {self}")

    def __abs__(self) -> Register:
        return self.intrinsic("fabs")

    @property
    def suffix(self) -> str:
        """How the name of an intrinsic spells its type."""
        return f"v{self.lanes}" * (self.lanes > 1) + _FLOATS.get(self.element, self.element)

    def instruction(self, name: str, other: Operand) -> Register:
        return _arithmetic(name, name)(self, other)

    def intrinsic(self, name: str, *others: Operand) -> Register:
        """An LLVM intrinsic whose operands and result have one type."""
        operands = self.function.alike(self, *others)
        first = operands[0]
        return self.function.call(f"llvm.{name}.{first.suffix}", first.element, *operands, lanes=first.lanes)

    def multiply_add(self, factor: Operand, addend: Operand) -> Register:
        """`self * factor + addend`, rounded once if the CPU can."""
        return self.intrinsic("fmuladd", factor, addend)

    def where(self, if_true: Operand, if_false: Operand, *, is_rare: bool = False) -> Register:
        """A rare choice between numbers becomes a branch, for which nothing has to wait."""
        yes, no = self.function.alike(if_true, if_false, lanes=self.lanes)
        return self.function.assign(
            yes.element, yes.lanes, f"select {self}, {yes}, {no}{_RARE * (is_rare and self.lanes == 1)}"
        )

    def at_least(self, bound: Operand) -> Register:
        """The maximum, where NaN stays NaN."""
        return (self < bound).where(bound, self)

    def at_most(self, bound: Operand) -> Register:
        return (self > bound).where(bound, self)

    def convert(self, instruction: str, element: str) -> Register:
        """A cast such as `zext`, `sitofp` or `bitcast`, or nothing if the element type is right already."""
        if element == self.element:
            return self
        return self.function.assign(element, self.lanes, f"{instruction} {self} to {_type(element, self.lanes)}")

    def as_bits(self) -> Register:
        """A mask as one integer, with a bit for each lane."""
        return self.function.assign(f"i{self.lanes}", 1, f"bitcast {self} to i{self.lanes}")

    def lane(self, index: int) -> Register:
        return self if self.lanes == 1 else self.function.assign(self.element, 1, f"extractelement {self}, i32 {index}")

    def shuffle(self, indexes: Sequence[int], other: Operand = 0) -> Register:
        """The vector of some lanes of `self`, which those of `other` follow."""
        if len(indexes) == 1:
            return self.lane(indexes[0])
        if list(indexes) == list(range(self.lanes)):
            return self
        pair = [str(each) for each in self.function.alike(self, other)]
        if self.lanes == 1:
            single = f"<1 x {self.element}>"
            pair = [f"{single} {self.function.assign('', 1, f'bitcast {each} to {single}').text}" for each in pair]
        mask = f"<{len(indexes)} x i32> <{', '.join(f'i32 {index}' for index in indexes)}>"
        return self.function.assign(self.element, len(indexes), f"shufflevector {pair[0]}, {pair[1]}, {mask}")

    def broadcast(self, lanes: int) -> Register:
        return self if self.lanes == lanes else self.shuffle([0] * lanes)

    def pointer(self, element: str) -> Pointer:
        """An address, or an integer that holds one."""
        return Pointer(self.function, element, self.convert("inttoptr", "ptr").text)


def blend(picks: Sequence[tuple[Register, int]]) -> Register:
    """The vector of some lanes of several registers."""
    result = None
    for source in dict.fromkeys(source for source, _ in picks):
        part = source.shuffle([lane if each is source else at % source.lanes for at, (each, lane) in enumerate(picks)])
        taken = [at + len(picks) * (each is source) for at, (each, _) in enumerate(picks)]
        result = part if result is None else result.shuffle(taken, part)
    assert result is not None
    return result


@frozen(eq=False)
class Pointer:
    """An address, which `+` moves by elements. It need not be aligned."""

    function: Routine
    element: str
    text: str

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        index = f"i64 {offset}" if isinstance(offset, int) else offset
        address = self.function.assign("ptr", 1, f"getelementptr {self.element}, ptr {self.text}, {index}")
        return Pointer(self.function, self.element, address.text)

    @property
    def address(self) -> Register:
        return Register(self.function, "ptr", 1, self.text)

    @property
    def word(self) -> Register:
        return self.address.convert("ptrtoint", "i64")

    def of(self, element: str) -> Pointer:
        return Pointer(self.function, element, self.text)

    def load(self, count: int = 1) -> Register:
        return self.function.assign(self.element, count, f"load {_type(self.element, count)}, ptr {self.text}, align 1")

    def store(self, value: Operand) -> None:
        register = value if isinstance(value, Register) else self.function.number(value, self.element)
        self.function.write(f"store {register}, ptr {self.text}, align 1")

    def __getitem__(self, offset: Index) -> Register:
        return (self + offset).load()

    def __setitem__(self, offset: Index, value: Operand) -> None:
        (self + offset).store(value)


@frozen(eq=False)
class Variable:
    """A value that changes in a loop or a branch.

    It lies in pieces whose lanes are powers of two, since LLVM takes any other vector apart where it crosses a branch.
    """

    pieces: Sequence[tuple[Pointer, int]]
    lanes: int

    def get(self) -> Register:
        loaded = [slot.load(lanes) for slot, lanes in self.pieces]
        return blend([(each, lane) for each in loaded for lane in range(each.lanes)][: self.lanes])

    def set(self, value: Register) -> None:
        start = 0
        for slot, lanes in self.pieces:
            slot.store(value.shuffle([min(lane, self.lanes - 1) for lane in range(start, start + lanes)]))
            start += lanes


class Routine:
    """A function that is being written. Its symbol comes from its text, so equal functions are emitted once."""

    def __init__(self, stem: str, attributes: str = "") -> None:
        self.stem = stem
        self.attributes = attributes
        self.parameters: list[str] = []
        self.definitions = {"metadata": _METADATA}
        # For each piece of the stack: its element, how many of those, and its alignment.
        self._slots: dict[str, tuple[str, int, int]] = {}
        self.lines: list[str] = []
        self._numbers = itertools.count()

    def fresh(self) -> str:
        return f"v{next(self._numbers)}"

    def write(self, line: str) -> None:
        self.lines.append(line)

    def assign(self, element: str, lanes: int, instruction: str) -> Register:
        result = Register(self, element, lanes, f"%{self.fresh()}")
        self.write(f"{result.text} = {instruction}")
        return result

    def parameter(self, element: str, lanes: int = 1) -> Register:
        register = Register(self, element, lanes, f"%{self.fresh()}")
        self.parameters.append(str(register))
        return register

    def pointer(self, element: str) -> Pointer:
        """The next parameter, an address."""
        return Pointer(self, element, self.parameter("ptr").text)

    def number(self, value: float, element: str = "i64", lanes: int = 1) -> Register:
        if element in _FLOATS:
            with np.errstate(over="ignore"):
                text = "0x" + struct.pack(">d", np.float32(value) if element == "float" else value).hex()
        else:
            text = str(int(value))
        return Register(self, element, lanes, text if lanes == 1 else f"splat ({element} {text})")

    def alike(self, *operands: Operand, lanes: int = 1) -> list[Register]:
        """The operands as registers of one type. Numbers alone are indexes."""
        registers = [each for each in operands if isinstance(each, Register)]
        element = registers[0].element if registers else "i64"
        lanes = max([lanes, *(each.lanes for each in registers)])
        return [
            each.broadcast(lanes) if isinstance(each, Register) else self.number(each, element, lanes)
            for each in operands
        ]

    def call(
        self, callee: str | Register, element: str, *arguments: Register | Pointer | int, lanes: int = 1
    ) -> Register:
        """Calls an address, or a function by name, which is declared unless it is defined. `element` may be `void`."""
        given = [
            each.address if isinstance(each, Pointer) else self.number(each) if isinstance(each, int) else each
            for each in arguments
        ]
        result = _type(element, lanes)
        if isinstance(callee, str) and callee not in self.definitions:
            self.definitions[callee] = f"declare {result} @{callee}({', '.join(each.type for each in given)}) nounwind"
        target = f"@{callee}" if isinstance(callee, str) else callee.convert("inttoptr", "ptr").text
        instruction = f"call {result} {target}({', '.join(map(str, given))})"
        if element != "void":
            return self.assign(element, lanes, instruction)
        self.write(instruction)
        return self.number(0)

    def use(self, finished: tuple[str, Mapping[str, str]]) -> str:
        """Takes in a function that has been finished, and gives its symbol."""
        self.definitions.update(finished[1])
        return finished[0]

    def copy(self, destination: Pointer, source: Pointer, size: Index) -> None:
        self.call("llvm.memcpy.p0.p0.i64", "void", destination, source, size, self.number(False, "i1"))

    def stack(self, element: str, count: int, alignment: int = 8) -> Pointer:
        slot = Pointer(self, element, f"%{self.fresh()}")
        self._slots[slot.text] = element, count, alignment
        return slot

    def enlarge(self, slot: Pointer, count: int) -> None:
        element, old, alignment = self._slots[slot.text]
        self._slots[slot.text] = element, max(old, count), alignment

    def variable(self, element: str, lanes: int = 1) -> Variable:
        room = lanes + -lanes % 8 if lanes > 8 else 1 << (lanes - 1).bit_length()
        sizes = [1 << bit for bit in reversed(range(room.bit_length())) if room >> bit & 1]
        return Variable([(self.stack(_type(element, size), 1).of(element), size) for size in sizes], lanes)

    def loop(self, count: Index, most: int = _LIKELY_TRIPS) -> Iterator[Register]:
        """Makes the body of a `for` statement that of a loop from 0. Lines may still be added before it meanwhile.

        LLVM gives the registers to the loops that it takes for the busiest, so it is told the `most` trips of each.
        """
        before, inside, latch, after, counter, following = (self.fresh() for _ in range(6))
        limit, outer, self.lines = self.alike(count)[0], self.lines, []
        yield (index := Register(self, "i64", 1, f"%{counter}"))
        body, self.lines = self.lines, outer
        self.write(f"br label %{before}\n{before}:")
        self.write(f"br {limit > 0}, label %{inside}, label %{after}\n{inside}:")
        self.lines += [f"{index.text} = phi i64 [0, %{before}], [%{following}, %{latch}]", *body]
        self.write(f"br label %{latch}\n{latch}:\n%{following} = add nuw nsw {index}, 1")
        goes_on = Register(self, "i64", 1, f"%{following}").differs(limit)
        odds = f'!{{!"branch_weights", i32 {max(min(most, _LIKELY_TRIPS) - 1, 1)}, i32 1}}'
        self.write(f"br {goes_on}, label %{inside}, label %{after}, !llvm.loop !9000, !prof {odds}\n{after}:")

    def repeat(self, condition: Callable[[], Register]) -> Iterator[None]:
        """Makes the body of a `for` statement that of a while loop."""
        head = self.fresh()
        self.write(f"br label %{head}\n{head}:")
        body, after = self._branch(condition())
        self.write(f"{body}:")
        yield
        self.write(f"br label %{head}, !llvm.loop !9000\n{after}:")

    @contextmanager
    def when(self, condition: Register, weights: str = "") -> Iterator[None]:
        body, after = self._branch(condition, weights)
        self.write(f"{body}:")
        yield
        self.write(f"br label %{after}\n{after}:")

    def rarely(self, condition: Register) -> AbstractContextManager[None]:
        return self.when(condition, _RARE)

    def either(self, condition: Register) -> Iterator[bool]:
        """Makes the body of a `for` statement both arms of a branch."""
        after = self.fresh()
        for label, side in zip(self._branch(condition), (True, False)):
            self.write(f"{label}:")
            yield side
            self.write(f"br label %{after}")
        self.write(f"{after}:")

    def leave(self, result: Register | None = None) -> None:
        """Returns. What is written next is never reached."""
        self.write(f"ret {result or 'void'}\n{self.fresh()}:")

    def return_if(self, condition: Register, result: Register | None = None) -> None:
        with self.rarely(condition):
            self.leave(result)

    def _branch(self, condition: Register, weights: str = "") -> tuple[str, str]:
        if_true, if_false = self.fresh(), self.fresh()
        self.write(f"br {condition}, label %{if_true}, label %{if_false}{weights}")
        return if_true, if_false

    def finish(self, result: Register | None = None, *, is_public: bool = False) -> tuple[str, dict[str, str]]:
        """The symbol, and the text of the function and of all that it needs. A public one is named by its stem."""
        slots = [
            f"{name} = alloca {element if count == 1 else f'[{count} x {element}]'}, align {alignment}"
            for name, (element, count, alignment) in self._slots.items()
        ]
        body = "\n".join([*slots, *self.lines, f"ret {result or 'void'}"])
        rest = f"({', '.join(self.parameters)}) nounwind {self.attributes} {{\n{body}\n}}"
        symbol = self.stem if is_public else f"{self.stem}.{hashlib.blake2b(rest.encode(), digest_size=10).hexdigest()}"
        text = f"define {'' if is_public else 'internal '}{result.type if result else 'void'} @{symbol}{rest}"
        return symbol, {**self.definitions, symbol: text}
