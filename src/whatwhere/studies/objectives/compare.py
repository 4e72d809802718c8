"""Every seed of several runs, put through the probes and scored on one data set."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from whatwhere._storage.cache import Cache, open_cache
from whatwhere._storage.hashing import digest
from whatwhere._storage.memory import Budget
from whatwhere._utils.vocabulary import UNTRAINED
from whatwhere.comparison.compare import compare
from whatwhere.datasets.dataset import Dataset
from whatwhere.features.extractor import Extractor
from whatwhere.models.fingerprint import weights_digest
from whatwhere.models.load import load_model
from whatwhere.models.model import Model
from whatwhere.models.networks.pathways import BLOCK_FRAMES
from whatwhere.models.sources.untrained import untrained_twin
from whatwhere.probes.features import last_layers
from whatwhere.probes.linear.accuracy import linear_probe
from whatwhere.probes.linear.stimuli import generated_shapes, random_dots
from whatwhere.probes.prediction.accuracy import probe_prediction
from whatwhere.probes.request import ProbeRequest
from whatwhere.probes.specialisation.index import specialisation
from whatwhere.studies.objectives.result import ObjectiveComparison
from whatwhere.studies.objectives.table import RunSeed, side_by_side
from whatwhere.training.run_folder import read_config


def compare_objectives(
    runs: Mapping[str, Path],
    dataset: Dataset,
    *,
    samples: int | None = None,
    seed: int = 0,
    device: str | None = None,
    memory: str | int | None = None,
    cache: bool = True,
) -> ObjectiveComparison:
    """Probe and score every seed of several predictive runs, beside their untrained networks.

    Parameters
    ----------
    runs
        Each run's folder, by a name such as "ours-seed3". Runs that start from the same weights
        share a control.
    dataset
        The recordings to score the runs on.
    samples
        How many stimuli each probe uses. Each has a default.
    seed
        Seeds the stimuli and the resampling.
    device
        Where the networks run, such as "cpu" or "cuda".
    memory
        The most memory to use, such as "8GB".
    cache
        Keep features on disk, and use those that were kept.

    Returns
    -------
    ObjectiveComparison
        A row for each seed, and the means over seeds.
    """
    budget = Budget(memory)
    opened_cache = open_cache(cache)
    trained = []
    controls: dict[str, Model] = {}
    seeds: dict[str, RunSeed] = {}
    probes = []
    for name, folder in runs.items():
        run_seed = read_config(folder)["seed"]
        run = name.removesuffix(f"-seed{run_seed}")
        model = replace(load_model(folder), name=name)
        trained.append(model)
        seeds[name] = RunSeed(run, run_seed)
        request = ProbeRequest(
            model=model,
            run=folder,
            samples=samples,
            seed=seed,
            device=device,
            budget=budget,
            cache=opened_cache,
        )
        # Its first row is the model's, and its second the untrained network's.
        steps = probe_prediction(request).probe
        probes.append(steps[:1])

        control = untrained_twin(model, seed)
        identity = digest(weights_digest(control.module), control.preprocessing())
        if identity not in controls:
            label = UNTRAINED
            while f"{label}-seed{run_seed}" in {*seeds, *runs}:
                label = f"{label} {run}"
            control = replace(control, name=f"{label}-seed{run_seed}")
            controls[identity] = control
            seeds[control.name] = RunSeed(label, run_seed)
            probes.append(steps[1:2].assign(model=control.name))

    models = [*trained, *controls.values()]
    extractors = [_last_layer_extractor(model, device, budget, opened_cache) for model in models]
    for make_stimuli in (random_dots, generated_shapes):
        stimulus_set = make_stimuli(BLOCK_FRAMES, samples, seed)
        stimulus_set = replace(stimulus_set, conditions=[stimulus_set.main_condition])
        result = linear_probe(extractors, stimulus_set, shuffle=False, seed=seed)
        probes.append(result.probe.drop(columns="layer"))
    indices = specialisation(extractors, samples, shuffle=False, seed=seed)
    comparisons = [
        compare(model, dataset, seed=seed, device=device, memory=memory, cache=cache)
        for model in models
    ]
    seeds = {model.name: seeds[model.name] for model in models}
    return side_by_side(seeds, probes, indices, comparisons)


def _last_layer_extractor(
    model: Model, device: str | None, budget: Budget, cache: Cache
) -> Extractor:
    """For the last layer of each pathway, averaged over space and time."""
    every_layer = Extractor(model, device=device, budget=budget, cache=cache)
    return Extractor(
        model,
        layers=list(last_layers(every_layer).values()),
        readout="pooled",
        device=device,
        budget=budget,
        cache=cache,
        discovery=every_layer.discovery,
    )
