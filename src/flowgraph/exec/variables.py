"""The values that a session keeps between runs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any

from flowgraph.exec.limits import Limits
from flowgraph.ir.arrays import Array, frozen_view
from flowgraph.ir.errors import Error
from flowgraph.ir.graph import Graph, Node, Value
from flowgraph.ops.variables import checked_value, declarations

if TYPE_CHECKING:
    from flowgraph.exec.spares import Spare

# A run that waits for its turn still minds its limits after so many seconds.
_LONGEST_WAIT = 0.02


class VariableStore(MutableMapping[str, Array]):
    """The variables that have a value, by name. The arrays are read-only and never change: set another one."""

    def __init__(self, graph: Graph, assigned: Mapping[str, Array] | None = None) -> None:
        self._graph = graph
        # The values that runs and users have given, or None for one that was cleared.
        # It is replaced as a whole, so a reader needs no lock.
        self.assigned: Mapping[str, Array] = assigned or {}
        # Counts those replacements.
        self.version = 0
        # Only the run whose turn it is touches them.
        self.spares: dict[str, Spare] = {}
        self._lock = threading.RLock()
        self._scan: tuple[tuple[int, int], dict[str, Node]] | None = None

    def _declared(self) -> dict[str, Node]:
        state = self._graph.version, len(self._graph.nodes)
        if self._scan is None or self._scan[0] != state:
            self._scan = state, declarations(self._graph.nodes)
        return self._scan[1]

    def _name(self, key: str | Value) -> str:
        return self._graph.node(key).attributes.get("variable", key.name) if isinstance(key, Value) else key

    def copy(self) -> dict[str, Array]:
        """The values at one moment, even while other threads run."""
        assigned, declared = self.assigned, self._declared()
        values = {name: assigned.get(name, node.attributes.get("initial")) for name, node in declared.items()}
        return {name: frozen_view(value) for name, value in values.items() if value is not None}

    def __getitem__(self, key: str | Value) -> Array:
        initial = self._declared()[name := self._name(key)].attributes.get("initial")
        if (value := self.assigned.get(name, initial)) is None:
            raise KeyError(name)
        return frozen_view(value)

    def __setitem__(self, key: str | Value, data: Any) -> None:
        self.update({key: data})

    def update(self, values: Any = (), /, **more: Any) -> None:
        """Sets all at once or, if one does not fit, none."""
        given = {self._name(key): data for key, data in dict(values, **more).items()}
        self.commit({name: checked_value(self._declared(), name, data) for name, data in given.items()})

    def __delitem__(self, key: str) -> None:
        raise Error(f"The variable {key!r} cannot be removed. Set another value, or open a new session.")

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def __repr__(self) -> str:
        return repr(self.copy())

    def __reduce__(self) -> tuple[Any, ...]:
        return VariableStore, (self._graph, self.assigned)

    def commit(self, changes: Mapping[str, Array]) -> None:
        with self._lock:
            self.assigned = {**self.assigned, **changes}
            self.version += 1
            if self.spares:
                self.spares = {n: each for n, each in self.spares.items() if each.successor is self.assigned.get(n)}

    def transact(self, run: Callable[[VariableStore], list[Any]], changing: Sequence[str], limits: Limits) -> list[Any]:
        """Runs from the present values, while no other run changes them. The last results are those of `changing`."""
        if not changing:
            return run(self)
        while not self._lock.acquire(timeout=_LONGEST_WAIT):
            limits.check("", 0)
        try:
            values = run(self)
            self.commit(dict(zip(changing, values[-len(changing) :])))
        finally:
            self._lock.release()
        return values[: -len(changing)]
