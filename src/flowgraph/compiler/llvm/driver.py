"""Writes the function that runs a program: its branches and loops, its small tensors, and the calls of its kernels."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

from flowgraph.compiler.expr import Expr, Tensor, holds, where
from flowgraph.compiler.forms import (
    Callback,
    Check,
    Count,
    Kernel,
    KernelCall,
    Nest,
    Share,
    Step,
    Store,
    TensorBlock,
    TensorBranch,
    TensorLoop,
    TensorProgram,
    statements_in,
    walk,
)
from flowgraph.compiler.llvm import runtime
from flowgraph.compiler.llvm.access import Held, Stored
from flowgraph.compiler.llvm.emit import Register, Routine, element_of, register_type
from flowgraph.compiler.llvm.runtime import ARRAY_WORDS, DATA, END, FUEL, REFERENCES, SHAPE
from flowgraph.compiler.llvm.statements import is_by_value, offset_of, write_kernel
from flowgraph.compiler.llvm.storage import Junction, Storage
from flowgraph.compiler.llvm.timing import Stopwatch
from flowgraph.compiler.nests.costs import cost
from flowgraph.compiler.rewriting import loads_in
from flowgraph.compiler.sites import Exhausted, Poll, Site
from flowgraph.compiler.target import ALIGNMENT, Target
from flowgraph.ir.arrays import Array

# Optimising a longer function takes time out of all proportion, so it is translated as it stands.
_MOST_OPTIMISED_LINES = 40_000
# So is one without a loop that makes so many calls, since nearly all its time goes into those.
_MANY_CALLS = 32
# A branch that costs more is charged only when it is taken.
_COSTLY_ARM = 256
_CALLBACK_COST = 10_000
# A run of fewer instructions ends before another thread could have taken over the interpreter.
_LONG_RUN = 10_000


class Module(NamedTuple):
    # The text of each function, by its symbol.
    definitions: dict[str, str]
    constants: list[Array]
    sites: list[Site]
    results: int
    # The room that `run` needs to describe them.
    result_words: int
    is_long: bool

    @property
    def text(self) -> str:
        return "\n".join(self.definitions.values())


def write_module(program: TensorProgram, target: Target, stopwatch: Stopwatch | None = None) -> Module:
    driver = _Driver(program, target, stopwatch)
    f, storage = driver.f, driver.storage
    storage.take_inputs(program.inputs)
    with stopwatch.whole(f, storage, program) if stopwatch else nullcontext():
        driver.block(program.block)
    words = storage.give_results(program.block.results)
    steps = list(walk(program.block))
    is_glue = (
        not any(isinstance(each, TensorLoop) for each in steps)
        and sum(isinstance(each, KernelCall) for each in steps) >= _MANY_CALLS
    )
    if is_glue or len(f.lines) > _MOST_OPTIMISED_LINES:
        f.attributes = "noinline optnone"
    texts = f.finish(f.number(runtime.DONE, "i32"), is_public=True)[1]
    is_long = driver.has_spent or driver.cost > _LONG_RUN
    return Module(texts, list(storage.constants.values()), storage.sites, len(program.block.results), words, is_long)


def _index_in(test: Expr) -> tuple[Expr, Expr] | None:
    """The index and the length, if it is `-length <= index < length`."""
    if test.op != "and" or (upper := test.args[1]).op != "lt":
        return None
    index, length = upper.args
    return (index, length) if length.is_tame and length.low >= 0 and test.args[0] is (index >= -length) else None


def _price_of_a_trip(loop: TensorLoop, program: TensorProgram) -> int | None:
    """About how many instructions it takes, if it has only small steps, none of which may have to copy a tensor."""
    steps = [*walk(loop.head), *walk(loop.body)]
    nests = [each for each in steps if isinstance(each, Nest)]
    may_copy = any(not (program.is_small(new) or new in program.in_place) for each in nests for new in each.sources)
    if may_copy or any(isinstance(each, TensorLoop | KernelCall | Callback) for each in steps):
        return None
    return 2 + sum(cost(each.body).high for each in nests)


class _Driver:
    def __init__(self, program: TensorProgram, target: Target, stopwatch: Stopwatch | None) -> None:
        self.stopwatch = stopwatch
        self.f, self.program = Routine("run"), program
        self.storage = Storage(self.f, program, target)
        self.kernels: dict[Kernel, str] = {}
        self.fuel = self.f.variable("i64")
        self.fuel.set(self.storage.context[FUEL])
        # About how many instructions have been written since the fuel was last charged.
        self.cost = 0
        self.has_spent = False

    def spend(self, cost: Register | int) -> None:
        self.has_spent = True
        self.fuel.set(self.fuel.get() - cost)

    def charge(self) -> None:
        self.spend(self.cost)
        self.cost = 0

    def poll(self, is_due: Register | bool = False) -> None:
        with self.f.rarely((self.fuel.get() < 0) | is_due):
            self.ask_host()

    def ask_host(self) -> None:
        with self.storage.level():
            self.storage.stop_if(self.storage.call_host(Poll(self.storage.frames), [], [], 0)[0])
        self.fuel.set(self.f.number(runtime.FULL_TANK))

    def block(self, block: TensorBlock) -> None:
        for position, step in enumerate(block.steps, 1):
            with self.stopwatch.around(step) if self.stopwatch else nullcontext():
                self.step(step)
            # Kernels of open sizes may each take long, but looking after each would bloat the code.
            if self.cost > runtime.FULL_TANK or (not position % 128 and self.has_spent):
                self.charge()
                self.poll()

    def step(self, step: Step) -> None:
        storage, f = self.storage, self.f
        match step:
            case Nest():
                self.nest(step)
            case KernelCall():
                self.call(step)
            case Share([output], source, offset):
                start = storage.pointer(source) + storage.value(offset)
                storage.places[output] = Stored(start.of(element_of(output.dtype)), storage.owner(source))
            case Count(tensor, change) if change > 0:
                storage.owner(tensor)[REFERENCES] += 1
            case Count(tensor):
                f.call(storage.context[runtime.RELEASE], "void", storage.context, storage.owner(tensor))
            case Check(test) if not holds(test):
                self.check(step)
            case Callback():
                self.callback(step)
            case TensorBranch():
                self.branch(step)
            case TensorLoop():
                self.loop(step)

    def fail_unless_met(self, step: Check) -> None:
        with self.f.rarely(self.storage.value(step.test) ^ True), self.storage.level():
            self.storage.call_host(step.site, list(map(self.storage.value, step.numbers)), step.inputs, 0)
            self.f.leave(self.f.number(runtime.FAILED, "i32"))

    def check(self, step: Check) -> None:
        """One comparison lets the usual index pass, and tells that it does not count from the end."""
        if (found := _index_in(step.test)) is None:
            return self.fail_unless_met(step)
        (index, length), storage, counted = found, self.storage, self.f.variable("i64")
        counted.set(given := storage.value(index))
        with self.f.rarely(given.instruction("icmp uge", size := storage.value(length))), storage.level():
            self.fail_unless_met(step)
            counted.set(given + size)
        storage.note(where(index < 0, index + length, index), counted.get())

    def room_for(self, step: Nest | KernelCall, output: Tensor) -> Stored:
        """Memory for an output, which holds the source's elements if it has one."""
        storage, f, source = self.storage, self.f, step.sources.get(output)
        if self.program.is_small(output):
            room = Stored(f.stack(element_of(output.dtype), output.fixed_size, ALIGNMENT))
            if source is not None:
                f.copy(
                    room.pointer,
                    storage.pointer(source),
                    storage.bytes_of(output).intrinsic("umin", storage.bytes_of(source)),
                )
            return room
        if source is not None and output in self.program.in_place:
            return Stored(storage.pointer(source), storage.owner(source))
        site = storage.number_of(Exhausted(step.node))
        if source is None:
            return storage.allocate(output, site)
        old, size, result = (
            Stored(storage.pointer(source), storage.owner(source)),
            storage.bytes_of(output),
            Junction(storage, output),
        )
        assert old.owner is not None
        result.put(old)
        is_taken = old.owner[REFERENCES].differs(1) | size.instruction("icmp ugt", old.owner[END] - old.pointer.word)
        with f.rarely(is_taken), storage.level():
            arguments = storage.context, size, site, old.owner, old.pointer, storage.bytes_of(source)
            result.put(storage.stored_in(f.call(storage.context[runtime.REALLOCATE], "ptr", *arguments), output))
            self.spend(size >> 4)
        return result.take()  # type: ignore[return-value]

    def nest(self, step: Nest) -> None:
        storage = self.storage
        stores = [each for each in statements_in(step.body) if isinstance(each, Store)]
        # A small output goes through memory only if the places that are written, or read, are not known.
        irregular = {
            each.data for each in loads_in(value for each in stores for value in (each.value, *each.place.args))
        }
        irregular |= {e.place.data for e in stores if offset_of(e.place).op != "const" or not holds(e.place.args[0])}
        is_plain = len(stores) == len(step.body) and all(isinstance(each, Store) for each in step.body)
        for output in step.outputs:
            if is_plain and self.program.is_small(output) and output not in irregular and output not in step.sources:
                nothing = self.f.number(0, register_type(output.dtype)), 0
                storage.places[output] = Held([nothing] * output.fixed_size)
            else:
                storage.places[output] = self.room_for(step, output)
                storage.changing.add(output)
        storage.statements(step.body)
        self.finish(step.outputs)
        self.cost += cost(step.body).high

    def finish(self, outputs: Sequence[Tensor]) -> None:
        self.storage.changing.difference_update(outputs)
        for output in outputs:
            if self.program.is_small(output) and isinstance(place := self.storage.places[output], Stored):
                self.storage.places[output] = self.storage.loaded(output, place.pointer)

    def call(self, step: KernelCall) -> None:
        storage, kernel = self.storage, step.kernel
        if kernel not in self.kernels:
            self.kernels[kernel] = self.f.use(write_kernel(kernel))
        for output in step.outputs:
            storage.places[output] = self.room_for(step, output)
        pairs = zip(kernel.parameters, step.arguments)
        arguments = [
            storage.value(given[()]) if is_by_value(kernel, own) else storage.pointer(given) for own, given in pairs
        ]
        if kernel.is_shared:
            storage.share(self.kernels[kernel], arguments, storage.value(step.cost))
        else:
            self.f.call(self.kernels[kernel], "void", *arguments)
        self.finish(step.outputs)
        if step.cost.op == "const":
            self.cost += min(step.cost.low, 2 * runtime.FULL_TANK)
        else:
            self.spend(storage.value(step.cost))

    def callback(self, step: Callback) -> None:
        storage, f = self.storage, self.f
        site = storage.number_of(Exhausted(getattr(getattr(step.site, "step", None), "culprit", None)))
        keys, arrays = ([each for each in step.results if each.dtype.hasobject is flag] for flag in (True, False))
        storage.places.update({each: storage.allocate(each, site) for each in keys})
        failed, described = storage.call_host(
            step.site, [storage.pointer(each).word for each in keys], step.inputs, len(arrays)
        )
        storage.stop_if(failed)
        for position, result in enumerate(arrays):
            array = described + position * ARRAY_WORDS
            for axis, size in enumerate(result.shape):
                if isinstance(size, Expr):
                    storage.places[size.data] = Held.of([array[SHAPE].pointer("i64")[axis]])
            data = array[DATA].pointer(element_of(result.dtype))
            if self.program.is_small(result):
                storage.places[result] = Held(storage.loaded(result, data).picks)
            else:
                storage.places[result] = storage.allocate(result, site)
                f.copy(storage.pointer(result), data, storage.bytes_of(result))
        self.cost += _CALLBACK_COST

    def branch(self, step: TensorBranch) -> None:
        storage, meetings = self.storage, [Junction(self.storage, each) for each in step.outputs]
        for side in self.f.either(storage.value(step.test)):
            arm, before, self.cost = step.then if side else step.otherwise, self.cost, 0
            with storage.level():
                self.block(arm)
                storage.send(meetings, arm.results)
            if self.cost > _COSTLY_ARM:
                self.charge()
            self.cost += before
        storage.places.update(zip(step.outputs, [each.take() for each in meetings]))

    def loop(self, step: TensorLoop) -> None:
        storage, f = self.storage, self.f
        meetings, trips, is_counted = (
            [Junction(storage, each) for each in step.carried],
            f.variable("i64"),
            step.frame is not None,
        )
        storage.send(meetings, step.initial)
        trips.set(f.number(0) if storage.loops else storage.context[runtime.FIRST_TRIP])
        limit, outer, before, self.cost = storage.context[runtime.MAX_ITERATIONS], storage.loops, self.cost, 0

        # A loop whose trips all cost the same pays as it ends, and has one alarm for its limit and for its next poll.
        price, alarm, start = _price_of_a_trip(step, self.program), f.variable("i64"), trips.get()

        def next_alarm(period: int) -> Register:
            return (trips.get() + period).at_most(limit) if is_counted else trips.get() + period

        if price:
            first = next_alarm(runtime.FULL_TANK // price)
            alarm.set(first if outer else (self.fuel.get() < 0).where(-1, first))

        def head() -> Register:
            storage.places.update(zip(step.carried, [each.take() for each in meetings]))
            storage.loops = outer if step.frame is None else [*outer, (step.frame, trips.get())]
            if price:
                with f.rarely(trips.get() > alarm.get()):
                    self.ask_host()
                    alarm.set(next_alarm(runtime.FULL_TANK // price))
            else:
                self.poll(trips.get() > limit if is_counted else False)
            self.block(step.head)
            return storage.value(step.test)

        for _ in f.repeat(head):
            before += self.cost
            with storage.level():
                self.block(step.body)
                storage.send(meetings, step.body.results)
                trips.set(trips.get() + (1 if step.trips_made is None else storage.value(step.trips_made[()])))
            self.cost += 2
            if not price:
                self.charge()
        if price:
            self.spend((trips.get() - start) * price)
        storage.loops, self.cost = outer, before
        self.block(step.end)
        storage.places.update(zip(step.outputs, map(storage.as_result, step.outputs, step.end.results)))
