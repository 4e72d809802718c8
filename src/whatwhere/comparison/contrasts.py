"""The tables that test one model against another: within each area, and between the streams."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from whatwhere.comparison.groups import Group
from whatwhere.comparison.method import Scorer
from whatwhere.comparison.scores import ALL_LAYERS
from whatwhere.results.tables import table_of
from whatwhere.stats import inference
from whatwhere.stats.inference import Estimate, TestResult

MAX_FOR_ALL_PAIRS = 30
"""With more models than this, each is tested against the leader alone."""

type _Paired = tuple[dict[str, Estimate], dict[str, Estimate]]
"""Two candidates' estimates, for the same subjects."""


@dataclass(frozen=True)
class _Candidate:
    """One side of a test: a whole model, or one of its pathways."""

    group: Group
    selection: str = ALL_LAYERS

    @property
    def name(self) -> str:
        return f"{self.group.name}/{self.selection}" if self.selection else self.group.name


type _Pair = tuple[_Candidate, _Candidate]


@dataclass(frozen=True)
class Pairing:
    """Which models are tested against which."""

    groups: Sequence[Group]
    reference: str | None

    @property
    def kind(self) -> str:
        if self.reference is not None:
            return "reference"
        return "leader" if len(self.groups) > MAX_FOR_ALL_PAIRS else "all"

    @property
    def n_left_out(self) -> int:
        """The pairs that are not tested, yet count as tests: any might have held the leader."""
        return math.comb(len(self.groups) - 1, 2) if self.kind == "leader" else 0

    def pairs(self, scorer: Scorer, areas: Sequence[str]) -> list[_Pair]:
        """The leader is the model with the highest mean score in these `areas`."""
        candidates = [_Candidate(group) for group in self.groups]
        if self.kind == "all":
            return list(itertools.combinations(candidates, 2))
        if self.kind == "reference":
            against = next(each for each in candidates if each.name == self.reference)
        else:
            against = max(candidates, key=lambda each: _total_score(scorer, each.group, areas))
        return [(each, against) for each in candidates if each is not against]


def _total_score(scorer: Scorer, group: Group, areas: Sequence[str]) -> float:
    total = 0.0
    for area in areas:
        estimates = group.estimates(area, scorer.areas[area].subjects)
        total += float(np.mean([estimate.score for estimate in estimates.values()]))
    return -np.inf if np.isnan(total) else total


def interval_and_p(scorer: Scorer, test: TestResult) -> dict[str, float]:
    """Give the columns `low`, `high` and `p` of a row."""
    if scorer.job.dependence.drift:
        # An interval would lie around a score that the drift has moved.
        return {"low": np.nan, "high": np.nan, "p": test.p}
    return {"low": test.low, "high": test.high, "p": test.p}


def contrast_table(scorer: Scorer, pairing: Pairing) -> pd.DataFrame:
    """Test the difference between two models in each area."""
    rows = [
        {"area": area, "model_a": a.name, "model_b": b.name, **_difference(scorer, area, a, b)}
        for area in scorer.areas
        for a, b in pairing.pairs(scorer, [area])
    ]
    table = table_of(rows, "area model_a model_b", "difference low high p")
    return _with_adjusted_p(table, pairing.n_left_out * len(scorer.areas))


def twin_table(scorer: Scorer, pairs: Sequence[tuple[Group, Group]]) -> pd.DataFrame:
    """Test each network against its untrained twin in each area."""
    rows = []
    for network, twin in pairs:
        for area in scorer.areas:
            test = _difference(scorer, area, _Candidate(network), _Candidate(twin))
            rows.append({"model": network.name, "twin": twin.name, "area": area, **test})
    return _with_adjusted_p(table_of(rows, "model twin area", "difference low high p"))


def _difference(scorer: Scorer, area: str, a: _Candidate, b: _Candidate) -> dict[str, float]:
    lowest, highest = scorer.score_range
    test = inference.contrast(*_paired(scorer, area, a, b), scorer.areas[area].sampling)
    test = test.within(lowest - highest, highest - lowest)
    return {"difference": test.value, **interval_and_p(scorer, test)}


def interaction_table(scorer: Scorer, pairing: Pairing) -> tuple[pd.DataFrame, list[str]]:
    """Test whether the lead of a model, or of a pathway, differs between the streams; with notes."""
    streams = scorer.dataset.streams
    dorsal = [area for area in scorer.areas if streams.get(area) == "dorsal"]
    ventral = [area for area in scorer.areas if streams.get(area) == "ventral"]
    of_pathways = _pairs_of_pathways(pairing.groups)
    rows = []
    notes = []
    if dorsal and ventral:
        pairs = pairing.pairs(scorer, dorsal + ventral) + of_pathways
        rows = [_interaction_row(scorer, a, b, dorsal, ventral) for a, b in pairs]
    elif of_pathways or len(pairing.groups) > 1:
        notes.append("There is no test of the interaction: it needs a dorsal and a ventral area.")
    table = table_of(rows, "a b", "lead_dorsal lead_ventral difference low high p")
    if table["difference"].isna().any():
        notes.append(
            "An interaction is left empty where the two scores in a stream are not "
            "clearly above zero."
        )
    return _with_adjusted_p(table, pairing.n_left_out), notes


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
    if a.group.first.linear:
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


def _pairs_of_pathways(groups: Sequence[Group]) -> list[_Pair]:
    pairs: list[_Pair] = []
    for group in groups:
        pairs += itertools.combinations([_Candidate(group, name) for name in group.pathways], 2)
    return pairs


def _paired(scorer: Scorer, area: str, a: _Candidate, b: _Candidate) -> _Paired:
    of_a = a.group.estimates(area, scorer.areas[area].subjects, a.selection)
    of_b = {subject: b.group.estimate((subject, area), b.selection) for subject in of_a}
    return of_a, of_b


def _paired_linear(scorer: Scorer, area: str, a: _Candidate, b: _Candidate) -> _Paired:
    subjects = scorer.areas[area].subjects
    of_a = {subject: a.group.linear_estimate((subject, area), a.selection) for subject in subjects}
    of_b = {subject: b.group.linear_estimate((subject, area), b.selection) for subject in subjects}
    return of_a, of_b


def _with_adjusted_p(table: pd.DataFrame, n_left_out: int = 0) -> pd.DataFrame:
    """Add the Benjamini-Hochberg adjustment over the table's tests, and those left out as p = 1."""
    p = np.concatenate([table["p"].to_numpy(float), np.ones(n_left_out)])
    return table.assign(p_adjusted=inference.benjamini_hochberg(p)[: len(table)])
