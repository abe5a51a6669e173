"""Loading a SavedModel into a session and its empty graph."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from flowgraph.capi.bridge import Refusal
from flowgraph.capi.dropin.imports import Options, tf_import
from flowgraph.capi.dropin.sessions import Runner
from flowgraph.capi.table import Code
from flowgraph.capi.values import Datum
from flowgraph.formats.tensorflow import meta_graphs
from flowgraph.ops.folder import UNCONFINED


def tf_load_saved_model(runner: Runner, folder: str, tags: list[str]) -> Datum:
    """Gives the MetaGraphDef."""
    if runner.graph.positions:
        raise Refusal("A SavedModel is loaded into an empty graph, but this one has operations. Make a new one.")
    if not (found := meta_graphs.meta_graphs_in(UNCONFINED, Path(folder))):
        raise Refusal(f"There is no saved_model.pb in {folder!r}. Check the path.", Code.NOT_FOUND)
    if (meta := meta_graphs.tagged(found, tags)) is None:
        known = " and ".join(str(list(each.meta_info_def.tags)) for each in found)
        raise Refusal(f"The SavedModel in {folder!r} has no graph with the tags {tags}, only {known}.", Code.NOT_FOUND)
    tf_import(runner.graph, Options(), memoryview(meta.graph_def.SerializeToString()))
    session = runner.session()
    for targets, files in meta_graphs.starts_of_saved_model(meta):
        paths = {tensor: os.path.join(folder, file) for tensor, file in files.items()}
        session.run(list(map(session.graph.node, targets)), paths)
    return Datum(np.frombuffer(meta.SerializeToString(), np.uint8))
