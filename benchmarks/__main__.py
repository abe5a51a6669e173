"""Times flowgraph beside the peers that are installed, checks their results, and prints Markdown.

NAMES are tables or single workloads. Without any, all are measured.
"""

import os
import sys
import time
from importlib.util import find_spec

import click

from benchmarks import harness, report
from benchmarks.workloads import TABLES

CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
LISTING = "\n\n".join(f"{title}: {', '.join(rows)}" for title, rows in TABLES.items())


@click.command(help=__doc__, epilog=LISTING, context_settings={"show_default": True})
@click.argument(
    "names",
    nargs=-1,
    metavar="[NAMES]...",
    type=click.Choice([*TABLES, *(n for rows in TABLES.values() for n in rows)]),
)
@click.option(
    "--threads", type=click.IntRange(1, len(os.sched_getaffinity(0))), default=1, help="Cores for each engine."
)
@click.option("--rounds", type=click.IntRange(1), default=7, help="Turns of each engine.")
@click.option("--seconds", type=click.FloatRange(0), default=0.2, help="The length of a turn.")
@click.option("--warm-up", type=click.FloatRange(0), default=5, help="Seconds for which the default engine runs first.")
@click.option("--clock", type=click.Choice(CLOCKS), default="wall", help="cpu suits one thread on a busy machine.")
def main(names, threads, rounds, seconds, warm_up, clock):
    harness.confine(threads)
    method, engines, has_failed = harness.Method(threads, rounds, seconds, warm_up, CLOCKS[clock]), [], False
    for title, workloads in TABLES.items():
        results = {}
        for name, workload in workloads.items():
            if names and title not in names and name not in names:
                continue
            if missing := [each for each in workload.needs if not find_spec(each)]:
                click.echo(f"{name} is left out, since it needs {', '.join(missing)}.", err=True)
                continue
            click.echo(f"{name} ...", err=True)
            try:
                results[name] = harness.measure(workload, method)
                engines += results[name]
            except harness.Disagreement as error:
                click.echo(f"{name} is wrong. {error}.", err=True)
                has_failed = True
        if results:
            click.echo(f"{report.section(title.capitalize(), workloads, results)}\n")
    click.echo(report.machine(threads, engines))
    sys.exit(has_failed)


main()
