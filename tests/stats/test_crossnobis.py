import numpy as np
import pytest
from scipy.spatial.distance import pdist

from whatwhere.stats import ceiling
from whatwhere.stats.crossnobis import crossnobis
from whatwhere.stats.distance import pattern_similarity, trial_similarity
from whatwhere.stats.similarity import above_diagonal


def correlated_noise(rng, n_trials, n_units):
    shared = rng.normal(size=(n_trials, 5)) @ rng.normal(size=(5, n_units)) / 2
    return shared + rng.normal(size=shared.shape)


@pytest.mark.parametrize("n_units", [12, 90])
def test_it_is_rsatoolbox_less_one_constant(n_units):
    rsatoolbox = pytest.importorskip("rsatoolbox")
    rng = np.random.default_rng(0)
    stimulus = np.tile(np.arange(10), 5)
    trials = rng.normal(size=(10, n_units))[stimulus] + correlated_noise(rng, 50, n_units)
    dataset = rsatoolbox.data.Dataset(trials, obs_descriptors={"stimulus": stimulus})
    precision = rsatoolbox.data.prec_from_unbalanced(dataset, "stimulus", method="shrinkage_diag")
    expected = rsatoolbox.rdm.calc_rdm(dataset, "crossnobis", "stimulus", precision)
    excess = expected.dissimilarities[0] - above_diagonal(crossnobis(trials, stimulus, 10))
    np.testing.assert_allclose(excess, excess.mean(), atol=1e-7)
    assert excess.mean() > 0


@pytest.mark.parametrize("n_units", [10, 300])
@pytest.mark.parametrize("by_run", [False, True])
def test_equal_stimuli_are_at_zero_whatever_their_repeats(n_units, by_run):
    # Stimuli 0 to 5 come in two runs, and 6 to 11 in six.
    run, stimulus = np.nonzero(np.arange(6)[:, None] < np.repeat([2, 6], 6))
    rare = []
    frequent = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        trials = 5 + correlated_noise(rng, len(run), n_units)
        if by_run:
            trials += 3 * rng.normal(size=(6, n_units))[run]
        distances = crossnobis(trials, stimulus, 12, run if by_run else None)
        rare.append(above_diagonal(distances[:6, :6]).mean())
        frequent.append(above_diagonal(distances[6:, 6:]).mean())
    # Without cross-validation these would be near 1 and 1/3.
    assert np.mean(rare) == pytest.approx(0, abs=0.06)
    assert np.mean(frequent) == pytest.approx(0, abs=0.02)


def test_offsets_of_runs_change_nothing_even_if_trials_are_missing():
    rng = np.random.default_rng(0)
    run, stimulus = np.divmod(np.delete(np.arange(60), [3, 17, 44]), 12)
    trials = rng.normal(size=(12, 20))[stimulus] + rng.normal(size=(len(run), 20))
    shifted = trials + 100 * rng.normal(size=(5, 20))[run]
    expected = crossnobis(trials, stimulus, 12, run)
    np.testing.assert_allclose(crossnobis(shifted, stimulus, 12, run), expected, atol=1e-8)


def test_sessions_with_different_repeats_count_by_their_units():
    rng = np.random.default_rng(0)
    stimulus = np.tile(np.arange(8), 5)
    trials = rng.normal(size=(8, 30))[stimulus] + rng.normal(size=(40, 30))
    long = crossnobis(trials[:, :20], stimulus, 8)
    short = crossnobis(trials[:24, 20:], stimulus[:24], 8)
    trials[24:, 20:] = np.nan
    np.testing.assert_allclose(crossnobis(trials, stimulus, 8), (2 * long + short) / 3)


def test_euclidean_distances_match_scipy_and_allow_for_gaps():
    patterns = 1000 + np.random.default_rng(0).normal(size=(9, 6))
    found = -pattern_similarity(patterns, "euclidean")
    np.testing.assert_allclose(above_diagonal(found), pdist(patterns, "sqeuclidean") / 6)
    patterns[0, 0] = np.nan
    expected = np.mean(np.square(patterns[0, 1:] - patterns[4, 1:]))
    assert -pattern_similarity(patterns, "euclidean")[0, 4] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("distance", "metric"), [("crossnobis", "tau-b"), ("euclidean", "tau-b"), ("euclidean", "cka")]
)
def test_the_true_model_scores_its_ceiling(distance, metric):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(80, 6)) @ rng.normal(size=(6, 80)) / 6**0.5
    stimulus = np.tile(np.arange(80), 6)
    trials = signal[stimulus] + 3.5 * rng.normal(size=(480, 80))
    halves = ceiling.split_half_agreement(
        trials, trials, stimulus, metric=metric, rng=rng, n_draws=5, distance=distance
    )
    _, measured = trial_similarity(trials, stimulus, 80, distance)
    score = ceiling.matrix_agreement(pattern_similarity(signal, distance), measured, metric)
    found = ceiling.split_half_ceiling(halves.with_other_half, metric, halves.with_whole)
    assert score / found == pytest.approx(1, abs=0.08)
