"""Representational similarity analysis."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from whatwhere.analysis.brain import Brain, Site, clip_numbers, movie_design
from whatwhere.analysis.evidence import AreaFacts, Evidence
from whatwhere.arrays import BoolArray, FloatArray, generator
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.stimuli import fingerprint
from whatwhere.errors import InputError, require_known, some
from whatwhere.features.source import FeatureSource
from whatwhere.parallel import blas_map
from whatwhere.progress import Progress
from whatwhere.stats import design
from whatwhere.stats.held_out import LayerScores, with_mates
from whatwhere.stats.inference import Sampling
from whatwhere.stats.rank_correlation import METRICS, Ranks, rank, to_pearson
from whatwhere.stats.similarity import MIN_UNITS, Gram, above_diagonal, similarity_matrix
from whatwhere.stats.submatrix import score_folds, score_layers
from whatwhere.storage.cache import Cache
from whatwhere.storage.hashing import digest
from whatwhere.storage.memory import Budget

_VERSION = 1
"""Raise this when a change alters the scores, so that cached ones are not used."""
_SHOWN_STIMULI = 200
_BYTES_PER_ENTRY = 24


class RSA:
    variant = "default"

    def __init__(
        self, dataset: Dataset, *, metric: str | None, resample: str, seed: int, budget: Budget
    ) -> None:
        self.metric, self._seed, self._resample = metric or METRICS[0], seed, resample
        require_known("metric", self.metric, METRICS)
        require_known("choice of what to resample", resample, ("stimuli", "units"))
        self._stimuli, self.stimuli_digest = dataset.stimuli, fingerprint(dataset.stimuli)
        self._brain = brain = Brain(dataset, self.metric, seed, budget)
        self.notes, self.data_digest = brain.notes, brain.digest()
        self._designs = [self._design(number) for number in range(len(brain.subsets))]
        self.areas = {
            area: self._facts(area) for area in dict.fromkeys(s.area for s in brain.sites)
        }
        self.settings: dict[str, object] = {
            "movie": brain.movie,
            "resample": resample,
            "splits": design.N_SPLITS,
            "resamples": len(
                self._plan(brain.sites[0], next(iter(brain.sites[0].parts))).resamples
            ),
            "null_draws": self._designs[0].n_null,
            "subsets": len(brain.subsets),
        }

    def _design(self, number: int) -> design.IndependentDesign | design.MovieDesign:
        subset = self._brain.subsets[number]
        if self._brain.movie:
            brain = self._brain
            seen = [
                brain.subsets[n][p.present] for site in brain.sites for n, p in site.parts.items()
            ]
            return movie_design(brain.dataset, subset, seen)
        return design.IndependentDesign(
            self._brain.groups[subset], generator(self._seed, "design", number)
        )

    def _plan(self, site: Site, number: int) -> design.Plan:
        return self._designs[number].plan(site.parts[number].present)

    def _facts(self, area: str) -> AreaFacts:
        sites = [site for site in self._brain.sites if site.area == area]
        for site in sites:
            self._note_limits(site)
        movie = self._brain.movie
        if self._resample == "units":
            counts = [0 if site.units is None else len(site.units) for site in sites]
            if min(counts) < 4 * MIN_UNITS:
                raise InputError(
                    f"Resampling units needs the responses of {4 * MIN_UNITS} or more, which "
                    f"{area} lacks."
                )
            sampling = Sampling(min(counts), movie)
        elif movie:
            stretches = [
                sum(design.independent_stretches(p.similarity) for p in s.parts.values())
                for s in sites
            ]
            sampling = Sampling(int(np.median(stretches)), movie)
        else:
            sampling = Sampling(min(site.n_stimuli for site in sites), pairs=True)
        return AreaFacts([site.subject for site in sites], sampling, *self._brain.ceilings(area))

    def _note_limits(self, site: Site) -> None:
        plans, n = [self._plan(site, number) for number in site.parts], site.n_stimuli
        count = f"{site.subject} has {n} {'blocks' if self._brain.movie else 'stimuli'}"
        if n < design.MIN_FOR_HELD_OUT:
            note = (
                f"{count}, and a held-out score needs {design.MIN_FOR_HELD_OUT}: only the scores "
                "of single layers are given."
            )
        elif self._brain.movie and not any(len(plan.null_maps) for plan in plans):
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
            arrays[f"matrix/brain/{area}"] = (
                np.stack(alike).mean(axis=0).astype(np.float32)[:_SHOWN_STIMULI, :_SHOWN_STIMULI]
            )
        return arrays

    def evidence(self, source: FeatureSource) -> Evidence:
        layers = [[source.key(n, self.stimuli_digest), source.pathway(n)] for n in source.layers]
        by_units = self._brain.sites if self._resample == "units" else []
        units = [
            digest(self._brain.mean_responses(site, n)) for site in by_units for n in site.parts
        ]
        clips = clip_numbers(self._brain.dataset).tolist()
        blocks = [[clip, s.start] for clip, s in zip(clips, self._stimuli, strict=True)]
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
        return Evidence.from_arrays(Cache().arrays(key, lambda: self._score(source).to_arrays()))

    def _grams(self, source: FeatureSource) -> tuple[dict[str, list[Gram]], list[str]]:
        """Of each layer that can be scored, in each subset; and notes on the others."""
        subsets, budget, grams, unusable = (
            self._brain.subsets,
            source.budget,
            {},
            defaultdict(list),
        )
        sizes = [len(subset) ** 2 for subset in subsets]
        budget.require(
            len(source.layers) * (8 * sum(sizes) + _BYTES_PER_ENTRY * max(sizes) // 2),
            f"RSA on {len(source.layers)} layers of {source.name}",
        )
        for name, stored in source.stored(self._stimuli, self.stimuli_digest):
            with np.errstate(invalid="ignore", over="ignore"):
                own = [
                    Gram.from_chunks(stored.column_chunks(rows, budget), len(rows))
                    for rows in subsets
                ]
            if stored.n_features < MIN_UNITS:
                unusable[f"fewer than {MIN_UNITS} features"].append(name)
            elif not all(np.isfinite(gram.products).all() for gram in own):
                unusable["values that are not finite"].append(name)
            elif any(np.isnan(gram.similarity()).all() for gram in own):
                unusable["the same pattern for every stimulus"].append(name)
            else:
                grams[name] = own
        notes = [f"{some(names)} left out, for having {why}." for why, names in unusable.items()]
        if not grams:
            raise InputError(f"No layer of {source.name} can be scored: {' '.join(notes)}")
        return {name: grams[name] for name in source.layers if name in grams}, notes

    def _score(self, source: FeatureSource) -> Evidence:
        grams, notes = self._grams(source)
        evidence = Evidence.start(source, list(grams), notes)
        # Sites with the same stimuli share the ranks of the model's matrices.
        alike = defaultdict(list)
        for site in self._brain.sites:
            alike[tuple((n, part.present.tobytes()) for n, part in site.parts.items())].append(site)
        n_parts = sum(len(site.parts) for site in self._brain.sites)
        with Progress(f"Scoring {source.name}", n_parts) as progress:
            for sites in alike.values():
                scores: list[list[LayerScores]] = [[] for _ in sites]
                last = max(sites[0].parts)
                for number, part in sites[0].parts.items():
                    pairs = [
                        above_diagonal(own[number].similarity(part.present))
                        for own in grams.values()
                    ]
                    ranks = rank(np.nan_to_num(np.stack(pairs), copy=False))
                    for site, own in zip(sites, scores, strict=True):
                        own.append(self._score_part(ranks, site, number))
                        progress.advance()
                        if number == last:
                            weights = [len(p.similarity) for p in site.parts.values()]
                            evidence.add(
                                (site.subject, site.area), LayerScores.average(own, weights)
                            )
                            own.clear()
        best = evidence.layers[
            int(np.nan_to_num(list(evidence.overall.values())).mean(axis=0).argmax())
        ]
        number, shown = self._shown()
        matrix = grams[best][number].similarity()[np.ix_(shown, shown)]
        evidence.arrays[f"matrix/{best}"] = matrix.astype(np.float32)
        return evidence

    def _score_part(self, ranks: Ranks, site: Site, number: int) -> LayerScores:
        part, plan = site.parts[number], self._plan(site, number)
        if self._resample == "stimuli":
            return score_layers(ranks, part.similarity, part.present, plan, self.metric)
        rng = generator(self._seed, "units", site.subject, site.area)
        means = self._brain.mean_responses(site, number)

        def score(half: BoolArray) -> FloatArray:
            matrix = np.nan_to_num(similarity_matrix(means[:, half]))
            return score_folds(ranks, matrix, part.present, plan.folds, self.metric)

        halves = design.random_halves(np.zeros(means.shape[1], int), design.N_RESAMPLES // 2, rng)
        draws = with_mates(np.stack(blas_map(score, halves)))
        plan = replace(plan, resamples=plan.resamples[:0])
        scores = score_layers(ranks, part.similarity, part.present, plan, self.metric)
        return replace(scores, resampled=draws)
