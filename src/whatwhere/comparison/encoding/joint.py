"""Banded ridge regression from the components of several models to the units of a subject."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from whatwhere._utils.arrays import BoolArray, FloatArray
from whatwhere._utils.parallel import spans
from whatwhere.comparison.encoding.regression import peak_bytes
from whatwhere.comparison.encoding.targets import Targets
from whatwhere.stats import ridge
from whatwhere.stats.backend import Backend
from whatwhere.stats.banded_ridge import BandedSolver
from whatwhere.stats.prediction import Draws, unit_scores

_UNITS_AT_ONCE = 8192
"""The factorisations are made again for each so many units, which then cost more than those do."""
_ROUNDING = 1e-3
"""Predictions that differ by less than this share of a unit's deviation are the same."""

type Scored = tuple[dict[str, FloatArray], dict[str, FloatArray]]
"""For some units: arrays by unit, and their sums in each area."""


@dataclass(frozen=True)
class UnitChunk:
    """Some units of one subject, with their mean responses."""

    train: FloatArray
    """(n_train, n_units)"""
    test: FloatArray
    """(n_test, n_units)"""
    scored: BoolArray
    """(n_units,)"""
    members: BoolArray
    """(n_areas, n_scored)"""


class AreaGroup:
    """Areas of one subject that are fitted together, because they share each model's layer."""

    def __init__(self, subject: Targets, areas: Sequence[str]) -> None:
        self.subject = subject
        self.areas = list(areas)
        self._members = np.array([subject.members[area] for area in areas])
        self.rows = np.flatnonzero(self._members.any(axis=0))
        """The places of their units among the subject's."""
        self.n_scored = (self._members & subject.scored).sum(axis=1)

    def chunks(self) -> Iterator[UnitChunk]:
        for span in spans(len(self.rows), _UNITS_AT_ONCE):
            rows = self.rows[span]
            train, test = np.split(self.subject.means_of(rows), [len(self.subject.train)])
            scored = self.subject.scored[rows]
            yield UnitChunk(train, test, scored, self._members[:, rows[scored]])

    def among_all_units(self, values: FloatArray) -> FloatArray:
        """From a value for each of their units to one for each of the subject's, with NaN."""
        filled = np.full(len(self.subject.units), np.nan)
        filled[self.rows] = values
        return filled


@dataclass(frozen=True)
class Predicted:
    """A banded ridge's predictions. The last axis of every field is the unit."""

    test: FloatArray
    """(n_test, n_units)"""
    cv_error: FloatArray
    penalties: FloatArray
    """(n_bands, n_units)"""

    def or_better(self, other: Self) -> Predicted:
        """For each unit, the fit that cross-validation on the training stimuli prefers."""
        better = other.cv_error < self.cv_error
        return Predicted(
            np.where(better, other.test, self.test),
            np.where(better, other.cv_error, self.cv_error),
            np.where(better, other.penalties, self.penalties),
        )


class JointRegression:
    """Each band is one layer's (n_train + n_test, n_components), the training stimuli first."""

    def __init__(self, bands: Sequence[FloatArray], n_train: int, backend: Backend) -> None:
        self._bands = bands
        self._n_train = n_train
        self._backend = backend
        folds = ridge.contiguous_folds(n_train, ridge.N_FOLDS)
        self._solver = BandedSolver([band[:n_train] for band in bands], folds, backend)
        self._test_components = np.hstack([band[n_train:] for band in bands])

    def predict(self, train: FloatArray, shares: FloatArray) -> Predicted:
        """Fit the responses `train` under the best of these candidate `shares` of the bands."""
        fit = self._solver.fit(train, shares)
        test = self._test_components @ fit.weights + fit.intercept.astype(np.float32)
        return Predicted(test, fit.cv_error, fit.penalties)

    def common_map(self, n_bands: int) -> FloatArray:
        """(n_test, n_train) From responses to predictions by the first bands, under one penalty."""
        n_train = self._n_train
        x = np.hstack([band / np.linalg.norm(band[:n_train]) for band in self._bands[:n_bands]])
        solver = ridge.RidgeSolver(x[:n_train], [], None, self._backend)
        return solver.common_map(x[n_train:]) @ x[:n_train].T


def r2_of(chunk: UnitChunk, predicted: Predicted, draws: Draws) -> Scored:
    """Give each unit's "r2", and each area's sums of it in the "resampled" and "null" draws."""
    _, r2 = unit_scores(chunk.test, predicted.test)
    scored = chunk.scored
    resampled, null = draws.summed_r2(
        chunk.test[:, scored], predicted.test[:, scored], chunk.members
    )
    return {"r2": r2}, {"resampled": resampled, "null": null}


def gain_of(chunk: UnitChunk, before: Predicted, after: Predicted, draws: Draws) -> Scored:
    """As `r2_of`, for what `after` gains. "r" is between what it adds and what `before` leaves."""
    # A test knows no scale, and would find a copy of a model to add its rounding errors.
    is_same = (after.test - before.test).std(axis=0) < _ROUNDING * chunk.train.std(axis=0)
    improved = np.where(is_same, before.test, after.test)
    _, r2_before = unit_scores(chunk.test, before.test)
    _, r2_after = unit_scores(chunk.test, improved)
    r, _ = unit_scores(chunk.test - before.test, improved - before.test)
    scored = chunk.scored
    resampled, null = draws.summed_gain(
        chunk.test[:, scored], before.test[:, scored], improved[:, scored], chunk.members
    )
    return {"r": r, "r2": r2_after - r2_before}, {"resampled": resampled, "null": null}


def joint_peak_bytes(n_stimuli: int, widths: Sequence[int], n_units: int) -> int:
    """Estimate the memory of a joint regression on bands of these `widths`."""
    width = sum(widths)
    for_features = 32 * n_stimuli * width
    for_units = 4 * min(n_units, _UNITS_AT_ONCE) * (4 * n_stimuli + width)
    return peak_bytes(n_stimuli, width, max_components=width) + for_features + for_units
