"""The one way in which everything is measured.

Each engine does a job in a fresh process. The first call is timed with the loading, and then the processes take turns,
so that a disturbance hits all alike. The last result of every turn is checked.
"""

import importlib
import math
import multiprocessing
import os
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

OURS = "flowgraph"
_SLOW_TO_WARM = (OURS, f"{OURS}, C")
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# Calls are timed in batches of at least so many seconds, which the clock resolves well.
_BATCH = 1e-3


@dataclass(frozen=True)
class Workload:
    # From a folder for files to {engine: setup}. An engine's name is its library's, and perhaps a comma and more.
    # `setup(threads)` must pickle. It loads the job, and returns a call that does it and gives arrays.
    engines: Callable
    about: str
    # The libraries that it takes to make the job.
    needs: tuple = ()
    # Of the error's norm over the result's.
    tolerance: float = 1e-4
    # How many of the things that `about` names one call does.
    count: int = 1
    only_first: bool = False


@dataclass(frozen=True)
class Method:
    threads: int
    rounds: int
    # Of one engine's turn in a round.
    seconds: float
    warm_up: float
    clock: Callable


@dataclass
class Figures:
    first: float
    megabytes: float
    warm: float = math.inf


class Disagreement(Exception):
    pass


def library_of(engine):
    return engine.partition(",")[0]


def confine(threads):
    """Keeps this process, and those that it starts, to so many cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
    os.environ.update(dict.fromkeys(_THREAD_LIMITS, str(threads)))
    # An ordinary install has its bytecode cached.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def _megabytes(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e6


def _begin(engine, setup, method, cache):
    global _call
    os.environ["FLOWGRAPH_CACHE"] = cache
    importlib.import_module(library_of(engine))
    before, start = _megabytes("VmRSS"), method.clock()
    _call = setup(method.threads)
    result = _call()
    return Figures(method.clock() - start, _megabytes("VmHWM") - before), result


def _turn(method):
    best, count, end = math.inf, 1, time.perf_counter() + method.seconds
    while best == math.inf or time.perf_counter() < end:
        start = method.clock()
        for _ in range(count):
            result = _call()
        best = min(best, (method.clock() - start) / count)
        count = math.ceil(_BATCH / best)
    return best, result


def _worked():
    """The seconds of this thread, and of the processes that it has waited for."""
    return time.thread_time() + sum(os.times()[2:4])


def _warm_up(seconds):
    """The default engine compiles what has run long enough, in a thread that must not take time from another's turn."""
    while seconds > 0:
        start = _worked()
        _call()
        seconds -= _worked() - start
        for thread in threading.enumerate():
            if thread.name == "flowgraph compiler":
                thread.join()


def difference(given, wanted, tolerance):
    """In words, or None if there is none."""
    given, wanted = ([*map(np.asarray, each if isinstance(each, list) else [each])] for each in (given, wanted))
    if (shapes := [each.shape for each in given]) != (right := [each.shape for each in wanted]):
        return f"the shapes are {shapes}, not {right}"
    for a, b in zip(given, wanted):
        error, size = (np.linalg.norm(each.ravel()) for each in (a - b.astype(float), b.astype(float)))
        if not error <= tolerance * size:
            return f"the error is {error:.2g} in a result of norm {size:.2g}"
    return None


def measure(workload, method):
    """The figures of each engine that is installed. The first peer's first result is the right one."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        setups, processes, figures, wanted = workload.engines(Path(folder)), {}, {}, []

        def check(engine, result):
            wanted[:] = wanted or (engine, result)
            if why := difference(result, wanted[1], workload.tolerance):
                raise Disagreement(f"{engine} differs from {wanted[0]}: {why}")

        for engine in sorted(setups, key=lambda each: library_of(each) == OURS):
            if find_spec(library_of(engine)):
                process = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
                cache = tempfile.mkdtemp(dir=folder)
                figures[engine], result = process.submit(_begin, engine, setups[engine], method, cache).result()
                check(engine, result)
                if not workload.only_first:
                    process.submit(_warm_up, method.warm_up if engine in _SLOW_TO_WARM else 0).result()
                    processes[engine] = process
        for engine, process in [*processes.items()] * method.rounds:
            seconds, result = process.submit(_turn, method).result()
            check(engine, result)
            figures[engine].warm = min(figures[engine].warm, seconds / workload.count)
        return figures
