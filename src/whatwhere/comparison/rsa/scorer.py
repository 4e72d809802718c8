"""Scoring a model's layers by RSA, with held-out splits, resamples and null draws."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from whatwhere._storage.hashing import digest
from whatwhere._utils.arrays import BoolArray, FloatArray, generator
from whatwhere._utils.errors import InputError
from whatwhere._utils.parallel import blas_map
from whatwhere._utils.progress import progress_bar
from whatwhere.comparison.method import Job, Scorer
from whatwhere.comparison.rsa.brain_matrices import BrainMatrices, SubjectArea
from whatwhere.comparison.rsa.ceilings import area_ceilings
from whatwhere.comparison.rsa.layer_grams import layer_grams
from whatwhere.comparison.scores import AreaFacts, ModelScores
from whatwhere.datasets.dataset import Dataset
from whatwhere.stats import design
from whatwhere.stats.held_out import LayerScores, with_mates
from whatwhere.stats.inference import Sampling
from whatwhere.stats.rank_correlation import Ranks, rank, to_pearson
from whatwhere.stats.similarity import MIN_UNITS, Gram, above_diagonal, similarity_matrix
from whatwhere.stats.submatrix import score_folds, score_layers

if TYPE_CHECKING:
    from whatwhere.features.source import FeatureSource

_VERSION = 3
"""Raise this when a change alters the scores, so that cached ones are not used."""
_SHOWN_STIMULI = 200
"""The size of the matrices that are kept for the report."""
_MIN_UNITS_TO_RESAMPLE = 4 * MIN_UNITS


class RSAScorer(Scorer):
    """The brain's matrices, and one design of splits and draws that serves every model."""

    score_range = (-1.0, 1.0)

    def __init__(self, dataset: Dataset, job: Job, metric: str, resample: str) -> None:
        super().__init__(dataset, job)
        self.metric = metric
        self._resample = resample
        self.brain = BrainMatrices(dataset, job.dependence, job.seed, job.budget)
        self.notes += self.brain.notes
        self.responses_digest = self.brain.digest()
        self._designs = [self._design(subset) for subset in range(len(self.brain.subsets))]
        self.areas = {area: self._area_facts(area) for area in self.brain.areas}
        first = self.brain.subject_areas[0]
        self.settings = {
            "resample": resample,
            "splits": design.N_SPLITS,
            "resamples": len(self._plan(first, first.first_subset).resamples),
            "null_draws": self._designs[0].n_null if job.dependence.testable else 0,
            "subsets": len(self.brain.subsets),
        }
        self._brain_key = self._digest_brain_side()

    def score(self, source: FeatureSource) -> ModelScores:
        layers = [
            [source.key(layer, self.job.stimuli_digest), source.pathway(layer)]
            for layer in source.layers
        ]
        key = digest(self._brain_key, layers)
        arrays = self.job.cache.arrays(key, lambda: self._score_afresh(source).to_arrays())
        return ModelScores.from_arrays(arrays)

    def to_ratio_scale(self, scores: FloatArray) -> FloatArray:
        return to_pearson(scores, self.metric)

    def arrays(self) -> dict[str, np.ndarray]:
        """Give each area's matrix: the mean over the subjects who saw what the first one saw."""
        arrays = {}
        for area in self.areas:
            subject_areas = self.brain.in_area(area)
            subset = subject_areas[0].first_subset
            present = subject_areas[0].matrices[subset].present
            shown = []
            for subject_area in subject_areas:
                matrix = subject_area.matrices.get(subset)
                if matrix is not None and np.array_equal(matrix.present, present):
                    shown.append(matrix.similarity[:_SHOWN_STIMULI, :_SHOWN_STIMULI])
            mean = np.ma.masked_invalid(np.stack(shown)).mean(axis=0).filled(np.nan)
            arrays[f"matrix/brain/{area}"] = mean.astype(np.float32)
        return arrays

    # The brain's side

    def _design(self, subset: int) -> design.IndependentDesign | design.MovieDesign:
        stimuli = self.brain.subsets[subset]
        timeline = self.job.dependence.timeline
        if timeline is None:
            rng = generator(self.job.seed, "design", subset)
            strata = self.brain.strata[stimuli]
            return design.IndependentDesign(strata, rng, design.N_RESAMPLES, design.N_PERMUTATIONS)
        seen = [
            self.brain.stimuli(subject_area, any_subset)
            for subject_area in self.brain.subject_areas
            for any_subset in subject_area.matrices
        ]
        return timeline.design(stimuli, seen)

    def _plan(self, subject_area: SubjectArea, subset: int) -> design.Plan:
        plan = self._designs[subset].plan(subject_area.matrices[subset].present)
        return plan if self.job.dependence.testable else plan.without_draws()

    def _area_facts(self, area: str) -> AreaFacts:
        subject_areas = self.brain.in_area(area)
        for subject_area in subject_areas:
            self.notes += self._notes_on_size(subject_area)
        sampling = self._sampling(subject_areas)
        ceilings = area_ceilings(self.brain, area, self.metric, self.job.cache)
        self.notes += ceilings.notes
        subjects = [subject_area.subject for subject_area in subject_areas]
        return AreaFacts(subjects, sampling, ceilings.kind, ceilings.by_subject, ceilings.upper)

    def _sampling(self, subject_areas: list[SubjectArea]) -> Sampling:
        is_contiguous = self.job.dependence.timeline is not None
        if self._resample == "units":
            n_units = min(len(subject_area.units) for subject_area in subject_areas)
            if n_units < _MIN_UNITS_TO_RESAMPLE:
                raise InputError(
                    f"Resampling units needs the responses of {_MIN_UNITS_TO_RESAMPLE} or more, "
                    f"which {subject_areas[0].area} lacks."
                )
            return Sampling(n_units, is_contiguous)
        if is_contiguous:
            counts = [self._count_stretches(subject_area) for subject_area in subject_areas]
            return Sampling(int(np.median(counts)), movie=True)
        return Sampling(min(subject_area.n_stimuli for subject_area in subject_areas), pairs=True)

    def _count_stretches(self, subject_area: SubjectArea) -> int:
        """Count the stretches of a movie that are as good as independent."""
        timeline = self.job.dependence.timeline
        assert timeline is not None
        count = 0
        for subset, matrix in subject_area.matrices.items():
            order = np.argsort(timeline.time[self.brain.stimuli(subject_area, subset)])
            count += design.independent_stretches(matrix.similarity[np.ix_(order, order)])
        return count

    def _notes_on_size(self, subject_area: SubjectArea) -> Iterator[str]:
        """Say what a subject has too few stimuli for."""
        dependence = self.job.dependence
        noun = "blocks" if dependence.movie else "stimuli"
        has = f"{subject_area.subject} has {subject_area.n_stimuli} {noun}"
        if subject_area.n_stimuli < design.MIN_FOR_HELD_OUT:
            yield (
                f"{has}, and a held-out score needs {design.MIN_FOR_HELD_OUT}: only the scores "
                "of single layers are given."
            )
            return
        if not dependence.testable:
            return
        plans = [self._plan(subject_area, subset) for subset in subject_area.matrices]
        if dependence.timeline is not None and not any(len(plan.null_maps) for plan in plans):
            yield (
                f"{has}, and the tests need {design.MIN_BLOCKS} in one clip: they are left empty. "
                "Smooth features score above zero on a movie whatever their content."
            )
        elif not any(len(plan.resamples) for plan in plans):
            yield (
                f"{has}, and intervals and contrasts need {design.MIN_FOR_INTERVAL}: they are "
                "left empty."
            )

    def _digest_brain_side(self) -> str:
        """Digest all that a model's scores depend on, but for the model."""
        of_units = []
        if self._resample == "units":
            for subject_area in self.brain.subject_areas:
                for subset in subject_area.matrices:
                    of_units.append(digest(self.brain.mean_responses(subject_area, subset)))
        timeline = self.job.dependence.timeline
        of_timeline = None if timeline is None else digest(timeline.clip, timeline.time)
        return digest(
            f"{type(self).__module__}.{type(self).__qualname__}",
            _VERSION,
            self.responses_digest,
            of_units,
            of_timeline,
            self.job.dependence.settings(),
            self.metric,
            self.job.seed,
            self.settings,
        )

    # The model's side

    def _grams(self, source: FeatureSource) -> tuple[dict[str, list[Gram]], list[str]]:
        stimuli = self.dataset.stimuli
        return layer_grams(source, stimuli, self.job.stimuli_digest, self.brain.subsets)

    def _score_afresh(self, source: FeatureSource) -> ModelScores:
        grams, notes = self._grams(source)
        scores = ModelScores.empty(source, list(grams), notes)
        n_matrices = sum(len(entry.matrices) for entry in self.brain.subject_areas)
        with progress_bar(f"Scoring {source.name}", n_matrices) as progress:
            # Each area is reduced to its best layers as soon as it is whole, to free its draws.
            by_subset = defaultdict(list)
            for subject_area, subset, ranks in self._ranked_layers(grams):
                place = (subject_area.subject, subject_area.area)
                by_subset[place].append(self._score_subset(ranks, subject_area, subset))
                if subset == max(subject_area.matrices):
                    weights = [len(matrix.similarity) for matrix in subject_area.matrices.values()]
                    scores.add(place, LayerScores.average(by_subset.pop(place), weights))
                progress.update()

        mean_scores = np.nan_to_num(list(scores.overall.values())).mean(axis=0)
        best = scores.layers[int(mean_scores.argmax())]
        scores.arrays[f"matrix/{best}"] = self._matrix_to_show(grams[best])
        return scores

    def _ranked_layers(
        self, grams: dict[str, list[Gram]]
    ) -> Iterator[tuple[SubjectArea, int, Ranks]]:
        """Yield each brain matrix's owner and subset, with the layers' ranks on its stimuli."""
        # Ranking is costly, so areas with the same stimuli share it.
        by_stimuli = defaultdict(list)
        for subject_area in self.brain.subject_areas:
            matrices = subject_area.matrices
            key = tuple((subset, matrix.present.tobytes()) for subset, matrix in matrices.items())
            by_stimuli[key].append(subject_area)

        for subject_areas in by_stimuli.values():
            for subset, matrix in subject_areas[0].matrices.items():
                pairs = [
                    above_diagonal(layer[subset].similarity(matrix.present))
                    for layer in grams.values()
                ]
                ranks = rank(np.nan_to_num(np.stack(pairs), copy=False))  # (n_layers, n_pairs)
                for subject_area in subject_areas:
                    yield subject_area, subset, ranks

    def _score_subset(self, ranks: Ranks, subject_area: SubjectArea, subset: int) -> LayerScores:
        matrix = subject_area.matrices[subset]
        plan = self._plan(subject_area, subset)
        if self._resample == "stimuli" or not self.job.dependence.testable:
            return score_layers(ranks, matrix.similarity, matrix.present, plan, self.metric)

        means = self.brain.mean_responses(subject_area, subset)

        def score_half(units: BoolArray) -> FloatArray:
            similarity = similarity_matrix(means[:, units])
            return score_folds(ranks, similarity, matrix.present, plan.folds, self.metric)

        rng = generator(self.job.seed, "units", subject_area.subject, subject_area.area)
        one_stratum = np.zeros(means.shape[1], int)
        halves = design.random_halves(one_stratum, design.N_RESAMPLES // 2, rng)
        over_units = with_mates(np.stack(blas_map(score_half, halves)))
        no_resamples = replace(plan, resamples=plan.resamples[:0])
        scores = score_layers(ranks, matrix.similarity, matrix.present, no_resamples, self.metric)
        return replace(scores, resampled=over_units)

    def _matrix_to_show(self, grams: list[Gram]) -> FloatArray:
        """Give a layer's similarities among the stimuli of the first area's matrix."""
        first = self.brain.subject_areas[0]
        shown = np.flatnonzero(first.matrices[first.first_subset].present)[:_SHOWN_STIMULI]
        return grams[first.first_subset].similarity()[np.ix_(shown, shown)].astype(np.float32)
