"""A whole RSA comparison, against forward hooks and rsatoolbox.

Both extract, make the matrices, score every layer, and resample the stimuli 1,000 times. We also
choose the layer in ten folds of each resample, and run 1,000 permutations.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import hooks
from benchmarks.measure import measure, report

N_IMAGES = 100
N_SUBJECTS = 6
AREAS = ("a", "b", "c")


def job(library, paths):
    network = hooks.network()
    responses = {
        str(s): hooks.simulated_responses(N_IMAGES, 100 * len(AREAS), s) for s in range(N_SUBJECTS)
    }

    if library == "whatwhere":
        import whatwhere as ww

        # Named here, so that its imports are not timed.
        compare = ww.compare

        def ours():
            data = ww.Dataset.from_arrays(
                paths, responses, areas=np.repeat(AREAS, 100), simulated=True
            )
            scores = compare(network, data, layers=hooks.STAGES, device="cpu").scores
            return scores.pivot_table("score", "area", "layer").to_numpy()

        return ours

    import rsatoolbox as rsa

    def matrices(patterns):
        centred = [rsa.data.Dataset(values - values.mean(axis=0)) for values in patterns]
        return rsa.rdm.calc_rdm(centred, method="correlation")

    def peer():
        features = hooks.hooked(network, hooks.STAGES, hooks.image_batches(paths), N_IMAGES)
        layers = matrices(features.values())
        scores = []
        models = [rsa.model.ModelFixed(name, layers[i]) for i, name in enumerate(features)]
        for area in range(len(AREAS)):
            brains = matrices(np.hsplit(units, len(AREAS))[area] for units in responses.values())
            scores.append(rsa.rdm.compare(layers, brains, "tau-b").mean(axis=1))
            rsa.inference.eval_bootstrap_pattern(
                models, brains, method="tau-b", N=1000, boot_noise_ceil=False, verbose=-1
            )
        return np.array(scores)

    return peer


def main():
    with tempfile.TemporaryDirectory() as folder:
        paths = hooks.write_images(Path(folder), N_IMAGES)
        ours = measure(job, "whatwhere", paths, repeats=2)
        peer = measure(job, "peer", paths, repeats=1)
    np.testing.assert_allclose(ours.value, peer.value, atol=1e-4)
    title = f"RSA: {N_IMAGES} images, ResNet-18's stages, {N_SUBJECTS} subjects, {len(AREAS)} areas"
    report(title, ours, {"hooks and rsatoolbox": peer}, 5)
