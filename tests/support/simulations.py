"""Simulated brains and models with known truth, scored by `ww.compare`."""

import contextlib
import os
import tempfile
from dataclasses import dataclass
from unittest import mock

import numpy as np
from scipy.linalg import helmert
from scipy.signal import lfilter

import whatwhere as ww
from whatwhere.stats import design

N_CAUSES = 8
N_UNITS = 40
MODERATE = 0.5
# Orthogonal tuning gives every cause the same weight, so that equal models are exactly equal.
TUNING = helmert(N_UNITS)[-2 * N_CAUSES :] * np.sqrt(N_UNITS / N_CAUSES)


@dataclass(frozen=True)
class Setting:
    n_layers: int = 2
    n_stimuli: int = 60
    n_subjects: int = 1
    autocorrelation: float = 0.0
    n_draws: int = 200


def slow(rng, shape, autocorrelation):
    """Columns of unit variance that change slowly down the rows."""
    white = rng.normal(size=(shape[0] + 200, shape[1]))
    return lfilter([np.sqrt(1 - autocorrelation**2)], [1, -autocorrelation], white, axis=0)[200:]


class Experiment:
    """Stimuli with hidden causes. A brain or a layer mixes some causes with private ones."""

    def __init__(self, setting, seed):
        self.setting = setting
        self.seed = seed
        self.rng = np.random.default_rng([1, seed])

    def causes(self, autocorrelation=None):
        if autocorrelation is None:
            autocorrelation = self.setting.autocorrelation
        return slow(self.rng, (self.setting.n_stimuli, N_CAUSES), autocorrelation)

    def units(self, causes, share, autocorrelation=None):
        private = self.causes(autocorrelation)
        return np.hstack([np.sqrt(share) * causes, np.sqrt(1 - share) * private]) @ TUNING

    def layers(self, causes, share, autocorrelation=None):
        """Equally good, and unrelated but for `causes`: the hardest case for choosing one."""
        return [self.units(causes, share, autocorrelation) for _ in range(self.setting.n_layers)]

    def area(self, causes, noise=0.7):
        """(n_subjects, n_stimuli, n_units)"""
        n = self.setting.n_subjects
        shares = self.rng.uniform(0.7, 1.0, n) if n > 1 else [0.85]
        signal = np.stack([self.units(causes, share) for share in shares])
        return signal + noise * self.rng.normal(size=signal.shape)

    def compare(self, models, **areas):
        """Each model is a list of layers, and each area is named for its stream."""
        n = self.setting.n_stimuli
        movie = bool(self.setting.autocorrelation)
        responses = np.concatenate(list(areas.values()), axis=2)
        dataset = ww.Dataset.from_arrays(
            np.zeros((1, n, 1, 1, 3) if movie else (n, 1, 1, 3), np.uint8),
            {str(subject): values for subject, values in enumerate(responses)},
            areas=np.repeat(list(areas), N_UNITS),
            streams={area: area for area in areas},
            block_frames=1 if movie else None,
        )
        ids = [stimulus.label for stimulus in dataset.stimuli]
        features = [
            ww.Features({str(i): layer for i, layer in enumerate(layers)}, name=name, ids=ids)
            for name, layers in models.items()
        ]
        draws = self.setting.n_draws
        with mock.patch.multiple(design, N_RESAMPLES=draws, N_PERMUTATIONS=draws):
            return ww.compare(features, dataset, seed=self.seed, device="cpu")


def findings(table, *names):
    """The value, low, high and p of the first row that has these names."""
    named = table[[column for column in ("model", "model_a", "model_b") if column in table]]
    rows = table[named.isin(names).all(axis=1)]
    value = "score" if "score" in table else "difference"
    return rows[[value, "low", "high", "p"]].to_numpy(float)[0]


def rsa_run(setting, seed):
    """The findings of every test on one simulated experiment."""
    run = Experiment(setting, seed)
    causes = run.causes()
    others = run.causes()
    brain = run.area(causes)
    models = {
        "a": run.layers(causes, MODERATE),
        "b": run.layers(causes, MODERATE),
        "weak": run.layers(causes, 0.15),
        "empty": run.layers(causes, 0),
        "rough": run.layers(causes, 0, setting.autocorrelation / 2),
    }
    single = run.compare(models, ventral=brain)
    unequal = {name: models[name] for name in ("a", "weak")}
    noisier = run.compare(unequal, ventral=brain, dorsal=run.area(causes, noise=1.6))
    opposed = {"a": models["a"], "other": run.layers(others, MODERATE)}
    crossed = run.compare(opposed, ventral=brain, dorsal=run.area(others))
    return {
        "chance, no content": findings(single.summary, "empty"),
        "equal models": findings(single.contrasts, "a", "b"),
        "smooth and rough, no content": findings(single.contrasts, "empty", "rough"),
        "one stream noisier": findings(noisier.interactions),
        "chance, planted": findings(single.summary, "a"),
        "better model": findings(single.contrasts, "a", "weak"),
        "planted interaction": findings(crossed.interactions),
    }


def simulate_rsa(setting, n_runs):
    """For each test: the share of runs with p <= 0.05, and of intervals that cover the mean."""
    runs = [rsa_run(setting, seed) for seed in range(n_runs)]
    return {test: rates(*np.array([run[test] for run in runs]).T) for test in runs[0]}


@contextlib.contextmanager
def scratch_cache():
    """Small, because every write lists the cache."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, WHATWHERE_CACHE=folder, WHATWHERE_CACHE_LIMIT="1MB"),
    ):
        yield


def rates(value, low, high, p):
    truth = np.nanmean(value)
    given = ~np.isnan(low)
    return np.mean(p <= 0.05), np.mean(((low <= truth) & (truth <= high))[given])


def encoding_run(seed, n_subjects):
    """The findings of every test on one simulated encoding experiment."""
    n_stimuli = 300
    n_causes = 6
    n_units = 10
    rng = np.random.default_rng([1, seed])
    causes = rng.normal(size=(n_stimuli, n_causes))
    # Orthogonal tuning, so that every run has the same true scores.
    tuning = np.linalg.qr(rng.normal(size=(n_units, n_causes))).Q.T * np.sqrt(n_units / n_causes)
    signal = np.hstack([causes @ tuning, causes @ tuning])
    noise = np.repeat([0.7, 1.4], n_units)
    responses = {str(s): signal + noise * rng.normal(size=signal.shape) for s in range(n_subjects)}
    dataset = ww.Dataset.from_arrays(
        np.zeros((n_stimuli, 1, 1, 3), np.uint8),
        responses,
        areas=["V"] * n_units + ["D"] * n_units,
        streams={"V": "ventral", "D": "dorsal"},
    )

    def model(name, share, n_spare=0):
        def layer():
            mixed = share**0.5 * causes + (1 - share) ** 0.5 * rng.normal(size=causes.shape)
            return np.hstack([mixed, rng.normal(size=(n_stimuli, n_spare))])

        return ww.Features({name: layer() for name in "xyz"}, name=name)

    models = [model(*pair) for pair in {"a": 0.6, "b": 0.6, "weak": 0.25, "empty": 0}.items()]
    models.append(model("wide", 0.4, n_spare=40))
    result = ww.compare(models, dataset, method="encoding", seed=seed, device="cpu")
    scores = (
        result.summary.query("area == 'V'")
        .set_index("model")
        .rename(columns={"score": "difference"})
    )
    contrasts = result.contrasts.query("area == 'V' and model_a == 'a'").set_index("model_b")
    rows = {
        "no content": scores.loc["empty"],
        "equal models": contrasts.loc["b"],
        "one stream noisier": result.interactions.set_index(["a", "b"]).loc["a", "weak"],
        "the same, a wide model": result.interactions.set_index(["a", "b"]).loc["a", "wide"],
        "planted": scores.loc["a"],
        "better model": contrasts.loc["weak"],
    }
    return {
        test: row[["difference", "low", "high", "p"]].to_numpy(float) for test, row in rows.items()
    }


def simulate_encoding(n_runs, n_subjects):
    """For each test: the share of runs with p <= 0.05, and of intervals that cover the mean."""
    runs = [encoding_run(seed, n_subjects) for seed in range(n_runs)]
    return {test: rates(*np.array([run[test] for run in runs]).T) for test in runs[0]}
