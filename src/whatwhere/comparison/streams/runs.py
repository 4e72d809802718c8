"""What a comparison of many seeds, or of one run's snapshots, says about specialisation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._utils.errors import require_known
from whatwhere.comparison.streams.result import ScoresOverTraining, SeedSplits
from whatwhere.results.result import Result
from whatwhere.results.tables import table_of


def seeds_that_split(
    compared: Result, ventral: str, dorsal: str, top3: Mapping[str, float]
) -> SeedSplits:
    """A model splits if its best pathway for the ventral area is not its best for the dorsal one.

    `ventral` and `dorsal` name areas of the comparison. `top3` is by model, and is only shown.
    """
    scores = compared.tables["pathways"]
    for area in (ventral, dorsal):
        require_known("area", area, scores["area"].unique())
    rows = []
    for model, model_scores in scores.groupby("model", sort=False):
        by_area = model_scores.pivot(index="pathway", columns="area", values="score")
        split = _split(by_area[ventral], by_area[dorsal])
        rows.append({"model": model, **split, "top3": top3.get(str(model), np.nan)})
    summary = table_of(rows, "model outcome ventral_pathway dorsal_pathway", "v_score d_score top3")
    return SeedSplits({"summary": summary}, _record(compared, ventral, dorsal))


def _split(ventral: pd.Series, dorsal: pd.Series) -> dict[str, Any]:
    """From one model's scores in the two areas, by pathway."""
    ventral_pathway = ventral.idxmax()
    dorsal_pathway = dorsal.idxmax()
    if ventral_pathway != dorsal_pathway:
        outcome = "split"
    elif dorsal.max() > ventral.max():
        outcome = "dorsal"
    else:
        outcome = "ventral"
    # A share of the sum means nothing where a score is negative.
    total = (ventral + dorsal).where((ventral >= 0) & (dorsal >= 0))
    v_score = ventral / total
    return {
        "outcome": outcome,
        "ventral_pathway": ventral_pathway,
        "dorsal_pathway": dorsal_pathway,
        "v_score": v_score[ventral_pathway],
        "d_score": 1 - v_score[dorsal_pathway],
    }


def over_training(
    compared: Result, ventral: str, dorsal: str, snapshots: Mapping[str, tuple[str, int]]
) -> ScoresOverTraining:
    """Correlate the two areas' changes in score. `snapshots` gives each model's run and step."""
    summary = compared.tables["summary"]
    for area in (ventral, dorsal):
        require_known("area", area, summary["area"].unique())
    scores = summary.pivot(index="model", columns="area", values="score")
    points = [
        {
            "run": run,
            "step": step,
            "ventral": scores.loc[model, ventral],
            "dorsal": scores.loc[model, dorsal],
        }
        for model, (run, step) in snapshots.items()
    ]
    curves = table_of(points, "run", "step ventral dorsal").astype({"step": int})

    rows = []
    for run, curve in curves.groupby("run", sort=False):
        changes = curve[["ventral", "dorsal"]].diff()
        correlation = changes.corr(min_periods=3).loc["ventral", "dorsal"]
        rows.append({"run": run, "snapshots": len(curve), "correlation": correlation})
    correlations = table_of(rows, "run", "snapshots correlation").astype({"snapshots": int})
    tables = {"summary": correlations, "curves": curves}
    return ScoresOverTraining(tables, _record(compared, ventral, dorsal))


def _record(compared: Result, ventral: str, dorsal: str) -> dict[str, Any]:
    settings = compared.record["settings"] | {"ventral": ventral, "dorsal": dorsal}
    return {**compared.record, "settings": settings}
