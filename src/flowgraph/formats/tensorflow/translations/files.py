"""Files, and ending the process."""

from __future__ import annotations

from typing import Any

from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.ir.graph import Value


@translates("ReadFile", outputs="contents")
def _read_file(t: Site, name: Value) -> Any:
    return t.op("flowgraph.ReadFile", name)


@translates("WriteFile", outputs="")
def _write_file(t: Site, name: Value, contents: Value) -> Any:
    return t.op("flowgraph.WriteFile", name, contents)


@translates("Abort", outputs="")
def _abort(t: Site, *, error_msg: str = "", exit_without_error: bool = False) -> Any:
    return t.op("flowgraph.Abort", message=error_msg, exit_without_error=int(exit_without_error))
