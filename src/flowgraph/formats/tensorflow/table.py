"""The table that says what each TensorFlow op becomes. The modules in `translations` fill it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from attrs import frozen

from flowgraph.ops.registry import Function


@frozen
class Translation:
    """`function(site, *inputs, **attrs)` emits ops, and returns the outputs or, if there are none, the last node.

    Its keyword-only parameters are the attrs that it wants, with TensorFlow's defaults.
    """

    function: Callable[..., Any]
    signature: inspect.Signature
    # The names of the outputs, by which function bodies tell them apart. `name*attr` is a list with its own count.
    outputs: tuple[str, ...]
    # The attr whose value, or length, is the number of outputs. With several names, it counts each that ends in `*`.
    counted_by: str | None

    @classmethod
    def of(
        cls, function: Callable[..., Any], bound: Sequence[Any], outputs: Sequence[str], counted_by: str | None = None
    ) -> Translation:
        entry = partial(function, *bound)
        return cls(entry, inspect.signature(entry), tuple(outputs), counted_by)

    def output_count(self, attrs: Any, before: str | None = None) -> int:
        """The number of all outputs or, if that is one of several names, of those that come `before` it."""

        def length(key: str | None) -> int:
            attr = attrs.get(key) if key else None
            return 0 if attr is None else int(attr.i or len(attr.list.type))

        if self.counted_by and len(self.outputs) == 1:
            return length(self.counted_by)
        earlier = takewhile(lambda parts: parts[0] != before, (name.partition("*") for name in self.outputs))
        return sum(length(key or self.counted_by) if star else 1 for _, star, key in earlier)


TABLE: dict[str, Translation] = {}


def translates(
    names: str, *bound: Any, outputs: str = "output", counted_by: str | None = None
) -> Callable[[Function], Function]:
    """Enters a function for the ops in `names`. It gets `bound` before its other arguments."""

    def decorate(function: Function) -> Function:
        for name in names.split():
            assert name not in TABLE, name
            TABLE[name] = Translation.of(function, bound, outputs.split(), counted_by)
        return function

    return decorate
