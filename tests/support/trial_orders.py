"""Simulated movies, drift and sorted stimuli. Nothing tells `ww.compare` which design it has."""

from dataclasses import dataclass
from unittest import mock

import numpy as np

import whatwhere as ww
from tests.support.simulations import slow
from whatwhere.stats import design

N_UNITS = 30
N_KINDS = 4
SIDE = 4


@dataclass(frozen=True)
class Design:
    stimuli: str
    """A movie of "frames", "grainy" frames, still "shots" or "clips"; or images that are sorted
    into "kinds" or "nested" kinds, "graded" by a tuned angle, or "unrelated"."""
    order: str
    """ "single", "fixed", "in a row", "blocks", "runs" (of blocks) or "shuffled"."""
    noise: str
    """Only "white", or also a random "walk" or "faint walk", "faint drift", a "linear" trend or
    "carry-over"; or a "ramp in each run" or a "walk in each run" that every repeat shares."""
    n_stimuli: int = 48
    method: str = "rsa"
    n_repeats: int = 4
    tuning: str = "features"
    """What a tuned area follows: the model's "features", or the "kinds" alone, and faintly."""


def make_stimuli(rng, kind, n):
    """Grey clips, and the (n, n_features) that they show."""
    n_pixels = SIDE * SIDE
    n_frames = 3 if kind == "clips" else 1
    if kind in ("frames", "grainy", "clips"):
        values = slow(rng, (n * n_frames, n_pixels), 0.9)
    else:
        values = rng.normal(size=(n, n_pixels))
    if kind == "grainy":
        values = 0.7 * (values + rng.normal(size=values.shape))
    if kind == "shots":
        values = 0.2 * values + np.repeat(rng.normal(size=(n // 6, n_pixels)), 6, 0)
    if kind == "nested":
        values = 0.7 * (values + np.repeat(rng.normal(size=(n // 4, n_pixels)), 4, 0))
    if kind in ("kinds", "nested"):
        values = 0.7 * (values + np.repeat(rng.normal(size=(N_KINDS, n_pixels)), n // N_KINDS, 0))
    grey = (128 + 35 * values).clip(0, 255).astype(np.uint8).reshape(n, n_frames, SIDE, SIDE, 1)
    features = values.reshape(n, n_frames, n_pixels).mean(axis=1)
    if kind == "graded":
        angles = 2 * np.pi * np.arange(n)[:, None] / n
        features = np.sqrt(2) * np.cos(angles + rng.uniform(0, 2 * np.pi, n_pixels))
    return np.repeat(grey, 3, axis=-1), features


def make_trials(rng, order, n, n_repeats):
    stimuli = np.arange(n)
    if order == "single":
        return stimuli
    if order == "fixed":
        return np.tile(stimuli, n_repeats)
    if order == "in a row":
        return np.repeat(stimuli, n_repeats)
    if order == "blocks":
        kinds = np.repeat(stimuli, n_repeats).reshape(N_KINDS, -1)
        return rng.permuted(kinds, axis=1).ravel()
    if order == "runs":
        kinds = stimuli.reshape(N_KINDS, -1)
        return np.ravel([rng.permutation(rng.permuted(kinds, axis=1)) for _ in range(n_repeats)])
    return rng.permutation(np.tile(stimuli, n_repeats))


def make_noise(rng, kind, trials):
    shape = (len(trials), N_UNITS)
    run_shape = (trials.max() + 1, N_UNITS)
    white = rng.normal(size=shape)
    if kind in ("walk", "faint walk"):
        step = (2 if kind == "walk" else 0.6) / np.sqrt(shape[0])
        return white + step * rng.normal(size=shape).cumsum(axis=0)
    if kind == "linear":
        return white + np.linspace(-1, 1, shape[0])[:, None] * rng.normal(size=shape[1])
    if kind == "carry-over":
        return white + slow(rng, shape, 0.8)
    if kind == "faint drift":
        return white + 0.5 * slow(rng, shape, 0.98)
    if kind == "ramp in each run":
        return white + np.linspace(-1, 1, run_shape[0])[trials, None] * rng.normal(size=N_UNITS)
    if kind == "walk in each run":
        return white + slow(rng, run_shape, 0.95)[trials]
    return white


def simulated(setting, seed, *, tuned):
    """A model, and a data set whose one area is tuned to it or sees nothing."""
    rng = np.random.default_rng([2, seed, tuned])
    stimuli, features = make_stimuli(rng, setting.stimuli, setting.n_stimuli)
    trials = make_trials(rng, setting.order, setting.n_stimuli, setting.n_repeats)
    responses = make_noise(rng, setting.noise, trials)
    if tuned and setting.tuning == "kinds":
        responses += 0.4 * rng.normal(size=(N_KINDS, N_UNITS))[trials * N_KINDS // len(stimuli)]
    elif tuned:
        responses += features[trials] @ rng.normal(size=(SIDE * SIDE, N_UNITS)) / SIDE
    return ww.Features({"x": features}), ww.Dataset.from_arrays(stimuli, responses, trials=trials)


def one_run(setting, seed, *, tuned):
    """The p against chance, and whether a movie or drift was found."""
    model, dataset = simulated(setting, seed, tuned=tuned)
    try:
        with mock.patch.multiple(design, N_RESAMPLES=20, N_PERMUTATIONS=100):
            result = ww.compare(model, dataset, method=setting.method, seed=seed, device="cpu")
    except ww.InputError as error:
        # In encoding, an area that sees nothing may have no reliable unit.
        if "no unit left" not in str(error):
            raise
        return 1.0, False
    settings = result.record["settings"]
    return result.summary["p"].item(), settings["movie"] or settings["drift"]


def simulate(setting, n_runs, *, tuned):
    """The shares of runs with p <= 0.05, with a dependence found, and with no p."""
    p, found = np.array([one_run(setting, seed, tuned=tuned) for seed in range(n_runs)]).T
    return np.mean(p <= 0.05), found.mean(), np.isnan(p).mean()
