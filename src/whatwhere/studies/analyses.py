"""Doing one of a study's analyses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

import whatwhere as ww
from whatwhere._storage import output
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.dataset import Dataset
from whatwhere.results.page import Chapter, write_page
from whatwhere.results.result import Result
from whatwhere.studies.kinds import KINDS, PROBE
from whatwhere.studies.model_names import NamedModels
from whatwhere.studies.result import StudyResult
from whatwhere.studies.tables import Analysis, Data


def open_data(data: Data, reading: Mapping[str, Any], cache: bool) -> Dataset:
    """Read or simulate a data set, with an analysis's keywords for `load_dataset`."""
    if data.simulated:
        simulation = ww.simulate(data.simulated, **data.options)
        return ww.load_dataset(simulation.dataset, **reading)
    return ww.load_dataset(data.path, cache=cache, **{**data.options, **reading})


def analyse(
    analysis: Analysis,
    data: Data | None,
    models: NamedModels,
    given: NamedModels,
    folder: Path,
    run_options: Mapping[str, Any],
) -> None:
    """Run the analysis, and save it in `folder`. `run_options` has the seed, device, memory and cache."""
    if analysis.kind == PROBE:
        _probe_each(analysis, data, models.sources, folder, run_options)
        return
    assert data
    kind = KINDS[analysis.kind]
    offered = {
        "dataset": open_data(data, analysis.reading, run_options["cache"]),
        "models": models.grouped() if kind.groups_seeds else models.sources,
        "model": models.sources,
        "given": given.grouped() or None,
        "runs": {name: Path(source) for name, source in models.sources.items()},
        **run_options,
    }
    taken = {name: value for name, value in offered.items() if kind.takes(name)}
    kind.call(**(analysis.keywords | taken)).save(folder)
    with output.read_contents(folder) as record:
        failed = [f"{name} ({reason})" for name, reason in record.get("failed", {}).items()]
    if failed:
        raise InputError(f"These models failed, and the others are saved: {some(failed)}")


def chapters(
    name: str, analysis: Analysis, model_names: Sequence[str], folder: Path
) -> list[Chapter]:
    """Open a finished analysis for the report: one chapter, or one for each seed that was probed."""

    def chapter(name: str, title: str, folder: Path) -> Chapter:
        return Chapter(name, title, analysis.reported, analysis.show, ww.load_result(folder))

    title = analysis.title or name
    if analysis.kind != PROBE or len(model_names) == 1:
        return [chapter(name, title, folder)]
    return [
        chapter(f"{name}-{model}", f"{title}: {model}", folder / model) for model in model_names
    ]


def _probe_each(
    analysis: Analysis,
    data: Data | None,
    sources: Mapping[str, str],
    folder: Path,
    run_options: Mapping[str, Any],
) -> None:
    """A probe takes one model. Each of several seeds gets its result in a subfolder."""
    task = analysis.keywords["task"]
    # These read more of a run than its network.
    needs_run = task == "prediction" or (task == "correspondence" and not data)
    results = {}
    for name, source in sources.items():
        results[name] = ww.probe(
            source
            if needs_run
            else replace(ww.load_model(source, seed=run_options["seed"]), name=name),
            data=data.path if data else None,
            out=folder if len(sources) == 1 else folder / name,
            **analysis.keywords,
            **run_options,
        )
    if len(sources) > 1:
        title = f"The {task} probe of {len(sources)} seeds of {analysis.models[0]}"
        joined = _join_results(results, title)
        with output.replace_contents(folder, joined.stored_record()) as stage:
            joined.write(stage)
            write_page(joined, chapters(folder.name, analysis, list(results), folder), stage)


def _join_results(results: Mapping[str, Result], title: str) -> StudyResult:
    """Stack the tables of several seeds, with a column `run` that names each."""
    first = next(iter(results.values()))
    tables = {}
    for table in first.tables:
        parts = [result.tables[table].assign(run=name) for name, result in results.items()]
        tables[table] = pd.concat(parts, ignore_index=True)
    record = {
        **first.record,
        "dataset": first.record["dataset"] | {"name": title},
        "models": {name: result.record["models"] for name, result in results.items()},
    }
    return StudyResult(tables, record)
