import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict

import whatwhere as ww
from tests.support.method_simulations import compare, dataset_of
from whatwhere.comparison.encoding.targets import split_stimuli
from whatwhere.stats.ridge import RELATIVE_ALPHAS

REWEIGHTED = "reweighted-rsa"


def pairs(values):
    return np.corrcoef(values - values.mean(axis=0))[np.triu_indices(len(values), 1)]


def test_the_score_matches_scikit_learn_and_scipy():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(56, 6))
    brain = features @ rng.normal(size=(6, 10)) + 2 * rng.normal(size=(56, 10))
    data = dataset_of({"V": brain[None]})
    ((train, test),) = split_stimuli(data, 0, None, 0.5).values()
    alphas = RELATIVE_ALPHAS * len(train) * features[train].var(axis=0).mean()
    errors = []
    for alpha in alphas:
        validated = cross_val_predict(Ridge(alpha), features[train], brain[train], cv=KFold(7))
        errors.append(np.square(validated - brain[train]).sum(axis=0))
    fit = Ridge(alphas[np.argmin(errors, axis=0)]).fit(features[train], brain[train])
    expected = stats.kendalltau(pairs(fit.predict(features[test])), pairs(brain[test])).statistic
    result = compare({"a": [features]}, data, method=REWEIGHTED)
    assert result.scores["score"].item() == pytest.approx(expected, abs=1e-3)


def test_weak_features_that_plain_rsa_misses_are_found():
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(120, 4))
    layer = np.hstack([causes, 8 * rng.normal(size=(120, 8))])
    data = dataset_of({"V": causes @ rng.normal(size=(4, 20)) + rng.normal(size=(1, 120, 20))})
    models = {"a": [np.ones((120, 3)), rng.normal(size=(120, 12)), layer]}
    result = compare(models, data, method=REWEIGHTED)
    assert result.summary["layer"].item() == "2"
    assert result.summary["low"].item() > compare(models, data).summary["high"].item() + 0.3
    assert any("0 left out" in note for note in result.notes)


@pytest.mark.parametrize("movie", [False, True])
def test_a_layer_wide_enough_to_memorise_the_responses_scores_zero(movie):
    rng = np.random.default_rng(0)
    data = dataset_of({"V": rng.normal(size=(1, 100, 20))}, movie)
    result = compare({"a": [rng.normal(size=(100, 500))]}, data, method=REWEIGHTED)
    assert abs(result.summary["score"].item()) < 0.07
    assert result.summary["p"].item() > 0.05


def test_too_few_stimuli_are_refused():
    rng = np.random.default_rng(0)
    data = dataset_of({"V": rng.normal(size=(1, 16, 5))})
    with pytest.raises(ww.InputError, match="needs about 28"):
        compare({"a": [rng.normal(size=(16, 5))]}, data, method=REWEIGHTED)
