"""A subject's folder, and the formats of what it may hold beside trials.csv and units.csv.

A new format is one file with a `SubjectReader`, and one line in `SUBJECT_READERS`.
"""

import functools
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pandas as pd

from whatwhere._io import tables
from whatwhere._io.large_arrays import LargeNpy, with_row_order
from whatwhere._io.tables import Table
from whatwhere._storage.cache import Cache
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere._utils.registry import Registry
from whatwhere.datasets.presentation import presentation_order
from whatwhere.datasets.readers.folder import layout, trial_times
from whatwhere.datasets.recording import Matrices, Recording, Responses, TimeCourse, units_by_area
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.datasets.stimuli.ids import StimulusFiles

if TYPE_CHECKING:
    from whatwhere.datasets.readers.folder.reader import FolderReader

_UNITS_CHECKED_FOR_COPIES = 256


class SubjectReader(Protocol):
    """One format of a subject's files. Its options are fields of `FolderReader`."""

    expected: str
    """For messages, to complete "A subject has ...": "matrices named like V1.rdm.csv"."""
    tables: Sequence[str]
    """The tables that it reads, without their endings. Any other is named in a note."""

    def files(self, folder: Path) -> list[Path]:
        """The files or folders of this format that a subject's folder holds; perhaps none."""

    def read(self, subject: SubjectFolder, files: list[Path]) -> Recording | Matrices:
        """Read what `files` found."""


SUBJECT_READERS: Registry[type[SubjectReader]] = Registry(
    "format of a subject",
    "whatwhere.subject_readers",
    {
        "responses": "whatwhere.datasets.readers.folder.responses:ResponsesReader",
        "matrices": "whatwhere.datasets.readers.folder.matrices:MatricesReader",
    },
)


def matching_readers(folder: Path) -> list[tuple[SubjectReader, list[Path]]]:
    """The readers that find files in a subject's folder, with those files."""
    readers = [reader_class() for reader_class in SUBJECT_READERS.values()]
    found = [(reader, reader.files(folder)) for reader in readers]
    return [(reader, files) for reader, files in found if files]


def read_subject(subject: SubjectFolder) -> Recording | Matrices:
    """By the one reader that matches. Other recordings in the folder are refused, other data noted."""
    folder = subject.path
    matches = matching_readers(folder)
    if len(matches) > 1:
        kinds = [some(path.name for path in files) for _, files in matches]
        raise InputError(f"{folder} has both {' and '.join(kinds)}; keep one kind.")
    expected = "; or ".join(reader_class.expected for reader_class in SUBJECT_READERS.values())
    if not matches:
        unread = layout.unread_files(folder, [], ["trials", "units", "times"])
        layout.refuse_stray_files(folder, unread, expected)
        raise layout.missing_file(folder, "responses.npy")
    reader, files = matches[0]
    unread = layout.unread_files(folder, files, reader.tables)
    layout.refuse_stray_files(folder, list(filter(layout.is_named_like_trials, unread)), expected)
    subject.notes += layout.unread_notes(unread, folder.parent)
    return reader.read(subject, files)


class Catalogue:
    """What the subjects share: stimuli are numbered, and areas spelled, as they first come."""

    def __init__(self, stimulus_folder: Path | None) -> None:
        self.files = StimulusFiles(stimulus_folder)
        self.stimuli: dict[Stimulus, int] = {}
        self._spellings: dict[str, str] = {}

    def area(self, name: str) -> str:
        """The data set's spelling of an area."""
        return self._spellings.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)

    def number(self, stimuli: Sequence[Stimulus]) -> IntArray:
        """The stimuli's indices in the data set."""
        indices = [self.stimuli.setdefault(stimulus, len(self.stimuli)) for stimulus in stimuli]
        return np.array(indices, np.int64)

    def listed_stimuli(self, table: Table) -> list[Stimulus]:
        """The stimulus of each row: a file, or a range of its frames."""
        stimuli = self.files.match(table.text("stimulus"), table.path)
        if "start_frame" not in table and "stop_frame" not in table:
            return stimuli
        starts = table.integers("start_frame")
        stops = table.integers("stop_frame")
        is_range = (starts >= 0) & (starts < stops)
        table.require("start_frame", is_range, "must be 0 or more, and below stop_frame")
        return [
            replace(stimulus, start=int(start), stop=int(stop))
            for stimulus, start, stop in zip(stimuli, starts, stops, strict=True)
        ]

    def describe_unused(self) -> list[str]:
        used = {stimulus.name for stimulus in self.stimuli}
        unused = [file.name for file in self.files.index.stimuli if file.name not in used]
        return [f"No subject saw these files of stimuli/: {some(unused)}."] if unused else []


@dataclass
class SubjectFolder:
    """What a `SubjectReader` works with: the folder's tables, and two ways to make its recording."""

    path: Path
    options: FolderReader
    catalogue: Catalogue
    cache: Cache
    notes: list[str] = field(default_factory=list)
    """For every report."""
    understood: list[str] = field(default_factory=list)
    """For `check`: what was taken from which file."""

    @functools.cached_property
    def trials(self) -> Table:
        return self._required_table("trials", "stimulus")

    @functools.cached_property
    def units(self) -> Table:
        return self._required_table("units", "area")

    @functools.cached_property
    def shown(self) -> list[Stimulus]:
        """The stimulus of each row of trials.csv."""
        return self.catalogue.listed_stimuli(self.trials)

    def _required_table(self, stem: str, key: str) -> Table:
        path = layout.find(self.path, stem)
        if path is None:
            raise layout.missing_file(self.path, f"{stem}.csv")
        table = tables.read_table(path, key)
        if not len(table):
            raise InputError(f"{path} has a header but no rows.")
        return table

    def unit_table(self) -> pd.DataFrame:
        """units.csv, as `from_responses` and `from_time_course` take it."""
        names = self.units.text("area", optional=True)
        areas = ["" if tables.is_missing(name) else name for name in names]
        table = self.units.to_frame().assign(area=areas)
        if "noise_ceiling" in self.units:
            ceiling = self.units.numbers("noise_ceiling", optional=True)
            cause = "must be a share of variance, at most 1, not a percentage"
            self.units.require("noise_ceiling", ~(ceiling > 1), cause)
            table["noise_ceiling"] = ceiling
        return table

    def from_responses(self, responses: FloatArray | LargeNpy, units: pd.DataFrame) -> Recording:
        """From (n_trials, n_units) in the order of trials.csv, and a table with a column `area`."""
        stimulus = self.catalogue.number(self.shown)
        some_units = responses[:, np.arange(min(len(units), _UNITS_CHECKED_FOR_COPIES))]
        self.notes += trial_times.check_copies(self.trials, stimulus, some_units)
        trials = self.trials.to_frame(without=["stimulus"])
        order = presentation_order(trials)
        if order is None:
            order = np.arange(len(trials))
            told_by = f"the rows of {self.trials.path.name}"
        else:
            told_by = "their onsets"
        self.understood.append(f"Trials were shown in the order of {told_by}.")
        return self._recording(order, with_row_order(responses, order), trials, units)

    def from_time_course(
        self,
        around: Callable[[FloatArray], TimeCourse],
        recorded: trial_times.RecordedSpan,
        units: pd.DataFrame,
    ) -> Recording:
        """Average activity over the windows of trials.csv, which must lie in the `recorded` span.

        `around` makes the time course for (n_trials,) rising onsets.
        """
        onsets, durations, notes = trial_times.read_windows(self.trials, recorded)
        self.notes += notes
        self.understood.append("Trials are averaged from their onsets, and are in that order.")
        order = np.argsort(onsets)
        time_course = around(onsets[order])
        trials = self.trials.to_frame(without=["stimulus"])
        trials = trials.assign(onset=onsets, window_start=0.0, window_stop=durations)
        responses = time_course.mean(0.0, durations[order])
        return replace(self._recording(order, responses, trials, units), time_course=time_course)

    def _recording(
        self, order: IntArray, responses: Responses, trials: pd.DataFrame, units: pd.DataFrame
    ) -> Recording:
        """`responses` is in the `order` of presentation already, and `trials` is not yet."""
        areas = [self.catalogue.area(name) for name in units["area"]]
        has_ceiling = "noise_ceiling" in units
        return Recording(
            stimulus=self.catalogue.number(self.shown)[order],
            responses=responses,
            areas=units_by_area(areas),
            noise_ceiling=units["noise_ceiling"].to_numpy(float, copy=True)
            if has_ceiling
            else None,
            trials=trials.iloc[order].reset_index(drop=True),
            units=units.assign(area=areas),
        )
