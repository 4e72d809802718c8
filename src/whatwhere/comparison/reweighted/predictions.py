"""An encoder's predictions for the test stimuli, reduced to what reweighted RSA needs of them."""

from dataclasses import dataclass

import numpy as np

from whatwhere._storage.memory import Budget
from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray
from whatwhere.comparison.encoding.regression import N_COMPONENTS
from whatwhere.comparison.rsa.brain_matrices import BrainMatrices, SubjectArea
from whatwhere.comparison.rsa.layer_grams import LayerMatrix, matrix_by
from whatwhere.features.stored import StoredLayer
from whatwhere.stats import ridge
from whatwhere.stats.backend import Backend, NumPyBackend
from whatwhere.stats.ceiling import matrix_agreement
from whatwhere.stats.distance import pattern_similarity
from whatwhere.stats.pca import principal_scores
from whatwhere.stats.similarity import Gram


@dataclass(frozen=True)
class Predicted:
    """What one layer predicts of one area, in each subset of the test stimuli that the area has."""

    matrices: dict[int, LayerMatrix]
    covariances: dict[int, FloatArray]
    """(n_in_subset,) The product of each stimulus's responses with predictions made under one
    penalty for all units, over the responses' variance. Noise only scales its mean."""
    half_fits: dict[int, FloatArray]
    """(n_halves,) The scores of fits to halves of the training stimuli."""


class LayerEncoder:
    """One layer's principal components, factorised once for areas that share their stimuli.

    It is fitted on the stimuli of `train`, and predicts the rising ones of `test`. `halves`
    is (n_halves, n_train): the training stimuli of some further fits.
    """

    def __init__(
        self,
        stored: StoredLayer,
        train: IntArray,
        test: IntArray,
        halves: BoolArray,
        budget: Budget,
        backend: Backend,
    ) -> None:
        self._train = train
        self._test = test
        stimuli = np.concatenate([train, test])
        shape = (len(stimuli), stored.n_features)
        with np.errstate(invalid="ignore", over="ignore"):
            chunks = stored.column_chunks(stimuli, budget)
            components = principal_scores(chunks, shape, len(train), N_COMPONENTS, backend)
        self.is_usable = bool(components.size)
        """False for a layer that is constant or not finite."""
        if self.is_usable:
            folds = ridge.contiguous_folds(len(train), ridge.N_FOLDS)
            self._solver = ridge.RidgeSolver(components[: len(train)], folds, None, backend)
            self._components = components[len(train) :]
            self._common_map = self._solver.common_map(self._components)
            self._half_fits = [
                _Refit(components, np.flatnonzero(half), len(train)) for half in halves
            ]

    def predict(self, brain: BrainMatrices, subject_area: SubjectArea, metric: str) -> Predicted:
        """Fit each unit of an area on the training stimuli alone."""
        means = brain.all_means(subject_area)
        train = _centred(means[self._train])
        test = _centred(means[self._test])

        def predict_chunk(units: slice) -> tuple[FloatArray, FloatArray, FloatArray]:
            fit = self._solver.fit(train[:, units])
            under_one_penalty = self._common_map @ fit.products
            products = (under_one_penalty * test[:, units]).sum(axis=1)
            # No intercept: it is the same for every stimulus, and would swamp a weak prediction.
            return self._components @ fit.weights, fit.alpha, products

        chunks = self._solver.over_targets(predict_chunk, train.shape[1])
        by_chunk, penalties, products = zip(*chunks, strict=True)
        predicted = np.hstack(by_chunk)  # (n_test, n_units)
        covariance = np.sum(products, axis=0) / np.square(test).sum(axis=1).mean()

        half_fits = {subset: np.zeros(len(self._half_fits)) for subset in subject_area.matrices}
        for number, refit in enumerate(self._half_fits):
            from_half = refit.predict(train, np.concatenate(penalties))
            for subset, matrix in subject_area.matrices.items():
                rows = np.searchsorted(self._test, brain.stimuli(subject_area, subset))
                similarity = pattern_similarity(from_half[rows], brain.distance)
                half_fits[subset][number] = matrix_agreement(matrix.similarity, similarity, metric)

        matrices = {}
        covariances = {}
        for subset in subject_area.matrices:
            stimuli = brain.subsets[subset]
            inside = np.isin(stimuli, self._test)
            rows = np.searchsorted(self._test, stimuli[inside])
            # No draw reads the other stimuli of the subset.
            patterns = np.zeros((len(stimuli), predicted.shape[1]))
            patterns[inside] = predicted[rows]
            matrices[subset] = matrix_by(Gram.from_chunks([patterns], len(stimuli)), brain.distance)
            covariances[subset] = np.zeros(len(stimuli))
            covariances[subset][inside] = covariance[rows]
        return Predicted(matrices, covariances, half_fits)


class _Refit:
    """Ridge regression on some `rows` of the training part, with penalties already chosen."""

    def __init__(self, components: FloatArray, rows: IntArray, n_train: int) -> None:
        self._rows = rows
        centred = components[rows] - components[rows].mean(axis=0, dtype=np.float64)
        eigenvalues, vectors = ridge.spectrum(centred.T @ centred, NumPyBackend())
        self._eigenvalues = eigenvalues.astype(np.float32)
        self._train = (centred @ vectors).astype(np.float32)
        self._test = (components[n_train:] @ vectors).astype(np.float32)

    def predict(self, responses: FloatArray, penalties: FloatArray) -> FloatArray:
        """(n_test, n_units) from (n_train, n_units) `responses`, and each unit's penalty."""
        penalised = self._eigenvalues[:, None] + penalties.astype(np.float32)
        return self._test @ (self._train.T @ responses[self._rows] / penalised)


def _centred(means: FloatArray) -> FloatArray:
    """(n_stimuli, n_units) less each unit's mean, which also stands in for a missing response."""
    recorded = ~np.isnan(means)
    unit_means = np.nansum(means, axis=0, dtype=np.float64) / recorded.sum(axis=0).clip(1)
    return np.where(recorded, means - unit_means, 0).astype(np.float32)
