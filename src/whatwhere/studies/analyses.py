"""Doing one of a study's analyses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from whatwhere._storage import output
from whatwhere.comparison import compare as scoring
from whatwhere.comparison import networks
from whatwhere.comparison.simulation import simulate
from whatwhere.comparison.streams import runs as of_runs
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.load import load_dataset
from whatwhere.models.load import load_model
from whatwhere.models.model import Model
from whatwhere.probes.probe import probe
from whatwhere.results.page import Chapter, write_page
from whatwhere.results.result import Result, load_result
from whatwhere.studies import file
from whatwhere.studies.objectives.compare import compare_objectives
from whatwhere.studies.result import StudyResult
from whatwhere.training.run_folder import METRICS, snapshot_files

_NOT_KEYWORDS = {
    "kind",
    "title",
    "reported",
    "show",
    "data",
    "subjects",
    "areas",
    "models",
    "model",
}


def open_data(data: file.Data, **choice: Any) -> Dataset:
    if data.simulated:
        return load_dataset(simulate(data.simulated, **data.options).dataset, **choice)
    return load_dataset(data.path, **choice, **data.options)


def analyse(
    spec: file.Analysis,
    data: file.Data | None,
    models: Sequence[Model],
    sources: Mapping[str, str],
    folder: Path,
    options: dict[str, Any],
) -> None:
    """Save the result in `folder`. `sources` has what each model was loaded from, by name."""
    keywords = spec.model_dump(exclude=_NOT_KEYWORDS) | options
    if isinstance(spec, file.Probe):
        _probe(spec, data, models, sources, folder, keywords)
        return
    assert data
    dataset = open_data(data, subjects=spec.subjects, areas=getattr(spec, "areas", None))
    runs = {name: Path(source) for name, source in sources.items()}
    match spec.kind:
        case "areas":
            del keywords["device"]
            result = scoring.areas(dataset, **keywords)
        case "compare":
            result = scoring.compare(models, dataset, **keywords)
        case "objectives":
            result = compare_objectives(runs, dataset, **keywords)
        case "similarity":
            result = networks.similarity(models, dataset, **keywords)
        case "units":
            result = networks.dorsal_units(models, dataset, **keywords)
        case "seeds":
            result = _seeds(models, runs, dataset, **keywords)
        case "training":
            result = _over_training(runs, dataset, **keywords)
    result.save(folder)


def chapters(
    name: str, spec: file.Analysis, model_names: Sequence[str], folder: Path
) -> list[Chapter]:
    """Of a finished analysis: one, or one for each seed that was probed."""
    title = spec.title or name
    if not isinstance(spec, file.Probe) or len(model_names) == 1:
        return [Chapter(name, title, spec.reported, spec.show, load_result(folder))]
    return [
        Chapter(
            f"{name}-{model}",
            f"{title}: {model}",
            spec.reported,
            spec.show,
            load_result(folder / model),
        )
        for model in model_names
    ]


def _probe(
    spec: file.Probe,
    data: file.Data | None,
    models: Sequence[Model],
    sources: Mapping[str, str],
    folder: Path,
    keywords: dict[str, Any],
) -> None:
    """Several seeds each get a result in a subfolder, and `folder` gets their tables together."""
    results = {}
    for model in models:
        # These read more of a run than its network.
        needs_run = spec.task == "prediction" or (spec.task == "correspondence" and not data)
        results[model.name] = probe(
            sources[model.name] if needs_run else model,
            data=data.path if data else None,
            out=folder if len(models) == 1 else folder / model.name,
            **keywords,
        )
    if len(models) == 1:
        return
    first = results[models[0].name]
    tables = {
        table: pd.concat(
            [result.tables[table].assign(run=name) for name, result in results.items()],
            ignore_index=True,
        )
        for table in first.tables
    }
    title = f"The {spec.task} probe of {len(models)} seeds of {spec.model}"
    record = {
        **first.record,
        "dataset": first.record["dataset"] | {"name": title},
        "models": {name: result.record["models"] for name, result in results.items()},
    }
    together = StudyResult(tables, record)
    with output.replace_contents(folder, together.stored_record()) as stage:
        together.write(stage)
        write_page(together, chapters(folder.name, spec, list(results), folder), stage)


def _seeds(
    models: Sequence[Model],
    runs: Mapping[str, Path],
    dataset: Dataset,
    *,
    ventral: str,
    dorsal: str,
    **keywords: Any,
) -> Result:
    compared = scoring.compare(models, dataset, areas=[ventral, dorsal], **keywords)
    last_rows = {name: pd.read_csv(run / METRICS).iloc[-1] for name, run in runs.items()}
    top3 = {name: row["val_top3"] for name, row in last_rows.items() if "val_top3" in row}
    return of_runs.seeds_that_split(compared, ventral, dorsal, top3)


def _over_training(
    runs: Mapping[str, Path], dataset: Dataset, *, ventral: str, dorsal: str, **keywords: Any
) -> Result:
    models = []
    run_and_step = {}
    for name, run in runs.items():
        for step, path in snapshot_files(run).items():
            label = f"{name} at {step}"
            models.append(replace(load_model(path), name=label))
            run_and_step[label] = (name, step)
    compared = scoring.compare(models, dataset, areas=[ventral, dorsal], **keywords)
    return of_runs.over_training(compared, ventral, dorsal, run_and_step)
