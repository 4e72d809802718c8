"""How well predictions match held-out responses: by unit, and by area on every draw of a design."""

import numpy as np

from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray
from whatwhere.stats.design import Plan


def unit_scores(true: FloatArray, predicted: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Pearson's r and R^2 of each column of (n_stimuli, n_units); NaN where `true` is constant."""
    y, p = (
        true - true.mean(axis=0, dtype=np.float64),
        predicted - predicted.mean(axis=0, dtype=np.float64),
    )
    total = np.where(np.ptp(true, axis=0) > 0, (y**2).sum(axis=0), np.nan)
    with np.errstate(invalid="ignore", divide="ignore"):
        r = (y * p).sum(axis=0) / np.sqrt(total * (p**2).sum(axis=0))
    return r, 1 - ((true - predicted) ** 2).sum(axis=0, dtype=np.float64) / total


class Draws:
    """A plan, cut down to the test stimuli of one subject."""

    def __init__(self, plan: Plan, present: BoolArray) -> None:
        self._weights = plan.resamples[:, present].astype(np.float32)
        self._window = np.flatnonzero(plan.null_window[present])
        maps = plan.null_maps[:, present]
        # A stimulus sent to one that this subject did not see follows its cycle to one it did.
        while (outside := ~present[maps]).any():
            maps = np.where(outside, np.take_along_axis(plan.null_maps, maps, axis=1), maps)
        self._maps: IntArray = (np.cumsum(present) - 1)[maps[:, self._window]]
        self.n_resamples, self.n_null = len(self._weights), len(self._maps)

    def summed_covariance(
        self, true: FloatArray, predicted: FloatArray, members: BoolArray
    ) -> FloatArray:
        """Each area's sum of covariances over variances: on all stimuli, then in every resample."""
        products = (true - true.mean(axis=0)) * (predicted - predicted.mean(axis=0))
        by_stimulus = members / true.var(axis=0) @ products.T
        weights = np.vstack([np.ones(len(true), np.float32), self._weights])
        return by_stimulus @ weights.T / weights.sum(axis=1)

    def summed_r2(
        self, true: FloatArray, predicted: FloatArray, members: BoolArray
    ) -> tuple[FloatArray, FloatArray]:
        """Each area's sum of R^2 in every resample, and in every null draw.

        Parameters
        ----------
        true, predicted : (n_stimuli, n_units)
            Of units that vary.
        members : (n_areas, n_units)
        """
        mean, deviation = true.mean(axis=0), true.std(axis=0)
        y, p = (true - mean) / deviation, (predicted - mean) / deviation
        counts = self._weights.sum(axis=1, keepdims=True)
        error, total = (_halves(self._weights, values) for values in ((y - p) ** 2, y**2))
        total -= _halves(self._weights, y) ** 2 / counts
        # A sparse unit can be nearly flat in one half, and would then swamp its area.
        resampled = members.astype(np.float64) @ (1 - error / np.maximum(total, 0.1 * counts)).T
        null = np.zeros((len(members), self.n_null))
        # Units that share all their areas are multiplied once.
        patterns, kind = np.unique(members.T, axis=0, return_inverse=True)
        for index, pattern in enumerate(patterns if self.n_null else ()):
            own_y, own_p = y[self._window][:, kind == index], p[:, kind == index]
            agreement = (own_y @ own_p.T)[np.arange(len(self._window)), self._maps]
            errors = np.square(own_y).sum(dtype=np.float64) + (
                np.square(own_p).sum(axis=1)[self._maps] - 2 * agreement
            ).sum(axis=1, dtype=np.float64)
            null[pattern] += own_y.shape[1] - errors / len(self._window)
        return resampled, null


def _halves(weights: FloatArray, values: FloatArray) -> FloatArray:
    """``weights @ values``, where each odd row of `weights` is the rest of the row before."""
    first = weights[::2] @ values
    return np.stack([first, values.sum(axis=0) - first], axis=1).reshape(
        len(weights), values.shape[1]
    )
