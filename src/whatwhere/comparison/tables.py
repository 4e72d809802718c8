"""The tables of a comparison, from each model's scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatwhere.comparison.contrasts import contrast_table, interaction_table, interval_and_p
from whatwhere.comparison.method import Scorer
from whatwhere.comparison.scores import ALL_LAYERS, ModelScores
from whatwhere.results.tables import table_of
from whatwhere.stats import inference
from whatwhere.stats.held_out import HeldOut

_NAME_COLUMNS = "model area pathway layer metric"
_SCORE_COLUMNS = "score low high ceiling normalized p"


def make_tables(
    scorer: Scorer, models: Mapping[str, ModelScores]
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """Give the tables that `Comparison` describes, and notes on what is empty in them."""
    interactions, notes = interaction_table(scorer, models)
    tables = {
        "summary": _summary_table(scorer, models),
        "scores": _layer_table(scorer, models),
        "contrasts": contrast_table(scorer, models),
        "interactions": interactions,
        "pathways": _pathway_table(scorer, models),
        "subjects": _subject_table(scorer, models),
    }
    if any(scores.units for scores in models.values()):
        tables["units"] = _unit_table(scorer, models)
    return tables, notes


def _summary_table(scorer: Scorer, models: Mapping[str, ModelScores]) -> pd.DataFrame:
    rows = []
    for model, scores in models.items():
        for area in scorer.areas:
            rows.append(_area_row(scorer, model, scores, area, ALL_LAYERS))
    table = table_of(rows, _NAME_COLUMNS, f"{_SCORE_COLUMNS} null_level hierarchy_index")
    for column in ("stream", "ceiling_kind", "n_subjects"):
        table[column] = [row[column] for row in rows]
    return table


def _pathway_table(scorer: Scorer, models: Mapping[str, ModelScores]) -> pd.DataFrame:
    rows = []
    for model, scores in models.items():
        pathways = [name for name in scores.selections() if name != ALL_LAYERS]
        for area in scorer.areas:
            rows += [_area_row(scorer, model, scores, area, pathway) for pathway in pathways]
    return table_of(rows, _NAME_COLUMNS, f"{_SCORE_COLUMNS} hierarchy_index")


def _area_row(
    scorer: Scorer, model: str, scores: ModelScores, area: str, selection: str
) -> dict[str, Any]:
    """Give the mean over subjects in one area, with the layer chosen within `selection`."""
    facts = scorer.areas[area]
    estimates = scores.estimates(area, facts.subjects, selection)
    test = inference.against_chance(estimates, facts.sampling).within(*scorer.score_range)
    row = {
        "model": model,
        "area": area,
        "stream": scorer.dataset.streams.get(area, ""),
        "pathway": selection,
        "layer": "",
        "metric": scorer.metric,
        "ceiling_kind": facts.ceiling_kind,
        "score": test.value,
        "n_subjects": len(estimates),
        **interval_and_p(scorer, test),
    }

    with_ceiling = [subject for subject in estimates if subject in facts.ceilings]
    if with_ceiling:
        ceiling = np.mean([facts.ceilings[subject] for subject in with_ceiling])
        score = np.mean([estimates[subject].score for subject in with_ceiling])
        row["ceiling"] = ceiling
        row["normalized"] = score / ceiling

    null = inference.mean_of_subjects(estimates).null[1:]
    if not np.isnan(null).all():
        row["null_level"] = np.nanmean(null)

    if not np.isnan(test.value):
        held_outs = [scores.held_out[subject, area][selection] for subject in estimates]
        layer = _most_chosen_layer(held_outs)
        row["layer"] = scores.layers[layer]
        row["pathway"] = selection or scores.pathways[layer]
        if len(scores.layers) > 1:
            position, length = scores.depths()
            share = np.mean([held_out.share for held_out in held_outs], axis=0)
            row["hierarchy_index"] = share @ (position / length)
    return row


def _most_chosen_layer(held_outs: Sequence[HeldOut]) -> int:
    """Give the layer that most folds chose. The resampled folds break a tie."""
    votes = np.sum([held_out.chosen for held_out in held_outs], axis=0)
    share = np.mean([held_out.share for held_out in held_outs], axis=0)
    return int(np.argmax(votes + share / 2))


def _places(scorer: Scorer) -> list[tuple[str, str]]:
    return [(subject, area) for area, facts in scorer.areas.items() for subject in facts.subjects]


def _layer_table(scorer: Scorer, models: Mapping[str, ModelScores]) -> pd.DataFrame:
    rows = []
    for model, scores in models.items():
        position, _ = scores.depths()
        for subject, area in _places(scorer):
            for index, layer in enumerate(scores.layers):
                rows.append(
                    {
                        "model": model,
                        "subject": subject,
                        "area": area,
                        "pathway": scores.pathways[index],
                        "layer": layer,
                        "metric": scorer.metric,
                        "score": scores.overall[subject, area][index],
                        "depth": position[index],
                    }
                )
    table = table_of(rows, "model subject area pathway layer metric", "score depth")
    return table.astype({"depth": int})


def _subject_table(scorer: Scorer, models: Mapping[str, ModelScores]) -> pd.DataFrame:
    rows = []
    for model, scores in models.items():
        for subject, area in _places(scorer):
            held_out = scores.held_out[subject, area][ALL_LAYERS]
            score = held_out.estimate.score
            ceiling = scorer.areas[area].ceilings.get(subject, np.nan)
            layer = scores.layers[_most_chosen_layer([held_out])]
            rows.append(
                {
                    "model": model,
                    "subject": subject,
                    "area": area,
                    "layer": "" if np.isnan(score) else layer,
                    "score": score,
                    "ceiling": ceiling,
                    "normalized": score / ceiling if ceiling > 0 else np.nan,
                }
            )
    return table_of(rows, "model subject area layer", "score ceiling normalized")


def _unit_table(scorer: Scorer, models: Mapping[str, ModelScores]) -> pd.DataFrame:
    parts = []
    for model, scores in models.items():
        for subject, area in _places(scorer):
            columns = scores.units[subject, area]
            chosen = scores.held_out[subject, area][ALL_LAYERS].chosen
            names = {
                "model": model,
                "subject": subject,
                "area": area,
                "unit": columns["unit"],
                "layer": scores.layers[int(chosen.argmax())],
            }
            parts.append(pd.DataFrame(names | columns))
    return pd.concat(parts, ignore_index=True)
