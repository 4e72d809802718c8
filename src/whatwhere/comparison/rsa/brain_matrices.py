"""The brain's side of RSA: a similarity matrix and a ceiling for each subject and area."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest
from whatwhere._storage.memory import Budget
from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray, generator
from whatwhere._utils.errors import InputError
from whatwhere._utils.vocabulary import BETWEEN_SUBJECTS, SPLIT_HALF
from whatwhere.comparison.dependence import measure_dependence
from whatwhere.datasets.dataset import Dataset, Matrix, Recording
from whatwhere.features.source import FeatureSource
from whatwhere.stats import ceiling, design
from whatwhere.stats.repeats import mean_by_stimulus, varying_units
from whatwhere.stats.similarity import MIN_UNITS, above_diagonal, similarity_matrix
from whatwhere.stats.ties import rejoin_ties

MAX_STIMULI = 1000
SUBSET_STIMULI = 250


@dataclass(frozen=True)
class SubsetMatrix:
    """An area's matrix within one subset of the stimuli."""

    present: BoolArray
    """(n_in_subset,)"""
    similarity: FloatArray
    """(n_present, n_present), NaN for a missing pair."""

    def padded(self) -> FloatArray:
        """(n_in_subset, n_in_subset), NaN for the stimuli that are not present."""
        matrix = np.full((len(self.present),) * 2, np.nan)
        matrix[np.ix_(self.present, self.present)] = self.similarity
        return matrix


@dataclass(frozen=True)
class SubjectArea:
    """One area of one subject."""

    subject: str
    area: str
    parts: dict[int, SubsetMatrix]
    """By subset."""
    units: IntArray | None
    """Those in use; None for a ready matrix."""

    @property
    def n_stimuli(self) -> int:
        return sum(len(part.similarity) for part in self.parts.values())


def stimulus_groups(dataset: Dataset) -> IntArray:
    """Stimuli that the same subjects saw share a number."""
    presence = np.zeros((len(dataset.subjects), len(dataset.stimuli) + 1), bool)
    for row, subject in zip(presence, dataset.subjects.values(), strict=True):
        if isinstance(subject, Recording):
            row[subject.stimulus] = True
        else:
            row[np.concatenate([matrix.stimuli for matrix in subject.areas.values()])] = True
    return design.strata(presence[:, :-1])


class BrainMatrices:
    def __init__(
        self,
        dataset: Dataset,
        metric: str,
        seed: int,
        budget: Budget,
        sources: Sequence[FeatureSource] = (),
    ) -> None:
        self.dataset = dataset
        self.metric = metric
        self.seed = seed
        self.groups = stimulus_groups(dataset)
        self.dependence = measure_dependence(dataset, sources)
        self.movie = self.dependence.movie
        self.notes = list(self.dependence.notes)
        self.subsets = self._subsets()
        largest = max(
            (
                s.responses.shape[0] * len(units)
                for s in dataset.subjects.values()
                if isinstance(s, Recording)
                for units in s.areas.values()
            ),
            default=0,
        )
        budget.require(12 * largest, "RSA on the largest area")
        self.sites = list(self._sites())
        if not self.sites:
            raise InputError(
                f"{dataset.name} has nothing to score. {' '.join(self.notes[-3:])}".strip()
            )

    def _subsets(self) -> list[IntArray]:
        n = len(self.dataset.stimuli)
        if n <= MAX_STIMULI:
            return [np.arange(n)]
        if self.dependence.timeline is not None:
            order = self.dependence.timeline.in_order(np.arange(n))
            size = MAX_STIMULI
        else:
            order = np.argsort(self.groups + generator(self.seed, "subsets").random(n))
            size = SUBSET_STIMULI
        subsets = [np.sort(part) for part in np.array_split(order, -(-n // size))]
        self.notes.append(
            f"The {n:,} stimuli are scored in {len(subsets)} disjoint subsets, and the "
            "scores averaged."
        )
        return subsets

    def _sites(self) -> Iterator[SubjectArea]:
        for area in self.dataset.areas:
            for name, subject in self.dataset.subjects.items():
                if area not in subject.areas:
                    continue
                if isinstance(subject, Recording):
                    units = self._usable_units(name, area, subject)
                    if len(units) < MIN_UNITS:
                        self.notes.append(
                            f"{name} {area} is left out: RSA needs {MIN_UNITS} units that vary."
                        )
                        continue
                    matrices = self._recorded_matrices(subject, units)
                else:
                    units, matrices = None, self._ready_matrices(subject.areas[area])
                if parts := self._parts(f"{name} {area}", matrices):
                    yield SubjectArea(name, area, parts, units)

    def _usable_units(self, name: str, area: str, recording: Recording) -> IntArray:
        units = recording.areas[area]
        means = mean_by_stimulus(
            recording.responses[:, units], recording.stimulus, len(self.dataset.stimuli)
        )
        varies = varying_units(means)
        if not varies.all():
            self.notes.append(
                f"{name} {area}: {np.sum(~varies):,} constant or missing units are left out."
            )
        return units[varies]

    def _trials_by_subset(self, recording: Recording) -> Iterator[tuple[int, BoolArray, IntArray]]:
        """Each subset's number, which trials are in it, and their stimuli counted within it."""
        for number, subset in enumerate(self.subsets):
            if (inside := np.isin(recording.stimulus, subset)).any():
                yield number, inside, np.searchsorted(subset, recording.stimulus[inside])

    def _recorded_matrices(
        self, recording: Recording, units: IntArray
    ) -> Iterator[tuple[int, IntArray, FloatArray]]:
        """Each subset's number, the stimuli recorded in it, and their matrix."""
        responses = recording.responses[:, units]
        for number, inside, stimulus in self._trials_by_subset(recording):
            means = mean_by_stimulus(responses[inside], stimulus, len(self.subsets[number]))
            if len(seen := np.flatnonzero(~np.isnan(means).all(axis=1))):
                yield number, seen, similarity_matrix(means[seen])

    def _ready_matrices(self, matrix: Matrix) -> Iterator[tuple[int, IntArray, FloatArray]]:
        for number, subset in enumerate(self.subsets):
            inside = np.isin(matrix.stimuli, subset)
            yield (
                number,
                np.searchsorted(subset, matrix.stimuli[inside]),
                rejoin_ties(matrix.similarity[np.ix_(inside, inside)]),
            )

    def _parts(
        self, label: str, matrices: Iterator[tuple[int, IntArray, FloatArray]]
    ) -> dict[int, SubsetMatrix]:
        parts = {}
        n_stimuli_lost = 0
        n_pairs_lost = 0
        for number, seen, matrix in matrices:
            kept = (np.isfinite(matrix) & ~np.eye(len(seen), dtype=bool)).any(axis=1)
            similarity = matrix[np.ix_(kept, kept)]
            pairs = above_diagonal(similarity)
            known = pairs[np.isfinite(pairs)]
            n_stimuli_lost += len(seen) - len(similarity)
            n_pairs_lost += len(pairs) - len(known)
            if len(similarity) >= design.MIN_FOR_SCORE and np.ptp(known) > 0:
                present = np.isin(np.arange(len(self.subsets[number])), seen[kept])
                parts[number] = SubsetMatrix(present, similarity)
        if not parts:
            self.notes.append(
                f"{label} is left out: RSA needs {design.MIN_FOR_SCORE} stimuli whose "
                "similarities differ."
            )
            return parts
        if n_stimuli_lost:
            self.notes.append(
                f"{label}: {n_stimuli_lost:,} stimuli with no similarity to any other are left out."
            )
        if n_pairs_lost:
            self.notes.append(f"{label}: {n_pairs_lost:,} pairs with no similarity are left out.")
        return parts

    def recording(self, site: SubjectArea) -> Recording | None:
        subject = self.dataset.subjects[site.subject]
        return subject if isinstance(subject, Recording) else None

    def mean_responses(self, site: SubjectArea, number: int) -> FloatArray:
        """(n_present, n_units) in one subset, for a site that is not a ready matrix."""
        recording = self.recording(site)
        assert recording is not None
        assert site.units is not None
        means = mean_by_stimulus(
            recording.responses[:, site.units], recording.stimulus, len(self.dataset.stimuli)
        )
        return means[self.subsets[number][site.parts[number].present]]

    def across_repeats(self, a: SubjectArea, b: SubjectArea) -> float:
        """One half of the repeats of `a` against the other half of `b`, in the same subject."""
        recording = self.recording(a)
        if recording is None or a.units is None or b.units is None:
            return np.nan
        if np.bincount(recording.stimulus[recording.stimulus >= 0]).max() < 2:
            return np.nan
        left = recording.responses[:, a.units]
        right = left if a is b else recording.responses[:, b.units]
        subsets = list(self._trials_by_subset(recording))

        def measure() -> dict[str, np.ndarray]:
            # Trials are put in an order of their own, so that the order of rows changes nothing.
            rng, scores = generator(self.seed, "repeats"), []
            for _, inside, stimulus in subsets:
                order = np.lexsort((np.nansum(left[inside], axis=1), stimulus))
                scores.append(
                    ceiling.split_half_agreement(
                        left[inside][order],
                        right[inside][order],
                        stimulus[order],
                        metric=self.metric,
                        rng=rng,
                        n_draws=max(5, ceiling.N_DRAWS // len(subsets)),
                    )
                )
            return {"agreement": np.array([ceiling.mean_of_known(scores)])}

        key = digest(
            "agreement-2", left, right, recording.stimulus, self.metric, self.seed, *self.subsets
        )
        return float(Cache().arrays(key, measure)["agreement"][0])

    def ceilings(self, area: str) -> tuple[str, dict[str, float]]:
        """The kind of ceiling that `area` allows, and its value for each subject that has one."""
        if self.dependence.drift:
            # Repeats, and subjects too, would agree on the order of trials alone.
            return "", {}
        sites = [site for site in self.sites if site.area == area]
        agreement = {site.subject: self.across_repeats(site, site) for site in sites}
        if not np.isnan(list(agreement.values())).all():
            kind = SPLIT_HALF
            values = {s: ceiling.split_half_ceiling(a, self.metric) for s, a in agreement.items()}
        elif len(sites) > 1:
            kind, values = BETWEEN_SUBJECTS, self._between_subjects(sites)
        else:
            self.notes.append("An area with neither repeats nor several subjects has no ceiling.")
            return "", {}
        for subject, value in values.items():
            if np.isnan(value) and kind == SPLIT_HALF:
                weak = (
                    f"halves of its repeats agree at {agreement[subject]:.2f}, below "
                    f"{ceiling.MIN_AGREEMENT}"
                )
                self.notes.append(
                    f"{subject} {area} has no ceiling: "
                    f"{'it has no repeats' if np.isnan(agreement[subject]) else weak}."
                )
        values = {subject: value for subject, value in values.items() if not np.isnan(value)}
        return kind if values else "", values

    def _between_subjects(self, sites: list[SubjectArea]) -> dict[str, float]:
        scores: dict[str, list[float]] = {site.subject: [] for site in sites}
        for number in range(len(self.subsets)):
            if len(sharing := [site for site in sites if number in site.parts]) > 1:
                matrices = [site.parts[number].padded() for site in sharing]
                for site, score in zip(
                    sharing, ceiling.between_subject_ceilings(matrices, self.metric), strict=True
                ):
                    scores[site.subject].append(score)
        values = {subject: ceiling.mean_of_known(found) for subject, found in scores.items()}
        if not ceiling.mean_of_known(list(values.values())) >= ceiling.MIN_BETWEEN_SUBJECTS:
            self.notes.append(
                f"{sites[0].area} has no ceiling: its subjects share too few stimuli, or "
                "do not agree."
            )
            return {}
        return values

    def digest(self) -> str:
        return digest(
            *self.subsets,
            self.groups,
            *(
                digest(site.subject, site.area, number, part.present, part.similarity)
                for site in self.sites
                for number, part in site.parts.items()
            ),
        )
