"""What flowgraph itself costs: starting up, a run from C, a trip on each engine, and large graphs."""

import ctypes
import inspect
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Workload
from benchmarks.workloads import loops, programs

HERE, RUNS = Path(__file__).parent, 1000


def first_loop():
    import flowgraph as fg

    b = fg.GraphBuilder()
    value = b.merge([b.enter(b.placeholder("input", "int32", shape=()), "myframe"), fg.PENDING])
    stay, leave = b.switch(value, value > 10)
    b.exit(leave, name="exit")
    b.update_input(value.node, 1, b.next_iteration(stay + 1))
    return partial(fg.Session, b.graph)


def built(folder, compiler, options, *arguments):
    """Whether the compiler is there."""
    if shutil.which(compiler):
        flags = subprocess.check_output([sys.executable, "-m", "flowgraph", "config", *options], text=True)
        subprocess.check_output([compiler, *arguments, *shlex.split(flags)], cwd=folder)
    return bool(shutil.which(compiler))


def whole_process(command, threads):
    return lambda: np.array(re.findall(r"\d+", subprocess.check_output(command, text=True)), int)


def start_up(folder):
    def python(start, result):
        return [sys.executable, "-c", f"from functools import partial\n{start}\nfor x in 0, 10, 42: print(x, {result})"]

    commands = {
        "flowgraph": python(f"{inspect.getsource(first_loop)}session = first_loop()()", "session.run('exit', [x])"),
        "numpy": python("import numpy", "numpy.maximum(x, 11)"),
    }
    if built(folder, "fpc", ["--fpc"], "-FE.", HERE.parents[1] / "examples/pascal/loop.pas"):
        commands["flowgraph, Pascal"] = [folder / "loop"]
    return {engine: partial(whole_process, command) for engine, command in commands.items()}


def runs_from_python(threads):
    session, feeds = first_loop()(), {"input": np.array(0, np.int32)}
    return lambda: [session.run("exit", feeds) for _ in range(RUNS)][-1]


def runs_from_c(library, threads):
    return partial(ctypes.CDLL(library).runs, RUNS)


def short_runs(folder):
    has_c = built(folder, "cc", ["--cflags", "--libs"], "-O2", "-shared", "-fPIC", HERE / "c_runs.c", "-o", "runs.so")
    return {"flowgraph": runs_from_python} | (
        {"flowgraph, C": partial(runs_from_c, folder / "runs.so")} if has_c else {}
    )


def trips_on(engine, trips, threads):
    return partial(first_loop()(engine).run, "exit", [11 - trips])


def long_loop(trips, folder):
    return {f"flowgraph, {engine}": partial(trips_on, engine, trips) for engine in ("scheduler", "python", "native")}


def concurrent_runs(threads):
    run = loops.on_flowgraph(programs.logistic, [np.array(each) for each in (0.3, 3.5, 5_000_000)], threads)
    pool = ThreadPoolExecutor(threads)
    return lambda: list(pool.map(lambda _: run(), range(8)))


OVERHEADS = {
    "process": Workload(start_up, "The README's loop as a whole process, beside one that imports numpy", tolerance=0),
    "run": Workload(short_runs, "A run of that loop. C also makes the feed and reads the result", count=RUNS),
    "trip": Workload(partial(long_loop, 10**4), "One of 10,000 trips of that loop", count=10**4),
    "many-trips": Workload(partial(long_loop, 10**7), "10,000,000 trips, which take no more memory", only_first=True),
    "concurrent": Workload(
        lambda folder: {"flowgraph": concurrent_runs}, "8 long runs of logistic on one session, a thread for each core"
    ),
}


def chain(b, x, nodes):
    while len(b.graph.nodes) < nodes:
        x = np.sin(x) * 0.5 + x
    return x


def long_body(b, x, nodes):
    return b.while_loop(lambda i, _: i < 2, lambda i, v: [i + 1, chain(b, v, nodes)], [0, x])[1]


def series_of_loops(b, x, nodes):
    def step(i, v):
        return [i + 1, b.cond(v > 0, lambda: v - 1, lambda: v * v)]

    while len(b.graph.nodes) < nodes:
        x = b.while_loop(lambda i, _: i < 2, step, [0, x])[1]
    return x


def grown(shape, nodes, path, threads):
    import flowgraph as fg

    b = fg.GraphBuilder()
    y = shape(b, b.placeholder("x", float, ()), nodes)
    if path:
        fg.save(b.graph, path)
        fg.to_dot(b.graph)
    return partial(fg.Session(b.graph).run, y, [1])


def growth(shape, nodes, folder):
    paths = {"flowgraph": None, "flowgraph, also saved and drawn": folder / "graph.flow"}
    return {engine: partial(grown, shape, nodes, path) for engine, path in paths.items()}


_SHAPES = {"chain": (chain, "a chain"), "body": (long_body, "one loop body"), "series": (series_of_loops, "many loops")}

GROWTH = {
    f"{name}-{nodes // 1000}k": Workload(
        partial(growth, shape, nodes), f"Building and running {nodes:,} nodes in {words}", only_first=True
    )
    for name, (shape, words) in _SHAPES.items()
    for nodes in (10_000, 100_000)
}
