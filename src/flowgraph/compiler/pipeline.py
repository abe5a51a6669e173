"""The stages, in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from flowgraph.compiler import STAGES, expr, forms
from flowgraph.compiler.buffers import plan_buffers
from flowgraph.compiler.components import take_apart
from flowgraph.compiler.counters import follow_counters
from flowgraph.compiler.declining import Unpinned
from flowgraph.compiler.fusion import fuse
from flowgraph.compiler.llvm.driver import Module, write_module
from flowgraph.compiler.llvm.timing import Stopwatch
from flowgraph.compiler.lowering.program import Lowered, lower
from flowgraph.compiler.nests import schedule
from flowgraph.compiler.printer import show
from flowgraph.compiler.sites import Crossing, Delegation
from flowgraph.compiler.specialisation import Argument, Specialisation
from flowgraph.compiler.target import Target, translating_for
from flowgraph.compiler.tidying import align_feeds, hoist, prune
from flowgraph.compiler.verifier import verify
from flowgraph.compiler.walks import improve_walks
from flowgraph.control.structured import Program
from flowgraph.ir.graph import Node
from flowgraph.passes import pipeline


class Compilation(NamedTuple):
    # The one that was asked for, with the feeds pinned that the form of the code depends on.
    signature: Specialisation
    module: Module
    results: list[Crossing]
    # As in `Lowered`.
    drawing: list[Node]
    # The text after each stage, if that was asked for.
    stages: dict[str, str]


def translate(
    program: Program,
    signature: Specialisation,
    arguments: Sequence[Argument] | None,
    target: Target,
    *,
    accepts: Callable[[Specialisation, list[Delegation]], None] = lambda *_: None,
    pause: Callable[[], None] = lambda: None,
    keeps_text: bool = False,
    has_numpy: bool = False,
    stopwatch: Stopwatch | None = None,
) -> Compilation:
    """`accepts` sees what would be left to the host, and may raise `Declined` before the rest of the work is done.

    Without `arguments` to pin, it raises `Unpinned` if the form of the code depends on any.
    """
    with expr.pool(pause), translating_for(target):
        signature, lowered = _lowered(program, signature, arguments, has_numpy)
        form, texts = lowered.program, dict[str, str]()
        accepts(signature, _delegations_in(form))
        stages: list[Callable[[forms.TensorProgram], None]] = [
            prune,
            _fuse,
            lambda each: schedule(each, target),
            plan_buffers,
        ]
        for name, stage in zip(STAGES, stages):
            stage(form)
            if pipeline.is_verifying:
                verify(form, is_counted=stage is plan_buffers)
            if keeps_text:
                texts[name] = show(form)
        module = write_module(form, target, stopwatch)
    return Compilation(
        signature, module, lowered.results, lowered.drawing, texts | {"llvm": module.text} if keeps_text else {}
    )


def delegations(program: Program, signature: Specialisation, has_numpy: bool) -> list[Delegation]:
    """What `translate` would leave to the host, found with a small part of its work."""
    with expr.pool():
        return _delegations_in(lower(program, signature, has_numpy).program)


def _delegations_in(form: forms.TensorProgram) -> list[Delegation]:
    sites = (step.site for step in forms.walk(form.block) if isinstance(step, forms.Callback))
    return [each for each in sites if isinstance(each, Delegation)]


def _lowered(
    program: Program, signature: Specialisation, arguments: Sequence[Argument] | None, has_numpy: bool
) -> tuple[Specialisation, Lowered]:
    while True:
        try:
            return signature, lower(program, signature, has_numpy)
        except Unpinned as wish:
            if arguments is None:
                raise
            signature = signature.pinning(wish.keys, arguments)


def _fuse(program: forms.TensorProgram) -> None:
    follow_counters(program.block, {})
    hoist(program.block)
    take_apart(program.block)
    prune(program)
    fuse(program)
    improve_walks(program.block)
    prune(program)
    align_feeds(program)
