"""Writing any graph as standard ONNX.

`cutting` finds the program between the chosen inputs and outputs. `effects` turns its stacks and checks into values.
`translation` makes a `Draft` of it, with If and Loop nodes and without tensor lists. `writer` rewrites each node that
the outputs need for the chosen opset, and `storage` saves the result.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from flowgraph.control.structured import walk
from flowgraph.formats.export.boxes import retype_boxes
from flowgraph.formats.export.cutting import cut_out
from flowgraph.formats.export.draft import Draft
from flowgraph.formats.export.effects import thread_effects
from flowgraph.formats.export.rules import NeedsLaterOpset
from flowgraph.formats.export.storage import store
from flowgraph.formats.export.translation import translate
from flowgraph.formats.export.writer import write_model
from flowgraph.ir.errors import FileError
from flowgraph.ir.graph import Graph, Value
from flowgraph.ops.registry import VERSIONS
from flowgraph.passes import expand, optimise

OPSETS = range(13, VERSIONS[""][1] + 1)
# The first that can hold the graph is taken. onnxruntime runs none after 28, and lacks some kernels from 22 on.
DEFAULT_OPSETS = range(21, 29)


def save_onnx(
    graph: Graph,
    path: Path,
    inputs: Sequence[Value | str] | None,
    outputs: Sequence[Value | str] | None,
    *,
    opset: int | None = None,
    fixed: Mapping[Any, Any] | None = None,
    progress: bool = False,
) -> None:
    """Writes what computes `outputs` from `inputs`. `fixed` gives some tensors a value for good."""
    if opset is not None and opset not in OPSETS:
        raise FileError(f"opset {opset!r} cannot be written. Choose one from {OPSETS[0]} to {OPSETS[-1]}.")
    with tqdm(desc="analysing", unit="node", disable=not progress, leave=False) as bar:
        cut = cut_out(graph, inputs, outputs, fixed or {})
        # These may hold lists and checks, which the writer would meet too late to translate.
        expand(cut.program, has_rule=lambda step: step.node.op.domain in VERSIONS and step.node.op.remake is None)
        optimise(cut.program)
        passed = thread_effects(cut.program)
        retype_boxes(cut.program)
        bar.set_description("translating")
        bar.reset(sum(1 for _ in walk(cut.program.block)))
        draft = Draft()
        main = translate(draft, cut.program, passed, bar.update)
        bar.set_description("writing")
        *earlier, last = DEFAULT_OPSETS if opset is None else [int(opset)]

        def write(version: int) -> None:
            bar.reset(len(draft.graph.nodes))
            store(write_model(draft, main, cut, version, bar.update), Path(path))

        for version in earlier:
            with suppress(NeedsLaterOpset):
                return write(version)
        write(last)
