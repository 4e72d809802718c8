"""The table of a subject's trials, and the map that belongs to each of its rows."""

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._io import tables
from whatwhere._io.labelled_arrays import as_texts
from whatwhere._io.labels import STIMULUS_NAMES, label_name
from whatwhere._utils.arrays import IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.from_memory import as_table
from whatwhere.datasets.labels import join
from whatwhere.datasets.readers.imaging.files import MapFile, stem
from whatwhere.datasets.readers.imaging.series import MapSeries

FILE_COLUMN = "file"
_VOLUME_COLUMN = "volume"
FIT_A_GLM = (
    "If it is a raw BOLD run, fit a GLM first (with GLMsingle, SPM or nilearn) for one map a "
    "trial, or give each volume a label."
)


@dataclass(frozen=True)
class TrialTable:
    """A row for each trial."""

    origin: str
    frame: pd.DataFrame
    stimulus_column: str
    """It may be absent: a table of events is first told that it needs a GLM."""

    @property
    def shown(self) -> pd.Series:
        if self.stimulus_column not in self.frame:
            raise InputError(
                f"{self.origin} has no column '{self.stimulus_column}', but "
                f"{some(self.frame, 30)}; name the one that holds the stimulus with "
                "--stimulus-column (in Python, stimulus_column=)."
            )
        return self.frame[self.stimulus_column]

    @property
    def details(self) -> pd.DataFrame:
        return self.frame.drop(columns=[self.stimulus_column, "stimulus"], errors="ignore")

    @property
    def file_names(self) -> list[str] | None:
        """Each row's map file, if a column names those. One that names the stimuli's does not."""
        if FILE_COLUMN not in self.frame or self.stimulus_column == FILE_COLUMN:
            return None
        names = [name.replace("\\", "/") for name in as_texts(self.frame[FILE_COLUMN])]
        return names if any(stem(name) != name for name in names) else None


def read_trials(given: Any, stimulus_column: str | None) -> TrialTable:
    """From a path, a DataFrame, or a list of the stimuli shown."""
    key = label_name(stimulus_column or "stimulus")
    if not isinstance(given, str | os.PathLike):
        if isinstance(given, pd.DataFrame):
            given = given.reset_index(drop=not any(given.index.names) or _repeats_a_column(given))
            frame = given.rename(columns=label_name)
            if stimulus_column or (STIMULUS_NAMES.isdisjoint(frame) and frame.shape[1] > 1):
                return TrialTable("`trials`", frame, key)
        return TrialTable("`trials`", as_table(given, key, STIMULUS_NAMES, "trials"), key)
    path = Path(given).expanduser()
    if not path.is_file():
        raise InputError(f"{path} is missing.")
    for header_word in (key, "onset", "run", FILE_COLUMN, "trial", "condition", "label"):
        try:
            table = tables.read_table(path, header_word)
        except tables.NoHeaderError:
            continue
        frame = table.to_frame()
        if key in table:
            frame[key] = table.text(key, optional=True)
        return TrialTable(str(path), frame, key)
    if not is_attributes_file(path):
        raise InputError(f"{path} has no header with a column named '{key}'.")
    return TrialTable(str(path), _attributes(path), "stimulus")


def _repeats_a_column(frame: pd.DataFrame) -> bool:
    return any(name in frame for name in frame.index.names)


def is_attributes_file(path: Path) -> bool:
    return path.name.lower().startswith("attributes") and path.suffix.lower() == ".txt"


def _attributes(path: Path) -> pd.DataFrame:
    """PyMVPA's file of sample attributes: each volume's label and run, without a header."""
    rows = [
        line.split() for line in path.read_text("utf-8", "replace").splitlines() if line.strip()
    ]
    if not rows or not all(len(row) == 2 and row[1].isdecimal() for row in rows):
        raise InputError(f"Each line of {path} needs a volume's label and the number of its run.")
    return pd.DataFrame(rows, columns=["stimulus", "run"]).astype({"run": int})


def map_of_each_row(table: TrialTable, series: MapSeries) -> tuple[IntArray, str]:
    """(n_trials,) positions in the series, and how they were told."""
    n_rows = len(table.frame)
    if n_rows != series.n_maps:
        advice = ""
        if n_rows < series.n_maps:
            advice = f" Leave the stimulus empty for a map that is no trial. {FIT_A_GLM}"
        raise InputError(
            f"{table.origin} has {n_rows:,} rows but {series.name} has {series.n_maps:,} maps. "
            f"Each map needs one row.{advice}"
        )
    names = table.file_names
    if names and all(file.path for file in series.files):
        return _by_file(table, names, series), f"by its column '{FILE_COLUMN}'"
    if len(series.files) == 1 and _VOLUME_COLUMN in table.frame:
        rows = np.arange(n_rows)
        return _volumes(table, rows), f"by its column '{_VOLUME_COLUMN}'"
    map_names = [name for file in series.files for name in file.map_names]
    ids = as_texts(table.shown)
    if sorted(map_names) == sorted(ids):
        origins = (series.name, table.origin)
        joined = join({"stimulus": map_names}, {"stimulus": ids}, STIMULUS_NAMES, origins)
        if joined:
            return np.argsort(joined.rows), "by the maps' names"
    return np.arange(n_rows), "in order"


def _by_file(table: TrialTable, names: list[str], series: MapSeries) -> IntArray:
    rows_by_name = defaultdict(list)
    for row, name in enumerate(names):
        rows_by_name[_path_parts(name)].append(row)
    depths = sorted({len(parts) for parts in rows_by_name}, reverse=True)
    maps = np.empty(len(names), np.int64)
    first = 0
    for file in series.files:
        rows = _rows_naming(file, rows_by_name, depths)
        if len(rows) != file.n_maps:
            raise InputError(
                f"{file.path} has {file.n_maps:,} maps, but the column '{FILE_COLUMN}' of "
                f"{table.origin} names it in {len(rows):,} rows. Each map needs one row."
            )
        maps[rows] = first + _volumes(table, np.array(rows))
        first += file.n_maps
    return maps


def _path_parts(name: str) -> tuple[str, ...]:
    """Without the ending or the hemisphere, so that one name stands for both of a pair."""
    *folders, last = (part for part in name.split("/") if part not in (".", "..")) if name else [""]
    return (*folders, stem(last))


def _rows_naming(
    file: MapFile, rows_by_name: dict[tuple[str, ...], list[int]], depths: list[int]
) -> list[int]:
    """The rows whose name the file's path ends in. No other file may then take them."""
    assert file.path
    parts = _path_parts(Path(os.path.normpath(file.path.absolute())).as_posix())
    endings = [parts[-depth:] for depth in depths if parts[-depth:] in rows_by_name]
    return rows_by_name.pop(endings[0]) if endings else []


def _volumes(table: TrialTable, rows: IntArray) -> IntArray:
    """The rows of one file take its maps in turn, unless a column numbers them otherwise."""
    if _VOLUME_COLUMN in table.frame:
        numbers = pd.to_numeric(table.frame[_VOLUME_COLUMN].iloc[rows], errors="coerce").to_numpy()
        if np.array_equal(np.sort(numbers) - numbers.min(), np.arange(len(rows))):
            return (numbers - numbers.min()).astype(np.int64)
    return np.arange(len(rows))
