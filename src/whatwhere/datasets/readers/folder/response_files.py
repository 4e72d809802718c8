"""A subject's responses file, turned and ordered to fit its tables of trials and units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from whatwhere._io import tables
from whatwhere._io.array_files import LargeNpy, ReorderedNpy, open_large, read_array_file
from whatwhere._io.labelled_arrays import TRIALS_BY_UNITS, UNITS_BY_TRIALS, LabelledArray
from whatwhere._io.number_tables import read_grid
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError
from whatwhere.datasets import labels
from whatwhere.datasets.labels import Join, Labels
from whatwhere.datasets.stimuli.ids import loosely

_ROW_NAMES = labels.STIMULUS_NAMES | labels.TRIAL_NAMES | {"time"}
_UNIT_NAMES = labels.UNIT_NAMES | labels.AREA_NAMES


@dataclass(frozen=True)
class Axis:
    """The table that describes one axis of the responses."""

    path: Path
    noun: str
    """What one of its rows is: "trial", "sample" or "unit"."""
    length: int
    columns: Labels
    join: Callable[[Labels], Join | None]


@dataclass(frozen=True)
class Fitted:
    values: FloatArray | LargeNpy
    """(n_rows, n_units), in the order of the tables' rows."""
    account: str
    """What was read, and what was joined by what."""


def read_responses(
    path: Path, rows: Axis, units: Axis, variable: Sequence[str], orientation: str | None
) -> Fitted:
    """Read responses. Sizes or labels tell which way round they are; else `orientation` must."""
    large = open_large(path)
    name, readings = ("", []) if large else _readings(path, rows, units, variable)
    shapes = [large.shape] if large else [reading.values.shape for reading in readings]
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

    number, transposed = fits[0]
    stored = f"units by {rows.noun}s" if transposed else f"{rows.noun}s by units"
    source = f"'{name}' in {path.name}" if name else path.name
    account = (
        f"{source} holds {rows.length:,} {rows.noun}s of {units.length:,} units, stored as "
        f"{stored} (told by {reason})."
    )
    if large:
        return Fitted(large.T if transposed else large, account + _joins(rows, None, units, None))
    array = _turned(readings, number, transposed)
    row_join = rows.join(array.rows) if array.rows else None
    unit_join = units.join(array.columns) if array.columns else None
    values = array.values
    for axis, joined in enumerate((row_join, unit_join)):
        if joined:
            values = values.take(np.argsort(joined.rows), axis)
    return Fitted(np.ascontiguousarray(values), account + _joins(rows, row_join, units, unit_join))


def in_order(values: FloatArray | LargeNpy, rows: IntArray) -> FloatArray | LargeNpy | ReorderedNpy:
    """The trials in the order of `rows`, without a copy if they are so already."""
    if np.array_equal(rows, np.arange(len(rows))):
        return values
    return values[rows] if isinstance(values, np.ndarray) else ReorderedNpy(values, rows)


def _readings(
    path: Path, rows: Axis, units: Axis, variable: Sequence[str]
) -> tuple[str, list[LabelledArray]]:
    """The variable's name, and each way in which the file can be meant."""
    if path.suffix.lower() in tables.SUFFIXES:
        columns = [*rows.columns.values(), *units.columns.values()]

        def is_listed(line: list[str]) -> bool:
            ids = sorted(map(loosely, line))
            same_length = (column for column in columns if len(column) == len(ids))
            return ids[0] != ids[-1] and any(sorted(map(loosely, c)) == ids for c in same_length)

        return "", list(read_grid(path).readings(is_listed))
    file = read_array_file(path)
    ids = _ROW_NAMES | _UNIT_NAMES
    name, values = file.choose(variable, ids)
    if values.ndim not in (1, 2):
        raise InputError(
            f"{path} must hold an array of trials by units, but {name} has shape {values.shape}. "
            "Give each repeat a row of its own, and average over time."
        )
    values = values.reshape(len(values), -1)
    stored = []
    for length in values.shape:
        # A vector goes with an axis by its length; whether it is that axis's, its name must say.
        others = _UNIT_NAMES if length == rows.length != units.length else _ROW_NAMES
        found = file.labels(length, ids, name)
        is_square = rows.length == units.length
        stored.append(
            {key: texts for key, texts in found.items() if is_square or key not in others}
        )
    shown = "" if path.suffix.lower() == ".npy" else name
    return shown, [LabelledArray(values, *stored)]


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
    """Whether labels bear this orientation out. Numbers could fit either axis, and do not."""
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
