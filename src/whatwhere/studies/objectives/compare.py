"""Every seed of several runs, put through the probes and scored on one data set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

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
from whatwhere.probes.linear import accuracy as analysis
from whatwhere.probes.linear.tasks import TASKS, Request
from whatwhere.probes.probe import predicted_steps
from whatwhere.probes.specialisation.index import specialisation
from whatwhere.results.result import Result
from whatwhere.studies.objectives.table import side_by_side
from whatwhere.training.run_folder import read_config


def compare_objectives(
    runs: Mapping[str, Path],
    dataset: Dataset,
    *,
    samples: int | None,
    seed: int,
    device: str | None,
    memory: str | None,
) -> Result:
    """`runs` are named as "ours-seed3". Those that start from the same weights share a control."""
    models: list[Model] = []
    controls: dict[str, Model] = {}
    seeds: dict[str, tuple[str, int]] = {}
    probes = []
    for name, folder in runs.items():
        run_seed = read_config(folder)["seed"]
        run = name.removesuffix(f"-seed{run_seed}")
        model = replace(load_model(folder), name=name)
        models.append(model)
        seeds[name] = (run, run_seed)
        steps = predicted_steps(model, folder, None, samples, seed, device).tables["probe"]
        probes.append(steps[:1])
        control = untrained_twin(model, seed)
        identity = digest(weights_digest(control.module), control.preprocessing())
        if identity not in controls:
            label = UNTRAINED
            while f"{label}-seed{run_seed}" in {*seeds, *runs}:
                label = f"{label} {run}"
            control = replace(control, name=f"{label}-seed{run_seed}")
            controls[identity] = control
            seeds[control.name] = (label, run_seed)
            probes.append(steps[1:2].assign(model=control.name))
    models += controls.values()
    extractors = _at_the_ends(models, device, Budget(memory))
    for kind in ("motion", "shape"):
        task = TASKS[kind](Request(BLOCK_FRAMES, None, samples, seed))
        task = replace(task, trials=[trials for trials in task.trials if trials.headline])
        probes.append(
            analysis.probe(extractors, kind, task, shuffle=False, seed=seed).tables["probe"]
        )
    return side_by_side(
        {model.name: seeds[model.name] for model in models},
        [table.drop(columns="layer", errors="ignore") for table in probes],
        specialisation(extractors, samples, shuffle=False, seed=seed),
        [compare(model, dataset, seed=seed, device=device, memory=memory) for model in models],
    )


def _at_the_ends(models: Sequence[Model], device: str | None, budget: Budget) -> list[Extractor]:
    extractors = []
    for model in models:
        whole = Extractor(model, device=device, budget=budget)
        ends = list(analysis.pathway_ends(whole).values())
        extractors.append(
            Extractor(
                model,
                layers=ends,
                readout="pooled",
                device=device,
                budget=budget,
                surveyed=whole.survey,
            )
        )
    return extractors
