"""Kendall's tau-b between many similarity matrices, against SciPy and rsatoolbox."""

import numpy as np

from benchmarks.measure import measure, report


def job(library, n_a, n_b, n_stimuli):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(n_stimuli, 50))
    above = np.triu_indices(n_stimuli, 1)
    a, b = (
        np.stack([np.corrcoef(shared + rng.normal(size=shared.shape))[above] for _ in range(n)])
        for n in (n_a, n_b)
    )
    if library == "SciPy":
        from scipy.stats import kendalltau

        return lambda: np.array([[kendalltau(x, y, method="asymptotic")[0] for y in b] for x in a])
    if library == "rsatoolbox":
        from rsatoolbox.rdm import RDMs, compare

        return lambda: compare(RDMs(a), RDMs(b), "tau-b")
    from whatwhere.stats import kendall_tau

    return lambda: kendall_tau(a, b)


def main():
    for sizes, target in (((66, 100, 60), 25), ((6, 6, 900), 6)):
        ours = measure(job, "whatwhere", *sizes)
        peers = {name: measure(job, name, *sizes) for name in ("SciPy", "rsatoolbox")}
        for peer in peers.values():
            np.testing.assert_allclose(ours.value, peer.value, atol=1e-12)
        report("tau-b, {} x {} pairs of {} stimuli".format(*sizes), ours, peers, target)
