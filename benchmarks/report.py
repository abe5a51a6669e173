"""Figures as Markdown."""

import math
import platform
import re
from importlib.metadata import packages_distributions, version
from pathlib import Path

from benchmarks.harness import OURS, library_of

_UNITS = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
_EXTENSIONS = ("avx2", "avx512f", "avx512_vnni", "asimd")


def _duration(seconds):
    rounded = float(f"{seconds:.3g}")
    unit = next((name for name, size in _UNITS.items() if rounded >= size), "ns")
    return f"{rounded / _UNITS[unit]:g} {unit}"


def _table(titles, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [titles, ["---"] * len(titles), *rows])


def _lead(figures):
    peers = [each.warm for engine, each in figures.items() if library_of(engine) != OURS]
    return f"{min(peers) / figures[OURS].warm:.2f}" if peers and OURS in figures else ""


def section(title, workloads, results):
    """`results` holds the figures by workload and engine."""

    def table(heading, results, cell, **more):
        engines = sorted(
            dict.fromkeys(engine for figures in results.values() for engine in figures),
            key=lambda each: library_of(each) != OURS,
        )
        rows = [
            [name, *(cell(row[each]) if each in row else "" for each in engines), *(f(row) for f in more.values())]
            for name, row in results.items()
        ]
        return [_table([heading, *engines, *more], rows)] if rows else []

    warm = {name: row for name, row in results.items() if all(each.warm < math.inf for each in row.values())}
    parts = [
        f"## {title}",
        *table("Warm", warm, lambda each: _duration(each.warm), **{f"Best peer ÷ {OURS}": _lead}),
        *table("First call, memory added", results, lambda each: f"{_duration(each.first)}, {each.megabytes:.0f} MB"),
        _table(["Workload", "What it is"], [[name, workloads[name].about] for name in results]),
    ]
    return "\n\n".join(parts)


def machine(threads, engines):
    cpu, owners = Path("/proc/cpuinfo").read_text(), packages_distributions()
    model = next(iter(re.findall(r"model name\s*: (.*)", cpu)), platform.machine())
    extensions = ", ".join(each for each in _EXTENSIONS if each in cpu.split())
    libraries = dict.fromkeys(["numpy", "llvmlite", *map(library_of, engines)])
    versions = ", ".join(f"{each} {version(owners[each][0])}" for each in libraries if each in owners and each != OURS)
    cores = "one core" if threads == 1 else f"{threads} cores"
    return f"Measured on {cores} of {model} ({extensions}) with Python {platform.python_version()}, {versions}."
