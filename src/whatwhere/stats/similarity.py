"""Similarity matrices: Pearson's r between the responses to two stimuli, each unit centred."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from whatwhere._utils.arrays import BoolArray, FloatArray
from whatwhere.stats.pca import centre_in_place
from whatwhere.stats.ties import rejoin_ties

MIN_UNITS = 3
_MAX_IN_DOUBLE = 1024


@dataclass(frozen=True)
class Gram:
    """All that a similarity matrix needs of a layer, however wide the layer is."""

    products: FloatArray
    """(n_stimuli, n_stimuli) dot products, with each feature centred over all the stimuli."""
    sums: FloatArray
    """(n_stimuli,) sums of the same centred features."""
    n_features: int

    @classmethod
    def from_chunks(cls, chunks: Iterable[FloatArray], n_stimuli: int) -> Gram:
        """Sum over (n_stimuli, some features) chunks, which are overwritten."""
        products = np.zeros((n_stimuli, n_stimuli))
        sums = np.zeros(n_stimuli)
        n_features = 0
        for given in chunks:
            # Narrow layers are often labels, whose equal similarities must stay equal.
            narrow = given.shape[1] <= _MAX_IN_DOUBLE
            chunk = given.astype(np.float64, copy=False) if narrow else given
            centre_in_place(chunk, n_stimuli)
            products += chunk @ chunk.T
            sums += chunk.sum(axis=1)
            n_features += chunk.shape[1]
        return cls(products, sums, n_features)

    def similarity(self, centre_on: BoolArray | None = None) -> FloatArray:
        """The matrix of all stimuli, with features centred over those of `centre_on`.

        A stimulus whose features do not differ from each other is NaN.
        """
        covariance = self.covariance(centre_on)
        # Where all features move as one, what is left is rounding error.
        variance = np.diag(covariance)
        deviation = np.sqrt(np.where(variance > 1e-5 * np.diag(self.products), variance, np.nan))
        return rejoin_ties(covariance / np.outer(deviation, deviation))

    def euclidean(self) -> FloatArray:
        """Minus the squared Euclidean distances, over the number of features."""
        squares = np.diag(self.products)
        return rejoin_ties((2 * self.products - (squares[:, None] + squares)) / self.n_features)

    def covariance(self, centre_on: BoolArray | None = None) -> FloatArray:
        """The sums of products across features that `similarity` scales to correlations."""
        covariance = self.products - np.outer(self.sums, self.sums) / self.n_features
        return centred_on(covariance, centre_on)


def centred_on(products: FloatArray, stimuli: BoolArray | None) -> FloatArray:
    """The (n, n) dot products of features, had each been centred over these `stimuli`."""
    if stimuli is None:
        return products
    mean = products[:, stimuli].mean(axis=1)
    return products - mean[:, None] - mean + mean[stimuli].mean()


def similarity_matrix(responses: FloatArray) -> FloatArray:
    """The matrix of `responses`, (n_stimuli, n_units), in which NaN is not recorded.

    A pair of stimuli is compared on the units recorded for both, and is NaN with too few.
    """
    if not np.isnan(responses).any():
        return Gram.from_chunks([responses.astype(np.float64)], len(responses)).similarity()
    values, mask = _centred_with_gaps(responses)
    # Entry (i, j) is of stimulus i, over the units that were recorded for j too.
    count = mask @ mask.T
    sums = values @ mask.T
    with np.errstate(invalid="ignore", divide="ignore"):
        variance = values**2 @ mask.T - sums**2 / count
        covariance = values @ values.T - sums * sums.T / count
        matrix = covariance / np.sqrt(variance * variance.T)
    known = (count >= MIN_UNITS) & np.isfinite(matrix)
    return rejoin_ties(np.where(known, matrix, np.nan))


def euclidean_similarity(responses: FloatArray) -> FloatArray:
    """As `similarity_matrix`, with minus the mean over units of the squared difference."""
    if not np.isnan(responses).any():
        return Gram.from_chunks([responses.astype(np.float64)], len(responses)).euclidean()
    values, mask = _centred_with_gaps(responses)
    count = mask @ mask.T
    squares = values**2 @ mask.T
    matrix = (2 * values @ values.T - (squares + squares.T)) / count.clip(1)
    return rejoin_ties(np.where(count >= MIN_UNITS, matrix, np.nan))


def _centred_with_gaps(responses: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each unit less its mean, with 0 in the gaps; and 1 for what was recorded, else 0."""
    recorded = ~np.isnan(responses)
    mask = recorded.astype(np.float64)
    values = np.where(recorded, responses, 0.0).astype(np.float64)
    unit_means = values.sum(axis=0) / mask.sum(axis=0).clip(1)
    return (values - unit_means) * mask, mask


def above_diagonal(matrices: FloatArray) -> FloatArray:
    """(..., n, n) to (..., n_pairs), row by row."""
    n = matrices.shape[-1]
    return matrices[..., np.arange(n)[:, None] < np.arange(n)]


def from_pairs(pairs: FloatArray, n: int) -> FloatArray:
    """Undo `above_diagonal`: symmetric (..., n, n) matrices, with 0 on the diagonal."""
    matrices = np.zeros((*pairs.shape[:-1], n, n))
    matrices[..., np.arange(n)[:, None] < np.arange(n)] = pairs
    return matrices + matrices.swapaxes(-1, -2)
