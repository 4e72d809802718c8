"""Exact principal components, from the smaller of the two product matrices."""

from collections.abc import Iterable

import numpy as np

from whatwhere._utils.arrays import FloatArray
from whatwhere.stats.backend import Array, Backend

_MAX_IN_DOUBLE = 1500


def principal_axes(
    products: Array, n_components: int, dtype: type, backend: Backend
) -> tuple[Array, Array]:
    """The leading eigenvalues and vectors of XX' or X'X, without those that are rounding error."""
    precise = np.float64 if len(products) <= _MAX_IN_DOUBLE else dtype
    values, vectors = backend.eigh(backend.put(products, precise), n_components)
    rank = int((values > 10 * float(np.finfo(dtype).eps) * values[0]).sum())
    return backend.put(values[:rank], dtype), backend.put(vectors[:, :rank], dtype)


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
    (n_rows, n_kept), with no columns if the features are constant or not finite.
    """
    wide, narrow, products = shape[1] > n_train, [], None
    for chunk in chunks:
        # Subtracting a row first makes a constant feature exactly zero.
        chunk -= chunk[0].copy()
        chunk -= chunk[:n_train].mean(axis=0)
        if not wide:
            narrow.append(chunk.copy())
            continue
        part = backend.put(chunk)
        if products is None:
            products = part @ part.T
        else:
            products += part @ part.T
    values = products if wide else backend.put(np.hstack(narrow))
    assert values is not None
    if not np.isfinite(backend.get(values.sum(1))).all():
        return np.empty((shape[0], 0), np.float32)
    if not wide:
        _, axes = principal_axes(
            values[:n_train].T @ values[:n_train], n_components, np.float32, backend
        )
        return backend.get(values @ axes)
    variances, vectors = principal_axes(
        values[:n_train, :n_train] + 0, n_components, np.float32, backend
    )
    test = values[n_train:, :n_train] @ (vectors / variances**0.5)
    return np.vstack([backend.get(vectors * variances**0.5), backend.get(test)])
