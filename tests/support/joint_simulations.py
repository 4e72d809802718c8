"""Simulated experiments for `ww.partition`, for encoding with `given`, and for its test of chance."""

from dataclasses import dataclass

import numpy as np

import whatwhere as ww
from tests.support.simulations import rates, slow

N_CAUSES = 4
N_UNITS = 10


@dataclass(frozen=True)
class Design:
    n_stimuli: int = 300
    n_subjects: int = 1
    autocorrelation: float = 0.0


class Experiment:
    """Causes and noise that change slowly down the rows, if the design is a movie."""

    def __init__(self, design, seed):
        self.design = design
        self.seed = seed
        self.rng = np.random.default_rng([2, seed])

    def causes(self, width=N_CAUSES):
        return slow(self.rng, (self.design.n_stimuli, width), self.design.autocorrelation)

    def area(self, *causes):
        """(n_subjects, n_stimuli, n_units): each set of causes has a variance of 1, as has noise."""
        stacked = np.hstack(causes)
        tuning = np.linalg.qr(self.rng.normal(size=(N_UNITS, stacked.shape[1]))).Q.T
        signal = stacked @ tuning * np.sqrt(N_UNITS / N_CAUSES)
        return np.stack([signal + self.causes(N_UNITS) for _ in range(self.design.n_subjects)])

    def dataset(self, areas):
        n = self.design.n_stimuli
        movie = bool(self.design.autocorrelation)
        responses = np.concatenate(list(areas.values()), axis=2)
        return ww.Dataset.from_arrays(
            np.zeros((1, n, 1, 1, 3) if movie else (n, 1, 1, 3), np.uint8),
            {str(subject): values for subject, values in enumerate(responses)},
            areas=np.repeat(list(areas), N_UNITS),
            block_frames=1 if movie else None,
        )

    def run(self, call, models, areas, given=None, **options):
        dataset = self.dataset(areas)
        ids = [stimulus.label for stimulus in dataset.stimuli]

        def features(arrays):
            return [ww.Features({"x": x}, name=name, ids=ids) for name, x in arrays.items()]

        if given:
            options["given"] = features(given)
        # These are independent, or a declared movie: there is no order of trials to examine.
        options |= {"seed": self.seed, "device": "cpu", "independent": True}
        return call(features(models), dataset, **options)


def findings(table, key, rows):
    """The score, low, high and p of the named rows."""
    indexed = table.set_index(["area", key])[["score", "low", "high", "p"]]
    return {test: indexed.loc[row].to_numpy(float) for test, row in rows.items()}


def given_run(design, seed):
    run = Experiment(design, seed)
    known = run.causes()
    new = run.causes()
    given = known + 0.5 * run.causes()
    models = {
        "noisy copy": given + 0.5 * run.causes(),
        "close copy": given + 0.05 * run.causes(),
        "useless": run.causes(20),
        "planted": np.hstack([given, new + run.causes()]),
    }
    areas = {"both": run.area(known, new)}
    result = run.run(ww.compare, models, areas, {"given": given}, method="encoding")
    return findings(result.summary, "model", {name: ("both", name) for name in models})


def partition_run(design, seed):
    run = Experiment(design, seed)
    of_a, of_b, common = (run.causes() for _ in range(3))
    models = {"a": np.hstack([of_a, common]), "b": np.hstack([of_b, common + 0.5 * run.causes()])}
    areas = {"apart": run.area(of_a, of_b), "a": run.area(of_a), "common": run.area(common)}
    rows = {
        "unique, of a useless model": ("a", "unique to b"),
        "unique, of a noisy copy": ("common", "unique to b"),
        "shared, with a useless model": ("a", "shared"),
        "shared, by unrelated models": ("apart", "shared"),
        "planted unique": ("apart", "unique to b"),
        "planted shared": ("common", "shared"),
    }
    return findings(run.run(ww.partition, models, areas).partition, "part", rows)


def chance_p_values(design, seed, n_each=5):
    """The p of each of some models without content, in each of some unrelated areas."""
    run = Experiment(design, seed)
    models = {f"model{index}": run.causes() for index in range(n_each)}
    areas = {f"area{index}": run.area(run.causes()) for index in range(n_each)}
    return run.run(ww.compare, models, areas, method="encoding").summary["p"].to_numpy()


def simulate(one_run, design, n_runs):
    """For each test: the share of runs with p <= 0.05, and of intervals that cover the mean."""
    runs = [one_run(design, seed) for seed in range(n_runs)]
    return {test: rates(*np.array([run[test] for run in runs]).T) for test in runs[0]}
