"""One table of every seed of several runs, from their probes and their scores."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

import pandas as pd

from whatwhere.probes.specialisation.result import Specialisation
from whatwhere.results.result import Result
from whatwhere.results.tables import table_of
from whatwhere.stats.inference import mean_of_sample
from whatwhere.studies.objectives.result import ObjectiveComparison

_ACCURACY_RANGE = (0, 1)
_INDEX_RANGE = (-1, 1)
_STREAMS = ["ventral", "dorsal"]
_TASK_MEASURES = {"prediction": "step_accuracy", "motion": "dots", "shape": "shapes"}


class RunSeed(NamedTuple):
    """Which seed of which run a model is."""

    run: str
    seed: int


def side_by_side(
    seeds: Mapping[str, RunSeed],
    probes: Sequence[pd.DataFrame],
    specialisation: Specialisation,
    comparisons: Sequence[Result],
) -> ObjectiveComparison:
    """Join the probes' tables and the comparisons by model. `seeds` is by the model's name."""
    probe = pd.concat(probes, ignore_index=True)
    scores = pd.concat([result.summary for result in comparisons], ignore_index=True)
    pathways = pd.concat([result.pathways for result in comparisons], ignore_index=True)

    accuracies = probe.pivot_table("accuracy", "model", "task").rename(columns=_TASK_MEASURES)
    stream_scores = scores.pivot_table("score", "model", "stream").reindex(columns=_STREAMS)
    measures = specialisation.specialisation.set_index("model").join([stream_scores, accuracies])
    rows = [{**run_seed._asdict(), **measures.loc[model]} for model, run_seed in seeds.items()]
    numbers = "seed step_accuracy dots shapes shape_lead motion_lead index low high ventral dorsal"
    by_seed = table_of(rows, "run outcome", numbers).astype({"seed": int})

    first_record = comparisons[0].record
    tables = {
        "seeds": by_seed,
        "summary": means_over_seeds(by_seed, first_record["settings"]["metric"]),
        "probe": probe,
        "specialisation": specialisation.probe,
        "scores": scores,
        "pathways": pathways,
    }
    # The comparisons' interactions are not among these tables.
    notes = [note for result in comparisons for note in result.notes if "interaction" not in note]
    record = {
        **first_record,
        "notes": list(dict.fromkeys(notes)),
        "models": specialisation.record["models"],
    }
    return ObjectiveComparison(tables, record)


def means_over_seeds(by_seed: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Each run's mean of each measure, with a t interval cut to the measure's range."""
    # A held-out R² has no lower bound; the other metrics are correlations.
    score_range = (-float("inf"), 1) if metric == "r2" else (-1, 1)
    ranges = {
        **dict.fromkeys(_TASK_MEASURES.values(), _ACCURACY_RANGE),
        "index": _INDEX_RANGE,
        **dict.fromkeys(_STREAMS, score_range),
    }
    rows = []
    for run, seeds in by_seed.groupby("run", sort=False):
        for measure, (lowest, highest) in ranges.items():
            mean = mean_of_sample(seeds[measure].to_numpy()).within(lowest, highest)
            rows.append({"run": run, "measure": measure, **asdict(mean)})
    return table_of(rows, "run measure", "value low high")
