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
    from flowgraph.formats import load, save
    from flowgraph.viz import to_dot, to_html

__version__ = "0.1.0"
__all__ = [
    "PENDING", "BuildError", "Error", "Fault", "FeedError", "FileError", "Graph", "GraphBuilder", "GraphError",
    "LimitError", "MapType", "Node", "OptionalType", "RunError", "SequenceType", "Session", "TensorType", "Value",
    "check", "load", "ops", "save", "to_dot", "to_html",
]  # fmt: skip

# Imported on first use, so that building and running a graph starts quickly.
_LAZY = {"load": "formats", "save": "formats", "to_dot": "viz", "to_html": "viz"}


def __getattr__(name: str) -> Any:
    if name == "backend":
        return import_module("flowgraph.backend")
    if name not in _LAZY:
        raise AttributeError(f"module 'flowgraph' has no attribute {name!r}")
    return getattr(import_module(f"flowgraph.{_LAZY[name]}"), name)
