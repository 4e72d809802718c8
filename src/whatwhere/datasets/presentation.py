"""The order in which trials were shown, from their table."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from whatwhere._io.labelled_arrays import as_texts
from whatwhere._io.large_arrays import with_row_order
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere.datasets.recording import Recording, Responses, Seconds, TimeCourse
from whatwhere.datasets.stimuli.collect import natural_key
from whatwhere.stats.repeats import repeat_numbers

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
        responses=_in_order(recording.responses, order),
        trials=recording.trials.iloc[order].reset_index(drop=True),
        time_course=recording.time_course and _Reordered(recording.time_course, order),
    )


def _in_order(responses: Responses, order: IntArray) -> Responses:
    return with_row_order(cast(FloatArray, responses), order)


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
        return _in_order(means, self.order)

    def describe(self, start: Seconds, stop: Seconds) -> str:
        return self.stored.describe(self._as_stored(start), self._as_stored(stop))

    def _as_stored(self, seconds: Seconds) -> Seconds:
        return np.asarray(seconds)[np.argsort(self.order)] if np.ndim(seconds) else seconds


def shared_trials(shown: list[IntArray], n_stimuli: int) -> tuple[IntArray, list[IntArray]]:
    """Each pooled trial's stimulus, and for each subject the pooled trials that its trials go to.

    `shown` has each subject's or session's (n_trials,) stimuli. Their k-th repeats of a stimulus
    share a trial, and a trial marked -1 goes to none.
    Trials are ordered by their mean place in the subjects' sessions, so that an order of
    presentation which the subjects share is kept.
    """
    # A trial's key stands for its repeat and its stimulus.
    keys_by_subject = []
    for stimulus in shown:
        keys = repeat_numbers(stimulus) * n_stimuli + stimulus
        keys_by_subject.append(keys[stimulus >= 0])
    distinct_keys, trial_numbers = np.unique(np.concatenate(keys_by_subject), return_inverse=True)
    places = np.concatenate([np.arange(len(keys)) / len(keys) for keys in keys_by_subject])
    mean_place = np.bincount(trial_numbers, places) / np.bincount(trial_numbers)
    order = np.argsort(mean_place.round(9), kind="stable")
    row_of_key = np.argsort(order)
    rows = [row_of_key[np.searchsorted(distinct_keys, keys)] for keys in keys_by_subject]
    return distinct_keys[order] % n_stimuli, rows


def _run_numbers(names: list[str]) -> IntArray:
    """Runs go in the order of the numbers in their names, or else as they first appear."""
    distinct = list(dict.fromkeys(names))
    if all(any(map(str.isdigit, name)) for name in distinct):
        distinct.sort(key=natural_key)
    number_of = {name: number for number, name in enumerate(distinct)}
    return np.array([number_of[name] for name in names])
