"""Which map belongs to which row of the table of trials."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations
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
_FILE_ENDING = re.compile(r"\.[a-z]\w{2,3}$", re.IGNORECASE)
_FEWEST_NOT_BY_CHANCE = 4
"""Fewer files, listed in some order on purpose, are too often in the disk's order as well."""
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
    in_names = _stimuli_in_names(series, ids)
    if in_names:
        return _by_stimulus(table, series, in_names), "by the stimuli in the files' names"
    _require_known_order(table, series, is_listed)
    _require_runs_in_turn(table, series, is_listed)
    if table.is_reordered and not (is_listed and series.n_maps == len(series.files)):
        raise InputError(
            f"The rows of {table.origin} have been sorted or shuffled: their index is out of order. "
            "Use .sort_index() if the maps are in the order of the index, or "
            ".reset_index(drop=True) if they are in that of the rows."
        )
    skipped = _skipped_numbers(series)
    gaps = f" (no file has the number {some(skipped)})" if skipped else ""
    return np.arange(n_rows), f"in order{gaps}"


def _skipped_numbers(series: MapSeries) -> list[int]:
    """Those that a series of files such as beta_0001.nii passes over."""
    numbers = [re.findall(r"\d+", stem(file.name)) for file in series.files]
    if not all(len(found) == 1 for found in numbers):
        return []
    present = {int(found[0]) for found in numbers}
    span = range(min(present), max(present))
    return (
        [number for number in span if number not in present] if len(span) < 2 * len(present) else []
    )


def _count_error(rows: str, n_rows: int, name: object, n_maps: int) -> InputError:
    message = f"{rows} but {name} has {n_maps:,} maps. Each map needs one row."
    if n_rows < n_maps:
        message += " Write n/a as the stimulus of a map that is no trial."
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


def _words(name: str) -> tuple[str, ...]:
    return tuple(re.split(r"[._ -]+", name.lower()))


def _stimuli_in_names(series: MapSeries, ids: Sequence[str]) -> list[str]:
    """Each file's stimulus, if all have one among the words of their name: run-1_cat_beta.nii."""
    if series.n_maps != len(series.files):
        return []
    # Numbers in names may count the trials as well as be the stimuli's ids.
    ids = [text for text in set(ids) if any(map(str.isalpha, _FILE_ENDING.sub("", text)))]
    id_of = {_words(_FILE_ENDING.sub("", Path(text).name)): text for text in ids}
    if len(id_of) < len(ids):
        return []
    found = []
    for file in series.files:
        words = _words(stem(file.name))
        phrases = [words[start:stop] for start, stop in combinations(range(len(words) + 1), 2)]
        matches = [phrase for phrase in phrases if phrase in id_of]
        if not matches:
            return []
        found.append(id_of[max(matches, key=len)])
    return found if len(set(found)) > 1 else []


def _by_stimulus(table: TrialTable, series: MapSeries, in_names: Sequence[str]) -> IntArray:
    """The rows of one stimulus take its files in turn."""
    ids = as_texts(table.shown)
    surplus = Counter(in_names) - Counter(ids)
    if surplus:
        raise InputError(
            f"More maps are named after {some(surplus)} than {table.origin} has rows for; correct "
            f"it, or name each row's map in a column '{FILE_COLUMN}'."
        )
    files = sorted(
        range(len(in_names)), key=lambda n: (in_names[n], natural_key(series.files[n].name))
    )
    maps = np.empty(len(ids), np.int64)
    maps[np.argsort(ids, kind="stable")] = files
    return maps


def _is_as_the_disk_lists(series: MapSeries) -> bool:
    """Whether the files come in the order of glob and listdir, which is arbitrary."""
    paths = [file.location for file in series.files if file.location]
    if len(paths) < len(series.files) or len({path.parent for path in paths}) > 1:
        return False
    names = [path.name for path in paths]
    wanted = set(names)
    return names == [path.name for path in paths[0].parent.glob("*") if path.name in wanted]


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
    if not is_numbered or names == sorted(names, key=natural_key):
        return
    remedy = (
        f"Give their folder or a pattern, which are read in the order of the numbers, or {advice}."
    )
    if names == sorted(names):
        raise InputError(
            f"The maps are listed as text sorts them ({some(names, 4)}), with 10 before 2. {remedy}"
        )
    if len(names) >= _FEWEST_NOT_BY_CHANCE and _is_as_the_disk_lists(series):
        raise InputError(
            f"The maps are listed in the arbitrary order of glob ({some(names, 4)}). {remedy}"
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
