import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist, squareform
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import SplineTransformer

import whatwhere as ww
from tests.support.method_simulations import Beyond, compare, dataset_of
from tests.support.simulations import slow


def three_views(seed, n=60, kind="8 causes"):
    rng = np.random.default_rng(seed)
    known = Beyond(kind, n).features(rng)
    extra = Beyond(kind, n).features(rng)
    return known, extra, lambda features: features + 0.7 * rng.normal(size=features.shape)


def test_the_score_matches_a_spline_regression_by_scikit_learn():
    known, extra, noisy = three_views(0)
    layer = noisy(known + extra)
    brain = noisy(known + extra)
    data = dataset_of({"V": brain[None]})
    result = compare({"a": [layer]}, data, {"g": [known]}, distance="euclidean")
    basis = SplineTransformer(n_knots=8, knots="quantile").fit_transform(pdist(known)[:, None] ** 2)
    ranks = stats.rankdata([pdist(layer), pdist(brain)], axis=1).T
    left = ranks - LinearRegression().fit(basis, ranks).predict(basis)
    assert result.scores["score"].item() == pytest.approx(np.corrcoef(left.T)[0, 1], abs=0.005)
    assert result.summary["p"].item() <= 0.01
    assert list(result.summary["model"]) == ["a"]


@pytest.mark.parametrize("method", ["rsa", "cka"])
@pytest.mark.parametrize("kind", ["3 causes", "clusters"])
def test_a_noisy_copy_of_the_given_model_adds_nothing(kind, method):
    # A plain partial rank correlation gives these about 0.3 and 0.15.
    scores = []
    for seed in range(4):
        known, unrelated, noisy = three_views(seed, 120, kind)
        data = dataset_of({"V": noisy(known)[None]})
        given = {"g": [unrelated, known]}
        result = compare({"copy": [noisy(known)]}, data, given, n_draws=20, method=method)
        scores.append(result.summary["score"].item())
    assert np.mean(scores) == pytest.approx(0, abs=0.06)


@pytest.mark.parametrize(("n", "distance"), [(8, "euclidean"), (12, "correlation")])
def test_with_few_conditions_a_noisy_copy_of_clusters_adds_nothing(n, distance):
    # A polynomial in the given ranks gives these over 0.15.
    scores = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        known = rng.normal(size=(2, 30))[np.arange(n) % 2] + 0.15 * rng.normal(size=(n, 30))
        copy, *brains = known + 0.5 * rng.normal(size=(4, n, 30))
        data = dataset_of({"V": np.array(brains)})
        result = compare({"copy": [copy]}, data, {"g": [known]}, n_draws=20, distance=distance)
        scores.append(result.summary["score"].item())
    assert np.mean(scores) == pytest.approx(0, abs=0.06)


def test_a_given_matrix_of_unequal_categories_explains_their_noisy_features():
    rng = np.random.default_rng(0)
    category = np.repeat([0, 1, 2], [50, 20, 10])
    patterns = np.repeat(np.eye(3), 20, axis=1)[category]
    data = dataset_of({"V": patterns + 0.5 * rng.normal(size=(1, 80, 60))})
    ids = [stimulus.label for stimulus in data.stimuli]
    copy = ww.Features({"x": patterns + 0.5 * rng.normal(size=(80, 60))}, name="copy", ids=ids)
    matrix = ww.RDM(squareform(1.0 * (pdist(category[:, None]) > 0)), ids=ids)
    result = ww.compare(copy, data, given=[matrix], independent=True)
    assert result.summary["score"].item() == pytest.approx(0, abs=0.08)


@pytest.mark.parametrize("method", ["rsa", "cka"])
def test_a_model_adds_exactly_nothing_to_itself(method):
    known, _, noisy = three_views(0, 24)
    data = dataset_of({"V": noisy(known)[None]})
    result = compare({"same": [3 * known]}, data, {"g": [known]}, method=method)
    assert result.summary[["score", "p"]].to_numpy().tolist() == [[0, 1]]


def test_each_area_takes_out_its_own_best_layer_and_another_given_model_misses_the_cache():
    early, late, noisy = three_views(0)
    data = dataset_of({"V1": noisy(early)[None], "IT": noisy(late)[None]})
    models = {"copy": [noisy(early), noisy(late)]}
    both = compare(models, data, {"g": [early, late]}).summary.set_index("area")["score"]
    only_early = compare(models, data, {"g": [early]}).summary.set_index("area")["score"]
    assert both.abs().max() < 0.2
    assert only_early["IT"] > 0.5


@pytest.mark.parametrize(
    "options", [{"method": "reweighted-rsa"}, {"protocol": "paper"}, {"resample": "units"}]
)
def test_what_cannot_take_given_models_out_refuses_them(options):
    known, extra, noisy = three_views(0)
    with pytest.raises(ww.InputError, match="given"):
        compare({"a": [extra]}, dataset_of({"V": noisy(known)[None]}), {"g": [known]}, **options)


def test_too_few_pairs_for_the_regression_are_refused():
    known, extra, noisy = three_views(0, 4)
    with pytest.raises(ww.InputError, match="has 6 pairs"):
        compare({"a": [extra]}, dataset_of({"V": noisy(known)[None]}), {"g": [known]})


@pytest.mark.parametrize("method", ["rsa", "cka"])
def test_in_a_movie_smoothness_alone_adds_nothing(method):
    rng = np.random.default_rng(0)
    brain, smooth, known = (slow(rng, (80, 200), 0.8) for _ in range(3))
    data = dataset_of({"V": brain[None]}, movie=True)
    assert compare({"a": [smooth]}, data, method=method).summary["score"].item() > 0.3
    result = compare({"a": [smooth]}, data, {"g": [known[:, :4]]}, method=method)
    assert result.summary["score"].item() == pytest.approx(0, abs=0.15)
