"""Compiles a graph into a library that needs no Python.

ports        what the library takes and gives
translation  the compiler's code for those, or the reasons why there is none
platforms    the systems and CPUs, and `system` the few calls that differ between them
entries      the functions that a program calls, with the `messages` and the other `data` that they read
linking      the files, and `headers` their declarations in C and Pascal
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from flowgraph.formats import StrPath, naming
from flowgraph.formats.files import replacing
from flowgraph.ir.errors import FileError
from flowgraph.ir.graph import Graph, Node, Value
from flowgraph.standalone import entries, headers, linking, platforms
from flowgraph.standalone.ports import interface_of
from flowgraph.standalone.translation import translated


def compile(
    graph: Graph,
    path: StrPath,
    inputs: Sequence[Value | str] | None = None,
    outputs: Sequence[Value | Node | str] | None = None,
    *,
    shapes: Mapping[Value | str, Sequence[int | None]] | None = None,
    target: str | None = None,
    cpu: str | None = None,
) -> list[Path]:
    """Writes `DIR/libNAME.so`, `.dll`, `.a` or `.o`, and beside it `NAME.h` and `NAME.pas`. Returns the files.

    `shapes` narrows the shapes of inputs, with None for a size that stays open. `target` is a triple such as
    "aarch64-linux-gnu". With `cpu="native"`, the library uses all that this machine's CPU has.
    """
    with naming("compile", path) as file:
        if not isinstance(graph, Graph):
            raise FileError(f"{graph!r:.60} is not a graph. Pass `builder.graph` or the result of `load`.")
        platform, name = platforms.choose(file.suffix, target, cpu), file.stem.removeprefix("lib")
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
            raise FileError(
                f"{name!r} would begin the names of its functions. Name the file like libmy_model{file.suffix}, with "
                "up to 64 letters, digits and underscores."
            )
        model = translated(interface_of(graph, inputs, outputs, shapes or {}), platform.cpu)
        with tempfile.TemporaryDirectory() as folder:
            made = linking.link(entries.object_code(name, model, platform), Path(folder, file.name), name, platform)
            texts = {"h": headers.c_header(name, model), "pas": headers.pascal_unit(name, model, file.name)}
            for suffix, text in texts.items():
                made.append(Path(folder, f"{name}.{suffix}"))
                made[-1].write_text(text, "ascii")
            os.makedirs(file.parent, exist_ok=True)
            for each in made:
                with each.open("rb") as source, replacing(file.with_name(each.name)) as stream:
                    shutil.copyfileobj(source, stream)
        return [file.with_name(each.name) for each in made]
