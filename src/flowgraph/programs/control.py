"""The builder's loops and branches, on the builder that is in use."""

from __future__ import annotations

from flowgraph.builder import GraphBuilder
from flowgraph.programs.function import staged

cond, fori_loop = staged(GraphBuilder.cond), staged(GraphBuilder.fori_loop)
scan, while_loop = staged(GraphBuilder.scan), staged(GraphBuilder.while_loop)
