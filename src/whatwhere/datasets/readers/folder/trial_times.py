"""When a folder's trials were shown: their order, and their windows in continuous traces."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from whatwhere._io import tables
from whatwhere._io.number_tables import read_grid
from whatwhere._io.tables import Table, read_table
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError
from whatwhere.datasets.stimuli.collect import natural_key
from whatwhere.datasets.traces import Traces, until_next_onset
from whatwhere.stats.repeats import varying_units

# Milliseconds read as seconds give 16 s at least, where the slowest response, BOLD, is over.
_LONGEST_OVERLAPPING_SECONDS = 15
_MOST_OVERLAPPED_TRIALS = 20
_CLOCKS = ("day", "session", "run")
"""Columns in each of whose values the onsets may start again, the slowest first."""
_TIMING = (*_CLOCKS, "trial", "onset")


def read_times(path: Path) -> FloatArray:
    """(n_samples,) each sample's time, rising."""
    try:
        times = read_table(path, "time").numbers("time")
    except tables.NoHeaderError:
        readings = read_grid(path).readings(lambda line: False)
        vectors = [reading.values for reading in readings if 1 in reading.values.shape]
        if not vectors:
            raise InputError(f"{path} must have one column, or a column named 'time'.") from None
        times = vectors[0].ravel()
    if len(times) < 2 or not (np.diff(times) > 0).all():
        raise InputError(f"The times in {path} must rise from row to row.")
    return times


def read_traces(values: FloatArray, times: FloatArray, trials: Table) -> tuple[Traces, list[str]]:
    """The trials' windows in the order of their onsets, and notes. Impossible ones are refused."""
    onsets = trials.numbers("onset")
    trials.require(
        "the onset",
        ~pd.Index(onsets).duplicated(),
        "is listed twice; each trial needs one row, with its onset on the clock of the times",
    )
    durations = trials.numbers("duration") if "duration" in trials else until_next_onset(onsets)
    trials.require("duration", durations > 0, "must be above 0")
    step = np.median(np.diff(times))
    trials.require(
        "the onset",
        (onsets >= times[0] - step) & (onsets <= times[-1]),
        f"lies outside the recording ({times[0]:g} to {times[-1]:g} s); both must be in seconds",
    )
    span = times[-1] - times[0] + step
    usual_gap = np.median(until_next_onset(onsets))
    too_long = (durations > span / 2) & (len(onsets) > 2)
    too_long |= durations > max(_LONGEST_OVERLAPPING_SECONDS, _MOST_OVERLAPPED_TRIALS * usual_gap)
    trials.require(
        "the duration",
        ~too_long,
        f"spans much of the recording, which lasts {span:g} s with a trial every {usual_gap:g} s; "
        "durations must be in seconds, not milliseconds",
    )
    order = np.argsort(onsets)
    traces = Traces(values, times, onsets[order])
    n_empty = np.isnan(replace(traces, values=times[:, None]).mean(0.0, durations[order])).sum()
    if n_empty > len(trials) / 2:
        raise InputError(
            f"Most trials of {trials.path} hold no sample; onsets and times must both be in seconds."
        )
    note = f"{trials.path.parent.name}: {n_empty:,} trials hold no sample and are left out."
    return (traces, durations[order]), [note] if n_empty else []


def check_copies(trials: Table, stimulus: IntArray, responses: FloatArray) -> list[str]:
    """A copy of a trial is no repeat: it would raise the ceiling. Refuse it, or else give a note.

    `responses` is (n_trials, n_units), and a few units suffice.
    """
    is_copy = pd.DataFrame(np.c_[stimulus, responses]).duplicated().to_numpy()
    is_copy = is_copy & varying_units(responses.T)
    timing = {name: texts for name, texts in trials.columns().items() if name in _TIMING}
    if "onset" in timing or "trial" in timing:
        same_time = pd.DataFrame(timing).assign(stimulus=stimulus).duplicated().to_numpy()
        cause = "is listed twice, with the same stimulus, onset or number, and responses"
        trials.require("the trial", ~(is_copy & same_time), f"{cause}; remove the copy")
    if is_copy.mean() < 0.5:
        return []
    return [
        f"{trials.path.parent.name}: {is_copy.sum():,} trials have exactly the responses of an "
        "earlier repeat. If they are copies, remove them: they raise the ceiling."
    ]


def presentation_order(trials: Table) -> IntArray | None:
    """The rows by run and onset, or None if the table does not tell."""
    if "onset" not in trials:
        return None
    try:
        onsets = trials.numbers("onset")
    except InputError:
        return None
    clocks = [_in_order(trials.text(name, optional=True)) for name in _CLOCKS if name in trials]
    if pd.MultiIndex.from_arrays([*clocks, onsets]).has_duplicates:
        return None
    return np.lexsort([onsets, *reversed(clocks)])


def _in_order(names: list[str]) -> IntArray:
    """Numbers for runs: in the order of the numbers in their names, else as they first appear."""
    distinct = list(dict.fromkeys(names))
    if all(any(map(str.isdigit, name)) for name in distinct):
        distinct.sort(key=natural_key)
    number = {name: position for position, name in enumerate(distinct)}
    return np.array([number[name] for name in names])
