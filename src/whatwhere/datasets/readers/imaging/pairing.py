"""Which map belongs to which row of the table of trials."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from whatwhere._io.labelled_arrays import as_texts
from whatwhere._io.labels import STIMULUS_NAMES, are_numbers
from whatwhere._utils.arrays import IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.labels import join
from whatwhere.datasets.readers.imaging.files import MapFile, stem
from whatwhere.datasets.readers.imaging.series import MapSeries
from whatwhere.datasets.readers.imaging.trials import FILE_COLUMN, TrialTable
from whatwhere.datasets.stimuli.collect import natural_key

_VOLUME_COLUMN = "volume"
FIT_A_GLM = (
    "If it is a raw BOLD run, fit a GLM first (with GLMsingle, SPM or nilearn) for one map a "
    "trial, or give each volume a label."
)


class _NamedRows:
    """The rows of the table by the file that they name, with as many of its folders as they like."""

    def __init__(self, table: TrialTable) -> None:
        self._rows: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for row, name in enumerate(table.file_names or ()):
            self._rows[_path_parts(name)].append(row)
        self._depths = sorted({len(parts) for parts in self._rows}, reverse=True)

    def of(self, file: MapFile) -> list[int]:
        if not (file.location and self._rows):
            return []
        parts = _path_parts(Path(os.path.normpath(file.location.absolute())).as_posix())
        endings = [parts[-depth:] for depth in self._depths if parts[-depth:] in self._rows]
        return self._rows[endings[0]] if endings else []


def _path_parts(name: str) -> tuple[str, ...]:
    """Without the ending or the hemisphere, so that one name stands for both of a pair."""
    *folders, last = [part for part in name.split("/") if part not in (".", "..")] or [""]
    return (*folders, stem(last))


def named_files(table: TrialTable, files: Sequence[MapFile]) -> Sequence[MapFile]:
    """If the table names some of the files, the others are no trials."""
    named_rows = _NamedRows(table)
    return [file for file in files if named_rows.of(file)] or files


def map_of_each_row(table: TrialTable, series: MapSeries, is_listed: bool) -> tuple[IntArray, str]:
    """(n_trials,) positions in the series, and how they were told.

    `is_listed` says that the user gave the files' order, rather than a folder or a pattern.
    """
    n_rows = len(table.frame)
    named_rows = _NamedRows(table)
    if named_rows.of(series.files[0]):
        return _by_file(table, named_rows, series), f"by its column '{FILE_COLUMN}'"
    if table.file_names and len(series.files) > 1 and series.files[0].location:
        raise InputError(
            f"The column '{FILE_COLUMN}' of {table.origin} names {some(table.file_names, 2)}, but "
            f"the maps are {series.name}; correct the column, or remove it."
        )
    if n_rows != series.n_maps:
        raise _count_error(
            f"{table.origin} has {n_rows:,} rows", n_rows, series.name, series.n_maps
        )
    if len(series.files) == 1 and _VOLUME_COLUMN in table.frame:
        volumes = _volumes(table, np.arange(n_rows))
        if (np.diff(volumes) < 0).any():
            return volumes, f"by its column '{_VOLUME_COLUMN}'"
    ids = as_texts(table.shown)
    for names in _possible_names(series):
        # Numbers in names may count the trials as well as be the stimuli's ids.
        if sorted(names) == sorted(ids) and not are_numbers(names):
            origins = (series.name, table.origin)
            joined = join({"stimulus": names}, {"stimulus": ids}, STIMULUS_NAMES, origins)
            if joined:
                return np.argsort(joined.rows), "by the maps' names"
    _require_known_order(table, series, is_listed)
    _require_runs_in_turn(table, series, is_listed)
    return np.arange(n_rows), "in order"


def _count_error(rows: str, n_rows: int, name: object, n_maps: int) -> InputError:
    message = f"{rows} but {name} has {n_maps:,} maps. Each map needs one row."
    if n_rows < n_maps:
        message += " Leave the stimulus empty for a map that is no trial."
    if n_rows < n_maps or "bold" in str(name).lower():
        message += f" {FIT_A_GLM}"
    return InputError(message)


def _possible_names(series: MapSeries) -> list[list[str]]:
    """The maps' names in their files; and the files' names, also without the words they share."""
    stems = [stem(file.name) for file in series.files]
    prefix = re.sub(r"[^._-]*$", "", os.path.commonprefix(stems))  # noqa: RUF071
    ending = re.sub(r"[^._-]*$", "", os.path.commonprefix([each[::-1] for each in stems]))[::-1]  # noqa: RUF071
    short = [each.removeprefix(prefix).removesuffix(ending) for each in stems]
    return [[name for file in series.files for name in file.map_names], stems, short]


def _require_known_order(table: TrialTable, series: MapSeries, is_listed: bool) -> None:
    """Files follow each other by their numbers, or as the user listed them on purpose."""
    names = [stem(file.name) for file in series.files]
    advice = f"name each row's map in a column '{FILE_COLUMN}' of {table.origin}"
    is_numbered = len({re.sub(r"\d+", "#", name) for name in names}) == 1
    if not is_listed and not is_numbered:
        raise InputError(
            f"The names of the maps ({some(names, 4)}) differ in more than a number, so their "
            f"order is not known; {advice}."
        )
    if is_numbered and names == sorted(names) != sorted(names, key=natural_key):
        raise InputError(
            f"The maps are listed as text sorts them ({some(names, 4)}), with 10 before 2. Give "
            f"their folder or a pattern, which are read in the order of the numbers, or {advice}."
        )


def _require_runs_in_turn(table: TrialTable, series: MapSeries, is_listed: bool) -> None:
    """With a file for each run, the table must list one run after another."""
    runs = as_texts(table.frame.get("run", []))
    distinct = list(dict.fromkeys(runs))
    if len(distinct) != len(series.files) or series.n_maps == len(series.files):
        return
    if not is_listed and are_numbers(distinct):
        distinct.sort(key=float)
    if runs != sorted(runs, key=distinct.index):
        raise InputError(
            f"{series.name} are a file for each run, but the rows of {table.origin} do not go "
            f"through the runs as they do; name each row's file in a column '{FILE_COLUMN}'."
        )


def _by_file(table: TrialTable, named_rows: _NamedRows, series: MapSeries) -> IntArray:
    maps = np.full(len(table.frame), -1)
    first = 0
    for file in series.files:
        rows = named_rows.of(file)
        if len(rows) != file.n_maps:
            named = f"{table.origin} names its file in {len(rows):,} rows"
            raise _count_error(named, len(rows), file.location, file.n_maps)
        if maps[rows[0]] >= 0:
            raise InputError(
                f"Several of the maps are called {file.name}; write their folders too in the "
                f"column '{FILE_COLUMN}' of {table.origin}."
            )
        maps[rows] = first + _volumes(table, np.array(rows))
        first += file.n_maps
    if (maps < 0).any():
        absent = table.frame[FILE_COLUMN][maps < 0].unique()
        raise InputError(f"{table.origin} names files that are not among the maps: {some(absent)}.")
    return maps


def _volumes(table: TrialTable, rows: IntArray) -> IntArray:
    """The rows of one file take its maps in turn, unless a column numbers them otherwise."""
    if _VOLUME_COLUMN in table.frame:
        numbers = pd.to_numeric(table.frame[_VOLUME_COLUMN].iloc[rows], errors="coerce").to_numpy()
        if np.array_equal(np.sort(numbers) - numbers.min(), np.arange(len(rows))):
            return (numbers - numbers.min()).astype(np.int64)
    return np.arange(len(rows))
