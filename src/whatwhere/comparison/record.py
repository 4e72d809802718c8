"""What a result records of its data set."""

from typing import Any

from whatwhere.datasets.dataset import Dataset


def dataset_record(dataset: Dataset, **digests: str) -> dict[str, Any]:
    """Describe a data set, with the `digests` of those parts of it that were used."""
    return {
        "name": dataset.name,
        "simulated": dataset.simulated,
        "n_stimuli": len(dataset.stimuli),
        "subjects": list(dataset.subjects),
        "citations": list(dataset.citations),
        **digests,
    }
