"""A time course, against rsatoolbox.

Both sides do one job: a matrix for each window and subject, every layer's score in ten halves of
the stimuli, and the score of the layer that the other half chose. Neither makes intervals or tests
there. A further row has our default call, which does, beside the same time of the peer.

The peer's work is linear in the windows, so it does some of them and its time is scaled. It has all
cores, as we do. ``python -m benchmarks.timecourse 0.1`` runs a tenth of the windows.
"""

import sys
from dataclasses import replace

import numpy as np

from benchmarks.measure import measure, report

N_WINDOWS = 200
N_STIMULI = 92
N_LAYERS = 10
N_SUBJECTS = 15
N_UNITS = 64
WIDTH = 0.005
PEER_WINDOWS = {"tau-b": 10, "spearman": 40}
"""By metric: how many windows the peer does."""


def simulated_layers():
    return np.random.default_rng(0).normal(size=(N_LAYERS, N_STIMULI, 50))


def simulated_epochs(n_windows):
    """(n_subjects, n_stimuli, n_units, n_windows). More windows leave the first ones as they are."""
    rng = np.random.default_rng(1)
    response = simulated_layers()[3] @ rng.normal(size=(N_SUBJECTS, 50, N_UNITS)) / 10
    noise = rng.normal(size=(n_windows, *response.shape))
    return np.moveaxis(noise + response, 0, -1)


def our_folds():
    from whatwhere._utils.arrays import generator
    from whatwhere.stats.design import IndependentDesign

    return IndependentDesign(np.zeros(N_STIMULI, int), generator(0, "design", 0)).folds


def peer_matrices(patterns):
    import rsatoolbox as rsa

    centred = [rsa.data.Dataset(values - values.mean(axis=0)) for values in patterns]
    return rsa.rdm.calc_rdm(centred, method="correlation")


def peer_held_out(layers, brain, folds, metric):
    """(n_matrices,) from the vectors of both sides, which is quicker than through their objects."""
    import rsatoolbox as rsa

    first, second = np.triu_indices(N_STIMULI, 1)
    by_fold = []
    for fold in folds:
        inside = fold[first] & fold[second]
        parts = [rsa.rdm.RDMs(vectors[:, inside]) for vectors in (brain, layers)]
        by_fold.append(rsa.rdm.compare(*parts, metric))
    scores = np.array(by_fold)
    choice = scores[np.arange(len(folds)) ^ 1].argmax(axis=2)
    return np.take_along_axis(scores, choice[..., None], axis=2).mean(axis=(0, 2))


def on_all_cores(function, items):
    """The workers start at the first call, so the best of two timings leaves that out."""
    from joblib import Parallel, delayed

    from whatwhere._utils.parallel import n_threads

    return Parallel(n_threads())(delayed(function)(item) for item in items)


def ours(n_windows, metric, permutations):
    import whatwhere as ww
    from tests.support.time_space import epochs_dataset, features

    epochs = {str(number): values for number, values in enumerate(simulated_epochs(n_windows))}
    data = epochs_dataset(epochs, sample_seconds=WIDTH)
    model = features(data, "model", simulated_layers())
    options = {"metric": metric, "permutations": permutations, "independent": True}
    return lambda: ww.timecourse(model, data, width=WIDTH, **options).timecourse["score"].to_numpy()


def peer(n_windows, metric):
    epochs = simulated_epochs(n_windows)
    folds = our_folds()
    layers = peer_matrices(simulated_layers()).dissimilarities

    def one_part(part):
        """(n_subjects, n_some_windows)"""
        patterns = np.moveaxis(part, -1, 1).reshape(-1, N_STIMULI, N_UNITS)
        brain = peer_matrices(patterns).dissimilarities
        return peer_held_out(layers, brain, folds, metric).reshape(N_SUBJECTS, -1)

    parts = np.array_split(epochs, 2, axis=-1)
    return lambda: np.hstack(on_all_cores(one_part, parts)).mean(axis=0)


def main(share=1.0):
    n_windows = round(N_WINDOWS * share)
    title = f"Time course: {n_windows} windows, {N_STIMULI} stimuli, {N_LAYERS} layers, "
    title += f"{N_SUBJECTS} subjects"
    for metric, n_done in PEER_WINDOWS.items():
        n_done = max(2, round(n_done * share))
        theirs = measure(peer, n_done, metric, repeats=2)
        scaled = replace(theirs, seconds=theirs.seconds * n_windows / n_done)
        peers = {f"rsatoolbox, scaled from {n_done} windows": scaled}
        scores = measure(ours, n_windows, metric, 0, repeats=2)
        np.testing.assert_allclose(scores.value[:n_done], theirs.value, atol=1e-5)
        report(f"{title}; {metric}, scores alone", scores, peers, 20)
        if metric == "tau-b":
            whole = measure(ours, n_windows, metric, 1000, repeats=2)
            report("The same; only we add intervals and 1,000 permutations", whole, peers)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
