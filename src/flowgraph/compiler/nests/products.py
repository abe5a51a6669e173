"""Sums of products, in tiles that stay in registers.

One factor moves with the last axis of the result, and is read in vectors from a panel of a few columns. The other does
not, and is broadcast. The axes that only the second moves with give the tile its rows. A finished tile waits in a small
buffer for whatever follows it, unless that is little.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np
from attrs import frozen

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, extent_of, minimum
from flowgraph.compiler.forms import Prefetch, Statement
from flowgraph.compiler.nests.elementwise import LIGHT, elementwise, weight
from flowgraph.compiler.nests.vectors import Builder, lanes_from
from flowgraph.compiler.rewriting import Rewriter, masking, outermost_reductions, parts_of, substitution
from flowgraph.compiler.strides import stride
from flowgraph.compiler.target import LEAST_NARROW_DEPTH, MOST_NARROW_COLUMNS, aligned_copies
from flowgraph.ir.arrays import Array

# With fewer rows, copying a panel takes longer than it saves: if it must be gathered, and if it is only spread out.
_FEWEST_ROWS_TO_GATHER, _FEWEST_ROWS_TO_COPY = 4, 48
# If there may be fewer, the rows of a tile come from several axes, such as an image's.
_MANY_ROWS = 56
_CACHE_LINE = 64
# So much stays in the second cache beside all else.
_NEAR_BYTES = 1 << 18
_TILES_IN_A_BAND = _FEW_ROWS = 64
_PRODUCTS = ("mul", *expr.WORD_PRODUCTS)


@frozen
class _PanelCopy:
    """A constant as a view in the order of its panels. The last one may reach past its end, into zeros."""

    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def __call__(self, array: Array) -> Array:
        flat = np.ravel(array)[self.start :]
        reach = 1 + sum((size - 1) * step for size, step in zip(self.shape, self.strides))
        flat = flat if reach <= flat.size else np.concatenate([flat, np.zeros(reach - flat.size, flat.dtype)])
        view = np.lib.stride_tricks.as_strided(flat, self.shape, [step * flat.itemsize for step in self.strides])
        return view if np.may_share_memory(flat, array) else aligned_copies([view])[0]


def _is_narrow(total: Expr, column: Expr) -> bool:
    term, depth = total.args[0], total.args[-1]
    is_in_runs = term.op == "mul" and all(each.op == "flat" and stride(each.args[1], depth) == 1 for each in term.args)
    return is_in_runs and column.high < MOST_NARROW_COLUMNS and depth.high + 1 >= LEAST_NARROW_DEPTH


def tiled(builder: Builder, counters: Sequence[Expr], parts: Sequence[Expr]) -> bool:
    """Writes the loops of a store, if it is a product that gains from tiles."""
    *others, column = counters
    chain = [each for each in parts_of(parts) if each.op == "reduce"]
    if len(outermost_reductions(parts)) > 1 or chain[-1].data != "dot" or chain[-1].args[0].op not in _PRODUCTS:
        return False
    depths = [counter for each in chain for counter in each.args[1:]]
    moving = [each for each in chain[-1].args[0].args if column in each.leaves]
    if len(moving) != 1 or any(not each.leaves.isdisjoint(counters) for each in depths):
        return False
    [factor] = moving
    if _is_narrow(chain[-1], column):
        return False
    free = [each for each in others if each not in factor.leaves]
    if (
        len(free) > 1
        and free[-1].args[0].low < _MANY_ROWS
        and not any(a in b.args[0].leaves for a in free for b in free)
    ):
        sizes = list(map(extent_of, free))
        joined = expr.index(expr.product(sizes))
        spread = substitution(dict(zip(free, expr.position_of(joined, sizes))))
        if tiled(builder, [*(each for each in others if each not in free), joined, column], list(map(spread, parts))):
            return True
    row = next((each for each in others[::-1] if each not in factor.leaves), None)
    step = stride(factor.args[1], column) if factor.op == "flat" else None
    rows = 1 if row is None else row.high + 1
    product = _Product(builder, [each for each in others if each is not row], row, column, depths, factor, chain[0])
    if not product.pack_constant():
        if step != 1 and rows < _FEWEST_ROWS_TO_GATHER:
            return False
        if step != 1 or (row is not None and row.args[0].high >= _FEWEST_ROWS_TO_COPY and product.is_spread_out):
            product.panel = Tensor("panel", factor.dtype, [expr.product(product.depth_shape) * product.width])
            builder.extra[product.panel] = None
    product.write(parts)
    return True


class _Product:
    def __init__(
        self,
        builder: Builder,
        batch: list[Expr],
        row: Expr | None,
        column: Expr,
        depths: list[Expr],
        factor: Expr,
        total: Expr,
    ) -> None:
        self.builder, self.batch, self.row, self.column = builder, batch, row, column
        self.depths, self.factor, self.total = depths, factor, total
        # An extent that depends on an outer counter is that of a block, of which only the last is short.
        self.depth_shape = [
            each.high + 1 if any(d in each.args[0].leaves for d in depths) else extent_of(each) for each in depths
        ]
        if len(depths) == 2 and depths[0] in depths[1].args[0].leaves:
            self.depth_shape[1] = substitution({depths[0]: 0}).size(extent_of(depths[1]))
        self.lanes = builder.target.vector_bytes // factor.dtype.itemsize
        self.vectors, self.rows = self._tile()
        self.width = self.vectors * self.lanes
        self.panels = expr.plain((column.args[0] + self.width - 1) // self.width)
        self.tile = Tensor("tile", total.dtype, [self.rows * self.width])
        own = [extent_of(each) for each in batch if each in factor.leaves]
        size = expr.product([*own, *self.depth_shape, self.panels, self.width, factor.dtype.itemsize])
        self._is_near = expr.wrap(size).high <= _NEAR_BYTES
        self.panel: Tensor | None = None
        self.packed: tuple[Tensor, list[Expr]] | None = None

    def _tile(self) -> tuple[int, int]:
        """The vectors and the rows of the tile that takes the least time for all columns."""
        registers, columns = self.builder.target.vector_registers, extent_of(self.column)
        all_rows = 1 if self.row is None else self.row.high + 1

        def rows_for(vectors: int) -> int:
            return max(min((registers - vectors - 1) // vectors, 8, all_rows), 1)

        def cost(vectors: int) -> tuple[float, int]:
            rows = rows_for(vectors)
            count = columns if isinstance(columns, int) else 6 * self.lanes + 1
            # Two multiply-adds start in a cycle, each takes four, and a vector comes from the second cache in one.
            cycles = max(rows * vectors / 2, 4, vectors, (vectors + rows) / 1.8)
            return round(math.ceil(count / (vectors * self.lanes)) * cycles / rows, 3), -rows * vectors

        vectors = min(range(1, 9 if all_rows == 1 else 5), key=cost)
        most = rows_for(vectors)
        is_fixed = self.row is not None and isinstance(extent_of(self.row), int)
        if not is_fixed or all_rows <= most:
            return vectors, most
        # Among a few tiles, a short last one would cost more than making all a little smaller.
        even = [rows for rows in range(most, 2 * most // 3 - 1, -1) if rows and not all_rows % rows]
        return vectors, even[0] if even and self._is_short else math.ceil(all_rows / math.ceil(all_rows / most))

    @property
    def _is_short(self) -> bool:
        return self.row is None or self.row.high < _FEW_ROWS

    @property
    def is_spread_out(self) -> bool:
        """Whether the rows of a panel would crowd each other out of the cache."""
        step = stride(self.factor.args[1], self.depths[-1])
        return step is None or (expr.wrap(step).high > 2 * self.width and self.depths[-1].high >= 64)

    def pack_constant(self) -> bool:
        factor = self.factor
        if factor.op != "flat" or factor.data not in self.builder.constants or not expr.holds(factor.args[0]):
            return False
        batch = [each for each in self.batch if each in factor.leaves]
        counters = [*batch, self.column, *self.depths]
        strides = [stride(factor.args[1], each) for each in counters]
        start = substitution(dict.fromkeys(counters, 0)).size(factor.args[1])
        shape = [*map(extent_of, batch), self.panels, *self.depth_shape, self.width]
        if not all(isinstance(each, int) and each >= 0 for each in (start, *strides, *shape)):
            return False
        step = strides[len(batch)]
        strides = [*strides[: len(batch)], step * self.width, *strides[len(batch) + 1 :], step]  # type: ignore[operator]
        self.packed = Tensor("packed", factor.dtype, [expr.product(shape)]), batch
        self.builder.extra[self.packed[0]] = factor.data, _PanelCopy(start, tuple(shape), tuple(strides))  # type: ignore[arg-type]
        return True

    def write(self, parts: Sequence[Expr]) -> None:
        builder, all_rows = self.builder, expr.wrap(1 if self.row is None else extent_of(self.row))
        builder.buffers.append(self.tile)
        is_light = weight(list(map(Rewriter({self.total: self.tile[0]}), parts))) < LIGHT
        with builder.over(self.batch):
            for top, height in self._bands(all_rows):
                for left, columns in builder.blocks(extent_of(self.column), self.width):
                    factors = self._factors(left, columns)
                    for start, rows in builder.blocks(height, self.rows):
                        self._fetch_ahead(parts, top + start, rows, left)
                        sizes = (
                            {self.rows, all_rows.low % self.rows} if all_rows.op == "const" else range(self.rows + 1)
                        )
                        is_direct = is_light and columns == self.width and all_rows.op == "const"
                        for count in sorted(filter(None, sizes), reverse=True):
                            for _ in builder.when(expr.equal(rows, count)):
                                ahead = self._next_panel(left, start // self.rows)
                                totals = self._accumulate(top + start, count, factors, ahead)
                                self._put(parts if is_direct else None, totals, top + start, left)
                        if not is_direct:
                            self._finish(parts, top + start, rows, left, columns)

    def _put(self, parts: Sequence[Expr] | None, totals: Sequence[Expr], top: Size, left: Size) -> None:
        """Stores a tile from its registers: as the `parts` say, or else in the buffer."""
        for at, total in enumerate(totals):
            row, start = divmod(at * self.lanes, self.width)
            if parts is None:
                self.builder.store(self.tile.flat(lanes_from(at * self.lanes, self.lanes).positions), total)
            else:
                places = self._at(top + row, lanes_from(left + start, self.lanes).positions)
                self.builder.put(list(map(Rewriter({self.total: total, **places}), parts)))

    def _bands(self, all_rows: Expr) -> Iterable[tuple[Size, Size]]:
        """The rows that go through all panels before the next do. Few suit the result, many the panels."""
        height = self.rows * (1 if self._is_near else _TILES_IN_A_BAND)
        is_whole = self.panel is not None or self.panels == 1 or self._is_short or all_rows.high <= 2 * height
        return [(0, all_rows)] if is_whole else self.builder.blocks(all_rows, height)

    def _at(self, row: Size, column: Size) -> dict[Expr, Size]:
        return {self.column: column} if self.row is None else {self.column: column, self.row: row}

    def _fetch_ahead(self, parts: Sequence[Expr], top: Size, rows: Size, left: Size) -> None:
        """The lines that a tile ends in lie too far apart for the CPU to foresee."""
        loads = [each for each in parts_of(parts, lambda part: part.op != "reduce") if each.op == "flat"]
        far = [
            e for e in loads if self.row in e.leaves and stride(e.args[1], self.column) == 1 and expr.holds(e.args[0])
        ]
        is_large = self.row is not None and (self.row.args[0] * self.column.args[0]).high > _NEAR_BYTES // 4
        for row in self.builder.loop(rows) if far and is_large and self.depths[-1].high >= 16 else ():
            for each in far:
                starts = range(0, self.width, _CACHE_LINE // each.dtype.itemsize)
                self.builder.body += [Prefetch(substitution(self._at(top + row, left + at))(each)) for at in starts]

    def _finish(self, parts: Sequence[Expr], top: Size, rows: Size, left: Size, columns: Size) -> None:
        for row in self.builder.loop(rows):
            for lanes in self.builder.vectors(columns, self.lanes):
                total = self.tile.flat(row * self.width + lanes.positions)
                change = Rewriter({self.total: total, **self._at(top + row, left + lanes.positions)})
                self.builder.put(list(map(masking(lanes.mask, vectors_only=True), map(change, parts))))

    def _panel_start(self, panel: Size) -> Size:
        assert self.packed is not None
        batch = self.packed[1]
        number = expr.offset_of([*batch, panel], [*map(extent_of, batch), self.panels])
        return number * expr.product(self.depth_shape) * self.width

    def _factors(self, left: Expr, columns: Size) -> list[Expr]:
        """The vectors of a panel at the present depth."""
        starts, line = range(0, self.width, self.lanes), expr.offset_of(self.depths, self.depth_shape) * self.width
        if self.packed is not None:
            memory, start = self.packed[0], self._panel_start(left // self.width) + line
        elif self.panel is not None:
            memory, start, across = self.panel, expr.team("worker") * self.panel.size + line, expr.index(columns)
            copy = [memory.flat(start + across), substitution({self.column: left + across})(self.factor)]
            elementwise(self.builder, [*self.depths, across], copy)
        else:
            return [lanes_from(left + at, self.lanes, columns - at).of(self.column, [self.factor])[0] for at in starts]
        return [memory.flat(lanes_from(start + at, self.lanes).positions) for at in starts]

    def _next_panel(self, left: Expr, tile: Expr) -> list[Statement]:
        """While the first tiles of one panel are summed, the next comes in from memory, a line at a time."""
        if self.packed is None or self.row is None or self.panels == 1 or self._is_near:
            return []
        line = min(_CACHE_LINE // self.factor.dtype.itemsize, self.width)
        lines = minimum(tile, self.width // line - 1) * expr.product(self.depth_shape)
        ahead = (lines + expr.offset_of(self.depths, self.depth_shape)) * line
        return [Prefetch(self.packed[0].flat(self._panel_start(left // self.width + 1) + ahead))]

    def _accumulate(self, top: Size, rows: int, factors: list[Expr], extra: list[Statement]) -> list[Expr]:
        totals = [
            Rewriter({self.factor: factor} | ({} if self.row is None else {self.row: top + row}))(self.total)
            for row in range(rows)
            for factor in factors
        ]
        return self.builder.resolved(totals, extra=extra)
