from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import whatwhere as ww
from tests.helpers import images
from whatwhere.datasets.dataset import Matrices, Matrix
from whatwhere.stats.rank_correlation import METRICS
from whatwhere.stats.similarity import above_diagonal, similarity_matrix
from whatwhere.stats.ties import rejoin_ties

N = 24


def oracle(a, b, metric):
    if metric == "tau-a":
        signs = np.sign(a[:, None] - a) * np.sign(b[:, None] - b)
        return signs.sum() / (len(a) * (len(a) - 1))
    return (stats.kendalltau if metric == "tau-b" else stats.spearmanr)(a, b)[0]


def correlations(values):
    return np.corrcoef(values - values.mean(axis=0))


def exact_pairs(one_hot):
    """In the order of the correlations, from whole numbers."""
    centred = len(one_hot) * one_hot.astype(int) - one_hot.astype(int).sum(axis=0)
    products = (centred @ centred.T).tolist()
    rows, columns = np.triu_indices(len(one_hot), 1)
    signed_squares = [
        Fraction(products[i][j] * abs(products[i][j]), products[i][i] * products[j][j])
        for i, j in zip(rows, columns, strict=True)
    ]
    return np.array(signed_squares, float)


@settings(max_examples=15)
@given(
    st.integers(0, 999),
    st.integers(2, 6),
    st.sampled_from([1e-20, 0.1, 7e20]),
    st.sampled_from([0, 0.3]),
    st.sampled_from([1, 700]),
    st.sampled_from(METRICS),
)
def test_a_category_model_scores_as_its_exact_matrix(seed, n_kinds, scale, offset, copies, metric):
    rng = np.random.default_rng(seed)
    one_hot = np.eye(n_kinds)[np.append(np.arange(n_kinds), rng.integers(n_kinds, size=N))[:N]]
    if copies > 1:
        scale = 0.1
    features = scale * (np.tile(one_hot, copies) + offset * rng.normal(size=n_kinds * copies))
    noisy = one_hot @ rng.normal(size=(n_kinds, 20)) + rng.normal(size=(N, 20))
    expected = oracle(exact_pairs(one_hot), above_diagonal(correlations(noisy)), metric)
    # In the model, and then in the brain.
    sides = [(features, noisy), (noisy, np.tile(features, 2))]
    for model, responses in sides:
        dataset = ww.Dataset.from_arrays(images(N), responses)
        result = ww.compare(ww.Features({"x": model}), dataset, metric=metric)
        assert result.scores["score"].item() == pytest.approx(expected, abs=1e-6)


def test_one_column_of_two_categories_is_same_or_different():
    rng = np.random.default_rng(0)
    animate = rng.random((N, 1)) < 0.3
    responses = animate * rng.normal(size=20) + rng.normal(size=(N, 20))
    dataset = ww.Dataset.from_arrays(images(N), responses)
    result = ww.compare(ww.Features({"x": 1.0 * animate, "y": rng.random((N, 2))}), dataset)
    same = above_diagonal(animate == animate.T)
    expected = stats.kendalltau(same, above_diagonal(correlations(responses)))[0]
    assert result.scores["score"].item() == pytest.approx(expected, abs=1e-6)
    assert any("y left out" in note for note in result.notes)


@pytest.mark.parametrize("n", [8, 60, 300, 700])
def test_continuous_similarities_keep_their_order(n):
    matrix = correlations(np.random.default_rng(0).normal(size=(n, 10)))
    np.testing.assert_allclose(rejoin_ties(matrix), matrix, rtol=0, atol=1e-11)
    matrix[0, 1] = matrix[1, 0] = 1e9
    np.testing.assert_allclose(rejoin_ties(matrix), matrix, rtol=0, atol=1e-11)


@pytest.mark.parametrize("metric", METRICS)
def test_empty_pairs_cost_only_themselves(metric):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(30, 20))
    subjects = {}
    expected = []
    for name in "abc":
        matrix = correlations(features + rng.normal(size=features.shape))
        gaps = np.triu(rng.random((30, 30)) < 0.15)
        matrix[gaps | gaps.T] = np.nan
        there = np.triu(np.isfinite(matrix), 1)
        expected.append(oracle(correlations(features)[there], matrix[there], metric))
        subjects[name] = Matrices({"V1": Matrix(np.arange(30), matrix)})
    dataset = replace(ww.Dataset.from_arrays(images(30), features), subjects=subjects)
    result = ww.compare(ww.Features({"x": features}), dataset, metric=metric)
    np.testing.assert_allclose(result.scores["score"], expected, atol=1e-6)
    (row,) = result.summary.itertuples()
    assert 0 < row.low < np.mean(expected) < row.high
    assert row.p < 0.002
    assert 0.1 < row.ceiling < row.score


def test_pairs_with_too_few_shared_units_cost_only_themselves():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(N, 12))
    responses = features + rng.normal(size=features.shape)
    responses[:4, :6] = responses[4:8, 6:] = np.nan
    brain = above_diagonal(similarity_matrix(responses))
    assert np.isnan(brain).sum() == 16
    expected = stats.kendalltau(brain, above_diagonal(correlations(features)), nan_policy="omit")[0]
    result = ww.compare(ww.Features({"x": features}), ww.Dataset.from_arrays(images(N), responses))
    assert result.scores["score"].item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("n_repeats", [1, 3])
def test_an_empty_stated_ceiling_comes_from_the_repeats(n_repeats):
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(60, 8))
    responses = causes + 0.5 * rng.normal(size=(n_repeats, 60, 8))
    dataset = ww.Dataset.from_arrays(images(60), responses)
    model = ww.Features({"x": causes})
    estimated = ww.compare(model, dataset, method="encoding").units["ceiling"]
    stated = np.array([0.8, 0.7, *[np.nan] * 6])
    recording = replace(dataset.subjects["subject"], noise_ceiling=stated)
    result = ww.compare(model, replace(dataset, subjects={"s": recording}), method="encoding")
    np.testing.assert_allclose(result.units["ceiling"], [0.8, 0.7, *estimated[2:]])
    assert result.summary["normalized"].isna().item() == (n_repeats == 1)


@pytest.mark.parametrize("method", ["rsa", "encoding"])
def test_intervals_stay_in_range(method):
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(140, 8))
    noises = {"a": 0.0, "b": 1e-3, "c": 1.0}
    responses = {s: causes + noise * rng.normal(size=causes.shape) for s, noise in noises.items()}
    dataset = ww.Dataset.from_arrays(images(140), responses)
    (row,) = ww.compare(ww.Features({"x": causes}), dataset, method=method).summary.itertuples()
    assert row.score + (row.score - row.low) > 1
    assert row.high == 1
