"""Where the tensors of a run lie, and how they pass between blocks, and to and from the host."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Tensor
from flowgraph.compiler.forms import TensorProgram
from flowgraph.compiler.llvm import runtime
from flowgraph.compiler.llvm.access import Held, Stored, from_memory
from flowgraph.compiler.llvm.emit import Pointer, Register, Routine, element_of, register_type
from flowgraph.compiler.llvm.runtime import ARRAY_WORDS, BYTES, DATA, DTYPE, OWNER, RANK, SHAPE
from flowgraph.compiler.llvm.statements import CodeWriter
from flowgraph.compiler.sites import Exhausted, Site
from flowgraph.compiler.target import ALIGNMENT, Target
from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import BOOL, INT64, code_of


class Storage(CodeWriter):
    def __init__(self, f: Routine, program: TensorProgram, target: Target) -> None:
        super().__init__(f)
        self.program, self.target = program, target
        self.context, self._table, self._inputs, self._results = (f.pointer("i64") for _ in range(4))
        self.borrowed = self.context + runtime.BORROWED
        self.constants: dict[Tensor, Array] = {}
        self._positions: dict[Tensor, int] = {}
        self.sites: list[Site] = []
        # The loops being written, each with its trip.
        self.loops: list[tuple[str, Register]] = []
        self._exchange = f.stack("i64", 0)
        self.team["threads"] = self.context[runtime.THREADS]

    @property
    def frames(self) -> tuple[str, ...]:
        return tuple(frame for frame, _ in self.loops)

    def number_of(self, site: Site) -> int:
        self.sites.append(site)
        return len(self.sites) - 1

    def stop_if(self, condition: Register, status: int = runtime.FAILED) -> None:
        self.f.return_if(condition, self.f.number(status, "i32"))

    # Where tensors lie.

    def place(self, tensor: Tensor) -> Held | Stored:
        if tensor.constant is None:
            return self.places[tensor]
        self.constants[tensor] = tensor.constant
        position = self._positions.setdefault(tensor, len(self._positions))
        return Stored(self._table[position].pointer(element_of(tensor.dtype)), self.borrowed)

    def pointer(self, tensor: Tensor) -> Pointer:
        if (place := self.place(tensor)).pointer is not None:
            return place.pointer
        assert isinstance(place, Held)
        return self._written(tensor, self.f.stack(element_of(tensor.dtype), len(place.picks), ALIGNMENT))

    def _written(self, tensor: Tensor, room: Pointer) -> Pointer:
        for span, piece in zip(self.spans(tensor), self.pieces(tensor)):
            (room + span.start).store(piece.convert("zext", room.element))
        return room

    def owner(self, tensor: Tensor) -> Pointer:
        place = self.places.get(tensor)
        return place.owner if isinstance(place, Stored) and place.owner is not None else self.borrowed

    def spans(self, tensor: Tensor) -> list[range]:
        return self.target.pieces(tensor.fixed_size)

    def pieces(self, tensor: Tensor) -> list[Register]:
        return [self.value(tensor.flat(expr.number(np.array(span))), len(span)) for span in self.spans(tensor)]

    def loaded(self, tensor: Tensor, pointer: Pointer) -> Held:
        pieces = [(pointer + span.start).load(len(span)) for span in self.spans(tensor)]
        return Held.of([from_memory(each, tensor.dtype == BOOL) for each in pieces], pointer)

    def bytes_of(self, tensor: Tensor) -> Register:
        """A product that is too large stays too large."""
        f, open_sizes = self.f, [each for each in tensor.shape if not isinstance(each, int)]
        fixed = tensor.dtype.itemsize * math.prod(each for each in tensor.shape if isinstance(each, int))
        total = f.number(min(fixed, 1 << 62))
        for position, size in enumerate(open_sizes):
            if position or fixed > 1 << 16:
                total = f.call("llvm.umul.fix.sat.i64", "i64", total, self.size(size), f.number(0, "i32"))
            else:
                total *= self.size(size)
        return total

    def stored_in(self, block: Register, tensor: Tensor) -> Stored:
        self.stop_if(block.equals(Register(self.f, "ptr", 1, "null")))
        owner = block.pointer("i64")
        return Stored((owner + runtime.HEADER_WORDS).of(element_of(tensor.dtype)), owner)

    def allocate(self, tensor: Tensor, site: int) -> Stored:
        block = self.f.call(self.context[runtime.ALLOCATE], "ptr", self.context, self.bytes_of(tensor), site)
        return self.stored_in(block, tensor)

    def as_result(self, variable: Tensor, tensor: Tensor) -> Held | Stored:
        """A tensor in the form that a variable has. One of open sizes needs memory even while it is small."""
        if self.program.is_small(variable):
            return Held.of(self.pieces(tensor))
        if tensor.constant is not None or not self.program.is_small(tensor):
            return Stored(self.pointer(tensor), self.owner(tensor))
        room = self.allocate(tensor, self.number_of(Exhausted(None)))
        self._written(tensor, room.pointer)
        return room

    def send(self, meetings: Sequence[Junction], tensors: Sequence[Tensor]) -> None:
        for meeting, tensor in zip(meetings, tensors):
            meeting.put(self.as_result(meeting.tensor, tensor))

    # The border.

    def take_inputs(self, inputs: Sequence[Tensor]) -> None:
        """Binds the sizes, and returns at once unless the inputs are those that the program was made for."""
        for position, tensor in enumerate(inputs):
            array = self._inputs + position * ARRAY_WORDS
            self.stop_if(array[RANK].differs(tensor.ndim), runtime.OTHER_INPUTS)
            for axis, size in enumerate(tensor.shape):
                given = array[SHAPE].pointer("i64")[axis]
                if isinstance(size, int) or size.data in self.places:
                    self.stop_if(given.differs(self.size(size)), runtime.OTHER_INPUTS)
                else:
                    self.stop_if(given < size.low, runtime.OTHER_INPUTS)
                    self.places[size.data] = Held.of([given])
            data = array[DATA].pointer(element_of(tensor.dtype))
            if tensor.constant is not None:
                for at, byte in enumerate(tensor.constant.tobytes()):
                    self.stop_if(data.of("i8")[at].differs(byte), runtime.OTHER_INPUTS)
            elif tensor.dtype.hasobject:
                self.places[tensor] = Stored(data.load().pointer("i64"), self.borrowed)
            elif self.program.is_small(tensor):
                self.places[tensor] = self.loaded(tensor, data)
            elif tensor in self.program.donated:
                self.places[tensor] = Stored(data, owner := array[OWNER].pointer("i64"))
                owner[runtime.END] = data.word + self.bytes_of(tensor)
            else:
                self.places[tensor] = Stored(data, self.borrowed)

    def _describe(self, arrays: Pointer, tensors: Sequence[Tensor], start: int) -> int:
        """Their shapes, and the elements of those in registers, go to the words from `start` on. Gives their end."""
        for position, tensor in enumerate(tensors):
            array, shape = arrays + position * ARRAY_WORDS, arrays + start
            for axis, size in enumerate(tensor.shape):
                shape[axis] = self.size(size)
            start += tensor.ndim
            if tensor.dtype.hasobject:
                (data := arrays + start).store(self.pointer(tensor).word)
                start += 1
            elif self.program.is_small(tensor) and tensor.constant is None:
                data = self._written(tensor, (arrays + start).of(element_of(tensor.dtype)))
                start += (tensor.fixed_size * tensor.dtype.itemsize + 7) // 8
            else:
                data = self.pointer(tensor)
            array[DTYPE], array[RANK] = code_of(INT64 if tensor.dtype.hasobject else tensor.dtype), tensor.ndim
            array[SHAPE], array[DATA], array[OWNER] = shape.word, data.word, self.owner(tensor).word
            array[BYTES] = self.bytes_of(tensor)
        return start

    def give_results(self, results: Sequence[Tensor]) -> int:
        """Gives the number of words that they take."""
        return self._describe(self._results, results, len(results) * ARRAY_WORDS)

    def share(self, kernel: str, arguments: Sequence[Register | Pointer], cost: Register) -> None:
        self.f.enlarge(words := self._exchange, len(arguments))
        for position, each in enumerate(arguments):
            words[position] = each.address if isinstance(each, Pointer) else each
        function = Register(self.f, "ptr", 1, f"@{kernel}")
        self.f.call(self.context[runtime.SHARE], "void", self.team["threads"], function, words, cost)

    def call_host(
        self, site: Site, numbers: Sequence[Register], inputs: Sequence[Tensor], outputs: int
    ) -> tuple[Register, Pointer]:
        """Whether the run must end, and the descriptions of the outputs."""
        words, numbers = self._exchange, [*(trip for _, trip in self.loops), *numbers]
        end = self._describe(words, inputs, (len(inputs) + outputs) * ARRAY_WORDS)
        for position, number in enumerate(numbers, end):
            words[position] = number
        self.f.enlarge(words, end + len(numbers))
        arguments = self.context, self.number_of(site), words + end, len(numbers), words, len(inputs), outputs
        return self.f.call(self.context[runtime.HOST], "i1", *arguments), words + len(inputs) * ARRAY_WORDS


class Junction:
    """The variables through which a tensor comes from several places."""

    def __init__(self, storage: Storage, tensor: Tensor) -> None:
        self.tensor, self._is_small = tensor, storage.program.is_small(tensor)
        self._spans = storage.spans(tensor) if self._is_small else []
        self._variables = [storage.f.variable(register_type(tensor.dtype), len(span)) for span in self._spans]
        self._variables += [] if self._is_small else [storage.f.variable("ptr"), storage.f.variable("ptr")]

    def put(self, place: Held | Stored) -> None:
        if isinstance(place, Held):
            registers = list(map(place.vector, self._spans))
        else:
            registers = [each.address for each in place if each is not None]
        for variable, register in zip(self._variables, registers, strict=True):
            variable.set(register)

    def take(self) -> Held | Stored:
        registers = [each.get() for each in self._variables]
        if self._is_small:
            return Held.of(registers)
        return Stored(registers[0].pointer(element_of(self.tensor.dtype)), registers[1].pointer("i64"))
