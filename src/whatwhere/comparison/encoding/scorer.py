"""Encoding models: principal components of a layer, and ridge regression to each unit."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest
from whatwhere._storage.memory import Budget
from whatwhere._utils.arrays import FloatArray, generator
from whatwhere._utils.errors import InputError, some
from whatwhere._utils.parallel import n_threads
from whatwhere._utils.progress import progress_bar
from whatwhere._utils.vocabulary import FROM_REPEATS
from whatwhere.comparison.dependence import measure_dependence
from whatwhere.comparison.encoding.targets import (
    MIN_CEILING,
    MIN_TEST,
    MIN_TRAIN,
    TEST_SHARE,
    Targets,
    split_stimuli,
)
from whatwhere.comparison.rsa.brain_matrices import stimulus_groups
from whatwhere.comparison.scores import WHOLE, AreaFacts, ModelScores
from whatwhere.datasets.dataset import Dataset, Recording
from whatwhere.datasets.stimuli.collect import fingerprint
from whatwhere.features.source import FeatureSource
from whatwhere.features.stored import StoredLayer
from whatwhere.stats import design, ridge
from whatwhere.stats.backend import Backend, backend_for
from whatwhere.stats.held_out import LayerScores
from whatwhere.stats.inference import Estimate, Sampling
from whatwhere.stats.pca import principal_scores
from whatwhere.stats.prediction import Draws, unit_scores

N_COMPONENTS = 1000
_VERSION = 2
"""Raise this when a change alters the fits, so that cached ones are not used."""
_PER_UNIT = ("r", "r2", "penalty")

Fit = Mapping[str, np.ndarray]


class Encoding:
    metric = "r2"
    score_range = (-np.inf, 1.0)

    def __init__(
        self,
        dataset: Dataset,
        sources: Sequence[FeatureSource],
        *,
        seed: int,
        device: str | None,
        budget: Budget,
    ) -> None:
        self._dataset = dataset
        self._stimuli = dataset.stimuli
        self._backend = backend_for(device)
        self._budget = budget
        self._seed = seed
        self.stimuli_digest = fingerprint(dataset.stimuli)
        self._splits = split_stimuli(dataset, seed)
        for source in sources:
            self._check(source)

    def _check(self, source: FeatureSource) -> None:
        """Refuse, before any work, a job that memory or the disk cannot hold."""
        layer = max(source.layers, key=lambda name: source.n_bytes(name, 1))
        n = max(len(train) + len(test) for train, test in self._splits.values())
        n_features, n_trials = (
            source.n_bytes(layer, 1) // 4,
            max(
                len(s.stimulus) for s in self._dataset.subjects.values() if isinstance(s, Recording)
            ),
        )
        side, k = min(n, n_features), min(n, n_features, N_COMPONENTS)
        pca = 4 * (3 * n * side + n * min(n_features, 4096))
        fitting = (
            28 * n * k
            + (120 + 50 * min(n_threads(), ridge.N_FOLDS)) * k * k
            + 4 * ridge.TARGETS_AT_ONCE * (4 * n + 12 * k)
        )
        self._budget.require(
            max(pca, fitting, 16 * n_trials * ridge.TARGETS_AT_ONCE),
            f"Encoding {n:,} stimuli from {layer} of {source.name}",
        )
        Cache().require(
            source.n_bytes(layer, len(self._stimuli)), f"Storing {layer} of {source.name}"
        )

    def prepare(self, sources: Sequence[FeatureSource]) -> None:
        self.dependence = measure_dependence(self._dataset, sources)
        self.notes = list(self.dependence.notes)
        timeline = self.dependence.timeline
        if timeline is not None:
            self._splits = split_stimuli(self._dataset, self._seed, timeline)
        self._subjects = list(self._usable_subjects())
        if not self._subjects:
            raise InputError(
                f"{self._dataset.name} has nothing to score. {' '.join(self.notes[-3:])}"
            )
        movie = timeline is not None
        tested = np.unique(np.concatenate([s.test for s in self._subjects]))
        scheme = (
            timeline.design(tested, [s.test for s in self._subjects])
            if timeline is not None
            else design.IndependentDesign(
                stimulus_groups(self._dataset)[tested], generator(self._seed, "test")
            )
        )
        self._draws, self._keys = {}, {}
        for subject in self._subjects:
            present = np.isin(tested, subject.test)
            plan = scheme.plan(present)
            if not self.dependence.testable:
                plan = plan.without_draws()
            self._draws[subject.name] = draws = Draws(plan, present)
            self._keys[subject.name] = digest(
                subject.digest,
                list(subject.members),
                *subject.members.values(),
                plan.resamples,
                plan.null_maps,
            )
            if self.dependence.testable and not (draws.n_resamples and draws.n_null):
                needed = (
                    f"{design.MIN_BLOCKS} blocks of one clip" if movie else design.MIN_FOR_INTERVAL
                )
                self.notes.append(
                    f"{subject.name} has {len(subject.test)} test stimuli; what needs {needed} "
                    "is left empty."
                )
        areas = [
            area for area in self._dataset.areas if any(area in s.members for s in self._subjects)
        ]
        self.areas = {area: self._facts(area, movie) for area in areas}
        self.data_digest = digest([subject.digest for subject in self._subjects])
        first = self._draws[self._subjects[0].name]
        self.settings: dict[str, object] = {
            **self.dependence.settings(),
            "resample": "stimuli",
            "resamples": first.n_resamples,
            "null_draws": max(first.n_null - 1, 0),
            "test_share": TEST_SHARE,
            "components": N_COMPONENTS,
            "folds": ridge.N_FOLDS,
            "penalties": len(ridge.RELATIVE_ALPHAS),
            "min_ceiling": MIN_CEILING,
            "interaction_tested_twice": True,
            "test_stimuli": {
                s.name: [self._stimuli[i].label for i in s.test.tolist()] for s in self._subjects
            },
        }

    def _usable_subjects(self) -> Iterator[Targets]:
        for name, (train, test) in self._splits.items():
            recording, targets = self._dataset.subjects[name], None
            if (
                len(train) >= MIN_TRAIN
                and len(test) >= MIN_TEST
                and isinstance(recording, Recording)
            ):
                targets = Targets(name, recording, train, test, drift=self.dependence.drift)
                train, test = targets.train, targets.test
            if targets is None or len(train) < MIN_TRAIN or len(test) < MIN_TEST:
                self.notes.append(
                    f"{name} is left out: encoding needs {MIN_TRAIN} training and {MIN_TEST} "
                    f"test stimuli, and it has {len(train)} and {len(test)}."
                )
                continue
            self.notes += targets.notes()
            if targets.members:
                yield targets

    def _facts(self, area: str, movie: bool) -> AreaFacts:
        subjects = [subject for subject in self._subjects if area in subject.members]
        means = {s.name: float(s.ceiling[s.members[area] & s.scored].mean()) for s in subjects}
        ceilings = {name: mean for name, mean in means.items() if not np.isnan(mean)}
        n_test = min(len(subject.test) for subject in subjects)
        # A stretch of 30 blocks outlasts the memory of most recordings.
        sampling = Sampling(
            int(np.clip(n_test // 30, 4, design.N_SEGMENTS)) if movie else n_test, movie
        )
        return AreaFacts(
            [subject.name for subject in subjects],
            sampling,
            FROM_REPEATS * bool(ceilings),
            ceilings,
        )

    def proportional(self, scores: FloatArray) -> FloatArray:
        return scores

    def arrays(self) -> dict[str, np.ndarray]:
        """Where the units lie, for maps."""
        spaces = {s.name: s.recording.space for s in self._subjects if s.recording.space}
        return {
            f"space/{name}/{part}": np.asarray(value)
            for name, space in spaces.items()
            for part, value in vars(space).items()
            if value is not None
        }

    def evidence(self, source: FeatureSource) -> ModelScores:
        fits = self._fits(source)
        dead = [
            layer for layer in source.layers if any("r2" not in fit for fit in fits[layer].values())
        ]
        notes = [f"{some(dead)} left out, for being constant or not finite."] if dead else []
        if len(dead) == len(source.layers):
            raise InputError(f"No layer of {source.name} can be scored: {notes[0]}")
        evidence = ModelScores.start(
            source, [layer for layer in source.layers if layer not in dead], notes
        )
        for subject in self._subjects:
            own = [fits[layer][subject.name] for layer in evidence.layers]
            for index, (area, members) in enumerate(subject.members.items()):
                scored, place = members & subject.scored, (subject.name, area)
                overall = np.array([fit["r2"][scored].mean() for fit in own])
                evidence.add(
                    place, _layer_scores(own, index, self._choosing(own, members, overall), overall)
                )
                evidence.linear[place] = {
                    name: _covariance(own[held.chosen.argmax()], index)
                    for name, held in evidence.held_out[place].items()
                }
                layer = int(evidence.held_out[place][WHOLE].chosen.argmax())
                columns = {name: own[layer][name] for name in _PER_UNIT} | {
                    "unit": subject.units,
                    "ceiling": subject.ceiling,
                }
                evidence.units[place] = {name: values[scored] for name, values in columns.items()}
        return evidence

    def _choosing(
        self, fits: Sequence[Fit], members: np.ndarray, overall: FloatArray
    ) -> FloatArray:
        """What picks the layer: cross-validation inside the training part."""
        return np.array([fit["validated"][members].mean() for fit in fits])

    def _fits(self, source: FeatureSource) -> dict[str, dict[str, Fit]]:
        """By layer and subject. Each is cached as it is made, so a killed job resumes."""
        cache, fits = Cache(), defaultdict[str, dict[str, Fit]](dict)

        def key(layer: str, subject: Targets) -> str:
            return digest(
                "encoding",
                _VERSION,
                source.key(layer, self.stimuli_digest),
                self._keys[subject.name],
            )

        for layer in source.layers:
            fits[layer] = {
                s.name: fit for s in self._subjects if (fit := cache.load(key(layer, s)))
            }
        missing = {
            layer: [s for s in self._subjects if s.name not in fits[layer]]
            for layer in source.layers
        }
        with progress_bar(f"Fitting {source.name}", sum(map(len, missing.values()))) as progress:
            for layer, stored in source.stored(
                self._stimuli, self.stimuli_digest, [n for n in missing if missing[n]]
            ):
                # Subjects who saw the same stimuli share components and their factorisations.
                alike = defaultdict(list)
                for subject in missing[layer]:
                    alike[subject.train.tobytes(), subject.test.tobytes()].append(subject)
                for subjects in alike.values():
                    regression = _Regression(
                        self._components(stored, subjects[0]), len(subjects[0].train), self._backend
                    )
                    for subject in subjects:
                        fit = regression.fit(subject, self._draws[subject.name])
                        fits[layer][subject.name] = cache.store(key(layer, subject), fit)
                        progress.update(remark=layer)
                    del regression
        return fits

    def _components(self, stored: StoredLayer, subject: Targets) -> FloatArray:
        chunks, shape = (
            stored.column_chunks(subject.rows, self._budget),
            (len(subject.rows), stored.n_features),
        )
        with np.errstate(invalid="ignore", over="ignore"):
            return principal_scores(chunks, shape, len(subject.train), N_COMPONENTS, self._backend)


class _Regression:
    def __init__(self, scores: FloatArray, n_train: int, backend: Backend) -> None:
        self._n_train, self._test, self._solver = n_train, scores[n_train:], None
        if scores.size:
            folds = ridge.contiguous_folds(n_train, ridge.N_FOLDS)
            self._solver = ridge.RidgeSolver(scores[:n_train], folds, None, backend)
            self._common_map = self._solver.common_map(self._test)

    def fit(self, subject: Targets, draws: Draws) -> dict[str, np.ndarray]:
        if (solver := self._solver) is None:
            return {"dead": np.ones(1)}
        members, stored = np.array(list(subject.members.values())) & subject.scored, subject.means

        def fit_some(part: slice) -> tuple[list[FloatArray], list[FloatArray]]:
            train, test = np.split(stored.rows(part).T, [self._n_train])
            fit, scored = solver.fit(train), subject.scored[part]
            predicted = self._test @ fit.weights + fit.intercept.astype(np.float32)
            validated = 1 - fit.cv_error / (len(train) * train.var(axis=0).astype(np.float64))
            true, own = test[:, scored], members[:, part][:, scored]
            common = self._common_map @ fit.products[:, scored]
            return [*unit_scores(test, predicted), fit.alpha, validated], [
                *draws.summed_r2(true, predicted[:, scored], own),
                draws.summed_covariance(true, common, own),
            ]

        columns, sums = zip(*solver.over_targets(fit_some, len(subject.units)), strict=True)
        counts = members.sum(axis=1, keepdims=True)
        means = (sum(parts) / counts for parts in zip(*sums, strict=True))
        per_unit = zip((*_PER_UNIT, "validated"), np.concatenate(columns, axis=1), strict=True)
        return dict(per_unit) | dict(zip(("resampled", "null", "covariance"), means, strict=True))


def _covariance(fit: Fit, area: int) -> Estimate:
    score, resampled = fit["covariance"][area, 0], fit["covariance"][area, 1:]
    return Estimate(float(score), np.stack([resampled, resampled]), np.empty(0))


def _layer_scores(
    fits: list[Fit], area: int, choosing: FloatArray, overall: FloatArray
) -> LayerScores:
    def with_choice(draws: FloatArray) -> FloatArray:
        return np.stack([np.broadcast_to(choosing, draws.shape), draws])[:, :, None]

    resampled, null = (
        np.stack([fit[name][area] for fit in fits], axis=1) for name in ("resampled", "null")
    )
    return LayerScores(
        overall, with_choice(overall[None]), with_choice(resampled), with_choice(null)
    )
