"""What a session holds on to between runs, and how soon a slow loop stops."""

import _thread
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
