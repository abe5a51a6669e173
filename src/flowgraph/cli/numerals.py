"""Numbers as they stand in the cells of a table, with either decimal mark."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from flowgraph.cli.literals import finite_float

Number = bool | int | float

_WORDS: dict[str, Number] = {"true": True, "false": False} | {
    sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("nan", "inf", "infinity")
}
# How programs write that a value is missing.
_MISSING = ("", "na", "n/a", "#n/a", "null")
_MINUS = "\N{MINUS SIGN}"


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    separator = f"[{thousands}'\N{RIGHT SINGLE QUOTATION MARK}\\s]"
    whole = rf"[0-9]*|[1-9][0-9]{{0,2}}(?P<by>{separator})(?:[0-9]{{3}}(?P=by))*[0-9]{{3}}"
    fraction = rf"(?:[{decimal}][0-9]*)?(?:e[-+]?[0-9]+)?"
    return re.compile(rf"(?P<sign>[-+{_MINUS}]?)(?=[{decimal}]?[0-9])(?P<whole>{whole})(?P<fraction>{fraction})")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


class Cell(NamedTuple):
    text: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.text!r:.40} in line {self.line}, column {self.column}"

    @property
    def word(self) -> str:
        return self.text.strip().lower()

    def is_missing(self) -> bool:
        return self.word in _MISSING

    def is_number(self) -> bool:
        return self.word in _WORDS or bool(self.marks())

    def marks(self) -> list[str]:
        """The decimal marks with which it is a number."""
        word = self.word
        return [mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(word)]

    def number(self, kind: str, mark: str) -> Number:
        """The value for a tensor of this kind of dtype."""
        word = self.word
        number: Number
        if match := _PATTERNS[mark].fullmatch(word):
            whole = match["whole"].replace(match["by"] or " ", "")
            plain = match["sign"].replace(_MINUS, "-") + whole + match["fraction"].replace(mark, ".")
            number = int(plain) if kind == "int" and not match["fraction"] else finite_float(plain)
        elif word in _WORDS:
            number = _WORDS[word]
        elif word not in _MISSING:
            raise ValueError(f"{self} is not a number. Correct it, or choose columns, as in `file.csv:width,height`")
        elif kind == "float":
            number = _WORDS["nan"]
        else:
            raise ValueError(f"{self} is a missing value, which only a float input can take. Fill it in")
        if (kind == "int" and number % 1 != 0) or (kind == "bool" and number not in (0, 1)):
            raise ValueError(f"{self} is not {'an integer' if kind == 'int' else 'true or false'}. Correct it")
        return number


def decimal_mark(cells: Sequence[tuple[Cell, str]], separator: str) -> str:
    """The mark that the numbers of one table use. Each cell comes with the kind of dtype that it is for."""
    proofs: dict[str, Cell] = {}
    doubtful = None
    for cell, kind in cells:
        if "." in cell.text or "," in cell.text:
            marks = cell.marks()
            if len(marks) == 1:
                proofs.setdefault(marks[0], cell)
            # 1.234 is plain enough, unless the separator hints at decimal commas or the input wants an integer.
            elif marks and ("," in cell.text or separator == ";" or (kind == "int" and separator != ",")):
                doubtful = doubtful or cell
    if len(proofs) > 1:
        raise ValueError(f"{proofs['.']} and {proofs[',']} differ in their decimal marks. Use one throughout")
    if doubtful and not proofs:
        text = doubtful.text.strip()
        raise ValueError(
            f"{doubtful} may have a decimal mark or a thousands separator. Save the table without thousands "
            f"separators or, if it is a decimal mark, write this number as {text}0"
        )
    return next(iter(proofs), ".")
