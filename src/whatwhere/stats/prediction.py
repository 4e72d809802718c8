"""How well predictions match held-out responses: by unit, and by area on every draw of a design."""

import numpy as np

from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray
from whatwhere.stats.design import Plan


def unit_scores(true: FloatArray, predicted: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Pearson's r and R^2 of each column of (n_stimuli, n_units); NaN where `true` is constant."""
    true_centred = true - true.mean(axis=0, dtype=np.float64)
    predicted_centred = predicted - predicted.mean(axis=0, dtype=np.float64)
    varies = np.ptp(true, axis=0) > 0
    true_squares = np.where(varies, np.square(true_centred).sum(axis=0), np.nan)
    predicted_squares = np.square(predicted_centred).sum(axis=0)
    products = (true_centred * predicted_centred).sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        r = products / np.sqrt(true_squares * predicted_squares)
    errors = np.square(true - predicted).sum(axis=0, dtype=np.float64)
    return r, 1 - errors / true_squares


class Draws:
    """The resamples and null draws of a plan, cut down to the test stimuli of one subject.

    In its methods, `true` and `predicted` are (n_stimuli, n_units), of units that vary, and
    `members` is (n_areas, n_units).
    """

    def __init__(self, plan: Plan, present: BoolArray) -> None:
        self._resamples = plan.resamples[:, present].astype(np.float32)
        self._window = np.flatnonzero(plan.null_window[present])
        maps = plan.null_maps[:, present]
        # A stimulus sent to one that this subject did not see follows its cycle to one it did.
        while not present[maps].all():
            onward = np.take_along_axis(plan.null_maps, maps, axis=1)
            maps = np.where(present[maps], maps, onward)
        place_among_present = np.cumsum(present) - 1
        self._maps: IntArray = place_among_present[maps[:, self._window]]
        self.n_resamples = len(self._resamples)
        self.n_null = len(self._maps)

    def summed_covariance(
        self, true: FloatArray, predicted: FloatArray, members: BoolArray
    ) -> FloatArray:
        """(n_areas, 1 + n_resamples): covariance over variance, on all stimuli and in resamples."""
        products = (true - true.mean(axis=0)) * (predicted - predicted.mean(axis=0))
        by_stimulus = members / true.var(axis=0) @ products.T
        weights = np.vstack([np.ones(len(true), np.float32), self._resamples])
        return by_stimulus @ weights.T / weights.sum(axis=1)

    def summed_r2(
        self, true: FloatArray, predicted: FloatArray, members: BoolArray
    ) -> tuple[FloatArray, FloatArray]:
        """Each area's sum of R^2: (n_areas, n_resamples) and (n_areas, n_null)."""
        mean = true.mean(axis=0)
        deviation = true.std(axis=0)
        true = (true - mean) / deviation
        predicted = (predicted - mean) / deviation
        resampled = members.astype(np.float64) @ self._resampled_r2(true, predicted).T
        return resampled, self._summed_null(true, predicted, members)

    def summed_gain(
        self, true: FloatArray, before: FloatArray, after: FloatArray, members: BoolArray
    ) -> tuple[FloatArray, FloatArray]:
        """As `summed_r2`, for the R^2 of the predictions `after` less that of those `before`.

        A null draw leaves `before` with its stimuli, and moves only what `after` adds to it.
        """
        mean = true.mean(axis=0)
        deviation = true.std(axis=0)
        true, before, after = ((values - mean) / deviation for values in (true, before, after))
        gain = self._resampled_r2(true, after) - self._resampled_r2(true, before)
        residual = true - before
        with_added = self._summed_null(residual, after - before, members)
        without = self._summed_null(residual, np.zeros_like(before), members)
        return members.astype(np.float64) @ gain.T, with_added - without

    def _summed_null(
        self, true: FloatArray, predicted: FloatArray, members: BoolArray
    ) -> FloatArray:
        """(n_areas, n_null), for z-scored responses."""
        null = np.zeros((len(members), self.n_null))
        if self.n_null:
            # Units that are in the same areas are multiplied once.
            memberships, group = np.unique(members.T, axis=0, return_inverse=True)
            for index, areas in enumerate(memberships):
                units = group == index
                null[areas] += self._null_r2(true[self._window][:, units], predicted[:, units])
        return null

    def _resampled_r2(self, true: FloatArray, predicted: FloatArray) -> FloatArray:
        """(n_resamples, n_units), for z-scored `true`."""
        counts = self._resamples.sum(axis=1, keepdims=True)
        errors = self._sums(np.square(true - predicted))
        squares = self._sums(np.square(true)) - np.square(self._sums(true)) / counts
        # A sparse unit can be nearly flat in one half, and would then swamp its area.
        return 1 - errors / np.maximum(squares, 0.1 * counts)

    def _null_r2(self, true_in_window: FloatArray, predicted: FloatArray) -> FloatArray:
        """(n_null,) R^2 summed over units, for z-scored responses."""
        n_window, n_units = true_in_window.shape
        products = (true_in_window @ predicted.T)[np.arange(n_window), self._maps]
        predicted_squares = np.square(predicted).sum(axis=1)[self._maps]
        errors = (predicted_squares - 2 * products).sum(axis=1, dtype=np.float64)
        errors += np.square(true_in_window).sum(dtype=np.float64)
        return n_units - errors / n_window

    def _sums(self, values: FloatArray) -> FloatArray:
        """(n_resamples, n_units) sums of (n_stimuli, n_units) values in each resample."""
        first_halves = self._resamples[::2] @ values
        second_halves = values.sum(axis=0) - first_halves
        interleaved = np.stack([first_halves, second_halves], axis=1)
        return interleaved.reshape(self.n_resamples, values.shape[1])
