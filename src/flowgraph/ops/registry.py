"""The versioned registry of ops.

A graph holds each standard op in one form only, that of `VERSIONS`, so kernels, derivatives, native code and the
exporter have one form to know. The record of an older version has that version's schema, and a body that emits the
current form.
"""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, TypeVar

from attrs import evolve

from flowgraph.ir.errors import BuildError, suggest
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Attribute, Call, Emitter, Kernel, Op, Parameter, Schema, Trait, TypeRule
from flowgraph.ir.types import UNKNOWN, Type
from flowgraph.ops.composite import prepare_composite

OWN = "flowgraph"
# The oldest and the newest opset of each domain that is built in.
VERSIONS = {
    "": (7, 29),
    "ai.onnx.ml": (1, 5),
    "ai.onnx.preview": (1, 1),
    "ai.onnx.preview.training": (1, 1),
    OWN: (1, 1),
}

Function = TypeVar("Function", bound=Callable[..., Any])
Body = Callable[[Emitter, Call], Any]

# Ops with a schema of their own: ours, the elementwise ones, and users'. Each list is in order of version.
_records: dict[tuple[str, str], list[Op]] = {}
# What the op families supply for the ops whose schemas come from `onnx.defs`.
_kernels: dict[tuple[str, str], dict[str, Any]] = {}
_upgrades: dict[tuple[str, str], dict[int, Body]] = {}
_lock = threading.RLock()


def add(op: Op) -> Op:
    with _lock:
        versions = _records.setdefault((op.domain, op.name), [])
        if any(each.since == op.since for each in versions):
            raise BuildError(f"{op.full_name} version {op.since} is already registered. Unregister it first.")
        versions[:] = sorted([*versions, op], key=lambda each: each.since)
    return op


def remove(domain: str, name: str, since: int | None) -> None:
    with _lock:
        versions = _records.get((domain, name), [])
        kept = [each for each in versions if since not in (None, each.since)]
        if len(kept) == len(versions):
            raise BuildError(f"{domain}.{name} is not registered{f' at version {since}' if since else ''}.")
        if kept:
            versions[:] = kept
        else:
            del _records[domain, name]


def _counts_outputs(function: Kernel) -> bool:
    code = getattr(function, "__code__", None)
    return code is not None and "outputs" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def bind_body(function: Kernel) -> Body:
    """A body or a decomposition that calls a function with a builder, and then as `bind` calls a kernel."""
    counts = _counts_outputs(function)

    def body(b: Emitter, call: Call) -> Any:
        return function(b, *call.inputs, **call.attributes, **({"outputs": call.outputs} if counts else {}))

    return body


def bind(function: Kernel) -> Callable[[Node], Kernel]:
    """A `prepare` that passes the attributes as keywords, and the number of outputs to a keyword `outputs`."""
    counts = _counts_outputs(function)

    def prepare(node: Node) -> Kernel:
        keywords = node.attributes | {"outputs": len(node.outputs)} if counts else node.attributes
        return partial(function, **keywords) if keywords else function

    return prepare


def trimmed(prepare: Callable[[Node], Kernel]) -> Callable[[Node], Kernel]:
    """Lets the kernel of an op with optional or variadic outputs always return a tuple, of at least those wanted."""

    def prepare_trimmed(node: Node) -> Kernel:
        function, schema, count = prepare(node), node.op.schema, len(node.outputs)
        if all(each.arity == "single" for each in schema.outputs):
            return function
        wanted = 0 if count == 1 else slice(count)
        return lambda *inputs: function(*inputs)[wanted]

    return prepare_trimmed


def prepared(
    name: str,
    *,
    domain: str = "",
    deterministic: bool = True,
    infer: TypeRule | None = None,
    traits: Trait = Trait.NONE,
) -> Callable[[Function], Function]:
    """Registers `function(node) -> kernel` for a standard op that has work to do once per node.

    `infer` replaces ONNX's type inference, for the few ops where that is missing or wrong.
    """

    def decorate(function: Function) -> Function:
        supplied = _kernels.setdefault((domain, name), {})
        assert "prepare" not in supplied, name
        supplied.update(prepare=trimmed(function), deterministic=deterministic, traits=traits)
        if infer is not None:
            supplied["infer"] = infer
        return function

    return decorate


def kernel(name: str, **options: Any) -> Callable[[Function], Function]:
    """Registers `function(*inputs, **attributes)` for the current version of a standard op.

    Omitted inputs are None, or missing at the end. The attributes include the schema's defaults.
    """

    def decorate(function: Function) -> Function:
        prepared(name, **options)(bind(function))
        return function

    return decorate


def decomposition(name: str, *, domain: str = "") -> Callable[[Function], Function]:
    """Registers `function(b, *inputs, **attributes)`, which says the current version of an op in simpler ops.

    It is called as a kernel is, but with a builder and tensors. It may read their dtypes, their static shapes and
    the `constant` of those with up to 64 elements, and return None to decline. An op without a kernel runs by it.
    """

    def decorate(function: Function) -> Function:
        if (domain, name) in _records:
            _records[domain, name][-1].decomposition = bind_body(function)
        else:
            _kernels.setdefault((domain, name), {})["decomposition"] = bind_body(function)
        return function

    return decorate


def upgrade(name: str, *, before: int, domain: str = "") -> Callable[[Function], Function]:
    """Registers `body(b, call)`, which emits the current form of an op for its versions below `before`.

    The lowest `before` that applies wins. A version without an upgrade keeps its inputs and attributes.
    """

    def decorate(function: Function) -> Function:
        _upgrades.setdefault((domain, name), {})[before] = function
        return function

    return decorate


def canonical(domain: str) -> str:
    """The default domain has two spellings."""
    return "" if domain == "ai.onnx" else domain


def lookup(name: str, domain: str = "", version: int | None = None) -> Op:
    """The newest version of an op that is not above `version`, the opset of its domain."""
    domain = canonical(domain)
    if version is not None and domain in VERSIONS and not VERSIONS[domain][0] <= version <= VERSIONS[domain][1]:
        oldest, newest = VERSIONS[domain]
        raise BuildError(
            f"Opset {version} of the domain {domain or 'ai.onnx'!r} is not supported. "
            f"Convert the model to an opset from {oldest} to {newest}."
        )
    if found := find(name, domain, version):
        return found
    where = f" in the domain {domain!r}" * bool(domain) + f" at opset {version}" * (version is not None)
    hint = suggest(name, [each for _, each in (*_records, *_kernels)])
    raise BuildError(f"There is no op {name!r}{where}.{hint} `flowgraph.ops.register` adds an op of your own.")


def resolve(name: str) -> Op:
    """The current version of an op, given its full name or, if that is unambiguous, its bare one."""
    domain, _, bare = name.rpartition(".")
    if domain:
        return lookup(bare, domain)
    for domain in ("", OWN):
        if (domain, name) in _records:
            return _records[domain, name][-1]
    if found := find(name, "", None):
        return found
    domains = sorted({domain for domain, each in (*_records, *_kernels) if each == name})
    if len(domains) > 1:
        raise BuildError(f"The op {name!r} is in the domains {domains}. Write '{domains[0]}.{name}' to choose.")
    return lookup(name, domains[0] if domains else "")


def all_ops() -> list[Op]:
    """The current version of every op that can be run."""
    _load_families()
    keys = {*_records, *_kernels, *_upgrades}
    return [lookup(name, domain) for domain, name in sorted(keys)]


def stand_in(name: str, domain: str, since: int, problem: str, attributes: Iterable[str] = ()) -> Op:
    """An op that takes anything and cannot run. It harms only the fetches that need it."""
    anything = (Parameter("values", "T", "variadic", homogeneous=False),)
    schema = Schema(anything, anything, dict.fromkeys(attributes, Attribute("any")))
    return Op(domain, name, since, schema, _unknown_outputs, deterministic=False, problem=problem)


def _unknown_outputs(node: Node) -> list[Type]:
    return [UNKNOWN] * len(node.outputs)


def find(name: str, domain: str, version: int | None) -> Op | None:
    if (domain, name) not in _records:
        _load_families()
    versions = [op for op in _records.get((domain, name), ()) if version is None or op.since <= version]
    if versions:
        return versions[-1]
    if domain in VERSIONS and domain != OWN:
        return _standard(name, domain, VERSIONS[domain][1] if version is None else version)
    return None


@cache
def _load_families() -> None:
    """Imported on first need, so that a small graph starts quickly."""
    importlib.import_module("flowgraph.ops.families")


@cache
def _standard(name: str, domain: str, version: int) -> Op | None:
    from flowgraph.ops import standard

    op = standard.record(name, domain, version)
    if op is None:
        return None
    if version != op.since:
        return _standard(name, domain, op.since)
    upgrades = _upgrades.get((domain, name), {})
    if applicable := [before for before in upgrades if op.since < before]:
        return evolve(op, body=upgrades[min(applicable)])
    newest = standard.record(name, domain, VERSIONS[domain][1])
    if newest is not None and newest.since != op.since:
        return evolve(op, body=_unchanged)
    if (domain, name) in _kernels:
        return evolve(evolve(op, prepare=prepare_composite), **_kernels[domain, name])
    # ONNX defines some ops by a function, which only its reader can make a body of.
    from flowgraph.formats.onnx import function_body

    return evolve(op, body=function_body(op), problem="it has no kernel")


def _unchanged(b: Emitter, call: Call) -> Any:
    return b.op(call.op.full_name, *call.inputs, outputs=call.outputs, **call.attributes)
