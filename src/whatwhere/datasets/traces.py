"""Continuous traces, as the time course of a recording."""

import functools
from dataclasses import dataclass

import numpy as np

from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.parallel import spans
from whatwhere.datasets.recording import Responses, Seconds
from whatwhere.datasets.stored_rows import StoredRows
from whatwhere.stats.repeats import mean_by_stimulus

SLOWEST_RESPONSE_SECONDS = 15
"""Even BOLD is over by then, while milliseconds read as seconds give 16 s at least."""
_ROUNDING_SAMPLES = 1e-3
"""Onsets written with few digits must not lose the sample that they fall on."""
_VALUES_AT_ONCE = 1 << 26
_GATHERED_VALUES = 1 << 19


@dataclass(frozen=True)
class Traces:
    """Samples of all units, and the trials' onsets. All times are in seconds, on one clock."""

    values: Responses | StoredRows
    """(n_samples, n_units); a large file is read a few windows, or a few units, at a time."""
    times: FloatArray
    """(n_samples,) rising."""
    onsets: FloatArray
    """(n_trials,)"""

    @functools.cached_property
    def sample_seconds(self) -> float:
        return float(np.median(np.diff(self.times)))

    @property
    def recorded_seconds(self) -> float:
        return float(self.times[-1] - self.times[0]) + self.sample_seconds

    def sample_ranges(self, start: Seconds, stop: Seconds) -> IntArray:
        """(n_trials, 2) each window's first sample, and the one after its last."""
        onsets = self.onsets - _ROUNDING_SAMPLES * self.sample_seconds
        return np.searchsorted(self.times, np.column_stack([onsets + start, onsets + stop]))

    def mean(self, start: Seconds, stop: Seconds) -> FloatArray:
        """(n_trials, n_units) the mean of each window; NaN where no sample falls in it."""
        ranges = self.sample_ranges(start, stop)
        if isinstance(self.values, np.ndarray | StoredRows):
            return _window_means(self.values, ranges)
        n_samples, n_units = self.values.shape
        batches = spans(n_units, max(1, _VALUES_AT_ONCE // n_samples))
        units = np.arange(n_units)
        return np.hstack([_window_means(self.values[:, units[part]], ranges) for part in batches])

    def describe(self, start: Seconds, stop: Seconds) -> str:
        ranges = self.sample_ranges(start, stop)
        is_covered = np.zeros(len(self.times), bool)
        for first, after in ranges:
            is_covered[first:after] = True
        n_empty = np.sum(np.diff(ranges) == 0)
        return (
            f"The median window lasts {np.median(stop - start):.3g} s and holds "
            f"{np.median(np.diff(ranges)):g} samples. The onsets run from {self.onsets.min():g} to "
            f"{self.onsets.max():g} s, and the windows cover {is_covered.mean():.1%} of the "
            f"recording's {self.recorded_seconds:g} s."
            + (f" {n_empty:,} windows hold no sample, and are left out." if n_empty else "")
        )


def _window_means(values: FloatArray | StoredRows, ranges: IntArray) -> FloatArray:
    """From (n_samples, n_units) and (n_trials, 2) to (n_trials, n_units), passing over NaN."""
    n_units = values.shape[1]
    lengths = np.diff(ranges)[:, 0]
    means = np.empty((len(ranges), n_units), np.result_type(values.dtype, np.float32))
    for trials in spans(len(ranges), _GATHERED_VALUES // max(1, n_units * lengths.max(initial=0))):
        n_trials = trials.stop - trials.start
        trial_of_row = np.repeat(np.arange(n_trials), lengths[trials])
        if isinstance(values, StoredRows):
            rows = values.gather(ranges[trials])
        else:
            shifts = ranges[trials, 1] - np.cumsum(lengths[trials])
            rows = values[np.arange(len(trial_of_row)) + shifts[trial_of_row]]
        means[trials] = mean_by_stimulus(rows.astype(np.float64), trial_of_row, n_trials)
    return means


def until_next_onset(onsets: FloatArray) -> FloatArray:
    """(n_trials,) durations where none are given: to the next onset, or the median gap if shorter."""
    distinct, index = np.unique(onsets, return_inverse=True)
    gaps = np.diff(distinct)
    usual_gap = np.median(gaps) if len(gaps) else np.nan
    return np.minimum(np.append(gaps, usual_gap), usual_gap)[index]
