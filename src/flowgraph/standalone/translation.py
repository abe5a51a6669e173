"""The compiler's code for an interface, or the reasons why there is none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from flowgraph.compiler.declining import Declined
from flowgraph.compiler.pipeline import Compilation, translate
from flowgraph.compiler.sites import Crossing, Delegation, Dense, Failure, Foreign, Stray
from flowgraph.compiler.specialisation import Expectation, Open, Specialisation
from flowgraph.compiler.target import Target
from flowgraph.control.structured import Program
from flowgraph.ir.arrays import Array
from flowgraph.ir.errors import Error
from flowgraph.ir.types import UNKNOWN, Dimension, TensorType, Type
from flowgraph.ops.draws import Draws, next_draw
from flowgraph.standalone import messages
from flowgraph.standalone.ports import ArrayPort, Interface


class Translated(NamedTuple):
    """In each version, the variables and then the draws follow both the inputs and the outputs."""

    inputs: list[ArrayPort]
    outputs: list[ArrayPort]
    # The first that admits the sizes of the inputs runs.
    versions: list[Compilation]
    # Why no version may do so.
    gap: str
    # The first values of the variables that a run may change.
    variables: list[Array]
    # For each random node, whether it has a seed, and the words of its first draw.
    draws: list[tuple[bool, tuple[int, ...]]]


def translated(interface: Interface, cpu: Target) -> Translated:
    plan, program = interface.plan, interface.plan.program
    if program is None:
        raise Error(f"only the scheduler can run the graph, because {plan.fallback}. Rewire that part.")
    states = {var.name: var for var in program.inputs[len(interface.inputs) :]}
    if unset := [name for name in states if plan.variables[name].attributes.get("initial") is None]:
        raise Error(f"the variable {unset[0]!r} has no value. Give it one, and save the graph with it.")
    variables = {name: plan.variables[name].attributes["initial"] for name in plan.changing}
    # The code is to take them in the order in which it gives them.
    program.inputs[len(interface.inputs) :] = [states[name] for name in variables]
    ports = [*interface.inputs, *(_variable(name, states[name].type, first) for name, first in variables.items())]
    likely, general = (_signature(ports, is_general) for is_general in (False, True))
    faults = [f"the input {each.name!r} is {each.type}" for each in ports if not each.is_plain]
    try:
        versions = [_version(program, likely, interface.outputs, cpu, faults)]
    except Declined as reason:
        raise Error(
            f"a library has only machine code and arrays of numbers, but:\n{reason}\nChoose inputs and outputs that "
            "leave this out, give the inputs shapes, or make constants of those that must be known."
        ) from None
    gap = "a variable has changed its rank"
    try:
        versions += [] if general == likely else [_version(program, general, interface.outputs, cpu, [])]
    except Declined:
        gap = "none may be 0, and those with one name must be equal"
    with Draws(0, interface.ranks):
        draws = [(node.attributes.get("seed") is not None, next_draw(node).words()) for node in versions[0].drawing]
    outputs = [_as_made(port, made) for port, made in zip(interface.outputs, versions[0].results)]
    return Translated(interface.inputs, outputs, versions, gap, list(variables.values()), draws)


def _variable(name: str, declared: Type, initial: Array) -> ArrayPort:
    has_rank = isinstance(declared, TensorType) and declared.shape is not None
    return ArrayPort(name, declared if has_rank else TensorType(initial.dtype, [None] * initial.ndim))


def _signature(ports: Sequence[ArrayPort], is_general: bool) -> Specialisation:
    """Code is faster if no size is 0, and if the sizes that have one name are equal. Neither is promised."""
    labels: dict[object, Open] = {}

    def size_of(size: Dimension) -> int | Open:
        key = object() if is_general or size is None else size
        return size if isinstance(size, int) else labels.setdefault(key, Open(len(labels), int(not is_general)))

    def expectation(port: ArrayPort) -> Expectation:
        if not port.is_plain:
            return Expectation(Foreign(), ((),))
        shape = tuple(map(size_of, port.tensor.shape or ()))
        return Expectation(Dense(port.tensor.dtype, len(shape)), (shape,))

    return Specialisation(tuple(map(expectation, ports)), is_final=True)


def _version(
    program: Program, signature: Specialisation, outputs: Sequence[ArrayPort], cpu: Target, faults: list[str]
) -> Compilation:
    """It raises `Declined` with a list of all that is wrong, which starts with the `faults`."""

    def accepts(_: Specialisation, sites: list[Delegation]) -> None:
        faults.extend(f"{x.step.culprit} needs Python, as {x.reason}" if x.step else x.reason for x in sites)
        faults.extend(f"the output {each.name!r} is {each.type}" for each in outputs if _is_no_array(each))
        if faults:
            raise Declined

    try:
        version = translate(program, signature, None, cpu, accepts=accepts)
    except Declined as reason:
        faults += reason.args
    else:
        if all(isinstance(each, Dense) for each in version.results):
            return version
        failures = [each for each in version.module.sites if isinstance(each, Failure | Stray)]
        faults += [
            f"{x.name!r} is never an array" for x, y in zip(outputs, version.results) if not isinstance(y, Dense)
        ]
        faults += [messages.without_numbers(messages.of_site(each)[1]) for each in failures[-1:]]
    raise Declined("\n".join(f"- {each}" for each in dict.fromkeys(faults)))


def _is_no_array(port: ArrayPort) -> bool:
    return not port.is_plain and port.type != UNKNOWN


def _as_made(port: ArrayPort, made: Crossing) -> ArrayPort:
    assert isinstance(made, Dense)
    shape = port.tensor.shape if port.is_plain else None
    return port._replace(type=TensorType(made.dtype, [None] * made.rank if shape is None else shape))
