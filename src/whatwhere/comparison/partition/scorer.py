"""Fitting every set of two or three models, and dividing their joint R² into parts."""

import functools
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.progress import progress_bar
from whatwhere.comparison.encoding.joint import (
    AreaGroup,
    JointRegression,
    Predicted,
    Scored,
    gain_of,
    r2_of,
)
from whatwhere.comparison.encoding.joint_scorer import Band, ChosenLayers, JointScorer
from whatwhere.comparison.encoding.regression import Fit, join_chunks
from whatwhere.comparison.partition.parts import Members, signs_of_fits, subsets, without
from whatwhere.comparison.scores import Place
from whatwhere.stats.banded_ridge import candidate_shares
from whatwhere.stats.inference import Estimate


@dataclass(frozen=True)
class AreaParts:
    """One area of one subject."""

    fits: dict[Members, Estimate]
    """The R² of each set of models."""
    parts: dict[Members, Estimate]
    """The R² that exactly these models share; for one model, what is unique to it."""
    units: IntArray
    """(n_units,) Those that are scored."""
    parts_by_unit: dict[Members, FloatArray]


class PartitionScorer(JointScorer):
    """The splits, draws and choice of layers of encoding, for a partition."""

    def partition(self, models: Sequence[ChosenLayers]) -> dict[Place, AreaParts]:
        groups = [pair for subject in self.subjects for pair in self._area_groups(subject, models)]
        found: dict[Place, AreaParts] = {}
        with progress_bar("Fitting the models together", len(groups)) as progress:
            for group, bands in groups:
                found |= dict(self._partition_group(group, bands))
                progress.update()
        return found

    def _partition_group(
        self, group: AreaGroup, bands: list[Band]
    ) -> Iterator[tuple[Place, AreaParts]]:
        everyone = tuple(range(len(bands)))
        regression = self._joint_regression(group, [band.components.load() for band in bands])
        draws = self._draws[group.subject.name]
        r2_chunks: dict[Members, list[Scored]] = defaultdict(list)
        gain_chunks: dict[Members, list[Scored]] = defaultdict(list)
        for chunk in group.chunks():
            predicted = _predict_each_set(regression, chunk.train, everyone)
            for members, predictions in predicted.items():
                r2_chunks[members].append(r2_of(chunk, predictions, draws))
            for model in everyone:
                others = predicted[without(everyone, (model,))]
                gain_chunks[model,].append(gain_of(chunk, others, predicted[everyone], draws))
        fits = {key: join_chunks(chunks, group.n_scored) for key, chunks in r2_chunks.items()}
        unique = {key: join_chunks(chunks, group.n_scored) for key, chunks in gain_chunks.items()}
        for area in group.areas:
            yield (group.subject.name, area), _area_parts(group, area, fits, unique)


def _predict_each_set(
    regression: JointRegression, train: FloatArray, everyone: Members
) -> dict[Members, Predicted]:
    """A set may fall back on the fit of a smaller one, so a useless model cannot drag it down."""
    predicted: dict[Members, Predicted] = {}
    for members in subsets(everyone):
        candidates = candidate_shares(len(members))
        using_all = candidates[(candidates > 0).all(axis=1)]
        shares = np.zeros((len(using_all), len(everyone)))
        shares[:, list(members)] = using_all
        smaller = [predicted[subset] for subset in subsets(members)[:-1]]
        choices = [*smaller, regression.predict(train, shares)]
        predicted[members] = functools.reduce(Predicted.or_better, choices)
    return predicted


def _area_parts(
    group: AreaGroup, area: str, fits: dict[Members, Fit], unique: dict[Members, Fit]
) -> AreaParts:
    subject = group.subject
    scored = subject.members[area] & subject.scored
    area_index = group.areas.index(area)

    def by_unit(fit: Fit) -> FloatArray:
        return fit["r2"][scored[group.rows]]

    def estimate(fit: Fit) -> Estimate:
        resampled = fit["resampled"][area_index]
        score = float(by_unit(fit).mean())
        return Estimate(score, np.stack([resampled, resampled]), fit["null"][area_index])

    estimates = {members: estimate(fit) for members, fit in fits.items()}
    parts = {part: estimate(fit) for part, fit in unique.items()}
    parts_by_unit = {part: by_unit(fit) for part, fit in unique.items()}
    for part in fits:
        if part not in unique:
            signs = signs_of_fits(part, n_models=len(unique)).items()
            terms = [estimates[members] * sign for members, sign in signs]
            parts[part] = functools.reduce(operator.add, terms)
            parts_by_unit[part] = np.sum([sign * by_unit(fits[each]) for each, sign in signs], 0)
    return AreaParts(estimates, parts, subject.units[scored], parts_by_unit)
