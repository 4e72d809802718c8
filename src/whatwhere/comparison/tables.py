"""The tables of a comparison, from each model's scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatwhere.comparison.contrasts import interval_and_p
from whatwhere.comparison.groups import Group
from whatwhere.comparison.method import Scorer
from whatwhere.comparison.scores import ALL_LAYERS, Place
from whatwhere.results.tables import table_of
from whatwhere.stats import inference

_NAME_COLUMNS = "model area pathway layer metric"
_SCORE_COLUMNS = "score low high ceiling normalized p"


def summary_table(scorer: Scorer, groups: Sequence[Group]) -> pd.DataFrame:
    """For each model and area: the held-out score, its interval and p, and the ceiling."""
    rows = [_area_row(scorer, group, area) for group in groups for area in scorer.areas]
    table = table_of(rows, _NAME_COLUMNS, f"{_SCORE_COLUMNS} null_level hierarchy_index")
    for column in ("stream", "ceiling_kind", "n_subjects", "n_seeds", "ceiling_upper"):
        table[column] = [row[column] for row in rows]
    return table


def pathway_table(scorer: Scorer, groups: Sequence[Group]) -> pd.DataFrame:
    """As the summary, with the layer chosen inside one pathway."""
    rows = []
    for group in groups:
        for area in scorer.areas:
            rows += [_area_row(scorer, group, area, pathway) for pathway in group.pathways]
    return table_of(rows, _NAME_COLUMNS, f"{_SCORE_COLUMNS} hierarchy_index")


def seed_table(scorer: Scorer, groups: Sequence[Group]) -> pd.DataFrame:
    """Each member of these groups, as if it were a model of its own."""
    rows = []
    for group in groups:
        for member, scores in group.members.items():
            alone = Group(group.name, {member: scores})
            rows += [_area_row(scorer, alone, area) | {"member": member} for area in scorer.areas]
    return table_of(rows, "model member area pathway layer metric", _SCORE_COLUMNS)


def _area_row(
    scorer: Scorer, group: Group, area: str, selection: str = ALL_LAYERS
) -> dict[str, Any]:
    """Give the mean over subjects in one area, with the layer chosen within `selection`."""
    facts = scorer.areas[area]
    estimates = group.estimates(area, facts.subjects, selection)
    test = inference.against_chance(estimates, facts.sampling).within(*scorer.score_range)
    row = {
        "model": group.name,
        "area": area,
        "stream": scorer.dataset.streams.get(area, ""),
        "pathway": selection,
        "layer": "",
        "metric": scorer.metric,
        "ceiling_kind": facts.ceiling_kind,
        "ceiling_upper": _mean_over(list(estimates), facts.upper_ceilings),
        "score": test.value,
        "n_subjects": len(estimates),
        "n_seeds": len(group.seeds),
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
        places = [(subject, area) for subject in estimates]
        row["layer"], pathway = group.most_chosen_layer(places, selection)
        row["pathway"] = selection or pathway
        row["hierarchy_index"] = group.hierarchy_index(places, selection)
    return row


def _mean_over(subjects: Sequence[str], values: Mapping[str, float]) -> float:
    known = [values[subject] for subject in subjects if subject in values]
    return float(np.mean(known)) if known else np.nan


def _places(scorer: Scorer) -> list[Place]:
    return [(subject, area) for area, facts in scorer.areas.items() for subject in facts.subjects]


def _layer_columns(group: Group) -> list[dict[str, Any]]:
    """The columns that name each layer which all members have."""
    first = group.first
    position, _ = first.depths()
    return [
        {"model": group.name, "pathway": pathway, "layer": layer, "depth": depth}
        for layer, pathway, depth in zip(first.layers, first.pathways, position, strict=True)
        if layer in group.layers
    ]


def score_table(scorer: Scorer, groups: Sequence[Group]) -> pd.DataFrame:
    """Each layer's score in each subject and area, on all stimuli."""
    rows = []
    for group in groups:
        layers = _layer_columns(group)
        indices = [[seed.layers.index(layer) for layer in group.layers] for seed in group.seeds]
        for subject, area in _places(scorer):
            by_seed = [
                seed.overall[subject, area][index]
                for seed, index in zip(group.seeds, indices, strict=True)
            ]
            place = {"subject": subject, "area": area, "metric": scorer.metric}
            for layer, score in zip(layers, np.mean(by_seed, axis=0).tolist(), strict=True):
                rows.append(layer | place | {"score": score})
    table = table_of(rows, "model subject area pathway layer metric", "score depth")
    return table.astype({"depth": int})


def layer_rows(scorer: Scorer, group: Group) -> list[dict[str, Any]]:
    """For `layer_table`: each layer's mean over subjects, with its interval."""
    rows = []
    layers = _layer_columns(group)
    for area, facts in scorer.areas.items():
        for layer in layers:
            estimates = {
                subject: group.layer_estimate((subject, area), layer["layer"])
                for subject in facts.subjects
            }
            scored = {name: value for name, value in estimates.items() if not np.isnan(value.score)}
            test = inference.against_chance(scored or estimates, facts.sampling)
            band = interval_and_p(scorer, test.within(*scorer.score_range))
            rows.append(layer | band | {"area": area, "score": test.value})
    return rows


def layer_table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """The curves over depth, from the `layer_rows` of every model."""
    return table_of(rows, "model area pathway layer", "depth score low high").astype({"depth": int})


def subject_table(scorer: Scorer, groups: Sequence[Group]) -> pd.DataFrame:
    """Each subject's held-out score and ceiling."""
    rows = []
    for group in groups:
        for subject, area in _places(scorer):
            score = group.estimate((subject, area)).score
            ceiling = scorer.areas[area].ceilings.get(subject, np.nan)
            layer, _ = group.most_chosen_layer([(subject, area)], ALL_LAYERS)
            rows.append(
                {
                    "model": group.name,
                    "subject": subject,
                    "area": area,
                    "layer": "" if np.isnan(score) else layer,
                    "score": score,
                    "ceiling": ceiling,
                    "normalized": score / ceiling if ceiling > 0 else np.nan,
                }
            )
    return table_of(rows, "model subject area layer", "score ceiling normalized")


def unit_table(scorer: Scorer, groups: Sequence[Group]) -> pd.DataFrame:
    """Each unit's score under the chosen layer. A group's is the mean over its seeds."""
    parts = []
    for group in groups:
        for subject, area in _places(scorer):
            by_seed = [seed.units[subject, area] for seed in group.seeds]
            columns = dict(by_seed[0])
            if len(by_seed) == 1:
                chosen = group.first.held_out[subject, area][ALL_LAYERS].chosen
                layer = group.first.layers[int(chosen.argmax())]
            else:
                layer, _ = group.most_chosen_layer([(subject, area)], ALL_LAYERS)
                for name, column in by_seed[0].items():
                    if name != "unit" and column.dtype.kind == "f":
                        columns[name] = np.mean([seed[name] for seed in by_seed], axis=0)
            names = {
                "model": group.name,
                "subject": subject,
                "area": area,
                "unit": columns["unit"],
                "layer": layer,
            }
            parts.append(pd.DataFrame(names | columns))
    return pd.concat(parts, ignore_index=True)
