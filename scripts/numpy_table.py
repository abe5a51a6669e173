"""Writes the list of functions at the end of docs/numpy.md, from the builder's table."""

import textwrap
from pathlib import Path

from flowgraph.builder.routines.table import ROUTINES

PAGE = Path(__file__).parents[1] / "docs/numpy.md"
HEADING = "## All functions\n"
# Each name goes to the first group whose prefix and suffix it has.
GROUPS = {
    "`np.linalg`": ("linalg.", ""),
    "`np.fft`": ("fft.", ""),
    "`scipy.special`": ("scipy.special.", ""),
    "Ufuncs with `reduce`": ("", ".reduce"),
    "Ufuncs with `accumulate`": ("", ".accumulate"),
    "`np`": ("", ""),
}


def page() -> str:
    left = sorted(ROUTINES)
    parts = [PAGE.read_text("utf-8").partition(HEADING)[0] + HEADING]
    parts.append("`python scripts/numpy_table.py` generates this list. Each ufunc of two operands also has `outer`.\n")
    for title, (prefix, suffix) in GROUPS.items():
        found = [name for name in left if name.startswith(prefix) and name.endswith(suffix)]
        left = [name for name in left if name not in found]
        names = (name.removeprefix(prefix).removesuffix(suffix) for name in found)
        listed = ", ".join(f"`{name}`" for name in names if "." not in name)
        parts.append(f"### {title}\n\n{textwrap.fill(listed, 120)}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
