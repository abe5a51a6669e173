"""Where a compiled run spends its time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flowgraph.compiler import pipeline, target
from flowgraph.compiler.declining import Declined
from flowgraph.compiler.llvm.timing import Stopwatch, TimedPart
from flowgraph.compiler.specialisation import Specialisation
from flowgraph.exec.background import compiler_lock
from flowgraph.exec.limits import Limits
from flowgraph.exec.native.crossing import Objects
from flowgraph.exec.native.unit import Unit
from flowgraph.exec.plan import Plan
from flowgraph.exec.python import KernelFailed, RequireFailed
from flowgraph.exec.versions import Versions
from flowgraph.ir.errors import Error
from flowgraph.ir.trace import Report
from flowgraph.ops import draws


def profile(plan: Plan, data: Sequence[Any], limits: Limits, most: int) -> Report:
    """It compiles the plan anew, with a clock in the code, and runs that once."""
    stopwatch, objects = Stopwatch(), Objects()
    try:
        if plan.program is None or plan.python is None:
            raise Declined(plan.fallback)
        if any(each is None for each in data[len(plan.part.feeds) :]):
            raise Declined("a variable has no value yet")
        program, kernels, cpu = plan.program, plan.python.kernels, target.current()
        arguments = Versions(program, kernels).arguments(plan.tokens(data), objects)
        signature = Specialisation.first(arguments, [var.type for var in program.inputs])
        with compiler_lock():
            made = pipeline.translate(program, signature, arguments, cpu, has_numpy=True, stopwatch=stopwatch)
            unit = Unit(made, arguments, kernels, cpu)
        unit.run(arguments, objects, limits)
    except Declined as reason:
        remedy = "Time the scheduler, with `trace(...).profile()` or `flowgraph trace --profile`."
        raise Error(f"There is no machine code to profile, because {reason}. {remedy}") from None
    except KernelFailed as failure:
        raise failure.worded(()) from failure.__cause__
    except RequireFailed:
        draws.so_far().clear()
        plan.run(data, limits)
        raise Error("A token was dead or doubled in the profiled run, though not in a plain one.") from None
    return _report(stopwatch, most)


def _report(stopwatch: Stopwatch, most: int) -> Report:
    totals, calls = stopwatch.table.T.tolist()
    own = list(totals)
    for part, total in zip(stopwatch.parts[1:], totals[1:]):
        own[part.parent] -= total
    rows = sorted((row for row in zip(own, calls, stopwatch.parts) if row[1]), key=lambda row: -row[0])
    lines = [f"{'ms':>10} {'share':>6} {'calls':>10}  what"]
    lines += [
        f"{ns / 1e6:10.3f} {ns / max(totals[0], 1):6.0%} {n:10}  {_title(part, stopwatch.parts)}"
        for ns, n, part in rows[:most]
    ]
    return Report("\n".join([*lines, f"{totals[0] / 1e6:10.3f} {'':17}  in all"]))


def _title(part: TimedPart, parts: Sequence[TimedPart]) -> str:
    if part.kind in ("graph", "loop"):
        return f"small steps {_place(part)}"
    name = part.subject or f"a kernel of no single node, {_place(parts[part.parent])}"
    return f"{name}{', in numpy' * (part.kind == 'numpy')}"


def _place(part: TimedPart) -> str:
    return "outside loops" if part.kind == "graph" else f"in loop {part.subject!r}"
