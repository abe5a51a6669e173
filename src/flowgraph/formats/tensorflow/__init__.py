"""Reading TensorFlow's GraphDef, without TensorFlow."""

from __future__ import annotations

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from flowgraph.formats.tensorflow import translations
from flowgraph.formats.tensorflow.importer import graph_from
from flowgraph.formats.tensorflow.messages import GraphDef, NodeDef
from flowgraph.formats.tensorflow.stand_ins import HOW_TO_FREEZE
from flowgraph.formats.tensorflow.table import TABLE
from flowgraph.ir.errors import FileError
from flowgraph.ir.graph import Graph

__all__ = [
    "HOW_TO_FREEZE",
    "TABLE",
    "GraphDef",
    "NodeDef",
    "graph_from",
    "read_graphdef",
    "translations",
]


def read_graphdef(data: bytes, *, text: bool) -> Graph:
    """The graph in a binary GraphDef or, with `text`, in one in protobuf's text format."""
    graphdef = GraphDef()
    try:
        if text:
            text_format.Parse(data.decode("utf-8-sig"), graphdef, allow_unknown_field=True)
        else:
            graphdef.ParseFromString(data)
    except UnicodeDecodeError:
        raise FileError("it is not UTF-8 text. Save it as UTF-8 or, if it is binary, rename it to .pb.") from None
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise FileError(f"it is not a text GraphDef: {error!s:.300}") from None
    except DecodeError:
        raise FileError(f"it is cut short, damaged, or not a GraphDef. {HOW_TO_FREEZE}") from None
    if not graphdef.node:
        raise FileError(f"it has no nodes, so it is not a frozen GraphDef. {HOW_TO_FREEZE}")
    return graph_from(graphdef)
