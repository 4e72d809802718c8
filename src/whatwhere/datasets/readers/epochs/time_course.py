"""Epochs, cut around each trial's onset already, as the time course of a recording."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError
from whatwhere.datasets.recording import Seconds
from whatwhere.datasets.trial_store import TrialStore

_ROUNDING_SAMPLES = 1e-3
"""A window's edge, written with few digits, must not lose the sample that it falls on."""


@dataclass(frozen=True)
class Epochs:
    """Samples or bins at the same times after every onset. All times are in seconds."""

    store: TrialStore
    """(n_times, n_trials, n_units)"""
    times: FloatArray
    """(n_times,) of the samples, or of the bins' starts; in rising order."""
    bin_stops: FloatArray | None = None
    """(n_times,) where the values are means over bins, which may overlap or differ in length."""
    gains: FloatArray | None = None
    """(n_units,) a factor for each unit."""

    @property
    def sample_seconds(self) -> float:
        if self.bin_stops is not None:
            return float(np.min(self.bin_stops - self.times))
        return float(np.median(np.diff(self.times)))

    @property
    def span(self) -> tuple[float, float]:
        """From the first sample to the end of the last."""
        stops = self.times + self.sample_seconds if self.bin_stops is None else self.bin_stops
        return float(self.times[0]), float(stops.max())

    def _weights(self, start: Seconds, stop: Seconds) -> FloatArray:
        """(n_times, 1 or n_trials). A bin counts only if all of it lies in the window."""
        margin = _ROUNDING_SAMPLES * self.sample_seconds
        times = self.times[:, None]
        has_begun = times >= np.asarray(start) - margin
        if self.bin_stops is None:
            return (has_begun & (times < np.asarray(stop) - margin)).astype(float)
        stops = self.bin_stops[:, None]
        return (has_begun & (stops <= np.asarray(stop) + margin)) * (stops - times)

    def mean(self, start: Seconds, stop: Seconds) -> FloatArray:
        """(n_trials, n_units) the mean of each window; NaN where nothing was recorded in it."""
        _, n_trials, n_units = self.store.shape
        means = np.full((n_trials, n_units), np.nan, self.store.dtype)
        weights = self._weights(start, stop)
        used = np.flatnonzero(weights.any(axis=1))
        if not len(used):
            return means
        weights = weights[used[0] : used[-1] + 1]
        is_plain = np.ptp(weights) == 0
        weights = np.broadcast_to(weights, (len(weights), n_trials))
        for trials, values in self.store.read(int(used[0]), int(used[-1]) + 1):
            if is_plain:
                means[trials] = values.sum(axis=0, dtype=np.float64) / len(values)
            if not is_plain or np.isnan(means[trials]).any():
                means[trials] = _weighted_mean(values, weights[:, trials])
        if self.gains is not None:
            means *= self.gains
        return means

    def describe(self, start: Seconds, stop: Seconds) -> str:
        n_samples = np.median(np.count_nonzero(self._weights(start, stop), axis=0))
        first, last = self.span
        return (
            f"The epochs run from {first:g} to {last:g} s. The median window, from "
            f"{np.median(start):g} to {np.median(stop):g} s, holds {n_samples:g} of their "
            f"{len(self.times):,} {'samples' if self.bin_stops is None else 'bins'}."
        )

    def with_default_window(
        self, trials: pd.DataFrame, origin: object
    ) -> tuple[FloatArray, pd.DataFrame]:
        """Responses over each trial's `duration`, or else from onset to the end; and their trials."""
        first, last = self.span
        start = max(first, 0.0)
        stop = np.full(len(trials), last)
        if "duration" in trials:
            durations = pd.to_numeric(trials["duration"], errors="coerce").to_numpy(float)
            # A presentation may be over before the first sample, or last no time at all.
            holds_a_sample = self._weights(start, durations).any(axis=0)
            stop = np.where(holds_a_sample, np.minimum(durations, last), last)
        if not self._weights(start, stop).any():
            raise InputError(
                f"The epochs of {origin} run from {first:g} to {last:g} s, and hold nothing from "
                "after the onset alone. Time 0 must be the stimulus's onset."
            )
        return self.mean(start, stop), trials.assign(window_start=start, window_stop=stop)


def _weighted_mean(values: FloatArray, weights: FloatArray) -> FloatArray:
    """From (n_times, n_trials, n_units) and (n_times, n_trials), passing over NaN."""
    total = np.zeros(values.shape[1:])
    total_weight = np.zeros(values.shape[1:])
    for plane, weight in zip(values, weights[:, :, None], strict=True):
        is_recorded = ~np.isnan(plane)
        total += np.where(is_recorded, plane, 0) * weight
        total_weight += is_recorded * weight
    with np.errstate(invalid="ignore"):
        return total / total_weight
