"""Representational similarity analysis."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest
from whatwhere._storage.memory import Budget
from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray, generator
from whatwhere._utils.errors import InputError, require_known, some
from whatwhere._utils.parallel import blas_map
from whatwhere._utils.progress import progress_bar
from whatwhere.comparison.rsa.brain_matrices import BrainMatrices, SubjectArea
from whatwhere.comparison.scores import AreaFacts, ModelScores
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.stimuli.collect import fingerprint
from whatwhere.features.source import FeatureSource
from whatwhere.features.stored import StoredLayer
from whatwhere.stats import design
from whatwhere.stats.held_out import LayerScores, with_mates
from whatwhere.stats.inference import Sampling
from whatwhere.stats.rank_correlation import METRICS, Ranks, rank, to_pearson
from whatwhere.stats.similarity import MIN_UNITS, Gram, above_diagonal, similarity_matrix
from whatwhere.stats.submatrix import score_folds, score_layers

_VERSION = 2
"""Raise this when a change alters the scores, so that cached ones are not used."""
_SHOWN_STIMULI = 200
_BYTES_PER_ENTRY = 24


class RSA:
    variant = "default"
    score_range = (-1.0, 1.0)

    def __init__(
        self, dataset: Dataset, *, metric: str | None, resample: str, seed: int, budget: Budget
    ) -> None:
        self.metric = metric or METRICS[0]
        require_known("metric", self.metric, METRICS)
        require_known("choice of what to resample", resample, ("stimuli", "units"))
        self._dataset = dataset
        self._stimuli = dataset.stimuli
        self._resample = resample
        self._seed = seed
        self._budget = budget
        self.stimuli_digest = fingerprint(dataset.stimuli)

    def prepare(self, sources: Sequence[FeatureSource]) -> None:
        brain = BrainMatrices(self._dataset, self.metric, self._seed, self._budget, sources)
        self._brain = brain
        self.dependence = brain.dependence
        self.notes = brain.notes
        self.data_digest = brain.digest()
        self._designs = [self._design(number) for number in range(len(brain.subsets))]
        self.areas = {
            area: self._facts(area) for area in dict.fromkeys(s.area for s in brain.sites)
        }
        self.settings: dict[str, object] = {
            **self.dependence.settings(),
            "resample": self._resample,
            "splits": design.N_SPLITS,
            "resamples": len(
                self._plan(brain.sites[0], next(iter(brain.sites[0].parts))).resamples
            ),
            "null_draws": self._designs[0].n_null if self.dependence.testable else 0,
            "subsets": len(brain.subsets),
        }

    def _design(self, number: int) -> design.IndependentDesign | design.MovieDesign:
        subset = self._brain.subsets[number]
        if self.dependence.timeline is not None:
            brain = self._brain
            seen = [
                brain.subsets[n][p.present] for site in brain.sites for n, p in site.parts.items()
            ]
            return self.dependence.timeline.design(subset, seen)
        return design.IndependentDesign(
            self._brain.groups[subset],
            generator(self._seed, "design", number),
            design.N_RESAMPLES,
            design.N_PERMUTATIONS,
        )

    def _plan(self, site: SubjectArea, number: int) -> design.Plan:
        plan = self._designs[number].plan(site.parts[number].present)
        return plan if self.dependence.testable else plan.without_draws()

    def _independent_stretches(self, site: SubjectArea) -> int:
        assert self.dependence.timeline is not None
        total = 0
        for number, part in site.parts.items():
            stimuli = self._brain.subsets[number][part.present]
            order = np.argsort(self.dependence.timeline.time[stimuli])
            total += design.independent_stretches(part.similarity[np.ix_(order, order)])
        return total

    def _facts(self, area: str) -> AreaFacts:
        sites = [site for site in self._brain.sites if site.area == area]
        for site in sites:
            self._note_limits(site)
        movie = self.dependence.timeline is not None
        if self._resample == "units":
            counts = [0 if site.units is None else len(site.units) for site in sites]
            if min(counts) < 4 * MIN_UNITS:
                raise InputError(
                    f"Resampling units needs the responses of {4 * MIN_UNITS} or more, which "
                    f"{area} lacks."
                )
            sampling = Sampling(min(counts), movie)
        elif movie:
            stretches = [self._independent_stretches(site) for site in sites]
            sampling = Sampling(int(np.median(stretches)), movie)
        else:
            sampling = Sampling(min(site.n_stimuli for site in sites), pairs=True)
        return AreaFacts([site.subject for site in sites], sampling, *self._brain.ceilings(area))

    def _note_limits(self, site: SubjectArea) -> None:
        plans = [self._plan(site, number) for number in site.parts]
        n = site.n_stimuli
        count = f"{site.subject} has {n} {'blocks' if self._brain.movie else 'stimuli'}"
        if n < design.MIN_FOR_HELD_OUT:
            note = (
                f"{count}, and a held-out score needs {design.MIN_FOR_HELD_OUT}: only the scores "
                "of single layers are given."
            )
        elif not self.dependence.testable:
            return
        elif self.dependence.timeline is not None and not any(
            len(plan.null_maps) for plan in plans
        ):
            note = (
                f"{count}, and the tests need {design.MIN_BLOCKS} in one clip: they are "
                "left empty. "
                "Smooth features score above zero on a movie whatever their content."
            )
        elif not any(len(plan.resamples) for plan in plans):
            note = (
                f"{count}, and intervals and contrasts need {design.MIN_FOR_INTERVAL}: they "
                "are left empty."
            )
        else:
            return
        if note not in self.notes:
            self.notes.append(note)

    def proportional(self, scores: FloatArray) -> FloatArray:
        return to_pearson(scores, self.metric)

    def _shown(self) -> tuple[int, np.ndarray]:
        """The subset, and the stimuli within it, of the models' matrices in the report."""
        number, part = next(iter(self._brain.sites[0].parts.items()))
        return number, np.flatnonzero(part.present)[:_SHOWN_STIMULI]

    def arrays(self) -> dict[str, np.ndarray]:
        """Each area's matrix: the mean over the subjects who saw the same stimuli as the first."""
        arrays = {}
        for area in self.areas:
            sites = [site for site in self._brain.sites if site.area == area]
            number, first = next(iter(sites[0].parts.items()))
            parts = [site.parts.get(number) for site in sites]
            alike = [p.similarity for p in parts if p and np.array_equal(p.present, first.present)]
            shown = np.stack([matrix[:_SHOWN_STIMULI, :_SHOWN_STIMULI] for matrix in alike])
            mean = np.ma.masked_invalid(shown).mean(axis=0).filled(np.nan)
            arrays[f"matrix/brain/{area}"] = mean.astype(np.float32)
        return arrays

    def evidence(self, source: FeatureSource) -> ModelScores:
        layers = [[source.key(n, self.stimuli_digest), source.pathway(n)] for n in source.layers]
        by_units = self._brain.sites if self._resample == "units" else []
        units = [
            digest(self._brain.mean_responses(site, n)) for site in by_units for n in site.parts
        ]
        timeline = self.dependence.timeline
        blocks = None if timeline is None else digest(timeline.clip, timeline.time)
        key = digest(
            "rsa",
            self.variant,
            _VERSION,
            layers,
            self.data_digest,
            units,
            blocks,
            self.metric,
            self._seed,
            self.settings,
        )
        return ModelScores.from_arrays(Cache().arrays(key, lambda: self._score(source).to_arrays()))

    def _grams(self, source: FeatureSource) -> tuple[dict[str, list[Gram]], list[str]]:
        """Of each layer that can be scored, in each subset; and notes on the others."""
        subsets = self._brain.subsets
        budget = source.budget
        grams = {}
        unusable = defaultdict(list)
        sizes = [len(subset) ** 2 for subset in subsets]
        budget.require(
            len(source.layers) * (8 * sum(sizes) + _BYTES_PER_ENTRY * max(sizes) // 2),
            f"RSA on {len(source.layers)} layers of {source.name}",
        )
        for name, stored in source.stored(self._stimuli, self.stimuli_digest):
            by_subset = _layer_grams(stored, subsets, budget)
            if by_subset is None:
                unusable[f"fewer than {MIN_UNITS} features, and not two categories"].append(name)
            elif not all(np.isfinite(gram.products).all() for gram in by_subset):
                unusable["values that are not finite"].append(name)
            elif any(_is_flat(gram.similarity()) for gram in by_subset):
                unusable["the same similarity for every pair of stimuli"].append(name)
            else:
                grams[name] = by_subset
        notes = [f"{some(names)} left out, for having {why}." for why, names in unusable.items()]
        if not grams:
            raise InputError(f"No layer of {source.name} can be scored: {' '.join(notes)}")
        return {name: grams[name] for name in source.layers if name in grams}, notes

    def _score(self, source: FeatureSource) -> ModelScores:
        grams, notes = self._grams(source)
        evidence = ModelScores.start(source, list(grams), notes)
        # Sites with the same stimuli share the ranks of the model's matrices.
        alike = defaultdict(list)
        for site in self._brain.sites:
            alike[tuple((n, part.present.tobytes()) for n, part in site.parts.items())].append(site)
        n_parts = sum(len(site.parts) for site in self._brain.sites)
        with progress_bar(f"Scoring {source.name}", n_parts) as progress:
            for sites in alike.values():
                scores: list[list[LayerScores]] = [[] for _ in sites]
                last = max(sites[0].parts)
                for number, part in sites[0].parts.items():
                    pairs = [
                        above_diagonal(by_subset[number].similarity(part.present))
                        for by_subset in grams.values()
                    ]
                    ranks = rank(np.nan_to_num(np.stack(pairs), copy=False))
                    for site, parts in zip(sites, scores, strict=True):
                        parts.append(self._score_part(ranks, site, number))
                        progress.update()
                        if number == last:
                            weights = [len(p.similarity) for p in site.parts.values()]
                            evidence.add(
                                (site.subject, site.area), LayerScores.average(parts, weights)
                            )
                            parts.clear()
        best = evidence.layers[
            int(np.nan_to_num(list(evidence.overall.values())).mean(axis=0).argmax())
        ]
        number, shown = self._shown()
        matrix = grams[best][number].similarity()[np.ix_(shown, shown)]
        evidence.arrays[f"matrix/{best}"] = matrix.astype(np.float32)
        return evidence

    def _score_part(self, ranks: Ranks, site: SubjectArea, number: int) -> LayerScores:
        part = site.parts[number]
        plan = self._plan(site, number)
        if self._resample == "stimuli" or not self.dependence.testable:
            return score_layers(ranks, part.similarity, part.present, plan, self.metric)
        rng = generator(self._seed, "units", site.subject, site.area)
        means = self._brain.mean_responses(site, number)

        def score(half: BoolArray) -> FloatArray:
            matrix = similarity_matrix(means[:, half])
            return score_folds(ranks, matrix, part.present, plan.folds, self.metric)

        halves = design.random_halves(np.zeros(means.shape[1], int), design.N_RESAMPLES // 2, rng)
        draws = with_mates(np.stack(blas_map(score, halves)))
        plan = replace(plan, resamples=plan.resamples[:0])
        scores = score_layers(ranks, part.similarity, part.present, plan, self.metric)
        return replace(scores, resampled=draws)


def _layer_grams(
    stored: StoredLayer, subsets: Sequence[IntArray], budget: Budget
) -> list[Gram] | None:
    """In each subset. None for a layer too narrow for a correlation, unless it is two categories."""
    if stored.n_features >= MIN_UNITS:
        with np.errstate(invalid="ignore", over="ignore"):
            return [
                Gram.from_chunks(stored.column_chunks(rows, budget), len(rows)) for rows in subsets
            ]
    values = stored.load().reshape(stored.shape[0], -1)
    patterns, category = np.unique(values, axis=0, return_inverse=True)
    if len(patterns) != 2:
        return None
    return [Gram.from_chunks([np.eye(2)[category[rows]]], len(rows)) for rows in subsets]


def _is_flat(matrix: FloatArray) -> bool:
    pairs = above_diagonal(matrix)
    return not np.fmax.reduce(pairs) > np.fmin.reduce(pairs)
