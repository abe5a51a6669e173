"""Passes over the structured form, which numpy source, native code, gradients and export share."""

from flowgraph.passes.expanding import expand
from flowgraph.passes.folding import folded
from flowgraph.passes.pipeline import optimise
from flowgraph.passes.printing import to_text
from flowgraph.passes.safety import cannot_fail
from flowgraph.passes.steps import decompose, emitted, output_types
from flowgraph.passes.variables import thread_variables
from flowgraph.passes.verifier import verify

__all__ = [
    "cannot_fail",
    "decompose",
    "emitted",
    "expand",
    "folded",
    "optimise",
    "output_types",
    "thread_variables",
    "to_text",
    "verify",
]
