"""What a session holds on to between runs, and how soon a slow loop stops."""

import _thread
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import flowgraph as fg

MANY_SHAPES = """
import resource, numpy as np, flowgraph as fg
b = fg.GraphBuilder()
x = b.placeholder("x", "float32", (None,))
y = b.while_loop(lambda i, v: i < 3, lambda i, v: [i + 1, (v[::-1] + v) * 0.5 + 1], [0, x])[1].max()
session = fg.Session(b.graph, "native", strict=True)
for extra in range(40):
    assert session.run(y, [np.ones(2_000_000 + extra, "float32")]) == 4
    with open("/proc/self/statm") as sizes:
        print(int(sizes.read().split()[1]) * resource.getpagesize())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_memory_kept_for_many_shapes_has_a_cap():
    printed = subprocess.run([sys.executable, "-c", MANY_SHAPES], check=True, stdout=subprocess.PIPE).stdout
    first, *later = map(int, printed.split())
    assert max(later) - first < 300e6


DROPPED_RESULTS = """
import resource, numpy as np, flowgraph as fg
fill = fg.function(lambda x: x + np.zeros(4_000_000, "float32"), engine="native")
for count in 1, 40, 40:
    kept = [fill(np.float32(each)) for each in range(count)]
    assert all((array == each).all() for each, array in enumerate(kept))
    del kept
    with open("/proc/self/statm") as sizes:
        print(int(sizes.read().split()[1]) * resource.getpagesize())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_dropped_results_serve_later_runs_within_that_cap():
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "1000000"}
    printed = subprocess.check_output([sys.executable, "-c", DROPPED_RESULTS], env=environment)
    first, *later = map(int, printed.split())
    assert all(50e6 < each - first < 150e6 for each in later)


@pytest.mark.parametrize("way", ["timeout", "cancel", "interrupt"])
@pytest.mark.parametrize("size", [60, 5000])
def test_a_loop_of_slow_steps_stops_soon(engine, way, size):
    """A remainder takes hundreds of times longer than usual if the quotient is huge."""
    b = fg.GraphBuilder()
    x, n = b.placeholder("x", "float64", (size,)), b.placeholder("n", "int64", ())
    y = b.while_loop(lambda i, _: i < n, lambda i, v: [i + 1, v + b.op("Mod", v, 1e-300, fmod=1)], [0, x])[1]
    session, cancel, feed = fg.Session(b.graph, engine), threading.Event(), np.full(size, 1e300)
    # Fast runs must not make a later one look less often.
    for _ in range(10):
        session.run(y, [np.zeros(size), 2], timeout=60)
    if way != "timeout":
        threading.Timer(0.2, cancel.set if way == "cancel" else _thread.interrupt_main).start()
    limits = {"timeout": {"timeout": 0.2}, "cancel": {"cancel": cancel}, "interrupt": {}}[way]
    # This thread's own CPU time, which a busy machine does not stretch.
    start = time.thread_time()
    with pytest.raises(KeyboardInterrupt if way == "interrupt" else fg.LimitError):
        session.run(y, [feed, 2**62], **limits)
    assert time.thread_time() - start < 1.5


# Each case is run for a while, and then for ten times as long. It prints by how many bytes the peak has risen.
STEADY = """
import re, numpy as np, flowgraph as fg
from pathlib import Path
b = fg.GraphBuilder()
x, n = b.placeholder("x", "float64", (None,)), b.placeholder("n", "int64", ())
fg.ops.register("Wrapped", infer=lambda node: [fg.TensorType("float64", None)])(lambda x: x + 1)

def loop(step, first):
    return b.while_loop(lambda i, _: i < n, lambda i, y: [i + 1, step(i, y)], [0, first])[1]

def queue(i, items):
    return b.op("SequenceErase", b.op("SequenceInsert", items, x + i), 0)

def stack(i, items):
    longer = b.op("flowgraph.ListAppend", items, x + i)
    return b.op("flowgraph.ListResize", longer, b.op("flowgraph.ListLength", items))

def replaced(i, items):
    return b.op("flowgraph.ListSet", items, zero, x[: 1 + i % 2 * 9999])

def scattered(i, items):
    return b.op("flowgraph.ListScatter", items, [0], x[None] + i)

rows, zero = b.op("flowgraph.ListFromTensor", x[None]), b.literal(0, "int64")
loops = {
    "window": lambda: loop(lambda i, y: np.concatenate([y[1:], y[:1] + 1]), x),
    "branch": lambda: loop(lambda i, y: b.cond(i % 2 == 0, lambda: np.concatenate([y, x]), lambda: y[::2]), x),
    "objects": lambda: loop(lambda i, y: b.op("Wrapped", y), x),
    "queue": lambda: loop(queue, b.op("SequenceConstruct", x, x)),
    "stack": lambda: b.op("flowgraph.ListStack", loop(stack, rows)),
    "replaced": lambda: b.op("flowgraph.ListGet", loop(replaced, rows), zero),
    "scattered": lambda: b.op("flowgraph.ListStack", loop(scattered, rows)),
}
runs = {
    "results": lambda: [x + 1, b.op("Tile", x, [40]), x[:3].sum()],
    "failures": lambda: (b.op("Tile", x, [9]) + b.op("Wrapped", x[0]))[n],
    "limits": lambda: loop(lambda i, y: y[::-1] + 1, x),
}
feed = np.ones(1000)
for name, build in (loops | runs).items():
    y, session, peaks = build(), fg.Session(b.graph, "native"), []
    for count in (500, 5000):
        feeds = [feed, count if name in loops else 10**6]
        for _ in range(count if name in runs else 1):
            try:
                session.run(y, feeds, max_iterations=3 if name == "limits" else None)
            except fg.RunError if name == "failures" else fg.LimitError:
                pass
        peaks.append(1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]))
        Path("/proc/self/clear_refs").write_text("5")
    print(name, peaks[1] - peaks[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_flat_over_long_loops_and_many_runs():
    printed = subprocess.run([sys.executable, "-c", STEADY], check=True, stdout=subprocess.PIPE, text=True).stdout
    rises = {name: int(rise) for name, rise in map(str.split, printed.splitlines())}
    assert len(rises) == 10 and {name: rise for name, rise in rises.items() if rise > 3e6} == {}
