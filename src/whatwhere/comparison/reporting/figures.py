"""The figure of a comparison's similarity matrices."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from whatwhere.comparison.reporting.standings import Standings
from whatwhere.results import style
from whatwhere.results.result import Result

_MAX_OF_EACH = 5
"""Of areas, and of models. Each matrix adds about 100 kB to the page."""


def matrices(result: Result) -> Figure:
    """Draw the first areas' and the best models' matrices, as percentiles of their entries."""
    names = list(result.record["models"])
    of_areas = []
    of_models = {}
    for key, matrix in result.arrays.items():
        if not key.startswith("matrix/"):
            continue
        _, owner, label = key.split("/", 2)
        if owner == "brain":
            of_areas.append(((label,), matrix))
        else:
            model = names[int(owner.removeprefix("model")) - 1]
            of_models[model] = ((model, label), matrix)
    best = [of_models[name] for name in Standings(result).without_twins() if name in of_models]
    shown = [*of_areas[:_MAX_OF_EACH], *best[:_MAX_OF_EACH]]

    per_row = len(shown) if len(shown) <= 7 else 5
    figure, axes = style.panels(len(shown), per_row=per_row, height=1.5, extra=0.1)
    short = style.short_labels({line for lines, _ in shown for line in lines}, 110 // per_row)
    for ax, (lines, matrix) in zip(axes, shown, strict=True):
        values = np.where(np.eye(len(matrix), dtype=bool), np.nan, matrix)
        percentile = 100 * pd.Series(values.ravel()).rank(pct=True).to_numpy().reshape(values.shape)
        image = ax.imshow(percentile, cmap="viridis", vmin=0, vmax=100, interpolation="none")
        ax.set_title("\n".join(short[line] for line in dict.fromkeys(lines)), fontsize=6.5)
        ax.set_axis_off()
    figure.colorbar(
        image, ax=axes, shrink=0.7, aspect=25, pad=0.02, label="Similarity (percentile)"
    )
    return figure
