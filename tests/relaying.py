"""Runs a library for any target, through the program `standalone/relay.c`."""

import io
import math
import os
import sys
from pathlib import Path

import numpy as np
from libraries import NAMES, Failed, execute

import flowgraph as fg
from flowgraph.capi.table import DTYPES

RELAY = Path(__file__).parent / "standalone" / "relay.c"
ZIG = sys.executable, "-m", "ziglang"


def on_x86(graph, folder, *ports, emulating=None, **options):
    """Each of these gives the command that runs the relay."""
    fg.compile(graph, folder / "libmodel.a", *ports, **options)
    execute("cc", RELAY, "-I.", "libmodel.a", "-lm", "-pthread", "-o", "relay", cwd=folder)
    return [*(("qemu-x86_64", "-cpu", emulating) if emulating else ()), folder / "relay"]


def on_arm(graph, folder, *ports, **options):
    fg.compile(graph, folder / "libmodel.so", *ports, target="aarch64-linux-gnu", **options)
    flags = "-target", "aarch64-linux-gnu.2.25", "-O1", "-rtlib=none", "-mno-outline-atomics", "-fno-stack-protector"
    execute(*ZIG, "cc", *flags, RELAY, "-I.", "-L.", "-lmodel", f"-Wl,-rpath,{folder}", "-o", "relay", cwd=folder)
    return ["qemu-aarch64", "-cpu", "cortex-a53", "-L", "/usr/aarch64-linux-gnu", folder / "relay"]


def on_windows(graph, folder, *ports, **options):
    fg.compile(graph, folder / "model.dll", *ports, **options)
    (folder / "c.def").write_text("LIBRARY ucrtbase.dll\nEXPORTS\n_read\n_write\n_setmode\nmalloc\nexit\n")
    execute(*ZIG, "dlltool", "-m", "i386:x86-64", "-d", "c.def", "-l", "c.lib", cwd=folder)
    flags = "-target", "x86_64-windows-gnu", "-O1", "-fno-stack-protector", "-fno-builtin"
    execute(*ZIG, "cc", *flags, "-c", RELAY, "-I.", "-o", "relay.obj", cwd=folder)
    execute(*ZIG, "lld-link", "-entry:main", "-subsystem:console", "relay.obj", "model.lib", "c.lib", cwd=folder)
    return ["wine", folder / "relay.exe"]


def relayed(command, runs, outputs, wine_prefix=None):
    """For each list of inputs, the outputs or the failure."""
    request = b"".join(
        np.array([DTYPES[x.dtype.name], x.ndim, *x.shape, x.nbytes], np.int64).tobytes() + x.tobytes()
        for inputs in runs
        for x in map(np.asarray, inputs)
    )
    wine = {"WINEPREFIX": str(wine_prefix), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml=d"}
    answer = io.BytesIO(execute(*command, input=request, env=os.environ | wine))

    def take(count, dtype=np.int64):
        return np.frombuffer(answer.read(count * np.dtype(dtype).itemsize), dtype, count)

    def array():
        code, rank = take(2)
        shape = take(rank)
        return take(math.prod(shape), NAMES[code]).reshape(shape)

    def outcome():
        [status] = take(1)
        return Failed(status, answer.readline().decode().strip()) if status else [array() for _ in range(outputs)]

    return [outcome() for _ in runs]
