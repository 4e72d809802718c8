"""The figure that several probes share: curves of accuracy."""

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from whatwhere._utils.vocabulary import NO_PATHWAYS, UNTRAINED
from whatwhere.results import style

_X_LABELS = {
    "coherence": "Coherence (%)",
    "duration": "Frames, at 50% coherence",
    "depth": "Layer",
    "views": "Views remembered",
}


def accuracy_curves(curves: pd.DataFrame) -> Figure:
    """A panel for each curve of a `curves` table, with a line for each model and pathway."""
    names = [name for name in _X_LABELS if name in set(curves["curve"])]
    colours = style.colours(list(curves["pathway"].unique()))
    figure, axes = style.panels(len(names), height=2.1, sharey=True)
    entries: dict[str, Artist] = {}
    for ax, name in zip(axes, names, strict=True):
        curve = curves[curves["curve"] == name]
        for (model, pathway), points in curve.groupby(["model", "pathway"], sort=False):
            colour = colours[str(pathway)]
            is_control = model == UNTRAINED
            label = str(model) if pathway == NO_PATHWAYS else f"{model} {pathway}"
            percent = 100 * points[["accuracy", "low", "high"]]
            (entries[label],) = ax.plot(
                points["x"],
                percent["accuracy"],
                color=colour,
                linestyle=style.DASHES[1 if is_control else 0],
                marker="o",
                markerfacecolor="white" if is_control else colour,
            )
            ax.vlines(
                points["x"], percent["low"], percent["high"], color=colour, linewidth=0.7, alpha=0.6
            )
        chance = ax.axhline(100 * curve["chance"].mean(), color=style.GREY, linestyle=":")
        ax.set(xlabel=_X_LABELS[name], ylim=(0, 103))
        ax.locator_params("x", integer=True, min_n_ticks=1)
    axes[0].set_ylabel("Accuracy (%)")
    style.legend(figure, entries | {"chance": chance})
    return figure
