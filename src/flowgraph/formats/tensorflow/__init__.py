"""Reading TensorFlow's GraphDef, without TensorFlow."""

from __future__ import annotations

from flowgraph.formats.tensorflow import translations
from flowgraph.formats.tensorflow.importer import graph_from
from flowgraph.formats.tensorflow.messages import GraphDef, NodeDef, parsed
from flowgraph.formats.tensorflow.table import TABLE
from flowgraph.ir.errors import FileError
from flowgraph.ir.graph import Graph

__all__ = [
    "TABLE",
    "GraphDef",
    "NodeDef",
    "graph_from",
    "read_graphdef",
    "translations",
]


def read_graphdef(data: bytes, *, text: bool) -> Graph:
    """The graph in a binary GraphDef or, with `text`, in one in protobuf's text format."""
    graphdef = parsed(GraphDef, data, text=text)
    if not graphdef.node:
        raise FileError("it has no nodes, so it is not a GraphDef. For a SavedModel, give its folder.")
    return graph_from(graphdef)
