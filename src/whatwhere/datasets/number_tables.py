"""Tables that hold numbers alone: responses, times, and square matrices with ids on two sides."""

from pathlib import Path

import numpy as np

from whatwhere.arrays import FloatArray
from whatwhere.datasets.tables import Cells, find_layout, is_value, read_cells
from whatwhere.errors import InputError, some


def _filled_width(row: list[str]) -> int:
    return max(column for column, text in enumerate(row) if text) + 1


def _mostly_values(row: list[str]) -> bool:
    """Not "all": a first row with one bad cell must be refused, not skipped as a title."""
    filled = [text for text in row if text]
    return 2 * sum(map(is_value, filled)) > len(filled)


def read_numbers(path: Path) -> FloatArray:
    """(n_rows, n_columns). A header, and a first column of row numbers, are dropped."""

    def first_values(rows: list[list[str]]) -> int | None:
        return next((i for i, row in enumerate(rows) if _mostly_values(row)), None)

    if not (layout := find_layout(path, first_values)):
        raise InputError(f"{path} has no row of numbers.")
    if (values := layout.plain_numbers()) is None:
        values = _even_rows(layout.cells())
    # pandas numbers its columns and rows unless told not to; R numbers its rows.
    if _counts(values[0]) or (np.isnan(values[0, 0]) and _counts(values[0, 1:])):
        values = values[1:]
    return values[:, 1:] if values.shape[1] > 1 and _counts(values[:, 0]) else values


def _even_rows(cells: Cells) -> FloatArray:
    width = len(cells.rows[0])
    for line, row in zip(cells.lines, cells.rows, strict=True):
        if len(row) != width:
            raise InputError(
                f"{cells.path}, line {line} does not have {width} values like the rows above."
            )
    return cells.numbers(range(width))


def _counts(values: FloatArray) -> bool:
    return len(values) > 3 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def read_square(path: Path) -> tuple[list[str], FloatArray]:
    """The ids, and the symmetric matrix in their order. One triangle may be left empty."""

    def header(rows: list[list[str]]) -> int | None:
        wide = [i for i, row in enumerate(rows) if sum(map(bool, row)) > 1]
        sound = [i for i in wide[:-1] if len(rows[i + 1]) > 1 and _mostly_values(rows[i + 1][1:])]
        return sound[0] if sound else None

    cells = read_cells(path, header)
    if not cells:
        raise InputError(
            f"{path} must be a square table of numbers, ids in its first row and column."
        )
    top, body = cells.rows[0][: _filled_width(cells.rows[0])], cells.after(1)
    ids = [row[0] for row in body.rows]
    # R leaves out the corner cell.
    columns = top if sorted(top) == sorted(ids) else top[1:]
    spelling = {name.casefold(): name for name in ids}
    columns = [name if name in ids else spelling.get(name.casefold(), name) for name in columns]
    _check_sides(body, ids, columns)
    place = {name: 1 + column for column, name in enumerate(columns)}
    matrix = body.numbers([place[name] for name in ids])
    for triangle in (np.triu_indices(len(ids), 1), np.tril_indices(len(ids), -1)):
        if not np.nan_to_num(matrix[triangle]).any() and np.nan_to_num(matrix.T[triangle]).any():
            matrix[triangle] = matrix.T[triangle]
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)
    gap = np.nan_to_num(np.abs(matrix - matrix.T))
    if gap.max() > 1e-3 * np.abs(np.nan_to_num(matrix)).max():
        row, column = np.unravel_index(gap.argmax(), gap.shape)
        raise InputError(
            f"{path} is not symmetric: {ids[row]} against {ids[column]} is "
            f"{matrix[row, column]:g} one way and {matrix[column, row]:g} the other."
        )
    return ids, (matrix + matrix.T) / 2


def _check_sides(body: Cells, ids: list[str], columns: list[str]) -> None:
    widest = max(_filled_width(row) for row in body.rows) - 1
    if len(ids) != len(columns) or widest > len(ids):
        raise InputError(
            f"{body.path} has {len(ids):,} rows and {max(len(columns), widest):,} "
            "columns, but must "
            "be square, with ids in its first row and column."
        )
    if odd := sorted(set(ids) ^ set(columns)):
        raise InputError(
            f"{body.path} does not have the same ids in its first row and column: {some(odd)}."
        )
    if twice := sorted({name for name in ids if ids.count(name) > 1}):
        raise InputError(f"{body.path} lists {some(twice)} twice.")
