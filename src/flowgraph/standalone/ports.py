"""What a library takes and gives: dense arrays of numbers, in a fixed order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from flowgraph.compiler.sites import is_native
from flowgraph.exec.plan import Plan
from flowgraph.ir.dtypes import STRING
from flowgraph.ir.errors import Error
from flowgraph.ir.extract import extract, needed_nodes
from flowgraph.ir.graph import PLACEHOLDER, Graph, Node, Value
from flowgraph.ir.types import TensorType, Type
from flowgraph.ops import draws
from flowgraph.ops.families.ml_scores import class_labels
from flowgraph.ops.primitives import PLACEHOLDER_OP

_CLASSIFIERS = ("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")


class ArrayPort(NamedTuple):
    name: str
    type: Type
    # A classifier's classes, which the columns of its scores stand for, as do the numbers that replace its strings.
    labels: Sequence[int | str] = ()
    # What to add when an input comes with another rank.
    advice: str = ""

    @property
    def tensor(self) -> TensorType:
        assert isinstance(self.type, TensorType)
        return self.type

    @property
    def sizes(self) -> list[int]:
        """With -1 for those that are open."""
        return [size if isinstance(size, int) else -1 for size in self.tensor.shape or ()]

    @property
    def is_plain(self) -> bool:
        return isinstance(self.type, TensorType) and is_native(self.type.dtype)


class Interface(NamedTuple):
    plan: Plan
    inputs: list[ArrayPort]
    outputs: list[ArrayPort]
    # Those of the random nodes in the whole graph, so that a library draws as a session does.
    ranks: Mapping[str, int]


def interface_of(
    graph: Graph,
    inputs: Sequence[Value | str] | None,
    outputs: Sequence[Value | Node | str] | None,
    shapes: Mapping[Value | str, Sequence[int | None]],
) -> Interface:
    with graph.lock:
        targets = list(map(graph.target, graph.outputs if outputs is None else _listed(outputs)))
        if not targets:
            raise Error("the graph has no outputs. Name the tensors that you want.")
        feeds = _usual_inputs(graph, targets) if inputs is None else graph.values(_listed(inputs))
        if len(fed := set(feeds)) < len(feeds):
            raise Error("a tensor is among the inputs twice. Name it once.")
        narrowed = {graph.value(key): shape for key, shape in shapes.items()}
        if strays := [value for value in narrowed if value not in fed]:
            raise Error(f"{strays[0].name!r} is given a shape, but it is no input. Leave it out, or make it one.")
        fetches = [each for each in targets if isinstance(each, Value)]
        sources, labels = [_array_behind(each, fed) for each in fetches], [_labels(each, fed) for each in fetches]
        effects = [each for each in targets if isinstance(each, Node)]
        part, ranks = extract(sources, feeds, PLACEHOLDER_OP, effects, unrounds=False), draws.ranks(graph.nodes)
    for value in part.fetches:
        if value.node.op.name in _CLASSIFIERS and value.dtype == STRING and not value.uses:
            _number_classes(value.node)
    return Interface(
        Plan([*part.fetches, *(part.graph.by_name[each.name] for each in effects)], part.feeds, "python"),
        [_input(value, copy, narrowed.get(value)) for value, copy in zip(feeds, part.feeds)],
        [ArrayPort(value.name, copy.type, own) for value, copy, own in zip(fetches, part.fetches, labels)],
        ranks,
    )


def _listed(keys: Sequence[Value | Node | str]) -> list[Value | str]:
    return [keys] if isinstance(keys, str | Value | Node) else list(keys)  # type: ignore[arg-type]


def _usual_inputs(graph: Graph, targets: Sequence[Value | Node]) -> list[Value]:
    """Those that are declared, and any other placeholder that is needed and has no default."""
    declared = graph.declared_inputs or []
    needed = [node for node in needed_nodes(targets, declared) if node.kind == PLACEHOLDER]
    return list(dict.fromkeys([*declared, *(node.outputs[0] for node in needed if "default" not in node.attributes)]))


def _input(value: Value, copy: Value, shape: Sequence[int | None] | None) -> ArrayPort:
    port = ArrayPort(value.name, _input_type(value, shape))
    if shape is not None or value.static_shape is not None:
        return port
    readers = ", ".join(str(node) for node, _ in list(copy.uses)[:3]) or "nothing"
    advice = f" The model leaves the rank open. If what reads it ({readers}) can take another, compile with `--shape`."
    return port._replace(advice=advice)


def _input_type(value: Value, shape: Sequence[int | None] | None) -> Type:
    """Machine code needs a rank. Where a model leaves it out, as TensorFlow's do for flags and rates, it is 0."""
    if not isinstance(declared := value.type, TensorType):
        return declared
    if shape is None:
        return TensorType(declared.dtype, declared.shape or ())
    is_shape = isinstance(shape, list | tuple) and all(
        size is None or (isinstance(size, int | np.integer) and 0 <= size < 2**48) for size in shape
    )
    old = declared.shape if declared.shape is not None or not is_shape else [None] * len(shape)
    if is_shape and old is not None and len(old) == len(shape):
        narrowed = TensorType(declared.dtype, [was if size is None else int(size) for was, size in zip(old, shape)])
        if all(was == size for was, size in zip(old, narrowed.shape or ()) if isinstance(was, int)):
            return narrowed
    raise Error(f"the input {value.name!r} is {declared}, so it cannot have the shape {shape!r}. Give one that fits.")


def _origin(value: Value, feeds: set[Value]) -> Value:
    while value not in feeds and value.node.kind in ("Identity", "Cast") and not value.node.controls:
        source = value.node.input(0)
        if value.node.kind == "Cast" and source.dtype != value.dtype:
            break
        value = source
    return value


def _array_behind(value: Value, feeds: set[Value]) -> Value:
    """The scores that a ZipMap is made of, a classifier's own label, or else the value itself."""
    if (origin := _origin(value, feeds)) in feeds:
        return value
    name = origin.node.op.name
    return origin.node.input(0) if name == "ZipMap" else origin if name in _CLASSIFIERS else value


def _labels(value: Value, feeds: set[Value]) -> Sequence[int | str]:
    origin = _origin(value, feeds)
    has_classes = origin not in feeds and origin.node.op.name in (*_CLASSIFIERS, "ZipMap")
    return class_labels(origin.node.attributes).tolist() if has_classes else ()


def _number_classes(node: Node) -> None:
    attributes = dict(node.attributes)
    key = "classlabels_int64s" if node.op.name == "TreeEnsembleClassifier" else "classlabels_ints"
    attributes[key] = tuple(range(len(attributes.pop("classlabels_strings"))))
    node.attributes = attributes
    node.graph.infer_from([node])
