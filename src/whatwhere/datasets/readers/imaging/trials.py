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
from whatwhere.datasets.readers.contents import stimulus_key
from whatwhere.datasets.readers.imaging.files import MapFile, stem
from whatwhere.datasets.readers.imaging.series import MapSeries

FILE_COLUMN = "file"
_VOLUME_COLUMN = "volume"
_HEADER_WORDS = ("stimulus_id", "image", "image_id", "onset", "run", "file", "trial", "condition")
"""By which a header is known that lacks the stimulus's column, so that its columns can be listed."""
FIT_A_GLM = (
    "If it is a raw BOLD run, fit a GLM first (with GLMsingle, SPM or nilearn) for one map a "
    "trial, or give each volume a label."
)


@dataclass(frozen=True)
class TrialTable:
    """A row for each trial."""

    origin: str
    frame: pd.DataFrame
    stimulus_column: str | None
    """As the user chose it. It is looked for late: a table of events is first told to fit a GLM."""

    @property
    def _key(self) -> str:
        return stimulus_key(list(self.frame), self.stimulus_column, self.origin)

    @property
    def shown(self) -> pd.Series:
        return self.frame[self._key]

    @property
    def details(self) -> pd.DataFrame:
        return self.frame.drop(columns=[self._key, "stimulus"], errors="ignore")

    @property
    def file_names(self) -> list[str] | None:
        """Each row's map file, if a column names those. One that names the stimuli's does not."""
        if FILE_COLUMN not in self.frame or self.stimulus_column == FILE_COLUMN:
            return None
        names = [name.replace("\\", "/") for name in as_texts(self.frame[FILE_COLUMN])]
        return names if any(stem(name) != name for name in names) else None


def read_trials(given: Any, stimulus_column: str | None) -> TrialTable:
    """From a path, a DataFrame, or a list of the stimuli shown."""
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        return TrialTable(str(path), _read_frame(path, stimulus_column), stimulus_column)
    if not isinstance(given, pd.DataFrame):
        return TrialTable("`trials`", as_table(given, "stimulus", STIMULUS_NAMES, "trials"), None)
    levels = [name for name in given.index.names if name is not None and name not in given]
    frame = (given.reset_index(levels) if levels else given).rename(columns=label_name)
    if frame.columns.has_duplicates:
        raise InputError(f"`trials` has two columns of one name among {some(given, 10)}.")
    return TrialTable("`trials`", frame.reset_index(drop=True), stimulus_column)


def _read_frame(path: Path, stimulus_column: str | None) -> pd.DataFrame:
    if not path.is_file():
        raise InputError(f"{path} is missing.")
    key = label_name(stimulus_column or "stimulus")
    for word in (key, *_HEADER_WORDS):
        try:
            table = tables.read_table(path, word)
        except tables.NoHeaderError:
            continue
        # Ids stay text: 007 is not 7.
        ids = [name for name in table.names if name == key or name in STIMULUS_NAMES]
        return table.to_frame().assign(**{name: table.text(name, optional=True) for name in ids})
    if not is_attributes_file(path):
        raise InputError(f"{path} has no header with a column named '{key}'.")
    return _attributes(path)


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
