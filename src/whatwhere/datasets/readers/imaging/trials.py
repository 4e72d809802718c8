"""The table of a subject's trials, with a row for each map."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from whatwhere._io import tables
from whatwhere._io.labelled_arrays import as_texts
from whatwhere._io.labels import STIMULUS_NAMES, label_name
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.from_memory import as_table
from whatwhere.datasets.readers.contents import stimulus_key
from whatwhere.datasets.readers.imaging.files import stem

FILE_COLUMN = "file"
_HEADER_WORDS = ("stimulus_id", "image", "image_id", "onset", "run", "file", "trial", "condition")
"""By which a header is known that lacks the stimulus's column, so that its columns can be listed."""


@dataclass(frozen=True)
class TrialTable:
    """A row for each trial."""

    origin: str
    frame: pd.DataFrame
    stimulus_column: str | None
    """As the user chose it. It is looked for late: a table of events is first told to fit a GLM."""
    is_reordered: bool = False
    """Whether a DataFrame's row numbers are out of order, as after sorting or shuffling it."""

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


def read_trials(given: Any, stimulus_column: str | None, sheets: Sequence[str] = ()) -> TrialTable:
    """From a path, a DataFrame, a list of those for the runs, or a list of the stimuli shown."""
    if isinstance(given, list | tuple) and given and all(map(_is_table, given)):
        runs = [read_trials(each, stimulus_column, sheets) for each in given]
        frames = [
            table.frame.assign(run=table.frame.get("run", number))
            for number, table in enumerate(runs, 1)
        ]
        is_reordered = any(table.is_reordered for table in runs)
        frame = pd.concat(frames, ignore_index=True)
        return TrialTable("`trials`", frame, stimulus_column, is_reordered)
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        return TrialTable(str(path), _read_frame(path, stimulus_column, sheets), stimulus_column)
    if not isinstance(given, pd.DataFrame):
        frame = as_table(given, "stimulus", STIMULUS_NAMES, "trials")
        return TrialTable("`trials`", frame, None, _is_reordered(given))
    levels = [name for name in given.index.names if name is not None and name not in given]
    frame = (given.reset_index(levels) if levels else given).rename(columns=label_name)
    if frame.columns.has_duplicates:
        raise InputError(f"`trials` has two columns of one name among {some(given, 10)}.")
    return TrialTable(
        "`trials`", frame.reset_index(drop=True), stimulus_column, _is_reordered(given)
    )


def _is_table(given: Any) -> bool:
    if isinstance(given, str | os.PathLike):
        return Path(given).suffix.lower() in tables.SUFFIXES
    return isinstance(given, pd.DataFrame)


def _is_reordered(given: Any) -> bool:
    if not isinstance(given, pd.DataFrame | pd.Series):
        return False
    index = given.index
    are_row_numbers = index.name is None and pd.api.types.is_integer_dtype(index)
    return are_row_numbers and index.is_unique and not index.is_monotonic_increasing


def _read_frame(path: Path, stimulus_column: str | None, sheets: Sequence[str]) -> pd.DataFrame:
    if not path.is_file():
        raise InputError(f"{path} is missing.")
    key = label_name(stimulus_column or "stimulus")
    for word in (key, *_HEADER_WORDS):
        try:
            table = tables.read_table(path, word, sheets)
        except tables.NoHeaderError:
            continue
        if "onset" in table:
            table.numbers("onset", optional=True)  # Refuses what is no time, naming its line.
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
