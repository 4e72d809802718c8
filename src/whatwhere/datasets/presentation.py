"""The order in which trials were shown, from their table."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from whatwhere._io.labelled_arrays import as_texts
from whatwhere._io.large_arrays import with_row_order
from whatwhere._utils.arrays import IntArray
from whatwhere.datasets.recording import Recording, Responses, Seconds, TimeCourse
from whatwhere.datasets.stimuli.collect import natural_key

CLOCKS = ("day", "session", "run")
"""Columns in each of whose values the onsets may start again, the slowest first."""


def presentation_order(trials: pd.DataFrame) -> IntArray | None:
    """(n_trials,) the rows by run and onset, or None if the table does not tell."""
    if "onset" not in trials:
        return None
    onsets = pd.to_numeric(trials["onset"], errors="coerce").to_numpy(float)
    if np.isnan(onsets).any():
        return None
    clocks = [_run_numbers(as_texts(trials[name])) for name in CLOCKS if name in trials]
    if pd.MultiIndex.from_arrays([*clocks, onsets]).has_duplicates:
        return None
    return np.lexsort([onsets, *reversed(clocks)])


def in_presentation_order(recording: Recording) -> Recording:
    """With its trials by run and onset, if its table tells them."""
    order = presentation_order(recording.trials)
    if order is None or (np.diff(order) > 0).all():
        return recording
    return replace(
        recording,
        stimulus=recording.stimulus[order],
        responses=with_row_order(recording.responses, order),
        trials=recording.trials.iloc[order].reset_index(drop=True),
        time_course=recording.time_course and _Reordered(recording.time_course, order),
    )


@dataclass(frozen=True)
class _Reordered:
    """A time course whose trials come in another order."""

    stored: TimeCourse
    order: IntArray

    @property
    def sample_seconds(self) -> float | None:
        return getattr(self.stored, "sample_seconds", None)

    @property
    def span(self) -> tuple[float, float] | None:
        return getattr(self.stored, "span", None)

    def mean(self, start: Seconds, stop: Seconds) -> Responses:
        means = self.stored.mean(self._as_stored(start), self._as_stored(stop))
        return with_row_order(means, self.order)

    def describe(self, start: Seconds, stop: Seconds) -> str:
        return self.stored.describe(self._as_stored(start), self._as_stored(stop))

    def _as_stored(self, seconds: Seconds) -> Seconds:
        return np.asarray(seconds)[np.argsort(self.order)] if np.ndim(seconds) else seconds


def _run_numbers(names: list[str]) -> IntArray:
    """Runs go in the order of the numbers in their names, or else as they first appear."""
    distinct = list(dict.fromkeys(names))
    if all(any(map(str.isdigit, name)) for name in distinct):
        distinct.sort(key=natural_key)
    number_of = {name: number for number, name in enumerate(distinct)}
    return np.array([number_of[name] for name in names])
