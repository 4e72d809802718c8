"""Noise ceilings: what the true, noiseless model would score."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere.stats.rank_correlation import from_pearson, rank_correlation, to_pearson
from whatwhere.stats.repeats import mean_by_stimulus, split_repeats, sum_by_stimulus
from whatwhere.stats.similarity import above_diagonal, similarity_matrix

N_DRAWS = 100
MIN_AGREEMENT = 0.1
MIN_BETWEEN_SUBJECTS = 0.05
MIN_PAIRS = 10


def matrix_agreement(a: FloatArray, b: FloatArray, metric: str) -> float:
    """The score between two (n, n) matrices, over the pairs that both have."""
    left = above_diagonal(a)
    right = above_diagonal(b)
    both = np.isfinite(left) & np.isfinite(right)
    if both.sum() < MIN_PAIRS:
        return np.nan
    return float(rank_correlation(left[both], right[both], metric)[0, 0])


def split_half_agreement(
    responses: FloatArray,
    other: FloatArray,
    stimulus: IntArray,
    *,
    metric: str,
    rng: np.random.Generator,
    n_draws: int = N_DRAWS,
) -> float:
    """Agreement between the matrix of `responses` and that of `other` on the opposite repeats.

    Parameters
    ----------
    responses, other : (n_trials, n_units)
        The same array, for reliability; two areas, for their likeness free of shared noise.
    stimulus : (n_trials,)
        From 0; -1 leaves a trial out. Stimuli shown only once are left out too.
    """
    ids, counts = np.unique(stimulus[stimulus >= 0], return_counts=True)
    repeated = ids[counts > 1]
    if len(repeated) < 2:
        return np.nan
    index = np.where(np.isin(stimulus, repeated), np.searchsorted(repeated, stimulus), -1)
    scores = []
    for _ in range(n_draws):
        first_half, second_half = split_repeats(index, rng)
        a = similarity_matrix(mean_by_stimulus(responses, first_half, len(repeated)))
        b = similarity_matrix(mean_by_stimulus(other, second_half, len(repeated)))
        scores.append(matrix_agreement(a, b, metric))
    return mean_of_known(scores)


def split_half_ceiling(agreement: float, metric: str) -> float:
    """The ceiling for the mean of all repeats, given the agreement between their halves."""
    if not agreement >= MIN_AGREEMENT:
        return np.nan
    r = to_pearson(np.array(agreement), metric)
    spearman_brown = 2 * r / (1 + r)
    return float(from_pearson(np.sqrt(spearman_brown), metric))


def between_subject_ceilings(matrices: Sequence[FloatArray], metric: str) -> list[float]:
    """Each subject's (n, n) matrix against the mean ranks of the others'. NaN is a missing pair."""
    stack = np.stack(matrices).reshape(len(matrices), -1)
    known = np.isfinite(stack)
    ranks = pd.DataFrame(stack).rank(axis=1).fillna(0).to_numpy()
    ranks = ranks / (known.sum(axis=1, keepdims=True) + 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        others = (ranks.sum(axis=0) - ranks) / (known.sum(axis=0) - known)
    return [
        matrix_agreement(matrix, rest.reshape(matrix.shape), metric)
        for matrix, rest in zip(matrices, others, strict=True)
    ]


def mean_of_known(values: Sequence[float]) -> float:
    """The mean of the values that are not NaN, or NaN."""
    known = [value for value in values if not np.isnan(value)]
    return float(np.mean(known)) if known else np.nan


def signal_to_noise(responses: FloatArray, stimulus: IntArray, n_stimuli: int) -> FloatArray:
    """Each unit's signal deviation over its noise deviation; NaN without repeats.

    Arguments are as for `sum_by_stimulus`.
    """
    used = stimulus >= 0
    with np.errstate(invalid="ignore", divide="ignore"):
        total, count = sum_by_stimulus(responses, stimulus, n_stimuli)
        n_trials = count.sum(axis=0, dtype=np.float64)
        means = total / count
        grand_mean = total.sum(axis=0, dtype=np.float64) / n_trials
        residuals = responses[used] - means[stimulus[used]]
        within = np.nansum(np.square(residuals, out=residuals), axis=0, dtype=np.float64)
        between = np.nansum(count * (means - grand_mean) ** 2, axis=0)
        noise_df = n_trials - (count > 0).sum(axis=0)
        noise_variance = np.where(noise_df > 0, within / noise_df, np.nan)
        total_variance = (within + between) / (n_trials - 1)
        signal_variance = np.maximum(total_variance - noise_variance, 0)
        return np.sqrt(signal_variance / noise_variance)


def explainable_variance(snr: FloatArray, n_repeats: FloatArray) -> FloatArray:
    """The ceiling on R^2, for means of (n_stimuli, n_units) repeats."""
    with np.errstate(divide="ignore"):
        noise_left_in_means = np.mean(1 / np.maximum(n_repeats, 1), axis=0)
        return 1 / (1 + noise_left_in_means / snr**2)
