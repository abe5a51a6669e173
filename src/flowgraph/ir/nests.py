"""Nests: tuples, lists, dicts and named tuples of values, to any depth. None is an empty one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

# The indices and keys that lead to a leaf.
Trail = tuple[Any, ...]
_CONTAINERS = (tuple, list, dict, type(None))


class Flattened(NamedTuple):
    """A nest taken apart. Those with equal `trails` match, even if one has a list where the other has a tuple."""

    leaves: list[Any]
    trails: list[Trail]
    # Makes a nest like it from other leaves.
    filled: Callable[[Sequence[Any]], Any]
    # Equal only for nests of the very same form.
    structure: object

    def outline(self) -> str:
        return repr(self.filled([...] * len(self.leaves))).replace("Ellipsis", "*")


def is_nest(given: Any) -> bool:
    return isinstance(given, _CONTAINERS)


def is_flat(given: Any) -> bool:
    return type(given) in (list, tuple) and not any(map(is_nest, given))


def is_written_array(given: Any) -> bool:
    """Whether it is a list of numbers or strings, as one would give to `np.array`."""
    scalars = (int, float, complex, str, np.generic)
    return type(given) is list and bool(given) and all(isinstance(x, scalars) or is_written_array(x) for x in given)


def flatten(nest: Any, is_leaf: Callable[[Any], bool] | None = None) -> Flattened:
    # Most programs have no deeper nests than these two, and so need not wait for the import.
    if not is_nest(nest):
        return Flattened([nest], [()], itemgetter(0), None)
    if is_flat(nest) and not (is_leaf and is_leaf(nest)):
        return Flattened(list(nest), [(index,) for index in range(len(nest))], type(nest), (type(nest), len(nest)))
    import optree

    trails, leaves, structure = optree.tree_flatten_with_path(nest, is_leaf)
    return Flattened(leaves, trails, structure.unflatten, structure)


def flatten_operands(nest: Any) -> Flattened:
    """For the values of a loop or a branch, in which an inner list of numbers is one array."""
    return flatten(nest, lambda each: each is not nest and is_written_array(each))


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    flat = flatten(nest)
    return flat.filled([function(leaf) for leaf in flat.leaves])


def name_at(stem: str, trail: Trail) -> str:
    return "/".join([stem, *map(str, trail)])
