"""Reading ONNX models."""

from __future__ import annotations

from pathlib import Path

from google.protobuf.message import DecodeError

from flowgraph.formats.onnx.reader import function_body, read_model
from flowgraph.ir.errors import FileError
from flowgraph.ir.graph import Graph
from flowgraph.ops.onnx_api import ModelProto

__all__ = ["function_body", "read_model", "read_onnx"]


def read_onnx(path: Path) -> Graph:
    if path.stat().st_size >= 2**31:
        raise FileError("an ONNX file holds less than 2 GB. Export the model with its weights as external data.")
    try:
        model = ModelProto.FromString(path.read_bytes())
    except DecodeError:
        raise FileError(
            "it is truncated, corrupted or not ONNX, or its subgraphs nest more than 30 deep. "
            "Download or export it again."
        ) from None
    return read_model(model, path)
