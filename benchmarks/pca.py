"""Exact PCA of a wide matrix, against scikit-learn's default, which is approximate at this size."""

import numpy as np

from benchmarks.measure import measure, report


def job(library):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((4000, 50_000), np.float32)
    x *= np.arange(1, 50_001, dtype=np.float32) ** -0.5
    if library == "whatwhere":
        from whatwhere.stats import PCA
    else:
        from sklearn.decomposition import PCA
    return lambda: PCA(1000).fit_transform(x).var(axis=0, dtype=np.float64)


def main():
    ours = measure(job, "whatwhere", repeats=1)
    peer = measure(job, "scikit-learn", repeats=1)
    np.testing.assert_allclose(ours.value[:300], peer.value[:300], rtol=1e-3)
    assert ours.value.sum() >= peer.value.sum()
    operations = 4000 * 50_000 * (4000 + 2 * 1000)
    report("PCA, 4,000 x 50,000 to 1,000", ours, {"scikit-learn": peer}, 3, operations=operations)
