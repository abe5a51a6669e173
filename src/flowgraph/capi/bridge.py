"""Python's end of the function table. Every exception ends here, as a status code and a message."""

from __future__ import annotations

import ctypes
import io
import signal
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from flowgraph.capi import table
from flowgraph.capi.table import Code
from flowgraph.ir.errors import Error

# The shim holds only their addresses.
_answers: list[Any] = []


class Refusal(Error):
    """An error with the status code that C gets for it."""

    def __init__(self, message: str, code: Code = Code.INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.code = code


def connect(slots: int, fingerprint: int, embedded: bool) -> None:
    """Fills the shim's table, which is at the address `slots`."""
    if fingerprint != table.FINGERPRINT:
        raise Error("libflowgraph.so belongs to another version of it. Link the one that `flowgraph config` names.")
    if embedded:
        _yield_to_host()
    answers: list[Any] = [_answer(module, function.name) for module, function in table.IN_PYTHON]
    (ctypes.py_object * len(answers)).from_address(slots)[:] = answers
    _answers.extend(answers)


def _yield_to_host() -> None:
    # The first import of `signal` takes SIGINT, unless the host has a handler of its own.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Python is never finalized, so nothing would flush its output.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)


def _answer(module: str, name: str) -> Callable[[list[Any]], tuple[int, Any]]:
    """The implementation is imported at its first call, since the drop-in's need protobuf."""
    implementation: Any = None

    def answer(inputs: list[Any]) -> tuple[int, Any]:
        nonlocal implementation
        try:
            implementation = implementation or getattr(import_module(f"flowgraph.capi.{module}"), name)
            return 0, implementation(*inputs)
        except BaseException as error:
            code, message = _status(error)
            return code, message.replace("\0", "\\0").encode(errors="backslashreplace")

    return answer


def _status(error: BaseException) -> tuple[Code, str]:
    match error:
        case Refusal(code=code):
            return code, str(error)
        case Error():
            return Code.INVALID_ARGUMENT, str(error)
        case MemoryError():
            return Code.RESOURCE_EXHAUSTED, "There is not enough memory."
        case KeyboardInterrupt():
            return Code.CANCELLED, "The call was interrupted."
    return Code.INTERNAL, f"flowgraph failed unexpectedly with {error!r}."
