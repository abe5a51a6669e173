"""Passes over the structured form, which numpy source, native code, gradients and export share."""

from flowgraph.passes.folding import folded
from flowgraph.passes.pipeline import optimise
from flowgraph.passes.safety import cannot_fail
from flowgraph.passes.steps import decompose, emitted, output_types

__all__ = ["cannot_fail", "decompose", "emitted", "folded", "optimise", "output_types"]
