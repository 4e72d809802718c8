"""Banded ridge, against himalaya's quickest solver and backend for the same held-out R².

That solver is its random search on the features: its kernel solvers work on matrices of 4,000 rows
in place of 1,500. Ours runs with its defaults. The peer's search is cut to the least that keeps the
R²: 7 chosen balances between the bands, 4 penalties in the right range, and 2 folds.
"""

import numpy as np
from sklearn.metrics import r2_score

from benchmarks.measure import measure, report
from whatwhere.stats.banded_ridge import candidate_shares

N_BANDS = 3
PEERS = ("numpy", "torch")
PEER_ALPHAS = np.array([0.04, 0.15, 0.5, 2])
PEER_FOLDS = 2
TOLERANCE = 0.005


def problem(n_train, width, n_units):
    """Bands that share some causes, and units of any noise that draw on them unequally."""
    rng = np.random.default_rng(0)
    n = n_train + 1000
    groups = np.repeat(np.arange(N_BANDS), width)
    common = np.tile(rng.standard_normal((n, width), np.float32), N_BANDS)
    decay = np.tile(np.arange(1, width + 1, dtype=np.float32) ** -0.5, N_BANDS)
    x = (rng.standard_normal(common.shape, np.float32) + 0.5 * common) * decay
    draws = np.random.default_rng(1).standard_normal((n_units, len(groups) + n), np.float32)
    strength = np.random.default_rng(2).dirichlet([0.5] * N_BANDS, n_units).T[groups] ** 0.5
    signal = x @ (strength * draws[:, : len(groups)].T).astype(np.float32)
    noise = np.geomspace(0.7, 3, n_units, dtype=np.float32)
    y = signal / signal.std(axis=0) + noise * draws[:, len(groups) :].T
    return groups, x[:n_train], y[:n_train], x[n_train:], y[n_train:]


def job(peer, shares, *size):
    groups, x, y, x_test, y_test = problem(*size)
    if peer is None:
        from whatwhere.stats import BandedRidgeCV

        model = BandedRidgeCV(groups)
    else:
        from himalaya.backend import set_backend
        from himalaya.ridge import GroupRidgeCV

        set_backend(peer)
        mean_eigenvalue = len(x) * x.var(axis=0).mean()
        search = {"n_iter": shares, "alphas": mean_eigenvalue * PEER_ALPHAS}
        search |= {"n_targets_batch": 2500, "progress_bar": False}
        model = GroupRidgeCV(groups, solver_params=search, fit_intercept=True, cv=PEER_FOLDS)

    def fit_and_score():
        predicted = np.asarray(model.fit(x, y).predict(x_test))
        return r2_score(y_test, predicted, multioutput="raw_values")

    return fit_and_score


def main(n_train=4000, width=500, n_units=5000):
    size = (n_train, width, n_units)
    shares = candidate_shares(N_BANDS)
    shares = shares[(shares > 0).all(axis=1)]
    trials = {peer: measure(job, peer, shares[:1], *size, repeats=1).seconds for peer in PEERS}
    best = min(trials, key=trials.get)
    ours = measure(job, None, None, *size, repeats=1)
    peer = measure(job, best, shares, *size, repeats=1)
    assert abs(ours.value.mean() - peer.value.mean()) < TOLERANCE
    title = f"Banded ridge, {n_train:,} x {N_BANDS} bands of {width} x {n_units:,}"
    report(title, ours, {f"himalaya on {best}": peer}, 3)
