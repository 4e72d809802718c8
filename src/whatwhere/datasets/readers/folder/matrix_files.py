"""Ready matrices: square or condensed, with their ids inside or in a table beside them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.distance import squareform

from whatwhere._io import tables
from whatwhere._io.array_files import read_array_file
from whatwhere._io.labels import ID_NAMES, STIMULUS_NAMES, are_numbers, counts_up
from whatwhere._io.number_tables import mostly_values, read_grid
from whatwhere._io.tables import Cells, is_number, read_cells
from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.labels import require_no_unknown_ids
from whatwhere.datasets.stimuli.ids import loosely

_ID_NAMES = STIMULUS_NAMES | ID_NAMES | {"conditions", "condition", "conds"}


@dataclass(frozen=True)
class MatrixFile:
    values: FloatArray
    """(n, n), symmetric; NaN for a pair that is missing."""
    ids: list[str] | None
    """(n,), if the file holds them."""
    form: str
    """For people: "a condensed matrix", "a square matrix ('rdm')"."""


def read_matrix(
    path: Path, variable: Sequence[str] = (), vector: Sequence[str] | None = None
) -> MatrixFile:
    """Read a matrix of any kind of file. One triangle may be empty."""
    name = ""
    if path.suffix.lower() in tables.SUFFIXES:
        ids, values = _read_table(path)
    else:
        file = read_array_file(path, vector)
        name, values = file.choose(variable, _ID_NAMES)
        values = values.squeeze()
        n_stimuli = _n_stimuli(path, values)
        ids = _ids(path, file.labels(n_stimuli, _ID_NAMES, name))
        if ids is None or counts_up(ids):
            unknown = file.unknown_numbers(n_stimuli, _ID_NAMES, name)
            require_no_unknown_ids(unknown, {}, "stimulus", path)
    n_stimuli = _n_stimuli(path, values)
    form = "a condensed matrix" if values.ndim == 1 else "a square matrix"
    if name and path.suffix.lower() != ".npy":
        form += f" ('{name}')"
    if values.ndim == 1:
        values = squareform(values, checks=False)
        np.fill_diagonal(values, np.nan)
    names = ids or [f"row {number}" for number in range(1, n_stimuli + 1)]
    return MatrixFile(_symmetric(path, values.astype(float), names), ids, form)


def _ids(path: Path, found: dict[str, list[str]]) -> list[str] | None:
    """Of the vectors beside a matrix, the one that names each stimulus once."""
    distinct = {name: texts for name, texts in found.items() if len(set(texts)) == len(texts)}
    names = [name for name in found if name in STIMULUS_NAMES]
    names = names or [name for name in distinct if name in _ID_NAMES] or list(distinct)
    if len({tuple(found[name]) for name in names}) > 1:
        raise InputError(
            f"{path} holds {some(names)}, and any could be the ids; name the right one 'stimulus'."
        )
    return found[names[0]] if names else None


def _n_stimuli(path: Path, values: FloatArray) -> int:
    if values.ndim == 2 and values.shape[0] == values.shape[1]:
        return len(values)
    n_stimuli = (1 + math.isqrt(1 + 8 * values.size)) // 2
    if values.ndim == 1 and math.comb(n_stimuli, 2) == values.size:
        return n_stimuli
    raise InputError(
        f"{path} holds an array of shape {values.shape}, but must hold one matrix: square, or "
        "condensed to its n (n - 1) / 2 pairs."
    )


def _symmetric(path: Path, matrix: FloatArray, names: list[str]) -> FloatArray:
    for triangle in (np.triu_indices(len(matrix), 1), np.tril_indices(len(matrix), -1)):
        # Zeros stand for "empty" only where they fill a whole triangle.
        if (matrix[triangle] == 0).all() and np.nan_to_num(matrix.T[triangle]).any():
            matrix[triangle] = matrix.T[triangle]
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)
    gap = np.nan_to_num(np.abs(matrix - matrix.T))
    if gap.max() > 1e-3 * np.abs(np.nan_to_num(matrix)).max():
        row, column = np.unravel_index(gap.argmax(), gap.shape)
        raise InputError(
            f"{path} is not symmetric: {names[row]} against {names[column]} is "
            f"{matrix[row, column]:g} one way and {matrix[column, row]:g} the other."
        )
    return (matrix + matrix.T) / 2


def _read_table(path: Path) -> tuple[list[str] | None, FloatArray]:
    """Ids may be on two sides, on one, or absent."""
    cells = read_cells(path, _first_row)
    if cells and _has_ids_on_two_sides(cells):
        return _read_square(cells)
    grid = read_grid(path)
    values = grid.values[~grid.blank] if grid.values.shape[1] > 1 else grid.values
    n_rows, n_columns = values.shape
    if grid.side_is_text:
        return [text for text in grid.side if text], values[:, 1 : n_rows + 1]
    if min(n_rows, n_columns) == 1:
        return None, values.ravel()
    if n_rows == n_columns + 1 and not grid.header and all(map(str.isdecimal, grid.top)):
        return grid.top, values[1:]
    # A triangle without its diagonal leaves one row blank.
    values = grid.values if len(grid.values) == n_columns else values
    if values.shape == (n_columns - 1, n_columns) and np.isnan(values[:, -1]).all():
        values = values[:, :-1]
    return grid.header and grid.header[: values.shape[1]], values


def _first_row(rows: list[list[str]]) -> int | None:
    wide = [i for i, row in enumerate(rows[:-1]) if sum(map(bool, row)) > 1]
    sound = (i for i in wide if mostly_values(rows[i + 1][1:]) or not any(rows[i + 1][1:]))
    return next(sound, None)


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
