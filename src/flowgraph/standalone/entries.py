"""The functions that a program calls. They are the compiled code's host, as `exec.native` is under Python.

A session is a context with more words. A run that succeeds copies its outputs and variables into the spare one of two
banks, and swaps them. Large ones keep their blocks instead, out of the context's care. So those of the last run can be
its inputs, and a run that fails leaves them as they were.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from flowgraph.capi.table import DTYPES, Code
from flowgraph.compiler.expr import MOST_ELEMENTS
from flowgraph.compiler.llvm import machine, runtime, team
from flowgraph.compiler.llvm.emit import Index, Pointer, Register, Routine
from flowgraph.compiler.llvm.runtime import ARRAY_WORDS, BYTES, DATA, OWNER, RANK, SHAPE
from flowgraph.compiler.sites import Exhausted, Site
from flowgraph.compiler.target import ALIGNMENT
from flowgraph.exec.limits import MOST_THREADS
from flowgraph.ir.dtypes import name_of
from flowgraph.ops.draws import WORDS
from flowgraph.standalone import messages, system
from flowgraph.standalone.data import DataBlock
from flowgraph.standalone.platforms import Platform
from flowgraph.standalone.ports import ArrayPort
from flowgraph.standalone.translation import Translated

_SITES, _STATUS, _SUITS_CPU, _CANCELLED, _TIMEOUT, _DEADLINE, _RUNS, _BANK, _BANK_BYTES, _SPARE, _SPARE_BYTES, _TEXT = (
    range(runtime.CONTEXT_WORDS, runtime.CONTEXT_WORDS + 12)
)
# The descriptions of all that the code takes. The words of the draws, the blocks that are kept, and the results follow.
_ARGUMENTS = _TEXT + 1 + messages.MOST_BYTES // 8
# The words of an `fg_array`. The first holds its dtype and its rank.
_ITS_SHAPE, _ITS_DATA, _ITS_WORDS = 1, 2, 3
# Where a draw has its seed, and the number of the run.
_SEED, _RUN = 0, 3
_NO_LIMIT = 1 << 62
# A bank may be so much larger than it need be.
_SLACK = 1 << 20
_MOST_COPIED = 1 << 10

Finished = tuple[str, Mapping[str, str]]


def object_code(name: str, model: Translated, platform: Platform) -> bytearray:
    writer = _Entries(name, model, platform)
    definitions = runtime.definitions(platform.cpu, platform.system == "linux")
    for number, version in enumerate(model.versions):
        own = dict(version.module.definitions)
        definitions |= {f"run.{number}": own.pop("run").replace("@run(", f"@run.{number}(", 1)} | own
    public = dict(writer.functions())
    for each in public.values():
        definitions = {**each, **definitions}
    definitions |= system.definitions(platform)
    # Nothing else is visible, so that several models can be linked into one program.
    text = "\n".join(each if symbol in public else _internal(each) for symbol, each in definitions.items())
    return writer.data.written_into(
        machine.object_code(f"{text}\n{writer.data.definition()}", platform.cpu, platform.triple)
    )


def _internal(definition: str) -> str:
    return re.sub(r"\A(define|@\S+ =) (?!internal|private)", r"\1 internal ", definition)


def _code_of(port: ArrayPort) -> int:
    return DTYPES[name_of(port.tensor.dtype)]


def _is_null(pointer: Pointer) -> Register:
    return pointer.word.equals(0)


def _keeps_block(array: Pointer) -> Register:
    return (array[BYTES] > _MOST_COPIED) & array[OWNER].pointer("i64")[runtime.REFERENCES].equals(1)


def _aligned(size: Register) -> Register:
    return (size + ALIGNMENT - 1) & -ALIGNMENT


class _Entries:
    def __init__(self, name: str, model: Translated, platform: Platform) -> None:
        self.name, self.model, self.platform, self.data = name, model, platform, DataBlock()
        self.attributes = system.baseline(platform)
        self.first_draw = _ARGUMENTS + ARRAY_WORDS * (len(model.inputs) + len(model.variables) + len(model.draws))
        self.first_block, self.kept = (
            self.first_draw + WORDS * len(model.draws),
            len(model.outputs) + len(model.variables),
        )
        self.first_result = self.first_block + self.kept
        self.words = self.first_result + max(each.module.result_words for each in model.versions)

    def functions(self) -> Iterator[Finished]:
        yield from (self.new(), self.free(), self.reset(), self.run(), self.error())
        yield from (self.set_threads(), self.set_limits(), self.cancel())
        yield from self.listing("input", self.model.inputs)
        yield from self.listing("output", self.model.outputs)

    def entry(self, stem: str, if_null: Code | None = None) -> tuple[Routine, Pointer]:
        """A function whose first parameter is a session."""
        f = Routine(f"{self.name}_{stem}", self.attributes)
        session = f.pointer("i64")
        f.return_if(_is_null(session), None if if_null is None else f.number(if_null, "i32"))
        return f, session

    def template(self, f: Routine, text: str) -> Pointer:
        return Pointer(f, "i8", self.data.add(messages.encoded(text)))

    def say(self, f: Routine, session: Pointer, template: Pointer, numbers: Pointer, arrays: Pointer) -> None:
        f.call(f.use(messages.append(self.attributes)), "void", session + _TEXT, template, numbers, arrays)

    def refuse(
        self,
        f: Routine,
        session: Pointer,
        condition: Register,
        text: str,
        code: Code = Code.INVALID_ARGUMENT,
        *numbers: Index,
    ) -> None:
        """Returns the code if the condition holds. The shapes in the text are those of the arguments."""
        with f.rarely(condition):
            words = f.stack("i64", len(numbers))
            for position, each in enumerate(numbers):
                words[position] = each
            self.say(f, session, self.template(f, text), words, session + _ARGUMENTS)
            f.leave(f.number(code, "i32"))

    def new(self) -> Finished:
        f, model = Routine(f"{self.name}_new", self.attributes), self.model
        session = runtime.open_context(f, Register(f, "ptr", 1, f"@{f.use(self.host())}"), self.words)
        f.return_if(_is_null(session), session.address)
        system.mind_forks(f, self.platform)
        session[_SUITS_CPU] = system.suits_cpu(f, self.platform).convert("zext", "i64")
        session[runtime.MAX_ITERATIONS], session[runtime.FUEL] = _NO_LIMIT, runtime.FULL_TANK
        f.call(f.use(self.set_threads()), "void", session, f.number(0, "i32"))
        for position, (has_seed, words) in enumerate(model.draws):
            draw = session + self.first_draw + position * WORDS
            for at, word in enumerate(words):
                draw[at] = word if has_seed or at != _SEED else 0
            array = self.argument(session, len(model.inputs) + len(model.variables) + position)
            self.describe(array, [WORDS], draw)
        f.call(f.use(self.reset()), "void", session)
        return f.finish(session.address, is_public=True)

    def argument(self, session: Pointer, position: Index) -> Pointer:
        return session + _ARGUMENTS + position * ARRAY_WORDS

    def describe(self, array: Pointer, shape: Sequence[int], data: Pointer) -> None:
        sizes = Pointer(array.function, "i64", self.data.words(shape))
        array[RANK], array[SHAPE], array[DATA] = len(shape), sizes.address, data.address

    def reset(self) -> Finished:
        f, session = self.entry("reset")
        for position, value in enumerate(self.model.variables, len(self.model.inputs)):
            self.describe(self.argument(session, position), value.shape, Pointer(f, "i8", self.data.array(value)))
        for position, (has_seed, _) in enumerate(self.model.draws):
            if not has_seed:
                f.call("getentropy", "i32", session + self.first_draw + position * WORDS + _SEED, 8)
        session[_RUNS] = 0
        return f.finish(is_public=True)

    def give_back(self, f: Routine, session: Pointer) -> None:
        """The blocks that the results of the last run have kept."""
        for position in f.loop(self.kept):
            with f.when((block := session[position + self.first_block]).differs(0)):
                runtime.own(f, session, block.pointer("i64"))
                f.call(session[runtime.RELEASE], "void", session, block.pointer("i64"))

    def free(self) -> Finished:
        f, session = self.entry("free")
        self.give_back(f, session)
        runtime.end_run(f, session, f.number(True, "i1"))
        for each in (session[_BANK].pointer("i8"), session[_SPARE].pointer("i8"), session):
            f.call("free", "void", each)
        return f.finish(is_public=True)

    def error(self) -> Finished:
        f = Routine(f"{self.name}_error", self.attributes)
        session = f.pointer("i64")
        absent = self.template(f, f"The session is NULL, as {self.name}_new gives it if {messages.NO_MEMORY}.")
        return f.finish(_is_null(session).where(absent.address, (session + _TEXT + 1).address), is_public=True)

    def set_threads(self) -> Finished:
        f, session = self.entry("set_threads")
        session[runtime.THREADS] = wanted = f.parameter("i32").convert("sext", "i64")
        with f.when(wanted < 1):
            session[runtime.THREADS] = system.cores(f, self.platform)
        session[runtime.THREADS] = session[runtime.THREADS].at_least(1).at_most(MOST_THREADS)
        return f.finish(is_public=True)

    def set_limits(self) -> Finished:
        f, session = self.entry("set_limits")
        seconds, trips = f.parameter("double"), f.parameter("i64")
        nanoseconds = (seconds > 0).where((seconds * 1e9).at_least(1).at_most(1e18), 0)
        session[_TIMEOUT] = nanoseconds.convert("fptosi", "i64")
        session[runtime.MAX_ITERATIONS] = (trips > 0).where(trips.at_most(_NO_LIMIT), _NO_LIMIT)
        return f.finish(is_public=True)

    def cancel(self) -> Finished:
        f, session = self.entry("cancel")
        team.change("xchg", session + _CANCELLED, 1)
        return f.finish(is_public=True)

    def is_cancelled(self, f: Routine, session: Pointer) -> Register:
        """A request stops one run."""
        with f.rarely(is_set := team.read(session + _CANCELLED).differs(0)):
            team.change("xchg", session + _CANCELLED, 0)
        return is_set

    def listing(self, side: str, ports: Sequence[ArrayPort]) -> Iterator[Finished]:
        f = Routine(f"{self.name}_{side}_count", self.attributes)
        yield f.finish(f.number(len(ports), "i32"), is_public=True)
        f, data = Routine(f"{self.name}_{side}", self.attributes), self.data
        fields = [
            [f"ptr {data.add(each.name.encode(errors='backslashreplace') + bytes(1))}", f"i32 {_code_of(each)}",
             f"i32 {len(each.sizes)}", f"ptr {data.words(each.sizes)}"]
            for each in ports
        ]  # fmt: skip
        table = Pointer(f, "ptr", data.addresses([*map(data.table, fields), "null"]))
        yield f.finish(table[f.parameter("i32").convert("zext", "i64").at_most(len(ports))], is_public=True)

    def site(self, site: Site) -> str:
        code, text = messages.of_site(site)
        return self.data.add(bytes([code]) + messages.encoded(text))

    def host(self) -> Finished:
        f = Routine("host", self.attributes)
        session, site, numbers, count = f.pointer("i64"), f.parameter("i64"), f.pointer("i64"), f.parameter("i64")
        arrays, _, _ = f.pointer("i64"), f.parameter("i64"), f.parameter("i64")
        entry = session[_SITES].pointer("i64")[site].pointer("i8")

        def stop_if(condition: Register, code: Index, start: str) -> None:
            with f.rarely(condition):
                session[_STATUS] = code
                for template in (self.template(f, start), entry + 1):
                    self.say(f, session, template, numbers, arrays)
                f.leave(f.number(True, "i1"))

        stop_if(entry[0].differs(Code.OK), entry[0].convert("zext", "i64"), "")
        with f.when(count > 0):
            is_over = numbers[count - 1] > session[runtime.MAX_ITERATIONS]
            stop_if(is_over, Code.RESOURCE_EXHAUSTED, "A loop passed max_iterations")
        stop_if(self.is_cancelled(f, session), Code.CANCELLED, "The run was cancelled")
        with f.when(session[_TIMEOUT] > 0):
            stop_if(team.nanoseconds(f) > session[_DEADLINE], Code.DEADLINE_EXCEEDED, "The run hit its timeout")
        return f.finish(f.number(False, "i1"))

    def take_input(self, f: Routine, session: Pointer, position: int, given: Pointer) -> None:
        port, array = self.model.inputs[position], self.argument(session, position)
        start, invalid = f"The input {port.name!r} must be {port.type}, but", Code.INVALID_ARGUMENT
        dtype, rank = (given.of("i32")[at].convert("sext", "i64") for at in range(2))
        text = f"{start} its dtype is {messages.number(0)} in place of {_code_of(port)}."
        self.refuse(f, session, dtype.differs(_code_of(port)), text, invalid, dtype)
        text = f"{start} its rank is {messages.number(0)}.{port.advice}"
        self.refuse(f, session, rank.differs(len(port.sizes)), text, invalid, rank)
        array[RANK], array[SHAPE], array[DATA] = rank, given[_ITS_SHAPE], given[_ITS_DATA]
        shape, is_wrong, is_empty, room = (
            array[SHAPE].pointer("i64"),
            *[f.number(False, "i1")] * 2,
            f.number(1, "double"),
        )
        if port.sizes:
            self.refuse(f, session, _is_null(shape), f"{start} its shape is NULL.")
        for axis, wanted in enumerate(port.sizes):
            size = shape[axis]
            is_wrong, is_empty = (
                is_wrong | (size < 0 if wanted < 0 else size.differs(wanted)),
                is_empty | size.equals(0),
            )
            room *= size.at_least(1).convert("sitofp", "double")
        self.refuse(f, session, is_wrong | (room > MOST_ELEMENTS), f"{start} its shape is {messages.shape(position)}.")
        self.refuse(f, session, array[DATA].equals(0) & (is_empty ^ True), f"{start} its data is NULL.")
        # Code may read an element that it will not use, even of an empty input.
        array[DATA] = is_empty.where(Pointer(f, "i8", self.data.add(bytes(ALIGNMENT), ALIGNMENT)).word, array[DATA])

    def run(self) -> Finished:
        (f, session), model = self.entry("run", Code.INVALID_ARGUMENT), self.model
        inputs, outputs, status = f.pointer("i64"), f.pointer("i64"), f.variable("i32")
        session[_TEXT], session[_TEXT + 1] = 0, 0
        text = f"This library needs a CPU with {system.needs(self.platform)}. Compile it with another `--cpu`."
        self.refuse(f, session, session[_SUITS_CPU].equals(0), text, Code.FAILED_PRECONDITION)
        for side, ports, given in (("inputs", model.inputs, inputs), ("outputs", model.outputs, outputs)):
            if ports:
                self.refuse(f, session, _is_null(given), f"`{side}` is NULL. Give an array of {len(ports)}.")
        for position in range(len(model.inputs)):
            self.take_input(f, session, position, inputs + position * _ITS_WORDS)
        self.refuse(f, session, self.is_cancelled(f, session), "The run was cancelled.", Code.CANCELLED)
        with f.rarely(session[_TIMEOUT] > 0):
            session[_DEADLINE] = team.nanoseconds(f) + session[_TIMEOUT]
        for position in range(len(model.draws)):
            session[self.first_draw + position * WORDS + _RUN] = session[_RUNS]
        session[_RUNS] += 1
        status.set(f.number(runtime.OTHER_INPUTS, "i32"))
        with system.usual_floats(f, self.platform):
            for number, (_, module, *_) in enumerate(model.versions):
                with f.when(status.get().equals(runtime.OTHER_INPUTS)):
                    session[_SITES] = Register(f, "ptr", 1, self.data.addresses(list(map(self.site, module.sites))))
                    constants = Pointer(f, "ptr", self.data.addresses(list(map(self.data.array, module.constants))))
                    arguments = session, constants, session + _ARGUMENTS, session + self.first_result
                    status.set(f.call(f"run.{number}", "i32", *arguments))
        shapes = ", ".join(messages.shape(position) for position in range(len(model.inputs)))
        text = f"The library has no code for inputs of the sizes {shapes}: {model.gap}."
        self.refuse(f, session, status.get().equals(runtime.OTHER_INPUTS), text)
        with f.when(status.get().equals(runtime.DONE)):
            session[_STATUS] = f.call(f.use(self.keep()), "i32", session, outputs).convert("zext", "i64")
        runtime.end_run(f, session, session[_STATUS].differs(Code.OK))
        return f.finish(session[_STATUS].convert("trunc", "i32"), is_public=True)

    def keep(self) -> Finished:
        """Moves the results into a bank, and describes them to the caller and to the next run."""
        f, model = Routine("keep", self.attributes), self.model
        session, outputs, end = f.pointer("i64"), f.pointer("i64"), f.variable("i64")
        results, count = session + self.first_result, len(model.outputs)
        end.set(f.number(ALIGNMENT))
        for position in f.loop(self.kept):
            array = results + position * ARRAY_WORDS
            end.set(end.get() + _keeps_block(array).where(0, _aligned(array[BYTES])) + _aligned(array[RANK] * 8))
        size = end.get()
        with f.rarely((size > session[_SPARE_BYTES]) | (session[_SPARE_BYTES] > size * 4 + _SLACK)):
            room = size + (size >> 2)
            bank = f.call("malloc", "ptr", room).pointer("i8")
            code, text = messages.of_site(Exhausted(None))
            self.refuse(f, session, _is_null(bank), text, code)
            f.call("free", "void", session[_SPARE].pointer("i8"))
            session[_SPARE], session[_SPARE_BYTES] = bank.word, room
        end.set(_aligned(session[_SPARE]))
        codes = Pointer(f, "i64", self.data.words(list(map(_code_of, model.outputs))))
        for position in f.loop(self.kept):
            array = results + position * ARRAY_WORDS
            copied = (keeps_block := _keeps_block(array)).where(0, array[BYTES])
            data, shape = keeps_block.where(array[DATA], end.get()), end.get() + _aligned(copied)
            end.set(shape + _aligned(array[RANK] * 8))
            f.copy(data.pointer("i8"), array[DATA].pointer("i8"), copied)
            f.copy(shape.pointer("i8"), array[SHAPE].pointer("i8"), array[RANK] * 8)
            for is_output in f.either(position < count):
                if is_output:
                    given = outputs + position * _ITS_WORDS
                    given[0], given[_ITS_SHAPE], given[_ITS_DATA] = codes[position] | array[RANK] << 32, shape, data
                else:
                    variable = self.argument(session, position - count + len(model.inputs))
                    variable[RANK], variable[SHAPE], variable[DATA] = array[RANK], shape, data
        self.give_back(f, session)
        for position in f.loop(self.kept):
            array = results + position * ARRAY_WORDS
            session[position + self.first_block] = (keeps_block := _keeps_block(array)).where(array[OWNER], 0)
            with f.when(keeps_block):
                runtime.disown(f, session, array[OWNER].pointer("i64"))
                array[OWNER] = (session + runtime.BORROWED).word
        for position in f.loop(self.kept + len(model.draws)):
            f.call(session[runtime.RELEASE], "void", session, results[position * ARRAY_WORDS + OWNER].pointer("i64"))
        for one, other in ((_BANK, _SPARE), (_BANK_BYTES, _SPARE_BYTES)):
            session[one], session[other] = session[other], session[one]
        return f.finish(f.number(Code.OK, "i32"))
