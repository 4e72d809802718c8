"""What every call that scores models does first: the data set, the models and their job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from whatwhere._storage.cache import Cache
from whatwhere._storage.memory import Budget
from whatwhere.comparison.dependence import Dependence, declared_movie, measure_dependence
from whatwhere.comparison.method import Job
from whatwhere.datasets import arrange
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.load import load_dataset
from whatwhere.datasets.stimuli.collect import fingerprint
from whatwhere.features.readout import Readouts
from whatwhere.features.source import FeatureSources
from whatwhere.models.lineup import Lineup, line_up
from whatwhere.models.model import Model
from whatwhere.models.spec import Models
from whatwhere.results.result import Folder


@dataclass(frozen=True)
class SetUp:
    lineup: Lineup
    sources: FeatureSources
    """Of the models that are scored. Those that are given are in `job`."""
    job: Job


def arranged_dataset(
    dataset: Dataset | Folder, *, lag: float | str, pool: bool, cache: Cache, **options: Any
) -> Dataset:
    """Load a data set with the `options` of `load_dataset`, then shift it and pool it."""
    data = arrange.with_lag(load_dataset(dataset, cache=cache, **options), lag)
    return arrange.pooled(data) if pool else data


def set_up(
    models: Models,
    data: Dataset,
    *,
    cache: Cache,
    given: Models | None = None,
    controls: bool = False,
    reference: object = None,
    layers: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    readout: Readouts = "full",
    independent: bool = False,
    depth_model: str | None = None,
    adapt: Callable[[Model], Model] | None = None,
    seed: int = 0,
    device: str | None = None,
    memory: str | int | None = None,
) -> SetUp:
    """Name the models and measure the stimuli's dependence. The keywords are those of `compare`."""
    budget = Budget(memory)
    lineup = line_up(
        models,
        seed=seed,
        given=given,
        controls=controls,
        reference=reference,
        has_pixels=all(stimulus.source for stimulus in data.stimuli),
    )
    sources = FeatureSources(
        [*lineup.given, *lineup.scored],
        data.stimuli,
        layers,
        readout=readout,
        device=device,
        budget=budget,
        cache=cache,
        depth_model=depth_model,
        adapt=adapt,
    )
    if independent:
        dependence = Dependence(declared_movie(data))
    else:
        dependence = measure_dependence(data, sources.that_load(), cache=cache)
    given_sources = sources.only(lineup.given) if lineup.given else ()
    job = Job(dependence, fingerprint(data.stimuli), seed, device, budget, cache, given_sources)
    return SetUp(lineup, sources.only(lineup.scored), job)
