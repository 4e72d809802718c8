"""Sorted spikes, as the time course of a recording."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere._utils.parallel import n_threads
from whatwhere.datasets.recording import Seconds
from whatwhere.datasets.stored_rows import StoredRows

_SPIKES_AT_ONCE = 1 << 18
"""So few that they are still in the processor's cache when they are counted."""
_ROUNDING_SECONDS = 1e-9
"""A spike on the very edge of a window counts at its start and not at its stop, however rounded."""
_UNLIKELY_SILENCE_SPIKES = 10
_UNLIKELY_SILENCE_SECONDS = 1.0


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
