"""A whole encoding comparison, against forward hooks, scikit-learn's PCA and himalaya.

Both use the same split and penalties. We also resample and permute the test stimuli 1,000 times.
"""

import tempfile
from pathlib import Path

import numpy as np

import whatwhere as ww
from benchmarks import hooks
from benchmarks.measure import measure, report
from whatwhere.comparison.encoding.targets import split_stimuli
from whatwhere.stats.ridge import RELATIVE_ALPHAS

N_IMAGES = 2000
N_VOXELS = 20_000
N_FEATURES = 376_320


def job(library, paths):
    network = hooks.network()
    responses = hooks.simulated_responses(len(paths), N_VOXELS)
    data = ww.Dataset.from_arrays(paths, responses, simulated=True)
    # Named here, so that its imports are not timed.
    compare = ww.compare
    if library == "whatwhere":
        options = {"method": "encoding", "layers": hooks.STAGES, "device": "cpu"}
        return lambda: compare(network, data, **options).scores["score"].to_numpy()

    from himalaya.ridge import RidgeCV
    from sklearn.decomposition import PCA
    from sklearn.metrics import r2_score

    train, test = split_stimuli(data, 0)["subject"]

    def score(features):
        pca = PCA(min(1000, len(train) - 1), copy=False, random_state=0)
        x = pca.fit_transform(features[train])
        alphas = RELATIVE_ALPHAS * np.square(x).sum(0).mean()
        ridge = RidgeCV(alphas, fit_intercept=True, cv=7, solver_params={"n_targets_batch": 2000})
        ridge.fit(x, responses[train])
        return r2_score(responses[test], ridge.predict(pca.transform(features[test])))

    def peer():
        features = hooks.hooked(network, hooks.STAGES, hooks.image_batches(paths), len(paths))
        return np.array([score(layer) for layer in features.values()])

    return peer


def main():
    with tempfile.TemporaryDirectory() as folder:
        paths = hooks.write_images(Path(folder), N_IMAGES)
        ours = measure(job, "whatwhere", paths, repeats=1)
        peer = measure(job, "peer", paths, repeats=1)
    # The peer's components are approximate.
    np.testing.assert_allclose(ours.value, peer.value, atol=0.005)
    ridge = 4 * 2 * N_VOXELS * 1000 * (2 * 2000 + 16 * 1000)
    report(
        f"Encoding: {N_IMAGES:,} images, ResNet-18's stages, {N_VOXELS:,} voxels",
        ours,
        {"hooks, scikit-learn and himalaya": peer},
        4,
        operations=N_IMAGES * (hooks.RESNET_OPERATIONS + N_IMAGES * N_FEATURES) + ridge,
    )
