"""A crossnobis matrix with a shrunk noise covariance, against rsatoolbox.

Ours subtracts one constant from every distance, so that equal stimuli are at zero on average.
"""

import numpy as np

from benchmarks.measure import measure, report


def job(library, n_stimuli, n_runs, n_units):
    rng = np.random.default_rng(0)
    shared_noise = rng.normal(size=(n_runs, n_stimuli, 20)) @ rng.normal(size=(20, n_units)) / 5
    noise = shared_noise + rng.normal(size=shared_noise.shape)
    by_run = 0.3 * rng.normal(size=(n_stimuli, n_units)) + noise
    trials = by_run.reshape(-1, n_units)
    run, stimulus = np.divmod(np.arange(len(trials)), n_stimuli)

    if library == "whatwhere":
        from whatwhere.stats.crossnobis import crossnobis

        above = np.triu_indices(n_stimuli, 1)
        return lambda: crossnobis(trials, stimulus, n_stimuli, run)[above]

    from rsatoolbox.data import Dataset, prec_from_residuals
    from rsatoolbox.rdm import calc_rdm

    def with_rsatoolbox():
        residuals = by_run - by_run.mean(axis=0)
        residuals -= residuals.mean(axis=1, keepdims=True)
        df = (n_runs - 1) * (n_stimuli - 1)
        precision = prec_from_residuals(residuals.reshape(trials.shape), df, "shrinkage_diag")
        dataset = Dataset(trials, obs_descriptors={"stimulus": stimulus, "run": run})
        found = calc_rdm(dataset, "crossnobis", "stimulus", precision, cv_descriptor="run")
        return found.dissimilarities[0]

    return with_rsatoolbox


def main(sizes=(200, 10, 2000)):
    ours = measure(job, "whatwhere", *sizes)
    peer = measure(job, "rsatoolbox", *sizes, repeats=1)
    np.testing.assert_allclose(
        ours.value - ours.value.mean(), peer.value - peer.value.mean(), atol=1e-7
    )
    title = "crossnobis, {} stimuli, {} runs, {:,} units".format(*sizes)
    report(title, ours, {"rsatoolbox": peer}, 5)
