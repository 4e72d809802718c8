"""Exact principal components, from the smaller of the two Gram matrices XX' and X'X."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.parallel import spans
from whatwhere.stats.backend import Array, Backend

_MAX_IN_DOUBLE = 1500
_FEATURES_AT_ONCE = 8192


@dataclass(frozen=True)
class Decomposition:
    """The principal components of an (n_samples, n_features) matrix."""

    mean: FloatArray
    """(n_features,)"""
    components: FloatArray
    """(n_components, n_features) The largest entry of each is positive."""
    scores: FloatArray
    """(n_samples, n_components)"""
    eigenvalues: FloatArray
    """(n_components,) The sum of squares along each component."""
    total: float
    """The sum of squares in all directions."""


def decompose(x: FloatArray, n_components: int, backend: Backend) -> Decomposition:
    """At most `n_components` of `x`, (n_samples, n_features), which is left as it is."""
    n_samples, n_features = x.shape
    mean = x.mean(axis=0, dtype=np.float64).astype(x.dtype)

    def centred(columns: slice) -> Array:
        return backend.put(x[:, columns] - mean[columns])

    if n_features > n_samples:
        chunks = spans(n_features, _FEATURES_AT_ONCE)
        gram = _gram_of_rows(centred(columns) for columns in chunks)
        total = float(gram.diagonal().sum())
        eigenvalues, vectors = principal_axes(gram, n_components, x.dtype, backend)
        to_components = (vectors / eigenvalues**0.5).T
        components = np.empty((len(eigenvalues), n_features), x.dtype)
        for columns in chunks:
            components[:, columns] = backend.get(to_components @ centred(columns))
        scores = backend.get(vectors * eigenvalues**0.5)
    else:
        samples = centred(slice(None))
        gram = samples.T @ samples
        total = float(gram.diagonal().sum())
        eigenvalues, vectors = principal_axes(gram, n_components, x.dtype, backend)
        components = backend.get(vectors).T
        scores = backend.get(samples @ vectors)

    signs = np.where(components.max(axis=1) >= -components.min(axis=1), 1, -1).astype(x.dtype)
    components *= signs[:, None]
    return Decomposition(mean, components, scores * signs, backend.get(eigenvalues), total)


def principal_axes(
    gram: Array, n_components: int, dtype: type | np.dtype, backend: Backend
) -> tuple[Array, Array]:
    """The leading eigenvalues and vectors, without those of rounding error. Overwrites `gram`."""
    precision = np.float64 if len(gram) <= _MAX_IN_DOUBLE else dtype
    eigenvalues, vectors = backend.eigh(backend.put(gram, precision), n_components)
    rounding = 10 * float(np.finfo(dtype).eps) * eigenvalues[0]
    rank = int((eigenvalues > rounding).sum())
    return backend.put(eigenvalues[:rank], dtype), backend.put(vectors[:, :rank], dtype)


def principal_scores(
    chunks: Iterable[FloatArray],
    shape: tuple[int, int],
    n_train: int,
    n_components: int,
    backend: Backend,
) -> FloatArray:
    """Every row's scores on the components of the first `n_train` rows; not whitened.

    Parameters
    ----------
    chunks
        float32 (n_rows, some features), which are overwritten. A wide layer is never held whole.
    shape
        (n_rows, n_features)

    Returns
    -------
    (n_rows, n_kept)
        With no columns if the features are constant or not finite.
    """
    n_rows, n_features = shape
    no_scores = np.empty((n_rows, 0), np.float32)
    centred = (centre_in_place(chunk, n_train) for chunk in chunks)

    if n_features <= n_train:
        # Copy: the next chunk may reuse this one's memory.
        features = backend.put(np.hstack([chunk.copy() for chunk in centred]))
        if not _is_finite(features, backend):
            return no_scores
        train = features[:n_train]
        _, axes = principal_axes(train.T @ train, n_components, np.float32, backend)
        return backend.get(features @ axes)

    gram = _gram_of_rows(backend.put(chunk) for chunk in centred)
    if not _is_finite(gram, backend):
        return no_scores
    train_gram = backend.copy(gram[:n_train, :n_train])
    eigenvalues, vectors = principal_axes(train_gram, n_components, np.float32, backend)
    train_scores = vectors * eigenvalues**0.5
    test_scores = gram[n_train:, :n_train] @ (vectors / eigenvalues**0.5)
    return np.vstack([backend.get(train_scores), backend.get(test_scores)])


def centre_in_place(features: FloatArray, n_rows: int) -> FloatArray:
    """Centre each column on its first `n_rows` rows."""
    # Subtracting a row first makes a constant feature exactly zero.
    features -= features[0].copy()
    features -= features[:n_rows].mean(axis=0)
    return features


def _gram_of_rows(chunks: Iterable[Array]) -> Array:
    """XX', from (n_rows, some features) chunks of X."""
    gram = None
    for chunk in chunks:
        if gram is None:
            gram = chunk @ chunk.T
        else:
            gram += chunk @ chunk.T
    return gram


def _is_finite(matrix: Array, backend: Backend) -> bool:
    return bool(np.isfinite(backend.get(matrix.sum(1))).all())
