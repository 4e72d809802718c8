"""The brain's side of RSA: a similarity matrix for each subject and area."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from whatwhere._storage.hashing import digest
from whatwhere._storage.memory import Budget
from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray, generator
from whatwhere._utils.errors import InputError
from whatwhere.comparison.dependence import Dependence
from whatwhere.comparison.strata import stimulus_strata
from whatwhere.datasets.dataset import Dataset, Matrix, Recording
from whatwhere.stats import design
from whatwhere.stats.repeats import mean_by_stimulus, varying_units
from whatwhere.stats.similarity import MIN_UNITS, above_diagonal, similarity_matrix
from whatwhere.stats.ties import rejoin_ties

MAX_STIMULI = 1000
"""More stimuli than this are scored in disjoint subsets."""
SUBSET_STIMULI = 250
_BYTES_PER_RESPONSE = 12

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
        matrix = np.full((len(self.present), len(self.present)), np.nan)
        matrix[np.ix_(self.present, self.present)] = self.similarity
        return matrix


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


class BrainMatrices:
    """The matrices of a data set's subjects and areas, with notes on what was left out."""

    def __init__(self, dataset: Dataset, dependence: Dependence, seed: int, budget: Budget) -> None:
        self.dataset = dataset
        self.dependence = dependence
        self.seed = seed
        self.notes: list[str] = []
        self.strata = stimulus_strata(dataset)
        self.subsets = self._split_into_subsets()
        """The rising numbers of the stimuli in each subset."""
        budget.require(_BYTES_PER_RESPONSE * _largest_area(dataset), "RSA on the largest area")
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

    def stimuli(self, subject_area: SubjectArea, subset: int) -> IntArray:
        """(n_present,) The data set's numbers of the stimuli in one matrix."""
        return self.subsets[subset][subject_area.matrices[subset].present]

    def mean_responses(self, subject_area: SubjectArea, subset: int) -> FloatArray:
        """(n_present, n_units) What one matrix was made from. Not for a ready-made one."""
        assert subject_area.recording is not None
        means = self._means(subject_area.recording, subject_area.units)
        return means[self.stimuli(subject_area, subset)]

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

    def _split_into_subsets(self) -> list[IntArray]:
        n_stimuli = len(self.dataset.stimuli)
        if n_stimuli <= MAX_STIMULI:
            return [np.arange(n_stimuli)]
        if self.dependence.timeline is not None:
            order = self.dependence.timeline.in_order(np.arange(n_stimuli))
            size = MAX_STIMULI
        else:
            # Stratum by stratum, and shuffled within each.
            order = np.argsort(self.strata + generator(self.seed, "subsets").random(n_stimuli))
            size = SUBSET_STIMULI
        subsets = [np.sort(part) for part in np.array_split(order, math.ceil(n_stimuli / size))]
        self.notes.append(
            f"The {n_stimuli:,} stimuli are scored in {len(subsets)} disjoint subsets, and the "
            "scores averaged."
        )
        return subsets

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
                    raw = self._recorded_matrices(subject, units)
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

    def _recorded_matrices(self, recording: Recording, units: IntArray) -> Iterator[_RawMatrix]:
        responses = recording.responses[:, units]
        for subset, inside, positions in self.trials_by_subset(recording):
            means = mean_by_stimulus(responses[inside], positions, len(self.subsets[subset]))
            seen = np.flatnonzero(~np.isnan(means).all(axis=1))
            if len(seen):
                yield subset, seen, similarity_matrix(means[seen])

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
        if not matrices:
            self.notes.append(
                f"{label} is left out: RSA needs {design.MIN_FOR_SCORE} stimuli whose "
                "similarities differ."
            )
            return matrices
        if n_stimuli_lost:
            self.notes.append(
                f"{label}: {n_stimuli_lost:,} stimuli with no similarity to any other are left out."
            )
        if n_pairs_lost:
            self.notes.append(f"{label}: {n_pairs_lost:,} pairs with no similarity are left out.")
        return matrices


def _largest_area(dataset: Dataset) -> int:
    """Count the responses, trials times units, of the area that has most."""
    sizes = [0]
    for subject in dataset.subjects.values():
        if isinstance(subject, Recording):
            n_trials = subject.responses.shape[0]
            sizes += [n_trials * len(units) for units in subject.areas.values()]
    return max(sizes)
