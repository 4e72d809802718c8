import numpy as np
import pytest
from scipy.stats import multivariate_normal

from whatwhere.stats.confound import Explanations, find_steps
from whatwhere.stats.neighbours import effective_dimensions


def test_planted_steps_are_found_where_they_lie():
    rng = np.random.default_rng(0)
    category = np.repeat(np.arange(4), [7, 20, 12, 9])
    values = rng.normal(size=(4, 50))[category] + rng.normal(size=(48, 50))
    strongest = sorted(find_steps(values @ values.T), key=lambda step: -step.variance)[:3]
    assert sorted(step.place for step in strongest) == [7, 27, 39]


def test_copies_of_a_unit_count_once():
    values = np.tile(np.random.default_rng(0).normal(size=(150, 10)), 8)
    assert effective_dimensions(values @ values.T) == pytest.approx(10, rel=0.15)


def test_a_fit_is_a_gaussian_log_likelihood_ratio():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(40, 3))
    responses = features @ rng.normal(size=(3, 30)) + rng.normal(size=(40, 30))
    # An orthonormal basis of what is left once each unit is centred.
    basis = np.linalg.svd(np.eye(40) - 1 / 40).U[:, :39]
    values = basis.T @ responses
    kernel = basis.T @ features @ features.T @ basis

    def log_likelihood(multiple):
        shape = np.eye(39) + multiple * kernel
        noise = np.mean(values * np.linalg.solve(shape, values))
        return multivariate_normal(cov=noise * shape).logpdf(values.T).mean()

    per_unit = max(map(log_likelihood, np.logspace(-1, 1, 30))) - log_likelihood(0)
    expected = per_unit * effective_dimensions(responses @ responses.T)
    explanations = Explanations(responses[None], np.arange(40)[None])
    assert explanations.fit_of_stimuli(features @ features.T) == pytest.approx(expected, rel=0.01)
