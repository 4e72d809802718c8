"""Whether stimuli may be treated as independent, or are tied together by a movie or by drift.

docs/statistics.md gives the reasons for each step.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest
from whatwhere._utils.arrays import FloatArray, IntArray, generator
from whatwhere._utils.errors import some
from whatwhere.comparison import appearance
from whatwhere.datasets.dataset import Dataset, Recording, responses_digest
from whatwhere.features.given import GivenFeatures
from whatwhere.features.source import FeatureSource
from whatwhere.stats import design, drift
from whatwhere.stats.neighbours import chain_strength, closeness, matrices_agree, seam_strength
from whatwhere.stats.repeats import repeat_numbers

_MIN_STIMULI = 8
_N_RUNS = 8
_RUN_LENGTH = 24
_MAX_REPEATS = 10
_MAX_TRIALS = 1600
_MAX_UNITS = 400
_NOISE_Z = 3.3


@dataclass(frozen=True)
class Timeline:
    """The stimuli in time, for contiguous splits and the shift null."""

    clip: IntArray
    """(n_stimuli,) Blocks of the same clip share a number."""
    time: IntArray
    """(n_stimuli,) Each stimulus's place, from 0."""

    @classmethod
    def of_one_clip(cls, order: IntArray) -> Timeline:
        return cls(np.zeros(len(order), int), np.argsort(order))

    def in_order(self, stimuli: IntArray) -> IntArray:
        return stimuli[np.argsort(self.time[stimuli])]

    def design(self, blocks: IntArray, seen: Iterable[IntArray]) -> design.MovieDesign:
        """For these `blocks`. The shifts fit the longest clip in each of the `seen` sets."""
        reach = design.max_shift([int(np.bincount(self.clip[stimuli]).max()) for stimuli in seen])
        return design.MovieDesign(self.clip[blocks], self.time[blocks], reach)


@dataclass(frozen=True)
class Dependence:
    """What ties the stimuli together. By default, nothing."""

    timeline: Timeline | None = None
    drift: bool = False
    """Whether drift or carry-over can pass for tuning. With no timeline, no null allows for it."""
    notes: tuple[str, ...] = ()

    @property
    def movie(self) -> bool:
        return self.timeline is not None and not self.drift

    @property
    def testable(self) -> bool:
        return self.timeline is not None or not self.drift

    def settings(self) -> dict[str, object]:
        return {"movie": self.movie, "drift": self.drift, "contiguous": self.timeline is not None}


class _Schedule:
    """The order of one subject's trials."""

    def __init__(self, name: str, recording: Recording) -> None:
        self.name = name
        self.recording = recording
        rows = np.flatnonzero(recording.stimulus >= 0)
        shown = recording.stimulus[rows]
        repeat = repeat_numbers(shown)
        self.order: IntArray = shown[repeat == 0]
        """The stimuli, as first presented."""
        counts = np.bincount(shown)[self.order]
        n_repeats = min(int(np.median(counts)), _MAX_REPEATS) if len(counts) else 1
        table = np.zeros((n_repeats, shown.max(initial=0) + 1), int)
        early = repeat < n_repeats
        table[repeat[early], shown[early]] = rows[early]
        self.times: IntArray = table[:, self.order[counts >= n_repeats]]
        """(n_repeats, n_stimuli) The rows of the repeats that most stimuli have."""

    @property
    def is_fixed(self) -> bool:
        """Whether stimuli keep their neighbours: one order each time, or repeats in a row."""
        if len(self.times) < 2:
            return False
        places = np.argsort(np.argsort(self.times[1:], axis=1), axis=1)
        return bool(np.mean(np.abs(np.diff(places, axis=1)) == 1) > 0.5)

    @property
    def is_shuffled(self) -> bool:
        """Whether the repeats show that the order was drawn afresh, and not in blocks."""
        if len(self.times) < 2 or self.is_fixed:
            return False
        shown = self.recording.stimulus
        by_stimulus = np.argsort(shown[self.times[0]])
        times = self.times[:, by_stimulus[_runs(len(by_stimulus))]]
        rng = generator(0, "order")
        repeat_in_time = np.argsort(self.times, axis=None) // len(by_stimulus)
        if np.mean(np.diff(repeat_in_time) < 0) > 0.1:
            # Where repeats interleave, an early first one makes for an early second one in any
            # order. Numbering them at random undoes that.
            times = rng.permuted(times, axis=0)
        near = [closeness(repeat, len(shown)) for repeat in times]
        return not matrices_agree(np.sum(near[0::2], axis=0), np.sum(near[1::2], axis=0), 100, rng)

    def closeness(self, stimuli: IntArray) -> FloatArray:
        """(n, n): how near in time these stimuli were shown, over all repeats."""
        total = np.zeros((len(stimuli), len(stimuli)))
        shown = self.recording.stimulus
        for times in self.times:
            _, places, columns = np.intersect1d(stimuli, shown[times], return_indices=True)
            total[np.ix_(places, places)] += closeness(times[columns], len(shown))
        return total

    def drift_evidence(self) -> dict[str, np.ndarray]:
        """The "noise" dependence between trials, and the log odds of drift "in_means"."""
        units = np.unique(np.concatenate(list(self.recording.areas.values())))
        units = units[_runs(len(units), _MAX_UNITS // _N_RUNS)]

        def measure() -> dict[str, np.ndarray]:
            rng = generator(0, "drift")
            repeats = drift.standardised(self.recording.responses[:, units])[self.times]
            if not repeats.size:
                return {"noise": np.zeros(len(drift.WINDOWS)), "in_means": np.array([-np.inf])}
            first = slice(_MAX_TRIALS // len(repeats))
            return {
                "noise": drift.noise_dependence(repeats[:, first], self.times[:, first], rng),
                "in_means": np.array([drift.drift_in_means(repeats, self.times, rng)]),
            }

        key = digest("drift-1", responses_digest(self.recording.responses), units, self.times)
        return Cache().arrays(key, measure)


def _runs(n: int, length: int = _RUN_LENGTH) -> IntArray:
    """All of range(n), or, where that is many, a few evenly spread runs of consecutive numbers."""
    if n <= _N_RUNS * length:
        return np.arange(n)
    starts = np.linspace(0, n - length, _N_RUNS).astype(int)
    return (starts[:, None] + np.arange(length)).ravel()


def measure_dependence(dataset: Dataset, sources: Sequence[FeatureSource] = ()) -> Dependence:
    """Read from the frame ranges, or measure from the stimuli, the trials' order and the responses.

    The models' features stand in for missing pixels, and may show kinds that the pixels do not.
    """
    declared = _declared_movie(dataset)
    if declared is not None:
        return Dependence(declared)
    schedules = [
        _Schedule(name, subject)
        for name, subject in dataset.subjects.items()
        if isinstance(subject, Recording)
    ]
    schedules = [schedule for schedule in schedules if schedule.times.shape[1] >= _MIN_STIMULI]
    ordered = [schedule for schedule in schedules if not schedule.is_shuffled]
    if len(dataset.stimuli) < _MIN_STIMULI or (schedules and not ordered):
        return Dependence()
    ordered.sort(key=lambda schedule: -len(schedule.order))
    measured = _measured_movie(dataset, ordered, sources)
    if measured is not None:
        note = (
            "Each stimulus follows on from the one before it, so they are scored as one movie. If "
            "they were shown in a shuffled order, give the single trials in that order."
        )
        return Dependence(measured, notes=(note,))
    return _measured_drift(dataset, ordered, sources)


def _declared_movie(dataset: Dataset) -> Timeline | None:
    """Where frame ranges say that some stimuli are stretches of the same clip."""
    blocks = [stimulus.name for stimulus in dataset.stimuli if stimulus.stop is not None]
    if len(set(blocks)) == len(blocks):
        return None
    names = [stimulus.name for stimulus in dataset.stimuli]
    _, first_block, clip = np.unique(names, return_index=True, return_inverse=True)
    starts = np.array([stimulus.start for stimulus in dataset.stimuli])
    order = np.lexsort((starts, first_block[clip]))
    return Timeline(clip, np.argsort(order))


def _joint_order(schedules: Sequence[_Schedule], n_stimuli: int) -> IntArray:
    """All stimuli as the first subject saw them, then those of the next, and so on."""
    listed = np.concatenate([*(schedule.order for schedule in schedules), np.arange(n_stimuli)])
    return listed[np.sort(np.unique(listed, return_index=True)[1])]


def _measured_movie(
    dataset: Dataset, schedules: Sequence[_Schedule], sources: Sequence[FeatureSource]
) -> Timeline | None:
    """Where the stimuli form a chain, in the order of their names or in that of the trials."""
    n = len(dataset.stimuli)
    orders = [np.arange(n)]
    presented = _joint_order(schedules, n)
    if not np.array_equal(presented, orders[0]):
        orders.append(presented)
    strengths = [_chain_strength(dataset, order, sources) for order in orders]
    if not any(strengths):
        return None
    return Timeline.of_one_clip(orders[int(np.argmax(strengths))])


def _chain_strength(dataset: Dataset, order: IntArray, sources: Sequence[FeatureSource]) -> float:
    sample, places = np.unique(order[_runs(len(order))], return_inverse=True)
    runs = places.reshape(1 if len(sample) == len(order) else _N_RUNS, -1)
    ends = appearance.thumbnails([dataset.stimuli[index] for index in sample.tolist()])
    if ends is not None:
        of_frames = chain_strength(appearance.pixel_distances(ends), runs)
        return max(of_frames, seam_strength(ends[:, 0], ends[:, 1], runs))
    strengths = [
        chain_strength(distances, runs)
        for source in sources
        if isinstance(source, GivenFeatures)
        for distances in appearance.feature_distances(source, dataset.stimuli, sample)
    ]
    return max(strengths, default=0.0)


def _measured_drift(
    dataset: Dataset, schedules: Sequence[_Schedule], sources: Sequence[FeatureSource]
) -> Dependence:
    drifting = _drifting(schedules)
    if not drifting:
        return Dependence()
    if _alike_in_time(dataset, drifting, sources):
        cause = "similar stimuli come close together"
        # Shifts are no null here: a few blocks of kinds fit a trend best where they truly lie.
        timeline = None
    elif any(schedule.is_fixed for schedule in drifting):
        cause = "the stimuli come in the same order in every repeat, or their repeats in a row"
        timeline = _shared_timeline(dataset, schedules)
    else:
        return Dependence()

    if timeline is None:
        outcome = "No null is valid for this design, so there are no p-values, no intervals"
    else:
        outcome = "They are tested against shifts along that order, with no intervals"
    note = (
        f"The responses of {some([schedule.name for schedule in drifting])} drift or carry over "
        f"between neighbouring trials, and {cause}. Scores may reflect the order of trials, not "
        f"tuning. {outcome} and no estimated ceiling. If the rows are not in the order of "
        "presentation, give the single trials in that order."
    )
    return Dependence(timeline, drift=True, notes=(note,))


def _drifting(schedules: Sequence[_Schedule]) -> list[_Schedule]:
    """Those whose responses depend on time; or all, if only their evidence together shows it."""
    if not schedules:
        return []
    evidence = [schedule.drift_evidence() for schedule in schedules]
    noise = np.array([found["noise"] for found in evidence])
    if np.abs(noise.sum(axis=0)).max() > _NOISE_Z * np.sqrt(len(schedules)):
        return list(schedules)
    # Each further subject is another chance of a false alarm.
    penalty = 2 * np.log(len(schedules))
    return [
        schedule
        for schedule, found in zip(schedules, evidence, strict=True)
        if found["in_means"][0] > penalty or np.square(found["noise"]).max() > _NOISE_Z**2 + penalty
    ]


def _alike_in_time(
    dataset: Dataset, schedules: Sequence[_Schedule], sources: Sequence[FeatureSource]
) -> bool:
    """Whether stimuli that were shown close together look alike, or are alike to some model."""
    order = schedules[0].order
    sample = np.sort(order[_runs(len(order))])
    near = np.sum([schedule.closeness(sample) for schedule in schedules], axis=0)
    ends = appearance.thumbnails([dataset.stimuli[index] for index in sample.tolist()])
    views = itertools.chain(
        [] if ends is None else [appearance.pixel_distances(ends)],
        *(appearance.feature_distances(source, dataset.stimuli, sample) for source in sources),
    )
    rng = generator(0, "kinds")
    return any(matrices_agree(near, -distances, 1000, rng) for distances in views)


def _shared_timeline(dataset: Dataset, schedules: Sequence[_Schedule]) -> Timeline | None:
    """The one order of every repeat of every subject, if there is one and it is long enough."""
    n = len(dataset.stimuli)
    timeline = Timeline.of_one_clip(_joint_order(schedules, n))
    follows = [
        (np.diff(timeline.time[schedule.order]) > 0).all()
        and (len(schedule.times) == 1 or schedule.is_fixed)
        for schedule in schedules
    ]
    return timeline if all(follows) and n >= design.MIN_BLOCKS else None
