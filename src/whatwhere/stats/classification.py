"""How well a linear classifier tells labels from features."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere.stats.inference import mean_of_sample


@dataclass(frozen=True)
class Accuracy:
    """A share of right answers, with its 95% interval and the share that guessing gets."""

    accuracy: float
    low: float
    high: float
    chance: float


def linear_answers(features: FloatArray, labels: IntArray, asked: FloatArray) -> IntArray:
    """Standardise, fit a logistic regression, and name the class of each row of `asked`."""
    # Newton's method converges in a few steps, where its Hessian is small enough to solve.
    small = features.shape[1] * len(np.unique(labels)) <= 1500
    classifier = LogisticRegression(solver="newton-cholesky" if small else "lbfgs", max_iter=5000)
    fitted = make_pipeline(StandardScaler(), classifier).fit(features.astype(np.float64), labels)
    return fitted.predict(asked.astype(np.float64))


def clustered_accuracy(hits: FloatArray, asked: FloatArray, chance: float) -> Accuracy:
    """From the counts of independent clusters of trials, with a 95% t interval over the clusters."""
    total = max(asked.sum(), 1)
    accuracy = float(hits.sum() / total)
    residuals = (hits - accuracy * asked) * len(hits) / total
    error = mean_of_sample(residuals)
    low, high = np.clip([accuracy + error.low, accuracy + error.high], 0, 1).tolist()
    return Accuracy(accuracy, low, high, chance)


def linear_accuracy(features: FloatArray, labels: IntArray, n_train: int) -> Accuracy:
    """Fit to the first `n_train` rows, and test on the rest, with Wilson's 95% interval.

    Chance is what always naming the test set's commonest class would get.
    """
    answers = linear_answers(features[:n_train], labels[:n_train], features[n_train:])
    test_labels = labels[n_train:]
    right = answers == test_labels
    low, high = binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
    _, class_sizes = np.unique(test_labels, return_counts=True)
    chance = class_sizes.max() / len(right)
    return Accuracy(float(right.mean()), float(low), float(high), float(chance))
