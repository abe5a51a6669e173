"""TensorFlow's ops on strings. They work on bytes unless they are told that a string is UTF-8."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array, bytes_of, string_of
from flowgraph.ir.dtypes import INT64, STRING, DType, from_code, name_of
from flowgraph.ir.op import TypeRule
from flowgraph.ir.types import TensorType
from flowgraph.ops.common import choice
from flowgraph.ops.families.ragged import rows_of, splits_of
from flowgraph.ops.families.text import compiled, mapped
from flowgraph.ops.signatures import INDEXES, NUMBERS, STRINGS, own_op

_pattern = lru_cache(256)(compiled)
_INT32 = np.dtype(np.int32)
_VECTOR_OF_STRINGS, _VECTOR_OF_PLACES = TensorType(STRING, (None,)), TensorType(INT64, (None,))


def _each(dtype: DType) -> TypeRule:
    return lambda node: [TensorType(dtype, node.input(0).static_shape)]


def _on_bytes(change: Callable[[bytes], bytes]) -> Callable[[str], str]:
    return lambda text: string_of(change(bytes_of(text)))


_CHANGES = {
    "lower": _on_bytes(bytes.lower), "upper": _on_bytes(bytes.upper), "strip": _on_bytes(bytes.strip),
    "lower utf-8": str.lower, "upper utf-8": str.upper,
}  # fmt: skip


@own_op("ChangeStrings", "x: S -> y: S", _each(STRING), S=STRINGS)
def change_strings(x: Array, *, change: str) -> Array:
    """Does `lower`, `upper` or `strip` to ASCII characters, or `lower utf-8` or `upper utf-8` to all."""
    return mapped(choice("change", change, _CHANGES), x, STRING)


@own_op("RegexReplace", "x: S, pattern: S, rewrite: S -> y: S", _each(STRING), S=STRINGS)
def regex_replace(x: Array, pattern: Array, rewrite: Array, *, everywhere: int = 1) -> Array:
    """Replaces the first match of an RE2 pattern, or all. A backslash and a digit in `rewrite` stand for a group."""
    expression, parts = _pattern(bytes_of(pattern.item())), re.split(rb"\\([\d\\])", bytes_of(rewrite.item()))
    if any(part.isdigit() and int(part) > expression.groups for part in parts[1::2]):
        return x

    def rewritten(match: Any) -> Iterator[bytes]:
        for position, part in enumerate(parts):
            yield (match[int(part)] or b"") if position % 2 and part.isdigit() else part

    def replace(text: bytes) -> bytes:
        pieces, done = list[bytes](), 0
        for match in expression.finditer(text):
            start, end = match.span()
            # RE2 finds nothing empty where a match has just ended, or within a character.
            if start == end and ((pieces and start == done) or b"\x80" <= text[start : start + 1] < b"\xc0"):
                continue
            pieces += [text[done:start], *rewritten(match)]
            done = end
            if not everywhere:
                break
        return b"".join([*pieces, text[done:]])

    return mapped(_on_bytes(replace), x, STRING)


def _split(text: bytes, separator: bytes, most: int) -> list[bytes]:
    if not most:
        return [text]
    tokens = text.split(separator or None, most)
    # What follows the last split is a token, even if it is only white space.
    return tokens + [b""] * (not separator and len(tokens) == most)


def _split_at_any(text: bytes, separators: bytes, most: int) -> list[bytes]:
    if not (separators and text):
        return [bytes([byte]) for byte in text]
    return text.translate(bytes.maketrans(separators, separators[:1] * len(separators))).split(separators[:1])


@own_op(
    "SplitStrings", "x: S, separator: S -> places, tokens: S, shape",
    lambda node: [TensorType(INT64, (None, 2)), _VECTOR_OF_STRINGS, TensorType(INT64, (2,))], S=STRINGS,
)  # fmt: skip
def split_strings(
    x: Array, separator: Array, *, maxsplit: int = -1, any_byte: int = 0, skip_empty: int = 0
) -> tuple[Array, Array, Array]:
    """The tokens of a vector of strings, as a sparse matrix. With `any_byte`, each byte of `separator` is one."""
    if x.ndim != 1:
        raise ValueError(f"the strings must be a vector, but have the shape {list(x.shape)}")
    split, mark = _split_at_any if any_byte else _split, bytes_of(separator.item())
    rows = [[string_of(each) for each in split(bytes_of(text), mark, maxsplit) if each or not skip_empty] for text in x]
    places = np.array([(row, column) for row, tokens in enumerate(rows) for column in range(len(tokens))], INT64)
    shape = np.array([len(rows), max(map(len, rows), default=0)], INT64)
    return places.reshape(-1, 2), np.fromiter(chain.from_iterable(rows), STRING), shape


@own_op("JoinStrings", "x: S, axes: I -> y: S", lambda node: [TensorType(STRING)], S=STRINGS, I=INDEXES)
def join_strings(x: Array, axes: Array, *, separator: str = "", keepdims: int = 0) -> Array:
    """Joins strings along some axes, of which the first varies fastest."""
    joined = np.lib.array_utils.normalize_axis_tuple(axes.ravel().tolist(), x.ndim)[::-1]
    kept = [axis for axis in range(x.ndim) if axis not in joined]
    moved = x.transpose(*kept, *joined)
    result = np.empty(moved.shape[: len(kept)], STRING)
    for place in np.ndindex(result.shape):
        result[place] = string_of(bytes_of(separator.join(moved[(*place, ...)].flat)))
    return np.expand_dims(result, joined) if keepdims else result


@own_op(
    "JoinSegments", "x: S, ids: I, count: J -> y: S", lambda node: [TensorType(STRING)], S=STRINGS, I=INDEXES, J=INDEXES
)
def join_segments(x: Array, ids: Array, count: Array, *, separator: str = "") -> Array:
    """For each id below `count`, the rows of `x` that have it, joined."""
    if x.shape[: ids.ndim] != ids.shape or ((ids < 0) | (ids >= count)).any():
        raise ValueError(f"it needs an id from 0 to {count - 1} for each row of the strings")
    joined, is_begun = np.full((count.item(), *x.shape[ids.ndim :]), "", STRING), np.zeros(count.item(), bool)
    for place, segment in np.ndenumerate(ids):
        joined[segment] = joined[segment] + separator + x[place] if is_begun[segment] else x[place]
        is_begun[segment] = True
    return joined


def _units(text: str, unit: str) -> Any:
    return choice("unit", unit, {"BYTE": bytes_of, "UTF8_CHAR": str})(text)


@own_op("StringLength", "x: S -> lengths", _each(_INT32), S=STRINGS)
def string_length(x: Array, *, unit: str = "BYTE") -> Array:
    """The number of bytes in each string or, with the unit `UTF8_CHAR`, of characters."""
    return mapped(lambda text: len(_units(text, unit)), x, _INT32)


@own_op("Substring", "x: S, start: I, length: I -> y: S", lambda node: [TensorType(STRING)], S=STRINGS, I=INDEXES)
def substring(x: Array, start: Array, length: Array, *, unit: str = "BYTE") -> Array:
    """A part of each string. A negative start counts from the end, and a negative length takes all further bytes."""

    def cut(text: str, first: int, count: int) -> str:
        units = _units(text, unit)
        if abs(first) > len(units):
            raise IndexError(f"the position {first} lies outside the string {text!r:.80}")
        part = units[first:][: count if count >= 0 else None if unit == "BYTE" else 0]
        return part if isinstance(part, str) else string_of(part)

    return np.asarray(np.frompyfunc(cut, 3, 1)(x, start, length), STRING)


@own_op("FormatNumbers", "x: T -> y", _each(STRING), T=NUMBERS)
def format_numbers(x: Array, *, format: str) -> Array:
    """Each number as a conversion of C's printf gives it, such as `%05d`."""
    if not re.fullmatch(r"%[ +\-0#]?\d{0,4}(\.\d{1,4})?[defg]", format):
        raise ValueError(f"{format!r:.40} is not one conversion of a number")
    return mapped(lambda number: format % number.item(), x, STRING)


@own_op(
    "ParseNumbers", "x: S -> y", lambda node: _each(from_code(node.attributes["dtype"]))(node), S=STRINGS
)  # fmt: skip
def parse_numbers(x: Array, *, dtype: int) -> Array:
    """The number that each string spells. Anything else fails the run."""
    wanted = from_code(dtype)

    def parse(text: str) -> Any:
        try:
            if text.isascii() and "_" not in text:
                return wanted.type(int(text) if wanted.kind in "iu" else float(text))
        except (ValueError, OverflowError):
            pass
        raise ValueError(f"{text!r:.80} is no {name_of(wanted)}")

    return mapped(parse, x, wanted)


@own_op("HashStrings", "x: S -> buckets", _each(INT64), S=STRINGS)
def hash_strings(x: Array, *, buckets: int, key: tuple[int, ...] = ()) -> Array:
    """The FarmHash fingerprint of each string or, with a `key` of two integers, its SipHash, modulo `buckets`.

    With 0 buckets it gives all 64 bits.
    """
    import farmhash
    import siphash24

    secret = np.array(key, "<i8").tobytes()

    def number(data: bytes) -> Any:
        return siphash24.siphash24(data, key=secret).intdigest() % 2**64 if key else farmhash.Fingerprint64(data)

    return mapped(lambda text: number(bytes_of(text)) % (buckets or 2**64), x, np.dtype(np.uint64)).view(INT64)


@own_op(
    "NGrams", "tokens: S, splits: I -> grams: S, gram_splits: I",
    lambda node: [_VECTOR_OF_STRINGS, node.input(1).type], S=STRINGS, I=INDEXES,
)  # fmt: skip
def n_grams(
    tokens: Array, splits: Array, *, separator: str, ngram_widths: tuple[int, ...] = (), left_pad: str = "",
    right_pad: str = "", pad_width: int = 0, preserve_short_sequences: int = 0,
) -> tuple[Array, Array]:  # fmt: skip
    """Each run of so many tokens within a row, joined. A negative `pad_width` pads as much as leaves one token."""

    def grams(row: Array, width: int) -> list[str]:
        pads = width - 1 if pad_width < 0 else min(pad_width, width - 1)
        padded = [*[left_pad] * pads, *row, *[right_pad] * pads]
        return [separator.join(padded[start : start + width]) for start in range(len(padded) - width + 1)]

    rows = []
    for row in rows_of(tokens, splits):
        found = [gram for width in ngram_widths for gram in grams(row, width)] if tokens.size else []
        is_short = preserve_short_sequences and row.size and not found
        rows.append(grams(row, len(row) + 2 * pad_width) if is_short else found)
    return np.fromiter(chain.from_iterable(rows), STRING), splits_of(rows, splits.dtype)


def _characters(data: bytes) -> Iterator[tuple[int, int | None]]:
    """The offset and the code point of each character, or None for one that is malformed."""
    offset = 0
    while offset < len(data):
        try:
            text, skipped = data[offset:].decode(), 0
        except UnicodeDecodeError as error:
            text, skipped = data[offset : offset + error.start].decode(), error.end - error.start
        for character in text:
            yield offset, ord(character)
            offset += len(character.encode())
        if skipped:
            yield offset, None
            offset += skipped


@own_op(
    "DecodeUtf8", "x: S -> splits, codes, offsets",
    lambda node: [_VECTOR_OF_PLACES, TensorType(_INT32, (None,)), _VECTOR_OF_PLACES], S=STRINGS,
)  # fmt: skip
def decode_utf8(
    x: Array, *, errors: str = "replace", replacement_char: int = 0xFFFD, replace_control_characters: int = 0
) -> tuple[Array, Array, Array]:
    """The code points of each string as a ragged row, and their offsets. `errors` may be `ignore` or `strict`."""

    def decode(text: str) -> Iterator[tuple[int, int]]:
        for offset, code in _characters(bytes_of(text)):
            if code is None and errors == "strict":
                raise ValueError(f"{bytes_of(text)!r:.80} is not UTF-8")
            if code is not None and (code > 0x1F or not replace_control_characters):
                yield offset, code
            elif errors != "ignore":
                yield offset, replacement_char

    rows = [list(decode(text)) for text in x.flat]
    offsets, codes = np.array(list(chain.from_iterable(rows)), INT64).reshape(-1, 2).T
    return splits_of(rows), codes.astype(_INT32), offsets.copy()


@own_op("EncodeUtf8", "codes: C, splits: I -> y", lambda node: [_VECTOR_OF_STRINGS], C=INDEXES, I=INDEXES)
def encode_utf8(codes: Array, splits: Array, *, errors: str = "replace", replacement_char: int = 0xFFFD) -> Array:
    """A string for each ragged row of code points."""

    def character(code: int) -> str:
        if 0 <= code < 0xD800 or 0xE000 <= code <= 0x10FFFF:
            return chr(code)
        if errors == "strict":
            raise ValueError(f"{code} is no code point")
        return "" if errors == "ignore" else chr(replacement_char)

    return np.fromiter(("".join(map(character, row.tolist())) for row in rows_of(codes, splits)), STRING)
