"""scikit-learn estimators around the solvers."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    MultiOutputMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError
from whatwhere._utils.parallel import spans
from whatwhere.stats.backend import backend_for
from whatwhere.stats.pca import principal_axes
from whatwhere.stats.ridge import N_FOLDS, RidgeSolver, contiguous_folds

_FLOATS = [np.float64, np.float32]
_FEATURES_AT_ONCE = 8192


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Exact principal components, quick where features far outnumber samples. Not whitened.

    Parameters
    ----------
    n_components
        At most this many: fewer where the data have a lower rank. None keeps all.
    device
        "cpu" or "cuda"; None takes the best present.

    Attributes are named as scikit-learn's, and have the same signs.
    """

    def __init__(self, n_components: int | None = None, *, device: str | None = "cpu") -> None:
        self.n_components, self.device = n_components, device

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        self.fit_transform(X)
        return self

    def fit_transform(self, X: ArrayLike, y: object = None) -> FloatArray:
        if self.n_components is not None and not (
            isinstance(self.n_components, Integral) and self.n_components > 0
        ):
            raise InputError(
                f"n_components must be a positive integer or None, not {self.n_components!r}."
            )
        x, backend = (
            validate_data(self, X, dtype=_FLOATS, ensure_min_samples=2),
            backend_for(self.device),
        )
        (n, d), wanted = x.shape, self.n_components or min(x.shape)
        self.mean_ = x.mean(axis=0, dtype=np.float64).astype(x.dtype)
        wide = d > n
        columns = spans(d, _FEATURES_AT_ONCE if wide else d)
        chunks = (backend.put(x[:, part] - self.mean_[part]) for part in columns)
        products: Any = sum(chunk @ chunk.T if wide else chunk.T @ chunk for chunk in chunks)
        total = float(products.diagonal().sum())
        values, vectors = principal_axes(products, wanted, x.dtype, backend)
        if wide:
            left = (vectors / values**0.5).T
            components = np.empty((len(left), d), x.dtype)
            for part in columns:
                components[:, part] = backend.get(left @ backend.put(x[:, part] - self.mean_[part]))
            scores = backend.get(vectors * values**0.5)
        else:
            components, scores = (
                backend.get(vectors).T,
                backend.get(backend.put(x - self.mean_) @ vectors),
            )
        signs = np.where(components.max(axis=1) >= -components.min(axis=1), 1, -1).astype(x.dtype)
        components *= signs[:, None]
        self.components_, self.n_components_ = components, len(components)
        self._n_features_out = len(components)
        self.singular_values_ = np.sqrt(backend.get(values))
        self.explained_variance_ = backend.get(values) / (n - 1)
        self.explained_variance_ratio_ = backend.get(values) / total
        return scores * signs

    def transform(self, X: ArrayLike) -> FloatArray:
        check_is_fitted(self)
        x, backend = validate_data(self, X, dtype=_FLOATS, reset=False), backend_for(self.device)
        centred = x - self.mean_
        return backend.get(backend.put(centred) @ backend.put(self.components_, centred.dtype).T)

    def inverse_transform(self, X: ArrayLike) -> FloatArray:
        check_is_fitted(self)
        return check_array(X, dtype=_FLOATS) @ self.components_ + self.mean_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class RidgeCV(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Ridge with an intercept, in which each target takes the penalty of least held-out error.

    Parameters
    ----------
    alphas
        The penalties to try. By default 20, from 1e-3 to 1e5 times the mean eigenvalue of X'X.
    cv
        A number of contiguous folds, or a splitter whose test sets share out the samples.
    device
        "cpu" or "cuda"; None takes the best present.

    Attributes
    ----------
    coef_ : (n_targets, n_features)
    intercept_, alpha_ : (n_targets,)
        For a one-dimensional `y` they lack the targets' axis.
    """

    def __init__(
        self, alphas: ArrayLike | None = None, *, cv: Any = N_FOLDS, device: str | None = "cpu"
    ) -> None:
        self.alphas, self.cv, self.device = alphas, cv, device

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        x, given = validate_data(
            self, X, y, dtype=_FLOATS, multi_output=True, y_numeric=True, ensure_min_samples=2
        )
        targets, alphas = given.reshape(len(given), -1), None
        if (
            self.alphas is not None
            and not (alphas := np.asarray(self.alphas, float).ravel()).min(initial=np.inf) > 0
        ):
            raise InputError("Every alpha must be above zero.")
        # With more features than samples, the weights lie in the span of the samples.
        basis = np.linalg.qr((x - x.mean(axis=0)).T).Q if x.shape[1] > len(x) else None
        solver = RidgeSolver(
            x if basis is None else x @ basis,
            self._folds(x, given),
            alphas,
            backend_for(self.device),
        )
        fits = solver.over_targets(lambda part: solver.fit(targets[:, part]), targets.shape[1])
        weights, intercept, alpha = (
            np.concatenate([getattr(fit, name) for fit in fits], axis=-1)
            for name in ("weights", "intercept", "alpha")
        )
        coef = (weights if basis is None else basis @ weights).T
        index = 0 if given.ndim == 1 else slice(None)
        self.coef_, self.intercept_, self.alpha_ = (
            coef[index],
            intercept.astype(x.dtype)[index],
            alpha[index],
        )
        return self

    def _folds(self, x: FloatArray, y: FloatArray) -> list[Any]:
        splits = list(check_cv(self.cv).split(x, y))
        if isinstance(self.cv, Integral):
            return contiguous_folds(len(x), len(splits))
        shared_out = np.array_equal(
            np.sort(np.concatenate([test for _, test in splits])), np.arange(len(x))
        )
        if not shared_out or any(len(train) + len(test) != len(x) for train, test in splits):
            raise InputError(
                "cv must hold out each sample once, and train on all the others, as KFold does."
            )
        return [test for _, test in splits]

    def predict(self, X: ArrayLike) -> FloatArray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=_FLOATS, reset=False) @ self.coef_.T + self.intercept_
