"""Wraps a program's code as a built-in Python function, so that a call costs next to nothing.

    entry(workspace, limits, memory, max_iterations, first_trip, is_timed, *inputs) -> list of fresh arrays

It returns None unless every input is a plain array in C order of the dtype and shape that it was compiled for, with
the same value where that was baked in. The code calls Python as `workspace(limits)`, and passes on what that raises.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from flowgraph.control.structured import Program, Var
from flowgraph.exec.native.code import CALL_PYTHON, Code
from flowgraph.exec.native.layout import FIRST_FUEL
from flowgraph.exec.native.library.emit import Function, Pointer, Register
from flowgraph.exec.native.lower import result_type
from flowgraph.exec.native.shapes import dtype_of, shape_of
from flowgraph.ir.dtypes import DType
from flowgraph.ir.types import ListType

_FIXED_ARGUMENTS = 6
# Where the fields of numpy's `PyArrayObject` lie, which are part of its stable binary interface. The type comes last
# in the head of every object.
_TYPE, _DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = (object.__basicsize__ + 8 * word for word in (-1, 0, 1, 2, 5, 6))
_C_CONTIGUOUS_AND_ALIGNED = 0x101
# Shorter runs keep the GIL, as getting it back from another thread would take longer than they do.
_LONG_RUN = 10_000


def canonical(dtype: DType) -> DType:
    """Equal dtypes may be different objects. The entry knows only this one."""
    return np.dtype(dtype.str)


class _Wrapper(Function):
    def __init__(self, stem: str) -> None:
        super().__init__(stem)
        # The objects whose addresses are in the code.
        self.objects: list[Any] = []

    def known(self, target: Any) -> Register:
        self.objects.append(target)
        return Register(self, "ptr", 1, f"inttoptr (i64 {id(target)} to ptr)")

    def python(self, result: str, name: str, *arguments: Register) -> Register:
        """Calls a function of Python's C interface."""
        address = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
        call = f"call {result} inttoptr (i64 {address} to ptr)({', '.join(map(str, arguments))})"
        if result != "void":
            return self.assign(result, 1, call)
        self.write(call)
        return self.null

    @property
    def null(self) -> Register:
        return Register(self, "ptr", 1, "null")

    def field(self, owner: Register, offset: int, element: str = "ptr") -> Register:
        return Pointer(self, element, (Pointer(self, "i8", owner.text) + offset).text).load()

    def mismatch(self, array: Register, var: Var, none: Register) -> None:
        """Returns None unless the argument is what the variable stands for."""

        def refuse(condition: Register) -> None:
            with self.when(condition):
                self.python("void", "Py_IncRef", none)
                self.return_if(condition, none)

        refuse(self.field(array, _TYPE).differs(self.known(np.ndarray)))
        flags = self.field(array, _FLAGS, "i32") & _C_CONTIGUOUS_AND_ALIGNED
        is_other = self.field(array, _DTYPE).differs(self.known(canonical(dtype_of(var))))
        refuse(
            is_other
            | flags.differs(_C_CONTIGUOUS_AND_ALIGNED)
            | self.field(array, _RANK, "i32").differs(len(shape_of(var)))
        )
        for axis, size in enumerate(shape_of(var)):
            refuse(self.field(self.field(array, _SHAPE), 8 * axis, "i64").differs(size))
        if var.constant is not None:
            for index, number in enumerate(var.constant.ravel().tolist()):
                size = var.constant.itemsize
                refuse(self.field(self.field(array, _DATA), index * size, f"i{8 * size}").differs(number))


def wrap(program: Program, code: Code) -> tuple[str, str, list[Any]]:
    """The symbol of the entry, the text of its module, and the objects that must live as long as it does."""
    run, definitions = code.finish(code.number(False, "i1"))
    f = _Wrapper("entry")
    _, vector, _ = f.parameter("ptr"), f.parameter("ptr"), f.parameter("i64")
    arguments = [f.field(vector, 8 * position) for position in range(_FIXED_ARGUMENTS + len(program.inputs))]
    _, _, memory, max_iterations, first_trip, is_timed = arguments[:_FIXED_ARGUMENTS]
    arrays = []
    for var, array in zip(program.inputs, arguments[_FIXED_ARGUMENTS:]):
        if not isinstance(var.type, ListType):
            f.mismatch(array, var, f.known(None))
            arrays.append(array)
    results = f.python("ptr", "PyList_New", f.number(len(program.block.results)))
    f.return_if(results.equals(f.null), f.null)

    def fail_if(condition: Register) -> None:
        with f.when(condition):
            f.python("void", "Py_DecRef", results)
            f.return_if(condition, f.null)

    for position, (dtype, shape) in enumerate(map(result_type, program.block.results)):
        array = f.python("ptr", "PyObject_CallObject", f.known(np.empty), f.known((shape, canonical(dtype))))
        fail_if(array.equals(f.null))
        f.python("i32", "PyList_SetItem", results, f.number(position), array)
        arrays.append(array)
    limits = [f.python("i64", "PyLong_AsLongLong", each) for each in (max_iterations, first_trip)]
    fuel = is_timed.equals(f.known(True)).where(-1, FIRST_FUEL)
    passed = [f.field(memory, _DATA), vector, *limits, fuel, *(f.field(array, _DATA) for array in arrays)]
    thread = f.python("ptr", "PyEval_SaveThread") if code.has_spent or code.cost > _LONG_RUN else None
    failed = f.assign("i1", 1, f"call i1 @{run}({', '.join(map(str, passed))})")
    if thread is not None:
        f.python("void", "PyEval_RestoreThread", thread)
    fail_if(failed)
    symbol, own = f.finish(results)
    return symbol, "\n".join({**definitions, **own, CALL_PYTHON: _call_python()}.values()), f.objects


def _call_python() -> str:
    f = _Wrapper(CALL_PYTHON)
    vector = f.pointer("ptr")
    state = f.python("i32", "PyGILState_Ensure")
    limits = Register(f, "ptr", 1, (vector + 1).text)
    result = f.python("ptr", "PyObject_Vectorcall", vector.load(), limits, f.number(1), f.null)
    f.python("void", "Py_DecRef", result)
    f.python("void", "PyGILState_Release", state)
    f.attributes = "noinline"
    symbol, definitions = f.finish(result.equals(f.null))
    return definitions[symbol].replace(symbol, CALL_PYTHON)
