"""The results of a run as text, as strict JSON, and as an .npz file."""

from __future__ import annotations

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import STRING, kind_of
from flowgraph.ir.errors import FileError, count
from flowgraph.ir.types import TensorType
from flowgraph.viz.text import printable

_MOST_ITEMS_PRINTED = 20


def as_text(results: Mapping[str, Any]) -> str:
    return "\n".join(line for name, value in results.items() for line in _lines(printable(name), value))


def _lines(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, np.ndarray):
        text = np.array2string(_standard(value), 100, separator=", ", prefix="  ", formatter={"numpystr": repr})
        heading = f"{name}: {TensorType(value.dtype, value.shape)} ="
        yield f"{heading}\n  {text}" if "\n" in text else f"{heading} {text}"
    elif isinstance(value, list):
        yield f"{name}: sequence of {len(value):,}"
        for index, item in enumerate(value[:_MOST_ITEMS_PRINTED]):
            yield from ("  " + line.replace("\n", "\n  ") for line in _lines(f"[{index}]", item))
        if len(value) > _MOST_ITEMS_PRINTED:
            yield f"  ... and {count(len(value) - _MOST_ITEMS_PRINTED, 'more item')}; --json prints all"
    else:
        yield f"{name}: {'map = ' * isinstance(value, dict)}{_plain(value)}"


def as_json(results: Mapping[str, Any]) -> str:
    return json.dumps(_plain(dict(results)), allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        array = _standard(np.asarray(value))
        is_ordinary = array.dtype.kind in "biuO" or (array.dtype.kind == "f" and np.isfinite(array).all())
        return array.tolist() if is_ordinary else _plain(array.tolist())
    match value:
        case list():
            return [_plain(each) for each in value]
        case dict():
            return {key: _plain(each) for key, each in value.items()}
        case complex():
            return [_plain(value.real), _plain(value.imag)]
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case str() | int() | float() | None:
            return value
    return str(value)


def write_npz(results: Mapping[str, Any], file: IO[bytes]) -> None:
    # `numpy.savez` takes names as keywords, and so cannot save a result called `file`.
    with zipfile.ZipFile(file, "w") as archive:
        written = set[str]()
        for name, array in (entry for result in results.items() for entry in _entries(*result)):
            if name in written or "\0" in name:
                raise FileError(f"An .npz file cannot keep {name!r} apart from other results. Use --json.")
            written.add(name)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _entries(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """Arrays that load without pickle. Items of a sequence are `name/0`, ...; a map is `name/keys`, `name/values`."""
    if isinstance(value, dict):
        yield from _entries(f"{name}/keys", np.array(list(value)))
        yield from _entries(f"{name}/values", np.array(list(value.values())))
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _entries(f"{name}/{index}", item)
    elif not isinstance(value, np.ndarray):
        yield name, np.empty(0)
    elif value.dtype == STRING:
        if any(each.endswith("\0") for each in value.flat):
            raise FileError(f"A string of {name!r} ends in a NUL character, which an .npz file drops. Use --json.")
        yield name, value.astype(str)
    else:
        yield name, _standard(value)


def _standard(array: Array) -> Array:
    """Widens the low-precision types, which numpy's own printing and files do not know. No value changes."""
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.int8 if kind_of(array.dtype) == "int" else np.float32)
