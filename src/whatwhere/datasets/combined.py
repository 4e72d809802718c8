"""Time courses made of others: with gaps in the recording, or of several planes, probes or sessions."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from whatwhere._storage.hashing import digest
from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray
from whatwhere.datasets.recording import Responses, Seconds, TimeCourse

_ROUNDING_SECONDS = 1e-6
_LARGE_VALUES = 1 << 25
_DESCRIBED_PARTS = 3


@dataclass(frozen=True)
class Gaps:
    """Stretches of time in which some units were not recorded."""

    intervals: FloatArray
    """(n_gaps, 2) starts and stops in seconds, in any order; they may overlap, or be infinite."""
    units: IntArray | slice

    def touch(self, starts: FloatArray, stops: FloatArray) -> BoolArray:
        """(n_windows,) whether each window reaches into a gap."""
        n_begun = np.searchsorted(np.sort(self.intervals[:, 0]), stops - _ROUNDING_SECONDS)
        n_over = np.searchsorted(np.sort(self.intervals[:, 1]), starts + _ROUNDING_SECONDS)
        return n_begun > n_over


def between(intervals: FloatArray) -> FloatArray:
    """(n_gaps, 2) the stretches that none of the (n_intervals, 2) covers."""
    intervals = intervals[np.argsort(intervals[:, 0])]
    starts = np.append(-np.inf, np.maximum.accumulate(intervals[:, 1]))
    stops = np.append(intervals[:, 0], np.inf)
    return np.column_stack([starts, stops])[stops - starts > _ROUNDING_SECONDS]


@dataclass(frozen=True)
class WithGaps:
    """A window that reaches into a gap was not recorded: silence there is not a response of 0."""

    whole: TimeCourse
    onsets: FloatArray
    gaps: Sequence[Gaps]

    @property
    def sample_seconds(self) -> float | None:
        return getattr(self.whole, "sample_seconds", None)

    def mean(self, start: Seconds, stop: Seconds) -> FloatArray:
        means = np.asarray(self.whole.mean(start, stop))
        all_units = np.arange(means.shape[1])
        for gaps in self.gaps:
            is_lost = gaps.touch(self.onsets + start, self.onsets + stop)
            means[np.ix_(is_lost, all_units[gaps.units])] = np.nan
        return means

    def describe(self, start: Seconds, stop: Seconds) -> str:
        is_lost = np.zeros(len(self.onsets), bool)
        for gaps in self.gaps:
            is_lost |= gaps.touch(self.onsets + start, self.onsets + stop)
        return (
            f"{self.whole.describe(start, stop)} {is_lost.sum():,} windows reach into a time that "
            "is invalid, or in which some units were not observed; those responses are missing."
        )


@dataclass(frozen=True)
class Part:
    """Some units, and the run of trials in which they were recorded."""

    time_course: TimeCourse
    trials: slice

    def of_trials(self, seconds: Seconds) -> Seconds:
        return np.asarray(seconds)[self.trials] if np.ndim(seconds) else seconds


@dataclass(frozen=True)
class SideBySide:
    """The units of several parts, one part after another. Outside its trials a unit is NaN."""

    parts: Sequence[Part]
    n_trials: int

    @property
    def sample_seconds(self) -> float | None:
        """Of the most slowly sampled part; None for spikes."""
        periods = [getattr(part.time_course, "sample_seconds", None) for part in self.parts]
        return max(filter(None, periods), default=None)

    def mean(self, start: Seconds, stop: Seconds) -> Responses:
        return self.join(
            [
                np.asarray(part.time_course.mean(part.of_trials(start), part.of_trials(stop)))
                for part in self.parts
            ]
        )

    def join(self, means: list[FloatArray]) -> Responses:
        """From each part's (its trials, its units)."""
        if len(means) == 1:
            return means[0]
        blocks = _Blocks(means, [part.trials for part in self.parts], self.n_trials)
        n_units = blocks.shape[1]
        return blocks if self.n_trials * n_units > _LARGE_VALUES else blocks[:, np.arange(n_units)]

    def describe(self, start: Seconds, stop: Seconds) -> str:
        sentences = dict.fromkeys(
            part.time_course.describe(part.of_trials(start), part.of_trials(stop))
            for part in self.parts[:_DESCRIBED_PARTS]
        )
        return " Next part: ".join(sentences)


def side_by_side(time_courses: Sequence[TimeCourse], n_trials: int) -> TimeCourse:
    """Planes or probes that were recorded in the same trials."""
    if len(time_courses) == 1:
        return time_courses[0]
    return _SameTrials([Part(each, slice(None)) for each in time_courses], n_trials)


class _SameTrials(SideBySide):
    def join(self, means: list[FloatArray]) -> FloatArray:
        return np.hstack(means)


@dataclass(frozen=True)
class _Blocks:
    """Responses of many sessions, without storing the NaN of each unit's other sessions."""

    means: list[FloatArray]
    trials: list[slice]
    n_trials: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.n_trials, sum(block.shape[1] for block in self.means)

    @functools.cached_property
    def digest(self) -> str:
        return digest(*self.means, [(trials.start, trials.stop) for trials in self.trials])

    def __getitem__(self, index: tuple[slice, IntArray]) -> FloatArray:
        units = np.arange(self.shape[1])[index[1]]
        values = np.full((self.n_trials, len(units)), np.nan, np.result_type(*self.means))
        first = 0
        for block, trials in zip(self.means, self.trials, strict=True):
            is_inside = (units >= first) & (units < first + block.shape[1])
            values[trials, is_inside] = block[:, units[is_inside] - first]
            first += block.shape[1]
        return values[index[0]]
