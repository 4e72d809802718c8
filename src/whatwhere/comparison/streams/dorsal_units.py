"""The share of a model's units that a dorsal area's neurons predict better than a ventral one's."""

from collections.abc import Sequence

import numpy as np

from whatwhere._utils.arrays import FloatArray, generator
from whatwhere._utils.errors import InputError, require_known
from whatwhere._utils.vocabulary import SHARED
from whatwhere.comparison.record import dataset_record
from whatwhere.comparison.streams.result import DorsalUnits
from whatwhere.datasets.dataset import Dataset, Recording
from whatwhere.datasets.stimuli.collect import fingerprint
from whatwhere.features.source import FeatureSource
from whatwhere.results.record import base_record
from whatwhere.results.tables import table_of
from whatwhere.stats.repeats import mean_by_stimulus, varying_units
from whatwhere.stats.ridge import contiguous_folds

N_FOLDS = 10


def held_out_predictor(neurons: FloatArray) -> FloatArray:
    """(n, n): takes any values to their least-squares predictions from the other folds' stimuli."""
    n = len(neurons)
    matrix = np.zeros((n, n))
    for fold in contiguous_folds(n, N_FOLDS):
        rest = np.delete(np.arange(n), fold)
        mean = neurons[rest].mean(axis=0)
        weights = (neurons[fold] - mean) @ np.linalg.pinv(neurons[rest] - mean, rtol=1e-8)
        matrix[fold, rest] = weights + (1 - weights.sum(axis=1, keepdims=True)) / len(rest)
    return matrix


def dorsal_units(
    sources: Sequence[FeatureSource], dataset: Dataset, ventral: str, dorsal: str, seed: int
) -> DorsalUnits:
    """For a data set of one subject. Both areas lend as many neurons, or the larger would win."""
    (recording,) = dataset.subjects.values()
    assert isinstance(recording, Recording)
    n, areas = len(dataset.stimuli), []
    for area in (ventral, dorsal):
        require_known("area", area, recording.areas)
        means = mean_by_stimulus(
            recording.responses[:, recording.areas[area]], recording.stimulus, n
        ).astype(float)
        areas.append(means[:, varying_units(means) & ~np.isnan(means).any(axis=0)])
    count = min(means.shape[1] for means in areas)
    if count == 0 or n < 2 * N_FOLDS:
        raise InputError(
            f"This needs {2 * N_FOLDS} stimuli, and units of {ventral} and {dorsal} that were "
            "recorded for all of them."
        )
    residual = [
        np.eye(n)
        - held_out_predictor(generator(seed, "neurons").permutation(means, axis=1)[:, :count])
        for means in areas
    ]
    known, rows = fingerprint(dataset.stimuli), []
    for source in sources:
        for name, stored in source.stored(dataset.stimuli, known):
            n_units = n_dorsal = 0
            for chunk in stored.column_chunks(np.arange(n), source.budget):
                varying = chunk[:, varying_units(chunk)]
                of_ventral, of_dorsal = (np.square(own @ varying).sum(axis=0) for own in residual)
                n_units, n_dorsal = (
                    n_units + len(of_dorsal),
                    n_dorsal + np.sum(of_dorsal < of_ventral),
                )
            rows.append(
                {
                    "model": source.name,
                    "pathway": source.pathway(name),
                    "layer": name,
                    "units": n_units,
                    "dorsal_like": n_dorsal,
                }
            )
    layers = table_of(rows, "model pathway layer", "units dorsal_like").sort_values(
        ["model", "pathway", "layer"], ignore_index=True
    )
    summary = (
        layers[layers["pathway"] != SHARED]
        .groupby(["model", "pathway"])[["units", "dorsal_like"]]
        .sum()
        .reset_index()
    )
    tables = {"summary": summary, "layers": layers}
    record = base_record(seed, dataset.notes) | {
        "settings": {"ventral": ventral, "dorsal": dorsal, "n_neurons": count, "folds": N_FOLDS},
        "dataset": dataset_record(dataset, stimuli_digest=known),
        "models": {source.name: source.record() for source in sources},
    }
    return DorsalUnits(
        {
            name: t.assign(share=t["dorsal_like"] / t["units"])
            .astype({"units": int})
            .drop(columns="dorsal_like")
            for name, t in tables.items()
        },
        record,
    )
