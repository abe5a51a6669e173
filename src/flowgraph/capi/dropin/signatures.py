"""The types that TensorFlow's ops take and give, from which it infers attrs such as `T` and `N`.

A line of signatures.txt is an op, its inputs, `->` (or `=>` if it is stateful) and its outputs. Each has a name, and
then a type such as `DT_INT32`, or an attr that holds one, with its default after `=`. `N*T` is a list of `N` tensors,
and `*T` a list whose types `T` lists. After each `|` comes an attr that is a list or has a default: its name, its type
and that default.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from google.protobuf import text_format

from flowgraph.capi.bridge import Refusal
from flowgraph.formats.tensorflow.attributes import type_name
from flowgraph.formats.tensorflow.bodies import MOST_OUTPUTS
from flowgraph.formats.tensorflow.gradients import GRADIENTS
from flowgraph.formats.tensorflow.messages import DATA_TYPES, AttrValue

# DT_INVALID, which is also what an attr that is not set reads as.
UNKNOWN_TYPE = 0
_CODES = {f"DT_{name}": code for code, (name, _) in enumerate(DATA_TYPES)}


class OpParameter(NamedTuple):
    name: str
    # The attr that holds its type or types, if any.
    attr: str = ""
    # Its type if no attr gives one.
    dtype: int = UNKNOWN_TYPE
    is_list: bool = False
    # The attr that holds the length of a list of one type.
    length_attr: str = ""

    @classmethod
    def parse(cls, word: str) -> OpParameter:
        name, _, word = word.partition(":")
        length_attr, star, rest = word.rpartition("*")
        attr, _, default = ("", "", rest) if rest in _CODES else rest.partition("=")
        return cls(name, attr, _CODES.get(default, UNKNOWN_TYPE), bool(star), length_attr)

    def types(self, node: Any) -> list[int]:
        """One for each of its tensors."""
        if self.is_list and not self.length_attr:
            return list(node.attr[self.attr].list.type) if self.attr in node.attr else []
        length = node.attr[self.length_attr].i if self.length_attr in node.attr else int(not self.is_list)
        if not 0 <= length <= MOST_OUTPUTS:
            raise Refusal(f"The attr {self.length_attr!r} of {_label(node)} must be from 0 to {MOST_OUTPUTS:,}.")
        return [node.attr[self.attr].type if self.attr in node.attr else self.dtype] * length


class Signature(NamedTuple):
    inputs: list[OpParameter]
    outputs: list[OpParameter]
    # The type of each attr and its default, as text.
    attrs: dict[str, str]
    is_stateful: bool

    @classmethod
    def parse(cls, line: str) -> Signature:
        parameters, *attrs = line.split(" | ")
        inputs, outputs = ([*map(OpParameter.parse, side.split())] for side in re.split("[-=]>", parameters))
        return cls(inputs, outputs, dict(each.split("=", 1) for each in attrs), "=>" in parameters)

    @property
    def defaults(self) -> dict[str, Any]:
        texts = {name: each.partition(" ")[2] for name, each in self.attrs.items()}
        return {name: text_format.Parse(text, AttrValue()) for name, text in texts.items() if text}

    @classmethod
    def of_function(cls, function: Any) -> Signature:
        sides = function.signature.input_arg, function.signature.output_arg
        inputs, outputs = ([OpParameter(each.name, dtype=each.type) for each in side] for side in sides)
        return cls(inputs, outputs, {}, function.signature.is_stateful)

    def output_types(self, node: Any) -> list[int]:
        return [dtype for parameter in self.outputs for dtype in parameter.types(node)]

    def infer(self, node: Any, dtypes: Sequence[int]) -> None:
        """Sets the attrs that follow from the types of the inputs, and refuses inputs that contradict any."""
        for parameter, indices in self._shares(node, len(dtypes)):
            if parameter.length_attr:
                if parameter.length_attr not in node.attr:
                    node.attr[parameter.length_attr].i = len(indices)
                length = node.attr[parameter.length_attr].i
            elif parameter.is_list:
                if parameter.attr not in node.attr:
                    node.attr[parameter.attr].list.type.extend(dtypes[index] for index in indices)
                length = len(node.attr[parameter.attr].list.type)
            else:
                length = 1
            if length != len(indices):
                attr = parameter.length_attr or parameter.attr
                raise Refusal(
                    f"The attr {attr!r} of {_label(node)} calls for {length} tensors, but it is given {len(indices)}. "
                    "Leave the attr out, and it is inferred."
                )
            for place, index in enumerate(indices):
                if parameter.attr and parameter.attr not in node.attr and dtypes[index]:
                    node.attr[parameter.attr].type = dtypes[index]
                _require_type(node, index, dtypes[index], parameter, place)

    def require_outputs(self, node: Any) -> None:
        for parameter in self.outputs:
            for attr in (parameter.length_attr, "" if parameter.dtype else parameter.attr):
                if attr and attr not in node.attr:
                    raise Refusal(f"{_label(node)} needs the attr {attr!r}. Set it before TF_FinishOperation.")

    def _shares(self, node: Any, count: int) -> Iterator[tuple[OpParameter, range]]:
        """Which inputs each parameter gets. All lists of one op have the same length."""
        lists = sum(parameter.is_list for parameter in self.inputs)
        singles = len(self.inputs) - lists
        length = max(count - singles, 0) // max(lists, 1)
        if singles + lists * length != count:
            wanted = f"{singles} inputs" + (f" and {lists} lists of equal length" if lists else "")
            raise Refusal(f"{_label(node)} takes {wanted}, but is given {count} inputs.")
        start = 0
        for parameter in self.inputs:
            indices = range(start, start + (length if parameter.is_list else 1))
            yield parameter, indices
            start = indices.stop


def _require_type(node: Any, index: int, given: int, parameter: OpParameter, place: int) -> None:
    if not parameter.attr:
        wanted, reason = parameter.dtype, "the op takes"
    elif parameter.attr in node.attr:
        attr = node.attr[parameter.attr]
        wanted = attr.list.type[place] if parameter.is_list and not parameter.length_attr else attr.type
        reason = f"its attr {parameter.attr!r}, which is set or follows from another input, is"
    else:
        return
    # The names are equal for a type and a reference to it.
    if given and wanted and type_name(given) != type_name(wanted):
        raise Refusal(
            f"Input {index} of {_label(node)} is {type_name(given)}, but {reason} {type_name(wanted)}. Add a Cast."
        )


def _label(node: Any) -> str:
    return f"{node.op} {node.name!r}"


@cache
def _lines() -> dict[str, str]:
    lines = resources.files(__package__).joinpath("signatures.txt").read_text("utf-8").splitlines()[1:]
    return dict(line.split(" ", 1) for line in lines) | {GRADIENTS: "input:*Tin -> output:*Tout"}


@cache
def signature_of(op: str) -> Signature | None:
    """None unless the op can be translated."""
    return Signature.parse(_lines()[op]) if op in _lines() else None
