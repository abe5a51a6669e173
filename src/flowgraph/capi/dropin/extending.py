"""Adding whole loops, and gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flowgraph.capi.bridge import Refusal
from flowgraph.capi.dropin.graphs import NodeDefs, data_inputs, described, split
from flowgraph.capi.dropin.imports import Options, Renaming, import_graphdef, unused_scope
from flowgraph.formats.tensorflow import GraphDef, graph_from
from flowgraph.formats.tensorflow.attributes import type_name
from flowgraph.formats.tensorflow.gradients import GRADIENTS


def _inline(loop: Any, part: NodeDefs, label: str, arguments: dict[str, str], results: list[str]) -> list[str]:
    """Copies the condition or the body into the loop, where `arguments` replace its placeholders."""
    with part.lock:
        for result in results:
            part.require_source(result)
        copy = GraphDef(node=[node for node in part.graphdef.node if f"{node.name}:0" not in arguments])
        loop.library.MergeFrom(part.graphdef.library)
    replacements = {split(old): new for old, new in arguments.items()}
    replacements |= {split(f"^{split(old)[0]}"): f"^{new}" for old, new in arguments.items()}
    # Nodes without inputs fire in each trip, since they wait for the first variable.
    options = Options(label, replacements=replacements, controls=[f"^{next(iter(arguments.values()))}"])
    renaming = Renaming(NodeDefs(), options, copy.node)
    sources = list(map(renaming.source, results))
    renaming.apply()
    loop.node.extend(copy.node)
    return sources


def tf_finish_while(
    graph: NodeDefs, name: str, firsts: list[str], test: NodeDefs, tested: list[str], condition: str, body: NodeDefs,
    given: list[str], nexts: list[str],
) -> list[int]:  # fmt: skip
    """The positions of the loop's Exits."""
    with graph.lock:
        dtypes, loop = list(map(graph.dtype, firsts)), GraphDef(versions=graph.graphdef.versions)
        for index, (wanted, found) in enumerate(zip(map(type_name, dtypes), map(type_name, map(body.dtype, nexts)))):
            if wanted != found:
                raise Refusal(f"Variable {index} of the loop {name!r} is {wanted}, but its body gives {found}.")

        def add(op: str, *columns: Sequence[str], **attrs: Any) -> list[str]:
            """One node for each variable."""
            for index, inputs in enumerate(zip(*columns)):
                loop.node.add(name=f"{op}_{index}", op=op, input=inputs, attr={"T": {"type": dtypes[index]}, **attrs})
            return [f"{op}_{index}" for index in range(len(firsts))]

        outer = {(f"first_{index}", 0): each for index, each in enumerate(firsts)}
        enters = add("Enter", [each for each, _ in outer], frame_name={"s": b"loop"})
        merges = add("Merge", enters, [f"NextIteration_{index}" for index in range(len(firsts))])
        loop.node.add(
            name="LoopCond", op="LoopCond", input=_inline(loop, test, "cond", dict(zip(tested, merges)), [condition])
        )
        switches = add("Switch", merges, ["LoopCond"] * len(firsts))
        staying = add("Identity", [f"{each}:1" for each in switches])
        add("NextIteration", _inline(loop, body, "body", dict(zip(given, staying)), nexts))
        options = Options(name, uniquify_prefix=True, replacements=outer, returned_outputs=add("Exit", switches))
        return import_graphdef(graph, options, loop)[0]


def _ancestors(graph: NodeDefs, tensors: Sequence[str]) -> set[str]:
    found, pending = set[str](), list(tensors)
    while pending:
        if (name := split(pending.pop())[0]) not in found:
            found.add(name)
            pending += data_inputs(graph.node(name))
    return found


def tf_add_gradients(graph: NodeDefs, prefix: str | None, ys: list[str], weights: list[str], xs: list[str]) -> int:
    """The position of a node with an output for each of `xs`."""
    with graph.lock:
        scope, reached = unused_scope(graph, prefix or "gradients"), _ancestors(graph, ys)
        if prefix and scope != prefix:
            raise Refusal(f"The prefix {prefix!r} is taken in this graph. Choose another, or pass NULL.")
        if idle := [x for x in xs if split(x)[0] not in reached]:
            raise Refusal(f"No tensor in `y` depends on {idle[0]!r}, so it has no gradient. Leave it out of `x`.")
        inputs, trial = [*ys, *weights, *xs], GraphDef()
        trial.CopyFrom(graph.graphdef)
        attr = {"count": {"i": len(ys)}, "weighted": {"b": bool(weights)}}
        node = trial.node.add(name=f"{scope}/all", op=GRADIENTS, input=inputs, attr=attr)
        node.attr["Tin"].list.type.extend(map(graph.dtype, inputs))
        # The gradient by a variable's handle is a tensor.
        node.attr["Tout"].list.type.extend(described(graph.type_of(*split(x)))[0] for x in xs)
        if problem := graph_from(trial).node(node.name).op.problem:
            raise Refusal(f"Cannot add the gradients: {problem}.")
        graph.append([node])
        return graph.position(node.name)
