"""Counting n-grams of integer tokens."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Tensor, equal, minimum, where
from flowgraph.compiler.lowering.loops import NestWriter, nest
from flowgraph.compiler.lowering.shapes import elementwise, filled, reshaped
from flowgraph.compiler.lowering.writing import check
from flowgraph.compiler.rules.casts import FLOAT32
from flowgraph.compiler.rules.orders import search
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import INT64
from flowgraph.ops.common import choice
from flowgraph.ops.families.text import GramPool, Grams


def _find(n: NestWriter, keys: Array, key: Expr) -> tuple[Expr, Expr]:
    """Whether some sorted keys, of which there is at least one, have a key, and where."""
    table, wanted = expr.constant(keys), n.local(key, is_index=False)
    place = search(n, len(keys) - 1, lambda at: table[at] < wanted)
    return equal(table[place], wanted), place


def _count(n: NestWriter, trie: Grams, tokens: Tensor, row: Expr, stride: Expr, counts: Tensor) -> None:
    for start in n.range(tokens.shape[1] - stride * (len(trie.edges) - 1)):
        is_found, place = n.local(True), n.local(0)
        for depth, edges in enumerate(trie.edges):
            with n.when(is_found):
                is_edge, following = _find(n, edges, place * trie.base + tokens[row, start + depth * stride])
                n.set(is_found, is_edge)
                n.set(place, following)
        with n.when(is_found):
            total = counts[row, expr.constant(trie.columns)[place]]
            n.set(total, total + 1)


@rule("TfIdfVectorizer")
def _tf_idf_vectorizer(x: Tensor, **given: Any) -> Tensor:
    check(x.ndim in (1, 2) and not given.get("pool_strings"))
    numbers, tries, weights = GramPool.of(given)
    known = np.array(sorted(numbers.items()), INT64).reshape(-1, 2)
    rows = reshaped(x, [expr.product(x.shape[:-1]), x.shape[-1]])
    with nest() as n:
        counts = n.update(filled([rows.shape[0], len(weights)], expr.zero(FLOAT32)))
        tokens = n.output(INT64, rows.shape)
        for row in n.range(rows.shape[0]) if tries else ():
            for at in n.range(rows.shape[1]):
                is_known, place = _find(n, known[:, 0].copy(), rows[row, at].astype(INT64))
                n.set(tokens[row, at], where(is_known, expr.constant(known[:, 1].copy())[place], len(numbers)))
            for trie in tries:
                for skipped in n.range(minimum(given["max_skip_count"] + 1, rows.shape[1]) if trie.edges[1:] else 1):
                    _count(n, trie, tokens, row, skipped + 1, counts)
    modes = {
        "TF": lambda count, _: count,
        "IDF": lambda count, w: (count > 0).astype(FLOAT32) * w,
        "TFIDF": Expr.__mul__,
    }
    weighed = elementwise(choice("mode", given["mode"], modes), counts, expr.constant(weights))
    return reshaped(weighed, [*x.shape[:-1], len(weights)])
