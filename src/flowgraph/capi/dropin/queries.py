"""Questions about an operation: its attrs, its lists of inputs and outputs, and its neighbours."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.capi.bridge import Refusal
from flowgraph.capi.dropin.graphs import CONTROL, NodeDefs, serialized, split
from flowgraph.capi.values import Datum, checked_index
from flowgraph.formats.tensorflow import NodeDef
from flowgraph.formats.tensorflow.attributes import AttrDecoder

# The fields of an AttrValue in the order of `TF_AttrType`, with the names of their types in an op's definition.
_KINDS = {
    "s": "string", "i": "int", "f": "float", "b": "bool", "type": "type", "shape": "shape", "tensor": "tensor",
    "placeholder": "placeholder", "func": "func",
}  # fmt: skip
_DTYPES = {"i": np.int64, "f": np.float32, "b": np.bool_, "type": np.int32}


def _attrs(graph: NodeDefs, name: str) -> dict[str, Any]:
    """With the defaults of those that are not set."""
    with graph.lock:
        node = graph.node(name)
        signature = graph.signature(node.op)
        return dict(sorted(({**signature.defaults, **node.attr} if signature else dict(node.attr)).items()))


def _attr(graph: NodeDefs, name: str, key: str) -> Any:
    if key not in (attrs := _attrs(graph, name)):
        raise Refusal(f"The operation {name!r} has no attr {key!r}. Its attrs are {list(attrs)}.")
    return attrs[key]


def _contents(graph: NodeDefs, name: str, key: str) -> tuple[bool, str, list[Any]]:
    """Whether an attr is a list, the field that holds its items, and those."""
    attr = _attr(graph, name, key)
    if (field := attr.WhichOneof("value") or "list") != "list":
        return False, field, [getattr(attr, field)]
    for described, items in attr.list.ListFields():
        return True, described.name, items
    signature = graph.signature(graph.node(name).op)
    declared = signature.attrs.get(key, "") if signature else ""
    return True, next((field for field, kind in _KINDS.items() if declared.startswith(f"list({kind})")), "i"), []


def _items(graph: NodeDefs, name: str, key: str, wanted: str, as_list: bool) -> list[Any]:
    is_list, field, items = _contents(graph, name, key)
    if is_list != as_list or (items and field != wanted):
        held, asked = (f"{'list of ' * many}{_KINDS[each]}" for many, each in [(is_list, field), (as_list, wanted)])
        raise Refusal(f"The attr {key!r} of {name!r} has the type {held}, not {asked}.")
    return items


def tf_attr_metadata(graph: NodeDefs, name: str, key: str) -> tuple[int, int, int]:
    """The length if it is a list and else -1, the `TF_AttrType`, and the total size."""
    is_list, field, items = _contents(graph, name, key)
    total = sum(map(len, items)) if field == "s" else -1
    if field == "shape" and (is_list or not items[0].unknown_rank):
        total = sum(len(each.dim) for each in items)
    return len(items) if is_list else -1, list(_KINDS).index(field), total


def tf_attr_length(graph: NodeDefs, name: str, key: str, field: str) -> int:
    return len(_items(graph, name, key, field, True))


def tf_attr_item(graph: NodeDefs, name: str, key: str, field: str, index: int, as_message: int) -> Datum:
    """An item of a list, or with the index -1 the only one. A shape of unknown rank is a scalar."""
    item = _items(graph, name, key, field, index >= 0)[index]
    if as_message:
        return serialized(item)
    if field == "tensor":
        return Datum(np.array(AttrDecoder().tensor(item), order="C"))
    if field == "shape":
        return Datum(np.array(-1 if item.unknown_rank else [each.size for each in item.dim], np.int64))
    return Datum(np.frombuffer(item, np.uint8) if field == "s" else np.array(item, _DTYPES[field]))


def tf_attr_message(graph: NodeDefs, name: str, key: str) -> Datum:
    return serialized(_attr(graph, name, key))


def tf_attr_count(graph: NodeDefs, name: str) -> int:
    return len(_attrs(graph, name))


def tf_attr_name(graph: NodeDefs, name: str, index: int) -> str:
    keys = list(_attrs(graph, name))
    return keys[checked_index(index, len(keys), "attrs")]


def tf_node_message(graph: NodeDefs, name: str) -> Datum:
    attrs = _attrs(graph, name)
    with graph.lock:
        node = graph.node(name)
        inputs = [source.removesuffix(":0") for source in node.input]
        return serialized(NodeDef(name=name, op=node.op, input=inputs, device=node.device, attr=attrs))


def tf_device(graph: NodeDefs, name: str) -> str:
    with graph.lock:
        return str(graph.node(name).device)


def tf_list_length(graph: NodeDefs, name: str, parameter: str, of_outputs: int) -> int:
    with graph.lock:
        node = graph.node(name)
        signature = graph.signature(node.op)
        for each in (signature.outputs if of_outputs else signature.inputs) if signature else ():
            if each.name == parameter:
                return len(each.types(node))
        raise Refusal(f"{node.op} {name!r} has no {'output' if of_outputs else 'input'} named {parameter!r}.")


def _pairs(pairs: list[tuple[int, int]]) -> Datum:
    return Datum(np.array(pairs, np.int64).reshape(-1, 2))


def tf_readers(graph: NodeDefs, source: str) -> Datum:
    """The position of each node that reads a tensor or waits for `^name`, and the index of that input."""
    with graph.lock:
        return _pairs(graph.readers().get(split(source), []))


def tf_controls(graph: NodeDefs, source: str) -> Datum:
    """The same for the nodes that `^name` waits for."""
    with graph.lock:
        sources = dict.fromkeys(map(split, graph.node(split(source)[0]).input))
        return _pairs([(graph.position(name), port) for name, port in sources if port == CONTROL])
