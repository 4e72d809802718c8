"""Cross-validated Mahalanobis distances (Walther et al., 2016).

    d(i, j) = (K_ii + K_jj - 2 K_ij) / n_units,      K_ij = mean over folds m != n of x_im' P x_jn,

where x_im is the mean response to stimulus i in fold m, and P is the inverse of the noise
covariance, shrunk towards its diagonal (Schäfer and Strimmer, 2005). No trial is multiplied by
itself, so noise adds nothing on average. P is never formed: the trials are whitened once.
"""

from collections.abc import Iterator

import numpy as np

from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray
from whatwhere.stats.repeats import mean_by_stimulus, repeat_numbers, sum_by_stimulus

MIN_FOLDS = 2
_MIN_SHRINKAGE = 1e-6
_MIN_NOISE_DF = 3


def crossnobis(
    responses: FloatArray, stimulus: IntArray, n_stimuli: int, run: IntArray | None = None
) -> FloatArray:
    """Compute the (n_stimuli, n_stimuli) distances. A stimulus in fewer than two folds is NaN.

    Parameters
    ----------
    responses : (n_trials, n_units)
        NaN marks what was not recorded. Units that lack different trials, as those of pooled
        sessions do, are taken to have independent noise.
    stimulus : (n_trials,)
        From 0; -1 leaves a trial out.
    run : (n_trials,)
        Each trial's fold, from 0. By default the first repeats are one fold, and so on.
    """
    fold = folds_of(stimulus, run)
    total = np.zeros((n_stimuli, n_stimuli))
    n_units = np.zeros((n_stimuli, n_stimuli))
    for recorded, units in _complete_blocks(responses):
        trials = in_enough_folds(np.where(recorded, stimulus, -1), fold, MIN_FOLDS)
        shown, index = np.unique(stimulus[trials], return_inverse=True)
        if len(shown) < 2:
            continue
        block = responses[np.ix_(trials, units)].astype(np.float64)
        summed, n_used = _summed_distances(block, index, fold[trials], has_runs=run is not None)
        total[np.ix_(shown, shown)] += summed
        n_units[np.ix_(shown, shown)] += n_used
    with np.errstate(invalid="ignore"):
        return total / n_units


def folds_of(stimulus: IntArray, run: IntArray | None) -> IntArray:
    """(n_trials,) Each trial's run, or else the number of its repeat."""
    return repeat_numbers(stimulus) if run is None else run


def in_enough_folds(stimulus: IntArray, fold: IntArray, n_folds: int) -> BoolArray:
    """(n_trials,) Whether each trial's stimulus comes in at least `n_folds` folds."""
    n_places = fold.max() + 1
    cells = np.unique((stimulus * n_places + fold)[stimulus >= 0])
    ids, counts = np.unique(cells // n_places, return_counts=True)
    return np.isin(stimulus, ids[counts >= n_folds])


def _complete_blocks(responses: FloatArray) -> Iterator[tuple[BoolArray, IntArray]]:
    """Yield groups of units that were recorded in the same trials: those trials, and the units."""
    recorded = ~np.isnan(responses)
    if recorded.all():
        yield recorded[:, 0], np.arange(responses.shape[1])
        return
    _, group = np.unique(np.packbits(recorded, axis=0).T, axis=0, return_inverse=True)
    for number in range(group.max() + 1):
        units = np.flatnonzero(group == number)
        yield recorded[:, units[0]], units


def _summed_distances(
    trials: FloatArray, stimulus: IntArray, fold: IntArray, *, has_runs: bool
) -> tuple[FloatArray, int]:
    """Give the distances summed over units, and the number of units that have noise to go by."""
    n_stimuli = stimulus.max() + 1
    _, fold = np.unique(fold, return_inverse=True)
    noise = _Noise(stimulus, fold if has_runs else None)
    white, n_units, bias = _whiten(trials - trials.mean(axis=0), noise)
    if not n_units:
        return np.zeros((n_stimuli, n_stimuli)), 0

    # A cell is one stimulus in one fold.
    cells, cell, cell_size = np.unique(
        fold * n_stimuli + stimulus, return_inverse=True, return_counts=True
    )
    cell_fold, cell_stimulus = np.divmod(cells, n_stimuli)
    patterns = mean_by_stimulus(white, cell, len(cells))  # (n_cells, n_dimensions)
    n_folds = np.bincount(cell_stimulus)
    if has_runs:
        _remove_run_offsets(patterns, cell_fold, n_folds[cell_stimulus] == fold.max() + 1)

    sums, _ = sum_by_stimulus(patterns, cell_stimulus, n_stimuli)
    products = sums @ sums.T
    n_products = np.outer(n_folds, n_folds)
    for number in range(fold.max() + 1):
        inside = cell_fold == number
        within = patterns[inside]
        shown = np.ix_(cell_stimulus[inside], cell_stimulus[inside])
        products[shown] -= within @ within.T
        n_products[shown] -= 1
    kernel = products / n_products

    noise_in_mean = np.bincount(cell_stimulus, 1 / cell_size) / n_folds**2
    squares = np.diag(kernel) - bias * noise_in_mean
    distances = squares[:, None] + squares - 2 * kernel
    np.fill_diagonal(distances, 0)
    return distances, n_units


def _remove_run_offsets(patterns: FloatArray, run: IntArray, in_every_run: BoolArray) -> None:
    """Subtract each run's mean over the stimuli that all runs have.

    An offset would otherwise add noise to stimuli that miss a run. Nothing passes between runs.
    """
    n_runs = run.max() + 1
    if in_every_run.sum() >= 2 * n_runs:
        patterns -= mean_by_stimulus(patterns, np.where(in_every_run, run, -1), n_runs)[run]


class _Noise:
    """What is left of trials without the mean of each stimulus, and the offset of each run."""

    def __init__(self, stimulus: IntArray, run: IntArray | None) -> None:
        self._stimulus = stimulus
        n_repeats = np.bincount(stimulus)
        self.df = len(stimulus) - len(n_repeats)
        self._offsets = np.empty((len(stimulus), 0))
        # Where runs have few trials each, their offsets would use up most of the noise.
        if run is not None and run.max() <= self.df / 2:
            indicators = self._less_means(np.eye(run.max() + 1)[run])
            vectors, lengths, _ = np.linalg.svd(indicators, full_matrices=False)
            self._offsets = vectors[:, lengths > 1e-8]
        self.df -= self._offsets.shape[1]
        self.kept = 1 - 1 / n_repeats[stimulus] - np.square(self._offsets).sum(axis=1)
        """(n_trials,) The share of each trial's noise variance that its residual keeps."""

    def residuals(self, trials: FloatArray) -> FloatArray:
        residuals = self._less_means(trials)
        residuals -= self._offsets @ (self._offsets.T @ residuals)
        return residuals

    def _less_means(self, trials: FloatArray) -> FloatArray:
        means = mean_by_stimulus(trials, self._stimulus, self._stimulus.max() + 1)
        return trials - means[self._stimulus]


def _whiten(trials: FloatArray, noise: _Noise) -> tuple[FloatArray, int, float]:
    """Give rows whose dot products are x'Py, the number of units used, and `_whitening_bias`."""
    from scipy.linalg import cholesky, solve_triangular

    residuals = noise.residuals(trials)
    deviation = np.sqrt(np.square(residuals).sum(axis=0) / max(noise.df, 1))
    # Single precision leaves this much of identical repeats.
    noisy = deviation > 1e-6 * np.abs(trials).max(axis=0)
    n_units = int(noisy.sum())
    if not n_units or noise.df < _MIN_NOISE_DF:
        return trials, 0, 0.0
    trials = trials[:, noisy] / deviation[noisy]
    residuals = residuals[:, noisy] / deviation[noisy]
    squares = np.square(residuals)
    squared_products = np.square(squares.sum(axis=1)).sum() - np.square(squares).sum()

    if n_units > len(trials):
        # The same trials, in as many dimensions as they span.
        gram = trials @ trials.T
        gram[np.diag_indices_from(gram)] *= 1 + 1e-10
        gram[np.diag_indices_from(gram)] += 1e-10
        trials = cholesky(gram, lower=True, check_finite=False)
        residuals = noise.residuals(trials)
    covariance = residuals.T @ residuals / noise.df

    # Both are summed over pairs of different units.
    squared_correlations = np.square(covariance).sum() - n_units
    uncertainty = len(trials) / noise.df**2 * (squared_products / noise.df - squared_correlations)
    shrinkage = 1.0
    if squared_correlations > 1e-9:
        shrinkage = float(np.clip(uncertainty / squared_correlations, _MIN_SHRINKAGE, 1))
    covariance *= 1 - shrinkage
    covariance[np.diag_indices_from(covariance)] += shrinkage

    factor = cholesky(covariance, lower=True, check_finite=False)
    white = solve_triangular(factor, trials.T, lower=True, check_finite=False).T
    white = np.ascontiguousarray(white)
    return white, n_units, _whitening_bias(white, noise, shrinkage, n_units)


def _whitening_bias(white: FloatArray, noise: _Noise, shrinkage: float, n_units: int) -> float:
    """Estimate how much larger one trial's whitened noise is than the residuals make it seem.

    P was fitted to the residuals, so it shrinks them more than it shrinks the noise in a mean.
    Every distance would be too large, most of all with few repeats and many units. Leaving each
    residual out of P in turn (Sherman and Morrison's formula) shows the size of fresh noise.
    """
    squares = np.square(noise.residuals(white)).sum(axis=1)
    fitted = squares.sum() / noise.df
    usable = noise.kept > 1e-6
    lengths = squares[usable] / noise.kept[usable]
    fresh = np.mean(lengths / (1 - (1 - shrinkage) * lengths / noise.df))
    # The units' variances were fitted too, and 1 / variance is too large by df / (df - 2).
    share_of_diagonal = 1 - (1 - shrinkage) * fitted / n_units
    fresh *= 1 + share_of_diagonal * 2 / (noise.df - 2)
    return float(fresh - fitted)
