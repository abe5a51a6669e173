import subprocess
import sys
from pathlib import Path


def test_a_slice_of_the_mutations():
    command = [sys.executable, Path(__file__).parents[1] / "mutations.py", "0", "400"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    assert all(outcome in done.stdout for outcome in ("refused on loading", "refused on running", "ran"))
