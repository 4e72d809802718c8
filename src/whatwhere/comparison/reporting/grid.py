"""Many models in many areas, as a grid of colours."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from whatwhere.comparison.reporting.marks import WINNER, standing
from whatwhere.comparison.reporting.scale import Scale
from whatwhere.comparison.reporting.standings import Standings
from whatwhere.results import style
from whatwhere.results.drawing import chosen
from whatwhere.results.result import Result

_MARKS: dict[str, dict[str, Any]] = {
    WINNER: {"marker": "*", "markersize": 8},
    "highest, or not reliably below it": {"marker": "o", "markersize": 3},
    "reliably above the reference": {"marker": "D", "markersize": 3},
}


def score_grid(
    result: Result,
    *,
    areas: Sequence[str] | None = None,
    models: Sequence[str] | None = None,
    narrow: bool = False,
) -> Figure:
    """Draw each score as a colour, and mark the models that lead. On a phone, areas are rows."""
    standings = Standings(result)
    scale = Scale(result)
    areas = chosen("area", areas, standings.areas)
    models = chosen("model", models, standings.ranked())
    scores = np.array([[standings.rows[m, area][scale.column] for area in areas] for m in models])
    rows, columns = (areas, models) if narrow else (models, areas)
    row_labels = list(style.short_labels(rows, longest=14 if narrow else 34).values())
    column_labels = list(style.short_labels(columns, longest=24).values())

    label_height = 0.055 * max(map(len, column_labels))
    size = (
        style.PHONE_WIDTH if narrow else style.PAGE_WIDTH,
        1.2 + label_height + 0.14 * len(rows),
    )
    figure = Figure(size, layout="constrained")
    ax = figure.subplots()
    shown = scores.T if narrow else scores
    image = ax.imshow(shown, cmap="viridis", aspect="auto", interpolation="none")
    ax.set_xticks(range(len(columns)), column_labels, rotation=90, fontsize=6.5)
    ax.set_yticks(range(len(rows)), row_labels, fontsize=6.5)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    figure.colorbar(image, location="bottom", shrink=0.6, aspect=35, pad=0.02, label=scale.label)

    places = defaultdict(list)
    for y, model in enumerate(models):
        for x, area in enumerate(areas):
            places[standing(standings, area, model)].append((y, x) if narrow else (x, y))
    entries: dict[str, Artist] = {}
    for label, mark in _MARKS.items():
        if label in places:
            (entries[label],) = ax.plot(
                *np.transpose(places[label]),
                linestyle="none",
                mfc="white",
                mec="black",
                mew=0.4,
                **mark,
            )
    if entries:
        style.legend(figure, entries)
    return figure
