"""The one reader of tables, which takes them as people and spreadsheets save them."""

import contextlib
import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit

from whatwhere._io import sheets as workbooks
from whatwhere._io.labels import Labels, label_name, line_labels
from whatwhere._storage.memory import format_size
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, first_line, some

SUFFIXES = (".csv", ".tsv", ".txt", *workbooks.SUFFIXES)
MAX_BYTES = 10**9
_DELIMITERS = ",;\t|"
TITLE_LINES = 30
ENCODINGS = ["utf-8", "windows-1252"]
_MISSING = {"", "na", "n/a", "nan", "#n/a", "null", "none"}
_USUALLY_MISSING = {"", "NA"}
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_BOTH_MARKS = re.compile(r"[-+]?\d{1,3}(?:([.,])\d{3})+(?!\1)[.,]\d+")
_ONLY_GROUPS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})+")


class NoHeaderError(InputError):
    """No row of a table names the column that is needed."""


@dataclass(frozen=True)
class Cells:
    """A table's rows as text, without the empty ones."""

    path: Path
    delimiter: str
    rows: list[list[str]]
    lines: list[int]
    """The line of the file, from 1, that each row is on."""
    n_skipped: int = 0
    """In a piece of a large file, what to add to `lines` for a message."""

    def after(self, n_rows: int) -> Cells:
        return replace(self, rows=self.rows[n_rows:], lines=self.lines[n_rows:])

    def numbers(self, columns: Sequence[int], *, whole: bool = False) -> FloatArray:
        """(n_rows, n_columns), with NaN for what is missing."""
        texts = [row[c] if c < len(row) else "" for row in self.rows for c in columns]

        def refuse(index: int, cause: str) -> InputError:
            line = self.lines[index // len(columns)] + self.n_skipped
            return InputError(f"{self.path}, line {line}: '{texts[index]}' {cause}.")

        try:
            values = np.array(_plainly(texts, self.delimiter), float)
        except ValueError:
            values = np.array(_respell(texts, self.delimiter, refuse), float)
        if np.isinf(values).any():
            raise refuse(int(np.isinf(values).argmax()), "is not a finite number")
        if whole:
            for index, text in enumerate(texts):
                if _GROUPED.fullmatch(text) or values[index] % 1 > 0:
                    raise refuse(index, "must be a whole number, written without separators")
        return values.reshape(len(self.rows), len(columns))


def _plainly(texts: list[str], delimiter: str) -> list[str]:
    """The usual cases, many times quicker than `_respell`: gaps, and commas that can only be decimal."""
    texts = ["nan" if text in _USUALLY_MISSING else text for text in texts]
    if delimiter == ";" and "." not in "".join(texts):
        return [text.replace(",", ".") for text in texts]
    return texts


def _respell(
    texts: list[str], delimiter: str, refuse: Callable[[int, str], InputError]
) -> list[float]:
    """Numbers with missing marks, decimal commas or grouped digits."""
    plain = [re.sub(r"[\s'\u2019]", "", text).replace("\u2212", "-") for text in texts]
    # Each decimal mark in use, with the first number that shows it.
    marks: dict[str, int] = {}
    for index, text in enumerate(plain):
        grouped = _BOTH_MARKS.fullmatch(text) or _ONLY_GROUPS.fullmatch(text)
        if grouped:
            marks.setdefault("," if grouped[1] == "." else ".", index)
        elif delimiter == workbooks.DELIMITER and "." in text and is_number(text):
            marks.setdefault(".", index)  # A sheet's numbers come with a decimal point.
        elif is_number(text) and not _GROUPED.fullmatch(text):
            for mark in ".,":
                if mark in text:
                    marks.setdefault(mark, index)
    if len(marks) > 1:
        raise refuse(max(marks.values()), "does not use the decimal mark of the numbers before it")
    commas = [index for index, text in enumerate(plain) if "," in text and is_number(text)]
    if not marks and commas and delimiter != ";":
        raise refuse(commas[0], "could hold a decimal comma or thousands; write it with a point")
    decimal = next(iter(marks), "," if commas else ".")
    values = []
    for index, text in enumerate(plain):
        text = text.replace("." if decimal == "," else ",", "").replace(",", ".")
        try:
            values.append(np.nan if is_missing(text) else float(text))
        except ValueError:
            raise refuse(index, "is not a number") from None
    return values


def is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+\u2212]?[.,]?\d[\d.,\s']*(?:[eE][-+]?\d+)?", text))


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING


def is_value(text: str) -> bool:
    """A number, or a mark for a missing one."""
    return is_missing(text) or is_number(text)


@dataclass(frozen=True)
class Layout:
    """A file's lines, their separator, and where the table begins."""

    path: Path
    lines: list[str]
    delimiter: str
    n_above: int
    """The filled rows that stand above the table."""
    sheet: str = ""
    n_skipped: int = 0
    """In a piece of a large file, the lines that are left out after the table's first row."""

    def cells(self) -> Cells:
        cells = _split(self.path, self.lines, self.delimiter, len(self.lines))
        return replace(cells.after(self.n_above), n_skipped=self.n_skipped)

    def head(self) -> Cells:
        """The rows above the table, and its first."""
        return _split(self.path, self.lines, self.delimiter, self.n_above + 1)

    def is_blank(self, line: str) -> bool:
        """Whether a line is a row of empty cells. An empty line is no row."""
        return bool(line.strip(" \n")) and not line.strip(self.delimiter + ' "\n')

    def plain_numbers(self) -> FloatArray | None:
        """Twice as quick as `cells`, if every cell is a number as programs write them."""
        above = self.head().lines
        with contextlib.suppress(ValueError):
            body = self.lines[above[-2] if self.n_above else 0 :]
            values = np.loadtxt(body, delimiter=self.delimiter, comments=None, ndmin=2)
            return None if np.isinf(values).any() else values
        return None


type Start = Callable[[list[list[str]]], int | None]
"""Finds a table's first row among a file's first few rows; None if it is not there."""


def find_layout(
    path: Path, start: Start, sheets: Sequence[str] = (), n_cells: int = 0
) -> Layout | None:
    """The separator or the sheet that fits a file, and where its table begins.

    Of several sheets that fit, one must be named in `sheets`. One of fewer than `n_cells` fits only
    if no other does.
    """
    if path.suffix.lower() in workbooks.SUFFIXES:
        return _sheet_layout(path, start, sheets, n_cells)
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise InputError(
            f"{path} is {format_size(size)}, and tables other than responses are limited to "
            f"{format_size(MAX_BYTES)}."
        )
    text = UnicodeDammit(path.read_bytes(), user_encodings=ENCODINGS).unicode_markup
    return text_layout(path, io.StringIO(text, newline=None).readlines(), start)


def _sheet_layout(path: Path, start: Start, wanted: Sequence[str], n_cells: int) -> Layout | None:
    sheets = workbooks.read_sheets(path)
    layouts = []
    for name, lines in sheets.items():
        n_above = start(_split(path, lines, workbooks.DELIMITER, TITLE_LINES).rows)
        if n_above is not None:
            layouts.append(Layout(path, lines, workbooks.DELIMITER, n_above, name))

    def is_large_enough(layout: Layout) -> bool:
        return sum(line.count(layout.delimiter) + 1 for line in layout.lines) >= n_cells

    named = [layout for layout in layouts if layout.sheet in wanted]
    layouts = named or list(filter(is_large_enough, layouts)) or layouts
    if len(layouts) > 1:
        names = [layout.sheet for layout in layouts]
        raise InputError(
            f"{path} has several sheets that could be the table: {some(names, 12)}. Say which, as "
            f"in --variable '{names[0]}' (in Python, variable='{names[0]}')."
        )
    return layouts[0] if layouts else None


def text_layout(path: Path, lines: list[str], start: Start) -> Layout | None:
    ranked = []
    for delimiter in _DELIMITERS:
        head = _split(path, lines, delimiter, TITLE_LINES)
        n_above = start(head.rows)
        if n_above is None:
            continue
        splits = len(head.rows[n_above]) > 1
        # Decimal commas split a row too, so any other separator that splits it comes first.
        rank = (splits and delimiter != ",", splits, -n_above, delimiter == ";", delimiter)
        ranked.append((rank, Layout(path, lines, delimiter, n_above)))
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _split(path: Path, lines: list[str], delimiter: str, n_rows: int) -> Cells:
    cells = Cells(path, delimiter, [], [])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            stripped = [cell.strip() for cell in row]
            if any(stripped):
                cells.rows.append(stripped)
                cells.lines.append(reader.line_num)
            if len(cells.rows) >= n_rows:
                break
    except csv.Error as error:
        if n_rows > TITLE_LINES:
            raise InputError(f"{path}, line {reader.line_num}: {first_line(error)}.") from error
    return cells


@dataclass(frozen=True)
class Table:
    """A table with named columns. Letter case, spaces and extra columns do not matter."""

    names: list[str]
    cells: Cells

    def __len__(self) -> int:
        return len(self.cells.rows)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    @property
    def path(self) -> Path:
        return self.cells.path

    def columns(self) -> Labels:
        """Every column that is not empty, as text."""
        columns: Labels = {}
        for column, name in enumerate(self.names):
            texts = self._texts(column)
            if any(texts):
                columns = line_labels(name, texts) | columns
        return columns

    def to_frame(self, without: Sequence[str] = ()) -> pd.DataFrame:
        """The named columns: as numbers where all their cells are numbers or missing, else as text."""
        columns: dict[str, FloatArray | list[str]] = {}
        for column, name in enumerate(self.names):
            if not name or name in without or name in columns:
                continue
            texts = self._texts(column)
            columns[name] = texts
            if all(map(is_value, texts[:TITLE_LINES])):
                with contextlib.suppress(InputError):
                    columns[name] = self.cells.numbers([column])[:, 0]
        return pd.DataFrame(columns, index=range(len(self)))

    def _texts(self, column: int) -> list[str]:
        return [row[column] if column < len(row) else "" for row in self.cells.rows]

    def _column(self, name: str) -> int:
        count = self.names.count(name)
        if count != 1:
            raise InputError(
                f"{self.cells.path} has {count} columns named '{name}' and needs one; "
                f"its columns are {some(self.names, 10)}."
            )
        return self.names.index(name)

    def require(self, name: str, valid: Sequence[object] | np.ndarray, cause: str) -> None:
        """Refuse the first row that is not `valid`."""
        for line, good in zip(self.cells.lines, valid, strict=True):
            if not good:
                raise InputError(f"{self.cells.path}, line {line}: {name} {cause}.")

    def text(self, name: str, *, optional: bool = False) -> list[str]:
        texts = self._texts(self._column(name))
        if not optional:
            self.require(name, texts, "is empty")
        return texts

    def numbers(self, name: str, *, optional: bool = False, whole: bool = False) -> FloatArray:
        values = self.cells.numbers([self._column(name)], whole=whole)[:, 0]
        if not optional:
            self.require(name, ~np.isnan(values), "is empty")
        return values

    def integers(self, name: str) -> IntArray:
        return self.numbers(name, whole=True).astype(np.int64)


def read_table(path: Path, key: str, sheets: Sequence[str] = ()) -> Table:
    """The table whose header has a column named `key`. `find_layout` describes `sheets`."""

    def header(rows: list[list[str]]) -> int | None:
        found = [i for i, row in enumerate(rows) if key in map(label_name, row)]
        # A title can be the key word alone; the header is then the wider row.
        return max(found, key=lambda i: (sum(map(bool, rows[i])), -i), default=None)

    layout = find_layout(path, header, sheets)
    if not layout:
        raise NoHeaderError(f"{path} has no header with a column named '{key}'.")
    cells = layout.cells()
    names = cells.rows[0]
    body = cells.after(1)
    for row, line in zip(body.rows, body.lines, strict=True):
        if any(row[len(names) :]):
            raise InputError(
                f"{path}, line {line} has {len(row)} values but the header has {len(names)}."
            )
    return Table([label_name(name) for name in names], body)
