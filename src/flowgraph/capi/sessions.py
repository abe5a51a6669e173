"""Running graphs by name, within the limits of an `fg_run_options`."""

from __future__ import annotations

import ctypes
import threading
import time
from typing import Any

from flowgraph.capi.bridge import Refusal
from flowgraph.capi.graphs import SharedGraph
from flowgraph.capi.table import OPTIONS, Code
from flowgraph.capi.values import Datum, results_of
from flowgraph.exec.limits import MOST_THREADS
from flowgraph.exec.session import Session
from flowgraph.ir.errors import LimitError


class _RunOptions(ctypes.Structure):
    _fields_ = tuple((name, getattr(ctypes, f"c_{type_}")) for name, type_, _ in OPTIONS)


class _CancelFlag(threading.Event):
    """The flag that `fg_cancel` sets. Engines only poll it, so it needs none of an Event's own state."""

    def __init__(self, options: _RunOptions) -> None:
        self.options = options

    def is_set(self) -> bool:
        return bool(self.options.cancelled)


def session_new(shared: SharedGraph, engine: str | None) -> Session:
    return session_new_with(shared, engine, None, 0)


def session_new_with(shared: SharedGraph, engine: str | None, folder: str | None, threads: int) -> Session:
    if not 0 <= threads <= MOST_THREADS:
        raise Refusal(f"`threads` is {threads}. Give a number from 1 to {MOST_THREADS}, or 0 for all cores.")
    return Session(shared.graph, engine or "auto", folder=folder, threads=threads or None)


def run(session: Session, names: list[str], fed: list[Datum], fetches: list[str], options: int | None) -> list[Datum]:
    feeds = {}
    for name, value in zip(names, fed):
        if name in feeds:
            raise Refusal(f"{name!r} is fed twice. Feed it once.")
        feeds[name] = value.data
    if options is None:
        return results_of(session.graph, fetches, session.run(fetches, feeds))
    return results_of(session.graph, fetches, _run_within(_RunOptions.from_address(options), session, fetches, feeds))


def _run_within(options: _RunOptions, session: Session, fetches: list[str], feeds: dict[str, Any]) -> Any:
    if options.size < ctypes.sizeof(_RunOptions):
        raise Refusal(f"The `size` of the options is {options.size}. Set it to sizeof(fg_run_options).")
    if options.cancelled:
        raise Refusal("The run was cancelled before it began.", Code.CANCELLED)
    timeout, trips, start = options.timeout or None, options.max_iterations or None, time.monotonic()
    try:
        return session.run(fetches, feeds, timeout=timeout, max_iterations=trips, cancel=_CancelFlag(options))
    except LimitError as error:
        late = timeout is not None and time.monotonic() - start >= timeout
        code = Code.CANCELLED if options.cancelled else Code.DEADLINE_EXCEEDED if late else Code.RESOURCE_EXHAUSTED
        raise Refusal(str(error), code) from None
