"""Continuous traces, binned into trials."""

from dataclasses import dataclass

import numpy as np

from whatwhere._utils.arrays import FloatArray

# Onsets written with few digits must not lose the sample that they fall on.
_ROUNDING = 1e-3


@dataclass(frozen=True)
class Traces:
    """All times are in seconds, on one clock."""

    values: FloatArray
    """(n_samples, n_units)"""
    times: FloatArray
    """(n_samples,), rising."""
    onsets: FloatArray
    durations: FloatArray

    def bin(self, lag: float = 0.0) -> FloatArray:
        """(n_trials, n_units): the mean from each onset plus `lag`; NaN where no sample falls."""
        start = self.onsets + lag - _ROUNDING * np.median(np.diff(self.times))
        first, stop = np.searchsorted(self.times, [start, start + self.durations])
        binned = np.empty((len(start), self.values.shape[1]))
        for trial, (a, b) in enumerate(zip(first, stop, strict=True)):
            window = self.values[a:b]
            with np.errstate(invalid="ignore"):
                binned[trial] = np.nansum(window, 0, np.float64) / (~np.isnan(window)).sum(axis=0)
        return binned


def until_next_onset(onsets: FloatArray) -> FloatArray:
    """Durations where none are given: up to the next onset, but no longer than the usual gap."""
    distinct, index = np.unique(onsets, return_inverse=True)
    gaps = np.diff(distinct)
    usual = np.median(gaps) if len(gaps) else np.nan
    return np.minimum(np.append(gaps, usual), usual)[index]
