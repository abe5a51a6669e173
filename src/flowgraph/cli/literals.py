"""Values that are spelled out, in JSON files and in arguments. Faults are ValueErrors that give cause and remedy."""

from __future__ import annotations

import ast
import io
import json
import math
import re
import tokenize
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from flowgraph.ir.dtypes import STRING, kind_of
from flowgraph.ir.types import ListType, MapType, OptionalType, SequenceType, TensorType, Type

_WORDS = {"true": True, "false": False, "null": None, "nan": math.nan, "inf": math.inf, "infinity": math.inf}
# Strict JSON has no such numbers, so results spell them as strings.
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
# Each matches a string too, in order to leave what is inside it alone.
_JSON_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_JSON_STRING}|(?://|#)[^\r\n]*|/\*[\s\S]*?(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"{_JSON_STRING}|,(?=\s*[\]}}])")
# From here on, a float may be another integer than the one that was written.
_FIRST_INEXACT = 2**53
_PLAIN_NUMBERS = "Write numbers with a decimal point and no thousands separator, and a list in brackets, as in [1, 2]"


def finite_float(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{text:.40} is out of the range of every float type. If you mean infinity, write Infinity")
    return number


def read_json(path: Path) -> Any:
    """JSON, which may have comments and trailing commas."""
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data))
    for extra in (_COMMENT, _TRAILING_COMMA):
        # Blanking keeps the lines and columns of error messages right.
        text = extra.sub(lambda match: match[1] or re.sub(r"\S", " ", match[0]), text)
    try:
        return json.loads(text, object_pairs_hook=_without_repeats, parse_float=finite_float)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON ({error if text.strip() else 'the file is empty'})") from None


def read_literal(text: str, type_: Type) -> Any:
    """JSON, with what Python's literals add to it, such as `.5`, `1+2j`, single quotes and integer keys."""
    text = text.strip()
    dtype = type_.dtype if isinstance(type_, TensorType) else None
    if dtype is not None and kind_of(dtype) == "int" and re.fullmatch(r"[-+]?[1-9][0-9]{0,2}\.000", text):
        raise ValueError(f"it may mean {text[:-4]} or {text.replace('.', '')}. Write one of those")
    try:
        tree = ast.parse(" ".join(_as_python(text)), mode="eval")
        if isinstance(tree.body, ast.Tuple) and not text.startswith("("):
            raise ValueError(f"a comma outside brackets may part a number or a list. {_PLAIN_NUMBERS}")
        return _evaluated(tree.body)
    except (SyntaxError, tokenize.TokenError, TypeError, OverflowError, RecursionError, MemoryError):
        forms = 'word, ["two", "words"]' if dtype == STRING else "3, 2.5, true, [1, 2]"
        raise ValueError(
            f"it is not a value. Write one such as {forms} or file.npy, in single quotes if the shell would change it"
        ) from None


def _as_python(text: str) -> Iterator[str]:
    """The tokens, but for those that Python would take for something else than JSON or a person does."""
    for token, following in pairwise(tokenize.generate_tokens(io.StringIO(text).readline)):
        word = token.string
        if token.type == tokenize.COMMENT or token.type == following.type == tokenize.STRING:
            raise SyntaxError
        if token.type == tokenize.NUMBER and re.match("0[0-9]", word):
            raise ValueError(f"{word:.40} begins with a zero, as if it were part of a number. {_PLAIN_NUMBERS}")
        if token.type == tokenize.NUMBER and not word.lower().startswith(("0x", "0o", "0b")) and not word.isdecimal():
            finite_float(word.rstrip("jJ"))
        if token.type == tokenize.STRING and word.startswith('"'):
            try:
                word = ascii(json.loads(word, strict=False))
            except json.JSONDecodeError:
                raise ValueError(f"{word:.40} is not a JSON string. Write a backslash as \\\\") from None
        yield word


def _evaluated(node: ast.expr | None) -> Any:
    match node:
        case ast.List(items) | ast.Tuple(items):
            return [_evaluated(each) for each in items]
        case ast.Dict(keys, items):
            return _without_repeats(zip(map(_evaluated, keys), map(_evaluated, items)))
        case ast.Name(word) if word.lower() in _WORDS:
            return _WORDS[word.lower()]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, ast.Name(word)) if word.lower() in ("nan", "inf", "infinity"):
            return -float(word) if isinstance(sign, ast.USub) else float(word)
        case ast.Constant() | ast.UnaryOp() | ast.BinOp():
            with suppress(ValueError):
                return ast.literal_eval(node)
    raise SyntaxError


def _without_repeats(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    found: dict[Any, Any] = {}
    for key, item in pairs:
        if key in found:
            raise ValueError(f"it gives {key!r} twice. Remove one")
        found[key] = item
    return found


def as_type(data: Any, type_: Type) -> Any:
    """Text has no dtypes: 2.0 is an integer too, 1 is true, and JSON spells some keys and numbers as strings."""
    match type_, data:
        case OptionalType(element), _:
            return as_type(data, element)
        case SequenceType(element) | ListType(element), list():
            return [as_type(each, element) for each in data]
        case MapType(key, element), dict():
            pairs = ((name if key == STRING else _as_key(name), as_type(each, element)) for name, each in data.items())
            return _without_repeats(pairs)
        case TensorType(dtype), _:
            return _as_kind(data, kind_of(dtype))
    return data


def _as_kind(data: Any, kind: str) -> Any:
    if isinstance(data, list):
        return [_as_kind(each, kind) for each in data]
    if kind == "float" and isinstance(data, str) and data in _NOT_FINITE:
        return float(data)
    if kind == "int" and isinstance(data, float) and data.is_integer():
        if abs(data) >= _FIRST_INEXACT:
            raise ValueError(f"{data} may have been rounded. Write so large an integer with digits alone")
        return int(data)
    if kind == "bool" and isinstance(data, int | float) and data in (0, 1):
        return bool(data)
    return data


def _as_key(key: Any) -> Any:
    return int(key) if isinstance(key, str) and re.fullmatch(r"-?[0-9]{1,30}", key) else key
