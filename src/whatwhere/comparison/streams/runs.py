"""What a comparison of many seeds, or of one run's snapshots, says about specialisation."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from whatwhere._utils.errors import require_known
from whatwhere.comparison.streams.result import ScoresOverTraining, SeedSplits
from whatwhere.results.result import Result
from whatwhere.results.tables import table_of


def seeds_that_split(
    compared: Result, ventral: str, dorsal: str, top3: Mapping[str, float]
) -> Result:
    """A model splits if its best pathway for the ventral area is not its best for the dorsal one."""
    scores, rows = compared.tables["pathways"], []
    for area in (ventral, dorsal):
        require_known("area", area, scores["area"].unique())
    for model, own in scores.groupby("model", sort=False):
        table = own.pivot(index="pathway", columns="area", values="score")
        for_ventral, for_dorsal = table[ventral].idxmax(), table[dorsal].idxmax()
        v_score = table[ventral] / (table[ventral] + table[dorsal]).where(
            (table[[ventral, dorsal]] >= 0).all(axis=1)
        )
        lean = (
            "dorsal"
            if table.loc[for_dorsal, dorsal] > table.loc[for_ventral, ventral]
            else "ventral"
        )
        rows.append(
            {
                "model": model,
                "outcome": lean if for_ventral == for_dorsal else "split",
                "ventral_pathway": for_ventral,
                "dorsal_pathway": for_dorsal,
                "v_score": v_score[for_ventral],
                "d_score": 1 - v_score[for_dorsal],
                "top3": top3.get(str(model), np.nan),
            }
        )
    return _derived(
        compared,
        SeedSplits,
        ventral,
        dorsal,
        summary=table_of(
            rows, "model outcome ventral_pathway dorsal_pathway", "v_score d_score top3"
        ),
    )


def over_training(
    compared: Result, ventral: str, dorsal: str, snapshots: Mapping[str, tuple[str, int]]
) -> Result:
    """`snapshots` gives each compared model's run and step."""
    for area in (ventral, dorsal):
        require_known("area", area, compared.tables["summary"]["area"].unique())
    scores = compared.tables["summary"].pivot(index="model", columns="area", values="score")
    rows = [
        {
            "run": run,
            "step": step,
            "ventral": scores.loc[name, ventral],
            "dorsal": scores.loc[name, dorsal],
        }
        for name, (run, step) in snapshots.items()
    ]
    curves, summary = table_of(rows, "run", "step ventral dorsal").astype({"step": int}), []
    for run, own in curves.groupby("run", sort=False):
        changes = own[["ventral", "dorsal"]].diff()
        summary.append(
            {
                "run": run,
                "snapshots": len(own),
                "correlation": changes.corr(min_periods=3).iloc[0, 1],
            }
        )
    return _derived(
        compared,
        ScoresOverTraining,
        ventral,
        dorsal,
        summary=table_of(summary, "run", "snapshots correlation").astype({"snapshots": int}),
        curves=curves,
    )


def _derived(
    compared: Result, kind: type[Result], ventral: str, dorsal: str, **tables: pd.DataFrame
) -> Result:
    settings = compared.record["settings"] | {"ventral": ventral, "dorsal": dorsal}
    return kind(tables, {**compared.record, "settings": settings})
