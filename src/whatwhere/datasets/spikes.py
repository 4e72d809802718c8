"""Sorted spikes, as the time course of a recording."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere._utils.parallel import n_threads
from whatwhere.datasets.combined import Gaps
from whatwhere.datasets.recording import Seconds
from whatwhere.datasets.stored_rows import StoredRows

_SPIKES_AT_ONCE = 1 << 18
"""So few that they are still in the processor's cache when they are counted."""
_ROUNDING_SECONDS = 1e-9
"""A spike on the very edge of a window counts at its start and not at its stop, however rounded."""
_UNLIKELY_SILENCE_SPIKES = 10
_UNLIKELY_SILENCE_SECONDS = 1.0
_PAUSE_SECONDS = 10.0
"""Longer than a down state of the cortex."""
_PAUSE_SPIKES = 100
_PAUSE_STIMULI = 3
"""Fewer might be blank screens, or stimuli that silence every unit."""
_RARELY_SILENT = 0.05


@dataclass(frozen=True)
class SpikeTrains:
    """The spikes of all units, one unit after another."""

    times: FloatArray | StoredRows
    """(n_spikes,) in seconds. Within a unit they may come in any order."""
    ranges: IntArray
    """(n_units, 2) each unit's first spike, and the one after its last; rising."""

    @property
    def n_spikes(self) -> int:
        return int(np.diff(self.ranges).sum())

    def batches(self) -> list[slice]:
        """Runs of units whose spikes are read together."""
        _, firsts = np.unique(self.ranges[:, 0] // _SPIKES_AT_ONCE, return_index=True)
        return [slice(*pair) for pair in itertools.pairwise([*firsts, len(self.ranges)])]

    def read(self, units: slice) -> tuple[FloatArray, IntArray]:
        """The spikes of a run of units, and their ranges among those."""
        ranges = self.ranges[units]
        times = self.times[ranges[0, 0] : ranges[-1, 1]]
        return times.astype(np.float64, copy=False), ranges - ranges[0, 0]

    def recorded_span(self, *, quick: bool = False) -> tuple[float, float]:
        """From before the first spike to after the last, by as long as all units could be silent.

        With `quick`, only a few spikes are read, so the span may come out too short.
        """
        pieces = self._outer_spikes() if quick else (self.read(each)[0] for each in self.batches())
        first = np.inf
        last = -np.inf
        for times in pieces:
            first = np.fmin.reduce(times, initial=first)
            last = np.fmax.reduce(times, initial=last)
        if first > last:
            return 0.0, 0.0
        spike_gap = (last - first) / self.n_spikes
        silence = max(_UNLIKELY_SILENCE_SECONDS, _UNLIKELY_SILENCE_SPIKES * spike_gap)
        return float(first - silence), float(last + silence)

    def _outer_spikes(self) -> Iterator[FloatArray]:
        busiest = np.argsort(-np.diff(self.ranges)[:, 0])[:16]
        for first, after in self.ranges[busiest]:
            if after > first:
                yield np.append(self.times[first : first + 1], self.times[after - 1 : after])


@dataclass(frozen=True)
class Spikes:
    """Spike trains and the trials' onsets, in seconds on one clock."""

    trains: SpikeTrains
    onsets: FloatArray
    """(n_trials,)"""

    def mean(self, start: Seconds, stop: Seconds) -> FloatArray:
        """(n_trials, n_units) the firing rate in each window, in spikes a second."""
        from whatwhere._kernels.spike_rates import make_windows, spike_rates

        seconds = np.zeros(len(self.onsets)) + stop - start
        windows = make_windows(self.onsets + start - _ROUNDING_SECONDS, seconds)
        rates = np.empty((len(self.trains.ranges), len(self.onsets)), np.float32)

        def count(units: slice) -> None:
            spike_rates(*self.trains.read(units), windows, rates[units])

        # Not the shared threads: an analysis of many windows may call this from one of them.
        with ThreadPoolExecutor(n_threads()) as pool:
            list(pool.map(count, self.trains.batches()))
        return rates.T

    def describe(self, start: Seconds, stop: Seconds) -> str:
        return (
            f"Responses are firing rates, in spikes a second. The median window lasts "
            f"{np.median(stop - start):.3g} s, and the onsets run from {self.onsets.min():g} to "
            f"{self.onsets.max():g} s."
        )


def find_pauses(
    rates: FloatArray, onsets: FloatArray, durations: FloatArray, shown: Sequence[object]
) -> list[Gaps]:
    """Stretches of trials in which no unit fires, though they do in nearly all other trials.

    Acquisition had stopped there, which few files state. `rates` is (n_trials, n_units), by onset.
    """
    is_silent = ~(rates > 0).any(axis=1)
    is_silent[is_silent] = ~np.isnan(rates[is_silent]).all(axis=1)
    if not is_silent.any():
        return []
    population_rate = np.nansum(rates) / len(rates)
    edges = np.flatnonzero(np.diff(is_silent, prepend=False, append=False))
    is_paused = np.zeros(len(onsets), bool)
    intervals = []
    for first, after in edges.reshape(-1, 2):
        start = onsets[first]
        stop = onsets[after - 1] + durations[after - 1]
        n_expected = population_rate * durations[first:after].sum()
        is_long = stop - start >= _PAUSE_SECONDS and n_expected >= _PAUSE_SPIKES
        if is_long and len(set(shown[first:after])) >= _PAUSE_STIMULI:
            is_paused[first:after] = True
            intervals.append((start, stop))
    if not intervals or is_silent[~is_paused].mean() > _RARELY_SILENT:
        return []
    return [Gaps(np.array(intervals), slice(None))]


def describe_pauses(pauses: list[Gaps]) -> str:
    stretches = some(f"{start:g} to {stop:g} s" for start, stop in pauses[0].intervals)
    return f"no unit fires in any trial from {stretches}, which is taken as not recorded."


def accepted_by_quality(
    labels: np.ndarray, wanted: Sequence[str] | None, origin: object
) -> BoolArray:
    """Which units to keep by their lower-case labels: the `wanted` ones, or else all but noise."""
    is_accepted = labels != "noise"
    if wanted:
        is_accepted = np.isin(labels, [label.lower() for label in wanted])
    if not is_accepted.any():
        raise InputError(
            f"No unit of {origin} is kept: they are labelled {some(dict.fromkeys(labels))}. Name the "
            "labels to keep with --quality (in Python, quality=)."
        )
    return is_accepted
