"""How the main figure marks one model in one area."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.markers import CARETLEFT, CARETRIGHT

from whatwhere.comparison.reporting.scale import Scale
from whatwhere.comparison.reporting.standings import Outcome, Standings
from whatwhere.results import style
from whatwhere.results.result import Result

WINNER = "reliably ahead of all others"
_WINNING_TWIN = "twin ahead of all others"
_TWIN_OFFSET = 0.24
"""In rows: a network lies this far above the middle of its row, and its twin as far below."""
_DARK = "#333333"
_TOP_BLUE = "#00568a"

# Marks differ in shape or lightness as well as in hue, for grey print and colour-blind readers.
_STANDINGS: dict[str, dict[str, Any]] = {
    WINNER: {"marker": "*", "markersize": 10, "color": style.VERMILION},
    "highest, or not reliably below it": {"marker": "o", "markersize": 5.5, "color": _TOP_BLUE},
    "reliably below the highest": {"marker": "s", "markersize": 4.2, "color": style.PALE_BLUE},
    "reliably above the reference": {"marker": "D", "markersize": 4.6, "color": style.VERMILION},
    "the reference": {"marker": "X", "markersize": 5.5, "color": "black", "mew": 0},
    "not reliably different": {"marker": "o", "markersize": 5, "color": _TOP_BLUE},
    "reliably below the reference": {"marker": "s", "markersize": 4.2, "color": style.PALE_BLUE},
    "score": {"marker": "o", "markersize": 5, "color": _DARK},
}
_AGAINST_BEST = {
    Outcome.LEVEL: "highest, or not reliably below it",
    Outcome.BEHIND: "reliably below the highest",
}
_AGAINST_REFERENCE = {
    Outcome.AHEAD: "reliably above the reference",
    Outcome.LEVEL: "not reliably different",
    Outcome.BEHIND: "reliably below the reference",
}
_TICK = {"marker": "|", "markeredgewidth": 0.6}
_OTHERS: dict[str, dict[str, Any]] = {
    "untrained twin": {"marker": "o", "markersize": 4, "color": style.GREY, "mfc": "white"},
    _WINNING_TWIN: {**_STANDINGS[WINNER], "mfc": "white", "markeredgewidth": 0.7},
    "training helped": {"marker": CARETRIGHT, "markersize": 4.5, "color": "#007a58"},
    "training hurt": {"marker": CARETLEFT, "markersize": 4.5, "color": "#b5487f"},
    "a seed": {**_TICK, "markersize": 7, "color": "black"},
    "a subject": {"marker": "o", "markersize": 1.8, "color": "#8c8c8c", "markeredgewidth": 0},
    "another model": {**_TICK, "markersize": 6, "color": style.GREY},
    "level of the shift null": {"marker": "x", "markersize": 3.5, "color": "black"},
    "highest score in the area": {**_TICK, "markersize": 7, "color": style.GREY},
}
MARKS = _STANDINGS | _OTHERS
_TRAINING = {Outcome.AHEAD: "training helped", Outcome.BEHIND: "training hurt"}


def standing(standings: Standings, area: str, model: str) -> str:
    """Give the key in `MARKS` for how a model stands in an area."""
    anchor = standings.anchor(area)
    if anchor is None:
        return "score"
    if standings.reference:
        if model == anchor:
            return "the reference"
        return _AGAINST_REFERENCE.get(standings.outcome(area, model, anchor), "score")
    if model != anchor:
        return _AGAINST_BEST.get(standings.outcome(area, model, anchor), "score")
    if standings.winner(area):
        return WINNER
    n_untested = len(standings.others_where(area, model, Outcome.UNTESTED))
    return "score" if n_untested == len(standings.models) - 1 else _AGAINST_BEST[Outcome.LEVEL]


def legend_entries(labels: set[str]) -> dict[str, Artist]:
    """Give the legend's entries for the marks that were drawn."""
    return {
        label: Line2D([], [], linewidth=0.8 if label in _TRAINING.values() else 0, **mark)
        for label, mark in MARKS.items()
        if label in labels
    }


class Panel:
    """Gathers a panel's marks by kind, so that each kind is one artist to draw and to restyle."""

    def __init__(self, result: Result, standings: Standings, scale: Scale) -> None:
        self._result = result
        self._standings = standings
        self._scale = scale
        self._points: dict[str, list[tuple[float, float]]] = defaultdict(list)
        self._intervals: dict[str, list[tuple[float, float, float]]] = defaultdict(list)

    def add_model(self, area: str, model: str, y: float, *, with_twin: bool) -> None:
        """Mark a model's score and interval in the row at `y`, and perhaps its twin's."""
        twin = self._standings.twin_of.get(model)
        if twin and with_twin:
            has_won = self._standings.winner(area) == twin
            self._add_score(
                _WINNING_TWIN if has_won else "untrained twin", area, twin, y + _TWIN_OFFSET
            )
            self._add_training(area, model, twin, y + 0.03)
            y -= _TWIN_OFFSET
        self._add_score(standing(self._standings, area, model), area, model, y)

    def _add_training(self, area: str, model: str, twin: str, y: float) -> None:
        """Draw an arrow from the twin's score to the network's, if they differ reliably."""
        label = _TRAINING.get(self._standings.training(area, model))
        if label:
            before = self._standings.rows[twin, area][self._scale.column]
            after = self._standings.rows[model, area][self._scale.column]
            self._intervals[label].append((y, before, after))
            self._points[label].append((after, y))

    def add_subjects(self, area: str, model: str, y: float) -> None:
        """Mark each subject's score, a little under the model's interval."""
        subjects = self._result.tables["subjects"]
        rows = subjects[(subjects["model"] == model) & (subjects["area"] == area)]
        if len(rows) > 1:
            self._points["a subject"] += [(score, y + 0.24) for score in rows[self._scale.column]]

    def add_others(self, area: str, models: list[str], y: float) -> None:
        """Mark the scores of the models that have no row to themselves."""
        rows = [self._standings.rows[model, area] for model in models]
        self._points["another model"] += [(row[self._scale.column], y) for row in rows]

    def add_highest(self, area: str, y: float) -> None:
        """Mark the area's highest score, where each model has a panel."""
        if area in self._standings.best:
            score = self._standings.rows[self._standings.best[area], area][self._scale.column]
            self._points["highest score in the area"].append((score, y))

    def _add_score(self, label: str, area: str, model: str, y: float) -> None:
        row = self._standings.rows[model, area]
        divisor = self._scale.divisor(area)
        self._points[label].append((row[self._scale.column], y))
        self._intervals[label].append((y, row["low"] / divisor, row["high"] / divisor))
        if self._scale.has_null_level:
            self._points["level of the shift null"].append((row["null_level"] / divisor, y))
        if row.get("n_seeds", 1) > 1:
            seeds = self._result.tables["seeds"]
            scores = seeds.loc[(seeds["model"] == model) & (seeds["area"] == area), "score"]
            self._points["a seed"] += [(score / divisor, y) for score in scores]

    def draw(self, ax: Axes) -> set[str]:
        """Draw what was gathered, and give the labels of those marks."""
        for label, intervals in self._intervals.items():
            y, low, high = np.transpose(intervals)
            width = 1.3 if label in _STANDINGS else 0.8
            ax.hlines(y, low, high, color=MARKS[label]["color"], linewidth=width, zorder=2)
        for label, points in self._points.items():
            zorder = 4 if label in _STANDINGS else 3
            ax.plot(
                *np.transpose(points), linestyle="none", label=label, zorder=zorder, **MARKS[label]
            )
        return set(self._points)
