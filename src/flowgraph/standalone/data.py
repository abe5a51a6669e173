"""The weights and the texts of a library, as one block of bytes that bypasses LLVM's parser."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import numpy as np

from flowgraph.compiler.target import ALIGNMENT
from flowgraph.ir.arrays import Array
from flowgraph.ir.errors import Error

# LLVM is given this and zeros, which are overwritten in its object file.
_MARK = hashlib.sha512(b"flowgraph").hexdigest()[:ALIGNMENT]
# Code reaches its constants by offsets of 32 bits.
_MOST_BYTES = 2**31 - 2**26


class DataBlock:
    """Each method gives an address as a constant of LLVM's. Equal content is kept once."""

    def __init__(self) -> None:
        self._content = bytearray(len(_MARK))
        self._offsets: dict[tuple[bytes, int], int] = {}
        self._tables: list[str] = []

    def add(self, content: bytes, alignment: int = 1) -> str:
        key = hashlib.sha256(content).digest(), alignment
        if key not in self._offsets:
            self._content += bytes(-len(self._content) % alignment)
            self._offsets[key] = len(self._content)
            self._content += content
        return f"getelementptr (i8, ptr @data, i64 {self._offsets[key]})"

    def array(self, array: Array) -> str:
        return self.add(array.tobytes(), ALIGNMENT if array.nbytes >= ALIGNMENT else 8)

    def words(self, numbers: Sequence[int]) -> str:
        return self.array(np.array(numbers, np.int64))

    def table(self, fields: Sequence[str]) -> str:
        """A structure of typed constants, such as `ptr null`."""
        name, types = f"@table.{len(self._tables)}", ", ".join(each.split()[0] for each in fields)
        self._tables.append(f"{name} = internal constant {{{types}}} {{{', '.join(fields)}}}")
        return name

    def addresses(self, addresses: Sequence[str]) -> str:
        return self.table([f"ptr {each}" for each in addresses])

    def definition(self) -> str:
        if len(self._content) > _MOST_BYTES:
            raise Error(f"its weights take {len(self._content) >> 20} MB, and a library holds under 2 GB. Split it.")
        mark, rest = f"[{len(_MARK)} x i8]", f"[{len(self._content) - len(_MARK) + ALIGNMENT} x i8]"
        block = f'{{{mark}, {rest}}} {{{mark} c"{_MARK}", {rest} zeroinitializer}}, align {ALIGNMENT}'
        return "\n".join([*self._tables, f"@data = internal constant {block}"])

    def written_into(self, code: bytes) -> bytearray:
        filled, start = bytearray(code), code.index(_MARK.encode())
        filled[start + len(_MARK) : start + len(self._content)] = memoryview(self._content)[len(_MARK) :]
        return filled
