"""Building and editing graphs."""

from __future__ import annotations

from collections.abc import Sequence

from flowgraph.builder.scanning import Scanning
from flowgraph.ir.graph import Value


class GraphBuilder(Scanning):
    """Builds a new graph, or edits a given one.

    >>> import flowgraph as fg
    >>> b = fg.GraphBuilder()
    >>> x = b.placeholder("x", "int32", shape=())
    >>> [result] = b.while_loop(lambda v: v < 100, lambda v: [v * 3], [x])
    >>> int(fg.Session(b.graph).run(result, {x: 2}))
    162
    """

    def gradients(
        self,
        y: Value | str,
        xs: Sequence[Value | str],
        *,
        weights: Value | None = None,
        checkpoint_every: int = 1,
        name: str = "gradients",
    ) -> list[Value]:
        """The derivatives of the sum of `y` by each of `xs`, through loops and branches, as ordinary ops.

        `weights` say how much each element of `y` counts in that sum. They are held fixed.
        Loops record their variables once in `checkpoint_every` trips, and compute the others again.
        """
        from flowgraph.autodiff import gradients

        with self.graph.transaction(), self.name_scope(name):
            return gradients(self, self.graph.value(y), self.graph.values(xs), 0, checkpoint_every, weights)
