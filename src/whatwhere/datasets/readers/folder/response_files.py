"""A subject's responses file, turned and ordered to fit its tables of trials and units."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from whatwhere._io import labels, tables
from whatwhere._io.array_files import ArrayFile, read_array_file
from whatwhere._io.labelled_arrays import TRIALS_BY_UNITS, UNITS_BY_TRIALS, LabelledArray
from whatwhere._io.labels import Labels
from whatwhere._io.large_arrays import LargeNpy, open_large
from whatwhere._io.number_tables import read_grid
from whatwhere._utils.arrays import FloatArray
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
    path: Path, rows: Axis, units: Axis, options: FolderReader
) -> tuple[FloatArray | LargeNpy, str]:
    """(n_rows, n_units) in the order of the tables' rows, and an account of what was read and joined.

    Sizes or labels tell which way round the file is; else the option `orientation` must.
    """
    large = open_large(path)
    if large:
        _, transposed, reason = _choose_fit(
            path, [large.shape], [], rows, units, options.orientation
        )
        account = _account(path.name, rows, units, transposed, reason)
        return large.T if transposed else large, account + _joins(rows, None, units, None)

    file = None
    name = ""
    if path.suffix.lower() in tables.SUFFIXES:
        readings = _table_readings(path, rows, units)
    else:
        file = read_array_file(path, options.vector)
        name, stored = file.choose(options.variable or (), _ID_NAMES)
        readings = [_with_vectors(file, name, stored, rows, units)]
    shapes = [reading.values.shape for reading in readings]
    number, transposed, reason = _choose_fit(
        path, shapes, readings, rows, units, options.orientation
    )

    array = _turned(readings, number, transposed)
    row_join = rows.join(array.rows) if array.rows else None
    unit_join = units.join(array.columns) if array.columns else None
    values = array.values
    for dimension, (axis, joined) in enumerate([(rows, row_join), (units, unit_join)]):
        if joined:
            values = values.take(np.argsort(joined.rows), dimension)
        elif file:
            unknown = file.unknown_numbers(axis.length, _ID_NAMES, name)
            require_no_unknown_ids(unknown, axis.columns, axis.noun, path)
    has_variables = file and path.suffix.lower() != ".npy"
    source = f"'{name}' in {path.name}" if has_variables else path.name
    account = _account(source, rows, units, transposed, reason)
    return np.ascontiguousarray(values), account + _joins(rows, row_join, units, unit_join)


def _choose_fit(
    path: Path,
    shapes: list[tuple[int, ...]],
    readings: list[LabelledArray],
    rows: Axis,
    units: Axis,
    orientation: str | None,
) -> tuple[int, bool, str]:
    """The number of the reading that fits the tables, whether it is transposed, and what told."""
    fits = [
        (number, transposed)
        for number, shape in enumerate(shapes)
        for transposed in (False, True)
        if (shape[::-1] if transposed else shape) == (rows.length, units.length)
    ]
    if not fits:
        raise _size_error(path, shapes[0], rows, units)
    reason = "its size"
    if len(fits) > 1 and readings:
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


def _table_readings(path: Path, rows: Axis, units: Axis) -> list[LabelledArray]:
    """Each way in which a table of responses can be meant."""
    columns = [*rows.columns.values(), *units.columns.values()]

    def is_listed(line: list[str]) -> bool:
        ids = sorted(map(loosely, line))
        listed = (sorted(map(loosely, column)) for column in columns if len(column) == len(ids))
        return ids[0] != ids[-1] and ids in listed

    return list(read_grid(path).readings(is_listed))


def _with_vectors(
    file: ArrayFile, name: str, values: FloatArray, rows: Axis, units: Axis
) -> LabelledArray:
    """A file's variable `name`, labelled by the vectors of ids beside it."""
    if values.ndim not in (1, 2):
        raise InputError(
            f"{file.path} must hold an array of trials by units, but {name} has shape "
            f"{values.shape}. Give each repeat a separate row, and average over time."
        )
    values = values.reshape(len(values), -1)
    by_axis = []
    for length in values.shape:
        found = file.labels(length, _ID_NAMES, name)
        # A vector goes with an axis by its length; whether it is that axis's, its name must say.
        if rows.length != units.length:
            other_names = _UNIT_NAMES if length == rows.length else _ROW_NAMES
            found = {key: texts for key, texts in found.items() if key not in other_names}
        by_axis.append(found)
    return LabelledArray(values, *by_axis)


def _turned(readings: list[LabelledArray], number: int, transposed: bool) -> LabelledArray:
    array = readings[number]
    if transposed:
        array = LabelledArray(array.values.T, array.columns, array.rows)
    return LabelledArray(
        array.values,
        {key: texts for key, texts in array.rows.items() if key not in _UNIT_NAMES},
        {key: texts for key, texts in array.columns.items() if key not in _ROW_NAMES},
    )


def _labels_agree(array: LabelledArray, rows: Axis, units: Axis) -> bool:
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
