"""The scores of a run's snapshots, against the step of training."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from whatwhere.comparison.reporting.scale import Scale
from whatwhere.comparison.reporting.standings import Standings
from whatwhere.results import style
from whatwhere.results.drawing import chosen
from whatwhere.results.result import Result

_MAX_MARKED_STEPS = 30
_MAX_LEVELS = 4


def over_training(
    result: Result, *, areas: Sequence[str] | None = None, narrow: bool = False
) -> Figure:
    """Draw a panel for each area and a curve for each run. Other models are level lines."""
    standings = Standings(result)
    scale = Scale(result)
    areas = chosen("area", areas, standings.areas)
    runs = standings.runs()
    snapshots = {name for names in runs.values() for name in names}
    others = [name for name in standings.ranked() if name not in snapshots][:_MAX_LEVELS]
    colours = style.colours(list(runs))
    labels = style.short_labels([*runs, *others])

    height = 2.1 if len(areas) <= 3 and not narrow else 1.3
    figure, axes = style.panels(len(areas), per_row=2 if narrow else 5, height=height, sharey=True)
    if narrow:
        figure.set_size_inches(style.PHONE_WIDTH, figure.get_figheight() + 0.6)
    entries: dict[str, Artist] = {}
    ceilings: dict[str, Artist] = {}
    for ax, area in zip(axes, areas, strict=True):
        for run, names in runs.items():
            rows = pd.DataFrame([standings.rows[name, area] for name in names])
            steps = [standings.step(name) for name in names]
            band = rows[["low", "high"]] / scale.divisor(area)
            ax.fill_between(steps, band["low"], band["high"], color=colours[run], alpha=0.18, lw=0)
            marker = "o" if len(steps) <= _MAX_MARKED_STEPS else ""
            (entries[labels[run]],) = ax.plot(
                steps, rows[scale.column], color=colours[run], marker=marker, markersize=2.5
            )
        for index, name in enumerate(others):
            score = standings.rows[name, area][scale.column]
            dashes = style.DASHES[(index + 1) % len(style.DASHES)]
            entries[labels[name]] = ax.axhline(score, color=style.GREY, lw=0.9, ls=dashes)
        ceilings |= scale.draw_level_ceiling(ax, area)
        ax.axhline(0, color="black", linewidth=0.4)
        ax.set_title(scale.title(area, "\n" if len(areas) > 3 else " "), fontweight="bold")
        ax.xaxis.set_major_locator(MaxNLocator(4 if len(areas) <= 3 else 3, integer=True))
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.supxlabel("Training step")
    figure.supylabel(scale.label)
    style.legend(figure, entries | ceilings)
    return figure
