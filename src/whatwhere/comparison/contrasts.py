"""The tables that test one model against another: within each area, and between the streams."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from whatwhere.comparison.method import Scorer
from whatwhere.comparison.scores import ALL_LAYERS, ModelScores
from whatwhere.results.tables import table_of
from whatwhere.stats import inference
from whatwhere.stats.inference import Estimate, TestResult

type _Paired = tuple[dict[str, Estimate], dict[str, Estimate]]
"""Two candidates' estimates, for the same subjects."""


@dataclass(frozen=True)
class _Candidate:
    """One side of a test: a whole model, or one of its pathways."""

    name: str
    scores: ModelScores
    selection: str = ALL_LAYERS


def interval_and_p(scorer: Scorer, test: TestResult) -> dict[str, float]:
    """Give the columns `low`, `high` and `p` of a row."""
    if scorer.job.dependence.drift:
        # An interval would lie around a score that the drift has moved.
        return {"low": np.nan, "high": np.nan, "p": test.p}
    return {"low": test.low, "high": test.high, "p": test.p}


def contrast_table(scorer: Scorer, models: Mapping[str, ModelScores]) -> pd.DataFrame:
    """Test the difference between every two models in each area."""
    lowest, highest = scorer.score_range
    rows = []
    for area, facts in scorer.areas.items():
        for a, b in _pairs_of_models(models):
            test = inference.contrast(*_paired(scorer, area, a, b), facts.sampling)
            test = test.within(lowest - highest, highest - lowest)
            row = {"area": area, "model_a": a.name, "model_b": b.name, "difference": test.value}
            rows.append(row | interval_and_p(scorer, test))
    return _with_adjusted_p(table_of(rows, "area model_a model_b", "difference low high p"))


def interaction_table(
    scorer: Scorer, models: Mapping[str, ModelScores]
) -> tuple[pd.DataFrame, list[str]]:
    """Test whether the lead of a model, or of a pathway, differs between the streams; with notes."""
    pairs = _pairs_of_models(models) + _pairs_of_pathways(models)
    streams = scorer.dataset.streams
    dorsal = [area for area in scorer.areas if streams.get(area) == "dorsal"]
    ventral = [area for area in scorer.areas if streams.get(area) == "ventral"]
    rows = []
    notes = []
    if dorsal and ventral:
        rows = [_interaction_row(scorer, a, b, dorsal, ventral) for a, b in pairs]
    elif pairs:
        notes.append("There is no test of the interaction: it needs a dorsal and a ventral area.")
    table = table_of(rows, "a b", "lead_dorsal lead_ventral difference low high p")
    if table["difference"].isna().any():
        notes.append(
            "An interaction is left empty where the two scores in a stream are not "
            "clearly above zero."
        )
    return _with_adjusted_p(table), notes


def _interaction_row(
    scorer: Scorer, a: _Candidate, b: _Candidate, dorsal: list[str], ventral: list[str]
) -> dict[str, object]:
    samplings = [scorer.areas[area].sampling for area in dorsal + ventral]
    sampling = min(samplings, key=lambda sampling: sampling.n_pieces)
    lead_dorsal, lead_ventral, test = inference.interaction(
        [_paired(scorer, area, a, b) for area in dorsal],
        [_paired(scorer, area, a, b) for area in ventral],
        sampling,
        scorer.to_ratio_scale,
    )
    if a.scores.linear:
        # The linear estimates have no null draws, which the test for a movie would ask for.
        _, _, linear_test = inference.interaction(
            [_paired_linear(scorer, area, a, b) for area in dorsal],
            [_paired_linear(scorer, area, a, b) for area in ventral],
            replace(sampling, movie=False),
            scorer.to_ratio_scale,
        )
        test = inference.more_conservative(test, linear_test)
    return {
        "a": a.name,
        "b": b.name,
        "lead_dorsal": lead_dorsal,
        "lead_ventral": lead_ventral,
        "difference": test.value,
        **interval_and_p(scorer, test),
    }


def _pairs_of_models(models: Mapping[str, ModelScores]) -> list[tuple[_Candidate, _Candidate]]:
    candidates = [_Candidate(name, scores) for name, scores in models.items()]
    return list(itertools.combinations(candidates, 2))


def _pairs_of_pathways(models: Mapping[str, ModelScores]) -> list[tuple[_Candidate, _Candidate]]:
    pairs: list[tuple[_Candidate, _Candidate]] = []
    for name, scores in models.items():
        pathways = [pathway for pathway in scores.selections() if pathway != ALL_LAYERS]
        candidates = [_Candidate(f"{name}/{pathway}", scores, pathway) for pathway in pathways]
        pairs += itertools.combinations(candidates, 2)
    return pairs


def _paired(scorer: Scorer, area: str, a: _Candidate, b: _Candidate) -> _Paired:
    of_a = a.scores.estimates(area, scorer.areas[area].subjects, a.selection)
    of_b = {subject: b.scores.held_out[subject, area][b.selection].estimate for subject in of_a}
    return of_a, of_b


def _paired_linear(scorer: Scorer, area: str, a: _Candidate, b: _Candidate) -> _Paired:
    subjects = scorer.areas[area].subjects
    of_a = {subject: a.scores.linear[subject, area][a.selection] for subject in subjects}
    of_b = {subject: b.scores.linear[subject, area][b.selection] for subject in subjects}
    return of_a, of_b


def _with_adjusted_p(table: pd.DataFrame) -> pd.DataFrame:
    """Add the Benjamini-Hochberg adjustment over all of the table's tests."""
    return table.assign(p_adjusted=inference.benjamini_hochberg(table["p"].to_numpy(float)))
