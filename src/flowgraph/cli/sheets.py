"""Tables as people save them. Faults are ValueErrors that give the place, the cause and the remedy."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from attrs import frozen

from flowgraph.cli.numerals import Cell, decimal_mark
from flowgraph.ir.dtypes import STRING, kind_of
from flowgraph.ir.errors import count
from flowgraph.ir.types import OptionalType, TensorType, Type

# In the place of a choice of columns, it says that the table has no titles.
ALL = "all"

Row = list[Cell]

# A separator that leaves each line whole.
_NONE = "\0"
# Of two that split as many lines, the earlier is less likely to be part of a cell.
_SEPARATORS = "\t;|,"
# Excel's way to name the separator, in a first line.
_DECLARATION = re.compile(r'"?sep=(.)"?[ \t]*(?=[\r\n])', re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum):?")
# How far to look for the separator and for titles.
_SAMPLE, _MOST_TITLE_ROWS = 2**16, 100


@frozen
class _Table:
    separator: str
    # The rows above the data.
    titles: list[Row]
    rows: list[Row]

    @property
    def header(self) -> Row:
        return self.titles[-1] if self.titles else []

    def columns(self) -> list[int]:
        """All but those that are empty throughout, and the row labels that pandas and R write without a title."""
        rows = [self.header, *self.rows] if len(self.header) > 1 else self.rows
        filled = sorted({index for row in rows for index, cell in enumerate(row) if cell.word})
        titled = [index for index, cell in enumerate(self.header) if cell.word]
        return titled if filled[:1] == [0] and filled[1:] == titled and titled else filled

    def column(self, title: str) -> int | None:
        found = [index for index, cell in enumerate(self.header) if cell.text.strip() == title]
        found = found or [index for index, cell in enumerate(self.header) if _key(cell.text) == _key(title)]
        if len(found) > 1:
            raise ValueError(f"line {self.header[0].line} has two columns named {title!r}. Rename one")
        return found[0] if found else None

    def tensor(self, columns: Sequence[int], type_: TensorType) -> Any:
        return self.tensors([(columns, type_)])[0]

    def tensors(self, wanted: Sequence[tuple[Sequence[int], TensorType]]) -> list[Any]:
        """A nested list for each choice of columns."""
        self._check_rows({index for columns, _ in wanted for index in columns})
        shapes = [_shape(len(self.rows), len(columns), type_) for columns, type_ in wanted]
        parts = [[row[index] for row in self.rows for index in columns] for columns, _ in wanted]
        kinds = [kind_of(type_.dtype) for _, type_ in wanted]
        numeric = [(cell, kind) for cells, kind in zip(parts, kinds) if kind != "string" for cell in cells]
        mark = decimal_mark(numeric, self.separator)
        items = (
            [cell.text if kind == "string" else cell.number(kind, mark) for cell in cells]
            for cells, kind in zip(parts, kinds)
        )
        return list(map(_nested, items, shapes))

    def _check_rows(self, used: set[int]) -> None:
        if not self.rows:
            raise ValueError("it has no rows of data. Add some")
        first = self.header if len(self.header) > 1 else self.rows[0]
        for row in self.rows:
            if len(row) <= max(used, default=0) or any(cell.word for cell in row[len(first) :]):
                raise ValueError(
                    f"line {row[0].line} has {count(len(row), 'cell')}, but line {first[0].line} has {len(first)}. "
                    "Give each row as many, and put quotes around a cell that holds the separator"
                )
            if len(row) > 1 and [cell.text for cell in row] == [cell.text for cell in self.header]:
                raise ValueError(f"line {row[0].line} repeats the titles. Remove it")
        for index, cell in enumerate(self.rows[-1]):
            if index not in used and _TOTAL.fullmatch(cell.word):
                raise ValueError(f"{cell} marks a row of totals, which is no data. Remove or rename it")


def read_by_title(path: Path, types: Mapping[str, Type]) -> dict[str, Any]:
    """A column for each of the inputs that has one under its name."""
    table = _titled(_text(path), types)
    if table is None:
        raise ValueError(
            f"no column is named after an input ({', '.join(map(repr, types)):.200}). Add a row of titles or, to "
            f"feed the whole table to one input, write `name={path.name}`"
        )
    columns = {name: index for name in types if (index := table.column(name)) is not None}
    # A title that spells one input exactly is not for another that it resembles.
    columns = {
        name: index for name, index in columns.items() if table.header[index].text.strip() not in types.keys() - {name}
    }
    return dict(zip(columns, table.tensors([([index], _tensor_type(types[name])) for name, index in columns.items()])))


def read_for_input(path: Path, choice: str | None, name: str, type_: Type) -> Any:
    """The chosen columns or, without a choice, the table."""
    text, tensor = _text(path), _tensor_type(type_)
    if choice not in (None, ALL):
        return _chosen(text, str(choice).split(","), tensor)
    if tensor.dtype == STRING and path.suffix.lower() == ".txt":
        return _lines(text, tensor)
    if choice is None and (table := _titled(text, [name])):
        columns = table.columns()
        if tensor.shape is None or len(tensor.shape) < 2 or not _shapes(len(table.rows), len(columns), tensor):
            columns = [index for index in columns if index == table.column(name)]
        return table.tensor(columns, tensor)
    if tensor.dtype != STRING:
        return _numbers(text, tensor, may_have_titles=choice is None)
    separator = _likeliest_separator(text, _SEPARATORS)
    table = _Table(separator, [], _filled(_rows(text, separator)))
    if choice is None and len(table.rows) > 1:
        raise ValueError(
            f"its first row may be titles or data. Name the columns to read, as in "
            f"`{path.name}:{table.rows[0][0].text:.40}`, or write `{path.name}:{ALL}` if it has no titles"
        )
    return table.tensor(table.columns(), tensor)


def _lines(text: str, type_: TensorType) -> Any:
    """A string for each line or, for a scalar, all in one."""
    lines = io.StringIO(text, newline=None).read().split("\n")
    while lines and not lines[-1].strip():
        lines.pop()
    if not lines:
        raise ValueError("it is empty. Add some text")
    return "\n".join(lines) if type_.shape == () else _nested(lines, _shape(len(lines), 1, type_))


def _chosen(text: str, titles: Sequence[str], type_: TensorType) -> Any:
    table = _titled(text, titles, is_sure=True) or _Table(_NONE, [], [])
    columns = []
    for title in titles:
        if (index := table.column(title)) is None:
            raise ValueError(f"no column has the title {title!r}. Correct it, or add a row of titles")
        columns.append(index)
    return table.tensor(columns, type_)


def _numbers(text: str, type_: TensorType, *, may_have_titles: bool) -> Any:
    """A comma or a space may also be part of the numbers in a single column, and then the shape has to decide."""
    separator = _likeliest_separator(text, _SEPARATORS + " ")
    table, unsplit = _of_numbers(text, separator, may_have_titles), None
    if separator in ", " and table.rows and len(table.header) != len(table.rows[0]) and not _DECLARATION.match(text):
        with suppress(ValueError):
            unsplit = _of_numbers(text, _NONE, may_have_titles).tensor([0], type_)
    try:
        split = table.tensor(table.columns(), type_)
    except ValueError:
        if unsplit is None:
            raise
        return unsplit
    if unsplit is not None and len(table.columns()) > 1:
        first = table.rows[0]
        raise ValueError(
            f"line {first[0].line}, {separator.join(cell.text for cell in first)!r:.40}, may be one number or "
            f"{len(first)}. Add a first line `sep={separator}` for several, or `sep=;` for one"
        )
    return split


def _of_numbers(text: str, separator: str, may_have_titles: bool) -> _Table:
    rows = _rows(text, separator, padded=True)
    start = _first_row_of_numbers(rows) if may_have_titles else 0
    titles = [row for row in rows[:start] if _has_text(row) and not _is_comment(row)]
    table = _Table(separator, titles, _filled(rows[start:]))
    is_one_column = all(len(row) == 1 for row in table.rows)
    if is_one_column and table.rows and len(titles) > 1 and table.header[0].line == titles[-2][0].line + 1:
        raise ValueError(
            f"{table.header[0]} may be a title or a damaged value. Correct it, or write its title after the "
            f"file's name, as in `file.csv:{table.header[0].text:.40}`"
        )
    return table


def _first_row_of_numbers(rows: Sequence[Row]) -> int:
    """Where the titles end. A row that may be damaged data is not passed over."""
    for index, row in enumerate(rows):
        if not _has_text(row) or _is_comment(row):
            continue
        cells = [cell for cell in row if cell.word]
        if any(cell.is_number() for cell in cells) and not _is_caption(row, rows[index + 1 :][:10]):
            _refuse_numbered_titles(row, rows[index + 1 :])
            return index
        if all(cell.is_missing() or not re.search(r"^[^\W\d]|[^\W\d]{3}", cell.word) for cell in cells):
            return index
    return len(rows)


def _is_comment(row: Row) -> bool:
    return row[0].word.partition(" ")[0] == "#"


def _is_caption(row: Row, following: Sequence[Row]) -> bool:
    """Whether it is a line of words and numbers, such as `Year: 2024`, with titles still to come."""
    is_titles = (_has_text(each) and not any(cell.is_number() for cell in each) for each in following)
    return not (row[0].is_number() or row[0].is_missing()) and any(is_titles)


def _refuse_numbered_titles(first: Row, rest: Sequence[Row]) -> None:
    """pandas numbers columns that have no names."""
    titles = [cell.word for cell in (first if first[0].word else first[1:])]
    if titles != list(map(str, range(len(titles)))) or not any(map(_has_text, rest)):
        return
    whole_numbers = (cell for row in rest for cell in row if re.fullmatch("-?[0-9]+", cell.word))
    if not first[0].word or next(whole_numbers, None) is None:
        raise ValueError(
            f"line {first[0].line} may be data or the numbers of the columns. After the file's name, write `:{ALL}` "
            f"for data, or `:{','.join(titles):.40}` for titles"
        )


def _titled(text: str, names: Iterable[str], *, is_sure: bool = False) -> _Table | None:
    """The table under the first of the rows that hold the most of these titles.

    Unless they are sure to be titles, one alone amid rows like its own is taken for data.
    """
    wanted, best, most = set(map(_key, names)), None, 0
    # A title that is alone in its line leaves the lines below it whole.
    for separator in [declared[1]] if (declared := _DECLARATION.match(text)) else _NONE + _SEPARATORS + " ":
        rows = _rows(text[:_SAMPLE], separator, strict=False)[:_MOST_TITLE_ROWS]
        for index, row in enumerate(rows):
            matches = len(wanted & {_key(cell.text) for cell in row})
            stands_out = is_sure or matches > 1 or index == 0 or _width(rows[index - 1]) < _width(row)
            is_split_otherwise = separator == " " and any(set(_SEPARATORS) & set(cell.text) for cell in row)
            if matches > most and stands_out and not is_split_otherwise:
                best, most = (separator, index), matches
    if best is None:
        return None
    separator, index = best
    rows = _rows(text, separator)
    if all(cell.text.startswith(" ") for cell in rows[index][1:] or rows[index]):
        rows = _rows(text, separator, padded=True)
    return _Table(separator, rows[: index + 1], _filled(rows[index + 1 :]))


def _key(title: str) -> str:
    """`Tax rate` is a title for `tax_rate`."""
    return re.sub(r"[ _-]", "", title.strip().casefold())


def _likeliest_separator(text: str, candidates: str) -> str:
    if declared := _DECLARATION.match(text):
        return declared[1]
    for separator in candidates:
        rows = [row for row in _rows(text[:_SAMPLE], separator, strict=False) if _has_text(row)]
        split = [len(row) > 1 for row in rows]
        if split and (split[-1] or 2 * sum(split) > len(split)):
            return separator
    return _NONE


def _text(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError('it is not UTF-8 text. Save it as UTF-8, which spreadsheets call "CSV UTF-8"') from None


def _rows(text: str, separator: str, *, strict: bool = True, padded: bool = False) -> list[Row]:
    if declared := _DECLARATION.match(text):
        text = text[declared.end() :]
    lines: Iterable[str] = io.StringIO(text, newline="")
    if separator == " ":
        lines, padded = (f"{line.strip()}\n" for line in lines), True
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=strict)
    try:
        return [[Cell(each, reader.line_num, column) for column, each in enumerate(row or [""], 1)] for row in reader]
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} is not valid CSV ({error}). Check its quotes") from None


def _width(row: Row) -> int:
    return sum(bool(cell.word) for cell in row)


def _has_text(row: Row) -> bool:
    return any(cell.word for cell in row)


def _filled(rows: Sequence[Row]) -> list[Row]:
    """Without the empty rows. Amid a single column, one may as well be a missing value."""
    filled = [index for index, row in enumerate(rows) if _has_text(row)]
    if filled and all(len(row) == 1 for row in rows):
        for row in rows[filled[0] : filled[-1]]:
            if not _has_text(row):
                raise ValueError(f"line {row[0].line} may be a gap or a missing value. Remove it, or fill it in")
    return [rows[index] for index in filled]


def _tensor_type(type_: Type) -> TensorType:
    if isinstance(type_, OptionalType):
        return _tensor_type(type_.element)
    if not isinstance(type_, TensorType):
        raise ValueError(f"a table makes a tensor, not {type_}. Use a .json file")
    return type_


def _nested(items: Sequence[Any], shape: tuple[int, ...]) -> Any:
    return np.array(items, object).reshape(shape).tolist()


def _shapes(rows: int, columns: int, type_: TensorType) -> list[tuple[int, ...]]:
    """The shapes of the type that a table can have. A row may hold a whole item of a batch, such as an image."""
    item = tuple(size if isinstance(size, int) else columns for size in (type_.shape or ())[1:])
    shapes: list[tuple[int, ...]] = [(rows,)] * (columns == 1) + [(rows, columns)]
    shapes += [(columns,)] * (rows == 1) + [()] * (rows == columns == 1)
    shapes += [(rows, *item)] * (math.prod(item) == columns) + [(1, rows, columns)]
    return [shape for shape in shapes if type_.admits(shape)]


def _shape(rows: int, columns: int, type_: TensorType) -> tuple[int, ...]:
    if not (shapes := _shapes(rows, columns, type_)):
        raise ValueError(
            f"its {rows} rows of {columns} columns do not make {type_}. Change the table, or choose columns, as in "
            "`file.csv:width,height`"
        )
    return shapes[0]
