import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.utils.estimator_checks import parametrize_with_checks

import whatwhere as ww
from whatwhere.stats import banded_estimator
from whatwhere.stats.backend import NumPyBackend, TorchBackend
from whatwhere.stats.banded_ridge import candidate_shares

ALPHAS = np.logspace(-1, 3, 5)
SHARES = np.array([[1, 1, 1], [8, 1, 1], [1, 8, 1], [1, 1, 8]]) / [[3], [10], [10], [10]]


@pytest.fixture(params=["numpy", "torch"])
def backend(request, monkeypatch):
    """The GPU's code path runs here on the CPU."""
    chosen = NumPyBackend() if request.param == "numpy" else TorchBackend("cpu")
    monkeypatch.setattr(banded_estimator, "backend_for", lambda _: chosen)


def problem(n, width, n_targets=12):
    """Three correlated bands of different scales, whose columns are interleaved."""
    rng = np.random.default_rng(0)
    groups = np.tile([0, 1, 2], width)
    x = rng.normal(size=(n, 3 * width)) + rng.normal(size=(n, 3)) @ rng.normal(size=(3, 3 * width))
    strength = rng.dirichlet([0.5] * 3, n_targets).T[groups] ** 0.5
    y = x @ (strength * rng.normal(size=strength.shape)) / width**0.5
    return x * 10.0**groups + 3, y + rng.normal(size=y.shape) + 5, groups


def gains(x, groups):
    """(n_candidates, n_bands) What each band's variance is multiplied by."""
    squares = np.bincount(groups, len(x) * x.var(axis=0))
    return SHARES * min(x.shape[1] // 3, len(x)) / squares


@parametrize_with_checks([ww.stats.BandedRidgeCV(), ww.stats.BandedRidgeCV(cv=3)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("n", "width"), [(150, 10), (60, 30), (40, 70)])
def test_it_equals_himalaya(n, width, backend):
    from himalaya.ridge import GroupRidgeCV

    x, y, groups = problem(n, width)
    before = x.copy(), y.copy()
    ours = ww.stats.BandedRidgeCV(groups, shares=SHARES, relative_alphas=ALPHAS, cv=5).fit(x, y)
    np.testing.assert_equal((x, y), before)
    search = {"n_iter": gains(x, groups), "alphas": ALPHAS, "progress_bar": False}
    peer = GroupRidgeCV("input", solver_params=search, fit_intercept=True, cv=5)
    peer.fit([x[:, groups == band] for band in range(3)], y)
    np.testing.assert_allclose(ours.alpha_, np.exp(-np.asarray(peer.deltas_)).T, rtol=1e-5)
    new = x[::-1] * 1.1
    expected = peer.predict([new[:, groups == band] for band in range(3)])
    np.testing.assert_allclose(ours.predict(new), expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_without_folds_it_minimises_the_generalised_error(dtype, backend):
    x, y, groups = problem(150, 10)
    centred = x - x.mean(axis=0)
    penalties = (ALPHAS[:, None, None] / gains(x, groups)).reshape(-1, 3)
    fitted = []
    errors = []
    for penalty in penalties:
        hat = centred @ np.linalg.solve(centred.T @ centred + np.diag(penalty[groups]), centred.T)
        hat += 1 / len(x)
        fitted.append(hat @ y)
        errors.append(np.square(y - hat @ y).sum(axis=0) / (1 - np.trace(hat) / len(x)) ** 2)
    best = np.argmin(errors, axis=0)
    model = ww.stats.BandedRidgeCV(groups, shares=SHARES, relative_alphas=ALPHAS)
    model.fit(x.astype(dtype), y)
    assert model.coef_.dtype == dtype
    np.testing.assert_allclose(model.alpha_, penalties[best], rtol=1e-4)
    expected = np.array(fitted)[best, :, np.arange(len(best))].T
    np.testing.assert_allclose(model.predict(x), expected, atol=1e-3)


def test_one_band_is_the_plain_ridge():
    x, y, _ = problem(90, 10)
    banded = ww.stats.BandedRidgeCV(cv=7).fit(x, y)
    np.testing.assert_allclose(banded.predict(x), ww.stats.RidgeCV().fit(x, y).predict(x))


@pytest.mark.parametrize("n_useless", [80, 600])
def test_a_wide_useless_band_does_not_lower_the_fit(n_useless):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1200, 4 + n_useless))
    y = x[:, :4] @ rng.normal(size=(4, 30)) / 2 + rng.normal(size=(1200, 30))
    groups = ["useful"] * 4 + ["useless"] * n_useless
    alone = ww.stats.RidgeCV().fit(x[:200, :4], y[:200]).score(x[200:, :4], y[200:])
    banded = ww.stats.BandedRidgeCV(groups).fit(x[:200], y[:200]).score(x[200:], y[200:])
    one_penalty = ww.stats.RidgeCV().fit(x[:200], y[:200]).score(x[200:], y[200:])
    assert one_penalty + 0.1 < alone < banded + 0.01


def test_a_time_series_gets_folds_by_default(monkeypatch):
    rng = np.random.default_rng(0)
    x, y = lfilter([1], [1, -0.9], rng.normal(size=(2, 1400, 60)), axis=1)
    model = ww.stats.BandedRidgeCV(np.arange(60) % 2)
    by_default = model.fit(x[:400], y[:400]).score(x[400:], y[400:])
    monkeypatch.setattr(banded_estimator, "needs_folds", lambda *_: False)
    assert model.fit(x[:400], y[:400]).score(x[400:], y[400:]) < by_default - 0.3


def test_a_bands_scale_and_a_constant_band_change_nothing():
    x, y, groups = problem(150, 10)
    x[:, groups == 2] = 7
    scaled = x * np.array([1e-4, 1e5, 1])[groups]
    model = ww.stats.BandedRidgeCV(groups)
    np.testing.assert_allclose(model.fit(scaled, y).predict(scaled), model.fit(x, y).predict(x))


@pytest.mark.parametrize("n_bands", [1, 2, 3, 4, 12])
def test_each_band_is_tried_alone_and_with_all(n_bands):
    shares = candidate_shares(n_bands)
    np.testing.assert_array_equal(np.sort(shares[:n_bands].argmax(axis=1)), np.arange(n_bands))
    np.testing.assert_array_equal(shares[:n_bands].max(axis=1), 1)
    assert np.isclose(shares, 1 / n_bands).all(axis=1).sum() == 1
    assert len(shares) <= 10 * n_bands + 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [0, 1]}, "X has 30 columns"),
        ({"shares": [0.5, 0.5]}, "a row for each candidate"),
        ({"shares": [[0]]}, "one above 0"),
        ({"relative_alphas": [0]}, "above zero"),
    ],
)
def test_bad_options_are_refused(options, message):
    x, y, _ = problem(70, 10)
    with pytest.raises(ww.InputError, match=message):
        ww.stats.BandedRidgeCV(**options).fit(x, y)
