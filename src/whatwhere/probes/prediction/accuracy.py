"""Step accuracy on held-out clips, with its intervals and controls."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.vocabulary import NO_PATHWAYS
from whatwhere.probes.prediction.result import Prediction
from whatwhere.results.record import probe_record
from whatwhere.results.tables import table_of
from whatwhere.stats.classification import clustered_accuracy

PREDICTION = "prediction"
N_CLIPS, CHANCE = 256, 1 / 3


def prediction(
    accuracies: Mapping[str, FloatArray],
    sources: IntArray,
    data_name: str,
    models: dict[str, Any],
    seed: int,
) -> Prediction:
    """`accuracies` has each clip's, for the model and then for each control."""
    _, source, counts = np.unique(sources, return_inverse=True, return_counts=True)
    rows = [
        {"model": name, "pathway": NO_PATHWAYS, "task": PREDICTION}
        | vars(clustered_accuracy(np.bincount(source, own), counts, CHANCE))
        for name, own in accuracies.items()
    ]
    table = table_of(rows, "model pathway task", "accuracy low high chance")
    settings = {"task": PREDICTION, "n_samples": len(sources), "n_sources": len(counts)}
    return Prediction({"probe": table}, probe_record(seed, settings, {"name": data_name}, models))
