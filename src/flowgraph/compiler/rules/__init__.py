"""How each op is lowered. A rule takes tensors and attributes as the op's numpy kernel takes arrays and attributes."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from flowgraph.compiler.rules import elementwise
from flowgraph.compiler.rules.table import RULES, LoweringRule

__all__ = ["RULES", "LoweringRule", "elementwise", "find", "load_all"]


def find(kind: str) -> LoweringRule | None:
    if kind not in RULES:
        load_all()
    return RULES.get(kind)


@cache
def load_all() -> None:
    """On first need, since a loop of scalars takes less time to compile than the other families take to import."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
