"""Tables of numbers, whose first row and first column may be labels."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from whatwhere._io import labels
from whatwhere._io.labels import NUMBERING, UNNAMED, Labels, counts_up, label_name
from whatwhere._io.large_arrays import AnyArray, LargeNpy, with_order
from whatwhere._io.tables import (
    Cells,
    Layout,
    find_layout,
    is_missing,
    is_number,
    is_value,
)
from whatwhere._utils.arrays import BoolArray, FloatArray
from whatwhere._utils.errors import InputError

_LABEL_COLUMNS = (
    labels.STIMULUS_NAMES
    | labels.TRIAL_NAMES
    | labels.REPEAT_NAMES
    | labels.UNIT_NAMES
    | labels.AREA_NAMES
    | labels.TIMING_NAMES
    | {"index", "level_0"}
)
_LABEL_NAMES = _LABEL_COLUMNS | labels.ID_NAMES
# Spike counts can read 0, 1, 2, 3 by chance; a longer run does not happen.
_LONGEST_CHANCE_RUN = 8

type IsListed = Callable[[list[str]], bool]
"""Whether another table has these ids in one of its columns."""


@dataclass(frozen=True)
class Reading:
    """One way in which a file's numbers and labels can be meant."""

    values: AnyArray
    rows: Labels
    columns: Labels


@dataclass(frozen=True)
class Grid:
    """A table from its first row of numbers on, before it is settled which lines are labels."""

    path: Path
    values: FloatArray | LargeNpy
    """(n_rows, n_columns); NaN for an empty cell, and for text in the first column."""
    header: list[str] | None
    """(n_columns,) the row of names above the numbers."""
    top: list[str]
    """(n_columns,) the first row as it is spelled."""
    side: list[str]
    """(n_rows,) the first column as it is spelled."""
    blank: BoolArray
    """(n_rows,) rows that hold only separators: nothing was recorded, or they are padding."""
    more_labels: Labels
    """Later columns that the header names as labels, such as `stimulus`. They are not values."""
    has_fractions: bool
    """Whether a number outside the first row and column is not whole."""
    last_column_is_empty: bool
    sheet: str = ""

    @property
    def side_is_text(self) -> bool:
        return not all(map(is_value, self.side[1:] or self.side))

    def readings(self, is_listed: IsListed) -> Iterator[Reading]:
        """Each way in which the table can be meant, the plainest first.

        A line of numbers may be labels only if it counts up, another table lists it, or it alone is
        whole. The caller keeps the reading whose size the tables of trials and units call for.
        """
        for top_is_labels in self._top_choices(is_listed):
            header = self.top if top_is_labels else self.header
            for side_is_labels in self._side_choices(header, top_is_labels, is_listed):
                columns = np.arange(side_is_labels, self.values.shape[1])
                for kept in itertools.product(
                    self._row_choices(top_is_labels), self._column_choices(columns, header)
                ):
                    yield self._reading(*kept, header, side_is_labels)

    def _reading(
        self, rows: np.ndarray, columns: np.ndarray, header: list[str] | None, side_is_labels: bool
    ) -> Reading:
        row_labels: Labels = {}
        for name, texts in self.more_labels.items():
            row_labels |= labels.line_labels(name, [texts[row] for row in rows])
        if side_is_labels:
            name = label_name(header[0]) if header else UNNAMED
            row_labels |= labels.line_labels(name, [self.side[row] for row in rows])
        column_labels = _header_labels([header[column] for column in columns]) if header else {}
        return Reading(with_order(self.values, rows, columns), row_labels, column_labels)

    def _top_choices(self, is_listed: IsListed) -> list[bool]:
        corner = self.top[0]
        if self.header:
            return [False]
        if not is_value(corner) and (label_name(corner) in _LABEL_NAMES or not self.side_is_text):
            return [True]
        if not corner and counts_up(self.top[1:], [0]) and counts_up(self.side[1:]):
            return [True]
        ids = self.top if is_value(corner) and corner else self.top[1:]
        return self._choices([text for text in ids if text], is_listed)

    def _side_choices(
        self, header: list[str] | None, top_is_labels: bool, is_listed: IsListed
    ) -> list[bool]:
        if self.values.shape[1] == 1:
            return [False]
        if self.side_is_text or (header and label_name(header[0]) in {UNNAMED, *_LABEL_NAMES}):
            return [True]
        choices = self._choices([text for text in self.side[top_is_labels:] if text], is_listed)
        # Under a name such as cell7, the column may well be a unit.
        return [False, True] if header and True in choices else choices

    def _choices(self, line: list[str], is_listed: IsListed) -> list[bool]:
        """Whether a line of numbers is labels: [False], [True], or both if only the sizes tell."""
        if len(line) < 2 or not all(re.fullmatch(r"\d+", text) for text in line):
            return [False]
        stands_out = len(set(line)) == len(line) > 3 and self.has_fractions
        if not (stands_out or counts_up(line) or is_listed(line)):
            return [False]
        return [True] if stands_out or len(line) > _LONGEST_CHANCE_RUN else [False, True]

    def _row_choices(self, top_is_labels: bool) -> list[np.ndarray]:
        rows = np.arange(top_is_labels, self.values.shape[0])
        filled = rows[~self.blank[rows]]
        if len(filled) in (0, len(rows)):
            return [rows]
        choices = {len(kept): kept for kept in (rows, rows[rows <= filled[-1]], filled)}
        return list(choices.values())

    def _column_choices(self, columns: np.ndarray, header: list[str] | None) -> list[np.ndarray]:
        # A separator at the end of every line makes one more, empty column.
        if len(columns) < 2 or (header and header[-1]) or not self.last_column_is_empty:
            return [columns]
        return [columns[:-1]] if header else [columns, columns[:-1]]


def _header_labels(names: list[str]) -> Labels:
    """pandas names columns 0, 1, 2 ... unless told otherwise, and R names them V1, V2, V3 ..."""
    by_r = all(name == f"V{number}" for number, name in enumerate(names, 1))
    if by_r or counts_up(names, [0]):
        return {NUMBERING: [name.removeprefix("V") for name in names]}
    return {UNNAMED: names}


def mostly_values(row: list[str]) -> bool:
    """Not "all": a first row with one bad cell must be refused, not skipped as a title."""
    filled = [text for text in row if text]
    return 2 * sum(map(is_value, filled)) > len(filled)


def _names_labels(row: list[str]) -> bool:
    """Whether it is a header such as 0, 1, 2, trial: numbered units, and a column of labels."""
    return any(text[:1].isalpha() and label_name(text) in _LABEL_COLUMNS for text in row[1:])


def first_values(rows: list[list[str]]) -> int | None:
    """Where the numbers begin."""
    found = [i for i, row in enumerate(rows) if mostly_values(row) and not _names_labels(row)]
    # One id and one number are not "mostly" values.
    found = found or [i for i, row in enumerate(rows) if mostly_values(row[1:])]
    return found[0] if found else None


def read_grid(path: Path, sheets: Sequence[str] = (), n_cells: int = 0) -> Grid:
    """The numbers of a table, with whatever may label them. `find_layout` describes the options."""
    layout = find_layout(path, first_values, sheets, n_cells)
    if not layout:
        raise InputError(f"{path} has no row of numbers.")
    return as_grid(layout)


def as_grid(layout: Layout) -> Grid:
    """From a layout that begins at `first_values`."""
    head = layout.head()
    top = head.rows[-1]
    header = _header(head, len(top))
    named = [c for c, name in enumerate(header or ()) if c and label_name(name) in _LABEL_COLUMNS]
    values = None if named else layout.plain_numbers()
    if values is not None and not any(map(layout.is_blank, layout.lines[: head.lines[-1]])):
        lines = [line for line in layout.lines[head.lines[-1] - 1 :] if line.strip()]
        side = [line.partition(layout.delimiter)[0].strip() for line in lines]
        return _grid(layout, values, header, top, side, np.zeros(len(values), bool), {})

    cells = _with_blank_rows(layout, head.lines[-2] if header else 0, len(top))
    blank = np.array([not any(row) for row in cells.rows])
    if header:
        named = [c for c in range(1, len(header)) if c in named or holds_only_text(cells, c)]
    more_labels = {}
    if header and named:
        more_labels = {label_name(header[c]): [row[c] for row in cells.rows] for c in named}
        kept = [c for c in range(len(header)) if c not in named]
        header = [header[c] for c in kept]
        cells = replace(cells, rows=[[row[c] for c in kept] for row in cells.rows])
    side = [row[0] for row in cells.rows]
    values = _numbers(cells, side, header)
    return _grid(layout, values, header, cells.rows[0], side, blank, more_labels)


def holds_only_text(cells: Cells, column: int) -> bool:
    """Whether a column is of remarks or labels: it has text, and no number."""
    texts = (row[column] for row in cells.rows if column < len(row) and not is_missing(row[column]))
    first = next(texts, None)
    return first is not None and not any(map(is_number, itertools.chain([first], texts)))


def _grid(
    layout: Layout,
    values: FloatArray,
    header: list[str] | None,
    top: list[str],
    side: list[str],
    blank: BoolArray,
    more_labels: Labels,
) -> Grid:
    inner = values[1:, 1:]
    return Grid(
        layout.path,
        values,
        header,
        top,
        side,
        blank,
        more_labels,
        has_fractions=bool((inner > np.floor(inner)).any()),
        last_column_is_empty=bool(np.isnan(values[:, -1]).all()),
        sheet=layout.sheet,
    )


def _header(head: Cells, width: int) -> list[str] | None:
    """Of the rows above the numbers, the one that tells the most columns apart."""
    headers = []
    widest = None
    for row, line in zip(head.rows[:-1], head.lines[:-1], strict=True):
        n_names = sum(map(bool, row))
        if len(row) == width and (n_names > 1 or width == 1 or (width == 2 and not row[0])):
            headers.append(row)
        elif len(row) == width - 1 == n_names > 1:
            headers.append(["", *row])  # R leaves out the corner cell.
        elif n_names > max(2, width // 2):
            widest = f"line {line} has {n_names:,} names"
    if widest and not headers:
        raise InputError(f"{head.path}, {widest}, but the rows below have {width:,} values.")
    return max(reversed(headers), key=lambda row: len(set(row)), default=None)


def _with_blank_rows(layout: Layout, header_line: int, width: int) -> Cells:
    cells = layout.cells()
    rows = dict(zip(cells.lines, cells.rows, strict=True))
    for line, row in rows.items():
        if len(row) != width:
            raise InputError(
                f"{cells.path}, line {line + cells.n_skipped} does not have {width} values like "
                "the rows above."
            )
    # Without a header, blank rows above the numbers cannot be told from padding above a title.
    start = header_line or cells.lines[0]
    for line, text in enumerate(layout.lines[start:], start + 1):
        if layout.is_blank(text):
            rows[line] = [""] * width
    lines = sorted(rows)
    return replace(cells, rows=[rows[line] for line in lines], lines=lines)


def _numbers(cells: Cells, side: list[str], header: list[str] | None) -> FloatArray:
    """The first column is labels if it is mostly text, and its first cell may be a name."""
    width = len(cells.rows[0])
    filled = [text for text in side if not is_missing(text)]
    is_named = header is not None and label_name(header[0]) in {UNNAMED, *_LABEL_NAMES}
    if width > 1 and (is_named or 2 * sum(map(is_value, filled)) < len(filled)):
        return np.c_[np.full(len(side), np.nan), cells.numbers(range(1, width))]
    if width > 1 and header is None and re.fullmatch(r"[^\W\d][\w :]*", side[0]):
        rows = [["", *cells.rows[0][1:]], *cells.rows[1:]]
        cells = replace(cells, rows=rows)
    return cells.numbers(range(width))
