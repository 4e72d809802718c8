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
            means[np.flatnonzero(is_lost)[:, None], all_units[gaps.units]] = np.nan
        return means

    def describe(self, start: Seconds, stop: Seconds) -> str:
        is_lost = np.zeros(len(self.onsets), bool)
        for gaps in self.gaps:
            is_lost |= gaps.touch(self.onsets + start, self.onsets + stop)
        if not is_lost.any():
            return self.whole.describe(start, stop)
        return (
            f"{self.whole.describe(start, stop)} {is_lost.sum():,} windows reach into a time that "
            "is invalid, or in which some units were not observed; those responses are missing."
        )


@dataclass(frozen=True)
class Part:
    """Some units, and where their trials go among those of the whole."""

    time_course: TimeCourse
    rows: IntArray
    """(its trials,) -1 for one that is left out."""

    def of_trials(self, seconds: Seconds) -> Seconds:
        return np.asarray(seconds)[self.rows] if np.ndim(seconds) else seconds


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
        all_rows = np.arange(self.n_trials)
        if all(np.array_equal(part.rows, all_rows) for part in self.parts):
            return np.hstack(means)
        blocks = _Blocks(means, [part.rows for part in self.parts], self.n_trials)
        n_units = blocks.shape[1]
        return blocks if self.n_trials * n_units > _LARGE_VALUES else blocks[:, np.arange(n_units)]

    def describe(self, start: Seconds, stop: Seconds) -> str:
        first = self.parts[0]
        account = first.time_course.describe(first.of_trials(start), first.of_trials(stop))
        return f"{account} That is for the first of {len(self.parts)} planes, probes or sessions."


def side_by_side(time_courses: Sequence[TimeCourse], n_trials: int) -> TimeCourse:
    """Planes or probes that were recorded in the same trials."""
    if len(time_courses) == 1:
        return time_courses[0]
    return SideBySide([Part(each, np.arange(n_trials)) for each in time_courses], n_trials)


@dataclass(frozen=True)
class _Blocks:
    """Responses of many sessions, without storing NaN for the trials that a session lacks."""

    means: list[FloatArray]
    rows: list[IntArray]
    n_trials: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.n_trials, sum(block.shape[1] for block in self.means)

    @functools.cached_property
    def digest(self) -> str:
        return digest(*self.means, *self.rows)

    def __getitem__(self, index: tuple[slice, IntArray]) -> FloatArray:
        units = np.arange(self.shape[1])[index[1]]
        values = np.full((self.n_trials, len(units)), np.nan, np.result_type(*self.means))
        first = 0
        for block, rows in zip(self.means, self.rows, strict=True):
            is_inside = (units >= first) & (units < first + block.shape[1])
            is_used = rows >= 0
            values[np.ix_(rows[is_used], is_inside)] = block[
                np.ix_(is_used, units[is_inside] - first)
            ]
            first += block.shape[1]
        return values[index[0]]
