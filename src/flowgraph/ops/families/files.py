"""The ops that reach outside a run, as far as its `Folder` allows."""

from __future__ import annotations

import ctypes
import os
import sys

import numpy as np

from flowgraph.ir.arrays import Array, bytes_of, string_of
from flowgraph.ir.dtypes import STRING
from flowgraph.ir.types import TensorType
from flowgraph.ops.folder import Folder, file_op
from flowgraph.ops.signatures import STRINGS


@file_op("ReadFile", "name: S -> contents: S", lambda node: [TensorType(STRING, ())], S=STRINGS)
def read_file(folder: Folder, name: Array) -> Array:
    """The bytes of a file in the granted folder, as one string."""
    return np.array(string_of(folder.file(name.item()).read_bytes()), STRING)


@file_op("WriteFile", "name: S, contents: S -> ", lambda node: [], S=STRINGS)
def write_file(folder: Folder, name: Array, contents: Array) -> tuple[()]:
    """Makes or replaces a file in the granted folder, and makes the folders that lead to it."""
    folder.path_to_write(name.item()).write_bytes(bytes_of(contents.item()))
    return ()


@file_op("Abort", " -> ", lambda node: [])
def abort(folder: Folder, *, message: str = "", exit_without_error: int = 0) -> tuple[()]:
    """Fails the run. Only in the drop-in for TensorFlow does it end the process."""
    if not folder.is_unconfined:
        raise RuntimeError(f"the graph aborted{f': {message}' if message else ''}")
    print(f"The graph ends the process with an Abort: {message}", file=sys.stderr, flush=True)
    if not exit_without_error:
        os.abort()
    # C's own exit, which runs the host's handlers and flushes its streams.
    ctypes.CDLL(None).exit(0)
    return ()
