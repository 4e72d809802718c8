"""Noise ceilings: what the true, noiseless model would score."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere.stats.alignment import CKA, cka, u_centred, with_all_pairs
from whatwhere.stats.crossnobis import MIN_FOLDS, folds_of, in_enough_folds
from whatwhere.stats.distance import CORRELATION, CROSSNOBIS, padded, trial_similarity
from whatwhere.stats.rank_correlation import from_pearson, rank_correlation, to_pearson
from whatwhere.stats.repeats import gap_patterns, split_repeats, sum_by_stimulus
from whatwhere.stats.similarity import above_diagonal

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
    if metric == CKA:
        return cka(a, b)
    return float(rank_correlation(left[both], right[both], metric)[0, 0])


class HalfAgreement(NamedTuple):
    """How well the matrix of half the trials agrees with two others."""

    with_other_half: float = np.nan
    with_whole: float = np.nan
    """Not measured for the correlation distance, whose ceiling does without it."""


def split_half_agreement(
    responses: FloatArray,
    other: FloatArray,
    stimulus: IntArray,
    *,
    metric: str,
    rng: np.random.Generator,
    n_draws: int = N_DRAWS,
    distance: str = CORRELATION,
    run: IntArray | None = None,
) -> HalfAgreement:
    """Agreement between the matrix of `responses` and that of `other` on the opposite repeats.

    Parameters
    ----------
    responses, other : (n_trials, n_units)
        The same array, for reliability; two areas, for their likeness free of shared noise.
    stimulus : (n_trials,)
        From 0; -1 leaves a trial out. Stimuli with too few repeats to halve are left out too.
    run : (n_trials,)
        For crossnobis, whose halves are made of whole runs.
    """
    is_crossnobis = distance == CROSSNOBIS
    fold = folds_of(stimulus, run if is_crossnobis else None)
    usable = in_enough_folds(stimulus, fold, 2 * MIN_FOLDS if is_crossnobis else 2)
    repeated = np.unique(stimulus[usable])
    if len(repeated) < 2:
        return HalfAgreement()
    index = np.where(usable, np.searchsorted(repeated, stimulus), -1)

    def matrix(values: FloatArray, shown: IntArray) -> FloatArray:
        seen, similarity = trial_similarity(values, shown, len(repeated), distance, run)
        return padded(similarity, seen, len(repeated))

    whole = matrix(responses, index) if distance != CORRELATION and other is responses else None
    gaps = gap_patterns(responses)
    with_other_half = []
    with_whole = []
    for _ in range(n_draws):
        if is_crossnobis and run is not None:
            first, second = _split_runs(index, run, rng)
        else:
            first, second = split_repeats(index, rng, gaps)
        halves = (matrix(responses, first), matrix(other, second))
        with_other_half.append(matrix_agreement(*halves, metric))
        if whole is not None:
            with_whole += [matrix_agreement(half, whole, metric) for half in halves]
    return HalfAgreement(mean_of_known(with_other_half), mean_of_known(with_whole))


def _split_runs(
    stimulus: IntArray, run: IntArray, rng: np.random.Generator
) -> tuple[IntArray, IntArray]:
    """As `split_repeats`, with each run on one side."""
    _, number = np.unique(run, return_inverse=True)
    second = rng.permutation(number.max() + 1)[number] % 2 == 1
    return np.where(second, -1, stimulus), np.where(second, stimulus, -1)


def split_half_ceiling(agreement: float, metric: str, with_whole: float = np.nan) -> float:
    """The ceiling for the matrix of all repeats, given the agreement between their halves.

    Spearman and Brown's formula takes noise to halve when the trials double. In squared distances
    it falls faster, and a half's agreement `with_whole` measures by how much.
    """
    if not agreement >= MIN_AGREEMENT:
        return np.nan
    r = as_correlation(np.array(agreement), metric)
    if np.isnan(with_whole):
        reliability = 2 * r / (1 + r)
    else:
        reliability = np.minimum(r / as_correlation(np.array(with_whole), metric) ** 2, 1)
    return float(np.sqrt(reliability) if metric == CKA else from_pearson(reliability**0.5, metric))


def as_correlation(score: FloatArray, metric: str) -> FloatArray:
    """Take a score to the scale of Pearson's r, on which CKA already is."""
    return score if metric == CKA else to_pearson(score, metric)


def between_subject_ceilings(
    matrices: Sequence[FloatArray], metric: str, *, upper: bool = False
) -> list[float]:
    """Each subject's (n, n) matrix against the mean of the others'. NaN is a missing pair.

    That is a lower bound. With the subject itself in the mean, it is an `upper` one.
    """
    stack = np.stack([_on_common_scale(matrix, metric) for matrix in matrices])
    known = np.isfinite(stack)
    values = np.nan_to_num(stack)
    weight_left_out = 0 if upper else 1
    with np.errstate(invalid="ignore", divide="ignore"):
        count = known.sum(axis=0) - weight_left_out * known
        means = (values.sum(axis=0) - weight_left_out * values) / count
    # Both bounds are of the pairs that another subject has too.
    means[:, known.sum(axis=0) < 2] = np.nan
    return [
        matrix_agreement(matrix, mean, metric) for matrix, mean in zip(matrices, means, strict=True)
    ]


def _on_common_scale(matrix: FloatArray, metric: str) -> FloatArray:
    """Ranks between 0 and 1; for CKA, centred values of one size."""
    if metric == CKA:
        stimuli = with_all_pairs(matrix)
        centred = u_centred(matrix[np.ix_(stimuli, stimuli)])
        return padded(centred / (centred.std() or 1), stimuli, len(matrix))
    ranks = pd.Series(matrix.ravel()).rank().to_numpy().reshape(matrix.shape)
    return ranks / (np.isfinite(matrix).sum() + 1)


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
