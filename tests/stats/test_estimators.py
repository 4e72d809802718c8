import numpy as np
import pytest
from sklearn import decomposition, linear_model
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

import whatwhere as ww
from whatwhere.stats import estimators
from whatwhere.stats.backend import NumPyBackend, TorchBackend
from whatwhere.stats.pca import principal_scores
from whatwhere.stats.ridge import RidgeSolver, contiguous_folds

ALPHAS = np.logspace(-2, 4, 7)


@pytest.fixture(params=["numpy", "torch"])
def backend(request, monkeypatch):
    """The GPU's code path runs here on the CPU."""
    chosen = NumPyBackend() if request.param == "numpy" else TorchBackend("cpu")
    monkeypatch.setattr(estimators, "backend_for", lambda _: chosen)
    return chosen


def problem(n, d, kind="decaying"):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, d)) / np.arange(1, d + 1) ** 0.7
    if kind == "equal eigenvalues":
        x = np.eye(d)[np.arange(n) % d]
    if kind == "repeated columns":
        x[:, d // 2 :] = x[:, : d // 2]
    signal = x @ rng.normal(size=(d, 12))
    noise = rng.normal(size=(n, 12)) * np.logspace(-1, 1, 12)
    return x + 3, signal + noise + 5


@parametrize_with_checks([ww.stats.PCA(2), ww.stats.PCA(), ww.stats.RidgeCV(cv=3)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("n", "d", "kind"),
    [
        (150, 100, "decaying"),
        (50, 48, "decaying"),
        (140, 10, "equal eigenvalues"),
        (90, 20, "repeated columns"),
    ],
)
def test_the_held_out_error_at_every_penalty_equals_refitting(n, d, kind, dtype, backend):
    x, y = problem(n, d, kind)
    errors = np.array(
        [((cross_val_predict(linear_model.Ridge(a), x, y, cv=7) - y) ** 2).sum(0) for a in ALPHAS]
    )
    tolerance = 1e-7 if dtype is np.float64 else 2e-3
    for alphas, expected in [(ALPHAS, errors.min(0)), *zip(ALPHAS[:, None], errors, strict=True)]:
        fit = RidgeSolver(x.astype(dtype), contiguous_folds(n, 7), alphas, backend).fit(y)
        np.testing.assert_allclose(fit.cv_error, expected, rtol=tolerance)


@pytest.mark.parametrize("shape", [(120, 30), (40, 300)])
@pytest.mark.parametrize("cv", [7, KFold(4, shuffle=True, random_state=0)])
def test_ridge_equals_scikit_learn(shape, cv, backend):
    x, y = problem(*shape)
    before = x.copy(), y.copy()
    model = ww.stats.RidgeCV(ALPHAS, cv=cv).fit(x, y)
    errors = [
        ((cross_val_predict(linear_model.Ridge(a), x, y, cv=cv) - y) ** 2).sum(0) for a in ALPHAS
    ]
    np.testing.assert_array_equal(model.alpha_, ALPHAS[np.argmin(errors, axis=0)])
    np.testing.assert_allclose(
        model.predict(x + 1), linear_model.Ridge(model.alpha_).fit(x, y).predict(x + 1)
    )
    np.testing.assert_equal((x, y), before)


@pytest.mark.filterwarnings("ignore")
def test_ridge_equals_himalaya():
    from himalaya.ridge import RidgeCV

    x, y = problem(210, 40)
    peer = RidgeCV(ALPHAS, fit_intercept=True, cv=7).fit(x, y)
    np.testing.assert_allclose(
        ww.stats.RidgeCV(ALPHAS).fit(x, y).predict(x), peer.predict(x), atol=1e-6
    )


@pytest.mark.parametrize("scale", [1e-6, 1e3, 1e9])
def test_the_default_penalties_follow_the_scale(scale):
    x, y = (values.astype(np.float32) for values in problem(120, 30))
    np.testing.assert_allclose(
        *(ww.stats.RidgeCV().fit(s * x, y).predict(s * x) for s in (1, scale)), atol=2e-3
    )


@pytest.mark.parametrize("alphas", [[], [1, 0], [np.nan]])
def test_penalties_that_are_not_positive_are_refused(alphas):
    with pytest.raises(ww.InputError, match="above zero"):
        ww.stats.RidgeCV(alphas).fit(*problem(30, 4))


def test_folds_that_overlap_are_refused():
    with pytest.raises(ww.InputError, match="each sample once"):
        ww.stats.RidgeCV(cv=ShuffleSplit(3, random_state=0)).fit(*problem(30, 4))


@pytest.mark.parametrize("shape", [(200, 30), (80, 900)])
def test_pca_equals_scikit_learn(shape, backend):
    x = problem(*shape)[0]
    ours = ww.stats.PCA(8)
    exact = decomposition.PCA(8, svd_solver="full")
    np.testing.assert_allclose(ours.fit_transform(x[:-9]), exact.fit_transform(x[:-9]), atol=1e-9)
    np.testing.assert_allclose(ours.transform(x), exact.transform(x), atol=1e-9)
    for name in (
        "components_",
        "explained_variance_",
        "explained_variance_ratio_",
        "singular_values_",
    ):
        np.testing.assert_allclose(getattr(ours, name), getattr(exact, name), atol=1e-9)
    streamed = principal_scores(
        np.array_split(x.astype(np.float32), 3, axis=1), shape, len(x) - 9, 8, backend
    )
    np.testing.assert_allclose(np.abs(streamed), np.abs(exact.transform(x)), atol=1e-3)


def test_a_thousand_components_of_ten_units():
    x = problem(50, 10)[0]
    pca = ww.stats.PCA(1000).fit(x)
    assert pca.n_components_ == 10
    np.testing.assert_allclose(pca.inverse_transform(pca.transform(x)), x)


@pytest.mark.parametrize("estimator", [ww.stats.RidgeCV, ww.stats.BandedRidgeCV])
def test_a_splitter_by_group_is_told_how_to_give_its_groups(estimator):
    x, y = np.random.default_rng(0).normal(size=(2, 20, 3))
    with pytest.raises(ww.InputError, match="PredefinedSplit"):
        estimator(cv=GroupKFold(2)).fit(x, y)
    splits = list(GroupKFold(2).split(x, groups=np.arange(20) % 2))
    assert estimator(cv=splits).fit(x, y).coef_.shape == (3, 3)
