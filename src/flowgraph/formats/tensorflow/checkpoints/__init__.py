"""Reading and writing TensorFlow's checkpoints. Every file is reached through a `Folder`."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

import numpy as np
from google.protobuf.message import DecodeError

from flowgraph.formats.tensorflow.checkpoints import bundles, slices
from flowgraph.formats.tensorflow.checkpoints.pieces import NamedPiece, Piece
from flowgraph.formats.tensorflow.checkpoints.tables import Damaged
from flowgraph.formats.tensorflow.messages import CheckpointState, parsed
from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import DType, name_of
from flowgraph.ir.errors import FileError, suggest
from flowgraph.ops.folder import Folder

IN_SAVED_MODEL, _STATE = "variables/variables", "checkpoint"
_SUFFIX = re.compile(r"(\.meta|\.index|(\.data)?-[\d?]{5}-of-\d{5})$")


@contextmanager
def _naming(prefix: str) -> Iterator[None]:
    try:
        yield
    except (Damaged, DecodeError) as error:
        raise FileError(
            f"the checkpoint {prefix!r} is damaged or truncated: {error}. Copy or download it again."
        ) from None


def confined_to(root: Path) -> Folder:
    return Folder(Path(os.path.realpath(root)), is_read_only=True)


def locate(path: Path) -> tuple[Folder, str]:
    """The folder of a checkpoint, and its prefix there. Of several in a folder, it is the newest."""
    if not (path.is_dir() or path.name == _STATE):
        return confined_to(path.parent), _SUFFIX.sub("", path.name)
    folder = confined_to(path if path.is_dir() else path.parent)
    if folder.path(f"{IN_SAVED_MODEL}.index").exists():
        return folder, IN_SAVED_MODEL
    if not folder.file(_STATE).exists():
        raise FileError("the folder holds neither a saved_model.pb nor a file `checkpoint`. Check the path.")
    # TensorFlow notes the path at which it wrote the files, but they may have moved since.
    state = parsed(CheckpointState, folder.file(_STATE).read_bytes(), text=True)
    return folder, _SUFFIX.sub("", PureWindowsPath(state.model_checkpoint_path).name)


def _opened(folder: Folder, prefix: str) -> bundles.Bundle | slices.SliceFiles:
    """The shards of version 1 are named by a pattern."""
    if folder.path(f"{prefix}.index").exists():
        return bundles.Bundle(folder, prefix)
    parent, pattern = os.path.split(prefix)
    present = os.listdir(folder.path(parent)) if folder.path(parent).is_dir() else []
    names = fnmatch.filter(present, pattern) or fnmatch.filter(present, f"{pattern}-?????-of-?????")
    if not (names := [pattern] if pattern in present else sorted(names)):
        raise FileError(f"there is no checkpoint {prefix!r}: its file {f'{pattern}.index'!r} is missing.")
    return slices.SliceFiles(folder, [os.path.join(parent, name) for name in names])


def read_all(folder: Folder, prefix: str) -> dict[str, Array]:
    """It leaves out what is no tensor of ours, such as the state of an iterator."""
    with _naming(prefix):
        source = _opened(folder, prefix)
        found = {name: source.saved(name) for name, type_ in source.types().items() if not type_.startswith("DT_")}
        return {name: saved.read(Piece.whole(saved.shape)) for name, saved in found.items()}


def restore(
    folder: Folder, prefix: str, names: Sequence[str], parts: Sequence[str], dtypes: Sequence[DType]
) -> list[Array]:
    """Each of `parts` is empty for a whole tensor, or else for `Piece.parse`."""
    with _naming(prefix):
        source, arrays = _opened(folder, prefix), []
        types = source.types()
        for name, part, dtype in zip(names, parts, dtypes, strict=True):
            if name not in types:
                raise FileError(f"the checkpoint {prefix!r} has no tensor {name!r}.{suggest(name, types)}")
            saved = source.saved(name)
            wanted = Piece.parse(part) if part else Piece.whole(saved.shape)
            if (saved.dtype, saved.shape) != (dtype, wanted.shape):
                raise FileError(
                    f"the checkpoint {prefix!r} holds {name!r} as {types[name]}{list(saved.shape)}, and not as "
                    f"{name_of(dtype)}{list(wanted.shape)}."
                )
            arrays.append(saved.read(wanted))
        return arrays


def save(
    folder: Folder, prefix: str, names: Sequence[str], parts: Sequence[str], arrays: Sequence[Array], version: int
) -> None:
    items = []
    for name, part, array in zip(names, parts, map(np.asarray, arrays), strict=True):
        piece = Piece.parse(part) if part else Piece.whole(array.shape)
        if not name:
            raise ValueError("a tensor has no name")
        if piece.sizes != array.shape:
            raise ValueError(f"{name!r} has the shape {list(array.shape)}, unlike its slice {part!r}")
        items.append(NamedPiece(name, piece, array))
    (slices.write if version == 1 else bundles.write)(folder, prefix, items)


def merge(folder: Folder, sources: Sequence[str], prefix: str, *, removes_folders: bool) -> None:
    with _naming(", ".join(sources)):
        bundles.merge(folder, sources, prefix, removes_folders=removes_folders)
