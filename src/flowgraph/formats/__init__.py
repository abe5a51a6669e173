"""Reading and writing graphs. Each format is imported on first use."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any

from flowgraph.exec.session import Session
from flowgraph.ir.arrays import Array
from flowgraph.ir.errors import Error, FileError
from flowgraph.ir.graph import Graph, Node, Value
from flowgraph.ops.variables import set_initial

StrPath = str | os.PathLike[str]
Names = Sequence[Value | str] | None

_CHECKPOINT = re.compile(r"checkpoint|saved_model\.pb(txt)?|.*\.(ckpt(-\d+)?|meta|index|data-\d+-of-\d+)")
_SAVED_MODEL = (b"\x08\x01\x12", b"saved_model_schema_version")
_EXPORT = "the model to ONNX or, with Keras's `model.export(folder)`, as a SavedModel."
# How a file begins, the extension that such a file has, and what to say of one that has another.
_BEGINNINGS = [
    (rb"\xfa\x7f.flowgraph", ".flow", "a flowgraph file. Rename it to end in .flow."),
    (rb"\x08[\x03-\x3f][\x12\x1a\x22\x28\x32\x3a]", ".onnx", "an ONNX model. Rename it to end in .onnx."),
    (rb"\n[\x80-\xff]*.\n.[^\0-\x1f]+\x12", ".pb", "a binary GraphDef. Rename it to end in .pb."),
    (rb"(\xef\xbb\xbf)?(\s|#[^\n]*\n)*node\s*:?\s*[{<]", ".pbtxt", "a text GraphDef. Rename it to end in .pbtxt."),
    (rb"version https://git-lfs", None, "a Git LFS pointer, not the model. Fetch the model with `git lfs pull`."),
    (rb"(?i)\s*<(!doctype|html)", None, "a web page, not a model. Download the raw file."),
    (rb"PK\x03\x04|\x1f\x8b", None, f"an archive, such as PyTorch and Keras write. Unpack it, or export {_EXPORT}"),
    (rb"\x89HDF", None, f"an HDF5 file, such as Keras writes. Export {_EXPORT}"),
    (rb"....TFL3", None, "a TensorFlow Lite model. Load the SavedModel that it was made from."),
]


def load(path: StrPath, signature: str | Sequence[str] | None = None) -> Graph:
    """Reads a `.flow`, `.onnx`, `.pb` or `.pbtxt` file, a SavedModel, or a checkpoint that has a `.meta` file.

    Of a SavedModel it reads one `signature`, by default "serving_default" or the only one, or a function of the saved
    object. With a list of them, the names of inputs and outputs begin with the signature's and a slash.
    """
    with naming("load", path) as file:
        if _is_saved_state(file):
            from flowgraph.formats.tensorflow.saved_models import read_saved

            return read_saved(file, signature)
        if signature is not None:
            raise FileError("only a SavedModel has signatures. Leave `signature` out.")
        suffix = _checked_suffix(file)
        if suffix == ".flow":
            from flowgraph.formats.flow import read_flow

            with file.open("rb") as stream:
                return read_flow(stream)
        if suffix == ".onnx":
            from flowgraph.formats.onnx import read_onnx

            return read_onnx(file)
        from flowgraph.formats.tensorflow import read_graphdef

        return read_graphdef(file.read_bytes(), text=suffix == ".pbtxt")


def read_checkpoint(path: StrPath) -> dict[str, Array]:
    """The tensors of a TensorFlow checkpoint, by name. `path` is its prefix, one of its files, or its folder."""
    with naming("read", path) as file:
        from flowgraph.formats.tensorflow.checkpoints import locate, read_all

        return read_all(*locate(file))


def save(graph: Graph | Session, path: StrPath, inputs: Names = None, outputs: Names = None, **options: Any) -> None:
    """Writes `.flow`, which keeps the graph whole, or `.onnx`, which has standard ops only.

    Given a session, it writes the graph with the present values of its variables.
    `inputs` and `outputs` are declared in the file, under the names given. The `options` are for `.onnx`: `opset`,
    `fixed` and `progress`. If saving fails, a file that was there stays as it was.
    """
    with naming("save", path) as file:
        if not isinstance(graph, Graph | Session):
            raise FileError(f"{graph!r:.60} is not a graph. Pass `builder.graph` or the result of `load`.")
        inputs, outputs = ([each] if isinstance(each, str | Value | Node) else each for each in (inputs, outputs))
        if isinstance(graph, Session):
            graph, inputs, outputs = _as_it_is_now(graph, inputs, outputs)
        if file.suffix.lower() == ".onnx":
            from flowgraph.formats.export import save_onnx

            save_onnx(graph, file, inputs, outputs, **options)
        elif file.suffix.lower() != ".flow":
            raise FileError("the name must end in .flow or .onnx, which chooses the format.")
        elif options:
            raise FileError(f"a .flow file takes no {', '.join(options)}. Leave that out, or save as .onnx.")
        else:
            from flowgraph.formats.flow import save_flow

            save_flow(graph, file, inputs, outputs)


def _as_it_is_now(session: Session, inputs: Names, outputs: Names) -> tuple[Graph, Names, Names]:
    """A copy of the graph whose variables start from their present values, and the same names in that copy."""
    graph = copy(session.graph)
    set_initial(graph, session.variables.assigned)

    def in_copy(key: Value | Node | str) -> Any:
        if isinstance(key, str):
            return key
        node = graph.nodes[session.graph.node(key).index]
        return node if isinstance(key, Node) else node.outputs[key.port]

    return graph, inputs and list(map(in_copy, inputs)), outputs and list(map(in_copy, outputs))


@contextmanager
def naming(action: str, path: StrPath) -> Iterator[Path]:
    """Puts the file's name into every error."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise FileError(f"Cannot {action} {path!r:.60}: it is not a path. Give the name of a file.")
    try:
        yield Path(path)
    except OSError as error:
        raise FileError(f"Cannot {action} {os.fspath(path)}: {error.strerror or error}. Check the path.") from None
    except Error as error:
        raise FileError(f"Cannot {action} {os.fspath(path)}: {error}") from error.__cause__


def _is_saved_state(file: Path) -> bool:
    """Whether it is a folder, a file of a SavedModel or of a checkpoint, or the prefix of a checkpoint's files."""
    if file.is_file():
        with file.open("rb") as stream:
            is_graphdef = file.name.startswith("saved_model.") and not stream.read(64).startswith(_SAVED_MODEL)
        return bool(_CHECKPOINT.fullmatch(file.name)) and not is_graphdef
    return file.is_dir() or any(os.path.exists(f"{file}.{suffix}") for suffix in ("meta", "index"))


def _checked_suffix(file: Path) -> str:
    """The extension that chooses the reader, unless the file is plainly something else."""
    head, suffix = b"", file.suffix.lower()
    if file.is_file():
        with file.open("rb") as stream:
            head = stream.read(1024)
    found = {usual: description for pattern, usual, description in _BEGINNINGS if re.match(pattern, head, re.DOTALL)}
    if suffix in found:
        return suffix
    if head.startswith(_SAVED_MODEL):
        raise FileError("it is part of a SavedModel. Name it saved_model.pb, beside its folder of variables.")
    if not file.is_file():
        raise FileError(f"{'it is not a regular file' if file.exists() else 'there is no such file'}. Check the path.")
    if not head:
        raise FileError("the file is empty. Save or download it again.")
    if found:
        raise FileError(f"it is {next(iter(found.values()))}")
    if suffix not in (".flow", ".onnx", ".pb", ".pbtxt"):
        raise FileError("the name must end in .flow, .onnx, .pb or .pbtxt, which tells the format.")
    return suffix
