"""Cross-validated ridge, against the quicker of himalaya's CPU backends."""

import numpy as np

from benchmarks.measure import measure, report

ALPHAS = np.logspace(-1, 7, 20)
NOISE = 3
PEERS = ("numpy", "torch")


def job(peer, n_targets):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((9000, 1000), np.float32) / np.arange(1, 1001, dtype=np.float32) ** 0.5
    y = x @ (rng.standard_normal((1000, n_targets), np.float32) * rng.random(n_targets, np.float32))
    y += NOISE * rng.standard_normal(y.shape, np.float32)
    if peer is None:
        from whatwhere.stats import RidgeCV

        model = RidgeCV(ALPHAS, cv=7)
    else:
        from himalaya.backend import set_backend
        from himalaya.ridge import RidgeCV

        set_backend(peer)
        batches = {"n_targets_batch": 3000, "n_alphas_batch": 5}
        model = RidgeCV(ALPHAS, fit_intercept=True, cv=7, solver_params=batches)
    return lambda: np.asarray(model.fit(x[:8500], y[:8500]).predict(x[8500:]))


def main():
    # The peer's quickest configuration is found on a twelfth of the targets.
    trials = {peer: measure(job, peer, 1000, repeats=1).seconds for peer in PEERS}
    best = min(trials, key=trials.get)
    ours = measure(job, None, 12_000)
    peer = measure(job, best, 12_000, repeats=1)
    # Where two penalties tie to within float32, the libraries may take different ones.
    gap = (ours.value - peer.value).std(axis=0)
    assert np.mean(gap < 1e-3 * NOISE) > 0.999
    assert gap.max() < 0.05 * NOISE
    title = "Ridge, 8,500 x 1,000 x 12,000"
    operations = 2 * 12_000 * 1000 * (8500 + 23 * 1000)
    report(title, ours, {f"himalaya on {best}": peer}, 10, operations=operations)
