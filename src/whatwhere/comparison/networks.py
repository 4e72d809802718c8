"""Analyses of networks' insides: layer against layer, and dorsal-like units."""

from collections.abc import Sequence

from whatwhere._storage.memory import Budget
from whatwhere.comparison.layer_similarity.similarity import layer_similarity
from whatwhere.comparison.streams import dorsal_units as units_analysis
from whatwhere.datasets import arrange
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.load import load_dataset
from whatwhere.features.source import make_sources
from whatwhere.models.load import Scorable, load_models
from whatwhere.results.result import Folder, Result, check_output


def similarity(
    models: Scorable | Sequence[Scorable],
    dataset: Dataset | Folder,
    *,
    subjects: Sequence[str] | None = None,
    layers: Sequence[str] | None = None,
    seed: int = 0,
    device: str | None = None,
    memory: str | int | None = None,
    out: Folder | None = None,
) -> Result:
    """Compare every layer of `models` with every other, on up to 1,000 stimuli of `dataset`."""
    check_output(out)
    data = load_dataset(dataset, subjects=subjects)
    sources = make_sources(
        load_models(models, seed=seed),
        data.stimuli,
        layers,
        readout="full",
        device=device,
        budget=Budget(memory),
    )
    return layer_similarity(sources, data, seed).saved_to(out)


def dorsal_units(
    models: Scorable | Sequence[Scorable],
    dataset: Dataset | Folder,
    *,
    ventral: str = "VISl",
    dorsal: str = "VISam",
    seed: int = 0,
    device: str | None = None,
    memory: str | int | None = None,
    out: Folder | None = None,
) -> Result:
    """The share of each pathway's units that the `dorsal` area predicts better than the `ventral`.

    The neurons of all subjects are pooled.
    """
    check_output(out)
    data = arrange.pooled(load_dataset(dataset, areas=[ventral, dorsal]))
    sources = make_sources(
        load_models(models, seed=seed),
        data.stimuli,
        None,
        readout="full",
        device=device,
        budget=Budget(memory),
    )
    return units_analysis.dorsal_units(sources, data, ventral, dorsal, seed).saved_to(out)
