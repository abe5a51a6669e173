"""The function that a program becomes, with all that rules need to write it: memory, tensors and calls to Python."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from flowgraph.control.structured import Apply, Var
from flowgraph.exec.native import lanes, layout
from flowgraph.exec.native.library.emit import Function, Index, Pointer, Register, Variable, element_of
from flowgraph.exec.native.memory import Buffer, Memory, shared
from flowgraph.exec.native.shapes import Shape, TooLarge, dtype_of, shape_of
from flowgraph.exec.native.sweep import Place, Sweep
from flowgraph.exec.native.tensors import Held, Lazy, Listed, Stored, Tensor, Value, c_strides, is_small, register_type
from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import DType

# The function that calls Python for the site noted in memory. It returns whether an exception is pending.
CALL_PYTHON = "call_python"
_MOST_LINES = 12_000


class Code(Function):
    """It returns whether it failed. Its parameters are those made here, then the inputs' and results' addresses."""

    def __init__(self) -> None:
        super().__init__("run", "noinline")
        self.words, self.python_arguments = self.pointer("i64"), self.parameter("ptr")
        self.max_iterations, self.first_trip = self.parameter("i64"), self.parameter("i64")
        self.fuel = self.variable(self.parameter("i64"))
        self.memory = Memory()
        self.sites: list[layout.Site] = []
        # The owners of the addresses that are in the code.
        self.kept: list[object] = []
        self.declared_shapes: list[Shape | None] = []
        self.header_count = self.math_calls = 0
        # Where some variables are wanted in the end, so that they can be computed there.
        self.destinations: dict[Var, Stored] = {}
        # The loops being written, each with its iteration.
        self.loops: list[tuple[str, Register]] = []
        # About how many instructions have been written since the fuel was last charged.
        self.cost = 0
        self.has_spent = False
        self._word_count = layout.ARGUMENTS
        self._addresses: dict[str, Buffer | int] = {}
        (self.words + layout.NEXT_FUEL).store(0)

    def write(self, line: str) -> None:
        super().write(line)
        if len(self._lines) > _MOST_LINES:
            raise TooLarge(f"its code has more than {_MOST_LINES} instructions, which would take too long to compile")

    def lay_out(self) -> layout.Layout:
        """Places all memory, once the code is written."""
        headers = self._word_count
        words = headers + layout.HEADER_WORDS * self.header_count
        size = self.memory.place(8 * words)
        for name, place in self._addresses.items():
            offset = place.offset if isinstance(place, Buffer) else 8 * (headers + layout.HEADER_WORDS * place)
            self._slots.append(f"{name} = getelementptr i8, ptr {self.words.text}, i64 {offset}")
        return layout.Layout(headers, words, size, self.sites, self.declared_shapes)

    def _address(self, element: str, place: Buffer | int) -> Pointer:
        self._addresses[name := f"%{self.fresh()}"] = place
        return Pointer(self, element, name)

    def allocate(self, dtype: DType, shape: Shape) -> Stored:
        buffer = self.memory.allocate(math.prod(shape) * dtype.itemsize)
        return Stored(dtype, shape, self._address(element_of(dtype), buffer), c_strides(shape), frozenset({buffer}))

    def output(self, var: Var) -> Stored:
        """The memory for a variable that is about to be computed."""
        return self.destinations.get(var) or self.allocate(dtype_of(var), shape_of(var))

    def new_list(self, dtype: DType, shape: Shape) -> Listed:
        """A header of its own, which keeps its room from one use to the next."""
        self.header_count += 1
        return Listed(dtype, shape, self._address("i64", self.header_count - 1))

    def use(self, *values: Value) -> None:
        for value in values:
            self.memory.touch(value.buffers if isinstance(value, Stored) else ())

    def address_of(self, value: Value) -> Register:
        """The address of a list's header, or of a tensor's elements in C order."""
        value = value if isinstance(value, Listed) else self.contiguous(value)
        self.use(value)
        return Register(self, "ptr", 1, (value.header if isinstance(value, Listed) else value.pointer).text)

    def embedded(self, array: Array) -> Stored:
        """A constant in memory."""
        self.kept.append(array := array if array.flags.c_contiguous and array.flags.aligned else shared(array))
        pointer = Pointer(self, element_of(array.dtype), f"inttoptr (i64 {array.ctypes.data} to ptr)")
        return Stored(array.dtype, array.shape, pointer, c_strides(array.shape), is_view=True)

    def constant(self, array: Array) -> Tensor:
        if not is_small(array.shape):
            if array.size and not any(array.strides):
                return self.embedded(array.flat[:1]).view(array.shape, array.strides)
            return self.embedded(array)
        element = register_type(array.dtype)
        numbers = [self.number(each, element) for each in array.ravel().tolist()]
        groups = [[numbers[at] for at in span] for span in lanes.spans(array.size)]
        texts = [f"<{', '.join(map(str, group))}>" if group[1:] else group[0].text for group in groups]
        pieces = tuple(Register(self, element, len(group), text) for group, text in zip(groups, texts))
        return Held(array.dtype, array.shape, pieces, self.embedded(array))

    def held(self, tensor: Tensor) -> Held:
        """A small tensor in a register."""
        if isinstance(tensor, Held):
            return tensor
        assert isinstance(tensor, Stored)
        sweep = Sweep(self, tensor.shape, tensor)
        *outer, inner = sweep.axes
        rows = [tuple(zip(outer, row)) for row in np.ndindex(*(axis.size for axis in outer))]
        places = [
            Place((*row, (inner, span.start)), inner, len(span)) for row in rows for span in lanes.spans(inner.size)
        ]
        return Held(tensor.dtype, tensor.shape, lanes.regrouped(*(sweep.read(tensor, at) for at in places)), tensor)

    def stored(self, tensor: Tensor) -> Stored:
        if isinstance(tensor, Held) and tensor.source is not None:
            return tensor.source
        return tensor if isinstance(tensor, Stored) else self.copy(tensor)

    def contiguous(self, tensor: Tensor) -> Stored:
        stored = self.stored(tensor)
        return stored if stored.is_contiguous else self.copy(tensor)

    def reshaped(self, tensor: Tensor, shape: Shape) -> Tensor:
        if tensor.shape == shape:
            return tensor
        if isinstance(tensor, Held):
            source = tensor.source.reshaped(shape) if tensor.source and tensor.source.is_contiguous else None
            return Held(tensor.dtype, shape, tensor.pieces, source)
        return self.contiguous(tensor).reshaped(shape)

    def copy(self, tensor: Tensor) -> Stored:
        return self.store(self.allocate(tensor.dtype, tensor.shape), tensor)

    def store(self, destination: Stored, tensor: Tensor) -> Stored:
        """Writes a tensor, broadcast to the shape of a destination that it does not overlap."""
        if isinstance(tensor, Held) and tensor.size == destination.size and destination.is_contiguous:
            self.use(destination)
            for span, piece in zip(lanes.spans(tensor.size), tensor.pieces):
                (destination.pointer + span.start).store(piece.convert("zext", destination.pointer.element))
        elif destination.size:
            tensor = self.operand(tensor, destination.shape)
            sweep = Sweep(self, destination.shape, tensor, destination)
            self.cost += destination.size * (sweep.weight + 1) // 4
            # Short chains need more in flight to hide the cost of the loop.
            for place in sweep.places(sweep.axes, Place(), sweep.lanes * (2 if sweep.weight < 8 else 1)):
                sweep.write(destination, place, sweep.read(tensor, place))
        return destination

    def operand(self, tensor: Tensor, shape: Shape) -> Tensor:
        """A form that a pass over `shape` can read. What is lazy is not computed again for each repeat."""
        if isinstance(tensor, Held) and tensor.size == 1:
            return tensor
        return tensor if isinstance(tensor, Lazy) and tensor.size == math.prod(shape) else self.stored(tensor)

    def map(self, function: Callable[..., Register], dtype: DType, *operands: Tensor) -> Tensor:
        """An elementwise function of broadcast operands."""
        shape = np.broadcast_shapes(*(each.shape for each in operands))
        if is_small(shape):
            spread = [lanes.select(self.held(each).pieces, _repeats(each.shape, shape)) for each in operands]
            return Held(dtype, shape, lanes.apply(function, *spread))
        operands = tuple(self.operand(each, shape) for each in operands)
        weight = 1 + sum(each.weight for each in operands if isinstance(each, Lazy))
        return Lazy(dtype, shape, function, operands, weight)

    def scalar(self, tensor: Tensor) -> Register:
        """The only element of an integer tensor, as an index."""
        return self.held(tensor).register.convert("zext" if tensor.dtype.kind in "ub" else "sext", "i64")

    def memory_call(self, name: str, destination: Register, source: Register, count: Index) -> None:
        """`memcpy`, or `memset` with a byte for the source."""
        symbol = f"llvm.{name}.p0{'.p0' * (name == 'memcpy')}.i64"
        self.definitions[symbol] = f"declare void @{symbol}(ptr, {source.type}, i64, i1)"
        self.write(f"call void @{symbol}({destination}, {source}, {self.alike(count)[0]}, i1 false)")

    @contextmanager
    def rarely(self, condition: Register) -> Iterator[None]:
        cost = self.cost
        with self.when(condition.intrinsic("expect", False)):
            yield
        self.cost = cost

    def either(self, condition: Register) -> Iterator[bool]:
        """Makes the body of a `for` statement both arms of a branch."""
        after = self.fresh()
        for label, side in zip(self._branch(condition), (True, False)):
            self.write(f"{label}:")
            yield side
            self.write(f"br label %{after}")
        self.write(f"{after}:")

    def slot(self, element: str, count: int) -> Variable:
        """A variable that has no value yet."""
        return self.variable(Register(self, element, count, "undef"))

    @property
    def frames(self) -> tuple[str, ...]:
        return tuple(frame for frame, _ in self.loops)

    def spend(self, cost: Index) -> None:
        self.has_spent = True
        self.fuel.set(self.fuel.get() - cost)

    def poll(self, is_due: Register | bool = False) -> None:
        """Calls Python if the fuel has run out."""
        with self.rarely((self.fuel.get() < 0) | is_due):
            self.call_python(layout.Poll(self.frames))
            self.fuel.set((self.words + layout.NEXT_FUEL).load())

    def call_python(self, site: layout.Site, *operands: Register) -> None:
        """Returns from the function if Python raises, as it always does for a site that reports a failure."""
        numbers = [*(trip for _, trip in self.loops), *(each.convert("ptrtoint", "i64") for each in operands)]
        self._word_count = max(self._word_count, layout.ARGUMENTS + len(numbers))
        (self.words + layout.SITE).store(len(self.sites))
        self.sites.append(site)
        for position, number in enumerate(numbers, layout.ARGUMENTS):
            (self.words + position).store(number)
        failed = self.assign("i1", 1, f"call i1 @{CALL_PYTHON}({self.python_arguments})")
        is_final = isinstance(site, layout.Failure | layout.Stray)
        self.return_if(self.number(True, "i1") if is_final else failed, self.number(True, "i1"))

    def check(self, condition: Register, step: Apply, evidence: Mapping[int, Value] | None = None) -> None:
        """Unless the condition holds, the step's kernel is given the inputs in `evidence`, to say what is wrong."""
        evidence = evidence or {}
        with self.rarely(condition ^ True):
            self.call_python(
                layout.Failure(self.frames, step, tuple(evidence), len(evidence)),
                *map(self.address_of, evidence.values()),
            )


def _repeats(shape: Shape, within: Shape) -> list[int]:
    positions: list[int] = np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), within).ravel().tolist()
    return positions
