"""Feeds as people give them: `name=value` arguments, and files of arrays, JSON or tables."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from flowgraph.cli import sheets
from flowgraph.cli.literals import as_type, read_json, read_literal
from flowgraph.ir.dtypes import STRING
from flowgraph.ir.errors import Error, FeedError, FileError
from flowgraph.ir.graph import Graph, Value

# A file's name, and perhaps a choice of its columns.
_TABLE = re.compile(r"(.*?\.(?:csv|tsv|txt))(?::(\S.*))?", re.IGNORECASE)


class Feeds:
    """The values that some arguments give. Of two for one tensor, the later wins, so an argument can amend a file."""

    def __init__(self, graph: Graph, arguments: Iterable[str]) -> None:
        self.graph = graph
        self.files: list[Path] = []
        latest = {graph.value(name): (name, data) for each in arguments for name, data in self._read(each).items()}
        self.by_name = dict(latest.values())

    def _read(self, argument: str) -> dict[str, Any]:
        # A name may itself hold `=`, so the longest one that the graph knows is meant.
        splits = [(argument[: sign.start()], argument[sign.end() :]) for sign in re.finditer("=", argument[:1000])]
        known = [(name, text) for name, text in splits if self._is_tensor(name)]
        if known or (splits and not os.path.isfile(argument)):
            name, text = known[-1] if known else splits[0]
            return {name: self._value(self.graph.value(name), text)}
        if not argument.lower().endswith((".npz", ".json", ".csv", ".tsv", ".txt")):
            raise FeedError(f"{argument!r:.80} is not a feed. Write `name=value`, or give an .npz, .json or .csv file.")
        with self._reading(argument) as path:
            if _TABLE.fullmatch(argument):
                contents = sheets.read_by_title(path, {value.name: value.type for value in self.graph.inputs})
            else:
                contents = _read_whole(path)
            if not isinstance(contents, dict):
                raise ValueError(f"it does not hold values by name. To feed it whole, write `name={argument}`")
            return {name: as_type(data, self.graph.value(name).type) for name, data in contents.items()}

    def _is_tensor(self, name: str) -> bool:
        graph = self.graph
        node, _, port = name.rpartition(":")
        return name in graph.aliases or name in graph.by_name or (node in graph.by_name and port.isdecimal())

    def _value(self, value: Value, text: str) -> Any:
        if text[:1] + text[-1:] not in ("[]", "{}", '""'):
            if table := _TABLE.fullmatch(text):
                with self._reading(table[1]) as path:
                    return as_type(sheets.read_for_input(path, table[2], value.name, value.type), value.type)
            if text.lower().endswith((".npy", ".json")):
                with self._reading(text) as path:
                    return as_type(_read_whole(path), value.type)
        try:
            if text.lower().endswith(".npz") or (Path(text).suffix and os.path.isfile(os.path.expanduser(text))):
                raise ValueError(
                    "one value comes from an .npy, .json, .csv, .tsv or .txt file, and an .npz file goes without "
                    "`name=`. To feed the name itself, put it in double quotes that the shell keeps"
                )
            if value.dtype == STRING and not text.startswith(("[", '"')):
                return text
            return as_type(read_literal(text, value.type), value.type)
        except ValueError as error:
            raise FeedError(
                f"Cannot read {text!r:.80} as the feed for {value.name!r}, which is {value.type}: {error}."
            ) from None

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        # Shells leave the tilde of `x=~/file.npy` alone in some positions.
        self.files.append(path := Path(os.path.expanduser(name)))
        try:
            yield path
        except Error:
            raise
        except OSError as error:
            raise FileError(f"Cannot read {name!r}: {error.strerror or error}.") from None
        except Exception as error:  # What numpy and zipfile raise for a damaged file is not a closed set.
            raise FileError(f"Cannot read {name!r}: {str(error).rstrip('.') or type(error).__name__}.") from None


def _read_whole(path: Path) -> Any:
    return read_json(path) if path.suffix.lower() == ".json" else _read_numpy(path)


def _read_numpy(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except ValueError as error:
        if "pickle" not in str(error):
            raise
    raise ValueError(
        "it is not a file of plain arrays, and pickled objects are never loaded, since they can run code. "
        "Write it with `numpy.save` or `numpy.savez`, with strings as `array.astype(str)`"
    )
