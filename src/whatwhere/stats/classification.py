"""How well a linear classifier tells labels from features."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from whatwhere.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class Accuracy:
    accuracy: float
    low: float
    high: float
    """Wilson's 95% interval, over the test stimuli."""
    chance: float
    """What always naming the test set's commonest class would get."""


def linear_accuracy(features: FloatArray, labels: IntArray, n_train: int) -> Accuracy:
    """Standardise, fit a logistic regression to the first `n_train` rows, and test on the rest."""
    features = features.astype(np.float64)
    # Newton's method converges in a few steps, where its Hessian is small enough to solve.
    small = features.shape[1] * len(np.unique(labels)) <= 1500
    classifier = LogisticRegression(solver="newton-cholesky" if small else "lbfgs", max_iter=5000)
    fitted = make_pipeline(StandardScaler(), classifier).fit(features[:n_train], labels[:n_train])
    right = fitted.predict(features[n_train:]) == labels[n_train:]
    low, high = binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
    commonest = np.unique(labels[n_train:], return_counts=True)[1].max()
    return Accuracy(float(right.mean()), float(low), float(high), float(commonest / len(right)))
