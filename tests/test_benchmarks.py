"""The harness still runs, and notices a wrong result. No time is judged."""

import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from benchmarks import harness
from benchmarks.workloads import loops

TIME = r"[\d.]+ [mµn]?s"


def test_it_prints_tables_and_names_the_machine():
    command = [sys.executable, "-m", "benchmarks", "call", "trip", "--rounds=1", "--seconds=0", "--warm-up=0.1"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    assert re.search(r"\| Warm \| flowgraph \| onnxruntime .*\| numpy \| Best peer ÷ flowgraph \|", printed)
    assert re.search(rf"\| call (\| {TIME} ){{3,}}\| [\d.]+ \|", printed)
    assert re.search(rf"\| trip (\| {TIME}, \d+ MB ){{3}}\|", printed)
    assert re.search(r"Measured on one core of \S.* onnxruntime \d", printed)


@pytest.mark.parametrize("name", loops.LOOPS)
def test_each_program_means_the_same_to_flowgraph_and_numpy(name, tmp_path):
    workload = loops.LOOPS[name]
    engines = workload.engines(tmp_path)
    assert harness.difference(engines["flowgraph"](1)(), engines["numpy"](1)(), workload.tolerance) is None


def test_a_wrong_result_is_not_timed():
    # Each setup gives a call that returns its number.
    engines = {"flowgraph": partial(partial, max, 2), "numpy": partial(partial, max, 3), "not_installed": None}
    with pytest.raises(harness.Disagreement, match="flowgraph differs from numpy"):
        harness.measure(harness.Workload(lambda folder: engines, ""), harness.Method(1, 1, 0, 0, time.perf_counter))


@pytest.mark.parametrize("wrong", [np.float32([1, 2.001]), np.float32([1, np.nan]), np.float32([[1, 2]]), []])
def test_differences(wrong):
    assert harness.difference(wrong, np.float32([1, 2]), 1e-4)
    assert harness.difference([np.float32([1, 2.00001])], np.float32([1, 2]), 1e-4) is None
