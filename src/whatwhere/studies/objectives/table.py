"""One table of every seed of several runs, from their probes and their scores."""

from collections.abc import Mapping, Sequence

import pandas as pd

from whatwhere.results.result import Result
from whatwhere.results.tables import table_of
from whatwhere.stats.inference import mean_of_sample
from whatwhere.studies.objectives.result import ObjectiveComparison

OBJECTIVES = "objectives"
MEASURES = ("step_accuracy", "dots", "shapes", "index", "ventral", "dorsal")


def side_by_side(
    seeds: Mapping[str, tuple[str, int]],
    probes: Sequence[pd.DataFrame],
    specialised: Result,
    compared: Sequence[Result],
) -> ObjectiveComparison:
    """`seeds` gives each model's run and seed."""
    probe = pd.concat(probes, ignore_index=True)
    scores, pathways = (
        pd.concat([own.tables[name] for own in compared], ignore_index=True)
        for name in ("summary", "pathways")
    )
    indices = specialised.tables["specialisation"].set_index("model")
    accuracy = probe.pivot_table("accuracy", "model", "task")
    streams = scores.pivot_table("score", "model", "stream").reindex(columns=["ventral", "dorsal"])
    measures = indices.join([streams, accuracy]).rename(
        columns={"prediction": "step_accuracy", "motion": "dots", "shape": "shapes"}
    )
    rows = [
        {"run": run, "seed": seed, **measures.loc[model]} for model, (run, seed) in seeds.items()
    ]
    numbers = "seed step_accuracy dots shapes shape_lead motion_lead index low high ventral dorsal"
    each = table_of(rows, "run outcome", numbers).astype({"seed": int})
    means = [
        {"run": run, "measure": name} | vars(mean_of_sample(own[name].to_numpy()))
        for run, own in each.groupby("run", sort=False)
        for name in MEASURES
    ]
    tables = {
        "seeds": each,
        "summary": table_of(means, "run measure", "value low high"),
        "probe": probe,
        "specialisation": specialised.tables["probe"],
        "scores": scores,
        "pathways": pathways,
    }
    # The comparisons' interactions are not among these tables.
    notes = [note for own in compared for note in own.record["notes"] if "interaction" not in note]
    record = {"notes": list(dict.fromkeys(notes)), "models": specialised.record["models"]}
    return ObjectiveComparison(tables, {**compared[0].record, **record})
