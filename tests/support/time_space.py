"""Simulated epochs and volumes with known truth, for `ww.timecourse` and `ww.searchlight`."""

from dataclasses import replace

import nibabel
import numpy as np
import pandas as pd
import xarray
from scipy.ndimage import gaussian_filter

import whatwhere as ww
from tests.support.simulations import N_UNITS, Experiment, rates, slow

SAMPLE_SECONDS = 0.02
N_BEFORE_ONSET = 4
N_TIMES = 12
RESPONSE = slice(7, 9)
"""The samples that see the stimulus: from 0.06 to 0.10 s."""
SHAPE = (10, 4, 3)
REGION = 3
"""The voxels with x below this see the stimulus."""


def ids(n_stimuli):
    return [f"{index:04}" for index in range(n_stimuli)]


def epochs_dataset(epochs, *, stimuli=None, areas="IT", sample_seconds=SAMPLE_SECONDS):
    """From each subject's (n_trials, n_units, n_times); by default one trial for each stimulus."""
    arrays = {}
    for subject, values in epochs.items():
        times = sample_seconds * (np.arange(values.shape[2]) - N_BEFORE_ONSET)
        shown = ids(len(values)) if stimuli is None else stimuli[subject]
        area = np.resize(areas, values.shape[1])
        coords = {"stimulus": ("trial", shown), "area": ("unit", area), "time": times}
        arrays[subject] = xarray.DataArray(values, coords, dims=["trial", "unit", "time"])
    return ww.Dataset.from_xarray(arrays)


def volume_dataset(betas, affine=None, mask=None, trials=None):
    """From each subject's (x, y, z, n_trials); by default one trial for each stimulus."""
    affine = np.diag([3.0, 3, 3, 1]) if affine is None else affine
    images = {subject: nibabel.Nifti1Image(values, affine) for subject, values in betas.items()}
    if trials is None:
        trials = pd.DataFrame({"stimulus": ids(next(iter(betas.values())).shape[-1])})
    atlas = None if mask is None else nibabel.Nifti1Image(mask.astype(np.int16), affine)
    return ww.Dataset.from_nifti(images, trials, atlas)


def as_movie(dataset):
    """The same data set, with its stimuli as the consecutive frames of one clip."""
    frames = np.zeros((1, len(dataset.stimuli), 1, 1, 3), np.uint8)
    responses = np.eye(len(dataset.stimuli))
    return replace(
        dataset, stimuli=ww.Dataset.from_arrays(frames, responses, block_frames=1).stimuli
    )


def features(dataset, name, layers):
    labels = [stimulus.label for stimulus in dataset.stimuli]
    return ww.Features(
        {f"layer{i}": layer for i, layer in enumerate(layers)}, name=name, ids=labels
    )


def _models(run, dataset, causes):
    shares = {"planted": 0.5, "empty": 0}
    return [features(dataset, name, run.layers(causes, share)) for name, share in shares.items()]


def timecourse_run(setting, seed):
    """Noise that changes slowly in time, and a brief response to the planted model's causes."""
    run = Experiment(setting, seed)
    causes = run.causes()
    epochs = {}
    for subject, response in enumerate(run.area(causes, noise=0)):
        # On a movie, the noise is slow along the stimuli too.
        noise = slow(run.rng, (setting.n_stimuli, N_UNITS * N_TIMES), setting.autocorrelation)
        noise = gaussian_filter(noise.reshape(-1, N_UNITS, N_TIMES), (0, 0, 0.7), mode="wrap")
        noise /= noise.std()
        noise[:, :, RESPONSE] += response[:, :, None]
        epochs[str(subject)] = noise
    dataset = epochs_dataset(epochs)
    dataset = as_movie(dataset) if setting.autocorrelation else dataset
    options = {"permutations": setting.n_draws, "seed": seed, "device": "cpu"}
    table = ww.timecourse(_models(run, dataset, causes), dataset, **options).timecourse
    planted, empty = (table[table["model"] == name] for name in ("planted", "empty"))
    columns = ["score", "low", "high", "p_corrected"]
    return {
        "any window, no content": empty["p_corrected"].min(),
        "any window without the response": np.delete(planted["p_corrected"], RESPONSE).min(),
        "planted": planted["p_corrected"][RESPONSE].min(),
        "in the response": planted[columns].to_numpy()[RESPONSE.start],
        "before onset": planted[columns].to_numpy()[0],
    }


def searchlight_run(setting, seed):
    """Noise that is smooth in space, and a region that responds to the planted model's causes."""
    run = Experiment(setting, seed)
    causes = run.causes()
    betas = {}
    for subject, response in enumerate(run.area(causes, noise=0)):
        noise = slow(run.rng, (setting.n_stimuli, np.prod(SHAPE)), setting.autocorrelation)
        noise = gaussian_filter(noise.T.reshape(*SHAPE, -1), (0.5, 0.5, 0.5, 0))
        noise /= noise.std()
        noise[:REGION] += response.T[: noise[:REGION, ..., 0].size].reshape(REGION, *SHAPE[1:], -1)
        betas[str(subject)] = noise
    dataset = volume_dataset(betas)
    dataset = as_movie(dataset) if setting.autocorrelation else dataset
    options = {"permutations": setting.n_draws, "seed": seed, "device": "cpu"}
    result = ww.searchlight(_models(run, dataset, causes), dataset, radius=6, **options)
    maps = result.group_p_maps or {model: maps["0"] for model, maps in result.p_maps.items()}
    planted, empty = (maps[name].get_fdata() for name in ("planted", "empty"))
    return {
        "any sphere, no content": empty.min(),
        # A sphere reaches two voxels.
        "any sphere beyond the region": planted[REGION + 2 :].min(),
        "planted": planted[:REGION].min(),
    }


def simulate(one_run, setting, n_runs):
    """The share of runs with a corrected p <= 0.05; or, for a single window, with cover."""
    runs = [one_run(setting, seed) for seed in range(n_runs)]
    shares = {}
    for name in runs[0]:
        values = np.array([run[name] for run in runs])
        if values.ndim == 1:
            shares[name] = np.mean(values <= 0.05)
        elif np.isfinite(values[:, 1]).any():
            shares[f"interval covers {name}"] = rates(*values.T)[1]
    return shares
