"""Dataflow graphs with real cycles: build, check, run, debug and convert them."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from flowgraph import ops
from flowgraph.builder import GraphBuilder
from flowgraph.control.checks import check
from flowgraph.exec.session import Session
from flowgraph.ir.errors import BuildError, Error, Fault, FeedError, FileError, GraphError, LimitError, RunError
from flowgraph.ir.graph import PENDING, Graph, Node, Value
from flowgraph.ir.types import MapType, OptionalType, SequenceType, TensorType

if TYPE_CHECKING:
    from flowgraph.formats import load, read_checkpoint, save
    from flowgraph.programs import array_api as array_api
    from flowgraph.programs import random as random
    from flowgraph.programs.arrays import arange, asarray, eye, full, linspace, ones, zeros
    from flowgraph.programs.batching import vmap
    from flowgraph.programs.control import cond, fori_loop, scan, while_loop
    from flowgraph.programs.derivatives import grad, jvp, stop_gradient, value_and_grad
    from flowgraph.programs.function import function
    from flowgraph.standalone import compile
    from flowgraph.viz import to_dot, to_html

__version__ = "0.1.0"
__all__ = [
    "PENDING", "BuildError", "Error", "Fault", "FeedError", "FileError", "Graph", "GraphBuilder", "GraphError",
    "LimitError", "MapType", "Node", "OptionalType", "RunError", "SequenceType", "Session", "TensorType", "Value",
    "arange", "asarray", "check", "compile", "cond", "eye", "fori_loop", "full", "function", "grad", "jvp", "linspace",
    "load", "ones", "ops", "read_checkpoint", "save", "scan", "stop_gradient", "to_dot", "to_html", "value_and_grad",
    "vmap", "while_loop", "zeros",
]  # fmt: skip

# Imported on first use, so that building and running a graph starts quickly.
_HOMES = {
    "formats": ("load", "read_checkpoint", "save"),
    "programs.arrays": ("arange", "asarray", "eye", "full", "linspace", "ones", "zeros"),
    "programs.batching": ("vmap",),
    "programs.control": ("cond", "fori_loop", "scan", "while_loop"),
    "programs.derivatives": ("grad", "jvp", "stop_gradient", "value_and_grad"),
    "programs.function": ("function",),
    "standalone": ("compile",),
    "viz": ("to_dot", "to_html"),
}
_MODULES = {"array_api": "programs.array_api", "backend": "backend", "random": "programs.random"}
_LAZY = {name: home for home, names in _HOMES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"flowgraph.{_MODULES[name]}")
    if name not in _LAZY:
        raise AttributeError(f"module 'flowgraph' has no attribute {name!r}")
    return getattr(import_module(f"flowgraph.{_LAZY[name]}"), name)
