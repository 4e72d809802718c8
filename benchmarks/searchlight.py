"""A searchlight, against rsatoolbox.

Both sides do one job: find each sphere, make its matrix, score every layer in ten halves of the
stimuli, and take the score of the layer that the other half chose. Neither tests there. A further
row has our default call, which does, beside the same time of the peer.

The peer's work is linear in the centres, so it does a smaller volume and its time is scaled. It has
all cores, as we do. ``python -m benchmarks.searchlight 0.1`` runs a tenth of the centres.
"""

import contextlib
import io
import sys
from dataclasses import replace

import numpy as np

from benchmarks.measure import measure, report
from benchmarks.timecourse import (
    N_LAYERS,
    N_STIMULI,
    on_all_cores,
    our_folds,
    peer_held_out,
    peer_matrices,
    simulated_layers,
)

SHAPE = (30, 25, 40)
PEER_SHAPES = {"tau-b": (6, 5, 5), "spearman": (10, 10, 8)}
VOXEL_MM = 3
RADIUS_MM = 8


def simulated_betas(shape):
    rng = np.random.default_rng(1)
    response = rng.normal(size=(*shape, 50)) @ simulated_layers()[3].T / 10
    return response + rng.normal(size=response.shape)


def ours(shape, metric, permutations):
    import whatwhere as ww
    from tests.support.time_space import features, volume_dataset

    data = volume_dataset({"s": simulated_betas(shape)}, np.diag([VOXEL_MM] * 3 + [1]))
    model = features(data, "model", simulated_layers())
    options = {"metric": metric, "permutations": permutations, "independent": True}

    def job():
        result = ww.searchlight(model, data, radius=RADIUS_MM, **options)
        return result.maps["model"]["s"].get_fdata().ravel()

    return job


def peer(shape, metric):
    from rsatoolbox.util.searchlight import get_searchlight_RDMs, get_volume_searchlight

    patterns = simulated_betas(shape).reshape(-1, N_STIMULI).T
    folds = our_folds()
    layers = peer_matrices(simulated_layers()).dissimilarities

    def one_part(spheres):
        centred = patterns - patterns.mean(axis=0)
        brain = get_searchlight_RDMs(centred, *spheres, np.arange(N_STIMULI))
        return peer_held_out(layers, brain.dissimilarities, folds, metric)

    def job():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            centres, neighbours = get_volume_searchlight(np.ones(shape), RADIUS_MM / VOXEL_MM, 0)
        middle = len(centres) // 2
        parts = [(centres[part], neighbours[part]) for part in (slice(middle), slice(middle, None))]
        return np.concatenate(on_all_cores(one_part, parts))

    return job


def main(share=1.0):
    shape = (max(1, round(SHAPE[0] * share)), *SHAPE[1:])
    n_centres = np.prod(shape)
    title = f"Searchlight: {n_centres:,} centres, {N_STIMULI} stimuli, {N_LAYERS} layers"
    for metric, small in PEER_SHAPES.items():
        small = (max(1, round(small[0] * share)), *small[1:])
        theirs = measure(peer, small, metric, repeats=2)
        np.testing.assert_allclose(ours(small, metric, 0)(), theirs.value, atol=1e-4)
        scaled = replace(theirs, seconds=theirs.seconds * n_centres / np.prod(small))
        peers = {f"rsatoolbox, scaled from {np.prod(small)} centres": scaled}
        scores = measure(ours, shape, metric, 0, repeats=1)
        report(f"{title}; {metric}, scores alone", scores, peers, 20)
        if metric == "tau-b":
            whole = measure(ours, shape, metric, 1000, repeats=1)
            report("The same; only we add 1,000 permutations", whole, peers)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
