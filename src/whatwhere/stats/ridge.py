"""Ridge regression with an intercept, and a cross-validated penalty for each target.

Minimises ||y - Xw - b||^2 + alpha ||w||^2.

With a fold's training X'X = V diag(l) V', and c = V'X'y, the held-out error is

    ||y||^2 - 2 sum_i d_i c_i h_i + sum_ij d_i c_i M_ij c_j d_j,      d_i = 1 / (l_i + alpha),

where h and M are the held-out rows' X'y and X'X in the same basis. The double sum would need a
matrix product for each penalty. But d_i d_j = (d_i - d_j) / (l_j - l_i), which turns it into
2 sum_i d_i c_i (Kc)_i with K_ij = M_ij / (l_j - l_i): one product serves every penalty. Where two
eigenvalues are too close for that division, d_i d_j is (d_i^2 + d_j^2) / 2 to within rounding.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.parallel import spans
from whatwhere.stats.backend import Array, Backend

N_FOLDS = 7
RELATIVE_ALPHAS = np.logspace(-3, 5, 20)
"""In units of the mean eigenvalue of X'X, so that the features' scale does not matter."""
TARGETS_AT_ONCE = 1024
_MIN_BATCH, _BAND_ROWS = 64, 64

R = TypeVar("R")


@dataclass(frozen=True)
class RidgeFit:
    """The last axis of every field is the target."""

    weights: FloatArray
    intercept: FloatArray
    alpha: FloatArray
    cv_error: FloatArray
    """The summed squared error on the held-out folds, at `alpha`."""
    products: FloatArray
    """X'y, centred."""


def contiguous_folds(n: int, n_folds: int) -> list[slice]:
    """As scikit-learn's KFold."""
    edges = np.cumsum([0, *(len(part) for part in np.array_split(np.arange(n), n_folds))]).tolist()
    return [slice(*edges[fold : fold + 2]) for fold in range(n_folds)]


class RidgeSolver:
    """All that depends on the features alone, so that targets can be fitted a batch at a time."""

    def __init__(
        self,
        x: FloatArray,
        folds: Sequence[slice | IntArray],
        alphas: FloatArray | None,
        backend: Backend,
    ) -> None:
        self._backend, self._dtype = backend, x.dtype
        self._mean = x.mean(axis=0, dtype=np.float64)
        centred = backend.put(x - self._mean)
        gram = centred.T @ centred
        scale = float(gram.diagonal().mean()) or 1.0
        self.alphas = scale * RELATIVE_ALPHAS if alphas is None else np.asarray(alphas, float)
        self._x = backend.put(centred, x.dtype)
        self._folds = backend.map(
            lambda rows: _Fold(centred, gram, rows, self.alphas, x.dtype, backend), folds
        )
        self._values, self._vectors = (
            backend.put(part, x.dtype) for part in _spectrum(gram, backend)
        )

    def over_targets(self, function: Callable[[slice], R], n_targets: int) -> list[R]:
        """`function` over consecutive batches, of which `TARGETS_AT_ONCE` targets are in hand."""
        n_parts = min(self._backend.n_workers, TARGETS_AT_ONCE // _MIN_BATCH)
        size = max(_MIN_BATCH, -(-min(n_targets, TARGETS_AT_ONCE) // n_parts))
        batches = spans(n_targets, size)
        rounds = spans(len(batches), n_parts if n_parts < self._backend.n_workers else len(batches))
        return [own for part in rounds for own in self._backend.map(function, batches[part])]

    def fit(self, y: FloatArray) -> RidgeFit:
        """`y` is (n_samples, n_targets)."""
        backend, mean = self._backend, y.mean(axis=0, dtype=np.float64)
        centred = backend.put(np.subtract(y, mean.astype(self._dtype), dtype=self._dtype))
        few = all(fold.rotated is not None for fold in self._folds)
        parts: list[Array] = [
            None if few else self._x[f.rows].T @ centred[f.rows] for f in self._folds
        ]
        total = self._x.T @ centred if few else sum(parts[1:], parts[0])
        errors, shared = np.zeros((len(self.alphas), y.shape[1])), np.zeros(y.shape[1])
        for fold, part in zip(self._folds, parts, strict=True):
            own, of_mean = fold.errors(centred[fold.rows], part, total)
            errors, shared = errors + backend.get(own), shared + backend.get(of_mean)
        alpha = self.alphas[errors.argmin(axis=0)]
        rotated = (
            self._vectors.T @ total / (self._values[:, None] + backend.put(alpha, self._dtype))
        )
        weights = backend.get(self._vectors @ rotated)
        intercept, error = mean - self._mean @ weights, shared + errors.min(axis=0)
        return RidgeFit(weights, intercept, alpha, error, backend.get(total))

    def common_map(self, x: FloatArray) -> FloatArray:
        """Takes `RidgeFit.products` to predictions for `x`, with one penalty for every target."""
        shrunk = self._backend.put(x) @ self._vectors / (self._values + self._values.mean())
        return self._backend.get(shrunk @ self._vectors.T)


def _spectrum(gram: Array, backend: Backend) -> tuple[Array, Array]:
    """Without the directions in which the rows do not vary, and so carry no weight."""
    values, vectors = backend.eigh(gram + 0)
    rank = int((values > 1e-12 * values[0]).sum())
    return values[:rank], vectors[:, :rank]


class _Fold:
    """In the terms of the module's docstring. The other rows are centred on their own mean."""

    def __init__(
        self,
        x: Array,
        gram: Array,
        rows: slice | IntArray,
        alphas: FloatArray,
        dtype: np.dtype,
        backend: Backend,
    ) -> None:
        self.rows = rows if isinstance(rows, slice) else backend.put(rows)
        held = x[self.rows]
        self._n_rest, self._n_all = len(x) - len(held), len(x)
        held_gram, held_sum = held.T @ held, held.sum(0)
        values, vectors = _spectrum(
            gram - held_gram - held_sum[:, None] * held_sum / self._n_rest, backend
        )
        shifted = (held + held_sum / self._n_rest) @ vectors
        eigenvalues, m = backend.get(values), backend.get(shifted.T @ shifted)
        gaps = eigenvalues - eigenvalues[:, None]
        close = np.abs(gaps) <= np.finfo(dtype).eps ** (1 / 3) * (
            np.minimum(eigenvalues, eigenvalues[:, None]) + alphas.min()
        )
        self._far = backend.put(np.where(close, 0, m / np.where(close, 1, gaps)), dtype)
        # Eigenvalues are sorted, so the close ones form a band.
        self._band = []
        for part in spans(len(m), _BAND_ROWS):
            columns = np.flatnonzero(close[part].any(axis=0))
            reach = slice(columns[0], columns[-1] + 1)
            self._band.append(
                (part, reach, backend.put((m[part, reach] * close[part, reach]), dtype))
            )
        # d is near the reciprocal of the features' squared scale; its square could underflow.
        self._unit = float(np.median(alphas))
        self._d = backend.put(self._unit / (eigenvalues + alphas[:, None]), dtype)
        self._vectors, self._sum = (
            backend.put(vectors, dtype),
            backend.put(held_sum @ vectors, dtype),
        )
        # With fewer rows than features, h is quicker had from these than from the rows' X'y.
        few = len(held) < len(gram)
        self.rotated: Array = (
            backend.put(shifted - held_sum @ vectors / self._n_rest, dtype) if few else None
        )

    def errors(self, y: Array, held_products: Array, all_products: Array) -> tuple[Array, Array]:
        """From the held-out `y`, X'y of those rows unless they are `rotated`, and X'y of all rows.

        Returns what each penalty adds, (n_alphas, n_targets), and the error of the mean alone.
        """
        rest_mean = y.sum(0) / -self._n_rest
        correction = self._sum[:, None] * rest_mean
        h = self.rotated.T @ y if held_products is None else self._vectors.T @ held_products
        c = self._vectors.T @ all_products
        c -= h
        c += correction
        c /= self._unit
        h -= correction * (1 + self._n_all / self._n_rest)
        linear = self._far @ c
        linear *= self._unit
        linear -= h
        linear *= c
        for part, reach, block in self._band:
            h[part] = block @ c[reach]
        h *= c
        return 2 * (self._d @ linear) + self._d**2 @ h, ((y - rest_mean) ** 2).sum(0)
