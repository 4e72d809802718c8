"""False positives, power and coverage of the RSA statistics, on simulated brains and models.

Run ``python -m benchmarks.calibration``. The tests run a small cut of the same simulation.
"""

import argparse
from dataclasses import astuple, dataclass

import numpy as np
from scipy.linalg import helmert
from scipy.signal import lfilter
from threadpoolctl import threadpool_limits

from whatwhere.stats import design, inference
from whatwhere.stats.held_out import hold_out
from whatwhere.stats.rank_correlation import rank, to_pearson
from whatwhere.stats.similarity import above_diagonal, similarity_matrix
from whatwhere.stats.submatrix import score_layers

N_CAUSES, N_UNITS = 8, 40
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


class Experiment:
    """Stimuli with hidden causes. A brain or a layer mixes some causes with causes of its own."""

    def __init__(self, setting, seed):
        self.setting, self.rng = setting, np.random.default_rng(seed)
        n = setting.n_stimuli
        self.present = np.ones(n, bool)
        if setting.autocorrelation:
            scheme = design.MovieDesign(np.zeros(n, int), np.arange(n), design.max_shift([n]))
        else:
            draws = setting.n_draws
            scheme = design.IndependentDesign(np.zeros(n, int), self.rng, draws, draws)
        self.plan = scheme.plan(self.present)

    def sampling(self, brain):
        if self.setting.autocorrelation:
            return inference.Sampling(design.independent_stretches(brain), movie=True)
        return inference.Sampling(self.setting.n_stimuli, pairs=True)

    def causes(self, autocorrelation=None):
        rho = self.setting.autocorrelation if autocorrelation is None else autocorrelation
        white = self.rng.normal(size=(self.setting.n_stimuli + 100, N_CAUSES))
        return lfilter([np.sqrt(1 - rho**2)], [1, -rho], white, axis=0)[100:]

    def matrix(self, causes, share, noise=0.0, own=None):
        own = self.causes() if own is None else own
        mixed = np.hstack([np.sqrt(share) * causes, np.sqrt(1 - share) * own])
        units = mixed @ TUNING
        return similarity_matrix(
            units + noise * self.rng.normal(size=units.shape) if noise else units
        )

    def model(self, causes, share, autocorrelation=None):
        """Equally good layers, unrelated but for `causes`: the hardest case for choosing one."""
        layers = [
            self.matrix(causes, share, own=self.causes(autocorrelation))
            for _ in range(self.setting.n_layers)
        ]
        return rank(above_diagonal(np.stack(layers)))

    def brains(self, causes, noise=0.7):
        n = self.setting.n_subjects
        shares = self.rng.uniform(0.7, 1.0, n) if n > 1 else [0.85]
        return [self.matrix(causes, share, noise) for share in shares]

    def estimates(self, model, brains):
        layers = np.arange(self.setting.n_layers)
        scores = [score_layers(model, b, self.present, self.plan, "tau-b") for b in brains]
        return {str(i): hold_out(own, layers).estimate for i, own in enumerate(scores)}


def interaction(dorsal, ventral, sampling):
    return inference.interaction([dorsal], [ventral], sampling, lambda t: to_pearson(t, "tau-b"))[2]


def one_run(setting, seed):
    """The findings of every test on one simulated experiment."""
    run = Experiment(setting, seed)
    causes, others = run.causes(), run.causes()
    brain, noisy = run.brains(causes), run.brains(causes, noise=1.6)
    sampling = run.sampling(brain[0])
    a, b, weak = (run.model(causes, share) for share in (MODERATE, MODERATE, 0.15))
    on_a, on_b, on_weak = (run.estimates(model, brain) for model in (a, b, weak))
    empty = run.estimates(run.model(causes, 0), brain)
    rough = run.estimates(run.model(causes, 0, setting.autocorrelation / 2), brain)
    # In a stream that follows other causes, the two models' shares are the other way round.
    reversed_stream = run.brains(others)
    swapped = (run.estimates(run.model(others, s), reversed_stream) for s in (0.15, MODERATE))
    return {
        "chance, no content": inference.against_chance(empty, sampling),
        "equal models": inference.contrast(on_a, on_b, sampling),
        "smooth and rough, no content": inference.contrast(empty, rough, sampling),
        "one stream noisier": interaction(
            (run.estimates(a, noisy), run.estimates(weak, noisy)), (on_a, on_weak), sampling
        ),
        "chance, planted": inference.against_chance(on_a, sampling),
        "better model": inference.contrast(on_a, on_weak, sampling),
        "planted interaction": interaction((on_a, on_weak), tuple(swapped), sampling),
    }


def simulate(setting, n_runs, seed=0):
    """For each test: the share of runs with p <= 0.05, and of intervals that cover the mean."""
    with threadpool_limits(1, "blas"):
        runs = [one_run(setting, [seed, run]) for run in range(n_runs)]
    return {test: rates(*np.array([astuple(run[test]) for run in runs]).T) for test in runs[0]}


def rates(value, low, high, p):
    truth, given = np.nanmean(value), ~np.isnan(low)
    return np.mean(p <= 0.05), np.mean(((low <= truth) & (truth <= high))[given])


def show(title, table):
    print(title)
    for test, (found, covered) in table.items():
        print(f"  {test:30} p <= 0.05: {found:6.1%}   covered: {covered:6.1%}", flush=True)


RUNS = {
    "images": {
        Setting(2): 1000,
        Setting(2, n_stimuli=40, n_subjects=6, n_draws=100): 400,
        Setting(200, n_stimuli=40, n_draws=100): 300,
    },
    "movies": {
        Setting(2, n_stimuli=120, autocorrelation=0.8): 500,
        Setting(2, n_stimuli=120, autocorrelation=0.95): 500,
        Setting(200, n_stimuli=100, autocorrelation=0.8): 100,
        Setting(200, n_stimuli=100, autocorrelation=0.95): 100,
    },
    "long-movie": {Setting(2, n_stimuli=400, autocorrelation=0.95): 100},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(RUNS), help=", ".join(RUNS))
    for part in parser.parse_args().parts:
        for setting, n_runs in RUNS[part].items():
            show(f"{setting}, {n_runs} runs", simulate(setting, n_runs, seed=1))


if __name__ == "__main__":
    main()
