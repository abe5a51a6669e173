"""Makes compiled code a built-in Python function, so that a call costs next to nothing. It serves all programs.

    entry(state, max_iterations, first_trip, threads, is_timed, *arrays) -> list of new arrays

It returns None unless every input is a plain array in C order, of a dtype and shape that the code was made for. The
code's calls arrive as `host(state, site, [numbers, *arrays]) -> list of arrays`, and what that raises ends the run.
It may overwrite an input that its program calls donated, unless that is read-only. A result may be a view of that.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from llvmlite import binding

from flowgraph.compiler import target
from flowgraph.compiler.llvm import machine, runtime, team
from flowgraph.compiler.llvm.driver import Module
from flowgraph.compiler.llvm.emit import Index, Pointer, Register, Routine
from flowgraph.compiler.llvm.runtime import ARRAY_WORDS, BYTES, DATA, DTYPE, OWNER, RANK, SHAPE
from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import INT64, NAMES, DType, code_of, from_code

# The words of a plan, which tells the adapter about one program and about this process. The inputs' dtypes follow.
_RUN, _CONSTANTS, _INPUTS, _RESULTS, _RESULT_WORDS, _IS_LONG = range(6)
_DTYPES, _ARRAY_TYPE, _NEW_ARRAY, _SET_BASE, _NONE, _TRUE, _PLAN_WORDS = range(6, 13)
# The adapter's own words, after those of a context.
_NEXT_IDLE, _PLAN, _HOST, _STATE, _ANSWER, _CONTEXT_WORDS = range(runtime.CONTEXT_WORDS, runtime.CONTEXT_WORDS + 6)
_FIXED_ARGUMENTS = 5

# Where the fields of numpy's `PyArrayObject` lie, in words, and where its table has two functions. Both are part of
# its stable binary interface. The type comes last in the head of every object.
_ITS_TYPE, _ITS_DATA, _ITS_RANK, _ITS_SHAPE, _ITS_DTYPE, _ITS_FLAGS = (
    object.__basicsize__ // 8 + n for n in (-1, 0, 1, 2, 5, 6)
)
# The word of a dtype that holds its number and its byte order. An unpickled array has a dtype object of its own.
_ITS_KIND = object.__basicsize__ // 8 + 1
_NEW_FROM_DESCR, _SET_BASE_OBJECT = 94, 282
_C_CONTIGUOUS_AND_ALIGNED, _WRITEABLE = 0x101, 0x400
# A smaller result is copied, and a larger one keeps its block.
_SMALLEST_KEPT = 1 << 17
_METH_FASTCALL = 0x80

_copies: WeakValueDictionary[Any, Array] = WeakValueDictionary()


def canonical(dtype: DType) -> DType:
    """Of the objects that equal a dtype, the one that lives for ever."""
    return from_code(code_of(dtype))


class _PythonRoutine(Routine):
    @property
    def null(self) -> Pointer:
        return Pointer(self, "i64", "null")

    def python(self, name: str, *arguments: Register | Pointer | int, gives: str = "ptr") -> Any:
        """Calls a function of Python's C interface."""
        binding.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
        result = self.call(name, gives, *arguments)
        return result.pointer("i64") if gives == "ptr" else result

    def drop(self, target: Pointer) -> None:
        self.python("Py_DecRef", target, gives="void")

    def describe(self, array: Pointer, given: Pointer) -> None:
        array[RANK] = (given + _ITS_RANK).of("i32").load().convert("sext", "i64")
        array[SHAPE], array[DATA] = given[_ITS_SHAPE], given[_ITS_DATA]


def _is_null(pointer: Pointer) -> Register:
    return pointer.word.equals(0)


def _idle(f: Routine) -> Pointer:
    """The head of the list of idle contexts, which is touched only while the GIL is held."""
    return Pointer(f, "i64", "@idle")


def _free_block() -> tuple[str, Mapping[str, str]]:
    """A later run gets it if possible. `free` may hand it to the system, and each page would then fault again."""
    f = _PythonRoutine("free_block")
    block = f.python("PyCapsule_GetPointer", f.pointer("i64"), f.null)
    runtime.take_back(f, _idle(f).load().pointer("i64"), block)
    return f.finish()


def _new_array() -> tuple[str, Mapping[str, str]]:
    """An array for a description, or null. If it `may_take` the block, that may become the array's."""
    f = _PythonRoutine("new_array", "noinline")
    context, array, may_take = f.pointer("i64"), f.pointer("i64"), f.parameter("i1")
    plan, block, size = context[_PLAN].pointer("i64"), array[OWNER].pointer("i64"), array[BYTES]
    dtype = plan[_DTYPES].pointer("i64")[array[DTYPE]].pointer("i64")
    is_donated = block[runtime.RAW].equals(0)
    fits = block[runtime.REFERENCES].equals(1) & (is_donated | (block[runtime.END] - block.word < size * 3))
    takes = may_take & (size >= _SMALLEST_KEPT) & fits
    f.python("Py_IncRef", dtype, gives="void")
    flags = takes.where(f.number(_C_CONTIGUOUS_AND_ALIGNED | _WRITEABLE, "i32"), 0)
    layout = array[RANK].convert("trunc", "i32"), array[SHAPE], f.null, takes.where(array[DATA], 0), flags
    made = f.call(plan[_NEW_ARRAY], "ptr", plan[_ARRAY_TYPE], dtype, *layout, f.null).pointer("i64")
    f.return_if(_is_null(made), made.address)
    for is_taken in f.either(takes):
        if not is_taken:
            f.copy(made[_ITS_DATA].pointer("i8"), array[DATA].pointer("i8"), size)
            continue
        with f.when(is_donated):
            f.python("Py_IncRef", donor := block[runtime.DONOR].pointer("i64"), gives="void")
            f.call(plan[_SET_BASE], "i32", made, donor)
            f.leave(made.address)
        base = f.python("PyCapsule_New", block, f.null, Register(f, "ptr", 1, f"@{f.use(_free_block())}"))
        with f.rarely(_is_null(base)):
            f.drop(made)
            f.leave(base.address)
        runtime.disown(f, context, block)
        array[OWNER] = (context + runtime.BORROWED).word
        f.call(plan[_SET_BASE], "i32", made, base)
    return f.finish(made.address)


def _put_arrays(
    f: _PythonRoutine, context: Pointer, into: Pointer, start: int, arrays: Pointer, count: Index, may_take: bool
) -> None:
    """Fills a list, as far as no error is set."""
    for position in f.loop(count):
        with f.when(_is_null(f.python("PyErr_Occurred"))):
            made = f.call(
                f.use(_new_array()), "ptr", context, arrays + position * ARRAY_WORDS, f.number(may_take, "i1")
            )
            f.python("PyList_SetItem", into, position + start, made, gives="i32")


def _host() -> tuple[str, Mapping[str, str]]:
    f = _PythonRoutine("host", "noinline")
    context, site, numbers, count = f.pointer("i64"), f.parameter("i64"), f.pointer("i64"), f.parameter("i64")
    arrays, inputs, outputs = f.pointer("i64"), f.parameter("i64"), f.parameter("i64")
    lock, vector, call = f.python("PyGILState_Ensure", gives="i32"), f.stack("i64", ARRAY_WORDS + 1), f.stack("i64", 3)
    words = {DTYPE: code_of(INT64), RANK: 1, SHAPE: (vector + ARRAY_WORDS).word, DATA: numbers.word, ARRAY_WORDS: count}
    for word, value in (words | {OWNER: (context + runtime.BORROWED).word, BYTES: count * 8}).items():
        vector[word] = value  # type: ignore[assignment]
    given, number = f.python("PyList_New", inputs + 1), f.python("PyLong_FromLongLong", site)
    _put_arrays(f, context, given, 0, vector, 1, False)
    _put_arrays(f, context, given, 1, arrays, inputs, False)
    # The arrays of an answer must last until the code has read them.
    f.drop(context[_ANSWER].pointer("i64"))
    context[_ANSWER] = 0
    with f.when(_is_null(f.python("PyErr_Occurred"))):
        call[0], call[1], call[2] = context[_STATE], number.word, given.word
        context[_ANSWER] = f.python("PyObject_Vectorcall", context[_HOST], call, 3, f.null).word
    answer = context[_ANSWER].pointer("i64")
    for position in f.loop(_is_null(answer).where(0, outputs)):
        f.describe(arrays + (inputs + position) * ARRAY_WORDS, f.python("PyList_GetItem", answer, position))
    f.drop(given)
    f.drop(number)
    f.python("PyGILState_Release", lock, gives="void")
    return f.finish(_is_null(answer))


def _take_context(f: _PythonRoutine, idle: Pointer) -> Pointer:
    with f.rarely(idle.load().equals(0)):
        fresh = runtime.open_context(f, Register(f, "ptr", 1, f"@{f.use(_host())}"), _CONTEXT_WORDS)
        with f.rarely(_is_null(fresh)):
            f.leave(f.python("PyErr_NoMemory").address)
        idle.store(fresh.word)
    context = idle.load().pointer("i64")
    idle.store(context[_NEXT_IDLE])
    return context


def _owner(f: _PythonRoutine, context: Pointer, header: Pointer, given: Pointer) -> Register:
    """The header of an input, should the code take it for donated."""
    runtime.adopt(header, given.word)
    is_read_only = ((given + _ITS_FLAGS).of("i32").load() & _WRITEABLE).equals(0)
    return is_read_only.where((context + runtime.BORROWED).word, header.word)


def _entry() -> str:
    f = _PythonRoutine("entry")
    f.definitions |= runtime.definitions(target.host()) | {"idle": "@idle = internal global i64 0"}
    bound, arguments, count, idle = f.pointer("i64"), f.pointer("i64"), f.parameter("i64"), _idle(f)
    plan = f.python("PyTuple_GetItem", bound, 0)[_ITS_DATA].pointer("i64")

    def none() -> Register:
        nothing: Pointer = plan[_NONE].pointer("i64")
        f.python("Py_IncRef", nothing, gives="void")
        return nothing.address

    def given(position: Register) -> Pointer:
        return arguments[position + _FIXED_ARGUMENTS].pointer("i64")

    def refuse(condition: Register) -> None:
        with f.rarely(condition):
            f.leave(none())

    refuse(count.differs(plan[_INPUTS] + _FIXED_ARGUMENTS))
    for position in f.loop(plan[_INPUTS]):
        refuse(given(position)[_ITS_TYPE].differs(plan[_ARRAY_TYPE]))
        flags = (given(position) + _ITS_FLAGS).of("i32").load() & _C_CONTIGUOUS_AND_ALIGNED
        own, wanted = (each.pointer("i64") for each in (given(position)[_ITS_DTYPE], plan[position + _PLAN_WORDS]))
        refuse(own[_ITS_KIND].differs(wanted[_ITS_KIND]) | flags.differs(_C_CONTIGUOUS_AND_ALIGNED))

    context, status, answer = _take_context(f, idle), f.variable("i32"), f.variable("ptr")
    context[_PLAN], context[_HOST], context[_STATE] = (
        plan.word,
        f.python("PyTuple_GetItem", bound, 1).word,
        arguments[0],
    )
    for word, argument in ((runtime.MAX_ITERATIONS, 1), (runtime.FIRST_TRIP, 2), (runtime.THREADS, 3)):
        context[word] = f.python("PyLong_AsLongLong", arguments[argument], gives="i64")
    context[runtime.FUEL] = arguments[4].equals(plan[_TRUE]).where(-1, runtime.FULL_TANK)
    words = plan[_INPUTS] * (runtime.HEADER_WORDS + ARRAY_WORDS) + plan[_RESULT_WORDS]
    room = f.call("allocate", "ptr", context, words * 8, -1).pointer("i64")
    status.set(f.number(runtime.FAILED, "i32"))
    answer.set(f.null.address)
    with f.when(room.word.differs(0)):
        headers = room + runtime.HEADER_WORDS
        inputs = headers + plan[_INPUTS] * runtime.HEADER_WORDS
        results, thread = inputs + plan[_INPUTS] * ARRAY_WORDS, f.variable("ptr")
        for position in f.loop(plan[_INPUTS]):
            f.describe(array := inputs + position * ARRAY_WORDS, given(position))
            array[OWNER] = _owner(f, context, headers + position * runtime.HEADER_WORDS, given(position))
        with f.when(plan[_IS_LONG].differs(0)):
            thread.set(f.python("PyEval_SaveThread").address)
        status.set(f.call(plan[_RUN], "i32", context, plan[_CONSTANTS], inputs, results))
        with f.when(plan[_IS_LONG].differs(0)):
            f.python("PyEval_RestoreThread", thread.get(), gives="void")
        with f.when(status.get().equals(runtime.OTHER_INPUTS)):
            answer.set(none())
        with f.when(status.get().equals(runtime.DONE)):
            made = f.python("PyList_New", plan[_RESULTS])
            _put_arrays(f, context, made, 0, results, plan[_RESULTS], True)
            for position in f.loop(plan[_RESULTS]):
                f.call("release", "void", context, results[position * ARRAY_WORDS + OWNER].pointer("i64"))
            for has_failed in f.either(f.python("PyErr_Occurred").word.differs(0)):
                f.drop(made) if has_failed else answer.set(made.address)
        f.call("release", "void", context, room)
    runtime.end_run(f, context, status.get().equals(runtime.FAILED))
    kept = context[_ANSWER].pointer("i64")
    context[_ANSWER], context[_NEXT_IDLE] = 0, idle.load()
    idle.store(context.word)
    f.drop(kept)
    return "\n".join(f.finish(answer.get(), is_public=True)[1].values())


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def _adapter() -> tuple[_MethodDef, Array, list[int]]:
    """The definition of the entry, the table of dtypes, and the part of a plan that is the same for all programs."""
    engine = machine.load(_entry(), target.host())
    # Results refer to its code for as long as they live.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    # A forked child has none of the team's threads.
    os.register_at_fork(
        after_in_child=partial(ctypes.memset, engine.get_global_value_address(team.SYMBOL), 0, 8 * team.WORDS)
    )
    dtypes = np.zeros(max(NAMES) + 1, np.int64)
    open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_int64), ctypes.py_object, ctypes.c_char_p)
    table = open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    shared = [dtypes.ctypes.data, id(np.ndarray), table[_NEW_FROM_DESCR], table[_SET_BASE_OBJECT], id(None), id(True)]
    return _MethodDef(b"native", engine.get_function_address("entry"), _METH_FASTCALL, None), dtypes, shared


def _in_order(constants: Sequence[Array]) -> list[Array]:
    """Versions of a program share their copies. Each also holds the originals, whose addresses thus stay theirs."""
    keys = [(each.ctypes.data, each.shape, each.strides, each.dtype) for each in constants]
    found = {
        key: each if each.flags.c_contiguous and each.flags.aligned else _copies.get(key)
        for key, each in zip(keys, constants)
    }
    missing = {key: each for key, each in zip(keys, constants) if found[key] is None}
    _copies.update(made := dict(zip(missing, target.aligned_copies(list(missing.values())))))
    return [made[key] if (each := found[key]) is None else each for key in keys]


def python_function(
    module: Module, dtypes: Sequence[DType], results: int, host: Callable[..., list[Array]], cpu: target.Target
) -> Callable[..., list[Any] | None]:
    """It keeps its code and its constants alive."""
    definition, table, shared = _adapter()
    for code, name in NAMES.items():
        if "ml_dtypes" in sys.modules or name in np.sctypeDict:
            table[code] = id(from_code(code))
    engine = machine.load(module.text, cpu)
    constants = _in_order(module.constants)
    addresses = np.array([each.ctypes.data for each in constants], np.int64)
    own = [
        engine.get_function_address("run"),
        addresses.ctypes.data,
        len(dtypes),
        results,
        module.result_words,
        module.is_long,
    ]
    plan = np.array([*own, *shared, *(id(canonical(each)) for each in dtypes)], np.int64)
    new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    bound = plan, host, engine, module.constants, constants, addresses, definition
    function: Callable[..., list[Any] | None] = new_function(("PyCFunction_NewEx", ctypes.pythonapi))(
        ctypes.addressof(definition), bound, None
    )
    return function
