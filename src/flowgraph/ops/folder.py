"""What a graph may touch outside itself: the files of one folder, if its caller grants one."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from attrs import frozen

from flowgraph.ir.errors import Error
from flowgraph.ir.graph import Graph
from flowgraph.ir.op import Trait, TypeRule
from flowgraph.ops import registry
from flowgraph.ops.registry import OWN, Function
from flowgraph.ops.signatures import own_op


@frozen
class Folder:
    # It has no symbolic links. Without one, no file may be touched.
    root: Path | None = None
    # Whether the graph may do all that TensorFlow would let it: touch any file, and end the process.
    is_unconfined: bool = False
    # As it is for a SavedModel that is being loaded.
    is_read_only: bool = False

    def path(self, name: str) -> Path:
        """The file that a graph means by a name. A kernel opens, lists and removes only paths from here."""
        if self.is_unconfined:
            return Path(name)
        if self.root is None:
            raise PermissionError(
                f"it wants the file {name!r}, but no folder is granted. If you trust the graph with a folder, give it "
                "as the session's `folder`, or as `--folder` on the command line"
            )
        path = Path(os.path.realpath(self.root / name))
        if not path.is_relative_to(self.root):
            raise PermissionError(f"the file {name!r} lies outside the granted folder {str(self.root)!r}")
        return path

    def file(self, name: str) -> Path:
        """`path` for a file that is to be read. A pipe that came in an archive would never give an end."""
        path = self.path(name)
        if not self.is_unconfined and path.exists() and not path.is_file():
            raise PermissionError(f"{name!r} is not a regular file")
        return path

    def path_to_write(self, name: str) -> Path:
        """`path` for a file that is to be made, changed or removed. The folders that lead to it are made."""
        if self.is_read_only:
            raise PermissionError(f"it wants to write the file {name!r}, but a model may only read while it is loaded")
        path = self.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


NO_FOLDER, UNCONFINED = Folder(), Folder(is_unconfined=True)
# By the private copy that a plan runs. Any other graph, such as one whose constants are being folded, has no folder.
grants: WeakKeyDictionary[Graph, Folder] = WeakKeyDictionary()


def as_folder(folder: str | os.PathLike[str] | Folder | None) -> Folder:
    if folder is None or isinstance(folder, Folder):
        return folder or NO_FOLDER
    if not (isinstance(folder, str | os.PathLike) and os.path.isdir(folder)):
        raise Error(f"`folder` is {folder!r:.200}, which is not a folder. Give the path of one that exists, or None.")
    return Folder(Path(os.path.realpath(folder)))


def file_op(name: str, signature: str, infer: TypeRule, **constraints: Any) -> Callable[[Function], Function]:
    """`own_op` for a kernel that takes the granted `Folder` before its inputs."""

    def decorate(function: Function) -> Function:
        own_op(name, signature, infer, deterministic=False, traits=Trait.STATEFUL, **constraints)(function)
        op = registry.lookup(name, OWN)
        prepare = op.prepare
        assert prepare is not None
        op.prepare = lambda node: partial(prepare(node), grants.get(node.graph, NO_FOLDER))
        return function

    return decorate
