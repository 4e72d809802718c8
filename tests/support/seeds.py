"""Simulated groups of seeds, for testing the test between two recipes."""

import numpy as np
import pandas as pd

import whatwhere as ww

N_CAUSES = 12
N_STIMULI = 40


def brain(rng, n_subjects):
    """A data set whose units mix the causes, and those causes."""
    causes = rng.normal(size=(N_STIMULI, N_CAUSES))
    responses = {
        f"s{number}": causes @ rng.normal(size=(N_CAUSES, 20))
        + 2 * rng.normal(size=(N_STIMULI, 20))
        for number in range(n_subjects)
    }
    stimuli = rng.integers(256, size=(N_STIMULI, 4, 4, 3), dtype=np.uint8)
    return ww.Dataset.from_arrays(stimuli, responses), causes


def one_seed(rng, causes, spread, gain):
    """Features that hold the causes more or less strongly: the log of that strength varies by seed."""
    strength = gain * np.exp(spread * rng.normal())
    signal = causes @ rng.normal(size=(N_CAUSES, 200)) / np.sqrt(N_CAUSES)
    return ww.Features({"layer": strength * signal + rng.normal(size=signal.shape)})


def contrasts(n_seeds, spread, n_datasets, *, n_groups=12, n_subjects=1, lead=2.0):
    """Contrasts among groups of two recipes. The column `differs` is whether the recipes do."""
    tables = []
    for number in range(n_datasets):
        rng = np.random.default_rng([number, n_seeds, n_subjects])
        data, causes = brain(rng, n_subjects)
        groups = {
            f"{recipe}{copy}": [one_seed(rng, causes, spread, gain) for _ in range(n_seeds)]
            for recipe, gain in {"a": 0.25, "b": 0.25 * lead}.items()
            for copy in range(n_groups // 2)
        }
        tables.append(ww.compare(groups, data, independent=True, seed=number).contrasts)
    table = pd.concat(tables)
    return table.assign(differs=table["model_a"].str[0] != table["model_b"].str[0])
