"""The machine code of one program, in as few versions as its inputs allow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flowgraph.compiler.declining import Declined, Unpinned
from flowgraph.compiler.sites import Delegation
from flowgraph.compiler.specialisation import MOST_PINNED_ELEMENTS, Argument, Specialisation
from flowgraph.control.structured import Program
from flowgraph.exec.background import compiler_lock
from flowgraph.exec.kernels import Kernels
from flowgraph.exec.native.crossing import Objects, argument

if TYPE_CHECKING:
    from flowgraph.exec.native.unit import Unit

_MOST_VERSIONS = 64


class Version(NamedTuple):
    signature: Specialisation
    unit: Unit | None
    # Why there is no unit.
    refusal: str = ""


class Versions:
    def __init__(self, program: Program, kernels: Kernels, has_numpy: bool = True) -> None:
        self.program, self._kernels, self._has_numpy = program, kernels, has_numpy
        self.all: list[Version] = []
        self.latest: Version | None = None
        self.compilations = 0
        # For each kind of inputs, a signature that covers all of that kind so far.
        self._widest: list[Specialisation] = []

    def arguments(self, tokens: Sequence[Any], objects: Objects) -> list[Argument]:
        return [argument(token, var.type, objects) for token, var in zip(tokens, self.program.inputs)]

    def find(self, arguments: Sequence[Argument]) -> Version | None:
        """The first that fits, since that takes the most for granted."""
        found = next((each for each in self.all if each.signature.admits(arguments)), None)
        self.latest = found or self.latest
        return found

    def note(self, arguments: Sequence[Argument]) -> Specialisation:
        """The signature to compile for, now that these arguments have been seen too."""
        old = next((each for each in self._widest if each.is_like(arguments)), None)
        new = (
            old.widened(arguments)
            if old
            else Specialisation.first(arguments, [var.type for var in self.program.inputs])
        )
        self._widest = [new, *(each for each in self._widest[:_MOST_VERSIONS] if each is not old)]
        return new

    @property
    def _declared(self) -> Specialisation | None:
        return Specialisation.declared([var.type for var in self.program.inputs])

    @cached_property
    def forecast(self) -> list[Delegation] | str | None:
        """What would call numpy, or why there would be no code at all. None if that depends on the inputs."""
        from flowgraph.compiler import pipeline

        try:
            return (
                None if self._declared is None else pipeline.delegations(self.program, self._declared, self._has_numpy)
            )
        except Declined as reason:
            return str(reason)
        except Unpinned:
            return None

    def stages(self, tokens: Sequence[Any] | None) -> dict[str, str]:
        """The text after each stage of the compiler, for some inputs or else for their declared types."""
        from flowgraph.compiler import pipeline, target

        signature, arguments = self._declared, None
        if tokens is not None:
            arguments = self.arguments(tokens, {})
            first = Specialisation.first(arguments, [var.type for var in self.program.inputs])
            signature = next((each.signature for each in self.all if each.signature.admits(arguments)), first)
        with suppress(Unpinned):
            if signature is not None:
                return pipeline.translate(
                    self.program, signature, arguments, target.current(), keeps_text=True, has_numpy=self._has_numpy
                ).stages
        raise Declined("it depends on more than the declared types of the feeds. Pass the feeds")

    def compiler(
        self, arguments: Sequence[Argument], accepts: Callable[[list[Delegation]], None]
    ) -> Callable[[Callable[[], None]], Version]:
        """What makes a version for these arguments, and can do so after their owner has changed them."""
        signature, kept = self.note(arguments), _outlines(arguments)

        def compile_(pause: Callable[[], None]) -> Version:
            with compiler_lock():
                if (found := self.find(kept)) is not None:
                    return found
                self.compilations += 1
                try:
                    return self._add(self._compiled(signature, kept, accepts, pause))
                except Exception:
                    # A fault would only happen again, which an interruption need not.
                    self._add(Version(signature, None, "the compiler failed"))
                    raise

        return compile_

    def narrower(
        self, arguments: Sequence[Argument], accepts: Callable[[list[Delegation]], None]
    ) -> Callable[[Callable[[], None]], None]:
        """What makes a version for exactly these sizes, which then comes before the one that serves them now."""
        kept = _outlines(arguments)

        def compile_(pause: Callable[[], None]) -> None:
            with compiler_lock():
                self.compilations += 1
                if (version := self._compiled(Specialisation.exact(kept), kept, accepts, pause)).unit:
                    self.all = [version, *self.all[-_MOST_VERSIONS:]]

        return compile_

    def _add(self, version: Version) -> Version:
        self.all, self.latest = [*self.all[-_MOST_VERSIONS:], version], version
        return version

    def _compiled(
        self,
        signature: Specialisation,
        arguments: Sequence[Argument],
        accepts: Callable[[list[Delegation]], None],
        pause: Callable[[], None],
    ) -> Version:
        from flowgraph.compiler import pipeline, target
        from flowgraph.exec.native.unit import Unit

        def judge(pinned: Specialisation, delegations: list[Delegation]) -> None:
            """A refusal holds only for the values of the feeds that led to it."""
            nonlocal signature
            signature = pinned
            accepts(delegations)

        try:
            translation = pipeline.translate(
                self.program,
                signature,
                arguments,
                cpu := target.current(),
                accepts=judge,
                pause=pause,
                has_numpy=self._has_numpy,
            )
            return Version(translation.signature, Unit(translation, arguments, self._kernels, cpu))
        except Declined as reason:
            return Version(signature, None, str(reason))


def _outlines(arguments: Sequence[Argument]) -> list[Argument]:
    return [each._replace(arrays=list(map(_outline, each.arrays))) for each in arguments]


def _outline(array: Any) -> Any:
    """All that compiling may read of an array."""
    return (
        array.copy() if array.size <= MOST_PINNED_ELEMENTS else np.broadcast_to(np.zeros((), array.dtype), array.shape)
    )
