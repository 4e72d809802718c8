"""What is left of similarity matrices once those of given models are taken out."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from whatwhere._utils.arrays import BoolArray, FloatArray
from whatwhere.stats.rank_correlation import rank

_PAIRS_PER_TERM = 10
_MAX_TERMS = 11
_MAX_LEVELS = 60
_BLURS = (0.3, 1.0)
"""Deviations of noise on a similarity, over the deviation of the similarities."""
_N_QUANTILES = 200
_NOISE_LEVELS = (0.2, 2.0)
"""Noise variance over the mean variance of a stimulus's features."""
LEAST_TERMS_PER_MODEL = 1 + len(_NOISE_LEVELS)


def mid_ranks(vectors: FloatArray) -> FloatArray:
    """Rank each row of (n_vectors, n) from -0.5 to 0.5. Tied values share their mean rank."""
    ranks = rank(vectors)
    by_rank = (ranks.first.astype(np.float64) + ranks.stop) / (2 * vectors.shape[1]) - 0.5
    return np.take_along_axis(by_rank, ranks.code >> 1, axis=1)


def under_noise(covariance: FloatArray) -> list[FloatArray]:
    """Give the correlations expected of stimuli with this (n, n) covariance, at some noise levels.

    Noise lowers the correlations of a weak pattern more than those of a strong one. A brain and a
    noisy copy of a model share that distortion, though the model's own matrix does not show it.
    """
    variances = np.diag(covariance).clip(0)
    matrices = []
    for level in _NOISE_LEVELS:
        deviation = np.sqrt(variances + level * variances.mean())
        matrices.append(covariance / np.outer(deviation, deviation))
    return matrices


def spline_basis(predictors: Sequence[FloatArray], n_fitted: int) -> FloatArray:
    """Give (n_pairs, n_terms): a constant, and a flexible curve in each (n_pairs,) predictor.

    The curves are the stiffer, the fewer pairs are fitted.
    """
    pairs_per_curve = n_fitted // len(predictors)
    # One term cannot follow both strong and weak noise; two, if half of the pairs remain free.
    fewest = 2 if pairs_per_curve >= 4 else 1
    affordable = max(pairs_per_curve // _PAIRS_PER_TERM, fewest)
    constant = np.ones((len(predictors[0]), 1))
    return np.hstack([constant, *(_curve(values, affordable) for values in predictors)])


def _curve(values: FloatArray, affordable: int) -> FloatArray:
    from scipy.interpolate import BSpline

    levels, level = np.unique(values, return_inverse=True)
    if len(levels) <= min(affordable + 1, _MAX_LEVELS):
        return np.eye(len(levels))[level, 1:]
    ranks = mid_ranks(values[None]).T
    n_knots = (min(affordable, _MAX_TERMS) - 3) // 2
    if n_knots < 1:
        squares = np.square(values - values.mean())[:, None]
        return np.hstack([_blurred_ranks(values), squares, ranks])[:, :affordable]
    # Quantiles put knots where pairs are many, and even steps in the gaps between clusters.
    steps = np.linspace(0, 1, n_knots + 2)[1:-1]
    scaled = (values - levels[0]) / (levels[-1] - levels[0])
    inner = np.unique(np.append(np.quantile(scaled, steps), steps))
    knots = np.concatenate([np.zeros(4), inner[(inner > 0) & (inner < 1)], np.ones(4)])
    return np.hstack([ranks, BSpline.design_matrix(scaled, knots, 3).toarray()])


def _blurred_ranks(values: FloatArray) -> FloatArray:
    """(n_pairs, 2) The ranks to expect of (n_pairs,) values, had weak or strong noise been added.

    Plain ranks would stretch the small differences within a cluster, which any noise wipes out.
    What they then missed of the given model, a brain and a noisy copy would share.
    """
    others = np.quantile(values, (np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES)
    leads = (values[:, None] - others) / values.std()
    return np.stack([ndtr(leads / blur).mean(axis=1) for blur in _BLURS], axis=1)


def residuals(targets: FloatArray, basis: FloatArray, fitted: BoolArray) -> FloatArray:
    """Give (n_targets, n_pairs) less their least-squares fits. One that is all explained is 0.

    Parameters
    ----------
    basis : (n_pairs, n_terms)
    fitted : (n_pairs,)
        The pairs that the fits are made on.
    """
    terms = basis[fitted]
    known = targets[:, fitted]
    products = terms.T @ terms
    size = np.sqrt(np.diag(products).clip(1e-300))
    inverse = np.linalg.pinv(products / size / size[:, None], rtol=1e-12, hermitian=True)
    weights = (known @ terms / size) @ inverse / size
    left = targets - weights @ basis.T
    is_explained = np.square(left[:, fitted]).sum(axis=1) <= 1e-9 * np.square(known).sum(axis=1)
    left[is_explained] = 0
    return left
