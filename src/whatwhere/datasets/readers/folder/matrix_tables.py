"""A ready matrix in a table of text or a sheet."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from whatwhere._io import tables
from whatwhere._io.labels import STIMULUS_NAMES, are_numbers, label_name
from whatwhere._io.number_tables import holds_only_text, mostly_values, read_grid
from whatwhere._io.tables import Cells, find_layout, is_number
from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.stimuli.ids import loosely


def read_matrix_table(path: Path, sheets: Sequence[str]) -> tuple[list[str] | None, FloatArray]:
    """The ids, which may be on two sides, on one, or absent; and the numbers."""
    layout = find_layout(path, _first_row, sheets)
    cells = layout and _tidied(layout.cells())
    if cells and _has_ids_on_two_sides(cells):
        return _read_square(cells)
    grid = read_grid(path, sheets)
    whole = np.asarray(grid.values)
    values = whole[~grid.blank] if whole.shape[1] > 1 else whole
    n_rows, n_columns = values.shape
    if grid.side_is_text:
        return [text for text in grid.side if text], values[:, 1 : n_rows + 1]
    if min(n_rows, n_columns) == 1:
        return None, values.ravel()
    if n_rows == n_columns + 1 and not grid.header and all(map(str.isdecimal, grid.top)):
        return grid.top, values[1:]
    # A triangle without its diagonal leaves one row blank.
    values = whole if len(whole) == n_columns else values
    if values.shape == (n_columns - 1, n_columns) and np.isnan(values[:, -1]).all():
        values = values[:, :-1]
    return grid.header and grid.header[: values.shape[1]], values


def _first_row(rows: list[list[str]]) -> int | None:
    wide = [i for i, row in enumerate(rows[:-1]) if sum(map(bool, row)) > 1]
    sound = (i for i in wide if mostly_values(rows[i + 1][1:]) or not any(rows[i + 1][1:]))
    return next(sound, None)


def _tidied(cells: Cells) -> Cells:
    """With a column named 'stimulus' in front, and without columns of remarks."""
    header = cells.rows[0]
    body = cells.after(1)
    if any(len(row) > len(header) for row in body.rows):
        return cells
    named = (c for c, name in enumerate(header) if label_name(name) in STIMULUS_NAMES)
    side = next((c for c in named if c == 0 or holds_only_text(body, c)), 0)
    kept = [side] + [c for c in range(len(header)) if c != side and not holds_only_text(body, c)]
    if kept == list(range(len(header))):
        return cells
    rows = [[row[c] if c < len(row) else "" for c in kept] for row in cells.rows]
    return replace(cells, rows=rows)


def _has_ids_on_two_sides(cells: Cells) -> bool:
    """A bare matrix, too, has its first row for its first column; but its corner is a number."""
    top = [text for text in cells.rows[0][1:] if text]
    side = [row[0] for row in cells.rows[1:]]
    corner = cells.rows[0][0]
    if not all(map(tables.is_value, side)):
        return not mostly_values(top) or not set(top).isdisjoint(side)
    if is_number(corner):
        return len(cells.rows[1]) > len(cells.rows[0]) == len(side)  # R leaves the corner out.
    if not tables.is_missing(corner):
        return all(map(is_number, top))
    # An empty corner may be an empty diagonal.
    diagonal = [row[i] for i, row in enumerate(cells.rows) if 0 < i < len(row)]
    distinct_ids = are_numbers(top) and len(set(top)) == len(top) and "." not in "".join(top)
    return distinct_ids or not all(map(tables.is_missing, diagonal))


def _filled_width(row: list[str]) -> int:
    return max(column for column, text in enumerate(row) if text) + 1


def _read_square(cells: Cells) -> tuple[list[str], FloatArray]:
    top = cells.rows[0][: _filled_width(cells.rows[0])]
    body = cells.after(1)
    ids = [row[0] for row in body.rows]
    # R leaves out the corner cell.
    columns = top if sorted(top) == sorted(ids) else top[1:]
    spelling = {loosely(name): name for name in ids}
    listed = set(ids)
    columns = [name if name in listed else spelling.get(loosely(name), name) for name in columns]
    _check_sides(body, ids, columns)
    place = {name: 1 + column for column, name in enumerate(columns)}
    return ids, body.numbers([place[name] for name in ids])


def _check_sides(body: Cells, ids: list[str], columns: list[str]) -> None:
    widest = max(_filled_width(row) for row in body.rows) - 1
    if len(ids) != len(columns) or widest > len(ids):
        raise InputError(
            f"{body.path} has {len(ids):,} rows and {max(len(columns), widest):,} columns, but "
            "must be square, with ids in its first row and column."
        )
    odd = sorted(set(ids) ^ set(columns))
    if odd:
        raise InputError(
            f"{body.path} does not have the same ids in its first row and column: {some(odd)}."
        )
    twice = [name for name, count in Counter(ids).items() if count > 1]
    if twice:
        raise InputError(f"{body.path} lists {some(twice)} twice.")
