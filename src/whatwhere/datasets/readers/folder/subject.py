"""A subject's folder: its tables, and the ways in which a reader makes its recording."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from whatwhere._io import tables
from whatwhere._io.labels import label_name
from whatwhere._io.tables import Table
from whatwhere._storage.cache import Cache
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, require_known, some
from whatwhere.datasets.combined import WithGaps
from whatwhere.datasets.presentation import in_presentation_order, presentation_order
from whatwhere.datasets.readers.folder import layout, trial_times
from whatwhere.datasets.readers.folder.catalogue import Catalogue
from whatwhere.datasets.recording import Recording, Responses, TimeCourse, units_by_area
from whatwhere.datasets.spikes import describe_pauses, find_pauses
from whatwhere.datasets.stimuli.collect import Stimulus

if TYPE_CHECKING:
    from whatwhere.datasets.readers.folder.reader import FolderReader

type Role = Literal["stimulus", "area"]
"""What a column tells. The option of that name, such as `area_column`, can choose another."""

_UNITS_CHECKED_FOR_COPIES = 256
_TABLE_CONTENTS = {
    "trials": "It has a row for each trial, with its stimulus; and for spikes or traces its onset "
    "in seconds.",
    "units": "It has a row for each unit, with its area.",
}


@dataclass
class SubjectFolder:
    """What a `SubjectReader` works with: the folder's tables, and three ways to make its recording."""

    name: str
    source: Path
    """The subject's folder, or the one file that the user named."""
    options: FolderReader
    catalogue: Catalogue
    cache: Cache
    root: Path
    """The data set's folder, or the one that its file lies in."""
    notes: list[str] = field(default_factory=list)
    """For every report."""
    understood: list[str] = field(default_factory=list)
    """For `check`: what was taken from which file."""

    @property
    def path(self) -> Path:
        """The folder in which its tables lie."""
        return self.source if self.source.is_dir() else self.source.parent

    @property
    def is_alone(self) -> bool:
        """Whether the user named this very file or folder as the data set."""
        return self.path == self.root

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

    def _chosen_column(self, role: Role) -> str | None:
        return self.options.stimulus_column if role == "stimulus" else self.options.area_column

    def _required_table(self, stem: str, role: Role) -> Table:
        """The column that has the `role` gets that name."""
        path = layout.find(self.path, stem)
        if path is None:
            hint = layout.table_above(self.path, stem) if self.is_alone else ""
            raise InputError(f"{self.path / stem}.csv is missing. {_TABLE_CONTENTS[stem]}{hint}")
        key = label_name(self._chosen_column(role) or role)
        try:
            table = tables.read_table(path, key, self.options.variable or ())
        except tables.NoHeaderError as error:
            raise tables.NoHeaderError(
                f"{error} If another holds the {role}, {_naming(role)}"
            ) from None
        if not len(table):
            raise InputError(f"{path} has a header but no rows.")
        renamed = {role: f"{role}_unused", key: role}
        if role == "stimulus" and self.options.onset_column:
            onset = label_name(self.options.onset_column)
            require_known(f"column of {path}", onset, table.names)
            renamed |= {"onset": "onset_unused", onset: "onset"}
        return replace(table, names=[renamed.get(name, name) for name in table.names])

    def column_name(
        self, role: Role, names: Iterable[str], origin: object, usual: Sequence[str] = ()
    ) -> str:
        """Among a file's own columns, the one that has the `role`.

        It is the one that the option names; or else the first of the role's name and the `usual`
        names that is there. `origin` begins the refusal, which lists the columns.
        """
        names = list(names)
        chosen = self._chosen_column(role)
        wanted = [chosen] if chosen else [role, *usual]
        spelled = {label_name(name): name for name in names}
        for name in wanted:
            if name in names or label_name(name) in spelled:
                return name if name in names else spelled[label_name(name)]
        raise InputError(
            f"{origin} has no column '{wanted[0]}', but {some(names, 30) or 'none at all'}. If one "
            f"of those holds the {role}, {_naming(role)}"
        )

    def stimuli_of(self, ids: Sequence[str], origin: object) -> list[Stimulus | None]:
        """Each id's file among the stimuli. A blank id gives None: a trial that is left out."""
        return self.without_blanks(self.catalogue.match(ids, origin))

    def without_blanks(self, shown: Sequence[Stimulus | None]) -> list[Stimulus | None]:
        names = {stimulus.name for stimulus in shown if stimulus and not stimulus.source}
        blanks = set(filter(self.catalogue.is_blank, names))
        return [
            None if each and each.name in blanks and not each.source else each for each in shown
        ]

    def _numbers(self, shown: Sequence[Stimulus | None]) -> IntArray:
        return self.catalogue.number(self.without_blanks(shown))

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

    def from_responses(self, responses: Responses, units: pd.DataFrame) -> Recording:
        """From (n_trials, n_units) in the order of trials.csv, and a table with a column `area`."""
        stimulus = self._numbers(self.shown)
        some_units = responses[:, np.arange(min(len(units), _UNITS_CHECKED_FOR_COPIES))]
        self.notes += trial_times.check_copies(self.trials, stimulus, some_units)
        trials = self.trials.to_frame(without=["stimulus"])
        told_by = "their onsets"
        if presentation_order(trials) is None:
            told_by = f"the rows of {self.trials.path.name}"
        self.understood.append(f"Trials were shown in the order of {told_by}.")
        return self.from_tables(self.shown, responses, trials, units)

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
        trials = trials.iloc[order]
        shown = [self.shown[row] for row in order]
        responses = time_course.mean(0.0, durations[order])
        self._check_empty_windows(responses)
        if not recorded.sample_seconds:
            pauses = find_pauses(np.asarray(responses), onsets[order], durations[order], shown)
            if pauses:
                self.notes.append(f"{self.name}: {describe_pauses(pauses)}")
                time_course = WithGaps(time_course, onsets[order], pauses)
                responses = time_course.mean(0.0, durations[order])
        return self._recording(shown, responses, trials, units, time_course)

    def _check_empty_windows(self, responses: Responses) -> None:
        is_empty = np.isnan(np.asarray(responses)).all(axis=1)
        if is_empty.mean() > 0.5:
            raise InputError(
                f"Most trials of {self.trials.path} hold no sample; onsets and times must both be "
                "in seconds."
            )
        if is_empty.any():
            self.notes.append(
                f"{self.name}: {is_empty.sum():,} trials hold no sample and are left out."
            )

    def from_tables(
        self,
        shown: Sequence[Stimulus | None],
        responses: Responses,
        trials: pd.DataFrame,
        units: pd.DataFrame,
        time_course: TimeCourse | None = None,
    ) -> Recording:
        """From a file's own tables, without trials.csv.

        Parameters
        ----------
        shown : (n_trials,)
            As `stimuli_of` gives them.
        responses : (n_trials, n_units)
        trials
            A row for each trial, perhaps without columns. If it has `onset` (and `run` ...), the
            trials are put in that order. With a time course, it has `window_start` and `window_stop`.
        units
            A row for each unit, with a column `area`; an empty area leaves the unit out.
        time_course
            In the order of `responses`.
        """
        return in_presentation_order(self._recording(shown, responses, trials, units, time_course))

    def _recording(
        self,
        shown: Sequence[Stimulus | None],
        responses: Responses,
        trials: pd.DataFrame,
        units: pd.DataFrame,
        time_course: TimeCourse | None,
    ) -> Recording:
        areas = [self.catalogue.area(name) for name in units["area"]]
        has_ceiling = "noise_ceiling" in units
        stimulus = self._numbers(shown)
        if (stimulus < 0).any():
            self.understood.append(f"{np.sum(stimulus < 0):,} blank trials are left out.")
        return Recording(
            stimulus=stimulus,
            responses=responses,
            areas=units_by_area(areas),
            noise_ceiling=units["noise_ceiling"].to_numpy(float, copy=True)
            if has_ceiling
            else None,
            trials=trials.reset_index(drop=True),
            units=units.assign(area=areas).reset_index(drop=True),
            time_course=time_course,
        )


def _naming(role: Role) -> str:
    return f"name it with --{role}-column (in Python, {role}_column=)."
