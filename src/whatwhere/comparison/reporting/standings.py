"""Who is ahead of whom in a comparison. Its words and its figures both read that from here."""

from enum import Enum
from typing import Any

import pandas as pd

from whatwhere.results.parts import ALPHA
from whatwhere.results.result import Result


class Outcome(Enum):
    """Of the test of one model against another."""

    AHEAD = "ahead"
    BEHIND = "behind"
    LEVEL = "level"
    """Tested, and not reliably different."""
    UNTESTED = "untested"


class Standings:
    """A comparison's scores and tests, by model and area."""

    def __init__(self, result: Result) -> None:
        summary = result.tables["summary"]
        self.models: list[str] = list(summary["model"].unique())
        self.areas: list[str] = list(summary["area"].unique())
        self.rows: dict[tuple[str, str], Any] = {
            (row["model"], row["area"]): row for row in summary.to_dict("records")
        }
        """The summary's rows, by model and area."""
        self.reference: str | None = result.record["settings"].get("reference")
        self._metric = result.record["settings"]["metric"]
        self._records = result.record["models"]

        scored = summary.dropna(subset="score")
        highest = scored.loc[scored.groupby("area", sort=False)["score"].idxmax()]
        self.best: dict[str, str] = dict(zip(highest["area"], highest["model"], strict=True))
        """The model with the highest score, in each area that has scores."""
        self._mean_score = summary.groupby("model")["score"].mean().fillna(-float("inf"))

        self.twin_of: dict[str, str] = {}
        """Each network's untrained twin. The snapshots of a run share theirs."""
        self._outcomes = _outcomes(result.tables["contrasts"], "model_a", "model_b")
        if "twins" in result.tables:
            twins = result.tables["twins"]
            self.twin_of = dict(zip(twins["model"], twins["twin"], strict=True))
            # A pair can be in both tables, adjusted over other tests. The report gives one answer.
            self._outcomes |= _outcomes(twins, "model", "twin")

        self._before_training = {names[-1]: names[0] for names in self.runs().values()}
        self._before_training |= self.twin_of

    def role(self, model: str) -> str:
        return self._records[model].get("role", "network")

    def outcome(self, area: str, model: str, other: str) -> Outcome:
        """Say how `model` stands to `other`."""
        return self._outcomes.get((area, model, other), Outcome.UNTESTED)

    def training(self, area: str, model: str) -> Outcome:
        """Say how a network stands to its twin, or else a run's last snapshot to its first."""
        return self.outcome(area, model, self._before_training.get(model, ""))

    def is_above_chance(self, area: str, model: str) -> bool:
        """An R² must also be above zero: shuffled predictions do worse than the mean response."""
        row = self.rows[model, area]
        return self.beats_null(area, model) and (self._metric != "r2" or row["score"] > 0)

    def beats_null(self, area: str, model: str) -> bool:
        return bool(self.rows[model, area]["p"] <= ALPHA)

    def is_tested(self, area: str, model: str) -> bool:
        """Whether it was tested against chance."""
        return not pd.isna(self.rows[model, area]["p"])

    def others_where(self, area: str, model: str, outcome: Outcome) -> list[str]:
        """List the models against which `model` has this `outcome`, from the highest score down."""
        others = [name for name in self.models if name != model]
        found = [other for other in others if self.outcome(area, model, other) is outcome]
        return sorted(found, key=lambda other: -self.rows[other, area]["score"])

    def against_reference(self, area: str, outcome: Outcome) -> list[str]:
        """List the models, twins aside, that have this `outcome` against the reference."""
        models = self.without_twins()
        return [
            name for name in models if self.outcome(area, name, self.reference or "") is outcome
        ]

    def winner(self, area: str) -> str | None:
        """Give the model that is above chance and reliably ahead of every other, if there is one."""
        best = self.best.get(area)
        if best is None or len(self.models) == 1 or not self.is_above_chance(area, best):
            return None
        n_beaten = len(self.others_where(area, best, Outcome.AHEAD))
        return best if n_beaten == len(self.models) - 1 else None

    def anchor(self, area: str) -> str | None:
        """Give the model that the others are held against: the reference, or else the best."""
        return self.reference or self.best.get(area)

    def ranked(self) -> list[str]:
        """List the models from the highest mean score down, with the baselines last."""
        return sorted(
            self.models, key=lambda name: (self.role(name) == "baseline", -self._mean_score[name])
        )

    def without_twins(self) -> list[str]:
        """As `ranked`, less the twins, which figures put beside their networks."""
        twins = set(self.twin_of.values())
        return [model for model in self.ranked() if model not in twins]

    def trained(self) -> list[str]:
        """List the models that `training` speaks of. Of a run, only the last snapshot counts."""
        return [name for name in self.finished() if name in self._before_training]

    def finished(self) -> list[str]:
        """As `without_twins`, less the snapshots that their run went on from."""
        earlier = {name for names in self.runs().values() for name in names[:-1]}
        return [name for name in self.without_twins() if name not in earlier]

    def runs(self) -> dict[str, list[str]]:
        """Give the snapshots of each run that has several, in the order of training."""
        snapshots = [name for name in self.models if self._records[name].get("step") is not None]
        runs: dict[str, list[str]] = {}
        for name in sorted(snapshots, key=self.step):
            if self.role(name) != "twin":
                runs.setdefault(self._records[name]["run"], []).append(name)
        return {run: names for run, names in runs.items() if len(names) > 1}

    def step(self, snapshot: str) -> int:
        return self._records[snapshot]["step"]


def _outcomes(tests: pd.DataFrame, first: str, second: str) -> dict[tuple[str, str, str], Outcome]:
    """From a table of differences, `first` less `second`, to outcomes by area and ordered pair."""
    outcomes = {}
    columns = tests.dropna(subset="p_adjusted")[["area", first, second, "difference", "p_adjusted"]]
    for area, a, b, difference, p_adjusted in columns.itertuples(index=False):
        if p_adjusted > ALPHA:
            outcomes[area, a, b] = outcomes[area, b, a] = Outcome.LEVEL
            continue
        higher, lower = (a, b) if difference > 0 else (b, a)
        outcomes[area, higher, lower] = Outcome.AHEAD
        outcomes[area, lower, higher] = Outcome.BEHIND
    return outcomes
