"""The brain's side of RSA: a similarity matrix for each subject and area."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from whatwhere._storage.hashing import digest
from whatwhere._storage.memory import Budget
from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray, generator
from whatwhere._utils.errors import InputError, some
from whatwhere.comparison.dependence import Dependence
from whatwhere.comparison.strata import stimulus_strata
from whatwhere.datasets.dataset import Dataset, Matrix, Recording
from whatwhere.stats import design
from whatwhere.stats.crossnobis import MIN_FOLDS, folds_of, in_enough_folds
from whatwhere.stats.distance import CORRELATION, CROSSNOBIS, padded, trial_similarity
from whatwhere.stats.held_out import LayerScores
from whatwhere.stats.repeats import mean_by_stimulus, varying_units
from whatwhere.stats.similarity import MIN_UNITS, above_diagonal
from whatwhere.stats.ties import rejoin_ties

MAX_STIMULI = 1000
"""More stimuli than this are scored in disjoint subsets."""
SUBSET_STIMULI = 250
_BYTES_PER_RESPONSE = 12
_BYTES_PER_WHITENED_RESPONSE = 64

type _RawMatrix = tuple[int, IntArray, FloatArray]
"""A subset's number, the (n_seen,) positions in it that a subject saw, and their matrix."""


@dataclass(frozen=True)
class SubsetMatrix:
    """An area's matrix within one subset of the stimuli."""

    present: BoolArray
    """(n_in_subset,)"""
    similarity: FloatArray
    """(n_present, n_present), NaN for a missing pair."""

    def padded(self) -> FloatArray:
        """(n_in_subset, n_in_subset), NaN for the stimuli that are not present."""
        return padded(self.similarity, np.flatnonzero(self.present), len(self.present))


@dataclass(frozen=True)
class SubjectArea:
    """One area of one subject."""

    subject: str
    area: str
    matrices: dict[int, SubsetMatrix]
    """By the number of the subset, rising."""
    recording: Recording | None
    """None if the matrix came ready-made."""
    units: IntArray
    """(n_units,) Those in use; none if the matrix came ready-made."""

    @property
    def n_stimuli(self) -> int:
        return sum(len(matrix.similarity) for matrix in self.matrices.values())

    @property
    def first_subset(self) -> int:
        return min(self.matrices)

    @property
    def place(self) -> tuple[str, str]:
        return self.subject, self.area

    def average(self, by_subset: Sequence[LayerScores]) -> LayerScores:
        """Join the scores of its matrices, each weighted by its stimuli."""
        weights = [len(matrix.similarity) for matrix in self.matrices.values()]
        return LayerScores.average(by_subset, weights)


class BrainMatrices:
    """The matrices of a data set's subjects and areas, with notes on what was left out.

    They are of the `scored` stimuli, given by their rising numbers; by default of all.
    """

    def __init__(
        self,
        dataset: Dataset,
        dependence: Dependence,
        seed: int,
        budget: Budget,
        distance: str = CORRELATION,
        scored: IntArray | None = None,
    ) -> None:
        self.dataset = dataset
        self.dependence = dependence
        self.seed = seed
        self.distance = distance
        self.notes: list[str] = []
        self.strata = stimulus_strata(dataset)
        if scored is None:
            scored = np.arange(len(dataset.stimuli))
        self.subsets = subsets_of(scored, dependence, self.strata, seed)
        """The rising numbers of the stimuli in each subset."""
        if len(self.subsets) > 1:
            self.notes.append(
                f"The {len(scored):,} stimuli are scored in {len(self.subsets)} disjoint subsets, "
                "and the scores averaged."
            )
        n_bytes = _BYTES_PER_RESPONSE
        self._runs: dict[str, IntArray | None] = {}
        if distance == CROSSNOBIS:
            self._runs = crossnobis_runs(dataset)
            n_bytes += _BYTES_PER_WHITENED_RESPONSE // len(self.subsets)
        budget.require(n_bytes * _largest_area(dataset), "RSA on the largest area")
        self.subject_areas = list(self._subject_areas())
        if not self.subject_areas:
            reasons = " ".join(self.notes[-3:])
            raise InputError(f"{dataset.name} has nothing to score. {reasons}".strip())

    @property
    def areas(self) -> list[str]:
        """Those that some subject has a matrix of."""
        return list(dict.fromkeys(subject_area.area for subject_area in self.subject_areas))

    def in_area(self, area: str) -> list[SubjectArea]:
        return [subject_area for subject_area in self.subject_areas if subject_area.area == area]

    def runs(self, subject: str) -> IntArray | None:
        """(n_trials,) The runs that crossnobis is cross-validated over. None for repeats."""
        return self._runs.get(subject)

    def fold_names(self) -> list[str]:
        """What crossnobis is cross-validated over: "runs", "repeats", or both among subjects."""
        return sorted({"repeats" if run is None else "runs" for run in self._runs.values()})

    def stimuli(self, subject_area: SubjectArea, subset: int) -> IntArray:
        """(n_present,) The data set's numbers of the stimuli in one matrix."""
        return self.subsets[subset][subject_area.matrices[subset].present]

    def mean_responses(self, subject_area: SubjectArea, subset: int) -> FloatArray:
        """(n_present, n_units) What one matrix was made from. Not for a ready-made one."""
        return self.all_means(subject_area)[self.stimuli(subject_area, subset)]

    def all_means(self, subject_area: SubjectArea) -> FloatArray:
        """(n_stimuli, n_units) The mean response to each of the data set's stimuli, or NaN."""
        assert subject_area.recording is not None
        return self._means(subject_area.recording, subject_area.units)

    def trials_by_subset(self, recording: Recording) -> Iterator[tuple[int, BoolArray, IntArray]]:
        """Yield a subset's number, which trials are in it, and their stimuli's positions in it."""
        for subset, stimuli in enumerate(self.subsets):
            inside = np.isin(recording.stimulus, stimuli)
            if inside.any():
                yield subset, inside, np.searchsorted(stimuli, recording.stimulus[inside])

    def digest(self) -> str:
        of_matrices = [
            digest(entry.subject, entry.area, subset, matrix.present, matrix.similarity)
            for entry in self.subject_areas
            for subset, matrix in entry.matrices.items()
        ]
        return digest(*self.subsets, self.strata, *of_matrices)

    def _subject_areas(self) -> Iterator[SubjectArea]:
        for area in self.dataset.areas:
            for name, subject in self.dataset.subjects.items():
                if area not in subject.areas:
                    continue
                label = f"{name} {area}"
                if isinstance(subject, Recording):
                    recording = subject
                    units = self._varying_units(label, subject, subject.areas[area])
                    if len(units) < MIN_UNITS:
                        self.notes.append(
                            f"{label} is left out: RSA needs {MIN_UNITS} units that vary."
                        )
                        continue
                    raw = self._recorded_matrices(subject, units, self.runs(name))
                else:
                    recording = None
                    units = np.empty(0, int)
                    raw = self._ready_matrices(subject.areas[area])
                matrices = self._usable_matrices(label, raw)
                if matrices:
                    yield SubjectArea(name, area, matrices, recording, units)

    def _means(self, recording: Recording, units: IntArray) -> FloatArray:
        """(n_stimuli, n_units) The mean over repeats."""
        responses = recording.responses[:, units]
        return mean_by_stimulus(responses, recording.stimulus, len(self.dataset.stimuli))

    def _varying_units(self, label: str, recording: Recording, units: IntArray) -> IntArray:
        varies = varying_units(self._means(recording, units))
        if not varies.all():
            self.notes.append(
                f"{label}: {np.sum(~varies):,} constant or missing units are left out."
            )
        return units[varies]

    def _recorded_matrices(
        self, recording: Recording, units: IntArray, run: IntArray | None
    ) -> Iterator[_RawMatrix]:
        responses = recording.responses[:, units]
        for subset, inside, positions in self.trials_by_subset(recording):
            seen, similarity = trial_similarity(
                responses[inside],
                positions,
                len(self.subsets[subset]),
                self.distance,
                None if run is None else run[inside],
            )
            if len(seen):
                yield subset, seen, similarity

    def _ready_matrices(self, matrix: Matrix) -> Iterator[_RawMatrix]:
        for subset, stimuli in enumerate(self.subsets):
            inside = np.isin(matrix.stimuli, stimuli)
            seen = np.searchsorted(stimuli, matrix.stimuli[inside])
            yield subset, seen, rejoin_ties(matrix.similarity[np.ix_(inside, inside)])

    def _usable_matrices(self, label: str, raw: Iterable[_RawMatrix]) -> dict[int, SubsetMatrix]:
        """Drop the stimuli with no similarity to any other, then the matrices too small or flat."""
        matrices = {}
        n_stimuli_lost = 0
        n_pairs_lost = 0
        for subset, seen, matrix in raw:
            off_diagonal = ~np.eye(len(seen), dtype=bool)
            kept = (np.isfinite(matrix) & off_diagonal).any(axis=1)
            similarity = matrix[np.ix_(kept, kept)]
            pairs = above_diagonal(similarity)
            known = pairs[np.isfinite(pairs)]
            n_stimuli_lost += len(seen) - len(similarity)
            n_pairs_lost += len(pairs) - len(known)
            if len(similarity) >= design.MIN_FOR_SCORE and np.ptp(known) > 0:
                present = np.zeros(len(self.subsets[subset]), bool)
                present[seen[kept]] = True
                matrices[subset] = SubsetMatrix(present, similarity)
        is_crossnobis = self.distance == CROSSNOBIS
        if not matrices:
            need = f"RSA needs {design.MIN_FOR_SCORE} stimuli whose similarities differ"
            if is_crossnobis:
                need += ", and crossnobis needs responses that vary between their runs or repeats"
            self.notes.append(f"{label} is left out: {need}.")
            return matrices
        if n_stimuli_lost:
            lack = "only one run or repeat" if is_crossnobis else "no similarity to any other"
            self.notes.append(f"{label}: {n_stimuli_lost:,} stimuli with {lack} are left out.")
        if n_pairs_lost:
            self.notes.append(f"{label}: {n_pairs_lost:,} pairs with no similarity are left out.")
        return matrices


def subsets_of(
    stimuli: IntArray, dependence: Dependence, strata: IntArray, seed: int
) -> list[IntArray]:
    """Split the rising numbers of many `stimuli` into subsets. `strata` is of all stimuli."""
    if len(stimuli) <= MAX_STIMULI:
        return [stimuli]
    if dependence.timeline is not None:
        order = dependence.timeline.in_order(stimuli)
        size = MAX_STIMULI
    else:
        # Stratum by stratum, and shuffled within each.
        shuffle = generator(seed, "subsets").random(len(stimuli))
        order = stimuli[np.argsort(strata[stimuli] + shuffle)]
        size = SUBSET_STIMULI
    return [np.sort(part) for part in np.array_split(order, math.ceil(len(stimuli) / size))]


def require_responses(dataset: Dataset, distance: str) -> None:
    """Refuse a choice of distance for matrices that came ready-made."""
    ready = [name for name, found in dataset.subjects.items() if not isinstance(found, Recording)]
    if ready and distance != CORRELATION:
        raise InputError(
            f"The distance '{distance}' is worked out from responses, but there are only ready "
            f"matrices for {some(ready)}. Leave the distance out, to use them as they are."
        )


def trial_runs(recording: Recording) -> IntArray | None:
    """(n_trials,) Each trial's run, from 0. None unless the trials table names two or more."""
    trials = recording.trials
    shown = recording.stimulus >= 0
    if "run" not in trials:
        return None
    unnamed = (trials["run"].isna() | (trials["run"].astype(str) == "")).to_numpy()[shown]
    if unnamed.all():
        return None
    if unnamed.any():
        raise InputError(
            f"{unnamed.sum():,} of {len(unnamed):,} trials have no `run`, and crossnobis needs that "
            "of each. Fill the column in, or remove it to cross-validate over repeats."
        )
    # Runs are often numbered afresh in each session.
    columns = [column for column in ("session", "run") if column in trials]
    run = trials.groupby(columns, sort=False, dropna=False).ngroup().to_numpy()
    return run if len(np.unique(run[shown])) > 1 else None


def crossnobis_runs(dataset: Dataset) -> dict[str, IntArray | None]:
    """Give each subject's `trial_runs`, if any subject has something to cross-validate over."""
    runs = {}
    has_folds = False
    for name, recording in dataset.subjects.items():
        if isinstance(recording, Recording):
            runs[name] = trial_runs(recording)
            fold = folds_of(recording.stimulus, runs[name])
            has_folds |= bool(in_enough_folds(recording.stimulus, fold, MIN_FOLDS).any())
    if not has_folds:
        has_runs = any(run is not None for run in runs.values())
        lack = "comes in more than one run" if has_runs else "is repeated"
        raise InputError(
            f"Crossnobis needs each stimulus in {MIN_FOLDS} or more runs (or else repeats), but no "
            f"stimulus of {dataset.name} {lack}. Give the single trials, or use the distance "
            "'euclidean' or 'correlation'."
        )
    return runs


def _largest_area(dataset: Dataset) -> int:
    """Count the responses, trials times units, of the area that has most."""
    sizes = [0]
    for subject in dataset.subjects.values():
        if isinstance(subject, Recording):
            n_trials = subject.responses.shape[0]
            sizes += [n_trials * len(units) for units in subject.areas.values()]
    return max(sizes)
