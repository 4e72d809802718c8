"""Area against area, and how ventral or dorsal each one is."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._storage.memory import Budget
from whatwhere._utils.errors import require_known
from whatwhere._utils.progress import progress_bar
from whatwhere.comparison.areas.result import AreaComparison
from whatwhere.comparison.record import dataset_record
from whatwhere.comparison.rsa.brain_matrices import BrainMatrices, SubjectArea
from whatwhere.datasets.dataset import Dataset
from whatwhere.results.record import base_record
from whatwhere.results.tables import table_of
from whatwhere.stats.ceiling import matrix_agreement, mean_of_known
from whatwhere.stats.rank_correlation import METRICS

MOUSE_ANCHORS = {"ventral": "VISl", "dorsal": "VISam"}


def compare_areas(
    dataset: Dataset,
    *,
    metric: str,
    ventral: str | None,
    dorsal: str | None,
    seed: int,
    budget: Budget,
) -> AreaComparison:
    require_known("metric", metric, METRICS)
    brain = BrainMatrices(dataset, metric, seed, budget)
    areas = list(dict.fromkeys(site.area for site in brain.sites))
    anchors = {
        s: _anchor(dataset, areas, s, given)
        for s, given in (("ventral", ventral), ("dorsal", dorsal))
    }
    pairs = {}
    with progress_bar("Comparing areas", len(areas) * (len(areas) + 1) // 2) as progress:
        for a, b in itertools.combinations_with_replacement(areas, 2):
            pairs[a, b] = pairs[b, a] = _pair(brain, a, b)
            progress.update()
    rows: list[dict[str, Any]] = []
    for area in areas:
        kind, values = brain.ceilings(area)
        pairs[area, area]["score"] = ceiling = mean_of_known(list(values.values()))
        rows.append(
            {
                "area": area,
                "stream": dataset.streams.get(area, ""),
                "ceiling_kind": kind,
                "ceiling": ceiling,
                "hierarchy": dataset.hierarchy.get(area, np.nan),
            }
        )
    if all(anchors.values()):
        for row in rows:
            v, d = (pairs[row["area"], anchor]["score"] for anchor in anchors.values())
            row["v_score"] = v / (v + d) if v >= 0 and d >= 0 and v + d > 0 else np.nan
            row["d_score"] = 1 - row["v_score"]
        if any(np.isnan(row["v_score"]) for row in rows):
            brain.notes.append(
                "V- and D-scores are empty for an anchor without a ceiling, and where a "
                "similarity is negative."
            )
    else:
        brain.notes.append(
            "V- and D-scores need two anchor areas; name them with --ventral and --dorsal."
        )
    if brain.movie:
        brain.notes.append(
            "Neighbouring blocks of a movie resemble each other in any area, so even "
            "unrelated areas "
            "score above zero; compare the areas with each other or with a control area."
        )
    similarity = [
        {"area_a": a, "area_b": b, "metric": metric, **pairs[a, b]} for a in areas for b in areas
    ]
    tables: dict[str, pd.DataFrame] = {
        "summary": table_of(rows, "area stream ceiling_kind", "ceiling v_score d_score hierarchy"),
        "similarity": table_of(
            similarity, "area_a area_b metric", "score same_trials across_repeats across_subjects"
        ),
    }
    record = base_record(seed, [*dataset.notes, *brain.notes]) | {
        "settings": {"metric": metric, **brain.dependence.settings(), **anchors},
        "dataset": dataset_record(dataset, responses_digest=brain.digest()),
    }
    return AreaComparison(tables, record)


def _anchor(dataset: Dataset, areas: list[str], stream: str, given: str | None) -> str:
    if given:
        require_known("area", given, areas)
        return given
    own = [area for area in areas if dataset.streams.get(area) == stream]
    return (
        MOUSE_ANCHORS[stream] if MOUSE_ANCHORS[stream] in areas else own[0] if len(own) == 1 else ""
    )


def _pair(brain: BrainMatrices, a: str, b: str) -> dict[str, Any]:
    def agreement(left: SubjectArea, right: SubjectArea) -> float:
        shared = sorted(left.parts.keys() & right.parts.keys())
        return mean_of_known(
            [
                matrix_agreement(left.parts[n].padded(), right.parts[n].padded(), brain.metric)
                for n in shared
            ]
        )

    pairs = list(
        itertools.product(*([site for site in brain.sites if site.area == area] for area in (a, b)))
    )
    within = [(left, right) for left, right in pairs if left.subject == right.subject]
    between = [
        (x, y) for x, y in pairs if x.subject != y.subject and (a != b or x.subject < y.subject)
    ]
    same = mean_of_known([agreement(*pair) for pair in within if a != b])
    across = mean_of_known([agreement(*pair) for pair in between])
    return {
        "score": across if np.isnan(same) else same,
        "same_trials": same,
        "across_repeats": mean_of_known([brain.across_repeats(*pair) for pair in within]),
        "across_subjects": across,
    }
