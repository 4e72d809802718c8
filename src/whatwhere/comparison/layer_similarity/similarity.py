"""Layer against layer, within and between pathways and models."""

from collections.abc import Sequence

import numpy as np

from whatwhere._utils.arrays import generator
from whatwhere._utils.errors import InputError
from whatwhere._utils.vocabulary import SHARED
from whatwhere.comparison.layer_similarity.result import LayerSimilarity
from whatwhere.comparison.record import dataset_record
from whatwhere.comparison.rsa.brain_matrices import MAX_STIMULI
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.stimuli.collect import fingerprint
from whatwhere.features.source import FeatureSource
from whatwhere.results.record import base_record
from whatwhere.results.tables import table_of
from whatwhere.stats.design import MIN_FOR_SCORE
from whatwhere.stats.rank_correlation import kendall_tau
from whatwhere.stats.similarity import Gram, above_diagonal


def layer_similarity(
    sources: Sequence[FeatureSource], dataset: Dataset, seed: int
) -> LayerSimilarity:
    if len(dataset.stimuli) < MIN_FOR_SCORE:
        raise InputError(f"Comparing layers needs {MIN_FOR_SCORE} stimuli.")
    chosen = np.sort(generator(seed, "layers").permutation(len(dataset.stimuli))[:MAX_STIMULI])
    stimuli = [dataset.stimuli[index] for index in chosen.tolist()]
    known, layers, matrices = fingerprint(stimuli), [], []
    for source in sources:
        own = {
            name: above_diagonal(
                Gram.from_chunks(
                    stored.column_chunks(np.arange(len(stimuli)), source.budget), len(stimuli)
                ).similarity()
            )
            for name, stored in source.stored(stimuli, known)
        }
        layers += [(source.name, source.pathway(name), name) for name in source.layers]
        matrices += [own[name] for name in source.layers]
    scores = kendall_tau(matrices, matrices)
    columns = [f"{part}_{side}" for side in "ab" for part in ("model", "pathway", "layer")]
    rows = [
        dict(zip(columns, (*layers[a], *layers[b]), strict=True)) | {"score": score}
        for (a, b), score in np.ndenumerate(scores)
    ]
    table = table_of(rows, " ".join(columns), "score")
    apart = table[
        ~np.eye(len(layers), dtype=bool).ravel()
        & (table[["pathway_a", "pathway_b"]] != SHARED).all(axis=1)
    ]
    summary = (
        apart.groupby(["model_a", "pathway_a", "model_b", "pathway_b"], sort=False)["score"]
        .mean()
        .reset_index()
    )
    record = base_record(seed, []) | {
        "settings": {"metric": "tau-b", "n_stimuli": len(stimuli)},
        "dataset": dataset_record(dataset, stimuli_digest=known),
        "models": {source.name: source.record() for source in sources},
    }
    return LayerSimilarity({"summary": summary, "layers": table}, record)
