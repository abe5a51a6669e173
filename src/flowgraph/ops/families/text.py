"""Ops on strings and on tokens."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain, pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from flowgraph.ir.arrays import Array, bytes_of
from flowgraph.ir.dtypes import STRING
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Kernel
from flowgraph.ir.types import TensorType, Type
from flowgraph.ops.common import choice
from flowgraph.ops.elementwise import elementwise_type
from flowgraph.ops.registry import kernel, prepared
from flowgraph.ops.signatures import own_op


def mapped(function: Callable[[Any], Any], texts: Array, dtype: Any) -> Array:
    return np.fromiter(map(function, texts.flat), dtype, texts.size).reshape(texts.shape)


def _tabulated(split: Callable[[str], list[str]], texts: Array, padding: str) -> tuple[Array, Array]:
    """The pieces of each text along a new axis, and their numbers."""
    pieces = mapped(split, texts, object)
    counts = mapped(len, pieces, np.int64)
    table = np.full((*texts.shape, counts.max(initial=0)), padding, STRING)
    table[np.arange(table.shape[-1]) < counts[..., None]] = np.fromiter(chain.from_iterable(pieces.flat), STRING)
    return table, counts


@kernel("StringConcat", infer=elementwise_type)
def string_concat(x: Array, y: Array) -> Any:
    return np.add(x, y, out=...)


@kernel("StringSplit")
def string_split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    def split(text: str) -> list[str]:
        return text.split(delimiter, maxsplit) if delimiter and text else text.strip().split(None, maxsplit)

    return _tabulated(split, x, "")


def compiled(pattern: str | bytes, *, longest: bool = False) -> Any:
    import re2  # Python's own `re` has another syntax, and takes exponential time on some patterns.

    options = re2.Options()
    options.log_errors, options.longest_match = False, longest
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"the pattern is not valid RE2: {error.args[0].decode()}") from None


@prepared("RegexFullMatch")
def regex_full_match(node: Node) -> Kernel:
    pattern = compiled(node.attributes.get("pattern", ""))
    return lambda x: mapped(lambda text: pattern.fullmatch(bytes_of(text)) is not None, x, bool)


def _tokens_type(node: Node) -> list[Type]:
    shape = node.input(0).static_shape
    return [TensorType(STRING, None if shape is None else (*shape, None))]


@own_op("Tokenizer", "X: T -> Y: T", _tokens_type, domain="com.microsoft", T=frozenset({"string"}))
def tokenizer(
    x: Array, *, mark: int, mincharnum: int, pad_value: str, separators: tuple[str, ...] = (), tokenexp: str = ""
) -> Array:
    """The matches of `tokenexp` in each string, or what `separators` leave. skl2onnx's text models need it."""
    if bool(separators) == bool(tokenexp):
        raise ValueError("it needs either separators or tokenexp")
    expression = "(?s)." if separators == ("",) else tokenexp
    patterns = [compiled(each, longest=True) for each in ([expression] if expression else separators)]

    def split(text: str) -> list[str]:
        tokens = [text]
        for pattern in patterns:
            pieces = chain.from_iterable(_pieces(pattern, each, between=not expression) for each in tokens)
            tokens = [piece for piece in pieces if len(piece) >= max(mincharnum, 1)]
        return ["\2", *tokens, "\3"] if mark else tokens

    return _tabulated(split, x, pad_value)[0]


def _pieces(pattern: Any, text: str, *, between: bool) -> list[str]:
    cuts = [0, *(end for match in pattern.finditer(text) for end in match.span()), len(text)]
    return [text[start:end] for start, end in pairwise(cuts)][not between :: 2]


def _by_letter(change: Callable[[str], str]) -> Callable[[str], str]:
    """Models were fitted with a change of case that maps each letter to one letter, whatever its neighbours."""

    def letter(old: str) -> str:
        new = change(old)
        return new if len(new) == 1 else old

    return lambda text: change(text) if text.isascii() else "".join(map(letter, text))


_CASES = {"NONE": str, "LOWER": _by_letter(str.lower), "UPPER": _by_letter(str.upper)}


def _normalized_type(node: Node) -> list[Type]:
    shape = node.input(0).static_shape
    return [TensorType(STRING, shape and (*shape[:-1], None))]


@prepared("StringNormalizer", infer=_normalized_type)
def string_normalizer(node: Node) -> Kernel:
    change = choice("case_change_action", node.attributes["case_change_action"], _CASES)
    fold = _CASES["NONE" if node.attributes["is_case_sensitive"] else "LOWER"]
    stopwords = frozenset(map(fold, node.attributes.get("stopwords", ())))

    def run(x: Array) -> Array:
        if x.ndim == 0 or x.shape[:-1] not in ((), (1,)):
            raise ValueError(f"the shape must be [C] or [1, C], but is {list(x.shape)}")
        kept = x[mapped(lambda text: fold(text) not in stopwords, x, bool)]
        return (mapped(change, kept, STRING) if kept.size else np.array([""], STRING)).reshape(*x.shape[:-1], -1)

    return run


class Grams(NamedTuple):
    """The pool's n-grams of one length, as a trie that numpy can walk for all positions at once."""

    # For each depth, the sorted edges: a prefix's place in the depth above, times `base`, plus the next token.
    edges: list[Array]
    # The output column of each edge at the last depth.
    columns: Array
    base: int

    @classmethod
    def of(cls, grams: Array, columns: Array, base: int) -> Grams:
        edges, places = [], np.zeros(len(grams), np.int64)
        for tokens in grams.T:
            keys, firsts, places = np.unique(places * base + tokens, return_index=True, return_inverse=True)
            edges.append(keys)
        return cls(edges, columns[firsts], base)

    def find(self, rows: Array, stride: int) -> tuple[Array, Array]:
        """The row and the output column of each occurrence whose tokens are `stride` apart."""
        starts = rows.shape[1] - stride * (len(self.edges) - 1)
        places, found = np.zeros((len(rows), starts), np.int64), np.ones((len(rows), starts), bool)
        for depth, edges in enumerate(self.edges):
            keys = places * self.base + rows[:, depth * stride : depth * stride + starts]
            places = np.minimum(edges.searchsorted(keys), len(edges) - 1)
            found &= edges[places] == keys
        return found.nonzero()[0], self.columns[places[found]]


def _tries(given: dict[str, Any], tokens: Array, unknown: int) -> list[Grams]:
    columns, tries, done = np.array(given["ngram_indexes"], np.int64), [], 0
    for length, (start, end) in enumerate(pairwise([*given["ngram_counts"], len(tokens)]), 1):
        count, rest = divmod(end - start, length)
        if rest or not 0 <= start <= end or done + count > len(columns) or columns.min() < 0:
            raise ValueError("ngram_counts and ngram_indexes do not describe the pool")
        if count and given["min_gram_length"] <= length <= given["max_gram_length"]:
            tries.append(Grams.of(tokens[start:end].reshape(count, length), columns[done : done + count], unknown + 1))
        done += count
    return tries


class GramPool(NamedTuple):
    """What the attributes of a TfIdfVectorizer say."""

    numbers: dict[Any, int]
    tries: list[Grams]
    weights: Array

    @classmethod
    def of(cls, given: dict[str, Any]) -> GramPool:
        pool = given.get("pool_strings") or given.get("pool_int64s", ())
        numbers = {token: number for number, token in enumerate(dict.fromkeys(pool))}
        tries = _tries(given, np.array([numbers[token] for token in pool], np.int64), len(numbers))
        weights = np.ones(max(given["ngram_indexes"]) + 1, np.float32)
        weights[list(given["ngram_indexes"])] = given.get("weights") or 1
        return cls(numbers, tries, weights)


@prepared("TfIdfVectorizer")
def tf_idf_vectorizer(node: Node) -> Kernel:
    numbers, tries, weights = GramPool.of(given := node.attributes)
    width = len(weights)
    weigh = choice(
        "mode", given["mode"], {"TF": np.positive, "IDF": lambda n: (n > 0) * weights, "TFIDF": weights.__mul__}
    )

    def run(x: Array) -> Any:
        if x.ndim not in (1, 2) or x.dtype.hasobject != bool(given.get("pool_strings")):
            raise ValueError("the input must have rank 1 or 2, and hold strings if and only if the pool does")
        tokens = np.fromiter(map(numbers.get, x.ravel().tolist(), repeat(len(numbers))), np.int64, x.size)
        rows = np.atleast_2d(tokens.reshape(x.shape))
        counts = np.zeros((len(rows), width), np.float32)
        for trie in tries:
            gaps = len(trie.edges) - 1
            widest = min(given["max_skip_count"] + 1, (rows.shape[1] - 1) // gaps) if gaps else 1
            for stride in range(1, widest + 1):
                np.add.at(counts, trie.find(rows, stride), np.float32(1))
        return weigh(counts).reshape(*x.shape[:-1], width)

    return run
