import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

from tests.support.method_simulations import compare, dataset_of


def factorial(n_subjects, seed=0):
    """Two factors of a 2 x 2 x 2 design, and responses that follow both."""
    rng = np.random.default_rng(seed)
    first = np.eye(2)[np.arange(8) // 4]
    second = np.eye(2)[np.arange(8) % 2]
    tuning = rng.normal(size=(n_subjects, 4, 30))
    responses = np.hstack([first, 1.3 * second]) @ tuning + rng.normal(size=(n_subjects, 8, 30))
    return first, second, responses


def taus(features, responses):
    pairs = pdist(features)
    return np.array([stats.kendalltau(pairs, pdist(subject)).statistic for subject in responses])


def test_intervals_and_tests_are_t_statistics_over_subjects():
    first, second, responses = factorial(10)
    models = {"first": [first], "second": [second]}
    result = compare(models, dataset_of({"V": responses}), distance="euclidean")
    scores = taus(first, responses)
    row = result.summary.iloc[0]
    interval = stats.ttest_1samp(scores, 0).confidence_interval()
    np.testing.assert_allclose([row["low"], row["high"]], interval, atol=1e-5)
    # Permutations could not take the weaker of two such factors below 2 / 35.
    expected = stats.ttest_1samp(scores, 0, alternative="greater").pvalue
    assert row["p"] == pytest.approx(expected, rel=1e-3)
    paired = stats.ttest_rel(scores, taus(second, responses)).pvalue
    assert result.contrasts["p"].item() == pytest.approx(paired, rel=1e-3)
    assert any("over subjects alone" in note for note in result.notes)


def test_a_subject_has_no_part_in_choosing_its_layer():
    rng = np.random.default_rng(0)
    layers = list(rng.normal(size=(2, 16, 20)))
    responses = np.stack([layers[0], layers[0], layers[0], layers[1]])
    responses = responses + 0.3 * rng.normal(size=responses.shape)
    result = compare({"a": layers}, dataset_of({"V": responses}), distance="euclidean")
    assert list(result.subjects["layer"]) == ["0"] * 4
    np.testing.assert_allclose(result.subjects["score"], taus(layers[0], responses), atol=1e-5)


def test_an_unrelated_model_that_fits_a_few_stimuli_by_luck_is_not_above_chance():
    rng = np.random.default_rng(0)
    responses = rng.normal(size=(8, 30)) + 0.1 * rng.normal(size=(6, 8, 30))
    models = {str(number): [rng.normal(size=(8, 10))] for number in range(12)}
    summary = compare(models, dataset_of({"V": responses})).summary
    lucky = summary[summary["low"] > 0]
    assert (lucky["p"] > 0.05).any()


def test_one_subject_gets_a_score_and_the_reason_for_no_interval():
    first, _, responses = factorial(1)
    network = [np.random.default_rng(0).normal(size=(8, 5)), responses[0]]
    result = compare(
        {"a": [first], "b": network}, dataset_of({"V": responses}), distance="euclidean"
    )
    np.testing.assert_allclose(result.summary["score"], [*taus(first, responses), 1], atol=1e-5)
    assert result.summary["low"].isna().all()
    assert any("too few subjects for an interval" in note for note in result.notes)
