"""Scoring each layer by the R² that it adds to the given models."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from whatwhere._storage.hashing import digest
from whatwhere._utils.arrays import FloatArray
from whatwhere.comparison.encoding.joint import AreaGroup, gain_of
from whatwhere.comparison.encoding.joint_scorer import Band, JointScorer, chosen_layer_table
from whatwhere.comparison.encoding.regression import Fit, join_chunks
from whatwhere.comparison.encoding.targets import Targets, by_split
from whatwhere.comparison.method import Job
from whatwhere.comparison.scores import ModelScores
from whatwhere.datasets.dataset import Dataset
from whatwhere.stats.banded_ridge import candidate_shares

if TYPE_CHECKING:
    from whatwhere.features.source import FeatureSource
    from whatwhere.features.stored import StoredLayer

_VERSION = 1
"""Raise this when a change alters the fits, so that cached ones are not used."""
_BY_UNIT = ("r", "r2", "penalty", "validated")
_BY_AREA = ("resampled", "null", "covariance")


class GivenScorer(JointScorer):
    """The joint banded ridge's R² less that of the given models, each at its chosen layer.

    A subject's fit holds one for each group of its areas, under names such as "0/r2".
    """

    supports_given = True
    score_range = (-np.inf, np.inf)

    def __init__(self, dataset: Dataset, job: Job) -> None:
        super().__init__(dataset, job)
        alone = JointScorer(dataset, replace(job, given=()))
        self._given = []
        for source in job.given:
            self._given.append(alone.choose_layers(source))
            self.notes += self._given[-1].notes
            # Otherwise this network would stay in memory while the next one loads.
            del source
        self._groups = {
            subject.name: list(self._area_groups(subject, self._given)) for subject in self.subjects
        }
        self.settings["metric_label"] = "added R²"

    def revise_tables(self, tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        return tables | {"given": chosen_layer_table(self._given)}

    def _fit_key(self, source: FeatureSource, layer: str, subject: Targets) -> str:
        given = [
            (group.areas, [band.key for band in bands])
            for group, bands in self._groups[subject.name]
        ]
        return digest("added", _VERSION, super()._fit_key(source, layer, subject), given)

    def _fit_subjects(
        self, stored: StoredLayer, subjects: list[Targets]
    ) -> Iterator[tuple[Targets, Fit]]:
        for sharing in by_split(subjects):
            components = self._components(stored, sharing[0])
            for subject in sharing:
                if not components.size:
                    yield subject, {"dead": np.ones(1)}
                    continue
                fit: dict[str, FloatArray] = {}
                for index, (group, bands) in enumerate(self._groups[subject.name]):
                    added = self._added(components, group, bands)
                    fit |= {f"{index}/{name}": values for name, values in added.items()}
                yield subject, fit

    def _added(self, components: FloatArray, group: AreaGroup, given: list[Band]) -> Fit:
        """Fit one layer's `components` beside the `given` ones, in these areas."""
        n_given = len(given)
        bands = [*(band.components.load() for band in given), components]
        regression = self._joint_regression(group, bands)
        without_layer = np.pad(candidate_shares(n_given), [(0, 0), (0, 1)])
        candidates = candidate_shares(n_given + 1)
        with_layer = candidates[candidates[:, -1] > 0]
        added_map = regression.common_map(n_given + 1) - regression.common_map(n_given)
        draws = self._draws[group.subject.name]

        chunks = []
        for chunk in group.chunks():
            before = regression.predict(chunk.train, without_layer)
            after = before.or_better(regression.predict(chunk.train, with_layer))
            by_unit, sums = gain_of(chunk, before, after, draws)
            total_error = len(chunk.train) * chunk.train.var(axis=0, dtype=np.float64)
            by_unit["validated"] = (before.cv_error - after.cv_error) / total_error
            by_unit["penalty"] = after.penalties[-1]

            train = chunk.train[:, chunk.scored]
            under_one_penalty = added_map @ (train - train.mean(axis=0))
            observed = chunk.test[:, chunk.scored]
            sums["covariance"] = draws.summed_covariance(observed, under_one_penalty, chunk.members)
            chunks.append((by_unit, sums))
        fit = dict(join_chunks(chunks, group.n_scored))
        return fit | {name: group.among_all_units(fit[name]) for name in _BY_UNIT}

    def _add_subject(self, scores: ModelScores, subject: Targets, fits: list[Fit]) -> None:
        for index, (group, _) in enumerate(self._groups[subject.name]):
            names = (*_BY_UNIT, *_BY_AREA)
            of_group: list[Fit] = [{name: fit[f"{index}/{name}"] for name in names} for fit in fits]
            for area_index, area in enumerate(group.areas):
                self._add_area(scores, subject, area, area_index, of_group)
