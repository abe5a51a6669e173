"""Everyday algorithms. flowgraph and JAX run one text, given their `np` and `fg`, and numba runs its twin in loops."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from benchmarks.harness import Workload
from benchmarks.workloads.loops import jax_for_numbers


def edit_distance(np, fg, a, b):
    def row(i, above):
        def cell(j, row):
            swapped = above[j] + (a[i] != b[j])
            return [row.at[j + 1].set(np.minimum(np.minimum(above[j + 1] + 1, swapped), row[j] + 1))]

        return fg.fori_loop(0, len(b), cell, [np.zeros_like(above).at[0].set(i + 1)])

    return fg.fori_loop(0, len(a), row, [fg.arange(len(b) + 1)])[0]


def edit_distance_in_loops(a, b):
    above = np.arange(len(b) + 1)
    for i in range(len(a)):
        row = np.zeros_like(above)
        row[0] = i + 1
        for j in range(len(b)):
            row[j + 1] = min(min(above[j + 1] + 1, above[j] + (a[i] != b[j])), row[j] + 1)
        above = row
    return above


def floyd_warshall(np, fg, lengths):
    return fg.fori_loop(0, len(lengths), lambda k, d: [np.minimum(d, d[:, k, None] + d[k])], [lengths])[0]


def floyd_warshall_in_loops(lengths):
    d = lengths.copy()
    for k in range(len(d)):
        via = d[k].copy()
        for row in d:
            first = row[k]
            for j in range(len(d)):
                row[j] = min(row[j], first + via[j])
    return d


def pagerank(np, fg, sources, targets, rank):
    degrees = np.zeros_like(rank).at[sources].add(1.0)

    def step(rank, _):
        new = 0.15 / len(rank) + 0.85 * np.zeros_like(rank).at[targets].add((rank / degrees)[sources])
        return [new, abs(new - rank).sum()]

    return fg.while_loop(lambda _, change: change > 1e-10, step, [rank, 1.0])[0]


def pagerank_in_loops(sources, targets, rank):
    degrees, change = np.zeros_like(rank), 1.0
    for source in sources:
        degrees[source] += 1
    while change > 1e-10:
        shares, received = rank / degrees, np.zeros_like(rank)
        for edge in range(len(sources)):
            received[targets[edge]] += shares[sources[edge]]
        new = 0.15 / len(rank) + 0.85 * received
        rank, change = new, np.abs(new - rank).sum()
    return rank


def life(np, fg, cells):
    def generation(_, cells):
        columns = cells + np.roll(cells, 1, 0) + np.roll(cells, -1, 0)
        block = columns + np.roll(columns, 1, 1) + np.roll(columns, -1, 1)
        return [((block == 3) | ((block == 4) & (cells == 1))).astype(cells.dtype)]

    return fg.fori_loop(0, 100, generation, [cells])[0]


def life_in_loops(cells):
    height, width = cells.shape
    columns = np.empty(width + 2, cells.dtype)
    for _ in range(100):
        new = np.empty_like(cells)
        for i in range(height):
            above, own, below = cells[i - 1], cells[i], cells[(i + 1) % height]
            for j in range(width):
                columns[j + 1] = above[j] + own[j] + below[j]
            columns[0], columns[-1] = columns[-2], columns[1]
            for j in range(width):
                block = columns[j] + columns[j + 1] + columns[j + 2]
                new[i, j] = (block == 3) | ((block == 4) & (own[j] == 1))
        cells = new
    return cells


def logistic_fit(np, fg, x, y):
    def newton(w, _):
        p = 1 / (1 + np.exp(-(x @ w)))
        step = np.linalg.solve((x.T * (p * (1 - p))) @ x, x.T @ (y - p))
        return [w + step, abs(step).max()]

    return fg.while_loop(lambda _, change: change > 1e-9, newton, [np.zeros_like(x[0]), 1.0])[0]


def logistic_fit_in_loops(x, y):
    w, change = np.zeros(x.shape[1]), 1.0
    while change > 1e-9:
        p = 1 / (1 + np.exp(-(x @ w)))
        step = np.linalg.solve((x * (p * (1 - p)).reshape(-1, 1)).T @ x, x.T @ (y - p))
        w, change = w + step, np.abs(step).max()
    return w


def ensemble(np, fg, starts):
    def slope(v):
        return np.stack([10 * (v[1] - v[0]), v[0] * (28 - v[2]) - v[1], v[0] * v[1] - 8 / 3 * v[2]])

    def orbit(start):
        return fg.fori_loop(0, 200, lambda _, v: [v + 0.01 * slope(v + 0.005 * slope(v))], [start])[0]

    return fg.vmap(orbit)(starts)


def ensemble_in_loops(starts):
    x, y, z = starts.T.copy()
    for _ in range(200):
        for i in range(len(x)):
            a, b, c = x[i], y[i], z[i]
            p, q, r = a + 0.005 * (10 * (b - a)), b + 0.005 * (a * (28 - c) - b), c + 0.005 * (a * b - 8 / 3 * c)
            x[i], y[i], z[i] = a + 0.01 * (10 * (q - p)), b + 0.01 * (p * (28 - r) - q), c + 0.01 * (p * q - 8 / 3 * r)
    return np.stack((x, y, z), 1)


def on_flowgraph(text, feeds, threads):
    import flowgraph as fg

    return partial(fg.function(partial(text, np, fg), threads=threads), *feeds)


def on_jax(text, feeds, threads):
    jax = jax_for_numbers()
    fg = SimpleNamespace(
        arange=jax.numpy.arange,
        vmap=jax.vmap,
        while_loop=lambda test, body, state: jax.lax.while_loop(lambda s: test(*s), lambda s: body(*s), state),
        fori_loop=lambda start, end, body, state: jax.lax.fori_loop(start, end, lambda i, s: body(i, *s), state),
    )
    compiled = jax.jit(partial(text, jax.numpy, fg))
    return lambda: np.asarray(compiled(*feeds))


def on_numba(loops, feeds, threads):
    import numba

    return partial(numba.njit(loops), *feeds)


def algorithm(text, loops, about, draw):
    def engines(_):
        feeds = draw(np.random.default_rng(0))
        runners = {"flowgraph": (on_flowgraph, text), "jax": (on_jax, text), "numba": (on_numba, loops)}
        return {name: partial(runner, function, feeds) for name, (runner, function) in runners.items()}

    return Workload(engines, about, tolerance=1e-9)


ALGORITHMS = {
    "edit-distance": algorithm(
        edit_distance, edit_distance_in_loops, "Two strings of 1,000 and 900 letters, cell by cell",
        lambda random: [random.integers(4, size=size) for size in (1000, 900)],
    ),
    "floyd-warshall": algorithm(
        floyd_warshall, floyd_warshall_in_loops, "All shortest paths among 200 points",
        lambda random: [random.uniform(1, 100, (200, 200))],
    ),
    "pagerank": algorithm(
        pagerank, pagerank_in_loops, "10,000 pages with 100,000 links, until it settles",
        lambda random: [np.arange(100_000) // 10, random.integers(10_000, size=100_000), np.full(10_000, 1e-4)],
    ),
    "life": algorithm(
        life, life_in_loops, "100 generations of Conway's game on 250 by 250 bytes",
        lambda random: [random.integers(2, size=(250, 250), dtype=np.uint8)],
    ),
    "logistic-fit": algorithm(
        logistic_fit, logistic_fit_in_loops, "Newton's method on 5,000 rows of 20 features",
        lambda random: [random.normal(size=(5000, 20)), random.integers(2, size=5000).astype(float)],
    ),
    "ensemble": algorithm(
        ensemble, ensemble_in_loops, "200 midpoint steps of Lorenz's system from 1,000 starts, under `vmap`",
        lambda random: [random.normal(size=(1000, 3))],
    ),
}  # fmt: skip
