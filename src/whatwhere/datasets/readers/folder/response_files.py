"""A subject's responses file, turned and ordered to fit its tables of trials and units."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from whatwhere._io import labels, tables
from whatwhere._io.array_files import ArrayFile, read_array_file
from whatwhere._io.labelled_arrays import TRIALS_BY_UNITS, UNITS_BY_TRIALS, as_responses
from whatwhere._io.labels import Labels
from whatwhere._io.large_arrays import AnyArray, LargeNpy, with_order
from whatwhere._io.large_tables import is_large_table, read_large_grid
from whatwhere._io.number_tables import Grid, Reading, read_grid
from whatwhere._io.raw_arrays import RawArray
from whatwhere._storage.cache import Cache
from whatwhere._utils.errors import InputError
from whatwhere.datasets.labels import Join, require_no_unknown_ids
from whatwhere.datasets.stimuli.ids import loosely

if TYPE_CHECKING:
    from whatwhere.datasets.readers.folder.reader import FolderReader

_ROW_NAMES = labels.STIMULUS_NAMES | labels.TRIAL_NAMES | {"time"}
_UNIT_NAMES = labels.UNIT_NAMES | labels.AREA_NAMES
_ID_NAMES = _ROW_NAMES | _UNIT_NAMES


@dataclass(frozen=True)
class Axis:
    """The table that describes one axis of the responses."""

    path: Path
    noun: str
    """What one of its rows is: "trial", "sample" or "unit"."""
    length: int
    columns: Labels
    join: Callable[[Labels], Join | None]


def read_responses(
    path: Path, rows: Axis, units: Axis, options: FolderReader, cache: Cache
) -> tuple[AnyArray, str]:
    """(n_rows, n_units) in the order of the tables' rows, and an account of what was read and joined.

    Sizes or labels tell which way round the file is; else the option `orientation` must.
    """
    file = None
    wanted = options.variable or ()
    if path.suffix.lower() in tables.SUFFIXES:
        if is_large_table(path):
            grid = read_large_grid(path, cache)
        else:
            grid = read_grid(path, wanted, n_cells=rows.length * units.length)
        name = grid.sheet
        readings = _table_readings(grid, rows, units)
    else:
        file = read_array_file(path, options.vector)
        name = file.choose(wanted, _ID_NAMES)
        readings = [_with_vectors(file, name, _numbers(file, name, cache), rows, units)]
    number, transposed, reason = _choose_fit(path, readings, rows, units, options.orientation)

    array = _turned(readings, number, transposed)
    row_join = rows.join(array.rows) if array.rows else None
    unit_join = units.join(array.columns) if array.columns else None
    orders = []
    for axis, joined in [(rows, row_join), (units, unit_join)]:
        orders.append(np.argsort(joined.rows) if joined else np.arange(axis.length))
        if file and not joined:
            unknown = file.unknown_numbers(axis.length, _ID_NAMES, name)
            require_no_unknown_ids(unknown, axis.columns, axis.noun, path)
    values = with_order(array.values, *orders)
    if isinstance(values, np.ndarray):
        values = np.ascontiguousarray(values)
    source = f"'{name}' in {path.name}" if name and path.suffix.lower() != ".npy" else path.name
    account = _account(source, rows, units, transposed, reason)
    return values, account + _joins(rows, row_join, units, unit_join)


def _numbers(file: ArrayFile, name: str, cache: Cache) -> AnyArray:
    """A file's variable, with two axes."""
    shape = file.variables[name].shape
    if len(shape) not in (1, 2):
        raise InputError(
            f"{file.path} must hold an array of trials by units, but {name} has shape {shape}. "
            "Give each repeat a separate row, and average over time."
        )
    stored = file.array(name, cache)
    if isinstance(stored, RawArray):
        return LargeNpy(file.path, shape, raw=stored, variable=name)
    return as_responses(stored.reshape(len(stored), -1), file.path)


def _choose_fit(
    path: Path,
    readings: list[Reading],
    rows: Axis,
    units: Axis,
    orientation: str | None,
) -> tuple[int, bool, str]:
    """The number of the reading that fits the tables, whether it is transposed, and what told."""
    shapes = [reading.values.shape for reading in readings]
    fits = [
        (number, transposed)
        for number, shape in enumerate(shapes)
        for transposed in (False, True)
        if (shape[::-1] if transposed else shape) == (rows.length, units.length)
    ]
    if not fits:
        raise _size_error(path, shapes[0], rows, units)
    reason = "its size"
    if len(fits) > 1:
        fits = [fit for fit in fits if _labels_agree(_turned(readings, *fit), rows, units)] or fits
        reason = "its labels"
    if len(fits) > 1 and orientation:
        fits = [fit for fit in fits if fit[1] == (orientation == UNITS_BY_TRIALS)] or fits
        reason = "the option"
    if len(fits) > 1:
        raise _ambiguity_error(path, fits, rows)
    return *fits[0], reason


def _account(source: str, rows: Axis, units: Axis, transposed: bool, reason: str) -> str:
    stored = f"units by {rows.noun}s" if transposed else f"{rows.noun}s by units"
    return (
        f"{source} holds {rows.length:,} {rows.noun}s of {units.length:,} units, stored as "
        f"{stored} (told by {reason})."
    )


def _table_readings(grid: Grid, rows: Axis, units: Axis) -> list[Reading]:
    """Each way in which a table of responses can be meant."""
    columns = [*rows.columns.values(), *units.columns.values()]

    def is_listed(line: list[str]) -> bool:
        ids = sorted(map(loosely, line))
        listed = (sorted(map(loosely, column)) for column in columns if len(column) == len(ids))
        return ids[0] != ids[-1] and ids in listed

    return list(grid.readings(is_listed))


def _with_vectors(file: ArrayFile, name: str, values: AnyArray, rows: Axis, units: Axis) -> Reading:
    """A file's variable `name`, labelled by the vectors of ids beside it."""
    by_axis = []
    for length in values.shape:
        found = file.labels(length, _ID_NAMES, name)
        # A vector goes with an axis by its length; whether it is that axis's, its name must say.
        if rows.length != units.length:
            other_names = _UNIT_NAMES if length == rows.length else _ROW_NAMES
            found = {key: texts for key, texts in found.items() if key not in other_names}
        by_axis.append(found)
    return Reading(values, *by_axis)


def _turned(readings: list[Reading], number: int, transposed: bool) -> Reading:
    array = readings[number]
    if transposed:
        array = Reading(array.values.T, array.columns, array.rows)
    return Reading(
        array.values,
        {key: texts for key, texts in array.rows.items() if key not in _UNIT_NAMES},
        {key: texts for key, texts in array.columns.items() if key not in _ROW_NAMES},
    )


def _labels_agree(array: Reading, rows: Axis, units: Axis) -> bool:
    """Whether labels confirm this orientation. Numbers could fit either axis, so they do not count."""
    if not (_ROW_NAMES.isdisjoint(array.rows) and _UNIT_NAMES.isdisjoint(array.columns)):
        return True
    for axis, found in ((rows, array.rows), (units, array.columns)):
        texts = {key: line for key, line in found.items() if not labels.are_numbers(line)}
        try:
            if texts and axis.join(texts):
                return True
        except InputError:
            return False
    return False


def _joins(rows: Axis, row_join: Join | None, units: Axis, unit_join: Join | None) -> str:
    row_way, unit_way = (
        f"by {repr(joined.key) if joined.key else 'its index'}" if joined else "in order"
        for joined in (row_join, unit_join)
    )
    return f" They are joined to {rows.path.name} {row_way}, and to {units.path.name} {unit_way}."


def _size_error(path: Path, shape: tuple[int, ...], rows: Axis, units: Axis) -> InputError:
    n_rows, n_units = shape[::-1] if units.length == shape[0] or rows.length == shape[1] else shape
    axis = units if n_rows == rows.length else rows
    hint = ""
    if path.suffix.lower() in tables.SUFFIXES:
        hint = " Labels in a first row or column are not counted; if they are responses, use .npy."
    return InputError(
        f"{axis.path} has {axis.length:,} rows but {path.name} has "
        f"{n_units if axis is units else n_rows:,} {axis.noun}s. Each {axis.noun} needs one "
        f"row.{hint}"
    )


def _ambiguity_error(path: Path, fits: list[tuple[int, bool]], rows: Axis) -> InputError:
    if len({transposed for _, transposed in fits}) == 1:
        return InputError(
            f"{path} fits its tables both with and without a first row or column of labels; "
            "give it a header that names every column."
        )
    return InputError(
        f"{path} is square, with as many units as {rows.noun}s, so its orientation cannot be "
        f"told. If each row is a {rows.noun}, pass --orientation {TRIALS_BY_UNITS}; if each is a "
        f"unit, --orientation {UNITS_BY_TRIALS} (in Python, orientation='{UNITS_BY_TRIALS}')."
    )
